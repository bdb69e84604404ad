// What a request's settings mean, how requests share passes, and how one fails or ends.
#include <math.h>
#include <stdlib.h>
#include <string.h>

#include "models/support/answers.h"
#include "models/support/lagging.h"
#include "models/support/recipes.h"
#include "models/support/scratch.h"
#include "models/support/traces.h"

// The vocabulary's tokens, which a token for each byte follows. The model has a few rows of padding.
enum { END, MARK, WORD, FIRST_BYTE, VOCABULARY = FIRST_BYTE + 256, ROWS = VOCABULARY + 5 };
static const struct model_sizes shape = {TAMIS_Q8_0, 32, 32, 2, 1, 16, ROWS};

enum { PROMPT = 4 };
static const int32_t prompt[PROMPT] = {10, 30, 77, 30};

struct subject {
    struct run model;
    tamis_vocabulary *vocabulary;
    tamis_engine *engine;
};

static struct subject open_subject(tamis_context *context, tamis_engine_options options) {
    struct subject subject = {.model = run_file(context, builder_save(builder_new(shape)), 1)};
    const char *path =
        recipe_write((struct recipe){"gpt2", "qwen2", LIST("!<|end|>", "!<|mark|>", ".ab"), LIST("a b"),
                                     .id_key = "tokenizer.ggml.eos_token_id", .id = END});
    assert_ok(context, tamis_vocabulary_load(context, path, &subject.vocabulary));
    options.vocabulary = subject.vocabulary;
    subject.engine = engine_open(&subject.model, options, true);
    return subject;
}

static void close_subject(struct subject *subject) {
    tamis_engine_destroy(subject->engine);
    tamis_vocabulary_destroy(subject->vocabulary);
    run_close(&subject->model);
}

static tamis_request plain_request(int64_t max_tokens) {
    return (tamis_request){sizeof(tamis_request),
                           TAMIS_REQUEST_IGNORE_EOS,
                           prompt,
                           PROMPT,
                           max_tokens,
                           .sampling = hot_sampling.sampling};
}

// Makes the answer these tokens, which are distinct: each has a smaller bias than the last, and is penalised
// once it has been drawn.
static struct answer *recite(const struct subject *subject, tamis_request request, const int32_t *tokens,
                             int count) {
    float biases[16];
    for (int i = 0; i < count; i++)
        biases[i] = (float)(count - i) * 1000;
    tamis_sampling sampling = TAMIS_SAMPLING;
    sampling.presence_penalty = 1e6F;
    request.flags |= TAMIS_REQUEST_PENALISE_ANSWER_ONLY;
    request.prompt = tokens;
    request.prompt_tokens = request.biases = count;
    request.max_tokens = request.max_tokens ? request.max_tokens : count;
    request.sampling = &sampling;
    request.bias_tokens = tokens;
    request.bias_values = biases;
    struct answer *answer = answer_of(subject->engine, request);
    assert_memory_equal(answer->tokens, tokens, (size_t)answer->count * sizeof *tokens);
    return answer;
}

#define BYTE(character) (FIRST_BYTE + (uint8_t)(character))

static void test_where_an_answer_ends(void **state) {
    static const int32_t tokens[] = {BYTE(' '), WORD, MARK, ROWS - 1, BYTE(0xc3), BYTE(0xa9), END, BYTE('z')};
    const struct {
        uint32_t flags;
        int max_tokens;
        const char *stop, *text;
        int count;
        tamis_finish finish;
    } cases[] = {
        {0, 0, NULL, " abé", 7, TAMIS_FINISH_END},
        {0, 7, NULL, " abé", 7, TAMIS_FINISH_END},
        {0, 5, NULL, " ab", 5, TAMIS_FINISH_LENGTH},
        {TAMIS_REQUEST_IGNORE_EOS, 0, NULL, " abéz", 8, TAMIS_FINISH_LENGTH},
        {TAMIS_REQUEST_PROMPT_ONLY, 0, NULL, "", 0, TAMIS_FINISH_LENGTH},
        {0, 0, "b", " a", 2, TAMIS_FINISH_STOP},
        {0, 0, "abé!", " abé", 7, TAMIS_FINISH_END},
        {0, 6, "bé", " a", 6, TAMIS_FINISH_STOP},
    };
    struct subject subject = open_subject(*state, (tamis_engine_options){0});
    for (size_t i = 0; i < COUNT_OF(cases); i++) {
        const char *const stops[] = {"never", cases[i].stop};
        const tamis_request request = {.flags = cases[i].flags,
                                       .max_tokens = cases[i].max_tokens,
                                       .stops = stops,
                                       .stop_count = cases[i].stop ? 2 : 0};
        struct answer *answer = recite(&subject, request, tokens, COUNT_OF(tokens));
        assert_string_equal(answer->text, cases[i].text);
        assert_int_equal(answer->count, cases[i].count);
        assert_int_equal(answer->last.finish, cases[i].finish);
        assert_int_equal(answer->last.stop, cases[i].finish == TAMIS_FINISH_STOP ? 1 : -1);
        free(answer);
    }
    close_subject(&subject);
}

