// How a block's weights are cut up, and the order in which they are used.
//
// A *unit* is a tile of 16 rows by a chunk of columns: one chain of products, for one warp. A *patch* is a
// band of the block's tiles by a panel of chunks: as much as shared memory holds input and sums for. Units
// are numbered along each tile of a patch, and warps take them in turn, carrying on from one patch to the
// next.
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

DEVICE int tile_count(const struct skinny_plan &plan) {
    if (plan.form == SKINNY_TALL_EXPERTS && plan.tokens > 1)
        return 2 * routes_of(plan).own_groups;
    if (plan.heads.count && blockIdx.x >= plan.heads.count * plan.heads.blocks)
        return 0;
    return (plan.groups_each + (blockIdx.x < plan.longer_shares)) << (plan.finish == LINEAR_GATE);
}

DEVICE int chunk_count(const struct skinny_plan &plan) {
    return plan.form == SKINNY_WIDE_EXPERTS && plan.tokens > 1 ? routes_of(plan).chunks : plan.chunks;
}

DEVICE int own_head(const struct skinny_heads &heads) {
    return blockIdx.x - small_quotient(blockIdx.x, heads.count) * heads.count;
}

// Of the block's.
DEVICE skinny_tile tile_at(const struct skinny_plan &plan, int tile) {
    if (plan.finish == LINEAR_GATE) {
        const int group = blockIdx.x + (tile >> 1) * gridDim.x;
        const int used = plan.form == SKINNY_DENSE ? 0 : small_quotient(group, plan.experts.groups);
        return {tile & 1, group - used * plan.experts.groups, used};
    }
    if (const skinny_heads &heads = plan.heads; heads.count)
        return {0,
                own_head(heads) * heads.tiles + small_quotient(blockIdx.x, heads.count) + tile * heads.blocks,
                0};
    const int group = blockIdx.x + tile * gridDim.x;
    const int matrix = (group >= plan.matrices[1].first_group) + (group >= plan.matrices[2].first_group);
    return {matrix, group - plan.matrices[matrix].first_group, 0};
}

// Where a chunk of the wide matrix comes from. Other chunks are themselves.
struct chunk_origin {
    int used, chunk;

    __device__ __forceinline__ chunk_origin(const struct skinny_plan &plan, int of_step)
        : used(plan.form == SKINNY_WIDE_EXPERTS ? small_quotient(of_step, plan.experts.chunks) : 0),
          chunk(of_step - used * plan.experts.chunks) {}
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
                (int16_t)min(plan.columns - chunk * TILE_COLUMNS, TILE_COLUMNS)};
    }
};

struct skinny_patch {
    int first_tile, tiles; // none after the last patch
    int first_chunk, chunks;

    __device__ __forceinline__ explicit skinny_patch(const struct skinny_plan &plan) {
        move_to(plan, 0, 0);
    }

    __device__ __forceinline__ void move_to(const struct skinny_plan &plan, int tile, int chunk) {
        first_tile = tile, tiles = min(tile_count(plan) - tile, plan.band_tiles);
        first_chunk = chunk, chunks = min(chunk_count(plan) - chunk, plan.panel_chunks);
    }

    __device__ __forceinline__ bool ends_rows(const struct skinny_plan &plan) const {
        return first_chunk + chunks == chunk_count(plan);
    }

    __device__ __forceinline__ void advance(const struct skinny_plan &plan) {
        const bool ends = ends_rows(plan);
        move_to(plan, ends ? first_tile + tiles : first_tile, ends ? 0 : first_chunk + chunks);
    }

    __device__ __forceinline__ int first_unit(const struct skinny_plan &plan) const {
        return first_tile * chunk_count(plan) + first_chunk * tiles;
    }

    __device__ __forceinline__ int units() const {
        return tiles * chunks;
    }
};

// The block's units, numbered through all of its patches.
DEVICE int unit_count(const struct skinny_plan &plan) {
    return tile_count(plan) * chunk_count(plan);
}

// Whoever fetches weights has each lane find another unit, since this takes a tenth as long as multiplying
// one. For a lone token, only what follows `await_ids` depends on the routes.
template <typename Await>
DEVICE skinny_unit unit_at(const struct skinny_plan &plan, int number, Await await_ids) {
    const int all_chunks = chunk_count(plan);
    const int first_tile = small_quotient(number, plan.band_tiles * all_chunks) * plan.band_tiles;
    const int tiles = min(tile_count(plan) - first_tile, plan.band_tiles),
              in_band = number - first_tile * all_chunks;
    const int first_chunk = small_quotient(in_band, tiles * plan.panel_chunks) * plan.panel_chunks;
    const int chunks = min(all_chunks - first_chunk, plan.panel_chunks),
              in_patch = in_band - first_chunk * tiles;
    const int in_tiles = small_quotient(in_patch, chunks), in_panel = in_patch - in_tiles * chunks;
    const skinny_tile tile = tile_at(plan, first_tile + in_tiles);
    if (plan.form == SKINNY_DENSE)
        return {tile, first_chunk + in_panel, in_panel, 0};
    const chunk_origin origin(plan, first_chunk + in_panel);
    int used = tile.used + origin.used, expert_rows = plan.matrices[tile.matrix].expert_rows;
    asm volatile("" : "+r"(used), "+r"(expert_rows)); // or the compiler may find them after the wait
    await_ids();
    return {tile, origin.chunk, in_panel, routes_of(plan).ids[used] * expert_rows};
}

DEVICE skinny_unit unit_at(const struct skinny_plan &plan, int number) {
    return unit_at(plan, number, [] {});
}
