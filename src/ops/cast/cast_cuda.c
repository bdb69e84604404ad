#include "ops/cast/cast.h"

#include "base/sizes.h"
#include "cuda/device.h"

// As many threads as a multiprocessor holds, twice over.
enum { BLOCKS_PER_MULTIPROCESSOR = 16 };

tamis_status cast_gpu(tamis_context *context, void *stream, const struct cast_job *job) {
    const int64_t tiles = job->to.rows * divide_up(job->to.columns, CAST_TILE_COLUMNS);
    const int64_t blocks = smaller(tiles, (int64_t)context->gpu.multiprocessors * BLOCKS_PER_MULTIPROCESSOR);
    const struct launch launch = launch_of(&context->gpu, blocks, CAST_THREADS, 0);
    return gpu_check(context, cast_launch(&launch, stream, job), "starting to convert floats");
}
