// Drafts change how many passes an answer takes, and nothing else. test_engine_schedules adds them to random
// schedules.
#include <math.h>
#include <stdlib.h>
#include <string.h>

#include "engine/engine.h"
#include "models/support/lagging.h"
#include "models/support/oracle.h"
#include "models/support/recipes.h"
#include "models/support/scratch.h"
#include "models/support/traces.h"

// The vocabulary's tokens, which a token for each byte follows.
enum { END, MARK, WORD, FIRST_BYTE, VOCABULARY = FIRST_BYTE + 256 };
#define BYTE(character) (FIRST_BYTE + (uint8_t)(character))

static const struct model_sizes shape = {TAMIS_Q8_0, 32, 32, 2, 1, 16, VOCABULARY};
static const tamis_engine_options ngrams = {.speculate = TAMIS_SPECULATE_NGRAM};

enum { PROMPT = 4 };
static const int32_t prompt[PROMPT] = {10, 30, 77, 30};

static tamis_request hot_request(int64_t max_tokens) {
    return (tamis_request){.flags = TAMIS_REQUEST_IGNORE_EOS,
                           prompt,
                           PROMPT,
                           max_tokens,
                           .sampling = hot_sampling.sampling,
                           .top_logprobs = ANSWER_TOP};
}

struct subject {
    struct run model;
    tamis_vocabulary *vocabulary;
    bool as_gpu;
};

static struct subject open_subject(tamis_context *context, bool as_gpu) {
    struct subject subject = {run_file(context, builder_save(builder_new(shape)), 1), .as_gpu = as_gpu};
    const char *path =
        recipe_write((struct recipe){"gpt2", "qwen2", LIST("!<|end|>", "!<|mark|>", ".ab"), LIST("a b"),
                                     .id_key = "tokenizer.ggml.eos_token_id", .id = END});
    assert_ok(context, tamis_vocabulary_load(context, path, &subject.vocabulary));
    return subject;
}

static void close_subject(struct subject *subject) {
    tamis_vocabulary_destroy(subject->vocabulary);
    run_close(&subject->model);
}

static tamis_engine *open_engine(const struct subject *subject, tamis_engine_options options) {
    options.vocabulary = subject->vocabulary;
    return engine_open(&subject->model, options, subject->as_gpu);
}

static struct answer *plain_answer(const struct subject *subject, tamis_request request) {
    tamis_engine *engine = open_engine(subject, (tamis_engine_options){.max_sequences = 1});
    struct answer *answer = answer_of(engine, request);
    assert_int_equal(answer->last.drafted_tokens, 0);
    tamis_engine_destroy(engine);
    return answer;
}

// Gives so many right guesses in each pass, and checks the answer. Returns the engine's totals.
static tamis_engine_info check_with_oracle(const struct subject *subject, tamis_engine_options options,
                                           tamis_request request, const struct answer *expected,
                                           int32_t right_guesses) {
    options.speculate = TAMIS_SPECULATE_NGRAM;
    tamis_engine *engine = open_engine(subject, options);
    engine_consult_oracle(engine);
    struct answer *answer = malloc(sizeof *answer);
    answer_submit(engine, request, answer);
    answer->foretold = expected;
    answer->right_guesses = right_guesses;
    answers_finish(engine);
    assert_same_answer(expected, answer);
    const tamis_engine_info info = engine_info(engine);
    assert_int_equal(info.generated_tokens, expected->count);
    assert_int_equal(info.drafted_tokens, answer->last.drafted_tokens);
    assert_int_equal(info.accepted_tokens, answer->last.accepted_tokens);
    free(answer);
    tamis_engine_destroy(engine);
    return info;
}

