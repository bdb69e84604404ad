#include <stdio.h>
#include <stdlib.h>
#include <string.h>
#include <unistd.h>

#include "models/support/recipes.h"
#include "models/support/scratch.h"
#include "support/harness.h"

enum { PLAIN = TAMIS_TOKENIZE_BARE, SPECIAL = TAMIS_TOKENIZE_BARE | TAMIS_TOKENIZE_SPECIAL };
enum { MEGABYTE = 1 << 20 };

static tamis_context *context;
static tamis_vocabulary *vocabulary;

static tamis_status load_path(const char *path) {
    tamis_vocabulary_destroy(vocabulary);
    return tamis_vocabulary_load(context, path, &vocabulary);
}

static tamis_status try_recipe(struct recipe recipe) {
    return load_path(recipe_write(recipe));
}

#define LOAD(...) assert_ok(context, try_recipe((struct recipe){__VA_ARGS__}))

// The result is valid until the next call.
static const int32_t *tokenize(const char *text, size_t bytes, uint32_t flags, int64_t *count) {
    static int32_t tokens[MEGABYTE + 8];
    const tamis_tokenize_options options = {sizeof options, flags};
    assert_ok(context,
              tamis_tokenize(context, vocabulary, text, bytes, tokens, COUNT_OF(tokens), count, &options));
    return tokens;
}

// `expected` is the tokens' spellings, with a comma between two.
static void assert_tokens(const char *text, uint32_t flags, const char *expected) {
    int64_t count;
    const int32_t *tokens = tokenize(text, strlen(text), flags, &count);
    char actual[4096] = "";
    for (int64_t at = 0; at < count; at++)
        (void)snprintf(actual + strlen(actual), sizeof actual - strlen(actual), "%s%s", at ? "," : "",
                       recipe_spellings[tokens[at]].data);
    assert_string_equal(actual, expected);
}

static void assert_text(int32_t token, const char *expected) {
    size_t bytes;
    const char *text = tamis_token_text(vocabulary, token, &bytes);
    assert_non_null(text);
    assert_int_equal(bytes, strlen(expected));
    assert_memory_equal(text, expected, bytes);
}

// The tokens must spell the text, after `spaces` spaces. Returns how many there are.
static int64_t assert_round_trip(const char *text, size_t bytes, size_t spaces) {
    int64_t count;
    const int32_t *tokens = tokenize(text, bytes, PLAIN, &count);
    static char decoded[MEGABYTE + 8];
    size_t used = 0;
    for (int64_t at = 0; at < count; at++) {
        size_t piece_bytes;
        const char *piece = tamis_token_text(vocabulary, tokens[at], &piece_bytes);
        assert_in_range(piece_bytes, 1, sizeof decoded - used);
        memcpy(decoded + used, piece, piece_bytes);
        used += piece_bytes;
    }
    assert_int_equal(used, spaces + bytes);
    assert_memory_equal(decoded, " ", spaces);
    assert_memory_equal(decoded + spaces, text, bytes);
    return count;
}

static void read_outside(const char *name, const char *ending, char *text, size_t capacity) {
    char full_name[128];
    (void)snprintf(full_name, sizeof full_name, "%s%s", name, ending);
    FILE *file = fopen(outside_data(full_name), "rb");
    assert_non_null(file);
    text[fread(text, 1, capacity - 1, file)] = '\0';
    assert_true(feof(file));
    assert_int_equal(fclose(file), 0);
}

static void check_published_cases(const char *name, size_t spaces) {
    static const char separator[] = "\n__ggml_vocab_test__\n";
    char inputs[8192];
    char outputs[8192];
    read_outside(name, ".inp", inputs, sizeof inputs);
    read_outside(name, ".out", outputs, sizeof outputs);
    assert_ok(context, load_path(outside_data(name)));
    int cases = 0;
    char *expected = outputs;
    for (const char *text = inputs, *end; (end = strstr(text, separator)); text = end + strlen(separator)) {
        int64_t count;
        const int32_t *tokens = tokenize(text, (size_t)(end - text), PLAIN, &count);
        for (int64_t at = 0; at < count; at++) {
            assert_int_not_equal(*expected, '\n');
            assert_int_equal(tokens[at], strtol(expected, &expected, 10));
        }
        assert_int_equal(*expected++, '\n');
        assert_round_trip(text, (size_t)(end - text), end > text ? spaces : 0);
        cases++;
    }
    assert_int_equal(cases, 46);
}

