// Loading: what a model says of itself, progress, and the files that are refused.
#include <stdio.h>
#include <stdlib.h>
#include <string.h>
#include <unistd.h>

#include "format/floats.h"
#include "models/support/model_files.h"
#include "models/support/runs.h"

static const struct model_sizes shape = {TAMIS_F32, 64, 96, 4, 2, 16, 101};

enum { TYPE_Q8_1 = 9 };

// The message must be one line that names the culprit, and nothing may be left behind.
static void assert_path_refused(tamis_context *context, const char *path, tamis_status status,
                                const char *culprit) {
    const uint64_t held = memory_held(context);
    tamis_model *model = (tamis_model *)context;
    const tamis_status result = tamis_model_load(context, path, NULL, &model);
    if (result != status)
        fail_msg("%s: got \"%s\" (%s)", culprit, tamis_status_name(result), tamis_context_error(context));
    assert_contains(tamis_context_error(context), culprit);
    assert_contains(tamis_context_error(context), path);
    assert_null(strchr(tamis_context_error(context), '\n'));
    assert_null(model);
    assert_int_equal(memory_held(context), held);
}

static void assert_refused(tamis_context *context, struct builder *builder, tamis_status status,
                           const char *culprit) {
    const struct model_file file = builder_save(builder);
    assert_path_refused(context, file.path, status, culprit);
    close(file.descriptor);
}

static void test_unsupported_features_are_named(void **state) {
    struct builder *builder = builder_new(shape);
    builder_text(builder, "general.architecture", "mamba");
    assert_refused(*state, builder, TAMIS_UNSUPPORTED, "mamba");

    builder = builder_new(shape);
    builder_matrix(builder, "blk.1.ffn_up.weight", TYPE_Q8_1, shape.width, shape.hidden);
    assert_refused(*state, builder, TAMIS_UNSUPPORTED, "Q8_1");

    builder = builder_new(shape);
    builder_text(builder, "llama.rope.scaling.type", "dynamic");
    builder_real(builder, "llama.rope.scaling.factor", 4);
    assert_refused(*state, builder, TAMIS_UNSUPPORTED, "dynamic");

    builder = builder_new(shape);
    builder_matrix(builder, "output_norm.weight", TAMIS_F16, shape.width, 1);
    assert_refused(*state, builder, TAMIS_UNSUPPORTED, "output_norm.weight");
}

static void test_unused_tensors_are_named(void **state) {
    const char *const names[] = {"blk.1.attn_q_norm.weight", "blk.0.attn_norm.bias",
                                 "blk.2.attn_norm.weight"};
    for (size_t i = 0; i < COUNT_OF(names); i++) {
        struct builder *builder = builder_new(shape);
        builder_vector(builder, names[i], shape.width, 1, 0);
        assert_refused(*state, builder, TAMIS_UNSUPPORTED, names[i]);
    }
}

static void test_missing_tensors_and_keys_are_named(void **state) {
    const char *const names[] = {
        "token_embd.weight",          "output_norm.weight",       "blk.0.attn_norm.weight",
        "blk.1.attn_k.weight",        "blk.1.attn_output.weight", "blk.1.ffn_down.weight",
        "general.architecture",       "llama.block_count",        "llama.embedding_length",
        "llama.attention.head_count",
    };
    for (size_t i = 0; i < COUNT_OF(names); i++) {
        struct builder *builder = builder_new(shape);
        builder_remove(builder, names[i]);
        assert_refused(*state, builder, TAMIS_BAD_FILE, names[i]);
    }
}

