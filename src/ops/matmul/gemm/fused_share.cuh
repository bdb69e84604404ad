// What a warp of either fused kernel owns, and how its sums become outputs.
#pragma once

#include "ops/matmul/gemm/decoding_order.cuh"
#include "ops/matmul/gemm/gemm_jobs.h"
#include "ops/matmul/typed_floats.cuh"

constexpr int FRAGMENT_TOKENS = 8;

template <int TOKENS> using token_sums = float[TOKENS / FRAGMENT_TOKENS][4];

struct fused_share {
    tile_rows rows;
    expert_tile tokens; // dense weights are expert 0
    int token_tile, split;
    int first_tile, end_tile; // of columns
};

// The launch has blocks for the worst routing, or for both halves of a last tile of tokens.
DEVICE bool is_spare_block(const fused_job &job) {
    if (job.first_block)
        return (int)((job.first_block + blockIdx.x) % job.token_tiles) * job.token_tile >= job.tokens;
    return job.groups.tiles && blockIdx.x >= *job.groups.tiles_used * (unsigned)job.weights.groups;
}

// Blocks that share weights are neighbours, so L2 serves all but the first. An expert has few tiles of
// tokens, so there the neighbours share the input instead. With a gate, a tile's upper half is from the first
// matrix and its lower half the same rows of the second, so one block holds both products.
DEVICE fused_share share_of(const fused_job &job, int warp) {
    const unsigned block = job.first_block + blockIdx.x;
    const unsigned groups = (unsigned)job.weights.groups, rest = block / job.token_tiles;
    const unsigned group = job.groups.tiles ? block % groups : rest / job.splits;
    const int token_tile = job.groups.tiles ? block / groups : block % job.token_tiles;
    const int split = rest % job.splits, first_tile = split * job.split_tiles;
    const expert_tile tokens =
        job.groups.tiles ? job.groups.tiles[token_tile]
                         : expert_tile{0, min(job.tokens - token_tile * job.token_tile, job.token_tile)};
    const tiled_matrix *matrix = job.weights.matrices;
    const int64_t paired_row = ((int64_t)group * job.warps + warp) * HALF_TILE_ROWS;
    tile_rows rows = job.finish == LINEAR_GATE ? tile_rows{{matrix, matrix + 1}, {paired_row, paired_row}}
                                               : rows_of_group(job.weights, group, job.warps, warp);
    for_items<LANE_ROWS>(
        LANE_ROWS, [&](int half) { rows.first[half] += tokens.expert * rows.matrices[half]->expert_rows; });
    return {rows,  tokens,     token_tile,
            split, first_tile, min(first_tile + job.split_tiles, job.weights.column_tiles)};
}

// For SUMS_DECODING: the sum of a split's chains, each of which runs over one tile of columns.
template <int TOKENS> struct split_totals {
    token_sums<TOKENS> totals;
    uint32_t exponents; // of four tokens, in the tile whose chain is under way

    __device__ __forceinline__ split_totals() : totals{}, exponents(0) {}

    __device__ __forceinline__ void start_chain(const fused_job &job, const fused_share &mine, int tile) {
        const int8_t *first = job.exponents + (mine.token_tile * job.weights.column_tiles + tile) * TOKENS;
        if (4 * lane_index() < mine.tokens.tokens)
            exponents = __ldcg((const uint32_t *)first + lane_index());
    }

    // Leaves the chain's sums at zero.
    __device__ __forceinline__ void end_chain(token_sums<TOKENS> &sums) {
        if (__any_sync(ALL_LANES, exponents)) {
            UNROLL
            for (int f = 0; f < TOKENS / FRAGMENT_TOKENS; f++) {
                const uint32_t two =
                    __shfl_sync(ALL_LANES, exponents, 2 * f + lane_span() / 2) >> lane_span() % 2 * 16;
                for_items<4>(4, [&](int i) { sums[f][i] *= power_of_two(-(int8_t)(two >> i % 2 * 8)); });
            }
        }
        UNROLL
        for (int i = 0; i < TOKENS / FRAGMENT_TOKENS * 4; i++)
            totals[i / 4][i % 4] += sums[i / 4][i % 4], sums[i / 4][i % 4] = 0;
    }

    // Adds the totals of earlier splits, which the thread keeps in shared memory.
    __device__ __forceinline__ void add_earlier(const float4 *kept) {
        for_items<TOKENS / FRAGMENT_TOKENS>(TOKENS / FRAGMENT_TOKENS, [&](int f) {
            const float4 four = kept[f * FUSED_MAX_WARPS * WARP_LANES];
            totals[f][0] += four.x, totals[f][1] += four.y, totals[f][2] += four.z, totals[f][3] += four.w;
        });
    }

    // Leaves the totals at zero.
    __device__ __forceinline__ void keep(float4 *kept) {
        for_items<TOKENS / FRAGMENT_TOKENS>(TOKENS / FRAGMENT_TOKENS, [&](int f) {
            kept[f * FUSED_MAX_WARPS * WARP_LANES] = {totals[f][0], totals[f][1], totals[f][2], totals[f][3]};
            for_items<4>(4, [&](int i) { totals[f][i] = 0; });
        });
    }

    __device__ __forceinline__ void move_to(token_sums<TOKENS> &sums) const {
        UNROLL
        for (int i = 0; i < TOKENS / FRAGMENT_TOKENS * 4; i++)
            sums[i / 4][i % 4] = totals[i / 4][i % 4];
    }
};

