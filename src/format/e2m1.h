// What MXFP4 and NVFP4 share: a nibble is an E2M1 float. Codes 0 to 7 mean 0, 0.5, 1, 1.5, 2, 3, 4 and 6, and
// bit 3 negates. An integer is twice that value, plus E2M1_ZERO, so the formats halve their scales.
#pragma once

#include "format/block.h"

enum { E2M1_ZERO = 16 };

#define E2M1_INTEGERS                                                                                        \
    { 16, 17, 18, 19, 20, 22, 24, 28, 16, 15, 14, 13, 12, 10, 8, 4 }

// Four words of nibbles become 32 integers. Each slice has 2 or 4 words, a constant: its first weights are
// their low nibbles, and its last their high ones.
PORTABLE void e2m1_unpack(uint32_t *integers, const uint32_t *packed, int slice_words) {
#if defined(__CUDA_ARCH__)
    const uint32_t doubled[] = {0x03020100, 0x0c080604};
    UNROLL
    for (int i = 0; i < 4; i++) {
        uint32_t fours[2];
        UNROLL
        for (int j = 0; j < 2; j++) { // a choice with bit 3 set gives the byte's sign, which is 0 here
            const uint32_t codes = packed[i] >> 16 * j;
            fours[j] = E2M1_ZERO * 0x01010101U + permute_bytes(doubled[0], doubled[1], codes) -
                       permute_bytes(doubled[0], doubled[1], codes ^ 0x8888);
        }
        const int low = i + i / slice_words * slice_words;
        integers[low] = permute_bytes(fours[0], fours[1], 0x6420);
        integers[low + slice_words] = permute_bytes(fours[0], fours[1], 0x7531);
    }
#elif defined(FORMAT_AVX2)
    static const int8_t levels[] = E2M1_INTEGERS;
    const __m256i table = _mm256_broadcastsi128_si256(_mm_loadu_si128((const __m128i_u *)levels));
    const __m256i twice = _mm256_broadcastsi128_si256(_mm_loadu_si128((const __m128i_u *)packed));
    const __m256i nibbles = _mm256_srlv_epi64(twice, _mm256_setr_epi64x(0, 0, 4, 4));
    const __m256i all = _mm256_shuffle_epi8(table, _mm256_and_si256(nibbles, _mm256_set1_epi8(0x0f)));
    _mm256_storeu_si256((__m256i_u *)integers, slice_words == 4 ? all : _mm256_permute4x64_epi64(all, 0xd8));
#else
    static const int8_t levels[] = E2M1_INTEGERS;
    for (int i = 0, count = 4 * slice_words; i < 16; i++) {
        const int byte = ((const uint8_t *)packed)[i], low = i + i / count * count;
        ((int8_t *)integers)[low] = levels[byte & 0x0f];
        ((int8_t *)integers)[low + count] = levels[byte >> 4];
    }
#endif
}
