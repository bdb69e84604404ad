// The end of a skinny step's patch: its units' parts are added in order, and after a band's last panel the
// totals become outputs. A thread takes one row of one token at a time.
#pragma once

#include <limits.h>

#include "cuda/crossed.cuh"
#include "ops/matmul/skinny/skinny_input.cuh"

// A thread finds its first early, while it would only wait.
struct skinny_output {
    int at; // in the step's output, or -1 past a matrix's end and for an expert that the token did not choose
    int group;                  // in the band
    int place;                  // among a unit's parts
    float biases[2], scales[2]; // of its matrix, and with a gate of the second too
};

DEVICE int output_count(const struct skinny_plan &plan, const skinny_patch &patch) {
    return (patch.tiles >> (plan.finish == LINEAR_GATE)) * plan.tokens * TILE_ROWS;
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

DEVICE void find_biases_and_scales(const struct skinny_plan &plan, const skinny_tile &tile, int token,
                                   int row, skinny_output &mine) {
    if (plan.form == SKINNY_WIDE_EXPERTS) {
        mine.biases[0] = weighted_bias(plan, token, row);
        return;
    }
    const int expert = plan.form == SKINNY_DENSE ? 0 : routes_of(plan).ids[tile.used];
    for_items<2, 1>(1 + (plan.finish == LINEAR_GATE), [&](int second) {
        const skinny_matrix &matrix = plan.matrices[second ? 1 : tile.matrix];
        mine.biases[second] = matrix.bias ? matrix.bias[expert * matrix.expert_rows + row] : 0;
        mine.scales[second] = matrix.scale ? matrix.scale[expert] : 1;
    });
}

// The first warps are busy with the panel before a wait, and the persistent decoder's last with its signal.
// So outputs go to the others first.
DEVICE int first_output_number(int warps) {
    const int warp = warp_index_anew();
    return (warp == warps - 1 ? warp : warps - 2 - warp) * WARP_LANES + thread_index_anew() % WARP_LANES;
}

// Outputs are numbered as the parts of one unit are, and then by group.
DEVICE skinny_output output_at(const struct skinny_plan &plan, const skinny_share &share,
                               const skinny_patch &patch, int output) {
    const int outputs = output_count(plan, patch);
    if (output - lane_index() >= outputs)
        return {-1};
    const int group = quotient(output / TILE_ROWS, plan.tokens_inverse),
              place = output - group * plan.tokens * TILE_ROWS, token = place / TILE_ROWS;
    const skinny_tile tile = tile_at(plan, share, patch.first_tile + (group << (plan.finish == LINEAR_GATE)));
    const skinny_matrix &matrix = plan.matrices[tile.matrix];
    const int row = tile.row(plan, output % TILE_ROWS / 2 + output % 2 * HALF_TILE_ROWS);
    const bool real = output < outputs & row < matrix.rows;
    const int choice =
        real & plan.form == SKINNY_TALL_EXPERTS ? routes_of(plan).choice_of[token][tile.used] : 0;
    const int at = token * plan.output_stride + choice * matrix.rows + matrix.first_output + row;
    skinny_output mine = {real & choice >= 0 ? at : -1, group, place, {0, 0}, {1, 1}};
    if (plan.has_biases_or_scales & mine.at >= 0)
        find_biases_and_scales(plan, tile, token, row, mine);
    return mine;
}

// The sums so far of one row and token, in COUNT neighbouring tiles, over the panel's chunks from `first` on.
template <int COUNT>
DEVICE void fold_rows(const struct skinny_plan &plan, const skinny_patch &patch, bool ends_rows, int first,
                      int split_chunks, const skinny_output &mine, uint8_t *scratch, float (&totals)[COUNT]) {
    constexpr int TOGETHER = COUNT == 1 ? 8 : 4;
    const int stride = plan.tokens * TILE_ROWS, tile = COUNT * mine.group;
    const float *parts =
        (const float *)(scratch + plan.parts_offset) + tile * patch.chunks * stride + mine.place;
    float2 *carried = (float2 *)(scratch + plan.totals_offset) + tile * stride + mine.place;
    float splits[COUNT] = {};
    int left = split_chunks;
    if (__builtin_expect(patch.first_chunk > 0, false)) {
        for_items<COUNT>(
            COUNT, [&](int t) { totals[t] = carried[t * stride].x, splits[t] = carried[t * stride].y; });
        left -= patch.first_chunk - small_quotient(patch.first_chunk, split_chunks) * split_chunks;
    }
    // Splits may be as short as a chunk, so loads do not wait for their ends.
    int chunk = first;
#pragma unroll 1
    do {
        for_items<TOGETHER>(TOGETHER, [&](int at) {
            const bool real = at < patch.chunks - chunk, ends = real && left == 1;
            left = ends ? split_chunks : left - 1;
            for_items<COUNT>(COUNT, [&](int t) {
                splits[t] += real ? parts[(t * patch.chunks + chunk + at) * stride] : 0;
                totals[t] = ends ? totals[t] + splits[t] : totals[t];
                splits[t] = ends ? 0 : splits[t];
            });
        });
    } while ((chunk += TOGETHER) < patch.chunks);
    for_items<COUNT>(COUNT, [&](int t) {
        if (!ends_rows)
            carried[t * stride] = {totals[t], splits[t]};
        totals[t] += splits[t];
    });
}

// The same in the wide matrix, where each of the token's own experts is a split with a weight.
// ops/experts/experts.cu has the same arithmetic.
DEVICE float fold_experts(const struct skinny_plan &plan, const skinny_patch &patch, bool ends_rows, int tile,
                          int place, uint8_t *scratch) {
    constexpr int EXPERTS = 4, CHUNKS = 2; // whose loads go together
    const int stride = plan.tokens * TILE_ROWS, chosen = plan.experts.routing.chosen,
              chunks = plan.experts.chunks.value;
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
    if (!ends_rows)
        *carried = {total, unfinished};
    return total;
}

// What a norm multiplies each token's totals by. One warp leaves them in shared memory, once every panel has
// been rounded.
DEVICE float *token_scales(const struct skinny_plan &plan, uint8_t *scratch) {
    return piece_squares(plan, scratch) - SKINNY_MAX_TOKENS;
}

DEVICE void find_token_scales(const struct skinny_plan &plan, uint8_t *scratch) {
    const float *squares = piece_squares(plan, scratch) + lane_index() * plan.chunks;
    if (lane_index() < plan.tokens)
        token_scales(plan, scratch)[lane_index()] =
            inverse_rms_of(squares, plan.chunks, plan.columns, plan.norm_epsilon);
}

// Each output has one writer, so adding it in memory is deterministic, and spares a trip for the residual.
DEVICE void write_output(float *output, float value, bool adds) {
    asm volatile("{ .reg .pred adds; setp.ne.u32 adds, %2, 0; @adds red.relaxed.gpu.global.add.f32 [%0], %1;"
                 "@!adds st.global.cg.f32 [%0], %1; }" ::"l"(output),
                 "f"(value), "r"((unsigned)adds)
                 : "memory");
}

DEVICE void fold_output(const struct skinny_plan &plan, const skinny_patch &patch, bool ends_rows,
                        const skinny_output &mine, uint8_t *scratch) {
    extern __shared__ __align__(128) uint8_t shared[];
    const int token = mine.place / TILE_ROWS;
    const float scale = ends_rows & plan.norm != nullptr ? token_scales(plan, scratch)[token] : 1;
    const float last_factor =
        plan.factors_offset ? ((const float *)(shared + plan.factors_offset))[token] : 1;
    const linear_finish finish = plan.finish;
    const auto finished = [&](float total, int m) {
        return fmaf(total, scale * mine.scales[m], mine.biases[m]);
    };
    float factor = plan.factor, *output = plan.output + mine.at, value;
    uint16_t *halves = plan.output_halves;
    if (finish == LINEAR_GATE) {
        float totals[2] = {};
        fold_rows(plan, patch, ends_rows, 0, plan.split_chunks, mine, scratch, totals);
        value = apply_gate(plan.activation, finished(totals[0], 0), finished(totals[1], 1));
    } else {
        int first = 0, split_chunks = plan.split_chunks;
        float bias = mine.biases[0], total[1] = {};
        if (plan.form == SKINNY_WIDE_EXPERTS) {
            value = finished(fold_experts(plan, patch, ends_rows, mine.group, mine.place, scratch), 0);
            if (ends_rows)
                write_output(output, value * factor, finish == LINEAR_ADD);
            const skinny_dense_part &dense = plan.dense_part;
            if (dense.first_chunk == INT_MAX)
                return;
            first = dense.first_chunk, split_chunks = dense.split_chunks;
            factor = dense.factor, output = dense.output + mine.at, bias = 0;
        }
        fold_rows(plan, patch, ends_rows, first, split_chunks, mine, scratch, total);
        value = fmaf(total[0], scale * mine.scales[0], bias);
    }
    value = value * factor * last_factor;
    if (!ends_rows)
        return;
    write_output(output, value, finish == LINEAR_ADD);
    if (halves)
        store_crossed(halves, mine.at, value);
}

// `mine` is the thread's first output.
DEVICE void fold_patch(const struct skinny_plan &plan, const skinny_share &share, const skinny_patch &patch,
                       int warps, skinny_output mine, uint8_t *scratch) {
    const int outputs = output_count(plan, patch);
#pragma unroll 1
    for (int output = first_output_number(warps);; mine = output_at(plan, share, patch, output)) {
        if (mine.at >= 0)
            fold_output(plan, patch, patch.ends_rows(share), mine, scratch);
        if ((output += warps * WARP_LANES) >= outputs)
            return;
    }
}
