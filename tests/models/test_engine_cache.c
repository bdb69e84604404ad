// The engine's cache: what requests share, what it keeps, and what happens when it is full.
#include <math.h>
#include <stdlib.h>
#include <string.h>

#include "device/memory.h"
#include "engine/engine.h"
#include "models/support/answers.h"
#include "models/support/traces.h"

enum { PAGE = TAMIS_PAGE_TOKENS };
static const struct model_sizes shape = {TAMIS_Q8_0, 32, 32, 2, 1, 16, 101};

static struct run open_model(tamis_context *context) {
    return run_file(context, builder_save(builder_new(shape)), 1);
}

static tamis_request request_of(const int32_t *prompt, int64_t length, int64_t max_tokens) {
    return (tamis_request){sizeof(tamis_request),
                           TAMIS_REQUEST_LOGPROBS,
                           prompt,
                           length,
                           max_tokens,
                           .sampling = hot_sampling.sampling};
}

static struct answer *cold_answer(const struct run *model, tamis_request request, bool as_gpu) {
    tamis_engine *engine = engine_open(model, (tamis_engine_options){.max_sequences = 1}, as_gpu);
    struct answer *answer = answer_of(engine, request);
    tamis_engine_destroy(engine);
    return answer;
}

static void assert_as_cold(const struct run *model, tamis_request request, const struct answer *answer,
                           bool as_gpu) {
    struct answer *cold = cold_answer(model, request, as_gpu);
    assert_same_answer(cold, answer);
    free(cold);
}

static void check_cached(const struct run *model, tamis_engine *engine, tamis_request request,
                         int64_t expected) {
    struct answer *answer = answer_of(engine, request);
    assert_int_equal(answer->last.cached_tokens, expected);
    assert_as_cold(model, request, answer, engine->two_kinds_of_rows);
    free(answer);
}

static void test_a_prefix_is_shared_to_the_token(void **state) {
    struct run model = open_model(*state);
    tamis_engine *engine = engine_open(&model, (tamis_engine_options){0}, true);
    int32_t *tokens = random_tokens(&model, 3 * PAGE, 1);
    check_cached(&model, engine, request_of(tokens, 300, 1), 0);
    check_cached(&model, engine, request_of(tokens, 300, 3), 299);
    check_cached(&model, engine, request_of(tokens, 2 * PAGE, 3), 2 * PAGE - 1);
    check_cached(&model, engine, request_of(tokens, 1, 3), 0);
    check_cached(&model, engine, request_of(tokens, 3 * PAGE, 3), 300);
    const int changes[] = {290, 2 * PAGE, PAGE - 1, 0};
    for (size_t i = 0; i < COUNT_OF(changes); i++) {
        tokens[changes[i]] = (tokens[changes[i]] + 1) % shape.vocabulary_size;
        check_cached(&model, engine, request_of(tokens, 3 * PAGE, 3), changes[i]);
    }
    // Equal pages after different ones are different pages.
    check_cached(&model, engine, request_of(tokens + PAGE, 2 * PAGE, 3), 0);
    free(tokens);
    tamis_engine_destroy(engine);
    run_close(&model);
}

static void test_only_the_cpu_shares_an_answer(void **state) {
    enum { PROMPT = 100, ANSWER = 60 };
    struct run model = open_model(*state);
    for (int as_gpu = context_on_gpu(*state); as_gpu < 2; as_gpu++) {
        tamis_engine *engine = engine_open(&model, (tamis_engine_options){0}, as_gpu);
        int32_t *tokens = random_tokens(&model, 200, 2);
        struct answer *first = answer_of(engine, request_of(tokens, PROMPT, ANSWER));
        memcpy(tokens + PROMPT, first->tokens, ANSWER * sizeof *tokens);
        check_cached(&model, engine, request_of(tokens, 200, 5), as_gpu ? PROMPT : PROMPT + ANSWER - 1);
        free(first);
        free(tokens);
        tamis_engine_destroy(engine);
    }
    run_close(&model);
}

