#include "ops/matmul/gemm/gemm_plan.h"

#include "format/types.h"

enum {
    // Measured on an H100: beyond these, cuBLAS's speed repays dequantizing. Warpgroups lose only on a bare
    // product.
    MAX_FUSED_TOKENS = 224,
    MAX_WARPGROUP_TOKENS = 1024,
    MAX_SPLITS = 16,
    MIN_STAGES = 3,          // one in use, one still being read, and one on its way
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
    SMALL_DECODING_SPLITS = 3,
};

static bool any_matrix(const struct linear *step, bool (*test)(tamis_type type)) {
    for (int m = 0; m < step->matrix_count; m++)
        if (test(step->matrices[m].type))
            return true;
    return false;
}

static bool is_float(tamis_type type) {
    return !type_has_blocks(type);
}

static bool is_f32(tamis_type type) {
    return type == TAMIS_F32;
}

int gemm_slot_bytes(tamis_type type) {
    if (is_float(type))
        return 0;
    return (int)TILE_SLOT_BYTES(tamis_row_bytes(type, TILE_COLUMNS), type_find(type)->block_bytes);
}

static struct gemm_plan begin(const struct gemm_limits *limits, const struct linear *step,
                              enum linear_variant variant) {
    const int64_t most = limits->forced->small_launches                           ? SMALL_ROUND_TOKENS
                         : step->finish == LINEAR_STORE || variant != LINEAR_BLAS ? MAX_ROUND_TOKENS
                                                                                  : MAX_HELD_TOKENS;
    struct gemm_plan plan = {.variant = variant,
                             .chunk_tokens = divide_up(step->tokens, divide_up(step->tokens, most)),
                             .column_tiles = divide_up(step->columns, TILE_COLUMNS),
                             .rows = linear_rows(step),
                             .splits = 1,
                             .token_tile = 1};
    for (int m = 0; m < step->matrix_count; m++)
        plan.warp_bytes =
            (int)larger(plan.warp_bytes, (int64_t)TILE_ROWS * gemm_slot_bytes(step->matrices[m].type));
    return plan;
}

static size_t row_halves_bytes(const struct gemm_plan *plan) {
    return (size_t)plan->column_tiles * TILE_COLUMNS * sizeof(uint16_t);
}

static void carve_rounded(struct carver *carver, const struct linear *step, int64_t tokens,
                          struct gemm_plan *plan) {
    const bool blas = plan->variant == LINEAR_BLAS, has_floats = any_matrix(step, is_float);
    plan->rounded = carve(carver, blas || plan->warp_bytes ? tokens : 0,
                          row_halves_bytes(plan) * (any_matrix(step, is_f32) && blas ? 2 : 1));
    plan->rounded_for_floats = carve(carver, has_floats && !blas ? tokens : 0, row_halves_bytes(plan));
    plan->exponents = step->order == SUMS_DECODING ? carve(carver, tokens, (size_t)plan->column_tiles) : NULL;
}

static bool lay_out(const struct gemm_limits *limits, const struct linear *step, void *scratch,
                    struct gemm_plan *plan) {
    struct carver carver = {.base = scratch};
    carve_rounded(&carver, step, round_up(plan->chunk_tokens, plan->token_tile), plan);
    plan->scales = carve(&carver, plan->chunk_tokens, sizeof(float));
    plan->products = carve(&carver, plan->direct ? 0 : plan->rows,
                           (size_t)(plan->splits * plan->chunk_tokens) * sizeof(float));
    plan->halves = carve(&carver, plan->slice_rows, row_halves_bytes(plan));
    plan->blas_workspace = carve(&carver, 1, plan->blas_bytes);
    plan->scratch_bytes = carver.used;
    return carver.used <= limits->scratch_bytes && carver.used <= MAX_SCRATCH_BYTES;
}

// A group lies within one matrix, unless its block finishes a gate, and so takes rows of both.
int64_t fused_groups(const struct linear *step, const struct gemm_plan *plan) {
    const int rows = plan->warps * TILE_ROWS;
    if (plan->direct && step->finish == LINEAR_GATE)
        return divide_up(plan->rows, rows);
    int64_t groups = 0;
    for (int m = 0; m < step->matrix_count; m++)
        groups += divide_up(step->matrices[m].rows, rows);
    return groups;
}

