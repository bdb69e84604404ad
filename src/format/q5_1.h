// Q5_1: 32 weights of 5 bits, with a scale and an offset.
#pragma once

#include "format/block.h"

enum { Q5_1_WEIGHTS = 32, Q5_1_SLICE = 32, Q5_1_ZERO = 0, Q5_1_HAS_OFFSET = 1 };

struct q5_1_block {
    f16_element scale;
    f16_element offset;
    uint8_t fifth_bits[4]; // bit j belongs to weight j
    uint8_t nibbles[16];   // byte j holds weights j (low) and j + 16
};

PORTABLE void q5_1_unpack(const struct q5_1_block *block, int part, struct unpacked *out) {
    (void)part;
    uint32_t words[6];
    load_words(words, block, 6, 4);
    split_nibbles(out->integers, words + 2, 4);
    add_fifth_bits(out->integers, words[1]);
    out->scales[0] = f16_to_float((f16_element)words[0]);
    out->offsets[0] = f16_to_float((f16_element)(words[0] >> 16));
}
