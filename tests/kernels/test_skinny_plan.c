// The planners of a model's products, against the limits of cards that cannot be tested on.
#include "format/types.h"
#include "ops/matmul/gemm/gemm_plan.h"
#include "support/cards.h"
#include "support/skinny_plans.h"

static const struct forced_variants unforced;

// Returns the length of a split.
static int check_few_rows(const struct gpu_limits *card, struct linear step) {
    struct skinny_plan plan;
    for (step.tokens = 1; step.tokens <= SKINNY_MAX_TOKENS; step.tokens++) {
        assert_true(skinny_plan(card, &unforced, &step, &step, &plan));
        assert_launchable(card, &plan.launch, 4 * WARP_THREADS, SKINNY_MAX_WARPS * WARP_THREADS);
        assert_skinny_layout(&step, &plan, card->multiprocessors);
        assert_true(plan.launch.shared_bytes >=
                    plan.scratch_bytes + plan.launch.threads / WARP_THREADS * plan.slot_bytes);
    }
    assert_false(skinny_plan(card, &unforced, &step, NULL, &(struct skinny_plan){0}));
    return plan.split_chunks;
}

static void check_many_rows(const struct gpu_limits *card, struct linear step, int split_chunks) {
    const struct gemm_limits limits = {card, &unforced, true, SIZE_MAX};
    for (step.tokens = 1; step.tokens <= 4096; step.tokens = 4 * step.tokens + 1) {
        step.order = SUMS_DECODING;
        const struct gemm_plan decoding = gemm_plan(&limits, &step, NULL);
        assert_true(decoding.variant == LINEAR_FUSED || decoding.variant == LINEAR_WARPGROUPS);
        assert_int_equal(decoding.merged_tiles ? decoding.merged_tiles
                                               : divide_up(decoding.column_tiles, decoding.splits),
                         split_chunks);
        assert_true(!decoding.merged_tiles || decoding.splits == 1);
        assert_in_range(decoding.token_tile, MIN_TOKEN_TILE, DECODING_MAX_TOKENS);
        assert_true(decoding.shared_bytes <= card->shared_bytes);
        step.order = SUMS_PROMPT;
        const struct gemm_plan prompt = gemm_plan(&limits, &step, NULL);
        assert_int_equal(prompt.variant, decoding.variant);
        assert_int_equal(prompt.splits, 1);
        assert_true(prompt.shared_bytes <= card->shared_bytes);
    }
}

static void any_number_of_rows_fits_and_is_split_alike(void **state) {
    (void)state;
    static _Alignas(16) float nowhere[4];
    static const int64_t shapes[][2] = {{13, 256},     {4096, 4096},   {1024, 14336},
                                        {14336, 5120}, {151552, 8192}, {640, 53248}};
    for (size_t c = 0; c < COUNT_OF(cards); c++)
        for (int t = 0; t < weight_type_count; t++)
            for (size_t s = 0; s < COUNT_OF(shapes); s++)
                for (int count = 1; count <= LINEAR_MAX_MATRICES; count++) {
                    const int64_t columns = shapes[s][1];
                    struct linear step = {.matrix_count = count,
                                          .finish = count == 1   ? LINEAR_ADD
                                                    : count == 2 ? LINEAR_GATE
                                                                 : LINEAR_STORE,
                                          .columns = columns,
                                          .input = nowhere,
                                          .input_stride = columns,
                                          .norm = count > 1 ? nowhere : NULL};
                    for (int m = 0; m < count; m++) {
                        const tamis_type type = weight_types[(t + m / 2) % weight_type_count].type;
                        step.matrices[m] = (struct matrix){(uint8_t *)nowhere, shapes[s][0],
                                                           tamis_row_bytes(type, columns), .type = type};
                    }
                    check_many_rows(&cards[c], step, check_few_rows(&cards[c], step));
                }
}

int main(void) {
    const struct CMUnitTest tests[] = {cmocka_unit_test(any_number_of_rows_fits_and_is_split_alike)};
    return cmocka_run_group_tests(tests, NULL, NULL);
}
