#include "text/tokenizer/pre_tokenizer.h"

#include <string.h>

#include "base/name_list.h"
#include "base/sizes.h"
#include "text/tokenizer/spelling.h"

// A pattern is written once, over three spellings: a space, a non-space, and the spaces inside a class.
// PCRE2's own \s will not do, since it includes U+180E, which is not white space to `tokenizers`.
#define WHITE_SPACE "\\t-\\r\\x{85}\\p{Z}"
#define BOTH_SPELLINGS(PATTERN)                                                                              \
    { PATTERN("\\s", "\\S", "\\s"), PATTERN("[" WHITE_SPACE "]", "[^" WHITE_SPACE "]", WHITE_SPACE) }

// Only single characters are repeated, so matching needs no stack however long a piece is.
// clang-format off
#define SPACE_RUNS(SPACE, OTHER) SPACE "+(?!" OTHER ")|" SPACE "+"

#define GPT2(SPACE, OTHER, SPACES) \
    "'s|'t|'re|'ve|'m|'ll|'d| ?\\p{L}+| ?\\p{N}+| ?[^" SPACES "\\p{L}\\p{N}]+|" SPACE_RUNS(SPACE, OTHER)

#define CONTRACTION "(?i:'s|'t|'re|'ve|'m|'ll|'d)"

#define WORDS_AND_DIGITS(LETTER, LETTERS, DIGITS, SPACE, OTHER, SPACES) \
    CONTRACTION "|[^\\r\\n\\p{L}\\p{N}]?" LETTER "+|" DIGITS \
    "| ?[^" SPACES LETTERS "\\p{N}]+[\\r\\n]*|" SPACE "*[\\r\\n]+|" SPACE_RUNS(SPACE, OTHER)
#define LLAMA3(...) WORDS_AND_DIGITS("\\p{L}", "\\p{L}", "\\p{N}{1,3}", __VA_ARGS__)
#define QWEN2(...) WORDS_AND_DIGITS("\\p{L}", "\\p{L}", "\\p{N}", __VA_ARGS__)
#define QWEN35(...) WORDS_AND_DIGITS("[\\p{L}\\p{M}]", "\\p{L}\\p{M}", "\\p{N}", __VA_ARGS__)

#define UPPER "[\\p{Lu}\\p{Lt}\\p{Lm}\\p{Lo}\\p{M}]"
#define LOWER "[\\p{Ll}\\p{Lm}\\p{Lo}\\p{M}]"
#define CASED_WORDS(ENDING, DIGITS, SPACE, OTHER, SPACES) \
    "[^\\r\\n\\p{L}\\p{N}]?" UPPER "*" LOWER "+" ENDING "|[^\\r\\n\\p{L}\\p{N}]?" UPPER "+" LOWER "*" ENDING \
    "|" DIGITS "| ?[^" SPACES "\\p{L}\\p{N}]+[\\r\\n/]*|" SPACE "*[\\r\\n]+|" SPACE_RUNS(SPACE, OTHER)
#define TEKKEN(...) CASED_WORDS("", "\\p{N}", __VA_ARGS__)
#define GPT4O(...) CASED_WORDS(CONTRACTION "?", "\\p{N}{1,3}", __VA_ARGS__)
// clang-format on

static const struct piece_pattern gpt2 = BOTH_SPELLINGS(GPT2);
static const struct piece_pattern llama3 = BOTH_SPELLINGS(LLAMA3);
static const struct piece_pattern qwen2 = BOTH_SPELLINGS(QWEN2);
static const struct piece_pattern qwen35 = BOTH_SPELLINGS(QWEN35);
static const struct piece_pattern gpt4o = BOTH_SPELLINGS(GPT4O);
static const struct piece_pattern tekken = BOTH_SPELLINGS(TEKKEN);

#define NAMES(...) ((const char *const[]){__VA_ARGS__, NULL})

// llama.cpp gives each family of models a name of its own. The converter writes the first name of the first
// row that fits.
static const struct pre_tokenizer table[] = {
    {NAMES("gpt-2", "phi-2", "jais", "gigachat", "a.x-4.0", "mellum", "trillion", "exaone4",
           "granite-docling", "modern-bert", "roberta-bpe", "jina-es", "jina-de", "jina-v1-en", "jina-v2-es",
           "jina-v2-de", "jina-v2-code"),
     .pattern = &gpt2},
    {NAMES("smollm", "starcoder", "refact", "codeshell", "exaone", "minerva-7b", "mellum2"), &gpt2,
     .single_digits = true},
    {NAMES("olmo", "mpt"), &gpt2, .needs_nfc = true},
    {NAMES("command-r"), &gpt2, .single_digits = true, .needs_nfc = true},
    {NAMES("llama-bpe", "llama3", "llama-v3", "falcon3", "falcon-h1", "pixtral", "midm-2.0", "lfm2",
           "jina-v5-nano"),
     &llama3, .whole_words = true, .adds_bos = true},
    {NAMES("glm4", "chatglm-bpe"), &llama3, .whole_words = true},
    {NAMES("dbrx", "smaug-bpe"), .pattern = &llama3},
    {NAMES("tekken"), &tekken, .whole_words = true, .adds_bos = true},
    {NAMES("qwen2", "deepseek-r1-qwen"), &qwen2, .needs_nfc = true},
    {NAMES("qwen35"), &qwen35, .needs_nfc = true},
    {NAMES("gpt-4o"), &gpt4o, .whole_words = true, .whole_words_vary = true},
    {NAMES("stablelm2", "megrez", "hunyuan", "solar-open", "grok-2", "kormo", "f2llmv2"), .pattern = &qwen2},
};

static struct name_list supported_names(void) {
    struct name_list list = {0};
    for (size_t row = 0; row < COUNT_OF(table); row++)
        name_list_add(&list, table[row].names[0]);
    return list;
}

tamis_status pre_tokenizer_named(struct error *error, struct gguf_string name,
                                 const struct pre_tokenizer **pre_tokenizer) {
    const struct name_list supported = supported_names();
    if (!name.data)
        return FAIL(
            error, TAMIS_UNSUPPORTED,
            "no pre-tokenizer is named in tokenizer.ggml.pre; convert the model again (supported: %s)",
            supported.text);
    for (size_t row = 0; row < COUNT_OF(table); row++) {
        *pre_tokenizer = &table[row];
        for (const char *const *known = table[row].names; *known; known++)
            if (gguf_string_equals(name, *known))
                return TAMIS_OK;
    }
    return FAIL(error, TAMIS_UNSUPPORTED, "unknown pre-tokenizer '%.*s'; use a model with one of: %s",
                GGUF_PRINT(name), supported.text);
}

tamis_status pre_tokenizer_like(struct error *error, const char *pattern, bool single_digits,
                                bool whole_words, const struct pre_tokenizer **pre_tokenizer) {
    const char *wanted = pattern ? pattern : gpt2.published;
    for (size_t row = 0; row < COUNT_OF(table); row++) {
        if (strcmp(table[row].pattern->published, wanted) == 0 && table[row].single_digits == single_digits &&
            (table[row].whole_words == whole_words || table[row].whole_words_vary)) {
            *pre_tokenizer = &table[row];
            return TAMIS_OK;
        }
    }
    const struct name_list supported = supported_names();
    return FAIL(error, TAMIS_UNSUPPORTED,
                "unknown pre-tokenizer (%signore_merges %s, pattern %.300s); use a model with one of: %s",
                single_digits ? "single digits, " : "", whole_words ? "true" : "false", wanted,
                supported.text);
}
