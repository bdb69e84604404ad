// Sorts short rows that lie one after another. They are mapped to words and back together, so a row costs
// little but its network.
#pragma once

#include "ops/sort/part_cpu.h"

// How many rows of that length sort_short_rows takes at a time; 0 if none.
int short_rows_together(const struct row_sort *row, int64_t columns);

// `row` is the first of them, and has no output for keys unless `wants_keys`. Returns false, having done
// nothing, if they must be sorted one by one.
bool sort_short_rows(const struct row_sort *row, int rows, int columns, bool wants_keys);
