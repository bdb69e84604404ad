// The tokens of a text. The caller frees the ids, even after a failure.
#pragma once

#include <tamis/tamis.h>

#include "input.h"

struct tokens {
    int32_t *ids;
    int64_t count;
};

// clang-format off
#define PARSE_SPECIAL_OPTION(destination) \
    {"--parse-special", NULL, "read text such as <|im_start|> as its control token", .flag = (destination)}
// clang-format on

// The result has room for one more id.
bool tokenize(tamis_context *context, const tamis_vocabulary *vocabulary, const struct text *text,
              uint32_t flags, struct tokens *tokens);

// The same, but it prints nothing. A failure's cause is in the context, unless the ids are NULL for lack of
// memory. A text of more than `most` tokens gives TAMIS_TOO_SMALL, without being tokenized to its end.
tamis_status tokenize_quietly(tamis_context *context, const tamis_vocabulary *vocabulary,
                              const struct text *text, uint32_t flags, int64_t most, struct tokens *tokens);

// Names on stderr the bytes of the text for which the vocabulary has no token.
bool warn_of_lost_bytes(tamis_context *context, const tamis_vocabulary *vocabulary, const struct text *text);
