// Causal attention for prompt rows on the tensor cores, with the softmax kept running in registers.
//
// A segment's queries that share a key head are numbered by row, then by head, so a block reads each key and
// value once for a whole group. Tiles of keys lie at fixed positions, and a masked key changes no bit of the
// sums. A block starts at the tile in which its first query's window does. A warp owns a run of the block's
// queries. For each tile of keys:
//
//   1. barrier: the keys have landed, and the last values are used up. Fetch the values, and score.
//   2. barrier: the values have landed, and the keys are used up. Fetch the next keys, weigh, and add.
#include <float.h>

#include "cuda/launch.cuh"
#include "ops/attention/head_tile.cuh"

// A lane has two rows of each of the warp's fragments of queries, and shares each row with three others.
template <int SIZE, int QUERIES> struct flash_warp {
    static constexpr int KEYS = FLASH_KEYS(SIZE);
    static constexpr int FRAGMENTS = QUERIES / FLASH_WARPS / FRAGMENT_ROWS, ROWS = 2 * FRAGMENTS;
    using scores = float[FRAGMENTS][KEYS / 8][4];

    float sums[FRAGMENTS][SIZE / 8][4];
    float largest[ROWS], totals[ROWS];

    __device__ __forceinline__ flash_warp() : sums{} {
        for_items<ROWS>(ROWS, [&](int row) { largest[row] = -FLT_MAX, totals[row] = 0; });
    }

    // Within the block.
    DEVICE int query_of(int row) {
        return warp_index() * FRAGMENTS * FRAGMENT_ROWS + row * 8 + lane_index() / ROW_LANES;
    }

    // Calls action(value, column) for the lane's elements of a row.
    template <int COUNT, typename Action>
    DEVICE void for_row(float (&all)[FRAGMENTS][COUNT][4], int row, Action action) {
        UNROLL
        for (int i = 0; i < 2 * COUNT; i++)
            action(all[row / 2][i / 2][row % 2 * 2 + i % 2],
                   i / 2 * 8 + lane_index() % ROW_LANES * 2 + i % 2);
    }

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

    // Turns scores into weights, relative to the largest so far.
    __device__ __forceinline__ void weigh(scores &all, float scale) {
        UNROLL
        for (int row = 0; row < ROWS; row++) {
            float top = largest[row];
            for_row(all, row, [&](float value, int) { top = fmaxf(top, value); });
            top = lanes_max(top, ROW_LANES);
            const float decay = power_of_two((largest[row] - top) * scale);
            largest[row] = top;
            totals[row] *= decay;
            for_row(sums, row, [&](float &sum, int) { sum *= decay; });
            for_row(all, row,
                    [&](float &value, int) { totals[row] += value = power_of_two((value - top) * scale); });
        }
    }

    // Two fragments of sums hold just what one fragment of the next product's first operand needs.
    __device__ __forceinline__ void add_values(const scores &all, head_tile<SIZE, KEYS> values) {
        UNROLL
        for (int first = 0; first < KEYS; first += 16) {
            uint4 weights[FRAGMENTS];
            for_items<FRAGMENTS>(FRAGMENTS, [&](int f) {
                const auto pair = [&](int i) {
                    const float(&four)[4] = all[f][first / 8 + i / 2];
                    return bits_of(__floats2half2_rn(four[i % 2 * 2], four[i % 2 * 2 + 1]));
                };
                weights[f] = {pair(0), pair(1), pair(2), pair(3)};
            });
            UNROLL
            for (int element = 0; element < SIZE; element += 16) {
                const uint4 value = values.template fragments<true>(first, element);
                for_items<FRAGMENTS>(FRAGMENTS, [&](int f) {
                    multiply_fragments(sums[f][element / 8], weights[f], value.x, value.y);
                    multiply_fragments(sums[f][element / 8 + 1], weights[f], value.z, value.w);
                });
            }
        }
    }

    // `output` is NULL for a query past the last, and `sink` and `gates` for a head without them.
    __device__ __forceinline__ void write(int row, float *output, int head_size, const float *sink,
                                          float scale, const float *gates) {
        float total = lanes_sum(totals[row], ROW_LANES);
        if (sink)
            total += exp2f(*sink * (float)M_LOG2E - largest[row] * scale);
        const float inverse = 1 / total;
        const bool in_pairs = head_size == SIZE && (uintptr_t)output % sizeof(float2) == 0;
        if (output && in_pairs && !gates) {
            UNROLL
            for (int i = 0; i < SIZE / 8; i++) {
                const float *pair = &sums[row / 2][i][row % 2 * 2];
                ((float2 *)output)[i * ROW_LANES + lane_index() % ROW_LANES] = {pair[0] * inverse,
                                                                                pair[1] * inverse};
            }
        } else if (output) {
            for_row(sums, row, [&](float sum, int element) {
                if (element < head_size)
                    output[element] = gates ? sum * inverse / (1 + expf(-gates[element])) : sum * inverse;
            });
        }
    }
};

