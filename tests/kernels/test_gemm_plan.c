// The planner of the GPU's linear step for several tokens, against the limits of cards that cannot be tested
// on.
#include <inttypes.h>
#include <stdio.h>

#include "ops/matmul/gemm/gemm_plan.h"
#include "support/cards.h"
#include "support/routes.h"
#include "support/weights.h"

// As tamis/matmul.h states it.
static const size_t most_scratch = 1 << 30;

struct survey {
    struct gemm_limits limits;
    struct linear step;
    struct gemm_plan plan;
};

static bool has_type(const struct linear *step, bool block) {
    for (int m = 0; m < step->matrix_count; m++)
        if (type_has_blocks(step->matrices[m].type) == block)
            return true;
    return false;
}

static void check_fused(const struct survey *survey) {
    const struct gemm_plan *plan = &survey->plan;
    assert_false(has_type(&survey->step, false));
    assert_int_equal(plan->token_tile & (plan->token_tile - 1), 0);
    int needed = FUSED_STAGES(plan->token_tile) * plan->token_tile * TILE_COLUMNS / 2 +
                 plan->warps * plan->warp_bytes / 2;
    if (plan->variant == LINEAR_WARPGROUPS) {
        assert_true(survey->limits.gpu->warpgroups);
        assert_in_range(plan->token_tile, MIN_TOKEN_TILE, WARPGROUP_MAX_TOKENS);
        assert_int_equal(plan->warps, FUSED_MAX_WARPS);
        assert_in_range(plan->stages, 2, WARPGROUP_MAX_STAGES);
        assert_in_range(plan->slots, 1, 2);
        needed = plan->stages * WARPGROUP_STAGE_BYTES(plan->token_tile) + WARPGROUP_SIGNAL_BYTES +
                 plan->slots * plan->warps * plan->warp_bytes;
    } else {
        assert_in_range(plan->token_tile, MIN_TOKEN_TILE, FUSED_MAX_TOKENS);
        assert_in_range(plan->warps, FUSED_MIN_WARPS, FUSED_MAX_WARPS);
    }
    assert_in_range(plan->shared_bytes, needed, survey->limits.gpu->shared_bytes);
    assert_true(plan->shared_bytes >= 4 * plan->token_tile * STAGED_STRIDE);
    const int64_t split_tiles = divide_up(plan->column_tiles, plan->splits);
    assert_true((plan->splits - 1) * split_tiles < plan->column_tiles); // the last split is not empty
    const int64_t groups = fused_groups(&survey->step, plan);
    assert_true(groups * plan->warps * TILE_ROWS >= plan->rows);
    assert_in_range(groups * divide_up(plan->chunk_tokens, plan->token_tile) * plan->splits, 1, INT32_MAX);
}

static void check_compact(const struct survey *survey) {
    const struct gemm_plan *plan = &survey->plan;
    const struct linear *step = &survey->step;
    assert_true(step->matrix_count == 1 && step->finish == LINEAR_STORE && !has_type(step, false));
    assert_int_equal(plan->scratch_bytes, 0);
    assert_int_equal(plan->chunk_tokens, step->tokens);
    assert_true(plan->token_tile == 8 || plan->token_tile == 16 || plan->token_tile == 32);
    assert_in_range(divide_up(step->tokens, plan->token_tile), 1, MAX_GRID_Y);
    assert_in_range(plan->splits, 1, plan->column_tiles);
    assert_in_range(plan->warps * plan->splits, 1, COMPACT_WARPS);
    assert_true(plan->warp_bytes >= TILE_ROWS * gemm_slot_bytes(step->matrices[0].type) &&
                plan->warp_bytes >= 4 * plan->token_tile * COMPACT_SUMS_STRIDE && plan->warp_bytes % 16 == 0);
    const int64_t input = plan->token_tile * (16 * plan->column_tiles * COMPACT_TILE_WORDS + 4);
    assert_in_range(plan->shared_bytes, input + (int64_t)plan->warps * plan->splits * plan->warp_bytes,
                    survey->limits.gpu->shared_bytes);
}

