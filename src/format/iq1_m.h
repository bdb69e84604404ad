// IQ1_M: 256 weights, eight to an index of 11 bits and a shift of 1/8, in sixteen slices with 3-bit scales.
#pragma once

#include "format/codebook.h"

enum { IQ1_M_WEIGHTS = 256, IQ1_M_SLICE = 16, IQ1_M_ZERO = NARROW_CODEBOOK_ZERO, IQ1_M_HAS_OFFSET = 0 };

// Every field counts from its lowest bits on.
struct iq1_m_block {
    uint8_t index_bytes[2][16];
    uint8_t nibbles[2][8]; // the top of an index, under its shift's sign
    uint16_t scales[4];    // each has four, under four bits of their f16 unit
};

PORTABLE void iq1_m_unpack(const struct iq1_m_block *block, int part, struct unpacked *out) {
    uint32_t bytes[4], nibbles[2], scales[2];
    load_words(bytes, block->index_bytes[part], 4, 8);
    load_words(nibbles, block->nibbles[part], 2, 8);
    load_words(scales, block->scales, 2, 8);
    const uint32_t tops = (scales[0] >> 12 & 0x000f000f) | (scales[1] >> 4 & 0x0f000f00);
    const float unit = f16_to_float((f16_element)(tops | tops >> 12)) / 8;
    UNROLL
    for (int half = 0; half < 2; half++)
        odd_scales(&out->scales[4 * half], unit, (part ? scales[1] : scales[0]) >> 16 * half, 3, 3);
    UNROLL
    for (int run = 0; run < 4; run++) {
        uint32_t indices[4];
        UNROLL
        for (int i = 0; i < 4; i++)
            indices[i] = join_index(loaded_byte(bytes, block->index_bytes[part], 4 * run + i),
                                    nibbles[run / 2], run % 2 * 16 + 4 * i, 3);
        iq1_integers(&out->integers[8 * run], indices, nibbles[run / 2], run % 2 * 16 + 3, 4);
    }
}
