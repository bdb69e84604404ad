// The inner kernels of attention on the CPU: one query, or a block of them, against a tile of cached
// positions.
#pragma once

#include <stdint.h>

#include "cpu/outer.h"
#include "format/floats.h"

// Enough positions to make rescaling the sums, once a tile, cheap.
enum { TILE_POSITIONS = 128 };

// `size` is a head's cached size, and `count` at most TILE_POSITIONS, which is the length of `scores`.
struct tile_kernels {
    // scores[p] = query . keys[p]
    void (*score)(const float *query, const f16_element *keys, int64_t count, int64_t size, float *scores);
    // scores[p] = exp(scores[p] - maximum). Returns their sum.
    float (*exponentiate)(float *scores, int64_t count, float maximum);
    // sums += weights[p] * values[p], for every p
    void (*accumulate)(const float *weights, const f16_element *values, int64_t count, int64_t size,
                       float *sums);

    // The rest are for a block, which has a query in each lane.
    void (*widen)(const f16_element *cached, int64_t elements, float *floats); // of whole heads
    outer_function *add_outer;
    // Raises the maximums to cover the scores, and shrinks the totals and `size` sums to match. Then
    // scores[p] = exp(scores[p] - maximums), which are added to the totals.
    void (*weigh)(struct lanes *scores, int64_t count, struct lanes *maximums, struct lanes *totals,
                  struct lanes *sums, int64_t size);
};

extern const struct tile_kernels tile_kernels_portable;
extern const struct tile_kernels tile_kernels_avx2;
