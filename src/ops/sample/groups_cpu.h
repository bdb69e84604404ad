// The loops of the CPU sampler that each instruction set has its own code for, with the same bits from all.
// Most work on one group of neighbouring logits, in which bit i of `marks` stands for logit i.
#pragma once

#include <stdint.h>

#include "ops/sample/rules.h"

enum { GROUP_TOKENS = 64 };
#define ALL_MARKS UINT64_MAX

// A logit's place in the order, without its id: lower is better.
PORTABLE uint32_t level_of(float logit) {
    return (uint32_t)(rank_key(logit, 0) >> 32);
}

PORTABLE float logit_of_level(uint32_t level) {
    return logit_of_key((uint64_t)level << 32);
}

struct group_loops {
    // From any number of F32, F16 or BF16 elements.
    void (*widen)(tamis_type type, const void *elements, int32_t count, float *logits);
    // Makes -inf of the logits that are not marked.
    void (*mask)(float *group, uint64_t marks);
    // The largest logit of each of several groups, and of them all; the latter is NaN if any logit is.
    float (*maxima)(const float *groups, int32_t count, float *maxima);
    // Marks the logits of this level and better.
    uint64_t (*marks)(const float *group, uint32_t level);
    // These two write 0 for a logit that is not marked. The first returns the sum.
    uint64_t (*weights)(const float *group, uint64_t marks, struct weighing weighing, uint32_t *weights);
    void (*probabilities)(const float *group, uint64_t marks, struct weighing weighing, uint64_t total,
                          float *probabilities);
};

extern const struct group_loops group_loops_portable, group_loops_avx2;
