#include "ops/attention/attention_gpu.h"

#include <cudaTypedefs.h>

#include "cuda/device.h"
#include "ops/attention/attention_plan.h"

static const char doing[] = "starting attention";

// Long heads leave large parts, so a launch takes only so many decoding rows, and the next reuses its
// scratch.
static int rows_in_a_launch(const struct attention *step) {
    return step->head_size > 256 ? 64 : step->head_size > 128 ? 128 : MAX_DECODING_ROWS;
}

// For as many decoding rows as a launch takes, from `first_row` on.
static struct attention_plan plan_of_run(const struct gpu_limits *gpu, const struct attention *step,
                                         int first_row, struct carver *scratch) {
    struct attention run = *step;
    run.segments.count = run.segments.rows = run.segments.decoding_rows =
        (int32_t)smaller(step->segments.decoding_rows - first_row, rows_in_a_launch(step));
    if (first_row > 0) { // a step that is only measured has no arrays
        run.segments.list += first_row;
        run.qkv += first_row * attention_input_floats(step);
        run.output += (int64_t)first_row * step->heads * step->head_size;
    }
    return attention_plan(gpu, &run, scratch);
}

size_t attention_gpu_scratch_bytes(const struct gpu_limits *gpu, const struct attention *step) {
    struct attention all_decoding = *step;
    all_decoding.segments.decoding_rows = (int32_t)smaller(step->segments.count, MAX_DECODING_ROWS);
    struct carver decoding = {0}, appended = {0};
    (void)append_plan(gpu, &all_decoding, &appended);
    if (step->latent.size)
        (void)latent_plan(gpu, &all_decoding, 0, &decoding);
    else
        (void)plan_of_run(gpu, &all_decoding, 0, &decoding);
    return decoding.used > appended.used ? decoding.used : appended.used;
}

static tamis_status queue_decoding_rows(tamis_context *context, void *stream, const struct attention *step,
                                        void *scratch) {
    if (!step->latent.size) {
        for (int row = 0; row < step->segments.decoding_rows; row += rows_in_a_launch(step)) {
            const struct attention_plan plan =
                plan_of_run(&context->gpu, step, row, &(struct carver){.base = scratch});
            TRY(gpu_check(context, attention_launch(&plan, stream), doing));
        }
        return TAMIS_OK;
    }
    for (int row = 0; row < step->segments.decoding_rows; row += LATENT_ROWS) {
        const struct latent_plan plan =
            latent_plan(&context->gpu, step, row, &(struct carver){.base = scratch});
        TRY(gpu_check(context, latent_launch(&plan, stream), doing));
    }
    return TAMIS_OK;
}

// Pages lie anywhere, so this describes a box of heads at every 16-byte word of the address space: its last
// two coordinates are an address, counted from real memory and modulo 2^64. A copy that starts outside its
// rows has zeros at one end.
static tamis_status describe_heads(tamis_context *context, struct flash_plan *plan) {
    const PFN_cuTensorMapEncodeTiled_v12000 encode =
        (PFN_cuTensorMapEncodeTiled_v12000)context->driver.encode_map;
    const cuuint64_t word = 16, span = 1ULL << FLASH_TMA_SPAN_BITS;
    const cuuint64_t size = (cuuint64_t)attention_cached_size(plan->step.head_size);
    const cuuint64_t sizes[] = {size, FLASH_TMA_ROWS, span / word, 1ULL << (64 - FLASH_TMA_SPAN_BITS)},
                     strides[] = {size * sizeof(f16_element), word, span};
    const cuuint32_t box[] = {FLASH_TMA_ELEMENTS, FLASH_TMA_ROWS, 1, 1}, steps[] = {1, 1, 1, 1};
    if (!encode || encode((CUtensorMap *)&plan->heads_map, CU_TENSOR_MAP_DATA_TYPE_FLOAT16, COUNT_OF(sizes),
                          (void *)plan->map_origin, sizes, strides, box, steps, CU_TENSOR_MAP_INTERLEAVE_NONE,
                          CU_TENSOR_MAP_SWIZZLE_128B, CU_TENSOR_MAP_L2_PROMOTION_L2_128B,
                          CU_TENSOR_MAP_FLOAT_OOB_FILL_NONE) != CUDA_SUCCESS)
        return FAIL(&context->error, TAMIS_DEVICE_ERROR,
                    "the CUDA driver cannot describe the cache to the copy engine; update the driver");
    return TAMIS_OK;
}

tamis_status attention_gpu_appended(tamis_context *context, void *stream, const struct append_plan *append) {
    struct flash_plan flash = flash_plan(&context->gpu, &context->forced, append);
    if (flash.by_warpgroups) {
        TRY(describe_heads(context, &flash));
        return gpu_check(context, flash_warpgroups_launch(&flash, stream), doing);
    }
    if (attention_is_wide(&append->step)) {
        const struct wide_plan wide =
            wide_plan(&context->gpu, append, context->forced.large_attention_blocks);
        return gpu_check(context, wide_launch(&wide, stream), doing);
    }
    return gpu_check(context, flash_launch(&flash, stream), doing);
}

tamis_status attention_gpu(tamis_context *context, void *stream, const struct attention *step,
                           void *scratch) {
    if (step->segments.decoding_rows > 0)
        TRY(queue_decoding_rows(context, stream, step, scratch));
    if (step->segments.rows == step->segments.decoding_rows)
        return TAMIS_OK;
    const struct append_plan append = append_plan(&context->gpu, step, &(struct carver){.base = scratch});
    TRY(gpu_check(context, append_launch(&append, stream), doing));
    return attention_gpu_appended(context, stream, &append);
}
