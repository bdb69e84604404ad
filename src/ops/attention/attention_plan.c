#include "ops/attention/attention_plan.h"

#include <math.h>

enum { MIN_QUERIES_FOR_LARGE_BLOCKS = 256 }; // for each multiprocessor

static float score_scale(const struct attention *step) {
    return (float)(step->scale != 0 ? M_LOG2E * step->scale : M_LOG2E / sqrt(step->head_size));
}

static int padded_size(const struct attention *step) {
    return step->head_size <= 64 ? 64 : step->head_size <= 128 ? 128 : step->head_size <= 256 ? 256 : 512;
}

static int head_blocks(const struct attention *step) {
    return step->kv_heads * (int)divide_up(step->heads / step->kv_heads, BLOCK_HEADS);
}

// They come first in the scratch, at the same place for any rows and any layer, since they must stay zeros
// between steps. Only rows that are split count arrivals, and their heads take at most half of the card.
static unsigned *carve_counters(const struct gpu_limits *gpu, struct carver *scratch) {
    return carve(scratch, 1 + (int64_t)MAX_DECODING_ROWS * (gpu->multiprocessors / 2), sizeof(unsigned));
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
    const bool narrow = plan.items.padded_size <= NARROW_THREADS && !attention_is_quantized(step) &&
                        least_items > gpu->multiprocessors / 2;
    // A graph fixes the grid, so it is made for the longest contexts, and spare blocks leave at once.
    const int64_t blocks = smaller(least_items * plan.items.max_splits,
                                   (int64_t)gpu->multiprocessors * (narrow ? NARROW_BLOCKS : 1));
    plan.launch = launch_of(gpu, blocks, narrow ? NARROW_THREADS : STEP_THREADS,
                            ATTENTION_SHARED_BYTES(plan.items.padded_size) + ATTENTION_ITEMS_BYTES +
                                (int)(rows * (int64_t)sizeof(int)));
    plan.tickets = carve_counters(gpu, scratch);
    plan.arrivals = plan.tickets ? plan.tickets + 1 : NULL;
    plan.parts = carve(scratch, rows * step->heads * plan.items.max_splits,
                       (size_t)(plan.items.padded_size + 2) * sizeof(float));
    return plan;
}

struct append_plan append_plan(const struct gpu_limits *gpu, const struct attention *step,
                               struct carver *scratch) {
    const int rows = step->segments.rows, first_row = step->segments.decoding_rows;
    const int size = attention_cached_size(step->head_size);
    const int threads = step->latent.size ? (int)round_up(size, WARP_THREADS) : APPEND_THREADS;
    (void)carve_counters(gpu, scratch);
    return (struct append_plan){
        launch_of(gpu, rows - first_row, threads, 0), *step,
        carve(scratch, (int64_t)rows * step->heads, (size_t)size * sizeof(f16_element)), first_row,
        padded_size(step)};
}

static int64_t prompt_queries(const struct attention *step) {
    return (int64_t)(step->segments.rows - step->segments.decoding_rows) * step->heads;
}

// A block for each run of so many queries, and each key head. See first_run.
static int64_t prompt_blocks(const struct attention *step, int queries) {
    return (prompt_queries(step) / step->kv_heads / queries + step->segments.count -
            step->segments.decoding_rows) *
           step->kv_heads;
}

// Of a wide head in the kernels.
static int wide_size(const struct attention *step) {
    return step->latent.size ? ATTENTION_MAX_KEY_SIZE : ATTENTION_MAX_HEAD_SIZE;
}

