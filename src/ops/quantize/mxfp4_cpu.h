// The encoder of MXFP4. Values that the format holds come back exactly.
#pragma once

#include <math.h>

#include "format/mxfp4.h"
#include "ops/quantize/quantize.h"
#include "ops/quantize/short_blocks_cpu.h"

// Rounds each float to its nearest code, ties towards zero, and returns the sum of the squared errors.
PORTABLE double mxfp4_round(const float *restrict floats, uint32_t exponent, uint8_t *restrict codes) {
    const double scale = mxfp4_scale(exponent), inverse = 1 / scale;
    float errors[MXFP4_WEIGHTS];
    for (int i = 0; i < MXFP4_WEIGHTS; i++) {
        const float doubled = (float)(fabsf(floats[i]) * inverse);
        const int ones = (doubled > 0.5F) + (doubled > 1.5F) + (doubled > 2.5F) + (doubled > 3.5F);
        const int twos = (doubled > 5) + (doubled > 7), fours = doubled > 10;
        codes[i] = (uint8_t)(ones + twos + fours + 8 * (ones > 0 && floats[i] < 0));
        errors[i] = doubled - (float)(ones + 2 * twos + 4 * fours);
    }
    float squares = 0;
    for (int i = 0; i < MXFP4_WEIGHTS; i++)
        squares += errors[i] * errors[i];
    return squares * scale * scale;
}

// The usual exponent puts the largest magnitude between 4 and 8, and so clips it to 6 if it is above that.
// Then the next exponent is tried too, unless the weight could overflow.
static void mxfp4_from_floats(const float *floats, void *blocks, int64_t weights) {
    for (int64_t at = 0; at < weights; at += MXFP4_WEIGHTS) {
        struct mxfp4_block *block = (struct mxfp4_block *)blocks + at / MXFP4_WEIGHTS;
        const uint32_t largest = largest_magnitude_bits(floats + at, MXFP4_WEIGHTS);
        const uint32_t exponent = (uint32_t)larger(largest >> 23, 2) - 2;
        const bool clips = float_from_bits(largest) > 12 * mxfp4_scale(exponent) && largest >> 23 < 254;
        uint8_t codes[2][MXFP4_WEIGHTS];
        const double error = mxfp4_round(floats + at, exponent, codes[0]);
        const bool coarser = clips && mxfp4_round(floats + at, exponent + 1, codes[1]) < error;
        block->exponent = (uint8_t)(exponent + coarser);
        pack_nibbles(block->nibbles, codes[coarser], sizeof block->nibbles);
    }
}
