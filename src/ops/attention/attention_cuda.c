#include "ops/attention/attention_gpu.h"

#include "cuda/device.h"
#include "ops/attention/attention_plan.h"

static const char doing[] = "starting attention";

size_t attention_gpu_scratch_bytes(const struct gpu_limits *gpu, const struct attention *step) {
    struct attention all_decoding = *step;
    all_decoding.segments.decoding_rows = (int32_t)smaller(step->segments.count, MAX_DECODING_ROWS);
    struct carver decoding = {0}, appended = {0};
    const struct append_plan append = append_plan(gpu, &all_decoding, &appended);
    if (step->latent.size)
        (void)wide_plan(gpu, &append, 0, false, &appended);
    else
        (void)attention_plan(gpu, &all_decoding, &decoding);
    return decoding.used > appended.used ? decoding.used : appended.used;
}

// Each launch reuses the scratch after the queries.
static tamis_status queue_wide(tamis_context *context, void *stream, const struct append_plan *append,
                               struct carver scratch) {
    const struct segments *segments = &append->step.segments;
    for (int row = append->first_row; row < segments->rows;) {
        struct carver rest = scratch;
        const struct wide_plan plan =
            wide_plan(&context->gpu, append, row, context->forced.large_attention_blocks, &rest);
        TRY(gpu_check(context, wide_launch(&plan, stream), doing));
        row = plan.rows ? row + plan.rows : segments->rows;
    }
    return TAMIS_OK;
}

tamis_status attention_gpu(tamis_context *context, void *stream, const struct attention *step,
                           void *scratch) {
    if (!step->latent.size && step->segments.decoding_rows > 0) {
        const struct attention_plan plan =
            attention_plan(&context->gpu, step, &(struct carver){.base = scratch});
        TRY(gpu_check(context, attention_launch(&plan, stream), doing));
    }
    if (!step->latent.size && step->segments.rows == step->segments.decoding_rows)
        return TAMIS_OK;
    struct carver carver = {.base = scratch};
    const struct append_plan append = append_plan(&context->gpu, step, &carver);
    TRY(gpu_check(context, append_launch(&append, stream), doing));
    if (attention_is_wide(step))
        return queue_wide(context, stream, &append, carver);
    const struct flash_plan flash =
        flash_plan(&context->gpu, &append, context->forced.large_attention_blocks);
    return gpu_check(context, flash_launch(&flash, stream), doing);
}
