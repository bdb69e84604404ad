// Q2_K: 256 weights of 2 bits, in sixteen slices with 4-bit scales and minimums.
#pragma once

#include "format/two_bits.h"

enum { Q2_K_WEIGHTS = 256, Q2_K_SLICE = 16, Q2_K_ZERO = 0, Q2_K_HAS_OFFSET = 1 };

struct q2_k_block {
    uint8_t scales[2][8]; // the scale low, and the minimum high
    uint8_t low_bits[2][32];
    f16_element scale_unit;
    f16_element minimum_unit;
};

PORTABLE void q2_k_unpack(const struct q2_k_block *block, int part, struct unpacked *out) {
    uint32_t packed[2], units;
    load_words(packed, block->scales[part], 2, 4);
    load_words(&units, &block->scale_unit, 1, 4);
    two_bits_unpack(block->low_bits[part], 4, out);
    const float scale_unit = f16_to_float((f16_element)units),
                minimum_unit = f16_to_float((f16_element)(units >> 16));
    UNROLL
    for (int slice = 0; slice < 8; slice++) {
        out->scales[slice] = scale_unit * byte_to_float(packed[slice / 4] & 0x0f0f0f0f, slice % 4, 0);
        out->offsets[slice] =
            -(minimum_unit * byte_to_float(packed[slice / 4] >> 4 & 0x0f0f0f0f, slice % 4, 0));
    }
}
