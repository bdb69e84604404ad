// A list of a row's best few tokens, as rank keys: each block lists its own, and takes a copy of everyone's.
#pragma once

#include "ops/sample/cluster.cuh"
#include "ops/sample/measure.cuh"

template <bool NATIVE> struct cluster_list {
    cluster<NATIVE> &blocks;
    sample_shared &shared;
    const slice &mine;
    int count = 0;           // by the whole cluster
    uint32_t lane_count = 0; // by block b, in lane b

    // Each block lists the tokens that the cut keeps. Returns false if they are more than a list holds.
    __device__ bool make(cut kept) {
        const marks candidates =
            mine.mark_quads([&](const quad &four, uint32_t id) { return kept.keeps(four.largest(), id); });
        if (threadIdx.x == 0)
            shared.count = 0;
        __syncthreads();
        bool full = false;
        mine.sweep_marked(candidates, [&](const quad &four, uint32_t id) {
            mine.for_chosen(
                four, id, [&](float logit, uint32_t token) { return kept.keeps(logit, token) & !full; },
                [&](float logit, uint32_t token) {
                    const uint32_t place = atomicAdd(&shared.count, 1);
                    full = place >= SAMPLE_LIST;
                    if (!full)
                        shared.outbox.listed[place] = rank_key(logit, token);
                });
        });
        __syncthreads();
        if (threadIdx.x == 0)
            blocks.own_sum().count = shared.count;
        blocks.exchange(OUTBOX_LIST);
        lane_count = blocks.lane_sum().count;
        count = (int)warp_sum(lane_count);
        return count <= SAMPLE_LIST;
    }

    // The copy takes the place of the bins.
    __device__ void copy(const measure &by) const {
        const uint32_t through = warp_running_sum(lane_count);
#pragma unroll 1
        for (int block = warp_index(); block < blocks.size; block += SAMPLE_WARPS) {
            const int theirs = __shfl_sync(ALL_LANES, lane_count, block),
                      start = __shfl_sync(ALL_LANES, through, block) - theirs;
#pragma unroll 1
            for (int i = lane_index(); i < theirs; i += WARP_LANES) {
                const uint64_t key = blocks.of_block(block, shared.outbox.listed[i]);
                shared.outbox.list.keys[start + i] = key;
                shared.outbox.list.weights[start + i] = by.of(logit_of_key(key));
            }
        }
        __syncthreads();
    }
};
