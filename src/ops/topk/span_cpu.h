// The exact selection from one span of keys, by one thread or by several that take a slice each.
#pragma once

#include "base/sizes.h"
#include "cpu/workers.h"
#include "ops/topk/scans_cpu.h"

enum {
    BIN_BITS = 11,         // three passes for 32 bits, with bins that fit in the first cache
    THREAD_KEYS = 1 << 16, // fewer are read in less time than it takes to wake a thread
};

// What one thread finds in its slice.
struct tally {
    uint64_t kept[FEW_KEYS + CHUNK_KEYS]; // packed at the width of a key
    int64_t bins[1 << BIN_BITS];
    int kept_count;
    bool binned;          // whether bins and extent are in use
    struct window extent; // of the keys in the bins
    struct cut_counts counts;
};

struct selector {
    const struct key_scans *scans;
    struct tally *tallies; // one for each thread
    int threads;
    const struct cpu_settings *cpu;
    bool last_ties; // ties for the last places go to the last keys
};

struct span {
    const struct key_order *order;
    const uint8_t *keys;
    int64_t count;
};

// Where the chosen keys are reported. A span may be a row, or some of its groups gathered side by side.
struct report {
    const int64_t *groups; // which those are, or NULL
    int group_shift;
    int index_bytes, key_bytes;
    const void *input_indices; // or NULL
    const void *keys;          // the row's
    void *indices;
    void *values; // or NULL
};

// Reports the first k keys in the order of their places; 0 < k <= count, unless both are 0. At least k map to
// `bound` or less. Returns such a bound, as tight as it has learnt.
uint64_t select_from_span(const struct selector *selector, const struct span *span, int64_t k, uint64_t bound,
                          const struct report *report);

static inline int selector_slices(const struct selector *selector, int64_t keys) {
    return (int)larger(smaller(selector->threads, keys / THREAD_KEYS), 1);
}

typedef void slice_work(const void *task, int slice, int64_t start, int64_t end);

struct slicing {
    slice_work *work;
    const void *task;
    int64_t count, share;
};

static inline void run_slice(void *job, int64_t slice, int thread) {
    (void)thread;
    const struct slicing *all = job;
    all->work(all->task, (int)slice, smaller(slice * all->share, all->count),
              smaller((slice + 1) * all->share, all->count));
}

// Splits `count` things evenly. A single slice is a direct call, since more would show on short rows.
PORTABLE void for_each_slice(const struct cpu_settings *cpu, int slices, int64_t count, slice_work *work,
                             const void *task) {
    if (slices == 1)
        work(task, 0, 0, count);
    else
        parallel_for(cpu, slices, slices, run_slice,
                     &(struct slicing){work, task, count, divide_up(count, slices)});
}
