// Q8_0: 32 signed bytes and one scale.
#pragma once

#include "format/block.h"

enum { Q8_0_WEIGHTS = 32, Q8_0_SLICE = 32, Q8_0_ZERO = 0, Q8_0_HAS_OFFSET = 0 };

struct q8_0_block {
    f16_element scale;
    int8_t integers[32];
};

PORTABLE void q8_0_unpack(const struct q8_0_block *block, int part, struct unpacked *out) {
    (void)part;
    load_words(out->integers, block->integers, 8, 2);
    out->scales[0] = f16_to_float(block->scale);
}
