// A quicksort of words in place, down to runs that a network takes, for AVX2 and for AVX-512. Words have 32
// bits, or 64 where LONG_WORDS is defined, or 16 where SHORT_WORDS is.
#pragma once

#include "ops/sort/network_avx2.h"
#include "ops/sort/words_cpu.h"

// A partition chooses which end to read, by a branch that cannot be predicted, once for so many registers.
enum { BLOCK_REGISTERS = 8, BLOCK_WORDS = BLOCK_REGISTERS * WORD_LANES };
_Static_assert(NETWORK_WORDS >= 3 * BLOCK_WORDS, "a partition sets up to three blocks aside");

// From this many words on, a better pivot repays the sorting of a sample.
enum { SAMPLED_WORDS = 2048, SAMPLE_WORDS = 32 };

// Threads share runs of at least so many words. With several runs each, they finish nearly together.
enum { TASK_WORDS = 4096, THREAD_RUNS = 8, MAX_RUNS = 64 };

// Words below the pivot are before `low`, and the others from `high` on.
struct ends {
    word *low, *high;
};

// Writes a whole register at each end, so both need that much room: apart, or the very same.
PORTABLE void place_register(struct ends *ends, word_register words, word_register pivot) {
#ifdef SHORT_WORDS
    const uint32_t is_high = _mm512_cmpge_epu16_mask(words, pivot);
    const __m128i quarters[] = {_mm512_castsi512_si128(words), _mm512_extracti32x4_epi32(words, 1),
                                _mm512_extracti32x4_epi32(words, 2), _mm512_extracti32x4_epi32(words, 3)};
    UNROLL
    for (int i = 0; i < 4; i++) {
        const uint8_t highs = (uint8_t)(is_high >> 8 * i);
        const __m128i parted = put_eight_high_lanes_last(quarters[i], highs);
        _mm_storeu_si128((__m128i_u *)ends->low, parted);
        _mm_storeu_si128((__m128i_u *)(ends->high - 8), parted);
        ends->low += 8 - (int64_t)__builtin_popcountll(highs);
        ends->high -= __builtin_popcountll(highs);
    }
#else
    int64_t high_count;
    const word_register parted = put_high_lanes_last(words, pivot, &high_count);
    store_words(ends->low, parted);
    store_words(ends->high - WORD_LANES, parted);
    ends->low += WORD_LANES - high_count;
    ends->high -= high_count;
#endif
}

// Fills the gap between the ends, which is exactly as long as `words`.
PORTABLE void place_last(struct ends *ends, const word *words, int count, word pivot) {
    int i = 0;
    for (; i < count % WORD_LANES; i++) {
        *ends->low = ends->high[-1] = words[i];
        ends->low += words[i] < pivot;
        ends->high -= words[i] >= pivot;
    }
    for (; i < count; i += WORD_LANES)
        place_register(ends, load_words(words + i), repeated_word(pivot));
}

// Returns how many words are below the pivot. Setting a block aside at each end makes room, and reading from
// the end with less room keeps a block's worth at both.
static __attribute__((noinline)) int64_t partition(word *words, int64_t count, word pivot) {
    word aside[3 * BLOCK_WORDS];
    const int odd = (int)(count % BLOCK_WORDS);
    const word *front = words + BLOCK_WORDS + odd, *back = words + count - BLOCK_WORDS;
    copy_words(aside, back, BLOCK_WORDS);
    copy_words(aside + BLOCK_WORDS, words, 2 * BLOCK_WORDS);
    struct ends ends = {words, words + count};
    while (front < back) {
        const bool from_front = front - ends.low <= ends.high - back;
        const word *source = from_front ? front : back - BLOCK_WORDS;
        front += from_front ? BLOCK_WORDS : 0;
        back -= from_front ? 0 : BLOCK_WORDS;
        word_register block[BLOCK_REGISTERS];
        UNROLL
        for (int r = 0; r < BLOCK_REGISTERS; r++)
            block[r] = load_words(source + r * WORD_LANES);
        UNROLL
        for (int r = 0; r < BLOCK_REGISTERS; r++)
            place_register(&ends, block[r], repeated_word(pivot));
    }
    place_last(&ends, aside, 2 * BLOCK_WORDS + odd, pivot);
    return ends.low - words;
}

static int64_t median_of(int64_t a, int64_t b, int64_t c) {
    return larger(smaller(a, b), smaller(larger(a, b), c));
}

// If nothing in a sample is below its median, the pivot is just above that, or no word might be below it.
static word pivot_from(int64_t least, int64_t median) {
    return (word)(median + (median == least && median < WORD_MAX));
}

static word estimate_pivot(const word *words, int64_t count) {
    if (count < SAMPLED_WORDS) {
        const int64_t step = count / 9;
        const word *at = words + step / 2;
        int64_t least = at[0];
        for (int i = 1; i < 9; i++)
            least = smaller(least, at[i * step]);
        return pivot_from(least, median_of(median_of(at[0], at[3 * step], at[6 * step]),
                                           median_of(at[step], at[4 * step], at[7 * step]),
                                           median_of(at[2 * step], at[5 * step], at[8 * step])));
    }
    word sample[SAMPLE_WORDS];
    const int64_t step = (count / SAMPLE_WORDS - 1) | 1; // odd, to fall out of step with periodic words
    for (int i = 0; i < SAMPLE_WORDS; i++)
        sample[i] = words[step / 2 + i * step];
    sort_by_network(sample, SAMPLE_WORDS);
    return pivot_from(sample[0], sample[SAMPLE_WORDS / 2]);
}

