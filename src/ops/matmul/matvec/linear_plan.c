#include "ops/matmul/matvec/linear_plan.h"

#include "base/sizes.h"
#include "format/types.h"

enum {
    MIN_SUMS_BYTES = 4096,  // room for the sums of a few passes, however little shared memory there is
    MAX_SUMS_BYTES = 32768, // takes a 128k vocabulary in one wave of blocks, and leaves the rest to L1
    SEGMENT_SQUARES_BYTES = SEGMENT_CHUNKS * sizeof(float),
    ROUNDED_SEGMENT_BYTES = ROUNDED_SPAN_BYTES * OCTET_LANES,
    // What each block asks of L2 as it starts. Measured on an H100: less
    // leaves memory idle between kernels, and more delays the input behind a queue of weights.
    PREFETCHED_BYTES = 64 << 10,
    MIN_PREFETCH_BYTES = 512, // bounds the number of requests when rows are short
    STAGED_PREFETCHED_BYTES = 36 << 10,
    // Measured on an H100: with longer rows, half the threads take too long over the input.
    STAGED_MAX_SEGMENTS = 4,
    STAGED_RESERVED_BYTES = 1024, // of a second block's shared memory, by the card
};

static int segment_bytes(tamis_type type) {
    return type_has_blocks(type) ? (int)tamis_row_bytes(type, SEGMENT_COLUMNS) : 0;
}

// A slot holds the whole 16-byte words that a segment touches, wherever it starts. 0 if none is staged.
static int slot_bytes(const struct linear *step) {
    int64_t widest = 0;
    for (int m = 0; m < step->matrix_count; m++)
        widest = larger(widest, segment_bytes(step->matrices[m].type));
    return widest ? (int)round_up(widest + 15, 16) : 0;
}

// As many octets as have room for their slots beside the rounded input, in whole warps.
static int count_octets(const struct gpu_limits *gpu, int slot, int64_t segments) {
    const int64_t room =
        gpu->shared_bytes - MIN_SUMS_BYTES - segments * (ROUNDED_SEGMENT_BYTES + SEGMENT_SQUARES_BYTES);
    const int64_t octets = smaller(slot ? room / slot : INT64_MAX, LINEAR_MAX_THREADS / OCTET_LANES);
    const int warp_octets = WARP_THREADS / OCTET_LANES;
    return (int)(octets / warp_octets * warp_octets);
}

int64_t linear_max_columns(const struct gpu_limits *gpu, const struct linear *step) {
    const int slot = slot_bytes(step);
    int64_t segments = LINEAR_MAX_THREADS / OCTET_LANES;
    while (count_octets(gpu, slot, segments) < segments)
        segments--;
    return segments * SEGMENT_COLUMNS;
}

static int64_t rows_per_block(const struct linear *step, int64_t blocks) {
    int64_t rows = 0;
    for (int m = 0; m < step->matrix_count; m++)
        rows += divide_up(step->matrices[m].rows, blocks);
    return rows;
}

// One block for each multiprocessor, and further waves only if a block's sums would not fit.
static int64_t count_blocks(const struct gpu_limits *gpu, const struct linear *step, int64_t max_block_rows) {
    int64_t tallest = 0;
    for (int m = 0; m < step->matrix_count; m++)
        tallest = larger(tallest, step->matrices[m].rows);
    const int64_t wave = gpu->multiprocessors;
    int64_t blocks = round_up(divide_up(linear_rows(step), max_block_rows), wave);
    while (rows_per_block(step, blocks) > max_block_rows)
        blocks += wave;
    return larger(smaller(blocks, tallest), 1);
}

