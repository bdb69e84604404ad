// Fetches the experts that a pass needs: one block decides what moves, and then all copy it.
#include "cuda/launch.cuh"
#include "ops/experts/expert_cache.h"
#include "ops/experts/routing.cuh"

// A thread stands for the expert of its number, and for the slot.
static __global__ void __launch_bounds__(GROUP_THREADS)
    choose_slots_kernel(const __grid_constant__ fetch_job job) {
    __shared__ choice sorted[GROUP_THREADS / WARP_LANES][MAX_CHOSEN_EXPERTS];
    __shared__ uint64_t last_used[MAX_EXPERTS];
    __shared__ int16_t oldest_first[MAX_EXPERTS];
    __shared__ bool needed[MAX_EXPERTS];
    __shared__ int warp_totals[GROUP_THREADS / WARP_LANES];
    const expert_cache &cache = job.cache;
    const int index = threadIdx.x;
    needed[index] = false;
    await_previous_kernel();
    const uint64_t now = *cache.clock + 1;
    if (index < cache.slots)
        last_used[index] = cache.last_used[index];
    int slot = index < job.routing.experts && cache.slots ? cache.slot_of[index] : -1;
    if (slot >= 0 && cache.owners[slot] != index + 1)
        slot = -1;
    __syncthreads();

    for (int token = warp_index(); token < job.tokens; token += GROUP_THREADS / WARP_LANES) {
        if (is_padding(job.segments, token))
            continue;
        route_token(job.routing, token, sorted[warp_index()]);
        if (lane_index() < job.routing.chosen)
            needed[sorted[warp_index()][lane_index()].id] = true;
        __syncwarp();
    }
    __syncthreads();
    const bool hits = needed[index] && slot >= 0, misses = needed[index] && slot < 0;
    if (hits)
        cache.last_used[slot] = last_used[slot] = now;
    const int spare = cache.slots - __syncthreads_count(hits);

    if (index < cache.slots) {
        int older = 0;
        for (int other = 0; other < cache.slots; other++)
            older += last_used[other] < last_used[index] ||
                     (last_used[other] == last_used[index] && other < index);
        oldest_first[older] = (int16_t)index;
    }
    constexpr int HIT = 1 << 16; // both counts in one sum
    const int before = block_sum_before(misses + hits * HIT, warp_totals), miss = before % HIT;
    const int victim = misses && miss < spare ? oldest_first[miss] : -1;
    if (victim >= 0) {
        cache.last_used[victim] = now;
        cache.owners[victim] = (int16_t)(index + 1);
        cache.slot_of[index] = (int16_t)victim;
    }
    const bool moves = misses || (hits && job.stages);
    const int move = miss + (job.stages ? before / HIT : 0);
    if (moves)
        cache.moves[move] = {(int16_t)index, (int16_t)slot, (int16_t)victim};
    if (index == GROUP_THREADS - 1)
        *cache.move_count = move + moves, *cache.clock = now;
}

// Blocks take pieces of the experts in turn, so those from the host and those from the cache overlap.
static __global__ void __launch_bounds__(COPY_EXPERTS_THREADS)
    copy_experts_kernel(const __grid_constant__ fetch_job job) {
    constexpr int TOGETHER = 4, PIECE_WORDS = TOGETHER * COPY_EXPERTS_THREADS;
    await_previous_kernel();
    const int64_t moves = *job.cache.move_count;
    for (int s = 0; s < job.cache.stack_count; s++) {
        const cached_stack &stack = job.cache.stacks[s];
        const int64_t words = stack.bytes / sizeof(uint4), pieces = divide_up(words, PIECE_WORDS);
        for (int64_t piece = blockIdx.x; piece < moves * pieces; piece += gridDim.x) {
            const expert_move move = job.cache.moves[piece / pieces];
            const int64_t first = piece % pieces * PIECE_WORDS + threadIdx.x;
            const uint4 *source = move.from_slot < 0 ? (const uint4 *)stack.host + move.expert * words
                                                     : (const uint4 *)stack.cached + move.from_slot * words;
            uint4 loaded[TOGETHER];
            const auto for_words = [&](auto action) {
                for_items<TOGETHER>(TOGETHER, [&](int i) {
                    if (const int64_t word = first + i * COPY_EXPERTS_THREADS; word < words)
                        action(loaded[i], word);
                });
            };
            for_words([&](uint4 &value, int64_t word) { value = __ldcs(source + word); });
            if (move.to_slot >= 0)
                for_words([&](uint4 value, int64_t word) {
                    ((uint4 *)stack.cached)[move.to_slot * words + word] = value;
                });
            if (job.stages)
                for_words([&](uint4 value, int64_t word) {
                    ((uint4 *)stack.staged)[move.expert * words + word] = value;
                });
        }
    }
}

int choose_slots_launch(const struct launch *launch, void *stream, const struct fetch_job *job) {
    return launch_kernel(choose_slots_kernel, launch, stream, *job);
}

int copy_experts_launch(const struct launch *launch, void *stream, const struct fetch_job *job) {
    return launch_kernel(copy_experts_kernel, launch, stream, *job);
}
