// The spelling and type of every id.
#include <inttypes.h>
#include <stdio.h>
#include <stdlib.h>
#include <string.h>

#include "convert/vocabulary_source.h"
#include "text/tokenizer/spelling.h"

tamis_status read_token_id(struct error *error, const char *spelling, const json_object *item, int64_t *id) {
    if (!json_integer(item, 0, UINT32_MAX, id))
        return FAIL_CORRUPT(error, "the token '%.60s' has no valid id", spelling);
    return TAMIS_OK;
}

tamis_status check_token(struct error *error, const struct vocabulary_source *source, int64_t id,
                         struct gguf_string spelling) {
    if (id >= source->size)
        return FAIL(error, TAMIS_BAD_FILE,
                    "the token '%.60s' has id %" PRId64
                    ", but the model has %d tokens; use the tokenizer that belongs to the model",
                    spelling.data, id, source->size);
    if (spelling.length == 0 || strlen(spelling.data) != spelling.length)
        return FAIL_UNREPRESENTABLE(error, "token %" PRId64 ", which is empty or holds NUL,", id);
    return TAMIS_OK;
}

static tamis_status read_model_tokens(struct error *error, struct vocabulary_source *source) {
    const json_object *tokens = json_member(source->model, "vocab");
    if (!json_object_is_type(tokens, json_type_object))
        return FAIL_CORRUPT(error, "'%s' is not an object of tokens", "vocab");
    for (struct json_members token = json_members(tokens); json_next(&token);) {
        int64_t id;
        TRY(read_token_id(error, token.name, token.value, &id));
        TRY(check_token(error, source, id, gguf_string_of(token.name)));
        if (source->spellings[id].data)
            return FAIL_CORRUPT(error, "two tokens have id %" PRId64, id);
        source->spellings[id] = gguf_string_of(token.name);
        source->types[id] = TOKEN_NORMAL;
    }
    return TAMIS_OK;
}

static tamis_status pad(struct error *error, struct vocabulary_source *source) {
    for (int32_t id = 0; id < source->size; id++) {
        if (source->spellings[id].data)
            continue;
        char spelling[sizeof "[PAD-2147483648]"];
        (void)snprintf(spelling, sizeof spelling, "[PAD%d]", id);
        source->made_spellings[id] = strdup(spelling);
        if (!source->made_spellings[id])
            return FAIL_NO_MEMORY(error);
        source->spellings[id] = gguf_string_of(source->made_spellings[id]);
        source->types[id] = TOKEN_UNUSED;
    }
    return TAMIS_OK;
}

static tamis_status index_tokens(struct error *error, struct vocabulary_source *source) {
    token_index_free(&source->index); // it lacks the last of the added tokens
    TRY(token_index_build(error, source->spellings, source->size, &source->index));
    for (int32_t id = 0; id < source->size; id++) {
        const struct gguf_string spelling = source->spellings[id];
        if (token_index_find(&source->index, spelling.data, spelling.length) != id)
            return FAIL_CORRUPT(error, "the token '%.*s' has two ids", GGUF_PRINT(spelling));
    }
    return TAMIS_OK;
}

// Bytes without a token are dropped when tokenizing, which is right only if there is no unknown token.
static tamis_status check_byte_level_bytes(struct error *error, const struct vocabulary_source *source) {
    for (int byte = 0; byte <= UINT8_MAX && json_member(source->model, "unk_token"); byte++)
        if (byte_level_byte_token(&source->index, (uint8_t)byte) == NO_TOKEN)
            return FAIL_UNREPRESENTABLE(error, "ByteLevel with an unk_token in place of byte 0x%02X", byte);
    return TAMIS_OK;
}

static tamis_status mark_sentencepiece_bytes(struct error *error, struct vocabulary_source *source) {
    for (int byte = 0; byte <= UINT8_MAX; byte++) {
        const int32_t id = sentencepiece_byte_token(&source->index, (uint8_t)byte);
        if (id == NO_TOKEN)
            return FAIL_UNREPRESENTABLE(error, "byte_fallback without the token <0x%02X>", byte);
        source->types[id] = TOKEN_BYTE;
    }
    return TAMIS_OK;
}

// An empty list is written only where its absence would mean something else.
static tamis_status add_ids(struct error *error, const struct vocabulary_source *source, const char *key,
                            enum token_option option, struct gguf_writer *writer) {
    int32_t *ids = malloc((size_t)source->size * sizeof *ids), count = 0;
    if (!ids)
        return FAIL_NO_MEMORY(error);
    for (int32_t id = 0; id < source->size; id++)
        if (source->options[id] & option)
            ids[count++] = id;
    if (count > 0 || (option == TOKEN_RSTRIPS && member_is(source->model_config, "model_type", "phi3")))
        gguf_add_int32s(writer, key, ids, count);
    free(ids);
    return TAMIS_OK;
}

tamis_status convert_tokens(struct error *error, struct vocabulary_source *source,
                            struct gguf_writer *writer) {
    source->spellings = calloc((size_t)source->size, sizeof *source->spellings);
    source->made_spellings = calloc((size_t)source->size, sizeof *source->made_spellings);
    source->types = calloc((size_t)source->size, sizeof *source->types);
    source->options = calloc((size_t)source->size, sizeof *source->options);
    if (!source->spellings || !source->made_spellings || !source->types || !source->options)
        return FAIL_NO_MEMORY(error);
    TRY(read_model_tokens(error, source));
    TRY(read_added_tokens(error, source));
    TRY(pad(error, source));
    TRY(index_tokens(error, source));
    TRY(source->byte_level ? check_byte_level_bytes(error, source) : mark_sentencepiece_bytes(error, source));

    const int32_t unknown = token_index_find_name(&source->index, text_member(source->model, "unk_token"));
    if (unknown != NO_TOKEN) {
        source->types[unknown] = TOKEN_UNKNOWN;
        gguf_add_uint32(writer, "tokenizer.ggml.unknown_token_id", (uint32_t)unknown);
    }
    gguf_add_strings(writer, "tokenizer.ggml.tokens", source->spellings, source->size);
    gguf_add_int32s(writer, "tokenizer.ggml.token_type", source->types, source->size);
    TRY(add_ids(error, source, NORMALIZED_TOKENS_KEY, TOKEN_IS_NORMALIZED, writer));
    TRY(add_ids(error, source, LSTRIP_TOKENS_KEY, TOKEN_LSTRIPS, writer));
    return add_ids(error, source, RSTRIP_TOKENS_KEY, TOKEN_RSTRIPS, writer);
}
