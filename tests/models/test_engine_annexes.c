// Windowed and recurrent layers: what they take of the cache, and where a prefix can be resumed.
#include <stdlib.h>
#include <string.h>

#include "engine/engine.h"
#include "models/support/answers.h"
#include "models/support/traces.h"

enum { PAGE = TAMIS_PAGE_TOKENS, CONTEXT = 16 * PAGE, WINDOW = 150, WINDOW_SPAN = 3, LAYERS = 3 };
static const struct model_sizes shape = {TAMIS_Q8_0, 32, 32, 2, 1, 16, 101};

// Two windowed layers, which take a page each, and a full one. A window that is as long as the context that
// the file names is not worth an annex, so such a model has the same weights and window, and keeps every
// position.
static struct run open_windowed(tamis_context *context, int context_length) {
    struct builder *builder = builder_with_layers("llama", shape, LAYERS);
    builder_integer(builder, "llama.context_length", (uint32_t)context_length);
    builder_integer(builder, "llama.attention.sliding_window", WINDOW);
    builder_integer(builder, "llama.attention.sliding_window_pattern", LAYERS);
    return run_file(context, builder_save(builder), 1);
}

// A model, and one that gives the same answers without annexes.
struct pair {
    struct run model, plain;
};

static struct pair open_pair(tamis_context *context) {
    const struct pair pair = {open_windowed(context, CONTEXT), open_windowed(context, WINDOW)};
    assert_int_equal(pair.model.info.window, WINDOW);
    assert_int_equal(pair.model.info.window_bytes_per_token, 2 * pair.model.info.cache_bytes_per_token);
    assert_int_equal(pair.plain.info.window, 0);
    assert_int_equal(pair.plain.info.cache_bytes_per_token, LAYERS * pair.model.info.cache_bytes_per_token);
    return pair;
}

static void close_pair(struct pair *pair) {
    run_close(&pair->model);
    run_close(&pair->plain);
}

static tamis_request request_of(const int32_t *prompt, int64_t length, int64_t max_tokens) {
    return (tamis_request){sizeof(tamis_request),
                           TAMIS_REQUEST_LOGPROBS,
                           prompt,
                           length,
                           max_tokens,
                           .sampling = hot_sampling.sampling};
}

static void assert_as_cold(const struct pair *pair, tamis_request request, const struct answer *answer,
                           bool as_gpu) {
    const tamis_engine_options options = {
        .flags = TAMIS_ENGINE_NO_PREFIX_CACHE, .max_sequences = 1, .context_length = CONTEXT};
    tamis_engine *engine = engine_open(&pair->plain, options, as_gpu);
    struct answer *cold = answer_of(engine, request);
    assert_same_answer(cold, answer);
    free(cold);
    tamis_engine_destroy(engine);
}

// The answer is written after the prompt.
static void check_cached(const struct pair *pair, tamis_engine *engine, int32_t *tokens, int64_t length,
                         int64_t max_tokens, int64_t cached) {
    const tamis_request request = request_of(tokens, length, max_tokens);
    struct answer *answer = answer_of(engine, request);
    assert_int_equal(answer->last.cached_tokens, cached);
    assert_as_cold(pair, request, answer, engine->two_kinds_of_rows);
    memcpy(tokens + length, answer->tokens, (size_t)answer->count * sizeof *tokens);
    free(answer);
}

static tamis_engine_options pages_of(const struct run *model, int64_t pages) {
    return (tamis_engine_options){.cache_bytes = pages * PAGE * model->info.cache_bytes_per_token};
}

