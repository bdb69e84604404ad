// Experts on the host give the resident run's bits, whatever is cached.
#include <stdlib.h>
#include <unistd.h>

#include "model/residency.h"
#include "models/support/answers.h"
#include "models/support/traces.h"

enum { LAYERS = 4, EXPERTS = 16, CHOSEN = 4, AS_NEEDED = -1 }; // of the tiny shapes

static struct run load(tamis_context *context, const char *path, int host_layers,
                       tamis_sequence_options size) {
    tamis_model_options options = TAMIS_MODEL_OPTIONS;
    options.sequence = &size;
    if (host_layers != AS_NEEDED) {
        options.flags = TAMIS_MODEL_SET_HOST_EXPERT_LAYERS;
        options.host_expert_layers = host_layers;
    }
    struct run run = {context, .info = TAMIS_MODEL_INFO};
    assert_ok(context, tamis_model_load(context, path, &options, &run.model));
    assert_ok(context, tamis_model_describe(context, run.model, &run.info));
    return run;
}

static const tamis_sequence_options small_sequence = {sizeof small_sequence, .capacity = 64};

// They start together, and end one by one, so passes have every number of rows, padded ones too.
static struct answer *answers_of(const struct run *model, int count) {
    tamis_engine_options options = TAMIS_ENGINE_OPTIONS;
    options.context_length = 128;
    options.batch = 50;
    options.max_sequences = 16;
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

static void check_caches(tamis_context *context, const char *path, int host_layers) {
    enum { REQUESTS = 11 };
    struct run resident = load(context, path, 0, small_sequence),
               host = load(context, path, host_layers, small_sequence);
    assert_int_equal(resident.info.host_expert_layers, 0);
    assert_int_equal(host.info.host_expert_layers, smaller(host_layers, LAYERS));
    assert_int_equal(host.info.cached_experts, EXPERTS / 2);
    struct answer *expected = answers_of(&resident, REQUESTS);
    // Around the sizes at which passes of one, two and three rows stop using the staging area.
    static const int sizes[] = {0, 1, CHOSEN - 1, CHOSEN, CHOSEN + 1, 2 * CHOSEN, EXPERTS - 1};
    for (size_t i = 0; i < COUNT_OF(sizes); i++) {
        host.model->cached_experts = sizes[i];
        struct answer *actual = answers_of(&host, REQUESTS);
        for (int request = 0; request < REQUESTS; request++)
            assert_same_answer(&expected[request], &actual[request]);
        free(actual);
    }
    free(expected);
    run_close(&host);
    run_close(&resident);
}

static void test_any_cache_gives_the_resident_answers(void **state) {
    need_gpu(*state);
    const struct {
        const char *name;
        int host_layers;
    } models[] = {{"tiny-qwen3moe:q4_k_m", 3}, {"tiny-gpt-oss:mxfp4", 99}, {"tiny-qwen3moe:f16", 1}};
    for (size_t i = 0; i < COUNT_OF(models); i++) {
        const struct model_file file = synthetic_file(models[i].name, 0);
        check_caches(*state, file.path, models[i].host_layers);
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
        assert_true(run.info.host_expert_layers > 0 && run.info.cached_experts > 0);
        assert_true(memory_held(limited) > limited->memory_limit / 10 * 9);
        run_close(&run);
    }
    assert_int_equal(memory_held(limited), 0);
    tamis_context_destroy(limited);
    close(file.descriptor);
}

static void test_fitting_uses_the_room_and_stays_within_it(void **state) {
    const struct model_file file = synthetic_file("tiny-qwen3moe:q8_0", LAYERS);
    struct run run = load(*state, file.path, 0, small_sequence);
    tamis_model *model = run.model;
    const int64_t layers = LAYERS * model->weights.layers[0].bytes, expert = (int64_t)3 * 256 * 256 / 32 * 34;
    const int64_t state_bytes = (int64_t)LAYERS * 6 * CARVE_ALIGNMENT; // of the caches
    const int64_t least = layers - (LAYERS - 1) * EXPERTS * expert;
    const struct fixed_needs fixed = {0, 0};
    assert_true(residency_fit_experts(model, fixed, (struct room){layers, "", INT64_MAX}));
    assert_int_equal(model->host_expert_layers, 0);
    for (int64_t room = layers - 1; room >= least + state_bytes; room -= expert) {
        assert_true(residency_fit_experts(model, fixed, (struct room){room, "", INT64_MAX}));
        const struct expert_bytes bytes = residency_expert_bytes(model);
        assert_int_equal(bytes.host, expert * EXPERTS * model->host_expert_layers);
        assert_in_range(layers - bytes.host + bytes.staging + bytes.caches, room - LAYERS * expert, room);
    }
    assert_false(residency_fit_experts(model, fixed, (struct room){least - 1, "", INT64_MAX}));
    assert_int_equal(model->host_expert_layers, 0);

    // With little room on the host, fewer layers get smaller caches, or none will do.
    const int64_t host = expert * EXPERTS * 3;
    assert_true(residency_fit_experts(model, fixed, (struct room){layers - EXPERTS * expert, "", host}));
    assert_int_equal(model->host_expert_layers, 3);
    assert_int_equal(model->cached_experts, 5);
    assert_false(residency_fit_experts(model, fixed, (struct room){layers - 1, "", host / 3}));
    run_close(&run);
    close(file.descriptor);
}

int main(int argc, char **argv) {
    const struct CMUnitTest tests[] = {
        cmocka_unit_test(test_any_cache_gives_the_resident_answers),
        cmocka_unit_test(test_a_memory_limit_moves_experts_before_layers),
        cmocka_unit_test(test_fitting_uses_the_room_and_stays_within_it),
    };
    return RUN_ON_BACKENDS(argc, argv, tests);
}
