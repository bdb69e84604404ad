// Q4_2: 16 weights of 4 bits around one scale. ggml has retired it.
#pragma once

#include "format/block.h"

enum { Q4_2_WEIGHTS = 16, Q4_2_SLICE = 16, Q4_2_ZERO = 8, Q4_2_HAS_OFFSET = 0 };

struct q4_2_block {
    f16_element scale;
    uint8_t nibbles[8]; // byte j holds weights 2j (low) and 2j + 1
};

PORTABLE void q4_2_unpack(const struct q4_2_block *block, int part, struct unpacked *out) {
    (void)part;
    uint32_t packed[2];
    load_words(packed, block->nibbles, 2, 2);
    UNROLL
    for (int i = 0; i < 4; i++) { // spread four nibbles over four bytes
        const uint32_t four = packed[i / 2] >> 16 * (i % 2) & 0xffff;
        const uint32_t pairs = (four | four << 8) & 0x00ff00ff;
        out->integers[i] = (pairs | pairs << 4) & 0x0f0f0f0f;
    }
    out->scales[0] = f16_to_float(block->scale);
}
