// A GPU's two decoders give the same bits, again and again, and agree with the CPU.
#include <pthread.h>
#include <stdio.h>
#include <stdlib.h>
#include <string.h>
#include <unistd.h>

#include "format/formats.h"
#include "models/support/agreement.h"
#include "models/support/traces.h"
#include "support/weights.h"

enum { DECODERS = 2, SHALLOW = 8 };
static const tamis_decoder decoders[DECODERS] = {TAMIS_DECODER_STEPS, TAMIS_DECODER_PERSISTENT};
static const char *const architectures[] = {"llama", "qwen2", "qwen3", "chatglm", "glm4"};

#define TYPE_OF(name, NAME) TAMIS_##NAME,
static const tamis_type types[] = {FLOAT_FORMATS(TYPE_OF) BLOCK_FORMATS(TYPE_OF)};

static tamis_context *need_both(void **state) {
    if (!has_persistent_decoder(*state)) {
        print_message("skipped: this device has no persistent decoder\n");
        skip();
    }
    return *state;
}

// Cards with 99 KB have no room for a latent, nor for long heads beside the widest formats.
static bool is_too_small(const struct run *model) {
    if (model->context->gpu.shared_bytes > 99 << 10)
        return false;
    tamis_decoder_info info = TAMIS_DECODER_INFO;
    assert_ok(model->context, tamis_model_decoder(model->context, model->model, NULL, &info));
    return info.why_not_persistent && strstr(info.why_not_persistent, "shared memory");
}

// The caller frees the result: the logits after each appended token, or NULL if the decoders differ or the
// card is too small for one.
static float *compare_decoders(const char *subject, const struct run *model, tamis_context *context,
                               const struct script *script) {
    if (context == model->context && is_too_small(model)) {
        print_message("skipped %s: this card has too little shared memory\n", subject);
        return NULL;
    }
    note_call(subject);
    struct trace steps = trace_of(model, context, decoders[0], script);
    struct trace persistent = trace_of(model, context, decoders[1], script);
    note_call(NULL);
    float *logits = NULL;
    if (same_traces(subject, &steps, &persistent, script, model->info.vocabulary_size)) {
        logits = persistent.logits;
        persistent.logits = NULL;
    }
    trace_free(&steps);
    trace_free(&persistent);
    return logits;
}

static void compare_with_cpu(const char *subject, const char *path, const struct script *script,
                             const float *actual, struct bounds bounds) {
    tamis_context *cpu = cpu_context();
    cpu->cpu.threads = (int)smaller(cpu->cpu.threads, 4); // more would only wait for one another
    struct run run = run_open(cpu, path, script->appended);
    float *expected = run_each(&run, script->tokens, script->appended);
    assert_agree(subject, expected, actual, script->appended, run.info.vocabulary_size,
                 bounds_between_runs(bounds));
    free(expected);
    run_close(&run);
    tamis_context_destroy(cpu);
}

// With no sequence, since each takes a while to make.
static struct run load(tamis_context *context, const char *path, const tamis_model_options *options) {
    struct run run = {context, .info = TAMIS_MODEL_INFO};
    assert_ok(context, tamis_model_load(context, path, options, &run.model));
    assert_ok(context, tamis_model_describe(context, run.model, &run.info));
    return run;
}

static struct run load_built(tamis_context *context, struct builder *builder,
                             const tamis_model_options *options) {
    const struct model_file file = builder_save(builder);
    const struct run run = load(context, file.path, options);
    close(file.descriptor);
    return run;
}

// It closes the file.
static void check_file(tamis_context *context, const char *subject, struct model_file file, tamis_type type,
                       int64_t count) {
    struct run model = load(context, file.path, NULL);
    int32_t *tokens = random_tokens(&model, count, 1);
    const struct script script = {tokens, count, smaller(count, SHALLOW), smaller(count, SHALLOW)};
    float *logits = compare_decoders(subject, &model, context, &script);
    if (logits)
        compare_with_cpu(subject, file.path, &script, logits, model_bounds(context, type));
    free(logits);
    free(tokens);
    run_close(&model);
    close(file.descriptor);
}

static void check_shape(tamis_context *context, const char *architecture, struct model_sizes shape,
                        int64_t count) {
    static char subject[96]; // a failure prints it after this has been left
    (void)snprintf(subject, sizeof subject, "%s %s %dx%d, %d/%d heads of %d", architecture,
                   tamis_type_name(shape.type), shape.width, shape.hidden, shape.heads, shape.kv_heads,
                   shape.head_size);
    check_file(context, subject, builder_save(builder_of(architecture, shape)), shape.type, count);
}

