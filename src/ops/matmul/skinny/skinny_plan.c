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
    AMPLE_UNITS = 62,     // between two barriers, with the room for their totals
    MAX_UNITS = 1024,     // in a patch, which bounds the search for one
    MIN_GROUPS_WARPS = 8, // with fewer, the kernels for many tokens are quicker
    MAX_PANEL_TOKENS = 32,
    MAX_BLOCK_UNITS = 1 << 20, // see small_quotient
    // What each block asks of L2 for the next step as it ends. Measured on an H100: less leaves memory idle
    // between kernels, and more delays the input behind a queue of weights.
    UPCOMING_BYTES = 36 << 10,
};

int64_t skinny_whole_scratch(int64_t columns) {
    return larger(AMPLE_INPUT_BYTES, divide_up(columns, TILE_COLUMNS) * CHUNK_BYTES) + AMPLE_PARTS_BYTES;
}

// For a kernel of its own, whose warps need the rest.
static int ample_scratch(int tokens) {
    return (int)(larger(AMPLE_INPUT_BYTES, (int64_t)tokens * AMPLE_PANEL_CHUNKS * CHUNK_BYTES) +
                 larger(AMPLE_PARTS_BYTES, (int64_t)tokens * AMPLE_UNITS * PART_BYTES));
}

static struct divisor divisor_of(int value) {
    return (struct divisor){value, (unsigned)divide_up((int64_t)1 << 31, larger(value, 1))};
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
        fits &= step->matrices[m].row_stride <= INT_MAX / (16 * TILE_ROWS) &&
                step->matrices[m].expert_rows <= INT_MAX / 2 / MAX_EXPERTS;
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
                                   .scale = matrix->scale,
                                   .expert_rows = (int)matrix->expert_rows,
                                   .rows = (int)matrix->rows,
                                   .columns = (int)step->columns,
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
        plan->has_biases_or_scales |= matrix->bias || matrix->scale;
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
        divide_up((int64_t)plan->panel_chunks * plan->tokens, (int64_t)warps * SKINNY_TASK_PIECES);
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
    const int runs = plan->norm ? plan->panel_chunks : 1, length = plan->panel_chunks * plan->tokens / runs;
    const int most = plan->input_halves ? SKINNY_COPIED_PIECES : SKINNY_TASK_PIECES;
    const int64_t trips = divide_up(divide_up(length, most) * runs, warps);
    int pieces = 1;
    while (divide_up(divide_up(length, pieces) * runs, warps) > trips)
        pieces++;
    const int run_tasks = (int)divide_up(length, pieces);
    plan->tasks = (struct skinny_tasks){runs * run_tasks, pieces, length, divisor_of(run_tasks)};
}

void skinny_take_halves(struct skinny_plan *plan, const uint16_t *halves, int warps) {
    plan->input_halves = halves;
    choose_tasks(plan, warps);
}

// Returns the number of groups, or -1.
static int describe(const struct linear *step, struct skinny_plan *plan) {
    if (step->tokens > SKINNY_MAX_TOKENS || !fits_int(step) || step->columns % 4 ||
        !on_words(step->input, step->input_stride * (int64_t)sizeof(float)) || !on_words(step->norm, 0))
        return -1;
    *plan = (struct skinny_plan){.input = step->input,
                                 .norm = step->norm,
                                 .output = step->output,
                                 .input_stride = (int)step->input_stride,
                                 .output_stride = (int)step->output_stride,
                                 .norm_epsilon = step->norm_epsilon,
                                 .finish = step->finish,
                                 .dense_part.first_chunk = INT_MAX,
                                 .heads.count = divisor_of(1),
                                 .matrix_count = step->matrix_count,
                                 .tokens = (int)step->tokens,
                                 .tokens_inverse = divisor_of((int)step->tokens).inverse,
                                 .columns = (int)step->columns,
                                 .chunks = (int)divide_up(step->columns, TILE_COLUMNS),
                                 .factor = linear_factor(step),
                                 .activation = step->activation,
                                 .interleave = interleave_of(step),
                                 .weights_settled = step->weights_settled};
    return describe_matrices(step, plan);
}

static bool share_out(int groups, struct skinny_blocks blocks, struct skinny_plan *plan) {
    plan->blocks = (int)larger(smaller(groups, blocks.blocks), 1);
    plan->group_stride = plan->blocks / plan->heads.count.value;
    plan->groups_each = groups / plan->blocks;
    plan->longer_shares = groups % plan->blocks;
    if ((int64_t)(plan->groups_each + 1) * 2 * plan->chunks > MAX_BLOCK_UNITS || !choose_patch(plan, blocks))
        return false;
    choose_tasks(plan, blocks.warps);
    return true;
}

bool skinny_lay_out(const struct linear *step, int split_chunks, struct skinny_blocks blocks,
                    struct skinny_plan *plan) {
    const int groups = describe(step, plan);
    plan->split_chunks = split_chunks;
    return groups >= 0 && share_out(groups, blocks, plan);
}

