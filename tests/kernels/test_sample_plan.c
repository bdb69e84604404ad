// The planner of the GPU's sampling, against the limits of cards that cannot be tested on.
#include "ops/sample/sample_plan.h"
#include "support/cards.h"
#include "support/harness.h"

static void check_plan(const struct gpu_limits *card, struct forced_variants forced, int64_t rows,
                       int32_t vocabulary) {
    const struct sample_job job = {.rows = rows, .vocabulary = vocabulary};
    struct carver measured = {0};
    struct sample_plan plan;
    sample_plan(card, &forced, &job, &measured, &plan);
    assert_launchable(card, &plan.launch, 32, SAMPLE_THREADS);
    const size_t slice_bytes = plan.variant == SAMPLE_SPILLED ? 0 : plan.slice * sizeof(float);
    assert_true((size_t)plan.launch.shared_bytes >= sizeof(struct sample_shared) + slice_bytes);
    assert_in_range(plan.cluster_blocks, 1, MAX_CLUSTER);
    assert_in_range(plan.launch_rows, 1, smaller(rows, INT32_MAX / plan.cluster_blocks));
    assert_true((int64_t)plan.cluster_blocks * plan.slice >= vocabulary);
    assert_int_equal(plan.slice % (SAMPLE_WARPS * SWEPT_LINES * LINE_TOKENS), 0);
    assert_true(plan.slice / SAMPLE_WARPS / LINE_TOKENS <= 32 << plan.mark_shift);
    assert_in_range(measured.used, 0, 136 << 20);
    // Blocks that wait for one another must all be running.
    assert_true(plan.cluster_blocks == 1 || plan.launch.cluster == plan.cluster_blocks ||
                plan.launch.cooperative);
    assert_true(!plan.launch.cooperative || plan.launch_rows * plan.cluster_blocks <= card->multiprocessors);
}

static void every_plan_fits_its_card(void **state) {
    (void)state;
    static const int64_t row_counts[] = {1, 3, 32, 256, 100000, (int64_t)1 << 32};
    for (size_t c = 0; c < COUNT_OF(cards); c++)
        for (enum sample_variant variant = SAMPLE_ANY; variant <= SAMPLE_SPILLED; variant++)
            for (size_t r = 0; r < COUNT_OF(row_counts); r++)
                for (int32_t vocabulary = TAMIS_MAX_VOCABULARY; vocabulary > 0;
                     vocabulary -= vocabulary / 8 + 1)
                    check_plan(&cards[c],
                               (struct forced_variants){.sample = variant, .small_launches = r % 2},
                               row_counts[r], vocabulary);
}

static void one_row_is_spread_over_many_blocks_on_every_card(void **state) {
    (void)state;
    const struct sample_job job = {.rows = 1, .vocabulary = 128256};
    for (size_t c = 0; c < COUNT_OF(cards); c++) {
        struct sample_plan plan;
        sample_plan(&cards[c], &(struct forced_variants){0}, &job, &(struct carver){0}, &plan);
        assert_int_equal(plan.variant, cards[c].cluster ? SAMPLE_CLUSTER : SAMPLE_COOPERATIVE);
        assert_true(plan.cluster_blocks >= 8);
    }
}

int main(void) {
    const struct CMUnitTest tests[] = {cmocka_unit_test(every_plan_fits_its_card),
                                       cmocka_unit_test(one_row_is_spread_over_many_blocks_on_every_card)};
    return cmocka_run_group_tests(tests, NULL, NULL);
}
