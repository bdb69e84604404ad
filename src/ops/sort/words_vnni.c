// The word kernels for AVX-512. They use no VNNI instruction, but are chosen along with those that do.
#include "ops/sort/quicksort_avx2.h"
#include "ops/sort/word_loops_cpu.h"

// What a small network of half the width holds is sorted sooner there, with less padding.
static void sort_words(uint32_t *words, int64_t count, const struct cpu_settings *cpu, int threads) {
    if (count <= 2 * WORD_LANES)
        word_kernels_avx2.sort(words, count, cpu, threads);
    else
        quicksort_on_threads(words, count, cpu, threads, usual_estimates(count));
}

const struct word_kernels word_kernels_vnni = {WORD_LOOPS, sort_words, INT64_MAX, sort_long_words_vnni};
