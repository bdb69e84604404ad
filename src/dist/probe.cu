// The small steps of a distributed call, an element a thread.
#include "cuda/launch.cuh"
#include "dist/probe.h"

template <typename Job, void (*STEP)(const Job *, int64_t)>
static __global__ void each_kernel(const __grid_constant__ Job job) {
    await_previous_kernel();
    for (int64_t i = (int64_t)blockIdx.x * blockDim.x + threadIdx.x; i < job.count;
         i += gridDim.x * blockDim.x)
        STEP(&job, i);
}

int lookup_launch(const struct launch *launch, void *stream, const struct lookup *lookup) {
    return launch_kernel(each_kernel<struct lookup, look_up>, launch, stream, *lookup);
}

int number_launch(const struct launch *launch, void *stream, const struct numbering *job) {
    return launch_kernel(each_kernel<numbering, number>, launch, stream, *job);
}
