// The arithmetic of SUMS_DECODING, which the skinny, the fused and the warpgroup kernels follow to the bit.
//
//   1. A token is cut into chunks of TILE_COLUMNS. Each is multiplied by the norm's weights, scaled by a
//      power of two if f16 needs that, and rounded.
//   2. A chunk's product with a row is one chain of tensor-core products from zero, with that scale undone.
//      `mma` and `wgmma` give the same bits for the same chain.
//   3. The chunks of a split are added in order, and then the splits, whose length the matrices decide. An
//      expert's row is one split.
//   4. The total is multiplied by the matrix's scale over the token's RMS, and gets its bias, its gate, the
//      step's factor and its residual.
//
// So any warp of any block can take any chunk, and no kernel needs to see a whole token before it starts.
#pragma once

#include "format/activations.h"
#include "ops/matmul/gemm/weight_tile.cuh"

constexpr int HIGHEST_EXPONENT = 14, LOWEST_CHUNK_EXPONENT = -8;

// The power of two that brings a largest magnitude near the top of f16's range. It is 0 where that magnitude
// is neither near overflow nor below 2^lowest, where its neighbours would be subnormal.
DEVICE int exponent_for(float largest, int lowest) {
    constexpr int BIAS = 127;
    const int exponent = (int)(magnitude_bits(largest) >> 23) - BIAS;
    const bool as_is =
        (exponent >= lowest && exponent <= HIGHEST_EXPONENT) || largest == 0 || exponent > BIAS;
    return as_is ? 0 : min(HIGHEST_EXPONENT - exponent, BIAS - 1);
}

// For numbers below 2^20, in a fifth of the instructions.
DEVICE int small_quotient(int dividend, int divisor) {
    return (int)__fdividef((float)dividend + 0.5F, (float)divisor);
}

DEVICE float power_of_two(int exponent) {
    return float_from_bits((uint32_t)(127 + exponent) << 23);
}

// A lane has four neighbouring columns of each span. Those past the row's end are zeros.
struct input_chunk {
    float fours[TILE_SPANS][4];

    // It bypasses L1, since another multiprocessor may just have written the row.
    __device__ __forceinline__ void load(const float *row, int chunk, int columns, bool aligned) {
        const int first = chunk * TILE_COLUMNS + 4 * lane_index();
        if (!aligned)
            return for_items<4 * TILE_SPANS>(4 * TILE_SPANS, [&](int i) {
                const int at = i / 4 * TILE_SPAN_COLUMNS + i % 4;
                fours[i / 4][i % 4] = at < columns - first ? __ldcg(row + first + at) : 0;
            });
        for_items<TILE_SPANS>(TILE_SPANS, [&](int span) {
            const int at = span * TILE_SPAN_COLUMNS;
            const float4 four = at < columns - first ? __ldcg((const float4 *)(row + first + at)) : float4{};
            fours[span][0] = four.x, fours[span][1] = four.y, fours[span][2] = four.z,
            fours[span][3] = four.w;
        });
    }
};

struct rounded_chunk {
    uint2 fours[TILE_SPANS]; // the same columns, crossed
    int exponent;
    float squares; // of the whole chunk, before the norm's weights
};

DEVICE rounded_chunk round_chunk(input_chunk input, const input_chunk &norm, bool normed) {
    const auto for_values = [&](auto action) {
        for_items<4 * TILE_SPANS>(4 * TILE_SPANS, [&](int i) { action(input.fours[i / 4][i % 4], i); });
    };
    rounded_chunk rounded = {};
    if (normed)
        for_values([&](float &value, int i) {
            rounded.squares = fmaf(value, value, rounded.squares);
            value *= norm.fours[i / 4][i % 4];
        });
    float largest = 0;
    for_values([&](float value, int) { largest = fmaxf(largest, fabsf(value)); });
    rounded.exponent =
        exponent_for(float_from_bits(warp_max(magnitude_bits(largest))), LOWEST_CHUNK_EXPONENT);
    if (normed)
        rounded.squares = lanes_sum(rounded.squares);
    if (rounded.exponent)
        for_values([&](float &value, int) { value *= power_of_two(rounded.exponent); });
    for_items<TILE_SPANS>(TILE_SPANS,
                          [&](int span) { rounded.fours[span] = crossed_four(input.fours[span]); });
    return rounded;
}

DEVICE float inverse_rms_of(const float *squares, int chunks, int columns, float epsilon) {
    float total = 0;
#pragma unroll 4
    for (int chunk = 0; chunk < chunks; chunk++)
        total += squares[chunk];
    return rsqrtf(__fdividef(total, (float)columns) + epsilon);
}

// Division's slow path would take longer than all the rest of a kernel's ending.
DEVICE float apply_gate(enum activation activation, float gate, float value) {
    const struct gate_terms terms = gate_terms(activation, gate, value);
    return __fdividef(terms.gate, 1 + __expf(-terms.slope)) * terms.value;
}

// It flushes subnormals, as the skinny kernel's addition in memory does.
DEVICE float add_residual(float value, float residual) {
    asm("add.rn.ftz.f32 %0, %0, %1;" : "+f"(value) : "f"(residual));
    return value;
}