struct flash_plan flash_plan(const struct gpu_limits *gpu, const struct forced_variants *forced,
                             const struct append_plan *append) {
    const struct attention *step = &append->step;
    const bool wide = attention_is_wide(step);
    const int size = padded_size(step),
              row_bytes = (wide ? wide_size(step) : size) * (int)sizeof(f16_element);
    struct flash_plan plan = {.step = *step,
                              .queries = append->queries,
                              .padded_size = size,
                              .by_warpgroups = gpu->warpgroups && !forced->attention_by_warps &&
                                               !attention_is_quantized(step),
                              .reach = attention_reach(step),
                              .score_scale = score_scale(step)};
    // Large blocks read less, but only many of them keep the card busy while the longest ones end.
    const bool many = prompt_queries(step) >= (int64_t)MIN_QUERIES_FOR_LARGE_BLOCKS * gpu->multiprocessors;
    const bool large =
        size <= 128 && !attention_is_quantized(step) && (many || forced->large_attention_blocks);
    plan.block_queries = wide                 ? WIDE_WARPGROUPS_ROWS
                         : plan.by_warpgroups ? FLASH_WARPGROUPS_QUERIES
                         : large              ? 128
                                              : 64;
    plan.items = (unsigned)prompt_blocks(step, plan.block_queries);
    const int ring_rows = wide ? WIDE_WARPGROUPS_PLACES * WIDE_WARPGROUPS_ROWS
                               : FLASH_PLACES(size) * FLASH_WARPGROUPS_KEYS(size);
    if (plan.by_warpgroups)
        plan.launch = launch_of(gpu, smaller(plan.items, forced->small_launches ? 3 : gpu->multiprocessors),
                                FLASH_WARPGROUPS_THREADS,
                                (plan.block_queries + ring_rows) * row_bytes + FLASH_SIGNAL_BYTES);
    else
        plan.launch = launch_of(gpu, plan.items, FLASH_WARPS * WARP_THREADS,
                                (plan.block_queries + 2 * FLASH_KEYS(size)) * row_bytes);
    return plan;
}

static int wide_shared_bytes(const struct attention *step, int buffers) {
    return WIDE_SHARED_BYTES + buffers * WIDE_KEYS * wide_size(step) * (int)sizeof(f16_element);
}

bool attention_fits(const struct gpu_limits *gpu, const struct attention *step) {
    return !attention_is_wide(step) ||
           larger(wide_shared_bytes(step, 2), step->latent.size ? LATENT_SHARED_BYTES : 0) <=
               gpu->shared_bytes;
}

struct wide_plan wide_plan(const struct gpu_limits *gpu, const struct append_plan *append,
                           bool force_short_ring) {
    const struct attention *step = &append->step;
    const int buffers = !force_short_ring && wide_shared_bytes(step, WIDE_MOST_BUFFERS) <= gpu->shared_bytes
                            ? WIDE_MOST_BUFFERS
                            : 2;
    return (struct wide_plan){.launch = launch_of(gpu, prompt_blocks(step, WIDE_QUERIES), WIDE_THREADS,
                                                  wide_shared_bytes(step, buffers)),
                              .step = *step,
                              .queries = append->queries,
                              .group = step->heads / step->kv_heads,
                              .reach = attention_reach(step),
                              .buffers = buffers,
                              .score_scale = score_scale(step)};
}

struct latent_plan latent_plan(const struct gpu_limits *gpu, const struct attention *step, int first_row,
                               struct carver *scratch) {
    struct latent_plan plan = {.step = *step,
                               .first_row = first_row,
                               .rows = (int)smaller(step->segments.decoding_rows - first_row, LATENT_ROWS),
                               .head_blocks = (int)divide_up(step->heads, LATENT_HEADS),
                               .reach = attention_reach(step),
                               .score_scale = score_scale(step)};
    plan.max_splits = (int)larger(gpu->multiprocessors / plan.head_blocks, 1);
    const int64_t heads = (int64_t)plan.rows * step->heads,
                  most_items = (int64_t)plan.rows * plan.head_blocks * plan.max_splits;
    plan.launch =
        launch_of(gpu, smaller(most_items, gpu->multiprocessors), STEP_THREADS, LATENT_SHARED_BYTES);
    plan.merge_launch =
        launch_of(gpu, smaller(heads * divide_up(step->latent.size, WARP_THREADS), gpu->multiprocessors),
                  STEP_THREADS, 0);
    (void)carve_counters(gpu, scratch);
    plan.parts = carve(scratch, heads * plan.max_splits, sizeof *plan.parts);
    return plan;
}
