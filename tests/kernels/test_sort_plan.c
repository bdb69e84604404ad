// The planners of the GPU's sort and top-k: their choices, the cards' limits, and the promised workspace.
#include <inttypes.h>

#include "ops/sort/sort_plan.h"
#include "ops/topk/select_plan.h"
#include "support/cards.h"
#include "support/harness.h"

enum { MEBIBYTE = 1 << 20, H100 = 3 };

static const struct forced_variants unforced;
static const int64_t row_counts[] = {1, 2, 7, 64, 1000, 70000, 3000000};

static struct sort_job sort_job_of(int64_t rows, int64_t columns, int key_bytes, int value_bytes,
                                   bool argsort) {
    return (struct sort_job){.rows = rows,
                             .columns = columns,
                             .order = mapped_order(key_bytes),
                             .keys = {.bytes = key_bytes},
                             .values = {.bytes = argsort ? 0 : value_bytes},
                             .sorted_keys = {.bytes = argsort ? 0 : key_bytes},
                             .sorted_values = {.bytes = value_bytes}};
}

// Both radix kernels give each digit a thread. Merges, and the count of digits, have rows along the grid's y.
static void check_sort_launch(const struct gpu_limits *card, const struct sort_plan *plan) {
    if (plan->variant == SORT_NETWORK)
        assert_launchable(card, &plan->launch, NETWORK_THREADS, NETWORK_THREADS);
    else
        assert_launchable(card, &plan->launch, DIGITS,
                          plan->variant == SORT_RADIX ? RADIX_MAX_THREADS : BLOCK_SORT_MAX_THREADS);
    assert_in_range(plan->batch_rows, 1, plan->passes > 1 ? 65535 : INT32_MAX);
}

static size_t check_sort(const struct gpu_limits *card, struct sort_job job) {
    struct carver measured = {0};
    struct sort_plan plan;
    sort_plan(card, &unforced, &job, &measured, &plan);
    check_sort_launch(card, &plan);
    assert_in_range(plan.batch_rows, 1, job.rows);
    if (plan.variant == SORT_RADIX)
        assert_in_range(plan.batch_rows * plan.launch_tiles * plan.tile, 1, (1 << 29) - 1);
    else
        assert_true((int64_t)plan.tile * (plan.passes > 1 ? plan.ways : 1) *
                        (plan.passes > 2 ? plan.ways : 1) >=
                    job.columns);
    const int64_t copies =
        job.rows * job.columns * ((job.sorted_keys.bytes ? 1 : 2) * job.keys.bytes + job.sorted_values.bytes);
    if ((int64_t)measured.used + CARVE_ALIGNMENT > copies + copies / 10 + MEBIBYTE)
        fail_msg("%" PRId64 " x %" PRId64 " of %d and %d bytes takes %zu", job.rows, job.columns,
                 job.keys.bytes, job.sorted_values.bytes, measured.used);
    return measured.used;
}

static struct select_job select_job_of(int64_t rows, int64_t columns, int64_t k, int key_bytes) {
    return (struct select_job){.rows = rows, .columns = columns, .k = k, .order = mapped_order(key_bytes)};
}

// The blocks of a cooperative launch wait for one another, so each needs a multiprocessor. No card has memory
// for a row that would need more.
static void check_team(const struct gpu_limits *card, const struct select_plan *plan) {
    const int64_t columns = plan->team.job.columns;
    assert_in_range(plan->launch.blocks_x, columns / INT32_MAX + 1, TEAM_MAX_BLOCKS);
    if (plan->launch.cooperative && columns <= card->multiprocessors * ((int64_t)1 << 30))
        assert_true(plan->batch_rows * plan->launch.blocks_x <= card->multiprocessors);
}

