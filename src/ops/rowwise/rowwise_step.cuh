// One item of a step on rows, by one block's first STEP_THREADS. A thread owns every STEP_THREADS-th element,
// and keeps a round of them in registers. With the weights asked for before the wait, a row of a usual width
// thus takes one trip to memory and one barrier.
#pragma once

#include "ops/matmul/linear.h"
#include "ops/norm/norm_step.cuh"
#include "ops/rowwise/rowwise.h"

constexpr int ROWWISE_WARPS = STEP_THREADS / WARP_LANES, ROWWISE_MAX_SUMS = 5;

struct rowwise_shared {
    float warp_sums[ROWWISE_MAX_SUMS][ROWWISE_WARPS];
};

// Each over the block.
template <int COUNT> DEVICE void row_sums(float (&sums)[COUNT], rowwise_shared &shared) {
    for_items<COUNT>(COUNT, [&](int i) { shared.warp_sums[i][warp_index_anew()] = lanes_sum(sums[i]); });
    sync_first(STEP_THREADS);
    for_items<COUNT>(COUNT, [&](int i) {
        sums[i] = lanes_sum(lane_index() < ROWWISE_WARPS ? shared.warp_sums[i][lane_index()] : 0);
    });
}

DEVICE float row_inverse_rms(const rowwise &step, float squares) {
    return rsqrtf(__fdividef(squares, (float)step.width) + step.epsilon);
}

// The squares of two normed branches' sum follow from those of each and from their products, so all the sums
// are taken at once.
template <typename Await>
DEVICE void rowwise_join(const rowwise &step, int64_t row, rowwise_shared &shared, Await await_input) {
    constexpr int ITEMS = 10,
                  ROUND = ITEMS * STEP_THREADS; // of six rows: the persistent decoder would spill more
    enum { FIRST_RAW, SECOND_RAW, FIRST, SECOND, BOTH };
    const int width = step.width, other_width = step.other ? width : 0, last = last_round(width, ROUND);
    float *output = step.output + row * width;
    float weights[3][ITEMS], values[3][ITEMS], sums[ROWWISE_MAX_SUMS] = {};
    const auto load_weights = [&](int first) {
        load_items(weights[0], step.input_weights, first, other_width);
        load_items(weights[1], step.other_weights, first, other_width);
        load_items(weights[2], step.weights, first, width);
    };
    const auto load_values = [&](int first) {
        load_items(values[0], step.input + row * width, first, width);
        load_items(values[1], step.other + row * step.other_stride, first, other_width);
        load_items(values[2], output, first, width);
    };
    const auto weigh = [&](int branch, int i) { values[branch][i] *= other_width ? weights[branch][i] : 1; };
    load_weights(last);
    const float scale = step.scale ? __ldg(step.scale) : 1;
    await_input();
#pragma unroll 1
    for (int first = last;; load_weights(first)) {
        load_values(first);
        for_items<ITEMS>(ITEMS, [&](int i) {
            for_items<2>(2, [&](int branch) {
                sums[FIRST_RAW + branch] =
                    fmaf(values[branch][i], values[branch][i], sums[FIRST_RAW + branch]);
                weigh(branch, i);
                sums[FIRST + branch] = fmaf(values[branch][i], values[branch][i], sums[FIRST + branch]);
            });
            sums[BOTH] = fmaf(values[0][i], values[1][i], sums[BOTH]);
        });
        if ((first -= ROUND) < 0)
            break;
    }
    row_sums(sums, shared);
    const float a = other_width ? row_inverse_rms(step, sums[FIRST_RAW]) : 1,
                b = other_width ? row_inverse_rms(step, sums[SECOND_RAW]) : 0;
    const float factor = row_inverse_rms(
        step, fabsf(fmaf(a * a, sums[FIRST], fmaf(b * b, sums[SECOND], 2 * a * b * sums[BOTH]))));
#pragma unroll 1
    for (int first = threadIdx.x;;) {
        for_items<ITEMS>(ITEMS, [&](int i) {
            const float joined = fmaf(a, values[0][i], b * values[1][i]);
            if (i * STEP_THREADS < width - first)
                (output + first)[i * STEP_THREADS] =
                    fmaf(joined * factor, weights[2][i], values[2][i]) * scale;
        });
        if ((first += ROUND) > last)
            return;
        load_weights(first), load_values(first);
        for_items<2 * ITEMS>(2 * ITEMS, [&](int i) { weigh(i % 2, i / 2); });
    }
}

