// What a warp of either fused kernel owns, and how its sums become outputs.
#pragma once

#include "ops/matmul/weight_tile.cuh"

constexpr int FRAGMENT_TOKENS = 8;

template <int TOKENS> using token_sums = float[TOKENS / FRAGMENT_TOKENS][4];

struct fused_share {
    tile_rows rows;
    int token_tile, split;
    int first_tile, end_tile; // of columns
};

// Blocks that share weights are neighbours, so L2 serves all but the first. With a gate, a tile's upper half
// is from the first matrix and its lower half the same rows of the second, so one lane holds both products.
DEVICE fused_share share_of(const fused_job &job) {
    const unsigned rest = blockIdx.x / job.token_tiles, group = rest / job.splits,
                   warps = blockDim.x / WARP_LANES;
    const int split = rest % job.splits, first_tile = split * job.split_tiles;
    const tiled_matrix *matrix = job.weights.matrices;
    const int64_t paired_row = ((int64_t)group * warps + warp_index()) * HALF_TILE_ROWS;
    return {job.finish == LINEAR_GATE ? tile_rows{{matrix, matrix + 1}, {paired_row, paired_row}}
                                      : rows_of_group(job.weights, group, warps, warp_index()),
            (int)(blockIdx.x % job.token_tiles), split, first_tile,
            min(first_tile + job.split_tiles, job.weights.column_tiles)};
}

template <int TOKENS>
DEVICE void write_products(const fused_job &job, const fused_share &mine, token_sums<TOKENS> &sums) {
    constexpr int LANE_TOKENS = TOKENS / FRAGMENT_TOKENS * 2;
    constexpr int BATCH = LANE_TOKENS < 16 ? LANE_TOKENS : 16; // whose loads go before any store
    const int first_token = mine.token_tile * TOKENS + 2 * lane_span();
    float *targets[LANE_ROWS], biases[LANE_ROWS];
    bool real[LANE_ROWS];
    for_items<LANE_ROWS>(LANE_ROWS, [&](int half) {
        const tiled_matrix &matrix = *mine.rows.matrices[half];
        const int64_t row = mine.rows.lane_row(half);
        biases[half] = job.scales && matrix.bias && row < matrix.rows ? matrix.bias[row] : 0;
        real[half] = row < matrix.rows && !(half && job.finish == LINEAR_GATE);
        targets[half] = job.products +
                        ((int64_t)mine.split * job.tokens + first_token) * job.products_stride +
                        matrix.first_output + row;
    });
    UNROLL
    for (int first = 0; first < LANE_TOKENS; first += BATCH) {
        const auto token_of = [&](int i) { return (first + i) / 2 * FRAGMENT_TOKENS + i % 2; };
        const auto exists = [&](int i) { return first_token + token_of(i) < job.tokens; };
        float scales[BATCH], residuals[BATCH][LANE_ROWS];
        for_items<BATCH>(BATCH, [&](int i) {
            scales[i] = job.scales && exists(i) ? job.scales[first_token + token_of(i)] : 1;
            for_items<LANE_ROWS>(LANE_ROWS, [&](int half) {
                const bool adds = job.finish == LINEAR_ADD && exists(i) && real[half];
                residuals[i][half] = adds ? targets[half][token_of(i) * job.products_stride] : 0;
            });
        });
        for_items<BATCH>(BATCH, [&](int i) {
            float values[LANE_ROWS];
            for_items<LANE_ROWS>(LANE_ROWS, [&](int half) {
                values[half] = fmaf(sums[(first + i) / 2][2 * half + i % 2], scales[i], biases[half]) +
                               residuals[i][half];
            });
            if (job.finish == LINEAR_GATE) // division's slow path would take longer than all the rest
                values[0] = __fdividef(values[0], 1 + __expf(fminf(-values[0], 80))) * values[1];
            for_items<LANE_ROWS>(LANE_ROWS, [&](int half) {
                if (exists(i) && real[half])
                    targets[half][token_of(i) * job.products_stride] = values[half];
            });
        });
    }
}
