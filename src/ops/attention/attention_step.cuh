// Attention for one token. A block owns a head and a split of the cached positions.
//
// A group of lanes shares a position, 8 elements a lane, and keeps a running softmax over its positions in
// registers. Those are merged within the warp, then the block, then by the last of a head's blocks to
// finish, always in the same order.
//
//   1. prepare_token  barrier: the rotated query, and the new key and value, are in shared memory
//   2. absorb         the cache before this position, and in the first split the new token
//   3. merge_warp     barrier: every warp's part is in shared memory
#pragma once

#include <float.h>

#include "ops/attention/attention_plan.h"
#include "ops/attention/rotation.cuh"

constexpr int ATTENTION_WARPS = ATTENTION_THREADS / WARP_LANES;

// Positions that a group loads at once. With heads of 128, a block takes 128 positions in one round trip.
constexpr int BATCH = 4;

struct alignas(16) eight_halves {
    f16_element elements[8];
};

struct batch {
    eight_halves keys[BATCH], values[BATCH];
    int count; // the rest are zeros
};

struct running_softmax {
    float largest = -FLT_MAX, total = 0; // not -inf, which would make a NaN of an empty part
    float values[8] = {};
};

struct new_token {
    float query[ATTENTION_MAX_HEAD_SIZE];
    eight_halves key[ATTENTION_MAX_HEAD_SIZE / 8], value[ATTENTION_MAX_HEAD_SIZE / 8];
};

// A lane's elements of positions first, first + step, ... before end.
DEVICE batch load_batch(const f16_element *keys, const f16_element *values, int cached_size, int element,
                        int first, int step, int end) {
    batch loaded = {};
    UNROLL
    for (int i = 0; i < BATCH; i++) {
        const int position = first + i * step;
        loaded.count += position < end;
        if (position < end && element < cached_size) {
            const int64_t at = (int64_t)position * cached_size + element;
            *(uint4 *)&loaded.keys[i] = __ldcg((const uint4 *)(keys + at));
            *(uint4 *)&loaded.values[i] = __ldcg((const uint4 *)(values + at));
        }
    }
    return loaded;
}

template <int COUNT>
DEVICE void absorb(running_softmax *softmax, const float (&query)[8], const batch &loaded, int lanes) {
    float scores[COUNT], largest = softmax->largest;
    UNROLL
    for (int i = 0; i < COUNT; i++) {
        float dot = 0;
        UNROLL
        for (int e = 0; e < 8; e++)
            dot = fmaf(query[e], f16_to_float(loaded.keys[i].elements[e]), dot);
        dot = lanes_sum(dot, lanes);
        scores[i] = i < loaded.count ? dot : -INFINITY;
        largest = fmaxf(largest, scores[i]);
    }
    const float decay = exp2f(softmax->largest - largest);
    softmax->largest = largest;
    softmax->total *= decay;
    UNROLL
    for (int e = 0; e < 8; e++)
        softmax->values[e] *= decay;
    UNROLL
    for (int i = 0; i < COUNT; i++) {
        const float weight = exp2f(scores[i] - largest);
        softmax->total += weight;
        UNROLL
        for (int e = 0; e < 8; e++)
            softmax->values[e] = fmaf(weight, f16_to_float(loaded.values[i].elements[e]), softmax->values[e]);
    }
}

// Thread i takes element i. The first head of a group appends the key and value for all of them.
DEVICE void prepare_token(const struct attention_plan &plan, int head, int split, int kv_head, int position,
                          rotation turn, new_token *token) {
    const struct attention &step = plan.step;
    const int element = threadIdx.x, cached_size = attention_cached_size(step.head_size);
    if (warp_index() * WARP_LANES >= 8 * plan.position_lanes)
        return;
    const float *values = step.qkv + (step.heads + step.kv_heads + kv_head) * step.head_size;
    const float value = element < step.head_size ? __ldcg(values + element) : 0;
    const float *const heads[] = {step.qkv + head * step.head_size,
                                  step.qkv + (step.heads + kv_head) * step.head_size};
    float query, key;
    if (step.query_norm) // apart, so that without a norm no branch lies between the loads
        query = rotated(step, heads[0], step.query_norm, turn),
        key = rotated(step, heads[1], step.key_norm, turn);
    else
        query = rotated(step, heads[0], NULL, turn), key = rotated(step, heads[1], NULL, turn);
    token->query[element] = query * plan.score_scale;
    token->key[element / 8].elements[element % 8] = f16_from_float(key);
    token->value[element / 8].elements[element % 8] = f16_from_float(value);
    if (split == 0 && head * step.kv_heads == kv_head * step.heads && element < cached_size) {
        const int64_t at = ((int64_t)kv_head * step.capacity + position) * cached_size + element;
        step.keys[at] = f16_from_float(key);
        step.values[at] = f16_from_float(value);
    }
}

