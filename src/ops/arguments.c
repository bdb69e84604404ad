#include "ops/arguments.h"

#include <inttypes.h>

#include "base/versioned.h"
#include "format/types.h"

static int required_alignment(const tamis_context *context, tamis_type type) {
    const struct type_info *info = type_find(type);
    if (type_is_quantized(info) && !context_on_gpu(context))
        return 2;
    return (int)smaller(info->block_bytes & -info->block_bytes, 16);
}

tamis_status array_read(tamis_context *context, const char *what, const tamis_array *theirs,
                        tamis_array *ours) {
    struct error *error = &context->error;
    if (!theirs)
        return FAIL(error, TAMIS_INVALID_ARGUMENT, "%s is NULL", what);
    TRY(versioned_read(error, what, theirs, ours, sizeof *ours));
    const struct type_info *type = type_find(ours->type);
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
