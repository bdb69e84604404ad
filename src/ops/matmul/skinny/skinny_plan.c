#include "ops/matmul/skinny/skinny_plan.h"

#include <limits.h>

#include "format/types.h"
#include "ops/matmul/gemm/gemm_plan.h"

enum {
    CHUNK_BYTES = SKINNY_CHUNK_WORDS * 16,
    PART_BYTES = TILE_ROWS * sizeof(float), // of a unit, for each token
    // Of the scratch, so much goes to the input: one token of most models fits whole, and more go in panels.
    AMPLE_INPUT_BYTES = 31 << 10,
    AMPLE_PANEL_CHUNKS = 8,
    AMPLE_PARTS_BYTES = 9 << 10,
    AMPLE_UNITS = 62,          // between two barriers, with the room for their totals
    MAX_UNITS = 1024,          // in a patch, which bounds the search for one
    MAX_BLOCK_UNITS = 1 << 20, // see small_quotient
    // What each block asks of L2 for the next step as it ends. Measured on an H100: less leaves memory idle
    // between kernels, and more delays the input behind a queue of weights.
    UPCOMING_BYTES = 36 << 10,
};

int skinny_ample_scratch(int tokens) {
    return (int)(larger(AMPLE_INPUT_BYTES, (int64_t)tokens * AMPLE_PANEL_CHUNKS * CHUNK_BYTES) +
                 larger(AMPLE_PARTS_BYTES, (int64_t)tokens * AMPLE_UNITS * PART_BYTES));
}

static int interleave_of(const struct linear *step) {
    int interleave = 0;
    for (int m = 0; m < step->matrix_count; m++)
        while (type_has_blocks(step->matrices[m].type) && (step->matrices[m].row_stride << interleave) % 16)
            interleave++;
    return interleave;
}

static bool fits_int(const struct linear *step) {
    bool fits = linear_rows(step) <= INT_MAX / 2 && step->columns <= INT_MAX / 8 &&
                larger(step->input_stride, step->output_stride) <= INT_MAX / SKINNY_MAX_TOKENS;
    for (int m = 0; m < step->matrix_count; m++)
        fits &= step->matrices[m].row_stride <= INT_MAX / (16 * TILE_ROWS);
    return fits;
}

// Returns the number of groups.
static int describe_matrices(const struct linear *step, struct skinny_plan *plan) {
    int groups = 0, outputs = 0;
    for (int m = 0; m < LINEAR_MAX_MATRICES; m++) {
        const struct matrix *matrix = &step->matrices[m];
        if (m >= step->matrix_count) {
            plan->matrices[m].first_group = INT_MAX;
            continue;
        }
        if (step->finish == LINEAR_GATE)
            groups = outputs = 0;
        plan->matrices[m] =
            (struct skinny_matrix){.data = matrix->data,
                                   .bias = matrix->bias,
                                   .rows = (int)matrix->rows,
                                   .row_stride = (int)matrix->row_stride,
                                   .first_group = groups,
                                   .first_output = outputs,
                                   .row_bytes = (int)tamis_row_bytes(matrix->type, step->columns),
                                   .chunk_bytes = (int)tamis_row_bytes(matrix->type, TILE_COLUMNS),
                                   .slot_bytes = gemm_slot_bytes(matrix->type),
                                   .type = matrix->type,
                                   .aligned = gemm_float_rows_aligned(matrix, step->columns)};
        plan->slot_bytes = (int)larger(plan->slot_bytes, (int64_t)TILE_ROWS * plan->matrices[m].slot_bytes);
        plan->has_floats |= !type_has_blocks(matrix->type);
        groups += (int)divide_up(matrix->rows, TILE_ROWS << plan->interleave) << plan->interleave;
        outputs += (int)matrix->rows;
    }
    return groups;
}

static bool carve_scratch(struct skinny_plan *plan, int limit) {
    const int tokens = plan->tokens, carries = plan->panel_chunks < plan->chunks;
    plan->parts_offset = plan->panel_chunks * tokens * CHUNK_BYTES;
    plan->totals_offset = plan->parts_offset + plan->band_tiles * plan->panel_chunks * tokens * PART_BYTES;
    plan->scales_offset = plan->totals_offset + carries * plan->band_tiles * tokens * 2 * PART_BYTES;
    plan->squares_offset =
        plan->scales_offset + (plan->panel_chunks * tokens + SKINNY_MAX_TOKENS) * (int)sizeof(float);
    plan->scratch_bytes = (int)round_up(
        plan->squares_offset + (plan->norm ? (int64_t)tokens * plan->chunks * (int64_t)sizeof(float) : 0),
        16);
    return plan->scratch_bytes <= limit && plan->band_tiles * plan->panel_chunks <= MAX_UNITS;
}

// In rounds of one unit for each warp. Every patch costs a wait, and so does every trip for the input.
static int64_t patch_cost(const struct skinny_plan *plan, int tiles, int warps) {
    const int64_t bands = divide_up(tiles, plan->band_tiles),
                  panels = divide_up(plan->chunks, plan->panel_chunks);
    const int64_t rounds = divide_up((int64_t)plan->band_tiles * plan->panel_chunks, warps);
    const int64_t trips =
        divide_up((int64_t)plan->panel_chunks * plan->tokens, (int64_t)warps * SKINNY_TASK_CHUNKS);
    return bands * panels * (rounds + 1) + (panels > 1 ? bands * panels : 1) * trips * 2;
}

