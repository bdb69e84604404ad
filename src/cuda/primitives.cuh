// Warp- and block-level building blocks. Every thread of the warp or block takes part in each.
#pragma once

#include <stdint.h>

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

// True in the last of `blocks` blocks to arrive, which then sees what the others wrote before arriving.
// The counter starts at 0 and is left at 0.
DEVICE bool arrive_last(unsigned *counter, unsigned blocks) {
    __syncthreads();
    bool last = false;
    if (threadIdx.x == 0) {
        __threadfence();
        last = atomicInc(counter, blocks - 1) == blocks - 1;
        __threadfence();
    }
    return __syncthreads_or(last);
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
