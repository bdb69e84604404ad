// One head of one decoding row, by a block's first STEP_THREADS.
//
// S is [key's element][value's element], and is read and written once. It waits in registers, a few of its
// rows in each warp and four columns in each lane, while a thread convolves each channel. With u = beta * (v
// - decay * k S), the output is decay * q S + (q . k) u, so both products are with the old S and share a
// barrier.
#pragma once

#include "cuda/crossed.cuh"
#include "ops/delta_net/delta_net_plan.h"

constexpr int DELTA_NET_WARPS = STEP_THREADS / WARP_LANES, TAIL_ROWS = DELTA_NET_TAPS - 1;
static_assert(STEP_THREADS == DELTA_NET_PARTS * DELTA_NET_MAX_HEAD_SIZE &&
              DELTA_NET_MAX_HEAD_SIZE == 4 * WARP_LANES);

struct delta_net_shared {
    alignas(16) float parts[DELTA_NET_PARTS][DELTA_NET_MAX_HEAD_SIZE];
    float products[2][DELTA_NET_WARPS][DELTA_NET_MAX_HEAD_SIZE]; // each warp's share of q S, then of k S
};
static_assert(sizeof(delta_net_shared) == DELTA_NET_SHARED_BYTES);

DEVICE float logistic(float x) {
    return __fdividef(1, 1 + __expf(-x));
}

DEVICE float4 scaled(float factor, float4 a) {
    return {factor * a.x, factor * a.y, factor * a.z, factor * a.w};
}

DEVICE float4 scaled_plus(float factor, float4 a, float4 b) {
    return {fmaf(factor, a.x, b.x), fmaf(factor, a.y, b.y), fmaf(factor, a.z, b.z), fmaf(factor, a.w, b.w)};
}

// Of two heads that a warp holds, four elements to a lane.
DEVICE float head_dot(float4 a, float4 b) {
    return lanes_sum(fmaf(a.x, b.x, fmaf(a.y, b.y, fmaf(a.z, b.z, a.w * b.w))));
}

DEVICE float4 &lanes_four(float *aligned) {
    return ((float4 *)aligned)[lane_index()];
}

// The lane's four elements of a head with any alignment, or zeros past its end.
DEVICE float4 load_head(const float *head, int size) {
    if (size % 4 == 0 && (uintptr_t)head % sizeof(float4) == 0)
        return 4 * lane_index() < size ? __ldcg((const float4 *)head + lane_index()) : float4{};
    float four[4];
    UNROLL
    for (int i = 0; i < 4; i++)
        four[i] = 4 * lane_index() + i < size ? __ldcg(head + 4 * lane_index() + i) : 0;
    return {four[0], four[1], four[2], four[3]};
}

// By a warp: norms and gates q S. `halves` is NULL, or where the output also goes as crossed halves.
DEVICE void finish_head(const struct delta_net &step, int row, int head, float4 answers, float4 norm,
                        float4 gates, uint16_t *halves) {
    const float4 normed = scaled(delta_net_output_scale(&step, head_dot(answers, answers)), answers);
    const float results[4] = {
        normed.x * norm.x * gates.x * logistic(gates.x), normed.y * norm.y * gates.y * logistic(gates.y),
        normed.z * norm.z * gates.z * logistic(gates.z), normed.w * norm.w * gates.w * logistic(gates.w)};
    const int64_t first = ((int64_t)row * step.shape.heads + head) * step.shape.head_size + 4 * lane_index();
    const int count = step.shape.head_size - 4 * lane_index();
    const bool at_once = count >= 4 && (uintptr_t)(step.output + first) % sizeof(float4) == 0;
    if (__builtin_expect(at_once, true)) {
        *(float4 *)(step.output + first) = {results[0], results[1], results[2], results[3]};
        if (halves)
            __stcg((uint2 *)(halves + first), crossed_four(results));
        return;
    }
#pragma unroll 1
    for (int i = 0; i < min(count, 4); i++) {
        const float result = i == 0 ? results[0] : i == 1 ? results[1] : i == 2 ? results[2] : results[3];
        step.output[first + i] = result;
        if (halves)
            store_crossed(halves, (int)first + i, result);
    }
}

// A thread's channel of a query, a key or a value. Past the head's end it is all zeros.
struct channel {
    int at; // in a row of the input, or -1
    float taps[DELTA_NET_TAPS];
    float earlier[TAIL_ROWS];

    __device__ __forceinline__ channel(const struct delta_net &step, int head, int part, int element) {
        at = element < step.shape.head_size ? delta_net_channel(step.shape, head, part) + element : -1;
        UNROLL
        for (int tap = 0; tap < DELTA_NET_TAPS; tap++)
            taps[tap] = at < 0 ? 0 : __ldg(step.convolution + at * DELTA_NET_TAPS + tap);
    }

    __device__ __forceinline__ float input(const struct delta_net &step, int row) const {
        return at < 0 ? 0 : __ldcg(delta_net_row(&step, row) + at);
    }

    // To go on from the segment's row `offset`. `tail` is the thread's own.
    __device__ __forceinline__ void recall(const struct delta_net &step, const struct segment &segment,
                                           const float *tail, int offset) {
        UNROLL
        for (int i = 0; i < TAIL_ROWS; i++) {
            if (offset + i >= TAIL_ROWS)
                earlier[i] = input(step, segment.first_row + offset + i - TAIL_ROWS);
            else if (at >= 0 && segment.position > 0)
                earlier[i] = __ldcg(tail + (offset + i) * delta_net_padded_size(step.shape));
            else
                earlier[i] = 0;
        }
    }

