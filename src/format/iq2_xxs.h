// IQ2_XXS: 256 weights, eight to an index of 8 bits and seven signs, in eight slices with 4-bit scales.
#pragma once

#include "format/codebook.h"

enum { IQ2_XXS_WEIGHTS = 256, IQ2_XXS_SLICE = 32, IQ2_XXS_ZERO = WIDE_CODEBOOK_ZERO, IQ2_XXS_HAS_OFFSET = 0 };

struct iq2_xxs_block {
    f16_element scale_unit;
    uint8_t slices[2][32]; // each has four indices, then a word of 28 signs under its scale
};

PORTABLE void iq2_xxs_unpack(const struct iq2_xxs_block *block, int part, struct unpacked *out) {
    uint32_t words[8], signs[4];
    load_words(words, block->slices[part], 8, 2);
    unpack_signs_and_scales(signs, out->scales, words, 2, f16_to_float(block->scale_unit) / 8);
    UNROLL
    for (int slice = 0; slice < 4; slice++) {
        uint32_t indices[4];
        UNROLL
        for (int i = 0; i < 4; i++)
            indices[i] = loaded_byte(words, block->slices[part], 8 * slice + i);
        iq2_integers(&out->integers[8 * slice], iq2_xxs_codebook, indices, signs[slice]);
    }
}
