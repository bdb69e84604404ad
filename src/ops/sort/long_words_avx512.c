// The sort of 64-bit words for AVX-512.
#define LONG_WORDS
#include "ops/sort/quicksort_avx2.h"

const struct word_sorts long_word_sorts_avx512 = WORD_SORTS;
