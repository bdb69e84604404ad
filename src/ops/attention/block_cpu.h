// Attention on the CPU for a block of queries that share keys and values, a query to a lane.
#pragma once

#include "cpu/outer.h"
#include "ops/attention/attention.h"
#include "ops/attention/tile_cpu.h"

enum { BLOCK_QUERIES = OUTER_LANES };

// The queries of a key head are numbered by token, then by head. This takes up to BLOCK_QUERIES of them,
// rotated and scaled, from the step's output, and puts their results in their place.
void attend_block(const struct tile_kernels *kernels, const struct attention *step, int64_t kv_head,
                  int64_t first_query);

static inline int64_t token_position(const struct attention *step, int64_t token) {
    return *step->position - (step->tokens - 1 - token);
}

static inline int64_t cache_offset(const struct attention *step, int64_t kv_head, int64_t position) {
    return (kv_head * step->capacity + position) * attention_cached_size(step->head_size);
}

static inline float *head_output(const struct attention *step, int64_t token, int64_t head) {
    return step->output + (token * step->heads + head) * step->head_size;
}
