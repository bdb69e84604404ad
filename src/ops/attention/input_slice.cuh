// By a warp: a slice of one head of a decoding row's input, normed and rotated. A lane has an element of
// every 32.
#pragma once

#include "ops/attention/cached_heads.cuh"
#include "ops/attention/rotation.cuh"

enum input_kind { KEY_INPUT = CACHED_KEYS, VALUE_INPUT = CACHED_VALUES, QUERY_INPUT };

template <int SIZE> struct input_slice {
    static constexpr int ELEMENTS = SIZE < 128 ? SIZE : 128, ITEMS = ELEMENTS / WARP_LANES;
    int first; // the lane's first element
    bool normed;
    rotation turns[ITEMS]; // with the norm's weights in them

    // None of this depends on the input.
    __device__ __forceinline__ void prepare(const struct attention &step, enum input_kind kind, int start,
                                            int position) {
        const float *norm = kind == KEY_INPUT ? step.key_norm : step.query_norm;
        const int size = step.head_size;
        first = start + lane_index_anew();
        normed = kind == VALUE_INPUT ? step.value_norm : norm != NULL;
        for_items<ITEMS>(ITEMS, [&](int i) {
            turns[i] = {first + i * WARP_LANES, first + i * WARP_LANES, 1, 0};
        });
        if (kind == VALUE_INPUT)
            return;
        float weights[ITEMS][2] = {};
        if (normed)
            for_items<ITEMS>(ITEMS, [&](int i) {
                const int element = min(turns[i].element, size - 1);
                weights[i][0] = __ldg(norm + element),
                weights[i][1] = __ldg(norm + partner_of(step, element));
            });
        if (start < step.rotary_size)
            for_items<ITEMS>(ITEMS, [&](int i) { turns[i] = rotation_of(step, turns[i].element, position); });
        if (normed)
            for_items<ITEMS>(
                ITEMS, [&](int i) { turns[i].cosine *= weights[i][0], turns[i].sine *= weights[i][1]; });
    }

    // Past the head's end they are zeros. This brings the slice into L1 too.
    __device__ __forceinline__ void load(int size, const float *head, float (&own)[ITEMS]) const {
        for_items<ITEMS>(ITEMS, [&](int i) {
            own[i] = load_float_if(first + i * WARP_LANES < size, head + first + i * WARP_LANES);
        });
    }

    // `own` is what was loaded. Calls `meanwhile` once the loads of the partners have started.
    template <typename Meanwhile>
    __device__ __forceinline__ void turn(const struct attention &step, const float *head,
                                         const float (&own)[ITEMS], float (&values)[ITEMS],
                                         Meanwhile meanwhile) const {
        constexpr int BATCH = (SIZE < 256 ? SIZE : 256) / WARP_LANES; // as many as registers hold
        const int size = step.head_size, lane = first & (WARP_LANES - 1);
        float partners[ITEMS], factor = 1;
        for_items<ITEMS>(ITEMS, [&](int i) {
            partners[i] = load_float_if(first + i * WARP_LANES < size, head + turns[i].partner);
        });
        meanwhile();
        if (normed) {
            float squares = 0;
#pragma unroll 1
            for (int start = 0; start < SIZE; start += BATCH * WARP_LANES) {
                float batch[BATCH];
                for_items<BATCH>(BATCH, [&](int i) {
                    const int element = start + i * WARP_LANES + lane;
                    batch[i] =
                        SIZE == ELEMENTS ? own[i % ITEMS] : load_float_if(element < size, head + element);
                });
                for_items<BATCH>(BATCH, [&](int i) { squares = fmaf(batch[i], batch[i], squares); });
            }
            factor = rsqrtf(__fdividef(lanes_sum(squares), (float)size) + step.norm_epsilon);
        }
        for_items<ITEMS>(ITEMS, [&](int i) {
            values[i] = fmaf(own[i], turns[i].cosine, partners[i] * turns[i].sine) * factor;
        });
    }

    // Keys and queries go through this.
    DEVICE void spread(const struct attention &step, float (&values)[ITEMS]) {
        if (attention_spreads_keys(&step))
            for_items<ITEMS>(ITEMS, [&](int i) { values[i] = hadamard(values[i]); });
    }

    // Calls keep(element, half) with each as the cache holds it. With no rows, nothing is written.
    template <typename Keep>
    __device__ __forceinline__ void append(const struct attention &step, cached_heads head,
                                           const float (&values)[ITEMS], Keep keep) const {
        const int end = head.rows ? attention_cached_size(step.head_size) : 0;
        const auto store = [&](enum cache_type type) {
            for_items<ITEMS>(ITEMS, [&](int i) {
                const int element = first + i * WARP_LANES;
                keep(element,
                     store_element({head.rows, head.scales, type}, element, values[i], element < end));
            });
        };
        head.type == CACHE_F16 ? store(CACHE_F16) : store(head.type == CACHE_Q8_0 ? CACHE_Q8_0 : CACHE_Q4_0);
    }
};
