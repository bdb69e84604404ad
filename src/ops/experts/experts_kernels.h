// The kernels around the products of many tokens with their experts, and what each is given. See
// gemm/gemm_kernels.h for pairs, tiles and places.
#pragma once

#include "ops/experts/experts.h"
#include "ops/matmul/gemm/gemm_kernels.h"

enum {
    GROUP_THREADS = MAX_EXPERTS, // one for each
    ROUTE_THREADS = 256,
    CLEAR_THREADS = 128,
    COMBINE_THREADS = 256,
    COMBINE_ITEMS = 2,
};

struct choice {
    int32_t id;
    float weight;
};

// Routes the tokens, unless their ids are given, and sorts their pairs into tiles.
struct group_job {
    struct routing routing;
    int tokens;
    bool routes;  // and so writes the next two
    int32_t *ids; // [tokens][chosen], with so many more between tokens
    int64_t ids_gap;
    float *weights;                 // [tokens][chosen]
    const struct segment *segments; // as in struct experts
    struct token_groups groups;
};

// Adds each token's products with their weights, and finishes the sum.
struct combine_job {
    struct linear down;
    const int32_t *ids; // [tokens][chosen]; -1 for padding
    const float *weights;
    const float *products; // [tokens][chosen][rows]
    int chosen;
};

// Zeros the output of each pair that has no place, or with no `places` of all.
struct clear_job {
    const int32_t *places;
    float *output;
    int64_t outputs, output_stride, pairs;
};

C_LINKAGE int route_launch(const struct launch *launch, void *stream, const struct group_job *job);
C_LINKAGE int group_launch(const struct launch *launch, void *stream, const struct group_job *job);
C_LINKAGE int combine_launch(const struct launch *launch, void *stream, const struct combine_job *job);
C_LINKAGE int clear_pairs_launch(const struct launch *launch, void *stream, const struct clear_job *job);