// Tests with "small" in their names are the ones to run under compute-sanitizer. Four layers go round the
// ring.
static void test_small_mixed_blocks(void **state) {
    tamis_context *context = need_both(state);
    check_file(context, "tiny:q4_k_m", synthetic_file("tiny:q4_k_m", 4), TAMIS_Q4_K, 1);
}

static void test_small_floats_with_branch_norms(void **state) {
    check_shape(need_both(state), "glm4", (struct model_sizes){TAMIS_F16, 64, 96, 4, 2, 16, 101}, 2);
}

// The architectures bring biases, norms of heads and of branches, partial rotation and a fused gate. One
// type of each kind meets them all, and every other type one.
static void test_every_format_in_every_architecture(void **state) {
    tamis_context *context = need_both(state);
    for (size_t i = 0; i < COUNT_OF(types); i++)
        for (size_t j = 0; j < COUNT_OF(architectures); j++) {
            if (!stands_for_a_kind(types[i]) && j != i % COUNT_OF(architectures))
                continue;
            const int head_size = (i + j) % 2 ? 64 : 128;
            check_shape(context, architectures[j],
                        (struct model_sizes){types[i], 256, 512, 4, 2, head_size, 101}, SHALLOW);
        }
}

static void test_small_models_of_each_architecture(void **state) {
    tamis_context *context = need_both(state);
    for (const char *const *name = dense_architectures; *name; name++)
        check_shape(context, *name, (struct model_sizes){TAMIS_Q8_0, 64, 96, 4, 2, 64, 101}, 20);
}

static void check_experts(tamis_context *context, const char *architecture, struct model_sizes shape,
                          struct model_experts experts, int64_t count) {
    static char subject[96];
    (void)snprintf(subject, sizeof subject, "%s %s %dx%d, %d of %d", architecture,
                   tamis_type_name(shape.type), shape.width, experts.hidden, experts.chosen, experts.count);
    check_file(context, subject, builder_save(builder_with_experts(architecture, shape, experts)), shape.type,
               count);
}

static void test_small_models_with_experts(void **state) {
    tamis_context *context = need_both(state);
    for (const char *const *name = routed_architectures; *name; name++)
        check_experts(context, *name, (struct model_sizes){TAMIS_Q8_0, 64, 96, 4, 2, 64, 101},
                      (struct model_experts){8, 3, 96}, 20);
}

static void test_experts_of_many_shapes(void **state) {
    tamis_context *context = need_both(state);
    for (size_t i = 0; i < COUNT_OF(types); i++)
        check_experts(context, i % 2 ? "qwen3moe" : "glm4moe",
                      (struct model_sizes){types[i], 256, 256, 4, 2, 128, 101},
                      (struct model_experts){16, 8, 768}, SHALLOW);
    check_experts(context, "qwen3moe", (struct model_sizes){TAMIS_Q4_0, 256, 32, 2, 1, 64, 101},
                  (struct model_experts){128, 8, 32}, 40);
    check_experts(context, "gpt-oss", (struct model_sizes){TAMIS_MXFP4, 2880, 32, 8, 1, 64, 101},
                  (struct model_experts){4, 2, 2880}, SHALLOW);
    check_experts(context, "gpt-oss", (struct model_sizes){TAMIS_F16, 64, 32, 8, 1, 64, 101},
                  (struct model_experts){32, 4, 96}, 400);
    struct builder *builder = builder_of("gpt-oss", (struct model_sizes){TAMIS_F16, 64, 96, 4, 2, 64, 101});
    builder_fuse_experts(builder);
    builder_scale_matrices(builder);
    check_file(context, "fused and scaled", builder_save(builder), TAMIS_F16, SHALLOW);
}

// The second shape has fewer rows than a card has multiprocessors.
static void test_rows_that_are_no_multiple_of_128(void **state) {
    tamis_context *context = need_both(state);
    for (size_t i = 0; i < COUNT_OF(types); i++) {
        if (tamis_row_bytes(types[i], 96) < 0)
            continue;
        const char *architecture = architectures[i % COUNT_OF(architectures)];
        check_shape(context, architecture, (struct model_sizes){types[i], 576, 672, 6, 2, 80, 101}, SHALLOW);
        check_shape(context, architecture, (struct model_sizes){types[i], 96, 32, 1, 1, 64, 67}, SHALLOW);
    }
}

