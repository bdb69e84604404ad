// Zeroing memory with a kernel, which unlike a memset can overlap its neighbours in the stream.
#pragma once

#include <stddef.h>

#include "base/portable.h"
#include "base/sizes.h"
#include "cuda/launch.h"

C_LINKAGE int clear_launch(const struct launch *launch, void *stream, void *memory, int64_t words);

// For whole 16-byte words. Returns a cudaError_t.
static inline int clear_words(const struct gpu_limits *gpu, void *stream, void *memory, size_t bytes) {
    enum { THREADS = 512 };
    const int64_t words = (int64_t)bytes / 16;
    const struct launch launch = launch_of(gpu, divide_up(words, THREADS), THREADS, 0);
    return clear_launch(&launch, stream, memory, words);
}
