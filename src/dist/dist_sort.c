// The distributed sort: each rank sorts its part, all agree on exact splitters, one exchange moves every key
// to its final rank, and each merges what it received.
#include "dist/dist_sort.h"

#include <inttypes.h>
#include <stdlib.h>
#include <string.h>

#include "base/clock.h"
#include "base/versioned.h"
#include "cuda/device.h"
#include "dist/splitters.h"
#include "ops/arguments.h"
#include "ops/merge/merge.h"
#include "ops/sort/sort.h"

enum {
    SORT_FLAGS = TAMIS_DIST_DESCENDING | TAMIS_DIST_BALANCED | TAMIS_DIST_INDICES | TAMIS_DIST_SECOND_KEYS |
                 TAMIS_DIST_SECOND_DESCENDING
};

_Static_assert(MOST_SUMMING_RANKS *MOST_SUMMING_RANKS <= SPLITTERS_MIN_SAMPLES, "the totals hold the counts");

struct dist_sort {
    tamis_part part; // with its capacity filled in
    tamis_dist_options options;
    struct sort_job local;
    struct sort_job again; // of what was received, where the merge cannot take it; else zeros
    struct splitters splitters;
    void *pinned, *allocated; // one of them holds the splitters
    // In the workspace. The local sort uses all of it first.
    void *scratch, *received_keys, *received_values, *received_second_keys, *staging, *merge_scratch;
};

static tamis_status read_arrays(const struct rows_reader *reader, struct dist_sort *sort) {
    const tamis_part *part = &sort->part;
    struct sort_job *job = &sort->local;
    tamis_array array;
    TRY(rows_read(reader, "keys", &(tamis_array)TAMIS_ARRAY(part->keys, part->key_type, 1, part->capacity),
                  &array, &job->keys));
    if (part->value_bytes) {
        const tamis_type type = part->value_bytes == 2   ? TAMIS_U16
                                : part->value_bytes == 4 ? TAMIS_U32
                                                         : TAMIS_U64;
        TRY(rows_read(reader, "values", &(tamis_array)TAMIS_ARRAY(part->values, type, 1, part->capacity),
                      &array, &job->values));
    }
    if (sort->options.flags & TAMIS_DIST_SECOND_KEYS) {
        TRY(rows_read(reader, "second_keys",
                      &(tamis_array)TAMIS_ARRAY(part->second_keys, part->second_key_type, 1, part->capacity),
                      &array, &job->second_keys));
        job->second_order = key_order_of(array.type, sort->options.flags & TAMIS_DIST_SECOND_DESCENDING);
    }
    job->rows = 1;
    job->columns = part->count;
    job->order = key_order_of(part->key_type, sort->options.flags & TAMIS_DIST_DESCENDING);
    job->sorted_keys = job->keys;
    job->sorted_values = job->values;
    job->sorted_second_keys = job->second_keys;
    if (!reader->with_data || !part->capacity)
        return TAMIS_OK;
    TRY(rows_check_apart(reader->context, "values", &job->keys, &job->values));
    TRY(rows_check_apart(reader->context, "values", &job->second_keys, &job->values));
    return rows_check_apart(reader->context, "second_keys", &job->keys, &job->second_keys);
}

