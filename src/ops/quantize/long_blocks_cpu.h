// Encoders of the formats with 256 weights in a block, whose scales and offsets are small multiples of f16
// units. Each slice is first fitted freely. The largest fit sets the unit, and each slice then tries the
// multiples around its own fit.
#pragma once

#include "format/q4_k.h"
#include "format/q5_k.h"
#include "format/q6_k.h"
#include "ops/quantize/search_cpu.h"
#include "ops/quantize/short_blocks_cpu.h"

enum { LONG_WEIGHTS = 256, MAX_LONG_SLICES = LONG_WEIGHTS / MIN_SLICE_WEIGHTS };

// Q4_K and Q5_K keep 6 bits of each multiple, and Q6_K a signed byte.
enum { K_HIGHEST_MULTIPLE = 63, Q6_K_HIGHEST_MULTIPLE = INT8_MAX };

struct multiples {
    f16_element unit;
    float of_slice[MAX_LONG_SLICES];
};

// An offset is minus a minimum.
struct long_block {
    struct multiples scales, minimums;
    uint8_t integers[LONG_WEIGHTS];
};

// Rounds up, so that the largest value is in reach even where f16 is subnormal and coarse.
PORTABLE f16_element unit_for(const float *values, int count, float highest) {
    float largest = 0;
    for (int i = 0; i < count; i++)
        largest = fabsf(values[i]) > largest ? fabsf(values[i]) : largest;
    const float wanted = largest / highest < F16_LARGEST ? largest / highest : F16_LARGEST;
    const f16_element unit = f16_from_float(wanted);
    return (f16_element)(unit + (f16_to_float(unit) < wanted));
}

// Replaces the free scales and minimums of LANES slices, from `first`, with multiples of the block's units.
PORTABLE void choose_multiples(struct grid grid, struct grid range, const struct slices *slices, int first,
                               struct long_block *block) {
    const lanes scale_unit = splat(f16_to_float(block->scales.unit));
    const lanes minimum_unit = splat(f16_to_float(block->minimums.unit));
    const lanes free_scale = load_lanes(block->scales.of_slice + first) * reciprocal(scale_unit);
    const lanes free_minimum = load_lanes(block->minimums.of_slice + first) * reciprocal(minimum_unit);
    const int minimum_reach = grid.offset == NO_OFFSET ? 0 : 1;
    struct fit best = {.error = splat(INFINITY)};
    for (int scale_shift = -1; scale_shift <= 1; scale_shift++)
        for (int minimum_shift = -minimum_reach; minimum_shift <= minimum_reach; minimum_shift++) {
            const lanes scale = nearest_integer(range, free_scale + (float)scale_shift);
            const lanes minimum = nearest_integer(range, free_minimum + (float)minimum_shift);
            const lanes error = measure_fit(grid, slices, scale * scale_unit, -minimum * minimum_unit).error;
            keep_better(&best, (struct fit){scale, minimum, error});
        }
    store_lanes(block->scales.of_slice + first, best.scale);
    store_lanes(block->minimums.of_slice + first, best.offset);
}

// `range` gives the lowest and highest multiple.
PORTABLE void fit_long_block(struct grid grid, struct grid range, const float *floats,
                             struct long_block *block) {
    const int count = LONG_WEIGHTS / grid.slice;
    struct slices slices[MAX_LONG_SLICES / LANES];
    for (int first = 0; first < count; first += LANES) {
        load_slices(grid, floats + first * grid.slice, &slices[first / LANES]);
        const struct fit fit = fit_slices(grid, &slices[first / LANES]);
        store_lanes(block->scales.of_slice + first, fit.scale);
        store_lanes(block->minimums.of_slice + first, -fit.offset);
    }
    block->scales.unit = unit_for(block->scales.of_slice, count, range.highest);
    block->minimums.unit = unit_for(block->minimums.of_slice, count, range.highest);
    for (int first = 0; first < count; first += LANES)
        choose_multiples(grid, range, &slices[first / LANES], first, block);
    for (int slice = 0; slice < count; slice++)
        round_slice(grid, floats + slice * grid.slice,
                    f16_to_float(block->scales.unit) * block->scales.of_slice[slice],
                    -f16_to_float(block->minimums.unit) * block->minimums.of_slice[slice],
                    block->integers + slice * grid.slice);
}

