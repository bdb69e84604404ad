// How the tensor cores' kernels cut weights and tokens into tiles.
//
// The order of columns is free if weights and input agree on it. So a lane takes 128 consecutive weights, as
// formats unpack them, and the input is stored to match: see enum column_order in gemm_jobs.h.
#pragma once

#include <stdbool.h>
#include <stdint.h>

#include "base/sizes.h"
#include "cuda/launch.h"
#include "cuda/tma.h"
#include "ops/matmul/linear.h"

enum {
    TILE_ROWS = 16, // a warp's, as the tensor cores take them
    TILE_SPANS = 4,
    TILE_SPAN_COLUMNS = 128,
    TILE_COLUMNS = TILE_SPANS * TILE_SPAN_COLUMNS,
};

// Shared memory for a row of a tile: the whole 16-byte words under it, wherever it starts. Blocks that are
// read four bytes at a time need an odd number of words, or rows would share banks.
#define TILE_SLOT_BYTES(tile_bytes, block_bytes)                                                             \
    ((block_bytes) % 16 ? (((tile_bytes) + 15 + 15) / 16 | 1) * 16 : (tile_bytes))

// A *pair* is one choice of one token. Pairs are sorted into tiles of tokens that each go to one expert, and
// a *place* counts the tokens of all tiles, the empty ones too.
struct expert_tile {
    int32_t expert;
    int32_t tokens;
};

struct token_groups {
    int32_t *tiles_used;
    struct expert_tile *tiles;
    int32_t *places; // [pairs]; -1 for a pair whose expert is out of range
    int32_t *pairs;  // [places]
    int tile_count;  // the most that can be used
    int token_tile;
};

// Rows of weights, cut into groups of whole tiles.
struct tiled_matrix {
    const uint8_t *data, *end;
    const float *bias, *scale;
    int64_t rows, row_stride;      // through a whole stack of experts
    int64_t own_rows, expert_rows; // of one of those: see struct matrix
    int64_t first_group, first_output;
    int row_bytes, tile_bytes, slot_bytes; // of a row: all of it, a tile of it, and shared memory for that
    tamis_type type;
    bool aligned; // for blocks, the matrix starts and ends on 16-byte words; for floats, every row does
};

struct tiled_matrices {
    struct tiled_matrix matrices[LINEAR_MAX_MATRICES];
    int count;
    int columns, column_tiles; // few, as a round of tokens fits in the scratch
    int64_t groups;
    int warp_bytes; // of shared memory, for a tile of the widest format
};
