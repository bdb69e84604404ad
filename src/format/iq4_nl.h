// IQ4_NL: 32 weights of 4 bits that name levels, and one scale.
#pragma once

#include "format/iq4_levels.h"

enum { IQ4_NL_WEIGHTS = 32, IQ4_NL_SLICE = 32, IQ4_NL_ZERO = 0, IQ4_NL_HAS_OFFSET = 0 };

struct iq4_nl_block {
    f16_element scale;
    uint8_t nibbles[16]; // byte j holds weights j (low) and j + 16
};

PORTABLE void iq4_nl_unpack(const struct iq4_nl_block *block, int part, struct unpacked *out) {
    (void)part;
    uint32_t packed[4];
    load_words(packed, block->nibbles, 4, 2);
    iq4_levels_unpack(out->integers, packed);
    out->scales[0] = f16_to_float(block->scale);
}
