// The same answer in any company. A set of requests is run one at a time, from a cold cache and in whole
// prompts. Then seeded random schedules, most with drafts, must give each request those tokens and
// log-probabilities, bit for bit.
#include <math.h>
#include <stdlib.h>
#include <string.h>
#include <unistd.h>

#include "engine/engine.h"
#include "models/support/oracle.h"

enum { REQUESTS = 18, CONTEXT = 5 * TAMIS_PAGE_TOKENS, BIASES = 3 };

struct example {
    tamis_request request;
    tamis_sampling sampling;
    int32_t prompt[CONTEXT];
    int32_t bias_tokens[BIASES];
    float bias_values[BIASES];
    struct answer *alone;
};

struct trial {
    struct run model, streamed;
    bool as_gpu;
    struct example examples[REQUESTS];
    struct answer answers[2 * REQUESTS];
    int64_t preemptions, cached_tokens, cancelled;
    int64_t drafted, accepted;
};

static int64_t below(uint64_t *seed, int64_t end) {
    return (int64_t)(random_bits(seed) % (uint64_t)end);
}

#define ONE_OF(seed, ...)                                                                                    \
    ((const int32_t[]){__VA_ARGS__}[below(seed, (int64_t)(sizeof(int32_t[]){__VA_ARGS__} / sizeof(int32_t)))])

// Most start as an earlier one does: with part of its prompt, with all, or with its answer too.
static void make_prompt(const struct trial *trial, struct example *example, uint64_t *seed) {
    const int64_t index = example - trial->examples;
    int64_t length = 0;
    if (index % 6) {
        const struct example *earlier = &trial->examples[below(seed, index)];
        const int32_t prompt = (int32_t)earlier->request.prompt_tokens;
        memcpy(example->prompt, earlier->prompt, sizeof example->prompt);
        memcpy(example->prompt + prompt, earlier->alone->tokens,
               (size_t)earlier->alone->count * sizeof(int32_t));
        length = smaller(ONE_OF(seed, 70, 128, 129, 256, prompt, CONTEXT, CONTEXT),
                         prompt + earlier->alone->count);
    }
    const int64_t end =
        smaller(length + (length ? ONE_OF(seed, 0, 1, 9, 60) : ONE_OF(seed, 1, 127, 256, 300)), CONTEXT - 20);
    for (; length < end; length++)
        example->prompt[length] = (int32_t)below(seed, trial->model.info.vocabulary_size);
    example->request.prompt = example->prompt;
    example->request.prompt_tokens = end;
}

static void make_settings(const struct trial *trial, struct example *example, uint64_t *seed) {
    tamis_request *request = &example->request;
    example->sampling = (tamis_sampling)TAMIS_SAMPLING;
    example->sampling.seed = random_bits(seed);
    example->sampling.temperature = (float)ONE_OF(seed, 0, 1, 2, 2);
    example->sampling.top_k = ONE_OF(seed, 0, 20);
    example->sampling.frequency_penalty = (float)ONE_OF(seed, 0, 1) / 4;
    for (int i = 0; i < BIASES; i++) {
        example->bias_tokens[i] = (int32_t)below(seed, trial->model.info.vocabulary_size);
        example->bias_values[i] = i ? 2 : -INFINITY;
    }
    request->flags = TAMIS_REQUEST_LOGPROBS | ONE_OF(seed, 0, TAMIS_REQUEST_PENALISE_ANSWER_ONLY);
    request->max_tokens = ONE_OF(seed, 1, 2, 30, 140, 140, 270);
    request->sampling = &example->sampling;
    request->penalised_tokens = ONE_OF(seed, 0, 16);
    request->top_logprobs = ONE_OF(seed, 0, 1, ANSWER_TOP);
    request->bias_tokens = example->bias_tokens;
    request->bias_values = example->bias_values;
    request->biases = ONE_OF(seed, 0, BIASES);
}

