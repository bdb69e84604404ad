#include "ops/delta_net/delta_net_gpu.h"

#include "cuda/device.h"
#include "ops/delta_net/delta_net_plan.h"

size_t delta_net_gpu_scratch_bytes(const struct gpu_limits *gpu, const struct delta_net *step) {
    struct delta_net all_prompts = *step;
    all_prompts.segments.decoding_rows = 0;
    struct carver measured = {0};
    (void)delta_net_plan(gpu, &all_prompts, &measured);
    return measured.used;
}

tamis_status delta_net_gpu(tamis_context *context, void *stream, const struct delta_net *step,
                           void *scratch) {
    const char *doing = "starting DeltaNet";
    const struct delta_net_plan plan = delta_net_plan(&context->gpu, step, &(struct carver){.base = scratch});
    if (plan.decoding.blocks_x)
        TRY(gpu_check(context, delta_net_decoding_launch(&plan, stream), doing));
    return plan.prepare.blocks_x ? gpu_check(context, delta_net_prompt_launch(&plan, stream), doing)
                                 : TAMIS_OK;
}