static void test_a_windowed_layer_takes_only_its_window(void **state) {
    enum { PAGES = CONTEXT / PAGE + 2 * WINDOW_SPAN, PROMPT = CONTEXT - 300 };
    struct pair pair = open_pair(*state);
    int32_t *tokens = random_tokens(&pair.model, CONTEXT, 1);
    for (int as_gpu = context_on_gpu(*state); as_gpu < 2; as_gpu++) {
        tamis_engine *engine = engine_open(&pair.model, pages_of(&pair.model, PAGES), as_gpu);
        assert_int_equal(engine_info(engine).context_length, CONTEXT);
        struct answer *answer = answer_of(engine, request_of(tokens, PROMPT, 0));
        assert_int_equal(answer->last.finish, TAMIS_FINISH_CONTEXT);
        assert_as_cold(&pair, request_of(tokens, PROMPT, 0), answer, as_gpu);
        assert_int_equal(engine_info(engine).cache_held, 0);
        free(answer);
        tamis_engine_destroy(engine);
    }
    tamis_engine *engine = engine_open(&pair.model, pages_of(&pair.model, PAGES - 1), false);
    assert_int_equal(engine_info(engine).context_length, CONTEXT - PAGE);
    tamis_engine_destroy(engine);
    free(tokens);
    close_pair(&pair);
}

static void test_a_window_is_reused_to_the_token_while_there_is_room(void **state) {
    struct pair pair = open_pair(*state);
    for (int as_gpu = context_on_gpu(*state); as_gpu < 2; as_gpu++) {
        int32_t *tokens = random_tokens(&pair.model, CONTEXT, 2);
        tamis_engine *engine = engine_open(&pair.model, (tamis_engine_options){0}, as_gpu);
        check_cached(&pair, engine, tokens, 700, 200, 0);
        check_cached(&pair, engine, tokens, 700, 200, 699);               // regenerated
        check_cached(&pair, engine, tokens, 1000, 2, as_gpu ? 700 : 899); // the next turn
        tokens[400] = !tokens[400];
        check_cached(&pair, engine, tokens, 600, 2, 400); // edited
        check_cached(&pair, engine, tokens, 300, 2, 299); // the first turn
        free(tokens);
        tamis_engine_destroy(engine);
    }
    close_pair(&pair);
}

// The pages of the first turn are still cached, but its window has been used again for later positions.
static void test_a_stale_window_is_not_reused(void **state) {
    enum { PAGES = CONTEXT / PAGE + 2 * (WINDOW_SPAN + 1), PROMPT = CONTEXT - 100 };
    struct pair pair = open_pair(*state);
    for (int as_gpu = context_on_gpu(*state); as_gpu < 2; as_gpu++) {
        int32_t *tokens = random_tokens(&pair.model, CONTEXT, 3);
        tamis_engine *engine = engine_open(&pair.model, pages_of(&pair.model, PAGES), as_gpu);
        check_cached(&pair, engine, tokens, 400, 1, 0);
        check_cached(&pair, engine, tokens, PROMPT, 1, 400);
        check_cached(&pair, engine, tokens, PROMPT + 9, 1, PROMPT);
        check_cached(&pair, engine, tokens, 400, 5, 0);
        check_cached(&pair, engine, tokens, 400, 5, 3 * PAGE); // the cached pages have their annexes back
        free(tokens);
        tamis_engine_destroy(engine);
    }
    close_pair(&pair);
}

// The older request takes the younger's pages, far into that one's answer.
static void check_swapping(const struct pair *pair, int pages) {
    enum { PROMPT = 10, ANSWER = 5 * PAGE };
    int32_t *tokens = random_tokens(&pair->model, 2 * PROMPT, 4);
    struct answer *answers = calloc(2, sizeof *answers);
    for (int swaps = 0; swaps < 2 && !pair->model.context->gpu.integrated; swaps++) {
        tamis_engine *engine = engine_open(&pair->model, pages_of(&pair->model, pages), true);
        engine->swap_room *= swaps;
        for (int i = 0; i < 2; i++)
            answer_submit(engine, request_of(tokens + i * PROMPT, PROMPT, ANSWER), &answers[i]);
        answers_finish(engine);
        assert_true(engine_info(engine).preemptions > 0);
        assert_int_equal(engine_info(engine).passes > 2 * ANSWER - 2 * PAGE, !swaps);
        assert_as_cold(pair, request_of(tokens + PROMPT, PROMPT, ANSWER), &answers[1], true);
        tamis_engine_destroy(engine);
    }
    free(answers);
    free(tokens);
}

