// The word kernels for AVX2. The sort is a quicksort in place, down to runs that a network takes.
#include "ops/sort/network_avx2.h"
#include "ops/sort/word_loops_cpu.h"

// A partition chooses which end to read, by a branch that cannot be predicted, once for so many registers.
enum { BLOCK_REGISTERS = 8, BLOCK_WORDS = BLOCK_REGISTERS * WORD_LANES };
_Static_assert(NETWORK_WORDS >= 3 * BLOCK_WORDS, "a partition sets up to three blocks aside");

// From this many words on, a better pivot repays the sorting of a sample.
enum { SAMPLED_WORDS = 2048, SAMPLE_WORDS = 32 };

// A run of at least this many words is worth handing to another thread.
enum { TASK_WORDS = 4096 };

// For each mask of lanes, a byte for each lane of the permutation that puts the mask's lanes last.
#define SET_BELOW(mask, lane) __builtin_popcount((mask) & ((1 << (lane)) - 1))
#define MOVE(mask, lane) ((uint64_t)(lane) << 8 * (((mask) >> (lane)&1 ? 7 : (lane)) - SET_BELOW(mask, lane)))
#define ORDERS_1(m) (MOVE(m, 1) | MOVE(m, 2) | MOVE(m, 3) | MOVE(m, 4) | MOVE(m, 5) | MOVE(m, 6) | MOVE(m, 7))
#define ORDERS_4(m) ORDERS_1(m), ORDERS_1((m) + 1), ORDERS_1((m) + 2), ORDERS_1((m) + 3)
#define ORDERS_16(m) ORDERS_4(m), ORDERS_4((m) + 4), ORDERS_4((m) + 8), ORDERS_4((m) + 12)
#define ORDERS_64(m) ORDERS_16(m), ORDERS_16((m) + 16), ORDERS_16((m) + 32), ORDERS_16((m) + 48)
static const uint64_t lane_orders[256] = {ORDERS_64(0), ORDERS_64(64), ORDERS_64(128), ORDERS_64(192)};

// Words below the pivot are before `low`, and the others from `high` on.
struct ends {
    uint32_t *low, *high;
};

// Writes a whole register at each end, so both need that much room: apart, or the very same.
PORTABLE void place_register(struct ends *ends, __m256i words, __m256i pivot) {
    const __m256i is_high = _mm256_cmpeq_epi32(_mm256_max_epu32(words, pivot), words);
    const unsigned mask = (unsigned)_mm256_movemask_ps(_mm256_castsi256_ps(is_high));
    const __m256i order = _mm256_cvtepu8_epi32(_mm_loadl_epi64((const __m128i_u *)&lane_orders[mask]));
    const __m256i parted = _mm256_permutevar8x32_epi32(words, order);
    _mm256_storeu_si256((__m256i_u *)ends->low, parted);
    _mm256_storeu_si256((__m256i_u *)(ends->high - WORD_LANES), parted);
    const int64_t high_count = __builtin_popcountll(mask);
    ends->low += WORD_LANES - high_count;
    ends->high -= high_count;
}

// Fills the gap between the ends, which is exactly as long as `words`.
PORTABLE void place_last(struct ends *ends, const uint32_t *words, int count, uint32_t pivot) {
    int i = 0;
    for (; i < count % WORD_LANES; i++) {
        *ends->low = ends->high[-1] = words[i];
        ends->low += words[i] < pivot;
        ends->high -= words[i] >= pivot;
    }
    for (; i < count; i += WORD_LANES)
        place_register(ends, load_256(words + i), _mm256_set1_epi32((int)pivot));
}

// Returns how many words are below the pivot. Setting a block aside at each end makes room, and reading from
// the end with less room keeps a block's worth at both.
static __attribute__((noinline)) int64_t partition(uint32_t *words, int64_t count, uint32_t pivot) {
    uint32_t aside[3 * BLOCK_WORDS];
    const int odd = (int)(count % BLOCK_WORDS);
    const uint32_t *front = words + BLOCK_WORDS + odd, *back = words + count - BLOCK_WORDS;
    copy_words(aside, back, BLOCK_WORDS);
    copy_words(aside + BLOCK_WORDS, words, 2 * BLOCK_WORDS);
    struct ends ends = {words, words + count};
    while (front < back) {
        const bool from_front = front - ends.low <= ends.high - back;
        const uint32_t *source = from_front ? front : back - BLOCK_WORDS;
        front += from_front ? BLOCK_WORDS : 0;
        back -= from_front ? 0 : BLOCK_WORDS;
        __m256i block[BLOCK_REGISTERS];
        UNROLL
        for (int r = 0; r < BLOCK_REGISTERS; r++)
            block[r] = load_256(source + r * WORD_LANES);
        UNROLL
        for (int r = 0; r < BLOCK_REGISTERS; r++)
            place_register(&ends, block[r], _mm256_set1_epi32((int)pivot));
    }
    place_last(&ends, aside, 2 * BLOCK_WORDS + odd, pivot);
    return ends.low - words;
}

static int64_t median_of(int64_t a, int64_t b, int64_t c) {
    return larger(smaller(a, b), smaller(larger(a, b), c));
}

static uint32_t estimate_median(const uint32_t *words, int64_t count) {
    if (count < SAMPLED_WORDS) {
        const int64_t step = count / 9;
        const uint32_t *at = words + step / 2;
        return (uint32_t)median_of(median_of(at[0], at[3 * step], at[6 * step]),
                                   median_of(at[step], at[4 * step], at[7 * step]),
                                   median_of(at[2 * step], at[5 * step], at[8 * step]));
    }
    uint32_t sample[SAMPLE_WORDS];
    const int64_t step = (count / SAMPLE_WORDS - 1) | 1; // odd, to fall out of step with periodic words
    for (int i = 0; i < SAMPLE_WORDS; i++)
        sample[i] = words[step / 2 + i * step];
    sort_by_network(sample, SAMPLE_WORDS);
    return sample[SAMPLE_WORDS / 2];
}

// Every word is within [low, high], so equal words are done as soon as the bounds meet. Once `estimates`
// partitions have not been enough, each halves the bounds instead, which ends within 32 more.
static void quicksort(uint32_t *words, int64_t count, uint32_t low, uint32_t high, int estimates,
                      bool shared) {
    while (count > NETWORK_WORDS && low < high) {
        const uint32_t middle = estimates-- > 0 ? estimate_median(words, count) : low + (high - low) / 2;
        const uint32_t pivot = middle > low ? middle : low + 1;
        const int64_t below = partition(words, count, pivot);
        if (shared && below >= TASK_WORDS) {
#pragma omp task
            quicksort(words, below, low, pivot - 1, estimates, true);
        } else {
            quicksort(words, below, low, pivot - 1, estimates, false);
        }
        words += below;
        count -= below;
        low = pivot;
    }
    if (count > 1 && low < high)
        sort_by_network(words, (int)count);
}

void quicksort_avx2(uint32_t *words, int64_t count, int threads, int estimates) {
    if (threads == 1) {
        quicksort(words, count, 0, UINT32_MAX, estimates, false);
        return;
    }
#pragma omp parallel num_threads(threads)
#pragma omp single nowait
    quicksort(words, count, 0, UINT32_MAX, estimates, true);
}

static void sort_words(uint32_t *words, int64_t count, int threads) {
    quicksort_avx2(words, count, threads, 2 * bit_width((uint64_t)count / NETWORK_WORDS) + 2);
}

const struct word_kernels word_kernels_avx2 = {survey_keys, encode_keys, decode_words, sort_words, INT64_MAX};
