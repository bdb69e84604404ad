#include "ops/dequantize/dequantize.h"

#include <string.h>

#include "base/versioned.h"
#include "cpu/workers.h"
#include "cuda/device.h"
#include "format/types.h"
#include "ops/arguments.h"
#include "ops/cast/cast.h"
#include "tamis/matmul.h"

void embed_cpu(const struct embed *step) {
    const struct type_info *type = type_find(step->table.type);
    for (int row = 0; row < step->segments.rows; row++) {
        float *output = step->output + row * step->table.columns;
        type->to_floats(array_row(&step->table, *embed_token(step, row)), output, step->table.columns);
        for (int64_t i = 0; step->scale && i < step->table.columns; i++)
            output[i] *= step->scale;
    }
}

static void dequantize_row(void *user, int64_t row, int thread) {
    (void)thread;
    const struct dequantize_job *job = user;
    const tamis_array *weights = &job->weights, *output = &job->output;
    const int64_t source = dequantized_row(job, row);
    if (source < 0)
        memset(array_row(output, row), 0, (size_t)tamis_row_bytes(output->type, output->columns));
    else if (output->type == TAMIS_F32)
        type_find(weights->type)
            ->to_floats(array_row(weights, source), (float *)array_row(output, row), output->columns);
    else
        cast_row_cpu(&(struct cast_job){.from = *weights, .to = *output}, source, row);
}

static tamis_status read_job(tamis_context *context, const tamis_array *weights, const tamis_array *ids,
                             const tamis_array *output, struct dequantize_job *job) {
    TRY(weights_read(context, weights, &job->weights));
    TRY(array_read(context, "output", output, &job->output));
    struct row_numbers numbers = {0};
    TRY(rows_read_numbers(&(struct rows_reader){context, true}, "rows", ids, job->output.rows, &numbers));
    job->ids = numbers.rows;
    job->signed_ids = numbers.is_signed;
    TRY(floats_expect(context, "output", &job->output, (ids ? &job->output : &job->weights)->rows,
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
    parallel_for(&context->cpu, context->cpu.threads, job.output.rows, dequantize_row, &job);
    return TAMIS_OK;
}
