// How an attention step is laid over a GPU: a block for each head and each split of the cache.
#pragma once

#include "base/portable.h"
#include "cuda/launch.h"
#include "ops/attention/attention.h"

enum {
    ATTENTION_THREADS = 512,
    // Combining splits costs about as much as one block spends on this many positions.
    ATTENTION_MIN_SPLIT = 256,
};

// What a block has seen of the softmax: its largest score, and the sums of weights and weighted values.
struct attention_part {
    float largest, total;
    float values[ATTENTION_MAX_HEAD_SIZE];
};

struct attention_plan {
    struct launch launch;
    struct attention step;
    int max_splits;
    int position_lanes;           // that share a cached key or value, 8 elements each; a power of two
    float score_scale;            // for a softmax in powers of two
    unsigned *arrivals;           // [heads]
    struct attention_part *parts; // [heads][splits]
};

C_LINKAGE int attention_launch(const struct attention_plan *plan, void *stream);