static tamis_status read_call(const struct rows_reader *reader, const tamis_part *theirs,
                              const tamis_dist_options *options, struct dist_sort *sort) {
    struct error *error = &reader->context->error;
    tamis_part *part = &sort->part;
    TRY(dist_options_read(reader->context, options, SORT_FLAGS, &sort->options));
    if (!theirs || theirs->struct_size < LEAST_PART_BYTES)
        return FAIL(error, TAMIS_INVALID_ARGUMENT, "the part is NULL or too short; start from TAMIS_PART");
    TRY(versioned_read(error, "part", theirs, part, sizeof *part));
    TRY(versioned_check_reserved(error, "part", part->reserved | part->reserved2));
    if (part->count < 0 || (part->capacity && part->capacity < part->count))
        return FAIL(error, TAMIS_INVALID_ARGUMENT,
                    "the part's count, %" PRId64 ", is negative or above its capacity", part->count);
    part->capacity = larger(part->capacity, part->count);
    if (part->value_bytes != 0 && part->value_bytes != 2 && part->value_bytes != 4 && part->value_bytes != 8)
        return FAIL(error, TAMIS_INVALID_ARGUMENT, "value_bytes must be 0, 2, 4 or 8, not %d",
                    part->value_bytes);
    if (!part->value_bytes && (part->values || sort->options.flags & TAMIS_DIST_INDICES))
        return FAIL(error, TAMIS_INVALID_ARGUMENT, "there are values or indices, but value_bytes is 0");
    if (part->value_bytes == 2 && sort->options.flags & TAMIS_DIST_INDICES)
        return FAIL(error, TAMIS_INVALID_ARGUMENT, "indices have 4 or 8 bytes, but value_bytes is 2");
    if (part->second_keys && !(sort->options.flags & TAMIS_DIST_SECOND_KEYS))
        return FAIL(error, TAMIS_INVALID_ARGUMENT,
                    "there are second keys, but TAMIS_DIST_SECOND_KEYS is not set");
    if (part->report && reader->with_data)
        TRY(versioned_write(error, "report", part->report, &(tamis_dist_report)TAMIS_DIST_REPORT,
                            sizeof *part->report));
    return read_arrays(reader, sort);
}

// Runs lie in rank order, so a stable sort of them is their merge. A balanced share is not yet known when the
// workspace is measured, so the job is for all the room, and reads its length from the staging memory.
static struct sort_job sort_of_received(const struct dist_sort *sort, int64_t room) {
    struct sort_job job = sort->local;
    job.columns = room;
    job.bounds.lengths.rows = (struct rows){sort->staging, sizeof(int64_t), sizeof(int64_t)};
    job.leaves_rest = true;
    job.keys.data = sort->received_keys;
    job.values.data = sort->received_values;
    job.second_keys.data = sort->received_second_keys;
    return job;
}

static size_t merge_scratch_bytes(const tamis_context *context, int ranks, const struct dist_sort *sort,
                                  int64_t room) {
    if (sort->again.rows)
        return room ? sort_scratch_bytes(context, &sort->again) : 0;
    return ON_GPU(context) ? merge_gpu_scratch_bytes(room, ranks)
                           : merge_cpu_scratch_bytes(&context->cpu, room, ranks);
}

static void carve_workspace(const tamis_context *context, int ranks, struct dist_sort *sort,
                            struct carver *workspace) {
    const int64_t room = sort->options.flags & TAMIS_DIST_BALANCED ? sort->part.capacity : sort->part.count;
    struct carver sorting = *workspace;
    sort->scratch = carve(&sorting, 1, sort->part.count ? sort_scratch_bytes(context, &sort->local) : 0);
    if (ranks > 1) {
        sort->received_keys = carve(workspace, room, (size_t)sort->local.keys.bytes);
        sort->received_values = carve(workspace, room, (size_t)sort->part.value_bytes);
        sort->received_second_keys = carve(workspace, room, (size_t)sort->local.second_keys.bytes);
        sort->staging =
            carve(workspace, 1,
                  ON_GPU(context) ? splitters_staging_bytes(ranks, probe_words(&sort->local.second_order))
                                  : 2 * (size_t)ranks * sizeof(int64_t));
        if (sort->local.second_keys.bytes || sort->part.value_bytes == 2)
            sort->again = sort_of_received(sort, room);
        sort->merge_scratch = carve(workspace, 1, merge_scratch_bytes(context, ranks, sort, room));
    }
    workspace->used = sorting.used > workspace->used ? sorting.used : workspace->used;
}