static void test_a_gpu_swaps_an_answer_with_its_window(void **state) {
    struct pair pair = open_pair(*state);
    check_swapping(&pair, 19);
    close_pair(&pair);
}

// On a GPU the tokens that are run again may be another kind of row than before.
static void assert_close_logits(const struct run *first, const struct run *second) {
    if (!context_on_gpu(first->context)) {
        assert_same_logits(first, second);
        return;
    }
    float *ours = run_logits(first), *theirs = run_logits(second);
    for (int i = 0; i < first->info.vocabulary_size; i++)
        assert_float_equal(ours[i], theirs[i], 0.02);
    free(ours);
    free(theirs);
}

// Returns how many tokens the first sequence kept.
static int64_t assign_both(const struct run runs[2], const int32_t *tokens, int64_t count) {
    int64_t kept;
    for (int i = 1; i >= 0; i--)
        assert_ok(runs[i].context, tamis_sequence_assign(runs[i].sequence, tokens, count, &kept));
    assert_close_logits(&runs[0], &runs[1]);
    return kept;
}

static void test_a_sequence_is_truncated_to_anywhere(void **state) {
    struct pair pair = open_pair(*state);
    const uint64_t empty = memory_held(*state);
    struct run runs[2] = {run_in_batches(&pair.model, CONTEXT, 100)};
    const uint64_t windowed = memory_held(*state) - empty;
    runs[1] = run_in_batches(&pair.plain, CONTEXT, 100);
    assert_true(windowed + 12 * PAGE * (uint64_t)pair.model.info.cache_bytes_per_token <
                memory_held(*state) - empty - windowed);
    int32_t *tokens = random_tokens(&pair.model, CONTEXT, 5);
    assert_int_equal(assign_both(runs, tokens, 2000), 0);
    tokens[2000 - 512] = !tokens[2000 - 512];
    assert_int_equal(assign_both(runs, tokens, 1900), 2000 - 512);
    tokens[500] = !tokens[500];
    assert_int_equal(assign_both(runs, tokens, 1800), 0);
    assert_int_equal(assign_both(runs, tokens, 3 * PAGE), 0);
    assert_int_equal(assign_both(runs, tokens, CONTEXT), 3 * PAGE);

    assert_ok(*state, tamis_sequence_truncate(runs[0].sequence, 300));
    const struct generated answer = run_sample(&runs[0], 400, 300, &hot_sampling);
    assert_int_equal(answer.count, 300);
    memcpy(tokens + 300, answer.tokens, 300 * sizeof *tokens);
    assert_int_equal(assign_both(runs, tokens, 610), 600);
    free(answer.tokens);
    free(tokens);
    for (int i = 0; i < 2; i++)
        tamis_sequence_destroy(runs[i].sequence);
    close_pair(&pair);
}

// Two recurrent layers around one that attends. Without a prefix cache it has no snapshots, so it is its own
// plain twin.
static struct pair open_recurrent(tamis_context *context) {
    struct builder *builder = builder_with_layers("qwen35", shape, LAYERS);
    builder_integer(builder, "qwen35.context_length", CONTEXT);
    const struct run model = run_file(context, builder_save(builder), 1);
    assert_true(model.info.state_bytes > 0);
    assert_int_equal(model.info.cache_bytes_per_token, 2 * shape.head_size * 2);
    return (struct pair){model, model};
}

