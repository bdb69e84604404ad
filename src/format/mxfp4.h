// MXFP4: 32 E2M1 floats times a power of two. Its blocks of 17 bytes lie at any address.
#pragma once

#include "format/e2m1.h"

enum { MXFP4_WEIGHTS = 32, MXFP4_SLICE = 32, MXFP4_ZERO = E2M1_ZERO, MXFP4_HAS_OFFSET = 0 };

struct mxfp4_block {
    uint8_t exponent;    // plus 127
    uint8_t nibbles[16]; // byte j holds weights j (low) and j + 16
};

// 2^(exponent - 128). The lowest two are subnormal.
PORTABLE float mxfp4_scale(uint32_t exponent) {
    return float_from_bits(exponent < 2 ? (exponent + 1) << 21 : (exponent - 1) << 23);
}

PORTABLE void mxfp4_unpack(const struct mxfp4_block *block, int part, struct unpacked *out) {
    (void)part;
    uint32_t packed[4];
    load_words(packed, block->nibbles, 4, 1);
    e2m1_unpack(out->integers, packed, 4);
    out->scales[0] = mxfp4_scale(block->exponent);
}
