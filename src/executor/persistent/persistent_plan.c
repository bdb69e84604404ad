#include "executor/persistent/persistent_plan.h"

#include <string.h>

#include "executor/steps.h"
#include "ops/matmul/gemm/gemm_plan.h"

enum {
    // Of each loader's units. Measured on an H100: fewer leave memory idle, and more make every other load
    // wait in their queue.
    UNITS_IN_FLIGHT = 2,
    RING_ALIGNMENT = 128, // what the copy engine writes to
};

static bool is_layer_step(enum step_kind kind) {
    return kind == STEP_LINEAR || kind == STEP_ATTENTION || kind == STEP_BRANCH_NORM;
}

static bool lay_out_linear(const struct gpu_limits *gpu, const struct forced_variants *forced,
                           const struct linear *step, int scratch_bytes, struct skinny_plan *linear) {
    const struct skinny_blocks blocks = {gpu->multiprocessors, PERSISTENT_WARPS, scratch_bytes};
    return skinny_lay_out(step, decoding_split_tiles(gpu, forced, step), blocks, linear);
}

struct tma_shape persistent_map_shape(const struct skinny_plan *linear, int matrix) {
    const struct skinny_matrix *rows = &linear->matrices[matrix];
    const int stride = rows->row_stride << linear->interleave;
    return (struct tma_shape){rows->data, divide_up(rows->rows, 1 << linear->interleave),
                              stride,     stride,
                              TILE_ROWS,  rows->slot_bytes};
}

static bool can_map(const struct skinny_plan *linear) {
    bool can = true;
    for (const struct skinny_matrix *matrix = linear->matrices;
         matrix < linear->matrices + LINEAR_MAX_MATRICES; matrix++)
        can &= !matrix->slot_bytes || on_words(matrix->data, 0);
    return can;
}

// Every block reads all of a step's input, so it pays to have the step before round it.
static bool takes_halves(const struct skinny_plan *linear) {
    return !linear->norm && linear->columns % 8 == 0 && linear->input_stride == linear->columns;
}

static void hand_on_halves(struct persistent_step *step, struct skinny_plan *next, uint16_t *halves) {
    if (step->kind == PERSISTENT_ATTENTION && step->attention.step.output == next->input)
        next->input_halves = step->attention.output_halves = halves;
    if (step->kind == PERSISTENT_LINEAR && step->linear.output == next->input &&
        step->linear.finish != LINEAR_ADD && step->linear.norm) // or it would read the halves that it writes
        next->input_halves = step->linear.output_halves = halves;
}

static struct attention_plan lay_out_attention(const struct gpu_limits *gpu,
                                               const struct persistent_plan *plan,
                                               const struct attention *step) {
    return attention_plan(gpu, step, &(struct carver){.base = plan->attention_scratch});
}

// Their place among the plan's kinds of items, or the number of those if they are new.
static int item_kind(const struct persistent_plan *plan, const struct attention_items *items) {
    int kind = 0;
    while (kind < plan->item_kinds && memcmp(&plan->items[kind], items, sizeof *items) != 0)
        kind++;
    return kind;
}

// The rings keep at least half of the shared memory.
static int scratch_limit(const struct gpu_limits *gpu, int rows) {
    return (int)smaller(skinny_ample_scratch(rows), (gpu->shared_bytes - PERSISTENT_HEADER_BYTES) / 2);
}

const char *persistent_plan(const struct gpu_limits *gpu, const struct forced_variants *forced,
                            const struct step_list *list, int rows, void *attention_scratch,
                            struct persistent_plan *plan) {
    if (gpu->architecture < 90)
        return "it needs sm_90 or later, and kernels built for that";
    if (list->slot_bytes)
        return "some layers are streamed";
    *plan = (struct persistent_plan){.rows = rows,
                                     .step_count = list->count - 1,
                                     .in_flight = UNITS_IN_FLIGHT,
                                     .attention_scratch = attention_scratch};
    int64_t scratch = 0, unit_bytes = 0;
    for (int i = 1; i < list->count; i++) {
        const struct step step = step_in_decoding_pass(list, i, rows);
        struct skinny_plan linear;
        if (!is_layer_step(step.kind))
            return "the model has a kind of step that it cannot run";
        if (step.kind == STEP_ATTENTION) {
            const struct attention_items items = lay_out_attention(gpu, plan, &step.attention).items;
            const int kind = item_kind(plan, &items);
            if (kind == PERSISTENT_ITEM_KINDS)
                return "the model has more than two kinds of attention";
            plan->item_kinds += kind == plan->item_kinds;
            plan->items[kind] = items;
            plan->segments = step.attention.segments.list;
            if (items.padded_size > PERSISTENT_MAX_HEAD_SIZE)
                return "the model's heads are longer than 128";
            scratch = larger(scratch, ATTENTION_SHARED_BYTES(items.padded_size));
        } else if (step.kind == STEP_LINEAR) {
            if (!lay_out_linear(gpu, forced, &step.linear, scratch_limit(gpu, rows), &linear) ||
                !can_map(&linear))
                return "the model's rows or matrices do not start on 16-byte words";
            scratch = larger(scratch, linear.scratch_bytes);
            unit_bytes = larger(unit_bytes, linear.slot_bytes);
            if (takes_halves(&linear))
                plan->half_count = larger(plan->half_count, (int64_t)rows * linear.columns);
            plan->map_count += LINEAR_MAX_MATRICES;
        }
    }
    plan->scratch_bytes = (int)round_up(scratch, RING_ALIGNMENT);
    const int rings_offset = PERSISTENT_HEADER_BYTES + plan->scratch_bytes;
    plan->ring_bytes =
        (gpu->shared_bytes - rings_offset) / PERSISTENT_LOADERS / RING_ALIGNMENT * RING_ALIGNMENT;
    if (plan->ring_bytes < unit_bytes)
        return "a block of this GPU has too little shared memory";
    plan->launch = launch_of(gpu, gpu->multiprocessors, PERSISTENT_THREADS,
                             rings_offset + PERSISTENT_LOADERS * plan->ring_bytes);
    plan->launch.cooperative = true;
    return NULL;
}

void persistent_describe(const struct gpu_limits *gpu, const struct forced_variants *forced,
                         const struct step_list *list, const struct persistent_plan *plan,
                         struct persistent_step *steps) {
    for (int i = plan->step_count - 1, next_linear = plan->step_count, maps = plan->map_count; i >= 0; i--) {
        const struct step step = step_in_decoding_pass(list, i + 1, plan->rows);
        steps[i] = (struct persistent_step){.kind = PERSISTENT_LINEAR, .next_linear = next_linear};
        if (step.kind == STEP_LINEAR) {
            (void)lay_out_linear(gpu, forced, &step.linear, scratch_limit(gpu, plan->rows), &steps[i].linear);
            maps -= LINEAR_MAX_MATRICES;
            steps[i].maps = plan->maps ? plan->maps + maps : NULL;
            next_linear = i;
        } else if (step.kind == STEP_ATTENTION) {
            steps[i].kind = PERSISTENT_ATTENTION;
            steps[i].attention = lay_out_attention(gpu, plan, &step.attention);
            steps[i].item_kind = item_kind(plan, &steps[i].attention.items);
        } else {
            steps[i].kind = PERSISTENT_BRANCH_NORM;
            steps[i].branch_norm = step.branch_norm;
        }
        if (steps[i].next_linear == i + 1 && i + 1 < plan->step_count && takes_halves(&steps[i + 1].linear))
            hand_on_halves(&steps[i], &steps[i + 1].linear, plan->halves);
    }
}
