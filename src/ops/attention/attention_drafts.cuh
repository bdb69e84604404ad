// A draft attends to the rows before it in its own pass, which other blocks append at the same time. Rather
// than wait for those, an item that reads such positions appends them too. It must compute the very bits that
// prepare_token does, and then the order of the writes does not matter.
#pragma once

#include "ops/attention/attention_step.cuh"

// By a warp, with an element of every 32 in each lane.
template <int SIZE> struct earlier_head {
    static constexpr int ITEMS = SIZE / WARP_LANES;
    const struct attention &step;
    enum cached_part part;
    const float *input;
    float loaded[ITEMS];

    DEVICE int element_of(int i) {
        return i * WARP_LANES + lane_index_anew();
    }

    __device__ __forceinline__ earlier_head(const struct attention &step, enum cached_part part, int row,
                                            int kv_head)
        : step(step), part(part), input(step.qkv + row * attention_input_floats(&step) +
                                        attention_cache_input(&step, part, kv_head) * step.head_size) {
        for_items<ITEMS>(ITEMS, [&](int i) { loaded[i] = load(element_of(i)); });
    }

    __device__ __forceinline__ float load(int element) const {
        return element < step.head_size ? __ldcg(input + element) : 0;
    }

    __device__ __forceinline__ float weight(int element) const {
        return part == CACHED_KEYS && step.key_norm && element < step.head_size
                   ? __ldg(step.key_norm + element)
                   : 1;
    }

    __device__ __forceinline__ void append(cached_heads cached, int position) const {
        float values[ITEMS], squares = 0;
        for_items<ITEMS>(ITEMS, [&](int i) {
            values[i] = loaded[i] * weight(element_of(i));
            if (part == CACHED_KEYS) {
                const rotation turn = rotation_of(step, element_of(i), position);
                values[i] = turned(values[i], load(turn.partner) * weight(turn.partner), turn);
            }
        });
        if (part == CACHED_KEYS ? step.key_norm != NULL : step.value_norm) {
            for_items<ITEMS>(ITEMS, [&](int i) { squares += lanes_sum(loaded[i] * loaded[i]); });
            for_items<ITEMS>(ITEMS, [&](int i) { values[i] *= norm_factor(step, squares); });
        }
        for_items<ITEMS>(ITEMS, [&](int i) {
            const bool spreads = part == CACHED_KEYS && attention_spreads_keys(&step);
            store_element(cached, element_of(i), spreads ? hadamard(values[i]) : values[i],
                          element_of(i) < attention_cached_size(step.head_size));
        });
    }
};

DEVICE bool reads_earlier_rows(const struct attention &step, const attention_item &mine) {
    return mine.draft && !step.shares_cache && mine.end_tile * TILE_POSITIONS > mine.position - mine.draft;
}

// By a block's first THREADS, once the rows' inputs may be read and before attend_item. A warp takes a row.
// Any SIZE that holds the head gives the same bits.
template <int SIZE, int THREADS>
DEVICE void append_earlier_rows(const struct attention &step, const attention_item &mine) {
#pragma unroll 1
    for (int back = 1 + warp_index_anew(); back <= mine.draft; back += THREADS / WARP_LANES) {
        const int position = mine.position - back;
        const earlier_head<SIZE> value(step, CACHED_VALUES, mine.row - back, mine.kv_head),
            key(step, CACHED_KEYS, mine.row - back, mine.kv_head);
        f16_element *page = attention_page(&step, mine.first_page, position);
        key.append(attention_cached(&step, page, CACHED_KEYS, mine.kv_head, position), position);
        value.append(attention_cached(&step, page, CACHED_VALUES, mine.kv_head, position), position);
    }
    sync_first(THREADS);
}
