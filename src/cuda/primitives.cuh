// Warp- and block-level building blocks. Every thread of the warp or block takes part in each.
#pragma once

#include <stdint.h>
#include <type_traits>

#include "base/portable.h"

#define DEVICE static __device__ __forceinline__

constexpr int WARP_LANES = 32;
constexpr unsigned ALL_LANES = 0xffffffff;

// Over each aligned group of `lanes` lanes, a power of two. Every lane gets the same bits.
DEVICE float lanes_sum(float value, int lanes = WARP_LANES) {
    UNROLL
    for (int distance = WARP_LANES / 2; distance > 0; distance /= 2)
        if (distance < lanes)
            value += __shfl_xor_sync(ALL_LANES, value, distance);
    return value;
}

template <typename Value> DEVICE Value lanes_max(Value value, int lanes = WARP_LANES) {
    UNROLL
    for (int distance = WARP_LANES / 2; distance > 0; distance /= 2)
        if (distance < lanes)
            value = max(value, __shfl_xor_sync(ALL_LANES, value, distance));
    return value;
}

template <typename Value> DEVICE Value lanes_min(Value value, int lanes = WARP_LANES) {
    UNROLL
    for (int distance = WARP_LANES / 2; distance > 0; distance /= 2)
        if (distance < lanes)
            value = min(value, __shfl_xor_sync(ALL_LANES, value, distance));
    return value;
}

DEVICE float power_of_two(float exponent) {
    float result; // exp2f would spend two more instructions on results too small for a half
    asm("ex2.approx.ftz.f32 %0, %1;" : "=f"(result) : "f"(exponent));
    return result;
}

// A barrier for the block's first `threads` threads, in whole warps.
DEVICE void sync_first(int threads) {
    asm volatile("bar.sync 1, %0;" ::"r"(threads) : "memory");
}

DEVICE bool any_of_first(int threads, bool holds) {
    unsigned any;
    asm volatile("{ .reg .pred p; setp.ne.u32 p, %2, 0; bar.red.or.pred p, 1, %1, p; selp.u32 %0, 1, 0, p; }"
                 : "=r"(any)
                 : "r"(threads), "r"((unsigned)holds)
                 : "memory");
    return any;
}

// True in the last of `blocks` blocks to arrive, which then sees what the others wrote before arriving.
// The counter starts at 0 and is left at 0. The block's first `threads` threads take part.
DEVICE bool arrive_last(unsigned *counter, unsigned blocks, int threads) {
    sync_first(threads);
    bool last = false;
    if (threadIdx.x == 0) {
        __threadfence();
        last = atomicInc(counter, blocks - 1) == blocks - 1;
        __threadfence();
    }
    return any_of_first(threads, last);
}

// Asks for the whole 16-byte words within a range to be brought into L2. Only a hint, and none before sm_90.
DEVICE void prefetch_to_l2(const void *start, int bytes) {
#if __CUDA_ARCH__ >= 900
    const int skipped = (int)(-(uintptr_t)start & 15);
    const int whole = (bytes - skipped) & ~15;
    if (whole > 0)
        asm volatile("cp.async.bulk.prefetch.L2.global [%0], %1;" ::"l"((const char *)start + skipped),
                     "r"(whole));
#endif
}

// Raises *stamp to the card's time in nanoseconds.
DEVICE void stamp_time(uint64_t *stamp) {
    unsigned long long now;
    asm volatile("mov.u64 %0, %%globaltimer;" : "=l"(now));
    atomicMax((unsigned long long *)stamp, now);
}

DEVICE int lane_index() {
    return threadIdx.x % WARP_LANES;
}

DEVICE int warp_index() {
    return threadIdx.x / WARP_LANES;
}

// Where registers are short: the compiler would rather spill threadIdx.x than read it again.
DEVICE unsigned thread_index_anew() {
    unsigned thread;
    asm volatile("mov.u32 %0, %%tid.x;" : "=r"(thread));
    return thread;
}

DEVICE int warp_index_anew() {
    return thread_index_anew() / WARP_LANES;
}

// The lanes before this one, as a mask.
DEVICE unsigned earlier_lanes() {
    return (1U << lane_index()) - 1;
}

DEVICE uint32_t warp_max(uint32_t value) {
#if __CUDA_ARCH__ >= 800
    return __reduce_max_sync(ALL_LANES, value);
#else
    return lanes_max(value);
#endif
}

DEVICE uint64_t warp_max(uint64_t value) {
    const uint32_t high = warp_max((uint32_t)(value >> 32));
    return (uint64_t)high << 32 | warp_max(value >> 32 == high ? (uint32_t)value : 0U);
}

template <typename Bits> DEVICE Bits warp_min(Bits value) {
    return ~warp_max((Bits)~value);
}

DEVICE uint32_t warp_sum(uint32_t value) {
#if __CUDA_ARCH__ >= 800
    return __reduce_add_sync(ALL_LANES, value);
#else
    UNROLL
    for (int distance = WARP_LANES / 2; distance > 0; distance /= 2)
        value += __shfl_xor_sync(ALL_LANES, value, distance);
    return value;
#endif
}

// For values below 2^54, in two parts whose sums fit 32 bits.
DEVICE uint64_t warp_sum(uint64_t value) {
    constexpr int LOW_BITS = 27;
    return ((uint64_t)warp_sum((uint32_t)(value >> LOW_BITS)) << LOW_BITS) +
           warp_sum((uint32_t)value & ((1U << LOW_BITS) - 1));
}

// The sum over this lane and those before it.
template <typename Count> DEVICE Count warp_running_sum(Count value) {
    UNROLL
    for (int distance = 1; distance < WARP_LANES; distance *= 2) {
        const Count earlier = __shfl_up_sync(ALL_LANES, value, distance);
        if (lane_index() >= distance)
            value += earlier;
    }
    return value;
}

// The sum over the threads before this one. `warp_totals` is shared memory with an element for each warp,
// which must not be written again before another barrier.
template <typename Count> DEVICE Count block_sum_before(Count value, Count *warp_totals) {
    const Count running = warp_running_sum(value);
    if (lane_index() == WARP_LANES - 1)
        warp_totals[warp_index()] = running;
    __syncthreads();
    const Count earlier_warp = lane_index() < warp_index() ? warp_totals[lane_index()] : 0;
    return (Count)warp_sum((std::make_unsigned_t<Count>)earlier_warp) + running - value;
}

// Calls action(i) with constant i, as register arrays need, for i below `items` rounded up to GRAIN.
template <int ITEMS, int GRAIN = ITEMS, typename Action> DEVICE void for_items(int items, Action action) {
    UNROLL
    for (int first = 0; first < ITEMS; first += GRAIN) {
        if (first > 0 && first >= items)
            break;
        UNROLL
        for (int i = first; i < first + GRAIN; i++)
            action(i);
    }
}
