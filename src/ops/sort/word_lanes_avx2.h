// What the sort does with a register of words. This is all that differs between AVX2 and AVX-512.
#pragma once

#include "cpu/wide.h"
#include "ops/sort/words_cpu.h"

enum { WORD_LANES = WIDE_LANES };
typedef wide_integers word_register;
typedef uint32_t word;
#define WORD_MIN 0
#define WORD_MAX UINT32_MAX

PORTABLE word_register least_words(word_register a, word_register b) {
    return WIDE(min_epu32)(a, b);
}

PORTABLE word_register repeated_word(word value) {
    return WIDE(set1_epi32)((int)value);
}

// Each 128 bits of the result hold that lane, from 0 to 3, of the same 128 bits of four registers.
PORTABLE word_register gather_lane(const word_register four[4], int lane) {
    const word_register a =
        lane < 2 ? WIDE(unpacklo_epi32)(four[0], four[1]) : WIDE(unpackhi_epi32)(four[0], four[1]);
    const word_register b =
        lane < 2 ? WIDE(unpacklo_epi32)(four[2], four[3]) : WIDE(unpackhi_epi32)(four[2], four[3]);
    return lane % 2 ? WIDE(unpackhi_epi64)(a, b) : WIDE(unpacklo_epi64)(a, b);
}

#ifdef __AVX512BW__

PORTABLE word_register load_words(const uint32_t *words) {
    return _mm512_loadu_si512(words);
}

PORTABLE void store_words(uint32_t *words, word_register lanes) {
    _mm512_storeu_si512(words, lanes);
}

PORTABLE word_register lane_numbers(void) {
    return _mm512_setr_epi32(0, 1, 2, 3, 4, 5, 6, 7, 8, 9, 10, 11, 12, 13, 14, 15);
}

// Lane l gets lane l ^ pattern.
PORTABLE word_register swap_lanes(word_register words, int pattern) {
    return pattern == 1   ? _mm512_shuffle_epi32(words, 0xb1)
           : pattern == 2 ? _mm512_shuffle_epi32(words, 0x4e)
           : pattern == 3 ? _mm512_shuffle_epi32(words, 0x1b)
           : pattern == 4 ? _mm512_shuffle_i32x4(words, words, 0xb1)
                          : _mm512_permutexvar_epi32(
                                _mm512_xor_si512(lane_numbers(), _mm512_set1_epi32(pattern)), words);
}

// In each lane, the one of a and b that `one` is not.
PORTABLE word_register other_words(word_register a, word_register b, word_register one) {
    return _mm512_ternarylogic_epi32(a, b, one, XOR_OF_THREE);
}

// An Intel core has one port for a minimum or maximum of this width, and two for logic.
PORTABLE word_register most_words(word_register a, word_register b) {
    return other_words(a, b, least_words(a, b));
}

// The most in lanes whose number has the bit, which is 1, 2, 4 or 8, and the least in the others.
PORTABLE word_register least_or_most(word_register a, word_register b, int bit) {
    return _mm512_mask_ternarylogic_epi32(least_words(a, b), (__mmask16)lanes_with(bit), a, b, XOR_OF_THREE);
}

// Lane l of four registers goes to the four words at l * stride.
PORTABLE void store_transposed(const word_register four[4], uint32_t *words, int stride) {
    UNROLL
    for (int lane = 0; lane < 4; lane++) {
        const word_register c = gather_lane(four, lane);
        _mm_storeu_si128((__m128i_u *)(words + lane * stride), _mm512_castsi512_si128(c));
        _mm_storeu_si128((__m128i_u *)(words + (lane + 4) * stride), _mm512_extracti32x4_epi32(c, 1));
        _mm_storeu_si128((__m128i_u *)(words + (lane + 8) * stride), _mm512_extracti32x4_epi32(c, 2));
        _mm_storeu_si128((__m128i_u *)(words + (lane + 12) * stride), _mm512_extracti32x4_epi32(c, 3));
    }
}

