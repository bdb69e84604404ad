// Vectors with a row of a matrix in each of their LANES lanes, which the includer defines. They are the
// compiler's own, so that C's operators apply and one description of a format serves every instruction set.
#pragma once

#include <stdint.h>
#include <string.h>

#include "base/portable.h"

typedef uint32_t word_lanes __attribute__((vector_size(4 * LANES)));
typedef int32_t int_lanes __attribute__((vector_size(4 * LANES)));
typedef float float_lanes __attribute__((vector_size(4 * LANES)));
typedef uint8_t byte_lanes __attribute__((vector_size(4 * LANES))); // four to a row

PORTABLE float_lanes to_floats(int_lanes integers) {
    return __builtin_convertvector(integers, float_lanes);
}

PORTABLE word_lanes repeat_word(uint32_t word) {
    return (word_lanes){0} + word;
}

PORTABLE word_lanes repeat_from(const void *source) {
    uint32_t word;
    memcpy(&word, source, sizeof word);
    return repeat_word(word);
}