// In cycles, roughly as measured on an H100.
static double fused_cost(const struct gpu_limits *gpu, const struct linear *step,
                         const struct gemm_plan *plan) {
    enum { START = 3500, OUTPUT_OF_TOKEN = 14, FINISH = 4500, SUMS_IN_CYCLE = 250 };
    const int tokens = plan->token_tile;
    const double tile = plan->variant == LINEAR_WARPGROUPS
                            ? (double)larger(36 * tokens + 1200, 3200 + 4 * tokens)
                            : (2600 + 80 * tokens) * (plan->warps + 4) / 11.0;
    const double block =
        START + OUTPUT_OF_TOKEN * tokens + tile * (double)divide_up(plan->column_tiles, plan->splits);
    const int64_t blocks = fused_groups(step, plan) * divide_up(plan->chunk_tokens, tokens) * plan->splits;
    const double sums = (double)plan->rows * (double)(plan->chunk_tokens * plan->splits);
    return block * (double)divide_up(blocks, gpu->multiprocessors) +
           (plan->direct ? 0 : FINISH + sums / SUMS_IN_CYCLE);
}

// False if the block needs too much.
static bool share_memory(const struct gpu_limits *gpu, struct gemm_plan *plan) {
    const int slot = plan->warps * plan->warp_bytes;
    if (plan->variant == LINEAR_FUSED) {
        plan->shared_bytes = plan->token_tile * TILE_COLUMNS * (int)sizeof(uint16_t) + slot;
        return plan->shared_bytes <= gpu->shared_bytes;
    }
    const int stage = WARPGROUP_STAGE_BYTES(plan->token_tile),
              room = gpu->shared_bytes - WARPGROUP_SIGNAL_BYTES;
    // With few tokens the weights are what must be in flight, and with many the input.
    const bool few = plan->token_tile <= 64;
    plan->slots = few && 2 * slot + MIN_STAGES * stage <= room ? 2 : 1;
    plan->stages = (int)smaller((room - plan->slots * slot) / stage, few ? MIN_STAGES : WARPGROUP_MAX_STAGES);
    plan->shared_bytes = (int)larger(plan->stages * stage + plan->slots * slot,
                                     plan->token_tile * STAGED_STRIDE * (int64_t)sizeof(float)) +
                         WARPGROUP_SIGNAL_BYTES;
    return plan->stages >= MIN_STAGES;
}

static void split_columns(const struct linear *step, int splits, struct gemm_plan *plan) {
    plan->splits = (int)divide_up(plan->column_tiles, divide_up(plan->column_tiles, splits));
    plan->direct = plan->splits == 1 &&
                   (step->finish != LINEAR_GATE || step->matrices[0].type == step->matrices[1].type);
}

// Those that suit a middling batch. Up to one tile of tokens, the same splits fill the card about as well.
static int decoding_splits(const struct gpu_limits *gpu, const struct forced_variants *forced,
                           const struct linear *step) {
    enum { TOKENS = 64 };
    struct gemm_plan plan = {.variant = LINEAR_WARPGROUPS,
                             .chunk_tokens = TOKENS,
                             .column_tiles = divide_up(step->columns, TILE_COLUMNS),
                             .rows = linear_rows(step),
                             .token_tile = TOKENS,
                             .warps = FUSED_MAX_WARPS};
    if (forced->small_launches)
        return (int)smaller(SMALL_DECODING_SPLITS, plan.column_tiles);
    int best = 1;
    double least = INFINITY;
    for (int splits = 1; splits <= smaller(MAX_SPLITS, plan.column_tiles); splits++) {
        split_columns(step, splits, &plan);
        const double cost = fused_cost(gpu, step, &plan);
        if (cost < least)
            least = cost, best = splits;
    }
    return best;
}

int decoding_split_tiles(const struct gpu_limits *gpu, const struct forced_variants *forced,
                         const struct linear *step) {
    return (int)divide_up(divide_up(step->columns, TILE_COLUMNS), decoding_splits(gpu, forced, step));
}

struct split_range {
    int least, most;
};

static struct split_range splits_allowed(const struct gemm_limits *limits, const struct linear *step,
                                         int most) {
    if (step->order == SUMS_DECODING) {
        const int splits = decoding_splits(limits->gpu, limits->forced, step);
        return (struct split_range){splits, splits};
    }
    if (step->order == SUMS_FASTEST && limits->forced->small_launches)
        return (struct split_range){most, most};
    return (struct split_range){1, step->order == SUMS_FASTEST && limits->forced->linear == LINEAR_ANY ? most
                                                                                                       : 1};
}

