// The distributed top-k. Each rank selects its own best k and sends them to all, in the order of their
// columns. Side by side in rank order they are still in that order, so an ordinary top-k of them breaks ties
// as one device would.
#include <stdlib.h>

#include "base/versioned.h"
#include "dist/local.h"
#include "ops/arguments.h"
#include "tamis/topk.h"

enum { VALUES = 0, INDICES = 1, KINDS };

struct dist_topk {
    tamis_dist_options options;
    tamis_array keys, indices, values; // the caller's; values has no struct_size if there are none
    int ranks;
    // In the workspace, for values and for indices.
    tamis_array own[KINDS];        // [rows][k]
    void *received[KINDS];         // [ranks][rows][k]
    tamis_array candidates[KINDS]; // [rows][ranks * k], of which the first `lengths` are real
    tamis_array lengths;
    tamis_exec exec;
    int64_t *host_lengths;
};

static tamis_status read_call(const struct rows_reader *reader, const tamis_array *keys,
                              const tamis_array *indices, const tamis_array *values,
                              const tamis_dist_options *options, struct dist_topk *call) {
    tamis_context *context = reader->context;
    struct rows key_rows, index_rows, value_rows = {0};
    TRY(dist_options_read(context, options, TAMIS_TOPK_SMALLEST | TAMIS_TOPK_UNSORTED | TAMIS_TOPK_LAST_TIES,
                          &call->options));
    TRY(rows_read(reader, "keys", keys, &call->keys, &key_rows));
    TRY(rows_read(reader, "indices", indices, &call->indices, &index_rows));
    TRY(array_expect(context, "indices", &call->indices, call->indices.type, call->keys.rows,
                     call->indices.columns));
    if (values) {
        TRY(rows_read(reader, "values", values, &call->values, &value_rows));
        TRY(array_expect(context, "values", &call->values, call->keys.type, call->keys.rows,
                         call->indices.columns));
    }
    if (reader->with_data && call->keys.rows && call->keys.columns && call->indices.columns) {
        TRY(rows_check_apart(context, "indices", &key_rows, &index_rows));
        TRY(rows_check_apart(context, "values", &key_rows, &value_rows));
    }
    int64_t all;
    if (!checked_multiply(call->indices.columns, call->ranks * (int64_t)sizeof(uint64_t), &all) ||
        !checked_multiply(all, call->keys.rows, &all))
        return FAIL(&context->error, TAMIS_INVALID_ARGUMENT, "k is too large for so many rows and ranks");
    return TAMIS_OK;
}

static tamis_topk_options own_options(const struct dist_topk *call) {
    return (tamis_topk_options){sizeof(tamis_topk_options),
                                .flags = call->options.flags | TAMIS_TOPK_UNSORTED};
}

static tamis_topk_options final_options(const struct dist_topk *call) {
    return (tamis_topk_options){sizeof(tamis_topk_options), call->options.flags, &call->lengths,
                                .input_indices = &call->candidates[INDICES]};
}

static const tamis_array *values_of(const struct dist_topk *call) {
    return call->values.struct_size ? &call->values : NULL;
}

static tamis_array carve_array(struct carver *workspace, tamis_type type, int64_t rows, int64_t columns) {
    void *data = carve(workspace, rows, (size_t)tamis_row_bytes(type, columns));
    return (tamis_array)TAMIS_ARRAY(data, type, rows, columns);
}

static tamis_status carve_workspace(tamis_context *context, struct dist_topk *call,
                                    struct carver *workspace) {
    const int64_t rows = call->keys.rows, k = call->indices.columns;
    for (int kind = 0; kind < KINDS; kind++) {
        const tamis_type type = kind == VALUES ? call->keys.type : call->indices.type;
        call->own[kind] = carve_array(workspace, type, rows, k);
        call->received[kind] = carve_array(workspace, type, rows, call->ranks * k).data;
        call->candidates[kind] = carve_array(workspace, type, rows, call->ranks * k);
    }
    call->lengths = carve_array(workspace, TAMIS_I64, 1, rows);
    const tamis_topk_options own = own_options(call), final = final_options(call);
    size_t own_bytes, final_bytes;
    TRY(tamis_topk_workspace(context, &call->keys, &call->own[INDICES], &call->own[VALUES], &own,
                             &own_bytes));
    TRY(tamis_topk_workspace(context, &call->candidates[VALUES], &call->indices, values_of(call), &final,
                             &final_bytes));
    const size_t bytes = own_bytes > final_bytes ? own_bytes : final_bytes;
    call->exec = (tamis_exec)TAMIS_EXEC(NULL, carve(workspace, 1, bytes), bytes);
    return TAMIS_OK;
}

static tamis_status measure(tamis_context *context, struct dist_topk *call, size_t *bytes) {
    struct carver measured = {0};
    TRY(carve_workspace(context, call, &measured));
    *bytes = workspace_bytes_for(&measured);
    return TAMIS_OK;
}

