// Guesses from the request itself: what followed the longest earlier match of its last tokens, or else what
// the model ranked first after its last token.
#pragma once

#include "engine/guesses.h"

enum {
    LOOKUP_LENGTH_KINDS = 7,
    LOOKUP_VOTE_KINDS = 3,
    LOOKUP_CHOICES = 2048, // more than the distinct tokens of most answers
};

// What one request has taught. It starts as zeros.
struct lookup {
    struct tally matches[LOOKUP_LENGTH_KINDS][LOOKUP_VOTE_KINDS], choice;
    struct first_choice {
        int32_t after; // the token plus 1, or 0
        int32_t token;
    } choices[LOOKUP_CHOICES];
};

static inline void lookup_remember(struct lookup *lookup, int32_t after, int32_t first_choice) {
    lookup->choices[after % LOOKUP_CHOICES] = (struct first_choice){after + 1, first_choice};
}

// Adds up to `most` to guesses that are empty. It also writes them after the request's tokens.
void lookup_guess(struct lookup *lookup, const struct request *request, int32_t most,
                  struct guesses *guesses);
