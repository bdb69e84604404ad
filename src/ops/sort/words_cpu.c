// The word kernels in portable C.
#include <string.h>

#include "ops/sort/word_loops_cpu.h"

// Up to here, comparing every pair costs less than a radix sort's 1,024 counters.
enum { RANKED_WORDS = 48 };

static void sort_by_rank(uint32_t *words, int count) {
    uint32_t unsorted[RANKED_WORDS];
    memcpy(unsorted, words, (size_t)count * sizeof *words);
    for (int i = 0; i < count; i++) {
        int rank = 0;
        for (int j = 0; j < count; j++)
            rank += (unsorted[j] < unsorted[i]) | ((unsorted[j] == unsorted[i]) & (j < i));
        words[rank] = unsorted[i];
    }
}

// From the lowest byte to the highest. After four passes the words are back where they began.
static void sort_by_bytes(uint32_t *words, int count) {
    uint16_t places[4][256] = {{0}};
    for (int i = 0; i < count; i++)
        for (int byte = 0; byte < 4; byte++)
            places[byte][words[i] >> 8 * byte & 255]++;
    uint16_t totals[4] = {0};
    for (int digit = 0; digit < 256; digit++)
        for (int byte = 0; byte < 4; byte++) {
            const uint16_t start = totals[byte];
            totals[byte] += places[byte][digit];
            places[byte][digit] = start;
        }
    uint32_t spare[LEAF_KEYS];
    for (int byte = 0; byte < 4; byte++) {
        const uint32_t *from = byte % 2 ? spare : words;
        uint32_t *to = byte % 2 ? words : spare;
        for (int i = 0; i < count; i++)
            to[places[byte][from[i] >> 8 * byte & 255]++] = from[i];
    }
}

static void sort_words(void *words, int64_t count, const struct cpu_settings *cpu, int threads) {
    (void)cpu, (void)threads;
    if (count <= RANKED_WORDS)
        sort_by_rank(words, (int)count);
    else
        sort_by_bytes(words, (int)count);
}

static const struct word_sorts sorts = {sort_words, LEAF_KEYS, NULL, 0, NULL};

const struct word_kernels word_kernels_portable = {WORD_LOOPS, NULL, &sorts, NULL};