static int group_count(const struct skinny_plan *plan) {
    return plan->groups_each * plan->blocks + plan->longer_shares;
}

void skinny_run_side_by_side(struct skinny_plan *small, struct skinny_plan *large,
                             struct skinny_blocks blocks) {
    const int64_t share = larger(divide_up(group_count(large), blocks.blocks), 1);
    struct skinny_blocks busy = blocks, spare = blocks;
    busy.blocks = (int)divide_up(group_count(large), share);
    spare.blocks -= busy.blocks;
    struct skinny_plan first = *small, second = *large;
    if (group_count(small) > spare.blocks * share || !share_out(group_count(small), spare, &first) ||
        !share_out(group_count(large), busy, &second))
        return;
    first.first_block = busy.blocks;
    *small = first, *large = second;
}

bool skinny_lay_out_experts(const struct experts *step, struct skinny_blocks blocks,
                            struct skinny_plan plans[2]) {
    struct linear gate_and_up = step->gate_and_up, down = step->down;
    const int64_t pairs = down.tokens * step->routing.chosen;
    gate_and_up.output_stride = down.input_stride = step->routing.chosen * down.columns;
    down.matrices[0].scale = NULL; // it goes into the routes' weights
    struct skinny_plan *tall = &plans[0], *wide = &plans[1];
    const int tall_groups = describe(&gate_and_up, tall), wide_groups = describe(&down, wide);
    const int used = (int)smaller(pairs, step->routing.experts);
    const int64_t most = larger(tall_groups, wide_groups < 0 ? 0 : wide->chunks); // that is divided by
    if (pairs > SKINNY_MAX_PAIRS || tall_groups <= 0 || wide_groups < 0 || most * most > INT_MAX / used)
        return false;
    tall->experts = wide->experts = (struct skinny_experts){step->routing,
                                                            step->down.matrices[0].scale,
                                                            divisor_of(tall_groups),
                                                            divisor_of(wide->chunks),
                                                            false,
                                                            0};
    tall->experts.chunks.inverse = wide->experts.groups.inverse = 0;
    tall->form = SKINNY_TALL_EXPERTS, wide->form = SKINNY_WIDE_EXPERTS;
    tall->split_chunks = tall->chunks, wide->split_chunks = wide->chunks;
    wide->chunks *= used;
    return share_out(tall_groups * used, blocks, tall) && share_out(wide_groups, blocks, wide);
}

bool skinny_add_dense_part(struct skinny_plan *wide, const struct skinny_plan *dense,
                           struct skinny_blocks blocks) {
    if (wide->tokens > 1 || dense->interleave != wide->interleave || dense->finish != wide->finish ||
        dense->has_biases_or_scales || (wide->columns | dense->columns) % 8)
        return false;
    struct skinny_plan both = *wide;
    both.matrices[both.matrix_count++] = dense->matrices[0];
    both.matrices[1].first_group = INT_MAX, both.matrices[1].expert_rows = 0;
    both.dense_part =
        (struct skinny_dense_part){wide->chunks, dense->split_chunks, dense->factor, dense->output};
    both.chunks += dense->chunks, both.input_stride += dense->columns;
    both.slot_bytes = (int)larger(wide->slot_bytes, dense->slot_bytes);
    both.has_floats |= dense->has_floats;
    if (!share_out(group_count(wide), blocks, &both) || both.panel_chunks < both.chunks)
        return false;
    *wide = both;
    return true;
}

bool skinny_lay_out_heads(const struct expert_product *product, struct skinny_blocks blocks,
                          struct skinny_plan *plan) {
    struct linear step = product->step;
    struct matrix *stack = &step.matrices[0];
    const int heads = product->experts, rows = (int)stack->rows, stride = (int)step.input_stride;
    if (heads > blocks.blocks || rows % (TILE_ROWS << interleave_of(&step)) || stack->expert_rows != rows ||
        step.output_stride != rows || stack->scale || stride % 4)
        return false;
    stack->rows *= heads, step.input_stride *= heads, step.output_stride *= heads;
    const int groups = describe(&step, plan);
    plan->heads = (struct skinny_heads){divisor_of(heads), rows / TILE_ROWS, stride};
    plan->split_chunks = plan->chunks;
    blocks.blocks -= blocks.blocks % heads;
    return groups >= 0 && share_out(groups, blocks, plan);
}

static struct upcoming_weights plan_upcoming(const struct linear *next, int blocks) {
    struct upcoming_weights upcoming = {0};
    if (!next || blocks == 0)
        return upcoming;
    const struct matrix *matrix = &next->matrices[0];
    const int64_t bytes_each = smaller(matrix->rows * matrix->row_stride / blocks, UPCOMING_BYTES);
    return (struct upcoming_weights){matrix->data, (int)bytes_each};
}

