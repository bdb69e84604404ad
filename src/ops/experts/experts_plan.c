#include "ops/experts/experts_plan.h"

enum {
    MAX_CHUNK_TOKENS = 4096,
    MAX_CHUNK_BYTES = 512 << 20, // roughly: a pair's rounded input and its products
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
    int tile = DECODING_MIN_TOKENS;
    while (tile < FUSED_MAX_TOKENS && tile < mean * 3 / 2)
        tile *= 2;
    return 2 * mean >= 3 * (int64_t)WARPGROUP_MAX_TOKENS ? WARPGROUP_MAX_TOKENS : tile;
}

// With as many tiles as the worst routing needs.
static struct token_groups carve_groups(struct carver *scratch, int64_t pairs, int experts, int token_tile) {
    struct token_groups groups = {
        .tile_count = (int)((pairs + smaller(experts, pairs) * (token_tile - 1)) / token_tile),
        .token_tile = token_tile};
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

struct experts_plan experts_plan(const tamis_context *context, const struct experts *step, void *scratch) {
    const struct gpu_limits *gpu = &context->gpu;
    const struct forced_variants *forced = &context->forced;
    const struct linear down = experts_down_by_pairs(step, NULL);
    const int64_t pairs = down.tokens;
    int tile = wanted_token_tile(pairs, step->routing.experts);
    tile = gemm_fitting_token_tile(gpu, forced, &step->gate_and_up, tile);
    tile = gemm_fitting_token_tile(gpu, forced, &down, tile);

    struct carver carver = {.base = scratch};
    struct experts_plan plan = {.choices = carve(&carver, pairs, sizeof *plan.choices)};
    plan.groups = carve_groups(&carver, pairs, step->routing.experts, tile);
    struct carver second = carver; // the two products take turns with the rest
    plan.gate_and_up = gemm_plan_groups(gpu, forced, &step->gate_and_up, &plan.groups, pairs, &carver);
    plan.down = gemm_plan_groups(gpu, forced, &down, &plan.groups, pairs, &second);
    plan.products = carve(&second, pairs * down.output_stride, sizeof(float));
    plan.scratch_bytes = carver.used > second.used ? carver.used : second.used;
    return plan;
}

struct experts_plan expert_product_plan(const tamis_context *context, const struct expert_product *product,
                                        void *scratch) {
    const int64_t pairs = product->step.tokens * product->chosen;
    const int tile = gemm_fitting_token_tile(&context->gpu, &context->forced, &product->step,
                                             wanted_token_tile(pairs, product->experts));
    struct carver carver = {.base = scratch};
    struct experts_plan plan = {.groups = carve_groups(&carver, pairs, product->experts, tile)};
    plan.gate_and_up =
        gemm_plan_groups(&context->gpu, &context->forced, &product->step, &plan.groups, pairs, &carver);
    plan.scratch_bytes = carver.used;
    return plan;
}
