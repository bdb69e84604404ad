// A warp routes one token. Every kernel that needs a token's experts calls this, so they all agree.
#pragma once

#include "format/keys.h"
#include "ops/experts/experts_kernels.h"
#include "ops/topk/warp_select.cuh"

static_assert(MAX_EXPERTS <= WARP_SELECT_KEYS && MAX_CHOSEN_EXPERTS <= WARP_LANES);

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

// A softmax over all the experts cancels out of normalized weights.
DEVICE bool needs_all_scores(const struct routing &routing) {
    return routing.rule == ROUTER_SOFTMAX && (routing.choice_bias || !routing.normalize);
}

// Within one kernel, logits come as *mail*, which needs no barrier: each is stored with its bits flipped, in
// memory that was zero. No arithmetic gives the NaN that would be stored as zero.
DEVICE void mail_logit(float *place, float logit) {
    *(volatile uint32_t *)place = ~__float_as_uint(logit);
}

DEVICE uint32_t logit_bits(const float *place, bool mailed) {
    uint32_t bits;
    asm volatile("ld.relaxed.gpu.global.u32 %0, [%1];" : "=r"(bits) : "l"(place));
    return mailed ? ~bits : bits;
}

// Leaves each choice with the value that it was chosen by.
template <int ITEMS>
DEVICE uint32_t choose_experts(const struct routing &routing, const float *row, bool mailed, scorer &scores,
                               struct choice *choices) {
    const int first = lane_index() * ITEMS, real = routing.experts - first;
    const auto for_own = [&](auto action) { for_items<ITEMS>(ITEMS, action); };
    float values[ITEMS];
    for (bool waits = true; waits;) {
        uint32_t highest = 0;
        for_own([&](int i) {
            values[i] = i < real ? __uint_as_float(logit_bits(row + first + i, mailed)) : -INFINITY;
        });
        for_own([&](int i) { highest = max(highest, __float_as_uint(values[i])); });
        waits = mailed && __any_sync(ALL_LANES, highest == UINT32_MAX);
    }
    if (needs_all_scores(routing)) {
        for_own([&](int i) { scores.largest = fmaxf(scores.largest, values[i]); });
        scores.largest = lanes_max(scores.largest);
        float sum = 0;
        for_own([&](int i) { sum += __expf(values[i] - scores.largest); });
        scores.sum = lanes_sum(sum);
    }
    if (routing.choice_bias)
        for_own([&](int i) {
            values[i] = scores.score(values[i]) + (i < real ? routing.choice_bias[first + i] : 0);
        });
    uint32_t keys[ITEMS];
    for_own([&](int i) { keys[i] = i < real ? routing_key(values[i]) : 0; });
    const uint32_t chosen = warp_select(keys, routing.chosen);
    int place = 0; // ballots overlap, where the shuffles of a running sum would not
    UNROLL
    for (int bit = 0; 1 << bit <= ITEMS; bit++)
        place += __popc(__ballot_sync(ALL_LANES, __popc(chosen) >> bit & 1) & earlier_lanes()) << bit;
    for_own([&](int i) {
        if (chosen >> i & 1)
            choices[place++] = {first + i, routing_value(keys[i])};
    });
    return chosen;
}

// Leaves the token's choices in `choices`, which is shared memory, in the order of their ids. Returns the
// lane's bits of the chosen experts, as warp_select does. It calls `on_ids` before it finds their weights.
template <typename OnIds>
DEVICE uint32_t route_token(const struct routing &routing, int token, struct choice *choices, bool mailed,
                            OnIds on_ids) {
    const float *row = routing.logits + (int64_t)token * routing.experts;
    scorer scores = {routing.rule, -INFINITY, 1};
    const uint32_t chosen = with_warp_select_items(routing.experts, [&](auto items) {
        return choose_experts<items.value>(routing, row, mailed, scores, choices);
    });
    __syncwarp();
    on_ids();
    const bool real = lane_index() < routing.chosen;
    const float logit = !real ? -INFINITY
                        : routing.choice_bias
                            ? __uint_as_float(logit_bits(row + choices[lane_index()].id, mailed))
                            : choices[lane_index()].weight;
    if (routing.rule == ROUTER_SOFTMAX && !needs_all_scores(routing))
        scores.largest = routing_value(warp_max(routing_key(logit)));
    float weight = real ? scores.score(logit) : 0;
    if (routing.normalize) // sigmoids may all be 0
        weight = __fdividef(weight, lanes_sum(weight) + 1e-20F);
    if (real)
        choices[lane_index()].weight = weight * routing.scale;
    __syncwarp();
    return chosen;
}

DEVICE void route_token(const struct routing &routing, int token, struct choice *choices) {
    route_token(routing, token, choices, false, [] {});
}
