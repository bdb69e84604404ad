// How a block's weights are cut up, and the order in which they are used.
//
// A *unit* is a tile of 16 rows by a chunk of columns: one chain of products, for one warp. A *patch* is a
// band of the block's tiles by a panel of chunks: as much as shared memory holds input and sums for. Units
// are numbered along each tile of a patch, and warps take them in turn, carrying on from one patch to the
// next.
//
// A step's code runs once, so a branch usually misses the instruction cache and costs a hundred cycles. Every
// form of step therefore finds its places by the same arithmetic.
#pragma once

#include "ops/matmul/gemm/decoding_order.cuh"
#include "ops/matmul/skinny/skinny_routes.cuh"

struct skinny_tile {
    int matrix;
    int index; // in that matrix
    int used;  // its expert, in the tall matrix

    // It may lie past the matrix's end.
    __device__ __forceinline__ int row(const struct skinny_plan &plan, int in_tile) const {
        const int phase = index & ((1 << plan.interleave) - 1);
        return (index - phase) * TILE_ROWS + phase + (in_tile << plan.interleave);
    }
};

// Where the product of dividend and divisor is below 2^31.
DEVICE int quotient(int dividend, unsigned inverse) {
    return (int)__umulhi(2 * dividend, inverse);
}

// The block's part of a step.
struct skinny_share {
    int tiles, chunks;
    int first_group;
    int input_start; // in a token's row

    __device__ __forceinline__ explicit skinny_share(const struct skinny_plan &plan) : chunks(plan.chunks) {
        const unsigned block = blockIdx.x - plan.first_block;
        const int turn = quotient(block, plan.heads.count.inverse),
                  head = block - turn * plan.heads.count.value;
        int groups = plan.groups_each + (block < plan.longer_shares);
        if (plan.tokens > 1 & plan.form == SKINNY_TALL_EXPERTS)
            groups = routes_of(plan).own_groups;
        if (plan.tokens > 1 & plan.form == SKINNY_WIDE_EXPERTS)
            chunks = routes_of(plan).chunks;
        tiles = groups * (block < plan.blocks) << (plan.finish == LINEAR_GATE);
        first_group = head * plan.heads.tiles + turn;
        input_start = head * plan.heads.input_stride;
    }

    // They are numbered through all of its patches.
    __device__ __forceinline__ int units() const {
        return tiles * chunks;
    }
};

// Of the block's.
DEVICE skinny_tile tile_at(const struct skinny_plan &plan, const skinny_share &share, int tile) {
    const bool gates = plan.finish == LINEAR_GATE;
    const int in_stack = share.first_group + (tile >> gates) * plan.group_stride;
    const int used = quotient(in_stack, plan.experts.groups.inverse),
              group = in_stack - used * plan.experts.groups.value;
    const int second = plan.matrices[1].first_group, third = plan.matrices[2].first_group;
    const int matrix = (group >= second) + (group >= third);
    return {gates ? tile & 1 : matrix, group - (matrix == 2 ? third : matrix == 1 ? second : 0), used};
}

// Where a chunk of the wide matrix comes from. Other chunks are themselves.
struct chunk_origin {
    int used, chunk;
    bool dense; // that part counts as one more expert

    __device__ __forceinline__ chunk_origin(const struct skinny_plan &plan, int of_step)
        : used(quotient(min(of_step, plan.dense_part.first_chunk), plan.experts.chunks.inverse)),
          chunk(of_step - used * plan.experts.chunks.value), dense(of_step >= plan.dense_part.first_chunk) {}
};

// All that a warp needs to know of a unit of block weights, once those are in shared memory.
struct alignas(8) staged_unit {
    unsigned offset; // of the first row's first block; the other rows start alike in their slots
    uint8_t chunk;   // in the panel
    uint8_t type;
    int16_t columns; // that are real
};

struct skinny_unit {
    skinny_tile tile;
    int chunk, chunk_in_panel;
    int stack_row; // where its expert starts

    // Rows past the matrix's end repeat its last.
    __device__ __forceinline__ const uint8_t *row_start(const struct skinny_plan &plan, int in_tile) const {
        const skinny_matrix &matrix = plan.matrices[tile.matrix];
        return matrix.data +
               (int64_t)(stack_row + min(tile.row(plan, in_tile), matrix.rows - 1)) * matrix.row_stride;
    }

    __device__ __forceinline__ staged_unit staged(const struct skinny_plan &plan, unsigned offset) const {
        return {offset, (uint8_t)chunk_in_panel, (uint8_t)plan.matrices[tile.matrix].type,
                (int16_t)min(plan.matrices[tile.matrix].columns - chunk * TILE_COLUMNS, TILE_COLUMNS)};
    }
};

struct skinny_patch {
    int first_tile, tiles;
    int first_chunk, chunks;

    __device__ __forceinline__ skinny_patch(const struct skinny_plan &plan, const skinny_share &share,
                                            int tile, int chunk)
        : first_tile(tile), tiles(min(share.tiles - tile, plan.band_tiles)), first_chunk(chunk),
          chunks(min(share.chunks - chunk, plan.panel_chunks)) {}

    __device__ __forceinline__ bool ends_rows(const skinny_share &share) const {
        return first_chunk + chunks == share.chunks;
    }

    __device__ __forceinline__ bool is_last(const skinny_share &share) const {
        return ends_rows(share) & first_tile + tiles == share.tiles;
    }

    __device__ __forceinline__ skinny_patch next(const struct skinny_plan &plan,
                                                 const skinny_share &share) const {
        const bool ends = ends_rows(share);
        return {plan, share, ends ? first_tile + tiles : first_tile, ends ? 0 : first_chunk + chunks};
    }

    __device__ __forceinline__ int first_unit(const skinny_share &share) const {
        return first_tile * share.chunks + first_chunk * tiles;
    }

    __device__ __forceinline__ int units() const {
        return tiles * chunks;
    }
};

// Whoever fetches weights has each lane find another unit, since this takes a tenth as long as multiplying
// one. For a lone token, only what follows `await_ids` depends on the routes.
template <typename Await>
DEVICE skinny_unit unit_at(const struct skinny_plan &plan, const skinny_share &share, int number,
                           Await await_ids) {
    const int all_chunks = share.chunks;
    const int first_tile = small_quotient(number, plan.band_tiles * all_chunks) * plan.band_tiles;
    const int tiles = min(share.tiles - first_tile, plan.band_tiles),
              in_band = number - first_tile * all_chunks;
    const int first_chunk = small_quotient(in_band, tiles * plan.panel_chunks) * plan.panel_chunks;
    const int chunks = min(all_chunks - first_chunk, plan.panel_chunks),
              in_patch = in_band - first_chunk * tiles;
    const int in_tiles = small_quotient(in_patch, chunks), in_panel = in_patch - in_tiles * chunks;
    skinny_tile tile = tile_at(plan, share, first_tile + in_tiles);
    if (plan.form == SKINNY_DENSE)
        return {tile, first_chunk + in_panel, in_panel, 0};
    const chunk_origin origin(plan, first_chunk + in_panel);
    tile.matrix += origin.dense;
    int used = tile.used + origin.used, expert_rows = plan.matrices[tile.matrix].expert_rows;
    asm volatile("" : "+r"(used), "+r"(expert_rows)); // or the compiler may find them after the wait
    await_ids();
    return {tile, origin.chunk, in_panel, routes_of(plan).ids[used] * expert_rows};
}

DEVICE skinny_unit unit_at(const struct skinny_plan &plan, const skinny_share &share, int number) {
    return unit_at(plan, share, number, [] {});
}