static void sentencepiece_gives_the_published_cases(void **state) {
    (void)state;
    check_published_cases("ggml-vocab-llama-spm.gguf", 1);
}

static void byte_level_gives_the_published_cases(void **state) {
    (void)state;
    check_published_cases("ggml-vocab-gpt-2.gguf", 0);
    check_published_cases("ggml-vocab-refact.gguf", 0);
}

static void sentencepiece_joins_by_score_then_from_the_left(void **state) {
    (void)state;
    LOAD("llama", .tokens = LIST(".bc", ".ab", ".aa", ".▁a", ".▁", ".a", ".b", ".c", ".▁abc", "!<unk>"),
         .missing_bytes = "\xa7");
    assert_tokens("abc", PLAIN, "▁abc");
    assert_tokens("cabc ab", PLAIN, "▁,c,a,bc,▁,ab");
    assert_tokens("aaa", PLAIN, "▁,aa,a");
    assert_tokens(" a", PLAIN, "▁,▁a");
    assert_tokens("", PLAIN, "");
    assert_tokens("é\nç", PLAIN, "▁,<0xC3>,<0xA9>,<0x0A>,<unk>");
    assert_text(8, " abc");
    assert_text(10 + '\n', "\n");
    LOAD("llama", .tokens = LIST(".▁", ".a"), .flag_key = "tokenizer.ggml.add_space_prefix");
    assert_tokens("a a", PLAIN, "a,▁,a");
    LOAD("llama", .tokens = LIST(".bc", ".ab", ".▁", ".a", ".b", ".c"), .no_scores = true);
    assert_tokens("abc", PLAIN, "▁,ab,c");
}

static void a_score_of_negative_zero_is_above_negative_ones(void **state) {
    (void)state;
    LOAD("llama", .tokens = LIST(".▁", ".a", ".b", ".c", ".d", ".bc", ".ab"));
    assert_tokens("abc", PLAIN, "▁,a,bc");
}

static void byte_level_joins_by_rank_within_pieces(void **state) {
    (void)state;
    LOAD("gpt2", "gpt-2", LIST(".ab", ".bc", ".aa", ".abc", ".aĠ", ".Ġa", ".Ã©"),
         .merges = LIST("a Ġ", "b c", "a b", "a a", "ab c", "Ġ a", "Ã ©"));
    assert_tokens("abc", PLAIN, "a,bc");
    assert_tokens("aaa a", PLAIN, "aa,a,Ġa");
    assert_tokens("é\n", PLAIN, "Ã©,Ċ");
    assert_text(5, " a");
    assert_text(6, "é");
}

static void a_merge_of_more_than_two_parts_is_skipped(void **state) {
    (void)state;
    LOAD("gpt2", "chatglm-bpe", LIST(".abc", ".ab"), .merges = LIST("a b c", "a b c d e f g", "a b"));
    assert_tokens("abcd", PLAIN, "ab,c,d");
    assert_tokens("abc", PLAIN, "abc");
}

static void a_byte_without_a_token_is_dropped(void **state) {
    (void)state;
    LOAD("gpt2", "smollm", LIST(".--"), LIST("- -"), .missing_bytes = "\x04");
    assert_tokens("-\x04-", PLAIN, "--");
    assert_tokens("\x04", PLAIN, "");
}

static void each_pre_tokenizer_cuts_in_its_own_way(void **state) {
    (void)state;
    static const char *const cases[][2] = {
        {"gpt-2", "1111,Ġ,aB,Ġ,x,y,z,',S"},        {"smollm", "1,1,1,1,Ġ,aB,Ġ,x,y,z,',S"},
        {"llama-bpe", "<s>,11,1,1,Ġ,aB,Ġxyz,'S"},  {"llama3", "<s>,11,1,1,Ġ,aB,Ġxyz,'S"},
        {"glm4", "11,1,1,Ġ,aB,Ġxyz,'S"},           {"chatglm-bpe", "11,1,1,Ġ,aB,Ġxyz,'S"},
        {"dbrx", "11,1,1,Ġ,aB,Ġ,x,y,z,'S"},        {"smaug-bpe", "11,1,1,Ġ,aB,Ġ,x,y,z,'S"},
        {"llama-v3", "<s>,11,1,1,Ġ,aB,Ġxyz,'S"},   {"falcon3", "<s>,11,1,1,Ġ,aB,Ġxyz,'S"},
        {"pixtral", "<s>,11,1,1,Ġ,aB,Ġxyz,'S"},    {"olmo", "1111,Ġ,aB,Ġ,x,y,z,',S"},
        {"starcoder", "1,1,1,1,Ġ,aB,Ġ,x,y,z,',S"}, {"stablelm2", "1,1,1,1,Ġ,aB,Ġ,x,y,z,'S"},
        {"qwen2", "1,1,1,1,Ġ,aB,Ġ,x,y,z,'S"},      {"deepseek-r1-qwen", "1,1,1,1,Ġ,aB,Ġ,x,y,z,'S"},
        {"tekken", "<s>,1,1,1,1,Ġ,a,B,Ġxyz,'S"},
    };
    for (size_t row = 0; row < COUNT_OF(cases); row++) {
        LOAD("gpt2", cases[row][0], LIST("!<s>", ".11", ".1111", ".aB", ".Ġxyz", ".'S"),
             LIST("1 1", "11 11", "a B", "' S"), .id_key = "tokenizer.ggml.bos_token_id");
        assert_tokens("1111 aB xyz'S", 0, cases[row][1]);
    }
}

