// Selection on the CPU. When k is a small part of a row, one read finds the first key of each group of
// neighbours. The row's first k keys lie in the k groups whose own come first, because any other group has k
// keys ahead of all of its own. That leaves two selections of about sqrt(k * length) keys, whatever the data.
// Other rows are selected from directly. Every step is exact, so threads cannot change the result.
#include <string.h>

#include "cpu/host.h"
#include "ops/topk/span_cpu.h"
#include "ops/topk/topk.h"

enum {
    MIN_GROUP_SHIFT = 3,    // smaller groups have too many minima for the workspace's bound
    MIN_GROUPED_KEYS = 512, // below this, two selections cost more than one
    MIN_GROUPED_RATIO = 32, // of a length to k: the chosen groups are at most a quarter of a row
    ROW_COST = 256,         // what a row costs apart from its keys, as a number of keys
    // The tallies may take so many bytes and one part in so many of the keys. With k at 1% of a row, the
    // groups take at most 20.5% of it, which leaves the workspace within its bound.
    TALLY_BYTES = 1 << 19,
    TALLY_RATIO = 40,
};

// Either several workers with a thread each, or one with all of them.
struct plan {
    int workers, threads_each;
};

// What selects from one row at a time.
struct worker {
    struct selector selector;
    int64_t *groups; // the k chosen
    uint8_t *keys;   // the minima, and then the keys of the chosen groups
};

// The size of a group that balances the two selections, as a power of two; 0 for no groups.
static int group_shift(int64_t length, int64_t k) {
    if (length < MIN_GROUPED_KEYS || length / MIN_GROUPED_RATIO < k)
        return 0;
    int shift = MIN_GROUP_SHIFT;
    while (length >> (2 * shift + 1) >= k)
        shift++;
    return shift;
}

static struct plan plan_for(const struct cpu_settings *cpu, const struct select_job *job) {
    const double keys = (double)job->rows * (double)job->columns;
    const double affordable = (TALLY_BYTES + keys * job->keys.bytes / TALLY_RATIO) / sizeof(struct tally);
    const double worthwhile = (keys + (double)job->rows * ((double)job->k + ROW_COST)) / THREAD_KEYS;
    int64_t threads = cpu->threads;
    threads = affordable < (double)threads ? (int64_t)affordable : threads;
    threads = worthwhile < (double)threads ? larger((int64_t)worthwhile, 1) : threads;
    const int64_t across = smaller(threads, job->rows), within = smaller(threads, job->columns / THREAD_KEYS);
    // Sharing a row costs waits and a pass, so it must promise to save a fifth.
    const bool shares_rows = 5 * (double)job->rows < 4 * (double)(divide_up(job->rows, across) * within);
    return shares_rows ? (struct plan){1, (int)within} : (struct plan){(int)across, 1};
}

// A shorter row needs no more: with smaller groups, it has fewer minima than these chosen groups have keys.
static struct worker carve_worker(const struct select_job *job, int threads, struct carver *scratch) {
    struct worker worker = {
        .selector = {NULL, carve(scratch, threads, sizeof(struct tally)), .threads = threads}};
    const int shift = group_shift(job->columns, job->k);
    if (shift) {
        const int64_t keys = larger(divide_up(job->columns, (int64_t)1 << shift), job->k << shift);
        worker.groups = carve(scratch, job->k, sizeof *worker.groups);
        worker.keys = carve(scratch, keys, (size_t)job->keys.bytes);
    }
    return worker;
}

static size_t worker_bytes(const struct select_job *job, int threads) {
    struct carver measured = {0};
    (void)carve_worker(job, threads, &measured);
    return measured.used;
}

size_t select_cpu_scratch_bytes(const struct cpu_settings *cpu, const struct select_job *job) {
    const struct plan plan = plan_for(cpu, job);
    struct carver measured = {0};
    (void)carve(&measured, plan.workers, worker_bytes(job, plan.threads_each));
    return measured.used;
}

struct grouping {
    const struct worker *worker;
    const struct span *row;
    int64_t group; // keys
};

static void find_minima(const void *task, int slice, int64_t start, int64_t end) {
    (void)slice;
    const struct grouping *grouping = task;
    const struct span *row = grouping->row;
    const int64_t column = smaller(start * grouping->group, row->count);
    grouping->worker->selector.scans->minima(row->order, row->keys + column * row->order->bytes,
                                             smaller(end * grouping->group, row->count) - column,
                                             grouping->group,
                                             grouping->worker->keys + start * row->order->bytes);
}