// A sequence that appends the prompt and then lone tokens runs the same kinds of rows.
static void test_tokens_and_logprobs_are_those_of_a_sequence(void **state) {
    enum { COUNT = 20 };
    struct run model = run_file(*state, builder_save(builder_new(shape)), 1);
    tamis_engine *engine = engine_open(&model, (tamis_engine_options){0}, false);
    tamis_request request = plain_request(COUNT);
    request.top_logprobs = ANSWER_TOP;
    struct answer *answer = answer_of(engine, request);
    const struct run twin = run_in_batches(&model, PROMPT + COUNT, 0);
    run_append(&twin, prompt, PROMPT);
    for (int i = 0; i < COUNT; i++) {
        float *logits = run_logits(&twin);
        double total = 0;
        for (int token = 0; token < ROWS; token++)
            total += exp((double)logits[token]);
        assert_true(fabs(logits[answer->tokens[i]] - log(total) - answer->logprobs[i]) < 1e-4);
        for (int place = 0; place < ANSWER_TOP; place++) {
            const float logit = logits[answer->top_tokens[i][place]];
            int better = 0;
            for (int token = 0; token < ROWS; token++)
                better += logits[token] > logit;
            assert_int_equal(better, place);
            assert_true(fabs(logit - log(total) - answer->top_logprobs[i][place]) < 1e-4);
        }
        const struct generated next = run_sample(&twin, 1, 0, &hot_sampling);
        assert_int_equal(next.tokens[0], answer->tokens[i]);
        free(next.tokens);
        free(logits);
    }
    free(answer);
    tamis_sequence_destroy(twin.sequence);
    tamis_engine_destroy(engine);
    run_close(&model);
}

// Token 30 is twice in the prompt, and the best unless it is penalised.
static void test_which_tokens_are_penalised(void **state) {
    const struct {
        uint32_t flags;
        int32_t penalised_tokens;
        const char *drawn;
    } cases[] = {{0, 0, "....."},
                 {0, 2, "..x.."},
                 {TAMIS_REQUEST_PENALISE_ANSWER_ONLY, 0, "x...."},
                 {TAMIS_REQUEST_PENALISE_ANSWER_ONLY, 2, "x..x."}};
    struct subject subject = open_subject(*state, (tamis_engine_options){0});
    tamis_sampling sampling = TAMIS_SAMPLING;
    sampling.presence_penalty = 2000;
    for (size_t i = 0; i < COUNT_OF(cases); i++) {
        tamis_request request = plain_request(5);
        request.flags |= cases[i].flags;
        request.sampling = &sampling;
        request.penalised_tokens = cases[i].penalised_tokens;
        request.bias_tokens = &prompt[1];
        request.bias_values = (const float[]){1000};
        request.biases = 1;
        struct answer *answer = answer_of(subject.engine, request);
        for (int at = 0; at < 5; at++)
            assert_int_equal(answer->tokens[at] == 30, cases[i].drawn[at] == 'x');
        free(answer);
    }
    close_subject(&subject);
}

