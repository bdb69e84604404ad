// A block for each item.
#include "cuda/launch.cuh"
#include "ops/rowwise/rowwise_step.cuh"

static __global__ void __launch_bounds__(STEP_THREADS) rowwise_kernel(const __grid_constant__ rowwise step) {
    __shared__ float warp_sums[STEP_THREADS / WARP_LANES];
    await_previous_kernel();
    rowwise_step(step, blockIdx.x, warp_sums);
}

int rowwise_launch(const struct launch *launch, void *stream, const struct rowwise *step) {
    return launch_kernel(rowwise_kernel, launch, stream, *step);
}
