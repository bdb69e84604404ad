// Matches markers and values in a model's output so far.
//
// A scanner is starved once any attempt has looked past the end while more may come. Its caller then ignores
// the result and tries again later, so no result depends on where the tokens fall.
#pragma once

#include "text/calls/buffer.h"
#include "text/tokenizer/vocabulary.h"

enum ending {
    MORE_MAY_COME,
    ENDED_BY_MODEL, // so the tags that would close a call may be missing
    CUT_SHORT
};

struct scanner {
    const tamis_vocabulary *vocabulary; // NULL for a template's text, where control tokens are only spelled
    const char *at, *end;
    enum ending ending;
    bool is_starved;
};

static inline bool is_white_space(int byte) {
    return byte == ' ' || (byte >= '\t' && byte <= '\r');
}

// The next byte, or -1.
static inline int scan_peek(struct scanner *scanner) {
    if (scanner->at < scanner->end)
        return (uint8_t)*scanner->at;
    scanner->is_starved |= scanner->ending == MORE_MAY_COME;
    return -1;
}

// The control token that a pattern starts with, or NULL.
const struct literal *control_token_at(const tamis_vocabulary *vocabulary, const char *pattern, size_t bytes);

// Passes one byte, or a whole control token. There must be one.
void scan_step(struct scanner *scanner);

void scan_spaces(struct scanner *scanner);

// A pattern's bytes with no placeholder. After a failure the position is anywhere.
bool scan_literal(struct scanner *scanner, const char *pattern, size_t bytes);

// A pattern with only %s and %h, or NULL, which never matches. A failure leaves the position alone.
bool scan_marker(struct scanner *scanner, const char *pattern);

// Passes what comes before the first literal of a pattern, within one short line.
void scan_header(struct scanner *scanner, const char *pattern);

// Passes a value, and adds it as JSON, which may still be malformed. Models also write Python's literals, raw
// line feeds in strings, names without quotes, and strings between two of `quote`, unless that is NULL.
bool scan_value(struct scanner *scanner, const char *quote, struct buffer *json);
