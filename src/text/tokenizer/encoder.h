// The state of one call that tokenizes, and the steps that those calls share.
#pragma once

#include "text/tokenizer/merger.h"
#include "text/tokenizer/vocabulary.h"

struct text_encoder {
    struct error *error;
    const tamis_vocabulary *vocabulary;
    const bool *reserved;   // by token, or NULL: no text becomes one of these
    bool no_space_prefix;   // even if SentencePiece would add one
    bool stops_at_capacity; // the count is then a lower bound, once it is past the capacity
    int32_t *tokens;
    int64_t capacity;
    int64_t count; // goes on past the capacity
    int64_t added; // of those, the tokens that were put before the text and that it does not spell
    struct merger merger;
    char *spelling; // room to spell the stretch that is being encoded, and a space before it
    size_t spelling_bytes;
};

// Checks the arguments of the public function so named, and zeroes *count. It allocates nothing.
tamis_status encoder_open(tamis_context *context, const char *function, const tamis_vocabulary *vocabulary,
                          int32_t *tokens, int64_t capacity, int64_t *count, struct text_encoder *encoder);

tamis_status encoder_check_length(struct error *error, size_t length);

// Emits the tokens of a stretch of checked length, in which no literal is looked for.
tamis_status encoder_encode(struct text_encoder *encoder, const char *text, size_t length);

// The same, but it finds user-defined tokens.
tamis_status encoder_encode_plain(struct text_encoder *encoder, const char *text, size_t length);

// Call it before merging a piece, which is bytes of the text or else spelled as tokens are. With
// stops_at_capacity, a text that can no longer fit gives TAMIS_TOO_SMALL, which encoder_close explains.
tamis_status encoder_check_capacity(struct text_encoder *encoder, const char *piece, size_t length,
                                    bool is_spelled);

// Frees the encoder and, if the work's status is good, gives the count.
tamis_status encoder_close(struct text_encoder *encoder, tamis_status status, int64_t *count);

// Whether merging may make a token, which may be NO_TOKEN.
static inline bool may_make(const struct text_encoder *encoder, int32_t token) {
    return is_text_token(encoder->vocabulary, token) && !(encoder->reserved && encoder->reserved[token]);
}

static inline void emit(struct text_encoder *encoder, int32_t token) {
    if (encoder->count < encoder->capacity)
        encoder->tokens[encoder->count] = token;
    encoder->count++;
}