// Tries each number of equal panels, with equal bands that are as tall as then fit.
static bool choose_patch(struct skinny_plan *plan, struct skinny_blocks blocks) {
    const int group_tiles = plan->finish == LINEAR_GATE ? 2 : 1;
    const int groups = plan->groups_each + (plan->longer_shares > 0);
    const int widest = (int)smaller(plan->chunks, blocks.scratch_bytes / (plan->tokens * CHUNK_BYTES));
    int best_chunks = 0, best_tiles = 0;
    int64_t least = INT64_MAX;
    for (int chunks = widest; chunks > 0; chunks = plan->panel_chunks - 1) {
        plan->panel_chunks = (int)divide_up(plan->chunks, divide_up(plan->chunks, chunks));
        int band = (int)smaller(groups, MAX_UNITS / (group_tiles * plan->panel_chunks));
        while (plan->band_tiles = band * group_tiles, band > 0 && !carve_scratch(plan, blocks.scratch_bytes))
            band--;
        if (band == 0)
            continue;
        plan->band_tiles = (int)divide_up(groups, divide_up(groups, band)) * group_tiles;
        const int64_t cost = patch_cost(plan, groups * group_tiles, blocks.warps);
        if (cost >= least)
            break;
        least = cost, best_chunks = plan->panel_chunks, best_tiles = plan->band_tiles;
    }
    plan->panel_chunks = best_chunks, plan->band_tiles = best_tiles;
    return best_chunks > 0 && carve_scratch(plan, blocks.scratch_bytes);
}

// The fewest pieces a task that need no more trips to memory than the most would.
static void choose_tasks(struct skinny_plan *plan, int warps) {
    const int along = plan->norm ? plan->tokens : plan->panel_chunks;
    const int across = plan->norm ? plan->panel_chunks : plan->tokens;
    const int64_t trips = divide_up(divide_up(along, SKINNY_TASK_CHUNKS) * across, warps);
    plan->task_pieces = 1;
    while (divide_up(divide_up(along, plan->task_pieces) * across, warps) > trips)
        plan->task_pieces++;
}

bool skinny_lay_out(const struct linear *step, int split_chunks, struct skinny_blocks blocks,
                    struct skinny_plan *plan) {
    if (step->tokens > SKINNY_MAX_TOKENS || !fits_int(step) || step->columns % 4 ||
        !on_words(step->input, step->input_stride * (int64_t)sizeof(float)) || !on_words(step->norm, 0))
        return false;
    *plan = (struct skinny_plan){.input = step->input,
                                 .norm = step->norm,
                                 .output = step->output,
                                 .input_stride = (int)step->input_stride,
                                 .output_stride = (int)step->output_stride,
                                 .norm_epsilon = step->norm_epsilon,
                                 .finish = step->finish,
                                 .tokens = (int)step->tokens,
                                 .columns = (int)step->columns,
                                 .chunks = (int)divide_up(step->columns, TILE_COLUMNS),
                                 .split_chunks = split_chunks,
                                 .interleave = interleave_of(step),
                                 .weights_settled = step->weights_settled};
    const int groups = describe_matrices(step, plan);
    plan->groups_each = groups / blocks.blocks;
    plan->longer_shares = groups % blocks.blocks;
    if ((int64_t)(plan->groups_each + 1) * 2 * plan->chunks > MAX_BLOCK_UNITS || !choose_patch(plan, blocks))
        return false;
    choose_tasks(plan, blocks.warps);
    return true;
}

static struct upcoming_weights plan_upcoming(const struct linear *next, int blocks) {
    struct upcoming_weights upcoming = {0};
    if (!next || blocks == 0)
        return upcoming;
    const struct matrix *matrix = &next->matrices[0];
    const int64_t bytes_each = smaller(matrix->rows * matrix->row_stride / blocks, UPCOMING_BYTES);
    return (struct upcoming_weights){matrix->data, (int)bytes_each};
}

// The warps' slots may take two thirds of shared memory.
bool skinny_plan(const struct gpu_limits *gpu, const struct forced_variants *forced,
                 const struct linear *step, const struct linear *next, struct skinny_plan *plan) {
    int64_t slot = SKINNY_QUEUE_BYTES;
    for (int m = 0; m < step->matrix_count; m++)
        slot =
            larger(slot, SKINNY_QUEUE_BYTES + (int64_t)TILE_ROWS * gemm_slot_bytes(step->matrices[m].type));
    const int room = forced->small_launches ? (int)smaller(gpu->shared_bytes, 48 << 10) : gpu->shared_bytes;
    const int warps = (int)larger(smaller(room * 2 / 3 / slot, SKINNY_MAX_WARPS), 1);
    const int64_t scratch = smaller(room - warps * slot, skinny_ample_scratch((int)step->tokens));
    const struct skinny_blocks blocks = {forced->small_launches ? 2 : gpu->multiprocessors, warps,
                                         (int)scratch};
    if (!skinny_lay_out(step, decoding_split_tiles(gpu, forced, step), blocks, plan))
        return false;
    plan->launch = launch_of(gpu, plan->groups_each ? blocks.blocks : plan->longer_shares,
                             warps * WARP_THREADS, plan->scratch_bytes + warps * (int)slot);
    plan->upcoming = plan_upcoming(next, (int)plan->launch.blocks_x);
    return true;
}
