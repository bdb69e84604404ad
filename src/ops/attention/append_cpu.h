// The first stage of attention on the CPU.
#pragma once

#include "ops/attention/attention.h"
#include "ops/attention/tile_cpu.h"

// The row's key and value join the cache, and its queries, rotated, wait in the output. Of latent
// queries only the rotary parts do.
void attention_append_row(const struct attention *step, const struct tile_kernels *kernels, int64_t row);

// Writes the head_size elements of a query that was prepared so, scaled.
void attention_take_query(const struct attention *step, int64_t row, int64_t head, int position,
                          float *query);

static inline const float *attention_input(const struct attention *step, int64_t row, int64_t head) {
    return step->qkv + row * attention_input_floats(step) + head * attention_value_size(step);
}

static inline float *attention_output(const struct attention *step, int64_t row, int64_t head) {
    return step->output + (row * step->heads + head) * attention_value_size(step);
}
