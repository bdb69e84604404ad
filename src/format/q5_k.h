// Q5_K: Q4_K with a fifth bit for each weight.
#pragma once

#include "format/k_header.h"

enum { Q5_K_WEIGHTS = 256, Q5_K_SLICE = 32, Q5_K_ZERO = 0, Q5_K_HAS_OFFSET = 1 };

struct q5_k_block {
    struct k_header header;
    uint8_t fifth_bits[32]; // bit s of byte j belongs to weight j of slice s
    uint8_t nibbles[128];
};

PORTABLE void q5_k_unpack(const struct q5_k_block *block, int part, struct unpacked *out) {
    k_header_unpack(&block->header, part, out);
    k_nibbles_unpack(block->nibbles, part, out);
    uint32_t fifth_bits[8];
    load_words(fifth_bits, block->fifth_bits, 8, 16);
    UNROLL
    for (int slice = 0; slice < 4; slice++) {
        UNROLL
        for (int i = 0; i < 8; i++)
            out->integers[8 * slice + i] |= fifth_bits[i] >> 4 * part << (4 - slice) & 0x10101010;
    }
}
