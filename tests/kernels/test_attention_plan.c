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
    assert_launchable(card, &plan.launch, plan.items.padded_size,
                      WARP_THREADS * ATTENTION_CHAINS(plan.items.padded_size));
    assert_int_equal(ATTENTION_CHAINS(plan.items.padded_size) * WARP_THREADS % plan.launch.threads, 0);
    assert_true(plan.launch.shared_bytes >=
                ATTENTION_SHARED_BYTES(plan.items.padded_size) + ATTENTION_ITEMS_BYTES + 4 * rows);
    assert_true(plan.items.group_blocks * BLOCK_HEADS * step.kv_heads >= step.heads);
    assert_int_equal(plan.items.head_blocks, plan.items.group_blocks * step.kv_heads);
    assert_true(plan.launch.blocks_x > 0);
    assert_int_equal(plan.items.max_splits, alone.items.max_splits); // a row's sums depend on it
    assert_true((int64_t)measured.used >=
                4 * (int64_t)rows *
                    (plan.items.head_blocks +
                     (int64_t)step.heads * plan.items.max_splits * (plan.items.padded_size + 2)));
}

static void check_several_tokens(const struct gpu_limits *card, const struct attention *step, bool large) {
    struct carver measured = {0};
    const struct flash_plan plan = flash_plan(card, step, large, &measured);
    assert_launchable(card, &plan.append_launch, APPEND_THREADS, APPEND_THREADS);
    assert_launchable(card, &plan.launch, 32 * FLASH_WARPS, 32 * FLASH_WARPS);
    assert_in_range(plan.padded_size, step->head_size, ATTENTION_MAX_HEAD_SIZE);
    assert_true(plan.block_queries == 64 || (plan.block_queries == 128 && plan.padded_size <= 128));
    const int tile_rows = plan.block_queries + 2 * FLASH_KEYS(plan.padded_size); // queries, keys and values
    assert_true(plan.launch.shared_bytes >= 2 * tile_rows * plan.padded_size);
    assert_int_equal(plan.append_launch.blocks_x, step->segments.rows);
    assert_int_equal(plan.launch.blocks_x % step->kv_heads, 0);
    const int64_t queries = (int64_t)step->segments.rows * step->heads;
    assert_true((int64_t)plan.launch.blocks_x * plan.block_queries >= queries);
    assert_true((int64_t)measured.used >= 2 * queries * round_up(step->head_size, 8));
}

static void check_every_length(const struct gpu_limits *card, struct attention step) {
    for (int rows = 1; rows <= 1 << 17; rows = 3 * rows + 1) {
        check_decoding_rows(card, step, (int)smaller(rows, MAX_DECODING_ROWS));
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
                for (int size = 2; size <= ATTENTION_MAX_HEAD_SIZE; size += 2)
                    check_every_length(&cards[c], (struct attention){.heads = key_heads[k] * groups[g],
                                                                     .kv_heads = key_heads[k],
                                                                     .head_size = size});
}

int main(void) {
    const struct CMUnitTest tests[] = {cmocka_unit_test(every_plan_fits_its_card)};
    return cmocka_run_group_tests(tests, NULL, NULL);
}
