// A small top-k. The survey has left a logit that its cut cannot be below, so a short list holds every token
// that can be drawn, and one block finishes the row from that, an entry a thread, by comparing each with all
// the others.
#pragma once

#include "cuda/primitives.cuh"
#include "ops/sample/slice.cuh"

static_assert(SAMPLE_LIST == SAMPLE_THREADS);

DEVICE int rank_in_list(const uint64_t *keys, int count, uint64_t key) {
    int rank = 0;
#pragma unroll 4
    for (int other = 0; other < count; other++)
        rank += keys[other] < key;
    return rank;
}

struct short_cut {
    int count;     // of the list's first entries, which are kept
    uint64_t last; // the key of the last of them
};

// Sorts the list, whose weights are at the filters' scale, and applies every filter.
DEVICE short_cut cut_short_list(sample_shared &shared, int listed, const row_rules &rules, float largest) {
    auto &list = shared.outbox.list;
    const int own = threadIdx.x, left = min(listed, rules.top_k);
    uint64_t key = list.keys[own];
    uint32_t weight = list.weights[own];
    const int rank = own < listed ? rank_in_list(list.keys, listed, key) : left;
    __syncthreads();
    if (rank < left)
        list.keys[rank] = key, list.weights[rank] = weight;
    __syncthreads();

    bool kept = own < left && logit_of_key(list.keys[own]) >= min_p_floor(&rules, largest);
    if (rules.top_p < 1) {
        const uint64_t before =
            block_sum_before<uint64_t>(own < left ? list.weights[own] : 0, shared.run_totals);
        const uint64_t total = warp_sum(lane_index() < SAMPLE_WARPS ? shared.run_totals[lane_index()] : 0);
        kept &= before < top_p_target(rules.top_p, total);
    }
    const int count = __syncthreads_count(kept);
    return {count, list.keys[count - 1]};
}

DEVICE void draw_short_list(const sample_job &job, int64_t row, sample_shared &shared, const row_rules &rules,
                            float largest, short_cut kept) {
    auto &list = shared.outbox.list;
    const bool has_entry = threadIdx.x < kept.count;
    const uint64_t key = list.keys[has_entry ? threadIdx.x : 0];
    const weighing weights = {largest, rules.draw_scale, false};
    const uint32_t weight = weight_of(power_of(weights, logit_of_key(key)));
    if (has_entry)
        list.weights[threadIdx.x] = weight;
    __syncthreads();
    if (!has_entry)
        return;
    uint64_t before = 0, total = 0;
#pragma unroll 4
    for (int other = 0; other < kept.count; other++) {
        const uint32_t theirs = list.weights[other];
        total += theirs;
        before += (uint32_t)list.keys[other] < (uint32_t)key ? theirs : 0;
    }
    if (draw_target(shared.random_bits, total) - before < weight)
        write_outcome(&job, row, TAMIS_ROW_OK, (int32_t)key, logprob_of(weights, logit_of_key(key), total));
}
