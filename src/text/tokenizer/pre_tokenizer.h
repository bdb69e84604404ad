// Byte-level BPE first cuts a text into pieces, which no merge crosses. A pre-tokenizer says how.
#pragma once

#include <stdbool.h>
#include <stddef.h>

#include "base/error.h"
#include "io/gguf.h"

struct piece_pattern {
    const char *published; // as tokenizer.json spells it
    const char *compiled;  // the same for PCRE2
};

struct pre_tokenizer {
    const char *const *names; // for tokenizer.ggml.pre; NULL follows the last
    const struct piece_pattern *pattern;
    bool single_digits;    // each digit is cut off before the pattern is applied
    bool whole_words;      // a piece that is a token is taken without merging
    bool whole_words_vary; // among the models of this name, so a file may say otherwise
    bool adds_bos;         // where the file does not say
    bool needs_nfc;        // the text is normalized first, which GGUF has no key for
};

// Fails, listing the supported names, on any other; the name's data is NULL if the file has none.
tamis_status pre_tokenizer_named(struct error *error, struct gguf_string name,
                                 const struct pre_tokenizer **pre_tokenizer);

// The same for the one that works this way. A NULL pattern is GPT-2's, which tokenizer.json leaves unsaid.
tamis_status pre_tokenizer_like(struct error *error, const char *pattern, bool single_digits,
                                bool whole_words, const struct pre_tokenizer **pre_tokenizer);
