// tamis_convert on small sources, good and bad. tests/python/test_convert.py has the outside references.
#include <math.h>
#include <signal.h>
#include <stdio.h>
#include <stdlib.h>
#include <string.h>
#include <sys/resource.h>
#include <unistd.h>

#include "io/gguf_writer.h"
#include "models/support/folders.h"
#include "models/support/scratch.h"
#include "support/harness.h"

static tamis_context *context;

static tamis_gguf *convert(const char *source, const char *type) {
    tamis_gguf *file;
    assert_ok(context, tamis_convert(context, source, scratch_path("out.gguf"), type, NULL));
    assert_ok(context, tamis_gguf_open(context, scratch_path("out.gguf"), &file));
    return file;
}

// Also checks that the destination is as it was, and that nothing lies beside it.
static void assert_refused_with(const char *source, const char *type, const tamis_convert_options *options,
                                tamis_status status, const char *message) {
    const char *destination = scratch_write_text("out.gguf", "old");
    const int files = scratch_count();
    const tamis_status result = tamis_convert(context, source, destination, type, options);
    assert_contains(tamis_context_error(context), message);
    assert_int_equal(result, status);
    assert_int_equal(scratch_count(), files);
    size_t size;
    char *kept = (char *)scratch_read("out.gguf", &size);
    assert_string_equal(kept, "old");
    free(kept);
}

static void assert_refused(const char *source, tamis_status status, const char *message) {
    assert_refused_with(source, "F16", NULL, status, message);
}

enum { COLUMNS = 64, ROWS = 40, WEIGHTS = COLUMNS * ROWS };

// Three tensors of the same weights, which are 0.5 but for the last.
static const char *write_gguf(float last) {
    float weights[WEIGHTS];
    for (int i = 0; i < WEIGHTS; i++)
        weights[i] = i + 1 < WEIGHTS ? 0.5F : last;
    struct gguf_writer writer;
    const int descriptor = scratch_create("in.gguf");
    gguf_writer_start(&writer, &context->error, descriptor);
    gguf_add_string(&writer, "general.name", "small");
    gguf_add_uint32(&writer, "general.file_type", 0);
    gguf_declare_tensor(&writer, "matrix.weight", TAMIS_F32, 2, (int64_t[]){COLUMNS, ROWS});
    gguf_declare_tensor(&writer, "narrow.weight", TAMIS_F32, 2, (int64_t[]){ROWS, COLUMNS});
    gguf_declare_tensor(&writer, "vector.weight", TAMIS_F32, 1, (int64_t[]){WEIGHTS});
    for (int i = 0; i < 3; i++)
        (void)gguf_write_data(&writer, weights, sizeof weights);
    assert_ok(context, gguf_writer_finish(&writer));
    assert_int_equal(close(descriptor), 0);
    return scratch_path("in.gguf");
}

