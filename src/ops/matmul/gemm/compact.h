// The kernel that does a small public product in one launch, with no scratch. See compact.cu.
#pragma once

#include "ops/matmul/gemm/gemm_kernels.h"

enum {
    COMPACT_WARPS = 16,
    COMPACT_MIN_TOKENS = 8,
    COMPACT_MAX_TOKENS = 32,
    // Of 16 bytes, for a tile of a token. With a spare word after each span, lanes share no bank.
    COMPACT_TILE_WORDS = TILE_COLUMNS / 8 + TILE_SPANS,
    COMPACT_SUMS_STRIDE = TILE_ROWS + 4, // the same for a warp's sums
};

// The grid has groups of rows along x, and tiles of tokens along y.
struct compact_job {
    struct tiled_matrices weights; // one matrix; a warp's bytes also hold its sums
    const void *input;
    void *output;
    int64_t input_stride, output_stride; // elements
    tamis_type input_type, output_type, bias_type;
    bool aligned; // the input can be read in 16-byte words
    int tokens, token_tile;
    int row_tiles, splits; // of a block, which has a warp for each split of each tile
};

C_LINKAGE int compact_launch(const struct launch *launch, void *stream, const struct compact_job *job);
