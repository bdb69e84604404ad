// A branch norm for one token, by one block's first STEP_THREADS.
#pragma once

#include "cuda/primitives.cuh"
#include "ops/norm/norm.h"

constexpr int NORM_ITEMS = 12; // that a thread loads together: the usual widths take one or two rounds
constexpr int NORM_ROUND = NORM_ITEMS * STEP_THREADS;

// The thread's first element of a row's last round.
DEVICE int last_round(int width, int round = NORM_ROUND) {
    return threadIdx.x + (width - 1) / round * round;
}

// A thread's elements from `first` on, with zeros past the end.
template <int ITEMS> DEVICE void load_items(float (&values)[ITEMS], const float *row, int first, int width) {
    asm volatile("" : "+r"(first)); // or every element's address would keep registers between calls
    row += first, width -= first;
    for_items<ITEMS>(
        ITEMS, [&](int i) { values[i] = i * STEP_THREADS < width ? __ldcg(row + i * STEP_THREADS) : 0; });
}

// `warp_squares` is shared memory with a float for each warp. `await_input` is called once, by all.
template <typename Await>
DEVICE void branch_norm_step(const struct branch_norm &step, int token, float *warp_squares,
                             Await await_input) {
    const int width = step.width;
    const float *branch = step.branch + (int64_t)token * width;
    float *residual = step.residual + (int64_t)token * width;
    float values[NORM_ITEMS] = {}, weights[NORM_ITEMS], residuals[NORM_ITEMS], squares = 0;
    // The last round of the sum is the first of the output, so that its values stay in registers.
    const int last = last_round(width);
    load_items(weights, step.weights, last, width);
    await_input();
    load_items(residuals, residual, last, width);
    for (int first = threadIdx.x; first <= last; first += NORM_ROUND) {
        load_items(values, branch, first, width);
        for_items<NORM_ITEMS>(NORM_ITEMS, [&](int i) { squares = fmaf(values[i], values[i], squares); });
    }
    squares = lanes_sum(squares);
    if (lane_index() == 0)
        warp_squares[warp_index_anew()] = squares;
    sync_first(STEP_THREADS);

    const float total = lanes_sum(lane_index() < STEP_THREADS / WARP_LANES ? warp_squares[lane_index()] : 0);
    const float inverse_rms = rsqrtf(total / (float)width + step.epsilon);
    for (int first = last; first >= 0; first -= NORM_ROUND) {
        if (first < last) {
            load_items(weights, step.weights, first, width);
            load_items(values, branch, first, width);
            load_items(residuals, residual, first, width);
        }
        for_items<NORM_ITEMS>(NORM_ITEMS, [&](int i) {
            if (first + i * STEP_THREADS < width)
                residual[first + i * STEP_THREADS] = residuals[i] + values[i] * inverse_rms * weights[i];
        });
    }
}
