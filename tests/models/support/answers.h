// Short ways to run an engine in a test. Each fails the test on an error.
#pragma once

#include "models/support/runs.h"

enum { ANSWER_TOKENS = 700, ANSWER_TOP = 3 };

// What a request's events said. It starts as zeros.
struct answer {
    int64_t id;
    int64_t count;
    int32_t tokens[ANSWER_TOKENS];
    float logprobs[ANSWER_TOKENS];
    int32_t top_tokens[ANSWER_TOKENS][ANSWER_TOP];
    float top_logprobs[ANSWER_TOKENS][ANSWER_TOP];
    char text[4 * ANSWER_TOKENS];
    char error[256];
    bool cancelled;
    tamis_event last; // whose pointers are stale
    // For oracle.h: the answer to guess, and how many guesses of a pass come before a wrong one.
    const struct answer *foretold;
    int32_t right_guesses;
};

// On the CPU, with `as_gpu`, it follows a GPU's rules. It has no drafts unless a source is named, so its
// passes do not depend on timing.
tamis_engine *engine_open(const struct run *model, tamis_engine_options options, bool as_gpu);
tamis_engine_info engine_info(const tamis_engine *engine);

// The answer, which it clears, will get the request's events.
void answer_submit(tamis_engine *engine, tamis_request request, struct answer *answer);

// Adds the last step's events to their answers, and checks what every event promises.
void answers_receive(tamis_engine *engine);
void answers_step(tamis_engine *engine);
void answers_finish(tamis_engine *engine);

// Submits one request, and finishes all. The caller frees the result.
struct answer *answer_of(tamis_engine *engine, tamis_request request);

// Bit for bit. One that was cancelled need only start as the expected one does.
void assert_same_answer(const struct answer *expected, const struct answer *actual);
