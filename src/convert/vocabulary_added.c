// Added tokens, which are found in a text as they are spelled. Most are listed in tokenizer.json, and
// transformers adds those of tokenizer_config.json or, in older folders, of added_tokens.json.
#include <stdlib.h>

#include "convert/vocabulary_source.h"
#include "text/tokenizer/literals.h"
#include "text/tokenizer/nfc.h"
#include "text/tokenizer/spelling.h"

struct added_token {
    int64_t id;
    struct gguf_string spelling;
    bool special;
    const json_object *options; // may be NULL
};

static struct added_token described_token(const json_object *description, int64_t id) {
    return (struct added_token){id, string_of(json_member(description, "content")),
                                flag_member(description, "special", false), description};
}

// A normalized token is looked for in the normalized text, so it is stored as the normalizer spells it.
// SentencePiece's puts a space before it.
static tamis_status normalize(struct error *error, struct vocabulary_source *source,
                              struct added_token *token) {
    char normal[MAX_LITERAL_BYTES * MAX_NFC_GROWTH + 1] = " ";
    const struct gguf_string raw = token->spelling;
    size_t length = source->normalizer_prepends;
    if (source->byte_level)
        TRY(nfc_normalize(error, raw.data, raw.length, normal, &length));
    else
        length += sentencepiece_read(raw, normal + length);
    normal[length] = '\0';
    if (gguf_string_equals(raw, normal))
        return TAMIS_OK;
    if (source->types[token->id] == TOKEN_NORMAL || length > MAX_LITERAL_BYTES)
        return FAIL_UNREPRESENTABLE(error, "the added token '%.*s', being normalized,", GGUF_PRINT(raw));
    char **kept = &source->made_spellings[token->id];
    free(*kept);
    *kept = strdup(normal);
    token->spelling = (struct gguf_string){*kept, length};
    return *kept ? TAMIS_OK : FAIL_NO_MEMORY(error);
}

static tamis_status add_token(struct error *error, struct vocabulary_source *source,
                              struct added_token token) {
    TRY(check_token(error, source, token.id, token.spelling));
    if (token.spelling.length > MAX_LITERAL_BYTES) // the JSON's limits miss some ways to spell it
        return FAIL(error, TAMIS_BAD_FILE,
                    "the added token '%.60s' is past the limit of %d bytes; check that it is the right file",
                    token.spelling.data, MAX_LITERAL_BYTES);
    if (flag_member(token.options, "single_word", false))
        return FAIL_UNREPRESENTABLE(error, "the added token '%.60s' with single_word", token.spelling.data);
    const bool normalized = !token.special && flag_member(token.options, "normalized", true);
    source->options[token.id] = (normalized ? TOKEN_IS_NORMALIZED : 0) |
                                (flag_member(token.options, "lstrip", false) ? TOKEN_LSTRIPS : 0) |
                                (flag_member(token.options, "rstrip", false) ? TOKEN_RSTRIPS : 0);
    if (normalized && source->normalizes)
        TRY(normalize(error, source, &token));
    source->spellings[token.id] = token.spelling;
    source->types[token.id] = token.special ? TOKEN_CONTROL : TOKEN_USER_DEFINED;
    return TAMIS_OK;
}

static tamis_status read_listed_tokens(struct error *error, struct vocabulary_source *source) {
    const json_object *list = json_member(source->tokenizer, "added_tokens");
    for (int64_t i = 0; i < json_length(list); i++) {
        struct added_token token = described_token(json_item(list, i), 0);
        TRY(read_token_id(error, token.spelling.data, json_member(token.options, "id"), &token.id));
        // Such as a <pad> that was added for training, and that the model has no row for.
        if (!token.special || token.id < source->size)
            TRY(add_token(error, source, token));
    }
    return TAMIS_OK;
}

// What tokenizer.json says of a spelling or an id stands, except that its token may become an added or a
// special one.
static tamis_status add_configured_token(struct error *error, struct vocabulary_source *source,
                                         struct added_token token) {
    const int32_t known = token_index_find(&source->index, token.spelling.data, token.spelling.length);
    if (known == NO_TOKEN)
        return token.id < source->size && !source->spellings[token.id].data ? add_token(error, source, token)
                                                                            : TAMIS_OK;
    token.id = known;
    if (source->types[known] == TOKEN_NORMAL)
        return add_token(error, source, token);
    if (token.special) {
        source->types[known] = TOKEN_CONTROL;
        source->options[known] &= (uint8_t)~TOKEN_IS_NORMALIZED;
    }
    return TAMIS_OK;
}

static tamis_status read_decoder(struct error *error, struct vocabulary_source *source,
                                 const json_object *decoder) {
    for (struct json_members each = json_members(decoder); json_next(&each);) {
        char *end;
        const int64_t id = strtoll(each.name, &end, 10);
        if (end == each.name || *end || id < 0)
            return FAIL_CORRUPT(error, "'%.60s' in added_tokens_decoder is not a token's id", each.name);
        TRY(add_configured_token(error, source, described_token(each.value, id)));
    }
    return TAMIS_OK;
}

static void make_special(struct vocabulary_source *source, const json_object *token) {
    const json_object *id = json_member(source->added_tokens, spelling_of(token));
    int64_t number;
    struct error ignored; // read_older_files reports the same fault
    if (json_integer(id, 0, source->size - 1, &number))
        (void)add_configured_token(
            &ignored, source, (struct added_token){number, gguf_string_of(spelling_of(token)), true, NULL});
}

// A configuration names special tokens under keys such as eos_token and additional_special_tokens.
static void make_named_tokens_special(struct vocabulary_source *source, const json_object *config) {
    for (struct json_members each = json_members(config); json_next(&each);) {
        if (!strstr(each.name, "_token"))
            continue;
        make_special(source, each.value);
        for (int64_t i = 0; i < json_length(each.value); i++)
            make_special(source, json_item(each.value, i));
    }
}

static tamis_status read_older_files(struct error *error, struct vocabulary_source *source) {
    make_named_tokens_special(source, source->tokenizer_config);
    make_named_tokens_special(source, source->special_tokens_map);
    for (struct json_members each = json_members(source->added_tokens); json_next(&each);) {
        struct added_token token = {.spelling = gguf_string_of(each.name)};
        TRY(read_token_id(error, each.name, each.value, &token.id));
        TRY(add_configured_token(error, source, token));
    }
    return TAMIS_OK;
}

tamis_status read_added_tokens(struct error *error, struct vocabulary_source *source) {
    TRY(read_listed_tokens(error, source));
    TRY(token_index_build(error, source->spellings, source->size, &source->index));
    const json_object *decoder = json_member(source->tokenizer_config, "added_tokens_decoder");
    const tamis_status status =
        decoder ? read_decoder(error, source, decoder) : read_older_files(error, source);
    if (status != TAMIS_OK)
        error_prefix(error, decoder ? "with tokenizer_config.json" : "with added_tokens.json");
    return status;
}
