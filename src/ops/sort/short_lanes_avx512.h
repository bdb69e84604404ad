// word_lanes_avx2.h for words of 16 bits, and for AVX-512 only.
#pragma once

#include "cpu/wide.h"
#include "ops/sort/words_cpu.h"

enum { WORD_LANES = 32 };
typedef __m512i word_register;
typedef uint16_t word;
#define WORD_MIN 0
#define WORD_MAX UINT16_MAX

PORTABLE word_register least_words(word_register a, word_register b) {
    return _mm512_min_epu16(a, b);
}

PORTABLE word_register other_words(word_register a, word_register b, word_register one) {
    return _mm512_ternarylogic_epi32(a, b, one, XOR_OF_THREE);
}

PORTABLE word_register most_words(word_register a, word_register b) {
    return other_words(a, b, least_words(a, b));
}

PORTABLE word_register least_or_most(word_register a, word_register b, int bit) {
    return bit == 1 ? _mm512_mask_max_epu16(least_words(a, b), lanes_with(1), a, b)
                    : _mm512_mask_ternarylogic_epi32(least_words(a, b), (__mmask16)lanes_with(bit / 2), a, b,
                                                     XOR_OF_THREE);
}

PORTABLE word_register repeated_word(word value) {
    return _mm512_set1_epi16((short)value);
}

PORTABLE word_register load_words(const word *words) {
    return _mm512_loadu_si512(words);
}

PORTABLE void store_words(word *words, word_register lanes) {
    _mm512_storeu_si512(words, lanes);
}

PORTABLE word_register lane_numbers(void) {
    return _mm512_set_epi16(31, 30, 29, 28, 27, 26, 25, 24, 23, 22, 21, 20, 19, 18, 17, 16, 15, 14, 13, 12,
                            11, 10, 9, 8, 7, 6, 5, 4, 3, 2, 1, 0);
}

PORTABLE word_register swap_lanes(word_register words, int pattern) {
    const word_register sources = lane_numbers() ^ repeated_word((word)pattern);
    // Within 128 bits, a shuffle of bytes is quicker.
    return pattern < 8 ? _mm512_shuffle_epi8(words, (word_register)((__v32hu)sources * 0x0202 + 0x0100))
                       : _mm512_permutexvar_epi16(sources, words);
}

PORTABLE void store_transposed(const word_register four[4], word *words, int stride) {
    UNROLL
    for (int lane = 0; lane < 8; lane += 2) {
        const word_register a =
            lane < 4 ? _mm512_unpacklo_epi16(four[0], four[1]) : _mm512_unpackhi_epi16(four[0], four[1]);
        const word_register b =
            lane < 4 ? _mm512_unpacklo_epi16(four[2], four[3]) : _mm512_unpackhi_epi16(four[2], four[3]);
        const word_register c = lane % 4 ? _mm512_unpackhi_epi32(a, b) : _mm512_unpacklo_epi32(a, b);
        const __m128i quarters[] = {_mm512_castsi512_si128(c), _mm512_extracti32x4_epi32(c, 1),
                                    _mm512_extracti32x4_epi32(c, 2), _mm512_extracti32x4_epi32(c, 3)};
        UNROLL
        for (int i = 0; i < 4; i++) {
            _mm_storel_epi64((__m128i_u *)(words + (8 * i + lane) * stride), quarters[i]);
            _mm_storeh_pi((__m64 *)(words + (8 * i + lane + 1) * stride), _mm_castsi128_ps(quarters[i]));
        }
    }
}

PORTABLE word_register load_padded(const word *words, int first, int count) {
    const __mmask32 present = _mm512_cmplt_epi16_mask(lane_numbers(), repeated_word((word)(count - first)));
    return _mm512_mask_loadu_epi16(repeated_word(WORD_MAX), present, words + (first < count ? first : 0));
}

// Not every processor with AVX-512 can compress 16-bit lanes, so a table orders eight at a time.
PORTABLE __m128i put_eight_high_lanes_last(__m128i words, uint8_t is_high) {
    const __m128i lanes = _mm_loadl_epi64((const __m128i_u *)&lane_orders[is_high]);
    return _mm_permutexvar_epi16(_mm_cvtepu8_epi16(lanes), words);
}