static void test_a_recurrent_model_reads_at_most_512_tokens_again(void **state) {
    struct pair pair = open_recurrent(*state);
    for (int as_gpu = context_on_gpu(*state); as_gpu < 2; as_gpu++) {
        int32_t *tokens = random_tokens(&pair.model, CONTEXT, 6);
        tamis_engine *engine = engine_open(&pair.model, (tamis_engine_options){0}, as_gpu);
        check_cached(&pair, engine, tokens, 900, 200, 0);
        check_cached(&pair, engine, tokens, 900, 200, as_gpu ? 512 : 896); // regenerated
        check_cached(&pair, engine, tokens, 1700, 9, as_gpu ? 512 : 1024); // the next turn
        check_cached(&pair, engine, tokens, 1800, 9, as_gpu ? 1536 : 1664);
        tokens[1535] = !tokens[1535];
        check_cached(&pair, engine, tokens, 1600, 9, 1024);               // edited
        check_cached(&pair, engine, tokens, 1024, 9, as_gpu ? 512 : 896); // its last token must be run
        check_cached(&pair, engine, tokens, 300, 9, 0);                   // the first turn
        free(tokens);
        tamis_engine_destroy(engine);
    }
    run_close(&pair.model);
}

// One pass has a decoding row and three prompts, of which two pass snapshots.
static void test_a_pass_does_not_stop_for_snapshots(void **state) {
    enum { REQUESTS = 4 };
    const int64_t lengths[REQUESTS] = {5, 1100, 40, 1700};
    struct pair pair = open_recurrent(*state);
    struct answer *answers = calloc(REQUESTS, sizeof *answers);
    for (int as_gpu = context_on_gpu(*state); as_gpu < 2; as_gpu++) {
        tamis_engine *engine = engine_open(&pair.model, (tamis_engine_options){.batch = 4096}, as_gpu);
        int32_t *texts[REQUESTS];
        for (int i = 0; i < REQUESTS; i++) {
            texts[i] = random_tokens(&pair.model, CONTEXT, 10 + i);
            answer_submit(engine, request_of(texts[i], lengths[i], i ? 1 : 8), &answers[i]);
            if (i == 0)
                answers_step(engine);
        }
        answers_finish(engine);
        assert_int_equal(engine_info(engine).passes, 8);
        for (int i = 0; i < REQUESTS; i++) {
            assert_as_cold(&pair, request_of(texts[i], lengths[i], i ? 1 : 8), &answers[i], as_gpu);
            for (int64_t snapshot = lengths[i] / 512 * 512; snapshot > 0; snapshot -= 512)
                check_cached(&pair, engine, texts[i], snapshot + 50, 1, snapshot);
            free(texts[i]);
        }
        tamis_engine_destroy(engine);
    }
    free(answers);
    run_close(&pair.model);
}

// The cache has room for the text and for one snapshot.
static void test_a_prefix_whose_snapshot_is_gone_is_read_again(void **state) {
    struct pair pair = open_recurrent(*state);
    const struct cache_layout layout = cache_layout_of(&pair.model.model->shape, NULL);
    int32_t *tokens = random_tokens(&pair.model, CONTEXT, 7);
    tamis_engine *engine = engine_open(&pair.model, pages_of(&pair.model, 13 + layout.annex_pages), true);
    check_cached(&pair, engine, tokens, 1600, 1, 0);
    check_cached(&pair, engine, tokens, 1610, 1, 1536);
    check_cached(&pair, engine, tokens, 1100, 5, 0);
    check_cached(&pair, engine, tokens, 1100, 5, 1024);
    assert_int_equal(engine_info(engine).cache_held, 0);
    free(tokens);
    tamis_engine_destroy(engine);
    run_close(&pair.model);
}

static void test_a_gpu_swaps_an_answer_with_its_state(void **state) {
    struct pair pair = open_recurrent(*state);
    check_swapping(&pair, 8);
    run_close(&pair.model);
}