// The first is larger than all of a card's shared memory.
static const struct model_sizes long_rows[] = {{TAMIS_Q4_K, 1024, 14336, 8, 2, 128, 101},
                                               {TAMIS_Q6_K, 4096, 512, 32, 2, 64, 101}};

static void test_long_rows(void **state) {
    check_shape(need_both(state), "llama", long_rows[0], 4);
    check_shape(*state, "glm4", long_rows[1], 4);
}

static void test_mixed_formats_and_tied_embeddings(void **state) {
    tamis_context *context = need_both(state);
    check_file(context, "small:q4_k_m", synthetic_file("small:q4_k_m", 2), TAMIS_Q4_K, SHALLOW);
    check_file(*state, "tiny-glm:q5_k_m", synthetic_file("tiny-glm:q5_k_m", 2), TAMIS_Q5_K, SHALLOW);
    check_file(*state, "tiny:q2_k", synthetic_file("tiny:q2_k", 0), TAMIS_Q2_K, SHALLOW);
}

static const struct model_sizes narrow = {TAMIS_F32, 64, 96, 4, 2, 16, 101};

static void test_a_bias_on_every_matrix(void **state) {
    tamis_context *context = need_both(state);
    struct builder *builder = builder_of("qwen2", narrow);
    builder_vector(builder, "blk.0.attn_output.bias", narrow.width, 0, 0.5F);
    builder_vector(builder, "blk.0.ffn_gate.bias", narrow.hidden, 0, 0.5F);
    builder_vector(builder, "blk.0.ffn_up.bias", narrow.hidden, 0, 0.5F);
    builder_vector(builder, "blk.0.ffn_down.bias", narrow.width, 0, 0.5F);
    builder_vector(builder, "blk.1.ffn_up.bias", narrow.hidden, 0, 0.5F);
    check_file(context, "biases", builder_save(builder), narrow.type, SHALLOW);
}

// The persistent decoder hands such activations on as halves, and must then go back to the floats.
static void test_activations_outside_the_range_of_f16(void **state) {
    tamis_context *context = need_both(state);
    struct builder *builder = builder_of("llama", narrow);
    builder_vector(builder, "blk.0.attn_norm.weight", narrow.width, 0, 1e-3F);
    builder_vector(builder, "blk.1.ffn_up.bias", narrow.hidden, 0, 1e6F);
    check_file(context, "large and tiny", builder_save(builder), narrow.type, SHALLOW);
}

// Every position on the way is compared.
static void test_at_depth(void **state) {
    check_shape(need_both(state), "qwen2", (struct model_sizes){TAMIS_F16, 64, 96, 6, 2, 80, 67}, 400);
    check_shape(*state, "glm4", (struct model_sizes){TAMIS_Q8_0, 64, 96, 16, 1, 128, 67}, 400);
    check_shape(*state, "llama", (struct model_sizes){TAMIS_F16, 64, 96, 3, 3, 64, 67}, 2100);
    check_shape(*state, "qwen3", (struct model_sizes){TAMIS_Q8_0, 64, 96, 4, 1, 128, 67}, 2100);
}

static void test_each_repeats_over_10000_steps(void **state) {
    tamis_context *context = need_both(state);
    struct run model =
        load_built(context, builder_new((struct model_sizes){TAMIS_Q4_K, 256, 512, 4, 2, 64, 101}), NULL);
    const struct script script = {(const int32_t[]){1}, 1, 1, 10000};
    struct trace first = trace_of(&model, context, decoders[0], &script);
    const char *const subjects[] = {"steps, again", "persistent", "persistent, again"};
    for (size_t i = 0; i < COUNT_OF(subjects); i++) {
        struct trace other = trace_of(&model, context, decoders[i > 0], &script);
        (void)same_traces(subjects[i], &first, &other, &script, model.info.vocabulary_size);
        trace_free(&other);
    }
    trace_free(&first);
    run_close(&model);
}

