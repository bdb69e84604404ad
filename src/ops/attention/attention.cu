// An attention step as a kernel of its own: heads along the grid's x, and splits along its y.
#include "cuda/launch.cuh"
#include "ops/attention/attention_step.cuh"

static __global__ void __launch_bounds__(ATTENTION_THREADS, 1)
    attention_kernel(const __grid_constant__ struct attention_plan plan) {
    __shared__ attention_shared shared;
    attention_step(plan, blockIdx.x, blockIdx.y, shared, [] { await_previous_kernel(); });
}

int attention_launch(const struct attention_plan *plan, void *stream) {
    return launch_kernel(attention_kernel, &plan->launch, stream, *plan);
}