static int most_token_tile(const struct linear *step, const struct gemm_plan *plan) {
    return step->order == SUMS_DECODING         ? DECODING_MAX_TOKENS
           : plan->variant == LINEAR_WARPGROUPS ? WARPGROUP_MAX_TOKENS
                                                : FUSED_MAX_TOKENS;
}

static int least_warps(const struct gemm_plan *plan) {
    return plan->variant == LINEAR_WARPGROUPS ? FUSED_MAX_WARPS : FUSED_MIN_WARPS;
}

// Tries every tile of tokens, number of warps and number of splits.
static struct gemm_plan cheapest_fused(const struct gemm_limits *limits, const struct linear *step,
                                       struct gemm_plan plan, struct split_range range) {
    const bool by_warpgroups = plan.variant == LINEAR_WARPGROUPS, decoding = step->order == SUMS_DECODING;
    const int least_tokens = decoding        ? DECODING_MIN_TOKENS
                             : by_warpgroups ? WARPGROUP_MIN_TOKENS
                                             : FUSED_MIN_TOKENS;
    const int most_tokens = most_token_tile(step, &plan);
    struct gemm_plan best = plan;
    double least = INFINITY;

    for (plan.token_tile = least_tokens; plan.token_tile <= most_tokens; plan.token_tile *= 2) {
        for (plan.warps = least_warps(&plan);
             plan.warps <= FUSED_MAX_WARPS && share_memory(limits->gpu, &plan); plan.warps++) {
            for (int splits = range.least; splits <= range.most; splits++) {
                split_columns(step, splits, &plan);
                const double cost =
                    limits->forced->linear != LINEAR_ANY
                        ? (double)divide_up(plan.chunk_tokens, plan.token_tile) + 0.5 / plan.warps
                        : fused_cost(limits->gpu, step, &plan);
                if (cost < least)
                    least = cost, best = plan;
            }
        }
    }
    return best;
}

static bool plan_fused(const struct gemm_limits *limits, const struct linear *step,
                       enum linear_variant variant, void *scratch, struct gemm_plan *plan) {
    *plan = begin(limits, step, variant);
    for (int max_splits = (int)smaller(MAX_SPLITS, plan->column_tiles);;) {
        *plan = cheapest_fused(limits, step, *plan, splits_allowed(limits, step, max_splits));
        if (lay_out(limits, step, scratch, plan))
            return true;
        if (plan->splits > 1 && step->order == SUMS_FASTEST)
            max_splits = plan->splits / 2;
        else if (plan->chunk_tokens > FUSED_MIN_TOKENS)
            plan->chunk_tokens = divide_up(plan->chunk_tokens, 2);
        else
            return false;
    }
}

static enum linear_variant fused_variant(const struct gpu_limits *gpu, const struct forced_variants *forced,
                                         const struct linear *step) {
    return gpu->warpgroups && forced->linear != LINEAR_FUSED && !any_matrix(step, is_float)
               ? LINEAR_WARPGROUPS
               : LINEAR_FUSED;
}

static struct gemm_plan begin_groups(const struct gpu_limits *gpu, const struct forced_variants *forced,
                                     const struct linear *step) {
    struct gemm_plan plan =
        begin(&(struct gemm_limits){gpu, forced, false, 0}, step, fused_variant(gpu, forced, step));
    split_columns(step, 1, &plan);
    plan.warps = least_warps(&plan);
    return plan;
}

int gemm_fitting_token_tile(const struct gpu_limits *gpu, const struct forced_variants *forced,
                            const struct linear *step, int wanted) {
    struct gemm_plan plan = begin_groups(gpu, forced, step);
    plan.token_tile = (int)smaller(wanted, most_token_tile(step, &plan));
    while (plan.token_tile > DECODING_MIN_TOKENS && !share_memory(gpu, &plan))
        plan.token_tile /= 2;
    return plan.token_tile;
}

struct gemm_plan gemm_plan_groups(const struct gpu_limits *gpu, const struct forced_variants *forced,
                                  const struct linear *step, const struct token_groups *groups, int64_t pairs,
                                  struct carver *scratch) {
    struct gemm_plan plan = begin_groups(gpu, forced, step);
    const int64_t places = (int64_t)groups->tile_count * groups->token_tile;
    plan.chunk_tokens = pairs;
    plan.token_tile = groups->token_tile;
    plan.warps = FUSED_MAX_WARPS;
    while (!share_memory(gpu, &plan) && plan.warps > least_warps(&plan))
        plan.warps--;
    carve_rounded(scratch, step, places, &plan);
    plan.scales = carve(scratch, places, sizeof(float));
    plan.products = carve(scratch, plan.direct ? 0 : plan.rows * pairs, sizeof(float));
    return plan;
}

