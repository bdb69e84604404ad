// Blocks offer their best keys to an integer maximum, which no order of arrival changes. The last publishes.
#include "cuda/launch.cuh"
#include "cuda/primitives.cuh"
#include "ops/sample/greedy.h"

static __global__ void __launch_bounds__(GREEDY_THREADS)
    greedy_kernel(struct greedy step, greedy_scratch *scratch) {
    __shared__ unsigned long long warp_best[GREEDY_THREADS / WARP_LANES];
    await_previous_kernel();
    unsigned long long best = 0;
    for (int id = blockIdx.x * GREEDY_THREADS + threadIdx.x; id < step.count;
         id += gridDim.x * GREEDY_THREADS)
        best = max(best, (unsigned long long)greedy_key(__ldcg(step.logits + id), id));
    best = lanes_max(best);
    if (threadIdx.x % WARP_LANES == 0)
        warp_best[threadIdx.x / WARP_LANES] = best;
    __syncthreads();
    best = lanes_max(warp_best[threadIdx.x % (GREEDY_THREADS / WARP_LANES)]);
    if (threadIdx.x == 0)
        atomicMax(&scratch->best, best);
    if (arrive_last(&scratch->arrivals, gridDim.x) && threadIdx.x == 0)
        greedy_publish(&step, __ldcg(step.position), atomicExch(&scratch->best, 0));
}

int greedy_launch(const struct launch *launch, void *stream, const struct greedy *step,
                  struct greedy_scratch *scratch) {
    return launch_kernel(greedy_kernel, launch, stream, *step, scratch);
}
