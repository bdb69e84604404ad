// What the two kernels for prompt rows on Hopper share. Their blocks have two warpgroups that attend, and one
// that copies.
#pragma once

#include "cuda/launch.cuh"
#include "cuda/warpgroup.cuh"
#include "ops/attention/flash_rows.cuh"

#ifdef __CUDA_ARCH_FEAT_SM90_ALL

constexpr int WARPGROUP_THREADS = 4 * WARP_LANES, ATTENDING_WARPS = 8;
constexpr int ATTENDING_REGISTERS = 232, COPYING_REGISTERS = 3 * 168 - 2 * ATTENDING_REGISTERS;
constexpr int SLAB_ELEMENTS = 64, SLAB_ROW_WORDS = SLAB_ELEMENTS / 8;

using flash_ring = buffer_ring<FLASH_MAX_PLACES>;
static_assert(2 * sizeof(flash_ring::mbarriers) <= FLASH_SIGNAL_BYTES, "the plan leaves room for them");

// Blocks go back and forth through the items, which evens out their lengths.
template <int QUERIES, typename Action>
DEVICE void for_own_items(const struct flash_plan &plan, Action action) {
#pragma unroll 1
    for (unsigned first = 0, place = blockIdx.x; first + place < plan.items;
         first += gridDim.x, place = gridDim.x - 1 - place)
        if (const flash_item item = flash_item::numbered<QUERIES>(plan, first + place); !item.is_empty())
            action(item, flash_keys(plan, item));
}

// By the whole block, which then waits for the kernel before. Returns the thread's warpgroup.
DEVICE int open_rings(const flash_ring &queries, const flash_ring &tiles) {
    queries.open(WARPGROUP_THREADS, ATTENDING_WARPS);
    tiles.open(WARPGROUP_THREADS, ATTENDING_WARPS);
    __syncthreads();
    await_previous_kernel();
    // The shuffle shows the compiler that warps stay whole.
    return __shfl_sync(ALL_LANES, threadIdx.x / WARPGROUP_THREADS, 0);
}

// A place in a ring while the tensor cores read it.
struct held_tile {
    uint32_t address;
    mbarrier &freed;

    DEVICE held_tile take(flash_ring &ring) {
        const held_tile tile = {shared_address(ring.await_filled()), ring.signals.freed[ring.place]};
        ring.advance();
        return tile;
    }

    __device__ __forceinline__ void free() const {
        if (lane_index() == 0)
            freed.arrive();
    }
};

template <int SIZE, int QUERIES, int KEYS>
DEVICE void start_scores(float (&scores)[KEYS / 8][4], uint32_t queries, uint32_t keys) {
    const uint64_t a = describe_operand(queries), b = describe_operand(keys);
    pin(scores);
    begin_products();
    start_shared_product<false>(scores, a, b);
    UNROLL
    for (int element = 16; element < SIZE; element += 16) {
        const int slab = element / SLAB_ELEMENTS * SLAB_ROW_WORDS, within = element % SLAB_ELEMENTS / 8;
        start_shared_product<true>(scores, a + slab * QUERIES + within, b + slab * KEYS + within);
    }
    end_products();
}

template <int SIZE, int KEYS>
DEVICE void start_sums(float (&sums)[SIZE / 8][4], uint4 (&weights)[KEYS / 16], uint32_t values) {
    const uint64_t b = describe_transposed_operand(values, KEYS * SLAB_ROW_WORDS);
    for_items<KEYS / 16>(KEYS / 16, [&](int i) { pin(weights[i]); });
    pin(sums);
    begin_products();
    for_items<KEYS / 16>(KEYS / 16,
                         [&](int i) { start_product<true>(sums, weights[i], b + i * 16 * SLAB_ROW_WORDS); });
    end_products();
}

#endif
