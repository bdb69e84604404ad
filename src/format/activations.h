// How activations are rounded to signed bytes before they meet block weights, on both back ends.
#pragma once

#include <stdint.h>

#include "format/floats.h"

// Activations that share a scale.
enum { ACTIVATION_RUN = 32 };

// Magnitudes compare as integers, which puts a NaN on top, where fmaxf would drop it.
PORTABLE uint32_t magnitude_bits(float value) {
    return float_to_bits(value) & 0x7fffffff;
}

// What an integer of 1 stands for. It is not finite if the run is not, and so neither is the product.
PORTABLE float activation_scale(uint32_t largest_magnitude) {
    return float_from_bits(largest_magnitude) * (1.0F / 127);
}

// What to multiply by before rounding to the nearest. A run so small that this would overflow becomes zeros.
PORTABLE float activation_multiplier(uint32_t largest_magnitude) {
    const float largest = float_from_bits(largest_magnitude);
    return largest > 0x1p-120F ? 127 / largest : 0;
}
