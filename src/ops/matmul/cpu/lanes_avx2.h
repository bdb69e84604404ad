// What block_strip_cpu.h needs of an instruction set, in AVX2 or in AVX-512 VNNI. Their sums are the same
// integers.
#pragma once

#include <string.h>

#include "ops/matmul/cpu/dots_avx2.h"

// Two vectors of rows share each repeated activation. With AVX2 some of their weights then wait on the stack,
// which costs less than repeating it again.
enum { LANES = WIDE_LANES, TILE_VECTORS = 2 };

// For the loops over a group, so that shifts and offsets are constants.
#ifdef __SANITIZE_ADDRESS__
#define UNROLL_FULLY
#else
#define UNROLL_FULLY _Pragma("GCC unroll 17")
#endif

#include "ops/matmul/cpu/lane_types_cpu.h"

// Sixteen bytes from every fourth row.
PORTABLE wide_integers load_quarters(const uint8_t *first, int64_t stride) {
#ifdef __AVX512VNNI__
    __m512i quarters = _mm512_castsi256_si512(load_halves(first, first + 4 * stride));
    quarters = _mm512_inserti32x4(quarters, load_128(first + 8 * stride), 2);
    return _mm512_inserti32x4(quarters, load_128(first + 12 * stride), 3);
#else
    return load_halves(first, first + 4 * stride);
#endif
}

// words[i] is word i of each row, which is `stride` after the last.
PORTABLE void transpose_words(const uint8_t *first, int64_t stride, word_lanes words[4]) {
    wide_integers pairs[4];
    UNROLL
    for (int i = 0; i < 4; i += 2) {
        const wide_integers even = load_quarters(first + i * stride, stride),
                            odd = load_quarters(first + (i + 1) * stride, stride);
        pairs[i] = WIDE(unpacklo_epi32)(even, odd);
        pairs[i + 1] = WIDE(unpackhi_epi32)(even, odd);
    }
    UNROLL
    for (int i = 0; i < 2; i++) {
        words[2 * i] = (word_lanes)WIDE(unpacklo_epi64)(pairs[i], pairs[i + 2]);
        words[2 * i + 1] = (word_lanes)WIDE(unpackhi_epi64)(pairs[i], pairs[i + 2]);
    }
}

// Of the f16 in each word's low half.
PORTABLE float_lanes halves_to_floats(word_lanes words) {
#ifdef __AVX512VNNI__
    return _mm512_cvtph_ps(_mm512_cvtepi32_epi16((__m512i)words));
#else
    const __m256i low = (__m256i)(words & 0xffff);
    return _mm256_cvtph_ps(_mm_packus_epi32(_mm256_castsi256_si128(low), _mm256_extracti128_si256(low, 1)));
#endif
}

PORTABLE wide_integers in_every_quarter(__m128i bytes) {
#ifdef __AVX512VNNI__
    return _mm512_broadcast_i32x4(bytes);
#else
    return _mm256_broadcastsi128_si256(bytes);
#endif
}

// One byte of each word, four times.
PORTABLE word_lanes repeat_bytes(word_lanes words, int index) {
    const int first = 0x01010101 * index, next = 0x04040404;
    const __m128i choices = _mm_setr_epi32(first, first + next, first + 2 * next, first + 3 * next);
    return (word_lanes)WIDE(shuffle_epi8)((wide_integers)words, in_every_quarter(choices));
}

// Each byte is an index.
PORTABLE word_lanes look_up(const int8_t table[16], word_lanes indices) {
    return (word_lanes)WIDE(shuffle_epi8)(in_every_quarter(load_128(table)), (wide_integers)indices);
}

PORTABLE float_lanes multiply_add(float_lanes a, float_lanes b, float_lanes c) {
    return WIDE(fmadd_ps)(a, b, c);
}

enum { SUMS_IN_32_BITS = HAS_VNNI };

// A step is four columns.
struct step_weights {
    wide_integers unsigned_bytes, signs;
};

struct step_input {
    wide_integers bytes;
};

PORTABLE struct step_weights prepare_weights(word_lanes integers, bool is_signed) {
    const wide_integers bytes = (wide_integers)integers;
    return (struct step_weights){!is_signed ? bytes
                                 : HAS_VNNI ? (wide_integers)(integers ^ 0x80808080)
                                            : WIDE(abs_epi8)(bytes),
                                 bytes};
}

PORTABLE struct step_input prepare_input(const int8_t *run, int64_t step) {
    return (struct step_input){(wide_integers)repeat_from(run + 4 * step)};
}

PORTABLE int_lanes add_step(int_lanes dots, struct step_weights weights, struct step_input input,
                            bool is_signed) {
#ifdef __AVX512VNNI__
    (void)is_signed;
    return (int_lanes)_mm512_dpbusd_epi32((__m512i)dots, weights.unsigned_bytes, input.bytes);
#else
    const __m256i activations = is_signed ? _mm256_sign_epi8(input.bytes, weights.signs) : input.bytes;
    __m256i sums = _mm256_add_epi16((__m256i)dots, _mm256_maddubs_epi16(weights.unsigned_bytes, activations));
    KEEP_IN_REGISTER(sums);
    return (int_lanes)sums;
#endif
}

// Sums of 16 bits become one a lane.
PORTABLE int_lanes widen_dots(int_lanes dots) {
    return (int_lanes)WIDE(madd_epi16)((wide_integers)dots, WIDE(set1_epi16)(1));
}