static void each_tensor_gets_a_type_that_suits_it(void **state) {
    (void)state;
    const struct {
        const char *listed, *typed;
        int file_type;
        tamis_type matrix, narrow;
    } mixes[] = {
        {"F32", "F32", 0, TAMIS_F32, TAMIS_F32},
        {"F16", "f16", 1, TAMIS_F16, TAMIS_F16},
        {"BF16", "Bf16", 32, TAMIS_BF16, TAMIS_BF16},
        {"Q8_0", "q8_0", 7, TAMIS_Q8_0, TAMIS_F16},
        {"Q4_0", "q4_0", 2, TAMIS_Q4_0, TAMIS_F16},
        {"Q4_1", "q4_1", 3, TAMIS_Q4_1, TAMIS_F16},
        {"Q5_0", "q5_0", 8, TAMIS_Q5_0, TAMIS_F16},
        {"Q5_1", "q5_1", 9, TAMIS_Q5_1, TAMIS_F16},
        {"Q4_K_S", "q4_k_s", 14, TAMIS_Q5_0, TAMIS_F16},
        {"Q4_K_M", "q4_k_m", 15, TAMIS_Q5_0, TAMIS_F16},
        {"Q5_K_S", "q5_k_s", 16, TAMIS_Q5_1, TAMIS_F16},
        {"Q5_K_M", "q5_k_m", 17, TAMIS_Q5_1, TAMIS_F16},
        {"Q6_K", "q6_k", 18, TAMIS_Q8_0, TAMIS_F16},
        {"MXFP4", "mxfp4", 38, TAMIS_MXFP4, TAMIS_F16},
        {"Q4_K", "q4_k", 15, TAMIS_Q5_0, TAMIS_F16},
        {"Q5_K", "q5_k", 17, TAMIS_Q5_1, TAMIS_F16},
        {"MXFP4_MOE", "mxfp4_moe", 38, TAMIS_MXFP4, TAMIS_F16},
    };
    for (int i = 0; i < (int)COUNT_OF(mixes); i++) {
        assert_string_equal(tamis_convert_type_name(i), mixes[i].listed);
        tamis_gguf *file = convert(write_gguf(1), mixes[i].typed);
        assert_int_equal(gguf_find_tensor(file, "matrix.weight")->type, mixes[i].matrix);
        assert_int_equal(gguf_find_tensor(file, "narrow.weight")->type, mixes[i].narrow);
        assert_int_equal(gguf_find_tensor(file, "vector.weight")->type, TAMIS_F32);
        assert_ok(context, gguf_get_integer(&context->error, file, "general.file_type", GGUF_REQUIRED,
                                            mixes[i].file_type, mixes[i].file_type, &(int64_t){0}));
        assert_true(gguf_has_key(file, "general.name"));
        tamis_gguf_close(file);
    }
    assert_null(tamis_convert_type_name(COUNT_OF(mixes)));
    assert_null(tamis_convert_type_name(-1));
    assert_refused_with(write_gguf(1), "Q3_K", NULL, TAMIS_UNSUPPORTED, "\"Q3_K\"; use one of F32, F16");
}

static void a_file_is_never_converted_over_itself(void **state) {
    (void)state;
    write_gguf(-2);
    assert_int_equal(symlink("in.gguf", scratch_path("soft.gguf")), 0);
    assert_int_equal(link(scratch_path("in.gguf"), scratch_path("hard.gguf")), 0);
    const char *names[] = {"in.gguf", "./in.gguf", "soft.gguf", "hard.gguf"};
    for (size_t from = 0; from < COUNT_OF(names); from++) {
        for (size_t to = 0; to < COUNT_OF(names); to++) {
            assert_int_equal(
                tamis_convert(context, scratch_path(names[from]), scratch_path(names[to]), "Q4_0", NULL),
                TAMIS_INVALID_ARGUMENT);
            assert_contains(tamis_context_error(context), "is the source");
        }
    }
    assert_int_equal(scratch_count(), 3);
    tamis_gguf *file = convert(scratch_path("in.gguf"), "F32");
    const float *weights = (const float *)gguf_find_tensor(file, "matrix.weight")->data;
    assert_true(weights[0] == 0.5F && weights[WEIGHTS - 1] == -2);
    tamis_gguf_close(file);
}

static int64_t count_requantized(const char *source, const char *destination, const char *type) {
    int64_t count = -1;
    tamis_convert_options options = TAMIS_CONVERT_OPTIONS;
    options.requantized = &count;
    assert_ok(context,
              tamis_convert(context, scratch_path(source), scratch_path(destination), type, &options));
    return count;
}

static void tensors_that_are_quantized_twice_are_counted(void **state) {
    (void)state;
    write_gguf(1);
    assert_int_equal(count_requantized("in.gguf", "q8.gguf", "Q8_0"), 0);
    assert_int_equal(count_requantized("q8.gguf", "out.gguf", "Q4_0"), 1);
    assert_int_equal(count_requantized("q8.gguf", "out.gguf", "Q8_0"), 0);
    assert_int_equal(count_requantized("q8.gguf", "out.gguf", "F16"), 0);
}

