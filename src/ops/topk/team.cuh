// The blocks that select from one row together, and how they find a bin in the sum of their histograms. They
// are a cluster, and read one another's shared memory, or else part of a cooperative launch, and go through
// the workspace. Each block leaves its counts in its outbox, and after one barrier all find the same bin.
#pragma once

#include <cooperative_groups.h>

#include "cuda/cluster_barrier.cuh"
#include "ops/topk/selecting.cuh"

// A bin's count in the whole team, in the blocks before this one, and in this one.
struct bin_counts {
    int64_t total, earlier;
    uint32_t own;
};

DEVICE uint32_t load_from_peer(const uint32_t *shared_word, int block) {
    uint32_t word = 0;
#if __CUDA_ARCH__ >= 900
    asm volatile("{ .reg .u32 at; mapa.shared::cluster.u32 at, %1, %2; ld.shared::cluster.u32 %0, [at]; }"
                 : "=r"(word)
                 : "r"((unsigned)__cvta_generic_to_shared(shared_word)), "r"(block)
                 : "memory");
#endif
    return word;
}

struct team {
    const team_select &select;
    team_shared &shared;
    int round = 0;

    __device__ bool is_cluster() const {
        return gridDim.x > 1 && !select.cooperative;
    }

    __device__ uint64_t *list() const {
        return select.lists + blockIdx.y * TEAM_LIST_KEYS;
    }

    // The workspace may hold anything. The first round's barrier is the whole grid's, so it needs no counter,
    // and comes after this. Later ones are the row's, since rows differ in their rounds.
    __device__ void open() const {
        if (!select.cooperative || blockIdx.x > 0)
            return;
        list()[threadIdx.x] = 0;
        if (threadIdx.x == 0)
            select.arrivals[blockIdx.y] = 0;
    }

    // For a row that needs no round.
    __device__ void skip_rounds() const {
        if (select.cooperative)
            cooperative_groups::this_grid().sync();
    }

    __device__ team_outbox *outboxes_in_workspace() const {
        return select.outboxes + (blockIdx.y * 2 + round % 2) * gridDim.x;
    }

    __device__ void barrier() const {
        if (is_cluster()) {
            leave();
            return await_leaving();
        }
        if (select.cooperative && round == 0)
            return cooperative_groups::this_grid().sync();
        __syncthreads();
        if (!select.cooperative)
            return;
        if (threadIdx.x == 0) {
            unsigned *arrivals = &select.arrivals[blockIdx.y], arrived;
            asm volatile("red.release.gpu.global.add.u32 [%0], 1;" ::"l"(arrivals) : "memory");
            do
                asm volatile("ld.acquire.gpu.global.u32 %0, [%1];"
                             : "=r"(arrived)
                             : "l"(arrivals)
                             : "memory");
            while (arrived < round * gridDim.x);
        }
        __syncthreads();
    }

    // A block of a cluster must last while others read its outbox.
    __device__ void leave() const {
        if (is_cluster())
            cluster_arrive();
    }

    __device__ void await_leaving() const {
        if (is_cluster())
            cluster_wait();
    }

    // Moves the block's bins to its outbox, and clears them. There are barriers before and after.
    __device__ void publish() const {
        __syncthreads();
        for_items<TEAM_BINS / TEAM_THREADS>(1, [&](int i) {
            const int bin = i * TEAM_THREADS + threadIdx.x;
            const uint32_t count = shared.bins[bin], sum = warp_sum(count);
            shared.bins[bin] = 0;
            const auto post = [&](team_outbox &outbox) {
                outbox.bins[bin] = count;
                if (lane_index() == 0)
                    outbox.sums[bin / WARP_LANES] = sum;
            };
            post(shared.outboxes[round % 2]);
            if (select.cooperative)
                post(outboxes_in_workspace()[blockIdx.x]);
        });
        barrier();
    }

    __device__ int reading_warps() const {
        return (gridDim.x + TEAM_PEERS - 1) / TEAM_PEERS;
    }

    // One word of every outbox, for the reading warps. Two calls in a row take different turns.
    __device__ bin_counts gather(int word, int turn) const {
        const uint32_t *own = (const uint32_t *)&shared.outboxes[round % 2] + word;
        if (gridDim.x == 1 && !select.cooperative)
            return {*own, 0, *own};
        const unsigned first = warp_index() * TEAM_PEERS;
        const int peers = gridDim.x - first;
        bin_counts sums = {0, 0, *own};
        uint32_t counts[TEAM_PEERS];
        if (select.cooperative) {
            const team_outbox *theirs = outboxes_in_workspace() + first;
            for_items<TEAM_PEERS>(
                peers, [&](int i) { counts[i] = i < peers ? ((const uint32_t *)&theirs[i])[word] : 0; });
        } else {
            for_items<TEAM_PEERS, 2>(peers,
                                     [&](int i) { counts[i] = i < peers ? load_from_peer(own, i) : 0; });
        }
        for_items<TEAM_PEERS, 2>(peers, [&](int i) {
            sums.total += counts[i];
            sums.earlier = first + i < blockIdx.x ? sums.total : sums.earlier;
        });
        if (reading_warps() > 1) {
            auto &partial = shared.partial_sums[turn];
            partial[warp_index()][0][lane_index()] = sums.total,
            partial[warp_index()][1][lane_index()] = sums.earlier;
            sync_first(reading_warps() * WARP_LANES);
            sums.total = sums.earlier = 0;
            for_items<TEAM_WARPS>(reading_warps(), [&](int warp) {
                if (warp < reading_warps())
                    sums.total += partial[warp][0][lane_index()],
                        sums.earlier += partial[warp][1][lane_index()];
            });
        }
        return sums;
    }

