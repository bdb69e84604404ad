// IQ2_S: 256 weights, eight to an index of 10 bits and eight signs, in sixteen slices with 4-bit scales.
#pragma once

#include "format/codebook.h"

enum { IQ2_S_WEIGHTS = 256, IQ2_S_SLICE = 16, IQ2_S_ZERO = WIDE_CODEBOOK_ZERO, IQ2_S_HAS_OFFSET = 0 };

// Every field counts from its lowest bits on.
struct iq2_s_block {
    f16_element scale_unit;
    uint8_t index_bytes[2][16];
    uint8_t signs[2][16];
    uint8_t index_tops[2][4];
    uint8_t scales[2][4];
};

PORTABLE void iq2_s_unpack(const struct iq2_s_block *block, int part, struct unpacked *out) {
    uint32_t bytes[4], signs[4], tops, scales;
    load_words(bytes, block->index_bytes[part], 4, 2);
    load_words(signs, block->signs[part], 4, 2);
    load_words(&tops, block->index_tops[part], 1, 2);
    load_words(&scales, block->scales[part], 1, 2);
    UNROLL
    for (int run = 0; run < 4; run++) {
        uint32_t indices[4];
        UNROLL
        for (int i = 0; i < 4; i++)
            indices[i] = join_index(loaded_byte(bytes, block->index_bytes[part], 4 * run + i), tops,
                                    8 * run + 2 * i, 2);
        iq2_integers(&out->integers[8 * run], iq2_s_codebook, indices, signs[run]);
    }
    UNROLL
    for (int half = 0; half < 2; half++)
        odd_scales(&out->scales[4 * half], f16_to_float(block->scale_unit) / 8, scales >> 16 * half, 4, 4);
}