static void check_blas(const struct survey *survey) {
    const struct gemm_plan *plan = &survey->plan;
    assert_true(survey->limits.has_blas);
    assert_int_equal(plan->splits, 1);
    assert_int_equal(plan->slice_rows > 0, has_type(&survey->step, true));
    assert_in_range(EXPAND_WARPS * EXPAND_WARP_BYTES, 0, survey->limits.gpu->shared_bytes);
    for (int m = 0; m < survey->step.matrix_count; m++) {
        assert_true(survey->step.matrices[m].type != TAMIS_BF16 || survey->limits.gpu->bf16);
        assert_true(!plan->input_as_is || survey->step.matrices[m].type == TAMIS_F32); // as the input is
    }
}

// Its parts are aligned, in order, and as large as the kernels take them to be.
static void check_scratch(const struct survey *survey, const uint8_t *scratch) {
    const struct gemm_plan *plan = &survey->plan;
    const int64_t columns = plan->column_tiles * TILE_COLUMNS;
    int64_t input_bytes = 2;
    for (int m = 0; m < survey->step.matrix_count; m++)
        input_bytes = survey->step.matrices[m].type == TAMIS_F32 ? 4 : input_bytes;
    const int64_t rounded = plan->input_as_is ? 0 : plan->chunk_tokens;
    const struct {
        const void *start;
        int64_t bytes;
    } parts[] = {
        {plan->rounded, round_up(rounded, plan->token_tile) * columns * input_bytes},
        {plan->scales, 4 * rounded},
        {plan->products, plan->direct ? 0 : 4 * plan->splits * plan->chunk_tokens * plan->rows},
        {plan->halves, 2 * plan->slice_rows * columns},
        {plan->blas_workspace, (int64_t)plan->blas_bytes},
    };
    int64_t end = 0;
    for (size_t i = 0; i < COUNT_OF(parts); i++) {
        const int64_t start = (const uint8_t *)parts[i].start - scratch;
        assert_true(start >= end && start % CARVE_ALIGNMENT == 0);
        end = start + parts[i].bytes;
    }
    assert_in_range(plan->scratch_bytes, end, most_scratch);
    assert_true(plan->scratch_bytes <= survey->limits.scratch_bytes);
}

static void check_coverage(const struct survey *survey) {
    const struct gemm_plan *plan = &survey->plan;
    const struct linear *step = &survey->step;
    assert_in_range(plan->chunk_tokens, 1, step->tokens);
    assert_in_range(plan->column_tiles * TILE_COLUMNS - step->columns, 0, TILE_COLUMNS - 1);
    assert_true(!plan->direct || plan->splits == 1);
    assert_true(!plan->direct || step->finish == LINEAR_STORE || plan->variant != LINEAR_BLAS);
    int64_t rows = 0;
    for (int m = 0; m < step->matrix_count; m++) {
        rows += step->matrices[m].rows;
        if (type_has_blocks(step->matrices[m].type))
            assert_true(plan->warp_bytes >=
                        TILE_ROWS * tamis_row_bytes(step->matrices[m].type, TILE_COLUMNS));
    }
    assert_int_equal(plan->rows, rows);
}

// The query's answer must lead the call to the plan that it was made for.
static void check_same_again(const struct survey *survey) {
    struct gemm_limits limits = survey->limits;
    limits.scratch_bytes = survey->plan.scratch_bytes;
    const struct gemm_plan again = gemm_plan(&limits, &survey->step, NULL), *plan = &survey->plan;
    assert_int_equal(again.variant, plan->variant);
    assert_int_equal(again.scratch_bytes, plan->scratch_bytes);
    assert_int_equal(again.chunk_tokens, plan->chunk_tokens);
    assert_int_equal(again.splits, plan->splits);
    assert_int_equal(again.slice_rows, plan->slice_rows);
}

static void check_plan(struct survey *survey) {
    static uint8_t scratch[1]; // only its address is used
    survey->plan = gemm_plan(&survey->limits, &survey->step, scratch);
    check_same_again(survey);
    if (survey->plan.variant == LINEAR_MATVEC) {
        assert_int_equal(survey->plan.scratch_bytes, 0);
        assert_true(has_type(&survey->step, false) || survey->limits.scratch_bytes < most_scratch ||
                    survey->limits.forced->linear == LINEAR_MATVEC);
        return;
    }
    if (survey->plan.variant == LINEAR_COMPACT) {
        check_compact(survey);
        return;
    }
    check_coverage(survey);
    check_scratch(survey, scratch);
    (survey->plan.variant == LINEAR_BLAS ? check_blas : check_fused)(survey);
}

