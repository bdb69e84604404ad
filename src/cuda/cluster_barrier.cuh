// The two halves of a cluster's barrier, which orders shared memory. By default it would order global memory
// too, which takes a microsecond.
#pragma once

#include "cuda/primitives.cuh"

DEVICE void cluster_arrive() {
#if __CUDA_ARCH__ >= 900 && CUDART_VERSION >= 12080
    asm volatile(
        "fence.release.sync_restrict::shared::cta.cluster; barrier.cluster.arrive.relaxed.aligned;" ::
            : "memory");
#elif __CUDA_ARCH__ >= 900
    asm volatile("barrier.cluster.arrive.aligned;" ::: "memory");
#endif
}

DEVICE void cluster_wait() {
#if __CUDA_ARCH__ >= 900
    asm volatile("barrier.cluster.wait.aligned;" ::: "memory");
#endif
}
