// The public top-k: the checks for both back ends, a selection, a sort of what it chose, and any translation.
#include "tamis/topk.h"

#include "base/versioned.h"
#include "cuda/device.h"
#include "ops/arguments.h"
#include "ops/sort/sort.h"
#include "ops/topk/entries.h"
#include "ops/topk/topk.h"

DEFINE_EACH(join_keys, struct joining)
DEFINE_EACH(translate_entry, struct translation)

struct topk_call {
    struct select_job job;
    bool sorted;            // by a sort after the selection
    struct joining joining; // if there are second keys
    struct translation translation;
    struct rows keys, values; // the caller's
};

static tamis_status read_page_table(const struct rows_reader *reader, const tamis_topk_options *options,
                                    int64_t rows, struct page_table *table) {
    tamis_context *context = reader->context;
    if (options->page_size < 0 || (!options->page_table && (options->page_size || options->page_table_rows)))
        return FAIL(&context->error, TAMIS_INVALID_ARGUMENT,
                    "page_size and page_table_rows go with page_table, and page_size is at least 0");
    if (!options->page_table)
        return TAMIS_OK;
    tamis_array pages;
    TRY(rows_read(reader, "page_table", options->page_table, &pages, &table->pages));
    TRY(index_type_check(context, "page_table", pages.type));
    table->is_signed = pages.type == TAMIS_I32 || pages.type == TAMIS_I64;
    table->rows = pages.rows;
    table->columns = pages.columns;
    table->page_size = larger(options->page_size, 1);
    return options->page_table_rows
               ? rows_read_numbers(reader, "page_table_rows", options->page_table_rows, rows, &table->row_of)
               : array_expect(context, "page_table", &pages, pages.type, rows, pages.columns);
}

// The job then selects among joined keys, and leaves the values and the input indices to the translation.
static tamis_status read_second_keys(const struct rows_reader *reader, const tamis_topk_options *options,
                                     const tamis_array *keys, struct topk_call *call) {
    struct select_job *job = &call->job;
    struct joining *joining = &call->joining;
    *joining = (struct joining){job->rows, job->columns, job->bounds, job->order, .keys = job->keys};
    tamis_type type;
    TRY(rows_read_windowed(reader, "second_keys", options->second_keys, keys, &job->bounds, &type,
                           &joining->second_keys));
    joining->second_order = key_order_of(type, options->flags & TAMIS_TOPK_SECOND_DESCENDING);
    const int bytes = job->keys.bytes + joining->second_keys.bytes;
    if (bytes > 8)
        return FAIL(
            &reader->context->error, TAMIS_UNSUPPORTED,
            "in a top-k, a key and a second key have at most 8 bytes together, but %s and %s have %d; "
            "narrow one, or use an argsort",
            tamis_type_name(keys->type), tamis_type_name(type), bytes);
    struct translation *translation = &call->translation;
    translation->windows = job->bounds;
    translation->keys = job->keys;
    translation->input_indices = job->input_indices;
    translation->values = job->values;
    translation->padding = padding_key(&job->order);
    job->order = mapped_order(bytes > 4 ? 8 : 4);
    job->keys = (struct rows){.bytes = job->order.bytes};
    job->input_indices = job->values = (struct rows){0};
    return TAMIS_OK;
}

static tamis_status read_arrays(const struct rows_reader *reader, const tamis_array *keys,
                                const tamis_array *their_indices, const tamis_array *their_values,
                                const tamis_topk_options *options, struct select_job *job) {
    tamis_context *context = reader->context;
    tamis_array indices;
    TRY(rows_read(reader, "indices", their_indices, &indices, &job->indices));
    TRY(windows_read(reader, (struct windows){options->starts, options->lengths, options->max_length}, keys,
                     &job->bounds, &job->rows, &job->columns));
    job->keys.stride = job->bounds.shared ? 0 : job->keys.stride;
    job->k = indices.columns;
    TRY(indices_check(context, &indices, options->input_indices && !options->second_keys ? 0 : job->columns));
    TRY(array_expect(context, "indices", &indices, indices.type, job->rows, job->k));
    if (their_values)
        TRY(rows_read_like(reader, "values", their_values,
                           &(tamis_array)TAMIS_ARRAY(NULL, keys->type, job->rows, job->k), &job->values));
    if (options->input_indices)
        TRY(rows_read_like(reader, "input_indices", options->input_indices,
                           &(tamis_array)TAMIS_ARRAY(NULL, indices.type, keys->rows, keys->columns),
                           &job->input_indices));
    job->input_indices.stride = job->bounds.shared ? 0 : job->input_indices.stride;
    return TAMIS_OK;
}

