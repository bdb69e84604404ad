#include "ops/arguments.h"

#include <inttypes.h>

#include "base/versioned.h"
#include "format/types.h"

static int required_alignment(const tamis_context *context, tamis_type type) {
    const struct type_info *info = type_find_any(type);
    const int most = info_has_blocks(info) && !context_on_gpu(context) ? 2 : 16;
    return (int)smaller(info->block_bytes & -info->block_bytes, most);
}

tamis_status array_read(tamis_context *context, const char *what, const tamis_array *theirs,
                        tamis_array *ours) {
    struct error *error = &context->error;
    if (!theirs)
        return FAIL(error, TAMIS_INVALID_ARGUMENT, "%s is NULL", what);
    TRY(versioned_read(error, what, theirs, ours, sizeof *ours));
    const struct type_info *type = type_find_any(ours->type);
    if (!type)
        return FAIL(error, TAMIS_UNSUPPORTED, "%s: type %d is not supported", what, ours->type);
    if (ours->rows < 0 || ours->columns < 0)
        return FAIL(error, TAMIS_INVALID_ARGUMENT, "%s: the shape %" PRId64 " x %" PRId64 " is negative",
                    what, ours->rows, ours->columns);
    if (ours->columns % type->block_weights)
        return FAIL(error, TAMIS_INVALID_ARGUMENT,
                    "%s: a %s row holds a multiple of %d weights, not %" PRId64, what, type->name,
                    type->block_weights, ours->columns);

    const int64_t row_bytes = tamis_row_bytes(ours->type, ours->columns);
    if (ours->row_stride == 0)
        ours->row_stride = row_bytes;
    int64_t extent;
    if (row_bytes < 0 || !checked_multiply(ours->rows, ours->row_stride, &extent) ||
        !checked_multiply(ours->rows, ours->columns, &extent))
        return FAIL(error, TAMIS_INVALID_ARGUMENT, "%s: its size does not fit in 64 bits", what);
    const int alignment = required_alignment(context, ours->type);
    if (ours->row_stride < row_bytes || ours->row_stride % alignment)
        return FAIL(error, TAMIS_INVALID_ARGUMENT,
                    "%s: row_stride is %" PRId64 ", but must be a multiple of %d and at least %" PRId64, what,
                    ours->row_stride, alignment, row_bytes);
    return TAMIS_OK;
}

tamis_status array_check_data(tamis_context *context, const char *what, const tamis_array *array) {
    if (!array->data && array->rows && array->columns)
        return FAIL(&context->error, TAMIS_INVALID_ARGUMENT, "%s: data is NULL", what);
    const int alignment = required_alignment(context, array->type);
    if ((uintptr_t)array->data % (uintptr_t)alignment)
        return FAIL(&context->error, TAMIS_INVALID_ARGUMENT, "%s: %s data must be aligned to %d bytes", what,
                    tamis_type_name(array->type), alignment);
    return TAMIS_OK;
}

tamis_status array_expect(tamis_context *context, const char *what, const tamis_array *array, tamis_type type,
                          int64_t rows, int64_t columns) {
    if (array->type != type)
        return FAIL(&context->error, TAMIS_UNSUPPORTED, "%s must be %s, not %s", what, tamis_type_name(type),
                    tamis_type_name(array->type));
    if (array->rows != rows || array->columns != columns)
        return FAIL(&context->error, TAMIS_INVALID_ARGUMENT,
                    "%s must be %" PRId64 " x %" PRId64 ", not %" PRId64 " x %" PRId64, what, rows, columns,
                    array->rows, array->columns);
    return TAMIS_OK;
}

tamis_status floats_expect(tamis_context *context, const char *what, const tamis_array *array, int64_t rows,
                           int64_t columns) {
    if (array->type != TAMIS_F32 && array->type != TAMIS_F16 && array->type != TAMIS_BF16)
        return FAIL(&context->error, TAMIS_UNSUPPORTED, "%s must be F32, F16 or BF16, not %s", what,
                    tamis_type_name(array->type));
    return array_expect(context, what, array, array->type, rows, columns);
}

tamis_status weights_read(tamis_context *context, const tamis_array *theirs, tamis_array *ours) {
    TRY(array_read(context, "weights", theirs, ours));
    if (!type_find(ours->type))
        return FAIL(&context->error, TAMIS_UNSUPPORTED, "weights of type %s are not supported",
                    tamis_type_name(ours->type));
    return TAMIS_OK;
}

tamis_status rows_read(const struct rows_reader *reader, const char *what, const tamis_array *theirs,
                       tamis_array *array, struct rows *rows) {
    TRY(array_read(reader->context, what, theirs, array));
    const struct type_info *type = type_find_any(array->type);
    if (info_has_blocks(type))
        return FAIL(&reader->context->error, TAMIS_UNSUPPORTED, "%s must be floats or integers, not %s", what,
                    type->name);
    if (reader->with_data)
        TRY(array_check_data(reader->context, what, array));
    *rows = (struct rows){reader->with_data ? array->data : NULL, array->row_stride, type->block_bytes};
    return TAMIS_OK;
}

tamis_status rows_read_like(const struct rows_reader *reader, const char *what, const tamis_array *theirs,
                            const tamis_array *like, struct rows *rows) {
    tamis_array array;
    TRY(rows_read(reader, what, theirs, &array, rows));
    return array_expect(reader->context, what, &array, like->type, like->rows, like->columns);
}

