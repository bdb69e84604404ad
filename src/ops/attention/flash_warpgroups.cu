// Causal attention for prompt rows on Hopper's tensor cores. A block on each multiprocessor takes one item of
// flash_rows.cuh after another.
//
// One warpgroup copies: an item's queries to their own place, and tiles of keys and values into a ring, in
// the order of their use. Two warpgroups have 64 queries each. They take turns to start products, the scores
// of one tile together with the sums of the tile before, so that one's softmax runs during the other's
// products.
//
// Threads copy, and not the copy engine: pages lie anywhere, and what the queries do not see must become
// zeros.
#include "cuda/launch.cuh"
#include "ops/attention/flash_warpgroups.cuh"

#ifdef __CUDA_ARCH_FEAT_SM90_ALL

constexpr int QUERIES = FLASH_WARPGROUPS_QUERIES;

// In shared memory, so many heads lie as slabs of 64 elements, each as describe_operand takes it.
template <int SIZE> struct head_copier {
    static constexpr int WORDS = SIZE / 8, STRIDE = WARPGROUP_THREADS / WORDS;
    const int size;
    mbarrier *landing; // of the copy before

    DEVICE int word() {
        return threadIdx.x % WORDS;
    }

    DEVICE int first_row() {
        return threadIdx.x % WARPGROUP_THREADS / WORDS;
    }

    template <int ROWS> DEVICE uint4 *place_of(uint8_t *tile, int row) {
        return (uint4 *)tile + (word() / SLAB_ROW_WORDS * ROWS + row) * SLAB_ROW_WORDS + (word() ^ row) % 8;
    }

    // Each copy is announced once the next has started, so two are in flight.
    template <int PENDING> __device__ __forceinline__ void announce() {
        await_own_copies<PENDING>();
        show_to_tensor_cores();
        if (landing)
            landing->arrive();
    }

    __device__ __forceinline__ void end(flash_ring &ring) {
        end_copy_group();
        announce<1>();
        landing = &ring.signals.filled[ring.place];
        ring.advance();
    }

    // The rows from `skipped` to below `count` are head_at(row), and the others zeros.
    template <int ROWS, typename HeadAt>
    __device__ __forceinline__ void copy(flash_ring &ring, int skipped, int count, HeadAt head_at) {
        uint8_t *tile = ring.await_freed();
#pragma unroll 2
        for (int row = first_row(); row < ROWS; row += STRIDE)
            copy_word(place_of<ROWS>(tile, row), head_at(row) + min(8 * word(), size - 8),
                      row >= skipped && row < count && 8 * word() < size);
        end(ring);
    }

    template <int ROWS>
    __device__ __forceinline__ void copy_cached(flash_ring &ring, const f16_element *heads, int skipped,
                                                int count) {
        if (size < SIZE || skipped > 0 || count < ROWS)
            return copy<ROWS>(ring, skipped, count, [&](int row) { return heads + row * size; });
        uint8_t *tile = ring.await_freed();
        heads += first_row() * SIZE + 8 * word();
        UNROLL
        for (int row = 0; row < ROWS; row += STRIDE)
            copy_word(place_of<ROWS>(tile, first_row() + row % 8) + row / 8 * 8 * SLAB_ROW_WORDS,
                      heads + row * SIZE);
        end(ring);
    }
};

template <int SIZE>
DEVICE void copy_items(const struct flash_plan &plan, flash_ring queries, flash_ring tiles) {
    constexpr int KEYS = FLASH_WARPGROUPS_KEYS(SIZE);
    const struct attention &step = plan.step;
    head_copier<SIZE> copier = {attention_cached_size(step.head_size), NULL};
    for_own_items<QUERIES>(plan, [&](const flash_item &item, const flash_keys &seen) {
        const auto keys_at = [&](int first) {
            return attention_key(&step, item.segment.first_page, item.kv_head, min(first, seen.end - 1));
        };
        const auto copy = [&](const f16_element *heads, int first) {
            copier.template copy_cached<KEYS>(tiles, heads, seen.start() - first, seen.end - first);
        };
        int first = seen.start() / KEYS * KEYS;
        const f16_element *keys = keys_at(first), *next = keys_at(first + KEYS);
        copy(keys, first);
        copier.template copy<QUERIES>(queries, 0, QUERIES, [&](int row) {
            return plan.queries +
                   item.head_of(step, min(item.first_query + row, item.end_query - 1)) * copier.size;
        });
#pragma unroll 1
        for (; first < seen.end; first += KEYS) {
            const f16_element *later = keys_at(first + 2 * KEYS);
            if (first + KEYS < seen.end)
                copy(next, first + KEYS);
            copy(keys + attention_value_offset(step.kv_heads, step.head_size), first);
            keys = next, next = later;
        }
    });
    copier.template announce<0>();
}

