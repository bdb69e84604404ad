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
#include "cuda/tensor_cores.cuh"
#include "ops/attention/attention_plan.h"

constexpr int FLASH_THREADS = FLASH_WARPS * WARP_LANES, FRAGMENT_ROWS = 16, ROW_LANES = 4;

DEVICE float power_of_two(float exponent) {
    float result; // exp2f would spend two more instructions on results too small for a half
    asm("ex2.approx.ftz.f32 %0, %1;" : "=f"(result) : "f"(exponent));
    return result;
}

// Heads in shared memory. A row's 16-byte words are permuted, so that eight rows' same word share no bank.
template <int SIZE, int ROWS> struct head_tile {
    static constexpr int WORDS = SIZE / 8;
    uint4 *words;

    // The rows from `skipped` to below `count` are heads of `size` halves, offset_of(row) from `heads`. The
    // others become zeros.
    template <typename OffsetOf>
    __device__ __forceinline__ void fetch(const f16_element *heads, int size, int skipped, int count,
                                          OffsetOf offset_of) const {
        const int word = threadIdx.x % WORDS, own_row = threadIdx.x / WORDS;
        const int real_rows = 8 * word < size ? count - own_row : 0;
        heads += min(8 * word, size - 8);
        UNROLL
        for (int first = 0; first < ROWS; first += FLASH_THREADS / WORDS) {
            const int row = first + own_row;
            copy_word(words + row * WORDS + (word ^ row % 8), heads + offset_of(row),
                      first < real_rows && row >= skipped);
        }
        end_copy_group();
    }

    // 16 rows by 16 elements: the upper and the lower rows of the first eight elements, then of the second.
    template <bool TRANSPOSED>
    __device__ __forceinline__ uint4 fragments(int first_row, int first_element) const {
        const unsigned lane = lane_index();
        const unsigned within = lane % FRAGMENT_ROWS * WORDS + (lane / FRAGMENT_ROWS ^ lane % 8);
        const unsigned word = first_element / 8;
        return load_fragments<TRANSPOSED>(shared_address(words) +
                                          16 * (first_row * WORDS + word / 8 * 8 + (within ^ word % 8)));
    }
};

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

    // `output` is NULL for a query past the last, and `sink` for a head without one.
    __device__ __forceinline__ void write(int row, float *output, int head_size, const float *sink,
                                          float scale) {
        float total = lanes_sum(totals[row], ROW_LANES);
        if (sink)
            total += exp2f(*sink * (float)M_LOG2E - largest[row] * scale);
        const float inverse = 1 / total;
        const bool in_pairs = head_size == SIZE && (uintptr_t)output % sizeof(float2) == 0;
        if (output && in_pairs) {
            UNROLL
            for (int i = 0; i < SIZE / 8; i++) {
                const float *pair = &sums[row / 2][i][row % 2 * 2];
                ((float2 *)output)[i * ROW_LANES + lane_index() % ROW_LANES] = {pair[0] * inverse,
                                                                                pair[1] * inverse};
            }
        } else if (output) {
            for_row(sums, row, [&](float sum, int element) {
                if (element < head_size)
                    output[element] = sum * inverse;
            });
        }
    }
};

// Each run of queries has a block for each key head. A segment's runs are numbered from here, which leaves
// room for its last, short one without a sum over the segments before it.
template <int QUERIES> DEVICE int first_run(const struct segments &segments, int index, unsigned group) {
    return (segments.list[index].first_row - segments.decoding_rows) * group / QUERIES + index -
           segments.decoding_rows;
}

template <int QUERIES> DEVICE int segment_of_run(const struct segments &segments, int run, unsigned group) {
    int low = segments.decoding_rows;
    for (int high = segments.count - 1; low < high;) {
        const int middle = (low + high + 1) / 2;
        if (first_run<QUERIES>(segments, middle, group) <= run)
            low = middle;
        else
            high = middle - 1;
    }
    return low;
}

// The last queries see the most keys, so their blocks go first.
template <int SIZE, int QUERIES>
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
    const auto fetch = [&](head_tile<SIZE, warp::KEYS> tile, const f16_element *rows, int first) {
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
    fetch(keys, cached_keys, start);

    warp mine;
    for (int first = start; first < end; first += warp::KEYS) {
        await_copies<0>();
        fetch(values, cached_keys + attention_value_offset(step.kv_heads, step.head_size), first);
        cached_keys = keys_at(first + warp::KEYS);
        typename warp::scores scores = {};
        warp::score(queries, keys, scores);
        await_copies<0>();
        if (first + warp::KEYS < end)
            fetch(keys, cached_keys, first + warp::KEYS);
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
                   plan.score_scale);
    });
}

int flash_launch(const struct flash_plan *plan, void *stream) {
    void (*const small[])(struct flash_plan) = {flash_kernel<64, 64>, flash_kernel<128, 64>,
                                                flash_kernel<256, 64>};
    void (*const large[])(struct flash_plan) = {flash_kernel<64, 128>, flash_kernel<128, 128>};
    return launch_kernel((plan->block_queries == 64 ? small : large)[plan->padded_size / 128], &plan->launch,
                         stream, *plan);
}
