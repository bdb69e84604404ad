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

DEVICE int appended_heads(const struct attention &step) {
    return step.heads + (step.shares_cache ? 0 : 2 * step.kv_heads);
}

DEVICE bool is_normed(const struct attention &step, const appended_head &head) {
    return head.kind == head.VALUE ? step.value_norm
                                   : (head.kind == head.QUERY ? step.query_norm : step.key_norm) != NULL;
}

DEVICE f16_element *query_halves(const struct append_plan &plan, int row, unsigned head, unsigned group) {
    return plan.queries + (appended_queries(&plan.step, head / group, row, group) + head % group) *
                              attention_cached_size(plan.step.head_size);
}

// For the usual layer, whose cache is f16 and whose heads and their rotary halves are whole 16-byte words of
// floats. A team of lanes takes a head, a lane takes words of it, and several heads are loaded at once.
template <int MAX_SIZE>
static __global__ void __launch_bounds__(APPEND_THREADS, 3)
    append_words_kernel(const __grid_constant__ struct append_plan plan) {
    constexpr int LANES = MAX_SIZE < 128 ? MAX_SIZE / 4 : WARP_LANES, TEAMS = APPEND_THREADS / LANES;
    constexpr int WORDS = MAX_SIZE / 4 / LANES, HEADS = MAX_SIZE == 128 ? 6 : MAX_SIZE == 512 ? 1 : 3;
    __shared__ __align__(16) float cosines[appended_head::KINDS][MAX_SIZE],
        sines[appended_head::KINDS][MAX_SIZE];
    const struct attention &step = plan.step;
    const int row = plan.first_row + blockIdx.x, size = step.head_size, all_heads = appended_heads(step);
    const auto element_of = [&](int word) { return 4 * (word * LANES + (int)(threadIdx.x % LANES)); };
    float4 own[HEADS][WORDS], partners[HEADS][WORDS];
    const auto load = [&](int first) {
        for_items<HEADS>(HEADS, [&](int i) {
            const int number = first + i * TEAMS + threadIdx.x / LANES;
            const appended_head head(step, number);
            const float *input = head.input(step, row);
            for_items<WORDS>(WORDS, [&](int j) {
                const int element = element_of(j);
                const bool real = number < all_heads && element < size;
                own[i][j] = real ? *(const float4 *)(input + element) : float4{};
                partners[i][j] = real && step.rotary_halves && head.kind != head.VALUE
                                     ? *(const float4 *)(input + partner_of(step, element))
                                     : float4{};
            });
        });
    };
    // Most blocks start long after the kernel before has ended, so their input is the first thing to ask for.
    await_previous_kernel();
    load(0);
    const appended_row mine = find_row(plan);
    if (!mine.page)
        return;
    for (int element = threadIdx.x; element < MAX_SIZE; element += APPEND_THREADS) {
        const rotation turn = rotation_of(step, element, mine.position),
                       turns[] = {weighted(turn, step.query_norm, size),
                                  weighted(turn, step.key_norm, size),
                                  {0, 0, 1, 0}};
        for_items<appended_head::KINDS>(appended_head::KINDS, [&](int kind) {
            cosines[kind][element] = turns[kind].cosine, sines[kind][element] = turns[kind].sine;
        });
    }
    const float growth = attention_query_growth(&step, mine.position);
    const unsigned group = step.heads / step.kv_heads;
    f16_element *const first_key = mine.page + mine.position % PAGE_POSITIONS * size;
    __syncthreads();

#pragma unroll 1
    for (int first = 0;; load(first)) {
        for_items<HEADS, 1>((all_heads - first + TEAMS - 1) / TEAMS, [&](int i) {
            const int number = first + i * TEAMS + threadIdx.x / LANES;
            const appended_head head(step, number);
            float factor = head.kind == head.QUERY ? growth : 1;
            if (step.query_norm || step.key_norm || step.value_norm) {
                float squares = 0;
                for_items<WORDS>(WORDS, [&](int j) {
                    const float4 x = own[i][j];
                    squares = fmaf(x.x, x.x, fmaf(x.y, x.y, fmaf(x.z, x.z, fmaf(x.w, x.w, squares))));
                });
                squares = lanes_sum(squares, LANES);
                factor *=
                    is_normed(step, head) ? rsqrtf(__fdividef(squares, (float)size) + step.norm_epsilon) : 1;
            }
            f16_element *halves = head.kind == head.QUERY
                                      ? query_halves(plan, row, number, group)
                                      : first_key + (number - step.heads) * PAGE_POSITIONS * size;
            for_items<WORDS>(WORDS, [&](int j) {
                const int element = element_of(j);
                const float4 x = own[i][j],
                             y = step.rotary_halves ? partners[i][j] : float4{x.y, x.x, x.w, x.z};
                const float4 cosine = *(const float4 *)&cosines[head.kind][element],
                             sine = *(const float4 *)&sines[head.kind][element];
                const __half2 low = __floats2half2_rn(fmaf(x.x, cosine.x, y.x * sine.x) * factor,
                                                      fmaf(x.y, cosine.y, y.y * sine.y) * factor),
                              high = __floats2half2_rn(fmaf(x.z, cosine.z, y.z * sine.z) * factor,
                                                       fmaf(x.w, cosine.w, y.w * sine.w) * factor);
                if (number < all_heads && element < size)
                    *(uint2 *)(halves + element) = {bits_of(low), bits_of(high)};
            });
        });
        if ((first += HEADS * TEAMS) >= all_heads)
            return;
    }
}

