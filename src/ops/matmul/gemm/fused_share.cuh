// What a warp of either fused kernel owns, and how its sums become outputs.
#pragma once

#include "ops/matmul/gemm/decoding_order.cuh"

constexpr int FRAGMENT_TOKENS = 8;

template <int TOKENS> using token_sums = float[TOKENS / FRAGMENT_TOKENS][4];

struct fused_share {
    tile_rows rows;
    expert_tile tokens; // dense weights are expert 0
    int token_tile, split;
    int first_tile, end_tile; // of columns
};

// The launch has blocks for the worst routing.
DEVICE bool is_spare_block(const fused_job &job) {
    return job.groups.tiles && blockIdx.x >= *job.groups.tiles_used * (unsigned)job.weights.groups;
}

// Blocks that share weights are neighbours, so L2 serves all but the first. An expert has few tiles of
// tokens, so there the neighbours share the input instead. With a gate, a tile's upper half is from the first
// matrix and its lower half the same rows of the second, so one block holds both products.
DEVICE fused_share share_of(const fused_job &job, int warp) {
    const unsigned groups = (unsigned)job.weights.groups, rest = blockIdx.x / job.token_tiles;
    const unsigned group = job.groups.tiles ? blockIdx.x % groups : rest / job.splits;
    const int token_tile = job.groups.tiles ? blockIdx.x / groups : blockIdx.x % job.token_tiles;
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

    __device__ __forceinline__ void move_to(token_sums<TOKENS> &sums) const {
        UNROLL
        for (int i = 0; i < TOKENS / FRAGMENT_TOKENS * 4; i++)
            sums[i / 4][i % 4] = totals[i / 4][i % 4];
    }
};

DEVICE void await_multiplying_warps(const fused_job &job) {
    asm volatile("bar.sync 1, %0;" ::"r"(job.warps * WARP_LANES) : "memory");
}

// What a row's products are multiplied by, beside their token's scale, and what is added.
struct row_terms {
    float scale, bias;

    __device__ __forceinline__ row_terms(const fused_job &job, const tiled_matrix &matrix, int expert,
                                         int64_t row)
        : scale(job.scales && matrix.scale ? matrix.scale[expert] : 1),
          bias(job.scales && matrix.bias ? matrix.bias[expert * matrix.expert_rows + row] : 0) {}

    __device__ __forceinline__ float apply(float product, float token_scale) const {
        return fmaf(product, token_scale * scale, bias);
    }
};

struct alignas(8) staged_token {
    float scale;
    int output_row;
};

// A thread keeps to one row, and takes every second token; with a gate, every fourth.
template <linear_finish FINISH, int TOKENS>
DEVICE void write_row(const fused_job &job, const fused_share &mine, const float *staged,
                      enum activation activation) {
    constexpr int WARP_ROWS = FINISH == LINEAR_GATE ? HALF_TILE_ROWS : TILE_ROWS,
                  STEP = WARP_LANES / WARP_ROWS;
    constexpr int MOST = FINISH == LINEAR_ADD ? 32 : 8; // whose loads go before any store
    constexpr int BATCH = TOKENS / STEP < MOST ? TOKENS / STEP : MOST;
    const unsigned rows = job.warps * WARP_ROWS, place = threadIdx.x % rows;
    const tiled_matrix &matrix = *mine.rows.matrices[0];
    const int64_t row =
        mine.rows.first[0] - mine.tokens.expert * matrix.expert_rows - warp_index() * HALF_TILE_ROWS + place;
    if (row >= matrix.own_rows)
        return;
    const row_terms terms(job, matrix, mine.tokens.expert, row);
    const row_terms second =
        FINISH == LINEAR_GATE ? row_terms(job, *mine.rows.matrices[1], mine.tokens.expert, row) : terms;
    const int tokens = mine.tokens.tokens;
    float *products = job.products + matrix.first_output + row;
#pragma unroll 1
    for (int first = threadIdx.x / rows; first < tokens; first += BATCH * STEP) {
        const auto sums = [&](int i) { return staged + (first + i * STEP) * STAGED_STRIDE; };
        const auto token = [&](int i) { return *(const staged_token *)(sums(i) + STAGED_SCALE); };
        const auto target = [&](int i) { // tokens that are added lie in order
            return FINISH == LINEAR_ADD
                       ? products + token(0).output_row * job.products_stride + i * STEP * job.products_stride
                       : products + token(i).output_row * job.products_stride;
        };
        float values[BATCH], *targets[BATCH];
        for_items<BATCH>(BATCH, [&](int i) {
            targets[i] = target(i);
            values[i] = terms.apply(sums(i)[place], token(i).scale);
            if (FINISH == LINEAR_GATE)
                values[i] =
                    apply_gate(activation, values[i], second.apply(sums(i)[rows + place], token(i).scale));
            values[i] *= job.factor;
            if (FINISH == LINEAR_ADD && i * STEP < tokens - first)
                values[i] = add_residual(values[i], __ldcg(targets[i]));
        });
        for_items<BATCH>(BATCH, [&](int i) {
            if (i * STEP < tokens - first)
                *targets[i] = values[i];
        });
    }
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
    if (job.finish == LINEAR_GATE && job.activation == ACTIVATION_SILU) // the commonest has a loop of its own
        write_row<LINEAR_GATE, TOKENS>(job, mine, staged, ACTIVATION_SILU);
    else if (job.finish == LINEAR_GATE)
        write_row<LINEAR_GATE, TOKENS>(job, mine, staged, job.activation);
    else if (job.finish == LINEAR_ADD)
        write_row<LINEAR_ADD, TOKENS>(job, mine, staged, job.activation);
    else
        write_row<LINEAR_STORE, TOKENS>(job, mine, staged, job.activation);
}
