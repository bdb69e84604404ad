#include "ops/dequantize/dequantize.h"

#include <string.h>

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
    const struct dequantize_job *job;
};

static void dequantize_row(void *user, int64_t row, int thread) {
    (void)thread;
    const struct dequantizing *all = user;
    const struct dequantize_job *job = all->job;
    const int64_t source = dequantized_row(job, row);
    if (source >= 0)
        all->type->to_floats(row_of(&job->weights, source), row_of(&job->output, row), job->weights.columns);
    else
        memset(row_of(&job->output, row), 0, (size_t)job->weights.columns * sizeof(float));
}

static tamis_status read_job(tamis_context *context, const tamis_array *weights, const tamis_array *ids,
                             const tamis_array *output, struct dequantize_job *job) {
    TRY(weights_read(context, weights, &job->weights));
    TRY(array_read(context, "output", output, &job->output));
    struct row_numbers numbers = {0};
    TRY(rows_read_numbers(&(struct rows_reader){context, true}, "rows", ids, job->output.rows, &numbers));
    job->ids = numbers.rows;
    job->signed_ids = numbers.is_signed;
    TRY(array_expect(context, "output", &job->output, TAMIS_F32, (ids ? &job->output : &job->weights)->rows,
                     job->weights.columns));
    TRY(array_check_data(context, "weights", &job->weights));
    return array_check_data(context, "output", &job->output);
}

tamis_status tamis_dequantize(tamis_context *context, const tamis_exec *exec, const tamis_array *weights,
                              const tamis_array *output, const tamis_dequantize_options *options) {
    TRY(context_check(context));
    tamis_dequantize_options known;
    TRY(versioned_read(&context->error, "dequantize options", options, &known, sizeof known));
    TRY(versioned_check_reserved(&context->error, "dequantize options", known.reserved));
    struct dequantize_job job;
    TRY(read_job(context, weights, known.rows, output, &job));
    void *stream;
    struct carver unused;
    TRY(exec_read(context, exec, 0, &stream, &unused));
    if (job.output.rows == 0 || job.output.columns == 0)
        return TAMIS_OK;
    if (ON_GPU(context)) {
        void *previous;
        TRY(gpu_enter(context, &previous));
        const tamis_status status = dequantize_gpu(context, stream, &job);
        gpu_leave(context, previous);
        return status;
    }
    parallel_for(&context->cpu, context->cpu.threads, job.output.rows, dequantize_row,
                 &(struct dequantizing){type_find(job.weights.type), &job});
    return TAMIS_OK;
}