static size_t workspace_bytes(const tamis_context *context, int ranks, struct dist_sort *sort) {
    struct carver measured = {0};
    carve_workspace(context, ranks, sort, &measured);
    return workspace_bytes_for(&measured);
}

tamis_status tamis_dist_sort_workspace(tamis_context *context, int32_t ranks, const tamis_part *part,
                                       const tamis_dist_options *options, size_t *bytes) {
    TRY(context_check(context));
    TRY(ranks_check_count(context, ranks));
    struct dist_sort sort = {0};
    TRY(read_call(&(struct rows_reader){context, .with_data = false}, part, options, &sort));
    if (!bytes)
        return FAIL(&context->error, TAMIS_INVALID_ARGUMENT, "the workspace query's result is NULL");
    *bytes = workspace_bytes(context, ranks, &sort);
    return TAMIS_OK;
}

// All that one rank can find wrong by itself.
static tamis_status prepare(struct ranks *ranks, const tamis_exec *exec, const tamis_part *part,
                            const tamis_dist_options *options, struct dist_sort *sort) {
    tamis_context *context = ranks->context;
    TRY(read_call(&(struct rows_reader){context, .with_data = true}, part, options, sort));
    struct carver workspace;
    TRY(exec_read(context, exec, workspace_bytes(context, ranks->transport.ranks, sort), &ranks->call.stream,
                  &workspace));
    carve_workspace(context, ranks->transport.ranks, sort, &workspace);
    const int count = ranks->transport.ranks, words = probe_words(&sort->local.second_order);
    if (!sort->pinned && !(sort->allocated = malloc(splitters_carve(NULL, count, words, &sort->splitters))))
        return FAIL_NO_MEMORY(&context->error);
    (void)splitters_carve(sort->pinned ? sort->pinned : sort->allocated, count, words, &sort->splitters);
    return TAMIS_OK;
}

// Every rank comes to the same conclusion.
static tamis_status set_targets(struct ranks *ranks, struct dist_sort *sort) {
    struct error *error = &ranks->context->error;
    const int count = ranks->transport.ranks;
    const int64_t total = ranks_total(ranks);
    int64_t *targets = sort->splitters.targets;
    if (sort->options.flags & TAMIS_DIST_INDICES && sort->part.value_bytes == 4 &&
        total > (int64_t)UINT32_MAX + 1)
        return FAIL(error, TAMIS_INVALID_ARGUMENT, "indices of 4 bytes cannot count %" PRId64 " keys; use 8",
                    total);
    for (int rank = 0; rank <= count; rank++)
        targets[rank] = sort->options.flags & TAMIS_DIST_BALANCED
                            ? total / count * rank + smaller(rank, total % count)
                            : ranks->firsts[rank];
    for (int rank = 0; rank < count; rank++) {
        const int64_t share = targets[rank + 1] - targets[rank],
                      room = ranks->rooms[rank + 1] - ranks->rooms[rank];
        if (share > room)
            return FAIL(error, TAMIS_TOO_SMALL,
                        "rank %d has room for %" PRId64 " keys, but its balanced share is %" PRId64
                        "; raise its capacity",
                        rank, room, share);
    }
    return TAMIS_OK;
}

static tamis_status sort_own(struct ranks *ranks, const struct dist_sort *sort) {
    const tamis_part *part = &sort->part;
    if (sort->options.flags & TAMIS_DIST_INDICES)
        TRY(local_number(ranks, &(struct numbering){part->values, part->value_bytes, false, part->count,
                                                    (uint64_t)ranks->firsts[ranks->transport.rank]}));
    if (part->count)
        TRY(sort_run(ranks->context, ranks->call.stream, &sort->local, sort->scratch));
    return local_finish(ranks);
}

static void describe_runs(const struct runs *runs, const int64_t *starts, int count, int64_t element_bytes) {
    for (int rank = 0; rank < count; rank++) {
        runs->offsets[rank] = (starts ? starts[rank] : rank) * element_bytes;
        runs->bytes[rank] = (starts ? starts[rank + 1] - starts[rank] : 1) * element_bytes;
    }
}

