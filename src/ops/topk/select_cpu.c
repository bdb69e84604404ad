// Finds the last key to be taken a byte at a time, then takes the keys up to it in one more pass.
#include "ops/topk/topk.h"

size_t select_cpu_scratch_bytes(const struct cpu_settings *cpu, const struct select_job *job) {
    (void)cpu;
    (void)job;
    return 0;
}

static uint64_t mapped_key(const struct select_job *job, int64_t row, int64_t column) {
    return map_key64(&job->order, job->order.infinity != 0,
                     element_load(row_start(&job->keys, row), job->keys.bytes, column));
}

// The wanted-th mapped key. `wanted` becomes how many keys equal to it are taken.
static uint64_t find_threshold(const struct select_job *job, int64_t row, int64_t length, int64_t *wanted) {
    uint64_t prefix = 0;
    for (int shift = 8 * job->keys.bytes - 8; shift >= 0; shift -= 8) {
        int64_t counts[256] = {0};
        for (int64_t column = 0; column < length; column++) {
            const uint64_t leading = mapped_key(job, row, column) >> shift;
            counts[leading & 255] += leading >> 8 == prefix;
        }
        uint64_t digit = 0;
        while (counts[digit] < *wanted)
            *wanted -= counts[digit++];
        prefix = prefix << 8 | digit;
    }
    return prefix;
}

static void put(const struct select_job *job, int64_t row, int64_t place, uint64_t index, uint64_t key) {
    element_store(row_start(&job->indices, row), job->indices.bytes, place, index);
    if (job->values.bytes)
        element_store(row_start(&job->values, row), job->values.bytes, place, key);
}

static void select_row(const struct select_job *job, int64_t row) {
    const int64_t length = row_length(&job->lengths, row, job->columns);
    int64_t ties = smaller(job->k, length), taken = 0;
    const uint64_t threshold = find_threshold(job, row, length, &ties);
    for (int64_t column = 0; column < length; column++) {
        const uint64_t key = mapped_key(job, row, column);
        if (key > threshold || (key == threshold && ties-- <= 0))
            continue;
        put(job, row, taken++,
            job->input_indices.bytes
                ? element_load(row_start(&job->input_indices, row), job->input_indices.bytes, column)
                : (uint64_t)column,
            element_load(row_start(&job->keys, row), job->keys.bytes, column));
    }
    while (taken < job->k)
        put(job, row, taken++, UINT64_MAX, 0);
}

void select_cpu(const struct cpu_settings *cpu, const struct select_job *job, void *scratch) {
    (void)cpu;
    (void)scratch;
    for (int64_t row = 0; row < job->rows; row++)
        select_row(job, row);
}
