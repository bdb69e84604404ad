// Composed grammars, and the contract of matchers. tests/python/test_grammar*.py check the languages.
#include <pthread.h>
#include <string.h>

#include "io/json.h"
#include "models/support/digest.h"
#include "models/support/recipes.h"
#include "models/support/scratch.h"
#include "support/harness.h"
#include "text/grammar/builder.h"

// The tokens of the vocabulary. In a text here, \1 to \6 stand for them.
enum { START, END, CALL, THINK_END, SPANNING, SAME_AS_A, END_OF_PART, FIRST_BYTE };
enum { SIZE = FIRST_BYTE + 256, WORDS = (SIZE + 31) / 32 };

static tamis_context *context;
static tamis_vocabulary *vocabulary;
static struct grammar_builder *builder;
static tamis_grammar *grammar;
static tamis_matcher *matcher;

static tamis_vocabulary *load(void) {
    tamis_vocabulary *loaded;
    const char *path =
        recipe_write((struct recipe){"llama", .tokens = LIST("!<s>", "!<|im_end|>", "!<|call|>", "+</think>",
                                                             ".nk>{", ".a", "!<|eom_id|>")});
    assert_ok(context, tamis_vocabulary_load(context, path, &loaded));
    return loaded;
}

static int set_up(void **state) {
    (void)state;
    context = cpu_context();
    vocabulary = load();
    assert_ok(context, grammar_begin(&context->error, vocabulary, &builder));
    return 0;
}

static int tear_down(void **state) {
    grammar_abandon(builder);
    tamis_matcher_destroy(matcher);
    tamis_grammar_destroy(grammar);
    tamis_vocabulary_destroy(vocabulary);
    tamis_context_destroy(context);
    matcher = NULL;
    grammar = NULL;
    return scratch_teardown(state);
}

static tamis_status finish(grammar_rule root) {
    const tamis_status status = grammar_finish(builder, root, &grammar);
    builder = NULL;
    return status;
}

static grammar_rule literal(const char *text) {
    return grammar_literal(builder, text, strlen(text));
}

static grammar_rule json(const char *text, uint32_t flags) {
    json_object *schema;
    assert_ok(context,
              json_parse_value(&context->error, text, (int64_t)strlen(text), JSON_CONFIG_LIMITS, &schema));
    const grammar_rule rule = grammar_json(builder, schema, schema, flags);
    json_object_put(schema);
    return rule;
}

static int32_t token_of(char character) {
    return (uint8_t)character < FIRST_BYTE ? character : FIRST_BYTE + (uint8_t)character;
}

static bool allows(int32_t token) {
    uint32_t mask[WORDS];
    assert_ok(context, tamis_matcher_fill_mask(context, matcher, mask, WORDS));
    return mask[token / 32] >> token % 32 & 1;
}

// Whether the masks let the text go on so.
static bool goes_on(const char *text) {
    for (; *text; text++) {
        const bool allowed = allows(token_of(*text));
        assert_int_equal(tamis_matcher_accept(context, matcher, token_of(*text)),
                         allowed ? TAMIS_OK : TAMIS_INVALID_ARGUMENT);
        if (!allowed)
            return false;
    }
    return true;
}

static bool starts(const char *text) {
    tamis_matcher_destroy(matcher);
    assert_ok(context, tamis_matcher_create(context, grammar, &matcher));
    return goes_on(text);
}

static bool matches(const char *text) {
    return starts(text) && tamis_matcher_may_end(matcher);
}

static void reasoning_is_free_up_to_its_marker(void **state) {
    (void)state;
    const grammar_rule thought = grammar_text_without(builder, LIST("</think>"), 1);
    assert_ok(context, finish(GRAMMAR_SEQUENCE(builder, thought, literal("</think>"), grammar_space(builder),
                                               json("{\"type\": \"object\"}", 0))));
    assert_true(matches("so \"{\" </thin é\n</think>\n\n{}"));
    assert_true(matches("a\3{}"));        // as one token
    assert_true(matches("</thi\4}"));     // a token spans its end and the answer's start
    assert_true(matches("\3{\"\3\":1}")); // within a string it is text
    assert_false(starts("a</think>b"));
    assert_false(starts("a\3b"));
    assert_false(starts("a\1")); // the text cannot end before the answer
    assert_false(starts("a\2"));
}

