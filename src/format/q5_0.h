// Q5_0: 32 weights of 5 bits around one scale.
#pragma once

#include "format/block.h"

enum { Q5_0_WEIGHTS = 32, Q5_0_SLICE = 32, Q5_0_ZERO = 16, Q5_0_HAS_OFFSET = 0 };

struct q5_0_block {
    f16_element scale;
    uint8_t fifth_bits[4]; // bit j belongs to weight j
    uint8_t nibbles[16];   // byte j holds weights j (low) and j + 16
};

PORTABLE void q5_0_unpack(const struct q5_0_block *block, int part, struct unpacked *out) {
    (void)part;
    uint32_t words[5];
    load_words(words, (const uint8_t *)block + sizeof block->scale, 5, 2);
    split_nibbles(out->integers, words + 1, 4);
    add_fifth_bits(out->integers, words[0]);
    out->scales[0] = f16_to_float(block->scale);
}
