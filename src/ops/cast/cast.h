// Converts a matrix between F32, F16 and BF16, and may add a bias on the way. Both devices give the same
// bits, NaNs aside.
#pragma once

#include "base/context.h"
#include "cuda/launch.h"
#include "format/floats.h"
#include "tamis/array.h"

// Its arrays have their row_stride filled in. One that is absent has no data.
struct cast_job {
    tamis_array from, to; // of one shape; they are the same array, or do not overlap
    tamis_array bias;     // one row, or one for each id
    tamis_array ids;      // of 32 bits, one for each row of `to` in turn; one that names no row adds nothing
};

// Rounds to the nearest, ties to even. A NaN stays one, where rounding its payload could carry into the sign.
PORTABLE bf16_element bf16_from_float(float value) {
    const uint32_t bits = float_to_bits(value);
    const bool is_nan = (bits & 0x7fffffff) > 0x7f800000;
    return (bf16_element)((is_nan ? bits | 0x400000 : bits + 0x7fff + (bits >> 16 & 1)) >> 16);
}

PORTABLE uint8_t *array_row(const tamis_array *array, int64_t row) {
    return (uint8_t *)array->data + row * array->row_stride;
}

PORTABLE float float_load(const void *row, tamis_type type, int64_t column) {
    return type == TAMIS_F32   ? ((const float *)row)[column]
           : type == TAMIS_F16 ? f16_to_float(((const f16_element *)row)[column])
                               : bf16_to_float(((const bf16_element *)row)[column]);
}

PORTABLE void float_store(void *row, tamis_type type, int64_t column, float value) {
    if (type == TAMIS_F32)
        ((float *)row)[column] = value;
    else
        ((uint16_t *)row)[column] = type == TAMIS_F16 ? f16_from_float(value) : bf16_from_float(value);
}

// NULL if the row has none.
PORTABLE const uint8_t *cast_bias(const struct cast_job *job, int64_t row) {
    const tamis_array *ids = &job->ids;
    if (!job->bias.data || !ids->data)
        return (const uint8_t *)job->bias.data;
    const uint32_t id = ((const uint32_t *)array_row(ids, row / ids->columns))[row % ids->columns];
    return id < job->bias.rows ? array_row(&job->bias, id) : NULL;
}

// Here `from` may be of any weight type, and have any number of rows.
void cast_row_cpu(const struct cast_job *job, int64_t from_row, int64_t to_row);

// On a GPU it queues the work on a stream of the context's device, which must be current.
tamis_status cast_run(tamis_context *context, void *stream, const struct cast_job *job);
tamis_status cast_gpu(tamis_context *context, void *stream, const struct cast_job *job);

enum { CAST_THREADS = 256, CAST_ITEMS = 8, CAST_TILE_COLUMNS = CAST_THREADS * CAST_ITEMS };

C_LINKAGE int cast_launch(const struct launch *launch, void *stream, const struct cast_job *job);
