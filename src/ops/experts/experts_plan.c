#include "ops/experts/experts_plan.h"

enum {
    MAX_CHUNK_TOKENS = 4096,
    MAX_CHUNK_BYTES = 576 << 20, // roughly: a pair's rounded input and its products
    MAX_SKINNY_MEAN = 6,         // tokens for each expert; beyond it many would be unpacked twice
    SMALL_CHUNK_TOKENS = 40,     // for tests
};

int64_t experts_chunk_tokens(const tamis_context *context, const struct linear *first, int chosen) {
    const int64_t token_bytes = chosen * (round_up(first->columns + 1, TILE_COLUMNS) * 2 +
                                          larger(first->columns, linear_rows(first)) * 4);
    return context->forced.small_launches
               ? SMALL_CHUNK_TOKENS
               : larger(smaller(MAX_CHUNK_TOKENS, MAX_CHUNK_BYTES / token_bytes), 1);
}

// Every tile unpacks its expert's weights again, and multiplies its empty places too. So a tile has room for
// somewhat more than the mean, and the largest is only for experts that fill several.
static int wanted_token_tile(int64_t pairs, int experts) {
    const int64_t mean = pairs / experts;
    int tile = MIN_TOKEN_TILE;
    while (tile < FUSED_MAX_TOKENS && tile < mean * 3 / 2)
        tile *= 2;
    return 2 * mean >= 3 * (int64_t)WARPGROUP_MAX_TOKENS ? WARPGROUP_MAX_TOKENS : tile;
}

// With as many tiles as the worst routing needs.
static struct token_groups carve_groups(struct carver *scratch, int64_t pairs, int experts, int token_tile) {
    struct token_groups groups = {
        .tile_count = (int)((pairs + smaller(experts, pairs) * (token_tile - 1)) / token_tile),
        .token_tile = token_tile};
    groups.tiles_used = carve(scratch, 1, sizeof *groups.tiles_used);
    groups.tiles = carve(scratch, groups.tile_count, sizeof *groups.tiles);
    groups.places = carve(scratch, pairs, sizeof *groups.places);
    groups.pairs = carve(scratch, (int64_t)groups.tile_count * token_tile, sizeof *groups.pairs);
    return groups;
}

struct linear experts_down_by_pairs(const struct experts *step, float *products) {
    struct linear down = step->down;
    down.tokens *= step->routing.chosen;
    down.input_stride = down.columns;
    down.output = products;
    down.output_stride = down.matrices[0].rows;
    down.finish = LINEAR_STORE;
    down.factor = 1;
    down.matrices[0].bias = down.matrices[0].scale = NULL;
    return down;
}

// That kernel reads the whole 16-byte words under a stack, which only a model's orders of sums allow.
static bool suits_skinny(const tamis_context *context, const struct linear *step, int64_t pairs,
                         int experts) {
    bool suits = step->order != SUMS_PROMPT && context->forced.linear == LINEAR_ANY &&
                 pairs <= (int64_t)MAX_SKINNY_MEAN * experts;
    for (const struct matrix *matrix = step->matrices; matrix < step->matrices + step->matrix_count; matrix++)
        suits &= step->order == SUMS_DECODING ||
                 on_words(matrix->data,
                          ((experts - 1) * matrix->expert_rows + matrix->rows - 1) * matrix->row_stride +
                              tamis_row_bytes(matrix->type, step->columns));
    const struct token_groups groups = carve_groups(&(struct carver){0}, pairs, experts, SKINNY_MAX_TOKENS);
    return suits && skinny_plan_groups(&context->gpu, &context->forced, step, &groups, 1,
                                       &(struct skinny_groups_plan){0});
}

struct experts_plan experts_plan(const tamis_context *context, const struct experts *step, bool may_be_skinny,
                                 void *scratch) {
    const struct gpu_limits *gpu = &context->gpu;
    const struct forced_variants *forced = &context->forced;
    const struct linear down = experts_down_by_pairs(step, NULL);
    const int64_t pairs = down.tokens;
    const int experts = step->routing.experts;
    struct experts_plan plan = {.skinny = may_be_skinny &&
                                          suits_skinny(context, &step->gate_and_up, pairs, experts) &&
                                          suits_skinny(context, &down, pairs, experts)};
    int tile = gemm_fitting_token_tile(gpu, forced, &step->gate_and_up, wanted_token_tile(pairs, experts));
    tile = gemm_fitting_token_tile(gpu, forced, &down, tile);

    struct carver carver = {.base = scratch};
    plan.ids = carve(&carver, pairs, sizeof *plan.ids);
    plan.weights = carve(&carver, pairs, sizeof *plan.weights);
    plan.groups = carve_groups(&carver, pairs, experts, plan.skinny ? SKINNY_MAX_TOKENS : tile);
    struct carver second = carver; // the two products take turns with the rest
    if (!plan.skinny) {
        plan.gate_and_up = gemm_plan_groups(gpu, forced, &step->gate_and_up, &plan.groups, pairs, &carver);
        plan.down = gemm_plan_groups(gpu, forced, &down, &plan.groups, pairs, &second);
    }
    plan.products = carve(&second, pairs * down.output_stride, sizeof(float));
    plan.scratch_bytes = carver.used > second.used ? carver.used : second.used;
    return plan;
}

struct experts_plan expert_product_plan(const tamis_context *context, const struct expert_product *product,
                                        bool may_be_skinny, void *scratch) {
    const int64_t pairs = product->step.tokens * product->chosen;
    const int tile = gemm_fitting_token_tile(&context->gpu, &context->forced, &product->step,
                                             wanted_token_tile(pairs, product->experts));
    struct carver carver = {.base = scratch};
    struct experts_plan plan = {.skinny = may_be_skinny &&
                                          suits_skinny(context, &product->step, pairs, product->experts)};
    plan.groups = carve_groups(&carver, pairs, product->experts, plan.skinny ? SKINNY_MAX_TOKENS : tile);
    if (!plan.skinny)
        plan.gate_and_up =
            gemm_plan_groups(&context->gpu, &context->forced, &product->step, &plan.groups, pairs, &carver);
    plan.scratch_bytes = carver.used;
    return plan;
}
