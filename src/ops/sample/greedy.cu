#include "cuda/launch.cuh"
#include "ops/sample/greedy_step.cuh"

static __global__ void __launch_bounds__(GREEDY_THREADS)
    greedy_kernel(struct greedy step, greedy_scratch *scratch) {
    await_previous_kernel();
    greedy_step(step, scratch, blockIdx.x, gridDim.x);
}

int greedy_launch(const struct launch *launch, void *stream, const struct greedy *step,
                  struct greedy_scratch *scratch) {
    return launch_kernel(greedy_kernel, launch, stream, *step, scratch);
}
