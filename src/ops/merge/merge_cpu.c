// A merge on the CPU: a tree of passes, each of which merges pairs of neighbouring runs.
#include <string.h>

#include "base/sizes.h"
#include "ops/merge/merge.h"

size_t merge_cpu_scratch_bytes(const struct cpu_settings *cpu, int64_t keys, int runs) {
    (void)cpu, (void)keys, (void)runs;
    return 0;
}

static uint64_t mapped_key(const struct key_order *order, const char *keys, int64_t index) {
    uint64_t key = 0;
    memcpy(&key, keys + index * order->bytes, (size_t)order->bytes);
    return map_key64(order, order->infinity != 0, key);
}

static void copy(char *target, int64_t to, const char *source, int64_t from, int64_t count, int bytes) {
    if (count && bytes)
        memcpy(target + to * bytes, source + from * bytes, (size_t)(count * bytes));
}

void merge_cpu(const struct cpu_settings *cpu, const struct merge_job *job, void *scratch) {
    (void)cpu, (void)scratch;
    char *const keys[] = {job->keys, job->merged_keys}, *const values[] = {job->values, job->merged_values};
    const struct key_order *order = &job->order;
    int turn = 0;
    for (int width = 1; width < job->runs; width *= 2, turn ^= 1)
        for (int run = 0; run < job->runs; run += 2 * width) {
            const int64_t middle = job->starts[smaller(run + width, job->runs)];
            const int64_t end = job->starts[smaller(run + 2 * width, job->runs)];
            for (int64_t left = job->starts[run], right = middle, to = left; to < end; to++) {
                const bool from_left =
                    right == end || (left < middle && mapped_key(order, keys[turn], left) <=
                                                          mapped_key(order, keys[turn], right));
                const int64_t from = from_left ? left++ : right++;
                copy(keys[!turn], to, keys[turn], from, 1, order->bytes);
                copy(values[!turn], to, values[turn], from, 1, job->value_bytes);
            }
        }
    if (turn == 0) {
        copy(keys[1], 0, keys[0], 0, job->starts[job->runs], order->bytes);
        copy(values[1], 0, values[0], 0, job->starts[job->runs], job->value_bytes);
    }
}