// The NaN goes through an append's passes, and then through the one that samples.
static void check_nan(const char *subject, const struct run *model, tamis_decoder decoder) {
    const struct run run = run_decoder(model, model->context, 8, decoder);
    run_append(&run, (const int32_t[]){0, 30, 77}, 3);
    assert_ok(run.context, tamis_sequence_truncate(run.sequence, 2));
    const struct generated generated = run_generate(&run, 4, 0);
    if (generated.status != TAMIS_BAD_FILE || generated.count ||
        !strstr(tamis_context_error(run.context), "NaN"))
        record_failure("a NaN in %s gave decoder %d \"%s\"", subject, decoder,
                       tamis_status_name(generated.status));
    free(generated.tokens);
    tamis_sequence_destroy(run.sequence);
}

static void test_nan_weights_end_with_an_error(void **state) {
    tamis_context *context = need_both(state);
    static const struct {
        const char *architecture, *name;
        int columns, rows;
    } tensors[] = {
        {"llama", "token_embd.weight", 64, 101},      {"glm4", "token_embd.weight", 64, 101},
        {"llama", "blk.0.attn_norm.weight", 64, 1},   {"llama", "blk.1.ffn_norm.weight", 64, 1},
        {"qwen2", "blk.0.attn_q.bias", 64, 1},        {"qwen2", "blk.1.attn_v.bias", 32, 1},
        {"llama", "blk.0.ffn_down.bias", 64, 1},      {"llama", "blk.0.ffn_gate.weight", 64, 96},
        {"qwen3", "blk.0.attn_k_norm.weight", 16, 1}, {"glm4", "blk.0.post_attention_norm.weight", 64, 1},
    };
    static const uint32_t patterns[] = {0xffffffff, 0x7fc00000};
    for (size_t i = 0; i < COUNT_OF(tensors); i++)
        for (size_t j = 0; j < COUNT_OF(patterns); j++) {
            struct builder *builder = builder_of(tensors[i].architecture, narrow);
            uint32_t *weights =
                builder_matrix(builder, tensors[i].name, TAMIS_F32, tensors[i].columns, tensors[i].rows);
            weights[5] = patterns[j];
            struct run model = load_built(context, builder, NULL);
            for (int k = 0; k < DECODERS; k++)
                check_nan(tensors[i].name, &model, decoders[k]);
            run_close(&model);
        }
}

// It closes the model.
static void check_refused(struct run model, const char *cause) {
    tamis_context *context = model.context;
    const uint64_t held = memory_held(context);
    const tamis_sequence_options options = {sizeof options, 1, 8, .decoder = TAMIS_DECODER_PERSISTENT};
    assert_int_equal(tamis_sequence_create(context, model.model, &options, &model.sequence),
                     TAMIS_UNSUPPORTED);
    assert_contains(tamis_context_error(context), cause);
    assert_int_equal(memory_held(context), held);

    struct run run = run_decoder(&model, context, 8, TAMIS_DECODER_AUTO);
    tamis_decoder_info info = TAMIS_DECODER_INFO;
    assert_ok(context, tamis_sequence_decoder(run.sequence, &info));
    assert_int_equal(info.decoder, TAMIS_DECODER_STEPS);
    assert_contains(info.why_not_persistent, cause);
    run_append(&run, (const int32_t[]){1, 30}, 2);
    assert_ok(context, tamis_sequence_generate(run.sequence, 4, NULL, NULL, NULL));
    assert_int_equal(tamis_sequence_length(run.sequence), 6);
    run_close(&run);
}

static void test_what_the_persistent_decoder_refuses(void **state) {
    tamis_context *context = need_both(state);
    const tamis_model_options streamed = {sizeof streamed, TAMIS_MODEL_SET_RESIDENT_LAYERS,
                                          .resident_layers = 1};
    check_refused(load_built(context, builder_new(narrow), &streamed), "stream");
}

static void test_small_models_of_recent_architectures(void **state) {
    tamis_context *context = need_both(state);
    for (const char *const *name = recent_architectures; *name; name++)
        check_shape(context, *name, (struct model_sizes){TAMIS_Q8_0, 64, 96, 4, 2, 64, 101}, 20);
}

static void test_recent_architectures_with_long_heads(void **state) {
    tamis_context *context = need_both(state);
    for (const char *const *name = recent_architectures; *name; name++)
        check_shape(context, *name, (struct model_sizes){TAMIS_Q4_K, 256, 256, 4, 2, 256, 101}, 150);
}

