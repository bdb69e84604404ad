// Shares a job among threads: each takes whole rows if there are enough, and otherwise all work on one row at
// a time. A stable sort has only one result, so the choice never shows.
#include "ops/sort/sort_cpu.h"

#include <string.h>

#include "cpu/host.h"
#include "ops/sort/distinct_cpu.h"
#include "ops/sort/short_rows_cpu.h"
#include "ops/sort/split_cpu.h"
#include "ops/sort/unstable_cpu.h"

// Fewer keys than this do not repay waking a thread.
enum { THREAD_KEYS = 16384 };

// A quicksort's first partitions leave threads idle, so more than these do better to split the keys first.
enum { QUICKSORT_THREADS = 6 };

// One thread counts keys sooner than so many can split them.
enum { COUNTING_THREADS = 4 };

// The counters of shares fit the workspace's allowance of 1 MiB and a tenth, even for keys of one byte.
enum { FREE_SHARES = 24, KEYS_FOR_A_FURTHER_SHARE = 10 * sizeof(struct share) };

struct plan {
    const struct cpu_settings *cpu;
    const struct word_kernels *kernels;
    int row_threads, share_threads; // at most one of them is above 1
    struct share *shares;
    // A row of each for every row thread. An argsort that returns no keys still sorts them, in own_keys.
    struct rows spare_keys, spare_values, own_keys;
};

static int threads_for(int64_t keys, int64_t limit) {
    return (int)larger(smaller(keys / THREAD_KEYS, limit), 1);
}

// Padded, so that threads share no cache line.
static struct rows carve_thread_rows(struct carver *carver, int threads, int64_t columns, int bytes) {
    return rows_carve(carver, threads, bytes ? round_up(columns, 128 / bytes) : 0, bytes);
}

// The sort needs no VNNI, so it also takes AVX-512 where the other operations cannot, as on Skylake.
static const struct word_kernels *kernels_for(const struct cpu_settings *cpu) {
#ifdef __x86_64__
    if (USES_AVX2(cpu) && cpu->instructions == host_instruction_set() && __builtin_cpu_supports("avx512vl") &&
        __builtin_cpu_supports("avx512bw"))
        return &word_kernels_avx512;
#endif
    return USES_AVX2(cpu) ? &word_kernels_avx2 : &word_kernels_portable;
}

static struct plan plan_job(const struct cpu_settings *cpu, const struct sort_job *job,
                            struct carver *carver) {
    struct plan plan = {cpu, kernels_for(cpu), .row_threads = 1};
    plan.share_threads = threads_for(
        job->columns, smaller(cpu->threads, FREE_SHARES + job->columns / KEYS_FOR_A_FURTHER_SHARE));
    if (job->rows >= plan.share_threads) {
        plan.row_threads = threads_for(job->rows * job->columns, smaller(cpu->threads, job->rows));
        plan.share_threads = 1;
    }
    plan.shares = carve(carver, plan.share_threads > 1 ? plan.share_threads : 0, sizeof(struct share));
    plan.spare_keys = carve_thread_rows(carver, plan.row_threads, job->columns, job->keys.bytes);
    plan.spare_values = carve_thread_rows(carver, plan.row_threads, job->columns, job->sorted_values.bytes);
    plan.own_keys = carve_thread_rows(carver, plan.row_threads, job->columns,
                                      job->sorted_keys.bytes ? 0 : job->keys.bytes);
    return plan;
}

size_t sort_cpu_scratch_bytes(const struct cpu_settings *cpu, const struct sort_job *job) {
    struct carver measured = {0};
    (void)plan_job(cpu, job, &measured);
    return measured.used;
}

struct surveying {
    const struct row_sort *row;
    struct part part;
    struct share *shares;
    int share_count;
};

static void survey_share(void *job, int64_t share, int thread) {
    (void)thread;
    const struct surveying *all = job;
    all->shares[share].survey = part_survey(all->row, part_share(all->part, (int)share, all->share_count));
}

static struct key_survey survey_together(const struct plan *plan, const struct row_sort *row,
                                         struct part part, int threads) {
    parallel_for(row->cpu, threads, threads, survey_share,
                 &(struct surveying){row, part, plan->shares, threads});
    struct key_survey all = plan->shares[0].survey;
    for (int share = 1; share < threads; share++) {
        const struct key_survey survey = plan->shares[share].survey;
        all.low = survey.low < all.low ? survey.low : all.low;
        all.high = survey.high > all.high ? survey.high : all.high;
        all.irreversible |= survey.irreversible;
    }
    return all;
}

struct small_buckets {
    const struct row_sort *row;
    const struct buckets *buckets;
    int64_t limit;
};

static void sort_if_small(void *job, int64_t bucket, int thread) {
    (void)thread;
    const struct small_buckets *small = job;
    const struct part part = bucket_part(small->buckets, (int)bucket);
    if (part.count < small->limit)
        part_sort(small->row, part);
}

static void sort_together(const struct plan *plan, const struct row_sort *row, struct part part);