static void make_examples(struct trial *trial) {
    const tamis_engine_options options = {.flags = TAMIS_ENGINE_NO_PREFIX_CACHE,
                                          .max_sequences = 1,
                                          .batch = CONTEXT,
                                          .context_length = CONTEXT};
    tamis_engine *engine = engine_open(&trial->model, options, trial->as_gpu);
    uint64_t seed = 1;
    for (struct example *example = trial->examples; example < trial->examples + REQUESTS; example++) {
        make_prompt(trial, example, &seed);
        make_settings(trial, example, &seed);
        example->alone = answer_of(engine, example->request);
        assert_int_equal(example->alone->last.cached_tokens, 0);
        assert_int_equal(example->alone->count,
                         smaller(example->request.max_tokens, CONTEXT - example->request.prompt_tokens));
    }
    tamis_engine_destroy(engine);
}

// Schedules take these in turn.
enum drafts { ORACLE_DRAFTS, NO_DRAFTS, MODEL_DRAFTS, MORE_ORACLE_DRAFTS, NGRAM_DRAFTS, KINDS_OF_DRAFTS };

static tamis_engine *random_engine(const struct trial *trial, enum drafts drafts, uint64_t *seed) {
    tamis_engine_options options = {.context_length = CONTEXT};
    options.flags =
        below(seed, 5) ? ONE_OF(seed, 0, TAMIS_ENGINE_RESERVE_CACHE) : TAMIS_ENGINE_NO_PREFIX_CACHE;
    options.max_sequences = ONE_OF(seed, 2, 5, 8, 9, 40);
    options.batch = ONE_OF(seed, 3, 17, 128, 200, 2000);
    options.batch_while_decoding = ONE_OF(seed, 0, 0, 1, 50);
    const struct cache_layout layout = cache_layout_of(&trial->model.model->shape, NULL);
    const int64_t spare_pages = ONE_OF(seed, 0, 0, 1, 2, 4, 95) * (1 + layout.annex_pages);
    options.cache_bytes = (cache_pages_for(&layout, CONTEXT) + spare_pages) * layout.page_bytes;
    options.decoder = ONE_OF(seed, TAMIS_DECODER_AUTO, TAMIS_DECODER_STEPS);
    options.speculate = drafts == NO_DRAFTS      ? TAMIS_SPECULATE_OFF
                        : drafts == MODEL_DRAFTS ? TAMIS_SPECULATE_MODEL
                                                 : TAMIS_SPECULATE_NGRAM;
    options.draft_model = trial->model.model;
    tamis_engine *engine =
        engine_open(below(seed, 5) ? &trial->model : &trial->streamed, options, trial->as_gpu);
    if (drafts == ORACLE_DRAFTS || drafts == MORE_ORACLE_DRAFTS)
        engine_consult_oracle(engine);
    else
        engine_make_drafts_free(engine);
    const int64_t swap_room = ONE_OF(seed, 0, 1, 100, 100);
    engine->swap_room = smaller(engine->swap_room, swap_room);
    if (layout.state_bytes) // these texts are short
        engine->plan.snapshot_interval = ONE_OF(seed, 1, 1, 2) * TAMIS_PAGE_TOKENS;
    return engine;
}

static void disturb(tamis_engine *engine, struct answer *answer, uint64_t *seed) {
    if (below(seed, 5) == 0)
        tamis_engine_pause(engine, answer->id, below(seed, 4) == 0);
    if (below(seed, 150) == 0 && !answer->last.finish) {
        tamis_engine_cancel(engine, answer->id);
        answer->cancelled = true;
    }
}

