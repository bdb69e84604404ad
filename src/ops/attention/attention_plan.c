#include "ops/attention/attention_plan.h"

#include <math.h>

enum { MIN_QUERIES_FOR_LARGE_BLOCKS = 256 }; // for each multiprocessor

static float score_scale(const struct attention *step) {
    return (float)(step->scale != 0 ? M_LOG2E * step->scale : M_LOG2E / sqrt(step->head_size));
}

static int padded_size(const struct attention *step) {
    return step->head_size <= 64 ? 64 : step->head_size <= 128 ? 128 : step->head_size <= 256 ? 256 : 512;
}

static struct attention_items decoding_items(const struct gpu_limits *gpu, const struct attention *step) {
    // A quantized cache's loads need slices of 128.
    const int size = (int)larger(padded_size(step), attention_is_quantized(step) ? 128 : 0);
    struct attention_items items = {.rows = step->segments.decoding_rows,
                                    .tile_shift = __builtin_ctz(TILE_POSITIONS),
                                    .first_split = ATTENTION_FIRST_SPLIT,
                                    .split_positions = ATTENTION_CHAINS(size) * TILE_POSITIONS,
                                    .group = step->heads / step->kv_heads,
                                    .padded_size = size,
                                    .reach = attention_reach(step)};
    items.block_heads = (int)smaller(items.group, ATTENTION_HEADS(size));
    items.group_blocks = (int)divide_up(items.group, items.block_heads);
    items.head_blocks = items.group_blocks * step->kv_heads;
    // As many as let a lone row fill the card. The sums depend on these two, so they ignore the number of
    // rows.
    items.max_splits = (int)larger(gpu->multiprocessors / items.head_blocks, 1);
    items.most_merged = ATTENTION_TEAM(size) == 1
                            ? items.max_splits
                            : ATTENTION_MERGE_BYTES / (items.block_heads * size * (int)sizeof(float));
    items.room = items.max_splits / (int)larger(items.rows, 1);
    // An item gains nothing from fewer heads than it prepares at once, beside its key and its value.
    items.most_cuts = (int)divide_up(items.block_heads, ATTENTION_CHAINS(size) - 2);
    return items;
}

// They come first in the scratch, at the same place for any rows and any layer, since they must stay zeros
// between steps. Only rows that are split count arrivals, and a counter serves at least two of the card's
// blocks.
static unsigned *carve_counters(const struct gpu_limits *gpu, struct carver *scratch) {
    return carve(scratch, 1 + (int64_t)MAX_DECODING_ROWS * (gpu->multiprocessors / 2), sizeof(unsigned));
}

struct attention_plan attention_plan(const struct gpu_limits *gpu, const struct attention *step,
                                     struct carver *scratch) {
    struct attention_plan plan = {
        .step = *step, .items = decoding_items(gpu, step), .score_scale = score_scale(step)};
    const int size = attention_cached_size(step->head_size);
    plan.plane_halves[CACHED_KEYS] = cache_plane_halves(step->key_type, size);
    plan.plane_halves[CACHED_VALUES] = cache_plane_halves(step->value_type, size);
    plan.first_planes[CACHED_VALUES] = step->kv_heads * plan.plane_halves[CACHED_KEYS];
    plan.input_floats = (int)attention_input_floats(step);
    for (enum cached_part part = CACHED_KEYS; part <= CACHED_VALUES; part++)
        plan.cache_inputs[part] = attention_cache_input(step, part, 0) * step->head_size;
    plan.outputs_words = on_words(step->output, step->head_size * (int64_t)sizeof(float));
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
    plan.head_parts =
        plan.items.max_splits + (plan.items.max_splits > plan.items.most_merged
                                     ? (int)divide_up(plan.items.max_splits, ATTENTION_MERGE_GROUP)
                                     : 0);
    plan.parts = carve(scratch, rows * step->heads * plan.head_parts,
                       (size_t)(plan.items.padded_size + 4) * sizeof(float));
    return plan;
}

