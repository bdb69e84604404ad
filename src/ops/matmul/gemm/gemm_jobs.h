// The kernels of a linear step with several tokens, and what each is given.
#pragma once

#include "ops/matmul/gemm/gemm_kernels.h"

enum {
    SLAB_WORDS = 8,      // of 16 bytes: 64 columns of a token, as warpgroups read them
    FUSED_MIN_WARPS = 4, // these copy the input
    FUSED_MAX_WARPS = 8, // leaves each thread nearly 255 registers
    MIN_TOKEN_TILE = 16,
    FUSED_MAX_TOKENS = 128,
    WARPGROUP_MAX_TOKENS = 256,
    DECODING_MAX_TOKENS = 128, // SUMS_DECODING takes a second set of sums
    FUSED_MAX_DECODING_TOKENS = 64,
    WARPGROUP_MAX_STAGES = 6,
    WARPGROUP_SIGNAL_BYTES = 192,
    COPYING_THREADS = FUSED_MAX_WARPS * TILE_ROWS, // beside the warps that multiply: one for each row
    TMA_ROWS = COPYING_THREADS / 2,                // the upper halves of a block's tiles, or the lower
    // A token's sums on their way out, then its scale and its output row. The stride spreads a fragment over
    // all banks.
    STAGED_SCALE = FUSED_MAX_WARPS * TILE_ROWS,
    STAGED_STRIDE = STAGED_SCALE + 4,

    EXPAND_WARPS = 4,
    EXPAND_WARP_BYTES = WARP_THREADS * (TILE_SPAN_COLUMNS * 2 + 16), // half a tile, as halves
    ROUND_THREADS = 512,
    FINISH_THREADS = 256,
    FINISH_ITEMS = 4, // a thread's at a time, to keep enough loads in flight
};

// The fused kernel's ring holds so many quarters of a tile of input. The widest tile has only two, so that it
// fits in 99 KB, and a quarter of it takes longer to multiply than to fetch.
#define FUSED_STAGES(tokens) ((tokens) < FUSED_MAX_TOKENS ? 4 : 2)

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

// Multiplies each token by the norm's weights, scales it by a power of two if its type's range needs that,
// and rounds it. The division by its RMS is left to its scale.
struct round_job {
    const void *input;
    int64_t input_stride; // elements
    const float *norm;
    float norm_epsilon;
    int64_t columns, column_tiles; // columns beyond the real ones become zeros
    tamis_type input_type, type;
    enum column_order order;
    bool aligned; // the input and the norm can be read in 16-byte words
    int token_tile;
    const int32_t *places; // [tokens][copies]: where each token goes, or NULL for its own place
    int copies;
    void *rounded;
    float *scales;     // [tokens]: what their products must be multiplied by
    int8_t *exponents; // [token tiles][column_tiles][token_tile] for SUMS_DECODING, and else NULL
};

// Writes the rows as F16 or BF16, with zeros up to a whole tile. A group is half a tile high.
struct expand_job {
    struct tiled_matrices weights;
    tamis_type type;
    void *halves;
};

// A block multiplies a group of rows with a tile of tokens, over one split of the columns.
struct fused_job {
    struct tiled_matrices weights;
    const void *rounded, *rounded_for_floats;
    const float *scales;     // NULL to leave them and the biases to the finish
    const int8_t *exponents; // as in round_job
    enum linear_finish finish;
    enum activation activation;
    float factor;
    struct token_groups groups; // without tiles, the tokens lie in order
    void *products;             // [splits][tokens][products_stride]
    int64_t products_stride;
    tamis_type products_type, bias_type;
    bool by_fours; // each matrix's products are whole, aligned fours
    int tokens, token_tile, token_tiles;
    int splits, split_tiles;
    int warps; // that multiply

    // For warpgroups.
    int stages, slots;  // places in the rings of input and of weights
    int signals_offset; // in shared memory
    int stagger;        // nanoseconds by which the second warpgroup starts after the first
    // For the launch that follows one with twice the tile of tokens, and finishes its work: the number of its
    // first block. Otherwise 0.
    int first_block;
    // If a block adds up several splits of SUMS_DECODING: the tiles of columns in each, and where in shared
    // memory it keeps their total. Otherwise 0.
    int merged_tiles, merged_offset;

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
C_LINKAGE int warpgroups_decoding_launch(const struct launch *launch, void *stream,
                                         const struct fused_job *job);
C_LINKAGE int finish_launch(const struct launch *launch, void *stream, const struct finish_job *job);
