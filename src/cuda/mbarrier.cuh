// From sm_80 on, barriers in shared memory that wait for copies. From sm_90 on, bulk copies there.
#pragma once

#include "cuda/tensor_cores.cuh"
#include "cuda/tma.h"

#if __CUDA_ARCH__ >= 900

// A copy always goes to the block's own memory, but only compilers that know sm_100 can say so. Unless it is
// said, sm_120 copies through a call to the driver, which then reserves gigabytes for its stacks.
#if __CUDA_ARCH__ >= 1000
#define TO_SHARED ".shared::cta.global.mbarrier::complete_tx::bytes"
#else
#define TO_SHARED ".shared::cluster.global.mbarrier::complete_tx::bytes"
#endif

// True in one lane of the warp, in a way that lets the compiler see it.
DEVICE bool is_elected() {
    unsigned elected;
    asm volatile("{ .reg .pred p; elect.sync _|p, 0xffffffff; selp.u32 %0, 1, 0, p; }" : "=r"(elected));
    return elected;
}

// A block calls this before it uses a descriptor that lies in global memory.
DEVICE void acquire_descriptor(const tma_descriptor &map) {
#if __CUDACC_VER_MAJOR__ * 100 + __CUDACC_VER_MINOR__ >= 1203
    asm volatile("fence.proxy.tensormap::generic.acquire.gpu [%0], 128;" ::"l"(&map) : "memory");
#endif
}

DEVICE void prefetch_descriptor(const tma_descriptor &map) {
    asm volatile("prefetch.tensormap [%0];" ::"l"(&map));
}

#endif
#if __CUDA_ARCH__ >= 800

// A barrier in shared memory. A phase ends when so many threads have arrived, and their copies have landed.
// Each thread that has read a buffer arrives for itself: racecheck does not let one lane vouch for its warp.
struct mbarrier {
    uint64_t state;

    __device__ __forceinline__ void open(int threads) {
        asm volatile("mbarrier.init.shared::cta.b64 [%0], %1;" ::"r"(shared_address(this)), "r"(threads)
                     : "memory");
#if __CUDA_ARCH__ >= 900
        asm volatile("fence.proxy.async.shared::cta;" ::: "memory");
#endif
    }

    __device__ __forceinline__ void arrive() {
        asm volatile("mbarrier.arrive.shared::cta.b64 _, [%0];" ::"r"(shared_address(this)) : "memory");
    }

    // The thread arrives once all that it has asked of copy_word has landed.
    __device__ __forceinline__ void arrive_after_words() {
        asm volatile("cp.async.mbarrier.arrive.noinc.shared::cta.b64 [%0];" ::"r"(shared_address(this))
                     : "memory");
    }

#if __CUDA_ARCH__ >= 900
    __device__ __forceinline__ void arrive_with_copy(void *destination, const void *source, int bytes) {
        asm volatile("mbarrier.arrive.expect_tx.shared::cta.b64 _, [%3], %2;"
                     "cp.async.bulk" TO_SHARED " [%0], [%1], %2, [%3];" ::"r"(shared_address(destination)),
                     "l"(source), "r"(bytes), "r"(shared_address(this))
                     : "memory");
    }

    // `column` counts 4-byte elements, and is a multiple of four. The destination is a multiple of 128.
    __device__ __forceinline__ void arrive_with_box(void *destination, const tma_descriptor &map, int column,
                                                    int row, int bytes) {
        asm volatile("mbarrier.arrive.expect_tx.shared::cta.b64 _, [%5], %4;"
                     "cp.async.bulk.tensor.2d" TO_SHARED
                     " [%0], [%1, {%2, %3}], [%5];" ::"r"(shared_address(destination)),
                     "l"(&map), "r"(column), "r"(row), "r"(bytes), "r"(shared_address(this))
                     : "memory");
    }

    // The same for memory that will not be read again soon, so that L2 drops it first.
    __device__ __forceinline__ void arrive_with_last_box(void *destination, const tma_descriptor &map,
                                                         int column, int row, int bytes) {
        asm volatile(
            "{ .reg .b64 policy; createpolicy.fractional.L2::evict_first.b64 policy;"
            "mbarrier.arrive.expect_tx.shared::cta.b64 _, [%5], %4;"
            "cp.async.bulk.tensor.2d" TO_SHARED
            ".L2::cache_hint [%0], [%1, {%2, %3}], [%5], policy; }" ::"r"(shared_address(destination)),
            "l"(&map), "r"(column), "r"(row), "r"(bytes), "r"(shared_address(this))
            : "memory");
    }

#endif

    // `parity` is 0 for the first phase, 1 for the second, and so on in turn. A new barrier lets 1 through.
    __device__ __forceinline__ bool has_ended(unsigned parity) {
        unsigned ended;
        asm volatile(
            "{ .reg .pred p; mbarrier.test_wait.parity.shared::cta.b64 p, [%1], %2; selp.u32 %0, 1, 0, p; }"
            : "=r"(ended)
            : "r"(shared_address(this)), "r"(parity)
            : "memory");
        return ended;
    }

    __device__ __forceinline__ void await(unsigned parity) {
#if __CUDA_ARCH__ < 900
        while (!has_ended(parity))
            __nanosleep(20); // a warp that spins takes issue slots from the others
#else
        asm volatile("{ .reg .pred ended; again: mbarrier.try_wait.parity.shared::cta.b64 ended, [%0], %1;"
                     "@!ended bra again; }" ::"r"(shared_address(this)),
                     "r"(parity)
                     : "memory");
#endif
    }
};

#endif
