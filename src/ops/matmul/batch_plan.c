#include "ops/matmul/batch_plan.h"

#include "format/types.h"
#include <stdlib.h>
#define TUNE(name, value) (getenv(name) ? atoi(getenv(name)) : (value))

enum {
    MAX_FUSED_TOKENS = 256, // measured on an H100: beyond, cuBLAS's speed repays dequantizing
    MAX_SPLITS = 16,
    MAX_ROUND_TOKENS = 4096, // cuBLAS gains nothing from more
    MAX_HELD_TOKENS = 2048,  // the same, nearly, for a round whose products need scratch
    MAX_SLICE_BYTES = 128 << 20,
    MAX_BLAS_BYTES = 16 << 20,
    MAX_SCRATCH_BYTES = 1 << 30,
    // With less than these, the fused kernel is quicker.
    MIN_BLAS_TOKENS = 512,
    MIN_SLICE_ROWS = 1024,
    MIN_BLAS_BYTES = 1 << 20,
    // Forced launches are this small, and no multiple of a tile.
    SMALL_ROUND_TOKENS = 40,
    SMALL_SLICE_ROWS = 24,
};

static bool is_block(tamis_type type) {
    return type_is_quantized(type_find(type));
}

static bool any_matrix(const struct linear *step, bool (*test)(tamis_type type)) {
    for (int m = 0; m < step->matrix_count; m++)
        if (test(step->matrices[m].type))
            return true;
    return false;
}

static bool is_float(tamis_type type) {
    return !is_block(type);
}

static bool is_f32(tamis_type type) {
    return type == TAMIS_F32;
}

int64_t batch_groups(const struct linear *step, int group_rows) {
    int64_t groups = 0;
    for (int m = 0; m < step->matrix_count; m++)
        groups += divide_up(step->matrices[m].rows, group_rows);
    return groups;
}

static struct batch_plan begin(const struct batch_limits *limits, const struct linear *step,
                               enum linear_variant variant) {
    const int64_t most = limits->forced->small_launches ? SMALL_ROUND_TOKENS
                         : step->finish == LINEAR_STORE ? MAX_ROUND_TOKENS
                                                        : TUNE("HELD", MAX_HELD_TOKENS);
    struct batch_plan plan = {.variant = variant,
                              .round_tokens = divide_up(step->tokens, divide_up(step->tokens, most)),
                              .column_tiles = divide_up(step->columns, TILE_COLUMNS),
                              .rows = batch_groups(step, 1),
                              .splits = 1,
                              .token_tile = 1};
    for (int m = 0; m < step->matrix_count; m++) {
        const struct type_info *type = type_find(step->matrices[m].type);
        if (type_is_quantized(type))
            plan.warp_bytes =
                (int)larger(plan.warp_bytes,
                            (int64_t)TILE_ROWS * TILE_SLOT_BYTES(type->block_weights, type->block_bytes));
    }
    return plan;
}

static size_t row_halves_bytes(const struct batch_plan *plan) {
    return (size_t)plan->column_tiles * TILE_COLUMNS * sizeof(uint16_t);
}

static bool lay_out(const struct batch_limits *limits, const struct linear *step, void *scratch,
                    struct batch_plan *plan) {
    struct carver carver = {.base = scratch};
    plan->direct = step->finish == LINEAR_STORE && plan->splits == 1;
    plan->rounded = carve(&carver, round_up(plan->round_tokens, plan->token_tile),
                          row_halves_bytes(plan) * (any_matrix(step, is_f32) ? 2 : 1));
    plan->scales = carve(&carver, plan->round_tokens, sizeof(float));
    plan->products = carve(&carver, plan->direct ? 0 : plan->rows,
                           (size_t)(plan->splits * plan->round_tokens) * sizeof(float));
    plan->halves = carve(&carver, plan->slice_rows, row_halves_bytes(plan));
    plan->blas_workspace = carve(&carver, 1, plan->blas_bytes);
    plan->scratch_bytes = carver.used;
    return carver.used <= limits->scratch_bytes && carver.used <= MAX_SCRATCH_BYTES;
}

// Roughly, in the time that one more warp adds to a block's pass over a tile.
static double fused_cost(const struct gpu_limits *gpu, const struct linear *step,
                         const struct batch_plan *plan, int warps, int splits) {
    enum { BLOCK_COST = 4, FINISH_COST = 16, TOKENS_FOR_UNIT_COST = 80 };
    const int64_t token_tiles = divide_up(plan->round_tokens, plan->token_tile);
    const int64_t blocks = batch_groups(step, warps * TILE_ROWS) * token_tiles * splits;
    const int64_t passes = divide_up(plan->column_tiles, splits) + 1; // one more to fill the pipeline
    const double product = (double)(divide_up(blocks, gpu->multiprocessors) * passes * (warps + BLOCK_COST));
    if (splits == 1 && step->finish == LINEAR_STORE)
        return product;
    const double sums = (double)plan->rows / TILE_ROWS * (double)(plan->round_tokens * splits);
    return product + FINISH_COST + sums / TOKENS_FOR_UNIT_COST / gpu->multiprocessors;
}