static bool fits_blas(const struct gemm_limits *limits, const struct linear *step) {
    bool fits = linear_rows(step) <= INT32_MAX && step->output_stride <= INT32_MAX;
    for (int m = 0; m < step->matrix_count; m++)
        fits &= step->matrices[m].row_stride <= INT32_MAX &&
                (step->matrices[m].type != TAMIS_BF16 || limits->gpu->bf16);
    return fits;
}

// Slices of equal height, in whole multiples of what cuBLAS's kernels take.
static int64_t even_slice_rows(int64_t rows, int64_t most) {
    enum { GRAIN = 256 };
    return smaller(rows, round_up(divide_up(rows, divide_up(rows, larger(most, 1))), GRAIN));
}

// While it does not fit, halves whichever of the slice, the round and cuBLAS's workspace is largest.
static bool plan_blas(const struct gemm_limits *limits, const struct linear *step, void *scratch,
                      struct gemm_plan *plan) {
    *plan = begin(limits, step, LINEAR_BLAS);
    plan->direct = step->finish == LINEAR_STORE;
    const int64_t row_bytes = (int64_t)row_halves_bytes(plan);
    plan->blas_bytes = MAX_BLAS_BYTES;
    if (plan->warp_bytes)
        plan->slice_rows = limits->forced->small_launches
                               ? SMALL_SLICE_ROWS
                               : even_slice_rows(plan->rows, MAX_SLICE_BYTES / row_bytes);
    const int64_t min_tokens = any_matrix(step, is_float) ? FUSED_MIN_TOKENS : MIN_BLAS_TOKENS;
    while (!lay_out(limits, step, scratch, plan)) {
        const int64_t token_bytes = row_bytes + (plan->direct ? 0 : plan->rows * (int64_t)sizeof(float));
        const int64_t slice = plan->slice_rows > MIN_SLICE_ROWS ? plan->slice_rows * row_bytes : 0;
        const int64_t round = plan->chunk_tokens > min_tokens ? plan->chunk_tokens * token_bytes : 0;
        const int64_t blas = plan->blas_bytes > MIN_BLAS_BYTES ? (int64_t)plan->blas_bytes : 0;
        if (slice + round + blas == 0)
            return false;
        if (blas >= larger(slice, round))
            plan->blas_bytes /= 2;
        else if (slice >= round)
            plan->slice_rows = even_slice_rows(plan->rows, divide_up(plan->slice_rows, 2));
        else
            plan->chunk_tokens = divide_up(plan->chunk_tokens, 2);
    }
    return true;
}

struct gemm_plan gemm_plan(const struct gemm_limits *limits, const struct linear *step, void *scratch) {
    const enum linear_variant forced = limits->forced->linear;
    struct gemm_plan plan;
    const bool can_fuse = !any_matrix(step, is_float); // the public product keeps floats as they are
    const bool by_warpgroups = limits->gpu->warpgroups && forced != LINEAR_FUSED;
    if (step->order != SUMS_FASTEST) {
        if (plan_fused(limits, step, fused_variant(limits->gpu, limits->forced, step), scratch, &plan))
            return plan;
    } else if (step->tokens > 1 && step->columns > 0 && linear_rows(step) > 0 && forced != LINEAR_MATVEC) {
        const bool bare = step->finish == LINEAR_STORE && !step->norm;
        const bool many =
            by_warpgroups ? bare && step->tokens > MAX_WARPGROUP_TOKENS : step->tokens > MAX_FUSED_TOKENS;
        const bool prefers_blas = forced == LINEAR_ANY ? many : forced == LINEAR_BLAS;
        if ((prefers_blas || !can_fuse) && limits->has_blas && fits_blas(limits, step) &&
            plan_blas(limits, step, scratch, &plan))
            return plan;
        if (can_fuse &&
            plan_fused(limits, step, fused_variant(limits->gpu, limits->forced, step), scratch, &plan))
            return plan;
    }
    return (struct gemm_plan){.variant = LINEAR_MATVEC};
}
