// Which kernels take a linear step with several tokens, and how they fit a card and a limit on scratch.
#pragma once

#include "base/context.h"
#include "ops/matmul/gemm/compact.h"
#include "ops/matmul/gemm/gemm_jobs.h"

struct gemm_plan {
    enum linear_variant variant; // for LINEAR_MATVEC nothing else is set
    int64_t chunk_tokens;        // that go through the kernels together
    int64_t column_tiles;
    int64_t rows;   // of all the matrices
    int warp_bytes; // of shared memory, for a tile of the widest block format; 0 if there is none
    int splits;     // of the columns, none of them empty
    bool direct;    // products go straight to the output; a fused kernel then finishes them too

    // For LINEAR_FUSED, LINEAR_WARPGROUPS and LINEAR_COMPACT, whose `warps` counts those of one split.
    int token_tile, warps, shared_bytes;
    int stages, slots, merged_tiles; // see fused_job

    // For LINEAR_BLAS.
    bool input_as_is;   // cuBLAS reads it where it lies
    int64_t slice_rows; // dequantized at a time
    size_t blas_bytes;

    // In the scratch.
    void *rounded, *rounded_for_floats, *halves, *blas_workspace;
    int8_t *exponents;
    float *scales, *products;
    size_t scratch_bytes;
};

struct gemm_limits {
    const struct gpu_limits *gpu;
    const struct forced_variants *forced;
    bool has_blas;
    size_t scratch_bytes;
};

// `scratch` may be NULL. Planning again with the plan's own scratch_bytes as the limit gives the same plan.
struct gemm_plan gemm_plan(const struct gemm_limits *limits, const struct linear *step, void *scratch);

// The plan for packed rows, whatever the step's strides. Its scratch serves any strides as their limit, and
// they use cuBLAS only if it does.
struct gemm_plan gemm_plan_for_shapes(const struct gemm_limits *limits, const struct linear *step);

// The most tokens in a tile, up to `wanted`, with which the kernels of the step's order fit the card.
int gemm_fitting_token_tile(const struct gpu_limits *gpu, const struct forced_variants *forced,
                            const struct linear *step, int wanted);

// For a step whose tokens go to experts, in such tiles. It has `pairs` rows of output.
struct gemm_plan gemm_plan_groups(const struct gpu_limits *gpu, const struct forced_variants *forced,
                                  const struct linear *step, const struct token_groups *groups, int64_t pairs,
                                  struct carver *scratch);

// The groups of rows that a fused kernel's blocks own.
int64_t fused_groups(const struct linear *step, const struct gemm_plan *plan);

// The type in which cuBLAS gets a matrix, and the input that meets it.
tamis_type blas_type(const struct gpu_limits *gpu, const struct linear *step, const struct matrix *matrix);

// The tiles of columns in each split of SUMS_DECODING. It depends on the matrices and the card, and never on
// the number of tokens.
int decoding_split_tiles(const struct gpu_limits *gpu, const struct forced_variants *forced,
                         const struct linear *step);

// Shared memory for a row of a tile; 0 for a float format.
int gemm_slot_bytes(tamis_type type);

// Of a launch of so many blocks for dense weights, those at the end that are each replaced by two with half
// the tokens, in a launch of their own.
int64_t tail_blocks(const struct gpu_limits *gpu, const struct forced_variants *forced,
                    const struct gemm_plan *plan, int64_t blocks);

static inline int merged_bytes(const struct gemm_plan *plan) {
    return plan->merged_tiles ? plan->token_tile * plan->warps * TILE_ROWS * (int)sizeof(float) : 0;
}

// Or a matrix has a scale.
static inline bool linear_is_biased(const struct linear *step) {
    bool biased = false;
    for (int m = 0; m < step->matrix_count; m++)
        biased |= step->matrices[m].bias || step->matrices[m].scale;
    return biased;
}

static inline bool gemm_float_rows_aligned(const struct matrix *matrix, int64_t columns) {
    return on_words(matrix->data, matrix->row_stride) && columns % 8 == 0;
}
