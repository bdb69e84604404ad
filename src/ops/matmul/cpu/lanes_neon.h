// What block_strip_cpu.h needs of an instruction set, in NEON. lanes_avx2.h says what each function does.
#pragma once

#include "cpu/neon.h"

// A run of two vectors of rows takes half of the 32 registers.
enum { LANES = FLOAT_LANES, TILE_VECTORS = 2 };

#ifdef __SANITIZE_ADDRESS__
#define UNROLL_FULLY
#else
#define UNROLL_FULLY _Pragma("GCC unroll 17")
#endif

#include "ops/matmul/cpu/lane_types_cpu.h"

PORTABLE void transpose_words(const uint8_t *first, int64_t stride, word_lanes words[4]) {
    uint64x2_t pairs[4];
    UNROLL
    for (int i = 0; i < 4; i += 2) {
        const uint32x4_t even = (uint32x4_t)vld1q_u8(first + i * stride),
                         odd = (uint32x4_t)vld1q_u8(first + (i + 1) * stride);
        pairs[i] = (uint64x2_t)vtrn1q_u32(even, odd);
        pairs[i + 1] = (uint64x2_t)vtrn2q_u32(even, odd);
    }
    UNROLL
    for (int i = 0; i < 2; i++) {
        words[i] = (word_lanes)vtrn1q_u64(pairs[i], pairs[i + 2]);
        words[i + 2] = (word_lanes)vtrn2q_u64(pairs[i], pairs[i + 2]);
    }
}

PORTABLE float_lanes halves_to_floats(word_lanes words) {
    return (float_lanes)vcvt_f32_f16(vreinterpret_f16_u16(vmovn_u32((uint32x4_t)words)));
}

PORTABLE word_lanes repeat_bytes(word_lanes words, int index) {
    const word_lanes choices = ((word_lanes){0, 4, 8, 12} + (uint32_t)index) * 0x01010101;
    return (word_lanes)vqtbl1q_u8((uint8x16_t)words, (uint8x16_t)choices);
}

PORTABLE word_lanes look_up(const int8_t table[16], word_lanes indices) {
    return (word_lanes)vqtbl1q_s8(vld1q_s8(table), (uint8x16_t)indices);
}

PORTABLE float_lanes multiply_add(float_lanes a, float_lanes b, float_lanes c) {
    return (float_lanes)vfmaq_f32((float32x4_t)c, (float32x4_t)a, (float32x4_t)b);
}

// SDOT takes signed bytes on both sides, which every format's integers fit.
enum { SIGNED_LIFT = 0, SUMS_IN_32_BITS = true };

struct step_weights {
    int8x16_t bytes;
};

// SDOT repeats a word of its operand by itself, so one load serves four steps.
struct step_input {
    int8x16_t bytes;
    int word; // a constant
};

PORTABLE struct step_weights prepare_weights(word_lanes integers, bool is_signed) {
    (void)is_signed;
    return (struct step_weights){(int8x16_t)integers};
}

PORTABLE struct step_input prepare_input(const int8_t *run, int64_t step) {
    return (struct step_input){vld1q_s8(run + step / 4 * 16), (int)step % 4};
}

PORTABLE int_lanes add_step(int_lanes dots, struct step_weights weights, struct step_input input,
                            bool is_signed) {
    (void)is_signed;
#define ADD_WORD(word) (int_lanes) vdotq_laneq_s32((int32x4_t)dots, weights.bytes, input.bytes, word)
    return input.word == 0   ? ADD_WORD(0)
           : input.word == 1 ? ADD_WORD(1)
           : input.word == 2 ? ADD_WORD(2)
                             : ADD_WORD(3);
#undef ADD_WORD
}

// The sums are as wide as their lanes already.
PORTABLE int_lanes widen_dots(int_lanes dots) {
    return dots;
}