tamis_status index_type_check(tamis_context *context, const char *what, tamis_type type) {
    if (type != TAMIS_I32 && type != TAMIS_U32 && type != TAMIS_I64 && type != TAMIS_U64)
        return FAIL(&context->error, TAMIS_UNSUPPORTED, "%s must be I32, U32, I64 or U64, not %s", what,
                    tamis_type_name(type));
    return TAMIS_OK;
}

tamis_status rows_read_numbers(const struct rows_reader *reader, const char *what, const tamis_array *theirs,
                               int64_t count, struct row_numbers *numbers) {
    if (!theirs)
        return TAMIS_OK;
    tamis_array array;
    TRY(rows_read(reader, what, theirs, &array, &numbers->rows));
    TRY(index_type_check(reader->context, what, array.type));
    numbers->rows.stride = numbers->rows.bytes;
    numbers->is_signed = array.type == TAMIS_I32 || array.type == TAMIS_I64;
    return array_expect(reader->context, what, &array, array.type, 1, count);
}

tamis_status windows_read(const struct rows_reader *reader, struct windows theirs, const tamis_array *keys,
                          struct row_bounds *bounds, int64_t *rows, int64_t *columns) {
    struct error *error = &reader->context->error;
    *rows = keys->rows;
    if (theirs.starts && keys->rows == 1) {
        tamis_array starts;
        TRY(array_read(reader->context, "starts", theirs.starts, &starts));
        *rows = starts.columns;
    }
    *bounds = (struct row_bounds){.width = keys->columns, .shared = *rows != keys->rows};
    TRY(rows_read_numbers(reader, "starts", theirs.starts, *rows, &bounds->starts));
    TRY(rows_read_numbers(reader, "lengths", theirs.lengths, *rows, &bounds->lengths));
    if (theirs.max_length < 0 || (theirs.max_length && !theirs.starts))
        return FAIL(error, TAMIS_INVALID_ARGUMENT, "max_length goes with starts, and is at least 0");
    // Otherwise each would be planned for as if it were the whole row.
    if (*rows > 1 && bounds->shared && !theirs.max_length && keys->columns)
        return FAIL(error, TAMIS_INVALID_ARGUMENT,
                    "rows that start in one row of keys need max_length, a bound on their lengths");
    *columns = theirs.max_length ? smaller(theirs.max_length, keys->columns) : keys->columns;
    int64_t bytes;
    if (!checked_multiply(*rows, *columns, &bytes) || (bounds->shared && bytes > INT64_MAX / 32))
        return FAIL(error, TAMIS_INVALID_ARGUMENT, "max_length is too large for so many rows");
    return TAMIS_OK;
}

tamis_status rows_read_windowed(const struct rows_reader *reader, const char *what, const tamis_array *theirs,
                                const tamis_array *keys, const struct row_bounds *bounds, tamis_type *type,
                                struct rows *rows) {
    tamis_array array;
    TRY(rows_read(reader, what, theirs, &array, rows));
    *type = array.type;
    rows->stride = bounds->shared ? 0 : rows->stride;
    return array_expect(reader->context, what, &array, array.type, keys->rows, keys->columns);
}

tamis_status rows_check_in_place(tamis_context *context, const char *what, const struct rows *input,
                                 const struct rows *output) {
    if (input->data && input->data == output->data && input->stride != output->stride)
        return FAIL(&context->error, TAMIS_INVALID_ARGUMENT,
                    "%s has the data of its input, but another row_stride", what);
    return TAMIS_OK;
}

tamis_status rows_check_apart(tamis_context *context, const char *what, const struct rows *keys,
                              const struct rows *output) {
    if (keys->data && keys->data == output->data)
        return FAIL(&context->error, TAMIS_INVALID_ARGUMENT, "%s cannot be written over the keys", what);
    return TAMIS_OK;
}

tamis_status indices_check(tamis_context *context, const tamis_array *indices, int64_t columns) {
    const tamis_type type = indices->type;
    TRY(index_type_check(context, "indices", type));
    // All ones is no column.
    if (columns > (type == TAMIS_I32 ? INT32_MAX + 1LL : type == TAMIS_U32 ? UINT32_MAX : INT64_MAX))
        return FAIL(&context->error, TAMIS_INVALID_ARGUMENT,
                    "%s indices cannot number %" PRId64 " columns; use I64", tamis_type_name(type), columns);
    return TAMIS_OK;
}

size_t workspace_bytes_for(const struct carver *measured) {
    return measured->used == 0 || measured->used == SIZE_MAX ? measured->used
                                                             : measured->used + CARVE_ALIGNMENT - 1;
}

tamis_status exec_read(tamis_context *context, const tamis_exec *theirs, size_t workspace_bytes,
                       void **stream, struct carver *workspace) {
    tamis_exec exec;
    TRY(versioned_read(&context->error, "exec", theirs, &exec, sizeof exec));
    TRY(versioned_check_reserved(&context->error, "exec", exec.reserved));
    const size_t given = exec.workspace ? exec.workspace_bytes : 0;
    if (given < workspace_bytes)
        return FAIL(&context->error, TAMIS_TOO_SMALL, "the workspace has %zu bytes, but this call needs %zu",
                    given, workspace_bytes);
    *stream = exec.stream;
    *workspace = (struct carver){0};
    if (workspace_bytes)
        workspace->base = (uint8_t *)exec.workspace + -(uintptr_t)exec.workspace % CARVE_ALIGNMENT;
    return TAMIS_OK;
}
