// Byte-level BPE. Each piece of the text starts as one token for each byte, and a ranked list of merges says
// which neighbours join.
#include <inttypes.h>
#include <stdlib.h>

#include "text/tokenizer/encoder.h"
#include "text/tokenizer/nfc.h"
#include "text/tokenizer/spelling.h"

struct merge {
    uint64_t pair; // 0 in an empty slot
    struct join join;
};

static uint64_t pair_of(int32_t left, int32_t right) {
    return ((uint64_t)left << 32 | (uint32_t)right) + 1;
}

// The slot that holds the pair, or else the empty one where it belongs.
static struct merge *find_merge(const tamis_vocabulary *vocabulary, uint64_t pair) {
    const struct byte_level *byte_level = &vocabulary->byte_level;
    size_t slot = hash_slot(pair, vocabulary->index.key, byte_level->merge_mask);
    while (byte_level->merges[slot].pair != 0 && byte_level->merges[slot].pair != pair)
        slot = (slot + 1) & byte_level->merge_mask;
    return &byte_level->merges[slot];
}

static bool add_merge(tamis_vocabulary *vocabulary, struct gguf_string merge, uint32_t rank) {
    struct merge_parts parts;
    struct merge_tokens tokens;
    if (!split_merge(merge, &parts))
        return false;
    // GLM-4 was converted in 2024 with merges of up to seven parts, which no pair of tokens matches.
    if (memchr(parts.right.data, ' ', parts.right.length))
        return true;
    if (!token_index_find_merge(&vocabulary->index, parts, &tokens))
        return false;
    const uint64_t pair = pair_of(tokens.left, tokens.right);
    if (is_text_token(vocabulary, tokens.joined))
        *find_merge(vocabulary, pair) = (struct merge){pair, {tokens.joined, rank}};
    return true;
}

static tamis_status index_merges(struct error *error, tamis_vocabulary *vocabulary,
                                 const struct gguf_string *merges, int64_t count) {
    const size_t slots = hash_slot_count(count);
    vocabulary->byte_level.merges = calloc(slots, sizeof(struct merge));
    vocabulary->byte_level.merge_mask = slots - 1;
    if (!vocabulary->byte_level.merges)
        return FAIL_NO_MEMORY(error);
    for (int64_t rank = 0; rank < count; rank++)
        if (!add_merge(vocabulary, merges[rank], (uint32_t)rank))
            return FAIL(error, TAMIS_BAD_FILE,
                        "merge %" PRId64 ", '%.*s', is not two tokens that join into a third; download or "
                        "convert the model again",
                        rank, GGUF_PRINT(merges[rank]));
    return TAMIS_OK;
}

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
    vocabulary->add_bos = byte_level->pre_tokenizer->adds_bos;

    struct gguf_string *merges;
    int64_t count;
    TRY(gguf_get_strings(error, file, "tokenizer.ggml.merges", GGUF_REQUIRED, &merges, &count));
    const tamis_status status = index_merges(error, vocabulary, merges, count);
    free(merges);
    return status;
}

static struct join join_by_merges(const void *user, const struct symbol *left, const struct symbol *right) {
    const struct text_encoder *encoder = user;
    const struct merge *merge = find_merge(encoder->vocabulary, pair_of(left->token, right->token));
    return merge->pair != 0 && may_make(encoder, merge->join.token) ? merge->join : NO_JOIN;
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