static void a_weight_that_cannot_be_stored_is_named(void **state) {
    (void)state;
    for (int i = 0; tamis_convert_type_name(i); i++) {
        const char *type = tamis_convert_type_name(i);
        assert_refused_with(write_gguf(-NAN), type, NULL, TAMIS_BAD_FILE, "matrix.weight holds a NaN");
        assert_refused_with(write_gguf(-INFINITY), type, NULL, TAMIS_BAD_FILE, "matrix.weight holds an inf");
    }
    tamis_gguf_close(convert(write_gguf(nextafterf(65520, 0)), "F16"));
    assert_refused_with(write_gguf(-65520), "F16", NULL, TAMIS_UNSUPPORTED, "65520, too large for F16");
    assert_refused_with(write_gguf(1e6F), "Q8_0", NULL, TAMIS_UNSUPPORTED, "narrow.weight");
    assert_refused_with(write_gguf(65520.0F * 127), "Q8_0", NULL, TAMIS_UNSUPPORTED, "too large for Q8_0");
    assert_refused_with(write_gguf(3.4e38F), "BF16", NULL, TAMIS_UNSUPPORTED, "too large for BF16");
}

struct progress {
    int calls, cancel_at;
    int64_t done, total;
};

static int note_progress(void *user, int64_t done, int64_t total) {
    struct progress *progress = user;
    assert_in_range(done, progress->done, total);
    progress->done = done;
    progress->total = total;
    return ++progress->calls == progress->cancel_at;
}

static void progress_is_reported_and_any_report_may_cancel(void **state) {
    (void)state;
    const char *source = write_gguf(1);
    struct progress progress = {0};
    tamis_convert_options options = TAMIS_CONVERT_OPTIONS;
    options.progress = note_progress;
    options.progress_user = &progress;
    assert_ok(context, tamis_convert(context, source, scratch_path("out.gguf"), "Q8_0", &options));
    assert_true(progress.calls > 2 && progress.total == 3 * WEIGHTS * 4 && progress.done == progress.total);
    for (int call = progress.calls; call > 0; call--) {
        progress = (struct progress){.cancel_at = call};
        assert_refused_with(source, "Q8_0", &options, TAMIS_CANCELLED, "cancelled");
        assert_int_equal(progress.calls, call);
    }
}

static void a_full_disk_leaves_nothing(void **state) {
    (void)state;
    const char *source = write_gguf(1);
    struct rlimit usual;
    assert_int_equal(getrlimit(RLIMIT_FSIZE, &usual), 0);
    assert_true(signal(SIGXFSZ, SIG_IGN) != SIG_ERR);
    assert_int_equal(setrlimit(RLIMIT_FSIZE, &(struct rlimit){WEIGHTS, usual.rlim_max}), 0);
    const tamis_status status = tamis_convert(context, source, scratch_path("out.gguf"), "F16", NULL);
    assert_int_equal(setrlimit(RLIMIT_FSIZE, &usual), 0);
    assert_int_equal(status, TAMIS_IO_ERROR);
    assert_contains(tamis_context_error(context), "out.gguf: cannot write");
    assert_int_equal(scratch_count(), 1);
}

static void a_gguf_that_cannot_be_converted_is_refused(void **state) {
    (void)state;
    const char *messages[] = {"holds no tensor", "Q1_0"};
    for (int fault = 0; fault < (int)COUNT_OF(messages); fault++) {
        struct gguf_writer writer;
        const int descriptor = scratch_create("in.gguf");
        gguf_writer_start(&writer, &context->error, descriptor);
        if (fault) {
            gguf_declare_tensor(&writer, "matrix.weight", 41, 1, (int64_t[]){256});
            (void)gguf_write_data(&writer, (uint8_t[36]){0}, 36);
        }
        assert_ok(context, gguf_writer_finish(&writer));
        assert_int_equal(close(descriptor), 0);
        assert_refused(scratch_path("in.gguf"), fault ? TAMIS_UNSUPPORTED : TAMIS_BAD_FILE, messages[fault]);
    }
    assert_refused(scratch_path("absent"), TAMIS_IO_ERROR, "absent: no such file");
    assert_refused(NULL, TAMIS_INVALID_ARGUMENT, "NULL");
}

