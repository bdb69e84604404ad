#include "ops/topk/select_plan.h"

enum {
    // The planner's costs, in keys that one block selects among in the same time.
    LEVEL_COST = 8000,         // the latency of a level: its launch, loads and barriers
    MEMORY_BYTES_A_KEY = 1500, // what the whole card reads or writes meanwhile

    LONE_BLOCK_ITEMS = 8, // a thread's, for each block that its multiprocessor gets

    WIDE_MAX_ROWS = 256, // already fill the card; more would only take more state
    WIDE_BLOCKS_PER_MULTIPROCESSOR = 2,
    WIDE_MIN_CHUNK = 1024,
    WIDE_MAX_CHUNK = 1 << 27, // a block counts in 32 bits
    WIDE_BUFFER_SHARE = 6,    // the candidates' buffers take up to a sixth of the input

    SHARED_BATCH_KEYS = 1 << 26, // enough to fill the card
};

_Static_assert(sizeof(struct wide_row) % 16 == 0, "it is cleared in 16-byte words");

static int64_t block_capacity(const struct select_job *job) {
    return (int64_t)SELECT_MAX_THREADS * SELECT_KEY_BYTES / held_bytes(&job->order);
}

static int64_t block_shared_bytes(int64_t most_chosen, int top) {
    return (int64_t)sizeof(struct block_select_shared) +
           most_chosen * (int64_t)((top ? 2 * sizeof(uint32_t) : 0) + sizeof(uint16_t));
}

// Finds the cheapest pyramid whose every level a block can hold. Returns false if there is none.
static bool shape_pyramid(const struct gpu_limits *gpu, bool most_levels, struct pyramid *pyramid) {
    const struct select_job *job = &pyramid->job;
    const int64_t capacity = block_capacity(job), waves = divide_up(job->rows, gpu->multiprocessors);
    double cheapest = 0;
    for (int shift = PYRAMID_MIN_SHIFT; 1 << shift <= WARP_THREADS * BESTS_WIDTH(job->order.bytes); shift++) {
        const int64_t first_level = level_length(job->columns, shift, 1);
        if (job->k > capacity >> shift || first_level > UINT32_MAX ||
            block_shared_bytes(job->k, 1) > gpu->shared_bytes)
            continue;
        for (int top = 1; top <= PYRAMID_MAX_LEVELS && level_length(job->columns, shift, top - 1) > 1;
             top++) {
            const int64_t summit = level_length(job->columns, shift, top);
            const double traffic = 2.0 * (double)job->rows * (double)first_level * job->order.bytes;
            const double cost =
                most_levels ? -top
                            : (double)waves * (double)(summit + top * ((job->k << shift) + LEVEL_COST)) +
                                  traffic / MEMORY_BYTES_A_KEY;
            if (summit <= capacity && (!pyramid->top || cost < cheapest)) {
                cheapest = cost;
                pyramid->top = top;
                pyramid->shift = shift;
            }
        }
    }
    return pyramid->top > 0;
}

static void plan_block(const struct gpu_limits *gpu, struct carver *scratch, struct select_plan *plan) {
    struct pyramid *pyramid = &plan->pyramid;
    const struct select_job *job = &pyramid->job;
    pyramid->most_chosen = (int)smaller(job->k, job->columns);
    for (int level = 1; level <= pyramid->top; level++)
        pyramid->levels[level] =
            rows_carve(scratch, plan->batch_rows,
                       round_up(level_length(job->columns, pyramid->shift, level), 16), job->order.bytes);

    // Full threads are cheapest when there are rows enough to fill the card; otherwise more finish sooner.
    const int64_t widest = larger(level_length(job->columns, pyramid->shift, pyramid->top),
                                  pyramid->top ? job->k << pyramid->shift : 1);
    const int max_items = SELECT_KEY_BYTES / held_bytes(&job->order);
    const int64_t wanted = smaller(LONE_BLOCK_ITEMS * divide_up(job->rows, gpu->multiprocessors), max_items);
    const int64_t items = round_up(larger(wanted, divide_up(widest, SELECT_MAX_THREADS)), SELECT_GRAIN);
    plan->launch = launch_of(gpu, 0, (int)round_up(divide_up(widest, items), WARP_THREADS),
                             (int)block_shared_bytes(pyramid->most_chosen, pyramid->top));
}

