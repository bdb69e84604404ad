// The planners of the GPU's attention, against the limits of cards that cannot be tested on.
#include "ops/attention/attention_plan.h"
#include "support/cards.h"

static void check_decoding_rows(const struct gpu_limits *card, struct attention step, int rows) {
    step.segments = (struct segments){.count = 1, .rows = 1, .decoding_rows = 1};
    const struct attention_plan alone = attention_plan(card, &step, &(struct carver){0});
    step.segments = (struct segments){.count = rows, .rows = rows, .decoding_rows = rows};
    struct carver measured = {0};
    const struct attention_plan plan = attention_plan(card, &step, &measured);
    assert_in_range(plan.items.padded_size, step.head_size, ATTENTION_MAX_HEAD_SIZE);
    assert_launchable(card, &plan.launch, NARROW_THREADS, STEP_THREADS);
    assert_int_equal(STEP_THREADS % plan.launch.threads, 0);
    assert_true(plan.launch.threads == STEP_THREADS || ATTENTION_TEAM(plan.items.padded_size) == 1);
    assert_true(plan.launch.shared_bytes >=
                ATTENTION_SHARED_BYTES(plan.items.padded_size) + ATTENTION_ITEMS_BYTES + 4 * rows);
    assert_true(plan.items.group_blocks * plan.items.block_heads * step.kv_heads >= step.heads);
    assert_int_equal(plan.items.head_blocks, plan.items.group_blocks * step.kv_heads);
    assert_true(plan.launch.blocks_x > 0);
    assert_int_equal(plan.items.max_splits, alone.items.max_splits); // a row's sums depend on it
    const int64_t counters = (int64_t)plan.items.head_blocks * (plan.items.max_splits / 2);
    assert_true(counters <= card->multiprocessors / 2);
    assert_true((int64_t)measured.used >=
                4 * (int64_t)rows *
                    (counters + (int64_t)step.heads * plan.items.max_splits * (plan.items.padded_size + 4)));
}

static void check_several_tokens(const struct gpu_limits *card, const struct attention *step, bool large) {
    struct carver measured = {0};
    const struct append_plan append = append_plan(card, step, &measured);
    const struct flash_plan plan =
        flash_plan(card, &(struct forced_variants){.large_attention_blocks = large}, &append);
    const int size = plan.padded_size,
              threads = card->warpgroups ? FLASH_WARPGROUPS_THREADS : 32 * FLASH_WARPS;
    assert_int_equal(plan.by_warpgroups,
                     card->warpgroups); // whatever the rows, since their sums depend on it
    assert_launchable(card, &append.launch, APPEND_THREADS, APPEND_THREADS);
    assert_launchable(card, &plan.launch, threads, threads);
    assert_in_range(size, step->head_size, FLASH_MAX_HEAD_SIZE);
    assert_true(plan.by_warpgroups ? plan.block_queries == FLASH_WARPGROUPS_QUERIES(size)
                                   : plan.block_queries == 64 || (plan.block_queries == 128 && size <= 128));
    const int cached_rows =
        plan.by_warpgroups ? FLASH_PLACES(size) * FLASH_WARPGROUPS_KEYS(size) : 2 * FLASH_KEYS(size);
    assert_true(plan.launch.shared_bytes >= 2 * (plan.block_queries + cached_rows) * size);
    assert_int_equal(append.launch.blocks_x, step->segments.rows);
    assert_in_range(plan.launch.blocks_x, plan.by_warpgroups ? 1 : plan.items, plan.items);
    assert_int_equal(plan.items % step->kv_heads, 0);
    const int64_t queries = (int64_t)step->segments.rows * step->heads;
    assert_true((int64_t)plan.items * plan.block_queries >= queries);
    assert_true((int64_t)measured.used >= 2 * queries * round_up(step->head_size, 8));
}

static void check_every_length(const struct gpu_limits *card, struct attention step) {
    for (int rows = 1; rows <= 1 << 17; rows = 3 * rows + 1) {
        check_decoding_rows(card, step, (int)smaller(rows, MAX_DECODING_ROWS));
        if (attention_is_wide(&step))
            continue;
        step.segments.count = 1;
        step.segments.rows = (int)smaller(rows, 1 << 16);
        check_several_tokens(card, &step, false);
        check_several_tokens(card, &step, true);
    }
}