static void check_schedule(struct trial *trial, uint64_t seed) {
    tamis_engine *engine = random_engine(trial, (enum drafts)(seed / 2 % KINDS_OF_DRAFTS), &seed);
    const int64_t count = REQUESTS / 2 + below(&seed, REQUESTS), pause = ONE_OF(&seed, 1, 4, 40);
    const int64_t swap_room = engine->swap_room;
    const struct example *asked[COUNT_OF(trial->answers)];
    for (int64_t submitted = 0; submitted < count || tamis_engine_requests(engine) > 0;) {
        for (; submitted < count && below(&seed, pause) == 0; submitted++) {
            asked[submitted] = &trial->examples[below(&seed, REQUESTS)];
            answer_submit(engine, asked[submitted]->request, &trial->answers[submitted]);
            trial->answers[submitted].foretold = asked[submitted]->alone;
            trial->answers[submitted].right_guesses = VARIED_GUESSES;
        }
        assert_ok(trial->model.context, tamis_engine_step(engine));
        if (submitted) // with the step's events still to be received
            disturb(engine, &trial->answers[below(&seed, submitted)], &seed);
        answers_receive(engine);
    }
    for (int64_t i = 0; i < count; i++)
        assert_same_answer(asked[i]->alone, &trial->answers[i]);
    const tamis_engine_info info = engine_info(engine);
    assert_int_equal(info.cache_held, 0);
    assert_int_equal(engine->swap_room, swap_room);
    assert_int_equal(info.finished + info.cancelled, count);
    trial->preemptions += info.preemptions;
    trial->cached_tokens += info.cached_tokens;
    trial->cancelled += info.cancelled;
    trial->drafted += info.drafted_tokens;
    trial->accepted += info.accepted_tokens;
    tamis_engine_destroy(engine);
}

static struct run load(tamis_context *context, const char *path, int resident_layers, bool quantized) {
    const tamis_model_options options = {sizeof options, TAMIS_MODEL_SET_RESIDENT_LAYERS,
                                         .resident_layers = resident_layers,
                                         .cache_key_type = quantized ? TAMIS_CACHE_Q8_0 : TAMIS_CACHE_F16,
                                         .cache_value_type = quantized ? TAMIS_CACHE_Q4_0 : TAMIS_CACHE_F16};
    struct run run = {context, .info = TAMIS_MODEL_INFO};
    assert_ok(context, tamis_model_load(context, path, &options, &run.model));
    run.model->resident_layers =
        (int)smaller(resident_layers, run.model->shape.layers); // which the CPU never chooses
    assert_ok(context, tamis_model_describe(context, run.model, &run.info));
    return run;
}

// TAMIS_TEST_SCHEDULES multiplies the number of schedules, for a soak.
static void check_cache(tamis_context *context, struct model_file file, bool quantized, bool as_gpu,
                        int schedules) {
    const char *more = getenv("TAMIS_TEST_SCHEDULES");
    schedules *= more ? (int)strtol(more, NULL, 10) : 1;
    struct trial *trial = calloc(1, sizeof *trial);
    assert_non_null(trial);
    trial->model = load(context, file.path, MODEL_MAX_LAYERS, quantized);
    trial->streamed = load(context, file.path, 1, quantized);
    trial->as_gpu = as_gpu;
    close(file.descriptor);
    make_examples(trial);
    for (int i = 0; i < schedules; i++)
        check_schedule(trial, (uint64_t)i * 2 + as_gpu);
    print_message(
        "%d schedules: %d preemptions, %d cached tokens, %d requests cancelled, %d of %d drafts accepted\n",
        schedules, (int)trial->preemptions, (int)trial->cached_tokens, (int)trial->cancelled,
        (int)trial->accepted, (int)trial->drafted);
    assert_true(trial->preemptions > 0 && trial->cached_tokens > 0 && trial->cancelled > 0);
    assert_in_range(trial->accepted, 1, trial->drafted - 1);
    for (int i = 0; i < REQUESTS; i++)
        free(trial->examples[i].alone);
    run_close(&trial->streamed);
    run_close(&trial->model);
    free(trial);
}

static void check_model(tamis_context *context, struct model_file file, bool as_gpu, int schedules) {
    check_cache(context, file, false, as_gpu, schedules);
}

static const struct model_sizes blocks = {TAMIS_Q8_0, 32, 32, 2, 1, 16, 101};
static const struct model_sizes floats = {TAMIS_F16, 32, 32, 2, 1, 16, 101};

