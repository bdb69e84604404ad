// A block for each token.
#include "cuda/launch.cuh"
#include "cuda/primitives.cuh"
#include "ops/norm/norm.h"

static __global__ void __launch_bounds__(NORM_THREADS)
    branch_norm_kernel(const __grid_constant__ branch_norm step) {
    constexpr int ITEMS = 4; // loaded together
    __shared__ float warp_squares[NORM_THREADS / WARP_LANES];
    static_assert(NORM_THREADS / WARP_LANES == WARP_LANES, "a lane reads each warp's sum");
    await_previous_kernel();
    const float *branch = step.branch + (int64_t)blockIdx.x * step.width;
    float *residual = step.residual + (int64_t)blockIdx.x * step.width, squares = 0;
#pragma unroll ITEMS
    for (int i = threadIdx.x; i < step.width; i += NORM_THREADS)
        squares = fmaf(branch[i], branch[i], squares);
    squares = lanes_sum(squares);
    if (lane_index() == 0)
        warp_squares[warp_index()] = squares;
    __syncthreads();
    const float inverse_rms =
        rsqrtf(lanes_sum(warp_squares[lane_index()]) / (float)step.width + step.epsilon);
    for (int first = threadIdx.x; first < step.width; first += ITEMS * NORM_THREADS) {
        float sums[ITEMS];
        for_items<ITEMS>(ITEMS, [&](int i) {
            const int at = min(first + i * NORM_THREADS, step.width - 1);
            sums[i] = residual[at] + branch[at] * inverse_rms * step.weights[at];
        });
        for_items<ITEMS>(ITEMS, [&](int i) {
            if (first + i * NORM_THREADS < step.width)
                residual[first + i * NORM_THREADS] = sums[i];
        });
    }
}

int branch_norm_launch(const struct launch *launch, void *stream, const struct branch_norm *step) {
    return launch_kernel(branch_norm_kernel, launch, stream, *step);
}