// A GPU has queued a plain pass before it has a guess.
static void test_right_guesses_save_passes(void **state) {
    enum { COUNT = 98 };
    for (int as_gpu = context_on_gpu(*state); as_gpu < 2; as_gpu++) {
        struct subject subject = open_subject(*state, as_gpu);
        struct answer *expected = plain_answer(&subject, hot_request(COUNT + as_gpu - 1));
        const struct {
            int32_t most, right, per_pass;
        } cases[] = {{0, 7, 8}, {3, 7, 4}, {4, 2, 3}, {1, 1, 2}, {0, 0, 1}};
        for (size_t i = 0; i < COUNT_OF(cases); i++) {
            const tamis_engine_info info =
                check_with_oracle(&subject, (tamis_engine_options){.max_drafts = cases[i].most},
                                  hot_request(expected->count), expected, cases[i].right);
            const int64_t drafted_passes = (COUNT - 2) / cases[i].per_pass;
            assert_int_equal(info.passes, 1 + as_gpu + drafted_passes);
            assert_int_equal(info.accepted_tokens, COUNT - 2 - drafted_passes);
            assert_true(info.drafted_tokens >=
                        info.accepted_tokens + (cases[i].right < 3 && cases[i].most != 1));
        }
        free(expected);
        close_subject(&subject);
    }
}

// The answer is these tokens: each has a smaller bias than the last, and is penalised once it is drawn.
static void test_an_answer_that_ends_within_its_drafts(void **state) {
    static const int32_t tokens[] = {BYTE('1'),  BYTE('2'),  BYTE('3'), END,
                                     BYTE(0xc3), BYTE(0xa9), WORD,      BYTE('z')};
    float biases[COUNT_OF(tokens)];
    for (size_t i = 0; i < COUNT_OF(tokens); i++)
        biases[i] = 1e4F - 1000 * (float)i;
    tamis_sampling sampling = TAMIS_SAMPLING;
    sampling.presence_penalty = 1e6F;
    const struct {
        uint32_t flags;
        int max_tokens, context;
        const char *stop, *text;
        int count;
        tamis_finish finish;
    } cases[] = {
        {0, 20, 0, NULL, "123", 4, TAMIS_FINISH_END},
        {TAMIS_REQUEST_IGNORE_EOS, 20, 0, "éa", "123", 7, TAMIS_FINISH_STOP},
        {TAMIS_REQUEST_IGNORE_EOS, 8, 0, "3éabc", "123éabz", 8, TAMIS_FINISH_LENGTH},
        {TAMIS_REQUEST_IGNORE_EOS, 5, 0, NULL, "123", 5, TAMIS_FINISH_LENGTH},
        {TAMIS_REQUEST_IGNORE_EOS, 0, PROMPT + 6, NULL, "123é", 6, TAMIS_FINISH_CONTEXT},
    };
    for (int as_gpu = context_on_gpu(*state); as_gpu < 2; as_gpu++) {
        struct subject subject = open_subject(*state, as_gpu);
        for (size_t i = 0; i < COUNT_OF(cases); i++) {
            const tamis_request request = {.flags = cases[i].flags | TAMIS_REQUEST_PENALISE_ANSWER_ONLY,
                                           prompt,
                                           PROMPT,
                                           cases[i].max_tokens,
                                           &sampling,
                                           .bias_tokens = tokens,
                                           biases,
                                           COUNT_OF(tokens),
                                           &cases[i].stop,
                                           .stop_count = cases[i].stop != NULL};
            struct answer *expected = calloc(1, sizeof *expected);
            memcpy(expected->tokens, tokens, sizeof tokens);
            memcpy(expected->text, cases[i].text, strlen(cases[i].text));
            expected->count = cases[i].count;
            expected->last.finish = cases[i].finish;
            const tamis_engine_info info = check_with_oracle(
                &subject, (tamis_engine_options){.context_length = cases[i].context}, request, expected, 7);
            assert_int_equal(info.passes, 2 + as_gpu);
            free(expected);
        }
        close_subject(&subject);
    }
}

