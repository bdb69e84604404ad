// Keys with no values need no stable sort. Those of 4 or 8 bytes become words in the output, and are sorted
// there. Those that span few values are counted.
#pragma once

#include "ops/sort/part_cpu.h"

static inline bool can_sort_unstably(const struct row_sort *row, struct part part) {
    return !row->value_bytes && (row->order.bytes == 4 ? part.count <= row->kernels->sort_limit
                                                       : row->order.bytes == 8 && row->kernels->sort_long);
}

void sort_unstably(const struct row_sort *row, struct part part, struct key_survey survey, int threads);

// For a part of the input that is whole rows of so many columns, one after another, each of which could be
// sorted unstably. Short rows cost less when they are mapped together. Returns false, having done nothing, if
// a key could not be mapped back.
bool sort_rows_unstably(const struct row_sort *row, struct part rows, int64_t columns);

// Returns false, having done nothing, unless counting is the quickest.
bool sort_by_counting(const struct row_sort *row, struct part part, struct key_survey survey);
