#include "ops/score/score.h"

#include "cuda/device.h"

tamis_status score_gpu(tamis_context *context, void *stream, const struct score *step) {
    const struct launch launch = launch_of(&context->gpu, step->rows, SCORE_THREADS, 0);
    return gpu_check(context, score_launch(&launch, stream, step), "starting to score tokens");
}
