// The sort of 16-bit words for AVX-512.
#define SHORT_WORDS
#include "ops/sort/quicksort_avx2.h"

const struct word_sorts short_word_sorts_avx512 = WORD_SORTS;
