// The public sorts: the checks for both back ends, then one job.
#include "tamis/sort.h"

#include <inttypes.h>

#include "base/versioned.h"
#include "cuda/device.h"
#include "ops/arguments.h"
#include "ops/sort/sort.h"

enum sort_kind { SORT_KEYS, SORT_INDICES, SORT_PAIRS };

struct sort_call {
    enum sort_kind kind;
    const tamis_array *keys, *values, *sorted_keys, *sorted_values;
    const tamis_sort_options *options;
};

static tamis_status read_sorted(const struct rows_reader *reader, const char *what, const tamis_array *theirs,
                                tamis_type type, const tamis_array *keys, const struct sort_job *job,
                                struct rows *rows) {
    TRY(rows_read_like(reader, what, theirs, &(tamis_array)TAMIS_ARRAY(NULL, type, keys->rows, keys->columns),
                       rows));
    rows->stride = job->bounds.shared ? 0 : rows->stride;
    return TAMIS_OK;
}

static tamis_status read_values(const struct rows_reader *reader, const struct sort_call *call,
                                const tamis_array *keys, struct sort_job *job) {
    tamis_type type;
    TRY(rows_read_windowed(reader, "values", call->values, keys, &job->bounds, &type, &job->values));
    if (job->values.bytes < 2)
        return FAIL(&reader->context->error, TAMIS_UNSUPPORTED, "values must be of 2, 4 or 8 bytes, not %s",
                    tamis_type_name(type));
    return read_sorted(reader, "sorted_values", call->sorted_values, type, keys, job, &job->sorted_values);
}

static tamis_status read_second_keys(const struct rows_reader *reader, const tamis_sort_options *options,
                                     const tamis_array *keys, struct sort_job *job) {
    tamis_type type;
    TRY(rows_read_windowed(reader, "second_keys", options->second_keys, keys, &job->bounds, &type,
                           &job->second_keys));
    job->second_order = key_order_of(type, options->flags & TAMIS_SORT_SECOND_DESCENDING);
    return options->sorted_second_keys
               ? read_sorted(reader, "sorted_second_keys", options->sorted_second_keys, type, keys, job,
                             &job->sorted_second_keys)
               : TAMIS_OK;
}

static tamis_status read_job(const struct rows_reader *reader, const struct sort_call *call,
                             struct sort_job *job) {
    tamis_context *context = reader->context;
    TRY(context_check(context));
    tamis_sort_options options;
    TRY(versioned_read(&context->error, "sort options", call->options, &options, sizeof options));
    TRY(versioned_check_flags(&context->error, "sort options", options.flags,
                              TAMIS_SORT_DESCENDING | TAMIS_SORT_SECOND_DESCENDING));
    *job = (struct sort_job){0};
    tamis_array keys;
    TRY(rows_read(reader, "keys", call->keys, &keys, &job->keys));
    job->order = key_order_of(keys.type, options.flags & TAMIS_SORT_DESCENDING);
    TRY(windows_read(reader, (struct windows){options.starts, options.lengths, options.max_length}, &keys,
                     &job->bounds, &job->rows, &job->columns));
    job->keys.stride = job->bounds.shared ? 0 : job->keys.stride;
    if (call->sorted_keys || call->kind != SORT_INDICES)
        TRY(read_sorted(reader, "sorted_keys", call->sorted_keys, keys.type, &keys, job, &job->sorted_keys));
    if (call->kind == SORT_PAIRS)
        TRY(read_values(reader, call, &keys, job));
    if (call->kind == SORT_INDICES) {
        tamis_type type;
        TRY(rows_read_windowed(reader, "indices", call->sorted_values, &keys, &job->bounds, &type,
                               &job->sorted_values));
        TRY(indices_check(context, &(tamis_array){.type = type}, job->columns));
    }
    return options.second_keys || options.sorted_second_keys ? read_second_keys(reader, &options, &keys, job)
                                                             : TAMIS_OK;
}

static bool is_empty(const struct sort_job *job) {
    return job->rows == 0 || job->columns == 0;
}

// Rows that overlap would be written by several threads at once.
static tamis_status check_windows_apart(tamis_context *context, const struct sort_job *job) {
    for (int64_t row = 0, end = 0; row < job->rows; row++) {
        const int64_t first = window_first(&job->bounds, row),
                      length = row_length(&job->bounds, row, job->columns);
        if (length && first < end)
            return FAIL(&context->error, TAMIS_INVALID_ARGUMENT,
                        "row %" PRId64 " starts at %" PRId64 ", before an earlier one ends at %" PRId64, row,
                        first, end);
        end = length ? first + length : end;
    }
    return TAMIS_OK;
}

