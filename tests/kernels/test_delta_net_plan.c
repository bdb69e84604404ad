// How DeltaNet's chunks are numbered and given room, which needs no GPU.
#include "ops/delta_net/delta_net_plan.h"
#include "support/harness.h"

static void no_two_segments_share_a_chunk(void **state) {
    (void)state;
    const struct gpu_limits gpu = {.multiprocessors = 132, .shared_bytes = 227 << 10, .architecture = 90};
    uint64_t seed = 1;
    for (int trial = 0; trial < 1000; trial++) {
        const int decoding = (int)(random_bits(&seed) % 20), prompts = 1 + (int)(random_bits(&seed) % 9);
        struct delta_net step = {
            {2, 6, 128}, .segments = {.count = decoding, .rows = decoding, .decoding_rows = decoding}};
        struct segments *segments = &step.segments;
        assert_int_equal(delta_net_plan(&gpu, &step, &(struct carver){0}).prepare.blocks_x, 0);
        int64_t used = 0;
        for (int i = 0; i < prompts; i++) {
            const int rows = 1 + (int)(random_bits(&seed) % 70);
            const int first = delta_net_first_chunk(segments, segments->count++, segments->rows);
            assert_in_range(first, used, used + 1);
            used = first + divide_up(rows, DELTA_NET_CHUNK);
            segments->rows += rows;
        }
        struct carver scratch = {0}, as_prompts = {0};
        const struct delta_net_plan plan = delta_net_plan(&gpu, &step, &scratch);
        assert_in_range(plan.prepare.blocks_x, used, used + 1);
        assert_int_equal(plan.decoding.blocks_x, decoding);
        assert_int_equal(plan.scan.blocks_y, prompts);
        assert_true(scratch.used >= (size_t)used * (2 * sizeof *plan.keys + 6 * sizeof *plan.values));
        segments->decoding_rows = 0; // as scratch is measured
        (void)delta_net_plan(&gpu, &step, &as_prompts);
        assert_true(as_prompts.used >= scratch.used);
    }
}

int main(void) {
    const struct CMUnitTest tests[] = {cmocka_unit_test(no_two_segments_share_a_chunk)};
    return cmocka_run_group_tests(tests, NULL, NULL);
}
