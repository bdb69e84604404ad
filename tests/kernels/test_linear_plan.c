// The planner of the GPU's linear step, against the limits of cards that cannot be tested on.
#include "format/types.h"
#include "ops/matmul/matvec/linear_plan.h"
#include "support/cards.h"
#include "support/harness.h"

static void check_plan(const struct gpu_limits *card, const struct linear *step) {
    struct linear_plan plan;
    linear_plan(card, step, &plan);
    const struct launch *launch = &plan.launch;
    assert_launchable(card, launch, 32, LINEAR_MAX_THREADS);
    assert_true((int64_t)plan.segments * SEGMENT_COLUMNS >= step->columns);
    assert_in_range(plan.rows_per_pass * plan.segments * OCTET_LANES, 1, launch->threads);
    assert_true(plan.staged || plan.rounded_offset >= launch->threads / OCTET_LANES * plan.slot_bytes);

    int64_t most_items = 0;
    for (int m = 0; m < step->matrix_count; m++) {
        const struct matrix_plan *layout = &plan.matrices[m];
        assert_int_equal((int64_t)layout->rows_each * launch->blocks_x + layout->longer_shares,
                         step->matrices[m].rows);
        assert_true(layout->segment_bytes == 0 || plan.slot_bytes >= layout->segment_bytes + 14);
        most_items += layout->rows_each + (layout->longer_shares > 0);
    }
    assert_true(plan.sums_offset + most_items * plan.segments * (int64_t)sizeof(float) <=
                launch->shared_bytes);
    if (!plan.staged)
        return;
    assert_true(card->architecture >= 90 && step->matrix_count == 1 && plan.matrices[0].row_bytes % 16 == 0);
    assert_true(plan.rounded_offset >= STAGED_SIGNAL_BYTES + most_items * plan.matrices[0].row_bytes);
    assert_in_range(most_items, 1, STAGED_MAX_PASSES * plan.rows_per_pass);
    assert_true(2 * launch->shared_bytes < card->shared_bytes);
}

static void every_plan_fits_its_card(void **state) {
    (void)state;
    _Alignas(16) static uint8_t nowhere[16];
    static const int64_t row_counts[] = {1, 13, 4096, 151552, 3000000};
    for (size_t c = 0; c < COUNT_OF(cards); c++)
        for (int t = 0; t < weight_type_count; t++)
            for (size_t r = 0; r < COUNT_OF(row_counts); r++)
                for (int count = 1; count <= LINEAR_MAX_MATRICES; count++) {
                    struct linear step = {.matrix_count = count, .tokens = 1};
                    for (int m = 0; m < count; m++)
                        step.matrices[m] =
                            (struct matrix){.data = nowhere,
                                            .rows = row_counts[r] + m,
                                            .type = weight_types[(t + m) % weight_type_count].type};
                    const int64_t longest = linear_max_columns(&cards[c], &step);
                    assert_true(longest >= 16384); // the widest model's rows take one launch
                    for (step.columns = 256; step.columns <= longest; step.columns += 768) {
                        step.matrices[0].row_stride = tamis_row_bytes(step.matrices[0].type, step.columns);
                        check_plan(&cards[c], &step);
                    }
                    step.columns = longest;
                    check_plan(&cards[c], &step);
                }
}

int main(void) {
    const struct CMUnitTest tests[] = {cmocka_unit_test(every_plan_fits_its_card)};
    return cmocka_run_group_tests(tests, NULL, NULL);
}
