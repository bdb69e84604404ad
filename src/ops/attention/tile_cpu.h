// The inner kernels of attention on the CPU: one head against a tile of cached positions.
#pragma once

#include <stdint.h>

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
};

extern const struct tile_kernels tile_kernels_avx2;
