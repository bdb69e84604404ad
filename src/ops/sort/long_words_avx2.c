// The sort of 64-bit words for AVX2.
#define LONG_WORDS
#include "ops/sort/quicksort_avx2.h"

const struct word_sorts long_word_sorts_avx2 = WORD_SORTS;
