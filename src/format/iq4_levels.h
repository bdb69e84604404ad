// What IQ4_NL and IQ4_XS share: a nibble names one of sixteen unevenly spaced levels.
#pragma once

#include "format/block.h"

#define IQ4_LEVELS                                                                                           \
    { -127, -104, -83, -65, -49, -35, -22, -10, 1, 13, 25, 38, 53, 69, 89, 113 }

// Four words of nibbles become 32 signed bytes: the levels of all the low nibbles, then of all the high ones.
PORTABLE void iq4_levels_unpack(uint32_t *integers, const uint32_t *packed) {
    const int8_t levels[16] = IQ4_LEVELS;
#if defined(__CUDA_ARCH__)
    uint32_t table[4];
    memcpy(table, levels, sizeof table);
    UNROLL
    for (int i = 0; i < 4;
         i++) { // a permutation chooses among eight bytes, so the top bit chooses between two of them
        const uint32_t within = packed[i] & 0x77777777, halves = (packed[i] >> 1 & 0x44444444) | 0x32103210;
        uint32_t fours[2];
        UNROLL
        for (int j = 0; j < 2; j++)
            fours[j] = permute_bytes(permute_bytes(table[0], table[1], within >> 16 * j),
                                     permute_bytes(table[2], table[3], within >> 16 * j), halves >> 16 * j);
        integers[i] = permute_bytes(fours[0], fours[1], 0x6420);
        integers[4 + i] = permute_bytes(fours[0], fours[1], 0x7531);
    }
#elif defined(FORMAT_AVX2)
    const __m128i table = _mm_loadu_si128((const __m128i *)levels),
                  nibbles = _mm_loadu_si128((const __m128i *)packed);
    const __m128i mask = _mm_set1_epi8(0x0f);
    _mm_storeu_si128((__m128i *)integers, _mm_shuffle_epi8(table, _mm_and_si128(nibbles, mask)));
    _mm_storeu_si128((__m128i *)integers + 1,
                     _mm_shuffle_epi8(table, _mm_and_si128(_mm_srli_epi16(nibbles, 4), mask)));
#else
    for (int i = 0; i < 32; i++)
        ((int8_t *)integers)[i] = levels[((const uint8_t *)packed)[i % 16] >> i / 16 * 4 & 0x0f];
#endif
}
