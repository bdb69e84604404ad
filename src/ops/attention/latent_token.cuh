// A decoding row's new key and its queries, for latent_step.cuh. A thread has two elements of each: two that
// rotate together, or else neighbours. Barriers lie between `gather` and `append`, and after that.
#pragma once

#include "ops/attention/latent_tiles.cuh"

template <bool QUANTIZED> struct latent_token {
    const struct attention &step;
    latent_shared &shared;

    unsigned places[2];   // past the key's end they are all the same
    float share, epsilon; // the first makes a mean of the squares, and is 0 if these elements have no norm
    float2 key;           // not yet divided by its RMS
    cached_heads appended;
    int appended_size; // 0 if the cache is left alone

    // Leaves so many heads from `first_head` on in `queries`.
    template <int MAX_HEADS, typename Await>
    __device__ __forceinline__ void gather(int row, int position, int first_page, bool appends,
                                           int first_head, int heads, latent_row *queries,
                                           Await await_input) {
        const struct latent &latent = step.latent;
        const int thread = thread_index_anew(), size = latent.size, pair = thread - (size + 1) / 2;
        f16_element *page = attention_page(&step, first_page, position);
        const bool plain = pair < 0, normed = plain && step.key_norm;
        int at[2] = {plain ? 2 * thread : size + 2 * pair};
        at[1] = at[0] + 1 == size ? ATTENTION_MAX_KEY_SIZE : at[0] + 1;
        float cosine = 1, sine = 0;
        if (!plain && 2 * pair < step.rotary_size) {
            const rotation turn = rotation_of(step, step.rotary_halves ? pair : 2 * pair, position);
            at[0] = size + turn.element, at[1] = size + turn.partner;
            cosine = turn.cosine, sine = turn.sine;
        }
        const bool real[] = {at[0] < step.head_size, at[1] < step.head_size};
        const auto load = [&](const float *const(&both)[2], unsigned offset = 0) {
            return float2{load_float_if(real[0], both[0] + offset), load_float_if(real[1], both[1] + offset)};
        };
        const auto rotated = [&](float2 both) {
            return float2{fmaf(both.x, cosine, both.y * sine), fmaf(both.y, cosine, both.x * -sine)};
        };
        for_items<2>(2, [&](int i) { places[i] = min(at[i], ATTENTION_MAX_KEY_SIZE); });
        unsigned stride = plain ? size : latent.query_stride;
        const float *query = (plain ? step.qkv : latent.rotary_queries - size) +
                             (int64_t)(row * step.heads + first_head) * stride;
        const float *input = latent.keys + (int64_t)row * latent.key_stride;
        const float *own_queries[] = {query + at[0], query + at[1]},
                    *own_key[] = {input + at[0], input + at[1]};
        const float2 weights = normed ? load({step.key_norm + at[0], step.key_norm + at[1]}) : float2{1, 1};
        share = normed ? __fdividef(1, (float)size) : 0, epsilon = step.norm_epsilon;
        const float growth = attention_query_growth(&step, position);
        const int cached_size = attention_cached_size(step.head_size);
        appended = plane_rows(page, QUANTIZED ? step.key_type : CACHE_F16, cached_size, position);
        appended_size = appends ? cached_size : 0;
        for_items<2>(2, [&](int i) { settle(own_queries[i]), settle(own_key[i]), settle(places[i]); });
        settle(stride), settle(share), settle(epsilon);
        await_input();

        const float2 own = load(own_key);
        float2 loaded[MAX_HEADS] = {};
        for_items<MAX_HEADS, 2>(heads,
                                [&](int i) { loaded[i] = load(own_queries, i < heads ? i * stride : 0); });
        key = rotated({own.x * weights.x, own.y * weights.y});
        shared.squares[thread / WARP_LANES] = lanes_sum(plain ? fmaf(own.x, own.x, own.y * own.y) : 0);
        cosine *= growth, sine *= growth;
        for_items<MAX_HEADS, 2>(heads, [&](int i) {
            const float2 both = rotated(loaded[i]);
            queries[i].at[places[0]] = __float2half_rn(both.x),
            queries[i].at[places[1]] = __float2half_rn(both.y);
        });
    }

    // Fills `stored_key`. A quantized cache needs a block in each warp, which takes another barrier.
    __device__ __forceinline__ void append() const {
        float squares[3];
        for_items<3>(3, [&](int i) {
            const float4 four = ((const float4 *)shared.squares)[i];
            squares[i] = (four.x + four.y) + (four.z + four.w);
        });
        static_assert(LATENT_WARPS == 3 * 4);
        const float inverse_rms = rsqrtf(fmaf(squares[0] + squares[1] + squares[2], share, epsilon));
        const float factor = share != 0 ? inverse_rms : 1, both[] = {key.x * factor, key.y * factor};
        const auto store = [&](int element, float value) {
            shared.stored_key.at[element] = store_element(appended, element, value, element < appended_size);
        };
        if (!QUANTIZED)
            return for_items<2>(2, [&](int i) { store(places[i], both[i]); });
        for_items<2>(2, [&](int i) { shared.new_key[places[i]] = both[i]; });
        sync_first(STEP_THREADS);
#pragma unroll 1
        for (int element = thread_index_anew(); element < ATTENTION_MAX_KEY_SIZE; element += STEP_THREADS)
            store(element, shared.new_key[element]);
    }
};

// For an item of a draft, before it loads any tile.
template <bool QUANTIZED, typename Await>
static __device__ __noinline__ void append_earlier_latents(const struct attention &step, int row,
                                                           const attention_item &item, latent_shared &shared,
                                                           Await await_input) {
#pragma unroll 1
    for (int back = 1; back <= item.earlier_rows; back++) {
        latent_token<QUANTIZED> token = {step, shared};
        token.template gather<2>(row - back, item.position - back, item.first_page, true, 0, 0,
                                 shared.few_queries, [&] {
                                     if (back == 1)
                                         await_input();
                                 });
        sync_first(STEP_THREADS);
        token.append();
#if __CUDA_ARCH__ >= 900
        asm volatile("fence.proxy.async.global;" ::: "memory");
#endif
        sync_first(STEP_THREADS);
    }
}
