// Keys with no values need no stable sort. Those of 2, 4 or 8 bytes become words in the output, and are
// sorted there. Those that span few values are counted.
#pragma once

#include "ops/sort/part_cpu.h"

// NULL if the keys have values, or the instruction set has no sort of their width.
static inline const struct word_sorts *unstable_sorts(const struct row_sort *row) {
    return row->value_bytes        ? NULL
           : row->order.bytes == 4 ? row->kernels->words
           : row->order.bytes == 8 ? row->kernels->long_words
           : row->order.bytes == 2 ? row->kernels->short_words
                                   : NULL;
}

static inline bool can_sort_unstably(const struct row_sort *row, struct part part) {
    return unstable_sorts(row) && part.count <= unstable_sorts(row)->most_words;
}

void sort_unstably(const struct row_sort *row, struct part part, int threads);

// False if the first few keys show that sort_by_counting would decline, which spares a survey of all.
bool may_count(const struct row_sort *row, struct part part);

// Returns false, having done nothing, unless counting is the quickest.
bool sort_by_counting(const struct row_sort *row, struct part part, struct key_survey survey);
