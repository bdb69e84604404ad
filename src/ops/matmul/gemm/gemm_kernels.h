// The kernels of a linear step with several tokens, and what each is given.
//
// The order of columns is free if weights and input agree on it. So a lane takes 128 consecutive weights, as
// formats unpack them, and the input is stored to match: see enum column_order.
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
    SLAB_WORDS = 8,      // of 16 bytes: 64 columns of a token, as warpgroups read them
    FUSED_MIN_WARPS = 4, // these copy the input
    FUSED_MAX_WARPS = 8, // leaves each thread nearly 255 registers
    FUSED_MIN_TOKENS = 8,
    FUSED_MAX_TOKENS = 128,
    WARPGROUP_MIN_TOKENS = 16,
    WARPGROUP_MAX_TOKENS = 256,
    DECODING_MIN_TOKENS = 16,
    DECODING_MAX_TOKENS = 128, // SUMS_DECODING takes a second set of sums
    WARPGROUP_MAX_STAGES = 6,
    WARPGROUP_SIGNAL_BYTES = 192,
    COPYING_THREADS = FUSED_MAX_WARPS * TILE_ROWS, // beside the warps that multiply: one for each row
    TMA_ROWS = COPYING_THREADS / 2,                // the upper halves of a block's tiles, or the lower
    // A token's sums on their way out, then its scale and its output row. The stride spreads a fragment over
    // all banks.
    STAGED_SCALE = FUSED_MAX_WARPS * TILE_ROWS,
    STAGED_STRIDE = STAGED_SCALE + 4,

    EXPAND_WARPS = 4,
    ROUND_THREADS = 512,
    FINISH_THREADS = 256,
    FINISH_ITEMS = 4, // a thread's at a time, to keep enough loads in flight
};

// Shared memory for a row of a tile: the whole 16-byte words under it, wherever it starts. Blocks that are
// read four bytes at a time need an odd number of words, or rows would share banks.
#define TILE_SLOT_BYTES(tile_bytes, block_bytes)                                                             \
    ((block_bytes) % 16 ? (((tile_bytes) + 15 + 15) / 16 | 1) * 16 : (tile_bytes))

// A stage of the warpgroups' input: a tile's columns, or as many of them as make 32 KiB.
#define WARPGROUP_STAGE_BYTES(tokens) (((tokens) < 32 ? (tokens) : 32) * TILE_COLUMNS * 2)

enum column_order {
    ORDER_AS_IS,
    // For float weights on our kernels: each 32 columns of a tile of tokens lie together. Here and below,
    // each eight are crossed, as crossed_eight says.
    ORDER_CROSSED,
    // Within a tile come the first eight columns of each span, then the second eight of each, and so on.
    ORDER_BY_EIGHTS,
    // The same by pairs. Each slab of a tile of tokens lies together, permuted as describe_operand says.
    ORDER_BY_PAIRS,
};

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

// Norms each token, scales it by a power of two if its type's range needs that, and rounds it.
struct round_job {
    const float *input;
    int64_t input_stride;
    const float *norm;
    float norm_epsilon;
    int64_t columns, column_tiles; // columns beyond the real ones become zeros
    tamis_type type;
    enum column_order order;
    bool aligned; // the input and the norm can be read in 16-byte words
    int token_tile;
    const int32_t *places; // [tokens][copies]: where each token goes, or NULL for its own place
    int copies;
    void *rounded;
    float *scales;     // [tokens]: what their products must be multiplied by
    int8_t *exponents; // [token tiles][column_tiles][token_tile] for SUMS_DECODING, and else NULL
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

// Writes the rows as halves, ordered by eights. A group is one tile high.
struct expand_job {
    struct tiled_matrices weights;
    void *halves;
};

// A block multiplies a group of rows by a tile of tokens, over one split of the columns.
struct fused_job {
    struct tiled_matrices weights;
    const void *rounded, *rounded_for_floats;
    const float *scales;     // NULL to leave them and the biases to the finish
    const int8_t *exponents; // as in round_job
    enum linear_finish finish;
    enum activation activation;
    float factor;
    struct token_groups groups; // without tiles, the tokens lie in order
    float *products;            // [splits][tokens][products_stride]
    int64_t products_stride;
    int tokens, token_tile, token_tiles;
    int splits, split_tiles;
    int warps; // that multiply

    // For warpgroups.
    int stages, slots;  // places in the rings of input and of weights
    int signals_offset; // in shared memory
    int stagger;        // nanoseconds by which the second warpgroup starts after the first

    bool by_tma; // the weights are copied by these maps, and otherwise row by row
    struct tma_descriptor maps[LINEAR_MAX_MATRICES];
};

// Adds the splits in order, and applies the scales, the biases, and the gate or the residual.
struct finish_job {
    struct linear step;
    const float *products; // may be the output
    int64_t products_stride;
    const float *scales; // NULL if they have been applied
    int64_t outputs;
    int splits;
    bool biased;      // or a matrix has a scale
    bool only_scales; // so a token whose scale is 1 is finished already
};

C_LINKAGE int round_launch(const struct launch *launch, void *stream, const struct round_job *job);
C_LINKAGE int expand_launch(const struct launch *launch, void *stream, const struct expand_job *job);
C_LINKAGE int fused_launch(const struct launch *launch, void *stream, const struct fused_job *job);
C_LINKAGE int warpgroups_launch(const struct launch *launch, void *stream, const struct fused_job *job);
C_LINKAGE int fused_decoding_launch(const struct launch *launch, void *stream, const struct fused_job *job);
C_LINKAGE int warpgroups_decoding_launch(const struct launch *launch, void *stream,
                                         const struct fused_job *job);
C_LINKAGE int finish_launch(const struct launch *launch, void *stream, const struct finish_job *job);