static void test_wrong_shapes_are_named(void **state) {
    static const struct {
        const char *name;
        int columns;
        int rows;
    } tensors[] = {
        {"token_embd.weight", 32, 101},     {"output.weight", 64, 100},
        {"output_norm.weight", 63, 1},      {"blk.0.ffn_norm.weight", 64, 2},
        {"blk.1.attn_q.weight", 64, 32},    {"blk.1.attn_v.weight", 64, 64},
        {"blk.0.attn_k.bias", 64, 1},       {"blk.0.attn_output.weight", 32, 64},
        {"blk.1.ffn_gate.weight", 64, 192}, {"blk.1.ffn_down.weight", 64, 96},
        {"rope_freqs.weight", 7, 1},
    };
    for (size_t i = 0; i < COUNT_OF(tensors); i++) {
        struct builder *builder = builder_new(shape);
        builder_matrix(builder, tensors[i].name, TAMIS_F32, tensors[i].columns, tensors[i].rows);
        assert_refused(*state, builder, TAMIS_BAD_FILE, tensors[i].name);
    }
}

static void test_unsupported_and_impossible_settings_are_named(void **state) {
    static const struct {
        const char *key;
        uint32_t value;
        tamis_status status;
        const char *culprit;
    } settings[] = {
        {"general.quantization_version", 3, TAMIS_UNSUPPORTED, "quantization_version"},
        {"llama.expert_count", 8, TAMIS_BAD_FILE, "expert_used_count"},
        {"llama.rope.dimension_sections", 8, TAMIS_UNSUPPORTED, "dimension_sections"},
        {"llama.attention.max_alibi_bias", 8, TAMIS_UNSUPPORTED, "ALiBi"},
        {"llama.attention.clamp_kqv", 8, TAMIS_UNSUPPORTED, "clamping"},
        {"llama.attention.key_length", 512, TAMIS_UNSUPPORTED, "size 512"},
        {"llama.attention.value_length", 8, TAMIS_UNSUPPORTED, "size 8"},
        {"llama.block_count", 0, TAMIS_BAD_FILE, "block_count"},
        {"llama.block_count", UINT32_MAX, TAMIS_BAD_FILE, "block_count"},
        {"llama.embedding_length", 0, TAMIS_BAD_FILE, "embedding_length"},
        {"llama.attention.head_count", 0, TAMIS_BAD_FILE, "head_count"},
        {"llama.attention.head_count_kv", 0, TAMIS_BAD_FILE, "head_count_kv"},
        {"llama.attention.head_count_kv", 3, TAMIS_BAD_FILE, "3 key-value heads"},
        {"llama.rope.dimension_count", 18, TAMIS_BAD_FILE, "dimension_count"},
        {"llama.rope.dimension_count", 7, TAMIS_BAD_FILE, "rotary"},
        {"llama.rope.freq_base", 0, TAMIS_BAD_FILE, "freq_base"},
    };
    for (size_t i = 0; i < COUNT_OF(settings); i++) {
        struct builder *builder = builder_new(shape);
        builder_integer(builder, settings[i].key, settings[i].value);
        assert_refused(*state, builder, settings[i].status, settings[i].culprit);
    }
}

static void test_unsupported_flags_are_named(void **state) {
    struct builder *parallel = builder_new(shape), *bidirectional = builder_new(shape);
    builder_flag(parallel, "llama.use_parallel_residual", true);
    builder_flag(bidirectional, "llama.attention.causal", false);
    assert_refused(*state, parallel, TAMIS_UNSUPPORTED, "parallel residual");
    assert_refused(*state, bidirectional, TAMIS_UNSUPPORTED, "not causal");
}

