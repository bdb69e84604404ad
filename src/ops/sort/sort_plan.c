#include "ops/sort/sort_plan.h"

enum {
    // Below so many keys in all, the card is not full, and latency decides.
    FEW_KEYS = 3 << 16,
    FEW_KEYS_ITEMS = 4,
    // With few keys, one block takes longer over a longer row than tiles and a merge do.
    FEW_KEYS_BLOCK_COLUMNS = 2048,
    // Beyond this, a second merge costs less than sorting larger tiles.
    ONE_MERGE_MAX_TILE = 2048,
    // A launch's counts must fit beside the flags of a state.
    MAX_LAUNCH_KEYS = 1 << 28,
    // Of the workspace that the API allows beyond copies of the data, this much may always go to tables.
    FREE_TABLE_BYTES = 960 << 10,
};

static int power_of_two_from(int64_t count) {
    int power = 1;
    while (power < count)
        power *= 2;
    return power;
}

static int block_sort_shared_bytes(const struct sort_job *job, int threads, int tile) {
    const int counters = (threads / WARP_THREADS * DIGITS + WARP_THREADS) * (int)sizeof(uint32_t);
    return counters + tile * (held_bytes(&job->order) + (int)sizeof(uint16_t));
}

// Plans a block sort of tiles that hold so many columns. Returns false if the card has no room for one.
static bool plan_block(const struct gpu_limits *gpu, const struct sort_job *job, int64_t columns,
                       bool few_keys, struct sort_plan *plan) {
    const int max_items = BLOCK_SORT_KEY_BYTES / held_bytes(&job->order);
    if (columns > (int64_t)max_items * BLOCK_SORT_MAX_THREADS)
        return false;
    // A pass has a fixed cost for each thread, so full threads are cheapest; but more of them finish sooner.
    const int64_t wanted = divide_up(columns, few_keys ? FEW_KEYS_ITEMS : max_items);
    const int threads = (int)larger(smaller(round_up(wanted, WARP_THREADS), BLOCK_SORT_MAX_THREADS), DIGITS);
    plan->tile = threads * (int)round_up(divide_up(columns, threads), BLOCK_SORT_GRAIN);
    plan->launch = launch_of(gpu, 0, threads, block_sort_shared_bytes(job, threads, plan->tile));
    plan->passes = 1;
    return plan->launch.shared_bytes <= gpu->shared_bytes;
}

// The smallest tiles that two merges can join, since sorting them is the slow part, unless slightly larger
// ones save a merge.
static bool plan_merge(const struct gpu_limits *gpu, const struct sort_job *job, bool small_launches,
                       struct sort_plan *plan) {
    const int64_t for_one_merge = divide_up(job->columns, MERGE_MAX_WAYS);
    const bool one_merge = !small_launches && for_one_merge <= ONE_MERGE_MAX_TILE;
    const int64_t tile = one_merge ? for_one_merge : divide_up(for_one_merge, MERGE_MAX_WAYS);
    if (job->rows > MAX_GRID_Y || !plan_block(gpu, job, tile, true, plan))
        return false;
    const int64_t tiles = divide_up(job->columns, plan->tile);
    plan->passes = tiles > (small_launches ? 3 : MERGE_MAX_WAYS) ? 3 : 2;
    plan->ways = plan->passes == 2 ? (int)tiles : 2;
    while (plan->passes == 3 && (int64_t)plan->ways * plan->ways < tiles)
        plan->ways++;
    return true;
}

static void plan_network(const struct gpu_limits *gpu, const struct sort_job *job, struct sort_plan *plan) {
    plan->tile = power_of_two_from(larger(job->columns, NETWORK_ITEMS));
    plan->launch = launch_of(gpu, 0, NETWORK_THREADS, 0);
    plan->passes = 1;
}

static void plan_radix(const struct gpu_limits *gpu, const struct sort_job *job, struct sort_plan *plan) {
    const int key_bytes = held_bytes(&job->order);
    const int items = RADIX_ITEMS(key_bytes, plan->value_bytes);
    // While each tile can have a multiprocessor, a pass takes as long as one tile does.
    const int64_t row_multiprocessors = gpu->multiprocessors / job->rows;
    const int64_t lone_threads =
        row_multiprocessors ? round_up(divide_up(job->columns, row_multiprocessors * items), WARP_THREADS)
                            : INT64_MAX;
    const bool alone = lone_threads <= RADIX_MAX_THREADS;
    const int threads = alone ? (int)larger(lone_threads, DIGITS) : RADIX_THREADS;
    const int warp_bytes =
        WARP_THREADS * items * (key_bytes + plan->value_bytes) + DIGITS * (int)sizeof(uint32_t);
    const int warps = (int)smaller((gpu->shared_bytes - (int)sizeof(struct radix_shared)) / warp_bytes,
                                   threads / WARP_THREADS);
    plan->tile = warps * WARP_THREADS * items;
    plan->launch =
        launch_of(gpu, 0, warps * WARP_THREADS, (int)sizeof(struct radix_shared) + warps * warp_bytes);
    // Blocks that start before the last pass ends would otherwise crowd onto the multiprocessors that are
    // idle.
    if (alone && gpu->overlap)
        plan->launch.shared_bytes = (int)larger(plan->launch.shared_bytes, gpu->shared_bytes / 2 + 1024);
    // A pass cannot write what it reads, so bytes that are sorted in place take a second, which only copies.
    plan->passes = (int)larger(job->order.bytes, 2);
}