static struct linear step_of(enum linear_finish finish, int type, int64_t rows, int64_t columns,
                             int64_t tokens) {
    struct linear step = {.finish = finish, .columns = columns, .tokens = tokens};
    step.matrix_count = finish == LINEAR_GATE ? 2 : finish == LINEAR_ADD || type % 2 ? 1 : 3;
    for (int m = 0; m < step.matrix_count; m++) {
        const tamis_type chosen = weight_types[(type + m / 2) % weight_type_count].type;
        step.matrices[m] =
            (struct matrix){.rows = rows, .row_stride = tamis_row_bytes(chosen, columns), .type = chosen};
        step.output_stride += rows;
    }
    return step;
}

static void check_every_limit(const struct gpu_limits *card, const struct route *route, struct linear step) {
    static const size_t limits[] = {0, 9000, 300000, 3 << 20, 20 << 20, 100 << 20, SIZE_MAX};
    static char text[200];
    const struct forced_variants forced = {.linear = route->variant, .small_launches = route->small_launches};
    for (size_t i = 0; i < COUNT_OF(limits); i++) {
        (void)snprintf(
            text, sizeof text, "sm_%d, %s, limit %zu: %d of %s %" PRId64 " x %" PRId64 ", %" PRId64 " tokens",
            card->architecture, route->name, limits[i], step.matrix_count,
            tamis_type_name(step.matrices[0].type), step.matrices[0].rows, step.columns, step.tokens);
        note_call(text);
        check_plan(
            &(struct survey){.limits = {card, &forced, !route->without_blas, limits[i]}, .step = step});
    }
    note_call(NULL);
}

// The lists' lengths share no factor, so their items meet in many ways.
static void every_plan_fits_its_card_and_its_scratch(void **state) {
    (void)state;
    static const int64_t rows[] = {1, 130, 4096, 28672, 3000000};
    static const int64_t columns[] = {256, 1280, 4096, 11008, 14336, 28672, 1 << 18};
    static const int64_t tokens[] = {2, 8, 9, 33, 65, 129, 256, 257, 600, 4097, 65536};
    static const enum linear_finish finishes[] = {LINEAR_STORE, LINEAR_ADD, LINEAR_GATE};
    size_t turn = 0;
    for (size_t c = 0; c < COUNT_OF(cards); c++)
        for (const struct route *route = routes; route < routes + ROUTE_COUNT; route++)
            for (int type = 0; type < weight_type_count; type++)
                for (int repeat = 0; repeat < 37; repeat++, turn++)
                    check_every_limit(&cards[c], route,
                                      step_of(finishes[turn % COUNT_OF(finishes)], type,
                                              rows[turn % COUNT_OF(rows)], columns[turn % COUNT_OF(columns)],
                                              tokens[turn % COUNT_OF(tokens)]));
}

static enum linear_variant variant_for(const struct gpu_limits *card, enum linear_variant forced,
                                       bool has_blas, tamis_type type, int64_t tokens) {
    const struct gemm_limits limits = {card, &(struct forced_variants){.linear = forced}, has_blas, SIZE_MAX};
    const struct linear step = step_of(LINEAR_ADD, (int)(type_find(type) - weight_types), 4096, 4096, tokens);
    return gemm_plan(&limits, &step, NULL).variant;
}

static void the_variant_follows_the_tokens_the_type_and_cublas(void **state) {
    (void)state;
    for (const struct gpu_limits *card = cards; card < cards + COUNT_OF(cards); card++) {
        assert_int_equal(variant_for(card, LINEAR_ANY, true, TAMIS_Q4_K, 1), LINEAR_MATVEC);
        const enum linear_variant fused = card->warpgroups ? LINEAR_WARPGROUPS : LINEAR_FUSED;
        assert_int_equal(variant_for(card, LINEAR_ANY, true, TAMIS_Q4_K, 16), fused);
        assert_int_equal(variant_for(card, LINEAR_ANY, true, TAMIS_Q4_K, 512),
                         card->warpgroups ? fused : LINEAR_BLAS);
        assert_int_equal(variant_for(card, LINEAR_ANY, false, TAMIS_Q4_K, 512), fused);
        assert_int_equal(variant_for(card, LINEAR_ANY, true, TAMIS_F16, 16), LINEAR_BLAS);
        assert_int_equal(variant_for(card, LINEAR_ANY, true, TAMIS_BF16, 16),
                         card->bf16 ? LINEAR_BLAS : LINEAR_MATVEC);
        assert_int_equal(variant_for(card, LINEAR_ANY, false, TAMIS_F16, 16), LINEAR_MATVEC);
        assert_int_equal(variant_for(card, LINEAR_MATVEC, true, TAMIS_Q4_K, 512), LINEAR_MATVEC);
        assert_int_equal(variant_for(card, LINEAR_FUSED, true, TAMIS_Q4_K, 512), LINEAR_FUSED);
        assert_int_equal(variant_for(card, LINEAR_BLAS, true, TAMIS_Q4_K, 2), LINEAR_BLAS);
    }
}

