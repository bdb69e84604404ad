// A router's logits for decoding rows, in f32 throughout. Its matrix has too few rows for tiles of 16 to fill
// a card, so a warp takes one chunk of a row or of a few. A logit is the sum of its chunks in order,
// whichever block finds it.
#pragma once

#include "ops/experts/router.h"
#include "ops/matmul/gemm/decoding_order.cuh"

// A block's part: `count` experts, `stride` apart, for so many tokens.
struct router_share {
    int first_expert, count, stride;
    int first_token, tokens;
};

// For the block's first `warps`, each with up to TOGETHER experts at a time. `scratch` has
// router_scratch_bytes. It calls `await_input` once, and store(token, expert, logit) for each logit.
template <int TOGETHER, typename Await, typename Store>
DEVICE void router_step(const struct router &router, router_share mine, int warps, float *scratch,
                        Await await_input, Store store) {
    const int chunks = router.chunks, tasks = (mine.count + TOGETHER - 1) / TOGETHER * chunks;
    float *squares = scratch,
          *parts = scratch + mine.tokens * chunks; // [token][chunk], and that for each expert
    const auto for_values = [&](auto action) {
        for_items<4 * TILE_SPANS>(4 * TILE_SPANS, [&](int i) { action(i / 4, i % 4); });
    };
#pragma unroll 1
    for (int task = warp_index_anew(); task < max(tasks, warps); task += warps) {
        const int run = small_quotient(task, chunks), first = run * TOGETHER, chunk = task - run * chunks;
        input_chunk weights[TOGETHER], norm;
        for_items<TOGETHER>(TOGETHER, [&](int i) {
            weights[i].load(router.weights +
                                (int64_t)(mine.first_expert + (first + i) * mine.stride) * router.row_stride,
                            chunk, first + i < mine.count ? router.columns : 0, true);
        });
        norm.load(router.norm, chunk, router.norm && task < tasks ? router.columns : 0, true);
        if (task < warps)
            await_input();
#pragma unroll 1
        for (int token = 0; token < mine.tokens && task < tasks; token++) {
            input_chunk input;
            input.load(router.input + (int64_t)(mine.first_token + token) * router.input_stride, chunk,
                       router.columns, true);
            float own_squares = 0, sums[TOGETHER] = {};
            for_values([&](int span, int i) {
                const float raw = input.fours[span][i], value = router.norm ? raw * norm.fours[span][i] : raw;
                own_squares = fmaf(raw, raw, own_squares);
                for_items<TOGETHER>(
                    TOGETHER, [&](int e) { sums[e] = fmaf(value, weights[e].fours[span][i], sums[e]); });
            });
            own_squares = lanes_sum(own_squares);
            for_items<TOGETHER>(TOGETHER, [&](int e) { sums[e] = lanes_sum(sums[e]); });
            if (lane_index() == 0 && first == 0)
                squares[token * chunks + chunk] = own_squares;
            for_items<TOGETHER>(TOGETHER, [&](int e) {
                if (lane_index() == 0 && first + e < mine.count)
                    parts[((first + e) * mine.tokens + token) * chunks + chunk] = sums[e];
            });
        }
    }
    const int index = small_quotient(threadIdx.x, mine.tokens), token = threadIdx.x - index * mine.tokens,
              expert = mine.first_expert + index * mine.stride;
    const float bias = router.bias && index < mine.count ? router.bias[expert] : 0;
    sync_first(warps * WARP_LANES);
    if (index >= mine.count)
        return;
    float total = 0;
#pragma unroll 4
    for (int chunk = 0; chunk < chunks; chunk++)
        total += parts[threadIdx.x * chunks + chunk];
    const float scale =
        router.norm ? inverse_rms_of(squares + token * chunks, chunks, router.columns, router.norm_epsilon)
                    : 1;
    store(mine.first_token + token, expert, fmaf(total, scale, bias) * router.factor);
}