static int64_t chosen_group_keys(const struct grouping *grouping, int64_t chosen) {
    return smaller(grouping->group,
                   grouping->row->count - grouping->worker->groups[chosen] * grouping->group);
}

static void gather_groups(const void *task, int slice, int64_t start, int64_t end) {
    (void)slice;
    const struct grouping *grouping = task;
    const int64_t key_bytes = grouping->row->order->bytes, group_bytes = grouping->group * key_bytes;
    for (int64_t chosen = start; chosen < end; chosen++)
        memcpy(grouping->worker->keys + chosen * group_bytes,
               grouping->row->keys + grouping->worker->groups[chosen] * group_bytes,
               (size_t)(chosen_group_keys(grouping, chosen) * key_bytes));
}

static uint64_t highest_key(const struct key_order *order) {
    return 2 * order->sign - 1;
}

static void select_by_groups(const struct worker *worker, const struct span *row, int64_t k,
                             struct report *report) {
    const struct selector *selector = &worker->selector;
    const struct grouping grouping = {worker, row, (int64_t)1 << report->group_shift};
    const struct key_order mapped = mapped_order(row->order->bytes);
    const struct span minima = {&mapped, worker->keys, divide_up(row->count, grouping.group)};
    for_each_slice(selector->cpu, selector_slices(selector, row->count), minima.count, find_minima,
                   &grouping);
    const struct report chosen = {.indices = worker->groups, .index_bytes = sizeof *worker->groups};
    const uint64_t bound = select_from_span(selector, &minima, k, highest_key(&mapped), &chosen);

    const struct span gathered = {row->order, worker->keys,
                                  (k - 1) * grouping.group + chosen_group_keys(&grouping, k - 1)};
    for_each_slice(selector->cpu, selector_slices(selector, gathered.count), k, gather_groups, &grouping);
    report->groups = worker->groups;
    (void)select_from_span(selector, &gathered, k, bound, report);
}

static void *row_or_null(const struct rows *rows, int64_t row) {
    return rows->data ? row_start(rows, row) : NULL;
}

static void *window_or_null(const struct rows *rows, const struct select_job *job, int64_t row) {
    return rows->data ? window_start(rows, &job->bounds, row) : NULL;
}

static void fill_row_from(const struct rows *rows, int64_t row, int64_t start, int64_t end, uint64_t bits) {
    for (int64_t column = start; rows->bytes && column < end; column++)
        element_store(row_start(rows, row), rows->bytes, column, bits);
}

static void select_row(const struct worker *worker, const struct select_job *job, int64_t row) {
    const struct span span = {&job->order, window_or_null(&job->keys, job, row),
                              row_length(&job->bounds, row, job->columns)};
    const int64_t k = smaller(job->k, span.count);
    struct report report = {.group_shift = worker->groups ? group_shift(span.count, k) : 0,
                            .index_bytes = job->indices.bytes,
                            .key_bytes = job->keys.bytes,
                            .input_indices = window_or_null(&job->input_indices, job, row),
                            .keys = span.keys,
                            .indices = row_start(&job->indices, row),
                            .values = row_or_null(&job->values, row)};
    if (report.group_shift)
        select_by_groups(worker, &span, k, &report);
    else
        (void)select_from_span(&worker->selector, &span, k, highest_key(&job->order), &report);
    fill_row_from(&job->indices, row, k, job->k, UINT64_MAX);
    fill_row_from(&job->values, row, k, job->k, padding_key(&job->order));
}

struct batch {
    const struct cpu_settings *cpu;
    const struct select_job *job;
    const struct key_scans *scans;
    int threads_each;
    uint8_t *scratch;
};

static void select_rows(const void *task, int slice, int64_t start, int64_t end) {
    const struct batch *batch = task;
    struct carver scratch = {batch->scratch, (size_t)slice * worker_bytes(batch->job, batch->threads_each)};
    struct worker worker = carve_worker(batch->job, batch->threads_each, &scratch);
    worker.selector.scans = batch->scans;
    worker.selector.cpu = batch->cpu;
    worker.selector.last_ties = batch->job->last_ties;
    for (int64_t row = start; row < end; row++)
        select_row(&worker, batch->job, row);
}

void select_cpu(const struct cpu_settings *cpu, const struct select_job *job, void *scratch) {
    const struct plan plan = plan_for(cpu, job);
    const int width = __builtin_ctz((unsigned)job->keys.bytes);
    const struct batch batch = {cpu, job, USES_AVX2(cpu) ? key_scans_avx2[width] : key_scans_portable[width],
                                plan.threads_each, scratch};
    for_each_slice(cpu, plan.workers, job->rows, select_rows, &batch);
}