// A wrong guess is often one that the grammar forbids.
static void test_grammars_mask_every_draft(void **state) {
    const char *const patterns[] = {"([0-9][a-f]){20}x", "(ab|é){30}"};
    for (int as_gpu = context_on_gpu(*state); as_gpu < 2; as_gpu++) {
        struct subject subject = open_subject(*state, as_gpu);
        for (size_t i = 0; i < COUNT_OF(patterns); i++) {
            tamis_request request = hot_request(100);
            tamis_grammar *grammar;
            assert_ok(*state, tamis_grammar_from_regex(*state, subject.vocabulary, patterns[i],
                                                       strlen(patterns[i]), NULL, &grammar));
            request.grammar = grammar;
            struct answer *expected = plain_answer(&subject, request);
            assert_int_equal(expected->last.finish, TAMIS_FINISH_END);
            for (int32_t right = VARIED_GUESSES; right <= 7; right += 2)
                assert_true(check_with_oracle(&subject, ngrams, request, expected, right).accepted_tokens >
                            0);
            free(expected);
            tamis_grammar_destroy(grammar);
        }
        close_subject(&subject);
    }
}

// Two of four drafts are accepted in each pass, for more than a page. The next turn then finds that cached.
static void check_turns(struct run *model, tamis_decoder decoder) {
    enum { START = 100, ANSWER = 45, TURNS = 3 };
    const struct subject subject = {.model = *model};
    tamis_engine *engine = open_engine(
        &subject, (tamis_engine_options){
                      .max_sequences = 1, .decoder = decoder, .speculate = TAMIS_SPECULATE_NGRAM, 4});
    engine_consult_oracle(engine);
    int32_t *text = random_tokens(model, START + TURNS * (ANSWER + 1), 1);
    tamis_sampling sampling = *hot_sampling.sampling;
    sampling.frequency_penalty = 0.5F;
    tamis_request request = {.prompt = text, START, ANSWER, &sampling, .top_logprobs = ANSWER_TOP};
    struct answer *answer = malloc(sizeof *answer);
    for (int turn = 0; turn < TURNS; turn++) {
        struct answer *expected = plain_answer(&subject, request);
        answer_submit(engine, request, answer);
        answer->foretold = expected;
        answer->right_guesses = turn < TURNS - 1 ? 2 : 7;
        answers_finish(engine);
        assert_same_answer(expected, answer);
        assert_true(answer->last.accepted_tokens > ANSWER / 2);
        memcpy(text + request.prompt_tokens, answer->tokens, ANSWER * sizeof *text);
        request.prompt_tokens += ANSWER + 1;
        free(expected);
    }
    free(answer);
    free(text);
    tamis_engine_destroy(engine);
}

static void check_file(tamis_context *context, struct model_file file) {
    struct run model = run_file(context, file, 1);
    check_turns(&model, TAMIS_DECODER_AUTO);
    if (has_persistent_decoder(context))
        check_turns(&model, TAMIS_DECODER_STEPS);
    run_close(&model);
}

static void test_every_architecture(void **state) {
    const char *const *lists[] = {dense_architectures, routed_architectures, recent_architectures};
    for (size_t i = 0; i < COUNT_OF(lists); i++)
        for (const char *const *name = lists[i]; *name; name++) {
            print_message("%s\n", *name);
            check_file(*state, builder_save(builder_of(
                                   *name, (struct model_sizes){TAMIS_Q8_0, 64, 64, 4, 2, 32, 101})));
        }
}

// Past some hundreds of positions a GPU splits a row's keys among blocks, and heads have other kernels by
// size.
static void test_long_contexts_and_large_heads(void **state) {
    enum { LONG = 1500, ANSWER = 60 };
    for (int size = 64; size <= (context_on_gpu(*state) ? 512 : 64); size *= 2) {
        struct builder *builder =
            builder_of("qwen3", (struct model_sizes){TAMIS_F16, 64, 64, 6, 1, size, 101});
        builder_integer(builder, "qwen3.context_length", 2 * LONG);
        struct subject subject = {.model = run_file(*state, builder_save(builder), 1)};
        int32_t *text = random_tokens(&subject.model, LONG, 2);
        tamis_request request = hot_request(ANSWER);
        request.prompt = text;
        request.prompt_tokens = LONG;
        struct answer *expected = plain_answer(&subject, request);
        for (tamis_decoder decoder = TAMIS_DECODER_AUTO;
             decoder <= TAMIS_DECODER_STEPS * context_on_gpu(*state); decoder++) {
            const tamis_engine_options options = {.max_sequences = 1, .decoder = decoder};
            assert_true(check_with_oracle(&subject, options, request, expected, 6).accepted_tokens >
                        ANSWER / 2);
        }
        free(expected);
        free(text);
        close_subject(&subject);
    }
}

