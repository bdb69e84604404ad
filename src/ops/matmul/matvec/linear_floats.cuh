// Rows of float formats against the input in f32. A warp keeps one segment of the input in registers.
#pragma once

#include "cuda/formats.cuh"
#include "ops/matmul/matvec/linear_share.cuh"
#include "ops/matmul/typed_floats.cuh"

// A lane's part of a segment of the input, for rows that it loads WIDTH weights at a time.
template <typename Format, int WIDTH> struct float_segment {
    static constexpr int PIECES = SEGMENT_COLUMNS / WARP_LANES / WIDTH;
    static constexpr int BYTES = SEGMENT_COLUMNS * sizeof(typename Format::element);
    struct alignas(WIDTH * sizeof(typename Format::element)) piece {
        typename Format::element weights[WIDTH];
    };
    float values[PIECES * WIDTH];
    int columns; // from the lane's first to the row's end

    __device__ __forceinline__ void load(const struct linear &step, const float *input, int segment) {
        const int first = segment * SEGMENT_COLUMNS + lane_index() * WIDTH;
        const float *norm = step.norm;
        columns = (int)step.columns - first;
        const auto column = [](int i) { return i / WIDTH * WARP_LANES * WIDTH + i % WIDTH; };
        const auto for_values = [&](auto value_at) {
            for_items<PIECES * WIDTH>(PIECES * WIDTH, [&](int i) {
                values[i] = column(i) < columns ? value_at(first + column(i)) : 0;
            });
        };
        if (step.input_type == TAMIS_F32)
            for_values([&](int at) { return input[at] * (norm ? norm[at] : 1); });
        else
            for_values([&](int at) { return widen_pair(step.input_type, ((const uint16_t *)input)[at]).x; });
    }

    // With the same segment of a row, over the whole warp.
    __device__ __forceinline__ float product(const uint8_t *weights) const {
        piece loaded[PIECES];
        UNROLL
        for (int p = 0; p < PIECES; p++)
            loaded[p] = p * WARP_LANES * WIDTH < columns
                            ? ((const piece *)weights + lane_index())[p * WARP_LANES]
                            : piece{};
        float sum = 0;
        UNROLL
        for (int i = 0; i < PIECES * WIDTH; i++)
            sum = fmaf(Format::to_float(loaded[i / WIDTH].weights[i % WIDTH]), values[i], sum);
        return lanes_sum(sum);
    }
};

// Calls action(segment) with the float_segment that suits a matrix, if that is of a float format.
template <typename Action>
DEVICE void with_float_segment(const struct linear_plan &plan, int matrix, Action action) {
    with_float_format(plan.step.matrices[matrix].type, [&](auto format) {
        using Format = decltype(format);
        if (plan.matrices[matrix].aligned)
            action(float_segment<Format, 16 / sizeof(typename Format::element)>());
        else
            action(float_segment<Format, 1>());
    });
}

// Leaves sums[item][segment] for every item of a float format.
DEVICE void multiply_float_rows(const struct linear_plan &plan, const share &mine, const float *input,
                                float *sums) {
    const int warps = blockDim.x / WARP_LANES, rows_per_pass = max(warps / plan.segments, 1);
    for (int start = 0, m = 0; m < plan.step.matrix_count; m++) {
        const int end = mine.end_of(m);
        for (int task = threadIdx.x / WARP_LANES; task < rows_per_pass * plan.segments; task += warps) {
            const int segment = task % plan.segments;
            with_float_segment(plan, m, [&](auto held) {
                held.load(plan.step, input, segment);
                for (int item = start + task / plan.segments; item < end; item += rows_per_pass) {
                    const float product =
                        held.product(row_at(plan, place_of(plan, mine, item)) + segment * held.BYTES);
                    if (lane_index() == 0)
                        sums[item * plan.segments + segment] = product;
                }
            });
        }
        start = end;
    }
}
