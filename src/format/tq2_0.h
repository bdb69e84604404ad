// TQ2_0: 256 weights of 2 bits around one scale. Ternary models use the first three integers.
#pragma once

#include "format/two_bits.h"

enum { TQ2_0_WEIGHTS = 256, TQ2_0_SLICE = 32, TQ2_0_ZERO = 1, TQ2_0_HAS_OFFSET = 0 };

struct tq2_0_block {
    uint8_t bits[2][32];
    f16_element scale;
};

PORTABLE void tq2_0_unpack(const struct tq2_0_block *block, int part, struct unpacked *out) {
    two_bits_unpack(block->bits[part], 2, out);
    repeat_scale(out->scales, f16_to_float(block->scale));
}