DEVICE void await_multiplying_warps(const fused_job &job) {
    asm volatile("bar.sync 1, %0;" ::"r"(job.warps * WARP_LANES) : "memory");
}

// What the products of so many neighbouring rows are multiplied by, beside their token's scale, and what is
// added.
template <int ROWS> struct row_terms {
    float scale, biases[ROWS];

    __device__ __forceinline__ row_terms(const fused_job &job, const tiled_matrix &matrix, int expert,
                                         int64_t row)
        : scale(job.scales && matrix.scale ? matrix.scale[expert] : 1), biases{} {
        if (job.scales && matrix.bias)
            for_items<ROWS>(ROWS, [&](int r) {
                biases[r] = load_typed(matrix.bias, job.bias_type, expert * matrix.expert_rows + row + r);
            });
    }

    __device__ __forceinline__ float apply(int r, float product, float token_scale) const {
        return fmaf(product, token_scale * scale, biases[r]);
    }
};

struct alignas(8) staged_token {
    float scale;
    int output_row;
};

// Of one row, or of four neighbouring ones.
template <int ROWS> struct row_values {
    using vector = std::conditional_t<ROWS == 1, float, float4>;
    float of[ROWS];

    __device__ __forceinline__ void take(vector values) {
        memcpy(of, &values, sizeof of);
    }

    // Behind a branch, each token's arithmetic would wait for the last one's.
    __device__ __forceinline__ void store_if(bool wanted, float *target, tamis_type) const {
        if constexpr (ROWS > 1)
            asm volatile(
                "{ .reg .pred p; setp.ne.u32 p, %5, 0; @p st.global.v4.f32 [%0], {%1, %2, %3, %4}; }" ::"l"(
                    target),
                "f"(of[0]), "f"(of[1]), "f"(of[2]), "f"(of[3]), "r"((unsigned)wanted));
        else if (wanted)
            *target = of[0];
    }

    __device__ __forceinline__ void store_if(bool wanted, uint16_t *target, tamis_type type) const {
        if constexpr (ROWS > 1)
            asm volatile(
                "{ .reg .pred p; setp.ne.u32 p, %3, 0; @p st.global.v2.b32 [%0], {%1, %2}; }" ::"l"(target),
                "r"(round_pair(type, of[0], of[1])), "r"(round_pair(type, of[2], of[3])),
                "r"((unsigned)wanted));
        else if (wanted)
            *target = (uint16_t)round_pair(type, of[0], of[0]);
    }
};

