// Q4_K: 256 weights of 4 bits, in eight slices with their own scales and minimums.
#pragma once

#include "format/k_header.h"

enum { Q4_K_WEIGHTS = 256, Q4_K_SLICE = 32, Q4_K_ZERO = 0, Q4_K_HAS_OFFSET = 1 };

struct q4_k_block {
    struct k_header header;
    uint8_t nibbles[128];
};

PORTABLE void q4_k_unpack(const struct q4_k_block *block, int part, struct unpacked *out) {
    k_header_unpack(&block->header, part, out);
    k_nibbles_unpack(block->nibbles, part, out);
}