static void test_states_limit_the_default_number_of_sequences(void **state) {
    enum { LIMIT = 64 << 20 };
    (void)state;
    tamis_context *context = backend_context(1, LIMIT);
    struct run model = run_file(context, synthetic_file("tiny-qwen35:q4_0", 0), 1);
    tamis_engine *engine =
        engine_open(&model, (tamis_engine_options){.context_length = CONTEXT, .batch = 64}, false);
    assert_int_equal(engine->plan.size.slots, LIMIT / 16 / model.info.state_bytes);
    assert_in_range(engine->plan.size.slots, 2, 15);
    tamis_engine_destroy(engine);
    run_close(&model);
    tamis_context_destroy(context);
}

// `user` points to the next token's place, and then to the end.
static int keep_until_end(void *user, int32_t token) {
    int32_t **next = user;
    *(*next)++ = token;
    return next[0] == next[1];
}

// The second sequence starts afresh each time.
static int64_t assign_recurrent(const struct run runs[2], const int32_t *tokens, int64_t count) {
    assert_ok(runs[1].context, tamis_sequence_truncate(runs[1].sequence, 0));
    return assign_both(runs, tokens, count);
}

static void test_a_recurrent_sequence_goes_back_to_a_snapshot(void **state) {
    struct pair pair = open_recurrent(*state);
    const struct run runs[2] = {run_in_batches(&pair.model, CONTEXT, CONTEXT),
                                run_in_batches(&pair.model, CONTEXT, 96)};
    int32_t *tokens = random_tokens(&pair.model, CONTEXT, 8);
    assert_int_equal(assign_recurrent(runs, tokens, 1300), 0);
    assert_int_equal(assign_recurrent(runs, tokens, 1400), 1300);
    assert_int_equal(assign_recurrent(runs, tokens, 1399), 1024);
    tokens[600] = !tokens[600];
    assert_int_equal(assign_recurrent(runs, tokens, 1100), 512);
    assert_int_equal(assign_recurrent(runs, tokens, 1050), 1024); // the new text's snapshot
    assert_int_equal(assign_recurrent(runs, tokens, 1020), 512);

    // An answer that its caller stops, on either side of a snapshot, is not read again.
    for (int length = 1020; length < 1030; length += 5) {
        int32_t *ends[] = {tokens + length, tokens + length + 5};
        assert_ok(*state, tamis_sequence_generate(runs[0].sequence, 50, keep_until_end, ends, &hot_sampling));
        assert_int_equal(assign_recurrent(runs, tokens, length + 5), length + 5);
    }
    assert_int_equal(assign_recurrent(runs, tokens, 1040), 1030);
    assert_int_equal(assign_recurrent(runs, tokens, 1026), 1024);
    free(tokens);
    for (int i = 0; i < 2; i++)
        tamis_sequence_destroy(runs[i].sequence);
    run_close(&pair.model);
}

int main(int argc, char **argv) {
    const struct CMUnitTest tests[] = {
        cmocka_unit_test(test_a_windowed_layer_takes_only_its_window),
        cmocka_unit_test(test_a_window_is_reused_to_the_token_while_there_is_room),
        cmocka_unit_test(test_a_stale_window_is_not_reused),
        cmocka_unit_test(test_a_gpu_swaps_an_answer_with_its_window),
        cmocka_unit_test(test_a_sequence_is_truncated_to_anywhere),
        cmocka_unit_test(test_a_recurrent_model_reads_at_most_512_tokens_again),
        cmocka_unit_test(test_a_pass_does_not_stop_for_snapshots),
        cmocka_unit_test(test_a_prefix_whose_snapshot_is_gone_is_read_again),
        cmocka_unit_test(test_a_gpu_swaps_an_answer_with_its_state),
        cmocka_unit_test(test_states_limit_the_default_number_of_sequences),
        cmocka_unit_test(test_a_recurrent_sequence_goes_back_to_a_snapshot),
    };
    return RUN_ON_BACKENDS(argc, argv, tests);
}
