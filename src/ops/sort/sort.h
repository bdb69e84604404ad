// A sort, argsort or sort of pairs as one job, which other operations may also run.
#pragma once

#include <stddef.h>

#include "base/context.h"
#include "format/keys.h"
#include "ops/rows.h"

// An argsort has sorted_values but no values: each key's value is its column.
struct sort_job {
    int64_t rows, columns;
    struct key_order order;
    struct row_bounds bounds;
    struct rows keys, values;
    struct rows sorted_keys, sorted_values; // either may be absent, and each may be its own input
    bool leaves_rest; // what lies outside the windows is not written. Only sort_run takes starts without it
    // Any second keys. Only sort_run takes them.
    struct key_order second_order;
    struct rows second_keys, sorted_second_keys;
};

// For a job with some rows and columns. It depends only on shapes, widths and the order.
size_t sort_scratch_bytes(const tamis_context *context, const struct sort_job *job);

// The scratch is aligned to CARVE_ALIGNMENT and may hold anything. On a GPU the job is queued on the stream,
// and the context's device must be current.
tamis_status sort_run(tamis_context *context, void *stream, const struct sort_job *job, void *scratch);