static void test_grammars_beside_a_free_request(void **state) {
    struct subject subject = open_subject(*state, (tamis_engine_options){0});
    const char *const patterns[] = {"[0-9]{12}x", NULL, "(ab){9}"};
    struct answer *answers = calloc(COUNT_OF(patterns), sizeof *answers), *alone[COUNT_OF(patterns)];
    for (int together = 0; together < 2; together++)
        for (size_t i = 0; i < COUNT_OF(patterns); i++) {
            tamis_grammar *grammar = NULL;
            if (patterns[i])
                assert_ok(*state, tamis_grammar_from_regex(*state, subject.vocabulary, patterns[i],
                                                           strlen(patterns[i]), NULL, &grammar));
            tamis_request request = plain_request(30);
            request.grammar = grammar;
            request.top_logprobs = ANSWER_TOP;
            if (together)
                answer_submit(subject.engine, request, &answers[i]);
            else
                alone[i] = answer_of(subject.engine, request);
            tamis_grammar_destroy(grammar);
        }
    answers_finish(subject.engine);
    assert_int_equal(strspn(answers[0].text, "0123456789"), 12);
    assert_string_equal(answers[0].text + 12, "x");
    assert_int_equal(answers[0].last.top_count, 1);
    assert_string_equal(answers[2].text, "ababababababababab");
    for (size_t i = 0; i < COUNT_OF(patterns); i++) {
        assert_int_equal(answers[i].last.finish, patterns[i] ? TAMIS_FINISH_END : TAMIS_FINISH_LENGTH);
        assert_same_answer(alone[i], &answers[i]);
        free(alone[i]);
    }
    free(answers);
    close_subject(&subject);
}

static void test_a_long_prompt_shares_passes_with_those_that_decode(void **state) {
    enum { LONG = 400, BOUND = 50 };
    struct subject subject =
        open_subject(*state, (tamis_engine_options){.batch = LONG, .batch_while_decoding = BOUND});
    int32_t *tokens = random_tokens(&subject.model, LONG, 1);
    tokens[0] = prompt[0] + 1;
    struct answer *answers = calloc(2, sizeof *answers);
    answer_submit(subject.engine, plain_request(100), &answers[0]);
    answers_step(subject.engine);
    answer_submit(subject.engine, (tamis_request){.prompt = tokens, .prompt_tokens = LONG, .max_tokens = 1},
                  &answers[1]);
    int steps = 0;
    for (; answers[1].count == 0; steps++)
        answers_step(subject.engine);
    assert_int_equal(steps, LONG / BOUND + 1); // one pass was queued already
    assert_int_equal(answers[0].count, 1 + steps);
    const tamis_engine_info info = engine_info(subject.engine);
    assert_int_equal(info.prompt_tokens, PROMPT + LONG);
    assert_int_equal(info.generated_tokens, 2 + steps);
    assert_true(info.running == 1 && info.finished == 1 && info.cache_held == TAMIS_PAGE_TOKENS);
    assert_true(info.host_seconds > 0 && info.host_seconds < info.step_seconds);
    free(answers);
    free(tokens);
    close_subject(&subject);
}

// They share a pass with a chunk of the long prompt that came before them, and a second long one waits.
static void test_short_prompts_fill_the_batch_while_others_decode(void **state) {
    enum { SHORT_ONES = 6, LONG = 400, BOUND = PROMPT + 1 };
    struct subject subject = open_subject(
        *state, (tamis_engine_options){.flags = TAMIS_ENGINE_NO_PREFIX_CACHE, .batch_while_decoding = BOUND});
    int32_t *tokens = random_tokens(&subject.model, LONG, 1);
    const tamis_request long_one = {.prompt = tokens, .prompt_tokens = LONG, .max_tokens = 1};
    struct answer *answers = calloc(SHORT_ONES + 3, sizeof *answers);
    answer_submit(subject.engine, plain_request(20), &answers[0]);
    answers_step(subject.engine);
    answer_submit(subject.engine, long_one, &answers[SHORT_ONES + 1]);
    for (int i = 1; i <= SHORT_ONES; i++)
        answer_submit(subject.engine, plain_request(20), &answers[i]);
    answer_submit(subject.engine, long_one, &answers[SHORT_ONES + 2]);
    for (int step = 0; step < 2; step++) // one pass was queued already
        answers_step(subject.engine);
    for (int i = 1; i <= SHORT_ONES; i++)
        assert_int_equal(answers[i].count, 1);
    assert_int_equal(engine_info(subject.engine).waiting, 1);
    answers_finish(subject.engine);
    for (int i = 1; i <= SHORT_ONES; i++)
        assert_same_answer(&answers[0], &answers[i]);
    free(answers);
    free(tokens);
    close_subject(&subject);
}

