// IQ4_XS: 256 weights of 4 bits that name levels, in eight slices with signed 6-bit scales.
#pragma once

#include "format/iq4_levels.h"

enum { IQ4_XS_WEIGHTS = 256, IQ4_XS_SLICE = 32, IQ4_XS_ZERO = 0, IQ4_XS_HAS_OFFSET = 0 };

struct iq4_xs_block {
    f16_element scale_unit;
    uint8_t scale_tops[2];    // two bits a slice, from the lowest on. A scale is stored plus 32
    uint8_t scale_nibbles[4]; // four bits a slice, from the lowest on
    uint8_t nibbles[2][64];   // in each slice's 16 bytes, byte j holds weights j (low) and j + 16
};

PORTABLE void iq4_xs_unpack(const struct iq4_xs_block *block, int part, struct unpacked *out) {
    uint32_t header[2], packed[16];
    load_words(header, block, 2, 8);
    load_words(packed, block->nibbles[part], 16, 8);
    const float scale_unit = f16_to_float((f16_element)header[0]);
    const uint32_t tops = header[0] >> (16 + 8 * part), nibbles = header[1] >> 16 * part;
    UNROLL
    for (int slice = 0; slice < 4; slice++) {
        iq4_levels_unpack(&out->integers[8 * slice], &packed[4 * slice]);
        const uint32_t scale = (nibbles >> 4 * slice & 0x0f) | (tops >> 2 * slice << 4 & 0x30);
        out->scales[slice] = scale_unit * (float)((int)scale - 32);
    }
}
