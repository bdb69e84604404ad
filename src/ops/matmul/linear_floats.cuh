// Rows of float formats against the input in f32. A warp keeps one segment of the input in registers.
#pragma once

#include "cuda/formats.cuh"
#include "ops/matmul/linear_share.cuh"

// Leaves sums[item][segment] for every `row_step`th item from `item` to `end`. A lane loads WIDTH weights at
// a time.
template <typename Format, int WIDTH>
DEVICE void multiply_float_segment(const struct linear_plan &plan, const share &mine, const float *input,
                                   int segment, int item, int end, int row_step, float *sums) {
    struct alignas(WIDTH * sizeof(typename Format::element)) piece {
        typename Format::element weights[WIDTH];
    };
    constexpr int PIECES = SEGMENT_COLUMNS / WARP_LANES / WIDTH;
    const int lane = threadIdx.x % WARP_LANES, first = segment * SEGMENT_COLUMNS + lane * WIDTH;
    const int columns = (int)plan.step.columns - first;
    const float *norm = plan.step.norm;

    float values[PIECES * WIDTH];
    UNROLL
    for (int i = 0; i < PIECES * WIDTH; i++) {
        const int column = i / WIDTH * WARP_LANES * WIDTH + i % WIDTH;
        values[i] = column < columns ? input[first + column] * (norm ? norm[first + column] : 1) : 0;
    }
    for (; item < end; item += row_step) {
        const piece *row = (const piece *)row_at(plan, place_of(plan, mine, item)) + first / WIDTH;
        piece loaded[PIECES];
        UNROLL
        for (int p = 0; p < PIECES; p++)
            loaded[p] = p * WARP_LANES * WIDTH < columns ? row[p * WARP_LANES] : piece{};
        float product = 0;
        UNROLL
        for (int i = 0; i < PIECES * WIDTH; i++)
            product = fmaf(Format::to_float(loaded[i / WIDTH].weights[i % WIDTH]), values[i], product);
        product = lanes_sum(product);
        if (lane == 0)
            sums[item * plan.segments + segment] = product;
    }
}

// Leaves sums[item][segment] for every item of a float format.
DEVICE void multiply_float_rows(const struct linear_plan &plan, const share &mine, const float *input,
                                float *sums) {
    const int warps = blockDim.x / WARP_LANES, rows_per_pass = max(warps / plan.segments, 1);
    for (int start = 0, m = 0; m < plan.step.matrix_count; m++) {
        const int end = mine.end_of(m);
        for (int task = threadIdx.x / WARP_LANES; task < rows_per_pass * plan.segments; task += warps) {
            const int segment = task % plan.segments, item = start + task / plan.segments;
            with_float_format(plan.step.matrices[m].type, [&](auto format) {
                using Format = decltype(format);
                constexpr int WIDE = 16 / sizeof(typename Format::element);
                if (plan.matrices[m].aligned)
                    multiply_float_segment<Format, WIDE>(plan, mine, input, segment, item, end, rows_per_pass,
                                                         sums);
                else
                    multiply_float_segment<Format, 1>(plan, mine, input, segment, item, end, rows_per_pass,
                                                      sums);
            });
        }
        start = end;
    }
}