static void plan_wide(const struct gpu_limits *gpu, bool small_launches, struct carver *scratch,
                      struct select_plan *plan) {
    struct wide_select *wide = &plan->wide;
    const struct select_job *job = &wide->job;
    const int64_t filling = (int64_t)gpu->multiprocessors * WIDE_BLOCKS_PER_MULTIPROCESSOR / plan->batch_rows;
    const int64_t most =
        divide_up(job->columns, WIDE_WARPS * (small_launches ? WARP_THREADS : WIDE_MIN_CHUNK));
    const int64_t blocks = larger(smaller(filling, most), job->columns / WIDE_WARPS / WIDE_MAX_CHUNK + 1);
    wide->chunk_columns = (int)round_up(divide_up(job->columns, blocks * WIDE_WARPS), WARP_THREADS);
    wide->row_chunks = (int)(blocks * WIDE_WARPS);
    const int key_bytes = held_bytes(&job->order);
    wide->capacity = (int)((int64_t)wide->chunk_columns * job->order.bytes / WIDE_BUFFER_SHARE /
                           (key_bytes + (int)sizeof(uint32_t)));

    const int64_t chunks = plan->batch_rows * wide->row_chunks;
    wide->rows = carve(scratch, plan->batch_rows, sizeof *wide->rows);
    wide->chunks = carve(scratch, chunks, sizeof *wide->chunks);
    wide->candidate_keys = carve(scratch, chunks * wide->capacity, (size_t)key_bytes);
    wide->candidate_places = carve(scratch, chunks * wide->capacity, sizeof *wide->candidate_places);
    plan->launch = launch_of(gpu, blocks, WIDE_THREADS, 0);
    plan->wide_rounds =
        (int)divide_up(8 * job->order.bytes, WIDE_BIN_BITS) + 2; // then the tally, and the writing
}

static enum select_variant choose(const struct gpu_limits *gpu, const struct forced_variants *forced,
                                  struct pyramid *pyramid) {
    const struct select_job *job = &pyramid->job;
    const bool fits_a_block = job->columns <= block_capacity(job) &&
                              block_shared_bytes(smaller(job->k, job->columns), 0) <= gpu->shared_bytes;
    if (forced->select <= SELECT_BLOCK && fits_a_block)
        return SELECT_BLOCK;
    if (forced->select <= SELECT_PYRAMID && shape_pyramid(gpu, forced->small_launches, pyramid))
        return SELECT_PYRAMID;
    return SELECT_RADIX;
}

// Rows that share one row of keys may be mostly far shorter than the longest, for which each gets scratch.
static int64_t affordable_rows(const struct select_job *job, enum select_variant variant) {
    return job->bounds.shared && variant != SELECT_BLOCK
               ? larger(job->bounds.width, SHARED_BATCH_KEYS) / larger(job->columns, 1)
               : job->rows;
}

void select_plan(const struct gpu_limits *gpu, const struct forced_variants *forced,
                 const struct select_job *job, struct carver *scratch, struct select_plan *plan) {
    static const int most_rows[] = {
        [SELECT_BLOCK] = MAX_BATCH_ROWS, [SELECT_PYRAMID] = MAX_GRID_Y, [SELECT_RADIX] = WIDE_MAX_ROWS};
    *plan = (struct select_plan){.pyramid = {.job = *job}, .wide = {.job = *job}};
    plan->variant = choose(gpu, forced, &plan->pyramid);
    const int64_t most =
        smaller(forced->small_launches ? 3 : most_rows[plan->variant], affordable_rows(job, plan->variant));
    plan->batch_rows = divide_up(job->rows, divide_up(job->rows, most));
    if (plan->variant == SELECT_RADIX)
        plan_wide(gpu, forced->small_launches, scratch, plan);
    else
        plan_block(gpu, scratch, plan);
}
