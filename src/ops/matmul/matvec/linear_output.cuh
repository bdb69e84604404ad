// The end of a linear step: the sums of a row's segments become an output, with its scale, bias, gate, factor
// and residual.
#pragma once

#include "ops/matmul/matvec/linear_share.cuh"
#include "ops/matmul/typed_floats.cuh"

// What an output needs from memory. A thread loads its first one's early.
struct row_extras {
    int64_t output; // its place
    float bias, second_bias, residual;
    float scale, second_scale;
};

DEVICE int output_count(const struct linear_plan &plan, const share &mine) {
    return plan.step.finish == LINEAR_GATE ? mine.ends[0] : mine.items();
}

DEVICE row_extras extras_of(const struct linear_plan &plan, const share &mine, int item,
                            const float *residual) {
    row_extras extras = {0, 0, 0, 0, 1, 1};
    if (item >= output_count(plan, mine))
        return extras;
    const place where = place_of(plan, mine, item);
    extras.output = plan.matrices[where.matrix].first_output + where.row;
    if (const float *bias = plan.step.matrices[where.matrix].bias)
        extras.bias = load_typed(bias, plan.step.bias_type, where.row);
    if (plan.step.finish == LINEAR_GATE && plan.step.matrices[1].bias)
        extras.second_bias = load_typed(plan.step.matrices[1].bias, plan.step.bias_type, where.row);
    if (const float *scale = plan.step.matrices[where.matrix].scale)
        extras.scale = *scale;
    if (plan.step.finish == LINEAR_GATE && plan.step.matrices[1].scale)
        extras.second_scale = *plan.step.matrices[1].scale;
    if (plan.step.finish == LINEAR_ADD)
        extras.residual = __ldcg(residual + extras.output);
    return extras;
}

DEVICE float row_product(const float *row_sums, int segments) {
    constexpr int TOGETHER = 4;
    float product = 0;
#pragma unroll 1
    for (int first = 0; first < segments; first += TOGETHER)
        for_items<TOGETHER>(TOGETHER,
                            [&](int i) { product += first + i < segments ? row_sums[first + i] : 0; });
    return product;
}

// A thread takes every `threads`th output from `first`, whose `extras` it has.
DEVICE void finish_rows(const struct linear_plan &plan, const share &mine, int first, int threads,
                        const float *sums, float scale, row_extras extras, float *output) {
    const int outputs = output_count(plan, mine), segments = plan.segments;
    for (int item = first; item < outputs; item += threads) {
        if (item >= threads)
            extras = extras_of(plan, mine, item, output);
        float value = row_product(sums + item * segments, segments) * (scale * extras.scale) + extras.bias;
        if (plan.step.finish == LINEAR_GATE) {
            const float second = row_product(sums + (outputs + item) * segments, segments);
            const struct gate_terms terms = gate_terms(
                plan.step.activation, value, second * (scale * extras.second_scale) + extras.second_bias);
            value = terms.gate / (1 + expf(-terms.slope)) * terms.value;
        }
        store_typed(output, plan.step.output_type, extras.output,
                    value * linear_factor(&plan.step) + extras.residual);
    }
}
