// Encoders of the formats with 32 weights in a block, whose scales and offsets are f16 values.
#pragma once

#include "base/sizes.h"
#include "format/q4_0.h"
#include "format/q4_1.h"
#include "format/q5_0.h"
#include "format/q5_1.h"
#include "ops/quantize/search_cpu.h"
#include "tamis/array.h"

enum { SHORT_WEIGHTS = 32, SHORT_GROUP_WEIGHTS = LANES * SHORT_WEIGHTS };

#define F16_LARGEST 65504.0F

struct short_block {
    f16_element scale, offset;
    uint8_t integers[SHORT_WEIGHTS];
};

PORTABLE void store_finite_halves(f16_element *halves, lanes values) {
    store_halves(halves, least(greatest(values, splat(-F16_LARGEST)), splat(F16_LARGEST)));
}

// Byte j gets the low nibbles of integers j and j + count.
PORTABLE void pack_nibbles(uint8_t *restrict nibbles, const uint8_t *restrict integers, int count) {
    for (int i = 0; i < count; i++)
        nibbles[i] = (uint8_t)((integers[i] & 15) | integers[count + i] << 4);
}

// The product gathers the low bits of eight little-endian bytes in the top one.
PORTABLE void pack_fifth_bits(uint8_t *bits, const uint8_t *integers) {
    for (int i = 0; i < SHORT_WEIGHTS / 8; i++) {
        uint64_t eight;
        memcpy(&eight, integers + 8 * i, sizeof eight);
        bits[i] = (uint8_t)((eight >> 4 & 0x0101010101010101) * 0x0102040810204080 >> 56);
    }
}

PORTABLE void store_short_block(tamis_type type, const struct short_block *from, void *blocks,
                                int64_t index) {
    if (type == TAMIS_Q4_0) {
        struct q4_0_block *block = (struct q4_0_block *)blocks + index;
        block->scale = from->scale;
        pack_nibbles(block->nibbles, from->integers, sizeof block->nibbles);
    } else if (type == TAMIS_Q4_1) {
        struct q4_1_block *block = (struct q4_1_block *)blocks + index;
        block->scale = from->scale;
        block->offset = from->offset;
        pack_nibbles(block->nibbles, from->integers, sizeof block->nibbles);
    } else if (type == TAMIS_Q5_0) {
        struct q5_0_block *block = (struct q5_0_block *)blocks + index;
        block->scale = from->scale;
        pack_fifth_bits(block->fifth_bits, from->integers);
        pack_nibbles(block->nibbles, from->integers, sizeof block->nibbles);
    } else {
        struct q5_1_block *block = (struct q5_1_block *)blocks + index;
        block->scale = from->scale;
        block->offset = from->offset;
        pack_fifth_bits(block->fifth_bits, from->integers);
        pack_nibbles(block->nibbles, from->integers, sizeof block->nibbles);
    }
}

PORTABLE void encode_short_blocks(tamis_type type, struct grid grid, const float *floats, void *blocks,
                                  int64_t weights) {
    for (int64_t at = 0; at < weights; at += SHORT_GROUP_WEIGHTS) {
        const int64_t count = smaller(SHORT_GROUP_WEIGHTS, weights - at);
        const float *group = floats + at;
        float padded[SHORT_GROUP_WEIGHTS];
        if (count < SHORT_GROUP_WEIGHTS)
            group = memcpy(memset(padded, 0, sizeof padded), group, (size_t)count * sizeof *group);
        struct slices slices;
        load_slices(grid, group, &slices);
        const struct fit fit = fit_slices(grid, &slices);
        f16_element scales[LANES], offsets[LANES];
        store_finite_halves(scales, fit.scale);
        store_finite_halves(offsets, fit.offset);
        for (int lane = 0; lane < count / SHORT_WEIGHTS; lane++) {
            struct short_block block = {.scale = scales[lane], .offset = offsets[lane]};
            round_slice(grid, group + lane * SHORT_WEIGHTS, f16_to_float(block.scale),
                        grid.offset == NO_OFFSET ? 0 : f16_to_float(block.offset), block.integers);
            store_short_block(type, &block, blocks, at / SHORT_WEIGHTS + lane);
        }
    }
}

// These formats are expected to be quick to write, so they get few trials.
static void q4_0_from_floats(const float *floats, void *blocks, int64_t weights) {
    const struct grid grid = {Q4_0_SLICE, -Q4_0_ZERO, Q4_0_ZERO - 1, NO_OFFSET, 3, 0.4F};
    encode_short_blocks(TAMIS_Q4_0, grid, floats, blocks, weights);
}

static void q5_0_from_floats(const float *floats, void *blocks, int64_t weights) {
    const struct grid grid = {Q5_0_SLICE, -Q5_0_ZERO, Q5_0_ZERO - 1, NO_OFFSET, 3, 0.4F};
    encode_short_blocks(TAMIS_Q5_0, grid, floats, blocks, weights);
}

static void q4_1_from_floats(const float *floats, void *blocks, int64_t weights) {
    const struct grid grid = {Q4_1_SLICE, 0, 15, ANY_OFFSET, 1, 0};
    encode_short_blocks(TAMIS_Q4_1, grid, floats, blocks, weights);
}

static void q5_1_from_floats(const float *floats, void *blocks, int64_t weights) {
    const struct grid grid = {Q5_1_SLICE, 0, 31, ANY_OFFSET, 1, 0};
    encode_short_blocks(TAMIS_Q5_1, grid, floats, blocks, weights);
}
