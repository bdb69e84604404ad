// The end of a skinny step's patch: its units' parts are added in order, and after a band's last panel the
// totals become outputs. A thread takes one row of one token at a time.
#pragma once

#include "cuda/crossed.cuh"
#include "ops/matmul/gemm/decoding_order.cuh"
#include "ops/matmul/skinny/skinny_units.cuh"

// A thread finds its first early, while it would only wait.
struct skinny_output {
    int row; // among the step's outputs, or -1 past a matrix's end and for an expert that the token did not
             // choose
    float bias, second_bias;
};

DEVICE int output_count(const struct skinny_plan &plan, const skinny_patch &patch) {
    return (patch.tiles >> (plan.finish == LINEAR_GATE)) * plan.tokens * TILE_ROWS;
}

DEVICE skinny_tile tile_of_output(const struct skinny_plan &plan, const skinny_patch &patch, int output) {
    return tile_at(plan, patch.first_tile + (small_quotient(output / TILE_ROWS, plan.tokens)
                                             << (plan.finish == LINEAR_GATE)));
}

// The biases of a token's experts, each times its weight.
DEVICE float weighted_bias(const struct skinny_plan &plan, int token, int row) {
    const skinny_matrix &matrix = plan.matrices[0];
    const choice *choices = routes_of(plan).choices + token * plan.experts.routing.chosen;
    float bias = 0;
#pragma unroll 4
    for (int i = 0; i < plan.experts.routing.chosen; i++)
        bias = fmaf(choices[i].weight, matrix.bias[choices[i].id * matrix.expert_rows + row], bias);
    return bias;
}

// Outputs are numbered as the parts of one unit are, and then by group.
DEVICE skinny_output output_at(const struct skinny_plan &plan, const skinny_patch &patch, int output) {
    if (output >= output_count(plan, patch))
        return {-1, 0, 0};
    const skinny_tile tile = tile_of_output(plan, patch, output);
    const skinny_matrix &matrix = plan.matrices[tile.matrix], &second = plan.matrices[1];
    const int row = tile.row(plan, output % TILE_ROWS / 2 + output % 2 * HALF_TILE_ROWS);
    if (row >= matrix.rows)
        return {-1, 0, 0};
    int first_output = matrix.first_output, expert = 0;
    if (plan.form != SKINNY_DENSE) {
        const int token = output / TILE_ROWS - small_quotient(output / TILE_ROWS, plan.tokens) * plan.tokens;
        if (plan.form == SKINNY_WIDE_EXPERTS)
            return {row, matrix.bias ? weighted_bias(plan, token, row) : 0, 0};
        first_output = routes_of(plan).choice_of[token][tile.used] * matrix.rows;
        expert = routes_of(plan).ids[tile.used];
        if (first_output < 0)
            return {-1, 0, 0};
    }
    return {first_output + row, matrix.bias ? matrix.bias[expert * matrix.expert_rows + row] : 0,
            plan.finish == LINEAR_GATE && second.bias ? second.bias[expert * second.expert_rows + row] : 0};
}

// Of an output's matrix, and with a gate of the second too.
DEVICE float2 matrix_scales(const struct skinny_plan &plan, const skinny_patch &patch, int output) {
    const skinny_tile tile = tile_of_output(plan, patch, output);
    const int expert = plan.form == SKINNY_DENSE ? 0 : routes_of(plan).ids[tile.used];
    const float *first = plan.matrices[tile.matrix].scale, *second = plan.matrices[1].scale;
    return {first ? first[expert] : 1, second ? second[expert] : 1};
}

// The sums so far of one row and token, in COUNT neighbouring tiles. `place` is among a unit's parts.
template <int COUNT>
DEVICE void fold_rows(const struct skinny_plan &plan, const skinny_patch &patch, int tile, int place,
                      uint8_t *scratch, float (&totals)[2]) {
    constexpr int TOGETHER = 8;
    const int stride = plan.tokens * TILE_ROWS, split_chunks = plan.split_chunks;
    const float *parts = (const float *)(scratch + plan.parts_offset) + tile * patch.chunks * stride + place;
    float2 *carried = (float2 *)(scratch + plan.totals_offset) + tile * stride + place;
    float splits[COUNT] = {};
    int left = split_chunks;
    if (patch.first_chunk > 0) {
        for_items<COUNT>(
            COUNT, [&](int t) { totals[t] = carried[t * stride].x, splits[t] = carried[t * stride].y; });
        left -= patch.first_chunk - small_quotient(patch.first_chunk, split_chunks) * split_chunks;
    }
    // Splits may be as short as a chunk, so loads do not wait for their ends.
#pragma unroll 1
    for (int chunk = 0; chunk < patch.chunks; chunk += TOGETHER)
        for_items<TOGETHER>(TOGETHER, [&](int at) {
            const bool real = at < patch.chunks - chunk, ends = real && left == 1;
            left = ends ? split_chunks : left - 1;
            for_items<COUNT>(COUNT, [&](int t) {
                splits[t] += real ? parts[(t * patch.chunks + chunk + at) * stride] : 0;
                totals[t] = ends ? totals[t] + splits[t] : totals[t];
                splits[t] = ends ? 0 : splits[t];
            });
        });
    for_items<COUNT>(COUNT, [&](int t) {
        if (!patch.ends_rows(plan))
            carried[t * stride] = {totals[t], splits[t]};
        totals[t] += splits[t];
    });
}