static void control_tokens_are_parsed_only_on_request(void **state) {
    (void)state;
    LOAD("llama", .tokens = LIST("!<s>", "!<s>s", "+s s", "+s s s", ".<s", ".▁", ".<", ".s", ".>"));
    assert_tokens("<s>", PLAIN, "▁,<s,>");
    assert_tokens("<s> s<s>s<s", SPECIAL, "<s>,▁,▁,s,<s>s,▁,<s");
    assert_tokens("<s s s s", PLAIN, "▁,<,s s s,▁,▁,s");
    assert_text(0, "");
    assert_text(2, "s s");
    // Neither a merge nor the lookup of a whole word may make one.
    LOAD("gpt2", "llama3", LIST("!ab", "+<|im_end|>"), .merges = LIST("a b"));
    assert_tokens("ab<|im_end|>", PLAIN, "a,b,<,|,i,m,_,e,n,d,|,>");
    assert_tokens("ab<|im_end|>", SPECIAL, "ab,<|im_end|>");
}

static void the_model_says_what_surrounds_a_text(void **state) {
    (void)state;
    const char *const *tokens = LIST("!<s>", "!</s>", ".▁", ".a");
    LOAD("llama", .tokens = tokens, .flag_key = "tokenizer.ggml.add_eos_token", .flag = true);
    assert_tokens("a", 0, "<s>,▁,a,</s>");
    assert_tokens("", 0, "<s>,</s>");
    assert_tokens("a", TAMIS_TOKENIZE_PROMPT, "<s>,▁,a");
    assert_tokens("<s>a<s>", TAMIS_TOKENIZE_PROMPT | TAMIS_TOKENIZE_SPECIAL, "<s>,▁,a,<s>");
    assert_tokens("</s>", TAMIS_TOKENIZE_PROMPT | TAMIS_TOKENIZE_SPECIAL, "<s>,</s>");
    assert_tokens("a", PLAIN, "▁,a");
    LOAD("llama", .tokens = tokens, .flag_key = "tokenizer.ggml.add_bos_token");
    assert_tokens("a", 0, "▁,a");
    assert_int_equal(tamis_vocabulary_bos(vocabulary), 0);
    LOAD("llama", .tokens = tokens, .id_key = "tokenizer.ggml.bos_token_id", .id = UINT32_MAX);
    assert_tokens("a", 0, "▁,a");
    assert_int_equal(tamis_vocabulary_bos(vocabulary), -1);
}

static void named_and_well_known_tokens_end_a_text(void **state) {
    (void)state;
    for (const char *const *key = LIST("tokenizer.ggml.eos_token_id", "tokenizer.ggml.eot_token_id",
                                       "tokenizer.ggml.eom_token_id", "tokenizer.ggml.fim_pad_token_id",
                                       "tokenizer.ggml.fim_rep_token_id", "tokenizer.ggml.fim_sep_token_id");
         *key; key++) {
        LOAD("gpt2", "gpt-2", LIST("!<|eot_id|>", "!<named>", "!<|im_start|>", ".</s>"), .id_key = *key,
             .id = 1);
        assert_int_equal(tamis_vocabulary_size(vocabulary), 260);
        for (int32_t token = -1; token <= 260; token++)
            assert_int_equal(tamis_token_ends_text(vocabulary, token), token == 0 || token == 1);
    }
}

