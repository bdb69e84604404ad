// IQ3_S: 256 weights, four to an index of 9 bits and four signs, in eight slices with 4-bit scales.
#pragma once

#include "format/codebook.h"

enum { IQ3_S_WEIGHTS = 256, IQ3_S_SLICE = 32, IQ3_S_ZERO = NARROW_CODEBOOK_ZERO, IQ3_S_HAS_OFFSET = 0 };

// Every field counts from its lowest bits on.
struct iq3_s_block {
    f16_element scale_unit;
    uint8_t index_bytes[2][32];
    uint8_t index_tops[2][4];
    uint8_t signs[2][16];
    uint16_t scales[2];
};

PORTABLE void iq3_s_unpack(const struct iq3_s_block *block, int part, struct unpacked *out) {
    uint32_t bytes[8], signs[4], tops;
    load_words(bytes, block->index_bytes[part], 8, 2);
    load_words(signs, block->signs[part], 4, 2);
    load_words(&tops, block->index_tops[part], 1, 2);
    UNROLL
    for (int slice = 0; slice < 4; slice++) {
        uint32_t indices[8];
        UNROLL
        for (int i = 0; i < 8; i++)
            indices[i] = join_index(loaded_byte(bytes, block->index_bytes[part], 8 * slice + i), tops,
                                    8 * slice + i, 1);
        iq3_integers(&out->integers[8 * slice], iq3_s_codebook, indices, signs[slice], IQ3_S_ZERO);
    }
    odd_scales(out->scales, f16_to_float(block->scale_unit), block->scales[part], 4, 4);
}