static void every_plan_fits_its_card(void **state) {
    (void)state;
    static const int key_heads[] = {1, 2, 8, 40, 200}, groups[] = {1, 4, 5, 16, 71};
    for (size_t c = 0; c < COUNT_OF(cards); c++)
        for (size_t k = 0; k < COUNT_OF(key_heads); k++)
            for (size_t g = 0; g < COUNT_OF(groups); g++)
                for (int size = 2; size <= ATTENTION_MAX_HEAD_SIZE; size += size < 256 ? 2 : 32)
                    check_every_length(&cards[c], (struct attention){.heads = key_heads[k] * groups[g],
                                                                     .kv_heads = key_heads[k],
                                                                     .head_size = size});
}

static void check_wide(const struct gpu_limits *card, struct attention step) {
    step.segments = (struct segments){.count = 42, .rows = 1000, .decoding_rows = 40};
    struct carver measured = {0};
    const struct append_plan append = append_plan(card, &step, &measured);
    assert_int_equal(append.launch.blocks_x, 960);
    assert_in_range(append.launch.threads, step.latent.size ? step.head_size : APPEND_THREADS, 1024);
    const struct wide_plan wide = wide_plan(card, &append, false);
    assert_launchable(card, &wide.launch, WIDE_THREADS, WIDE_THREADS);
    assert_true(wide.launch.blocks_x * WIDE_QUERIES >= 960U * (unsigned)step.heads);
    const struct flash_plan flash = flash_plan(card, &(struct forced_variants){0}, &append);
    assert_int_equal(flash.by_warpgroups, card->warpgroups);
    if (flash.by_warpgroups) {
        assert_launchable(card, &flash.launch, FLASH_WARPGROUPS_THREADS, FLASH_WARPGROUPS_THREADS);
        assert_true(flash.launch.shared_bytes > 3 * 64 * 2 * (step.latent.size ? 576 : 512));
        assert_true(flash.items * (unsigned)flash.block_queries >= 960U * (unsigned)step.heads);
    }
    const int rows[] = {LATENT_ROWS, 40 - LATENT_ROWS};
    for (int i = 0; i < 2 && step.latent.size; i++) {
        const struct latent_plan plan = latent_plan(card, &step, i * LATENT_ROWS, &measured);
        assert_launchable(card, &plan.launch, STEP_THREADS, STEP_THREADS);
        assert_launchable(card, &plan.merge_launch, LATENT_MERGE_THREADS, LATENT_MERGE_THREADS);
        assert_int_equal(plan.items.rows, rows[i]);
        assert_true(plan.items.head_blocks * LATENT_HEADS >= step.heads);
        // A row's sums depend on it.
        assert_int_equal(plan.items.max_splits,
                         latent_plan(card, &step, 39, &(struct carver){0}).items.max_splits);
    }
}

static void wide_heads_run_where_a_block_has_99_kb(void **state) {
    (void)state;
    const struct attention steps[] = {{.heads = 16, .kv_heads = 2, .head_size = 512},
                                      {.heads = 20, .kv_heads = 1, .head_size = 576, .latent.size = 512},
                                      {.heads = 128, .kv_heads = 1, .head_size = 48, .latent.size = 32}};
    for (size_t c = 0; c < COUNT_OF(cards); c++)
        for (size_t i = 0; i < COUNT_OF(steps); i++) {
            assert_int_equal(attention_fits(&cards[c], &steps[i]), cards[c].shared_bytes >= 99 << 10);
            if (attention_fits(&cards[c], &steps[i]))
                check_wide(&cards[c], steps[i]);
        }
}

int main(void) {
    const struct CMUnitTest tests[] = {cmocka_unit_test(every_plan_fits_its_card),
                                       cmocka_unit_test(wide_heads_run_where_a_block_has_99_kb)};
    return cmocka_run_group_tests(tests, NULL, NULL);
}
