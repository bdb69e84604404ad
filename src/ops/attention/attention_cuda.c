#include "ops/attention/attention_gpu.h"

#include "cuda/device.h"
#include "ops/attention/attention_plan.h"

static const char doing[] = "starting attention";

size_t attention_gpu_scratch_bytes(const struct gpu_limits *gpu, const struct attention *step) {
    struct attention all_decoding = *step;
    all_decoding.segments.decoding_rows = (int32_t)smaller(step->segments.count, MAX_DECODING_ROWS);
    struct carver decoding = {0}, appended = {0};
    (void)append_plan(gpu, &all_decoding, &appended);
    if (step->latent.size)
        (void)latent_plan(gpu, &all_decoding, 0, &decoding);
    else
        (void)attention_plan(gpu, &all_decoding, &decoding);
    return decoding.used > appended.used ? decoding.used : appended.used;
}

static tamis_status queue_decoding_rows(tamis_context *context, void *stream, const struct attention *step,
                                        void *scratch) {
    if (!step->latent.size) {
        const struct attention_plan plan =
            attention_plan(&context->gpu, step, &(struct carver){.base = scratch});
        return gpu_check(context, attention_launch(&plan, stream), doing);
    }
    for (int row = 0; row < step->segments.decoding_rows; row += LATENT_ROWS) {
        const struct latent_plan plan =
            latent_plan(&context->gpu, step, row, &(struct carver){.base = scratch});
        TRY(gpu_check(context, latent_launch(&plan, stream), doing));
    }
    return TAMIS_OK;
}

tamis_status attention_gpu(tamis_context *context, void *stream, const struct attention *step,
                           void *scratch) {
    if (step->segments.decoding_rows > 0)
        TRY(queue_decoding_rows(context, stream, step, scratch));
    if (step->segments.rows == step->segments.decoding_rows)
        return TAMIS_OK;
    struct carver carver = {.base = scratch};
    const struct append_plan append = append_plan(&context->gpu, step, &carver);
    TRY(gpu_check(context, append_launch(&append, stream), doing));
    const struct flash_plan flash = flash_plan(&context->gpu, &context->forced, &append);
    if (attention_is_wide(step) && flash.by_warpgroups)
        return gpu_check(context, wide_warpgroups_launch(&flash, stream), doing);
    if (attention_is_wide(step)) {
        const struct wide_plan wide =
            wide_plan(&context->gpu, &append, context->forced.large_attention_blocks);
        return gpu_check(context, wide_launch(&wide, stream), doing);
    }
    return gpu_check(context, (flash.by_warpgroups ? flash_warpgroups_launch : flash_launch)(&flash, stream),
                     doing);
}