static void check_select(const struct gpu_limits *card, struct select_job job) {
    struct carver measured = {0};
    struct select_plan plan;
    select_plan(card, &unforced, &job, &measured, &plan);
    assert_launchable(card, &plan.launch, 32,
                      plan.variant == SELECT_RADIX ? TEAM_THREADS : SELECT_MAX_THREADS);
    assert_in_range(plan.batch_rows, 1, plan.variant == SELECT_BLOCK ? INT32_MAX : 65535); // along x, or y
    const int64_t held = (int64_t)plan.launch.threads * SELECT_KEY_BYTES / held_bytes(&job.order);
    if (plan.variant == SELECT_RADIX)
        check_team(card, &plan);
    else if (plan.row_lanes)
        assert_true(plan.row_lanes * LANES_ITEMS >= job.columns && job.k <= LANES_MAX_K);
    else
        assert_true(level_length(job.columns, plan.pyramid.shift, plan.pyramid.top) <= held);
    if (plan.variant == SELECT_PYRAMID)
        assert_true(job.k << plan.pyramid.shift <= held);
    if (job.k > job.columns / 100)
        return;
    // At worst the values go to the workspace too, and are sorted there with 8-byte indices.
    const size_t sorting = check_sort(card, sort_job_of(job.rows, job.k, job.order.bytes, 8, false));
    const int64_t bytes = larger((int64_t)measured.used, (int64_t)sorting) +
                          job.rows * job.k * job.order.bytes + 2 * CARVE_ALIGNMENT;
    if (bytes > job.rows * job.columns * job.order.bytes / 4 + MEBIBYTE)
        fail_msg("the top %" PRId64 " of %" PRId64 " x %" PRId64 " of %d bytes takes %" PRId64, job.k,
                 job.rows, job.columns, job.order.bytes, bytes);
}

static void check_shape(const struct gpu_limits *card, int64_t rows, int64_t columns) {
    for (int key_bytes = 1; key_bytes <= 8; key_bytes *= 2) {
        check_sort(card, sort_job_of(rows, columns, key_bytes, 0, false));
        check_sort(card, sort_job_of(rows, columns, key_bytes, 2, false));
        for (int value_bytes = 4; value_bytes <= 8; value_bytes *= 2) {
            check_sort(card, sort_job_of(rows, columns, key_bytes, value_bytes, false));
            check_sort(card, sort_job_of(rows, columns, key_bytes, value_bytes, true));
        }
        const int64_t ks[] = {1,      50, 2048, 2049, 4096, 4097, columns / 100 + 1, larger(columns / 100, 1),
                              columns};
        for (size_t i = 0; i < COUNT_OF(ks); i++)
            check_select(card, select_job_of(rows, columns, ks[i], key_bytes));
    }
}

static void every_plan_fits_its_card_and_its_promise(void **state) {
    (void)state;
    for (size_t c = 0; c < COUNT_OF(cards); c++)
        for (size_t r = 0; r < COUNT_OF(row_counts); r++)
            for (int64_t power = 1; power * row_counts[r] <= (int64_t)1 << 37; power *= 2) {
                check_shape(&cards[c], row_counts[r], power);
                check_shape(&cards[c], row_counts[r], power + 1);
                check_shape(&cards[c], row_counts[r], power + power / 2);
            }
}

// One long segment among many short ones.
static void segments_take_scratch_by_their_total(void **state) {
    (void)state;
    enum { ROWS = 1 << 20, LONGEST = 1 << 22, TOTAL = 1 << 27 };
    const struct row_bounds bounds = {.starts = {{.bytes = 4}}, .width = TOTAL, .shared = true};
    struct sort_job sort = sort_job_of(ROWS, LONGEST, 4, 4, false);
    sort.bounds = bounds;
    struct carver measured = {0};
    sort_plan(&cards[H100], &unforced, &sort, &measured, &(struct sort_plan){0});
    assert_true(measured.used <= 8 * (size_t)TOTAL * 11 / 10 + MEBIBYTE);
    for (int64_t k = 10; k <= 10000; k *= 1000) {
        struct select_job select = select_job_of(ROWS, LONGEST, k, 4);
        select.bounds = bounds;
        measured = (struct carver){0};
        select_plan(&cards[H100], &unforced, &select, &measured, &(struct select_plan){0});
        assert_true(measured.used <= (size_t)TOTAL + MEBIBYTE);
    }
}

static enum sort_variant sort_variant_of(struct forced_variants forced, int64_t rows, int64_t columns) {
    const struct sort_job job = sort_job_of(rows, columns, 4, 4, true);
    struct sort_plan plan;
    sort_plan(&cards[H100], &forced, &job, &(struct carver){0}, &plan);
    return plan.variant;
}

