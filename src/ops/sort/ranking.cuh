// Where each key of a block's tile goes when the tile is stably ordered by one digit.
//
// A warp holds a contiguous run of the tile, 32 neighbours an item, and has a counter for each digit.
//   1. each warp clears its counters and counts its digits
//   2. place_digits turns the counts into the place of each warp's first key with each digit
//   3. each warp calls take_place for its items in order
#pragma once

#include "cuda/primitives.cuh"
#include "ops/sort/sort_plan.h"

DEVICE unsigned digit_of(uint32_t key, int digit) {
    static_assert(DIGIT_BITS == 8);
    unsigned byte; // __byte_perm would mask the selector first
    asm("prmt.b32 %0, %1, 0, %2;" : "=r"(byte) : "r"(key), "r"(0x4440 + digit));
    return byte;
}

DEVICE unsigned digit_of(uint64_t key, int digit) {
    return (unsigned)(key >> DIGIT_BITS * digit) % DIGITS;
}

// The first of a thread's items in the tile. The others follow, 32 apart.
DEVICE int first_item(int items) {
    return warp_index() * WARP_LANES * items + lane_index();
}

DEVICE void clear_counters(uint32_t *warp_counters) {
    UNROLL
    for (int i = 0; i < DIGITS / 4; i += WARP_LANES)
        ((uint4 *)warp_counters)[i + lane_index()] = uint4{};
    __syncwarp();
}

// Thread d, of at least DIGITS, looks after digit d: it calls counted(count) as early as can be, and gets
// back where in the tile the digit starts. There are barriers before and after.
template <typename Action>
DEVICE uint32_t place_digits(uint32_t *counters, int warps, uint32_t *warp_totals, Action counted) {
    __syncthreads();
    uint32_t count = 0;
    if (threadIdx.x < DIGITS) {
#pragma unroll 8
        for (int warp = 0; warp < warps; warp++)
            count += counters[warp * DIGITS + threadIdx.x];
        counted(count);
    }
    const uint32_t start = block_sum_before(count, warp_totals);
    if (threadIdx.x < DIGITS) {
        uint32_t place = start;
#pragma unroll 8
        for (int warp = 0; warp < warps; warp++) {
            const uint32_t warp_count = counters[warp * DIGITS + threadIdx.x];
            counters[warp * DIGITS + threadIdx.x] = place;
            place += warp_count;
        }
    }
    __syncthreads();
    return start;
}

// The lanes whose digit has the same value of one bit. Negating by a multiply-add spares the logic unit,
// which is what limits ranking. The assembler must not know that the factor is -1, or it subtracts instead.
DEVICE unsigned lanes_with_bit(unsigned digit, int bit) {
    unsigned lanes, minus_one;
    asm("{ .reg .b32 lower; mov.b32 lower, %%lanemask_lt; mov.b32 %0, %%lanemask_ge; or.b32 %0, %0, lower; }"
        : "=r"(minus_one));
    asm volatile("{ .reg .pred set; and.b32 %0, %1, %2; setp.ne.u32 set, %0, 0;"
                 "vote.sync.ballot.b32 %0, set, 0xffffffff; @!set mad.lo.s32 %0, %0, %3, %3; }"
                 : "=&r"(lanes)
                 : "r"(digit), "r"(1U << bit), "r"(minus_one));
    return lanes;
}

DEVICE unsigned and_of_three(unsigned a, unsigned b, unsigned c) {
    asm("lop3.b32 %0, %0, %1, %2, 0x80;" : "+r"(a) : "r"(b), "r"(c));
    return a;
}

// The lanes with the same digit. A ballot a bit is much quicker than match.any when digits vary.
DEVICE unsigned lanes_with_digit(unsigned digit) {
    unsigned same = ALL_LANES;
    UNROLL
    for (int bit = 0; bit < DIGIT_BITS; bit += 2)
        same = and_of_three(same, lanes_with_bit(digit, bit), lanes_with_bit(digit, bit + 1));
    return same;
}

DEVICE unsigned later_lanes() {
    unsigned lanes;
    asm("mov.b32 %0, %%lanemask_gt;" : "=r"(lanes));
    return lanes;
}

DEVICE uint32_t take_place(uint32_t *warp_counters, unsigned digit) {
    const unsigned same = lanes_with_digit(digit);
    const uint32_t place = warp_counters[digit] + __popc(same & earlier_lanes());
    __syncwarp();
    if (!(same & later_lanes())) // the last of them
        warp_counters[digit] = place + 1;
    __syncwarp();
    return place;
}
