// Fetches the experts that a pass needs: one block lists them, and then all copy.
#include "cuda/launch.cuh"
#include "ops/experts/expert_staging.h"
#include "ops/experts/routing.cuh"

// A thread stands for the expert of its number.
static __global__ void __launch_bounds__(GROUP_THREADS)
    list_experts_kernel(const __grid_constant__ fetch_job job) {
    __shared__ choice sorted[GROUP_THREADS / WARP_LANES][MAX_CHOSEN_EXPERTS];
    __shared__ bool needed[MAX_EXPERTS];
    __shared__ int warp_totals[GROUP_THREADS / WARP_LANES];
    const int expert = threadIdx.x;
    needed[expert] = false;
    await_previous_kernel();
    __syncthreads();
    for (int token = warp_index(); token < job.tokens; token += GROUP_THREADS / WARP_LANES) {
        route_token(job.routing, token, sorted[warp_index()]);
        if (lane_index() < job.routing.chosen)
            needed[sorted[warp_index()][lane_index()].id] = true;
        __syncwarp();
    }
    __syncthreads();
    const int before = block_sum_before((int)needed[expert], warp_totals);
    if (needed[expert])
        job.staging.needed[1 + before] = expert;
    if (expert == GROUP_THREADS - 1)
        job.staging.needed[0] = before + needed[expert];
}

// Blocks take pieces of the experts in turn.
static __global__ void __launch_bounds__(COPY_EXPERTS_THREADS)
    copy_experts_kernel(const __grid_constant__ fetch_job job) {
    constexpr int TOGETHER = 4, PIECE_WORDS = TOGETHER * COPY_EXPERTS_THREADS;
    await_previous_kernel();
    const int64_t experts = job.staging.needed[0];
    for (int s = 0; s < job.staging.stack_count; s++) {
        const staged_stack &stack = job.staging.stacks[s];
        const int64_t words = stack.bytes / sizeof(uint4), pieces = divide_up(words, PIECE_WORDS);
        for (int64_t piece = blockIdx.x; piece < experts * pieces; piece += gridDim.x) {
            const int64_t start = job.staging.needed[1 + piece / pieces] * words;
            const int64_t first = piece % pieces * PIECE_WORDS + threadIdx.x;
            uint4 loaded[TOGETHER];
            const auto for_words = [&](auto action) {
                for_items<TOGETHER>(TOGETHER, [&](int i) {
                    if (const int64_t word = first + i * COPY_EXPERTS_THREADS; word < words)
                        action(loaded[i], start + word);
                });
            };
            for_words([&](uint4 &value, int64_t word) { value = __ldcs((const uint4 *)stack.host + word); });
            for_words([&](uint4 value, int64_t word) { ((uint4 *)stack.staged)[word] = value; });
        }
    }
}

int list_experts_launch(const struct launch *launch, void *stream, const struct fetch_job *job) {
    return launch_kernel(list_experts_kernel, launch, stream, *job);
}

int copy_experts_launch(const struct launch *launch, void *stream, const struct fetch_job *job) {
    return launch_kernel(copy_experts_kernel, launch, stream, *job);
}