static tamis_status check_overlaps(tamis_context *context, const struct sort_job *job) {
    TRY(rows_check_apart(context, "indices or values", &job->keys, &job->sorted_values));
    TRY(rows_check_apart(context, "sorted_second_keys", &job->keys, &job->sorted_second_keys));
    return job->bounds.shared && !context_on_gpu(context) ? check_windows_apart(context, job) : TAMIS_OK;
}

static size_t workspace_bytes(const tamis_context *context, const struct sort_job *job) {
    struct carver measured = {0};
    if (!is_empty(job))
        carve(&measured, 1, sort_scratch_bytes(context, job));
    return workspace_bytes_for(&measured);
}

static tamis_status measure(tamis_context *context, struct sort_call call, size_t *bytes) {
    struct sort_job job;
    TRY(read_job(&(struct rows_reader){context, .with_data = false}, &call, &job));
    if (!bytes)
        return FAIL(&context->error, TAMIS_INVALID_ARGUMENT, "the workspace query's result is NULL");
    *bytes = workspace_bytes(context, &job);
    return TAMIS_OK;
}

static tamis_status run(tamis_context *context, const tamis_exec *exec, struct sort_call call) {
    struct sort_job job;
    TRY(read_job(&(struct rows_reader){context, .with_data = true}, &call, &job));
    TRY(rows_check_in_place(context, "sorted_keys", &job.keys, &job.sorted_keys));
    TRY(rows_check_in_place(context, "sorted_values", &job.values, &job.sorted_values));
    TRY(rows_check_in_place(context, "sorted_second_keys", &job.second_keys, &job.sorted_second_keys));
    void *stream, *previous = NULL;
    struct carver workspace;
    TRY(exec_read(context, exec, workspace_bytes(context, &job), &stream, &workspace));
    if (is_empty(&job) && !(job.bounds.shared && job.columns)) // keys in which no row starts are still copied
        return TAMIS_OK;
    TRY(check_overlaps(context, &job));
    if (ON_GPU(context))
        TRY(gpu_enter(context, &previous));
    const tamis_status status = sort_run(context, stream, &job, workspace.base);
    if (ON_GPU(context))
        gpu_leave(context, previous);
    return status;
}

tamis_status tamis_sort(tamis_context *context, const tamis_exec *exec, const tamis_array *keys,
                        const tamis_array *sorted_keys, const tamis_sort_options *options) {
    return run(context, exec, (struct sort_call){SORT_KEYS, keys, NULL, sorted_keys, NULL, options});
}

tamis_status tamis_argsort(tamis_context *context, const tamis_exec *exec, const tamis_array *keys,
                           const tamis_array *indices, const tamis_array *sorted_keys,
                           const tamis_sort_options *options) {
    return run(context, exec, (struct sort_call){SORT_INDICES, keys, NULL, sorted_keys, indices, options});
}

tamis_status tamis_sort_pairs(tamis_context *context, const tamis_exec *exec, const tamis_array *keys,
                              const tamis_array *values, const tamis_array *sorted_keys,
                              const tamis_array *sorted_values, const tamis_sort_options *options) {
    return run(context, exec,
               (struct sort_call){SORT_PAIRS, keys, values, sorted_keys, sorted_values, options});
}

tamis_status tamis_sort_workspace(tamis_context *context, const tamis_array *keys,
                                  const tamis_array *sorted_keys, const tamis_sort_options *options,
                                  size_t *bytes) {
    return measure(context, (struct sort_call){SORT_KEYS, keys, NULL, sorted_keys, NULL, options}, bytes);
}

tamis_status tamis_argsort_workspace(tamis_context *context, const tamis_array *keys,
                                     const tamis_array *indices, const tamis_array *sorted_keys,
                                     const tamis_sort_options *options, size_t *bytes) {
    return measure(context, (struct sort_call){SORT_INDICES, keys, NULL, sorted_keys, indices, options},
                   bytes);
}

tamis_status tamis_sort_pairs_workspace(tamis_context *context, const tamis_array *keys,
                                        const tamis_array *values, const tamis_array *sorted_keys,
                                        const tamis_array *sorted_values, const tamis_sort_options *options,
                                        size_t *bytes) {
    return measure(context, (struct sort_call){SORT_PAIRS, keys, values, sorted_keys, sorted_values, options},
                   bytes);
}
