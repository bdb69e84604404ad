// One item of a step on rows, by one block's first STEP_THREADS. A thread owns every STEP_THREADS-th element,
// so only sums need a barrier.
#pragma once

#include "cuda/primitives.cuh"
#include "ops/matmul/linear.h"
#include "ops/rowwise/rowwise.h"

// Of term(i) over a row. The second barrier frees `warp_sums` for the next.
template <typename Term> DEVICE float row_sum(int width, float *warp_sums, Term term) {
    float sum = 0;
#pragma unroll 4
    for (int i = threadIdx.x; i < width; i += STEP_THREADS)
        sum += term(i);
    sum = lanes_sum(sum);
    if (lane_index() == 0)
        warp_sums[warp_index_anew()] = sum;
    sync_first(STEP_THREADS);
    sum = lanes_sum(lane_index() < STEP_THREADS / WARP_LANES ? warp_sums[lane_index()] : 0);
    sync_first(STEP_THREADS);
    return sum;
}

DEVICE float row_inverse_rms(const rowwise &step, const float *row, float *warp_sums) {
    const float squares = row_sum(step.width, warp_sums, [&](int i) {
        const float value = __ldcg(row + i);
        return value * value;
    });
    return rsqrtf(squares / (float)step.width + step.epsilon);
}

DEVICE void rowwise_join(const rowwise &step, int64_t row, float *warp_sums) {
    float *input = step.input + row * step.width, *output = step.output + row * step.width;
    if (step.other) {
        const float *other = step.other + row * step.other_stride;
        const float first = row_inverse_rms(step, input, warp_sums),
                    second = row_inverse_rms(step, other, warp_sums);
        for (int i = threadIdx.x; i < step.width; i += STEP_THREADS)
            input[i] = __ldcg(input + i) * first * step.input_weights[i] +
                       __ldcg(other + i) * second * step.other_weights[i];
    }
    const float factor = row_inverse_rms(step, input, warp_sums), scale = step.scale ? *step.scale : 1;
    for (int i = threadIdx.x; i < step.width; i += STEP_THREADS)
        output[i] = (__ldcg(output + i) + __ldcg(input + i) * factor * step.weights[i]) * scale;
}

DEVICE void rowwise_sigmoid_gate(const rowwise &step, int64_t row, float *warp_sums) {
    const float *input = step.input + row * step.width;
    float *output = step.output + row * step.output_width;
    const float sum = row_sum(step.width, warp_sums, [&](int i) {
        return __ldcg(input + i) * step.input_weights[i] * rowwise_gate_weight(&step, i);
    });
    const float gate = 1 / (1 + expf(-sum * row_inverse_rms(step, input, warp_sums)));
    for (int i = threadIdx.x; i < step.output_width; i += STEP_THREADS)
        output[i] = __ldcg(output + i) * gate;
}

DEVICE void rowwise_gelu_gate(const rowwise &step, int64_t row) {
    float *output = step.output + row * step.width;
    for (int i = threadIdx.x; i < step.width; i += STEP_THREADS) {
        const auto terms =
            gate_terms(ACTIVATION_GELU, __ldcg(output + i), __ldcg(step.other + row * step.other_stride + i));
        output[i] = terms.gate / (1 + expf(-terms.slope)) * terms.value;
    }
}

DEVICE void rowwise_soft_cap(const rowwise &step, int item) {
    float *output = step.output + (int64_t)(item / rowwise_items(&step)) * step.width;
    const int first = item % rowwise_items(&step) * ROWWISE_CAP_ELEMENTS;
    for (int i = first + threadIdx.x; i < min(first + ROWWISE_CAP_ELEMENTS, step.width); i += STEP_THREADS)
        output[i] = step.cap * tanhf(__ldcg(output + i) / step.cap);
}

// `warp_sums` is shared memory with a float for each warp.
DEVICE void rowwise_step(const rowwise &step, int item, float *warp_sums) {
    if (step.kind == ROWWISE_JOIN)
        rowwise_join(step, item, warp_sums);
    else if (step.kind == ROWWISE_SIGMOID_GATE)
        rowwise_sigmoid_gate(step, item, warp_sums);
    else if (step.kind == ROWWISE_GELU_GATE)
        rowwise_gelu_gate(step, item);
    else
        rowwise_soft_cap(step, item);
}