// A warp's queue and slots, for the widest of the step's formats.
static int64_t warp_bytes(const struct linear *step) {
    int64_t slot = 0;
    for (int m = 0; m < step->matrix_count; m++)
        slot = larger(slot, (int64_t)TILE_ROWS * gemm_slot_bytes(step->matrices[m].type));
    return SKINNY_QUEUE_BYTES + slot;
}

// The warps' own memory may take two thirds of what is not `reserved`.
static struct skinny_blocks kernel_blocks(const struct gpu_limits *gpu, const struct forced_variants *forced,
                                          int64_t tokens, int64_t each_warp, int reserved) {
    const int room =
        (forced->small_launches ? (int)smaller(gpu->shared_bytes, 48 << 10) : gpu->shared_bytes) - reserved;
    const int warps = (int)larger(smaller(room * 2 / 3 / each_warp, SKINNY_MAX_WARPS), 1);
    const int64_t scratch =
        smaller(room - warps * each_warp, ample_scratch((int)smaller(tokens, SKINNY_MAX_TOKENS)));
    return (struct skinny_blocks){forced->small_launches ? 2 : gpu->multiprocessors, warps, (int)scratch};
}

static void plan_launch(const struct gpu_limits *gpu, struct skinny_blocks blocks, struct skinny_plan *plan) {
    plan->experts.routes_offset =
        plan->scratch_bytes + blocks.warps * (SKINNY_QUEUE_BYTES + plan->slot_bytes);
    plan->launch =
        launch_of(gpu, plan->groups_each ? plan->blocks : 0, blocks.warps * WARP_THREADS,
                  plan->experts.routes_offset + (plan->form == SKINNY_DENSE ? 0 : SKINNY_ROUTES_BYTES));
}

bool skinny_plan(const struct gpu_limits *gpu, const struct forced_variants *forced,
                 const struct linear *step, const struct linear *next, struct skinny_plan *plan) {
    const struct skinny_blocks blocks = kernel_blocks(gpu, forced, step->tokens, warp_bytes(step), 0);
    if (!skinny_lay_out(step, decoding_split_tiles(gpu, forced, step), blocks, plan))
        return false;
    plan_launch(gpu, blocks, plan);
    plan->upcoming = plan_upcoming(gpu->architecture >= 90 ? next : NULL, (int)plan->launch.blocks_x);
    return true;
}

bool skinny_plan_experts(const struct gpu_limits *gpu, const struct forced_variants *forced,
                         const struct experts *step, struct skinny_plan plans[2]) {
    const struct skinny_blocks blocks =
        kernel_blocks(gpu, forced, step->down.tokens,
                      larger(warp_bytes(&step->gate_and_up), warp_bytes(&step->down)), SKINNY_ROUTES_BYTES);
    if (!skinny_lay_out_experts(step, blocks, plans))
        return false;
    plan_launch(gpu, blocks, &plans[0]);
    plan_launch(gpu, blocks, &plans[1]);
    // The first kernel must wait for the logits. When the second starts, they and the weights are final.
    plans[0].weights_settled = false, plans[1].weights_settled = true;
    return true;
}

bool skinny_plan_groups(const struct gpu_limits *gpu, const struct forced_variants *forced,
                        const struct linear *step, const struct token_groups *groups, int copies,
                        struct skinny_groups_plan *plan) {
    struct skinny_plan *own = &plan->step;
    const struct linear tile = linear_tokens(step, 0, 1);
    *plan = (struct skinny_groups_plan){.groups = *groups, .copies = copies};
    plan->row_tiles = describe(&tile, own);
    if (plan->row_tiles <= 0 || own->has_floats || step->matrix_count != 1 + (step->finish == LINEAR_GATE) ||
        (int64_t)plan->row_tiles * groups->tile_count >= MAX_BLOCK_UNITS)
        return false;
    const int64_t token_bytes =
        own->chunks * (CHUNK_BYTES + 2 * (int64_t)sizeof(float)) + (int64_t)sizeof(int);
    const int64_t room = gpu->shared_bytes - 16;
    const int64_t warps =
        smaller((room - SKINNY_MAX_TOKENS * token_bytes) / own->slot_bytes, SKINNY_MAX_WARPS);
    if (warps < MIN_GROUPS_WARPS)
        return false;
    own->tokens = (int)smaller((room - warps * own->slot_bytes) / token_bytes,
                               forced->small_launches ? SKINNY_MAX_TOKENS : MAX_PANEL_TOKENS);
    const int pieces = own->tokens * own->chunks;
    own->scales_offset = pieces * CHUNK_BYTES;
    own->squares_offset = own->scales_offset + pieces * (int)sizeof(float);
    plan->pairs_offset = own->squares_offset + pieces * (int)sizeof(float);
    own->scratch_bytes = (int)round_up(own->tokens * token_bytes, 16);
    own->launch = launch_of(gpu, forced->small_launches ? 2 : gpu->multiprocessors, (int)warps * WARP_THREADS,
                            own->scratch_bytes + (int)warps * own->slot_bytes);
    return true;
}
