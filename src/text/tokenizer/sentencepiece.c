// SentencePiece's BPE. A text starts as characters, and neighbours that together spell a token join, highest
// score first. A character that is left without a token becomes the tokens of its bytes.
//
// Gemma 4's tokenizer is the same, but it has a list of merges in place of scores, and adds no space.
#include <math.h>
#include <stdlib.h>
#include <string.h>

#include "text/tokenizer/keys.h"
#include "text/tokenizer/merges.h"
#include "text/tokenizer/spelling.h"

// Integers in the reverse order of the floats.
static uint32_t rank_of_score(float score) {
    const float without_negative_zero = score + 0.0F;
    uint32_t bits;
    memcpy(&bits, &without_negative_zero, sizeof bits);
    return score < 0 ? bits : INT32_MAX - bits;
}

// Without scores, all tokens rank alike.
static tamis_status rank_tokens(struct error *error, tamis_vocabulary *vocabulary, const float *scores,
                                int64_t count) {
    TRY(vocabulary_check_count(error, vocabulary, "tokenizer.ggml.scores", count));
    uint32_t *ranks = vocabulary->sentencepiece.ranks = calloc((size_t)count, sizeof *ranks);
    if (!ranks)
        return FAIL_NO_MEMORY(error);
    for (int32_t token = 0; scores && token < count; token++) {
        if (isnan(scores[token]))
            return FAIL(error, TAMIS_BAD_FILE,
                        "the score of token %d is NaN; download or convert the model again", token);
        ranks[token] = rank_of_score(scores[token]);
    }
    return TAMIS_OK;
}

static void note_neighbours(tamis_vocabulary *vocabulary) {
    for (int32_t token = 0; token < vocabulary->size; token++) {
        const uint8_t *bytes = (const uint8_t *)vocabulary->spellings[token].data;
        for (size_t at = 1; at < vocabulary->spellings[token].length; at++)
            vocabulary->sentencepiece.neighbours[bytes[at - 1]][bytes[at] / 8] |= 1U << bytes[at] % 8;
    }
}

static bool are_neighbours(const struct sentencepiece *sentencepiece, uint8_t left, uint8_t right) {
    return sentencepiece->neighbours[left][right / 8] >> right % 8 & 1;
}

static tamis_status read_scheme(struct error *error, const tamis_gguf *file, enum prepend_scheme *scheme) {
    struct gguf_string name = {NULL, 0};
    TRY(gguf_get_string(error, file, PREPEND_SCHEME_KEY, GGUF_OPTIONAL, &name));
    if (name.data) // with "never", add_space_prefix is false
        *scheme = gguf_string_equals(name, "first") ? PREPEND_FIRST : PREPEND_ALWAYS;
    return TAMIS_OK;
}

static tamis_status load(struct error *error, const tamis_gguf *file, tamis_vocabulary *vocabulary) {
    struct sentencepiece *sentencepiece = &vocabulary->sentencepiece;
    vocabulary->add_bos = true;
    vocabulary->bos = token_index_find_name(&vocabulary->index, "<s>");
    vocabulary->eos = token_index_find_name(&vocabulary->index, "</s>");
    sentencepiece->unknown = token_index_find_name(&vocabulary->index, "<unk>");
    sentencepiece->add_space_prefix = vocabulary->kind == &sentencepiece_kind;
    TRY(vocabulary_read_id(error, file, vocabulary, "tokenizer.ggml.unknown_token_id",
                           &sentencepiece->unknown));
    TRY(gguf_get_bool(error, file, "tokenizer.ggml.add_space_prefix", GGUF_OPTIONAL,
                      &sentencepiece->add_space_prefix));
    TRY(read_scheme(error, file, &sentencepiece->scheme));
    note_neighbours(vocabulary);
    if (vocabulary->kind == &gemma4_kind)
        return merges_load(error, file, vocabulary);

    float *scores = NULL;
    int64_t count = vocabulary->size;
    TRY(gguf_get_floats(error, file, "tokenizer.ggml.scores", GGUF_OPTIONAL, &scores, &count));
    const tamis_status status = rank_tokens(error, vocabulary, scores, count);
    free(scores);
    return status;
}

// The text token for a stretch of the encoder's spelling, or NO_TOKEN.
static int32_t find_stretch(const struct text_encoder *encoder, size_t start, size_t end) {
    const int32_t token =
        token_index_find(&encoder->vocabulary->index, encoder->spelling + start, end - start);
    return may_make(encoder, token) ? token : NO_TOKEN;
}

static struct join join_by_score(const void *user, const struct symbol *left, const struct symbol *right) {
    const struct text_encoder *encoder = user;
    const int32_t token = find_stretch(encoder, left->start, right->end);
    return token == NO_TOKEN ? NO_JOIN
                             : (struct join){token, encoder->vocabulary->sentencepiece.ranks[token]};
}

