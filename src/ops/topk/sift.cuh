// A block's one read of its part of a row, which keeps the keys that pass a sieve, in order.
//
// The part comes through a ring of stages in shared memory, by bulk copies from sm_90 on. A ring of one
// stage cannot fetch ahead, so the threads fill it, on any card. In a step each thread tests neighbouring
// keys of a stage, so one sum over the threads places them.
#pragma once

#include "cuda/mbarrier.cuh"
#include "ops/topk/selecting.cuh"
#include "ops/topk/sieve.h"

// A block's keys as they are stored: its part of the row, or its candidates.
struct source {
    const uint8_t *keys;
    const uint32_t *places; // in the part; NULL for the part itself
    int count;
};

DEVICE void fence_before_copies() {
#if __CUDA_ARCH__ >= 900
    asm volatile("fence.proxy.async.shared::cta;" ::: "memory");
#endif
}

// It copies the whole 16-byte words of the part. Steps count from the word in which the part starts.
struct part_ring {
    team_shared &shared;
    source part;
    int key_bytes, stages;
    int fetched = 0;     // steps
    unsigned phases = 0; // a bit for each stage

    __device__ int head_bytes() const {
        return (int)((uintptr_t)part.keys % 16);
    }

    __device__ int64_t end_bytes() const {
        return head_bytes() + (int64_t)part.count * key_bytes;
    }

    __device__ int step_bytes() const {
        return TEAM_THREADS * TEAM_ITEMS(key_bytes) * key_bytes;
    }

    __device__ uint8_t *memory(int stage) const {
        return shared.stage + stage * step_bytes();
    }

    // Calls copy(to, from, bytes) for what a step has of whole words.
    template <typename Copy> __device__ void copy_step(int step, int stage, Copy copy) const {
        const int64_t start = (int64_t)step * step_bytes();
        const int skipped = step == 0 && head_bytes() ? 16 : 0;
        copy(memory(stage) + skipped, part.keys - head_bytes() + start + skipped,
             (int)smaller((end_bytes() & -16) - start, step_bytes()) - skipped);
    }

    // A barrier must follow before any stage is awaited.
    __device__ void open() const {
#if __CUDA_ARCH__ >= 900
        if (threadIdx.x == 0)
            for (int stage = 0; stage < stages; stage++)
                ((mbarrier *)shared.landed)[stage].open(1);
#endif
    }

    __device__ void fetch(int stage) {
#if __CUDA_ARCH__ >= 900
        mbarrier &landed = ((mbarrier *)shared.landed)[stage];
        if (threadIdx.x == 0 && stages > 1)
            copy_step(fetched, stage, [&](void *to, const void *from, int bytes) {
                bytes > 0 ? landed.arrive_with_copy(to, from, bytes) : landed.arrive();
            });
#endif
        fetched++;
    }

    __device__ void start() {
        fence_before_copies(); // the first stage has other uses
        for (fetched = 0; fetched < stages && (int64_t)fetched * step_bytes() < end_bytes();)
            fetch(fetched);
    }

    __device__ void await(int step, int stage) {
#if __CUDA_ARCH__ >= 900
        if (stages > 1) {
            ((mbarrier *)shared.landed)[stage].await(phases >> stage & 1);
            phases ^= 1U << stage;
            return;
        }
#endif
        __syncthreads();
        copy_step(step, stage, [](void *to, const void *from, int bytes) {
            uint4 words[TEAM_PIECES];
            const auto for_words = [&](auto action) {
                for_items<TEAM_PIECES>(TEAM_PIECES, [&](int i) {
                    if (const int at = i * TEAM_THREADS + threadIdx.x; at * 16 < bytes)
                        action(words[i], at);
                });
            };
            for_words([&](uint4 &word, int at) { word = ((const uint4 *)from)[at]; });
            for_words([&](uint4 &word, int at) { ((uint4 *)to)[at] = word; });
        });
        __syncthreads();
    }

    __device__ int after(int stage) const {
        return stage + 1 < stages ? stage + 1 : 0;
    }
};