static void test_different_keys_share_nothing(void **state) {
    struct run model = open_model(*state);
    tamis_engine *engine = engine_open(&model, (tamis_engine_options){0}, true);
    int32_t *tokens = random_tokens(&model, 200, 3);
    const struct {
        const char *key;
        size_t bytes;
    } keys[] = {{NULL, 0}, {"a\0b", 3}, {"a\0c", 3}, {"a", 1}};
    for (int round = 0; round < 2; round++) {
        struct answer *answers = calloc(COUNT_OF(keys), sizeof *answers);
        for (size_t i = 0; i < COUNT_OF(keys); i++) {
            tamis_request request = request_of(tokens, 200, 2);
            request.cache_key = keys[i].key;
            request.cache_key_bytes = keys[i].bytes;
            answer_submit(engine, request, &answers[i]);
        }
        answers_finish(engine);
        for (size_t i = 0; i < COUNT_OF(keys); i++)
            assert_int_equal(answers[i].last.cached_tokens, round ? 199 : 0);
        free(answers);
    }
    free(tokens);
    tamis_engine_destroy(engine);
    run_close(&model);
}

// A wait would tell one user what another is asking.
static void test_a_prompt_never_waits_for_one_with_another_key(void **state) {
    struct run model = open_model(*state);
    int32_t *tokens = random_tokens(&model, 200, 3);
    struct answer *answers = calloc(2, sizeof *answers);
    int64_t passes[2];
    for (int count = 1; count <= 2; count++) {
        tamis_engine *engine = engine_open(&model, (tamis_engine_options){.batch = 512}, true);
        for (int i = 0; i < count; i++) {
            tamis_request request = request_of(tokens, 200, 1);
            request.cache_key = i ? "b" : "a";
            request.cache_key_bytes = 1;
            answer_submit(engine, request, &answers[i]);
        }
        answers_finish(engine);
        passes[count - 1] = engine_info(engine).passes;
        tamis_engine_destroy(engine);
    }
    assert_int_equal(passes[1], passes[0]);
    free(answers);
    free(tokens);
    run_close(&model);
}

static void test_prompts_that_arrive_together_are_read_once(void **state) {
    enum { COPIES = 5, PROMPT = 2 * PAGE + 10 };
    struct run model = open_model(*state);
    tamis_engine *engine = engine_open(&model, (tamis_engine_options){.batch = 4096}, true);
    int32_t *tokens = random_tokens(&model, PROMPT, 4);
    struct answer *answers = calloc(COPIES, sizeof *answers);
    for (int i = 0; i < COPIES; i++)
        answer_submit(engine, request_of(tokens, PROMPT, 20), &answers[i]);
    answers_step(engine);
    answers_step(engine);
    assert_int_equal(engine_info(engine).cache_held, (2 + COPIES) * PAGE);
    answers_finish(engine);
    assert_int_equal(engine_info(engine).cached_tokens, (COPIES - 1) * (PROMPT - 1));
    assert_as_cold(&model, request_of(tokens, PROMPT, 20), &answers[COPIES - 1], true);
    free(answers);
    free(tokens);
    tamis_engine_destroy(engine);
    run_close(&model);
}

static void test_the_least_recently_used_prefix_is_evicted_from_its_end(void **state) {
    enum { PROMPT = 2 * PAGE };
    struct run model = open_model(*state);
    tamis_engine *engine = engine_open(&model, (tamis_engine_options){.cache_tokens = 5 * PAGE}, true);
    int32_t *tokens = random_tokens(&model, 3 * PROMPT, 5);
    for (int i = 0; i < 3; i++) {
        tokens[i * PROMPT] = i;
        check_cached(&model, engine, request_of(tokens + i * PROMPT, PROMPT, 1), 0);
    }
    assert_int_equal(engine_info(engine).cache_idle, 5 * PAGE);
    check_cached(&model, engine, request_of(tokens, PROMPT, 1), PAGE);
    check_cached(&model, engine, request_of(tokens + 2 * PROMPT, PROMPT, 1), PROMPT - 1);
    free(tokens);
    tamis_engine_destroy(engine);
    run_close(&model);
}