static void test_block_weights(void **state) {
    check_model(*state, builder_save(builder_new(blocks)), false, 10);
}

static void test_float_weights_and_a_gpus_rules(void **state) {
    check_model(*state, builder_save(builder_of("qwen3", floats)), true, 10);
}

static void test_experts_sinks_and_windows(void **state) {
    check_model(*state, builder_save(builder_of("gpt-oss", blocks)), false, 3);
    check_model(*state, builder_save(builder_of("granitemoe", floats)), true, 3);
}

// Shorter than a page, and longer. The annex has two pages.
static void test_windows_that_give_up_their_pages(void **state) {
    for (int i = 0; i < 4; i++) {
        struct builder *builder = builder_with_layers("llama", blocks, 3);
        builder_integer(builder, "llama.attention.sliding_window", i / 2 ? 140 : 30);
        builder_integer(builder, "llama.attention.sliding_window_pattern", 3);
        check_model(*state, builder_save(builder), i % 2, 4);
    }
}

static void test_a_quantized_cache(void **state) {
    const struct model_sizes whole_blocks = {TAMIS_Q8_0, 32, 32, 2, 1, 32, 101};
    check_cache(*state, builder_save(builder_of("gemma3", whole_blocks)), true, false, 3);
    check_cache(*state, builder_save(builder_of("qwen3", whole_blocks)), true, true, 3);
    const struct model_sizes whole_latent = {TAMIS_Q8_0, 32, 32, 1, 1, 128, 101};
    check_cache(*state, builder_save(builder_with_layers("deepseek2", whole_latent, 1)), true, true, 2);
}

static void test_shared_caches_and_latents(void **state) {
    check_model(*state, builder_save(builder_of("gemma4-moe", blocks)), true, 3);
    check_model(*state, builder_save(builder_of("gemma4-e", floats)), false, 3);
    check_model(*state, builder_save(builder_of("deepseek2", blocks)), true, 3);
}

// The last layer's state depends on the cache of the one before, and so on the kinds of rows.
static void test_recurrent_state(void **state) {
    check_model(*state, builder_save(builder_with_layers("qwen35", floats, 3)), false, 5);
    check_model(*state, builder_save(builder_with_layers("qwen35moe", blocks, 3)), true, 5);
}

static void test_larger_models(void **state) {
    if (!context_on_gpu(*state)) {
        print_message("skipped: this takes long without a GPU\n");
        skip();
    }
    const char *const names[] = {"tiny:q4_k_m",        "tiny-glm:q4_0",        "small:bf16",
                                 "llama-1b:q4_k_m",    "tiny-qwen3moe:q4_k_m", "tiny-gpt-oss:mxfp4",
                                 "tiny-glm4moe:q4_k_m"};
    for (size_t i = 0; i < COUNT_OF(names); i++)
        check_model(*state, synthetic_file(names[i], BUILDER_LAYERS), true, 3);
    const char *const recent[] = {"tiny-qwen35moe:q4_k_m", "tiny-gemma4:q4_k_m", "tiny-deepseek2:q4_k_m"};
    for (size_t i = 0; i < COUNT_OF(recent); i++)
        check_cache(*state, synthetic_file(recent[i], 0), i > 0, true, 3);
}

int main(int argc, char **argv) {
    const struct CMUnitTest tests[] = {
        cmocka_unit_test(test_block_weights),
        cmocka_unit_test(test_float_weights_and_a_gpus_rules),
        cmocka_unit_test(test_experts_sinks_and_windows),
        cmocka_unit_test(test_windows_that_give_up_their_pages),
        cmocka_unit_test(test_a_quantized_cache),
        cmocka_unit_test(test_shared_caches_and_latents),
        cmocka_unit_test(test_recurrent_state),
        cmocka_unit_test(test_larger_models),
    };
    return RUN_ON_BACKENDS(argc, argv, tests);
}