tamis_status tamis_dist_topk_workspace(tamis_context *context, int32_t ranks, const tamis_array *keys,
                                       const tamis_array *indices, const tamis_array *values,
                                       const tamis_dist_options *options, size_t *bytes) {
    TRY(context_check(context));
    TRY(ranks_check_count(context, ranks));
    struct dist_topk call = {.ranks = ranks};
    TRY(read_call(&(struct rows_reader){context, .with_data = false}, keys, indices, values, options, &call));
    if (!bytes)
        return FAIL(&context->error, TAMIS_INVALID_ARGUMENT, "the workspace query's result is NULL");
    return measure(context, &call, bytes);
}

static tamis_status prepare(struct ranks *ranks, const tamis_exec *exec, struct dist_topk *call) {
    tamis_context *context = ranks->context;
    size_t bytes;
    struct carver workspace;
    TRY(measure(context, call, &bytes));
    TRY(exec_read(context, exec, bytes, &ranks->call.stream, &workspace));
    TRY(carve_workspace(context, call, &workspace));
    call->exec.stream = ranks->call.stream;
    call->host_lengths = calloc((size_t)call->keys.rows + 1, sizeof *call->host_lengths);
    return call->host_lengths ? TAMIS_OK : FAIL_NO_MEMORY(&context->error);
}

static int64_t candidates_of(const struct ranks *ranks, const struct dist_topk *call, int rank) {
    return smaller(ranks->firsts[rank + 1] - ranks->firsts[rank], call->indices.columns);
}

static tamis_status gather_candidates(struct ranks *ranks, const struct dist_topk *call, int kind) {
    const int64_t rows = call->keys.rows, k = call->indices.columns;
    const int bytes = (int)tamis_row_bytes(call->own[kind].type, 1);
    for (int rank = 0; rank < call->ranks; rank++) {
        ranks->sends.offsets[rank] = 0;
        ranks->sends.bytes[rank] = ranks->receives.bytes[rank] = rows * k * bytes;
        ranks->receives.offsets[rank] = rank * rows * k * bytes;
    }
    TRY(ranks_exchange(ranks, call->own[kind].data, call->received[kind], &ranks->report.data_bytes));
    struct rows target = {call->candidates[kind].data, call->ranks * k * bytes, bytes};
    for (int rank = 0; rank < call->ranks; rank++) {
        const struct rows source = {(uint8_t *)call->received[kind] + ranks->receives.offsets[rank],
                                    k * bytes, bytes};
        TRY(local_copy_rows(ranks, &target, &source, rows, candidates_of(ranks, call, rank)));
        target.data += candidates_of(ranks, call, rank) * bytes;
    }
    return TAMIS_OK;
}

static tamis_status select_among_all(struct ranks *ranks, const struct dist_topk *call) {
    tamis_context *context = ranks->context;
    const int64_t rows = call->keys.rows;
    const tamis_topk_options own = own_options(call), final = final_options(call);
    TRY(tamis_topk(context, &call->exec, &call->keys, &call->own[INDICES], &call->own[VALUES], &own));
    TRY(local_number(ranks,
                     &(struct numbering){call->own[INDICES].data, (int)tamis_row_bytes(call->indices.type, 1),
                                         true, rows * call->indices.columns,
                                         (uint64_t)ranks->firsts[ranks->transport.rank]}));
    for (int kind = 0; kind < KINDS; kind++)
        TRY(gather_candidates(ranks, call, kind));
    int64_t length = 0;
    for (int rank = 0; rank < call->ranks; rank++)
        length += candidates_of(ranks, call, rank);
    for (int64_t row = 0; row < rows; row++)
        call->host_lengths[row] = length;
    TRY(local_copy(ranks, call->lengths.data, call->host_lengths, rows * (int64_t)sizeof length));
    TRY(tamis_topk(context, &call->exec, &call->candidates[VALUES], &call->indices, values_of(call), &final));
    return local_finish(ranks);
}

static tamis_status agree_and_select(struct ranks *ranks, tamis_status status, const struct dist_topk *call) {
    const struct offer offer = {status,
                                call->options.timeout_seconds,
                                {{"the operation", TOPK_CALL},
                                 {"the type of keys", call->keys.type},
                                 {"the type of indices", call->indices.type},
                                 {"the flags", call->options.flags},
                                 {"the rows", call->keys.rows},
                                 {"k", call->indices.columns}},
                                call->keys.columns,
                                call->keys.columns};
    TRY(ranks_agree(ranks, &offer));
    TRY(indices_check(ranks->context, &call->indices, ranks_total(ranks)));
    if (call->keys.rows == 0 || call->indices.columns == 0)
        return TAMIS_OK;
    ranks_commit(ranks);
    return select_among_all(ranks, call);
}

tamis_status tamis_dist_topk(tamis_context *context, const tamis_exec *exec, const tamis_transport *transport,
                             const tamis_array *keys, const tamis_array *indices, const tamis_array *values,
                             const tamis_dist_options *options) {
    struct ranks ranks;
    tamis_status status = ranks_open(context, transport, &ranks);
    struct dist_topk call = {.ranks = ranks.transport.ranks};
    if (status == TAMIS_OK) {
        status = read_call(&(struct rows_reader){context, .with_data = true}, keys, indices, values, options,
                           &call);
        status = agree_and_select(&ranks, status == TAMIS_OK ? prepare(&ranks, exec, &call) : status, &call);
    }
    free(call.host_lengths);
    return ranks_close(&ranks, status);
}
