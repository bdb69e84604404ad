#include "ops/attention/attention_gpu.h"

#include <math.h>

#include "cuda/device.h"
#include "ops/attention/attention_plan.h"

enum { MIN_QUERIES_FOR_LARGE_BLOCKS = 256 }; // for each multiprocessor

static float score_scale(const struct attention *step) {
    return (float)(M_LOG2E / sqrt(step->head_size));
}

static int padded_size(const struct attention *step) {
    return step->head_size <= 64 ? 64 : step->head_size <= 128 ? 128 : 256;
}

static struct attention_plan plan_of(const struct gpu_limits *gpu, const struct attention *step,
                                     struct carver *scratch) {
    struct attention_plan plan = {.step = *step,
                                  .group = step->heads / step->kv_heads,
                                  .padded_size = padded_size(step),
                                  .score_scale = score_scale(step)};
    plan.group_blocks = (int)divide_up(plan.group, BLOCK_HEADS);
    const int blocks = step->kv_heads * plan.group_blocks;
    plan.launch = launch_of(gpu, blocks, ATTENTION_THREADS(plan.padded_size), 0);
    // The grid is fixed in the graph, so it is made for the longest context, and spare blocks leave at once.
    const int64_t splits = smaller(gpu->multiprocessors / blocks, step->capacity / ATTENTION_MIN_SPLIT);
    plan.max_splits = (int)larger(splits, 1);
    plan.launch.blocks_y = (unsigned)plan.max_splits;
    plan.arrivals = carve(scratch, step->heads, sizeof *plan.arrivals);
    plan.parts = carve(scratch, (int64_t)step->heads * plan.max_splits, sizeof *plan.parts);
    return plan;
}

static struct flash_plan flash_plan_of(const struct gpu_limits *gpu, const struct attention *step,
                                       bool force_large, struct carver *scratch) {
    struct flash_plan plan = {.append_launch = launch_of(gpu, step->tokens, APPEND_THREADS, 0),
                              .step = *step,
                              .padded_size = padded_size(step),
                              .score_scale = score_scale(step)};
    const int64_t group_queries = (int64_t)step->tokens * (step->heads / step->kv_heads);
    // Large blocks read less, but only many of them keep the card busy while the longest ones end.
    const bool many =
        group_queries * step->kv_heads >= (int64_t)MIN_QUERIES_FOR_LARGE_BLOCKS * gpu->multiprocessors;
    const int queries = plan.block_queries = plan.padded_size <= 128 && (many || force_large) ? 128 : 64;
    const int keys = FLASH_KEYS(plan.padded_size);
    plan.launch =
        launch_of(gpu, divide_up(group_queries, queries) * step->kv_heads, FLASH_WARPS * WARP_THREADS,
                  (queries + 2 * keys) * plan.padded_size * (int)sizeof(f16_element));
    plan.queries = carve(scratch, (int64_t)step->tokens * step->heads,
                         (size_t)attention_cached_size(step->head_size) * sizeof(f16_element));
    return plan;
}

// The queries come last, so that they never overwrite the counters that one token needs as zeros.
size_t attention_gpu_scratch_bytes(const struct gpu_limits *gpu, const struct attention *step) {
    struct carver measured = {0};
    (void)plan_of(gpu, step, &measured);
    if (step->tokens > 1)
        (void)flash_plan_of(gpu, step, false, &measured);
    return measured.used;
}

tamis_status attention_gpu(tamis_context *context, void *stream, const struct attention *step,
                           void *scratch) {
    struct carver carver = {.base = scratch};
    const struct attention_plan plan = plan_of(&context->gpu, step, &carver);
    const char *doing = "starting attention";
    if (step->tokens == 1)
        return gpu_check(context, attention_launch(&plan, stream), doing);
    const struct flash_plan flash =
        flash_plan_of(&context->gpu, step, context->forced.large_attention_blocks, &carver);
    TRY(gpu_check(context, append_launch(&flash, stream), doing));
    return gpu_check(context, flash_launch(&flash, stream), doing);
}