// A bucket that would keep the other threads waiting is sorted by all of them.
static void sort_buckets_together(const struct plan *plan, const struct row_sort *row, struct part part,
                                  struct key_survey survey, int threads) {
    struct buckets buckets;
    split_together(row, part, survey, plan->shares, threads, &buckets);
    const int64_t large = larger(part.count / (2 * threads), 2 * THREAD_KEYS);
    for (int bucket = 0; bucket < buckets.count; bucket++)
        if (bucket_part(&buckets, bucket).count >= large)
            sort_together(plan, row, bucket_part(&buckets, bucket));
    parallel_for(row->cpu, threads, buckets.count, sort_if_small,
                 &(struct small_buckets){row, &buckets, large});
}

static void sort_together(const struct plan *plan, const struct row_sort *row, struct part part) {
    const int threads = threads_for(part.count, plan->share_threads);
    if (threads == 1) {
        part_sort(row, part);
        return;
    }
    if (part_in_order(row, part)) {
        part_in_shares(part_keep_order, row, part, threads);
        return;
    }
    if (threads <= COUNTING_THREADS && sort_by_distinct_keys(row, part))
        return;
    const bool quicksorts = threads <= QUICKSORT_THREADS && can_sort_unstably(row, part);
    const bool counts = threads <= COUNTING_THREADS && may_count(row, part);
    if (quicksorts && !counts) {
        sort_unstably(row, part, threads);
        return;
    }
    const struct key_survey survey = survey_together(plan, row, part, threads);
    if (counts && sort_by_counting(row, part, survey))
        return;
    if (quicksorts)
        sort_unstably(row, part, threads);
    else
        sort_buckets_together(plan, row, part, survey, threads);
}

static uint8_t *row_or_null(const struct rows *rows, int64_t row) {
    return rows->bytes ? row_start(rows, row) : NULL;
}

static uint8_t *window_or_null(const struct rows *rows, const struct sort_job *job, int64_t row) {
    return rows->bytes ? window_start(rows, &job->bounds, row) : NULL;
}

static void fill_tail(const struct sort_job *job, const struct row_sort *row, struct part tail) {
    if (job->values.bytes || !row->value_bytes) {
        part_keep_order(row, tail);
        return;
    }
    if (job->sorted_keys.bytes)
        memmove(part_keys(row, tail, COPY_OUTPUT), part_keys(row, tail, COPY_INPUT),
                (size_t)(tail.count * job->keys.bytes));
    memset(part_values(row, tail, COPY_OUTPUT), 0xff, (size_t)(tail.count * row->value_bytes));
}

static bool is_packed(const struct rows *rows, const struct sort_job *job) {
    return !rows->bytes || rows->stride == job->columns * rows->bytes;
}

// Whether each row follows the one before it in every array.
static bool is_one_run(const struct sort_job *job) {
    return !is_ragged(&job->bounds) && is_packed(&job->keys, job) && is_packed(&job->sorted_keys, job) &&
           is_packed(&job->values, job) && is_packed(&job->sorted_values, job);
}

static void sort_rows(const struct plan *plan, const struct sort_job *job, int64_t first, int64_t end,
                      int thread) {
    struct row_sort row = {plan->cpu,
                           plan->kernels,
                           job->order,
                           job->sorted_values.bytes,
                           .keys = {[COPY_OUTPUT] = row_or_null(&plan->own_keys, thread),
                                    [COPY_SPARE] = row_start(&plan->spare_keys, thread)},
                           .values = {[COPY_SPARE] = row_or_null(&plan->spare_values, thread)}};
    const int64_t together = is_one_run(job) ? short_rows_together(&row, job->columns) : 0;
    for (int64_t index = first, tried = first; index < end; index++) {
        row.keys[COPY_INPUT] = window_start(&job->keys, &job->bounds, index);
        if (job->sorted_keys.bytes)
            row.keys[COPY_OUTPUT] = window_start(&job->sorted_keys, &job->bounds, index);
        row.values[COPY_INPUT] = window_or_null(&job->values, job, index);
        row.values[COPY_OUTPUT] = window_or_null(&job->sorted_values, job, index);
        if (together && index == tried) {
            tried = smaller(index + together, end);
            if (sort_short_rows(&row, (int)(tried - index), (int)job->columns, job->sorted_keys.bytes)) {
                index = tried - 1;
                continue;
            }
        }
        const int64_t length = row_length(&job->bounds, index, job->columns);
        sort_together(plan, &row, (struct part){0, length, COPY_INPUT});
        if (length < job->columns && !job->leaves_rest)
            fill_tail(job, &row, (struct part){length, job->columns - length, COPY_INPUT});
    }
}

struct row_chunks {
    const struct plan *plan;
    const struct sort_job *job;
    int64_t rows; // of each
};

static void sort_chunk(void *argument, int64_t chunk, int thread) {
    const struct row_chunks *chunks = argument;
    const int64_t first = chunk * chunks->rows;
    sort_rows(chunks->plan, chunks->job, first, smaller(first + chunks->rows, chunks->job->rows), thread);
}

void sort_cpu(const struct cpu_settings *cpu, const struct sort_job *job, void *scratch) {
    const struct plan plan = plan_job(cpu, job, &(struct carver){scratch, 0});
    if (plan.row_threads == 1) {
        sort_rows(&plan, job, 0, job->rows, 0);
        return;
    }
    struct row_chunks chunks = {&plan, job, divide_up(THREAD_KEYS / 4, job->columns)};
    parallel_for(cpu, plan.row_threads, divide_up(job->rows, chunks.rows), sort_chunk, &chunks);
}