DEVICE void merge_warp(running_softmax softmax, int lanes, attention_part *part) {
    const float largest = lanes_max(softmax.largest);
    const float decay = exp2f(softmax.largest - largest);
    softmax.total *= decay;
    UNROLL
    for (int e = 0; e < 8; e++)
        softmax.values[e] *= decay;
    for (int distance = lanes; distance < WARP_LANES; distance *= 2) {
        softmax.total += __shfl_xor_sync(ALL_LANES, softmax.total, distance);
        UNROLL
        for (int e = 0; e < 8; e++)
            softmax.values[e] += __shfl_xor_sync(ALL_LANES, softmax.values[e], distance);
    }
    const int lane = threadIdx.x % WARP_LANES;
    if (lane == 0)
        part->largest = largest, part->total = softmax.total;
    UNROLL
    for (int e = 0; e < 8; e++)
        if (lane < lanes)
            part->values[8 * lane + e] = softmax.values[e];
}

struct merged {
    float largest, total, value;
};

DEVICE merged merge_parts(const attention_part *parts, int count, int element) {
    merged all = {-FLT_MAX, 0, 0};
    for (int p = 0; p < count; p++)
        all.largest = fmaxf(all.largest, parts[p].largest);
    for (int p = 0; p < count; p++) {
        const float decay = exp2f(parts[p].largest - all.largest);
        all.total = fmaf(decay, parts[p].total, all.total);
        all.value = fmaf(decay, parts[p].values[element], all.value);
    }
    return all;
}

DEVICE void finish_head(const struct attention_plan &plan, int head, int split, int splits,
                        const attention_part *warp_parts) {
    const int element = threadIdx.x;
    const bool owns_element = element < plan.step.head_size;
    merged all = {};
    if (owns_element)
        all = merge_parts(warp_parts, ATTENTION_WARPS, element);
    if (splits > 1) {
        attention_part *parts = plan.parts + head * plan.max_splits;
        if (element == 0)
            parts[split].largest = all.largest, parts[split].total = all.total;
        if (owns_element)
            parts[split].values[element] = all.value;
        if (!arrive_last(&plan.arrivals[head], splits))
            return;
        if (owns_element)
            all = merge_parts(parts, splits, element);
    }
    if (owns_element)
        plan.step.output[head * plan.step.head_size + element] = all.value / all.total;
}

struct attention_shared {
    new_token token;
    attention_part warp_parts[ATTENTION_WARPS];
};

// `await_input` returns once this token's query, key and value may be read.
template <typename Await>
DEVICE void attention_step(const struct attention_plan &plan, int head, int split, attention_shared &shared,
                           Await await_input) {
    auto &[token, warp_parts] = shared;
    const struct attention &step = plan.step;
    const int position = __ldcg(step.position);
    const int splits = max(min(position / ATTENTION_MIN_SPLIT, plan.max_splits), 1);
    if (split >= splits)
        return;
    const int split_size = (position + splits - 1) / splits;
    const int begin = split * split_size, end = min(begin + split_size, position);

    const int kv_head = head * step.kv_heads / step.heads;
    const int lanes = plan.position_lanes, groups = ATTENTION_THREADS / lanes;
    const int group = threadIdx.x / lanes, element = 8 * (threadIdx.x % lanes);
    const int cached_size = attention_cached_size(step.head_size);
    const int64_t cache = (int64_t)kv_head * step.capacity * cached_size;
    const auto load_from = [&](int first) {
        return load_batch(step.keys + cache, step.values + cache, cached_size, element, first + group, groups,
                          end);
    };

    batch next = load_from(begin);
    const rotation turn = rotation_of(step, threadIdx.x, position);
    await_input();
    prepare_token(plan, head, split, kv_head, position, turn, &token);
    __syncthreads();

    float query[8];
    UNROLL
    for (int e = 0; e < 8; e++)
        query[e] = token.query[element + e];
    running_softmax softmax;
    if (split == 0 && threadIdx.x < WARP_LANES)
        absorb<1>(&softmax, query, {{token.key[element / 8]}, {token.value[element / 8]}, group == 0}, lanes);
    for (int first = begin; first < end; first += BATCH * groups) {
        const batch current = next;
        next = load_from(first + BATCH * groups);
        absorb<BATCH>(&softmax, query, current, lanes);
    }
    merge_warp(softmax, lanes, &warp_parts[threadIdx.x / WARP_LANES]);
    __syncthreads();

    finish_head(plan, head, split, splits, warp_parts);
}