    __device__ __forceinline__ void keep(const struct delta_net &step, float *tail) const {
        UNROLL
        for (int i = 0; i < TAIL_ROWS && at >= 0; i++)
            tail[i * delta_net_padded_size(step.shape)] = earlier[i];
    }

    __device__ __forceinline__ float convolve(float newest) {
        float sum = newest * taps[TAIL_ROWS];
        UNROLL
        for (int i = 0; i < TAIL_ROWS; i++) {
            sum = fmaf(earlier[i], taps[i], sum);
            earlier[i] = i + 1 < TAIL_ROWS ? earlier[i + 1] : newest;
        }
        return sum * logistic(sum);
    }
};

DEVICE float4 sum_of_warps(float (&shares)[DELTA_NET_WARPS][DELTA_NET_MAX_HEAD_SIZE]) {
    float4 sum = lanes_four(shares[0]);
    UNROLL
    for (int warp = 1; warp < DELTA_NET_WARPS; warp++)
        sum = scaled_plus(1, lanes_four(shares[warp]), sum);
    return sum;
}

// The segment has one row, and the state before it is in `earlier_slot`. `await_input` is called once, by
// all, after the state and the weights are asked for. A barrier must come before `shared` is used again.
template <typename Await>
DEVICE void delta_net_decode(const struct delta_net &step, const struct segment segment, int earlier_slot,
                             int head, delta_net_shared &shared, uint16_t *output_halves, Await await_input) {
    constexpr int WARP_ROWS = (DELTA_NET_MAX_HEAD_SIZE + DELTA_NET_WARPS - 1) / DELTA_NET_WARPS;
    const int size = step.shape.head_size, padded = delta_net_padded_size(step.shape), warp = warp_index();
    const int rows = 4 * lane_index() < padded ? size : 0; // of S, in this lane's columns
    float4 *matrix = (float4 *)(delta_net_matrix(&step, segment.slot, head) + warp * padded) + lane_index();
    const int stride = DELTA_NET_WARPS * padded / 4;
    const int64_t earlier = (earlier_slot - segment.slot) * step.state_stride;
    const int kept = segment.position > 0 ? rows - warp : 0;
    float4 state[WARP_ROWS];
    UNROLL
    for (int i = 0; i < WARP_ROWS; i++)
        state[i] = i * DELTA_NET_WARPS < kept ? __ldcg(matrix + earlier / 4 + i * stride) : float4{};
    const int part = threadIdx.x / DELTA_NET_MAX_HEAD_SIZE, element = threadIdx.x % DELTA_NET_MAX_HEAD_SIZE;
    float *tail = delta_net_tail(&step, segment.slot, head, part) + element;
    channel mine(step, head, part, element);
    mine.recall(step, segment, tail + earlier, 0);
    const float rate = __ldg(step.decay_rate + head), bias = __ldg(step.alpha_bias + head);
    const float4 norm = warp == 0 ? load_head(step.norm, size) : float4{};
    const float *input = delta_net_row(&step, segment.first_row);
    const float *alpha_at = input + delta_net_alpha_at(step.shape, head),
                *beta_at = input + delta_net_beta_at(step.shape, head),
                *gates_at = input + delta_net_gate_at(step.shape, head);
    await_input();

    const float newest = mine.at < 0 ? 0 : __ldcg(input + mine.at);
    const float alpha = __ldcg(alpha_at), beta = logistic(__ldcg(beta_at));
    const float4 gates = warp == 0 ? load_head(gates_at, size) : float4{};
    shared.parts[part][element] = mine.convolve(newest);
    mine.keep(step, tail);
    sync_first(STEP_THREADS);

    // The lengths of q and k come in last, as factors.
    float keys[WARP_ROWS];
    float4 shares[2] = {};
    UNROLL
    for (int i = 0; i < WARP_ROWS; i++) {
        const int row =
            min(warp + i * DELTA_NET_WARPS, DELTA_NET_MAX_HEAD_SIZE - 1); // past it the state is 0
        keys[i] = shared.parts[DELTA_NET_KEY][row];
        shares[DELTA_NET_QUERY] =
            scaled_plus(shared.parts[DELTA_NET_QUERY][row], state[i], shares[DELTA_NET_QUERY]);
        shares[DELTA_NET_KEY] = scaled_plus(keys[i], state[i], shares[DELTA_NET_KEY]);
    }
    for_items<2>(2, [&](int which) { lanes_four(shared.products[which][warp]) = shares[which]; });
    const float4 query = lanes_four(shared.parts[DELTA_NET_QUERY]),
                 key = lanes_four(shared.parts[DELTA_NET_KEY]);
    const float key_scale = delta_net_inverse_length(head_dot(key, key)),
                query_scale = delta_net_inverse_length(head_dot(query, query)),
                overlap = head_dot(query, key), decay = expf(rate * softplus(alpha + bias));
    sync_first(STEP_THREADS);

    const float4 missing = scaled_plus(-decay * key_scale, sum_of_warps(shared.products[DELTA_NET_KEY]),
                                       lanes_four(shared.parts[DELTA_NET_VALUE]));
    const float4 update = scaled(beta * key_scale, missing);
    if (warp == 0) {
        const float4 answers =
            scaled_plus(overlap, update, scaled(decay, sum_of_warps(shared.products[DELTA_NET_QUERY])));
        finish_head(step, segment.first_row, head, scaled(query_scale, answers), norm, gates, output_halves);
    }
    UNROLL
    for (int i = 0; i < WARP_ROWS; i++)
        if (warp + i * DELTA_NET_WARPS < rows)
            __stcg(matrix + i * stride, scaled_plus(keys[i], update, scaled(decay, state[i])));
}
