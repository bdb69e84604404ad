// Some added tokens, such as Phi's, swallow the white space before or after them.
#pragma once

#include "text/tokenizer/vocabulary.h"

tamis_status stripping_load(struct error *error, const tamis_gguf *file, tamis_vocabulary *vocabulary);

// The bytes that the token swallows at the end of the text before it, and at the start of the text after it.
size_t stripped_before(const tamis_vocabulary *vocabulary, int32_t token, const char *text, size_t length);
size_t stripped_after(const tamis_vocabulary *vocabulary, int32_t token, const char *text, size_t length);
