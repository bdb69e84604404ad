// The public matmul: the checks for both back ends, then a linear step with one matrix.
#include "tamis/matmul.h"

#include "base/versioned.h"
#include "cuda/device.h"
#include "ops/arguments.h"
#include "ops/matmul/linear_cpu.h"
#include "ops/matmul/linear_gpu.h"

struct operands {
    tamis_array weights, input, output;
    uint64_t workspace_limit;
};

static tamis_status read_operands(tamis_context *context, const tamis_array *weights,
                                  const tamis_array *input, const tamis_array *output,
                                  const tamis_matmul_options *options, struct operands *ours) {
    TRY(context_check(context));
    tamis_matmul_options known;
    TRY(versioned_read(&context->error, "matmul options", options, &known, sizeof known));
    TRY(versioned_check_reserved(&context->error, "matmul options", known.reserved));
    ours->workspace_limit = known.workspace_limit ? known.workspace_limit : SIZE_MAX;
    TRY(weights_read(context, weights, &ours->weights));
    TRY(array_read(context, "input", input, &ours->input));
    TRY(array_read(context, "output", output, &ours->output));
    TRY(array_expect(context, "input", &ours->input, TAMIS_F32, ours->input.rows, ours->weights.columns));
    return array_expect(context, "output", &ours->output, TAMIS_F32, ours->input.rows, ours->weights.rows);
}

static struct linear step_of(const struct operands *operands) {
    const tamis_array *weights = &operands->weights;
    return (struct linear){
        .matrices = {{.data = weights->data,
                      .rows = weights->rows,
                      .row_stride = weights->row_stride,
                      .type = weights->type}},
        .matrix_count = 1,
        .finish = LINEAR_STORE,
        .columns = weights->columns,
        .tokens = operands->input.rows,
        .input = operands->input.data,
        .input_stride = operands->input.row_stride / (int64_t)sizeof(float),
        .output = operands->output.data,
        .output_stride = operands->output.row_stride / (int64_t)sizeof(float),
    };
}

static bool has_outputs(const struct linear *step) {
    return step->tokens > 0 && step->matrices[0].rows > 0;
}

// Sets up what the step needs, and measures its scratch.
static tamis_status prepare(tamis_context *context, const struct linear *step, uint64_t workspace_limit,
                            struct carver *measured) {
    *measured = (struct carver){0};
    if (!has_outputs(step))
        return TAMIS_OK;
    if (ON_GPU(context)) {
        TRY(linear_gpu_prepare(context, step));
        const size_t limit = workspace_limit > CARVE_ALIGNMENT ? workspace_limit - CARVE_ALIGNMENT : 0;
        carve(measured, 1, linear_gpu_scratch_bytes(context, step, limit));
    } else {
        carve(measured, 1, linear_cpu_scratch_bytes(step));
    }
    return TAMIS_OK;
}

tamis_status tamis_matmul_workspace(tamis_context *context, const tamis_array *weights,
                                    const tamis_array *input, const tamis_array *output,
                                    const tamis_matmul_options *options, size_t *bytes) {
    struct operands operands;
    TRY(read_operands(context, weights, input, output, options, &operands));
    if (!bytes)
        return FAIL(&context->error, TAMIS_INVALID_ARGUMENT, "tamis_matmul_workspace: bytes is NULL");
    const struct linear step = step_of(&operands);
    struct carver measured;
    TRY(prepare(context, &step, operands.workspace_limit, &measured));
    *bytes = workspace_bytes_for(&measured);
    return TAMIS_OK;
}

tamis_status tamis_matmul(tamis_context *context, const tamis_exec *exec, const tamis_array *weights,
                          const tamis_array *input, const tamis_array *output,
                          const tamis_matmul_options *options) {
    struct operands operands;
    TRY(read_operands(context, weights, input, output, options, &operands));
    TRY(array_check_data(context, "weights", &operands.weights));
    TRY(array_check_data(context, "input", &operands.input));
    TRY(array_check_data(context, "output", &operands.output));
    const struct linear step = step_of(&operands);
    void *stream;
    struct carver measured, workspace;
    TRY(prepare(context, &step, operands.workspace_limit, &measured));
    TRY(exec_read(context, exec, workspace_bytes_for(&measured), &stream, &workspace));
    if (!has_outputs(&step))
        return TAMIS_OK;
    if (ON_GPU(context)) {
        void *previous;
        TRY(gpu_enter(context, &previous));
        const tamis_status status =
            linear_gpu(context, stream, &step, NULL, (struct linear_scratch){workspace.base, measured.used});
        gpu_leave(context, previous);
        return status;
    }
    linear_cpu(&context->cpu, &step, workspace.base);
    return TAMIS_OK;
}