static void the_end_tokens_of_code_models_end_a_text(void **state) {
    (void)state;
    LOAD("gpt2", "qwen2",
         .tokens = LIST("+<|fim_pad|>", "+<|repo_name|>", "!<|file_sep|>", ".<fim_pad>", "+<EOT>",
                        "+<|fim_middle|>", ".[PAD]"));
    for (int32_t token = 0; token < 7; token++)
        assert_int_equal(tamis_token_ends_text(vocabulary, token), token < 5);
    assert_tokens("<|repo_name|>a", PLAIN, "<|repo_name|>,a");
}

// Each round joins the leftmost pair that spells the earliest of the tokens.
static void merge_slowly(const char *const *tokens, const char *text, char *result) {
    const size_t length = strlen(text);
    for (size_t at = 0; at < length; at++)
        (void)sprintf(result + 2 * at, "%c,", text[at]);
    for (const char *const *token = tokens; *token;) {
        char *found = NULL;
        for (char *left = result, *comma; !found && (comma = strchr(left, ',')); left = comma + 1) {
            char joined[64];
            (void)snprintf(joined, sizeof joined, ".%.*s%.*s", (int)(comma - left), left,
                           (int)strcspn(comma + 1, ","), comma + 1);
            found = comma[1] && strcmp(joined, *token) == 0 ? comma : NULL;
        }
        if (found)
            memmove(found, found + 1, strlen(found));
        token = found ? tokens : token + 1;
    }
    result[strlen(result) - 1] = '\0';
}

static void the_merger_joins_as_a_plain_search_does(void **state) {
    (void)state;
    // Some long tokens outrank their parts, so a join can make a better candidate than those that wait.
    const char *const *tokens =
        LIST(".abab", ".bba", ".ab", ".aaa", ".bb", ".ca", ".aa", ".cab", ".bbab", ".aaaa", ".a", ".b", ".c");
    LOAD("llama", .tokens = tokens, .flag_key = "tokenizer.ggml.add_space_prefix");
    uint64_t seed = 1;
    for (size_t length = 1; length < 150; length++) {
        char text[150] = "";
        char expected[2 * sizeof text];
        for (size_t at = 0; at < length; at++)
            text[at] = "aaabbbc"[random_bits(&seed) % 7];
        merge_slowly(tokens, text, expected);
        assert_tokens(text, PLAIN, expected);
    }
}

static void check_megabytes(int64_t tokens_of_letters, int64_t tokens_of_spaces) {
    static char text[MEGABYTE];
    memset(text, 'a', sizeof text);
    assert_int_equal(assert_round_trip(text, sizeof text, 0), tokens_of_letters);
    memset(text, ' ', sizeof text);
    assert_int_equal(assert_round_trip(text, sizeof text, 0), tokens_of_spaces);
    // NUL, broken UTF-8 and a character cut short by the end of the text.
    uint64_t seed = 2;
    for (size_t at = 0; at < sizeof text / 16; at++)
        text[at] = (char)random_bits(&seed);
    assert_round_trip(text, sizeof text / 16, 0);
    assert_int_equal(assert_round_trip("\0\xed\xa0\x80\xc0\xaf\xe2\x82\xac", 8, 0), 8);
}

static void long_runs_and_any_bytes_round_trip(void **state) {
    (void)state;
    LOAD("llama", .tokens = LIST(".aa", ".aaaa", ".▁▁", ".▁", ".a"),
         .flag_key = "tokenizer.ggml.add_space_prefix");
    check_megabytes(MEGABYTE / 4, MEGABYTE / 2);
    for (const char *const *pre = LIST("smollm", "llama3", "tekken"); *pre; pre++) {
        LOAD("gpt2", *pre, LIST(".aa", ".aaaa", ".ĠĠ"), .merges = LIST("a a", "aa aa", "Ġ Ġ"));
        check_megabytes(MEGABYTE / 4, MEGABYTE / 2);
    }
}

static void a_short_buffer_gets_the_count_and_is_not_overrun(void **state) {
    (void)state;
    LOAD("gpt2", .pre = "gpt-2");
    int32_t tokens[] = {-7, -7, -7};
    int64_t count;
    assert_int_equal(tamis_tokenize(context, vocabulary, "abc", 3, NULL, 0, &count, NULL), TAMIS_TOO_SMALL);
    assert_int_equal(count, 3);
    assert_int_equal(tamis_tokenize(context, vocabulary, "abc", 3, tokens, 2, &count, NULL), TAMIS_TOO_SMALL);
    assert_int_equal(tokens[2], -7);
    assert_ok(context, tamis_tokenize(context, vocabulary, "abc", 3, tokens, 3, &count, NULL));
    assert_int_equal(tokens[2], 'c');
    assert_ok(context, tamis_tokenize(context, vocabulary, NULL, 0, NULL, 0, &count, NULL));
    assert_int_equal(count, 0);
}

