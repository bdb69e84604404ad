// GGUF keys of our own, for what a tokenizer.json says and llama.cpp's keys cannot. Other readers pass over
// them.
#pragma once

// The ids that go before a text in place of BOS, such as GLM-4's [gMASK] and <sop>.
#define OPENING_TOKENS_KEY "tokenizer.tamis.opening_token_ids"
enum { MAX_OPENING_TOKENS = 8 };

// The ids of user-defined tokens that are looked for only once the text is normalized.
#define NORMALIZED_TOKENS_KEY "tokenizer.tamis.normalized_token_ids"

// Where Metaspace adds a space: "always", "first" or "never". Without it, SentencePiece's own rule holds.
#define PREPEND_SCHEME_KEY "tokenizer.tamis.prepend_scheme"

// The ids of added tokens that swallow the white space before them, and after them.
#define LSTRIP_TOKENS_KEY "tokenizer.tamis.lstrip_token_ids"
#define RSTRIP_TOKENS_KEY "tokenizer.tamis.rstrip_token_ids"

// Whether a piece that is a token is taken without merging, where that is not what its pre-tokenizer's name
// says.
#define WHOLE_WORDS_KEY "tokenizer.tamis.ignore_merges"