static enum select_variant select_variant_of(struct forced_variants forced, int64_t columns, int64_t k) {
    const struct select_job job = select_job_of(1, columns, k, 4);
    struct select_plan plan;
    select_plan(&cards[H100], &forced, &job, &(struct carver){0}, &plan);
    return plan.variant;
}

static void each_variant_has_its_shapes_and_can_be_forced(void **state) {
    (void)state;
    assert_int_equal(sort_variant_of(unforced, 4096, 256), SORT_NETWORK);
    assert_int_equal(sort_variant_of(unforced, 4096, 257), SORT_BLOCK);
    assert_int_equal(sort_variant_of(unforced, 1, 128256), SORT_MERGE);
    assert_int_equal(sort_variant_of(unforced, 64, 128256), SORT_RADIX);
    for (enum sort_variant variant = SORT_NETWORK; variant <= SORT_RADIX; variant++)
        assert_int_equal(sort_variant_of((struct forced_variants){.sort = variant}, 3, 100), variant);

    assert_int_equal(select_variant_of(unforced, 32768, 50), SELECT_BLOCK);
    assert_int_equal(select_variant_of(unforced, 32769, 50), SELECT_PYRAMID);
    assert_int_equal(select_variant_of(unforced, 10000019, 50), SELECT_PYRAMID);
    assert_int_equal(select_variant_of(unforced, 10000019, 2000), SELECT_RADIX);
    assert_int_equal(select_variant_of(unforced, 32769, 4097), SELECT_RADIX);
    for (enum select_variant variant = SELECT_BLOCK; variant <= SELECT_RADIX; variant++)
        assert_int_equal(select_variant_of((struct forced_variants){.select = variant}, 100, 5), variant);
}

// docs/sorting.md warns of this, with these shapes.
static void fewer_rows_may_need_more_workspace(void **state) {
    (void)state;
    assert_int_equal(check_sort(&cards[H100], sort_job_of(64, 4096, 4, 0, false)), 0);
    assert_int_equal(check_sort(&cards[H100], sort_job_of(8, 4096, 4, 0, false)), 8 * 4096 * 4);
}

static struct select_plan smallest_teams(const struct gpu_limits *card, int64_t rows, int64_t columns) {
    const struct select_job job = select_job_of(rows, columns, 10000, 4);
    struct select_plan plan;
    select_plan(card, &unforced, &job, &(struct carver){0}, &plan);
    assert_int_equal(plan.variant, SELECT_RADIX);
    for (unsigned before = plan.launch.blocks_x; select_halve_teams(&plan); before = plan.launch.blocks_x) {
        assert_in_range(plan.launch.blocks_x, columns / INT32_MAX + 1, before - 1);
        assert_int_equal(plan.launch.cooperative, plan.team.cooperative);
        assert_int_equal(plan.launch.cluster,
                         plan.team.cooperative || plan.launch.blocks_x == 1 ? 0 : plan.launch.blocks_x);
    }
    return plan;
}

static void refused_teams_shrink_to_blocks_that_wait_for_no_other(void **state) {
    (void)state;
    for (const struct gpu_limits *card = cards; card < cards + COUNT_OF(cards); card++) {
        for (int64_t rows = 1; rows <= 256; rows *= 4)
            for (int64_t columns = 50000; columns <= 500000000; columns *= 10) {
                const struct launch launch = smallest_teams(card, rows, columns).launch;
                assert_true(launch.blocks_x == 1 && !launch.cooperative && !launch.cluster);
            }
        assert_int_equal(smallest_teams(card, 1, 5000000000).launch.blocks_x, 3);
    }
}

int main(void) {
    const struct CMUnitTest tests[] = {
        cmocka_unit_test(every_plan_fits_its_card_and_its_promise),
        cmocka_unit_test(segments_take_scratch_by_their_total),
        cmocka_unit_test(each_variant_has_its_shapes_and_can_be_forced),
        cmocka_unit_test(refused_teams_shrink_to_blocks_that_wait_for_no_other),
        cmocka_unit_test(fewer_rows_may_need_more_workspace)};
    return cmocka_run_group_tests(tests, NULL, NULL);
}
