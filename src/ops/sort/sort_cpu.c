// A radix sort of each row, from the lowest byte of its mapped keys to the highest.
#include "ops/sort/sort_cpu.h"

#include <string.h>

struct spare {
    uint8_t *keys, *values, *sorted_keys;
};

static struct spare carve_spare(const struct sort_job *job, struct carver *carver) {
    struct spare spare;
    spare.keys = carve(carver, job->columns, (size_t)job->keys.bytes);
    spare.values = carve(carver, job->columns, (size_t)job->sorted_values.bytes);
    spare.sorted_keys = carve(carver, job->sorted_keys.bytes ? 0 : job->columns, (size_t)job->keys.bytes);
    return spare;
}

size_t sort_cpu_scratch_bytes(const struct cpu_settings *cpu, const struct sort_job *job) {
    (void)cpu;
    struct carver measured = {0};
    carve_spare(job, &measured);
    return measured.used;
}

static int digit_of(const struct key_order *order, uint64_t key, int digit) {
    return (int)(map_key64(order, order->infinity != 0, key) >> (8 * digit) & 255);
}

static void sort_row(const struct sort_job *job, int64_t row, const struct spare *spare) {
    const int key_bytes = job->keys.bytes, value_bytes = job->sorted_values.bytes;
    const int64_t length = row_length(&job->lengths, row, job->columns);
    uint8_t *keys = job->sorted_keys.bytes ? row_start(&job->sorted_keys, row) : spare->sorted_keys;
    uint8_t *values = value_bytes ? row_start(&job->sorted_values, row) : NULL;
    memmove(keys, row_start(&job->keys, row), (size_t)(job->columns * key_bytes));
    for (int64_t i = 0; values && i < job->columns; i++)
        element_store(values, value_bytes, i,
                      job->values.bytes ? element_load(row_start(&job->values, row), value_bytes, i)
                                        : (uint64_t)(i < length ? i : -1));
    for (int digit = 0; digit < key_bytes; digit++) {
        int64_t starts[257] = {0};
        for (int64_t i = 0; i < length; i++)
            starts[digit_of(&job->order, element_load(keys, key_bytes, i), digit) + 1]++;
        for (int bucket = 0; bucket < 256; bucket++)
            starts[bucket + 1] += starts[bucket];
        for (int64_t i = 0; i < length; i++) {
            const uint64_t key = element_load(keys, key_bytes, i);
            const int64_t to = starts[digit_of(&job->order, key, digit)]++;
            element_store(spare->keys, key_bytes, to, key);
            if (values)
                element_store(spare->values, value_bytes, to, element_load(values, value_bytes, i));
        }
        memcpy(keys, spare->keys, (size_t)(length * key_bytes));
        if (values)
            memcpy(values, spare->values, (size_t)(length * value_bytes));
    }
}

void sort_cpu(const struct cpu_settings *cpu, const struct sort_job *job, void *scratch) {
    (void)cpu;
    const struct spare spare = carve_spare(job, &(struct carver){scratch, 0});
    for (int64_t row = 0; row < job->rows; row++)
        sort_row(job, row, &spare);
}
