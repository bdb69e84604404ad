// Rotates rows, a block each, stores their queries as halves, and appends their keys and values.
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
struct appended_head {
    enum { QUERY, KEY, VALUE, KINDS } kind;
    int index; // among those of its kind

    __device__ __forceinline__ appended_head(const struct attention &step, int head)
        : kind(head < step.heads                   ? QUERY
               : head < step.heads + step.kv_heads ? KEY
                                                   : VALUE),
          index(kind == QUERY ? head : head - step.heads - (kind == VALUE ? step.kv_heads : 0)) {}

    __device__ __forceinline__ enum cached_part part() const {
        return kind == VALUE ? CACHED_VALUES : CACHED_KEYS;
    }

    __device__ __forceinline__ const float *input(const struct attention &step, int row) const {
        return step.qkv + row * attention_input_floats(&step) +
               step.head_size * (kind == QUERY ? attention_query_input(&step, index)
                                               : attention_cache_input(&step, part(), index));
    }
};

// A rotation with the norm's weights in it. Past a head's end it gives 0.
DEVICE rotation weighted(rotation turn, const float *weights, int head_size) {
    if (turn.element >= head_size)
        return {0, 0, 0, 0};
    if (weights)
        turn.cosine *= weights[turn.element], turn.sine *= weights[turn.partner];
    return turn;
}

// Warps take heads in turn. Each asks for all of its heads first, so that memory stays busy.
template <int MAX_SIZE, bool QUANTIZED>
static __global__ void __launch_bounds__(APPEND_THREADS)
    append_kernel(const __grid_constant__ struct append_plan plan) {
    constexpr int ITEMS = MAX_SIZE / WARP_LANES, WARPS = APPEND_THREADS / WARP_LANES;
    __shared__ __align__(16) rotation turns[appended_head::KINDS][MAX_SIZE];
    const struct attention &step = plan.step;
    const appended_row mine = find_row(plan);
    for (int element = threadIdx.x; element < MAX_SIZE; element += APPEND_THREADS) {
        const rotation turn = rotation_of(step, element, mine.position);
        turns[appended_head::QUERY][element] = weighted(turn, step.query_norm, step.head_size);
        turns[appended_head::KEY][element] = weighted(turn, step.key_norm, step.head_size);
        turns[appended_head::VALUE][element] = weighted({element, element, 1, 0}, NULL, step.head_size);
    }
    await_previous_kernel();
    if (!mine.page)
        return;
    const int cached_size = attention_cached_size(step.head_size), lane = lane_index();
    const int all_heads = step.heads + (step.shares_cache ? 0 : 2 * step.kv_heads);
#pragma unroll 1
    for (int number = warp_index(); number < all_heads && lane * WARP_LANES < step.head_size; number += WARPS)
        asm volatile("prefetch.global.L1 [%0];" ::"l"(appended_head(step, number).input(step, mine.row) +
                                                      lane * WARP_LANES));
    const float growth = attention_query_growth(&step, mine.position);
    __syncthreads();

#pragma unroll 1
    for (int number = warp_index(); number < all_heads; number += WARPS) {
        const appended_head head(step, number);
        const bool is_query = head.kind == head.QUERY, is_value = head.kind == head.VALUE;
        const float *input = head.input(step, mine.row);
        const bool normed = is_value ? step.value_norm : (is_query ? step.query_norm : step.key_norm) != NULL;
        float values[ITEMS], squares = 0;
        for_items<ITEMS>(ITEMS, [&](int i) {
            const int element = i * WARP_LANES + lane;
            const rotation turn = turns[head.kind][element];
            const float own = input[turn.element];
            values[i] = fmaf(own, turn.cosine, input[turn.partner] * turn.sine);
            squares = element < step.head_size ? fmaf(own, own, squares) : squares;
        });
        const float factor =
            (is_query ? growth : 1) *
            (normed ? rsqrtf(lanes_sum(squares) / (float)step.head_size + step.norm_epsilon) : 1);
        const cached_heads cached =
            attention_cached(&step, mine.page, head.part(), head.index, mine.position);
        f16_element *halves =
            is_query ? plan.queries + ((int64_t)mine.row * step.heads + number) * cached_size : cached.rows;
        for_items<ITEMS>(ITEMS, [&](int i) {
            const int element = i * WARP_LANES + lane;
            if (element >= cached_size)
                return;
            const float value = QUANTIZED && !is_value && attention_spreads_keys(&step)
                                    ? hadamard(values[i] * factor)
                                    : values[i] * factor;
            if (QUANTIZED && !is_query)
                store_element(cached, element, value, true);
            else
                halves[element] = f16_from_float(value);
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
    void (*const plain[])(struct append_plan) = {append_kernel<64, false>, append_kernel<128, false>,
                                                 append_kernel<256, false>, append_kernel<512, false>};
    void (*const kernel)(struct append_plan) =
        step->latent.size               ? append_latent_kernel
        : !attention_is_quantized(step) ? plain[__builtin_ctz(plan->padded_size / 64)]
        : plan->padded_size <= 128      ? append_kernel<128, true>
                                        : append_kernel<ATTENTION_MAX_HEAD_SIZE, true>;
    return launch_kernel(kernel, &plan->launch, stream, *plan);
}
