// IQ1_S: 256 weights, eight to an index of 11 bits, in eight slices with 3-bit scales and a shift of 1/8.
#pragma once

#include "format/codebook.h"

enum { IQ1_S_WEIGHTS = 256, IQ1_S_SLICE = 32, IQ1_S_ZERO = NARROW_CODEBOOK_ZERO, IQ1_S_HAS_OFFSET = 0 };

struct iq1_s_block {
    f16_element scale_unit;
    uint8_t index_bytes[2][16];
    uint16_t slices[2][4]; // from the lowest bits on: the tops of four indices, the scale, the shift's sign
};

PORTABLE void iq1_s_unpack(const struct iq1_s_block *block, int part, struct unpacked *out) {
    uint32_t bytes[4], slices[2];
    load_words(bytes, block->index_bytes[part], 4, 2);
    load_words(slices, block->slices[part], 2, 2);
    UNROLL
    for (int slice = 0; slice < 4; slice++) {
        uint32_t indices[4];
        UNROLL
        for (int i = 0; i < 4; i++)
            indices[i] = join_index(loaded_byte(bytes, block->index_bytes[part], 4 * slice + i),
                                    slices[slice / 2], slice % 2 * 16 + 3 * i, 3);
        iq1_integers(&out->integers[8 * slice], indices, slices[slice / 2], slice % 2 * 16 + 15, 0);
    }
    const uint32_t scales = (slices[0] >> 12 & 0x70007) | (slices[1] >> 4 & 0x7000700);
    odd_scales(out->scales, f16_to_float(block->scale_unit) / 8, (scales & 0x707) | scales >> 12, 3, 4);
}
