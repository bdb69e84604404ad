// IQ2_XS: 256 weights, eight to an index of 9 bits and seven signs, in sixteen slices with 4-bit scales.
#pragma once

#include "format/codebook.h"

enum { IQ2_XS_WEIGHTS = 256, IQ2_XS_SLICE = 16, IQ2_XS_ZERO = WIDE_CODEBOOK_ZERO, IQ2_XS_HAS_OFFSET = 0 };

struct iq2_xs_block {
    f16_element scale_unit;
    uint16_t eights[2][16]; // an index under its signs
    uint8_t scales[2][4];   // from the lowest bits on
};

PORTABLE void iq2_xs_unpack(const struct iq2_xs_block *block, int part, struct unpacked *out) {
    uint32_t words[8], signs[4], scales;
    load_words(words, block->eights[part], 8, 2);
    load_words(&scales, block->scales[part], 1, 2);
#ifdef FORMAT_AVX2
    const __m128i_u *both = (const __m128i_u *)block->eights[part];
    _mm_storeu_si128((__m128i_u *)signs, _mm_packus_epi16(_mm_srli_epi16(_mm_loadu_si128(both), 9),
                                                          _mm_srli_epi16(_mm_loadu_si128(both + 1), 9)));
#else
    UNROLL
    for (int run = 0; run < 4; run++)
        signs[run] = odd_bytes(words[2 * run], words[2 * run + 1]) >> 1 & 0x7f7f7f7f;
#endif
    add_eighth_signs(signs);
    UNROLL
    for (int run = 0; run < 4; run++) {
        uint32_t indices[4];
        UNROLL
        for (int i = 0; i < 4; i++)
            indices[i] = words[2 * run + i / 2] >> i % 2 * 16 & 0x1ff;
        iq2_integers(&out->integers[8 * run], iq2_xs_codebook, indices, signs[run]);
    }
    UNROLL
    for (int half = 0; half < 2; half++)
        odd_scales(&out->scales[4 * half], f16_to_float(block->scale_unit) / 8, scales >> 16 * half, 4, 4);
}
