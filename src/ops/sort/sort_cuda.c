// Queues the launches of a sort's plan, a batch of rows at a time.
#include "ops/sort/sort_gpu.h"

#include "cuda/clear.h"
#include "cuda/device.h"
#include "ops/sort/sort_plan.h"

// Enough blocks to keep memory busy, and few enough that adding up their counts is cheap.
enum { COUNT_BLOCKS_PER_MULTIPROCESSOR = 4, TAIL_BLOCKS_PER_MULTIPROCESSOR = 8 };
// A block that counts fewer keys would spend more on clearing and adding copies of its counts than they save.
enum { COPIED_COUNT_KEYS = 4096 };
// A radix pass prefetches far enough for memory's latency, and little enough to stay in L2. With few tiles
// for each multiprocessor that costs more than it saves.
enum { LEAD_BYTES_PER_MULTIPROCESSOR = 40 << 10, LEAD_MIN_TILES_PER_MULTIPROCESSOR = 16 };

struct batch {
    tamis_context *context;
    void *stream;
    const struct sort_plan *plan;
    struct sort_job job;
};

static tamis_status started(const struct batch *batch, int code) {
    return gpu_check(batch->context, code, "starting a sort");
}

static struct launch grid_of(struct launch launch, int64_t blocks_x, int64_t blocks_y) {
    launch.blocks_x = (unsigned)blocks_x;
    launch.blocks_y = (unsigned)blocks_y;
    return launch;
}

static struct rows target_of(const struct rows spares[2], struct rows output, int passes_left) {
    return passes_left % 2 ? spares[0] : passes_left && spares[1].bytes ? spares[1] : output;
}

static struct sort_pass pass_of(const struct batch *batch, int index, int passes) {
    const struct sort_plan *plan = batch->plan;
    const struct sort_job *job = &batch->job;
    const int left = passes - 1 - index;
    struct sort_pass pass = {*job, .keeps_mapped = !job->sorted_keys.bytes};
    pass.job.sorted_keys = target_of(plan->spare_keys, job->sorted_keys, left);
    pass.job.sorted_values = target_of(plan->spare_values, job->sorted_values, left);
    if (index > 0) {
        pass.job.keys = target_of(plan->spare_keys, job->sorted_keys, left + 1);
        pass.job.values = target_of(plan->spare_values, job->sorted_values, left + 1);
        if (pass.keeps_mapped)
            pass.job.order = mapped_order(job->order.bytes);
    }
    return pass;
}

static tamis_status sort_by_network(const struct batch *batch) {
    const int row_lanes = batch->plan->tile / NETWORK_ITEMS;
    const struct launch launch =
        grid_of(batch->plan->launch, divide_up(batch->job.rows * row_lanes, NETWORK_THREADS), 1);
    return started(batch, network_launch(&launch, batch->stream, &batch->job, row_lanes));
}

static tamis_status sort_by_blocks(const struct batch *batch) {
    const struct sort_plan *plan = batch->plan;
    const struct sort_job *job = &batch->job;
    struct sort_pass pass = pass_of(batch, 0, plan->passes);
    struct launch launch = grid_of(plan->launch, job->rows, divide_up(job->columns, plan->tile));
    TRY(started(batch, block_sort_launch(&launch, batch->stream, &pass, plan->tile)));

    launch = grid_of(launch_of(&batch->context->gpu, 0, MERGE_THREADS, 0),
                     divide_up(job->columns, MERGE_THREADS), job->rows);
    for (int index = 1, run = plan->tile; index < plan->passes; index++, run *= plan->ways) {
        pass = pass_of(batch, index, plan->passes);
        TRY(started(batch, merge_launch(&launch, batch->stream, &pass, run, plan->ways)));
    }
    return TAMIS_OK;
}

static tamis_status count_digits(const struct batch *batch, int digits) {
    const struct gpu_limits *gpu = &batch->context->gpu;
    const struct sort_job *job = &batch->job;
    const struct radix_tables *tables = &batch->plan->tables;
    TRY(started(batch, clear_words(gpu, batch->stream, tables->bins, tables->bytes)));
    const int count_bytes = digits * DIGITS * (int)sizeof(uint32_t);
    const int64_t row_multiprocessors = gpu->multiprocessors / job->rows;
    // A block with copies fills a multiprocessor, so the rows must share those out with few left over.
    const bool copied = row_multiprocessors * job->rows * 8 > gpu->multiprocessors * 7 &&
                        job->columns >= row_multiprocessors * COPIED_COUNT_KEYS;
    int copies = copied ? WARP_THREADS : 1;
    while (copies * count_bytes >= gpu->shared_bytes)
        copies /= 2;
    const int threads = copied ? COUNT_MAX_THREADS : COUNT_THREADS;
    const int64_t filling =
        copied ? row_multiprocessors
               : divide_up((int64_t)gpu->multiprocessors * COUNT_BLOCKS_PER_MULTIPROCESSOR, job->rows);
    const int64_t within_32_bits = divide_up(job->columns, INT32_MAX);
    const int64_t blocks =
        smaller(larger(filling, within_32_bits), divide_up(job->columns, (int64_t)threads * COUNT_ITEMS));
    const int shared_bytes = WARP_THREADS * (int)sizeof(uint64_t) + copies * count_bytes;
    const struct launch launch = grid_of(launch_of(gpu, 0, threads, shared_bytes), blocks, job->rows);
    return started(batch, count_digits_launch(&launch, batch->stream, job, tables, digits, copies));
}

