// Tokens that are sorted by expert into tiles of up to eight, times those experts' block weights, in the
// arithmetic of gemm/decoding_order.cuh. It serves passes in which most experts have only a few tokens.
//
// An *item* is a tile of tokens by 16 rows of its expert, or with a gate of both matrices. One warp takes all
// of its chunks in order, and keeps the totals in registers. A block owns an equal run of the items, and so
// meets few tiles of tokens. It rounds as many of those as fit, a *panel*, into shared memory. Between panels
// its warps never wait for one another, and each copies its next unit while it multiplies the last.
#include "cuda/launch.cuh"
#include "ops/matmul/skinny/skinny_copy.cuh"
#include "ops/matmul/skinny/skinny_step.cuh"

struct item_source {
    const skinny_groups_plan &plan;
    uint8_t *slots;
    int item, end;      // of the unit to copy next, and of the block's
    int matrix, chunk;  // of that unit
    staged_unit staged; // the one on its way

    __device__ __forceinline__ void release() {
        const struct skinny_plan &step = plan.step;
        __syncwarp();
        if (item >= end)
            return;
        const int tile = small_quotient(item, plan.row_tiles);
        const unit_copy copy =
            copy_of(step, {{matrix, item - tile * plan.row_tiles, 0},
                           chunk,
                           0,
                           plan.groups.tiles[tile].expert * step.matrices[matrix].expert_rows});
        copy.start(slots);
        staged = copy.staged;
        if (++chunk < step.chunks)
            return;
        chunk = 0;
        matrix ^= step.finish == LINEAR_GATE;
        item += matrix ? 0 : blockDim.x / WARP_LANES;
    }

    __device__ __forceinline__ staged_unit take() const {
        await_own_copies<0>();
        __syncwarp();
        return staged;
    }
};

// In shared memory, each of its tokens has a row. A lane knows where the rows of one tile end.
struct token_panel {
    int first_tile, tiles;
    int lane_end;

    __device__ __forceinline__ token_panel(const skinny_groups_plan &plan, int first, int end)
        : first_tile(first) {
        const bool real = first + lane_index() < end;
        lane_end = warp_running_sum(real ? plan.groups.tiles[first + lane_index()].tokens : 0);
        tiles = __popc(__ballot_sync(ALL_LANES, real && lane_end <= plan.step.tokens));
    }

    __device__ __forceinline__ int first_row(int tile) const {
        const int end = __shfl_sync(ALL_LANES, lane_end, tile - 1);
        return tile ? end : 0;
    }
};

DEVICE void round_tokens(const skinny_groups_plan &plan, const token_panel &panel, uint8_t *scratch) {
    const struct skinny_plan &step = plan.step;
    const int pieces = panel.first_row(panel.tiles) * step.chunks;
#pragma unroll 1
    for (int piece = warp_index(); piece < pieces; piece += blockDim.x / WARP_LANES) {
        const int row = small_quotient(piece, step.chunks), chunk = piece - row * step.chunks;
        const int tile = __popc(__ballot_sync(ALL_LANES, panel.lane_end <= row));
        const int pair =
            plan.groups.pairs[(panel.first_tile + tile) * SKINNY_MAX_TOKENS + row - panel.first_row(tile)];
        input_chunk input, norm;
        norm.load(step.norm, chunk, step.norm ? step.columns : 0, true);
        input.load(step.input + (int64_t)small_quotient(pair, plan.copies) * step.input_stride, chunk,
                   step.columns, true);
        const rounded_chunk rounded = round_chunk(input, norm, step.norm);
        store_piece(step, chunk * step.tokens + row, rounded, scratch);
        if (lane_index() == 0)
            piece_squares(step, scratch)[piece] = rounded.squares;
        if (lane_index() == 0 && chunk == 0)
            ((int *)(scratch + plan.pairs_offset))[row] = pair;
    }
}