// A text fits exactly if it does without the flag, and one far too long is not merged.
static void check_stop_at_capacity(const char *letters) {
    enum { BYTES = 100000, SMALL = 1000 };
    static char text[BYTES];
    static int32_t tokens[BYTES];
    uint32_t random = 1;
    for (size_t at = 0; at < BYTES; at++) {
        random = random * 1664525 + 1013904223;
        text[at] = letters[(random >> 16) % strlen(letters)];
    }
    int64_t exact, count;
    const int32_t *expected = tokenize(text, BYTES, PLAIN, &exact);
    const tamis_tokenize_options options = {sizeof options, PLAIN | TAMIS_TOKENIZE_STOP_AT_CAPACITY};
    assert_ok(context, tamis_tokenize(context, vocabulary, text, BYTES, tokens, exact, &count, &options));
    assert_int_equal(count, exact);
    assert_memory_equal(tokens, expected, (size_t)exact * sizeof *tokens);
    assert_int_equal(tamis_tokenize(context, vocabulary, text, BYTES, tokens, exact - 1, &count, &options),
                     TAMIS_TOO_SMALL);
    assert_int_equal(count, exact);
    assert_int_equal(tamis_tokenize(context, vocabulary, text, BYTES, tokens, SMALL, &count, &options),
                     TAMIS_TOO_SMALL);
    assert_in_range(count, SMALL + 1, 2 * SMALL);
}

static void counting_can_stop_at_the_capacity(void **state) {
    (void)state;
    for (const char *const *letters = LIST("a", " ", "aaaaaaab", "aaa "); *letters; letters++) {
        LOAD("llama", .tokens = LIST(".aa", ".aaaa", ".aaaaaaaa", ".▁▁", ".▁", ".a"),
             .flag_key = "tokenizer.ggml.add_space_prefix");
        check_stop_at_capacity(*letters);
        LOAD("gpt2", "llama3", LIST(".aa", ".aaaa", ".aaaaaaaa", ".ĠĠ", ".ĠĠĠĠ"),
             .merges = LIST("a a", "aa aa", "aaaa aaaa", "Ġ Ġ", "ĠĠ ĠĠ"));
        check_stop_at_capacity(*letters);
    }
}

static void bad_arguments_are_refused(void **state) {
    (void)state;
    LOAD("gpt2", .pre = "gpt-2");
    int32_t token;
    int64_t count;
    const tamis_status invalid = TAMIS_INVALID_ARGUMENT;
    assert_int_equal(tamis_tokenize(NULL, vocabulary, "a", 1, &token, 1, &count, NULL), invalid);
    assert_int_equal(tamis_tokenize(context, NULL, "a", 1, &token, 1, &count, NULL), invalid);
    assert_int_equal(tamis_tokenize(context, vocabulary, NULL, 1, &token, 1, &count, NULL), invalid);
    assert_int_equal(tamis_tokenize(context, vocabulary, "a", 1, NULL, 1, &count, NULL), invalid);
    assert_int_equal(tamis_tokenize(context, vocabulary, "a", 1, &token, -1, &count, NULL), invalid);
    assert_int_equal(tamis_tokenize(context, vocabulary, "a", 1, &token, 1, NULL, NULL), invalid);
    const tamis_tokenize_options newer = {sizeof newer, 1U << 30};
    assert_int_equal(tamis_tokenize(context, vocabulary, "a", 1, &token, 1, &count, &newer),
                     TAMIS_UNSUPPORTED);
    assert_int_equal(tamis_tokenize(context, vocabulary, "a", SIZE_MAX, &token, 1, &count, NULL),
                     TAMIS_UNSUPPORTED);
    assert_contains(tamis_context_error(context), "1 GiB");
    size_t bytes;
    assert_null(tamis_token_text(vocabulary, -1, &bytes));
    assert_null(tamis_token_text(vocabulary, 256, &bytes));
    assert_int_equal(load_path(NULL), invalid);
    assert_int_equal(load_path(scratch_path("absent.gguf")), TAMIS_IO_ERROR);
}

