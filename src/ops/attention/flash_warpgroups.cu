// Causal attention for prompt rows on Hopper's tensor cores: what the two attending warpgroups of a block of
// flash_warpgroups.cuh do with its tiles.
#include "ops/attention/flash_warpgroups.cuh"

#ifdef __CUDA_ARCH_FEAT_SM90_ALL

DEVICE void await_turn(int warpgroup) {
    asm volatile("bar.sync %0, %1;" ::"r"(1 + warpgroup), "n"(2 * WARPGROUP_THREADS) : "memory");
}

DEVICE void pass_turn(int warpgroup) {
    asm volatile("bar.arrive %0, %1;" ::"r"(2 - warpgroup), "n"(2 * WARPGROUP_THREADS) : "memory");
}

// For heads up to 256. Each warpgroup has 64 queries. They take turns to start products, the scores of one
// tile together with the sums of the tile before, so that one's softmax runs during the other's products. An
// item's first tile follows the last of the item before in the same way.
template <int SIZE, int QUERIES, int KEYS>
DEVICE void attend_in_turns(flash_block<SIZE, QUERIES, KEYS> &block, int warpgroup) {
    using rows = flash_rows<SIZE, KEYS, 1>;
    const struct flash_plan &plan = block.plan;
    rows mine;
    typename rows::scores scores = {};
    uint4 weights[KEYS / 16];
    held_tile queries, values;
    const flash_item *item;
    flash_keys seen;
    int first;

    const auto take_item = [&] {
        queries = held_tile::take(block.queries);
        queries.address += warpgroup * QUERIES / 2 * SLAB_ROW_WORDS * 16;
        item = &block.next_item();
        if (item->is_empty())
            return false;
        seen = flash_keys(plan, *item);
        first = seen.start() / KEYS * KEYS;
        return true;
    };
    const auto end_scores = [&](const held_tile &keys) {
        pin(scores[0]);
        keys.free();
        if (first + KEYS >= seen.end)
            queries.free();
        mine.mask(scores, *item, seen, first);
    };
    const auto end_sums = [&] {
        await_products<0>();
        pin(mine.sums[0]);
        values.free();
    };
    const auto next_tile = [&] {
        const held_tile keys = held_tile::take(block.tiles);
        await_turn(warpgroup);
        start_scores<SIZE, QUERIES, KEYS>(scores[0], queries.address, keys.address);
        start_sums<SIZE, KEYS>(mine.sums[0], weights, values.address);
        pass_turn(warpgroup);
        await_products<1>();
        end_scores(keys);
        const held_tile next_values = held_tile::take(block.tiles);
        end_sums();
        values = next_values;
    };

    if (!take_item())
        return;
    if (warpgroup == 1)
        pass_turn(warpgroup);
    const held_tile keys = held_tile::take(block.tiles);
    await_turn(warpgroup);
    start_scores<SIZE, QUERIES, KEYS>(scores[0], queries.address, keys.address);
    pass_turn(warpgroup);
    await_products<0>();
    end_scores(keys);
    mine.template weigh_into<true>(weights, scores, plan.score_scale);
    values = held_tile::take(block.tiles);
#pragma unroll 1
    for (bool more = true; more;) {
#pragma unroll 1
        for (first += KEYS; first < seen.end; first += KEYS) {
            next_tile();
            mine.template weigh_into<false>(weights, scores, plan.score_scale);
        }
        const flash_item &ended = *item;
        const typename rows::softmax softmax = mine.running;
        if ((more = take_item())) {
            mine.running = {};
            next_tile();
            mine.template weigh_into<true>(weights, scores, plan.score_scale);
        } else {
            start_sums<SIZE, KEYS>(mine.sums[0], weights, values.address);
            end_sums();
        }
        mine.write(plan, ended, softmax);
        mine.clear_sums();
    }
    if (warpgroup == 0)
        await_turn(warpgroup);
}

// For longer heads and latents. The sums of 64 of those fill the registers of both warpgroups, so each has
// half of every head. Both find all the scores, which costs less than handing them over: L2 cannot bring
// tiles much faster.
template <int SIZE, int ROWS>
DEVICE void attend_in_halves(flash_block<SIZE, ROWS, ROWS> &block, int warpgroup) {
    constexpr int HALF_HEAD = ATTENTION_MAX_HEAD_SIZE / 2;
    constexpr bool LATENT = flash_block<SIZE, ROWS, ROWS>::LATENT;
    using rows = flash_rows<HALF_HEAD, ROWS, 1, true>;
#pragma unroll 1
    while (true) {
        const held_tile queries = held_tile::take(block.queries);
        const flash_item &item = block.next_item();
        if (item.is_empty())
            return;
        const flash_keys seen(block.plan, item);
        rows mine;
        typename rows::scores scores = {};
#pragma unroll 1
        for (int first = seen.start() / ROWS * ROWS; first < seen.end; first += ROWS) {
            const held_tile keys = held_tile::take(block.tiles);
            start_scores<SIZE, ROWS, ROWS>(scores[0], queries.address, keys.address);
            await_products<0>();
            pin(scores[0]);
            if (!LATENT)
                keys.free();
            if (first + ROWS >= seen.end)
                queries.free();

            uint4 weights[ROWS / 16];
            mine.mask(scores, item, seen, first);
            mine.template weigh_into<false>(weights, scores, block.plan.score_scale);

            const held_tile values = LATENT ? keys : held_tile::take(block.tiles);
            start_sums<HALF_HEAD, ROWS>(mine.sums[0], weights,
                                        values.address +
                                            warpgroup * ROWS * HALF_HEAD * (int)sizeof(f16_element));
            await_products<0>();
            pin(mine.sums[0]);
            values.free();
        }
        mine.write(block.plan, item, mine.running);
    }
}

#endif

template <int SIZE>
static __global__ void __launch_bounds__(FLASH_WARPGROUPS_THREADS, 1)
    flash_warpgroups_kernel(const __grid_constant__ struct flash_plan plan) {
#ifdef __CUDA_ARCH_FEAT_SM90_ALL
    extern __shared__ __align__(1024) uint8_t shared[];
    flash_block<SIZE, FLASH_WARPGROUPS_QUERIES(SIZE), FLASH_WARPGROUPS_KEYS(SIZE)> block(plan, shared);
    block.run([&](int warpgroup) {
        if constexpr (SIZE > FLASH_MAX_HEAD_SIZE)
            attend_in_halves(block, warpgroup);
        else
            attend_in_turns(block, warpgroup);
    });
#endif
}

int flash_warpgroups_launch(const struct flash_plan *plan, void *stream) {
    const int size = plan->padded_size;
    return launch_kernel(size == 64    ? flash_warpgroups_kernel<64>
                         : size == 128 ? flash_warpgroups_kernel<128>
                         : size == 256 ? flash_warpgroups_kernel<256>
                         : size == 512 ? flash_warpgroups_kernel<512>
                                       : flash_warpgroups_kernel<ATTENTION_MAX_KEY_SIZE>,
                         &plan->launch, stream, *plan);
}