static void tokens_are_matched_by_id(void **state) {
    (void)state;
    const grammar_rule any = grammar_text_without(builder, NULL, 0);
    const grammar_rule by_id = GRAMMAR_SEQUENCE(builder, grammar_token(builder, THINK_END), literal("1"));
    assert_ok(context, finish(GRAMMAR_SEQUENCE(builder, any, grammar_token(builder, END_OF_PART),
                                               GRAMMAR_CHOICE(builder, by_id, literal("</think>2")),
                                               grammar_token(builder, CALL))));
    assert_true(matches("text\6\0031\2"));
    assert_true(tamis_matcher_must_end(matcher));
    assert_true(matches("\6\0032\2")); // the token is also its text
    assert_false(starts("\6</think>1"));
    assert_false(starts("\6\0031<|call|>"));
    assert_true(starts("\6"));
    assert_false(tamis_matcher_may_end(matcher)); // though that token ends texts
}

static void repeats_are_counted(void **state) {
    (void)state;
    const grammar_rule some_b = grammar_repeat(builder, literal("b"), 0, UNBOUNDED);
    const grammar_rule part = GRAMMAR_CHOICE(builder, literal("a"), literal("aa"));
    assert_ok(context, finish(GRAMMAR_SEQUENCE(builder, grammar_repeat(builder, part, 2, 3),
                                               grammar_repeat(builder, some_b, 5, 6))));
    const char *const text = "aaaaaaa";
    for (int count = 0; count <= 7; count++)
        assert_int_equal(matches(text + 7 - count), count >= 2 && count <= 6);
    assert_true(matches("a\5bbbbbbbb"));
}

static void a_part_that_matches_nothing_is_left_out(void **state) {
    (void)state;
    const grammar_rule impossible = GRAMMAR_SEQUENCE(builder, literal("a"), grammar_regex(builder, "[]", 2));
    assert_ok(context, finish(GRAMMAR_CHOICE(builder, impossible, literal("b"))));
    assert_false(starts("a"));
    assert_true(matches("b"));
}

static void the_first_failure_is_reported(void **state) {
    (void)state;
    const grammar_rule first = json("{\"uniqueItems\": true}", 0);
    assert_int_equal(grammar_status(builder), TAMIS_UNSUPPORTED);
    assert_int_equal(finish(GRAMMAR_SEQUENCE(builder, first, grammar_token(builder, SIZE), literal("\xff"))),
                     TAMIS_UNSUPPORTED);
    assert_contains(tamis_context_error(context), "uniqueItems");
    assert_null(grammar);
}

static void lenient_schemas_that_spend_the_budget_fail_nothing(void **state) {
    (void)state;
    grammar_rule tools = RULE_NOTHING;
    for (char name[] = "a"; *name < 'i'; name[0]++) {
        const grammar_rule arguments =
            json("{\"properties\": {\"p\": {\"pattern\": \"a.{40}$\"}}}", TAMIS_GRAMMAR_LENIENT);
        tools = GRAMMAR_CHOICE(builder, tools, GRAMMAR_SEQUENCE(builder, literal(name), arguments));
    }
    assert_ok(context, finish(tools));
    assert_true(matches("a{\"p\":\"\"}"));
    assert_false(matches("a{\"q\":1}"));
    assert_true(matches("h{\"q\":1}"));
    assert_false(starts("h["));
}

static void end_tokens_are_allowed_where_the_text_may_end(void **state) {
    (void)state;
    assert_ok(context, finish(grammar_literals(builder, LIST("ab", "abc"), NULL, 2)));
    assert_false(starts("a\1"));
    assert_true(matches("ab") && !tamis_matcher_must_end(matcher) && allows(END) && allows(END_OF_PART));
    assert_true(goes_on("\1") && tamis_matcher_must_end(matcher));
    assert_false(goes_on("c"));
    assert_true(goes_on("\1"));
    assert_true(matches("abc") && tamis_matcher_must_end(matcher));
    for (int32_t token = 0; token < SIZE; token++)
        assert_int_equal(allows(token), token == END || token == END_OF_PART);
}

