// Copying and permuting the windows of ragged rows, for the sorts that are made of several steps.
#pragma once

#include "ops/each.h"

// All three arrays have the windows.
struct moving {
    int64_t rows, columns;
    struct row_bounds bounds;
    struct rows from; // or absent, for all ones
    struct rows to;
    struct rows order; // where in its window each element comes from; absent for a copy
};

PORTABLE void move_element(const struct moving *job, int64_t row, int64_t column) {
    const int64_t first = window_first(&job->bounds, row);
    const int64_t source = job->order.bytes ? (int64_t)element_load(row_start(&job->order, row),
                                                                    job->order.bytes, first + column)
                                            : column;
    element_store(row_start(&job->to, row), job->to.bytes, first + column,
                  job->from.bytes ? element_load(row_start(&job->from, row), job->from.bytes, first + source)
                                  : UINT64_MAX);
}

DECLARE_EACH(move_element, struct moving);