static void test_a_preempted_request_resumes_with_the_same_answer(void **state) {
    enum { REQUESTS = 3, PROMPT = 40, ANSWER = 4 * PAGE - PROMPT };
    struct run model = open_model(*state);
    int32_t *tokens = random_tokens(&model, REQUESTS * PROMPT, 6);
    struct answer *answers = calloc(REQUESTS, sizeof *answers);
    for (int as_gpu = context_on_gpu(*state); as_gpu < 2; as_gpu++) {
        tamis_engine *engine = engine_open(&model, (tamis_engine_options){.cache_tokens = 5 * PAGE}, as_gpu);
        for (int i = 0; i < REQUESTS; i++)
            answer_submit(engine, request_of(tokens + i * PROMPT, PROMPT, ANSWER), &answers[i]);
        while (engine_info(engine).preemptions == 0 && tamis_engine_requests(engine) > 0)
            answers_step(engine);
        assert_int_equal(engine->running_count, REQUESTS);
        for (int i = 0; i < REQUESTS; i++) // the youngest gives way first
            assert_int_equal(engine->running[i]->preempted, i == REQUESTS - 1);
        answers_finish(engine);
        assert_true(engine_info(engine).preemptions >= REQUESTS - 1);
        for (int i = 0; i < REQUESTS; i++)
            assert_as_cold(&model, request_of(tokens + i * PROMPT, PROMPT, ANSWER), &answers[i], as_gpu);
        tamis_engine_destroy(engine);
    }
    free(answers);
    free(tokens);
    run_close(&model);
}

// The older request takes all the pages of the younger, which has written most of its answer by then.
static void test_a_gpu_does_not_write_a_preempted_answer_again(void **state) {
    enum { PROMPT = 10, OLDER = 5 * PAGE - PROMPT, YOUNGER = 2 * PAGE + 20, KEPT = 2 * PAGE - PROMPT };
    struct run model = open_model(*state);
    int32_t *tokens = random_tokens(&model, 2 * PROMPT, 8);
    const tamis_request younger = request_of(tokens + PROMPT, PROMPT, YOUNGER);
    struct answer *answers = calloc(2, sizeof *answers);
    for (int64_t room = 0; room <= 2; room++) {
        const tamis_engine_options options = {.context_length = 5 * PAGE, .cache_tokens = 5 * PAGE};
        tamis_engine *engine = engine_open(&model, options, true);
        assert_true(engine->swap_room > 2 || model.context->gpu.integrated);
        engine->swap_room = room;
        answer_submit(engine, request_of(tokens, PROMPT, OLDER), &answers[0]);
        answer_submit(engine, younger, &answers[1]);
        answers_finish(engine);
        const int64_t replayed = room == 2 ? 0 : KEPT - room * PAGE;
        assert_in_range(engine_info(engine).passes - (OLDER + YOUNGER - KEPT) - replayed + 1, 0, 2);
        assert_int_equal(engine->swap_room, room);
        assert_as_cold(&model, younger, &answers[1], true);
        tamis_engine_destroy(engine);
    }
    free(answers);
    free(tokens);
    run_close(&model);
}