static void only_query_and_key_rows_are_interleaved(void **state) {
    (void)state;
    write_folder();
    tamis_gguf *file = convert(scratch_path(""), "F32");
    assert_int_equal(tamis_gguf_tensor_count(file), 11);
    const int interleaved[] = {0, 2, 1, 3, 4, 6, 5, 7};
    for (int64_t t = 0; t < tamis_gguf_tensor_count(file); t++) {
        const struct gguf_tensor *tensor = &gguf_tensors(file)[t];
        const bool rotary = strstr(tensor->name, "attn_q.") || strstr(tensor->name, "attn_k.");
        for (int64_t i = 0; i < tensor->rows * tensor->dimensions[0]; i++)
            assert_true(((const float *)tensor->data)[i] ==
                        (float)(rotary ? interleaved[i / 8] * 8 + i % 8 : i));
    }
    tamis_gguf_close(file);
}

#define EXPERTS "\"num_local_experts\": 4, \"num_experts_per_tok\": 2,"

static void a_setting_that_would_change_the_result_is_refused_by_name(void **state) {
    (void)state;
    write_folder();
    const char *cases[][2] = {
        {"\"model_type\": \"gpt2\",", "architecture gpt2"},
        {"\"architectures\": [\"LlamaForSequenceClassification\"],", "LlamaForSequenceClassification"},
        {"\"hidden_act\": \"gelu\",", "hidden_act gelu"},
        {"\"quantization_config\": {},", "quantization_config"},
        {"\"rope_interleaved\": true,", "rope_interleaved"},
        {"\"is_causal\": false,", "is_causal"},
        {"\"partial_rotary_factor\": 0.5,", "partial_rotary_factor"},
        {"\"rope_parameters\": {\"partial_rotary_factor\": 0.5},", "partial_rotary_factor"},
        {"\"rope_scaling\": {\"type\": \"dynamic\", \"factor\": 2},", "rope_type dynamic"},
        {"\"rope_parameters\": {\"rope_type\": \"yarn\", \"truncate\": false},", "truncate false"},
        {"\"rope_parameters\": {\"full_attention\": {}},", "each kind of layer"},
        {"\"sliding_window\": 2047,", "sliding_window"},
        {"\"layer_types\": [\"full_attention\", \"sliding_attention\"],",
         "layer_types with sliding_attention"},
        {"\"model_type\": \"qwen3_moe\", " EXPERTS, "norm_topk_prob false"},
        {"\"model_type\": \"qwen3_moe\", \"norm_topk_prob\": true, \"mlp_only_layers\": [0], " EXPERTS,
         "mlp_only_layers"},
        {"\"model_type\": \"glm4_moe\", \"n_group\": 2, " EXPERTS, "groups of experts"},
        {"\"model_type\": \"gpt_oss\", \"swiglu_limit\": 8, " EXPERTS, "swiglu_limit"},
        {"\"model_type\": \"gemma3_text\", \"attn_logit_softcapping\": 50,", "attn_logit_softcapping"},
        {"\"model_type\": \"smollm3\", \"no_rope_layers\": [0],", "no_rope_layers"},
        {"\"model_type\": \"qwen3\", \"num_experts\": 8,", "mixture of experts"},
        {"\"model_type\": \"qwen3\", \"partial_rotary_factor\": 0.5,", "partial_rotary_factor"},
        {"\"model_type\": \"glm4\", \"rope_scaling\": {\"mrope_section\": [8, 12, 12]},", "mrope_section"},
    };
    for (size_t i = 0; i < COUNT_OF(cases); i++) {
        write_config(cases[i][0]);
        assert_refused(scratch_folder(), TAMIS_UNSUPPORTED, cases[i][1]);
    }
    write_config("\"model_type\": \"mistral\", \"max_position_embeddings\": 4097, \"sliding_window\": null,");
    tamis_gguf_close(convert(scratch_folder(), "F16"));
}

