// Keys of 4 bytes with no values need no stable sort: they become words in the output, and are sorted there.
#pragma once

#include "ops/sort/part_cpu.h"

static inline bool can_sort_unstably(const struct row_sort *row, struct part part) {
    return row->order.bytes == 4 && !row->value_bytes && part.count <= row->kernels->sort_limit;
}

void sort_unstably(const struct row_sort *row, struct part part, struct key_survey survey, int threads);
