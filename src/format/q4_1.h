// Q4_1: 32 weights of 4 bits, with a scale and an offset.
#pragma once

#include "format/block.h"

enum { Q4_1_WEIGHTS = 32, Q4_1_SLICE = 32, Q4_1_ZERO = 0, Q4_1_HAS_OFFSET = 1 };

struct q4_1_block {
    f16_element scale;
    f16_element offset;
    uint8_t nibbles[16]; // byte j holds weights j (low) and j + 16
};

PORTABLE void q4_1_unpack(const struct q4_1_block *block, int part, struct unpacked *out) {
    (void)part;
    uint32_t words[5];
    load_words(words, block, 5, 4);
    split_nibbles(out->integers, words + 1, 4);
    out->scales[0] = f16_to_float((f16_element)words[0]);
    out->offsets[0] = f16_to_float((f16_element)(words[0] >> 16));
}
