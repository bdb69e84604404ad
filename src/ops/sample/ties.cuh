// Of the tokens with the logit at a cut, the first by id are kept. So only one block has to find the last of
// them: to the blocks before it the cut keeps all ties, and to those after it none.
#pragma once

#include "ops/sample/cluster.cuh"
#include "ops/sample/measure.cuh"

constexpr uint32_t ALL_TIES = UINT32_MAX;

// The measure of the kept tokens: block b's in lane b, and this block's warp w's in lane w.
struct shares {
    uint64_t of_block, of_warp;
};

struct found_cut {
    uint64_t key; // holds for this block's tokens only
    float logit;
    shares kept;
};

// Every member is written out: nvcc 13.0 can leave the omitted members of a braced temporary undefined.
DEVICE found_cut unsearched(uint64_t key) {
    return {key, -INFINITY, {0, 0}};
}

// Takes from *target what the lanes before one have, and returns whether the rest is within that lane's part.
template <typename Count> DEVICE bool lane_holds(int lane, Count part, Count *target) {
    *target -= warp_sum(lane_index() < lane ? part : 0);
    return *target < __shfl_sync(ALL_LANES, part, lane);
}

// The place in the slice at which the running sum of amount_at(place) first exceeds the target, in one
// thread, and -1 in the others. Lane w gives warp w's sum, and the whole block searches the run that holds
// the target.
template <typename Count, typename Amount>
DEVICE int place_holding(sample_shared &shared, const slice &mine, Count of_warp, Count target,
                         Amount amount_at) {
    Count through = of_warp;
    UNROLL
    for (int distance = 1; distance < SAMPLE_WARPS; distance *= 2)
        if (const Count earlier = __shfl_up_sync(ALL_LANES, through, distance); lane_index() >= distance)
            through += earlier;
    const int run = __ffs(__ballot_sync(ALL_LANES, through > target)) - 1;
    target -= __shfl_sync(ALL_LANES, through - of_warp, run);

    const int each = (mine.warp_tokens() + SAMPLE_THREADS - 1U) / SAMPLE_THREADS,
              start = run * mine.warp_tokens();
    const int begin = start + threadIdx.x * each, end = min(begin + each, start + mine.warp_tokens());
    Count sum = 0;
#pragma unroll 2
    for (int at = begin; at < end; at++)
        sum += amount_at(at);
    target -= block_sum_before(sum, (Count *)shared.run_totals);
    if (target >= sum)
        return -1;
    int at = begin - 1;
#pragma unroll 1
    for (through = 0; through <= target;)
        through += amount_at(++at);
    return at;
}

// How many of each lane's ties are among the first `wanted` of all lanes'.
DEVICE uint32_t ties_taken(uint32_t ties, uint32_t wanted) {
    if (wanted == ALL_TIES)
        return ties;
    const uint32_t before = warp_running_sum(ties) - ties;
    return min(ties, wanted - min(before, wanted));
}

// What a block keeps of its ties, given each block's in a lane and how many of those are taken.
DEVICE uint32_t own_ties(int rank, uint32_t ties, uint32_t taken) {
    return __shfl_sync(ALL_LANES, taken == ties ? ALL_TIES : taken, rank);
}

// The key of a cut that keeps the block's first so many tokens at a logit. Lane w gives warp w's number of
// those.
DEVICE uint64_t key_after_ties(sample_shared &shared, const slice &mine, float logit, uint32_t ties,
                               uint32_t of_warp) {
    if (ties == ALL_TIES)
        return last_key_from(logit);
    if (ties == 0)
        return rank_key(logit, 0) - 1;
    const int at = place_holding(shared, mine, of_warp, ties - 1,
                                 [&](int place) -> uint32_t { return mine.logits[place] == logit; });
    if (at >= 0)
        shared.found = mine.first + at;
    __syncthreads();
    return rank_key(logit, shared.found);
}