// A reader takes turns among more answers than there are slots, or than the cache holds.
static void test_paused_requests_give_way_and_resume(void **state) {
    enum { REQUESTS = 4, PROMPT = PAGE + 5, ANSWER = 150, TURN = 25 };
    struct run model = open_model(*state);
    int32_t *tokens = random_tokens(&model, REQUESTS * PROMPT, 9);
    struct answer *answers = calloc(REQUESTS, sizeof *answers);
    const tamis_engine_options limits[] = {{.max_sequences = 2}, {.cache_tokens = 4 * PAGE}};
    for (int variant = 2 * context_on_gpu(*state); variant < 4; variant++) {
        const bool as_gpu = variant / 2;
        tamis_engine *engine = engine_open(&model, limits[variant % 2], as_gpu);
        for (int i = 0; i < REQUESTS; i++) {
            answer_submit(engine, request_of(tokens + i * PROMPT, PROMPT, ANSWER), &answers[i]);
            tamis_engine_pause(engine, answers[i].id, 1);
        }
        for (int64_t wanted = TURN; wanted < ANSWER; wanted += TURN)
            for (struct answer *answer = answers; answer < answers + REQUESTS; answer++) {
                assert_in_range(answer->count, wanted - TURN, wanted - TURN + 1);
                tamis_engine_pause(engine, answer->id, 0);
                for (int steps = 0; answer->count < wanted; steps++) {
                    assert_true(steps < (model.context->gpu.integrated ? ANSWER : TURN) + 10);
                    answers_step(engine);
                }
                tamis_engine_pause(engine, answer->id, 1);
            }
        for (int i = 1; i < REQUESTS; i++)
            tamis_engine_pause(engine, answers[i].id, 0);
        tamis_engine_cancel(engine, answers[0].id);
        answers_finish(engine);
        for (int i = 1; i < REQUESTS; i++) {
            assert_int_equal(answers[i].last.cached_tokens, 0);
            assert_as_cold(&model, request_of(tokens + i * PROMPT, PROMPT, ANSWER), &answers[i], as_gpu);
        }
        tamis_engine_destroy(engine);
    }
    free(answers);
    free(tokens);
    run_close(&model);
}

// Token 0 embeds as a NaN. The next requests get its pages and its slot, and start as it did.
static void check_nan_request(tamis_context *context, const char *architecture) {
    enum { PROMPT = 2 * PAGE - 3 };
    struct builder *builder = builder_of(architecture, shape);
    *(float *)builder_matrix(builder, "token_embd.weight", TAMIS_F32, shape.width, shape.vocabulary_size) =
        NAN;
    struct run model = run_file(context, builder_save(builder), 1);
    const float ban = -INFINITY;
    int32_t good[PROMPT], bad[PROMPT];
    for (int i = 0; i < PROMPT; i++) {
        good[i] = 1 + i % 100;
        bad[i] = i < 10 ? good[i] : 0;
    }
    tamis_request requests[] = {request_of(bad, PROMPT, 5), request_of(good + 1, 30, 9),
                                request_of(good, 12, 9), request_of(good, PAGE + 3, 9)};
    for (size_t i = 0; i < COUNT_OF(requests); i++) {
        requests[i].bias_tokens = &bad[PROMPT - 1];
        requests[i].bias_values = &ban;
        requests[i].biases = 1;
    }
    tamis_engine *engine =
        engine_open(&model, (tamis_engine_options){.batch = 512, .cache_tokens = 3 * PAGE}, true);
    struct answer *answers = calloc(COUNT_OF(requests), sizeof *answers);
    for (size_t i = 0; i < COUNT_OF(requests); i++) {
        answer_submit(engine, requests[i], &answers[i]);
        if (i > 0)
            answers_finish(engine);
    }
    assert_int_equal(answers[0].last.status, TAMIS_BAD_FILE);
    assert_contains(answers[0].error, "NaN");
    for (size_t i = 1; i < COUNT_OF(requests); i++) {
        assert_int_equal(answers[i].count, 9);
        assert_as_cold(&model, requests[i], &answers[i], true);
    }
    free(answers);
    tamis_engine_destroy(engine);
    run_close(&model);
}