// The string is long enough for the cache to be emptied, with the earlier states still needed.
static void tokens_can_be_taken_back(void **state) {
    (void)state;
    enum { LENGTH = 3000 };
    assert_ok(context, finish(json("{\"items\": {\"minLength\": 3000, \"maxLength\": 3000}}", 0)));
    assert_true(starts("[\""));
    assert_int_equal(tamis_matcher_rewind(context, matcher, 3), TAMIS_INVALID_ARGUMENT);
    for (int length = 0; length < LENGTH; length += 30) {
        for (int i = 0; i < TAMIS_MAX_REWIND && length + i < LENGTH; i++)
            assert_true(goes_on("x"));
        assert_ok(context, tamis_matcher_rewind(context, matcher,
                                                (int32_t)smaller(TAMIS_MAX_REWIND, LENGTH - length) - 30));
    }
    assert_false(goes_on("x"));
    assert_true(goes_on("\"]\1"));
    assert_ok(context, tamis_matcher_rewind(context, matcher, 2));
    assert_true(allows(token_of(',')) && !tamis_matcher_may_end(matcher));
    assert_int_equal(tamis_matcher_rewind(context, matcher, TAMIS_MAX_REWIND - 1), TAMIS_INVALID_ARGUMENT);
}

// Each position of the text is a state. Emptying the cache of states gives their numbers to later positions.
static void a_mask_is_not_reused_for_another_state(void **state) {
    (void)state;
    enum { LENGTH = 1500, FIRST_MASKED = 100, MASKED = 8 };
    char text[LENGTH + 1] = "";
    for (int i = 0; i < LENGTH; i++)
        text[i] = (char)('A' + i % 53);
    assert_ok(context, finish(literal(text)));
    for (int end = FIRST_MASKED; end < LENGTH; end += MASKED - 1) {
        assert_true(starts(""));
        for (int i = 0; i < end; i++) {
            if (i >= FIRST_MASKED && i < FIRST_MASKED + MASKED)
                assert_true(allows(token_of(text[i])));
            assert_ok(context, tamis_matcher_accept(context, matcher, token_of(text[i])));
        }
        assert_true(allows(token_of(text[end])));
    }
}

struct worker {
    const tamis_vocabulary *vocabulary; // to compile with, or NULL to use the shared grammar
    uint64_t digest;
    bool failed;
};

static void *walk(void *argument) {
    struct worker *worker = argument;
    tamis_context *own_context = NULL;
    tamis_grammar *own_grammar = NULL;
    tamis_matcher *own = NULL;
    const tamis_context_options options = {sizeof options, .backend = TAMIS_BACKEND_CPU, .threads = 1};
    bool failed = tamis_context_create(&options, &own_context) ||
                  (worker->vocabulary &&
                   tamis_grammar_from_schema(own_context, worker->vocabulary, "{}", 2, NULL, &own_grammar)) ||
                  tamis_matcher_create(own_context, own_grammar ? own_grammar : grammar, &own);
    uint32_t mask[WORDS];
    for (const char *text = "{\"k\": [1.5, \"é\\n\", null]}"; *text && !failed; text++) {
        failed = tamis_matcher_fill_mask(own_context, own, mask, WORDS) ||
                 tamis_matcher_accept(own_context, own, token_of(*text));
        digest_add(&worker->digest, mask, sizeof mask);
    }
    worker->failed = failed;
    tamis_grammar_destroy(own_grammar);
    tamis_matcher_destroy(own);
    tamis_context_destroy(own_context);
    return NULL;
}