static void test_recent_shapes(void **state) {
    tamis_context *context = need_both(state);
    const char *const names[] = {"tiny-qwen35:q4_k_m",   "tiny-qwen35moe:q4_k_m", "tiny-gemma4:q4_k_m",
                                 "tiny-gemma4-e:q4_k_m", "tiny-deepseek2:q4_k_m", "tiny-deepseek2:f16"};
    for (size_t i = 0; i < COUNT_OF(names); i++) {
        const struct model_file file = synthetic_file(names[i], 0);
        struct run model = load(context, file.path, NULL);
        close(file.descriptor);
        int32_t *tokens = random_tokens(&model, 500, 2);
        free(compare_decoders(names[i], &model, context, &(struct script){tokens, 500, SHALLOW, SHALLOW}));
        free(tokens);
        run_close(&model);
    }
}

static void test_quantized_caches(void **state) {
    tamis_context *context = need_both(state);
    static const struct {
        const char *architecture;
        int head_size;
        tamis_cache_type keys, values;
    } cases[] = {{"llama", 64, TAMIS_CACHE_Q8_0, TAMIS_CACHE_Q8_0},
                 {"qwen3", 128, TAMIS_CACHE_Q4_0, TAMIS_CACHE_F16},
                 {"gemma4", 256, TAMIS_CACHE_Q8_0, TAMIS_CACHE_Q4_0},
                 {"deepseek2", 256, TAMIS_CACHE_Q8_0, TAMIS_CACHE_Q8_0}};
    for (size_t i = 0; i < COUNT_OF(cases); i++) {
        const tamis_model_options options = {sizeof options, .cache_key_type = cases[i].keys,
                                             .cache_value_type = cases[i].values};
        const struct model_sizes shape = {TAMIS_Q8_0, 64, 96, 4, 2, cases[i].head_size, 101};
        struct run model = load_built(context, builder_of(cases[i].architecture, shape), &options);
        assert_int_equal(model.info.unquantized_cache_layers, 0);
        int32_t *tokens = random_tokens(&model, 400, 2);
        free(compare_decoders(cases[i].architecture, &model, context,
                              &(struct script){tokens, 400, SHALLOW, SHALLOW}));
        free(tokens);
        run_close(&model);
    }
}

static void check_on_lesser_cards(tamis_context *context, const char *architecture, struct model_sizes shape,
                                  int64_t count) {
    static const struct {
        const char *name;
        int multiprocessors, shared_bytes, architecture;
    } cards[] = {{"7 multiprocessors", 7, INT32_MAX, INT32_MAX},
                 {"30 multiprocessors", 30, INT32_MAX, INT32_MAX},
                 {"99 KB", INT32_MAX, 99 << 10, INT32_MAX},
                 {"the limits of sm_86", 28, 99 << 10, 86}};
    struct run model = load_built(context, builder_of(architecture, shape), NULL);
    int32_t *tokens = random_tokens(&model, count, 2);
    for (size_t i = 0; i < COUNT_OF(cards); i++) {
        tamis_context *lesser = backend_context(1, 0);
        lesser->gpu.multiprocessors = (int)smaller(lesser->gpu.multiprocessors, cards[i].multiprocessors);
        lesser->gpu.shared_bytes = (int)smaller(lesser->gpu.shared_bytes, cards[i].shared_bytes);
        lesser->gpu.architecture = (int)smaller(lesser->gpu.architecture, cards[i].architecture);
        static char subject[64];
        (void)snprintf(subject, sizeof subject, "%s with %s", architecture, cards[i].name);
        free(compare_decoders(subject, &model, lesser, &(struct script){tokens, count, SHALLOW, SHALLOW}));
        tamis_context_destroy(lesser);
    }
    free(tokens);
    run_close(&model);
}

static void test_lesser_cards(void **state) {
    check_on_lesser_cards(need_both(state), "llama",
                          (struct model_sizes){TAMIS_Q4_K, 1024, 4096, 8, 2, 128, 101}, 4);
    check_on_lesser_cards(*state, "glm4", (struct model_sizes){TAMIS_Q5_0, 576, 672, 7, 7, 64, 101}, 400);
}

