// How the kernel for prompt rows on Hopper gets its tiles. A block on each multiprocessor takes one item of
// flash_rows.cuh after another. Two warpgroups attend. One warp of the third finds the items, and has the
// copy engine (TMA) bring their queries into one ring and their keys and values into another.
//
// In shared memory, heads lie as slabs of 64 elements, each as describe_operand takes it.
#pragma once

#include "cuda/launch.cuh"
#include "cuda/warpgroup.cuh"
#include "ops/attention/flash_rows.cuh"

#ifdef __CUDA_ARCH_FEAT_SM90_ALL

constexpr int WARPGROUP_THREADS = 4 * WARP_LANES, ATTENDING_WARPS = 8;
constexpr int ATTENDING_REGISTERS = 232, COPYING_REGISTERS = 3 * 168 - 2 * ATTENDING_REGISTERS;
constexpr int SLAB_ELEMENTS = FLASH_TMA_ELEMENTS, SLAB_ROW_WORDS = SLAB_ELEMENTS / 8;

using flash_ring = buffer_ring<FLASH_MAX_PLACES>;

// It follows the rings in shared memory.
struct flash_signals {
    flash_ring::mbarriers queries, tiles;
    // Each comes with its queries, and an empty one ends the block's work. An item is last read during the
    // next one's first tile, when the queries of two more may have come.
    flash_item items[4];
};
static_assert(sizeof(flash_signals) <= FLASH_SIGNAL_BYTES, "the plan leaves room for them");

// A place in a ring while the tensor cores read it.
struct held_tile {
    uint32_t address;
    mbarrier *freed;

    DEVICE held_tile take(flash_ring &ring) {
        const held_tile tile = {shared_address(ring.await_filled()), &ring.signals.freed[ring.place]};
        ring.advance();
        return tile;
    }

    __device__ __forceinline__ void free() const {
        if (lane_index() == 0)
            freed->arrive();
    }
};

// Starts to copy a slab of FLASH_TMA_ROWS rows. They are the descriptor's from `first` on, whose row 0 lies
// at `address`. Those outside the descriptor's arrive as zeros. See describe_heads.
DEVICE void copy_box(uint4 *box, const tma_descriptor &map, int element, int first, uint64_t address,
                     mbarrier &filled) {
    asm volatile("mbarrier.expect_tx.shared::cta.b64 [%6], %7;"
                 "cp.async.bulk.tensor.4d" TO_SHARED
                 " [%0], [%1, {%2, %3, %4, %5}], [%6];" ::"r"(shared_address(box)),
                 "l"(&map), "r"(element), "r"(first),
                 "r"((int)(address % (1ULL << FLASH_TMA_SPAN_BITS) / sizeof(uint4))),
                 "r"((int)(address >> FLASH_TMA_SPAN_BITS)), "r"(shared_address(&filled)),
                 "n"(FLASH_TMA_ROWS * SLAB_ELEMENTS * (int)sizeof(f16_element))
                 : "memory");
}

