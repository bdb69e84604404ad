// The word kernels for AVX2.
#include "ops/sort/quicksort_avx2.h"
#include "ops/sort/word_loops_cpu.h"

#define SET_BELOW(mask, lane) __builtin_popcount((mask) & ((1 << (lane)) - 1))
#define MOVE(mask, lane) ((uint64_t)(lane) << 8 * (((mask) >> (lane)&1 ? 7 : (lane)) - SET_BELOW(mask, lane)))
#define ORDER(m) (MOVE(m, 1) | MOVE(m, 2) | MOVE(m, 3) | MOVE(m, 4) | MOVE(m, 5) | MOVE(m, 6) | MOVE(m, 7))
#define EACH_4(entry, m) entry(m), entry((m) + 1), entry((m) + 2), entry((m) + 3)
#define EACH_16(entry, m)                                                                                    \
    EACH_4(entry, m), EACH_4(entry, (m) + 4), EACH_4(entry, (m) + 8), EACH_4(entry, (m) + 12)
#define EACH_64(entry, m)                                                                                    \
    EACH_16(entry, m), EACH_16(entry, (m) + 16), EACH_16(entry, (m) + 32), EACH_16(entry, (m) + 48)
#define EACH_MASK(entry) EACH_64(entry, 0), EACH_64(entry, 64), EACH_64(entry, 128), EACH_64(entry, 192)
const uint64_t lane_orders[256] = {EACH_MASK(ORDER)};

void quicksort_avx2(uint32_t *words, int64_t count, const struct cpu_settings *cpu, int threads,
                    int estimates) {
    quicksort_on_threads(words, count, cpu, threads, estimates);
}

static const struct word_sorts sorts = WORD_SORTS;

const struct word_kernels word_kernels_avx2 = {WORD_LOOPS, NULL, &sorts, &long_word_sorts_avx2};
