// The step that ends a token's pass: the largest logit, the lowest id among equals, becomes the next token.
#pragma once

#include <stddef.h>
#include <stdint.h>

#include "base/context.h"
#include "base/portable.h"
#include "cuda/launch.h"
#include "format/floats.h"

enum {
    GREEDY_REPORTS = 4, // more than the passes that are ever queued at once
    GREEDY_NAN = -1,    // reported in place of an id if a logit is NaN; the next token is then still in range
};

struct greedy {
    const float *logits;
    int32_t count;
    int32_t *tokens;         // the choice is written at *position + 1
    const int32_t *position; // of the token that the logits follow
    int32_t *reports;        // [GREEDY_REPORTS] that the host can read; written at *position modulo that
};

// The largest key wins. -0 equals +0, and a NaN beats everything.
PORTABLE uint64_t greedy_key(float logit, int32_t id) {
    const uint32_t bits = float_to_bits(logit + 0.0F);
    const uint32_t ordered = logit != logit ? UINT32_MAX : bits ^ (bits >> 31 ? UINT32_MAX : 1U << 31);
    return (uint64_t)ordered << 32 | ~(uint32_t)id;
}

PORTABLE void greedy_publish(const struct greedy *step, int32_t position, uint64_t key) {
    const int32_t id = (int32_t) ~(uint32_t)key;
    step->tokens[position + 1] = id;
    step->reports[position % GREEDY_REPORTS] = key >> 32 == UINT32_MAX ? GREEDY_NAN : id;
}

void greedy_cpu(const struct greedy *step);

// Zeroed before its first use.
struct greedy_scratch {
    unsigned long long best;
    unsigned arrivals;
};

// Queues the step on a stream of the context's device, which must be current.
tamis_status greedy_gpu(tamis_context *context, void *stream, const struct greedy *step,
                        struct greedy_scratch *scratch);

enum { GREEDY_THREADS = 512 };

C_LINKAGE int greedy_launch(const struct launch *launch, void *stream, const struct greedy *step,
                            struct greedy_scratch *scratch);