static void test_unsupported_forms_of_recent_architectures_are_named(void **state) {
    static const struct {
        const char *architecture, *key;
        uint32_t value;
        tamis_status status;
        const char *culprit;
    } settings[] = {
        {"qwen35", "qwen35.ssm.state_size", 256, TAMIS_UNSUPPORTED, "longer than 128"},
        {"qwen35", "qwen35.ssm.group_count", 3, TAMIS_UNSUPPORTED, "do not match"},
        {"qwen35", "qwen35.ssm.conv_kernel", 3, TAMIS_UNSUPPORTED, "conv_kernel"},
        {"qwen35", "qwen35.full_attention_interval", 1, TAMIS_BAD_FILE, "blk.0.attn_q.weight"},
        {"gemma4", "gemma4.attention.shared_kv_layers", 1, TAMIS_BAD_FILE, "no cache to share"},
        {"gemma4", "gemma4.rope.dimension_count_swa", 8, TAMIS_UNSUPPORTED, "partial RoPE"},
        {"gemma4", "gemma4.embedding_length_per_layer_input", 8, TAMIS_BAD_FILE, "per_layer_token_embd"},
        {"deepseek2", "deepseek2.attention.head_count", 128, TAMIS_UNSUPPORTED, "32 heads"},
        {"deepseek2", "deepseek2.expert_group_count", 2, TAMIS_UNSUPPORTED, "groups of experts"},
        {"deepseek2", "deepseek2.attention.kv_lora_rank", 1024, TAMIS_BAD_FILE, "kv_lora_rank"},
    };
    for (size_t i = 0; i < COUNT_OF(settings); i++) {
        struct builder *builder = builder_of(settings[i].architecture, shape);
        builder_integer(builder, settings[i].key, settings[i].value);
        assert_refused(*state, builder, settings[i].status, settings[i].culprit);
    }
}

// False if it is refused.
static bool runs_if_it_loads(tamis_context *context, struct builder *builder) {
    const struct model_file file = builder_save(builder);
    struct run run = {context, .info = TAMIS_MODEL_INFO};
    const tamis_status status = tamis_model_load(context, file.path, NULL, &run.model);
    close(file.descriptor);
    if (status == TAMIS_BAD_FILE || status == TAMIS_UNSUPPORTED)
        return false;
    assert_ok(context, status);
    assert_ok(context, tamis_model_describe(context, run.model, &run.info));
    run = run_in_batches(&run, 8, 2);
    run_append(&run, (const int32_t[]){1, 2, 3}, 3);
    assert_same_logits(&run, &run); // so they are finite
    run_close(&run);
    return true;
}

// Many of these keys decide which tensors a layer has, so no tensor's shape would show a wrong one.
static void test_a_damaged_size_is_refused_or_harmless(void **state) {
    static const char *const keys[] = {"block_count",
                                       "nextn_predict_layers",
                                       "full_attention_interval",
                                       "leading_dense_block_count",
                                       "expert_count",
                                       "expert_used_count",
                                       "expert_shared_feed_forward_length",
                                       "embedding_length_per_layer_input",
                                       "rope.dimension_count",
                                       "attention.head_count_kv",
                                       "attention.sliding_window",
                                       "attention.sliding_window_pattern",
                                       "attention.shared_kv_layers",
                                       "attention.q_lora_rank",
                                       "ssm.group_count"};
    static const uint32_t values[] = {0, 1, 2, 3, INT32_MAX};
    const struct model_sizes tiny = {TAMIS_F32, 16, 8, 2, 1, 8, 5};
    int tried = 0, ran = 0;
    for (const char *const *name = recent_architectures; *name; name++)
        for (size_t i = 0; i < COUNT_OF(keys) * COUNT_OF(values); i++, tried++) {
            char key[96];
            (void)snprintf(key, sizeof key, "%.*s.%s", (int)strcspn(*name, "-"), *name,
                           keys[i / COUNT_OF(values)]);
            struct builder *builder = builder_of(*name, tiny);
            builder_integer(builder, key, values[i % COUNT_OF(values)]);
            ran += runs_if_it_loads(*state, builder);
        }
    assert_in_range(ran, tried / 10, tried - tried / 10);
}

// It frees both builders.
static void assert_same_model(tamis_context *context, struct builder *usual, struct builder *other) {
    enum { COUNT = 24 };
    struct run first = run_file(context, builder_save(usual), COUNT),
               second = run_file(context, builder_save(other), COUNT);
    int32_t *tokens = random_tokens(&first, COUNT, 1);
    run_append(&first, tokens, COUNT);
    run_append(&second, tokens, COUNT);
    assert_same_logits(&first, &second);
    free(tokens);
    run_close(&second);
    run_close(&first);
}

