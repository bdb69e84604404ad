// Drafts for tests. Random weights seldom repeat themselves, and timings would decide how many drafts run.
#pragma once

#include "models/support/answers.h"

// Rows and the draft model cost nothing, so every guess runs.
void engine_make_drafts_free(tamis_engine *engine);

// The same, and in place of n-grams a request guesses its answer's `foretold` tokens, if it has any.
void engine_consult_oracle(tamis_engine *engine);

// For an answer's `right_guesses`: they vary with the position, as does their number, which is often 0.
enum { VARIED_GUESSES = -1 };
