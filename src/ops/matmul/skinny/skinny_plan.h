// How a linear step with up to eight decoding rows is laid over a GPU. See skinny_step.cuh for the kernel
// that the terms here describe.
#pragma once

#include "ops/experts/experts.h"
#include "ops/matmul/gemm/gemm_kernels.h"

enum {
    SKINNY_MAX_TOKENS = 8,  // the width of the tensor cores' second operand
    SKINNY_MAX_WARPS = 16,  // leaves each thread 128 registers
    SKINNY_QUEUE_UNITS = 8, // that a warp of the kernel looks up together
    SKINNY_QUEUE_BYTES = SKINNY_QUEUE_UNITS * 32,
    SKINNY_TASK_PIECES = 4,   // that a warp loads at once as it rounds the input
    SKINNY_COPIED_PIECES = 6, // the same, where it is rounded already
    // A token's chunk in shared memory, in 16-byte words. With a spare word after each span, neither the
    // spans of two tokens nor their neighbouring words share a bank.
    SKINNY_SPAN_WORDS = TILE_SPAN_COLUMNS / 8 + 1,
    SKINNY_CHUNK_WORDS = TILE_SPANS * SKINNY_SPAN_WORDS,
    SKINNY_MAX_PAIRS = 128, // of a token and one of its experts
    SKINNY_ROUTES_BYTES = 4736,
};

// For `quotient`. With an inverse of 0, every quotient is 0.
struct divisor {
    int value;
    unsigned inverse;
};

struct skinny_matrix {
    const uint8_t *data;
    const float *bias, *scale;
    int rows, columns, row_stride, expert_rows;
    int first_group, first_output;
    int row_bytes, chunk_bytes,
        slot_bytes; // of a row: all of it, a chunk, and shared memory for a block format's
    tamis_type type;
    bool aligned; // as float_rows takes it
};

// The weights that the next step reads first. Each block asks L2 for an equal part.
struct upcoming_weights {
    const uint8_t *data;
    int bytes_each;
};

// See skinny_routes.cuh.
enum skinny_form { SKINNY_DENSE, SKINNY_TALL_EXPERTS, SKINNY_WIDE_EXPERTS };

struct skinny_experts {
    struct routing routing;
    const float *down_scale;
    struct divisor groups,
        chunks;        // that each gives the tall matrix, and the wide one; only that step divides
    bool mailed;       // the logits come as mail: see route_token
    int routes_offset; // in shared memory
};

// For a lone token, the down matrix of a dense part beside the experts can follow theirs in the wide matrix,
// as matrices[1]. Its input follows theirs too, and it has sums and outputs of its own.
struct skinny_dense_part {
    int first_chunk; // INT_MAX if there is none
    int split_chunks;
    float factor;
    float *output;
};

// A stack with a matrix for each head is taken as one tall matrix. Block b has tiles of only head b % count,
// and so needs only that head's input. Other steps count as having one head.
struct skinny_heads {
    struct divisor count;
    int tiles, input_stride; // of each
};

// A warp brings a *task* of neighbouring pieces to shared memory at a time: see skinny_input.cuh. With a
// norm, a task stays within a *run* of one chunk's pieces, which share its weights. Otherwise the panel is
// one run.
struct skinny_tasks {
    int count, pieces, run_pieces;
    struct divisor run_tasks;
};

// With experts, the numbers of groups and of chunks are the most that routing can give, and a token's rows of
// hidden values count as one.
struct skinny_plan {
    struct launch launch;
    struct skinny_matrix matrices[LINEAR_MAX_MATRICES];
    struct upcoming_weights upcoming;
    const float *input, *norm;
    float *output;
    // NULL, or the same rows as crossed halves, with no gaps. Only an input with no norm can have them.
    const uint16_t *input_halves;
    uint16_t *output_halves;
    int input_stride, output_stride;
    float norm_epsilon, factor;
    enum linear_finish finish;
    enum activation activation;
    enum skinny_form form;
    struct skinny_experts experts;
    struct skinny_dense_part dense_part;
    struct skinny_heads heads;
    int matrix_count, tokens, columns, chunks, split_chunks;
    unsigned tokens_inverse;