// On a GPU such a row comes to shared memory in panels, whose length depends on the number of drafts. A late
// panel of the last layer has a value beyond f16.
static void test_wide_feed_forward_layers(void **state) {
    const int hidden = context_on_gpu(*state) ? 41000 : 1000;
    struct builder *builder = builder_of("llama", (struct model_sizes){TAMIS_F16, 64, hidden, 2, 1, 32, 101});
    builder_vector(builder, "blk.1.ffn_up.bias", hidden, 0, 0.1F)[hidden - 700] = 1e6F;
    struct subject subject = {.model = run_file(*state, builder_save(builder), 1)};
    struct answer *expected = plain_answer(&subject, hot_request(24));
    for (tamis_decoder decoder = TAMIS_DECODER_AUTO; decoder <= TAMIS_DECODER_STEPS * context_on_gpu(*state);
         decoder++)
        for (int32_t most = 1; most <= TAMIS_MAX_DRAFTS; most += 2) {
            const tamis_engine_options options = {.max_sequences = 1, .decoder = decoder, .max_drafts = most};
            assert_true(
                check_with_oracle(&subject, options, hot_request(24), expected, most).accepted_tokens > 8);
        }
    free(expected);
    close_subject(&subject);
}

// A token for each character. The model once ranked `choice` first after `chosen`.
static struct guesses look_up(const char *text, char chosen, char choice) {
    struct lookup *lookup = calloc(1, sizeof *lookup);
    int32_t tokens[100];
    const struct request request = {.length = (int32_t)strlen(text), .tokens = tokens};
    for (int32_t i = 0; i < request.length; i++)
        tokens[i] = (uint8_t)text[i];
    lookup_remember(lookup, chosen, choice);
    struct guesses guesses = {0};
    lookup_guess(lookup, &request, TAMIS_MAX_DRAFTS, &guesses);
    free(lookup);
    return guesses;
}

static void test_what_n_grams_guess(void **state) {
    (void)state;
    const struct {
        const char *text, *start;
    } cases[] = {
        {"the quick brown fox, a quick cat; the quick ", "brown f"}, // the longest match
        {"ab1 ab2 ab1,ab3.ab1;ab", "1"},                             // the majority
        {"ab1 ab2,ab", "2"},                                         // or else the latest
        {"xyxyxyxyxyxyxyxyxyx", "yxyxyxy"},                          // on into its own guesses
        {"abc?", "!"},                                               // a first choice where nothing matches
        {"?x and ?", "!"},                                           // or only one token does
        {"a?x and a?", "x"},
        {"abcd", ""},
    };
    for (size_t i = 0; i < COUNT_OF(cases); i++) {
        const struct guesses guesses = look_up(cases[i].text, '?', '!');
        assert_in_range(guesses.count, strlen(cases[i].start), *cases[i].start ? TAMIS_MAX_DRAFTS : 0);
        for (size_t at = 0; cases[i].start[at]; at++)
            assert_int_equal(guesses.tokens[at], cases[i].start[at]);
    }
}

// With the device's usual costs.
static tamis_engine_info run_requests(const struct subject *subject, tamis_request request, int count) {
    tamis_engine_options options = ngrams;
    options.max_sequences = count;
    tamis_engine *engine = open_engine(subject, options);
    engine->speculation.costs.is_fixed = true;
    struct answer *expected = plain_answer(subject, request), *answers = calloc(count, sizeof *answers);
    for (int i = 0; i < count; i++)
        answer_submit(engine, request, &answers[i]);
    answers_finish(engine);
    for (int i = 0; i < count; i++)
        assert_same_answer(expected, &answers[i]);
    const tamis_engine_info info = engine_info(engine);
    free(answers);
    free(expected);
    tamis_engine_destroy(engine);
    return info;
}