// A prompt arrives at every step, and one in four passes reads those that have gathered.
static void test_short_prompts_gather_while_others_decode(void **state) {
    enum { REQUESTS = 13 };
    struct subject subject = open_subject(*state, (tamis_engine_options){0});
    struct answer *answers = calloc(REQUESTS, sizeof *answers);
    for (int i = 0; i < REQUESTS; i++) {
        answer_submit(subject.engine, plain_request(30), &answers[i]);
        answers_step(subject.engine);
        assert_int_equal(engine_info(subject.engine).waiting, i ? (i + 1) % 4 - (i < 3) : 0);
    }
    answers_finish(subject.engine);
    for (int i = 1; i < REQUESTS; i++)
        assert_same_answer(&answers[0], &answers[i]);
    free(answers);
    close_subject(&subject);
}

static void test_prompts_that_fill_the_batch_together_do_not_gather(void **state) {
    enum { FILLING = 5 };
    struct subject subject = open_subject(
        *state, (tamis_engine_options){.flags = TAMIS_ENGINE_NO_PREFIX_CACHE, .batch = FILLING * PROMPT});
    struct answer *answers = calloc(1 + FILLING, sizeof *answers);
    answer_submit(subject.engine, plain_request(30), &answers[0]);
    answers_step(subject.engine);
    for (int i = 1; i <= FILLING; i++)
        answer_submit(subject.engine, plain_request(30), &answers[i]);
    answers_step(subject.engine);
    assert_int_equal(engine_info(subject.engine).waiting, 0);
    answers_finish(subject.engine);
    free(answers);
    close_subject(&subject);
}

static void test_cancelling_and_pausing(void **state) {
    struct subject subject = open_subject(*state, (tamis_engine_options){.max_sequences = 1});
    tamis_engine *engine = subject.engine;
    struct answer *alone = answer_of(engine, plain_request(20)), *answers = calloc(4, sizeof *answers);
    for (int i = 0; i < 4; i++)
        answer_submit(engine, plain_request(20), &answers[i]);
    assert_ok(*state, tamis_engine_step(engine));
    const int64_t ids[] = {answers[2].id, answers[0].id, answers[3].id, answers[0].id, alone->id, 0, -1,
                           INT64_MAX};
    for (size_t i = 0; i < COUNT_OF(ids); i++)
        tamis_engine_cancel(engine, ids[i]);
    assert_null(tamis_engine_receive(engine));
    assert_int_equal(tamis_engine_requests(engine), 1);

    while (answers[1].count < 5)
        answers_step(engine);
    tamis_engine_pause(engine, answers[1].id, 1);
    for (int step = 0; step < 10; step++)
        answers_step(engine);
    assert_int_equal(answers[1].count, 6);
    answer_submit(engine, plain_request(20), &answers[3]); // which needs its slot
    while (!answers[3].last.finish)
        answers_step(engine);
    assert_int_equal(answers[1].count, 6);
    tamis_engine_pause(engine, answers[1].id, 0);
    answers_finish(engine);
    assert_same_answer(alone, &answers[1]);
    assert_same_answer(alone, &answers[3]);
    const tamis_engine_info info = engine_info(engine);
    assert_true(info.submitted == 6 && info.finished == 3 && info.cancelled == 3);
    assert_int_equal(info.prompt_tokens, 4 * PROMPT); // two never started
    free(answers);
    free(alone);
    close_subject(&subject);
}