static void test_a_request_that_meets_a_nan_fails_alone_and_leaves_no_trace(void **state) {
    const char *const architectures[] = {"llama", "gpt-oss", "qwen35", "deepseek2"};
    for (size_t i = 0; i < COUNT_OF(architectures); i++)
        check_nan_request(*state, architectures[i]);
}

// Past the 4,096 tokens that a sequence takes by default.
static void test_an_answer_goes_on_to_the_models_context(void **state) {
    enum { CONTEXT = 4300 };
    struct builder *builder = builder_new(shape);
    builder_integer(builder, "llama.context_length", CONTEXT);
    struct run model = run_file(*state, builder_save(builder), 1);
    tamis_engine *engine = engine_open(&model, (tamis_engine_options){0}, false);
    const struct run twin = run_beside(&model, *state, CONTEXT);
    // A GPU runs a prompt otherwise than a sequence runs a lone token, and its answers may then part.
    const bool compares = !context_on_gpu(*state);
    const tamis_request request = request_of((const int32_t[]){7}, 1, 0);
    run_append(&twin, request.prompt, 1);
    const struct generated expected = run_sample(&twin, compares ? CONTEXT : 0, 0, &hot_sampling);
    assert_ok(*state, tamis_engine_submit(engine, &request, NULL));
    for (int count = 1; count < CONTEXT; count++) {
        assert_ok(*state, tamis_engine_step(engine));
        const tamis_event *event = tamis_engine_receive(engine);
        assert_true(!compares || event->token == expected.tokens[count - 1]);
        assert_int_equal(event->finish, count == CONTEXT - 1 ? TAMIS_FINISH_CONTEXT : TAMIS_FINISH_NONE);
    }
    free(expected.tokens);
    tamis_sequence_destroy(twin.sequence);
    tamis_engine_destroy(engine);
    run_close(&model);
}

static void test_an_answer_ends_where_the_memory_does(void **state) {
    (void)state;
    tamis_context *context = backend_context(0, 0);
    struct run model = open_model(context);
    const int64_t page_bytes = model.info.cache_bytes_per_token * PAGE;
    int32_t *tokens = random_tokens(&model, 3 * PAGE, 7);
    struct answer *whole = cold_answer(&model, request_of(tokens, 5, 0), true);
    for (int is_known = 0; is_known < 2; is_known++) {
        context->memory_limit = 0;
        const tamis_engine_options options = {.cache_bytes = is_known ? 3 * page_bytes - 1 : 0};
        tamis_engine *engine = engine_open(&model, options, true);
        context->memory_limit = memory_held(context) + (uint64_t)(3 * page_bytes - 1);
        struct answer *answer = answer_of(engine, request_of(tokens, 5, 0));
        assert_int_equal(answer->last.finish, TAMIS_FINISH_MEMORY);
        assert_int_equal(5 + answer->count, 2 * PAGE + !is_known); // the last token needs no place
        assert_memory_equal(answer->tokens, whole->tokens, (size_t)answer->count * sizeof *tokens);

        const tamis_request too_long = request_of(tokens, 2 * PAGE + 1, 1);
        if (is_known) {
            assert_int_equal(tamis_engine_submit(engine, &too_long, NULL), TAMIS_TOO_SMALL);
            assert_contains(tamis_context_error(context), "memory");
        } else {
            answer_submit(engine, too_long, answer);
            struct answer *next = answer_of(engine, request_of(tokens, 5, 9));
            assert_int_equal(answer->last.status, TAMIS_OUT_OF_MEMORY);
            assert_contains(answer->error, "256 of the prompt's 257 tokens");
            assert_memory_equal(next->tokens, whole->tokens, 9 * sizeof *tokens);
            free(next);
        }
        free(answer);
        tamis_engine_destroy(engine);
    }
    free(whole);
    free(tokens);
    run_close(&model);
    tamis_context_destroy(context);
}

