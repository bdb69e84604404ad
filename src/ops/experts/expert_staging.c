#include "ops/experts/expert_staging.h"

static struct staged_stack stack_of(const struct matrix *matrix) {
    return (struct staged_stack){matrix->data, .bytes = matrix->expert_rows * matrix->row_stride};
}

// Each expert's up rows then follow its gate rows.
static bool is_fused(const struct experts *step) {
    return step->gate_and_up.matrices[0].expert_rows > step->gate_and_up.matrices[0].rows;
}

static struct expert_staging list_stacks(const struct experts *step) {
    return (struct expert_staging){{stack_of(&step->down.matrices[0]),
                                    stack_of(&step->gate_and_up.matrices[0]),
                                    stack_of(&step->gate_and_up.matrices[1])},
                                   .stack_count = is_fused(step) ? 2 : 3};
}

bool expert_staging_suits(const struct experts *step) {
    const struct expert_staging staging = list_stacks(step);
    bool suits = true;
    for (int i = 0; i < staging.stack_count; i++)
        suits &= staging.stacks[i].bytes % 16 == 0;
    return suits;
}

struct expert_staging expert_staging_carve(struct carver *memory, const struct experts *step) {
    struct expert_staging staging = list_stacks(step);
    for (int i = 0; i < staging.stack_count; i++)
        staging.stacks[i].staged = carve(memory, step->routing.experts, (size_t)staging.stacks[i].bytes);
    staging.needed = carve(memory, 1 + step->routing.experts, sizeof *staging.needed);
    return staging;
}

struct experts expert_staging_step(const struct expert_staging *staging, const struct experts *step) {
    struct experts moved = *step;
    struct matrix *gate = moved.gate_and_up.matrices;
    moved.down.matrices[0].data = staging->stacks[0].staged;
    gate[0].data = staging->stacks[1].staged;
    gate[1].data = is_fused(step) ? gate->data + gate->rows * gate->row_stride : staging->stacks[2].staged;
    return moved;
}