// A large bias makes an answer repeat one token, and a high temperature makes it noise.
static void test_drafts_follow_acceptance_and_load(void **state) {
    enum { COUNT = 120 };
    for (int as_gpu = context_on_gpu(*state); as_gpu < 2; as_gpu++) {
        struct subject subject = open_subject(*state, as_gpu);
        tamis_request repeating = hot_request(COUNT), noise = hot_request(COUNT);
        repeating.bias_tokens = (const int32_t[]){BYTE('a')};
        repeating.bias_values = (const float[]){1000};
        repeating.biases = 1;
        tamis_sampling even = TAMIS_SAMPLING;
        even.temperature = 1000;
        noise.sampling = &even;
        assert_true(run_requests(&subject, repeating, 1).passes < COUNT / 4);
        assert_true(run_requests(&subject, repeating, 3).passes < COUNT / 2);
        assert_int_equal(run_requests(&subject, repeating, MAX_DRAFT_ROWS).drafted_tokens, 0);
        assert_true(run_requests(&subject, noise, 1).drafted_tokens < COUNT / 10);
        close_subject(&subject);
    }
}

static void test_costs_are_learnt_on_a_noisy_machine(void **state) {
    (void)state;
    for (int tenths = 0; tenths <= 9; tenths += 9) {
        struct pass_costs costs = pass_costs_usual(BOUND_BY_CPU, (struct expert_load){0});
        uint64_t seed = 1;
        for (int pass = 0; pass < 2000; pass++) {
            const int32_t rows = pass % 2 ? 1 : 1 + (int32_t)(random_bits(&seed) % 8);
            const double context = 1 + pass / 500.0, outlier = random_bits(&seed) % 20 ? 1 : 10;
            pass_costs_learn(&costs, 1, rows, 1e-3 * (1 + (rows - 1) * tenths / 10.0) * context * outlier);
        }
        assert_true(fabs(pass_cost(&costs, 8) / (1 + 7 * tenths / 10.0) - 1) < 0.2);
    }
}

static void test_a_failure_after_a_commit_follows_its_tokens(void **state) {
    if (context_on_gpu(*state)) {
        print_message("skipped: only an imitated GPU can be made to fail\n");
        skip();
    }
    struct subject subject = open_subject(*state, true);
    tamis_engine *engine = open_engine(&subject, ngrams);
    engine_consult_oracle(engine);
    struct answer *expected = plain_answer(&subject, hot_request(50)), *answer = malloc(sizeof *answer);
    answer_submit(engine, hot_request(50), answer);
    answer->foretold = expected;
    answer->right_guesses = 7;
    while (answer->count < 10)
        answers_step(engine);
    engine_fail_next_pass(engine);
    assert_int_equal(tamis_engine_step(engine), TAMIS_DEVICE_ERROR);
    answers_receive(engine);
    assert_int_equal(answer->count, 18);
    assert_contains(answer->error, "fell off the bus");
    assert_memory_equal(answer->tokens, expected->tokens, 18 * sizeof *answer->tokens);
    free(answer);
    free(expected);
    tamis_engine_destroy(engine);
    close_subject(&subject);
}

