// A limit on the tokens of a stretch between two markers, such as a model's reasoning. A matcher follows it
// beside its grammar, and once the limit is reached allows only the tokens that close the stretch.
#pragma once

#include <stdbool.h>
#include <stdint.h>

#include "tamis/vocabulary.h"

enum { MAX_CLOSING_TOKENS = 256 };

struct deadline {
    int64_t tokens;           // from the start of the text
    const char *open, *close; // constants, in which a control token stands as it is spelled
    bool starts_open;
    bool opens_anywhere; // and again once it has closed; else only after white space at the text's start
    int32_t closing[MAX_CLOSING_TOKENS];
    int32_t closing_count; // 0 if there is no deadline
};

struct deadline_state {
    enum { STRETCH_AWAITED, STRETCH_OPEN, STRETCH_CLOSING, STRETCH_OVER } stretch;
    int32_t matched;       // bytes of the next marker, or tokens of the closing
    int32_t missing_bytes; // of the last character
    int64_t tokens;
};

struct deadline_state deadline_start(const struct deadline *deadline);

// The only token that may come next, or -1.
int32_t deadline_forced_token(const struct deadline *deadline, struct deadline_state state);

struct deadline_state deadline_after(const struct deadline *deadline, const tamis_vocabulary *vocabulary,
                                     struct deadline_state state, int32_t token);
