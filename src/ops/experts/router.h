// A router with F32 weights, for a GPU's decoding rows. See router_step.cuh.
#pragma once

#include "ops/matmul/gemm/gemm_kernels.h"

enum {
    ROUTER_BLOCK_EXPERTS = 4, // in its own kernel
    ROUTER_MAX_BLOCK_TOKENS = 8,
    ROUTER_MAX_WARPS = 8,
    ROUTER_MAX_CHUNKS = 64,
};

struct router {
    const float *weights, *bias, *norm, *input;
    float *logits; // [tokens][experts]
    int experts, tokens, columns, chunks;
    int row_stride, input_stride; // floats
    float norm_epsilon, factor;
};

// False if the step is not such a router's, and so must run as other linear steps do.
static inline bool router_of(const struct linear *step, struct router *router) {
    const struct matrix *matrix = &step->matrices[0];
    *router = (struct router){(const float *)matrix->data,
                              matrix->bias,
                              step->norm,
                              step->input,
                              step->output,
                              (int)matrix->rows,
                              (int)step->tokens,
                              (int)step->columns,
                              (int)divide_up(step->columns, TILE_COLUMNS),
                              (int)(matrix->row_stride / 4),
                              (int)step->input_stride,
                              step->norm_epsilon,
                              linear_factor(step)};
    return matrix->type == TAMIS_F32 && !matrix->scale && on_words(matrix->data, matrix->row_stride) &&
           linear_input_is_aligned(step) && router->chunks <= ROUTER_MAX_CHUNKS;
}

// Of shared memory, for a block with so many experts and tokens.
static inline int router_scratch_bytes(const struct router *router, int experts, int tokens) {
    return (experts + 1) * tokens * router->chunks * (int)sizeof(float);
}

C_LINKAGE int router_launch(const struct launch *launch, void *stream, const struct router *router,
                            int block_tokens);
