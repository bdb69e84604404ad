// The tensor cores' product, and the copies that feed it, alike from sm_75 up.
//
// In a fragment, lane l belongs to row (or, in `b`, column) l / 4 and holds the pair of elements l % 4.
#pragma once

#include <cuda_fp16.h>

#include "cuda/primitives.cuh"

// sums += a * b, for a of 16 x 16 halves and b of 16 x 8. Of `a`, x and z are in the upper eight rows, and x
// and y meet b0. Of the sums, the first two are in the upper rows.
DEVICE void multiply_fragments(float (&sums)[4], uint4 a, uint32_t b0, uint32_t b1) {
#if __CUDA_ARCH__ >= 800
    asm("mma.sync.aligned.m16n8k16.row.col.f32.f16.f16.f32 {%0,%1,%2,%3}, {%4,%5,%6,%7}, {%8,%9}, "
        "{%0,%1,%2,%3};"
        : "+f"(sums[0]), "+f"(sums[1]), "+f"(sums[2]), "+f"(sums[3])
        : "r"(a.x), "r"(a.y), "r"(a.z), "r"(a.w), "r"(b0), "r"(b1));
#else
    asm("mma.sync.aligned.m16n8k8.row.col.f32.f16.f16.f32 {%0,%1,%2,%3}, {%4,%5}, {%8}, {%0,%1,%2,%3};"
        "mma.sync.aligned.m16n8k8.row.col.f32.f16.f16.f32 {%0,%1,%2,%3}, {%6,%7}, {%9}, {%0,%1,%2,%3};"
        : "+&f"(sums[0]), "+&f"(sums[1]), "+&f"(sums[2]), "+&f"(sums[3])
        : "r"(a.x), "r"(a.y), "r"(a.z), "r"(a.w), "r"(b0), "r"(b1));
#endif
}

// Of 8 x 8 halves.
DEVICE uint32_t transpose_fragment(uint32_t pair) {
    asm volatile("movmatrix.sync.aligned.m8n8.trans.b16 %0, %0;" : "+r"(pair));
    return pair;
}

DEVICE uint32_t shared_address(const void *pointer) {
    return (uint32_t)__cvta_generic_to_shared(pointer);
}

// Four 8 x 8 matrices of halves from shared memory. Lane l names row l % 8 of matrix l / 8.
template <bool TRANSPOSED> DEVICE uint4 load_fragments(uint32_t row_address) {
    uint4 four;
    if (TRANSPOSED)
        asm volatile("ldmatrix.sync.aligned.m8n8.x4.trans.shared.b16 {%0,%1,%2,%3}, [%4];"
                     : "=r"(four.x), "=r"(four.y), "=r"(four.z), "=r"(four.w)
                     : "r"(row_address)
                     : "memory");
    else
        asm volatile("ldmatrix.sync.aligned.m8n8.x4.shared.b16 {%0,%1,%2,%3}, [%4];"
                     : "=r"(four.x), "=r"(four.y), "=r"(four.z), "=r"(four.w)
                     : "r"(row_address)
                     : "memory");
    return four;
}

// Starts to copy 16 bytes from global to shared memory, or to write zeros there without reading. Before
// sm_80 it is done at once.
DEVICE void copy_word(uint4 *destination, const void *source, bool real = true) {
#if __CUDA_ARCH__ >= 800
    asm volatile("cp.async.cg.shared.global [%0], [%1], 16, %2;" ::"r"(shared_address(destination)),
                 "l"(source), "r"(real ? 16 : 0)
                 : "memory");
#else
    *destination = real ? __ldcg((const uint4 *)source) : make_uint4(0, 0, 0, 0);
#endif
}

DEVICE void end_copy_group() {
#if __CUDA_ARCH__ >= 800
    asm volatile("cp.async.commit_group;" ::: "memory");
#endif
}

// Waits for all but the thread's last PENDING groups of copies.
template <int PENDING> DEVICE void await_own_copies() {
#if __CUDA_ARCH__ >= 800
    asm volatile("cp.async.wait_group %0;" ::"n"(PENDING) : "memory");
#endif
}

template <int PENDING> DEVICE void await_copies() {
    await_own_copies<PENDING>();
    __syncthreads();
}

DEVICE uint32_t bits_of(__half2 pair) {
    return reinterpret_cast<const uint32_t &>(pair);
}

DEVICE __half2 halves_of(uint32_t bits) {
    return reinterpret_cast<const __half2 &>(bits);
}
