// What a cluster learns of a row from each thread's best logit: the largest, and a floor for a small top-k.
#pragma once

#include "ops/sample/cluster_list.cuh"
#include "ops/sample/ties.cuh"

struct survey {
    int status;
    float largest;
    int best_block; // the first that has the largest logit
};

// Bests are held as the complements of their words, so that 0 stands for none.
DEVICE void clear_survey(sample_shared &shared) {
    if (warp_index() == 0)
        shared.outbox.group_bests[lane_index()] = shared.outbox.sums[0].count = shared.found = 0;
    __syncthreads();
}

// The cluster's first exchange.
template <bool NATIVE> DEVICE survey survey_row(cluster<NATIVE> &blocks, uint32_t own_best) {
    atomicMax(&blocks.shared.outbox.group_bests[lane_index()], ~own_best);
    if (const uint32_t warp_best = warp_max(~own_best); lane_index() == 0)
        atomicMax(&blocks.own_sum().count, warp_best);
    blocks.exchange(OUTBOX_SURVEY);
    const uint32_t block_best = blocks.lane_sum().count, best = warp_max(block_best);
    const float largest = logit_of_word(~best);
    return {best == UINT32_MAX     ? TAMIS_ROW_NAN
            : largest == -INFINITY ? TAMIS_ROW_NOTHING_ALLOWED
                                   : TAMIS_ROW_OK,
            largest, __ffs(__ballot_sync(ALL_LANES, block_best == best)) - 1};
}

template <bool NATIVE> DEVICE int groups_of(const cluster<NATIVE> &blocks) {
    return min(blocks.size * WARP_LANES, SAMPLE_THREADS);
}

// A group's best stands for one token, so a floor that nearly all groups reach is far too low.
template <bool NATIVE> DEVICE int most_listed(const cluster<NATIVE> &blocks) {
    return min(groups_of(blocks) * 13 / 16, SAMPLE_LIST / 2);
}

// A cut that keeps at least the best k tokens, and as a rule few more, straight after the survey. Each thread
// takes the best of one group of tokens, and the block looks for a floor that k of those reach. Groups go by
// lane, so this holds for a model's logits too, whose best have the first ids.
template <bool NATIVE>
DEVICE cut cut_below_top_k(cluster<NATIVE> &blocks, const slice &mine, float largest, int top_k) {
    constexpr int MOST_TRIES = 12, MOST_SPARE = 24;
    constexpr float LONGEST_STEP = 4;
    sample_shared &shared = blocks.shared;
    const uint32_t word = blocks.join_some(shared.outbox.group_bests[lane_index()],
                                           [](uint32_t a, uint32_t b) { return max(a, b); });
    const float best = word ? logit_of_word(~word) : -INFINITY;
    float floor = -FLT_MAX, too_high = largest, tried = largest;
    const int enough = top_k + min(MOST_SPARE, (groups_of(blocks) - top_k) / 3);
#pragma unroll 1
    for (int i = 0; i < MOST_TRIES && floor < too_high; i++) {
        const int count = __syncthreads_count(best >= tried);
        if (count < top_k)
            too_high = tried;
        else if (floor = tried; count <= enough)
            return last_key_from(floor);
        tried = fmaxf(floor / 2 + too_high / 2, too_high - LONGEST_STEP);
    }
    if (__syncthreads_count(best >= floor) < top_k) // as when a mask allows few tokens
        return last_key_from(floor);

    // Many tie at the floor, and the first k of those are enough.
    if (const uint32_t lowest = warp_max(best >= floor ? ~word : 0U); lane_index() == 0)
        atomicMax(&shared.found, lowest);
    __syncthreads();
    floor = logit_of_word(shared.found);
    uint32_t ties = 0;
    mine.sweep_quads([&](const quad &four, uint32_t) { ties += four.count(floor); });
    const uint32_t of_warp = blocks.add_up({0, ties}).count, of_block = blocks.lane_sum().count;
    return key_after_ties(shared, mine, floor, own_ties(blocks.rank, of_block, ties_taken(of_block, top_k)),
                          of_warp);
}
