// A block for each token.
#include "cuda/launch.cuh"
#include "ops/norm/norm_step.cuh"

static __global__ void __launch_bounds__(STEP_THREADS)
    branch_norm_kernel(const __grid_constant__ branch_norm step) {
    __shared__ float warp_squares[STEP_THREADS / WARP_LANES];
    branch_norm_step(step, blockIdx.x, warp_squares, [] { await_previous_kernel(); });
}

int branch_norm_launch(const struct launch *launch, void *stream, const struct branch_norm *step) {
    return launch_kernel(branch_norm_kernel, launch, stream, *step);
}
