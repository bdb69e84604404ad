// The public product with experts: the checks for both back ends, then a product with one stack.
#include "tamis/matmul.h"

#include <inttypes.h>

#include "base/versioned.h"
#include "cuda/device.h"
#include "ops/arguments.h"
#include "ops/experts/experts_cpu.h"
#include "ops/experts/experts_gpu.h"

_Static_assert(TAMIS_MAX_EXPERTS == MAX_EXPERTS && TAMIS_MAX_CHOSEN_EXPERTS == MAX_CHOSEN_EXPERTS,
               "the public limits are the kernels'");

struct operands {
    tamis_array weights, ids, input, output;
    int64_t experts, expert_rows;
};

static tamis_status check_ids(tamis_context *context, const tamis_array *ids) {
    if (ids->type != TAMIS_I32 && ids->type != TAMIS_U32)
        return FAIL(&context->error, TAMIS_UNSUPPORTED, "ids must be I32 or U32, not %s",
                    tamis_type_name(ids->type));
    if (ids->columns > MAX_CHOSEN_EXPERTS)
        return FAIL(&context->error, TAMIS_UNSUPPORTED, "a token can choose at most %d experts, not %" PRId64,
                    MAX_CHOSEN_EXPERTS, ids->columns);
    return TAMIS_OK;
}

// Fills in expert_rows, and finds the rows of an expert's matrix.
static tamis_status measure_stack(tamis_context *context, struct operands *operands, int64_t *rows) {
    const int64_t experts = operands->experts, all_rows = operands->weights.rows;
    if (experts < 1 || experts > MAX_EXPERTS)
        return FAIL(&context->error, experts < 1 ? TAMIS_INVALID_ARGUMENT : TAMIS_UNSUPPORTED,
                    "there must be 1 to %d experts, not %" PRId64, MAX_EXPERTS, experts);
    if (!operands->expert_rows) {
        *rows = operands->expert_rows = all_rows / experts;
        if (all_rows % experts)
            return FAIL(&context->error, TAMIS_INVALID_ARGUMENT,
                        "weights: %" PRId64 " rows do not divide among %" PRId64 " experts", all_rows,
                        experts);
        return TAMIS_OK;
    }
    *rows = operands->output.columns;
    int64_t before_last;
    if (operands->expert_rows < *rows ||
        !checked_multiply(experts - 1, operands->expert_rows, &before_last) || before_last > all_rows - *rows)
        return FAIL(&context->error, TAMIS_INVALID_ARGUMENT,
                    "weights: %" PRId64 " rows do not hold %" PRId64 " experts of %" PRId64
                    " rows that start %" PRId64 " apart",
                    all_rows, experts, *rows, operands->expert_rows);
    return TAMIS_OK;
}

static tamis_status read_operands(tamis_context *context, const tamis_array *weights, int64_t experts,
                                  const tamis_array *ids, const tamis_array *input, const tamis_array *output,
                                  const tamis_matmul_experts_options *options, struct operands *ours) {
    TRY(context_check(context));
    tamis_matmul_experts_options known;
    TRY(versioned_read(&context->error, "matmul_experts options", options, &known, sizeof known));
    TRY(versioned_check_reserved(&context->error, "matmul_experts options", known.reserved));
    ours->experts = experts;
    ours->expert_rows = known.expert_rows;
    TRY(weights_read(context, weights, &ours->weights));
    TRY(array_read(context, "ids", ids, &ours->ids));
    TRY(array_read(context, "input", input, &ours->input));
    TRY(array_read(context, "output", output, &ours->output));
    TRY(check_ids(context, &ours->ids));
    int64_t rows = 0;
    TRY(measure_stack(context, ours, &rows));
    const int64_t tokens = ours->ids.rows, choices = tokens * ours->ids.columns;
    if (ours->input.rows != tokens && ours->input.rows != choices)
        return FAIL(&context->error, TAMIS_INVALID_ARGUMENT,
                    "input must have a row for each of %" PRId64 " tokens or of %" PRId64
                    " choices, not %" PRId64,
                    tokens, choices, ours->input.rows);
    TRY(array_expect(context, "input", &ours->input, TAMIS_F32, ours->input.rows, ours->weights.columns));
    return array_expect(context, "output", &ours->output, TAMIS_F32, choices, rows);
}

static struct expert_product product_of(const struct operands *operands) {
    const tamis_array *weights = &operands->weights;
    return (struct expert_product){
        .step = {.matrices = {{.data = weights->data,
                               .rows = operands->output.columns,
                               .row_stride = weights->row_stride,
                               .type = weights->type,
                               .expert_rows = operands->expert_rows}},
                 .matrix_count = 1,
                 .finish = LINEAR_STORE,
                 .columns = weights->columns,
                 .tokens = operands->ids.rows,
                 .input = operands->input.data,
                 .input_stride = operands->input.row_stride / (int64_t)sizeof(float),
                 .output = operands->output.data,
                 .output_stride = operands->output.row_stride / (int64_t)sizeof(float)},
        .ids = operands->ids.data,
        .ids_stride = operands->ids.row_stride / (int64_t)sizeof(int32_t),
        .experts = (int)operands->experts,
        .chosen = (int)operands->ids.columns,
        .input_for_each_choice = operands->input.rows != operands->ids.rows,
    };
}

static bool has_outputs(const struct expert_product *product) {
    return product->step.tokens > 0 && product->chosen > 0 && product->step.matrices[0].rows > 0;
}

static size_t workspace_bytes(const tamis_context *context, const struct expert_product *product) {
    struct carver measured = {0};
    if (has_outputs(product))
        carve(&measured, 1,
              ON_GPU(context) ? expert_product_gpu_scratch_bytes(context, product)
                              : expert_product_cpu_scratch_bytes(product));
    return workspace_bytes_for(&measured);
}

tamis_status tamis_matmul_experts_workspace(tamis_context *context, const tamis_array *weights,
                                            int64_t experts, const tamis_array *ids, const tamis_array *input,
                                            const tamis_array *output,
                                            const tamis_matmul_experts_options *options, size_t *bytes) {
    struct operands operands;
    TRY(read_operands(context, weights, experts, ids, input, output, options, &operands));
    if (!bytes)
        return FAIL(&context->error, TAMIS_INVALID_ARGUMENT, "tamis_matmul_experts_workspace: bytes is NULL");
    const struct expert_product product = product_of(&operands);
    *bytes = workspace_bytes(context, &product);
    return TAMIS_OK;
}

tamis_status tamis_matmul_experts(tamis_context *context, const tamis_exec *exec, const tamis_array *weights,
                                  int64_t experts, const tamis_array *ids, const tamis_array *input,
                                  const tamis_array *output, const tamis_matmul_experts_options *options) {
    struct operands operands;
    TRY(read_operands(context, weights, experts, ids, input, output, options, &operands));
    TRY(array_check_data(context, "weights", &operands.weights));
    TRY(array_check_data(context, "ids", &operands.ids));
    TRY(array_check_data(context, "input", &operands.input));
    TRY(array_check_data(context, "output", &operands.output));
    const struct expert_product product = product_of(&operands);
    void *stream;
    struct carver workspace;
    TRY(exec_read(context, exec, workspace_bytes(context, &product), &stream, &workspace));
    if (!has_outputs(&product))
        return TAMIS_OK;
    if (ON_GPU(context)) {
        void *previous;
        TRY(gpu_enter(context, &previous));
        const tamis_status status = expert_product_gpu(context, stream, &product, workspace.base);
        gpu_leave(context, previous);
        return status;
    }
    expert_product_cpu(&context->cpu, &product, workspace.base);
    return TAMIS_OK;
}
