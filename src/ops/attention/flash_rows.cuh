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

    // They follow one another.
    __device__ __forceinline__ const f16_element *queries(const struct flash_plan &plan) const {
        return plan.queries +
               (appended_queries(&plan.step, kv_head, segment.first_row, group) + first_query) *
                   attention_cached_size(plan.step.head_size);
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

    flash_keys() = default;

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

    // A row's weights are relative to a score that is at most this far below its largest, in powers of two.
    // So after the first tiles, its sums seldom need rescaling.
    static constexpr float SLACK = 11;

    struct softmax {
        float references[ROWS], totals[ROWS]; // the totals are of the lane's own keys

        __device__ __forceinline__ softmax() {
            for_items<ROWS>(ROWS, [&](int row) { references[row] = -FLT_MAX, totals[row] = 0; });
        }
    } running;

    struct rescaling {
        bool needed; // by any row of the warp; the others' decay is 1
        float decays[ROWS];
    };

    float sums[FRAGMENTS][SIZE / 8][4] = {};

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

    // The sums have yet to be rescaled.
    __device__ __forceinline__ rescaling raise_references(scores &all, float scale) {
        float tops[ROWS];
        bool rises = false;
        for_items<ROWS>(ROWS, [&](int row) {
            tops[row] = -INFINITY;
            for_row(all, row, [&](float value, int) { tops[row] = fmaxf(tops[row], value); });
            tops[row] *= scale;
            rises |= tops[row] > running.references[row] + SLACK;
        });
        rescaling change = {(bool)__any_sync(ALL_LANES, rises)};
        if (change.needed)
            for_items<ROWS>(ROWS, [&](int row) {
                const float top = lanes_max(tops[row], ROW_LANES), old = running.references[row];
                running.references[row] = top > old + SLACK ? top : old;
                change.decays[row] = power_of_two(old - running.references[row]);
                running.totals[row] *= change.decays[row];
            });
        return change;
    }

    __device__ __forceinline__ float weight_of(float score, float scale, int row) const {
        return power_of_two(fmaf(score, scale, -running.references[row]));
    }

    // Turns scores into weights.
    __device__ __forceinline__ void weigh(scores &all, float scale) {
        rescale(raise_references(all, scale));
        for_items<ROWS>(ROWS, [&](int row) {
            for_row(all, row,
                    [&](float &value, int) { running.totals[row] += value = weight_of(value, scale, row); });
        });
    }

    // The same where the weights have registers of their own, as the next product takes them. No reference
    // rises unless some weights are large, so only then does this look for the largest scores, and try again.
    // With an item's FIRST tile it leaves the sums alone.
    template <bool FIRST>
    __device__ __forceinline__ void weigh_into(uint4 (&weights)[KEYS / 16], scores &all, float scale) {
        static_assert(FRAGMENTS == 1);
        constexpr float LARGE = 0.99F * (1 << (int)SLACK);
        float added[ROWS] = {};
        const auto try_weights = [&] {
            for_items<KEYS / 16>(KEYS / 16, [&](int i) {
                const auto pair = [&](int at, int row) {
                    const float first = weight_of(all[0][at][2 * row], scale, row),
                                second = weight_of(all[0][at][2 * row + 1], scale, row);
                    added[row] = at ? added[row] + (first + second) : first + second;
                    return bits_of(__floats2half2_rn(first, second));
                };
                weights[i] = {pair(2 * i, 0), pair(2 * i, 1), pair(2 * i + 1, 0), pair(2 * i + 1, 1)};
            });
        };
        if (FIRST)
            raise_references(all, scale);
        try_weights();
        if (!FIRST &&
            __builtin_expect(__any_sync(ALL_LANES, !(added[0] < LARGE && added[1] < LARGE)), false)) {
            rescale(raise_references(all, scale));
            try_weights();
        }
        for_items<ROWS>(ROWS, [&](int row) { running.totals[row] += added[row]; });
    }

    __device__ __forceinline__ void rescale(const rescaling &change) {
        if (change.needed)
            for_items<ROWS>(ROWS, [&](int row) {
                for_row(sums, row, [&](float &sum, int) { sum *= change.decays[row]; });
            });
    }

    __device__ __forceinline__ void clear_sums() {
        for_items<ROWS>(ROWS, [&](int row) { for_row(sums, row, [&](float &sum, int) { sum = 0; }); });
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
                                              const softmax &ended, int row) {
        const struct attention &step = plan.step;
        const unsigned query = item.first_query + query_of(row);
        const int head = item.kv_head * item.group + query % item.group;
        const float total = lanes_sum(ended.totals[row], ROW_LANES);
        if (query >= item.end_query)
            return;
        const float inverse = 1 / total_with_sink(step, head, {ended.references[row], total});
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

    __device__ __forceinline__ void write(const struct flash_plan &plan, const flash_item &item,
                                          const softmax &ended) {
        for_items<ROWS>(ROWS, [&](int row) { write_row(plan, item, ended, row); });
    }
};
