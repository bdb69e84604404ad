// The public matmul: the checks for both back ends, then a linear step with one matrix.
#include "tamis/matmul.h"

#include "base/versioned.h"
#include "cuda/device.h"
#include "ops/arguments.h"
#include "ops/matmul/linear_cpu.h"
#include "ops/matmul/linear_gpu.h"
#include "ops/matmul/staging.h"

enum { MAX_GPU_WORKSPACE_BYTES = 1 << 30 };

struct product {
    tamis_array weights;
    struct staging staging;
    bool staged;  // otherwise the kernels take the arrays as they are
    size_t limit; // of what it carves
    struct linear_scratch scratch;
};

static tamis_status read_product(tamis_context *context, const tamis_array *weights, const tamis_array *input,
                                 const tamis_array *output, const tamis_matmul_options *options,
                                 struct product *product) {
    TRY(context_check(context));
    tamis_matmul_options known;
    TRY(versioned_read(&context->error, "matmul options", options, &known, sizeof known));
    TRY(versioned_check_reserved(&context->error, "matmul options", known.reserved));
    *product = (struct product){.limit = MAX_GPU_WORKSPACE_BYTES};
    if (ON_GPU(context) && known.workspace_limit && known.workspace_limit < MAX_GPU_WORKSPACE_BYTES)
        product->limit = known.workspace_limit;
    product->limit = product->limit > CARVE_ALIGNMENT ? product->limit - CARVE_ALIGNMENT : 0;
    struct staging *staging = &product->staging;
    TRY(weights_read(context, weights, &product->weights));
    TRY(array_read(context, "input", input, &staging->input));
    TRY(array_read(context, "output", output, &staging->output));
    staging->tokens = staging->input.rows;
    TRY(floats_expect(context, "input", &staging->input, staging->tokens, product->weights.columns));
    TRY(floats_expect(context, "output", &staging->output, staging->tokens, product->weights.rows));
    return staging_read_bias(context, known.bias, 1, staging);
}

// It has no input and no output yet.
static struct linear bare_step(const struct product *product) {
    const tamis_array *weights = &product->weights;
    return (struct linear){
        .matrices = {{.data = weights->data,
                      .rows = weights->rows,
                      .row_stride = weights->row_stride,
                      .type = weights->type}},
        .matrix_count = 1,
        .finish = LINEAR_STORE,
        .columns = weights->columns,
    };
}

// For the chunk that starts at a token. Unless they are staged, all tokens are one chunk.
static struct linear step_of(const struct product *product, int64_t first) {
    struct linear step = bare_step(product);
    if (product->staged)
        staging_bind(&product->staging, first, &step);
    else
        staging_bypass(&product->staging, &step);
    return step;
}

static bool has_outputs(const struct product *product) {
    return product->staging.tokens > 0 && product->weights.rows > 0;
}

// Sets up what the product needs, and measures its workspace. The kernels get what staging leaves of the
// limit.
static tamis_status prepare(tamis_context *context, struct product *product, size_t *bytes) {
    struct carver measured = {0};
    if (has_outputs(product)) {
        const struct linear bare = bare_step(product);
        product->staged = !ON_GPU(context) || !linear_gpu_takes_types(context, &bare);
        if (product->staged)
            staging_plan(context, product->limit / 2, &measured, &product->staging);
        const struct linear step = step_of(product, 0);
        if (ON_GPU(context)) {
            TRY(linear_gpu_prepare(context, &step));
            const size_t left = product->limit > measured.used ? product->limit - measured.used : 0;
            product->scratch.bytes = linear_gpu_scratch_bytes(context, &step, left);
        } else {
            product->scratch.bytes = linear_cpu_scratch_bytes(&step);
        }
        carve(&measured, 1, product->scratch.bytes);
    }
    *bytes = workspace_bytes_for(&measured);
    return TAMIS_OK;
}

static tamis_status multiply(tamis_context *context, void *stream, const struct product *product) {
    const struct staging *staging = &product->staging;
    if (ON_GPU(context) && !product->staged) {
        const struct linear step = step_of(product, 0);
        return linear_gpu(context, stream, &step, NULL, product->scratch);
    }
    for (int64_t first = 0; first < staging->tokens; first += staging->chunk_tokens) {
        const struct linear step = step_of(product, first);
        TRY(staging_widen(context, stream, staging, first));
        if (ON_GPU(context))
            TRY(linear_gpu(context, stream, &step, NULL, product->scratch));
        else
            linear_cpu(&context->cpu, &step, product->scratch.memory);
        TRY(staging_finish(context, stream, staging, first));
    }
    return TAMIS_OK;
}

tamis_status tamis_matmul_workspace(tamis_context *context, const tamis_array *weights,
                                    const tamis_array *input, const tamis_array *output,
                                    const tamis_matmul_options *options, size_t *bytes) {
    struct product product;
    TRY(read_product(context, weights, input, output, options, &product));
    if (!bytes)
        return FAIL(&context->error, TAMIS_INVALID_ARGUMENT, "tamis_matmul_workspace: bytes is NULL");
    return prepare(context, &product, bytes);
}

tamis_status tamis_matmul(tamis_context *context, const tamis_exec *exec, const tamis_array *weights,
                          const tamis_array *input, const tamis_array *output,
                          const tamis_matmul_options *options) {
    struct product product;
    TRY(read_product(context, weights, input, output, options, &product));
    TRY(array_check_data(context, "weights", &product.weights));
    TRY(staging_check_data(context, &product.staging));
    size_t bytes;
    void *stream;
    struct carver workspace;
    TRY(prepare(context, &product, &bytes));
    TRY(exec_read(context, exec, bytes, &stream, &workspace));
    if (!has_outputs(&product))
        return TAMIS_OK;
    if (product.staged)
        staging_plan(context, product.limit / 2, &workspace, &product.staging);
    product.scratch.memory = carve(&workspace, 1, product.scratch.bytes);
    if (!ON_GPU(context))
        return multiply(context, stream, &product);
    void *previous;
    TRY(gpu_enter(context, &previous));
    const tamis_status status = multiply(context, stream, &product);
    gpu_leave(context, previous);
    return status;
}
