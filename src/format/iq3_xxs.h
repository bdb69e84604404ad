// IQ3_XXS: 256 weights, four to an index of 8 bits and eight to seven signs, in eight slices with 4-bit
// scales.
#pragma once

#include "format/codebook.h"

enum { IQ3_XXS_WEIGHTS = 256, IQ3_XXS_SLICE = 32, IQ3_XXS_ZERO = WIDE_CODEBOOK_ZERO, IQ3_XXS_HAS_OFFSET = 0 };

struct iq3_xxs_block {
    f16_element scale_unit;
    uint8_t indices[2][32];
    uint8_t slices[2][16]; // each has a word of 28 signs under its scale
};

PORTABLE void iq3_xxs_unpack(const struct iq3_xxs_block *block, int part, struct unpacked *out) {
    uint32_t bytes[8], slices[4], signs[4];
    load_words(bytes, block->indices[part], 8, 2);
    load_words(slices, block->slices[part], 4, 2);
    unpack_signs_and_scales(signs, out->scales, slices, 1, f16_to_float(block->scale_unit) / 4);
    UNROLL
    for (int slice = 0; slice < 4; slice++) {
        uint32_t indices[8];
        UNROLL
        for (int i = 0; i < 8; i++)
            indices[i] = loaded_byte(bytes, block->indices[part], 8 * slice + i);
        iq3_integers(&out->integers[8 * slice], iq3_xxs_codebook, indices, signs[slice], IQ3_XXS_ZERO);
    }
}