DEVICE void await_turn(int warpgroup) {
    asm volatile("bar.sync %0, %1;" ::"r"(1 + warpgroup), "n"(2 * WARPGROUP_THREADS) : "memory");
}

DEVICE void pass_turn(int warpgroup) {
    asm volatile("bar.arrive %0, %1;" ::"r"(2 - warpgroup), "n"(2 * WARPGROUP_THREADS) : "memory");
}

template <int SIZE>
DEVICE void attend(const struct flash_plan &plan, const flash_item &item, const flash_keys &seen,
                   int warpgroup, flash_ring &query_ring, flash_ring &tiles) {
    constexpr int KEYS = FLASH_WARPGROUPS_KEYS(SIZE);
    using rows = flash_rows<SIZE, KEYS, 1>;
    rows mine;
    typename rows::scores scores = {};
    uint4 weights[KEYS / 16];
    float decays[rows::ROWS];
    const held_tile queries = held_tile::take(query_ring);
    const uint32_t own_queries = queries.address + warpgroup * QUERIES / 2 * SLAB_ROW_WORDS * 16;
    const auto weigh = [&](const held_tile &keys, int first) {
        pin(scores[0]);
        keys.free();
        if (first + KEYS >= seen.end)
            queries.free();
        mine.mask(scores, item, seen, first);
        mine.weigh(scores, plan.score_scale, decays);
    };
    const auto round_weights = [&] {
        for_items<KEYS / 16>(KEYS / 16, [&](int i) { weights[i] = rows::operand_of(scores, 0, 16 * i); });
    };
    const auto end_sums = [&](const held_tile &values) {
        await_products<0>();
        pin(mine.sums[0]);
        values.free();
    };

    int first = seen.start() / KEYS * KEYS;
    const held_tile first_keys = held_tile::take(tiles);
    await_turn(warpgroup);
    start_scores<SIZE, QUERIES, KEYS>(scores[0], own_queries, first_keys.address);
    pass_turn(warpgroup);
    await_products<0>();
    weigh(first_keys, first);
    round_weights();
#pragma unroll 1
    for (first += KEYS; first < seen.end; first += KEYS) {
        const held_tile keys = held_tile::take(tiles);
        await_turn(warpgroup);
        start_scores<SIZE, QUERIES, KEYS>(scores[0], own_queries, keys.address);
        const held_tile values = held_tile::take(tiles);
        start_sums<SIZE, KEYS>(mine.sums[0], weights, values.address);
        pass_turn(warpgroup);
        await_products<1>();
        weigh(keys, first);
        end_sums(values);
        mine.decay(decays);
        round_weights();
    }
    const held_tile values = held_tile::take(tiles);
    start_sums<SIZE, KEYS>(mine.sums[0], weights, values.address);
    end_sums(values);
    mine.write(plan, item);
}

#endif

template <int SIZE>
static __global__ void __launch_bounds__(FLASH_WARPGROUPS_THREADS, 1)
    flash_warpgroups_kernel(const __grid_constant__ struct flash_plan plan) {
#ifdef __CUDA_ARCH_FEAT_SM90_ALL
    extern __shared__ __align__(1024) uint8_t shared[];
    constexpr int QUERY_BYTES = QUERIES * SIZE * sizeof(f16_element), PLACES = FLASH_PLACES(SIZE),
                  TILE_BYTES = FLASH_WARPGROUPS_KEYS(SIZE) * SIZE * sizeof(f16_element);
    auto *signals = (flash_ring::mbarriers *)(shared + QUERY_BYTES + PLACES * TILE_BYTES);
    flash_ring queries = {signals[0], shared, 1, QUERY_BYTES, 0, 0};
    flash_ring tiles = {signals[1], shared + QUERY_BYTES, PLACES, TILE_BYTES, 0, 0};
    const int warpgroup = open_rings(queries, tiles);
    if (warpgroup == 2) {
        lower_registers<COPYING_REGISTERS>();
        copy_items<SIZE>(plan, queries, tiles);
    } else {
        raise_registers<ATTENDING_REGISTERS>();
        if (warpgroup == 1)
            pass_turn(warpgroup);
        for_own_items<QUERIES>(plan, [&](const flash_item &item, const flash_keys &seen) {
            attend<SIZE>(plan, item, seen, warpgroup, queries, tiles);
        });
        if (warpgroup == 0)
            await_turn(warpgroup);
    }
#endif
}

int flash_warpgroups_launch(const struct flash_plan *plan, void *stream) {
    void (*const kernels[])(struct flash_plan) = {flash_warpgroups_kernel<64>, flash_warpgroups_kernel<128>,
                                                  flash_warpgroups_kernel<256>};
    return launch_kernel(kernels[plan->padded_size / 128], &plan->launch, stream, *plan);
}
