// The natural logarithm of the probability that each row of logits gives one token. A row with a NaN or
// +inf, or with nothing but -inf, gives NaN.
#pragma once

#include <stdint.h>

#include "base/context.h"
#include "base/portable.h"
#include "cuda/launch.h"

struct score {
    const float *logits;   // [rows][vocabulary]
    const int32_t *tokens; // [rows], each within the vocabulary
    float *logprobs;       // [rows]
    int32_t rows;          // at least 1
    int32_t vocabulary;
};

// The result does not depend on the number of threads.
void score_cpu(const struct cpu_settings *cpu, const struct score *step);

// Queues the step on a stream of the context's device, which must be current.
tamis_status score_gpu(tamis_context *context, void *stream, const struct score *step);

// A block has a row, and needs all the loads in flight that it can have.
enum { SCORE_THREADS = 1024 };

C_LINKAGE int score_launch(const struct launch *launch, void *stream, const struct score *step);
