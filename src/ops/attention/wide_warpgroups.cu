// Prompt rows with heads longer than 256, or with a latent, on Hopper's tensor cores. A block on each
// multiprocessor takes one item of 64 queries after another.
//
// One warpgroup copies, as in flash_warpgroups.cu. The sums of 64 such heads fill the registers of two, so
// each of the others has half of every head. Both find all the scores, which costs less than handing them
// over: L2 cannot bring tiles much faster. Shared memory holds the queries and two tiles, and a latent's tile
// is both keys and values.
#include "cuda/launch.cuh"
#include "ops/attention/flash_warpgroups.cuh"

#ifdef __CUDA_ARCH_FEAT_SM90_ALL

constexpr int ROWS = WIDE_WARPGROUPS_ROWS, HALF_HEAD = ATTENTION_MAX_HEAD_SIZE / 2;
template <int SIZE> constexpr bool IS_LATENT = SIZE > ATTENTION_MAX_HEAD_SIZE;

// The rows from `skipped` to below `count` are head_at(row), and the others zeros. With two places, a tile
// must be announced before the next is started.
template <int SIZE, typename HeadAt>
DEVICE void copy_heads(flash_ring &ring, int size, int skipped, int count, HeadAt head_at) {
    const int word = threadIdx.x % SLAB_ROW_WORDS;
    uint4 *tile = (uint4 *)ring.await_freed();
#pragma unroll 1
    for (int row = threadIdx.x % WARPGROUP_THREADS / SLAB_ROW_WORDS; row < ROWS;
         row += WARPGROUP_THREADS / SLAB_ROW_WORDS) {
        const f16_element *head = head_at(row);
        asm volatile("" : "+r"(size)); // or every slab's offset would keep a register
        const int real_size = row >= skipped && row < count ? size : 0;
        for_items<SIZE / SLAB_ELEMENTS>(SIZE / SLAB_ELEMENTS, [&](int slab) {
            const int element = slab * SLAB_ELEMENTS + 8 * word;
            copy_word(tile + (slab * ROWS + row) * SLAB_ROW_WORDS + (word ^ row % 8),
                      head + min(element, size - 8), element < real_size);
        });
    }
    end_copy_group();
    await_own_copies<0>();
    show_to_tensor_cores();
    ring.signals.filled[ring.place].arrive();
    ring.advance();
}

template <int SIZE>
DEVICE void copy_items(const struct flash_plan &plan, flash_ring queries, flash_ring tiles) {
    const struct attention &step = plan.step;
    const int size = attention_cached_size(step.head_size);
    for_own_items<ROWS>(plan, [&](const flash_item &item, const flash_keys &seen) {
#pragma unroll 1
        for (int first = seen.start() / ROWS * ROWS; first < seen.end; first += ROWS) {
            const f16_element *keys = attention_key(&step, item.segment.first_page, item.kv_head, first);
            const auto copy = [&](const f16_element *heads) {
                copy_heads<SIZE>(tiles, size, seen.start() - first, seen.end - first,
                                 [&](int row) { return heads + row * size; });
            };
            copy(keys);
            if (first <= seen.start()) // the last item's queries are free later than a tile is
                copy_heads<SIZE>(queries, size, 0, ROWS, [&](int row) {
                    return plan.queries +
                           item.head_of(step, min(item.first_query + row, item.end_query - 1)) * size;
                });
            if (!IS_LATENT<SIZE>)
                copy(keys + attention_value_offset(step.kv_heads, step.head_size));
        }
    });
}

template <int SIZE>
DEVICE void attend(const struct flash_plan &plan, const flash_item &item, const flash_keys &seen,
                   int warpgroup, flash_ring &query_ring, flash_ring &tiles) {
    using rows = flash_rows<HALF_HEAD, ROWS, 1, true>;
    rows mine;
    rows::scores scores = {};
    const held_tile queries = held_tile::take(query_ring);
#pragma unroll 1
    for (int first = seen.start() / ROWS * ROWS; first < seen.end; first += ROWS) {
        const held_tile keys = held_tile::take(tiles);
        start_scores<SIZE, ROWS, ROWS>(scores[0], queries.address, keys.address);
        await_products<0>();
        pin(scores[0]);
        if (!IS_LATENT<SIZE>)
            keys.free();
        if (first + ROWS >= seen.end)
            queries.free();

        float decays[rows::ROWS];
        uint4 weights[ROWS / 16];
        mine.mask(scores, item, seen, first);
        mine.weigh(scores, plan.score_scale, decays);
        mine.decay(decays);
        for_items<ROWS / 16>(ROWS / 16, [&](int i) { weights[i] = rows::operand_of(scores, 0, 16 * i); });

        const held_tile values = IS_LATENT<SIZE> ? keys : held_tile::take(tiles);
        start_sums<HALF_HEAD, ROWS>(mine.sums[0], weights,
                                    values.address + warpgroup * ROWS * HALF_HEAD * (int)sizeof(f16_element));
        await_products<0>();
        pin(mine.sums[0]);
        values.free();
    }
    mine.write(plan, item);
}

#endif

template <int SIZE>
static __global__ void __launch_bounds__(FLASH_WARPGROUPS_THREADS, 1)
    wide_warpgroups_kernel(const __grid_constant__ struct flash_plan plan) {
#ifdef __CUDA_ARCH_FEAT_SM90_ALL
    extern __shared__ __align__(1024) uint8_t shared[];
    constexpr int TILE_BYTES = ROWS * SIZE * sizeof(f16_element);
    auto *signals = (flash_ring::mbarriers *)(shared + (1 + WIDE_WARPGROUPS_PLACES) * TILE_BYTES);
    flash_ring queries = {signals[0], shared, 1, TILE_BYTES, 0, 0};
    flash_ring tiles = {signals[1], shared + TILE_BYTES, WIDE_WARPGROUPS_PLACES, TILE_BYTES, 0, 0};
    const int warpgroup = open_rings(queries, tiles);
    if (warpgroup == 2) {
        lower_registers<COPYING_REGISTERS>();
        copy_items<SIZE>(plan, queries, tiles);
    } else {
        raise_registers<ATTENDING_REGISTERS>();
        for_own_items<ROWS>(plan, [&](const flash_item &item, const flash_keys &seen) {
            attend<SIZE>(plan, item, seen, warpgroup, queries, tiles);
        });
    }
#endif
}

int wide_warpgroups_launch(const struct flash_plan *plan, void *stream) {
    return launch_kernel(plan->step.latent.size ? wide_warpgroups_kernel<ATTENTION_MAX_KEY_SIZE>
                                                : wide_warpgroups_kernel<ATTENTION_MAX_HEAD_SIZE>,
                         &plan->launch, stream, *plan);
}
