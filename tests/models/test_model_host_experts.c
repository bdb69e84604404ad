// Experts on the host: their logits, the same answer in any company, and how many layers' go there.
#include <stdlib.h>
#include <unistd.h>

#include "model/residency.h"
#include "models/support/agreement.h"
#include "models/support/answers.h"
#include "models/support/reference.h"
#include "models/support/traces.h"

enum { LAYERS = 4, EXPERTS = 16, AS_NEEDED = -1 }; // of the tiny shapes

static struct run load_with(tamis_context *context, const char *path, tamis_model_options options) {
    struct run run = {context, .info = TAMIS_MODEL_INFO};
    assert_ok(context, tamis_model_load(context, path, &options, &run.model));
    assert_ok(context, tamis_model_describe(context, run.model, &run.info));
    return run;
}

static struct run load(tamis_context *context, const char *path, int host_layers,
                       tamis_sequence_options size) {
    tamis_model_options options = TAMIS_MODEL_OPTIONS;
    options.sequence = &size;
    if (host_layers != AS_NEEDED) {
        options.flags = TAMIS_MODEL_SET_HOST_EXPERT_LAYERS;
        options.host_expert_layers = host_layers;
    }
    return load_with(context, path, options);
}

static const struct model_sizes small_sizes = {TAMIS_Q8_0, 96, 64, 6, 2, 64, 101};
static const struct model_experts small_experts = {6, 2, 96};
static const tamis_sequence_options small_sequence = {sizeof small_sequence, .capacity = 64};

// They start together, and end one by one, so passes have every number of rows.
static struct answer *answers_of(const struct run *model, int count, int together) {
    tamis_engine_options options = TAMIS_ENGINE_OPTIONS;
    options.context_length = 128;
    options.batch = 50;
    options.max_sequences = together;
    tamis_engine *engine = engine_open(model, options, false);
    struct answer *answers = calloc((size_t)count, sizeof *answers);
    for (int i = 0; i < count; i++) {
        tamis_request request = TAMIS_REQUEST;
        int32_t *prompt = random_tokens(model, 1 + 3 * i, (uint64_t)i);
        request.flags = TAMIS_REQUEST_LOGPROBS;
        request.prompt = prompt, request.prompt_tokens = 1 + 3 * i;
        request.max_tokens = 60 - 4 * i;
        request.sampling = hot_sampling.sampling;
        answer_submit(engine, request, &answers[i]);
        free(prompt);
    }
    answers_finish(engine);
    tamis_engine_destroy(engine);
    return answers;
}

// The CPU computes decoding rows, and so they round as it does.
static void check_decoding(const char *subject, const struct run *model, const char *path,
                           const int32_t *tokens, int64_t count) {
    const struct run run = run_in_batches(model, count, 1);
    float *expected = reference_logits(path, tokens, count), *actual = run_each(&run, tokens, count);
    tamis_context *cpu = cpu_context();
    assert_agree(subject, expected, actual, count, run.info.vocabulary_size,
                 model_bounds(cpu, small_sizes.type));
    tamis_context_destroy(cpu);
    free(actual);
    free(expected);
    tamis_sequence_destroy(run.sequence);
}

// A prompt keeps the resident model's bits.
static void check_logits(tamis_context *context, const char *subject, struct builder *builder) {
    enum { TOKENS = 20 };
    const struct model_file file = builder_save(builder);
    struct run host = load(context, file.path, 99, small_sequence),
               resident = load(context, file.path, 0, small_sequence);
    assert_true(host.info.host_expert_layers > 0);
    int32_t *tokens = random_tokens(&host, TOKENS, 1);
    check_decoding(subject, &host, file.path, tokens, TOKENS);
    host = run_in_batches(&host, TOKENS, TOKENS), resident = run_in_batches(&resident, TOKENS, TOKENS);
    run_append(&host, tokens, TOKENS);
    run_append(&resident, tokens, TOKENS);
    assert_same_logits(&host, &resident);
    free(tokens);
    run_close(&resident);
    run_close(&host);
    close(file.descriptor);
}

static void test_small_models_give_the_reference_logits(void **state) {
    need_gpu(*state);
    static const char *const architectures[] = {"qwen3moe",   "gpt-oss",   "glm4moe",
                                                "granitemoe", "qwen35moe", "gemma4-moe"};
    for (size_t i = 0; i < COUNT_OF(architectures); i++)
        check_logits(*state, architectures[i],
                     builder_with_experts(architectures[i], small_sizes, small_experts));
    struct builder *scaled = builder_with_experts("qwen3moe", small_sizes, small_experts),
                   *fused = builder_with_experts("gpt-oss", small_sizes, small_experts);
    builder_scale_matrices(scaled);
    check_logits(*state, "with scales", scaled);
    builder_fuse_experts(fused);
    check_logits(*state, "with gate and up as one tensor", fused);
}

