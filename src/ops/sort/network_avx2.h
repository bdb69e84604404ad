// A bitonic sorting network over registers of 4 to 32 words.
//
// Of R registers, lane l of register r has place l * R + r in the order. So each lane is first sorted by
// itself, and in the merges that follow few steps compare one lane with another (six in all, of eight lanes):
// the rest are a plain minimum and maximum of two registers.
#pragma once

#include <stdalign.h>
#include <string.h>

#if defined(LONG_WORDS)
#include "ops/sort/long_lanes_avx2.h"
#elif defined(SHORT_WORDS)
#include "ops/sort/short_lanes_avx512.h"
#else
#include "ops/sort/word_lanes_avx2.h"
#endif

// Twice the registers that AVX2 has: spilling them costs less than one more partition.
enum { NETWORK_REGISTERS = 32, NETWORK_WORDS = NETWORK_REGISTERS * WORD_LANES };

// Under AddressSanitizer, one network of loops compiles in a fraction of the time of four unrolled ones.
#ifdef __SANITIZE_ADDRESS__
#define UNROLL_NETWORK
#define NETWORK_STAGE static __attribute__((noinline))
#else
#define NETWORK_STAGE PORTABLE
#define UNROLL_NETWORK _Pragma("GCC unroll 32")
#endif

PORTABLE void order_registers(word_register *low, word_register *high) {
    const word_register least = least_words(*low, *high);
    *high = most_words(*low, *high);
    *low = least;
}

// Batcher's odd-even merge of the two halves of 2^levels registers, in each lane.
NETWORK_STAGE void merge_registers(word_register *registers, int levels) {
    UNROLL_NETWORK
    for (int step = 1; step <= levels; step++) {
        const int distance = 1 << (levels - step);
        UNROLL_NETWORK
        for (int r = 0; r < 1 << levels; r++)
            if (((r & distance) != 0) == (step > 1) && r + distance < 1 << levels)
                order_registers(&registers[r], &registers[r + distance]);
    }
}

// Each merge follows at once on those that it needs, so that few registers are spilled.
PORTABLE void sort_each_lane(word_register *registers, int levels) {
    UNROLL_NETWORK
    for (int end = 2; end <= 1 << levels; end += 2) {
        UNROLL_NETWORK
        for (int level = 1; level <= levels; level++)
            if (end % (1 << level) == 0)
                merge_registers(registers + end - (1 << level), level);
    }
}

// Sorts each bitonic run of so many lanes.
PORTABLE word_register sort_bitonic_lanes(word_register words, int lanes) {
    UNROLL
    for (int level = 4; level >= 0; level--) // halving a distance instead compiles to slower code
        if (1 << level < lanes)
            words = least_or_most(words, swap_lanes(words, 1 << level), 1 << level);
    return words;
}

// The steps of a merge that compare lanes, for a register and its mirror image in the order.
PORTABLE void order_across_lanes(word_register *first, word_register *mirror, int lanes) {
    const word_register a = *first, b = swap_lanes(*mirror, 2 * lanes - 1),
                        chosen = least_or_most(a, b, lanes);
    *first = sort_bitonic_lanes(chosen, lanes);
    *mirror = sort_bitonic_lanes(swap_lanes(other_words(a, b, chosen), 2 * lanes - 1), lanes);
}

// Sorts, in each lane, a bitonic sequence of 2^levels registers that are `stride` apart.
NETWORK_STAGE void sort_bitonic(word_register *registers, int levels, int stride) {
    UNROLL
    for (int step = 1; step <= levels; step++) {
        const int distance = 1 << (levels - step);
        UNROLL
        for (int r = 0; r < 1 << levels; r++)
            if (!(r & distance))
                order_registers(&registers[r * stride], &registers[(r + distance) * stride]);
    }
}

// Merges sorted runs of so many lanes in pairs. It goes over the registers twice, at most eight at a time.
NETWORK_STAGE void merge_lanes(word_register *registers, int levels, int lanes) {
    const int count = 1 << levels, near_levels = levels < 3 ? levels : 3, near = 1 << near_levels;
    UNROLL
    for (int first = 0; first < near / 2; first++) {
        UNROLL
        for (int r = first; r < count; r += near)
            order_across_lanes(&registers[r], &registers[count - 1 - r], lanes);
        sort_bitonic(registers + first, levels - near_levels, near);
        sort_bitonic(registers + near - 1 - first, levels - near_levels, near);
    }
    UNROLL
    for (int first = 0; first < count; first += near)
        sort_bitonic(registers + first, near_levels, 1);
}

