// TQ1_0: 256 weights of -1, 0 or 1 times one scale. A byte is a fraction of 256, whose first five digits in
// base 3 are five weights.
#pragma once

#include "format/block.h"

enum { TQ1_0_WEIGHTS = 256, TQ1_0_SLICE = 32, TQ1_0_ZERO = 1, TQ1_0_HAS_OFFSET = 0 };

// In each array, the first digits of all bytes come first, then the second digits, and so on.
struct tq1_0_block {
    uint8_t first[32], second[16];
    uint8_t last[4]; // with four digits each
    f16_element scale;
};

// Word `index` of the block's 64 of integers takes this digit of this word of its bytes.
#define TQ1_0_DIGIT(index) ((index) < 40 ? (index) / 8 : (index) < 60 ? (index) / 4 - 10 : (index)-60)
#define TQ1_0_WORD(index) ((index) < 40 ? (index) % 8 : (index) < 60 ? 8 + (index) % 4 : 12)

// A byte times this, less any overflow, starts with that word's digit.
PORTABLE uint32_t tq1_0_power(int index) {
    return (uint32_t)(0x511b090301 >> 8 * TQ1_0_DIGIT(index) & 0xff);
}

PORTABLE void tq1_0_unpack(const struct tq1_0_block *block, int part, struct unpacked *out) {
#ifdef FORMAT_AVX2
    const __m128i second = _mm_loadu_si128((const __m128i_u *)block->second);
    UNROLL
    for (int run = 0; run < 4; run++) {
        const int first = 32 * part + 8 * run;
        const __m256i bytes =
            first < 40   ? _mm256_loadu_si256((const __m256i_u *)block->first)
            : first < 56 ? _mm256_broadcastsi128_si256(second)
                         : _mm256_set_m128i(_mm_broadcastd_epi32(_mm_loadu_si32(block->last)), second);
#define POWERS(i) (int)(tq1_0_power(first + (i)) * 0x10001)
        const __m256i powers = _mm256_setr_epi32(POWERS(0), POWERS(1), POWERS(2), POWERS(3), POWERS(4),
                                                 POWERS(5), POWERS(6), POWERS(7));
#undef POWERS
        const __m256i even = _mm256_mullo_epi16(_mm256_slli_epi16(bytes, 8), powers);
        const __m256i odd = _mm256_mullo_epi16(_mm256_and_si256(bytes, _mm256_set1_epi16(-0x100)), powers);
        const __m256i three = _mm256_set1_epi16(3);
        _mm256_storeu_si256((__m256i_u *)&out->integers[8 * run],
                            _mm256_or_si256(_mm256_mulhi_epu16(even, three),
                                            _mm256_slli_epi16(_mm256_mulhi_epu16(odd, three), 8)));
    }
#else
    uint32_t words[13];
    load_words(words, block, 13, 2);
    UNROLL
    for (int i = 0; i < 32;
         i++) { // a GPU's lanes take both parts together, so this chooses and never branches
        const uint32_t word = part ? words[TQ1_0_WORD(32 + i)] : words[TQ1_0_WORD(i)];
        const uint32_t power = part ? tq1_0_power(32 + i) : tq1_0_power(i);
        const uint32_t even = ((word & 0x00ff00ff) * power & 0x00ff00ff) * 3;
        const uint32_t odd = ((word >> 8 & 0x00ff00ff) * power & 0x00ff00ff) * 3;
        out->integers[i] = (even >> 8 & 0x00ff00ff) | (odd & 0xff00ff00);
    }
#endif
    repeat_scale(out->scales, f16_to_float(block->scale));
}
