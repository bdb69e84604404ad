// Q3_K: 256 weights of 3 bits, in sixteen slices with signed 6-bit scales.
#pragma once

#include "format/two_bits.h"

enum { Q3_K_WEIGHTS = 256, Q3_K_SLICE = 16, Q3_K_ZERO = 4, Q3_K_HAS_OFFSET = 0 };

struct q3_k_block {
    uint8_t third_bits[32]; // bit s of byte j belongs to weight 32 * s + j
    uint8_t low_bits[2][32];
    // Byte j of the first eight holds four bits of scales j (low) and j + 8. Byte j of the rest holds the top
    // two bits of scales j, j + 4, j + 8 and j + 12. A scale is stored plus 32.
    uint8_t scales[12];
    f16_element scale_unit;
};

PORTABLE void q3_k_unpack(const struct q3_k_block *block, int part, struct unpacked *out) {
    uint32_t third_bits[8], packed[3];
    load_words(third_bits, block->third_bits, 8, 2);
    load_words(packed, block->scales, 3, 2);
    two_bits_unpack(block->low_bits[part], 2, out);
    UNROLL
    for (int i = 0; i < 32; i++) {
        const uint32_t bits = third_bits[i % 8] >> 4 * part;
        out->integers[i] |= (i / 8 < 2 ? bits << (2 - i / 8) : bits >> (i / 8 - 2)) & 0x04040404;
    }
    const float scale_unit = f16_to_float(block->scale_unit);
    UNROLL
    for (int slice = 0; slice < 8; slice++) {
        const uint32_t four = (packed[slice / 4] >> 4 * part & 0x0f0f0f0f) |
                              (packed[2] >> (4 * part + 2 * (slice / 4)) << 4 & 0x30303030);
        out->scales[slice] = scale_unit * byte_to_float(four, slice % 4, 32);
    }
}
