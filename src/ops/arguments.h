// The checks that every public operation makes on its arrays and its exec.
#pragma once

#include <stdbool.h>
#include <stddef.h>

#include "base/context.h"
#include "base/sizes.h"
#include "ops/rows.h"
#include "tamis/array.h"

// Checks an array's type and shape, and copies it with its row_stride filled in. Its data is not looked at.
tamis_status array_read(tamis_context *context, const char *what, const tamis_array *theirs,
                        tamis_array *ours);

// For an array from array_read: that it has data unless it is empty, and that the data is aligned.
tamis_status array_check_data(tamis_context *context, const char *what, const tamis_array *array);

tamis_status array_expect(tamis_context *context, const char *what, const tamis_array *array, tamis_type type,
                          int64_t rows, int64_t columns);

// The same for an array of F32, F16 or BF16.
tamis_status floats_expect(tamis_context *context, const char *what, const tamis_array *array, int64_t rows,
                           int64_t columns);

// array_read, for an array that must be of a weight type.
tamis_status weights_read(tamis_context *context, const tamis_array *theirs, tamis_array *ours);

// Reads arrays of floats or integers. A workspace query reads them without their data.
struct rows_reader {
    tamis_context *context;
    bool with_data;
};

tamis_status rows_read(const struct rows_reader *reader, const char *what, const tamis_array *theirs,
                       tamis_array *array, struct rows *rows);

// For an array that must have the type and shape of another.
tamis_status rows_read_like(const struct rows_reader *reader, const char *what, const tamis_array *theirs,
                            const tamis_array *like, struct rows *rows);

// That an array of indices, lengths or token ids is of I32, U32, I64 or U64.
tamis_status index_type_check(tamis_context *context, const char *what, tamis_type type);

// For 1 x `count` integers. NULL leaves *numbers as it was.
tamis_status rows_read_numbers(const struct rows_reader *reader, const char *what, const tamis_array *theirs,
                               int64_t count, struct row_numbers *numbers);

// The options that make rows ragged, and the shape of the job that they make of the keys.
struct windows {
    const tamis_array *starts, *lengths;
    int64_t max_length;
};

tamis_status windows_read(const struct rows_reader *reader, struct windows theirs, const tamis_array *keys,
                          struct row_bounds *bounds, int64_t *rows, int64_t *columns);

// For an array of any type that has the shape of the keys, and so their windows.
tamis_status rows_read_windowed(const struct rows_reader *reader, const char *what, const tamis_array *theirs,
                                const tamis_array *keys, const struct row_bounds *bounds, tamis_type *type,
                                struct rows *rows);

// That an output which starts where its input does is that very array.
tamis_status rows_check_in_place(tamis_context *context, const char *what, const struct rows *input,
                                 const struct rows *output);

// Catches the likeliest overlap: an output that starts where the keys do, and is not their sorted form.
tamis_status rows_check_apart(tamis_context *context, const char *what, const struct rows *keys,
                              const struct rows *output);

// That indices are of an index type, wide enough for so many columns.
tamis_status indices_check(tamis_context *context, const tamis_array *indices, int64_t columns);

// What a workspace query answers for parts that a carver has measured: room to align them too.
size_t workspace_bytes_for(const struct carver *measured);

// Checks that the exec has a workspace of that size, and starts a carver on it.
tamis_status exec_read(tamis_context *context, const tamis_exec *theirs, size_t workspace_bytes,
                       void **stream, struct carver *workspace);
