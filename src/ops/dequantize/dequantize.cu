#include "cuda/launch.cuh"
#include "ops/cast/cast.h"
#include "ops/dequantize/embed_step.cuh"

static __global__ void __launch_bounds__(DEQUANTIZE_THREADS)
    dequantize_kernel(const __grid_constant__ struct dequantize_job job) {
    await_previous_kernel();
    const tamis_array &weights = job.weights, &output = job.output;
    const int64_t row_tiles = divide_up(weights.columns, DEQUANTIZE_TILE_COLUMNS);
    for (int64_t tile = blockIdx.x; tile < output.rows * row_tiles; tile += gridDim.x) {
        const int64_t row = tile / row_tiles, first = tile % row_tiles * DEQUANTIZE_TILE_COLUMNS;
        const int64_t source = dequantized_row(&job, row);
        const auto store = [to = array_row(&output, row), type = output.type, first](int i, float value) {
            float_store(to, type, first + i, value);
        };
        if (source >= 0)
            convert_tile(weights, source, first, store);
        else
            for (int64_t i = threadIdx.x; i < smaller(DEQUANTIZE_TILE_COLUMNS, weights.columns - first);
                 i += blockDim.x)
                store((int)i, 0);
    }
}

static __global__ void __launch_bounds__(DEQUANTIZE_THREADS)
    embed_kernel(const __grid_constant__ struct embed step) {
    await_previous_kernel();
    embed_row(step, blockIdx.x);
}

int dequantize_launch(const struct launch *launch, void *stream, const struct dequantize_job *job) {
    return launch_kernel(dequantize_kernel, launch, stream, *job);
}

int embed_launch(const struct launch *launch, void *stream, const struct embed *step) {
    return launch_kernel(embed_kernel, launch, stream, *step);
}
