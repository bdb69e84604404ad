// Q4_0: 32 weights of 4 bits around one scale.
#pragma once

#include "format/block.h"

enum { Q4_0_WEIGHTS = 32, Q4_0_SLICE = 32, Q4_0_ZERO = 8, Q4_0_HAS_OFFSET = 0 };

struct q4_0_block {
    f16_element scale;
    uint8_t nibbles[16]; // byte j holds weights j (low) and j + 16
};

PORTABLE void q4_0_unpack(const struct q4_0_block *block, int part, struct unpacked *out) {
    (void)part;
    uint32_t packed[4];
    load_words(packed, block->nibbles, 4, 2);
    split_nibbles(out->integers, packed, 4);
    out->scales[0] = f16_to_float(block->scale);
}