// The gate of the shared expert has only multiples of 1/8, which every float type holds.
static struct builder *qwen35_with_switch(tamis_type type) {
    struct builder *builder = builder_of("qwen35moe", shape);
    void *weights = builder_matrix(builder, "blk.1.ffn_gate_inp_shexp.weight", type, shape.width, 1);
    for (int i = 0; i < shape.width; i++) {
        const float weight = (float)(i % 5 - 2) / 8;
        if (type == TAMIS_F32)
            ((float *)weights)[i] = weight;
        else
            ((uint16_t *)weights)[i] =
                type == TAMIS_F16 ? f16_from_float(weight) : (uint16_t)(float_to_bits(weight) >> 16);
    }
    return builder;
}

static void test_ollamas_qwen35(void **state) {
    struct builder *builder = qwen35_with_switch(TAMIS_F16);
    builder_rename(builder, "blk.0.ssm_dt.bias", "blk.0.ssm_dt");
    builder_integers(builder, "qwen35moe.attention.head_count_kv", (const int32_t[]){0, shape.kv_heads}, 2);
    builder_integers(builder, "qwen35moe.rope.dimension_sections", (const int32_t[]){2, 1, 1}, 3);
    builder_flag(builder, "qwen35moe.ssm.v_head_reordered", true);
    builder_matrix(builder, "v.blk.0.attn_q.weight", TAMIS_F16, 32, 32);
    builder_matrix(builder, "mtp.fc.weight", TAMIS_F16, 32, 32);
    assert_same_model(*state, qwen35_with_switch(TAMIS_F32), builder);
}

static void test_qwen35_with_a_draft_block(void **state) {
    struct builder *builder = qwen35_with_switch(TAMIS_BF16);
    builder_integer(builder, "qwen35moe.block_count", BUILDER_LAYERS + 1);
    builder_integer(builder, "qwen35moe.nextn_predict_layers", 1);
    builder_matrix(builder, "blk.2.nextn.eh_proj.weight", TAMIS_F16, 2 * shape.width, shape.width);
    assert_same_model(*state, qwen35_with_switch(TAMIS_F32), builder);
}

static void test_ollamas_gemma3(void **state) {
    struct builder *usual = builder_of("gemma3", shape), *builder = builder_of("gemma3", shape);
    builder_real(usual, "gemma3.rope.freq_base", 1e6F);
    builder_real(usual, "gemma3.attention.layer_norm_rms_epsilon", 1e-6F);
    builder_rename(builder, "gemma3.rope.freq_base_swa", "gemma3.rope.local.freq_base");
    builder_remove(builder, "gemma3.rope.freq_base");
    builder_remove(builder, "gemma3.rope.scaling.factor");
    builder_remove(builder, "gemma3.attention.layer_norm_rms_epsilon");
    builder_integer(builder, "gemma3.vision.block_count", 27);
    builder_matrix(builder, "mm.mm_input_projection.weight", TAMIS_F16, 32, 32);
    assert_same_model(*state, usual, builder);
}

// Its files state no scale. Its config.json has a query_pre_attn_scalar of the width over the heads.
static void test_gemma3_27b_is_known_by_its_layers(void **state) {
    enum { LAYERS = 62, WIDTH = 32, HEADS = 2, HEAD_SIZE = 32 };
    const struct model_sizes sizes = {TAMIS_F16, WIDTH, 32, HEADS, 1, HEAD_SIZE, 40};
    struct builder *stated = builder_with_layers("gemma3", sizes, LAYERS);
    builder_real(stated, "gemma3.attention.scale", 0.25F);
    assert_same_model(*state, stated, builder_with_layers("gemma3", sizes, LAYERS));
}

static void test_ollamas_mistral3(void **state) {
    struct builder *usual = builder_of("mistral3", shape), *builder = builder_of("mistral3", shape);
    builder_real(usual, "mistral3.rope.scaling.yarn_beta_slow", 0.1F);
    builder_real(builder, "mistral3.rope.scaling.beta_slow", 0.1F);
    builder_rename(builder, "mistral3.attention.temperature_scale", "mistral3.rope.scaling_beta");
    builder_rename(builder, "mistral3.rope.scaling.yarn_log_multiplier",
                   "mistral3.rope.scaling.mscale_all_dim");
    assert_same_model(*state, usual, builder);
}

