// Sorts a long part that has only a few distinct keys, however far apart they are. A hash table numbers and
// counts them, and only those few are compared.
#pragma once

#include "ops/sort/part_cpu.h"

// Returns false, with the part as it was, if there are too many. The first keys show that, as a rule.
bool sort_by_distinct_keys(const struct row_sort *row, struct part part);