    // A group is one tile, or with a gate the same tile of both matrices. Of the step's blocks, block b owns
    // group b and every `group_stride`-th after it: `groups_each`, and one more for the first
    // `longer_shares`.
    int first_block, blocks;
    int group_stride, groups_each, longer_shares;
    int interleave; // a tile takes every (1 << interleave)th row, so that its rows start alike within a word
    int band_tiles, panel_chunks;
    struct skinny_tasks tasks;
    bool has_floats, has_biases_or_scales, weights_settled;
    int factors_offset; // 0, or where shared memory has a last factor for each token's outputs

    // In shared memory, after the rounded panel.
    int parts_offset, totals_offset, squares_offset, scales_offset, scratch_bytes;
    int slot_bytes; // for a unit of the widest block format
};

// For skinny_groups.cu. The step's `tokens` are the most in a panel, and its weights count as settled if the
// groups are too.
struct skinny_groups_plan {
    struct skinny_plan step;
    struct token_groups groups;
    int copies;       // pairs for each row of the input
    int row_tiles;    // of an expert
    int pairs_offset; // in shared memory: the pair of each of the panel's tokens
};

// Who runs the step.
struct skinny_blocks {
    int blocks, warps;
    int scratch_bytes; // of shared memory that it may take, beside the weights
};

// The scratch, for each token, with which a step of so many columns has one panel.
int64_t skinny_whole_scratch(int64_t columns);

// False if the step does not fit the scratch, or its input cannot be read in 16-byte words. It leaves the
// launch to the caller.
bool skinny_lay_out(const struct linear *step, int split_chunks, struct skinny_blocks blocks,
                    struct skinny_plan *plan);

// The same for the two steps of experts. It also leaves routes_offset to the caller.
bool skinny_lay_out_experts(const struct experts *step, struct skinny_blocks blocks,
                            struct skinny_plan plans[2]);

// The same for a product in which every token chooses every expert, in order, and has an input for each.
bool skinny_lay_out_heads(const struct expert_product *product, struct skinny_blocks blocks,
                          struct skinny_plan *plan);

// False, with nothing changed, if the two cannot be one step.
bool skinny_add_dense_part(struct skinny_plan *wide, const struct skinny_plan *dense,
                           struct skinny_blocks blocks);

// For two dense steps that need no wait between them. If the large one leaves blocks free without any having
// more to do, and the small one takes those no longer, each gets blocks of its own.
void skinny_run_side_by_side(struct skinny_plan *small, struct skinny_plan *large,
                             struct skinny_blocks blocks);

// Lets a step with no norm take its input from halves.
void skinny_take_halves(struct skinny_plan *plan, const uint16_t *halves, int warps);

// As kernels of their own. `next` is the linear step that follows, or NULL.
bool skinny_plan(const struct gpu_limits *gpu, const struct forced_variants *forced,
                 const struct linear *step, const struct linear *next, struct skinny_plan *plan);

bool skinny_plan_experts(const struct gpu_limits *gpu, const struct forced_variants *forced,
                         const struct experts *step, struct skinny_plan plans[2]);

// For a step that stores one matrix's product or gates, and groups with tiles of SKINNY_MAX_TOKENS. The rest
// is as in gemm_groups_gpu. False if it has float weights, or such a tile does not fit.
bool skinny_plan_groups(const struct gpu_limits *gpu, const struct forced_variants *forced,
                        const struct linear *step, const struct token_groups *groups, int copies,
                        struct skinny_groups_plan *plan);

C_LINKAGE int skinny_groups_launch(const struct skinny_groups_plan *plan, void *stream);
C_LINKAGE int skinny_launch(const struct skinny_plan *plan, void *stream);
