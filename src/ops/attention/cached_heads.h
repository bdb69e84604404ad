// How keys and values lie in a page. A layer's part has a plane for each key head, and then one for each
// value head. A plane has a row for each of the page's positions, and in a quantized cache then their scales.
//
// Quantized heads are cut into blocks of 32 elements with an f16 scale, as Q8_0 and Q4_0 weights are. An
// element stands for scale * integer, rounded to a half. Q8_0's integers are signed bytes. Q4_0's are stored
// plus 8, eight to a 32-bit word, the even ones in its lower half.
#pragma once

#include <math.h>
#include <stdbool.h>

#include "ops/segments.h"

enum cache_type { CACHE_F16, CACHE_Q8_0, CACHE_Q4_0 }; // each takes half of the one before
enum cached_part { CACHED_KEYS, CACHED_VALUES };

enum { CACHE_BLOCK = 32 };

// From some position on, up to the end of its page.
struct cached_heads {
    f16_element *rows, *scales;
    enum cache_type type;
};

PORTABLE int cache_row_halves(enum cache_type type, int size) {
    return size >> type;
}

PORTABLE int cache_row_scales(enum cache_type type, int size) {
    return type == CACHE_F16 ? 0 : size / CACHE_BLOCK;
}

PORTABLE int cache_plane_halves(enum cache_type type, int size) {
    return PAGE_POSITIONS * (cache_row_halves(type, size) + cache_row_scales(type, size));
}

PORTABLE struct cached_heads plane_rows(f16_element *plane, enum cache_type type, int size, int position) {
    const int row = (int)((unsigned)position % PAGE_POSITIONS);
    const int halves = row * cache_row_halves(type, size),
              scales = PAGE_POSITIONS * cache_row_halves(type, size) + row * cache_row_scales(type, size);
    f16_element *const first_row = plane + halves;
    const struct cached_heads heads = {first_row, plane + scales, type};
    return heads;
}

// Where in its word element i of eight lies.
PORTABLE int cache_nibble_shift(int i) {
    return i % 2 * 16 + i / 2 * 4;
}

// `extreme` is the block's element of the largest magnitude, the positive one in a tie, or NaN if any is.
PORTABLE f16_element cache_block_scale(enum cache_type type, float extreme) {
    return f16_from_float(type == CACHE_Q8_0 ? fabsf(extreme) / 127 : extreme / -8);
}

PORTABLE float cache_more_extreme(float first, float second) {
    const bool wins = fabsf(second) > fabsf(first) || (second > 0 && second == -first) || isnan(second);
    return wins ? second : first;
}

PORTABLE int cache_integer(enum cache_type type, float value, float scale) {
    const float lowest = type == CACHE_Q8_0 ? -127 : -8, highest = type == CACHE_Q8_0 ? 127 : 7;
    return scale != 0 ? (int)rintf(fminf(fmaxf(value / scale, lowest), highest)) : 0;
}

// Before they are quantized, keys go through a Hadamard transform of each block, and queries too, which
// leaves the scores alone. It spreads a large element over its block, so that the scale is not spent on that
// one.
#define HADAMARD_SCALE 0.17677669529663687F // 1 / sqrt(CACHE_BLOCK)