static tamis_status read_call(const struct rows_reader *reader, const tamis_array *their_keys,
                              const tamis_array *their_indices, const tamis_array *their_values,
                              const tamis_topk_options *their_options, struct topk_call *call) {
    tamis_context *context = reader->context;
    TRY(context_check(context));
    tamis_topk_options options;
    TRY(versioned_read(&context->error, "top-k options", their_options, &options, sizeof options));
    TRY(versioned_check_flags(&context->error, "top-k options", options.flags,
                              TAMIS_TOPK_SMALLEST | TAMIS_TOPK_UNSORTED | TAMIS_TOPK_LAST_TIES |
                                  TAMIS_TOPK_SECOND_DESCENDING));
    *call = (struct topk_call){0};
    struct select_job *job = &call->job;
    tamis_array keys;
    TRY(rows_read(reader, "keys", their_keys, &keys, &job->keys));
    TRY(read_arrays(reader, &keys, their_indices, their_values, &options, job));
    job->order = key_order_of(keys.type, !(options.flags & TAMIS_TOPK_SMALLEST));
    job->last_ties = options.flags & TAMIS_TOPK_LAST_TIES;
    call->keys = job->keys;
    call->values = job->values;

    struct translation *translation = &call->translation;
    *translation = (struct translation){job->rows, job->k, .indices = job->indices};
    TRY(rows_read_numbers(reader, "index_offsets", options.index_offsets, job->rows, &translation->offsets));
    TRY(read_page_table(reader, &options, job->rows, &translation->table));
    if (options.second_keys)
        TRY(read_second_keys(reader, &options, &keys, call));

    call->sorted = !(options.flags & TAMIS_TOPK_UNSORTED) && smaller(job->k, job->columns) > 1;
    if (call->sorted && job->rows && ON_GPU(context) && select_gpu_can_sort(context, job))
        job->sorts = true, call->sorted = false;
    return TAMIS_OK;
}

static bool is_empty(const struct topk_call *call) {
    return call->job.rows == 0 || call->job.k == 0;
}

// In place. A ragged row's length serves here too, since it is cut to the columns.
static struct sort_job sort_of(const struct select_job *job) {
    struct row_bounds bounds = job->bounds;
    bounds.moved = true;
    return (struct sort_job){.rows = job->rows,
                             .columns = smaller(job->k, job->columns),
                             .order = job->order,
                             .bounds = bounds,
                             .keys = job->values,
                             .values = job->indices,
                             .sorted_keys = job->values,
                             .sorted_values = job->indices};
}

// Gives the job values to sort by if the caller wants none, and returns the scratch, which the sort uses
// again.
static void *carve_workspace(const tamis_context *context, struct topk_call *call, struct carver *workspace) {
    struct select_job *job = &call->job;
    if (is_empty(call))
        return NULL;
    if (call->joining.second_keys.bytes)
        job->keys = call->joining.joined =
            windows_carve(workspace, &job->bounds, job->rows, job->columns, job->keys.bytes);
    if (call->sorted && !job->values.bytes)
        job->values = rows_carve(workspace, job->rows, job->k, job->keys.bytes);
    size_t bytes = ON_GPU(context) ? select_gpu_scratch_bytes(context, job)
                                   : select_cpu_scratch_bytes(&context->cpu, job);
    if (call->sorted) {
        const struct sort_job sort = sort_of(job);
        const size_t sort_bytes = sort_scratch_bytes(context, &sort);
        bytes = sort_bytes > bytes ? sort_bytes : bytes;
    }
    return carve(workspace, 1, bytes);
}

static size_t workspace_bytes(const tamis_context *context, struct topk_call call) {
    struct carver measured = {0};
    (void)carve_workspace(context, &call, &measured);
    return workspace_bytes_for(&measured);
}

static tamis_status run(tamis_context *context, void *stream, const struct topk_call *call, void *scratch) {
    TRY(join_keys_each(context, stream, &call->joining));
    if (ON_GPU(context))
        TRY(select_gpu(context, stream, &call->job, scratch));
    else
        select_cpu(&context->cpu, &call->job, scratch);
    const struct sort_job sort = sort_of(&call->job);
    if (call->sorted)
        TRY(sort_run(context, stream, &sort, scratch));
    const struct translation *translation = &call->translation;
    const bool translates =
        translation->keys.bytes || translation->offsets.rows.bytes || translation->table.pages.bytes;
    return translates ? translate_entry_each(context, stream, translation) : TAMIS_OK;
}

tamis_status tamis_topk_workspace(tamis_context *context, const tamis_array *keys, const tamis_array *indices,
                                  const tamis_array *values, const tamis_topk_options *options,
                                  size_t *bytes) {
    struct topk_call call;
    TRY(read_call(&(struct rows_reader){context, .with_data = false}, keys, indices, values, options, &call));
    if (!bytes)
        return FAIL(&context->error, TAMIS_INVALID_ARGUMENT, "the workspace query's result is NULL");
    *bytes = workspace_bytes(context, call);
    return TAMIS_OK;
}

tamis_status tamis_topk(tamis_context *context, const tamis_exec *exec, const tamis_array *keys,
                        const tamis_array *indices, const tamis_array *values,
                        const tamis_topk_options *options) {
    struct topk_call call;
    TRY(read_call(&(struct rows_reader){context, .with_data = true}, keys, indices, values, options, &call));
    void *stream, *previous = NULL;
    struct carver workspace;
    TRY(exec_read(context, exec, workspace_bytes(context, call), &stream, &workspace));
    if (is_empty(&call))
        return TAMIS_OK;
    if (call.job.columns) {
        TRY(rows_check_apart(context, "indices", &call.keys, &call.job.indices));
        TRY(rows_check_apart(context, "values", &call.keys, &call.values));
    }
    void *scratch = carve_workspace(context, &call, &workspace);
    if (ON_GPU(context))
        TRY(gpu_enter(context, &previous));
    const tamis_status status = run(context, stream, &call, scratch);
    if (ON_GPU(context))
        gpu_leave(context, previous);
    return status;
}
