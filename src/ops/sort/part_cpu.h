// A part is a run of a row's keys, with their values, that already holds the places it will have when sorted.
//
// A long part is split into shorter ones by its keys' leading bits (split_cpu.c), into the output, or from
// there into the spare copy. A short one is sorted into the output (part_cpu.c).
// A part touches only its own places in each copy, so threads can take different parts.
#pragma once

#include "ops/rows.h"
#include "ops/sort/words_cpu.h"

enum row_copy { COPY_INPUT, COPY_OUTPUT, COPY_SPARE, COPY_COUNT };

// The input may be the output.
struct row_sort {
    const struct cpu_settings *cpu;
    const struct word_kernels *kernels;
    struct key_order order;
    int value_bytes; // 0 if there are none
    uint8_t *keys[COPY_COUNT];
    uint8_t *values[COPY_COUNT]; // an argsort has none in its input: they are the columns
};

struct part {
    int64_t first, count;
    enum row_copy copy;
};

static inline uint8_t *part_keys(const struct row_sort *row, struct part part, enum row_copy copy) {
    return row->keys[copy] + part.first * row->order.bytes;
}

static inline uint8_t *part_values(const struct row_sort *row, struct part part, enum row_copy copy) {
    return row->values[copy] ? row->values[copy] + part.first * row->value_bytes : NULL;
}

// Whether its keys or its values are.
static inline bool is_in_output(const struct row_sort *row, struct part part) {
    return row->keys[part.copy] == row->keys[COPY_OUTPUT] ||
           (row->value_bytes && row->values[part.copy] == row->values[COPY_OUTPUT]);
}

// One of so many runs of about equal length.
static inline struct part part_share(struct part part, int share, int shares) {
    const int64_t size = divide_up(part.count, shares), before = smaller(share * size, part.count);
    return (struct part){part.first + before, smaller(size, part.count - before), part.copy};
}

static inline struct key_survey part_survey(const struct row_sort *row, struct part part) {
    return row->kernels->survey(&row->order, part_keys(row, part, part.copy), part.count);
}

static inline bool part_in_order(const struct row_sort *row, struct part part) {
    return row->kernels->in_order(&row->order, part_keys(row, part, part.copy), part.count);
}

// With no array, as in an argsort's input, an element is its column.
PORTABLE uint64_t element_or_column(const void *elements, int bytes, int64_t first, int64_t i) {
    return elements ? element_load(elements, bytes, i) : (uint64_t)(first + i);
}

// Runs a step on each thread's share of a part.
void part_in_shares(void (*step)(const struct row_sort *, struct part), const struct row_sort *row,
                    struct part part, int threads);

// Calls a loop with a width of 1, 2, 4 or 8 bytes as a constant, and not at all for a width of 0.
#define FOR_WIDTH(loop, bytes, ...)                                                                          \
    ((bytes) == 4   ? loop(4, __VA_ARGS__)                                                                   \
     : (bytes) == 8 ? loop(8, __VA_ARGS__)                                                                   \
     : (bytes) == 2 ? loop(2, __VA_ARGS__)                                                                   \
     : (bytes) == 1 ? loop(1, __VA_ARGS__)                                                                   \
                    : (void)0)

// Both leave the part in the output, and use the calling thread alone.
void part_sort(const struct row_sort *row, struct part part);
void part_keep_order(const struct row_sort *row, struct part part);