static void test_a_bad_request_fails_alone(void **state) {
    struct subject subject = open_subject(*state, (tamis_engine_options){.context_length = 64});
    struct answer *alone = answer_of(subject.engine, plain_request(20)),
                  *answers = calloc(2, sizeof *answers);
    answer_submit(subject.engine, plain_request(20), &answers[0]);
    answers_step(subject.engine);
    static const int32_t zeros[ROWS];
    const char *const empty[] = {""}, *const letter[] = {"a"};
    const tamis_status invalid = TAMIS_INVALID_ARGUMENT;
    const struct {
        tamis_request request;
        tamis_status status;
        const char *cause;
    } cases[] = {
        {{.prompt = zeros}, invalid, "empty"},
        {{.prompt_tokens = 1}, invalid, "empty"},
        {{.prompt = zeros, 64}, TAMIS_TOO_SMALL, "64 tokens, which leaves no room in a context of 64"},
        {{.prompt = zeros, INT64_MAX}, TAMIS_TOO_SMALL, "no room"},
        {{.prompt = (const int32_t[]){ROWS}, 1}, invalid, "ids are 0 to"},
        {{.flags = 1 << 20, zeros, 1}, TAMIS_UNSUPPORTED, "flags"},
        {{.prompt = zeros, 1, -1}, invalid, "max_tokens"},
        {{.prompt = zeros, 1, .sampling = &(tamis_sampling){0}}, invalid, "TAMIS_SAMPLING"},
        {{.prompt = zeros, 1, .top_logprobs = 257}, invalid, "top_logprobs"},
        {{.prompt = zeros, 1, .biases = 1}, invalid, "NULL"},
        {{.prompt = zeros, 1, .stop_count = 1}, invalid, "empty"},
        {{.prompt = zeros, 1, .stops = empty, NULL, 1}, invalid, "empty"},
        {{.prompt = zeros, 1, .stops = letter, (const size_t[]){SIZE_MAX}, 1}, invalid, "bytes in all"},
        {{.prompt = zeros, 1, .stop_count = TAMIS_MAX_STOPS + 1}, invalid, "up to 4096"},
        {{.prompt = zeros, 1, .cache_key_bytes = 1}, invalid, "cache_key"},
    };
    for (size_t i = 0; i < COUNT_OF(cases); i++) {
        tamis_request request = cases[i].request;
        request.struct_size = sizeof request;
        int64_t id = 1;
        assert_int_equal(tamis_engine_submit(subject.engine, &request, &id), cases[i].status);
        assert_contains(tamis_context_error(*state), cases[i].cause);
        assert_int_equal(id, 0);
    }
    assert_int_equal(tamis_engine_submit(subject.engine, NULL, NULL), invalid);

    int32_t all[ROWS];
    float bans[ROWS];
    for (int32_t i = 0; i < ROWS; i++)
        all[i] = i, bans[i] = -INFINITY;
    answer_submit(subject.engine, (tamis_request){.prompt = zeros, 1, .bias_tokens = all, bans, ROWS},
                  &answers[1]);
    answers_finish(subject.engine);
    assert_contains(answers[1].error, "banned");
    assert_same_answer(alone, &answers[0]);
    answer_submit(subject.engine, (tamis_request){.flags = TAMIS_REQUEST_PROMPT_ONLY, zeros, 64},
                  &answers[1]);
    answers_finish(subject.engine);
    assert_int_equal(answers[1].last.finish, TAMIS_FINISH_LENGTH);
    assert_int_equal(engine_info(subject.engine).failed, 1);
    free(answers);
    free(alone);
    close_subject(&subject);
}

static void test_a_step_that_fails_ends_every_request(void **state) {
    (void)state;
    tamis_context *context = cpu_context();
    struct subject subject = open_subject(context, (tamis_engine_options){.max_sequences = 1});
    struct answer *alone = answer_of(subject.engine, plain_request(20)),
                  *answers = calloc(2, sizeof *answers);
    for (int i = 0; i < 2; i++)
        answer_submit(subject.engine, plain_request(20), &answers[i]);
    answers_step(subject.engine);
    engine_fail_next_pass(subject.engine);
    assert_int_equal(tamis_engine_step(subject.engine), TAMIS_DEVICE_ERROR);
    answers_receive(subject.engine);
    for (int i = 0; i < 2; i++)
        assert_contains(answers[i].error, "fell off");
    assert_int_equal(tamis_engine_requests(subject.engine), 0);
    answer_submit(subject.engine, plain_request(20), &answers[0]);
    answers_finish(subject.engine);
    assert_int_equal(answers[0].last.cached_tokens, 0);
    assert_same_answer(alone, &answers[0]);
    free(answers);
    free(alone);
    close_subject(&subject);
    tamis_context_destroy(context);
}

