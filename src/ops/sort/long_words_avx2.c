// The sort of 64-bit words for AVX2.
#define LONG_WORDS
#include "ops/sort/quicksort_avx2.h"

void sort_long_words_avx2(int64_t *words, int64_t count, const struct cpu_settings *cpu, int threads) {
    quicksort_on_threads(words, count, cpu, threads, usual_estimates(count));
}
