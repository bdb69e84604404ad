// The kernels of a linear step with several tokens, and what each is given.
//
// The order of columns is free if weights and input agree on it. So a lane takes 128 consecutive weights, as
// formats unpack them, and the input is stored to match: within a tile of 512 columns come the first eight of
// each of the four spans, then the second eight of each, and so on. That order is called interleaved.
#pragma once

#include <stdbool.h>
#include <stdint.h>

#include "base/sizes.h"
#include "cuda/launch.h"
#include "ops/matmul/linear.h"

enum {
    TILE_ROWS = 16, // a warp's, as the tensor cores take them
    TILE_SPANS = 4,
    TILE_SPAN_COLUMNS = 128,
    TILE_COLUMNS = TILE_SPANS * TILE_SPAN_COLUMNS,
    MIN_TOKEN_TILE = 8,
    MAX_TOKEN_TILE = 128,
    FUSED_MIN_WARPS = 4, // these copy the input
    FUSED_MAX_WARPS = 8, // leaves each thread 255 registers
    EXPAND_WARPS = 4,
    ROUND_THREADS = 512,
    FINISH_THREADS = 256,
    FINISH_ITEMS = 4, // a thread's at a time, to keep enough loads in flight
};

// Shared memory for a row of a tile: the whole 16-byte words under it, wherever it starts.
#define TILE_SLOT_BYTES(block_weights, block_bytes)                                                          \
    ((TILE_COLUMNS / (block_weights) * (block_bytes) + ((block_bytes) % 16 ? 14 + 15 : 0)) / 16 * 16)

// Norms each token, scales it by a power of two if its type's range needs that, and rounds it.
struct round_job {
    const float *input;
    int64_t input_stride;
    const float *norm;
    float norm_epsilon;
    int64_t columns, column_tiles; // columns beyond the real ones become zeros
    tamis_type type;
    bool interleaved;
    bool aligned;   // the input and the norm can be read in 16-byte words
    int token_tile; // if interleaved, each 32 columns of this many tokens lie together
    void *rounded;
    float *scales; // [tokens]: what their products must be multiplied by
};

// Rows of a block format, cut into groups of whole tiles.
struct tiled_matrix {
    const uint8_t *data, *end;
    int64_t rows, row_stride;
    int64_t first_group, first_output;
    int row_bytes;
    tamis_type type;
    bool aligned; // it starts and ends on 16-byte words
};

struct tiled_matrices {
    struct tiled_matrix matrices[LINEAR_MAX_MATRICES];
    int count;
    int columns, column_tiles; // few, as a round of tokens fits in the scratch
    int64_t groups;
    int warp_bytes; // of shared memory, for a tile of the widest format
};

// Writes the rows as interleaved halves. A group is one tile high.
struct expand_job {
    struct tiled_matrices weights;
    void *halves;
};

// A block multiplies a group of rows by a tile of tokens, over one split of the columns.
struct fused_job {
    struct tiled_matrices weights;
    const void *rounded;
    const float *scales; // NULL to leave them to the finish
    float *products;     // [splits][tokens][products_stride]
    int64_t products_stride;
    int tokens, token_tile, token_tiles;
    int splits, split_tiles;
    int prefetched_tiles;
};

// Adds the splits in order, and applies the scales, the biases, and the gate or the residual.
struct finish_job {
    struct linear step;
    const float *products; // may be the output
    int64_t products_stride;
    const float *scales;
    int64_t outputs;
    int splits;
    bool biased;
    bool only_scales; // so a token whose scale is 1 is finished already
};

C_LINKAGE int round_launch(const struct launch *launch, void *stream, const struct round_job *job);
C_LINKAGE int expand_launch(const struct launch *launch, void *stream, const struct expand_job *job);
C_LINKAGE int fused_launch(const struct launch *launch, void *stream, const struct fused_job *job);
C_LINKAGE int finish_launch(const struct launch *launch, void *stream, const struct finish_job *job);