static void a_small_product_takes_one_launch_and_no_scratch(void **state) {
    (void)state;
    for (const struct gpu_limits *card = cards; card < cards + COUNT_OF(cards); card++) {
        struct gemm_limits limits = {card, &(struct forced_variants){0}, false, SIZE_MAX};
        struct linear step = step_of(LINEAR_ADD, (int)(type_find(TAMIS_Q4_K) - weight_types), 600, 1024, 5);
        step.finish = LINEAR_STORE;
        assert_int_equal(gemm_plan(&limits, &step, NULL).variant, LINEAR_COMPACT);
        step.tokens = 5000, step.matrices[0].rows = 9000;
        assert_int_not_equal(gemm_plan(&limits, &step, NULL).variant, LINEAR_COMPACT);
        limits.scratch_bytes = 0;
        assert_int_equal(gemm_plan(&limits, &step, NULL).variant, LINEAR_COMPACT);
    }
}

static void cublas_gets_no_block_weights_with_ragged_outputs(void **state) {
    (void)state;
    for (const struct gpu_limits *card = cards; card < cards + COUNT_OF(cards); card++)
        for (int64_t rows = 5000; rows <= 5001; rows++) {
            const struct gemm_limits limits = {card, &(struct forced_variants){0}, true, SIZE_MAX};
            struct linear step =
                step_of(LINEAR_ADD, (int)(type_find(TAMIS_Q4_K) - weight_types), rows, 4096, 2048);
            step.finish = LINEAR_STORE;
            assert_int_equal(gemm_plan(&limits, &step, NULL).variant == LINEAR_BLAS, rows == 5000);
        }
}

static void check_strides(const struct gpu_limits *card, struct linear step) {
    const struct gemm_limits limits = {card, &(struct forced_variants){0}, true, SIZE_MAX};
    const struct gemm_plan packed = gemm_plan(&limits, &step, NULL);
    for (int padding = 0; padding < 8 * 8; padding++) {
        step.input_stride = step.columns + padding / 8;
        step.output_stride = linear_rows(&step) + padding % 8;
        const struct gemm_plan measured = gemm_plan_for_shapes(&limits, &step);
        assert_int_equal(measured.scratch_bytes, packed.scratch_bytes);
        assert_int_equal(measured.variant, packed.variant);
        struct gemm_limits given = limits;
        given.scratch_bytes = measured.scratch_bytes;
        const struct gemm_plan run = gemm_plan(&given, &step, NULL);
        assert_int_not_equal(run.variant, LINEAR_MATVEC);
        assert_true(run.scratch_bytes <= measured.scratch_bytes);
        assert_true(run.variant != LINEAR_BLAS || measured.variant == LINEAR_BLAS);
    }
}

static void one_measure_of_scratch_serves_any_strides(void **state) {
    (void)state;
    static const int64_t rows[] = {4096, 5001, 50257};
    for (const struct gpu_limits *card = cards; card < cards + COUNT_OF(cards); card++)
        for (size_t i = 0; i < COUNT_OF(rows); i++)
            for (int64_t tokens = 8; tokens <= 2048; tokens *= 4) {
                struct linear step =
                    step_of(LINEAR_ADD, (int)(type_find(TAMIS_Q4_K) - weight_types), rows[i], 768, tokens);
                step.finish = LINEAR_STORE;
                check_strides(card, step);
            }
}

int main(void) {
    const struct CMUnitTest tests[] = {
        RECORDED_TEST(every_plan_fits_its_card_and_its_scratch),
        cmocka_unit_test(the_variant_follows_the_tokens_the_type_and_cublas),
        cmocka_unit_test(a_small_product_takes_one_launch_and_no_scratch),
        cmocka_unit_test(cublas_gets_no_block_weights_with_ragged_outputs),
        cmocka_unit_test(one_measure_of_scratch_serves_any_strides),
    };
    return cmocka_run_group_tests(tests, NULL, NULL);
}