// The same in the wide matrix, where each of the token's own experts is a split with a weight.
// ops/experts/experts.cu has the same arithmetic.
DEVICE float fold_experts(const struct skinny_plan &plan, const skinny_patch &patch, int tile, int place,
                          uint8_t *scratch) {
    constexpr int EXPERTS = 4, CHUNKS = 2; // whose loads go together
    const int stride = plan.tokens * TILE_ROWS, chosen = plan.experts.routing.chosen,
              chunks = plan.experts.chunks;
    const float *parts = (const float *)(scratch + plan.parts_offset) + tile * patch.chunks * stride + place;
    float2 *carried = (float2 *)(scratch + plan.totals_offset) + tile * stride + place;
    const auto *terms = routes_of(plan).terms + place / TILE_ROWS * chosen;
    const float2 before = patch.first_chunk > 0 ? *carried : float2{};
    float total = before.x, unfinished = 0;
#pragma unroll 1
    for (int first = 0; first < chosen; first += EXPERTS) {
        int starts[EXPERTS]; // in the panel
        float splits[EXPERTS];
        for_items<EXPERTS>(EXPERTS, [&](int i) {
            starts[i] = first + i < chosen ? terms[first + i].first_chunk - patch.first_chunk : patch.chunks;
            splits[i] = starts[i] < 0 ? before.y : 0;
        });
#pragma unroll 1
        for (int chunk = 0; chunk < chunks; chunk += CHUNKS)
            for_items<EXPERTS * CHUNKS>(EXPERTS * CHUNKS, [&](int i) {
                const int own = chunk + i / EXPERTS, at = starts[i % EXPERTS] + own;
                splits[i % EXPERTS] +=
                    own < chunks && (unsigned)at < (unsigned)patch.chunks ? parts[at * stride] : 0;
            });
        for_items<EXPERTS>(EXPERTS, [&](int i) {
            if (const int end = starts[i] + chunks; end > 0 && end <= patch.chunks)
                total = fmaf(terms[first + i].weight, splits[i], total);
            else if (end > 0 && starts[i] < patch.chunks)
                unfinished = splits[i];
        });
    }
    if (!patch.ends_rows(plan))
        *carried = {total, unfinished};
    return total;
}

// What each token's totals are multiplied by. One warp leaves them in shared memory, once every panel has
// been rounded.
DEVICE float *token_scales(const struct skinny_plan &plan, uint8_t *scratch) {
    return (float *)(scratch + plan.squares_offset) - SKINNY_MAX_TOKENS;
}

DEVICE void find_token_scales(const struct skinny_plan &plan, uint8_t *scratch) {
    const float *squares = (const float *)(scratch + plan.squares_offset) + lane_index() * plan.chunks;
    if (lane_index() < plan.tokens)
        token_scales(plan, scratch)[lane_index()] =
            plan.norm ? inverse_rms_of(squares, plan.chunks, plan.columns, plan.norm_epsilon) : 1;
}

// Each output has one writer, so adding it in memory is deterministic, and spares a trip for the residual.
DEVICE void fold_patch(const struct skinny_plan &plan, const skinny_patch &patch, int threads,
                       skinny_output mine, uint8_t *scratch) {
    const int tokens = plan.tokens, outputs = output_count(plan, patch);
#pragma unroll 1
    for (int output = threadIdx.x; output < outputs; output += threads) {
        if (output >= threads)
            mine = output_at(plan, patch, output);
        if (mine.row < 0)
            continue;
        const int group = small_quotient(output / TILE_ROWS, tokens),
                  place = output - group * tokens * TILE_ROWS;
        const int token = place / TILE_ROWS;
        float totals[2] = {};
        if (plan.finish == LINEAR_GATE)
            fold_rows<2>(plan, patch, 2 * group, place, scratch, totals);
        else if (plan.form == SKINNY_WIDE_EXPERTS)
            totals[0] = fold_experts(plan, patch, group, place, scratch);
        else
            fold_rows<1>(plan, patch, group, place, scratch, totals);
        if (!patch.ends_rows(plan))
            continue;
        const float scale = token_scales(plan, scratch)[token];
        const float2 own = plan.has_scales ? matrix_scales(plan, patch, output) : float2{1, 1};
        float value = fmaf(totals[0], scale * own.x, mine.bias);
        if (plan.finish == LINEAR_GATE)
            value = apply_gate(plan.activation, value, fmaf(totals[1], scale * own.y, mine.second_bias));
        value *= plan.factor;
        const int at = token * plan.output_stride + mine.row;
        if (plan.finish == LINEAR_ADD)
            asm volatile("red.relaxed.gpu.global.add.f32 [%0], %1;" ::"l"(plan.output + at), "f"(value)
                         : "memory");
        else
            __stcg(plan.output + at, value);
        if (plan.output_halves)
            store_crossed(plan.output_halves, at, value);
    }
}
