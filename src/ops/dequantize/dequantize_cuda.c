#include "ops/dequantize/dequantize.h"

#include "base/sizes.h"
#include "cuda/device.h"

// Enough to hide the latency of a tile's loads.
enum { BLOCKS_PER_MULTIPROCESSOR = 16 };

tamis_status embed_gpu(tamis_context *context, void *stream, const struct embed *step) {
    const struct launch launch = launch_of(&context->gpu, step->segments.rows, DEQUANTIZE_THREADS, 0);
    return gpu_check(context, embed_launch(&launch, stream, step), "starting an embedding");
}

tamis_status dequantize_gpu(tamis_context *context, void *stream, const struct dequantize_job *job) {
    const int64_t tiles = job->output.rows * divide_up(job->output.columns, DEQUANTIZE_TILE_COLUMNS);
    const int64_t blocks = smaller(tiles, (int64_t)context->gpu.multiprocessors * BLOCKS_PER_MULTIPROCESSOR);
    const struct launch launch = launch_of(&context->gpu, blocks, DEQUANTIZE_THREADS, 0);
    return gpu_check(context, dequantize_launch(&launch, stream, job), "starting to dequantize");
}