static void test_the_same_answers_in_any_company(void **state) {
    enum { REQUESTS = 11 };
    need_gpu(*state);
    static const char *const models[] = {"tiny-qwen3moe:q4_k_m", "tiny-gpt-oss:mxfp4"};
    for (size_t i = 0; i < COUNT_OF(models); i++) {
        const struct model_file file = synthetic_file(models[i], 0);
        struct run host = load(*state, file.path, 3, small_sequence);
        assert_int_equal(host.info.host_expert_layers, 3);
        struct answer *alone = answers_of(&host, REQUESTS, 1), *together = answers_of(&host, REQUESTS, 16);
        for (int request = 0; request < REQUESTS; request++)
            assert_same_answer(&alone[request], &together[request]);
        free(together);
        free(alone);
        run_close(&host);
        close(file.descriptor);
    }
}

static void test_a_memory_limit_moves_experts_before_layers(void **state) {
    need_gpu(*state);
    const struct model_file file = synthetic_file("tiny-qwen3moe:f16", 12);
    tamis_context *limited = backend_context(0, 0);
    struct run whole = load(limited, file.path, AS_NEEDED, small_sequence);
    whole = run_in_batches(&whole, small_sequence.capacity, 0);
    assert_int_equal(whole.info.host_expert_layers, 0);
    const uint64_t need = memory_held(limited);
    run_close(&whole);
    for (int tenths = 9; tenths >= 5; tenths -= 2) {
        limited->memory_limit = need * (uint64_t)tenths / 10;
        struct run run = load(limited, file.path, AS_NEEDED, small_sequence);
        run = run_in_batches(&run, small_sequence.capacity, 0);
        assert_int_equal(run.info.resident_layers, 12);
        assert_true(run.info.host_expert_layers > 0);
        assert_true(memory_held(limited) > limited->memory_limit - need / 10); // within a layer's
        run_close(&run);
    }
    assert_int_equal(memory_held(limited), 0);
    tamis_context_destroy(limited);
    close(file.descriptor);
}

// A layer that is streamed brings its experts along.
static void test_host_experts_beside_streamed_layers(void **state) {
    enum { TOKENS = 12 };
    need_gpu(*state);
    const struct model_file file = builder_save(builder_with_experts("qwen3moe", small_sizes, small_experts));
    tamis_model_options options = TAMIS_MODEL_OPTIONS;
    options.flags = TAMIS_MODEL_SET_RESIDENT_LAYERS | TAMIS_MODEL_SET_HOST_EXPERT_LAYERS;
    options.resident_layers = 1, options.host_expert_layers = BUILDER_LAYERS;
    struct run run = load_with(*state, file.path, options);
    assert_int_equal(run.info.host_expert_layers, 1);
    assert_true(run.info.streamed_bytes > 0);
    int32_t *tokens = random_tokens(&run, TOKENS, 1);
    check_decoding("with a streamed layer", &run, file.path, tokens, TOKENS);
    free(tokens);
    run_close(&run);
    close(file.descriptor);
}

static void test_fitting_uses_the_room_and_stays_within_it(void **state) {
    const struct model_file file = synthetic_file("tiny-qwen3moe:q8_0", LAYERS);
    struct run run = load(*state, file.path, 0, small_sequence);
    tamis_model *model = run.model;
    const int64_t layers = LAYERS * model->weights.layers[0].bytes, expert = (int64_t)3 * 256 * 256 / 32 * 34;
    const int64_t stack = EXPERTS * expert, staging = stack + CARVE_ALIGNMENT;
    const struct fixed_needs fixed = {0, 0};
    assert_true(residency_fit_experts(model, fixed, (struct room){layers, "", INT64_MAX}));
    assert_int_equal(model->host_expert_layers, 0);
    for (int moved = 2; moved <= LAYERS; moved++) { // the first only makes room for the staging area
        const int64_t room = layers - moved * stack + staging;
        assert_true(residency_fit_experts(model, fixed, (struct room){room, "", moved * stack}));
        assert_int_equal(model->host_expert_layers, moved);
        assert_int_equal(residency_expert_bytes(model).host, moved * stack);
        assert_false(residency_fit_experts(model, fixed, (struct room){room - 1, "", moved * stack}));
        assert_false(residency_fit_experts(model, fixed, (struct room){room, "", moved * stack - 1}));
        assert_int_equal(model->host_expert_layers, moved - 1);
    }
    run_close(&run);
    close(file.descriptor);
}

int main(int argc, char **argv) {
    const struct CMUnitTest tests[] = {
        cmocka_unit_test(test_small_models_give_the_reference_logits),
        cmocka_unit_test(test_the_same_answers_in_any_company),
        cmocka_unit_test(test_a_memory_limit_moves_experts_before_layers),
        cmocka_unit_test(test_host_experts_beside_streamed_layers),
        cmocka_unit_test(test_fitting_uses_the_room_and_stays_within_it),
    };
    return RUN_ON_BACKENDS(argc, argv, tests);
}