template <typename Await>
DEVICE float find_sigmoid_gate(const rowwise &step, int64_t row, rowwise_shared &shared, Await await_input) {
    float norm[NORM_ITEMS], gate_weights[NORM_ITEMS], values[NORM_ITEMS], sums[2] = {};
#pragma unroll 1
    for (int first = threadIdx.x; first <= last_round(step.width); first += NORM_ROUND) {
        load_items(norm, step.input_weights, first, step.width);
        if (step.gate_type == TAMIS_F32) // with no branch between the loads
            load_items(gate_weights, (const float *)step.gate_weights, first, step.width);
        else
            for_items<NORM_ITEMS>(NORM_ITEMS, [&](int i) {
                const int at = first + i * STEP_THREADS;
                gate_weights[i] = at < step.width ? rowwise_gate_weight(&step, at) : 0;
            });
        if (first < NORM_ROUND)
            await_input();
        load_items(values, step.input + row * step.width, first, step.width);
        for_items<NORM_ITEMS>(NORM_ITEMS, [&](int i) {
            sums[0] = fmaf(values[i], values[i], sums[0]);
            sums[1] = fmaf(values[i] * norm[i], gate_weights[i], sums[1]);
        });
    }
    row_sums(sums, shared);
    return __fdividef(1, 1 + __expf(-sums[1] * row_inverse_rms(step, sums[0])));
}

template <typename Await>
DEVICE void rowwise_sigmoid_gate(const rowwise &step, int64_t row, rowwise_shared &shared,
                                 Await await_input) {
    const float gate = find_sigmoid_gate(step, row, shared, await_input);
    float *output = step.output + row * step.output_width, outputs[NORM_ITEMS];
#pragma unroll 1
    for (int first = threadIdx.x; first < step.output_width; first += NORM_ROUND) {
        load_items(outputs, output, first, step.output_width);
        for_items<NORM_ITEMS>(NORM_ITEMS, [&](int i) {
            if (first + i * STEP_THREADS < step.output_width)
                output[first + i * STEP_THREADS] = outputs[i] * gate;
        });
    }
}

DEVICE void rowwise_gelu_gate(const rowwise &step, int64_t row) {
    float *output = step.output + row * step.width;
#pragma unroll 1
    for (int i = threadIdx.x; i < step.width; i += STEP_THREADS) {
        const auto terms =
            gate_terms(ACTIVATION_GELU, __ldcg(output + i), __ldcg(step.other + row * step.other_stride + i));
        output[i] = __fdividef(terms.gate, 1 + __expf(-terms.slope)) * terms.value;
    }
}

DEVICE void rowwise_soft_cap(const rowwise &step, int item) {
    static_assert(ROWWISE_CAP_ELEMENTS <= NORM_ROUND);
    float *output = step.output + (int64_t)(item / rowwise_items(&step)) * step.width, values[NORM_ITEMS];
    const int start = item % rowwise_items(&step) * ROWWISE_CAP_ELEMENTS, first = start + threadIdx.x,
              end = min(start + ROWWISE_CAP_ELEMENTS, step.width);
    load_items(values, output, first, end);
    const float inverse = 1 / step.cap;
    for_items<NORM_ITEMS>(NORM_ITEMS, [&](int i) {
        if (first + i * STEP_THREADS < end)
            output[first + i * STEP_THREADS] = step.cap * tanhf(values[i] * inverse);
    });
}

// `await_input` is called once, by all. A barrier must come before `shared` is used again.
template <typename Await>
DEVICE void rowwise_step(const rowwise &step, int item, rowwise_shared &shared, Await await_input) {
    if (step.kind == ROWWISE_JOIN)
        return rowwise_join(step, item, shared, await_input);
    if (step.kind == ROWWISE_SIGMOID_GATE)
        return rowwise_sigmoid_gate(step, item, shared, await_input);
    await_input();
    step.kind == ROWWISE_GELU_GATE ? rowwise_gelu_gate(step, item) : rowwise_soft_cap(step, item);
}