static void a_config_that_does_not_fit_is_refused(void **state) {
    (void)state;
    write_folder();
    const char *cases[][2] = {
        {"\n\noops", "config.json: not valid JSON (line 7"},
        {"\"model_type\": null,", "model_type is missing"},
        {"\"hidden_size\": null,", "hidden_size is missing"},
        {"\"num_attention_heads\": 0,", "num_attention_heads is not a whole number"},
        {"\"vocab_size\": 1e300,", "vocab_size is not a whole number"},
        {"\"hidden_size\": \"8\",", "hidden_size is not a whole number"},
        {"\"num_key_value_heads\": 3,", "no multiple of num_key_value_heads"},
        {"\"head_dim\": 3,", "head_dim is odd"},
        {"\"model_type\": \"glm\", \"head_dim\": 6,", "no whole rotary pairs"},
        {"\"model_type\": \"glm\", \"partial_rotary_factor\": 1e30,", "no whole rotary pairs"},
        {"\"rope_theta\": -1,", "rope_theta is not a positive number"},
        {"\"rope_scaling\": 2,", "rope_scaling is not an object"},
        {"\"rope_scaling\": {\"type\": \"linear\"},", "factor is missing"},
        {"\"mlp_bias\": 1,", "mlp_bias is not true or false"},
        {"\"head_dim\": 6,", "q_proj.weight lacks the shape [12, 8]"},
        {"\"num_hidden_layers\": 1024,", "model.layers.1.input_layernorm.weight is missing"},
        {"\"attention_bias\": true,", "q_proj.bias is missing"},
        {"\"tie_word_embeddings\": false,", "lm_head.weight is missing"},
    };
    for (size_t i = 0; i < COUNT_OF(cases); i++) {
        write_config(cases[i][0]);
        assert_refused(scratch_folder(), TAMIS_BAD_FILE, cases[i][1]);
    }
}

static void a_folder_that_lacks_a_part_or_has_one_too_many_is_refused(void **state) {
    (void)state;
    assert_refused(scratch_folder(), TAMIS_IO_ERROR, "has no config.json");
    write_config("");
    assert_refused(scratch_folder(), TAMIS_IO_ERROR, "tokenizer.json");
    write_tokenizer();
    assert_refused(scratch_folder(), TAMIS_IO_ERROR, "no model.safetensors");
    scratch_write_text("pytorch_model.bin", "PK");
    assert_refused(scratch_folder(), TAMIS_UNSUPPORTED, ".bin format");
    write_weights("layers.0.self_attn.q_norm");
    assert_refused(scratch_folder(), TAMIS_UNSUPPORTED, "q_norm.weight is no part of the model");
}

static void a_part_of_the_source_folder_is_never_replaced(void **state) {
    (void)state;
    write_folder();
    scratch_write_text("README.md", "# A model");
    assert_int_equal(symlink("model.safetensors", scratch_path("link.gguf")), 0);
    const char *names[] = {"config.json", "model.safetensors", "link.gguf", "README.md"};
    for (size_t i = 0; i < COUNT_OF(names); i++) {
        assert_int_equal(tamis_convert(context, scratch_folder(), scratch_path(names[i]), "F16", NULL),
                         TAMIS_INVALID_ARGUMENT);
        assert_contains(tamis_context_error(context), "a part of the source");
    }
    tamis_gguf_close(convert(scratch_folder(), "F16"));
}

int main(void) {
    const struct CMUnitTest tests[] = {
        scratch_test(each_tensor_gets_a_type_that_suits_it),
        scratch_test(a_file_is_never_converted_over_itself),
        scratch_test(tensors_that_are_quantized_twice_are_counted),
        scratch_test(a_weight_that_cannot_be_stored_is_named),
        scratch_test(progress_is_reported_and_any_report_may_cancel),
        scratch_test(a_full_disk_leaves_nothing),
        scratch_test(a_gguf_that_cannot_be_converted_is_refused),
        scratch_test(only_query_and_key_rows_are_interleaved),
        scratch_test(a_setting_that_would_change_the_result_is_refused_by_name),
        scratch_test(a_config_that_does_not_fit_is_refused),
        scratch_test(a_folder_that_lacks_a_part_or_has_one_too_many_is_refused),
        scratch_test(a_part_of_the_source_folder_is_never_replaced),
    };
    context = cpu_context();
    const int failures = cmocka_run_group_tests(tests, NULL, NULL);
    tamis_context_destroy(context);
    return failures;
}