static void test_a_vocabulary_is_no_model(void **state) {
    assert_path_refused(*state, outside_data("ggml-vocab-llama-spm.gguf"), TAMIS_BAD_FILE, "no tensors");
}

static void test_absent_and_truncated_files(void **state) {
    assert_path_refused(*state, "no/such/model.gguf", TAMIS_IO_ERROR, "no such file");
    const struct model_file file = builder_save(builder_new(shape));
    assert_int_equal(ftruncate(file.descriptor, 100000), 0);
    assert_path_refused(*state, file.path, TAMIS_BAD_FILE, "truncated");
    close(file.descriptor);
}

static void test_description(void **state) {
    struct builder *builder = builder_new(shape);
    builder_text(builder, "general.name", "a builder");
    struct run run = run_file(*state, builder_save(builder), 0);
    assert_string_equal(run.info.architecture, "llama");
    assert_string_equal(run.info.name, "a builder");
    assert_int_equal(run.info.vocabulary_size, 101);
    assert_int_equal(run.info.layers, BUILDER_LAYERS);
    assert_int_equal(run.info.width, 64);
    assert_int_equal(run.info.feed_forward_width, 96);
    assert_int_equal(run.info.heads, 4);
    assert_int_equal(run.info.kv_heads, 2);
    assert_int_equal(run.info.head_size, 16);
    assert_int_equal(run.info.context_length, BUILDER_CONTEXT_LENGTH);
    const int64_t layer = 2 * 64 + 64 * (64 + 32 + 32 + 64) + 3 * 64 * 96;
    const int64_t table = 101 * 64;
    assert_int_equal(run.info.parameters, BUILDER_LAYERS * layer + 2 * table + 64);
    assert_int_equal(run.info.weight_bytes, 4 * run.info.parameters);
    assert_int_equal(run.info.weight_bytes_per_token, 4 * (run.info.parameters - table));
    assert_int_equal(run.info.cache_bytes_per_token, BUILDER_LAYERS * 2 * 32 * 2);
    assert_int_equal(tamis_sequence_capacity(run.sequence), BUILDER_CONTEXT_LENGTH);
    run_close(&run);
}

static void test_a_tied_table_is_read_for_each_token_and_counted_once(void **state) {
    struct builder *builder = builder_new(shape);
    builder_remove(builder, "output.weight");
    const struct model_file file = builder_save(builder);
    struct run run = run_open(*state, file.path, 1);
    assert_int_equal(run.info.weight_bytes_per_token, run.info.weight_bytes);
    assert_true(run.info.weight_bytes < lseek(file.descriptor, 0, SEEK_END));
    run_close(&run);
    close(file.descriptor);
}

static void test_synthesizing_equals_loading_the_synthetic_file(void **state) {
    struct run loaded = run_file(*state, synthetic_file("tiny-glm:q4_k_m", 0), 0);
    assert_string_equal(loaded.info.architecture, "chatglm");
    assert_int_equal(tamis_sequence_capacity(loaded.sequence), 4096);

    struct run made = loaded;
    assert_ok(*state, tamis_model_synthesize(*state, "Tiny-GLM:Q4_K_M", NULL, &made.model));
    made = run_beside(&made, *state, 0);
    run_append(&loaded, (const int32_t[]){1, 2}, 2);
    run_append(&made, (const int32_t[]){1, 2}, 2);
    assert_same_logits(&loaded, &made);
    run_close(&made);
    run_close(&loaded);

    assert_int_equal(tamis_model_synthesize(*state, "llama-9b:f16", NULL, &made.model),
                     TAMIS_INVALID_ARGUMENT);
    assert_contains(tamis_context_error(*state), "llama-8b");
    assert_null(made.model);
}

