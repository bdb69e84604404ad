/* Text to tokens and back, with the tokenizer that a GGUF file describes. */
#ifndef TAMIS_VOCABULARY_H
#define TAMIS_VOCABULARY_H

#include <stddef.h>
#include <stdint.h>

#include "context.h"

#ifdef __cplusplus
extern "C" {
#endif

/* Read-only once loaded, so threads with their own contexts may share it. */
typedef struct tamis_vocabulary tamis_vocabulary;

/* Reads a SentencePiece or byte-level BPE vocabulary from a GGUF file, which need hold no tensors. It
 * fails with TAMIS_IO_ERROR, TAMIS_BAD_FILE, or for another tokenizer TAMIS_UNSUPPORTED. The result needs
 * neither the file nor the context afterwards. */
TAMIS_API tamis_status tamis_vocabulary_load(tamis_context *context, const char *path,
                                             tamis_vocabulary **vocabulary);

/* Ends the life of every text taken from it. NULL is ignored. */
TAMIS_API void tamis_vocabulary_destroy(tamis_vocabulary *vocabulary);

/* The number of tokens, whose ids run from 0; 0 for NULL. */
TAMIS_API int32_t tamis_vocabulary_size(const tamis_vocabulary *vocabulary);

/* The token that begins a text, or -1 if the vocabulary names none. */
TAMIS_API int32_t tamis_vocabulary_bos(const tamis_vocabulary *vocabulary);

enum {
    TAMIS_TOKENIZE_BARE = 1,    /* add none of the tokens that the model wants around a text */
    TAMIS_TOKENIZE_SPECIAL = 2, /* text that spells a control token becomes it; never for untrusted text */
    TAMIS_TOKENIZE_PROMPT = 4,  /* the model is to continue the text, so no token that ends it is added */
    /* Give up as soon as the text is known not to fit. With TAMIS_TOO_SMALL, *count is then a lower bound. */
    TAMIS_TOKENIZE_STOP_AT_CAPACITY = 8
};

typedef struct tamis_tokenize_options {
    uint32_t struct_size;
    uint32_t flags; /* TAMIS_TOKENIZE_ bits */
} tamis_tokenize_options;

#define TAMIS_TOKENIZE_OPTIONS                                                                               \
    { sizeof(tamis_tokenize_options), 0 }

/* Tokenizes text_bytes of text, which may hold any bytes, NUL and broken UTF-8 included. *count is the
 * number of tokens in the text. If that exceeds capacity the call gives TAMIS_TOO_SMALL, and tokens may be
 * NULL when capacity is 0. A text above 1 GiB gives TAMIS_UNSUPPORTED. */
TAMIS_API tamis_status tamis_tokenize(tamis_context *context, const tamis_vocabulary *vocabulary,
                                      const char *text, size_t text_bytes, int32_t *tokens, int64_t capacity,
                                      int64_t *count, const tamis_tokenize_options *options);

/* The bytes that a token adds to a text, valid as long as the vocabulary. They may be part of a UTF-8
 * character and are not NUL-terminated. A control token has none. Their number goes to *bytes, unless
 * that is NULL. An id out of range gives NULL. */
TAMIS_API const char *tamis_token_text(const tamis_vocabulary *vocabulary, int32_t token, size_t *bytes);

/* A token as the file spells it, which names a control token, such as <|im_end|>. Otherwise as
 * tamis_token_text. */
TAMIS_API const char *tamis_token_name(const tamis_vocabulary *vocabulary, int32_t token, size_t *bytes);

/* Non-zero if the token ends a text or a turn, so that generation should stop. 0 for an id out of range. */
TAMIS_API int tamis_token_ends_text(const tamis_vocabulary *vocabulary, int32_t token);

enum {
    TAMIS_STATES_TEMPERATURE = 1,
    TAMIS_STATES_TOP_K = 2,
    TAMIS_STATES_TOP_P = 4,
    TAMIS_STATES_MIN_P = 8,
    TAMIS_STATES_REPETITION_PENALTY = 16,
    TAMIS_STATES_FREQUENCY_PENALTY = 32,
    TAMIS_STATES_PRESENCE_PENALTY = 64,
    TAMIS_STATES_REPEAT_LAST_N = 128
};

/* How a model's makers want it sampled. The settings are within the ranges of tamis_sampling, and one that
 * the file does not state has the value that turns it off. Pointers live as long as the vocabulary. */
typedef struct tamis_sampling_defaults {
    uint32_t struct_size;
    uint32_t stated; /* TAMIS_STATES_ bits */
    float temperature;
    int32_t top_k;
    float top_p;
    float min_p;
    float repetition_penalty;
    float frequency_penalty;
    float presence_penalty;
    int32_t repeat_last_n;            /* how many of the last tokens are penalised: 0 for none, -1 for all */
    const int32_t *suppressed_tokens; /* never to be drawn; ascending, distinct and in the vocabulary */
    int64_t suppressed_count;
    const char *ignored; /* the keys that are out of range or ask for a sampler that tamis lacks, or "" */
} tamis_sampling_defaults;

#define TAMIS_SAMPLING_DEFAULTS                                                                              \
    { sizeof(tamis_sampling_defaults), 0, 1.0F, 0, 1.0F, 0.0F, 1.0F, 0.0F, 0.0F, 0, NULL, 0, NULL }

/* Fills defaults, which starts as TAMIS_SAMPLING_DEFAULTS, from the file's general.sampling keys and its
 * suppressed tokens. The context is any, and only takes the error. */
TAMIS_API tamis_status tamis_vocabulary_sampling(tamis_context *context, const tamis_vocabulary *vocabulary,
                                                 tamis_sampling_defaults *defaults);

#ifdef __cplusplus
}
#endif

#endif
