// What the skinny kernel needs of a plan, as a kernel of its own or in the persistent decoder.
#pragma once

#include "ops/matmul/skinny/skinny_plan.h"
#include "support/harness.h"

static inline void assert_skinny_layout(const struct linear *step, const struct skinny_plan *plan,
                                        int blocks) {
    const int64_t tokens = step->tokens, units = (int64_t)plan->band_tiles * plan->panel_chunks;
    const bool gated = step->finish == LINEAR_GATE;
    assert_int_equal(plan->tokens, tokens);
    assert_int_equal(plan->chunks, divide_up(step->columns, 512));
    assert_in_range(plan->panel_chunks, 1, plan->chunks);
    assert_in_range(units, 1, 1024);
    assert_true(!gated || plan->band_tiles % 2 == 0);
    const struct skinny_tasks tasks = plan->tasks;
    assert_in_range(tasks.pieces, 1, plan->input_halves ? SKINNY_COPIED_PIECES : SKINNY_TASK_PIECES);
    assert_true(tasks.run_tasks.value * tasks.pieces >= tasks.run_pieces);
    assert_int_equal(tasks.count / tasks.run_tasks.value * tasks.run_pieces, plan->panel_chunks * tokens);
    assert_true(!step->norm || tasks.run_pieces == tokens);

    // A tile's rows must all be there, however they are interleaved.
    int64_t groups = 0;
    for (int m = 0; m < (gated ? 1 : step->matrix_count); m++) {
        assert_int_equal(plan->matrices[m].first_group, groups);
        groups += round_up(step->matrices[m].rows, 16 << plan->interleave) / 16;
    }
    assert_in_range(plan->first_block + plan->blocks, 1, blocks);
    assert_int_equal((int64_t)plan->groups_each * plan->blocks + plan->longer_shares, groups);

    assert_true(plan->parts_offset >= plan->panel_chunks * tokens * (1024 + 64));
    assert_true(plan->totals_offset >= plan->parts_offset + units * tokens * 64);
    assert_true(plan->scales_offset >=
                plan->totals_offset +
                    (plan->panel_chunks < plan->chunks ? plan->band_tiles * tokens * 128 : 0));
    assert_true(plan->squares_offset >= plan->scales_offset + plan->panel_chunks * tokens * 4 + 32);
    assert_true(plan->scratch_bytes >= plan->squares_offset + (step->norm ? tokens * plan->chunks * 4 : 0));
    assert_true((plan->parts_offset | plan->totals_offset | plan->scratch_bytes | plan->slot_bytes) % 16 ==
                0);
}
