// The checks that every public operation makes on its arrays and its exec.
#pragma once

#include <stdbool.h>
#include <stddef.h>

#include "base/context.h"
#include "base/sizes.h"
#include "tamis/array.h"

// Checks an array's type and shape, and copies it with its row_stride filled in. Its data is not looked at.
tamis_status array_read(tamis_context *context, const char *what, const tamis_array *theirs,
                        tamis_array *ours);

// For an array from array_read: that it has data unless it is empty, and that the data is aligned.
tamis_status array_check_data(tamis_context *context, const char *what, const tamis_array *array);

tamis_status array_expect(tamis_context *context, const char *what, const tamis_array *array, tamis_type type,
                          int64_t rows, int64_t columns);

// What a workspace query answers for parts that a carver has measured: room to align them too.
size_t workspace_bytes_for(const struct carver *measured);

// Checks that the exec has a workspace of that size, and starts a carver on it.
tamis_status exec_read(tamis_context *context, const tamis_exec *theirs, size_t workspace_bytes,
                       void **stream, struct carver *workspace);
