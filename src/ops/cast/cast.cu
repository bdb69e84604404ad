// A block converts a tile of one row at a time. Neighbouring threads take neighbouring elements, so an array
// needs no more alignment than its type's. A thread loads all of its elements before it stores any.
#include "base/sizes.h"
#include "cuda/launch.cuh"
#include "ops/cast/cast.h"

static __global__ void __launch_bounds__(CAST_THREADS)
    cast_kernel(const __grid_constant__ struct cast_job job) {
    await_previous_kernel();
    const int64_t columns = job.to.columns, row_tiles = divide_up(columns, CAST_TILE_COLUMNS);
    for (int64_t tile = blockIdx.x; tile < job.to.rows * row_tiles; tile += gridDim.x) {
        const int64_t row = tile / row_tiles, first = tile % row_tiles * CAST_TILE_COLUMNS + threadIdx.x;
        const uint8_t *from = array_row(&job.from, row), *bias = cast_bias(&job, row);
        float values[CAST_ITEMS] = {};
        UNROLL
        for (int i = 0; i < CAST_ITEMS; i++)
            if (first + i * CAST_THREADS < columns)
                values[i] = float_load(from, job.from.type, first + i * CAST_THREADS);
        UNROLL
        for (int i = 0; i < CAST_ITEMS; i++)
            if (bias && first + i * CAST_THREADS < columns)
                values[i] += float_load(bias, job.bias.type, first + i * CAST_THREADS);
        UNROLL
        for (int i = 0; i < CAST_ITEMS; i++)
            if (first + i * CAST_THREADS < columns)
                float_store(array_row(&job.to, row), job.to.type, first + i * CAST_THREADS, values[i]);
    }
}

int cast_launch(const struct launch *launch, void *stream, const struct cast_job *job) {
    return launch_kernel(cast_kernel, launch, stream, *job);
}
