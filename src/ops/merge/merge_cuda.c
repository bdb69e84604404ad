// Queues the passes of a merge, which take turns between the runs' arrays and the output.
#include "ops/merge/merge_plan.h"

#include "base/sizes.h"
#include "cuda/device.h"

enum { PAIRS_AT_ONCE = 256 };

static struct merge_pass carve_tables(struct carver *scratch, int64_t keys, int runs) {
    struct merge_pass pass = {.pairs = carve(scratch, smaller(runs, PAIRS_AT_ONCE), sizeof *pass.pairs)};
    pass.tiles = carve(scratch, keys / MERGE_PASS_TILE + runs, sizeof *pass.tiles);
    return pass;
}

size_t merge_gpu_scratch_bytes(int64_t keys, int runs) {
    struct carver measured = {0};
    (void)carve_tables(&measured, keys, runs);
    return measured.used;
}

static tamis_status copy(tamis_context *context, void *stream, const void *destination, const void *source,
                         int64_t bytes) {
    return bytes ? gpu_queue_copy(context, stream,
                                  &(struct rows_copy){(void *)destination, source, bytes, 1, bytes, bytes})
                 : TAMIS_OK;
}

static tamis_status merge_pairs(tamis_context *context, void *stream, const struct merge_pass *pass,
                                const struct run_pair *pairs) {
    const char *doing = "starting a merge";
    TRY(copy(context, stream, pass->pairs, pairs, pass->pair_count * (int64_t)sizeof *pairs));
    struct launch launch =
        launch_of(&context->gpu, divide_up(2 * pass->tile_count, MERGE_CUT_THREADS), MERGE_CUT_THREADS, 0);
    TRY(gpu_check(context, merge_cut_launch(&launch, stream, pass), doing));
    launch = launch_of(&context->gpu, pass->tile_count, MERGE_PASS_THREADS, 0);
    return gpu_check(context, merge_pass_launch(&launch, stream, pass), doing);
}

// Moves *run past so many runs that are not empty, or to the end, and returns where it starts.
static int64_t skip_runs(const struct merge_job *job, int *run, int count) {
    for (; count > 0 && *run < job->runs; ++*run)
        count -= job->starts[*run + 1] > job->starts[*run];
    return job->starts[*run];
}

// By now each `width` of the job's runs have become one.
static tamis_status run_pass(tamis_context *context, void *stream, const struct merge_job *job,
                             struct merge_pass pass, int width) {
    for (int run = 0; job->starts[run] < job->starts[job->runs];) {
        struct run_pair pairs[PAIRS_AT_ONCE];
        pass.pair_count = 0, pass.tile_count = 0;
        while (pass.pair_count < PAIRS_AT_ONCE && job->starts[run] < job->starts[job->runs]) {
            const int64_t start = job->starts[run], middle = skip_runs(job, &run, width);
            const int64_t end = skip_runs(job, &run, width);
            pairs[pass.pair_count++] = (struct run_pair){start, middle, end, pass.tile_count};
            pass.tile_count += divide_up(end - start, MERGE_PASS_TILE);
        }
        TRY(merge_pairs(context, stream, &pass, pairs));
    }
    return TAMIS_OK;
}

tamis_status merge_gpu(tamis_context *context, void *stream, const struct merge_job *job, void *scratch) {
    const int64_t keys = job->starts[job->runs];
    struct merge_pass pass = carve_tables(&(struct carver){.base = scratch}, keys, job->runs);
    pass.order = job->order;
    pass.value_bytes = job->value_bytes;
    int runs = 0, turn = 0;
    for (int run = 0; run < job->runs; run++)
        runs += job->starts[run + 1] > job->starts[run];
    void *const key_arrays[] = {job->keys, job->merged_keys}, *const value_arrays[] = {job->values,
                                                                                       job->merged_values};
    for (int width = 1; width < runs; width *= 2, turn ^= 1) {
        pass.keys = key_arrays[turn], pass.merged_keys = key_arrays[!turn];
        pass.values = value_arrays[turn], pass.merged_values = value_arrays[!turn];
        TRY(run_pass(context, stream, job, pass, width));
    }
    if (turn == 1)
        return TAMIS_OK;
    TRY(copy(context, stream, job->merged_keys, job->keys, keys * job->order.bytes));
    return copy(context, stream, job->merged_values, job->values, keys * job->value_bytes);
}
