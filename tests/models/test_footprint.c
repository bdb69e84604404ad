// What the library holds while it works: a steady step takes nothing, and a long run no more than a short
// one.
#include <stdlib.h>
#include <string.h>

#include "engine/engine.h"
#include "models/support/digest.h"
#include "models/support/faults.h"
#include "models/support/oracle.h"
#include "models/support/recipes.h"

// Every character is a new state, so the matcher's cache fills and is emptied many times.
static void test_a_matcher_takes_nothing_more(void **state) {
    static const char schema[] = "{\"maxLength\": 20000}";
    tamis_context *context = *state;
    tamis_vocabulary *vocabulary;
    tamis_grammar *grammar;
    tamis_matcher *matcher;
    assert_ok(context,
              tamis_vocabulary_load(context, recipe_write((struct recipe){.model = "llama"}), &vocabulary));
    assert_ok(context,
              tamis_grammar_from_schema(context, vocabulary, schema, strlen(schema), NULL, &grammar));
    assert_ok(context, tamis_matcher_create(context, grammar, &matcher));
    ledger_refuse(1);
    uint32_t mask[8];
    for (int i = 0; i <= 5000; i++) {
        assert_ok(context, tamis_matcher_fill_mask(context, matcher, mask, COUNT_OF(mask)));
        assert_ok(context, tamis_matcher_accept(context, matcher, i ? 'a' : '"'));
    }
    assert_null(ledger_take_refusal());
    tamis_matcher_destroy(matcher);
    tamis_grammar_destroy(grammar);
    tamis_vocabulary_destroy(vocabulary);
}

// The first request of any kind would be refused. The steps cross pages, preempt and end requests.
static void test_a_steady_step_allocates_nothing(void **state) {
    enum { REQUESTS = 3, TOKENS = 300 };
    struct run run = run_file(*state, small_model(), 1);
    const tamis_engine_options options = {.cache_tokens = 2 * TOKENS, .speculate = TAMIS_SPECULATE_NGRAM};
    tamis_engine *engine = engine_open(&run, options, false);
    engine_make_drafts_free(engine);
    engine->swap_room = 0; // or a GPU would allocate for each page that it takes from an answer
    struct answer *answers = calloc(REQUESTS, sizeof *answers);
    for (int round = 0; round < 2; round++) { // the first takes the cache, and a GPU's graphs
        for (int i = 0; i < REQUESTS; i++)
            answer_submit(engine, (tamis_request){.prompt = prompt + i, 1, TOKENS, .top_logprobs = i},
                          &answers[i]);
        ledger_refuse(round);
        answers_finish(engine);
        assert_null(ledger_take_refusal());
    }
    assert_true(engine_info(engine).preemptions >= 2 && answers[REQUESTS - 1].count == TOKENS);
    assert_true(engine_info(engine).accepted_tokens > 0);
    free(answers);
    tamis_engine_destroy(engine);
    run_close(&run);
}

// A matcher takes over half a megabyte, so a request gets one only when it runs.
static void test_a_waiting_request_takes_little_memory(void **state) {
    enum { REQUESTS = 200, MOST_BYTES = 8 << 10 };
    struct run run = run_file(
        *state, builder_save(builder_new((struct model_sizes){TAMIS_Q8_0, 32, 32, 2, 1, 16, 300})), 1);
    tamis_vocabulary *vocabulary;
    tamis_grammar *grammar;
    assert_ok(*state,
              tamis_vocabulary_load(*state, recipe_write((struct recipe){.model = "llama"}), &vocabulary));
    assert_ok(*state, tamis_grammar_from_regex(*state, vocabulary, "ab", 2, NULL, &grammar));
    tamis_engine *engine =
        engine_open(&run, (tamis_engine_options){.vocabulary = vocabulary, .max_sequences = 1}, false);
    struct answer *answers = calloc(REQUESTS, sizeof *answers);
    const int64_t before = ledger_holdings().amounts[HOST_BYTES];
    for (int i = 0; i < REQUESTS; i++)
        answer_submit(engine, (tamis_request){.prompt = prompt, PROMPT, .grammar = grammar}, &answers[i]);
    assert_in_range(ledger_holdings().amounts[HOST_BYTES] - before, 1, REQUESTS * MOST_BYTES);
    tamis_grammar_destroy(grammar);
    while (!answers[0].last.finish)
        answers_step(engine);
    assert_string_equal(answers[0].text, "ab");
    ledger_refuse(1); // the next request's matcher, which fails alone
    while (!answers[2].last.finish)
        answers_step(engine);
    assert_non_null(ledger_take_refusal());
    assert_int_equal(answers[1].last.status, TAMIS_OUT_OF_MEMORY);
    assert_string_equal(answers[2].text, "ab");
    free(answers);
    tamis_engine_destroy(engine);
    tamis_vocabulary_destroy(vocabulary);
    run_close(&run);
}

// Returns a digest of the tokens. Between its making and its end, a sequence takes nothing more.
static uint64_t live_once(const struct run *model, tamis_decoder decoder, int64_t tokens) {
    const struct run run = run_decoder(model, model->context, tokens, decoder);
    const struct holdings made = ledger_holdings();
    const tamis_sampling sampling = TAMIS_SAMPLING;
    const tamis_generate_options options = {sizeof options, .sampling = &sampling};
    uint64_t digest = 0;
    run_append(&run, prompt, 1);
    assert_ok(run.context, tamis_sequence_generate(run.sequence, tokens, digest_token, &digest, &options));
    assert_int_equal(tamis_sequence_length(run.sequence), tokens);
    assert_holdings(made);
    tamis_sequence_destroy(run.sequence);
    return digest;
}

static void test_a_soak_of_100000_tokens(void **state) {
    (void)state;
    enum { SEQUENCES = 500, TOKENS = 200 };
    tamis_context *context = backend_context(1, 0);
    const struct model_sizes least = {TAMIS_Q8_0, 32, 32, 1, 1, 32, VOCABULARY};
    struct run model = run_file(context, builder_save(builder_new(least)), 1);
    const uint64_t expected = live_once(&model, TAMIS_DECODER_AUTO, TOKENS), held = memory_held(context);
    const struct holdings before = ledger_holdings();
    for (int i = 0; i < SEQUENCES; i++) {
        assert_int_equal(live_once(&model, i % 2 ? TAMIS_DECODER_AUTO : TAMIS_DECODER_STEPS, TOKENS),
                         expected);
        assert_holdings(before);
    }
    assert_int_equal(memory_held(context), held);
    run_close(&model);
    tamis_context_destroy(context);
}

int main(int argc, char **argv) {
    const struct CMUnitTest tests[] = {
        fault_test(test_a_matcher_takes_nothing_more),
        fault_test(test_a_steady_step_allocates_nothing),
        fault_test(test_a_waiting_request_takes_little_memory),
        fault_test(test_a_soak_of_100000_tokens),
    };
    return RUN_ON_BACKENDS(argc, argv, tests);
}
