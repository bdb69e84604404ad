// A histogram of a row's measure, in bins of equal width in logits, counted down from the largest.
#pragma once

#include "ops/sample/cluster.cuh"
#include "ops/sample/measure.cuh"

// The bins cover so many powers of two below the best weight, or for a count so many logits.
constexpr float BINNED_POWERS = 24, BINNED_LOGITS = 24;

// The rest, which is most of a real model's tokens, share the last 32 bins, so that lanes do not queue for
// one.
constexpr int TAIL_BIN = SAMPLE_BINS - WARP_LANES;

template <bool NATIVE> struct cluster_bins {
    cluster<NATIVE> &blocks;
    sample_shared &shared;
    measure by;
    float bins_a_logit = by.by_weight ? fminf(by.weights.scale * (SAMPLE_BINS / BINNED_POWERS), FLT_MAX)
                                      : SAMPLE_BINS / BINNED_LOGITS;

    // How far below the largest it is. Bins must keep the order of keys, so probabilities go by their bits,
    // which are a rough logarithm that never falls as they rise.
    __device__ float depth_of(float logit) const {
        const float largest = by.weights.largest;
        if (!by.weights.of_probabilities)
            return largest - logit;
        return logit > 0 ? (float)(__float_as_int(largest) - __float_as_int(logit)) * (LN_2 * 0x1p-23F)
                         : INFINITY;
    }

    __device__ int bin_of(float logit, int last_bin) const {
        return __float_as_int(fminf(fmaf(depth_of(logit), bins_a_logit, ROUNDER), ROUNDER + last_bin)) -
               __float_as_int(ROUNDER);
    }

    DEVICE uint64_t bin_total(const sample_outbox &outbox, int bin) {
        return (uint64_t)outbox.bins.high[bin] << 32 | outbox.bins.low[bin];
    }

    __device__ void fill(const slice &mine, cut kept) const {
        __syncthreads(); // the list that they replace is no longer read
        for (int i = threadIdx.x; i < sizeof shared.outbox.bins / sizeof(uint4); i += blockDim.x)
            ((uint4 *)&shared.outbox.bins)[i] = uint4{};
        __syncthreads();
        const auto add_quad = [&](const quad &four, uint32_t id, auto keeps, bool weighing) {
            int bins[QUAD];
            uint32_t amounts[QUAD], earlier[QUAD];
            for_items<QUAD>(QUAD, [&](int i) {
                const uint32_t own = weighing ? by.weight(four.logits[i]) : 1;
                bins[i] = bin_of(four.logits[i], TAIL_BIN + lane_index());
                amounts[i] = keeps(four.logits[i], id + i) ? own : 0;
                earlier[i] = atomicAdd(&shared.outbox.bins.low[bins[i]], amounts[i]);
            });
            bool carries = false;
            for_items<QUAD>(QUAD, [&](int i) { carries |= earlier[i] > ~amounts[i]; });
            if (carries)
                for_items<QUAD>(QUAD, [&](int i) {
                    if (earlier[i] > ~amounts[i])
                        atomicAdd(&shared.outbox.bins.high[bins[i]], 1);
                });
        };
        if (by.by_weight)
            mine.sweep_kept(
                kept, [&](const quad &four, uint32_t id, auto keeps) { add_quad(four, id, keeps, true); });
        else
            mine.sweep_quads([&](const quad &four, uint32_t id) {
                add_quad(
                    four, id, [&](float logit, uint32_t own) { return kept.keeps(logit, own); }, false);
            });

        __syncthreads();
        for (int bin = threadIdx.x; bin < SAMPLE_BINS; bin += blockDim.x)
            if (const uint64_t sum = warp_sum(bin_total(shared.outbox, bin)); lane_index() == 0)
                shared.outbox.coarse_bins[bin / WARP_LANES] = sum;
        blocks.exchange(sizeof(sample_outbox));
    }

    // One warp finds the bin in which the cluster's measure reaches target_of(its total), or the last if it
    // does not.
    template <typename Target> __device__ void find_bin(Target target_of) const {
        uint64_t before = 0, target;
        int bin = 0;
        UNROLL
        for (int fine = 0; fine < 2; fine++) {
            uint64_t sum = 0;
#pragma unroll 8
            for (int block = 0; block < blocks.size; block++)
                sum += fine ? bin_total(blocks.outbox_of(block), bin * WARP_LANES + lane_index())
                            : blocks.outbox_of(block).coarse_bins[lane_index()];
            const uint64_t through = before + warp_running_sum(sum);
            if (!fine)
                target = target_of(__shfl_sync(ALL_LANES, through, WARP_LANES - 1));
            const int last_lane = bin * WARP_LANES == TAIL_BIN ? 0 : WARP_LANES - 1;
            const int lane = min(__popc(__ballot_sync(ALL_LANES, through < target)), last_lane);
            before = __shfl_sync(ALL_LANES, through - sum, lane);
            bin = bin * WARP_LANES + lane;
        }
        if (lane_index() == 0)
            shared.found_bin = bin, shared.found_before = before, shared.found_target = target;
    }

    // The thread's part of what this block has before a bin.
    __device__ uint64_t own_before(int bin) const {
        uint64_t sum = 0;
        for (int i = threadIdx.x; i < bin; i += blockDim.x)
            sum += bin_total(shared.outbox, i);
        return sum;
    }

    // Where a logit lies within its bin, in 32nds.
    __device__ int part_of_bin(float logit, int bin) const {
        const float within = fmaf(depth_of(logit), bins_a_logit, 0.5F - (float)bin);
        return (int)fminf(fmaxf(within * WARP_LANES, 0), WARP_LANES - 1);
    }
};
