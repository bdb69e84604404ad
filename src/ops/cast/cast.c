#include "ops/cast/cast.h"

#include "base/sizes.h"
#include "cpu/workers.h"
#include "cuda/device.h"
#include "format/types.h"

enum {
    PIECE_COLUMNS = 1024,            // a whole number of any type's blocks
    ELEMENTS_FOR_A_THREAD = 1 << 14, // fewer take less time than waking it
};

static void load_piece(const uint8_t *row, tamis_type type, int64_t first, int64_t count, float *floats) {
    type_find(type)->to_floats(row + tamis_row_bytes(type, first), floats, count);
}

// Each loop has one type, so that the compiler can vectorise it.
static void store_piece(uint8_t *row, tamis_type type, int64_t first, int64_t count, const float *floats) {
    for (int64_t i = 0; type == TAMIS_F32 && i < count; i++)
        float_store(row, TAMIS_F32, first + i, floats[i]);
    for (int64_t i = 0; type == TAMIS_F16 && i < count; i++)
        float_store(row, TAMIS_F16, first + i, floats[i]);
    for (int64_t i = 0; type == TAMIS_BF16 && i < count; i++)
        float_store(row, TAMIS_BF16, first + i, floats[i]);
}

void cast_row_cpu(const struct cast_job *job, int64_t from_row, int64_t to_row) {
    const uint8_t *bias = cast_bias(job, to_row);
    for (int64_t first = 0; first < job->to.columns; first += PIECE_COLUMNS) {
        const int64_t count = smaller(PIECE_COLUMNS, job->to.columns - first);
        float values[PIECE_COLUMNS], biases[PIECE_COLUMNS];
        load_piece(array_row(&job->from, from_row), job->from.type, first, count, values);
        if (bias) {
            load_piece(bias, job->bias.type, first, count, biases);
            for (int64_t i = 0; i < count; i++)
                values[i] += biases[i];
        }
        store_piece(array_row(&job->to, to_row), job->to.type, first, count, values);
    }
}

static void cast_task(void *job, int64_t row, int thread) {
    (void)thread;
    cast_row_cpu(job, row, row);
}

tamis_status cast_run(tamis_context *context, void *stream, const struct cast_job *job) {
    const int64_t elements = job->to.rows * job->to.columns;
    if (elements == 0)
        return TAMIS_OK;
    if (ON_GPU(context))
        return cast_gpu(context, stream, job);
    const int threads = (int)smaller(context->cpu.threads, divide_up(elements, ELEMENTS_FOR_A_THREAD));
    parallel_for(&context->cpu, threads, job->to.rows, cast_task, (void *)job);
    return TAMIS_OK;
}
