#include "ops/attention/attention_gpu.h"

#include <math.h>

#include "cuda/device.h"
#include "ops/attention/attention_plan.h"

static struct attention_plan plan_of(const struct gpu_limits *gpu, const struct attention *step,
                                     struct carver *scratch) {
    struct attention_plan plan = {
        .launch = launch_of(gpu, step->heads, ATTENTION_THREADS, 0),
        .step = *step,
        .position_lanes = 1,
        .score_scale = (float)(M_LOG2E / sqrt(step->head_size)),
    };
    while (8 * plan.position_lanes < step->head_size)
        plan.position_lanes *= 2;
    // The grid is fixed in the graph, so it is made for the longest context, and spare blocks leave at once.
    const int64_t splits = smaller(gpu->multiprocessors / step->heads, step->capacity / ATTENTION_MIN_SPLIT);
    plan.max_splits = (int)larger(splits, 1);
    plan.launch.blocks_y = (unsigned)plan.max_splits;
    plan.arrivals = carve(scratch, step->heads, sizeof *plan.arrivals);
    plan.parts = carve(scratch, (int64_t)step->heads * plan.max_splits, sizeof *plan.parts);
    return plan;
}

size_t attention_gpu_scratch_bytes(const struct gpu_limits *gpu, const struct attention *step) {
    struct carver measured = {0};
    (void)plan_of(gpu, step, &measured);
    return measured.used;
}

tamis_status attention_gpu(tamis_context *context, void *stream, const struct attention *step,
                           void *scratch) {
    struct carver carver = {.base = scratch};
    const struct attention_plan plan = plan_of(&context->gpu, step, &carver);
    return gpu_check(context, attention_launch(&plan, stream), "starting attention");
}
