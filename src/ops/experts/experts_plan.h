// How many tokens are sorted by expert, and how that and their products fit the scratch.
#pragma once

#include "ops/experts/experts_kernels.h"
#include "ops/matmul/gemm/gemm_plan.h"
#include "ops/matmul/skinny/skinny_plan.h"

// For up to so many tokens, which go through the kernels together.
struct experts_plan {
    int32_t *ids;
    float *weights;
    struct token_groups groups;
    bool skinny;                        // the tiles are for skinny_groups.cu, which needs no more scratch
    struct gemm_plan gate_and_up, down; // otherwise; a lone product has only the first
    float *products;                    // of the second, before they are combined
    size_t scratch_bytes;
};

// The most tokens to plan for at once. Fewer never need more scratch than these do without `may_be_skinny`.
int64_t experts_chunk_tokens(const tamis_context *context, const struct linear *first, int chosen);

// `scratch` may be NULL.
struct experts_plan experts_plan(const tamis_context *context, const struct experts *step, bool may_be_skinny,
                                 void *scratch);
struct experts_plan expert_product_plan(const tamis_context *context, const struct expert_product *product,
                                        bool may_be_skinny, void *scratch);

// The second step as a plain product of each pair, which leaves its biases and scales to the combining.
struct linear experts_down_by_pairs(const struct experts *step, float *products);