static void pack_k_header(struct k_header *header, const struct long_block *from) {
    header->scale_unit = from->scales.unit;
    header->minimum_unit = from->minimums.unit;
    for (int i = 0; i < 4; i++) {
        const int late_scale = (int)from->scales.of_slice[4 + i];
        const int late_minimum = (int)from->minimums.of_slice[4 + i];
        header->packed[i] = (uint8_t)((int)from->scales.of_slice[i] | late_scale >> 4 << 6);
        header->packed[4 + i] = (uint8_t)((int)from->minimums.of_slice[i] | late_minimum >> 4 << 6);
        header->packed[8 + i] = (uint8_t)((late_scale & 15) | late_minimum << 4);
    }
}

// What Q4_K and Q5_K share.
static void encode_k_block(float highest, const float *floats, struct long_block *fitted,
                           struct k_header *header, uint8_t *nibbles) {
    const struct grid grid = {Q4_K_SLICE, 0, highest, NEGATIVE_OFFSET, 5, 0.3F};
    fit_long_block(grid, (struct grid){.highest = K_HIGHEST_MULTIPLE}, floats, fitted);
    pack_k_header(header, fitted);
    for (int at = 0; at < LONG_WEIGHTS; at += 2 * Q4_K_SLICE)
        pack_nibbles(nibbles + at / 2, fitted->integers + at, Q4_K_SLICE);
}

static void q4_k_from_floats(const float *floats, void *blocks, int64_t weights) {
    for (int64_t at = 0; at < weights; at += Q4_K_WEIGHTS) {
        struct q4_k_block *block = (struct q4_k_block *)blocks + at / Q4_K_WEIGHTS;
        struct long_block fitted;
        encode_k_block(15, floats + at, &fitted, &block->header, block->nibbles);
    }
}

static void q5_k_from_floats(const float *floats, void *blocks, int64_t weights) {
    for (int64_t at = 0; at < weights; at += Q5_K_WEIGHTS) {
        struct q5_k_block *block = (struct q5_k_block *)blocks + at / Q5_K_WEIGHTS;
        struct long_block fitted;
        encode_k_block(31, floats + at, &fitted, &block->header, block->nibbles);
        memset(block->fifth_bits, 0, sizeof block->fifth_bits);
        for (int slice = 0; slice < Q5_K_WEIGHTS / Q5_K_SLICE; slice++)
            for (int i = 0; i < Q5_K_SLICE; i++)
                block->fifth_bits[i] |= (uint8_t)(fitted.integers[slice * Q5_K_SLICE + i] >> 4 << slice);
    }
}

static void pack_q6_k_half(struct q6_k_block *block, int half, const struct long_block *from) {
    const uint8_t *integers = from->integers + half * MAX_PART_WEIGHTS;
    pack_nibbles(block->nibbles[half], integers, sizeof block->nibbles[half]);
    for (int i = 0; i < 32; i++)
        block->top_bits[half][i] = (uint8_t)(integers[i] >> 4 | integers[32 + i] >> 4 << 2 |
                                             integers[64 + i] >> 4 << 4 | integers[96 + i] >> 4 << 6);
    for (int i = 0; i < 8; i++)
        block->scales[half][i] = (int8_t)from->scales.of_slice[8 * half + i];
}

static void q6_k_from_floats(const float *floats, void *blocks, int64_t weights) {
    const struct grid grid = {Q6_K_SLICE, -Q6_K_ZERO, Q6_K_ZERO - 1, NO_OFFSET, 13, 0.4F};
    const struct grid range = {.lowest = INT8_MIN, .highest = Q6_K_HIGHEST_MULTIPLE};
    for (int64_t at = 0; at < weights; at += Q6_K_WEIGHTS) {
        struct q6_k_block *block = (struct q6_k_block *)blocks + at / Q6_K_WEIGHTS;
        struct long_block fitted;
        fit_long_block(grid, range, floats + at, &fitted);
        pack_q6_k_half(block, 0, &fitted);
        pack_q6_k_half(block, 1, &fitted);
        block->scale_unit = fitted.scales.unit;
    }
}
