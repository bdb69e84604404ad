// What block_strip_cpu.h needs of an instruction set, in portable C: the compiler's vectors of 16 bytes,
// which are SSE2's or NEON's. lanes_avx2.h says what each function does.
#pragma once

#include <stdbool.h>
#include <string.h>

#include "format/floats.h"

// Repeating an activation in every lane takes several instructions, so many rows share it.
enum { LANES = 4, TILE_VECTORS = 4 };

// Arrays of registers need constant indices. See cpu/avx2.h.
#ifndef __SANITIZE_ADDRESS__
#undef UNROLL
#define UNROLL _Pragma("GCC unroll 16")
#endif

// With their outer loops unrolled too, the kernels would take a megabyte.
#define UNROLL_FULLY _Pragma("GCC unroll 1")

#include "ops/matmul/cpu/lane_types_cpu.h"

typedef int16_t short_lanes __attribute__((vector_size(sizeof(word_lanes))));

PORTABLE void transpose_words(const uint8_t *first, int64_t stride, word_lanes words[4]) {
    word_lanes loaded[LANES];
    UNROLL
    for (int i = 0; i < LANES; i++)
        memcpy(&loaded[i], first + i * stride, sizeof *loaded);
    UNROLL
    for (int i = 0; i < LANES; i++)
        words[i] = (word_lanes){loaded[0][i], loaded[1][i], loaded[2][i], loaded[3][i]};
}

// As f16_to_float.
PORTABLE float_lanes halves_to_floats(word_lanes words) {
    const int_lanes magnitude = (int_lanes)words & 0x7fff, is_subnormal = magnitude < 0x0400;
    const int_lanes subnormal = (int_lanes)(to_floats(magnitude) * 0x1p-24F);
    const int_lanes normal =
        (magnitude << 13) + ((127 - 15) << 23) + ((magnitude >= 0x7c00) & (127 - 15) << 23);
    return (float_lanes)((int_lanes)((words & 0x8000) << 16) | (subnormal & is_subnormal) |
                         (normal & ~is_subnormal));
}

PORTABLE word_lanes repeat_bytes(word_lanes words, int index) {
    const word_lanes byte = words >> 8 * index & 0xff, two = byte | byte << 8;
    return two | two << 16;
}

PORTABLE word_lanes look_up(const int8_t table[16], word_lanes indices) {
    uint8_t bytes[sizeof indices];
    memcpy(bytes, &indices, sizeof bytes);
    for (size_t i = 0; i < sizeof bytes; i++)
        bytes[i] = (uint8_t)table[bytes[i]];
    memcpy(&indices, bytes, sizeof bytes);
    return indices;
}

PORTABLE float_lanes multiply_add(float_lanes a, float_lanes b, float_lanes c) {
    return a * b + c;
}

// Both operands are a step's even columns and its odd ones, in 16 bits, where the products are summed too.
enum { SIGNED_LIFT = 0, SUMS_IN_32_BITS = false };

struct step_weights {
    short_lanes even, odd;
};

struct step_input {
    short_lanes even, odd;
};

PORTABLE short_lanes even_bytes(word_lanes words) {
    return (short_lanes)(words << 8) >> 8;
}

PORTABLE struct step_weights prepare_weights(word_lanes integers, bool is_signed) {
    return (struct step_weights){is_signed ? even_bytes(integers) : (short_lanes)(integers & 0x00ff00ff),
                                 (short_lanes)integers >> 8};
}

PORTABLE struct step_input prepare_input(const int8_t *run, int64_t step) {
    const word_lanes integers = repeat_from(run + 4 * step);
    return (struct step_input){even_bytes(integers), (short_lanes)integers >> 8};
}

PORTABLE int_lanes add_step(int_lanes dots, struct step_weights weights, struct step_input input,
                            bool is_signed) {
    (void)is_signed;
    return (int_lanes)((short_lanes)dots + weights.even * input.even + weights.odd * input.odd);
}

PORTABLE int_lanes widen_dots(int_lanes dots) {
    return ((int_lanes)((word_lanes)dots << 16) >> 16) + (dots >> 16);
}
