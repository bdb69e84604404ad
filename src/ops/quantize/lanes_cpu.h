// Arithmetic on `lanes`, a vector of LANES floats that the including file defines.
#pragma once

#include <stdint.h>
#include <string.h>

#include "base/portable.h"

typedef int32_t lane_integers __attribute__((vector_size(sizeof(lanes))));

PORTABLE lanes splat(float value) {
    return value - (lanes){0};
}

PORTABLE lanes load_lanes(const float *floats) {
    lanes values;
    memcpy(&values, floats, sizeof values);
    return values;
}

PORTABLE void store_lanes(float *floats, lanes values) {
    memcpy(floats, &values, sizeof values);
}

PORTABLE lanes choose(lane_integers condition, lanes yes, lanes no) {
    return (lanes)((condition & (lane_integers)yes) | (~condition & (lane_integers)no));
}

PORTABLE lanes magnitude(lanes values) {
    return (lanes)((lane_integers)values & INT32_MAX);
}

// 0 for a value far below any scale that f16 holds.
PORTABLE lanes reciprocal(lanes values) {
    return choose(magnitude(values) > 0x1p-60F, 1 / values, splat(0));
}

// For magnitudes below 2^22: the sum has no bits left for a fraction.
PORTABLE lanes round_lanes(lanes values) {
    return values + 0x1.8p23F - 0x1.8p23F;
}
