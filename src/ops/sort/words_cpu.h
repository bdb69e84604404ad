// The loops of the CPU sort that each instruction set has its own code for. They turn keys of any type into
// unsigned 16- or 32-bit words, or signed 64-bit ones, and sort those.
#pragma once

#include "cpu/workers.h"
#include "format/keys.h"

// The most words that every instruction set can sort. They fill half of a 32 KiB first-level cache.
enum { LEAF_KEYS = 4096 };

// Up to here, comparing every pair of keys in vectors costs less than making words of them.
enum { RANKED_KEYS = 32 };

struct key_survey {
    uint64_t low, high; // mapped
    bool irreversible;  // there is a NaN or a -0, whose bits the mapping loses
};

// A word is (mapped key - low) >> shift, and below that, in position_bits, the key's position if any.
struct word_format {
    uint64_t low;
    int shift, position_bits;
};

// The most that `sort_rows` writes past the last row.
enum { OVERRUN_BYTES = 1024 };

// So many keys stay in the cache for a tally of further values.
enum { TALLIED_VALUES = 4, TALLIED_KEYS = 2048 };

// For words of one width.
struct word_sorts {
    void (*sort)(void *words, int64_t count, const struct cpu_settings *cpu, int threads);
    int64_t most_words;
    // Sorts each row of `count` words into another array.
    void (*sort_rows)(const void *words, int count, int columns, void *sorted);
    int most_columns; // 0 if there is no such function
    // Adds how often each of TALLIED_VALUES occurs in up to TALLIED_KEYS to its tally. May be NULL.
    void (*tally)(const void *keys, int count, const uint64_t *values, int64_t *tallies);
};

struct word_kernels {
    struct key_survey (*survey)(const struct key_order *order, const void *keys, int64_t count);
    // The words may be the keys themselves, if those are of 4 bytes.
    void (*encode)(const struct key_order *order, const void *keys, int64_t count, struct word_format format,
                   uint32_t *words);
    // Keys of 2, 4 or 8 bytes to words of their own width, and back with every bit. Either may work in place.
    // Returns whether there is a NaN or a -0, whose word differs from those of keys that are equal to it.
    bool (*encode_whole)(const struct key_order *order, const void *keys, int64_t count, void *words);
    void (*decode)(const struct key_order *order, const void *words, int64_t count, void *keys);
    // Whether no key comes before its neighbour on the left. It gives up early.
    bool (*in_order)(const struct key_order *order, const void *keys, int64_t count);
    // Each key's place in the stable order of at most RANKED_KEYS.
    void (*rank)(const struct key_order *order, const void *keys, int count, uint8_t *ranks);
    const struct word_sorts *short_words, *words, *long_words; // the first and the last may be NULL
};

extern const struct word_sorts short_word_sorts_avx512, long_word_sorts_avx2, long_word_sorts_avx512;

// For each mask of eight lanes, a byte for each lane of the permutation that puts the mask's lanes last, in
// reverse.
extern const uint64_t lane_orders[256];

extern const struct word_kernels word_kernels_portable, word_kernels_avx2, word_kernels_avx512;

// AVX2's `sort`, with a limit on how many nested pivots are estimated medians. Only keys made to defeat the
// estimates reach the usual limit, so tests pass a lower one.
void quicksort_avx2(uint32_t *words, int64_t count, const struct cpu_settings *cpu, int threads,
                    int estimates);

// For a ternary logic instruction.
enum { XOR_OF_THREE = 0x96 };

// A mask of the lanes whose number has the bit.
static inline uint32_t lanes_with(int bit) {
    return UINT32_MAX / ((1U << bit) + 1) << bit;
}

static inline int bit_width(uint64_t value) {
    return value ? 64 - __builtin_clzll(value) : 0;
}