struct append_plan append_plan(const struct gpu_limits *gpu, const struct attention *step,
                               struct carver *scratch) {
    const int rows = step->segments.rows, first_row = step->segments.decoding_rows;
    const int size = attention_cached_size(step->head_size);
    const int threads = step->latent.size ? (int)round_up(size, WARP_THREADS) : APPEND_THREADS;
    const void *start = carve_counters(gpu, scratch);
    return (struct append_plan){
        launch_of(gpu, rows - first_row, threads, 0),
        *step,
        start,
        carve(scratch, (int64_t)rows * step->heads, (size_t)size * sizeof(f16_element)),
        first_row,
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
    const int size = attention_is_wide(step) ? wide_size(step) : padded_size(step);
    const int row_bytes = size * (int)sizeof(f16_element);
    struct flash_plan plan = {.step = *step,
                              .queries = append->queries,
                              .map_origin = append->scratch,
                              .padded_size = size,
                              .by_warpgroups = gpu->warpgroups && !forced->attention_by_warps &&
                                               !attention_is_quantized(step),
                              .reach = attention_reach(step),
                              .score_scale = score_scale(step)};
    // Large blocks read less, but only many of them keep the card busy while the longest ones end.
    const bool many = prompt_queries(step) >= (int64_t)MIN_QUERIES_FOR_LARGE_BLOCKS * gpu->multiprocessors;
    const bool large =
        size <= 128 && !attention_is_quantized(step) && (many || forced->large_attention_blocks);
    plan.block_queries = plan.by_warpgroups ? FLASH_WARPGROUPS_QUERIES(size) : large ? 128 : 64;
    plan.items = (unsigned)prompt_blocks(step, plan.block_queries);
    const int ring_rows =
        FLASH_QUERY_PLACES(size) * plan.block_queries + FLASH_PLACES(size) * FLASH_WARPGROUPS_KEYS(size);
    if (plan.by_warpgroups)
        plan.launch = launch_of(gpu, smaller(plan.items, forced->small_launches ? 3 : gpu->multiprocessors),
                                FLASH_WARPGROUPS_THREADS, ring_rows * row_bytes + FLASH_SIGNAL_BYTES);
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
           larger(wide_shared_bytes(step, 2),
                  step->latent.size ? LATENT_SHARED_BYTES + LATENT_ITEM_BYTES : 0) <= gpu->shared_bytes;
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

static struct attention_items latent_items(const struct gpu_limits *gpu, const struct attention *step,
                                           int rows) {
    const int head_blocks = (int)divide_up(step->heads, LATENT_HEADS);
    const int room = (int)larger(gpu->multiprocessors / head_blocks, 1);
    return (struct attention_items){.rows = rows,
                                    .tile_shift = __builtin_ctz(LATENT_KEYS),
                                    .first_split = LATENT_FIRST_SPLIT,
                                    .split_positions = LATENT_SPLIT,
                                    .max_splits = (int)smaller(room, LATENT_MAX_SPLITS),
                                    .most_merged = LATENT_MAX_SPLITS,
                                    .group = step->heads,
                                    .group_blocks = head_blocks,
                                    .block_heads = (int)smaller(step->heads, LATENT_HEADS),
                                    .head_blocks = head_blocks,
                                    .room = room / (int)larger(rows, 1),
                                    // A warp weighs two heads at once.
                                    .most_cuts = (int)divide_up(smaller(step->heads, LATENT_HEADS), 2),
                                    .padded_size = ATTENTION_MAX_KEY_SIZE,
                                    .reach = attention_reach(step)};
}

struct latent_plan latent_plan(const struct gpu_limits *gpu, const struct attention *step, int first_row,
                               struct carver *scratch) {
    const int rows = (int)smaller(step->segments.decoding_rows - first_row, LATENT_ROWS);
    struct latent_plan plan = {.step = *step,
                               .first_row = first_row,
                               .items = latent_items(gpu, step, rows),
                               .score_scale = score_scale(step)};
    const int64_t heads = (int64_t)rows * step->heads,
                  pieces = heads * divide_up(step->latent.size, LATENT_MERGED_ELEMENTS);
    plan.launch = launch_of(gpu, gpu->multiprocessors, STEP_THREADS, LATENT_SHARED_BYTES + LATENT_ITEM_BYTES);
    plan.merge_launch = launch_of(
        gpu, smaller(divide_up(pieces, LATENT_MERGE_THREADS / WARP_THREADS), 8LL * gpu->multiprocessors),
        LATENT_MERGE_THREADS, 0);
    plan.arrivals = carve_counters(gpu, scratch);
    plan.by_engine =
        gpu->architecture >= 90 && attention_cached_size(step->head_size) == ATTENTION_MAX_KEY_SIZE;
    plan.parts = carve(scratch, heads * plan.items.max_splits, sizeof *plan.parts);
    return plan;
}