// For any other. Warps take heads in turn. Each asks for all of its heads first, so that memory stays busy.
template <int MAX_SIZE>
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
    const int all_heads = appended_heads(step);
#pragma unroll 1
    for (int number = warp_index(); number < all_heads && lane * WARP_LANES < step.head_size; number += WARPS)
        asm volatile("prefetch.global.L1 [%0];" ::"l"(appended_head(step, number).input(step, mine.row) +
                                                      lane * WARP_LANES));
    const float growth = attention_query_growth(&step, mine.position);
    const int group = step.heads / step.kv_heads;
    __syncthreads();

#pragma unroll 1
    for (int number = warp_index(); number < all_heads; number += WARPS) {
        const appended_head head(step, number);
        const bool is_query = head.kind == head.QUERY, is_value = head.kind == head.VALUE;
        const float *input = head.input(step, mine.row);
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
            (is_normed(step, head) ? rsqrtf(lanes_sum(squares) / (float)step.head_size + step.norm_epsilon)
                                   : 1);
        const cached_heads cached =
            is_query ? cached_heads{query_halves(plan, mine.row, number, group), NULL, CACHE_F16}
                     : attention_cached(&step, mine.page, head.part(), head.index, mine.position);
        for_items<ITEMS>(ITEMS, [&](int i) {
            const int element = i * WARP_LANES + lane;
            if (element >= cached_size)
                return;
            const float value = !is_value && attention_spreads_keys(&step) ? hadamard(values[i] * factor)
                                                                           : values[i] * factor;
            store_element(cached, element, value, true);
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
    void (*const by_words[])(struct append_plan) = {append_words_kernel<64>, append_words_kernel<128>,
                                                    append_words_kernel<256>, append_words_kernel<512>};
    const bool in_words = !attention_is_quantized(step) && step->head_size % 8 == 0 &&
                          on_words(step->qkv, 0) && (!step->rotary_halves || step->rotary_size % 8 == 0);
    void (*const kernel)(struct append_plan) = step->latent.size ? append_latent_kernel
                                               : in_words ? by_words[__builtin_ctz(plan->padded_size / 64)]
                                               : plan->padded_size <= 128
                                                   ? append_kernel<128>
                                                   : append_kernel<ATTENTION_MAX_HEAD_SIZE>;
    return launch_kernel(kernel, &plan->launch, stream, *plan);
}
