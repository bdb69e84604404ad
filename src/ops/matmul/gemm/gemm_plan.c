#include "ops/matmul/gemm/gemm_plan.h"

#include <stdlib.h>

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
    FORCED_ROW_TILES = 5, // of the compact kernel, so that a warp has several tiles of a long row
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

static int64_t even_chunk_tokens(const struct linear *step, int64_t most) {
    return divide_up(step->tokens, divide_up(step->tokens, most));
}

static struct gemm_plan begin(const struct gemm_limits *limits, const struct linear *step,
                              enum linear_variant variant) {
    const int64_t most = limits->forced->small_launches ? SMALL_ROUND_TOKENS : MAX_ROUND_TOKENS;
    struct gemm_plan plan = {.variant = variant,
                             .chunk_tokens = even_chunk_tokens(step, most),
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
    plan->rounded = carve(carver, (blas ? !plan->input_as_is : plan->warp_bytes) ? tokens : 0,
                          row_halves_bytes(plan) * (any_matrix(step, is_f32) && blas ? 2 : 1));
    plan->rounded_for_floats = carve(carver, has_floats && !blas ? tokens : 0, row_halves_bytes(plan));
    plan->exponents = step->order == SUMS_DECODING ? carve(carver, tokens, (size_t)plan->column_tiles) : NULL;
}

static bool lay_out(const struct gemm_limits *limits, const struct linear *step, void *scratch,
                    struct gemm_plan *plan) {
    struct carver carver = {.base = scratch};
    carve_rounded(&carver, step, round_up(plan->chunk_tokens, plan->token_tile), plan);
    plan->scales = carve(&carver, plan->input_as_is ? 0 : plan->chunk_tokens, sizeof(float));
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

// A last wave that leaves half of the card idle would take nearly twice as long.
int64_t tail_blocks(const struct gpu_limits *gpu, const struct forced_variants *forced,
                    const struct gemm_plan *plan, int64_t blocks) {
    if (plan->token_tile < WARPGROUP_MAX_TOKENS || plan->splits > 1)
        return 0;
    if (forced->linear != LINEAR_ANY)
        return blocks / 2;
    const int64_t last = blocks % gpu->multiprocessors;
    return blocks > last && 2 * last <= gpu->multiprocessors ? last : 0;
}

// In cycles, roughly as measured on an H100.
static double block_cost(const struct gemm_plan *plan, int tokens) {
    enum { START = 3500, OUTPUT_OF_TOKEN = 14, MERGE = 2500 };
    const double tile = plan->variant == LINEAR_WARPGROUPS
                            ? (double)larger(25 * tokens + 1904, 3200 + 4 * tokens)
                            : (2600 + 80 * tokens) * (plan->warps + 4) / 11.0;
    const int64_t merges = plan->merged_tiles ? divide_up(plan->column_tiles, plan->merged_tiles) : 0;
    return START + OUTPUT_OF_TOKEN * tokens + tile * (double)divide_up(plan->column_tiles, plan->splits) +
           (double)(MERGE * merges);
}

static double fused_cost(const struct gpu_limits *gpu, const struct linear *step,
                         const struct gemm_plan *plan) {
    enum { FINISH = 4500, SUMS_IN_CYCLE = 250 };
    const int tokens = plan->token_tile;
    const int64_t blocks = fused_groups(step, plan) * divide_up(plan->chunk_tokens, tokens) * plan->splits;
    const int64_t tail = tail_blocks(gpu, &(struct forced_variants){0}, plan, blocks);
    const double sums = (double)plan->rows * (double)(plan->chunk_tokens * plan->splits);
    return block_cost(plan, tokens) * (double)divide_up(blocks - tail, gpu->multiprocessors) +
           (tail ? block_cost(plan, tokens / 2) : 0) + (plan->direct ? 0 : FINISH + sums / SUMS_IN_CYCLE);
}

// False if the block needs too much. Its sums leave through the same memory.
static bool share_memory(const struct gpu_limits *gpu, struct gemm_plan *plan) {
    const int slot = plan->warps * plan->warp_bytes,
              sums = plan->token_tile * STAGED_STRIDE * (int)sizeof(float);
    if (plan->variant == LINEAR_FUSED) {
        const int ring =
            FUSED_STAGES(plan->token_tile) * plan->token_tile * (TILE_COLUMNS / 4) * (int)sizeof(uint16_t);
        plan->shared_bytes = (int)larger(ring + slot / 2, sums);
        return plan->shared_bytes <= gpu->shared_bytes;
    }
    const int stage = WARPGROUP_STAGE_BYTES(plan->token_tile),
              beside_rings = merged_bytes(plan) + WARPGROUP_SIGNAL_BYTES,
              room = gpu->shared_bytes - beside_rings;
    // With few tokens the weights are what must be in flight, and with many the input.
    const bool few = plan->token_tile <= 64;
    plan->slots = few && 2 * slot + MIN_STAGES * stage <= room ? 2 : 1;
    plan->stages = (int)smaller((room - plan->slots * slot) / stage, few ? MIN_STAGES : WARPGROUP_MAX_STAGES);
    plan->shared_bytes = (int)larger(plan->stages * stage + plan->slots * slot, sums) + beside_rings;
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
    if (plan->variant == LINEAR_WARPGROUPS)
        return step->order == SUMS_DECODING ? DECODING_MAX_TOKENS : WARPGROUP_MAX_TOKENS;
    return step->order == SUMS_DECODING ? FUSED_MAX_DECODING_TOKENS : FUSED_MAX_TOKENS;
}

static int least_warps(const struct gemm_plan *plan) {
    return plan->variant == LINEAR_WARPGROUPS ? FUSED_MAX_WARPS : FUSED_MIN_WARPS;
}

// Tries every tile of tokens, number of warps and number of splits.
static struct gemm_plan cheapest_fused(const struct gemm_limits *limits, const struct linear *step,
                                       struct gemm_plan plan, struct split_range range) {
    const int most_tokens = most_token_tile(step, &plan);
    struct gemm_plan best = plan;
    double least = INFINITY;

    for (plan.token_tile = MIN_TOKEN_TILE; plan.token_tile <= most_tokens; plan.token_tile *= 2) {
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

// Many decoding rows fill the card by themselves. A block can then add up all the splits, in their order. The
// plan keeps its scratch for the splits, which fewer rows may need.
static void merge_if_cheaper(const struct gemm_limits *limits, const struct linear *step, void *scratch,
                             struct gemm_plan *plan) {
    if (step->order != SUMS_DECODING || plan->variant != LINEAR_WARPGROUPS || plan->splits == 1 ||
        limits->forced->small_launches)
        return;
    struct gemm_plan merged = *plan;
    merged.merged_tiles = (int)divide_up(plan->column_tiles, plan->splits);
    merged = cheapest_fused(limits, step, merged, (struct split_range){1, 1});
    const bool wanted = limits->forced->linear != LINEAR_ANY ||
                        fused_cost(limits->gpu, step, &merged) < fused_cost(limits->gpu, step, plan);
    if (!wanted || merged.splits > 1 || !lay_out(limits, step, scratch, &merged))
        return;
    merged.scratch_bytes = (size_t)larger((int64_t)merged.scratch_bytes, (int64_t)plan->scratch_bytes);
    *plan = merged;
}

static bool plan_fused(const struct gemm_limits *limits, const struct linear *step,
                       enum linear_variant variant, void *scratch, struct gemm_plan *plan) {
    *plan = begin(limits, step, variant);
    for (int max_splits = (int)smaller(MAX_SPLITS, plan->column_tiles);;) {
        *plan = cheapest_fused(limits, step, *plan, splits_allowed(limits, step, max_splits));
        if (lay_out(limits, step, scratch, plan)) {
            merge_if_cheaper(limits, step, scratch, plan);
            return true;
        }
        if (plan->splits > 1 && step->order == SUMS_FASTEST)
            max_splits = plan->splits / 2;
        else if (plan->chunk_tokens > MIN_TOKEN_TILE)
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
    while (plan.token_tile > MIN_TOKEN_TILE && !share_memory(gpu, &plan))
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

tamis_type blas_type(const struct gpu_limits *gpu, const struct linear *step, const struct matrix *matrix) {
    return is_float(matrix->type)                        ? matrix->type
           : step->input_type == TAMIS_BF16 && gpu->bf16 ? TAMIS_BF16
                                                         : TAMIS_F16;
}

static bool blas_takes_input(const struct gpu_limits *gpu, const struct linear *step) {
    bool takes = !step->norm && step->input_stride <= INT32_MAX;
    for (int m = 0; m < step->matrix_count; m++)
        takes &= blas_type(gpu, step, &step->matrices[m]) == step->input_type;
    return takes;
}

// It writes F32 or its operands' type. Products that have been rounded can no longer be finished.
static bool blas_takes_output(const struct gpu_limits *gpu, const struct linear *step) {
    return step->finish == LINEAR_STORE &&
           (step->output_type == TAMIS_F32 ||
            (blas_takes_input(gpu, step) && step->output_type == step->input_type &&
             !linear_is_biased(step) && linear_factor(step) == 1));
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
    plan->input_as_is = blas_takes_input(limits->gpu, step);
    plan->direct = blas_takes_output(limits->gpu, step);
    if (!limits->forced->small_launches && (plan->input_as_is || !plan->direct))
        plan->chunk_tokens = even_chunk_tokens(step, plan->direct ? INT32_MAX : MAX_HELD_TOKENS);
    const int64_t row_bytes = (int64_t)row_halves_bytes(plan);
    plan->blas_bytes = MAX_BLAS_BYTES;
    if (plan->warp_bytes)
        plan->slice_rows = limits->forced->small_launches
                               ? SMALL_SLICE_ROWS
                               : even_slice_rows(plan->rows, MAX_SLICE_BYTES / row_bytes);
    const int64_t min_tokens = any_matrix(step, is_float) ? MIN_TOKEN_TILE : MIN_BLAS_TOKENS;
    while (!lay_out(limits, step, scratch, plan)) {
        const int64_t token_bytes =
            (plan->input_as_is ? 0 : row_bytes) + (plan->direct ? 0 : plan->rows * (int64_t)sizeof(float));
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

// In cycles, on the same scale as fused_cost.
static double compact_cost(const struct gpu_limits *gpu, const struct gemm_plan *plan) {
    enum { START = 5700, TILE_OF_TOKEN = 20, UNPACK = 300, SCHEDULERS = 4 };
    const int64_t tokens = smaller(plan->token_tile, plan->chunk_tokens), tiles = plan->column_tiles;
    const int64_t turns =
        divide_up(tiles, plan->splits) * round_up((int64_t)plan->warps * plan->splits, SCHEDULERS);
    const int64_t blocks = divide_up(plan->rows, (int64_t)plan->warps * TILE_ROWS) *
                           divide_up(plan->chunk_tokens, plan->token_tile);
    const double block =
        (double)(START + TILE_OF_TOKEN * tokens * tiles) + (double)turns * (UNPACK + 8.5 * plan->token_tile);
    return block * (double)divide_up(blocks, gpu->multiprocessors);
}

// Of a whole step on a fused kernel.
static double rounded_cost(const struct gpu_limits *gpu, const struct linear *step,
                           const struct gemm_plan *plan) {
    enum { ROUND = 3000, INPUTS_IN_CYCLE = 360 };
    return (ROUND + fused_cost(gpu, step, plan)) * (double)divide_up(step->tokens, plan->chunk_tokens) +
           (double)step->tokens * (double)step->columns / INPUTS_IN_CYCLE;
}

// For block weights on Hopper, and an input that cuBLAS takes as it is.
static double blas_cost(const struct gpu_limits *gpu, const struct linear *step) {
    enum { EXPAND = 6000, WEIGHTS_IN_CYCLE = 700, LEAST = 9000, START = 2500, PRODUCTS_IN_CYCLE = 1600 };
    const double weights = (double)linear_rows(step) * (double)step->columns;
    return EXPAND + weights / WEIGHTS_IN_CYCLE +
           fmax(LEAST, START + weights * (double)step->tokens / gpu->multiprocessors / PRODUCTS_IN_CYCLE);
}

static bool suits_compact(const struct linear *step) {
    const struct matrix *matrix = step->matrices;
    return step->matrix_count == 1 && !is_float(matrix->type) && !matrix->scale && !step->norm &&
           step->finish == LINEAR_STORE && linear_factor(step) == 1 && matrix->rows <= INT32_MAX &&
           step->tokens <= (int64_t)MAX_GRID_Y * COMPACT_MIN_TOKENS;
}

// Tries every tile of tokens, and every way to share out the warps. Returns the cost, which is infinite if
// nothing fits.
static double plan_compact(const struct gemm_limits *limits, const struct linear *step,
                           struct gemm_plan *best) {
    struct gemm_plan plan = begin(limits, step, LINEAR_COMPACT);
    plan.chunk_tokens = step->tokens;
    plan.direct = true;
    plan.warp_bytes =
        (int)larger(plan.warp_bytes, COMPACT_MAX_TOKENS * COMPACT_SUMS_STRIDE * (int64_t)sizeof(float));
    double least = INFINITY;
    for (plan.token_tile = COMPACT_MIN_TOKENS; plan.token_tile <= COMPACT_MAX_TOKENS; plan.token_tile *= 2) {
        const int64_t input_bytes =
            plan.token_tile * (plan.column_tiles * COMPACT_TILE_WORDS * 16 + (int64_t)sizeof(float));
        const int warps =
            (int)smaller((limits->gpu->shared_bytes - input_bytes) / plan.warp_bytes, COMPACT_WARPS);
        for (plan.warps = 1; plan.warps <= warps; plan.warps++) {
            plan.splits = (int)divide_up(plan.column_tiles, divide_up(plan.column_tiles, warps / plan.warps));
            plan.shared_bytes = (int)input_bytes + plan.warps * plan.splits * plan.warp_bytes;
            const double cost = limits->forced->linear == LINEAR_COMPACT
                                    ? (double)divide_up(step->tokens, plan.token_tile) +
                                          0.01 * abs(plan.warps - FORCED_ROW_TILES)
                                    : compact_cost(limits->gpu, &plan);
            if (cost < least)
                least = cost, *best = plan;
        }
    }
    return least;
}

// For block weights. Returns the cost, which is infinite if none of our kernels fits.
static double plan_own(const struct gemm_limits *limits, const struct linear *step, void *scratch,
                       struct gemm_plan *plan) {
    const enum linear_variant forced = limits->forced->linear;
    const bool fuses =
        plan_fused(limits, step, fused_variant(limits->gpu, limits->forced, step), scratch, plan);
    const double cost = fuses ? rounded_cost(limits->gpu, step, plan) : INFINITY;
    if (!suits_compact(step) || (forced != LINEAR_ANY && forced != LINEAR_COMPACT))
        return cost;
    struct gemm_plan compact = {0};
    const double least = plan_compact(limits, step, &compact);
    if (isinf(least) || (forced == LINEAR_ANY && least >= cost))
        return cost;
    *plan = compact;
    return least;
}

static bool prefers_blas(const struct gemm_limits *limits, const struct linear *step, double own_cost) {
    if (limits->forced->linear != LINEAR_ANY)
        return limits->forced->linear == LINEAR_BLAS;
    // Unless rows are whole 16-byte words apart, cuBLAS takes several times as long. Padding does not help
    // a ragged shape, whose scratch is measured for packed rows.
    if (linear_rows(step) % 8 || step->output_stride % 8 || step->input_stride % 8)
        return false;
    if (!limits->gpu->warpgroups)
        return step->tokens > MAX_FUSED_TOKENS;
    return step->finish == LINEAR_STORE && !step->norm &&
           (step->tokens > MAX_WARPGROUP_TOKENS ||
            (blas_takes_input(limits->gpu, step) && blas_takes_output(limits->gpu, step) &&
             blas_cost(limits->gpu, step) < own_cost));
}

// For the public product with several tokens, whose float weights stay as they are. False if only the matvec
// can take it.
static bool plan_fastest(const struct gemm_limits *limits, const struct linear *step, void *scratch,
                         struct gemm_plan *plan) {
    const bool has_floats = any_matrix(step, is_float);
    const double own_cost = has_floats ? INFINITY : plan_own(limits, step, scratch, plan);
    struct gemm_plan blas;
    if (!(has_floats || prefers_blas(limits, step, own_cost)) || !limits->has_blas ||
        !fits_blas(limits, step) || !plan_blas(limits, step, scratch, &blas))
        return isfinite(own_cost);
    *plan = blas;
    return true;
}

struct gemm_plan gemm_plan(const struct gemm_limits *limits, const struct linear *step, void *scratch) {
    struct gemm_plan plan = {0};
    const bool planned =
        step->order != SUMS_FASTEST
            ? plan_fused(limits, step, fused_variant(limits->gpu, limits->forced, step), scratch, &plan)
            : step->tokens > 1 && step->columns > 0 && linear_rows(step) > 0 &&
                  limits->forced->linear != LINEAR_MATVEC && plan_fastest(limits, step, scratch, &plan);
    return planned ? plan : (struct gemm_plan){.variant = LINEAR_MATVEC};
}

struct gemm_plan gemm_plan_for_shapes(const struct gemm_limits *limits, const struct linear *step) {
    struct linear packed = *step;
    packed.input_stride = step->columns;
    packed.output_stride = linear_rows(step);
    for (int m = 0; m < step->matrix_count; m++)
        packed.matrices[m].row_stride = tamis_row_bytes(step->matrices[m].type, step->columns);
    return gemm_plan(limits, &packed, NULL);
}