static void bad_vocabularies_are_refused_with_the_cause(void **state) {
    (void)state;
    static char long_token[9000];
    memset(long_token, '.', sizeof long_token - 1);
    const tamis_status bad = TAMIS_BAD_FILE;
    const struct {
        tamis_status status;
        const char *cause;
        struct recipe recipe;
    } cases[] = {
        {TAMIS_UNSUPPORTED, "holds no vocabulary", {.model = NULL}},
        {TAMIS_UNSUPPORTED, "unknown tokenizer 'bert'", {.model = "bert"}},
        {TAMIS_UNSUPPORTED, "no pre-tokenizer is named", {.model = "gpt2"}},
        {TAMIS_UNSUPPORTED, "'falcon'; use a model with one of: gpt-2, smollm", {"gpt2", .pre = "falcon"}},
        {bad, "token_type has 255 values for 256", {"llama", .missing_types = 1}},
        {bad, "token_type has 0 values for 256", {"llama", .missing_types = 256}},
        {bad, "scores has 254 values for 256", {"llama", .missing_scores = 2}},
        {bad, "NaN", {"llama", .nan_score = true}},
        {bad, "unknown type 77", {"llama", .tokens = LIST("?a")}},
        {bad, "token 0 is past the limit", {"llama", .tokens = LIST(long_token)}},
        {bad, "bos_token_id is 256", {"llama", .id_key = "tokenizer.ggml.bos_token_id", .id = 256}},
        {bad,
         "eot_token_id is 2147483648",
         {"llama", .id_key = "tokenizer.ggml.eot_token_id", .id = 1U << 31}},
        {bad, "unknown_token_id is 999", {"llama", .id_key = "tokenizer.ggml.unknown_token_id", .id = 999}},
        {bad, "add_bos_token is true", {"llama", .flag_key = "tokenizer.ggml.add_bos_token", .flag = true}},
        {bad, "merge 1, 'ab'", {"gpt2", "gpt-2", LIST(".ab"), .merges = LIST("a b", "ab")}},
        {bad, "merge 0, 'a c'", {"gpt2", "gpt-2", LIST(".ab"), .merges = LIST("a c")}},
        {bad, "merge 0, 'ab c'", {"gpt2", "gpt-2", LIST(".abc"), .merges = LIST("ab c")}},
        {bad, "merge 0, ' a'", {"gpt2", "gpt-2", LIST("."), .merges = LIST(" a")}},
    };
    for (size_t row = 0; row < COUNT_OF(cases); row++) {
        const tamis_status status = try_recipe(cases[row].recipe);
        assert_contains(tamis_context_error(context), cases[row].cause);
        assert_contains(tamis_context_error(context), "vocabulary.gguf");
        assert_int_equal(status, cases[row].status);
        assert_null(vocabulary);
    }
}

static int set_up(void **state) {
    context = cpu_context();
    return scratch_setup(state);
}

static int tear_down(void **state) {
    tamis_vocabulary_destroy(vocabulary);
    tamis_context_destroy(context);
    return scratch_teardown(state);
}

int main(void) {
    const struct CMUnitTest tests[] = {
        cmocka_unit_test(sentencepiece_gives_the_published_cases),
        cmocka_unit_test(byte_level_gives_the_published_cases),
        cmocka_unit_test(sentencepiece_joins_by_score_then_from_the_left),
        cmocka_unit_test(a_score_of_negative_zero_is_above_negative_ones),
        cmocka_unit_test(byte_level_joins_by_rank_within_pieces),
        cmocka_unit_test(a_merge_of_more_than_two_parts_is_skipped),
        cmocka_unit_test(a_byte_without_a_token_is_dropped),
        cmocka_unit_test(each_pre_tokenizer_cuts_in_its_own_way),
        cmocka_unit_test(control_tokens_are_parsed_only_on_request),
        cmocka_unit_test(the_model_says_what_surrounds_a_text),
        cmocka_unit_test(named_and_well_known_tokens_end_a_text),
        cmocka_unit_test(the_end_tokens_of_code_models_end_a_text),
        cmocka_unit_test(the_merger_joins_as_a_plain_search_does),
        cmocka_unit_test(long_runs_and_any_bytes_round_trip),
        cmocka_unit_test(a_short_buffer_gets_the_count_and_is_not_overrun),
        cmocka_unit_test(counting_can_stop_at_the_capacity),
        cmocka_unit_test(bad_arguments_are_refused),
        cmocka_unit_test(bad_vocabularies_are_refused_with_the_cause),
    };
    return cmocka_run_group_tests(tests, set_up, tear_down);
}
