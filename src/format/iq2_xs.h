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
    uint32_t words[8], scales;
    load_words(words, block->eights[part], 8, 2);
    load_words(&scales, block->scales[part], 1, 2);
    UNROLL
    for (int run = 0; run < 4; run++) {
        uint32_t indices[4];
        UNROLL
        for (int i = 0; i < 4; i++)
            indices[i] = words[2 * run + i / 2] >> i % 2 * 16 & 0x1ff;
        const uint32_t sevens = odd_bytes(words[2 * run], words[2 * run + 1]) >> 1 & 0x7f7f7f7f;
        iq2_integers(&out->integers[8 * run], iq2_xs_codebook, indices, add_eighth_signs(sevens));
    }
    UNROLL
    for (int half = 0; half < 2; half++)
        odd_scales(&out->scales[4 * half], f16_to_float(block->scale_unit) / 8, scales >> 16 * half, 4, 4);
}
