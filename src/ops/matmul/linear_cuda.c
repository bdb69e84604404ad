// Cuts a linear step into launches: one, unless its rows or its tokens exceed what a launch takes.
#include "ops/matmul/linear_gpu.h"

#include <inttypes.h>

#include "base/sizes.h"
#include "cuda/device.h"
#include "ops/matmul/linear_plan.h"

// Later panels add to what the first has written.
static struct linear column_panel(const struct linear *step, int64_t first, int64_t width) {
    struct linear panel = *step;
    panel.columns = smaller(width, step->columns - first);
    for (int m = 0; m < panel.matrix_count && panel.columns == 0; m++)
        panel.matrices[m].type = TAMIS_F32; // empty rows have no blocks to stage, and sum to 0 as floats
    if (first == 0)
        return panel;
    panel.input += first;
    panel.finish = LINEAR_ADD;
    for (int m = 0; m < panel.matrix_count; m++) {
        panel.matrices[m].data += tamis_row_bytes(panel.matrices[m].type, first);
        panel.matrices[m].bias = NULL;
    }
    return panel;
}

static tamis_status launch_tokens(tamis_context *context, void *stream, struct linear step,
                                  const struct linear *next) {
    const int64_t tokens = step.tokens;
    for (int64_t done = 0; done < tokens; done += MAX_GRID_Y) {
        if (done) {
            step.input += MAX_GRID_Y * step.input_stride;
            step.output += MAX_GRID_Y * step.output_stride;
        }
        step.tokens = smaller(tokens - done, MAX_GRID_Y);
        struct linear_plan plan;
        linear_plan(&context->gpu, &step, next, &plan);
        TRY(gpu_check(context, linear_launch(&plan, stream), "starting a matrix product"));
    }
    return TAMIS_OK;
}

tamis_status linear_gpu_before(tamis_context *context, void *stream, const struct linear *step,
                               const struct linear *next) {
    int64_t rows = 0;
    for (int m = 0; m < step->matrix_count; m++)
        rows += step->matrices[m].rows;
    if (rows == 0)
        return TAMIS_OK;
    const int64_t width = linear_max_columns(&context->gpu, step);
    if (step->columns > width && (step->norm || step->finish == LINEAR_GATE))
        return FAIL(&context->error, TAMIS_UNSUPPORTED,
                    "a model %" PRId64 " wide is beyond this GPU's limit of %" PRId64 "; use the CPU",
                    step->columns, width);
    int64_t first = 0;
    do {
        TRY(launch_tokens(context, stream, column_panel(step, first, width), next));
        first += width;
    } while (first < step->columns);
    return TAMIS_OK;
}

tamis_status linear_gpu(tamis_context *context, void *stream, const struct linear *step) {
    return linear_gpu_before(context, stream, step, NULL);
}
