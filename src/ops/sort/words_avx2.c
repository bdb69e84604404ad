// The word kernels for AVX2.
#include "ops/sort/quicksort_avx2.h"
#include "ops/sort/word_loops_cpu.h"

#define SET_BELOW(mask, lane) __builtin_popcount((mask) & ((1 << (lane)) - 1))
#define MOVE(mask, lane) ((uint64_t)(lane) << 8 * (((mask) >> (lane)&1 ? 7 : (lane)) - SET_BELOW(mask, lane)))
#define ORDERS_1(m) (MOVE(m, 1) | MOVE(m, 2) | MOVE(m, 3) | MOVE(m, 4) | MOVE(m, 5) | MOVE(m, 6) | MOVE(m, 7))
#define ORDERS_4(m) ORDERS_1(m), ORDERS_1((m) + 1), ORDERS_1((m) + 2), ORDERS_1((m) + 3)
#define ORDERS_16(m) ORDERS_4(m), ORDERS_4((m) + 4), ORDERS_4((m) + 8), ORDERS_4((m) + 12)
#define ORDERS_64(m) ORDERS_16(m), ORDERS_16((m) + 16), ORDERS_16((m) + 32), ORDERS_16((m) + 48)
const uint64_t lane_orders[256] = {ORDERS_64(0), ORDERS_64(64), ORDERS_64(128), ORDERS_64(192)};

void quicksort_avx2(uint32_t *words, int64_t count, const struct cpu_settings *cpu, int threads,
                    int estimates) {
    quicksort_on_threads(words, count, cpu, threads, estimates);
}

static void sort_words(uint32_t *words, int64_t count, const struct cpu_settings *cpu, int threads) {
    quicksort_on_threads(words, count, cpu, threads, usual_estimates(count));
}

const struct word_kernels word_kernels_avx2 = {WORD_LOOPS, sort_words, INT64_MAX, sort_long_words_avx2};
