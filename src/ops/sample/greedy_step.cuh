// Blocks offer their best keys to an integer maximum, which no order of arrival changes. The last publishes.
#pragma once

#include "cuda/primitives.cuh"
#include "ops/sample/greedy.h"

DEVICE void greedy_step(const struct greedy &step, greedy_scratch *scratch, int block, int blocks) {
    __shared__ unsigned long long warp_best[GREEDY_THREADS / WARP_LANES];
    unsigned long long best = 0;
    for (int id = block * GREEDY_THREADS + threadIdx.x; id < step.count; id += blocks * GREEDY_THREADS)
        best = max(best, (unsigned long long)greedy_key(__ldcg(step.logits + id), id));
    best = lanes_max(best);
    if (threadIdx.x % WARP_LANES == 0)
        warp_best[threadIdx.x / WARP_LANES] = best;
    __syncthreads();
    best = lanes_max(warp_best[threadIdx.x % (GREEDY_THREADS / WARP_LANES)]);
    if (threadIdx.x == 0)
        atomicMax(&scratch->best, best);
    if (arrive_last(&scratch->arrivals, blocks) && threadIdx.x == 0)
        greedy_publish(&step, __ldcg(step.position), atomicExch(&scratch->best, 0));
}
