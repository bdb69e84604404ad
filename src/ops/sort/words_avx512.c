// The word kernels for AVX-512.
#include "ops/sort/quicksort_avx2.h"
#include "ops/sort/word_loops_cpu.h"

static const struct word_sorts sorts = WORD_SORTS;

const struct word_kernels word_kernels_avx512 = {WORD_LOOPS, &short_word_sorts_avx512, &sorts,
                                                 &long_word_sorts_avx512};
