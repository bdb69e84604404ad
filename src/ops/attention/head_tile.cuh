// What the kernels that take many queries at once share: tiles of heads in shared memory, and runs of
// queries.
#pragma once

#include "ops/attention/attention_plan.h"
#include "ops/attention/cached_heads.cuh"
#include "ops/attention/rotation.cuh"

constexpr int FLASH_THREADS = FLASH_WARPS * WARP_LANES, FRAGMENT_ROWS = 16, ROW_LANES = 4;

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

    // The same from a cache of any type, by a block of THREADS. Only f16 comes without a wait.
    template <int THREADS>
    __device__ __forceinline__ void fetch_any(cached_heads heads, int size, int skipped, int count) const {
        constexpr int LANES = 8, ROW_ITEMS = WORDS / LANES; // the lanes that share a row
#pragma unroll 1
        for (int row = thread_index_anew() / LANES; row < ROWS; row += THREADS / LANES) {
            const int first = thread_index_anew() % LANES,
                      real_size = row >= skipped && row < count ? size : 0;
            uint4 *own = words + row * WORDS + (first ^ row % 8);
            const auto element_of = [&](int i) { return 8 * (first + i * LANES); };
            if (heads.type == CACHE_F16) {
                for_items<ROW_ITEMS>(ROW_ITEMS, [&](int i) {
                    copy_word(own + i * LANES, heads.rows + row * size + min(element_of(i), size - 8),
                              element_of(i) < real_size);
                });
                continue;
            }
            uint4 stored[ROW_ITEMS] = {};
            for_items<ROW_ITEMS>(ROW_ITEMS, [&](int i) {
                if (element_of(i) < real_size)
                    stored[i] = load_stored(heads, row * size + element_of(i));
            });
            for_items<ROW_ITEMS>(ROW_ITEMS,
                                 [&](int i) { own[i * LANES] = expand_stored(heads.type, stored[i]); });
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

// `softmax` is the score that a query's weights are relative to, in powers of two, and their total.
DEVICE float total_with_sink(const struct attention &step, int head, float2 softmax) {
    return softmax.y + (step.sinks ? exp2f(step.sinks[head] * (float)M_LOG2E - softmax.x) : 0);
}

DEVICE void deliver_element(const struct attention &step, int row, int head, int element, float sum,
                            float2 softmax) {
    const int size = attention_value_size(&step);
    if (element >= size)
        return;
    float value = sum / total_with_sink(step, head, softmax);
    if (step.gated)
        value /= 1 + expf(-attention_gates(step, row, head)[element]);
    step.output[((int64_t)row * step.heads + head) * size + element] = value;
}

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
