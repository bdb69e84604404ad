// Q6_K: 256 weights of 6 bits, in sixteen slices with signed 8-bit scales.
#pragma once

#include "format/block.h"

enum { Q6_K_WEIGHTS = 256, Q6_K_SLICE = 16, Q6_K_ZERO = 32, Q6_K_HAS_OFFSET = 0 };

struct q6_k_block {
    uint8_t nibbles[2][64];  // in each half, byte j holds weights j (low) and j + 64
    uint8_t top_bits[2][32]; // in each half, byte j holds two bits of weights j, j + 32, j + 64 and j + 96
    int8_t scales[2][8];
    f16_element scale_unit;
};

PORTABLE void q6_k_unpack(const struct q6_k_block *block, int part, struct unpacked *out) {
    uint32_t nibbles[16], top_bits[8], scales[2];
    load_words(nibbles, block->nibbles[part], 16, 2);
    load_words(top_bits, block->top_bits[part], 8, 2);
    load_words(scales, block->scales[part], 2, 2);
    split_nibbles(out->integers, nibbles, 16);
    UNROLL
    for (int i = 0; i < 8; i++) {
        out->integers[i] |= top_bits[i] << 4 & 0x30303030;
        out->integers[8 + i] |= top_bits[i] << 2 & 0x30303030;
        out->integers[16 + i] |= top_bits[i] & 0x30303030;
        out->integers[24 + i] |= top_bits[i] >> 2 & 0x30303030;
    }
    const float scale_unit = f16_to_float(block->scale_unit);
    UNROLL
    for (int slice = 0; slice < 8; slice++)
        out->scales[slice] = scale_unit * (float)(int8_t)(scales[slice / 4] >> 8 * (slice % 4));
}