static void threads_share_a_grammar_and_a_vocabulary(void **state) {
    (void)state;
    assert_ok(context, finish(grammar_json(builder, NULL, NULL, 0)));
    tamis_vocabulary *fresh = load(); // the threads race to index it
    struct worker alone = {0}, workers[8];
    pthread_t threads[COUNT_OF(workers)];
    (void)walk(&alone);
    for (size_t i = 0; i < COUNT_OF(workers); i++) {
        workers[i] = (struct worker){.vocabulary = i % 2 ? fresh : NULL};
        assert_int_equal(pthread_create(&threads[i], NULL, walk, &workers[i]), 0);
    }
    for (size_t i = 0; i < COUNT_OF(workers); i++) {
        assert_int_equal(pthread_join(threads[i], NULL), 0);
        assert_false(workers[i].failed);
        assert_int_equal(workers[i].digest, alone.digest);
    }
    tamis_vocabulary_destroy(fresh);
}

static void bad_calls_are_refused(void **state) {
    (void)state;
    const tamis_grammar_options unknown = {sizeof unknown, 8};
    assert_int_equal(tamis_grammar_from_schema(context, vocabulary, "{}", 2, &unknown, &grammar),
                     TAMIS_UNSUPPORTED);
    assert_int_equal(tamis_grammar_from_schema(context, vocabulary, "{", 1, NULL, &grammar),
                     TAMIS_INVALID_ARGUMENT);
    assert_contains(tamis_context_error(context), "the JSON schema: not valid JSON");
    assert_int_equal(tamis_grammar_from_regex(context, NULL, "a", 1, NULL, &grammar), TAMIS_INVALID_ARGUMENT);
    assert_int_equal(tamis_grammar_from_choices(context, vocabulary, LIST("a"), NULL, 2, NULL, &grammar),
                     TAMIS_INVALID_ARGUMENT);
    assert_int_equal(tamis_grammar_from_choices(context, vocabulary, LIST("\xff"), NULL, 1, NULL, &grammar),
                     TAMIS_INVALID_ARGUMENT);
    assert_int_equal(tamis_matcher_create(context, NULL, &matcher), TAMIS_INVALID_ARGUMENT);
    assert_false(tamis_matcher_may_end(NULL) || tamis_matcher_must_end(NULL));

    assert_ok(context, tamis_grammar_from_regex(context, vocabulary, "[^]*", 4, NULL, &grammar));
    assert_true(starts(""));
    uint32_t mask[WORDS + 1];
    memset(mask, 0xff, sizeof mask);
    assert_int_equal(tamis_matcher_fill_mask(context, matcher, mask, WORDS - 1), TAMIS_TOO_SMALL);
    assert_ok(context, tamis_matcher_fill_mask(context, matcher, mask, WORDS + 1));
    assert_int_equal(mask[WORDS - 1] >> SIZE % 32 | mask[WORDS], 0);
    assert_int_equal(tamis_matcher_accept(context, matcher, -1), TAMIS_INVALID_ARGUMENT);
    assert_int_equal(tamis_matcher_accept(context, matcher, SIZE), TAMIS_INVALID_ARGUMENT);
    assert_int_equal(tamis_matcher_accept(context, matcher, START), TAMIS_INVALID_ARGUMENT);
}

#define grammar_test(test) cmocka_unit_test_setup_teardown(test, set_up, tear_down)

int main(void) {
    const struct CMUnitTest tests[] = {
        grammar_test(reasoning_is_free_up_to_its_marker),
        grammar_test(tokens_are_matched_by_id),
        grammar_test(repeats_are_counted),
        grammar_test(a_part_that_matches_nothing_is_left_out),
        grammar_test(the_first_failure_is_reported),
        grammar_test(lenient_schemas_that_spend_the_budget_fail_nothing),
        grammar_test(end_tokens_are_allowed_where_the_text_may_end),
        grammar_test(tokens_can_be_taken_back),
        grammar_test(a_mask_is_not_reused_for_another_state),
        grammar_test(threads_share_a_grammar_and_a_vocabulary),
        grammar_test(bad_calls_are_refused),
    };
    return cmocka_run_group_tests(tests, NULL, NULL);
}
