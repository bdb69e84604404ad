// Rotates rows, a block each, stores their queries as halves, and appends their keys and values. A thread
// keeps to one element of every head that it takes, and so to one rotation.
#include "cuda/launch.cuh"
#include "ops/attention/attention_plan.h"
#include "ops/attention/cached_heads.cuh"
#include "ops/attention/rotation.cuh"

struct appended_row {
    int row, position;
    f16_element *page; // NULL if the row only pads the pass
};

DEVICE appended_row find_row(const struct append_plan &plan) {
    const int row = plan.first_row + blockIdx.x;
    const struct segment segment = plan.step.segments.list[segment_of_row(&plan.step.segments, row)];
    const int position = segment.position + row - segment.first_row;
    return {row, position, segment.rows ? attention_page(&plan.step, segment.first_page, position) : NULL};
}

// Heads are numbered as the queries, the keys and then the values.
template <int MAX_SIZE, bool QUANTIZED>
static __global__ void __launch_bounds__(APPEND_THREADS)
    append_kernel(const __grid_constant__ struct append_plan plan) {
    constexpr int ITEMS = 4; // loaded before any is stored
    const struct attention &step = plan.step;
    const appended_row mine = find_row(plan);
    await_previous_kernel();
    const int element = threadIdx.x % plan.padded_size, cached_size = attention_cached_size(step.head_size);
    if (element - lane_index() >= cached_size || !mine.page)
        return;
    const int rotated_heads = step.heads + step.kv_heads;
    const int all_heads = step.shares_cache ? step.heads : rotated_heads + step.kv_heads;
    const float *qkv = step.qkv + mine.row * attention_input_floats(&step);
    const rotation turn = rotation_of(step, element, mine.position), still = {element, element, 1, 0};
    const float growth = attention_query_growth(&step, mine.position);
    const int together = APPEND_THREADS / plan.padded_size;
    for (int first = threadIdx.x / plan.padded_size; first < all_heads; first += ITEMS * together) {
        float values[ITEMS];
        const auto load = [&](bool any_norm) {
            for_items<ITEMS>(ITEMS, [&](int i) {
                const int head = min(first + i * together, all_heads - 1);
                const bool is_query = head < step.heads, is_value = head >= rotated_heads;
                const int input = is_query
                                      ? attention_query_input(&step, head)
                                      : attention_cache_input(&step, is_value ? CACHED_VALUES : CACHED_KEYS,
                                                              head - (is_value ? rotated_heads : step.heads));
                const float *weights = is_value ? NULL : is_query ? step.query_norm : step.key_norm;
                values[i] = rotated<MAX_SIZE>(step, qkv + input * step.head_size,
                                              any_norm && (is_value ? step.value_norm : weights != NULL),
                                              weights, is_value ? still : turn);
            });
        };
        // Without a norm, no branch lies between the loads.
        step.query_norm || step.key_norm || step.value_norm ? load(true) : load(false);
        for_items<ITEMS>(ITEMS, [&](int i) {
            const int head = first + i * together;
            if (head >= all_heads || element >= cached_size)
                return;
            const bool is_value = head >= rotated_heads;
            const float value =
                QUANTIZED && !is_value && attention_spreads_keys(&step) ? hadamard(values[i]) : values[i];
            if (head < step.heads)
                plan.queries[((int64_t)mine.row * step.heads + head) * cached_size + element] =
                    f16_from_float(value * growth);
            else if (QUANTIZED)
                store_element(attention_cached(&step, mine.page, is_value ? CACHED_VALUES : CACHED_KEYS,
                                               head - (is_value ? rotated_heads : step.heads), mine.position),
                              element, value, true);
            else // the values' planes follow the keys'
                mine.page[((head - step.heads) * PAGE_POSITIONS + mine.position % PAGE_POSITIONS) *
                              cached_size +
                          element] = f16_from_float(value);
        });
    }
}

// A thread has one element.
static __global__ void __launch_bounds__(ATTENTION_MAX_KEY_SIZE)
    append_latent_kernel(const __grid_constant__ struct append_plan plan) {
    const struct attention &step = plan.step;
    const struct latent &latent = step.latent;
    const appended_row mine = find_row(plan);
    await_previous_kernel();
    if (!mine.page)
        return;
    const int element = threadIdx.x, cached_size = attention_cached_size(step.head_size);
    const float *key = latent.keys + (int64_t)mine.row * latent.key_stride;
    const float factor =
        step.key_norm ? inverse_rms<ATTENTION_MAX_HEAD_SIZE>(key, latent.size, step.norm_epsilon) : 1;
    if (element >= cached_size)
        return;
    const rotation turn = rotation_of(step, max(element - latent.size, 0), mine.position);
    const auto element_of = [&](const float *plain, const float *rotary) {
        return element < latent.size ? plain[element]
               : element < step.head_size
                   ? rotary[turn.element] * turn.cosine + rotary[turn.partner] * turn.sine
                   : 0;
    };
    const float weight = element < latent.size && step.key_norm ? factor * step.key_norm[element] : 1;
    store_element(attention_cached(&step, mine.page, CACHED_KEYS, 0, mine.position), element,
                  element_of(key, key + latent.size) * weight, true);
    const float growth = attention_query_growth(&step, mine.position);
    constexpr int ITEMS = 8; // loaded before any is stored
    for (int first = 0; first < step.heads; first += ITEMS) {
        const auto head_of = [&](int i) {
            return (int64_t)mine.row * step.heads + min(first + i, step.heads - 1);
        };
        float values[ITEMS];
        for_items<ITEMS>(ITEMS, [&](int i) {
            values[i] = element_of(step.qkv + head_of(i) * latent.size,
                                   latent.rotary_queries + head_of(i) * latent.query_stride);
        });
        for_items<ITEMS>(ITEMS, [&](int i) {
            plan.queries[head_of(i) * cached_size + element] = f16_from_float(values[i] * growth);
        });
    }
}

int append_launch(const struct append_plan *plan, void *stream) {
    const struct attention *step = &plan->step;
    void (*const kernel)(struct append_plan) =
        step->latent.size                         ? append_latent_kernel
        : attention_is_quantized(step)            ? append_kernel<ATTENTION_MAX_HEAD_SIZE, true>
        : plan->padded_size > FLASH_MAX_HEAD_SIZE ? append_kernel<ATTENTION_MAX_HEAD_SIZE, false>
                                                  : append_kernel<FLASH_MAX_HEAD_SIZE, false>;
    return launch_kernel(kernel, &plan->launch, stream, *plan);
}