// A character that cannot be written in bytes either is the unknown token, if there is one.
static void emit_bytes(struct text_encoder *encoder, const struct symbol *symbol) {
    const tamis_vocabulary *vocabulary = encoder->vocabulary;
    const uint8_t *bytes = (const uint8_t *)encoder->spelling;
    for (size_t at = symbol->start; at < symbol->end; at++) {
        if (vocabulary->byte_tokens[bytes[at]] == NO_TOKEN) {
            if (vocabulary->sentencepiece.unknown != NO_TOKEN)
                emit(encoder, vocabulary->sentencepiece.unknown);
            return;
        }
    }
    for (size_t at = symbol->start; at < symbol->end; at++)
        emit(encoder, vocabulary->byte_tokens[bytes[at]]);
}

// A broken byte counts as a character.
static size_t character_end(const struct text_encoder *encoder, size_t start, size_t limit) {
    const size_t bytes = character_bytes(encoder->spelling + start, limit - start);
    return start + (bytes > 0 ? bytes : 1);
}

static tamis_status encode_piece(struct text_encoder *encoder, size_t start, size_t end, size_t characters) {
    struct merger *merger = &encoder->merger;
    TRY(encoder_check_capacity(encoder, encoder->spelling + start, end - start, true));
    TRY(merger_reset(encoder->error, merger, characters));
    for (size_t at = start; at < end;) {
        const size_t next = character_end(encoder, at, end);
        merger_append(merger, at, next, find_stretch(encoder, at, next));
        at = next;
    }
    merger_run(merger, encoder->vocabulary->merges ? join_by_merges : join_by_score, encoder);
    for (uint32_t place = 0; place < merger->count; place++) {
        if (merger->symbols[place].token != NO_TOKEN)
            emit(encoder, merger->symbols[place].token);
        else
            emit_bytes(encoder, &merger->symbols[place]);
    }
    return TAMIS_OK;
}

static bool adds_space(const struct text_encoder *encoder, const char *text, size_t length) {
    const struct sentencepiece *sentencepiece = &encoder->vocabulary->sentencepiece;
    if (!sentencepiece->add_space_prefix || encoder->no_space_prefix)
        return false;
    if (sentencepiece->scheme == PREPEND_AS_SENTENCEPIECE)
        return true;
    const bool has_space =
        *text == ' ' || (length >= SPACE_MARK_BYTES && memcmp(text, SPACE_MARK, SPACE_MARK_BYTES) == 0);
    return !has_space && (sentencepiece->scheme == PREPEND_ALWAYS || encoder->count == encoder->added);
}

// SentencePiece adds its space as it normalizes, so the stretches of the result get none. Metaspace comes
// later.
static tamis_status normalize(struct text_encoder *encoder, const char *text, size_t length, char *normal,
                              size_t *normal_length) {
    const struct sentencepiece *sentencepiece = &encoder->vocabulary->sentencepiece;
    if (sentencepiece->scheme != PREPEND_AS_SENTENCEPIECE) {
        memcpy(normal, text, length);
        *normal_length = length;
        return TAMIS_OK;
    }
    const size_t spaces = sentencepiece->add_space_prefix;
    memset(normal, ' ', spaces);
    *normal_length = spaces + sentencepiece_read((struct gguf_string){text, length}, normal + spaces);
    encoder->no_space_prefix = true;
    return TAMIS_OK;
}

// Nothing joins across two bytes that meet in no token. Cutting there changes no result, and keeps the merger
// about as small as a word.
static tamis_status encode(struct text_encoder *encoder, const char *text, size_t length) {
    const struct sentencepiece *sentencepiece = &encoder->vocabulary->sentencepiece;
    size_t spelled = adds_space(encoder, text, length) ? sentencepiece_spell(" ", 1, encoder->spelling) : 0;
    spelled += sentencepiece_spell(text, length, encoder->spelling + spelled);
    const uint8_t *bytes = (const uint8_t *)encoder->spelling;
    for (size_t start = 0; start < spelled;) {
        size_t end = start;
        size_t characters = 0;
        do {
            end = character_end(encoder, end, spelled);
            characters++;
        } while (end < spelled && are_neighbours(sentencepiece, bytes[end - 1], bytes[end]));
        TRY(encode_piece(encoder, start, end, characters));
        start = end;
    }
    return TAMIS_OK;
}

const struct tokenizer_kind sentencepiece_kind = {
    "llama", load, sentencepiece_byte_token, sentencepiece_read, normalize, encode};
const struct tokenizer_kind gemma4_kind = {"gemma4",           load,      sentencepiece_byte_token,
                                           sentencepiece_read, normalize, encode};