template <typename Stored> struct sifting {
    using Word = std::conditional_t<sizeof(Stored) == 8, uint64_t, uint32_t>;
    static constexpr int ITEMS = TEAM_ITEMS(sizeof(Stored)), WIDTH = ITEMS / TEAM_PIECES;
    static constexpr int RUN = WARP_LANES * ITEMS,
                         STEP = TEAM_THREADS * ITEMS; // keys of a warp, and of a block
    static constexpr int EDGE = 16 / sizeof(Stored);

    struct alignas(WIDTH * sizeof(Stored)) piece {
        Stored keys[WIDTH];
    };

    // A bit for each of a thread's keys.
    static __device__ uint32_t passing(const Stored *own_keys, const sieve &wide) {
        const Word first = (Word)wide.first, span = (Word)wide.span, above = (Word)wide.above;
        uint32_t bits[2] = {};
        for_items<TEAM_PIECES>(TEAM_PIECES, [&](int p) {
            const piece loaded = ((const piece *)own_keys)[p];
            for_items<WIDTH>(WIDTH, [&](int i) {
                const Word key = loaded.keys[i];
                set_bit_if(bits[i % 2], p * WIDTH + i, key - first <= span || key > above);
            });
        });
        return bits[0] | bits[1];
    }

    // The compiler would select a mask and add it.
    static __device__ void set_bit_if(uint32_t &bits, int bit, bool holds) {
        asm("{ .reg .pred p; setp.ne.u32 p, %2, 0; @p or.b32 %0, %0, %1; }"
            : "+r"(bits)
            : "r"(1U << bit), "r"((unsigned)holds));
    }

    // For a started ring. Returns how many keys passed, or gives up with more than the capacity.
    static __device__ int sift(part_ring &ring, const sieve &wide, uint32_t *places, int capacity) {
        const source &part = ring.part;
        Stored *kept = (Stored *)(places + capacity);
        const int head = ring.head_bytes() / sizeof(Stored), steps = (head + part.count + STEP - 1) / STEP;
        // The keys outside whole words. Every warp holds them all, a key a lane.
        const int edge = lane_index() < 16 ? lane_index() : part.count - 1 - lane_index() % 16;
        const bool has_edge =
            (unsigned)edge < (unsigned)part.count &&
            lane_index() % 16 < (lane_index() < 16 ? EDGE - head : head + part.count) % EDGE;
        const Stored edge_key = has_edge ? ((const Stored *)part.keys)[edge] : 0;

        int count = 0, step = 0, stage = 0;
        for (int previous = -1; step < steps && count <= capacity;
             step++, previous = stage, stage = ring.after(stage)) {
            const int run = step * STEP - head + warp_index() * RUN, first = run + lane_index() * ITEMS;
            Stored *run_keys = (Stored *)ring.shared.stage + stage * STEP + warp_index() * RUN;
            const Stored *own_keys = run_keys + lane_index() * ITEMS;
            ring.await(step, stage);
            uint32_t left = UINT32_MAX;
            if (run < EDGE || run + RUN > part.count - EDGE) {
                if (has_edge && (unsigned)(edge - run) < RUN) {
                    run_keys[edge - run] = edge_key;
                    fence_before_copies();
                }
                __syncwarp();
                left = ((1U << min(max(part.count - first, 0), ITEMS)) - 1) &
                       UINT32_MAX << min(max(-first, 0), ITEMS);
            }
            left &= passing(own_keys, wide);

            uint32_t *warp_totals = ring.shared.warp_totals[step % 2];
            const uint32_t own = __popc(left), total = warp_sum(own);
            if (lane_index() == 0)
                warp_totals[warp_index()] = total;
            __syncthreads();
            const uint32_t theirs = lane_index() < TEAM_WARPS ? warp_totals[lane_index()] : 0;
            const uint32_t sums = warp_sum(lane_index() < warp_index() ? theirs << 16 | theirs : theirs);
            unsigned at = count + (sums >> 16) + warp_running_sum(own) - own;
            count += sums & 0xffff;
            if (previous >= 0 && ring.fetched < steps)
                ring.fetch(previous);
#pragma unroll 1
            for (left = count <= capacity ? left : 0; left; left &= left - 1, at++) {
                const int i = __ffs(left) - 1;
                kept[at] = own_keys[i], places[at] = first + i;
            }
        }
        for (; step < ring.fetched; step++, stage = ring.after(stage))
            ring.await(step, stage);
        __syncthreads();
        return count;
    }
};
