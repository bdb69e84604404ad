// Hands a linear step to the skinny kernel or to those for many tokens, or cuts it into launches of the
// matvec: one launch, unless its rows or its tokens exceed what that takes.
#include "ops/matmul/linear_gpu.h"

#include <inttypes.h>

#include "base/sizes.h"
#include "cuda/blas.h"
#include "cuda/device.h"
#include "ops/matmul/gemm/gemm_gpu.h"
#include "ops/matmul/matvec/linear_plan.h"
#include "ops/matmul/skinny/skinny_plan.h"

// Later panels add to what the first has written.
static struct linear column_panel(const struct linear *step, int64_t first, int64_t width) {
    struct linear panel = *step;
    panel.columns = smaller(width, step->columns - first);
    for (int m = 0; m < panel.matrix_count && panel.columns == 0; m++)
        panel.matrices[m].type = TAMIS_F32; // empty rows have no blocks to stage, and sum to 0 as floats
    if (first == 0)
        return panel;
    panel.input = floats_after(step->input, step->input_type, first);
    panel.finish = LINEAR_ADD;
    for (int m = 0; m < panel.matrix_count; m++) {
        panel.matrices[m].data += tamis_row_bytes(panel.matrices[m].type, first);
        panel.matrices[m].bias = NULL;
    }
    return panel;
}

static tamis_status launch_tokens(tamis_context *context, void *stream, struct linear step) {
    for (int64_t done = 0; done < step.tokens; done += MAX_GRID_Y) {
        const struct linear part = linear_tokens(&step, done, MAX_GRID_Y);
        struct linear_plan plan;
        linear_plan(&context->gpu, &part, &plan);
        TRY(gpu_check(context, (plan.staged ? staged_launch : linear_launch)(&plan, stream),
                      "starting a matrix product"));
    }
    return TAMIS_OK;
}

static tamis_status multiply_each_token(tamis_context *context, void *stream, const struct linear *step) {
    if (linear_rows(step) == 0)
        return TAMIS_OK;
    const int64_t width = linear_max_columns(&context->gpu, step);
    if (step->columns > width && (step->norm || step->finish == LINEAR_GATE))
        return FAIL(&context->error, TAMIS_UNSUPPORTED,
                    "a model %" PRId64 " wide is beyond this GPU's limit of %" PRId64 "; use the CPU",
                    step->columns, width);
    int64_t first = 0;
    do {
        TRY(launch_tokens(context, stream, column_panel(step, first, width)));
        first += width;
    } while (first < step->columns);
    return TAMIS_OK;
}

// Panels add up in the output.
bool linear_gpu_takes_types(const tamis_context *context, const struct linear *step) {
    return step->order == SUMS_FASTEST && step->finish == LINEAR_STORE && !step->norm &&
           step->columns <= linear_max_columns(&context->gpu, step);
}

static struct gemm_limits limits_of(const tamis_context *context, size_t scratch_bytes) {
    return (struct gemm_limits){&context->gpu, &context->forced, context->blas.state != BLAS_ABSENT,
                                scratch_bytes};
}

static struct gemm_plan plan_for_shapes(const tamis_context *context, const struct linear *step,
                                        size_t limit) {
    const struct gemm_limits limits = limits_of(context, limit);
    return gemm_plan_for_shapes(&limits, step);
}

size_t linear_gpu_scratch_bytes(const tamis_context *context, const struct linear *step, size_t limit) {
    return plan_for_shapes(context, step, limit).scratch_bytes;
}

tamis_status linear_gpu_prepare(tamis_context *context, const struct linear *step) {
    if (context->blas.state != BLAS_UNTRIED || step->order != SUMS_FASTEST ||
        plan_for_shapes(context, step, SIZE_MAX).variant != LINEAR_BLAS)
        return TAMIS_OK;
    void *previous;
    TRY(gpu_enter(context, &previous));
    blas_open(context);
    gpu_leave(context, previous);
    return TAMIS_OK;
}

tamis_status linear_gpu(tamis_context *context, void *stream, const struct linear *step,
                        const struct linear *next, struct linear_scratch scratch) {
    struct skinny_plan skinny;
    if (step->order == SUMS_DECODING && context->forced.linear == LINEAR_ANY &&
        skinny_plan(&context->gpu, &context->forced, step, next, &skinny))
        return gpu_check(context, skinny_launch(&skinny, stream), "starting a matrix product");
    TRY(linear_gpu_prepare(context, step));
    struct gemm_limits limits = limits_of(context, scratch.bytes);
    limits.has_blas = context->blas.state == BLAS_OPEN; // little scratch may favour it where plenty did not
    const struct gemm_plan plan = gemm_plan(&limits, step, scratch.memory);
    if (plan.variant != LINEAR_MATVEC)
        return gemm_gpu(context, stream, step, &plan);
    if (step->order != SUMS_FASTEST)
        return FAIL(&context->error, TAMIS_TOO_SMALL, "a product's scratch of %zu bytes is too small",
                    scratch.bytes);
    return multiply_each_token(context, stream, step);
}