// Replaces the keys that this rank sends to each rank with those that it gets from each. A few ranks sum the
// whole table of them, which needs no copy to or from a device.
static tamis_status transpose_counts(struct ranks *ranks, const struct dist_sort *sort, int64_t *counts) {
    const int64_t count = ranks->transport.ranks, own = ranks->transport.rank;
    const int64_t bytes = count * (int64_t)sizeof *counts;
    if (count <= MOST_SUMMING_RANKS) {
        uint64_t *table = sort->splitters.totals;
        memset(table, 0, (size_t)(count * bytes));
        memcpy(table + own * count, counts, (size_t)bytes);
        TRY(ranks_sum(ranks, table, count * count));
        for (int rank = 0; rank < count; rank++)
            counts[rank] = (int64_t)table[rank * count + own];
        return TAMIS_OK;
    }
    int64_t *sent = sort->staging, *received = sent + count;
    TRY(local_copy(ranks, sent, counts, bytes));
    describe_runs(&ranks->sends, NULL, (int)count, sizeof *counts);
    describe_runs(&ranks->receives, NULL, (int)count, sizeof *counts);
    TRY(ranks_exchange(ranks, sent, received, &ranks->report.other_bytes));
    TRY(local_copy(ranks, counts, received, bytes));
    return local_finish(ranks);
}

// Tells each rank how many keys it will get from this one, and learns where each one's will start here.
static tamis_status exchange_counts(struct ranks *ranks, const struct dist_sort *sort, int64_t *starts) {
    const int count = ranks->transport.ranks;
    for (int rank = 0; rank < count; rank++)
        starts[rank + 1] = sort->splitters.cuts[rank + 1] - sort->splitters.cuts[rank];
    TRY(transpose_counts(ranks, sort, starts + 1));
    starts[0] = 0;
    bool sane = true;
    for (int rank = 0; rank < count; rank++)
        sane &= starts[rank + 1] >= 0 && checked_add(starts[rank], starts[rank + 1], &starts[rank + 1]);
    const int64_t *share = &sort->splitters.targets[ranks->transport.rank];
    if (!sane || starts[count] != share[1] - share[0])
        return FAIL(&ranks->context->error, TAMIS_TRANSPORT_ERROR, "the transport delivered wrong counts");
    return TAMIS_OK;
}

// Whether the rank neither sends nor gets a key, as where the parts were already in order.
static bool is_settled(const struct ranks *ranks, const struct dist_sort *sort, const int64_t *starts) {
    const int64_t kept = starts[ranks->transport.rank + 1] - starts[ranks->transport.rank];
    return kept == sort->part.count && kept == starts[ranks->transport.ranks];
}

static tamis_status exchange_array(struct ranks *ranks, const struct dist_sort *sort, const int64_t *starts,
                                   const struct rows *array, void *received) {
    if (!array->bytes)
        return TAMIS_OK;
    const int bytes = is_settled(ranks, sort, starts) ? 0 : array->bytes;
    describe_runs(&ranks->sends, sort->splitters.cuts, ranks->transport.ranks, bytes);
    describe_runs(&ranks->receives, starts, ranks->transport.ranks, bytes);
    return ranks_exchange(ranks, array->data, received, &ranks->report.data_bytes);
}

static tamis_status merge_received(struct ranks *ranks, const struct dist_sort *sort, const int64_t *starts) {
    const struct merge_job job = {
        sort->local.order,   sort->part.value_bytes, ranks->transport.ranks, starts,
        sort->received_keys, sort->received_values,  sort->part.keys,        sort->part.values};
    if (starts[job.runs] == 0 || is_settled(ranks, sort, starts))
        return TAMIS_OK;
    if (sort->again.rows) {
        TRY(local_copy(ranks, sort->staging, &starts[job.runs], sizeof *starts));
        TRY(sort_run(ranks->context, ranks->call.stream, &sort->again, sort->merge_scratch));
    } else if (ON_GPU(ranks->context)) {
        TRY(merge_gpu(ranks->context, ranks->call.stream, &job, sort->merge_scratch));
    } else {
        merge_cpu(&ranks->context->cpu, &job, sort->merge_scratch);
    }
    return local_finish(ranks);
}