// Rows of 1,122 bytes and rings of every size, so that units meet a ring's end at all sorts of places.
static void test_every_size_of_ring(void **state) {
    tamis_context *context = need_both(state), *lesser = backend_context(1, 0);
    struct run model =
        load_built(context, builder_new((struct model_sizes){TAMIS_Q8_0, 1056, 4128, 4, 2, 64, 101}), NULL);
    lesser->gpu.multiprocessors = (int)smaller(lesser->gpu.multiprocessors, 7);
    for (; lesser->gpu.shared_bytes >= 99 << 10; lesser->gpu.shared_bytes -= 8 << 10) {
        static char subject[64];
        (void)snprintf(subject, sizeof subject, "%d bytes of shared memory", lesser->gpu.shared_bytes);
        free(compare_decoders(subject, &model, lesser, &(struct script){(const int32_t[]){1}, 1, 1, 1}));
    }
    tamis_context_destroy(lesser);
    run_close(&model);
}

enum { THREADED_TOKENS = 500 };

struct worker {
    pthread_t thread;
    struct run run;
    int32_t tokens[THREADED_TOKENS];
    int count;
    tamis_status status;
};

static int keep_token(void *user, int32_t token) {
    struct worker *worker = user;
    worker->tokens[worker->count++] = token;
    return 0;
}

// No assertion may fail on another thread than cmocka's.
static void *work(void *user) {
    struct worker *worker = user;
    worker->count = 0;
    worker->status = tamis_sequence_truncate(worker->run.sequence, 1);
    if (worker->status == TAMIS_OK)
        worker->status =
            tamis_sequence_generate(worker->run.sequence, THREADED_TOKENS, keep_token, worker, &hot_sampling);
    return NULL;
}

// Two of them are persistent, and so each wants the whole card.
static void test_threads_decode_at_once(void **state) {
    enum { WORKERS = 3 };
    tamis_context *context = need_both(state);
    struct run model =
        load_built(context, builder_new((struct model_sizes){TAMIS_Q4_K, 256, 512, 4, 2, 64, 101}), NULL);
    struct worker alone[WORKERS], together[WORKERS];
    for (int32_t i = 0; i < WORKERS; i++) {
        alone[i].run = run_decoder(&model, backend_context(1, 0), 1 + THREADED_TOKENS, decoders[i > 0]);
        run_append(&alone[i].run, &i, 1);
        work(&alone[i]);
        assert_ok(alone[i].run.context, alone[i].status);
        together[i] = (struct worker){.run = alone[i].run};
    }
    for (int i = 0; i < WORKERS; i++)
        assert_int_equal(pthread_create(&together[i].thread, NULL, work, &together[i]), 0);
    for (int i = 0; i < WORKERS; i++)
        assert_int_equal(pthread_join(together[i].thread, NULL), 0);
    for (int i = 0; i < WORKERS; i++) {
        assert_ok(together[i].run.context, together[i].status);
        assert_int_equal(together[i].count, THREADED_TOKENS);
        (void)same_tokens("in threads", "sampled", alone[i].tokens, together[i].tokens, THREADED_TOKENS);
        tamis_sequence_destroy(together[i].run.sequence);
        tamis_context_destroy(together[i].run.context);
    }
    run_close(&model);
}

int main(int argc, char **argv) {
    const struct CMUnitTest tests[] = {
        RECORDED_TEST(test_small_mixed_blocks),
        RECORDED_TEST(test_small_floats_with_branch_norms),
        RECORDED_TEST(test_every_format_in_every_architecture),
        RECORDED_TEST(test_small_models_of_each_architecture),
        RECORDED_TEST(test_small_models_of_recent_architectures),
        RECORDED_TEST(test_recent_architectures_with_long_heads),
        RECORDED_TEST(test_recent_shapes),
        RECORDED_TEST(test_quantized_caches),
        RECORDED_TEST(test_small_models_with_experts),
        RECORDED_TEST(test_experts_of_many_shapes),
        RECORDED_TEST(test_rows_that_are_no_multiple_of_128),
        RECORDED_TEST(test_long_rows),
        RECORDED_TEST(test_mixed_formats_and_tied_embeddings),
        RECORDED_TEST(test_a_bias_on_every_matrix),
        RECORDED_TEST(test_activations_outside_the_range_of_f16),
        RECORDED_TEST(test_at_depth),
        RECORDED_TEST(test_each_repeats_over_10000_steps),
        RECORDED_TEST(test_what_the_persistent_decoder_refuses),
        RECORDED_TEST(test_lesser_cards),
        RECORDED_TEST(test_every_size_of_ring),
        RECORDED_TEST(test_threads_decode_at_once),
        RECORDED_TEST(test_nan_weights_end_with_an_error),
    };
    return RUN_ON_BACKENDS(argc, argv, tests);
}