// The totals of the lane's upper and lower row for its two tokens, whose rows in the panel start at `row`.
DEVICE void multiply_item(const struct skinny_plan &step, int row, int tokens, item_source &source,
                          const uint8_t *scratch, float (&totals)[4]) {
    const int group = lane_index() / TILE_SPANS, token = 2 * lane_span();
    for_items<4>(4, [&](int i) { totals[i] = 0; });
#pragma unroll 1
    for (int chunk = 0; chunk < step.chunks; chunk++, row += step.tokens) {
        const staged_unit staged = source.take();
        const lane_input input = {shared_address(scratch) + (row + group) * SKINNY_CHUNK_WORDS * 16,
                                  group < tokens};
        float sums[4] = {};
        with_tile_format(staged.type, [&](auto format) {
            multiply_blocks<decltype(format)>(source, staged.type, source.slots + staged.offset,
                                              staged.columns, input, sums);
        });
        const float *scales = (const float *)(scratch + step.scales_offset) + row + token;
        for_items<4>(4, [&](int i) { totals[i] += token + i % 2 < tokens ? sums[i] * scales[i % 2] : 0; });
    }
}

DEVICE void run_item(const skinny_groups_plan &plan, const token_panel &panel, int item, item_source &source,
                     const uint8_t *scratch) {
    const struct skinny_plan &step = plan.step;
    const int tile = small_quotient(item, plan.row_tiles),
              first_row = panel.first_row(tile - panel.first_tile);
    const expert_tile tokens = plan.groups.tiles[tile];
    float gates[4], values[4] = {};
#pragma unroll 1
    for (int m = 0; m <= (step.finish == LINEAR_GATE); m++) {
        for_items<4>(4, [&](int i) { gates[i] = values[i]; });
        multiply_item(step, first_row, tokens.tokens, source, scratch, values);
    }
    const skinny_tile rows = {0, item - tile * plan.row_tiles, 0};
    for_items<2>(2, [&](int second) {
        const int token = 2 * lane_span() + second;
        if (token >= tokens.tokens)
            return;
        const float *squares =
            (const float *)(scratch + step.squares_offset) + (first_row + token) * step.chunks;
        const float scale =
            step.norm ? inverse_rms_of(squares, step.chunks, step.columns, step.norm_epsilon) : 1;
        float *output =
            step.output +
            (int64_t)((const int *)(scratch + plan.pairs_offset))[first_row + token] * step.output_stride;
        for_items<LANE_ROWS>(LANE_ROWS, [&](int half) {
            const int row = rows.row(step, lane_index() / TILE_SPANS + half * HALF_TILE_ROWS),
                      i = 2 * half + second;
            const auto finished = [&](const skinny_matrix &matrix, float total) {
                return fmaf(total, matrix.scale ? scale * matrix.scale[tokens.expert] : scale,
                            matrix.bias ? matrix.bias[tokens.expert * matrix.expert_rows + row] : 0);
            };
            if (row < step.matrices[0].rows)
                output[row] =
                    step.factor * (step.finish == LINEAR_GATE
                                       ? apply_gate(step.activation, finished(step.matrices[0], gates[i]),
                                                    finished(step.matrices[1], values[i]))
                                       : finished(step.matrices[0], values[i]));
        });
    });
}

static __global__ void __launch_bounds__(SKINNY_MAX_WARPS *WARP_LANES, 1)
    skinny_groups_kernel(const __grid_constant__ skinny_groups_plan plan) {
    extern __shared__ __align__(128) uint8_t shared[];
    if (!plan.step.weights_settled)
        await_previous_kernel();
    const unsigned items = __ldcg(plan.groups.tiles_used) * plan.row_tiles;
    const int first = items * blockIdx.x / gridDim.x, end = items * (blockIdx.x + 1) / gridDim.x;
    int item = first + warp_index();
    item_source source = {
        plan, shared + plan.step.scratch_bytes + warp_index() * plan.step.slot_bytes, item, end, 0, 0, {}};
    source.release();
    await_previous_kernel();
    const int end_tile = first < end ? small_quotient(end - 1, plan.row_tiles) + 1 : 0;
#pragma unroll 1
    for (int tile = small_quotient(first, plan.row_tiles); tile < end_tile;) {
        const token_panel panel(plan, tile, end_tile);
        round_tokens(plan, panel, shared);
        __syncthreads();
        tile += panel.tiles;
#pragma unroll 1
        for (; item < min(end, tile * plan.row_tiles); item += blockDim.x / WARP_LANES)
            run_item(plan, panel, item, source, shared);
        if (tile < end_tile)
            __syncthreads();
    }
}

int skinny_groups_launch(const struct skinny_groups_plan *plan, void *stream) {
    return launch_kernel(skinny_groups_kernel, &plan->step.launch, stream, *plan);
}