// For at least a register's worth. The compiler would make a memcpy of bounded size into a slow `rep movs`.
PORTABLE void copy_words(word *to, const word *from, int count) {
    for (int i = 0; i < count - WORD_LANES; i += WORD_LANES)
        store_words(to + i, load_words(from + i));
    store_words(to + count - WORD_LANES, load_words(from + count - WORD_LANES));
}

// In 2^levels registers, of which the first `full` are known to need no padding.
NETWORK_STAGE void sort_in_registers(const word *words, int count, word *sorted, int levels, int full) {
    word_register registers[NETWORK_REGISTERS];
    UNROLL_NETWORK
    for (int r = 0; r < 1 << levels; r++)
        registers[r] =
            r < full ? load_words(words + r * WORD_LANES) : load_padded(words, r * WORD_LANES, count);
    sort_each_lane(registers, levels);
    merge_lanes(registers, levels, 1);
    merge_lanes(registers, levels, 2);
    if (WORD_LANES > 4)
        merge_lanes(registers, levels, 4);
    if (WORD_LANES > 8)
        merge_lanes(registers, levels, 8);
    if (WORD_LANES > 16)
        merge_lanes(registers, levels, 16);
    UNROLL_NETWORK
    for (int r = 0; r < 1 << levels; r += 4)
        store_transposed(&registers[r], sorted + r, 1 << levels);
}

// For 1 to NETWORK_WORDS words. It writes up to twice as many, or four registers' worth.
static __attribute__((noinline)) void sort_into(const word *words, int count, word *sorted) {
    if (count <= 4 * WORD_LANES)
        sort_in_registers(words, count, sorted, 2, 0);
    else if (count <= 8 * WORD_LANES)
        sort_in_registers(words, count, sorted, 3, 4);
    else if (count <= 16 * WORD_LANES)
        sort_in_registers(words, count, sorted, 4, 8);
    else
        sort_in_registers(words, count, sorted, 5, 16);
}

// Sorts each run of so many lanes.
PORTABLE word_register sort_lanes(word_register words, int lanes) {
    UNROLL
    for (int level = 0; level <= 4; level++)
        if (1 << level < lanes && 1 << level < WORD_LANES)
            words = sort_bitonic_lanes(least_or_most(words, swap_lanes(words, (2 << level) - 1), 1 << level),
                                       1 << level);
    return words;
}

// For rows that fit so many lanes, of one register or two. These keep their words in the order of memory.
PORTABLE void sort_narrow_rows(const word *words, int count, int columns, word *sorted, int lanes) {
    for (int first = 0; first < count; first += columns) {
        word_register low = sort_lanes(
            lanes > WORD_LANES ? load_words(words + first) : load_padded(words + first, 0, columns), lanes);
        if (lanes > WORD_LANES) {
            word_register high = swap_lanes(
                sort_lanes(load_padded(words + first, WORD_LANES, columns), lanes), WORD_LANES - 1);
            order_registers(&low, &high);
            low = sort_bitonic_lanes(low, WORD_LANES);
            store_words(sorted + first + WORD_LANES, sort_bitonic_lanes(high, WORD_LANES));
        }
        store_words(sorted + first, low);
    }
}

static void sort_rows_by_network(const void *words, int count, int columns, void *sorted) {
    if (columns <= 2)
        sort_narrow_rows(words, count, columns, sorted, 2);
    else if (columns <= 4)
        sort_narrow_rows(words, count, columns, sorted, 4);
    else if (WORD_LANES > 8 && columns <= 8)
        sort_narrow_rows(words, count, columns, sorted, 8);
    else if (WORD_LANES > 16 && columns <= 16)
        sort_narrow_rows(words, count, columns, sorted, 16);
    else if (columns <= WORD_LANES)
        sort_narrow_rows(words, count, columns, sorted, WORD_LANES);
    else if (columns <= 2 * WORD_LANES)
        sort_narrow_rows(words, count, columns, sorted, 2 * WORD_LANES);
    else
        for (int first = 0; first < count; first += columns)
            sort_into((const word *)words + first, columns, (word *)sorted + first);
}

// In place, for 1 to NETWORK_WORDS words.
static __attribute__((noinline)) void sort_by_network(word *words, int count) {
    alignas(word_register) word sorted[NETWORK_WORDS];
    sort_rows_by_network(words, count, count, sorted);
    if (count >= WORD_LANES)
        copy_words(words, sorted, count);
    else
        memcpy(words, sorted, (size_t)count * sizeof *words);
}
