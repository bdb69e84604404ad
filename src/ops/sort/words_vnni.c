// The word kernels for AVX-512. They use no VNNI instruction, but are chosen along with those that do.
#include "ops/sort/quicksort_avx2.h"
#include "ops/sort/word_loops_cpu.h"

static const struct word_sorts sorts = WORD_SORTS;

const struct word_kernels word_kernels_vnni = {WORD_LOOPS, &short_word_sorts_vnni, &sorts,
                                               &long_word_sorts_vnni};
