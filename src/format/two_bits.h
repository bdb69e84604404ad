// What Q2_K, Q3_K and TQ2_0 share: in each half of a block, byte j holds two bits of weights j, j + 32, j +
// 64 and j
// + 96.
#pragma once

#include "format/block.h"

PORTABLE void two_bits_unpack(const uint8_t *half, int alignment, struct unpacked *out) {
#ifdef FORMAT_AVX2
    (void)alignment;
    const __m256i bytes = _mm256_loadu_si256((const __m256i_u *)half);
    UNROLL
    for (int run = 0; run < 4; run++)
        _mm256_storeu_si256((__m256i_u *)&out->integers[8 * run],
                            _mm256_and_si256(_mm256_srli_epi16(bytes, 2 * run), _mm256_set1_epi8(3)));
#else
    uint32_t packed[8];
    load_words(packed, half, 8, alignment);
    UNROLL
    for (int i = 0; i < 32; i++)
        out->integers[i] = packed[i % 8] >> 2 * (i / 8) & 0x03030303;
#endif
}
