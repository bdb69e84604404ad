// A block for each item.
#include "cuda/launch.cuh"
#include "ops/rowwise/rowwise_step.cuh"

static __global__ void __launch_bounds__(STEP_THREADS) rowwise_kernel(const __grid_constant__ rowwise step) {
    __shared__ rowwise_shared shared;
    rowwise_step(step, blockIdx.x, shared, [] { await_previous_kernel(); });
}

int rowwise_launch(const struct launch *launch, void *stream, const struct rowwise *step) {
    return launch_kernel(rowwise_kernel, launch, stream, *step);
}
