// A block reads its row twice: for the largest logit, and then for the sum of exponentials below it. Each
// thread, warp and block sums in a fixed order. The maximum passes over a NaN, but the sum keeps it.
#include "cuda/launch.cuh"
#include "cuda/primitives.cuh"
#include "ops/score/score.h"

constexpr int WARPS = SCORE_THREADS / WARP_LANES;
static_assert(WARPS == WARP_LANES, "a lane takes each warp's result");

// Gives lane i the value of warp i.
DEVICE float from_every_warp(float value, float *shared) {
    if (lane_index() == 0)
        shared[warp_index()] = value;
    __syncthreads();
    return shared[lane_index()];
}

static __global__ void __launch_bounds__(SCORE_THREADS) score_kernel(struct score step) {
    __shared__ float maxima[WARPS], totals[WARPS];
    await_previous_kernel();
    const float *logits = step.logits + (int64_t)blockIdx.x * step.vocabulary;

    float largest = -INFINITY;
#pragma unroll 8
    for (int i = threadIdx.x; i < step.vocabulary; i += SCORE_THREADS)
        largest = fmaxf(largest, __ldcg(logits + i));
    largest = lanes_max(from_every_warp(lanes_max(largest), maxima));

    float total = 0;
#pragma unroll 8
    for (int i = threadIdx.x; i < step.vocabulary; i += SCORE_THREADS)
        total += expf(__ldcg(logits + i) - largest);
    total = lanes_sum(from_every_warp(lanes_sum(total), totals));

    if (threadIdx.x == 0)
        step.logprobs[blockIdx.x] = __ldcg(logits + __ldcg(step.tokens + blockIdx.x)) - largest - logf(total);
}

int score_launch(const struct launch *launch, void *stream, const struct score *step) {
    return launch_kernel(score_kernel, launch, stream, *step);
}
