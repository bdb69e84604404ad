// A warp routes one token. Every kernel that needs a token's experts calls this, so they all agree.
#pragma once

#include "format/keys.h"
#include "ops/experts/experts_kernels.h"
#include "ops/topk/warp_select.cuh"

static_assert(MAX_EXPERTS <= WARP_SELECT_ITEMS * WARP_LANES && MAX_CHOSEN_EXPERTS <= WARP_LANES);

DEVICE bool is_padding(const struct segment *segments, int token) {
    return segments && segments[token].rows == 0;
}

// NaN comes below every number, and above the padding.
DEVICE uint32_t routing_key(float value) {
    constexpr key_order ascending = {0x80000000, 0x7f800000, 0, sizeof(float)};
    return value != value ? 1 : map_key32(&ascending, true, __float_as_uint(value));
}

DEVICE float routing_value(uint32_t key) {
    constexpr uint32_t SIGN = 0x80000000;
    return __uint_as_float(key & SIGN ? key - SIGN : SIGN | (SIGN - key));
}

// What turns a logit into a score.
struct scorer {
    enum router_rule rule;
    float largest, sum;

    __device__ __forceinline__ float score(float logit) const {
        return rule == ROUTER_SIGMOID ? __fdividef(1, 1 + __expf(-logit))
                                      : __fdividef(__expf(logit - largest), sum);
    }
};

// Leaves the token's choices in `choices`, which is shared memory, in the order of their ids. Returns the
// lane's bits of the chosen experts, as warp_select does.
DEVICE uint32_t route_token(const struct routing &routing, int token, struct choice *choices) {
    const int items = warp_select_items(routing.experts), first = lane_index() * items;
    const auto for_own = [&](auto action) { for_items<WARP_SELECT_ITEMS, WARP_SELECT_GRAIN>(items, action); };
    const float *row = routing.logits + (int64_t)token * routing.experts;
    float logits[WARP_SELECT_ITEMS];
    for_own([&](int i) { logits[i] = first + i < routing.experts ? __ldcg(row + first + i) : -INFINITY; });

    // A softmax over all the experts cancels out of normalized weights.
    const bool over_all = routing.rule == ROUTER_SOFTMAX && (routing.choice_bias || !routing.normalize);
    scorer scores = {routing.rule, -INFINITY, 1};
    if (over_all) {
        for_own([&](int i) { scores.largest = fmaxf(scores.largest, logits[i]); });
        scores.largest = lanes_max(scores.largest);
        float sum = 0;
        for_own([&](int i) { sum += __expf(logits[i] - scores.largest); });
        scores.sum = lanes_sum(sum);
    }
    uint32_t keys[WARP_SELECT_ITEMS];
    if (routing.choice_bias)
        for_own([&](int i) {
            keys[i] = first + i < routing.experts
                          ? routing_key(scores.score(logits[i]) + routing.choice_bias[first + i])
                          : 0;
        });
    else
        for_own([&](int i) { keys[i] = first + i < routing.experts ? routing_key(logits[i]) : 0; });

    const uint32_t chosen = warp_select(keys, items, routing.chosen);
    int place = warp_running_sum(__popc(chosen)) - __popc(chosen);
    for_own([&](int i) {
        if (chosen >> i & 1)
            choices[place++] = {first + i, routing_value(keys[i])};
    });
    __syncwarp();

    const bool real = lane_index() < routing.chosen;
    const float logit = !real                 ? -INFINITY
                        : routing.choice_bias ? __ldcg(row + choices[lane_index()].id)
                                              : choices[lane_index()].weight;
    if (routing.rule == ROUTER_SOFTMAX && !over_all)
        scores.largest = lanes_max(logit);
    float weight = real ? scores.score(logit) : 0;
    if (routing.normalize) // sigmoids may all be 0
        weight = __fdividef(weight, lanes_sum(weight) + 1e-20F);
    if (real)
        choices[lane_index()].weight = weight * routing.scale;
    __syncwarp();
    return chosen;
}
