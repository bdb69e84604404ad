// The inside of a vocabulary, and what each kind of tokenizer provides.
#pragma once

#include <stdbool.h>
#include <stdint.h>

#include "io/gguf.h"
#include "tamis/vocabulary.h"
#include "text/tokenizer/literals.h"
#include "text/tokenizer/sampling_defaults.h"
#include "text/tokenizer/splitter.h"
#include "text/tokenizer/token_index.h"

enum { BYTE_VALUES = UINT8_MAX + 1 };

struct byte_level {
    const struct pre_tokenizer *pre_tokenizer;
    bool whole_words; // see struct pre_tokenizer
    struct splitter splitter;
};

// Where a space is added, if any is. Metaspace's schemes add none before another.
enum prepend_scheme {
    PREPEND_AS_SENTENCEPIECE, // before each stretch of the text between literals
    PREPEND_ALWAYS,           // the same, by Metaspace
    PREPEND_FIRST,            // only at the text's start
};

struct sentencepiece {
    uint32_t *ranks; // of each token; a higher score is a lower rank
    int32_t unknown;
    bool add_space_prefix;
    enum prepend_scheme scheme;
    uint8_t neighbours[BYTE_VALUES][BYTE_VALUES / 8]; // a bit for each two bytes that meet within a token
};

struct tamis_vocabulary {
    const struct tokenizer_kind *kind;
    int32_t size;
    int32_t *types;                // enum token_type
    struct gguf_string *spellings; // as in the file
    struct gguf_string *texts;     // what each token adds to a text
    char *strings;                 // holds both
    bool *ends_text;
    uint8_t *strips; // see stripping.h
    struct token_index index;
    struct literals literals;
    int32_t byte_tokens[BYTE_VALUES]; // NO_TOKEN for a byte that has none
    int32_t bos, eos;
    int32_t unk, pad, sep; // or NO_TOKEN; a chat template may spell them
    bool add_bos, add_eos;
    int32_t *opening; // tokens that go before a text in place of BOS
    int64_t opening_count;
    char *chat_template, *tool_template; // or NULL; the second is for requests with tools
    struct sampling_defaults sampling;
    struct merge *merges; // see merges.h; NULL if tokens join by their scores
    size_t merge_mask;
    struct byte_level byte_level;
    struct sentencepiece sentencepiece;
    _Atomic(struct token_trie *) token_trie; // one block, which the first grammar builds
};

struct text_encoder;

struct tokenizer_kind {
    const char *name; // tokenizer.ggml.model
    // Reads what is particular to the kind, once the tokens are indexed, and sets its defaults.
    tamis_status (*load)(struct error *error, const tamis_gguf *file, tamis_vocabulary *vocabulary);
    int32_t (*byte_token)(const struct token_index *index, uint8_t byte);
    size_t (*read_spelling)(struct gguf_string spelling, char *text);
    // Writes a non-empty text as the normalized literals are spelled, in up to MAX_SPELLING_GROWTH times its
    // bytes.
    tamis_status (*normalize)(struct text_encoder *encoder, const char *text, size_t length, char *normal,
                              size_t *normal_length);
    // Emits the tokens of a non-empty text that holds no literal.
    tamis_status (*encode)(struct text_encoder *encoder, const char *text, size_t length);
};

extern const struct tokenizer_kind byte_level_kind, sentencepiece_kind, gemma4_kind;

// Loads the vocabulary of an open file. The caller destroys it, even after a failure.
tamis_status vocabulary_read(struct error *error, const tamis_gguf *file, tamis_vocabulary **vocabulary);

// Fails unless an array from the file has a value for each token.
tamis_status vocabulary_check_count(struct error *error, const tamis_vocabulary *vocabulary, const char *key,
                                    int64_t count);

// Reads the id under a key. An absent key leaves *token as it was.
tamis_status vocabulary_read_id(struct error *error, const tamis_gguf *file,
                                const tamis_vocabulary *vocabulary, const char *key, int32_t *token);

// The caller frees the ids, even if this fails. An absent key gives none.
tamis_status vocabulary_read_ids(struct error *error, const tamis_gguf *file,
                                 const tamis_vocabulary *vocabulary, const char *key, int64_t most,
                                 int32_t **ids, int64_t *count);

// Whether merging may make a token, which may be NO_TOKEN. It never makes a control token out of plain text.
static inline bool is_text_token(const tamis_vocabulary *vocabulary, int32_t token) {
    return token != NO_TOKEN &&
           (vocabulary->types[token] == TOKEN_NORMAL || vocabulary->types[token] == TOKEN_USER_DEFINED);
}
