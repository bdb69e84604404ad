#include "ops/dequantize/dequantize.h"

#include "base/versioned.h"
#include "cpu/workers.h"
#include "cuda/device.h"
#include "format/types.h"
#include "ops/arguments.h"
#include "tamis/matmul.h"

static void *row_of(const tamis_array *array, int64_t row) {
    return (uint8_t *)array->data + row * array->row_stride;
}

void embed_cpu(const struct embed *step) {
    const struct type_info *type = type_find(step->table.type);
    for (int row = 0; row < step->segments.rows; row++) {
        float *output = step->output + row * step->table.columns;
        type->to_floats(row_of(&step->table, *embed_token(step, row)), output, step->table.columns);
        for (int64_t i = 0; step->scale && i < step->table.columns; i++)
            output[i] *= step->scale;
    }
}

struct dequantizing {
    const struct type_info *type;
    const tamis_array *weights, *output;
};

static void dequantize_row(void *job, int64_t row, int thread) {
    (void)thread;
    const struct dequantizing *all = job;
    all->type->to_floats(row_of(all->weights, row), row_of(all->output, row), all->weights->columns);
}

tamis_status tamis_dequantize(tamis_context *context, const tamis_exec *exec, const tamis_array *weights,
                              const tamis_array *output, const tamis_dequantize_options *options) {
    TRY(context_check(context));
    tamis_dequantize_options known;
    TRY(versioned_read(&context->error, "dequantize options", options, &known, sizeof known));
    tamis_array from, to;
    TRY(weights_read(context, weights, &from));
    TRY(array_read(context, "output", output, &to));
    TRY(array_expect(context, "output", &to, TAMIS_F32, from.rows, from.columns));
    TRY(array_check_data(context, "weights", &from));
    TRY(array_check_data(context, "output", &to));
    void *stream;
    struct carver unused;
    TRY(exec_read(context, exec, 0, &stream, &unused));
    if (from.rows == 0 || from.columns == 0)
        return TAMIS_OK;
    if (ON_GPU(context)) {
        void *previous;
        TRY(gpu_enter(context, &previous));
        const tamis_status status = dequantize_gpu(context, stream, &from, &to);
        gpu_leave(context, previous);
        return status;
    }
    parallel_for(&context->cpu, context->cpu.threads, from.rows, dequantize_row,
                 &(struct dequantizing){type_find(from.type), &from, &to});
    return TAMIS_OK;
}
