// The public product with experts: the checks for both back ends, then a product with one stack.
#include "tamis/matmul.h"

#include <inttypes.h>

#include "base/versioned.h"
#include "cuda/device.h"
#include "ops/arguments.h"
#include "ops/experts/experts_cpu.h"
#include "ops/experts/experts_gpu.h"
#include "ops/matmul/staging.h"

_Static_assert(TAMIS_MAX_EXPERTS == MAX_EXPERTS && TAMIS_MAX_CHOSEN_EXPERTS == MAX_CHOSEN_EXPERTS,
               "the public limits are the kernels'");

struct operands {
    tamis_array weights;
    struct staging staging;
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
    *rows = operands->staging.output.columns;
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
    *ours = (struct operands){.experts = experts, .expert_rows = known.expert_rows};
    struct staging *staging = &ours->staging;
    TRY(weights_read(context, weights, &ours->weights));
    TRY(array_read(context, "ids", ids, &staging->ids));
    TRY(array_read(context, "input", input, &staging->input));
    TRY(array_read(context, "output", output, &staging->output));
    TRY(check_ids(context, &staging->ids));
    int64_t rows = 0;
    TRY(measure_stack(context, ours, &rows));
    const int64_t tokens = staging->tokens = staging->ids.rows, choices = tokens * staging->ids.columns;
    if (staging->input.rows != tokens && staging->input.rows != choices)
        return FAIL(&context->error, TAMIS_INVALID_ARGUMENT,
                    "input must have a row for each of %" PRId64 " tokens or of %" PRId64
                    " choices, not %" PRId64,
                    tokens, choices, staging->input.rows);
    TRY(floats_expect(context, "input", &staging->input, staging->input.rows, ours->weights.columns));
    TRY(floats_expect(context, "output", &staging->output, choices, rows));
    return staging_read_bias(context, known.bias, experts, staging);
}

// For the chunk that starts at a token.
static struct expert_product product_of(const struct operands *operands, int64_t first) {
    const tamis_array *weights = &operands->weights, *ids = &operands->staging.ids;
    struct expert_product product = {
        .step = {.matrices = {{.data = weights->data,
                               .rows = operands->staging.output.columns,
                               .row_stride = weights->row_stride,
                               .type = weights->type,
                               .expert_rows = operands->expert_rows}},
                 .matrix_count = 1,
                 .finish = LINEAR_STORE,
                 .columns = weights->columns},
        .ids = ids->data,
        .ids_stride = ids->row_stride / (int64_t)sizeof(int32_t),
        .experts = (int)operands->experts,
        .chosen = (int)ids->columns,
        .input_for_each_choice = operands->staging.input.rows != ids->rows,
    };
    if (first) // a query's arrays may have no address
        product.ids += first * product.ids_stride;
    staging_bind(&operands->staging, first, &product.step);
    return product;
}

static bool has_outputs(const struct operands *operands) {
    return operands->staging.output.rows > 0 && operands->staging.output.columns > 0;
}

// Returns the kernels' scratch.
static void *lay_out(const tamis_context *context, struct operands *operands, struct carver *carver) {
    staging_plan(context, SIZE_MAX, carver, &operands->staging);
    const struct expert_product product = product_of(operands, 0);
    return carve(carver, 1,
                 ON_GPU(context) ? expert_product_gpu_scratch_bytes(context, &product)
                                 : expert_product_cpu_scratch_bytes(&product));
}

static size_t workspace_bytes(const tamis_context *context, struct operands *operands) {
    struct carver measured = {0};
    if (has_outputs(operands))
        lay_out(context, operands, &measured);
    return workspace_bytes_for(&measured);
}

static tamis_status multiply(tamis_context *context, void *stream, const struct operands *operands,
                             void *scratch) {
    const struct staging *staging = &operands->staging;
    for (int64_t first = 0; first < staging->tokens; first += staging->chunk_tokens) {
        const struct expert_product product = product_of(operands, first);
        TRY(staging_widen(context, stream, staging, first));
        if (ON_GPU(context))
            TRY(expert_product_gpu(context, stream, &product, scratch));
        else
            expert_product_cpu(&context->cpu, &product, scratch);
        TRY(staging_finish(context, stream, staging, first));
    }
    return TAMIS_OK;
}

tamis_status tamis_matmul_experts_workspace(tamis_context *context, const tamis_array *weights,
                                            int64_t experts, const tamis_array *ids, const tamis_array *input,
                                            const tamis_array *output,
                                            const tamis_matmul_experts_options *options, size_t *bytes) {
    struct operands operands;
    TRY(read_operands(context, weights, experts, ids, input, output, options, &operands));
    if (!bytes)
        return FAIL(&context->error, TAMIS_INVALID_ARGUMENT, "tamis_matmul_experts_workspace: bytes is NULL");
    *bytes = workspace_bytes(context, &operands);
    return TAMIS_OK;
}

tamis_status tamis_matmul_experts(tamis_context *context, const tamis_exec *exec, const tamis_array *weights,
                                  int64_t experts, const tamis_array *ids, const tamis_array *input,
                                  const tamis_array *output, const tamis_matmul_experts_options *options) {
    struct operands operands;
    TRY(read_operands(context, weights, experts, ids, input, output, options, &operands));
    TRY(array_check_data(context, "weights", &operands.weights));
    TRY(array_check_data(context, "ids", &operands.staging.ids));
    TRY(staging_check_data(context, &operands.staging));
    void *stream;
    struct carver workspace;
    TRY(exec_read(context, exec, workspace_bytes(context, &operands), &stream, &workspace));
    if (!has_outputs(&operands))
        return TAMIS_OK;
    void *scratch = lay_out(context, &operands, &workspace);
    if (!ON_GPU(context))
        return multiply(context, stream, &operands, scratch);
    void *previous;
    TRY(gpu_enter(context, &previous));
    const tamis_status status = multiply(context, stream, &operands, scratch);
    gpu_leave(context, previous);
    return status;
}