static bool is_in_place(const struct sort_job *job) {
    return job->keys.data == job->sorted_keys.data ||
           (job->values.bytes && job->values.data == job->sorted_values.data);
}

// Where nobody wants the keys, a pass drops the digit that it has sorted by, so later ones move fewer bytes.
// Keys of 8 bytes stay whole, since their kernel takes no others.
static void drop_sorted_digit(struct radix_pass *pass, int key_bytes) {
    struct sort_job *job = &pass->pass.job;
    const int digits_left = key_bytes - pass->digit;
    job->keys.bytes = digits_left + (digits_left == 3);
    if (pass->digit > 0)
        job->order = mapped_order(job->keys.bytes);
    job->sorted_keys.bytes = digits_left - 1 + (digits_left == 4);
    pass->key_digit = 0;
    pass->dropped_bits = DIGIT_BITS;
}

static unsigned prefetch_lead(const struct batch *batch, int64_t row_tiles) {
    const int64_t multiprocessors = batch->context->gpu.multiprocessors;
    const int64_t tile_bytes =
        (int64_t)batch->plan->tile * (held_bytes(&batch->job.order) + batch->plan->value_bytes);
    return batch->job.rows * row_tiles < multiprocessors * LEAD_MIN_TILES_PER_MULTIPROCESSOR
               ? 0
               : (unsigned)(multiprocessors * LEAD_BYTES_PER_MULTIPROCESSOR / tile_bytes);
}

static tamis_status sort_by_radix(const struct batch *batch) {
    const struct sort_plan *plan = batch->plan;
    const struct sort_job *job = &batch->job;
    const int64_t row_tiles = divide_up(job->columns, plan->tile);
    struct radix_pass pass = {.tables = plan->tables,
                              .digits = is_in_place(job) ? plan->passes : job->order.bytes,
                              .value_bytes = plan->value_bytes,
                              .lead = prefetch_lead(batch, row_tiles)};
    TRY(count_digits(batch, pass.digits));
    for (pass.digit = 0; pass.digit < pass.digits; pass.digit++) {
        pass.pass = pass_of(batch, pass.digit, pass.digits);
        pass.key_digit = pass.digit;
        if (pass.pass.keeps_mapped && job->order.bytes < 8 && pass.digits == job->order.bytes)
            drop_sorted_digit(&pass, job->order.bytes);
        for (pass.first_tile = 0; pass.first_tile < row_tiles; pass.first_tile += pass.row_tiles) {
            pass.row_tiles = (unsigned)smaller(plan->launch_tiles, row_tiles - pass.first_tile);
            pass.launch_number++;
            const struct launch launch = grid_of(plan->launch, job->rows * pass.row_tiles, 1);
            TRY(started(batch, radix_launch(&launch, batch->stream, &pass)));
            pass.first_ticket += launch.blocks_x;
        }
    }
    return TAMIS_OK;
}

static bool has_other_outputs(const struct sort_job *job) {
    return (job->sorted_keys.bytes && job->sorted_keys.data != job->keys.data) ||
           (job->sorted_values.bytes && job->sorted_values.data != job->values.data);
}

static tamis_status fill_tails(const struct batch *batch) {
    const struct gpu_limits *gpu = &batch->context->gpu;
    const int64_t filling =
        divide_up((int64_t)gpu->multiprocessors * TAIL_BLOCKS_PER_MULTIPROCESSOR, batch->job.rows);
    const struct launch launch = grid_of(launch_of(gpu, 0, TAIL_THREADS, 0), batch->job.rows,
                                         smaller(filling, divide_up(batch->job.columns, TAIL_THREADS)));
    return started(batch, tails_launch(&launch, batch->stream, &batch->job));
}

size_t sort_gpu_scratch_bytes(const tamis_context *context, const struct sort_job *job) {
    struct carver measured = {0};
    struct sort_plan plan;
    sort_plan(&context->gpu, &context->forced, job, &measured, &plan);
    return measured.used;
}

tamis_status sort_gpu(tamis_context *context, void *stream, const struct sort_job *job, void *scratch) {
    struct carver carver = {.base = scratch};
    struct sort_plan plan;
    sort_plan(&context->gpu, &context->forced, job, &carver, &plan);
    for (int64_t first = 0; first < job->rows; first += plan.batch_rows) {
        struct batch batch = {context, stream, &plan, *job};
        bounds_skip(&batch.job.bounds, first);
        rows_skip(&batch.job.keys, first);
        rows_skip(&batch.job.values, first);
        rows_skip(&batch.job.sorted_keys, first);
        rows_skip(&batch.job.sorted_values, first);
        batch.job.rows = smaller(plan.batch_rows, job->rows - first);
        TRY(plan.variant == SORT_NETWORK ? sort_by_network(&batch)
            : plan.variant == SORT_RADIX ? sort_by_radix(&batch)
                                         : sort_by_blocks(&batch));
        if (is_ragged(&job->bounds) && !job->leaves_rest && has_other_outputs(job))
            TRY(fill_tails(&batch));
    }
    return TAMIS_OK;
}