static void shape_fused_blocks(const struct batch_limits *limits, const struct linear *step, int max_splits,
                               struct batch_plan *plan) {

    const int token_bytes = TILE_COLUMNS * sizeof(uint16_t), room = limits->gpu->shared_bytes;
    plan->token_tile = MIN_TOKEN_TILE;
    while (plan->token_tile < smaller(plan->round_tokens, TUNE("TILE", MAX_TOKEN_TILE)) &&
           2 * plan->token_tile * token_bytes + FUSED_MIN_WARPS * plan->warp_bytes <= room)
        plan->token_tile *= 2;
    const int input_bytes = plan->token_tile * token_bytes;
    double least = 0;
    for (int warps = FUSED_MIN_WARPS;
         warps <= FUSED_MAX_WARPS && input_bytes + warps * plan->warp_bytes <= room; warps++) {
        for (int splits = 1; splits <= max_splits; splits++) {
            const double cost = fused_cost(limits->gpu, step, plan, warps, splits);
            if (least == 0 || cost < least)
                least = cost, plan->warps = warps, plan->splits = splits;
        }
    }
    if (limits->forced->small_launches)
        plan->splits = max_splits;
    plan->warps = TUNE("WARPS", plan->warps), plan->splits = TUNE("SPLITS", plan->splits);
    plan->splits = (int)divide_up(plan->column_tiles, divide_up(plan->column_tiles, plan->splits));
    plan->shared_bytes = input_bytes + plan->warps * plan->warp_bytes;
}

static bool plan_fused(const struct batch_limits *limits, const struct linear *step, void *scratch,
                       struct batch_plan *plan) {
    *plan = begin(limits, step, LINEAR_FUSED);
    for (int max_splits = MAX_SPLITS;;) {
        shape_fused_blocks(limits, step, max_splits, plan);
        if (lay_out(limits, step, scratch, plan))
            return true;
        if (plan->splits > 1)
            max_splits = plan->splits / 2;
        else if (plan->round_tokens > MIN_TOKEN_TILE)
            plan->round_tokens = divide_up(plan->round_tokens, 2);
        else
            return false;
    }
}

static bool fits_blas(const struct batch_limits *limits, const struct linear *step) {
    bool fits = batch_groups(step, 1) <= INT32_MAX && step->output_stride <= INT32_MAX;
    for (int m = 0; m < step->matrix_count; m++)
        fits &= step->matrices[m].row_stride <= INT32_MAX &&
                (step->matrices[m].type != TAMIS_BF16 || limits->gpu->architecture >= 80);
    return fits;
}

// Slices of equal height, in whole multiples of what cuBLAS's kernels take.
static int64_t even_slice_rows(int64_t rows, int64_t most) {
    enum { GRAIN = 256 };
    return smaller(rows, round_up(divide_up(rows, divide_up(rows, larger(most, 1))), GRAIN));
}

// While it does not fit, halves whichever of the slice, the round and cuBLAS's workspace is largest.
static bool plan_blas(const struct batch_limits *limits, const struct linear *step, void *scratch,
                      struct batch_plan *plan) {
    *plan = begin(limits, step, LINEAR_BLAS);
    const int64_t row_bytes = (int64_t)row_halves_bytes(plan);
    plan->blas_bytes = (size_t)TUNE("BLAS", MAX_BLAS_BYTES);
    if (plan->warp_bytes)
        plan->slice_rows = limits->forced->small_launches
                               ? SMALL_SLICE_ROWS
                               : even_slice_rows(plan->rows, TUNE("SLICE", MAX_SLICE_BYTES) / row_bytes);
    const int64_t min_tokens = any_matrix(step, is_float) ? MIN_TOKEN_TILE : MIN_BLAS_TOKENS;
    while (!lay_out(limits, step, scratch, plan)) {
        const int64_t token_bytes = row_bytes + (plan->direct ? 0 : plan->rows * (int64_t)sizeof(float));
        const int64_t slice = plan->slice_rows > MIN_SLICE_ROWS ? plan->slice_rows * row_bytes : 0;
        const int64_t round = plan->round_tokens > min_tokens ? plan->round_tokens * token_bytes : 0;
        const int64_t blas = plan->blas_bytes > MIN_BLAS_BYTES ? (int64_t)plan->blas_bytes : 0;
        if (slice + round + blas == 0)
            return false;
        if (blas >= larger(slice, round))
            plan->blas_bytes /= 2;
        else if (slice >= round)
            plan->slice_rows = even_slice_rows(plan->rows, divide_up(plan->slice_rows, 2));
        else
            plan->round_tokens = divide_up(plan->round_tokens, 2);
    }
    return true;
}

struct batch_plan batch_plan(const struct batch_limits *limits, const struct linear *step, void *scratch) {
    const enum linear_variant forced = limits->forced->linear;
    struct batch_plan plan;
    if (step->tokens > 1 && step->columns > 0 && batch_groups(step, 1) > 0 && forced != LINEAR_MATVEC) {
        const bool can_fuse = !any_matrix(step, is_float);
        const bool prefers_blas =
            forced == LINEAR_ANY ? step->tokens > MAX_FUSED_TOKENS : forced == LINEAR_BLAS;
        if ((prefers_blas || !can_fuse) && limits->has_blas && fits_blas(limits, step) &&
            plan_blas(limits, step, scratch, &plan))
            return plan;
        if (can_fuse && plan_fused(limits, step, scratch, &plan))
            return plan;
    }
    return (struct batch_plan){.variant = LINEAR_MATVEC};
}
