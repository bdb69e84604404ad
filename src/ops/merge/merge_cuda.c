// Queues the passes of a merge, which take turns between the runs' arrays and the output.
#include "ops/merge/merge_plan.h"

#include "base/sizes.h"
#include "cuda/device.h"

size_t merge_gpu_scratch_bytes(int64_t keys, int runs) {
    struct carver measured = {0};
    (void)carve(&measured, (keys / MERGE_PASS_TILE(8) + runs) * MERGE_PASS_WAYS, sizeof(int64_t));
    return measured.used;
}

static tamis_status copy(tamis_context *context, void *stream, const void *destination, const void *source,
                         int64_t bytes) {
    return bytes ? gpu_queue_copy(context, stream,
                                  &(struct rows_copy){(void *)destination, source, bytes, 1, bytes, bytes})
                 : TAMIS_OK;
}

static tamis_status merge_groups(tamis_context *context, void *stream, const struct merge_pass *pass) {
    const char *doing = "starting a merge";
    struct launch launch =
        launch_of(&context->gpu, divide_up(MERGE_PASS_WAYS * pass->tile_count, MERGE_CUT_THREADS),
                  MERGE_CUT_THREADS, 0);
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
                             struct merge_pass *pass, int width) {
    for (int run = 0; job->starts[run] < job->starts[job->runs];) {
        pass->group_count = 0, pass->tile_count = 0;
        while (pass->group_count < MERGE_PASS_GROUPS && job->starts[run] < job->starts[job->runs]) {
            struct run_group *group = &pass->groups[pass->group_count++];
            *group = (struct run_group){{job->starts[run]}, .first_tile = pass->tile_count};
            for (int way = 0; way < MERGE_PASS_WAYS; way++) {
                group->starts[way + 1] = skip_runs(job, &run, width);
                group->ways += group->starts[way + 1] > group->starts[way];
            }
            pass->tile_count +=
                divide_up(job->starts[run] - group->starts[0], MERGE_PASS_TILE(job->order.bytes));
        }
        TRY(merge_groups(context, stream, pass));
    }
    return TAMIS_OK;
}

tamis_status merge_gpu(tamis_context *context, void *stream, const struct merge_job *job, void *scratch) {
    const int64_t keys = job->starts[job->runs];
    struct merge_pass pass = {job->order, job->value_bytes, .cuts = scratch};
    int runs = 0, turn = 0;
    for (int run = 0; run < job->runs; run++)
        runs += job->starts[run + 1] > job->starts[run];
    void *const key_arrays[] = {job->keys, job->merged_keys}, *const value_arrays[] = {job->values,
                                                                                       job->merged_values};
    for (int width = 1; width < runs; width *= MERGE_PASS_WAYS, turn ^= 1) {
        pass.keys = key_arrays[turn], pass.merged_keys = key_arrays[!turn];
        pass.values = value_arrays[turn], pass.merged_values = value_arrays[!turn];
        TRY(run_pass(context, stream, job, &pass, width));
    }
    if (turn == 1)
        return TAMIS_OK;
    TRY(copy(context, stream, job->merged_keys, job->keys, keys * job->order.bytes));
    return copy(context, stream, job->merged_values, job->values, keys * job->value_bytes);
}
