// A linear step for one token: norm, up to three matrices of any formats, bias, gate or residual.
//
// One block a multiprocessor owns an equal run of every matrix's rows. Threads own columns, not rows: a lane
// keeps a span of 128 rounded inputs in registers throughout, and an octet of 8 lanes covers a segment of
// 1,024. So the inner loop reads nothing but weights, each once.
//
//   1. prepare_input    barrier: the rounded input and the sums of squares are in shared memory
//   2. multiply_*_rows  barrier: so is a sum for every segment of every row
//   3. finish_rows      adds them in a fixed order, so a run repeats bit for bit
#pragma once

#include "ops/matmul/matvec/linear_blocks.cuh"
#include "ops/matmul/matvec/linear_floats.cuh"
#include "ops/matmul/matvec/linear_output.cuh"

// Keeps memory busy while the previous kernel ends and the input is rounded.
DEVICE void prefetch_first_rows(const struct linear_plan &plan, const share &mine) {
    if (threadIdx.x % WARP_LANES != 0)
        return;
    const int count = min(plan.prefetched_rows, mine.items());
    for (int item = threadIdx.x / WARP_LANES; item < count; item += blockDim.x / WARP_LANES) {
        const place where = place_of(plan, mine, item);
        prefetch_to_l2(row_at(plan, where), plan.matrices[where.matrix].row_bytes);
    }
    if (plan.step.norm && threadIdx.x == 0 && mine.block == 0)
        prefetch_to_l2(plan.step.norm, (int)plan.step.columns * (int)sizeof(float));
}

// `await_input` returns once the input may be read and the output written. What comes before it reads only
// weights.
template <typename Await>
DEVICE void linear_step(const struct linear_plan &plan, int block, int64_t token, uint8_t *shared,
                        Await await_input) {
    rounded_span *spans = (rounded_span *)(shared + plan.rounded_offset);
    float *squares = (float *)(shared + plan.squares_offset), *sums = (float *)(shared + plan.sums_offset);
    const float *input = floats_after(plan.step.input, plan.step.input_type, token * plan.step.input_stride);
    const share mine = share_of(plan, block);
    octet_stream stream = open_stream(plan, mine);

    const auto fetch_first = [&] { fetch(plan, seek(plan, mine, &stream), &stream); };
    if (plan.step.weights_settled)
        fetch_first();
    prefetch_first_rows(plan, mine);
    await_input();
    prepare_input(plan, blockDim.x, input, spans, squares, [&] {
        if (!plan.step.weights_settled)
            fetch_first();
    });
    __syncthreads();

    for (int m = 0; m < plan.step.matrix_count; m++) {
        with_block_format(plan.step.matrices[m].type, [&](auto format) {
            multiply_block_rows<decltype(format)>(plan, mine, m, mine.end_of(m), &stream, spans, shared,
                                                  sums);
        });
        skip_rows(plan, mine, mine.end_of(m), &stream);
    }
    if (plan.has_floats)
        multiply_float_rows(plan, mine, input, sums);
    float *output = floats_after(plan.step.output, plan.step.output_type, token * plan.step.output_stride);
    const row_extras extras = extras_of(plan, mine, threadIdx.x, output);
    const float scale = inverse_rms(plan, squares);
    __syncthreads();

    finish_rows(plan, mine, threadIdx.x, blockDim.x, sums, scale, extras, output);
}