struct progress {
    int calls;
    int cancel_at; // the number of a call; 0 for never
    int64_t done;
    int64_t total;
};

static int follow(void *user, int64_t done, int64_t total) {
    struct progress *progress = user;
    assert_in_range(done, progress->done, total);
    assert_true(progress->calls == 0 || total == progress->total);
    progress->done = done;
    progress->total = total;
    return ++progress->calls == progress->cancel_at;
}

// Loads the file, or synthesizes a model if there is no path.
static tamis_status load_followed(tamis_context *context, const char *path, struct progress *progress) {
    tamis_model_options options = TAMIS_MODEL_OPTIONS;
    options.progress = follow;
    options.progress_user = progress;
    const uint64_t held = memory_held(context);
    tamis_model *model;
    const tamis_status status = path ? tamis_model_load(context, path, &options, &model)
                                     : tamis_model_synthesize(context, "tiny:q4_0", &options, &model);
    assert_int_equal(model != NULL, status == TAMIS_OK);
    tamis_model_destroy(model);
    assert_int_equal(memory_held(context), held);
    return status;
}

static void check_progress(tamis_context *context, const char *path) {
    struct progress whole = {0};
    assert_ok(context, load_followed(context, path, &whole));
    assert_true(whole.total > 0);
    assert_int_equal(whole.done, whole.total);
    const int calls[] = {1, (whole.calls + 1) / 2, whole.calls};
    for (size_t i = 0; i < COUNT_OF(calls); i++) {
        struct progress cancelled = {.cancel_at = calls[i]};
        assert_int_equal(load_followed(context, path, &cancelled), TAMIS_CANCELLED);
        assert_int_equal(cancelled.calls, calls[i]);
    }
}

static void test_progress_and_cancelling(void **state) {
    const struct model_file file = builder_save(builder_new(shape));
    check_progress(*state, file.path);
    close(file.descriptor);
    check_progress(*state, NULL);
}

// On a GPU the upload reports too, but only after the half that writing takes.
static void test_synthesizing_is_cancelled_while_it_writes(void **state) {
    struct progress progress = {.cancel_at = 2};
    assert_int_equal(load_followed(*state, NULL, &progress), TAMIS_CANCELLED);
    assert_contains(tamis_context_error(*state), "making the synthetic model");
    assert_in_range(progress.done, 1, progress.total / 2);
}

int main(int argc, char **argv) {
    const struct CMUnitTest tests[] = {
        cmocka_unit_test(test_unsupported_features_are_named),
        cmocka_unit_test(test_unused_tensors_are_named),
        cmocka_unit_test(test_missing_tensors_and_keys_are_named),
        cmocka_unit_test(test_wrong_shapes_are_named),
        cmocka_unit_test(test_unsupported_and_impossible_settings_are_named),
        cmocka_unit_test(test_unsupported_flags_are_named),
        cmocka_unit_test(test_unsupported_forms_of_recent_architectures_are_named),
        cmocka_unit_test(test_a_damaged_size_is_refused_or_harmless),
        cmocka_unit_test(test_ollamas_qwen35),
        cmocka_unit_test(test_qwen35_with_a_draft_block),
        cmocka_unit_test(test_ollamas_gemma3),
        cmocka_unit_test(test_gemma3_27b_is_known_by_its_layers),
        cmocka_unit_test(test_ollamas_mistral3),
        cmocka_unit_test(test_a_vocabulary_is_no_model),
        cmocka_unit_test(test_absent_and_truncated_files),
        cmocka_unit_test(test_description),
        cmocka_unit_test(test_a_tied_table_is_read_for_each_token_and_counted_once),
        cmocka_unit_test(test_synthesizing_equals_loading_the_synthetic_file),
        cmocka_unit_test(test_progress_and_cancelling),
        cmocka_unit_test(test_synthesizing_is_cancelled_while_it_writes),
    };
    return RUN_ON_BACKENDS(argc, argv, tests);
}