// With pages of 4 MiB, the cache takes several slabs.
static void test_memory_is_taken_as_it_is_used_and_given_back(void **state) {
    enum { REQUESTS = 12, PAGE_BYTES = 4 << 20, KEPT = 5 };
    const struct model_sizes wide = {TAMIS_Q8_0, 32, 32, 16, 16, 256, 101};
    struct run model = run_file(*state, builder_save(builder_new(wide)), 1);
    assert_int_equal(model.info.cache_bytes_per_token * PAGE, PAGE_BYTES);
    tamis_engine *engine = engine_open(&model, (tamis_engine_options){.max_sequences = REQUESTS}, true);
    uint64_t total, available;
    assert_ok(*state, memory_measure(*state, &total, &available));
    assert_in_range(engine->cache.most_idle_pages * PAGE_BYTES, 1, total / 4);
    engine->cache.most_idle_pages = KEPT;
    const uint64_t empty = memory_held(*state);
    struct answer *answers = calloc(REQUESTS, sizeof *answers);
    for (int32_t i = 0; i < REQUESTS; i++)
        answer_submit(engine, request_of((const int32_t[]){i, 1}, 2, 3), &answers[i]);
    answers_step(engine);
    assert_in_range(memory_held(*state) - empty, REQUESTS * PAGE_BYTES, REQUESTS * PAGE_BYTES * 3 / 2);
    answers_finish(engine);
    assert_in_range(memory_held(*state) - empty, PAGE_BYTES, KEPT * PAGE_BYTES);
    assert_in_range(engine_info(engine).cache_idle, PAGE, KEPT * PAGE);
    check_cached(&model, engine, request_of((const int32_t[]){REQUESTS - 1, 1}, 2, 3), 1);
    free(answers);
    tamis_engine_destroy(engine);
    run_close(&model);
}

static void test_only_a_gpu_reserves_its_cache(void **state) {
    enum { PAGES = 20 };
    struct run model = open_model(*state);
    uint64_t held[2];
    for (uint32_t reserves = 0; reserves < 2; reserves++) {
        const tamis_engine_options options = {.flags = reserves * TAMIS_ENGINE_RESERVE_CACHE,
                                              .cache_tokens = PAGES * PAGE - 1};
        tamis_engine *engine = engine_open(&model, options, false);
        held[reserves] = memory_held(*state);
        assert_int_equal(engine_info(engine).cache_capacity, PAGES * PAGE);
        tamis_engine_destroy(engine);
    }
    const bool discrete = context_on_gpu(*state) && !model.context->gpu.integrated;
    assert_int_equal(held[1] - held[0], discrete * PAGES * PAGE * model.info.cache_bytes_per_token);
    run_close(&model);
}

int main(int argc, char **argv) {
    const struct CMUnitTest tests[] = {
        cmocka_unit_test(test_a_prefix_is_shared_to_the_token),
        cmocka_unit_test(test_only_the_cpu_shares_an_answer),
        cmocka_unit_test(test_different_keys_share_nothing),
        cmocka_unit_test(test_a_prompt_never_waits_for_one_with_another_key),
        cmocka_unit_test(test_prompts_that_arrive_together_are_read_once),
        cmocka_unit_test(test_the_least_recently_used_prefix_is_evicted_from_its_end),
        cmocka_unit_test(test_a_preempted_request_resumes_with_the_same_answer),
        cmocka_unit_test(test_a_gpu_does_not_write_a_preempted_answer_again),
        cmocka_unit_test(test_paused_requests_give_way_and_resume),
        cmocka_unit_test(test_a_request_that_meets_a_nan_fails_alone_and_leaves_no_trace),
        cmocka_unit_test(test_an_answer_goes_on_to_the_models_context),
        cmocka_unit_test(test_an_answer_ends_where_the_memory_does),
        cmocka_unit_test(test_memory_is_taken_as_it_is_used_and_given_back),
        cmocka_unit_test(test_only_a_gpu_reserves_its_cache),
    };
    return RUN_ON_BACKENDS(argc, argv, tests);
}