// Lanes past the end hold the largest word.
PORTABLE word_register load_padded(const uint32_t *words, int first, int count) {
    const __mmask16 present = _mm512_cmplt_epi32_mask(lane_numbers(), _mm512_set1_epi32(count - first));
    return _mm512_mask_loadu_epi32(_mm512_set1_epi32(-1), present, words + (first < count ? first : 0));
}

// High lanes are those not below the pivot. Compressing straight to memory would be very slow on Zen 4.
PORTABLE word_register put_high_lanes_last(word_register words, word_register pivot, int64_t *high_count) {
    const __mmask16 is_high = _mm512_cmpge_epu32_mask(words, pivot);
    *high_count = __builtin_popcountll(is_high);
    const word_register highs_last =
        swap_lanes(_mm512_mask_compress_epi32(words, is_high, words), WORD_LANES - 1);
    return _mm512_mask_compress_epi32(highs_last, _knot_mask16(is_high), words);
}

#else

PORTABLE word_register load_words(const uint32_t *words) {
    return load_256(words);
}

PORTABLE void store_words(uint32_t *words, word_register lanes) {
    _mm256_storeu_si256((__m256i_u *)words, lanes);
}

// The pattern is 1, 2, 3, 4 or 7.
PORTABLE word_register swap_lanes(word_register words, int pattern) {
    return pattern == 1   ? _mm256_shuffle_epi32(words, 0xb1)
           : pattern == 2 ? _mm256_shuffle_epi32(words, 0x4e)
           : pattern == 3 ? _mm256_shuffle_epi32(words, 0x1b)
           : pattern == 4 ? _mm256_permute4x64_epi64(words, 0x4e)
                          : _mm256_permutevar8x32_epi32(words, _mm256_setr_epi32(7, 6, 5, 4, 3, 2, 1, 0));
}

PORTABLE word_register other_words(word_register a, word_register b, word_register one) {
    return a ^ b ^ one;
}

PORTABLE word_register most_words(word_register a, word_register b) {
    return _mm256_max_epu32(a, b);
}

PORTABLE word_register least_or_most(word_register a, word_register b, int bit) {
    const word_register least = least_words(a, b), most = most_words(a, b);
    return bit == 1   ? _mm256_blend_epi32(least, most, 0xaa)
           : bit == 2 ? _mm256_blend_epi32(least, most, 0xcc)
                      : _mm256_blend_epi32(least, most, 0xf0);
}

PORTABLE void store_transposed(const word_register four[4], uint32_t *words, int stride) {
    UNROLL
    for (int lane = 0; lane < 4; lane++)
        _mm256_storeu2_m128i((__m128i_u *)(words + (lane + 4) * stride), (__m128i_u *)(words + lane * stride),
                             gather_lane(four, lane));
}

PORTABLE word_register load_padded(const uint32_t *words, int first, int count) {
    const __m256i places =
        _mm256_add_epi32(_mm256_setr_epi32(0, 1, 2, 3, 4, 5, 6, 7), _mm256_set1_epi32(first));
    const __m256i present = _mm256_cmpgt_epi32(_mm256_set1_epi32(count), places);
    return _mm256_or_si256(_mm256_maskload_epi32((const int *)words + (first < count ? first : 0), present),
                           _mm256_xor_si256(present, _mm256_set1_epi32(-1)));
}

PORTABLE word_register put_high_lanes_last(word_register words, word_register pivot, int64_t *high_count) {
    const __m256i is_high = _mm256_cmpeq_epi32(_mm256_max_epu32(words, pivot), words);
    const unsigned mask = (unsigned)_mm256_movemask_ps(_mm256_castsi256_ps(is_high));
    const __m256i order = _mm256_cvtepu8_epi32(_mm_loadl_epi64((const __m128i_u *)&lane_orders[mask]));
    *high_count = __builtin_popcountll(mask);
    return _mm256_permutevar8x32_epi32(words, order);
}

#endif