static enum sort_variant choose(const struct gpu_limits *gpu, const struct forced_variants *forced,
                                const struct sort_job *job, struct sort_plan *plan) {
    const bool few_keys = job->rows * job->columns <= FEW_KEYS;
    enum sort_variant first = forced->sort;
    if (first == SORT_ANY)
        first = few_keys && job->columns > FEW_KEYS_BLOCK_COLUMNS ? SORT_MERGE : SORT_NETWORK;
    if (first <= SORT_NETWORK && job->columns <= NETWORK_MAX_COLUMNS) {
        plan_network(gpu, job, plan);
        return SORT_NETWORK;
    }
    if (first <= SORT_BLOCK && plan_block(gpu, job, job->columns, few_keys, plan))
        return SORT_BLOCK;
    if (first == SORT_MERGE && plan_merge(gpu, job, forced->small_launches, plan))
        return SORT_MERGE;
    plan_radix(gpu, job, plan);
    return SORT_RADIX;
}

// Passes take turns between a spare array and the output, or a second spare where the output cannot serve.
static void carve_spares(const struct sort_job *job, struct carver *scratch, struct sort_plan *plan) {
    const bool needed[2][2] = {{plan->passes > 1, plan->passes > 1},
                               {plan->passes > 2 && !job->sorted_keys.bytes,
                                plan->passes > 2 && job->sorted_values.bytes != plan->value_bytes}};
    for (int i = 0; i < 2; i++) {
        plan->spare_keys[i] = windows_carve(scratch, &job->bounds, plan->batch_rows, job->columns,
                                            needed[i][0] ? job->order.bytes : 0);
        plan->spare_values[i] = windows_carve(scratch, &job->bounds, plan->batch_rows, job->columns,
                                              needed[i][1] ? plan->value_bytes : 0);
    }
}

static void carve_tables(struct carver *scratch, struct sort_plan *plan) {
    struct radix_tables *tables = &plan->tables;
    const size_t before = scratch->used;
    tables->bins = carve(scratch, plan->batch_rows * plan->passes * DIGITS, sizeof *tables->bins);
    tables->arrivals = carve(scratch, plan->batch_rows, sizeof *tables->arrivals);
    tables->tickets = carve(scratch, 1, sizeof *tables->tickets);
    tables->states = carve(scratch, plan->batch_rows * plan->launch_tiles * DIGITS, sizeof *tables->states);
    tables->carries = carve(scratch, 2 * DIGITS, sizeof *tables->carries);
    tables->bytes = scratch->used - before;
}

// The tables stay within a tenth of the data: a long row takes several launches, and many rows several
// batches.
static void size_radix_batches(const struct sort_job *job, bool small_launches, struct sort_plan *plan) {
    const int64_t keys =
        job->bounds.shared && !job->bounds.moved ? job->bounds.width : job->rows * job->columns;
    const int64_t allowance = keys * (job->order.bytes + job->sorted_values.bytes) / 10 + FREE_TABLE_BYTES;
    const int64_t state_bytes = DIGITS * sizeof(uint32_t),
                  bin_bytes = (int64_t)plan->passes * DIGITS * (int64_t)sizeof(uint64_t) + 4;
    const int64_t most_tiles = small_launches ? 3 : MAX_LAUNCH_KEYS / plan->tile + 1;
    const int64_t row_tiles = divide_up(job->columns, plan->tile);
    plan->launch_tiles = smaller(row_tiles, smaller(most_tiles, (allowance - bin_bytes) / state_bytes));
    const int64_t most_rows = plan->launch_tiles < row_tiles
                                  ? 1
                                  : smaller(smaller(most_tiles / row_tiles, MAX_GRID_Y),
                                            allowance / (bin_bytes + row_tiles * state_bytes));
    plan->batch_rows = divide_up(job->rows, divide_up(job->rows, most_rows));
}

void sort_plan(const struct gpu_limits *gpu, const struct forced_variants *forced, const struct sort_job *job,
               struct carver *scratch, struct sort_plan *plan) {
    const bool narrow_columns = job->sorted_values.bytes && !job->values.bytes && job->columns <= UINT32_MAX;
    *plan = (struct sort_plan){.value_bytes = narrow_columns ? 4 : job->sorted_values.bytes};
    plan->variant = choose(gpu, forced, job, plan);
    plan->batch_rows = smaller(job->rows, forced->small_launches ? 3 : MAX_BATCH_ROWS);
    if (plan->variant == SORT_RADIX) {
        size_radix_batches(job, forced->small_launches, plan);
        carve_tables(scratch, plan);
    }
    carve_spares(job, scratch, plan);
}