static void test_bad_options_and_null_arguments(void **state) {
    struct subject subject = open_subject(*state, (tamis_engine_options){0});
    struct run fewer =
        run_file(*state, builder_save(builder_new((struct model_sizes){TAMIS_Q8_0, 32, 32, 2, 1, 16, 9})), 1);
    const struct {
        tamis_engine_options options;
        const char *cause;
    } cases[] = {{{.max_sequences = TAMIS_MAX_SEQUENCES + 1}, "max_sequences"},
                 {{.batch = -1}, "batch"},
                 {{.batch_while_decoding = -1}, "batch_while_decoding"},
                 {{.context_length = (1 << 24) + 1}, "context_length"},
                 {{.cache_bytes = 100}, "too small"},
                 {{.cache_bytes = 1 << 30, .cache_tokens = 1}, "not both"},
                 {{.decoder = 3}, "decoder"},
                 {{.vocabulary = subject.vocabulary}, "the model has only 9"}};
    tamis_engine *engine;
    for (size_t i = 0; i < COUNT_OF(cases); i++) {
        tamis_engine_options options = cases[i].options;
        options.struct_size = sizeof options;
        assert_int_equal(tamis_engine_create(*state, fewer.model, &options, &engine), TAMIS_INVALID_ARGUMENT);
        assert_contains(tamis_context_error(*state), cases[i].cause);
        assert_null(engine);
    }
    assert_ok(*state, tamis_engine_create(*state, fewer.model, NULL, &engine));
    assert_int_equal(engine_info(engine).context_length, BUILDER_CONTEXT_LENGTH);
    assert_ok(*state, tamis_engine_step(engine));
    assert_null(tamis_engine_receive(engine));
    const tamis_request stopped = {sizeof stopped, 0, (const int32_t[]){1}, 1, .stops = LIST("a"), NULL, 1};
    const tamis_status refusals[] = {tamis_engine_create(NULL, fewer.model, NULL, &(tamis_engine *){NULL}),
                                     tamis_engine_create(*state, NULL, NULL, &(tamis_engine *){NULL}),
                                     tamis_engine_create(*state, fewer.model, NULL, NULL),
                                     tamis_engine_submit(engine, &stopped, NULL),
                                     tamis_engine_submit(NULL, &stopped, NULL),
                                     tamis_engine_step(NULL),
                                     tamis_engine_describe(NULL, &(tamis_engine_info)TAMIS_ENGINE_INFO),
                                     tamis_engine_describe(engine, NULL)};
    for (size_t i = 0; i < COUNT_OF(refusals); i++)
        assert_int_equal(refusals[i], TAMIS_INVALID_ARGUMENT);
    assert_true(!tamis_engine_receive(NULL) && tamis_engine_requests(NULL) == 0);
    tamis_engine_cancel(NULL, 1);
    tamis_engine_pause(NULL, 1, 1);
    tamis_engine_destroy(NULL);
    tamis_engine_destroy(engine);
    run_close(&fewer);
    close_subject(&subject);
}

#define engine_test(test) cmocka_unit_test_teardown(test, scratch_teardown)

int main(int argc, char **argv) {
    const struct CMUnitTest tests[] = {
        engine_test(test_where_an_answer_ends),
        engine_test(test_tokens_and_logprobs_are_those_of_a_sequence),
        engine_test(test_which_tokens_are_penalised),
        engine_test(test_grammars_beside_a_free_request),
        engine_test(test_a_long_prompt_shares_passes_with_those_that_decode),
        engine_test(test_short_prompts_fill_the_batch_while_others_decode),
        engine_test(test_short_prompts_gather_while_others_decode),
        engine_test(test_prompts_that_fill_the_batch_together_do_not_gather),
        engine_test(test_cancelling_and_pausing),
        engine_test(test_a_bad_request_fails_alone),
        engine_test(test_a_step_that_fails_ends_every_request),
        engine_test(test_bad_options_and_null_arguments),
    };
    return RUN_ON_BACKENDS(argc, argv, tests);
}
