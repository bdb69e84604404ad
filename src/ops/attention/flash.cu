// Causal attention for prompt rows on any card's tensor cores, with the softmax kept running in registers.
//
// A block takes one item of flash_rows.cuh, from the tile in which its first query's window starts. A warp
// owns a run of its queries. For each tile of keys:
//
//   1. barrier: the keys have landed, and the last values are used up. Fetch the values, and score.
//   2. barrier: the values have landed, and the keys are used up. Fetch the next keys, weigh, and add.
#include "cuda/launch.cuh"
#include "ops/attention/flash_rows.cuh"

template <int SIZE, int QUERIES> struct flash_warp {
    static constexpr int KEYS = FLASH_KEYS(SIZE), FRAGMENTS = QUERIES / FLASH_WARPS / FRAGMENT_ROWS;
    using rows = flash_rows<SIZE, KEYS, FRAGMENTS>;
    using scores = typename rows::scores;

    DEVICE void score(head_tile<SIZE, QUERIES> queries, head_tile<SIZE, KEYS> keys, scores &all) {
        UNROLL
        for (int element = 0; element < SIZE; element += 16) {
            uint4 query[FRAGMENTS];
            for_items<FRAGMENTS>(FRAGMENTS, [&](int f) {
                query[f] = queries.template fragments<false>((warp_index() * FRAGMENTS + f) * FRAGMENT_ROWS,
                                                             element);
            });
            UNROLL
            for (int first = 0; first < KEYS; first += 16) {
                const uint4 key = keys.template fragments<false>(first, element);
                for_items<FRAGMENTS>(FRAGMENTS, [&](int f) {
                    multiply_fragments(all[f][first / 8], query[f], key.x, key.z);
                    multiply_fragments(all[f][first / 8 + 1], query[f], key.y, key.w);
                });
            }
        }
    }

    DEVICE void add_values(const scores &all, head_tile<SIZE, KEYS> values, rows &mine) {
        UNROLL
        for (int first = 0; first < KEYS; first += 16) {
            uint4 weights[FRAGMENTS];
            for_items<FRAGMENTS>(FRAGMENTS, [&](int f) { weights[f] = rows::operand_of(all, f, first); });
            UNROLL
            for (int element = 0; element < SIZE; element += 16) {
                const uint4 value = values.template fragments<true>(first, element);
                for_items<FRAGMENTS>(FRAGMENTS, [&](int f) {
                    multiply_fragments(mine.sums[f][element / 8], weights[f], value.x, value.y);
                    multiply_fragments(mine.sums[f][element / 8 + 1], weights[f], value.z, value.w);
                });
            }
        }
    }
};

template <int SIZE, int QUERIES, bool QUANTIZED = false>
static __global__ void __launch_bounds__(FLASH_THREADS, 2)
    flash_kernel(const __grid_constant__ struct flash_plan plan) {
    using warp = flash_warp<SIZE, QUERIES>;
    extern __shared__ uint4 shared_words[];
    const head_tile<SIZE, QUERIES> queries = {shared_words};
    const head_tile<SIZE, warp::KEYS> keys = {queries.words + QUERIES * SIZE / 8},
                                      values = {keys.words + warp::KEYS * SIZE / 8};
    const struct attention &step = plan.step;
    const flash_item item = flash_item::numbered<QUERIES>(plan, blockIdx.x);
    if (item.is_empty())
        return;
    const flash_keys seen(plan, item);
    const int size = attention_cached_size(step.head_size), first_page = item.segment.first_page;
    const auto fetch = [&](head_tile<SIZE, warp::KEYS> tile, enum cached_part part,
                           const f16_element *first_key, int first) {
        const int skipped = seen.first_end - seen.reach - first;
        if (QUANTIZED)
            return tile.template fetch_any<FLASH_THREADS>(
                attention_cached(&step, attention_page(&step, first_page, first), part, item.kv_head, first),
                size, skipped, seen.end - first);
        const f16_element *rows =
            first_key + (part == CACHED_VALUES ? attention_value_offset(step.kv_heads, step.head_size) : 0);
        int stride = size;
        asm volatile("" : "+r"(stride)); // or every row's offset would keep a register from tile to tile
        tile.fetch(rows, size, skipped, seen.end - first, [&](int row) { return row * stride; });
    };
    const auto keys_at = [&](int first) {
        return attention_key(&step, first_page, item.kv_head, min(first, seen.end - 1));
    };
    const int start = seen.start() / warp::KEYS * warp::KEYS;
    const f16_element *cached_keys = keys_at(start);
    await_previous_kernel();
    queries.fetch(item.queries(plan), size, 0, item.end_query - item.first_query,
                  [&](int row) { return row * size; });
    fetch(keys, CACHED_KEYS, cached_keys, start);

    typename warp::rows mine;
    for (int first = start; first < seen.end; first += warp::KEYS) {
        await_copies<0>();
        fetch(values, CACHED_VALUES, cached_keys, first);
        cached_keys = keys_at(first + warp::KEYS);
        typename warp::scores scores = {};
        warp::score(queries, keys, scores);
        await_copies<0>();
        if (first + warp::KEYS < seen.end)
            fetch(keys, CACHED_KEYS, cached_keys, first + warp::KEYS);
        mine.mask(scores, item, seen, first);
        mine.weigh(scores, plan.score_scale);
        warp::add_values(scores, values, mine);
    }
    mine.write(plan, item, mine.running);
}

int flash_launch(const struct flash_plan *plan, void *stream) {
    void (*const small[])(struct flash_plan) = {flash_kernel<64, 64>, flash_kernel<128, 64>,
                                                flash_kernel<256, 64>};
    void (*const large[])(struct flash_plan) = {flash_kernel<64, 128>, flash_kernel<128, 128>};
    void (*const quantized[])(struct flash_plan) = {flash_kernel<64, 64, true>, flash_kernel<128, 64, true>,
                                                    flash_kernel<256, 64, true>};
    const auto kernels = attention_is_quantized(&plan->step) ? quantized
                         : plan->block_queries == 64         ? small
                                                             : large;
    return launch_kernel(kernels[plan->padded_size / 128], &plan->launch, stream, *plan);
}
