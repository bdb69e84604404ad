// The input of a linear step: weighted by the norm, rounded to int8, and handed to the lanes that own it.
#pragma once

#include "cuda/primitives.cuh"
#include "format/activations.h"
#include "format/block.h"
#include "ops/matmul/linear_plan.h"

constexpr int SPAN_RUNS = SPAN_COLUMNS / ACTIVATION_RUN;

struct alignas(16) rounded_span {
    uint32_t integers[SPAN_COLUMNS / 4];
    float scales[SPAN_RUNS];
};
static_assert(sizeof(rounded_span) == ROUNDED_SPAN_BYTES);

// What a lane keeps in registers while the rows pass by.
struct span_input {
    rounded_span rounded;
    int sums[SPAN_COLUMNS / MIN_SLICE_WEIGHTS]; // of the integers, to take out a format's zero
    float run_totals[SPAN_RUNS];                // of the rounded values, to multiply a format's offset
};

// Eight floats from `column` on, with zeros past the end. They bypass L1, as another kernel has just
// written them.
DEVICE void load_eight(float (&values)[8], const float *source, int column, int columns, bool aligned) {
    if (aligned) {
        float4 low = {}, high = {};
        if (column < columns) {
            low = __ldcg((const float4 *)(source + column));
            high = __ldcg((const float4 *)(source + column) + 1);
        }
        values[0] = low.x, values[1] = low.y, values[2] = low.z, values[3] = low.w;
        values[4] = high.x, values[5] = high.y, values[6] = high.z, values[7] = high.w;
        return;
    }
    UNROLL
    for (int i = 0; i < 8; i++)
        values[i] = column + i < columns ? __ldcg(source + column + i) : 0;
}

// Adding 1.5 * 2^23 leaves the nearest integer in the low bits, at four times the rate of a conversion.
DEVICE uint32_t round_four(const float *values, float multiplier) {
    uint32_t bits[4];
    UNROLL
    for (int i = 0; i < 4; i++)
        bits[i] = __float_as_uint(fmaf(values[i], multiplier, 0x1.8p23F));
    return __byte_perm(__byte_perm(bits[0], bits[1], 0x40), __byte_perm(bits[2], bits[3], 0x40), 0x5410);
}

// Four neighbouring lanes hold a run.
DEVICE void round_eight(const float (&values)[8], int column, rounded_span *spans) {
    uint32_t largest = 0;
    UNROLL
    for (int i = 0; i < 8; i++)
        largest = max(largest, magnitude_bits(values[i]));
    largest = lanes_max(largest, ACTIVATION_RUN / 8);
    const float multiplier = activation_multiplier(largest);
    rounded_span *span = &spans[column / SPAN_COLUMNS];
    ((uint2 *)span->integers)[column % SPAN_COLUMNS / 8] = {round_four(values, multiplier),
                                                            round_four(values + 4, multiplier)};
    if (column % ACTIVATION_RUN == 0)
        span->scales[column % SPAN_COLUMNS / ACTIVATION_RUN] = activation_scale(largest);
}

// The block rounds input * norm into `spans`, padded with zeros to whole segments, and each warp leaves its
// part of the input's sum of squares. The division by the RMS commutes with the product, so it is left to
// the end, and one barrier after this is enough. `meanwhile` runs once the first loads are under way.
template <typename Action>
DEVICE void prepare_input(const struct linear_plan &plan, const float *input, rounded_span *spans,
                          float *squares, Action meanwhile) {
    const int columns = (int)plan.step.columns, padded = plan.segments * SEGMENT_COLUMNS;
    const float *norm = plan.step.norm;
    float sum_of_squares = 0, values[8], weights[8];
    int column = threadIdx.x * 8;
    load_eight(values, input, column, columns, plan.input_aligned);
    if (norm)
        load_eight(weights, norm, column, columns, plan.input_aligned);
    meanwhile();
    for (; column < padded; column += blockDim.x * 8) {
        float weighted[8];
        UNROLL
        for (int i = 0; i < 8; i++) {
            sum_of_squares = fmaf(values[i], values[i], sum_of_squares);
            weighted[i] = norm ? values[i] * weights[i] : values[i];
        }
        load_eight(values, input, column + blockDim.x * 8, columns, plan.input_aligned);
        if (norm)
            load_eight(weights, norm, column + blockDim.x * 8, columns, plan.input_aligned);
        if (plan.has_blocks)
            round_eight(weighted, column, spans);
    }
    sum_of_squares = lanes_sum(sum_of_squares);
    if (threadIdx.x % WARP_LANES == 0)
        squares[threadIdx.x / WARP_LANES] = sum_of_squares;
}

DEVICE float inverse_rms(const struct linear &step, const float *squares) {
    const int lane = threadIdx.x % WARP_LANES;
    const float total = lanes_sum(lane < blockDim.x / WARP_LANES ? squares[lane] : 0);
    return rsqrtf(total / (float)step.columns + step.norm_epsilon);
}

DEVICE span_input take_span(const rounded_span *span) {
    span_input input = {*span};
    UNROLL
    for (int word = 0; word < SPAN_COLUMNS / 4; word++)
        input.sums[word / 4] = __dp4a((int)input.rounded.integers[word], 0x01010101, input.sums[word / 4]);
    UNROLL
    for (int run = 0; run < SPAN_RUNS; run++)
        input.run_totals[run] =
            input.rounded.scales[run] * (float)(input.sums[2 * run] + input.sums[2 * run + 1]);
    return input;
}