// The last queries see the most keys, so their blocks go first.
template <int SIZE, int QUERIES, bool QUANTIZED = false>
static __global__ void __launch_bounds__(FLASH_THREADS, 2)
    flash_kernel(const __grid_constant__ struct flash_plan plan) {
    using warp = flash_warp<SIZE, QUERIES>;
    extern __shared__ uint4 shared_words[];
    const head_tile<SIZE, QUERIES> queries = {shared_words};
    const head_tile<SIZE, warp::KEYS> keys = {queries.words + QUERIES * SIZE / 8},
                                      values = {keys.words + warp::KEYS * SIZE / 8};
    const struct attention &step = plan.step;
    const unsigned group = step.heads / step.kv_heads, kv_head = blockIdx.x % step.kv_heads;
    const int run = (gridDim.x - 1 - blockIdx.x) / step.kv_heads;
    const int index = segment_of_run<QUERIES>(step.segments, run, group);
    const struct segment segment = step.segments.list[index];
    const unsigned first_query = (run - first_run<QUERIES>(step.segments, index, group)) * QUERIES;
    if (first_query >= segment.rows * group)
        return;
    const unsigned last_query = min(first_query + QUERIES, segment.rows * group) - 1;
    const int size = attention_cached_size(step.head_size);
    const auto head_of = [&](unsigned query) {
        return (int64_t)(segment.first_row + query / group) * step.heads + kv_head * group + query % group;
    };

    const auto position_of = [&](unsigned query) { return segment.position + (int)(query / group); };
    const int first_end = position_of(first_query) + 1, end = position_of(last_query) + 1;
    // Outside what the block's queries see lies garbage, and even a weight of 0 would make a NaN of some.
    const auto fetch = [&](head_tile<SIZE, warp::KEYS> tile, enum cached_part part,
                           const f16_element *first_key, int first) {
        if (QUANTIZED)
            return tile.template fetch_any<FLASH_THREADS>(
                attention_cached(&step, attention_page(&step, segment.first_page, first), part, kv_head,
                                 first),
                size, first_end - plan.reach - first, end - first);
        const f16_element *rows =
            first_key + (part == CACHED_VALUES ? attention_value_offset(step.kv_heads, step.head_size) : 0);
        int stride = size;
        asm volatile("" : "+r"(stride)); // or every row's offset would keep a register from tile to tile
        tile.fetch(rows, size, first_end - plan.reach - first, end - first,
                   [&](int row) { return row * stride; });
    };
    const auto keys_at = [&](int first) {
        return attention_key(&step, segment.first_page, kv_head, min(first, end - 1));
    };
    const int start = max(first_end - plan.reach, 0) / warp::KEYS * warp::KEYS;
    const f16_element *cached_keys = keys_at(start);
    await_previous_kernel();
    queries.fetch(plan.queries, size, 0, QUERIES,
                  [&](int row) { return head_of(min(first_query + row, last_query)) * size; });
    fetch(keys, CACHED_KEYS, cached_keys, start);

    warp mine;
    for (int first = start; first < end; first += warp::KEYS) {
        await_copies<0>();
        fetch(values, CACHED_VALUES, cached_keys, first);
        cached_keys = keys_at(first + warp::KEYS);
        typename warp::scores scores = {};
        warp::score(queries, keys, scores);
        await_copies<0>();
        if (first + warp::KEYS < end)
            fetch(keys, CACHED_KEYS, cached_keys, first + warp::KEYS);
        if (first + warp::KEYS > first_end || first < end - plan.reach)
            for_items<warp::ROWS>(warp::ROWS, [&](int row) {
                const int last = position_of(first_query + warp::query_of(row)) - first;
                warp::for_row(scores, row, [&](float &score, int key) {
                    score = (unsigned)(last - key) < (unsigned)plan.reach ? score : -INFINITY;
                });
            });
        mine.weigh(scores, plan.score_scale);
        mine.add_values(scores, values);
    }
    for_items<warp::ROWS>(warp::ROWS, [&](int row) {
        const unsigned query = first_query + warp::query_of(row);
        mine.write(row, query <= last_query ? step.output + head_of(query) * step.head_size : NULL,
                   step.head_size, step.sinks ? step.sinks + kv_head * group + query % group : NULL,
                   plan.score_scale,
                   step.gated ? attention_gates(step, segment.first_row + query / group,
                                                kv_head * group + query % group)
                              : NULL);
    });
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
