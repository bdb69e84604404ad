// A ranked list of merges, as a hash table by pair of tokens.
#pragma once

#include "text/tokenizer/encoder.h"

// Reads tokenizer.ggml.merges into the vocabulary, whose tokens are indexed.
tamis_status merges_load(struct error *error, const tamis_gguf *file, tamis_vocabulary *vocabulary);

// For merger_run, with a text_encoder as the user.
struct join join_by_merges(const void *user, const struct symbol *left, const struct symbol *right);
