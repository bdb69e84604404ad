// What Q2_K and Q3_K share: in each half of a block, byte j holds two bits of weights j, j + 32, j + 64 and j
// + 96.
#pragma once

#include "format/block.h"

PORTABLE void two_bits_unpack(const uint8_t *half, int alignment, struct unpacked *out) {
    uint32_t packed[8];
    load_words(packed, half, 8, alignment);
    UNROLL
    for (int i = 0; i < 32; i++)
        out->integers[i] = packed[i % 8] >> 2 * (i / 8) & 0x03030303;
}
