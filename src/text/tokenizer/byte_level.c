// Byte-level BPE. Each piece of the text starts as one token for each byte, and a ranked list of merges says
// which neighbours join.
#include "text/tokenizer/keys.h"
#include "text/tokenizer/merges.h"
#include "text/tokenizer/nfc.h"
#include "text/tokenizer/spelling.h"

// Release 0.1 of tamis wrote glm4 to mean that pattern without whole words. Only its files have the size of
// the vocabulary as their second key.
static bool is_first_release_glm4(const tamis_gguf *file, struct gguf_string name) {
    int64_t count;
    const struct gguf_entry *entries = gguf_entries(file, &count);
    return gguf_string_equals(name, "glm4") && count > 1 &&
           memmem(entries[1].key.data, entries[1].key.length, ".vocab_size", strlen(".vocab_size"));
}

static tamis_status load(struct error *error, const tamis_gguf *file, tamis_vocabulary *vocabulary) {
    struct byte_level *byte_level = &vocabulary->byte_level;
    struct gguf_string name = {NULL, 0};
    TRY(gguf_get_string(error, file, "tokenizer.ggml.pre", GGUF_OPTIONAL, &name));
    TRY(pre_tokenizer_named(error, name, &byte_level->pre_tokenizer));
    TRY(splitter_compile(error, byte_level->pre_tokenizer, &byte_level->splitter));
    byte_level->whole_words = byte_level->pre_tokenizer->whole_words && !is_first_release_glm4(file, name);
    TRY(gguf_get_bool(error, file, WHOLE_WORDS_KEY, GGUF_OPTIONAL, &byte_level->whole_words));
    byte_level->whole_words &=
        !byte_level->pre_tokenizer->needs_nfc; // the two would share the room for spelling
    vocabulary->add_bos = byte_level->pre_tokenizer->adds_bos;
    return merges_load(error, file, vocabulary);
}

static tamis_status encode_piece(void *user, const char *piece, size_t length) {
    struct text_encoder *encoder = user;
    const tamis_vocabulary *vocabulary = encoder->vocabulary;
    TRY(encoder_check_capacity(encoder, piece, length, false));
    if (vocabulary->byte_level.whole_words) {
        const size_t spelled = byte_level_spell(piece, length, encoder->spelling);
        const int32_t token = token_index_find(&vocabulary->index, encoder->spelling, spelled);
        if (may_make(encoder, token)) {
            emit(encoder, token);
            return TAMIS_OK;
        }
    }
    struct merger *merger = &encoder->merger;
    TRY(merger_reset(encoder->error, merger, length));
    // As in `tokenizers`, a byte that has no token is dropped, and its neighbours may then join.
    for (size_t at = 0; at < length; at++) {
        const int32_t token = vocabulary->byte_tokens[(uint8_t)piece[at]];
        if (token != NO_TOKEN)
            merger_append(merger, at, at + 1, token);
    }
    merger_run(merger, join_by_merges, encoder);
    for (uint32_t place = 0; place < merger->count; place++)
        emit(encoder, merger->symbols[place].token);
    return TAMIS_OK;
}

_Static_assert((int)MAX_NFC_GROWTH <= (int)MAX_SPELLING_GROWTH, "normalized text takes the spelling's room");

static tamis_status normalize(struct text_encoder *encoder, const char *text, size_t length, char *normal,
                              size_t *normal_length) {
    if (encoder->vocabulary->byte_level.pre_tokenizer->needs_nfc)
        return nfc_normalize(encoder->error, text, length, normal, normal_length);
    memcpy(normal, text, length);
    *normal_length = length;
    return TAMIS_OK;
}

static tamis_status encode(struct text_encoder *encoder, const char *text, size_t length) {
    const struct byte_level *byte_level = &encoder->vocabulary->byte_level;
    // No pre-tokenizer that normalizes looks up whole words, so the room for spelling is free.
    if (byte_level->pre_tokenizer->needs_nfc) {
        TRY(nfc_normalize(encoder->error, text, length, encoder->spelling, &length));
        text = encoder->spelling;
    }
    return splitter_run(encoder->error, &byte_level->splitter, text, length, encode_piece, encoder);
}

const struct tokenizer_kind byte_level_kind = {"gpt2",          load,      byte_level_byte_token,
                                               byte_level_read, normalize, encode};