// As its own draft model, a model guesses right unless it has lost its place. A bias, which a draft model
// lacks, makes some guesses wrong. The batch is shorter than a prompt, so it takes steps to catch up.
static void check_own_drafts(tamis_context *context, struct model_file file) {
    enum { REQUESTS = 3, START = 90, ANSWER = 70 };
    struct subject subject = {.model = run_file(context, file, 1)};
    tamis_engine *engine = open_engine(&subject, (tamis_engine_options){.max_sequences = REQUESTS,
                                                                        .batch = 64,
                                                                        .speculate = TAMIS_SPECULATE_MODEL,
                                                                        .draft_model = subject.model.model});
    engine_make_drafts_free(engine);
    int32_t *text = random_tokens(&subject.model, 2 * START, 3);
    struct answer *answers = calloc(REQUESTS, sizeof *answers), *expected[REQUESTS];
    tamis_sampling greedy = TAMIS_SAMPLING;
    greedy.temperature = 0;
    greedy.frequency_penalty = 1;
    for (int turn = 0; turn < 2; turn++) {
        for (int i = 0; i < REQUESTS; i++) {
            const tamis_request request = {.prompt = text + i,
                                           START + 40 * turn,
                                           ANSWER,
                                           &greedy,
                                           .top_logprobs = 1,
                                           text,
                                           (const float[]){4, 4, 4, 4, 4},
                                           i == 0 ? 5 : 0};
            expected[i] = plain_answer(&subject, request);
            answer_submit(engine, request, &answers[i]);
        }
        answers_finish(engine);
        for (int i = 0; i < REQUESTS; i++) {
            const tamis_event *last = &answers[i].last;
            assert_same_answer(expected[i], &answers[i]);
            assert_true(last->accepted_tokens > ANSWER / 3);
            if (!context_on_gpu(context)) // where prompt rows have other bits, a near tie can fall either way
                assert_int_equal(last->accepted_tokens < last->drafted_tokens, i == 0);
            free(expected[i]);
        }
    }
    free(answers);
    free(text);
    tamis_engine_destroy(engine);
    close_subject(&subject);
}

static void test_a_model_drafts_for_itself(void **state) {
    const char *const names[] = {"llama", "gpt-oss", "qwen35"};
    for (size_t i = 0; i < COUNT_OF(names); i++)
        check_own_drafts(*state, builder_save(builder_of(
                                     names[i], (struct model_sizes){TAMIS_Q8_0, 64, 64, 4, 2, 32, 101})));
}

static void assert_refused(const struct run *model, tamis_engine_options options, tamis_status status,
                           const char *cause) {
    options.struct_size = sizeof options;
    tamis_engine *engine;
    assert_int_equal(tamis_engine_create(model->context, model->model, &options, &engine), status);
    assert_contains(tamis_context_error(model->context), cause);
    assert_null(engine);
}

static void test_options_that_are_refused(void **state) {
    struct run model = run_file(*state, builder_save(builder_new(shape)), 1);
    struct builder *builder = builder_new((struct model_sizes){TAMIS_Q8_0, 32, 32, 2, 1, 16, 101});
    builder_text(builder, "general.name", "Little");
    struct run other = run_file(*state, builder_save(builder), 1);
    const tamis_status invalid = TAMIS_INVALID_ARGUMENT;
    assert_refused(&model, (tamis_engine_options){.speculate = 5}, invalid, "speculate is 5");
    assert_refused(&model, (tamis_engine_options){.max_drafts = 8}, invalid, "max_drafts is from 0 to 7");
    assert_refused(&model, (tamis_engine_options){.speculate = TAMIS_SPECULATE_MODEL}, invalid,
                   "needs a draft model");
    assert_refused(&model, (tamis_engine_options){.speculate = TAMIS_SPECULATE_MTP}, TAMIS_UNSUPPORTED,
                   "multi-token prediction");
    assert_refused(&model, (tamis_engine_options){.draft_model = other.model}, invalid,
                   "the draft model Little has another vocabulary (101 tokens)");
    run_close(&other);
    run_close(&model);
}

int main(int argc, char **argv) {
    const struct CMUnitTest tests[] = {
        cmocka_unit_test(test_right_guesses_save_passes),
        cmocka_unit_test(test_an_answer_that_ends_within_its_drafts),
        cmocka_unit_test(test_grammars_mask_every_draft),
        cmocka_unit_test(test_every_architecture),
        cmocka_unit_test(test_long_contexts_and_large_heads),
        cmocka_unit_test(test_wide_feed_forward_layers),
        cmocka_unit_test(test_what_n_grams_guess),
        cmocka_unit_test(test_drafts_follow_acceptance_and_load),
        cmocka_unit_test(test_costs_are_learnt_on_a_noisy_machine),
        cmocka_unit_test(test_a_failure_after_a_commit_follows_its_tokens),
        cmocka_unit_test(test_a_model_drafts_for_itself),
        cmocka_unit_test(test_options_that_are_refused),
    };
    return RUN_ON_BACKENDS(argc, argv, tests);
}
