// The blocks that share a row. In an exchange each shows its outbox to the others; all of them make the same
// exchanges in the same order, since they decide on the same integers.
#pragma once

#include <stddef.h>

#include "cuda/cluster_barrier.cuh"
#include "cuda/primitives.cuh"
#include "ops/sample/sample_plan.h"

constexpr size_t OUTBOX_SUMS = offsetof(sample_outbox, group_bests),
                 OUTBOX_SURVEY = offsetof(sample_outbox, listed),
                 OUTBOX_LIST = offsetof(sample_outbox, units);

// Lane w gets the sum over warp w's threads. `sums` must not be written again before another barrier.
DEVICE sample_sum sums_of_warps(sample_sum own, sample_sum *sums) {
    own = {warp_sum(own.measure), warp_sum(own.count)};
    if (lane_index() == 0)
        sums[warp_index()] = own;
    __syncthreads();
    return lane_index() < SAMPLE_WARPS ? sums[lane_index()] : sample_sum{0, 0};
}

// Each warp's part of a sum for each lane, which any warp may finish.
template <typename Value> struct gathered {
    const Value *parts;

    __device__ Value sum() const {
        Value sum = parts[lane_index()];
        for_items<SAMPLE_WARPS - 1>(SAMPLE_WARPS,
                                    [&](int i) { sum += parts[(i + 1) * WARP_LANES + lane_index()]; });
        return sum;
    }
};

// Unless NATIVE, a cooperative launch emulates the cluster through global memory.
template <bool NATIVE> struct cluster {
    sample_shared &shared;
    int size, rank;
    unsigned *arrivals; // with `posted`, for an emulated cluster of several blocks
    sample_outbox *posted;
    unsigned exchanges = 0;

    // Written before an exchange.
    __device__ sample_sum &own_sum() const {
        return shared.outbox.sums[exchanges % 2];
    }

    // A barrier for the whole cluster. Afterwards the first `bytes` of every block's outbox may be read,
    // until the next.
    __device__ void exchange(size_t bytes) {
        exchanges++;
        if (NATIVE) {
            __syncwarp();
            cluster_arrive();
            return cluster_wait();
        }
        __syncthreads();
        if (size == 1)
            return;
        uint64_t *copy = (uint64_t *)&posted[exchanges % 2 * size + rank];
        for (unsigned i = threadIdx.x; i < bytes / sizeof *copy; i += SAMPLE_THREADS)
            copy[i] = ((const uint64_t *)&shared.outbox)[i];
        __syncthreads();
        if (threadIdx.x == 0) {
            __threadfence();
            atomicAdd(arrivals, 1);
            while (*(volatile unsigned *)arrivals < exchanges * size) {
            }
            __threadfence();
        }
        __syncthreads();
    }

    // What another block shows at a place in the outbox.
    template <typename Value> __device__ Value of_block(int block, const Value &own) const {
#if __CUDA_ARCH__ >= 900
        if (NATIVE)
            return *(const Value *)__cluster_map_shared_rank(&own, block);
#endif
        const size_t offset = (const char *)&own - (const char *)&shared.outbox;
        return size == 1 ? own
                         : *(const Value *)((const char *)&posted[exchanges % 2 * size + block] + offset);
    }

    // Lane b gets block b's sum from the last exchange, and the other lanes get zeros.
    __device__ sample_sum lane_sum() const {
        return lane_index() < size ? of_block(lane_index(), shared.outbox.sums[(exchanges - 1) % 2])
                                   : sample_sum{0, 0};
    }

    // Joins what the blocks show at a place in the outbox, of which each warp takes its share. Zeros are
    // neutral.
    template <typename Value, typename Join> __device__ Value join_some(const Value &own, Join join) const {
        const auto read = [&](int block) { return block < size ? of_block(block, own) : Value(); };
        Value joined = join(read(warp_index()), read(warp_index() + SAMPLE_WARPS));
#pragma unroll 1
        for (int block = warp_index() + 2 * SAMPLE_WARPS; block < size; block += SAMPLE_WARPS)
            joined = join(joined, of_block(block, own));
        return joined;
    }

    // Starts a sum over all blocks, for a place that goes by the lane. `parts` has an element for each
    // thread.
    template <typename Value> __device__ gathered<Value> gather(const Value &own, void *parts) const {
        const Value some = join_some(own, [](Value a, Value b) { return a + b; });
        __syncthreads();
        ((Value *)parts)[threadIdx.x] = some;
        __syncthreads();
        return {(const Value *)parts};
    }

    // Adds up the threads' sums. Lane w gets warp w's, and afterwards lane_sum gives the blocks'.
    __device__ sample_sum add_up(sample_sum own) {
        own = sums_of_warps(own, shared.warp_sums);
        if (warp_index() == 0)
            own_sum() = {warp_sum(own.measure), warp_sum(own.count)};
        exchange(OUTBOX_SUMS);
        return own;
    }

    // A block's shared memory must last until the others have read it. Work may go on between these two.
    __device__ void stop_reading() const {
        __syncwarp();
        if (NATIVE)
            cluster_arrive();
    }

    __device__ void leave() const {
        __syncwarp();
        if (NATIVE)
            cluster_wait();
    }
};