template <int SIZE, int QUERIES, int KEYS> struct flash_block {
    static constexpr int ROW_BYTES = SIZE * sizeof(f16_element), QUERY_BYTES = QUERIES * ROW_BYTES,
                         TILE_BYTES = KEYS * ROW_BYTES;
    static constexpr int TILES_OFFSET = FLASH_QUERY_PLACES(SIZE) * QUERY_BYTES,
                         SIGNALS_OFFSET = TILES_OFFSET + FLASH_PLACES(SIZE) * TILE_BYTES;
    static constexpr bool LATENT = SIZE > ATTENTION_MAX_HEAD_SIZE; // a tile is both keys and values

    const struct flash_plan &plan;
    flash_signals &signals;
    flash_ring queries, tiles;
    unsigned items = 0; // that the thread has passed

    __device__ __forceinline__ flash_block(const struct flash_plan &plan, uint8_t *shared)
        : plan(plan), signals(*(flash_signals *)(shared + SIGNALS_OFFSET)),
          queries{signals.queries, shared, FLASH_QUERY_PLACES(SIZE), QUERY_BYTES, 0, 0},
          tiles{signals.tiles, shared + TILES_OFFSET, FLASH_PLACES(SIZE), TILE_BYTES, 0, 0} {}

    __device__ __forceinline__ flash_item &next_item() {
        return signals.items[items++ % COUNT_OF(signals.items)];
    }

    // By a warp, into the ring's next place, which is free. Of so many consecutive heads, those from
    // `skipped` to below `count` are copied, and the others become zeros.
    template <int ROWS>
    __device__ __forceinline__ void copy(flash_ring &ring, const f16_element *heads, int skipped, int count) {
        constexpr int BOX_ROWS = FLASH_TMA_ROWS, BOX_WORDS = BOX_ROWS * SLAB_ROW_WORDS;
        constexpr int SLABS = SIZE / SLAB_ELEMENTS, SLAB_WORDS = ROWS * SLAB_ROW_WORDS;
        const int size = attention_cached_size(plan.step.head_size);
        uint4 *box = (uint4 *)(ring.start + ring.place * ring.place_bytes);
        mbarrier &filled = ring.signals.filled[ring.place];
#pragma unroll 1
        for (int top = 0; top < ROWS; top += BOX_ROWS, box += BOX_WORDS) {
            const int before = min(max(skipped - top, 0), BOX_ROWS),
                      after = min(max(top + BOX_ROWS - count, 0), BOX_ROWS);
            // The engine clips only one end of a box.
            const int slabs =
                (before && after) || before + after == BOX_ROWS ? 0 : (size - 1) / SLAB_ELEMENTS + 1;
            if (is_elected())
                for_items<SLABS>(SLABS, [&](int slab) {
                    if (slab < slabs)
                        copy_box(
                            box + slab * SLAB_WORDS, plan.heads_map, slab * SLAB_ELEMENTS, after - before,
                            (uint64_t)(heads + (top + before - after) * size) - (uint64_t)plan.map_origin,
                            filled);
                });
            if (slabs == SLABS)
                continue;
#pragma unroll 1
            for (int slab = slabs; slab < SLABS; slab++)
                for_items<BOX_WORDS / WARP_LANES>(
                    BOX_WORDS, [&](int i) { box[slab * SLAB_WORDS + i * WARP_LANES + lane_index()] = {}; });
            __syncwarp();
#pragma unroll 1
            for (int row = before; row < BOX_ROWS - after && !slabs; row++) // of a window shorter than a box
#pragma unroll 1
                for (int word = lane_index(); 8 * word < size; word += WARP_LANES)
                    box[word / SLAB_ROW_WORDS * SLAB_WORDS + row * SLAB_ROW_WORDS + (word ^ row) % 8] =
                        __ldcg((const uint4 *)(heads + (top + row) * size) + word);
            show_to_tensor_cores();
        }
        filled.arrive();
        ring.advance();
    }

    __device__ __forceinline__ void copy_queries(const flash_item &item) {
        queries.await_freed();
        flash_item &note = next_item();
        if (lane_index() == 0)
            note = item;
        if (item.is_empty())
            return queries.signals.filled[queries.place].arrive();
        copy<QUERIES>(queries, item.queries(plan), 0, item.end_query - item.first_query);
    }

    __device__ __forceinline__ void copy_item(const flash_item &item) {
        const struct attention &step = plan.step;
        const flash_keys seen(plan, item);
#pragma unroll 1
        for (int first = seen.start() / KEYS * KEYS; first < seen.end; first += KEYS) {
            const f16_element *heads = attention_key(&step, item.segment.first_page, item.kv_head, first);
#pragma unroll 1
            for (int part = CACHED_KEYS; part <= (LATENT ? CACHED_KEYS : CACHED_VALUES); part++) {
                tiles.await_freed();
                copy<KEYS>(tiles, heads, seen.start() - first, seen.end - first);
                if (part == CACHED_KEYS && first <= seen.start()) // their place is free later than a tile's
                    copy_queries(item);
                heads += attention_value_offset(step.kv_heads, step.head_size);
            }
        }
    }

    // Blocks go back and forth through the items, which evens out their lengths.
    __device__ __forceinline__ void copy_items() {
        prefetch_descriptor(plan.heads_map);
#pragma unroll 1
        for (unsigned first = 0, place = blockIdx.x; first + place < plan.items;
             first += gridDim.x, place = gridDim.x - 1 - place) {
            const flash_item item = flash_item::numbered<QUERIES>(plan, first + place);
            await_previous_kernel();
            if (!item.is_empty())
                copy_item(item);
        }
        copy_queries({});
    }

    // Calls attend(warpgroup) in the two that attend. They write only after a copy, and so after the kernel
    // before has ended.
    template <typename Attend> __device__ __forceinline__ void run(Attend attend) {
        queries.open(WARP_LANES, ATTENDING_WARPS);
        tiles.open(WARP_LANES, ATTENDING_WARPS);
        __syncthreads();
        const int warp = warp_uniform(warp_index());
        if (warp >= ATTENDING_WARPS) {
            lower_registers<COPYING_REGISTERS>();
            if (warp == ATTENDING_WARPS)
                copy_items();
        } else {
            raise_registers<ATTENDING_REGISTERS>();
            attend(warp / 4);
        }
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
