// A bitonic sorting network over registers of four, eight or sixteen words.
//
// Of R registers, lane l of register r has place l * R + r in the order. So each lane is first sorted by
// itself, and in the merges that follow few steps compare one lane with another (six in all, of eight lanes):
// the rest are a plain minimum and maximum of two registers.
#pragma once

#include <string.h>

#ifdef LONG_WORDS
#include "ops/sort/long_lanes_avx2.h"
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

PORTABLE word_register order_lanes(word_register words, int distance) {
    const word_register others = swap_lanes(words, distance);
    return blend_lanes(least_words(words, others), most_words(words, others), distance);
}

// The steps of a merge that compare lanes, for a register and its mirror image in the order.
PORTABLE void order_across_lanes(word_register *first, word_register *mirror, int lanes) {
    word_register low = *first, high = swap_lanes(*mirror, 2 * lanes - 1);
    order_registers(&low, &high);
    *first = blend_lanes(low, high, lanes);
    *mirror = swap_lanes(blend_lanes(high, low, lanes), 2 * lanes - 1);
    UNROLL
    for (int level = 2; level >= 0; level--) // halving a distance instead compiles to slower code
        if (1 << level < lanes) {
            *first = order_lanes(*first, 1 << level);
            *mirror = order_lanes(*mirror, 1 << level);
        }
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
NETWORK_STAGE void sort_in_registers(word *words, int count, int levels, int full) {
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
    word sorted[NETWORK_WORDS];
    UNROLL_NETWORK
    for (int r = 0; r < 1 << levels; r += 4)
        store_transposed(&registers[r], sorted + r, 1 << levels);
    if (count >= WORD_LANES)
        copy_words(words, sorted, count);
    else
        memcpy(words, sorted, (size_t)count * sizeof *words);
}

// For 1 to NETWORK_WORDS words.
static __attribute__((noinline)) void sort_by_network(word *words, int count) {
    if (count <= 4 * WORD_LANES)
        sort_in_registers(words, count, 2, 0);
    else if (count <= 8 * WORD_LANES)
        sort_in_registers(words, count, 3, 4);
    else if (count <= 16 * WORD_LANES)
        sort_in_registers(words, count, 4, 8);
    else
        sort_in_registers(words, count, 5, 16);
}