// A thread keeps to ROWS neighbouring rows, 1 or 4, and takes every STEP-th token.
template <linear_finish FINISH, int TOKENS, int ROWS, typename Element = float>
DEVICE void write_rows(const fused_job &job, const fused_share &mine, const float *staged,
                       enum activation activation) {
    using vector = typename row_values<ROWS>::vector;
    constexpr int WARP_ROWS = FINISH == LINEAR_GATE ? HALF_TILE_ROWS : TILE_ROWS,
                  STEP = WARP_LANES * ROWS / WARP_ROWS;
    constexpr int MOST = FINISH == LINEAR_ADD    ? 16
                         : FINISH == LINEAR_GATE ? 2
                                                 : 4; // whose loads go before any store
    constexpr int BATCH = TOKENS / STEP < MOST ? TOKENS / STEP : MOST;
    const int rows = job.warps * WARP_ROWS, first_token = small_quotient(threadIdx.x * ROWS, rows);
    const int place = threadIdx.x * ROWS - first_token * rows;
    const tiled_matrix &matrix = *mine.rows.matrices[0];
    const int64_t row =
        mine.rows.first[0] - mine.tokens.expert * matrix.expert_rows - warp_index() * HALF_TILE_ROWS + place;
    if (row >= matrix.own_rows)
        return;
    const row_terms<ROWS> terms(job, matrix, mine.tokens.expert, row);
    const row_terms<ROWS> second =
        FINISH == LINEAR_GATE ? row_terms<ROWS>(job, *mine.rows.matrices[1], mine.tokens.expert, row) : terms;
    const int tokens = mine.tokens.tokens;
    Element *products = (Element *)job.products + matrix.first_output + row;
#pragma unroll 1
    for (int first = first_token; first < tokens; first += BATCH * STEP) {
        const auto sums = [&](int i) { return staged + (first + i * STEP) * STAGED_STRIDE; };
        const auto token = [&](int i) { return *(const staged_token *)(sums(i) + STAGED_SCALE); };
        const auto is_real = [&](int i) { return i * STEP < tokens - first; };
        Element *targets[BATCH];
        row_values<ROWS> residuals[BATCH], results[BATCH];
        for_items<BATCH>(BATCH, [&](int i) { // tokens that are added lie in order
            const int output_row =
                FINISH == LINEAR_ADD ? token(0).output_row + i * STEP : token(i).output_row;
            targets[i] = products + output_row * job.products_stride;
            if (FINISH == LINEAR_ADD)
                residuals[i].take(__ldcg((const vector *)(is_real(i) ? targets[i] : targets[0])));
        });
        for_items<BATCH>(BATCH, [&](int i) {
            row_values<ROWS> own, other;
            own.take(*(const vector *)(sums(i) + place));
            other.take(FINISH == LINEAR_GATE ? *(const vector *)(sums(i) + rows + place) : vector{});
            for_items<ROWS>(ROWS, [&](int r) {
                float value = terms.apply(r, own.of[r], token(i).scale);
                if (FINISH == LINEAR_GATE)
                    value = apply_gate(activation, value, second.apply(r, other.of[r], token(i).scale));
                value *= job.factor;
                results[i].of[r] = FINISH == LINEAR_ADD ? add_residual(value, residuals[i].of[r]) : value;
            });
        });
        for_items<BATCH>(BATCH,
                         [&](int i) { results[i].store_if(is_real(i), targets[i], job.products_type); });
    }
}

template <int TOKENS, int ROWS>
DEVICE void write_staged(const fused_job &job, const fused_share &mine, const float *staged) {
    if (ROWS > 1 && job.finish == LINEAR_GATE &&
        job.activation == ACTIVATION_SILU) // the commonest has a loop of its own
        write_rows<LINEAR_GATE, TOKENS, ROWS>(job, mine, staged, ACTIVATION_SILU);
    else if (job.finish == LINEAR_GATE)
        write_rows<LINEAR_GATE, TOKENS, ROWS>(job, mine, staged, job.activation);
    else if (job.finish == LINEAR_ADD)
        write_rows<LINEAR_ADD, TOKENS, ROWS>(job, mine, staged, job.activation);
    else if (job.products_type == TAMIS_F32)
        write_rows<LINEAR_STORE, TOKENS, ROWS>(job, mine, staged, job.activation);
    else
        write_rows<LINEAR_STORE, TOKENS, ROWS, uint16_t>(job, mine, staged, job.activation);
}

// Through shared memory, so that a short loop writes them in whole lines. Code that named every register
// would be run once, and so wait for each of its instructions to be fetched.
template <int TOKENS>
DEVICE void write_products(const fused_job &job, const fused_share &mine, const token_sums<TOKENS> &sums,
                           float *staged) {
    float *upper =
        staged + 2 * lane_span() * STAGED_STRIDE + warp_index() * HALF_TILE_ROWS + lane_index() / TILE_SPANS;
    float *lower = upper + job.warps * HALF_TILE_ROWS;
    const int place = mine.token_tile * TOKENS + threadIdx.x;
    const bool real = threadIdx.x < mine.tokens.tokens;
    const staged_token token = {job.scales && real ? __ldcg(job.scales + place) : 1,
                                job.groups.tiles && real ? job.groups.pairs[place]
                                                         : mine.split * job.tokens + place};
    await_multiplying_warps(job);
    UNROLL
    for (int i = 0; i < TOKENS / FRAGMENT_TOKENS * 4; i++)
        (i % 4 < 2 ? upper : lower)[(i / 4 * FRAGMENT_TOKENS + i % 2) * STAGED_STRIDE] = sums[i / 4][i % 4];
    if (threadIdx.x < TOKENS)
        *(staged_token *)(staged + threadIdx.x * STAGED_STRIDE + STAGED_SCALE) = token;
    await_multiplying_warps(job);
    if (job.by_fours)
        write_staged<TOKENS, 4>(job, mine, staged);
    else
        write_staged<TOKENS, 1>(job, mine, staged);
}
