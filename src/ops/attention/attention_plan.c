#include "ops/attention/attention_plan.h"

#include <math.h>

enum { MIN_QUERIES_FOR_LARGE_BLOCKS = 256 }; // for each multiprocessor

static float score_scale(const struct attention *step) {
    return (float)(step->scale != 0 ? M_LOG2E * step->scale : M_LOG2E / sqrt(step->head_size));
}

static int padded_size(const struct attention *step) {
    return step->head_size <= 64 ? 64 : step->head_size <= 128 ? 128 : 256;
}

static int head_blocks(const struct attention *step) {
    return step->kv_heads * (int)divide_up(step->heads / step->kv_heads, BLOCK_HEADS);
}

// They come first in the scratch, at the same place for any rows, since they must stay zeros between steps.
static unsigned *carve_counters(const struct attention *step, struct carver *scratch) {
    return carve(scratch, 1 + (int64_t)MAX_DECODING_ROWS * head_blocks(step), sizeof(unsigned));
}

struct attention_plan attention_plan(const struct gpu_limits *gpu, const struct attention *step,
                                     struct carver *scratch) {
    struct attention_plan plan = {.step = *step,
                                  .items = {.rows = step->segments.decoding_rows,
                                            .group = step->heads / step->kv_heads,
                                            .head_blocks = head_blocks(step),
                                            .padded_size = padded_size(step),
                                            .reach = attention_reach(step)},
                                  .score_scale = score_scale(step)};
    plan.items.group_blocks = plan.items.head_blocks / step->kv_heads;
    // As many as let a lone row fill the card. The sums depend on it, so it ignores the number of rows.
    plan.items.max_splits = (int)larger(gpu->multiprocessors / plan.items.head_blocks, 1);
    const int64_t rows = step->segments.decoding_rows, least_items = rows * plan.items.head_blocks;
    const bool narrow = plan.items.padded_size <= NARROW_THREADS && least_items > gpu->multiprocessors / 2;
    // A graph fixes the grid, so it is made for the longest contexts, and spare blocks leave at once.
    const int64_t blocks = smaller(least_items * plan.items.max_splits,
                                   (int64_t)gpu->multiprocessors * (narrow ? NARROW_BLOCKS : 1));
    plan.launch = launch_of(gpu, blocks,
                            narrow ? NARROW_THREADS : ATTENTION_CHAINS(plan.items.padded_size) * WARP_THREADS,
                            ATTENTION_SHARED_BYTES(plan.items.padded_size) + ATTENTION_ITEMS_BYTES +
                                (int)(rows * (int64_t)sizeof(int)));
    plan.tickets = carve_counters(step, scratch);
    plan.arrivals = plan.tickets ? plan.tickets + 1 : NULL;
    plan.parts = carve(scratch, rows * step->heads * plan.items.max_splits,
                       (size_t)(plan.items.padded_size + 2) * sizeof(float));
    return plan;
}

struct flash_plan flash_plan(const struct gpu_limits *gpu, const struct attention *step, bool force_large,
                             struct carver *scratch) {
    const struct segments *segments = &step->segments;
    const int64_t rows = segments->rows - segments->decoding_rows;
    struct flash_plan plan = {.append_launch = launch_of(gpu, rows, APPEND_THREADS, 0),
                              .step = *step,
                              .padded_size = padded_size(step),
                              .reach = attention_reach(step),
                              .score_scale = score_scale(step)};
    const int64_t group_queries = rows * (step->heads / step->kv_heads);
    // Large blocks read less, but only many of them keep the card busy while the longest ones end.
    const bool many =
        group_queries * step->kv_heads >= (int64_t)MIN_QUERIES_FOR_LARGE_BLOCKS * gpu->multiprocessors;
    const int queries = plan.block_queries = plan.padded_size <= 128 && (many || force_large) ? 128 : 64;
    const int keys = FLASH_KEYS(plan.padded_size);
    const int64_t runs =
        group_queries / queries + (segments->count - segments->decoding_rows); // see flash.cu
    plan.launch = launch_of(gpu, runs * step->kv_heads, FLASH_WARPS * WARP_THREADS,
                            (queries + 2 * keys) * plan.padded_size * (int)sizeof(f16_element));
    (void)carve_counters(step, scratch);
    plan.queries = carve(scratch, (int64_t)segments->rows * step->heads,
                         (size_t)attention_cached_size(step->head_size) * sizeof(f16_element));
    return plan;
}
