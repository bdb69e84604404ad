// Behind the length of a ragged row, keys and values are copied as they are, and indices are all ones.
#include "cuda/launch.cuh"
#include "cuda/primitives.cuh"
#include "ops/sort/sort_plan.h"

DEVICE void fill_column(const rows &from, const rows &to, int64_t row, int64_t column) {
    if (to.bytes && to.data != from.data)
        element_store(row_start(&to, row), to.bytes, column,
                      from.bytes ? element_load(row_start(&from, row), from.bytes, column) : UINT64_MAX);
}

static __global__ void tails_kernel(const __grid_constant__ sort_job job) {
    await_previous_kernel();
    const int64_t row = blockIdx.x;
    for (int64_t column = row_length(&job.bounds, row, job.columns) + blockIdx.y * TAIL_THREADS + threadIdx.x;
         column < job.columns; column += gridDim.y * TAIL_THREADS) {
        fill_column(job.keys, job.sorted_keys, row, column);
        fill_column(job.values, job.sorted_values, row, column);
    }
}

int tails_launch(const struct launch *launch, void *stream, const struct sort_job *job) {
    return launch_kernel(tails_kernel, launch, stream, *job);
}