// The seconds since *since, which becomes now.
static double lap(double *since) {
    const double start = *since;
    *since = clock_seconds();
    return *since - start;
}

static tamis_status run_phases(struct ranks *ranks, const struct dist_sort *sort, double since) {
    tamis_dist_report *report = &ranks->report;
    const int rank = ranks->transport.rank;
    TRY(sort_own(ranks, sort));
    report->sort_seconds = lap(&since);
    if (ranks->transport.ranks == 1)
        return TAMIS_OK;

    const struct sorted_part own = {sort->local.order, sort->local.second_order,
                                    sort->part.keys,   sort->part.second_keys,
                                    sort->part.count,  (uint64_t)ranks->firsts[rank]};
    int64_t *starts = ranks->rooms; // which have been checked, and are needed no more
    TRY(splitters_find(ranks, &own, sort->pinned ? NULL : sort->staging, &sort->splitters));
    TRY(exchange_counts(ranks, sort, starts));
    report->keys_sent = own.count - (starts[rank + 1] - starts[rank]);
    report->split_seconds = lap(&since);

    TRY(exchange_array(ranks, sort, starts, &sort->local.keys, sort->received_keys));
    TRY(exchange_array(ranks, sort, starts, &sort->local.values, sort->received_values));
    TRY(exchange_array(ranks, sort, starts, &sort->local.second_keys, sort->received_second_keys));
    report->exchange_seconds = lap(&since);

    TRY(merge_received(ranks, sort, starts));
    report->merge_seconds = lap(&since);
    return TAMIS_OK;
}

static tamis_status agree_and_sort(struct ranks *ranks, tamis_status status, struct dist_sort *sort,
                                   tamis_part *result) {
    const double start = clock_seconds();

    const struct offer offer = {
        status,
        sort->options.timeout_seconds,
        {{"the operation", SORT_CALL},
         {"the type of keys", sort->part.key_type},
         {"the bytes of a value", sort->part.value_bytes},
         {"the flags", sort->options.flags},
         {"the type of second keys", sort->local.second_keys.bytes ? sort->part.second_key_type : 0}},
        sort->part.count,
        sort->part.capacity};
    TRY(ranks_agree(ranks, &offer));
    TRY(set_targets(ranks, sort));
    ranks_commit(ranks);
    TRY(run_phases(ranks, sort, start));
    const int64_t *share = &sort->splitters.targets[ranks->transport.rank];
    result->count = share[1] - share[0];
    return sort->part.report ? versioned_write(&ranks->context->error, "report", sort->part.report,
                                               &ranks->report, sizeof ranks->report)
                             : TAMIS_OK;
}

size_t dist_sort_pinned_bytes(int ranks) {
    return splitters_carve(NULL, ranks, MOST_PROBE_WORDS, &(struct splitters){0});
}

tamis_status dist_sort(tamis_context *context, const tamis_exec *exec, const tamis_transport *transport,
                       tamis_part *part, const tamis_dist_options *options, void *pinned) {
    struct ranks ranks;
    struct dist_sort sort = {.pinned = pinned};
    tamis_status status = ranks_open(context, transport, &ranks);
    if (status == TAMIS_OK)
        status = agree_and_sort(&ranks, prepare(&ranks, exec, part, options, &sort), &sort, part);
    free(sort.allocated);
    return ranks_close(&ranks, status);
}

tamis_status tamis_dist_sort(tamis_context *context, const tamis_exec *exec, const tamis_transport *transport,
                             tamis_part *part, const tamis_dist_options *options) {
    return dist_sort(context, exec, transport, part, options, NULL);
}
