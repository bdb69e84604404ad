// word_lanes_avx2.h for words of 64 bits. They are signed, since AVX2 compares no others.
#pragma once

#include "cpu/wide.h"
#include "ops/sort/words_cpu.h"

enum { WORD_LANES = WIDE_LANES / 2 };
typedef wide_integers word_register;
typedef int64_t word;
#define WORD_MIN INT64_MIN
#define WORD_MAX INT64_MAX

#ifdef __AVX512BW__

PORTABLE word_register least_words(word_register a, word_register b) {
    return _mm512_min_epi64(a, b);
}

PORTABLE word_register other_words(word_register a, word_register b, word_register one) {
    return _mm512_ternarylogic_epi64(a, b, one, XOR_OF_THREE);
}

PORTABLE word_register most_words(word_register a, word_register b) {
    return other_words(a, b, least_words(a, b));
}

PORTABLE word_register repeated_word(word value) {
    return _mm512_set1_epi64(value);
}

PORTABLE word_register load_words(const word *words) {
    return _mm512_loadu_si512(words);
}

PORTABLE void store_words(word *words, word_register lanes) {
    _mm512_storeu_si512(words, lanes);
}

// The pattern is 1, 2, 3, 4 or 7.
PORTABLE word_register swap_lanes(word_register words, int pattern) {
    return pattern == 1   ? _mm512_shuffle_epi32(words, 0x4e)
           : pattern == 2 ? _mm512_permutex_epi64(words, 0x4e)
           : pattern == 3 ? _mm512_permutex_epi64(words, 0x1b)
           : pattern == 4 ? _mm512_shuffle_i64x2(words, words, 0x4e)
                          : _mm512_permutexvar_epi64(_mm512_setr_epi64(7, 6, 5, 4, 3, 2, 1, 0), words);
}

PORTABLE word_register least_or_most(word_register a, word_register b, int bit) {
    return _mm512_mask_ternarylogic_epi64(least_words(a, b), (__mmask8)lanes_with(bit), a, b, XOR_OF_THREE);
}

PORTABLE void store_transposed(const word_register four[4], word *words, int stride) {
    UNROLL
    for (int odd = 0; odd < 2; odd++) {
        const word_register a =
            odd ? _mm512_unpackhi_epi64(four[0], four[1]) : _mm512_unpacklo_epi64(four[0], four[1]);
        const word_register b =
            odd ? _mm512_unpackhi_epi64(four[2], four[3]) : _mm512_unpacklo_epi64(four[2], four[3]);
        UNROLL
        for (int i = 0; i < WORD_LANES; i += 4) {
            const word_register both = _mm512_permutex2var_epi64(
                a, _mm512_setr_epi64(i, i + 1, i + 8, i + 9, i + 2, i + 3, i + 10, i + 11), b);
            _mm256_storeu_si256((__m256i_u *)(words + (i + odd) * stride), _mm512_castsi512_si256(both));
            _mm256_storeu_si256((__m256i_u *)(words + (i + odd + 2) * stride),
                                _mm512_extracti64x4_epi64(both, 1));
        }
    }
}

PORTABLE word_register load_padded(const word *words, int first, int count) {
    const __mmask8 present =
        _mm512_cmplt_epi64_mask(_mm512_setr_epi64(0, 1, 2, 3, 4, 5, 6, 7), _mm512_set1_epi64(count - first));
    return _mm512_mask_loadu_epi64(repeated_word(WORD_MAX), present, words + (first < count ? first : 0));
}

PORTABLE word_register put_high_lanes_last(word_register words, word_register pivot, int64_t *high_count) {
    const __mmask8 is_high = _mm512_cmpge_epi64_mask(words, pivot);
    *high_count = __builtin_popcountll(is_high);
    return _mm512_permutexvar_epi64(
        _mm512_cvtepu8_epi64(_mm_loadl_epi64((const __m128i_u *)&lane_orders[is_high])), words);
}

#else

// Where `first` exceeds `second`, the lane comes from `b`.
PORTABLE word_register choose_words(word_register first, word_register second, word_register a,
                                    word_register b) {
    return _mm256_castpd_si256(_mm256_blendv_pd(_mm256_castsi256_pd(a), _mm256_castsi256_pd(b),
                                                _mm256_castsi256_pd(_mm256_cmpgt_epi64(first, second))));
}

PORTABLE word_register least_words(word_register a, word_register b) {
    return choose_words(a, b, a, b);
}

PORTABLE word_register most_words(word_register a, word_register b) {
    return choose_words(a, b, b, a);
}

PORTABLE word_register repeated_word(word value) {
    return _mm256_set1_epi64x(value);
}

PORTABLE word_register load_words(const word *words) {
    return load_256(words);
}

PORTABLE void store_words(word *words, word_register lanes) {
    _mm256_storeu_si256((__m256i_u *)words, lanes);
}

// The pattern is 1, 2 or 3.
PORTABLE word_register swap_lanes(word_register words, int pattern) {
    return pattern == 1   ? _mm256_shuffle_epi32(words, 0x4e)
           : pattern == 2 ? _mm256_permute4x64_epi64(words, 0x4e)
                          : _mm256_permute4x64_epi64(words, 0x1b);
}

PORTABLE word_register other_words(word_register a, word_register b, word_register one) {
    return a ^ b ^ one;
}

PORTABLE word_register least_or_most(word_register a, word_register b, int bit) {
    const word_register least = least_words(a, b), most = most_words(a, b);
    return bit == 1 ? _mm256_blend_epi32(least, most, 0xcc) : _mm256_blend_epi32(least, most, 0xf0);
}

PORTABLE void store_transposed(const word_register four[4], word *words, int stride) {
    UNROLL
    for (int odd = 0; odd < 2; odd++) {
        UNROLL
        for (int r = 0; r < 4; r += 2)
            _mm256_storeu2_m128i((__m128i_u *)(words + (odd + 2) * stride + r),
                                 (__m128i_u *)(words + odd * stride + r),
                                 odd ? _mm256_unpackhi_epi64(four[r], four[r + 1])
                                     : _mm256_unpacklo_epi64(four[r], four[r + 1]));
    }
}

PORTABLE word_register load_padded(const word *words, int first, int count) {
    const __m256i present =
        _mm256_cmpgt_epi64(_mm256_set1_epi64x(count - first), _mm256_setr_epi64x(0, 1, 2, 3));
    return _mm256_or_si256(
        _mm256_maskload_epi64((const long long *)words + (first < count ? first : 0), present),
        _mm256_andnot_si256(present, repeated_word(WORD_MAX)));
}

// Each word is two lanes of the table, whose high lanes go last in reverse, so each pair of those is swapped
// back.
PORTABLE word_register put_high_lanes_last(word_register words, word_register pivot, int64_t *high_count) {
    const unsigned mask =
        0xff & ~(unsigned)_mm256_movemask_ps(_mm256_castsi256_ps(_mm256_cmpgt_epi64(pivot, words)));
    const __m256i order = _mm256_cvtepu8_epi32(_mm_loadl_epi64((const __m128i_u *)&lane_orders[mask]));
    *high_count = __builtin_popcountll(mask) / 2;
    return _mm256_permutevar8x32_epi32(
        words, _mm256_or_si256(_mm256_and_si256(order, _mm256_set1_epi32(6)), _mm256_set1_epi64x(1LL << 32)));
}

#endif