// It gives up early.
static bool all_equal(const word *words, int64_t count) {
    return words[0] == words[count - 1] && words[0] == words[count / 2] &&
           memcmp(words, words + 1, (size_t)(count - 1) * sizeof *words) == 0;
}

// Every word is within [low, high], but bounds that meet also mark a run that is done. Once `estimates`
// partitions have not been enough, each halves the bounds instead, which ends within a word's bits more.
struct run {
    word *words;
    int64_t count;
    word low, high;
    int estimates;
};

// Returns the words below a pivot, and leaves the others in the run.
PORTABLE struct run split_run(struct run *run) {
    const word middle = run->estimates-- > 0 ? estimate_pivot(run->words, run->count)
                                             : (word)((run->low & run->high) + ((run->low ^ run->high) >> 1));
    const word pivot = middle <= run->low ? (word)(run->low + 1) : middle < run->high ? middle : run->high;
    struct run below = {run->words, partition(run->words, run->count, pivot), run->low, (word)(pivot - 1),
                        run->estimates};
    run->words += below.count;
    run->count -= below.count;
    run->low = pivot;
    if (below.count && below.low < below.high && all_equal(below.words, below.count))
        below.low = below.high;
    if (run->count && run->low < run->high && all_equal(run->words, run->count))
        run->low = run->high;
    return below;
}

static void quicksort(word *words, int64_t count, word low, word high, int estimates) {
    struct run run = {words, count, low, high, estimates};
    while (run.count > NETWORK_WORDS && run.low < run.high) {
        const struct run below = split_run(&run);
        quicksort(below.words, below.count, below.low, below.high, below.estimates);
    }
    if (run.count > 1 && run.low < run.high)
        sort_by_network(words + (count - run.count), (int)run.count);
}

// The longest come first.
struct runs {
    struct run at[MAX_RUNS];
    int count;
};

static int64_t unsorted_words(const struct run *run) {
    return run->low < run->high ? run->count : 0;
}

static void put_longest_first(struct runs *runs) {
    for (int i = 1; i < runs->count; i++) {
        const struct run run = runs->at[i];
        int place = i;
        for (; place > 0 && unsorted_words(&runs->at[place - 1]) < unsorted_words(&run); place--)
            runs->at[place] = runs->at[place - 1];
        runs->at[place] = run;
    }
}

static void split_task(void *job, int64_t index, int thread) {
    (void)thread;
    struct runs *runs = job;
    runs->at[runs->count + index] = split_run(&runs->at[index]);
}

static void sort_task(void *job, int64_t index, int thread) {
    (void)thread;
    const struct run *run = &((const struct runs *)job)->at[index];
    quicksort(run->words, run->count, run->low, run->high, run->estimates);
}

// Rounds of partitions cut the words into runs, which the threads then sort alone.
static void quicksort_on_threads(word *words, int64_t count, const struct cpu_settings *cpu, int threads,
                                 int estimates) {
    if (threads == 1) {
        quicksort(words, count, WORD_MIN, WORD_MAX, estimates);
        return;
    }
    struct runs runs = {{{words, count, WORD_MIN, WORD_MAX, estimates}}, 1};
    const int64_t long_run = larger(count / (THREAD_RUNS * threads), 2 * TASK_WORDS);
    for (int splits = 1; splits;) {
        splits = 0;
        while (splits < smaller(runs.count, MAX_RUNS - runs.count) &&
               unsorted_words(&runs.at[splits]) >= long_run)
            splits++;
        parallel_for(cpu, threads, splits, split_task, &runs);
        runs.count += splits;
        put_longest_first(&runs);
    }
    parallel_for(cpu, threads, runs.count, sort_task, &runs);
}

// Twice the depth that perfect pivots would need.
static int usual_estimates(int64_t count) {
    return 2 * bit_width((uint64_t)count / NETWORK_WORDS) + 2;
}

static void sort_words(void *words, int64_t count, const struct cpu_settings *cpu, int threads) {
    quicksort_on_threads(words, count, cpu, threads, usual_estimates(count));
}

static void tally_words(const void *keys, int count, const uint64_t *values, int64_t *tallies) {
    typedef word lanes __attribute__((vector_size(sizeof(word_register))));
    const word *words = keys;
    lanes sums[TALLIED_VALUES] = {{0}};
    int i = 0;
    for (; i + WORD_LANES <= count; i += WORD_LANES) {
        const lanes own = (lanes)load_words(words + i);
        UNROLL
        for (int value = 0; value < TALLIED_VALUES; value++)
            sums[value] -= (lanes)(own == (word)values[value]);
    }
    UNROLL
    for (int value = 0; value < TALLIED_VALUES; value++) {
        word lane_sums[WORD_LANES];
        store_words(lane_sums, (word_register)sums[value]);
        for (int lane = 0; lane < WORD_LANES; lane++)
            tallies[value] += lane_sums[lane];
    }
    for (; i < count; i++)
        for (int value = 0; value < TALLIED_VALUES; value++)
            tallies[value] += words[i] == (word)values[value];
}

#define WORD_SORTS                                                                                           \
    { sort_words, INT64_MAX, sort_rows_by_network, NETWORK_WORDS, tally_words }
