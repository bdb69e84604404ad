// What the kernels for prompt rows share: which queries and keys a block takes, and a warp's running
// softmax.
//
// A segment's queries that share a key head are numbered by row, then by head, so a block reads each key and
// value once for a whole group. Tiles of keys lie at fixed positions, and a masked key changes no bit of the
// sums.
#pragma once

#include <float.h>

#include "ops/attention/head_tile.cuh"

// A run of queries of one key head. The last queries see the most keys, so they get the first numbers.
struct flash_item {
    struct segment segment;
    unsigned group, kv_head;
    unsigned first_query, end_query;

    template <int QUERIES> DEVICE flash_item numbered(const struct flash_plan &plan, unsigned number) {
        const struct attention &step = plan.step;
        const unsigned group = step.heads / step.kv_heads;
        const int run = (plan.items - 1 - number) / step.kv_heads;
        const int index = segment_of_run<QUERIES>(step.segments, run, group);
        const struct segment segment = step.segments.list[index];
        const unsigned first = (run - first_run<QUERIES>(step.segments, index, group)) * QUERIES;
        return {segment, group, number % step.kv_heads, first, min(first + QUERIES, segment.rows * group)};
    }

    __device__ __forceinline__ bool is_empty() const {
        return first_query >= end_query;
    }

    __device__ __forceinline__ int position_of(unsigned query) const {
        return segment.position + (int)(query / group);
    }

    // Among the heads of all rows.
    __device__ __forceinline__ int64_t head_of(const struct attention &step, unsigned query) const {
        return (int64_t)(segment.first_row + query / group) * step.heads + kv_head * group + query % group;
    }
};

// The positions that an item's queries see. Outside them lies garbage, and even a weight of 0 would make a
// NaN of some.
struct flash_keys {
    int first_end, end; // of what its first query sees, and its last
    int reach;

    __device__ __forceinline__ flash_keys(const struct flash_plan &plan, const flash_item &item)
        : first_end(item.position_of(item.first_query) + 1), end(item.position_of(item.end_query - 1) + 1),
          reach(plan.reach) {}

    __device__ __forceinline__ int start() const {
        return max(first_end - reach, 0);
    }

    __device__ __forceinline__ bool all_see(int first, int count) const {
        return first + count <= first_end && first >= end - reach;
    }
};

// A lane has two rows of each of the warp's fragments of queries, and shares each row with three others. If
// HALVED, two warpgroups have the same queries, and each SIZE elements of their sums.
template <int SIZE, int KEYS, int FRAGMENTS, bool HALVED = false> struct flash_rows {
    static constexpr int ROWS = 2 * FRAGMENTS;
    using scores = float[FRAGMENTS][KEYS / 8][4];

    float sums[FRAGMENTS][SIZE / 8][4];
    float largest[ROWS], totals[ROWS];

    __device__ __forceinline__ flash_rows() : sums{} {
        for_items<ROWS>(ROWS, [&](int row) { largest[row] = -FLT_MAX, totals[row] = 0; });
    }

    // Within the block.
    DEVICE int query_of(int row) {
        return (HALVED ? warp_index() % 4 : warp_index()) * FRAGMENTS * FRAGMENT_ROWS + row * 8 +
               lane_index() / ROW_LANES;
    }

    // Calls action(value, column) for the lane's elements of a row.
    template <int COUNT, typename Action>
    DEVICE void for_row(float (&all)[FRAGMENTS][COUNT][4], int row, Action action) {
        UNROLL
        for (int i = 0; i < 2 * COUNT; i++)
            action(all[row / 2][i / 2][row % 2 * 2 + i % 2],
                   i / 2 * 8 + lane_index() % ROW_LANES * 2 + i % 2);
    }

    // `first` is the position of the first key.
    DEVICE void mask(scores &all, const flash_item &item, const flash_keys &seen, int first) {
        if (seen.all_see(first, KEYS))
            return;
        for_items<ROWS>(ROWS, [&](int row) {
            const int last = item.position_of(item.first_query + query_of(row)) - first;
            for_row(all, row, [&](float &score, int key) {
                score = (unsigned)(last - key) < (unsigned)seen.reach ? score : -INFINITY;
            });
        });
    }

    // Turns scores into weights, relative to the largest so far. The sums have yet to decay.
    __device__ __forceinline__ void weigh(scores &all, float scale, float (&decays)[ROWS]) {
        UNROLL
        for (int row = 0; row < ROWS; row++) {
            float top = largest[row];
            for_row(all, row, [&](float value, int) { top = fmaxf(top, value); });
            top = lanes_max(top, ROW_LANES);
            decays[row] = power_of_two((largest[row] - top) * scale);
            largest[row] = top;
            totals[row] *= decays[row];
            for_row(all, row,
                    [&](float &value, int) { totals[row] += value = power_of_two((value - top) * scale); });
        }
    }

    __device__ __forceinline__ void decay(const float (&decays)[ROWS]) {
        for_items<ROWS>(ROWS,
                        [&](int row) { for_row(sums, row, [&](float &sum, int) { sum *= decays[row]; }); });
    }

    // Two fragments of sums hold just what one fragment of the next product's first operand needs.
    DEVICE uint4 operand_of(const scores &all, int fragment, int first_key) {
        const auto pair = [&](int i) {
            const float(&four)[4] = all[fragment][first_key / 8 + i / 2];
            return bits_of(__floats2half2_rn(four[i % 2 * 2], four[i % 2 * 2 + 1]));
        };
        return {pair(0), pair(1), pair(2), pair(3)};
    }

    __device__ __forceinline__ void write_row(const struct flash_plan &plan, const flash_item &item,
                                              int row) {
        const struct attention &step = plan.step;
        const unsigned query = item.first_query + query_of(row);
        const int head = item.kv_head * item.group + query % item.group;
        float total = lanes_sum(totals[row], ROW_LANES);
        if (query >= item.end_query)
            return;
        if (step.sinks)
            total += exp2f(step.sinks[head] * (float)M_LOG2E - largest[row] * plan.score_scale);
        const float inverse = 1 / total;
        for_row(sums, row, [&](float &sum, int) { sum *= inverse; });
        const int first = HALVED ? warp_index() / 4 * SIZE : 0, size = attention_value_size(&step);
        if (step.gated) {
            const float *gates =
                attention_gates(step, item.segment.first_row + query / item.group, head) + first;
            for_row(sums, row, [&](float &sum, int element) {
                sum = __fdividef(sum, 1 + __expf(element < size - first ? -gates[element] : 0));
            });
        }
        float *output = step.output + item.head_of(step, query) * size + first;
        if (size - first < SIZE || (uintptr_t)output % sizeof(float2))
            return for_row(sums, row, [&](float sum, int element) {
                if (element < size - first)
                    output[element] = sum;
            });
        for_items<SIZE / 8>(SIZE / 8, [&](int i) {
            const float *pair = &sums[row / 2][i][row % 2 * 2];
            ((float2 *)output)[i * ROW_LANES + lane_index() % ROW_LANES] = {pair[0], pair[1]};
        });
    }

    __device__ __forceinline__ void write(const struct flash_plan &plan, const flash_item &item) {
        for_items<ROWS>(ROWS, [&](int row) { write_row(plan, item, row); });
    }
};
