// A bitonic sorting network over registers of eight words.
//
// Of R registers, lane l of register r has place l * R + r in the order. So each lane is first sorted by
// itself, and in the three merges that follow only six steps in all compare one lane with another: the rest
// are a plain minimum and maximum of two registers.
#pragma once

#include <string.h>

#include "cpu/avx2.h"

// Twice the registers that there are: spilling them costs less than one more partition.
enum { WORD_LANES = 8, NETWORK_REGISTERS = 32, NETWORK_WORDS = NETWORK_REGISTERS * WORD_LANES };

// Under AddressSanitizer, one network of loops compiles in a fraction of the time of four unrolled ones.
#ifdef __SANITIZE_ADDRESS__
#define UNROLL_NETWORK
#define NETWORK_STAGE static __attribute__((noinline))
#else
#define NETWORK_STAGE PORTABLE
#define UNROLL_NETWORK _Pragma("GCC unroll 32")
#endif

PORTABLE void order_registers(__m256i *low, __m256i *high) {
    const __m256i least = _mm256_min_epu32(*low, *high);
    *high = _mm256_max_epu32(*low, *high);
    *low = least;
}

// Batcher's odd-even merge of the two halves of 2^levels registers, in each lane.
NETWORK_STAGE void merge_registers(__m256i *registers, int levels) {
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
PORTABLE void sort_each_lane(__m256i *registers, int levels) {
    UNROLL_NETWORK
    for (int end = 2; end <= 1 << levels; end += 2) {
        UNROLL_NETWORK
        for (int level = 1; level <= levels; level++)
            if (end % (1 << level) == 0)
                merge_registers(registers + end - (1 << level), level);
    }
}

// Lane l gets lane l ^ pattern, which is 1, 2, 3 or 7.
PORTABLE __m256i swap_lanes(__m256i words, int pattern) {
    return pattern == 1   ? _mm256_shuffle_epi32(words, 0xb1)
           : pattern == 2 ? _mm256_shuffle_epi32(words, 0x4e)
           : pattern == 3 ? _mm256_shuffle_epi32(words, 0x1b)
                          : _mm256_permutevar8x32_epi32(words, _mm256_setr_epi32(7, 6, 5, 4, 3, 2, 1, 0));
}

// Lanes whose number has the bit, which is 1, 2 or 4, come from `set`.
PORTABLE __m256i blend_lanes(__m256i clear, __m256i set, int bit) {
    return bit == 1   ? _mm256_blend_epi32(clear, set, 0xaa)
           : bit == 2 ? _mm256_blend_epi32(clear, set, 0xcc)
                      : _mm256_blend_epi32(clear, set, 0xf0);
}

PORTABLE __m256i order_lanes(__m256i words, int distance) {
    const __m256i others = swap_lanes(words, distance);
    return blend_lanes(_mm256_min_epu32(words, others), _mm256_max_epu32(words, others), distance);
}

// The steps of a merge that compare lanes, for a register and its mirror image in the order.
PORTABLE void order_across_lanes(__m256i *first, __m256i *mirror, int lanes) {
    __m256i low = *first, high = swap_lanes(*mirror, 2 * lanes - 1);
    order_registers(&low, &high);
    *first = blend_lanes(low, high, lanes);
    *mirror = swap_lanes(blend_lanes(high, low, lanes), 2 * lanes - 1);
    UNROLL
    for (int distance = 2; distance > 0; distance--)
        if (distance < lanes) {
            *first = order_lanes(*first, distance);
            *mirror = order_lanes(*mirror, distance);
        }
}

// Sorts, in each lane, a bitonic sequence of 2^levels registers that are `stride` apart.
NETWORK_STAGE void sort_bitonic(__m256i *registers, int levels, int stride) {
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
NETWORK_STAGE void merge_lanes(__m256i *registers, int levels, int lanes) {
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
PORTABLE void copy_words(uint32_t *to, const uint32_t *from, int count) {
    for (int i = 0; i < count - WORD_LANES; i += WORD_LANES)
        _mm256_storeu_si256((__m256i_u *)(to + i), load_256(from + i));
    _mm256_storeu_si256((__m256i_u *)(to + count - WORD_LANES), load_256(from + count - WORD_LANES));
}

// Lane l of four registers goes to the four words at l * stride.
PORTABLE void store_transposed(const __m256i four[4], uint32_t *words, int stride) {
    UNROLL
    for (int lane = 0; lane < 4; lane++) {
        const __m256i a =
            lane < 2 ? _mm256_unpacklo_epi32(four[0], four[1]) : _mm256_unpackhi_epi32(four[0], four[1]);
        const __m256i b =
            lane < 2 ? _mm256_unpacklo_epi32(four[2], four[3]) : _mm256_unpackhi_epi32(four[2], four[3]);
        _mm256_storeu2_m128i((__m128i_u *)(words + (lane + 4) * stride), (__m128i_u *)(words + lane * stride),
                             lane % 2 ? _mm256_unpackhi_epi64(a, b) : _mm256_unpacklo_epi64(a, b));
    }
}

// Lanes past the end hold the largest word.
PORTABLE __m256i load_padded(const uint32_t *words, int first, int count) {
    const __m256i places =
        _mm256_add_epi32(_mm256_setr_epi32(0, 1, 2, 3, 4, 5, 6, 7), _mm256_set1_epi32(first));
    const __m256i present = _mm256_cmpgt_epi32(_mm256_set1_epi32(count), places);
    return _mm256_or_si256(_mm256_maskload_epi32((const int *)words + (first < count ? first : 0), present),
                           _mm256_xor_si256(present, _mm256_set1_epi32(-1)));
}

// In 2^levels registers, of which the first `full` are known to need no padding.
NETWORK_STAGE void sort_in_registers(uint32_t *words, int count, int levels, int full) {
    __m256i registers[NETWORK_REGISTERS];
    UNROLL_NETWORK
    for (int r = 0; r < 1 << levels; r++)
        registers[r] =
            r < full ? load_256(words + r * WORD_LANES) : load_padded(words, r * WORD_LANES, count);
    sort_each_lane(registers, levels);
    merge_lanes(registers, levels, 1);
    merge_lanes(registers, levels, 2);
    merge_lanes(registers, levels, 4);
    uint32_t sorted[NETWORK_WORDS];
    UNROLL_NETWORK
    for (int r = 0; r < 1 << levels; r += 4)
        store_transposed(&registers[r], sorted + r, 1 << levels);
    if (count >= WORD_LANES)
        copy_words(words, sorted, count);
    else
        memcpy(words, sorted, (size_t)count * sizeof *words);
}

// For 1 to NETWORK_WORDS words.
static __attribute__((noinline)) void sort_by_network(uint32_t *words, int count) {
    if (count <= 4 * WORD_LANES)
        sort_in_registers(words, count, 2, 0);
    else if (count <= 8 * WORD_LANES)
        sort_in_registers(words, count, 3, 4);
    else if (count <= 16 * WORD_LANES)
        sort_in_registers(words, count, 4, 8);
    else
        sort_in_registers(words, count, 5, 16);
}