    // Ends a round: keeps the bin in which the team's count reaches what is wanted. range_of(bin) gives its
    // keys. If the bins hold too few, all of theirs are chosen, and the keys behind them up to `last` are
    // next.
    template <typename Bits, typename RangeOf> __device__ void keep_bin(RangeOf range_of, Bits last) {
        team_progress &progress = shared.progress;
        int64_t wanted = progress.wanted;
        publish();
        if (warp_index() < reading_warps()) {
            // The first turn finds one of the 32 sums, which follow the bins, and the second one of its bins.
            int first = TEAM_BINS, lane;
            bin_counts counts, below = {};
#pragma unroll 1
            for (int turn = 0;; turn++) {
                counts = gather(first + lane_index(), turn);
                const int64_t through = warp_running_sum(counts.total);
                const bool is_before = through < wanted;
                lane = __popc(__ballot_sync(ALL_LANES, is_before));
                if (is_before)
                    below.earlier += counts.earlier, below.own += counts.own;
                wanted -= __shfl_sync(ALL_LANES, is_before ? through : through - counts.total, min(lane, 31));
                if (turn == 1 || lane == WARP_LANES)
                    break;
                first = lane * WARP_LANES;
            }
            below = {0, (int64_t)warp_sum((uint64_t)below.earlier), warp_sum(below.own)};
            const bool missed = lane == WARP_LANES;
            if (threadIdx.x == lane % WARP_LANES) {
                const key_range<Bits> kept =
                    missed ? key_range<Bits>{(Bits)(progress.high + 1), last} : range_of(first + lane);
                progress = {kept.low,
                            kept.high,
                            wanted,
                            counts.total,
                            progress.earlier_below + below.earlier,
                            counts.earlier,
                            progress.own_below + (int)below.own,
                            (int)counts.own,
                            missed};
            }
        }
        __syncthreads();
        round++;
    }

    // A round through the workspace is slow. Once the range holds few keys, the blocks list them there
    // instead, each in its own places. An entry is never 0, so it needs no barrier to show that it has come.
    __device__ bool can_list() const {
        return select.cooperative && round > 0 && !shared.progress.missed &&
               shared.progress.within <= TEAM_LIST_KEYS;
    }

    // `offset` is the key less the range's lowest. A cleared bin counts the block's entries.
    __device__ void add_to_list(uint64_t offset) const {
        uint64_t *entry = list() + shared.progress.earlier_within + atomicAdd(&shared.bins[0], 1);
        asm volatile("st.relaxed.gpu.global.u64 [%0], %1;" ::"l"(entry), "l"(offset + 1) : "memory");
    }

    // Thread i awaits entry i. Returns the offset of the last key that is wanted.
    template <typename Bits> __device__ Bits search_list(Bits &own) const {
        const int count = (int)shared.progress.within;
        uint64_t entry = 0;
        while (threadIdx.x < count && !entry)
            asm volatile("ld.relaxed.gpu.global.u64 %0, [%1];"
                         : "=l"(entry)
                         : "l"(list() + threadIdx.x)
                         : "memory");
        struct alignas(16) four {
            Bits offsets[4];
        };
        Bits *offsets = (Bits *)shared.listed, *warp_lasts = offsets + TEAM_LIST_KEYS;
        offsets[threadIdx.x] = own = (Bits)(entry - 1); // beyond the list, the largest
        __syncthreads();
        int before = 0;
        if (threadIdx.x < count)
#pragma unroll 4
            for (int i = 0; i < (count + 3) / 4; i++) {
                const four others = ((const four *)offsets)[i];
                for_items<4>(4, [&](int j) { before += others.offsets[j] < own; });
            }
        const Bits last = warp_max(threadIdx.x < count && before < shared.progress.wanted ? own : Bits());
        if (lane_index() == 0)
            warp_lasts[warp_index()] = last;
        __syncthreads();
        return warp_max(warp_lasts[lane_index() % TEAM_WARPS]);
    }

    // Narrows the range to one value.
    template <typename Bits> __device__ void settle_list() const {
        team_progress &progress = shared.progress;
        Bits own;
        const Bits last = search_list(own);
        // Counts of the whole list, of the blocks before this one, and of this one share a word.
        constexpr int FIELD_BITS = 10, FIELD = (1 << FIELD_BITS) - 1;
        static_assert(TEAM_LIST_KEYS <= FIELD);
        const int place = (int)threadIdx.x - (int)progress.earlier_within;
        const uint32_t ones =
            1 | (place < 0) << FIELD_BITS | (place >= 0 && place < progress.own_within) << 2 * FIELD_BITS;
        uint32_t below = warp_sum(own < last ? ones : 0U), equal = warp_sum(own == last ? ones : 0U);
        if (lane_index() == 0)
            shared.warp_totals[0][warp_index()] = below, shared.warp_totals[1][warp_index()] = equal;
        __syncthreads();
        if (warp_index() == 0) {
            below = warp_sum(lane_index() < TEAM_WARPS ? shared.warp_totals[0][lane_index()] : 0U);
            equal = warp_sum(lane_index() < TEAM_WARPS ? shared.warp_totals[1][lane_index()] : 0U);
            if (lane_index() == 0)
                progress = {progress.low + last,
                            progress.low + last,
                            progress.wanted - (below & FIELD),
                            equal & FIELD,
                            progress.earlier_below + (below >> FIELD_BITS & FIELD),
                            equal >> FIELD_BITS & FIELD,
                            progress.own_below + (int)(below >> 2 * FIELD_BITS),
                            (int)(equal >> 2 * FIELD_BITS)};
        }
        __syncthreads();
    }
};
