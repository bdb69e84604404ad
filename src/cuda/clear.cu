#include "cuda/clear.h"
#include "cuda/launch.cuh"

static __global__ void clear_kernel(uint4 *memory, int64_t words) {
    await_previous_kernel();
    const int64_t word = (int64_t)blockIdx.x * blockDim.x + threadIdx.x;
    if (word < words)
        memory[word] = uint4{};
}

int clear_launch(const struct launch *launch, void *stream, void *memory, int64_t words) {
    return launch_kernel(clear_kernel, launch, stream, (uint4 *)memory, words);
}
