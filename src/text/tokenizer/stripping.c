#include "text/tokenizer/stripping.h"

#include <stdlib.h>

#include <utf8proc.h>

#include "text/tokenizer/keys.h"

enum { STRIPS_BEFORE = 1, STRIPS_AFTER = 2 };

static tamis_status mark(struct error *error, const tamis_gguf *file, tamis_vocabulary *vocabulary,
                         const char *key, uint8_t side) {
    int32_t *ids;
    int64_t count;
    const tamis_status status =
        vocabulary_read_ids(error, file, vocabulary, key, vocabulary->size, &ids, &count);
    for (int64_t i = 0; status == TAMIS_OK && i < count; i++)
        vocabulary->strips[ids[i]] |= side;
    free(ids);
    return status;
}

// llama.cpp's files do not say what Phi-3's tokenizer.json does.
static void mark_as_phi3(tamis_vocabulary *vocabulary) {
    for (int32_t token = 0; token < vocabulary->size; token++) {
        const struct gguf_string spelling = vocabulary->spellings[token];
        if (!gguf_string_equals(spelling, "<s>") && !gguf_string_equals(spelling, "<unk>") &&
            !gguf_string_equals(spelling, "<|endoftext|>"))
            vocabulary->strips[token] = STRIPS_AFTER;
    }
}

tamis_status stripping_load(struct error *error, const tamis_gguf *file, tamis_vocabulary *vocabulary) {
    vocabulary->strips = calloc((size_t)vocabulary->size, sizeof *vocabulary->strips);
    if (!vocabulary->strips)
        return FAIL_NO_MEMORY(error);
    struct gguf_string architecture = {"", 0};
    TRY(gguf_get_string(error, file, "general.architecture", GGUF_OPTIONAL, &architecture));
    if (gguf_string_equals(architecture, "phi3") && vocabulary->kind == &sentencepiece_kind &&
        !gguf_has_key(file, RSTRIP_TOKENS_KEY))
        mark_as_phi3(vocabulary);
    TRY(mark(error, file, vocabulary, LSTRIP_TOKENS_KEY, STRIPS_BEFORE));
    return mark(error, file, vocabulary, RSTRIP_TOKENS_KEY, STRIPS_AFTER);
}

// Of the character that starts a non-empty text, if Unicode calls it white space. Else 0.
static size_t space_bytes(const char *text, size_t length) {
    int32_t character;
    const utf8proc_ssize_t bytes =
        utf8proc_iterate((const uint8_t *)text, (utf8proc_ssize_t)length, &character);
    if (bytes <= 0)
        return 0;
    const utf8proc_category_t category = utf8proc_category(character);
    const bool separates = category >= UTF8PROC_CATEGORY_ZS && category <= UTF8PROC_CATEGORY_ZP;
    return separates || (character >= '\t' && character <= '\r') || character == 0x85 ? (size_t)bytes : 0;
}

size_t stripped_before(const tamis_vocabulary *vocabulary, int32_t token, const char *text, size_t length) {
    size_t end = length;
    while (vocabulary->strips[token] & STRIPS_BEFORE && end > 0) {
        size_t start = end - 1;
        while (start > 0 && ((uint8_t)text[start] & 0xc0) == 0x80)
            start--;
        if (space_bytes(text + start, end - start) != end - start)
            break;
        end = start;
    }
    return length - end;
}

size_t stripped_after(const tamis_vocabulary *vocabulary, int32_t token, const char *text, size_t length) {
    size_t at = 0;
    for (size_t bytes = 1; vocabulary->strips[token] & STRIPS_AFTER && bytes && at < length; at += bytes)
        bytes = space_bytes(text + at, length - at);
    return at;
}