static void plan_matrices(struct linear_plan *plan, int64_t blocks) {
    const struct linear *step = &plan->step;
    int64_t outputs = 0;
    for (int m = 0; m < step->matrix_count; m++) {
        const struct matrix *matrix = &step->matrices[m];
        const int64_t row_bytes = tamis_row_bytes(matrix->type, step->columns);
        const int64_t extent = matrix->rows ? (matrix->rows - 1) * matrix->row_stride + row_bytes : 0;
        const int staged = segment_bytes(matrix->type);
        plan->matrices[m] = (struct matrix_plan){
            .end = extent ? matrix->data + extent : matrix->data,
            .first_output = outputs,
            .rows_each = (int)(matrix->rows / blocks),
            .longer_shares = (int)(matrix->rows % blocks),
            .row_bytes = (int)row_bytes,
            .segment_bytes = staged,
            .aligned = on_words(matrix->data, staged ? extent : row_bytes | matrix->row_stride),
        };
        plan->has_blocks |= staged != 0;
        plan->has_floats |= staged == 0;
        outputs += matrix->rows;
    }
}

static struct linear_plan start_plan(const struct linear *step) {
    return (struct linear_plan){.step = *step,
                                .segments = (int)larger(divide_up(step->columns, SEGMENT_COLUMNS), 1),
                                .slot_bytes = slot_bytes(step),
                                .input_aligned = linear_input_is_aligned(step)};
}

static void lay_out_shared(struct linear_plan *plan, int weights_bytes) {
    plan->rounded_offset = weights_bytes;
    plan->squares_offset =
        plan->rounded_offset + (plan->slot_bytes ? plan->segments * ROUNDED_SEGMENT_BYTES : 0);
    plan->sums_offset = plan->squares_offset + plan->segments * SEGMENT_SQUARES_BYTES;
}

// For one token, and one block matrix of whole words without gaps, if two blocks fit a multiprocessor.
static bool plan_staged(const struct gpu_limits *gpu, const struct linear *step, struct linear_plan *plan) {
    *plan = start_plan(step);
    const struct matrix *matrix = step->matrices;
    const int64_t row_bytes = tamis_row_bytes(matrix->type, step->columns);
    const int64_t blocks = smaller(gpu->multiprocessors, matrix->rows),
                  rows = rows_per_block(step, larger(blocks, 1));
    plan->rows_per_pass = STAGED_THREADS / OCTET_LANES / plan->segments;
    if (gpu->architecture < 90 || step->tokens > 1 || step->matrix_count > 1 || !plan->slot_bytes ||
        plan->segments > STAGED_MAX_SEGMENTS || matrix->row_stride != row_bytes ||
        !on_words(matrix->data, row_bytes) || rows > (int64_t)STAGED_MAX_PASSES * plan->rows_per_pass)
        return false;
    plan->staged = true;
    lay_out_shared(plan, STAGED_SIGNAL_BYTES + (int)(rows * row_bytes));
    plan_matrices(plan, blocks);
    plan->prefetched_rows = STAGED_PREFETCHED_BYTES / (int)row_bytes;
    plan->launch = launch_of(gpu, blocks, STAGED_THREADS,
                             plan->sums_offset + (int)rows * plan->segments * (int)sizeof(float));
    return 2 * plan->launch.shared_bytes + STAGED_RESERVED_BYTES <= gpu->shared_bytes;
}

void linear_plan(const struct gpu_limits *gpu, const struct linear *step, struct linear_plan *plan) {
    if (plan_staged(gpu, step, plan))
        return;
    *plan = start_plan(step);
    const int octets = count_octets(gpu, plan->slot_bytes, plan->segments);
    plan->rows_per_pass = octets / plan->segments;
    lay_out_shared(plan, octets * plan->slot_bytes);

    const int64_t row_sums_bytes = plan->segments * (int64_t)sizeof(float);
    const int64_t sums_room = smaller(gpu->shared_bytes - plan->sums_offset, MAX_SUMS_BYTES);
    const int64_t blocks = count_blocks(gpu, step, sums_room / row_sums_bytes);
    plan_matrices(plan, blocks);
    plan->prefetched_rows = PREFETCHED_BYTES / (int)larger(plan->matrices[0].row_bytes, MIN_PREFETCH_BYTES);
    plan->launch = launch_of(gpu, blocks, octets * OCTET_LANES,
                             plan->sums_offset + (int)(rows_per_block(step, blocks) * row_sums_bytes));
    plan->launch.blocks_y = (unsigned)step->tokens;
}
