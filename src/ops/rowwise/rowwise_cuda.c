#include "ops/rowwise/rowwise.h"

#include "cuda/device.h"

tamis_status rowwise_gpu(tamis_context *context, void *stream, const struct rowwise *step) {
    const struct launch launch =
        launch_of(&context->gpu, (int64_t)step->tokens * rowwise_items(step), STEP_THREADS, 0);
    return gpu_check(context, rowwise_launch(&launch, stream, step), "starting a step on rows");
}
