// Queues the launches of a selection's plan, a batch of rows at a time.
#include <cuda_runtime_api.h>

#include "cuda/device.h"
#include "ops/topk/select_plan.h"

static tamis_status started(tamis_context *context, int code) {
    return gpu_check(context, code, "starting a top-k");
}

static tamis_status select_by_blocks(tamis_context *context, void *stream, const struct select_plan *plan,
                                     const struct select_job *batch) {
    struct pyramid pyramid = plan->pyramid;
    pyramid.job = *batch;
    pyramid.levels[0] = batch->keys;
    const int block_keys = BESTS_THREADS * BESTS_LOADS * BESTS_WIDTH(batch->order.bytes);
    for (int level = 0; level < pyramid.top; level++) {
        const int64_t blocks = divide_up(level_length(batch->columns, pyramid.shift, level), block_keys);
        struct launch launch = launch_of(&context->gpu, blocks, BESTS_THREADS, 0);
        launch.blocks_y = (unsigned)batch->rows;
        TRY(started(context, group_bests_launch(&launch, stream, &pyramid, level)));
    }
    struct launch launch = plan->launch;
    launch.blocks_x = (unsigned)batch->rows;
    return started(context, block_select_launch(&launch, stream, &pyramid));
}

static tamis_status select_by_lanes(tamis_context *context, void *stream, const struct select_plan *plan,
                                    const struct select_job *batch) {
    struct launch launch = plan->launch;
    launch.blocks_x = (unsigned)divide_up(batch->rows * plan->row_lanes, LANES_THREADS);
    return started(context, lanes_select_launch(&launch, stream, batch, plan->row_lanes));
}

static int launch_teams(void *stream, const struct select_plan *plan, const struct select_job *batch) {
    struct team_select team = plan->team;
    team.job = *batch;
    struct launch launch = plan->launch;
    launch.blocks_y = (unsigned)batch->rows;
    return team_select_launch(&launch, stream, &team);
}

static bool lacks_room(int code) {
    return code == cudaErrorCooperativeLaunchTooLarge || code == cudaErrorInvalidClusterSize ||
           code == cudaErrorLaunchOutOfResources;
}

// Later batches keep the teams that the stream has room for.
static tamis_status select_by_teams(tamis_context *context, void *stream, struct select_plan *plan,
                                    const struct select_job *batch) {
    int code = launch_teams(stream, plan, batch);
    while (lacks_room(code) && select_halve_teams(plan)) {
        (void)cudaGetLastError(); // so that the caller does not find it
        code = launch_teams(stream, plan, batch);
    }
    return started(context, code);
}

bool select_gpu_can_sort(const tamis_context *context, const struct select_job *job) {
    struct select_plan plan;
    select_plan(&context->gpu, &context->forced, job, &(struct carver){0}, &plan);
    return plan.variant != SELECT_RADIX && job->k <= SELECT_MOST_SORTED;
}

size_t select_gpu_scratch_bytes(const tamis_context *context, const struct select_job *job) {
    struct carver measured = {0};
    struct select_plan plan;
    select_plan(&context->gpu, &context->forced, job, &measured, &plan);
    return measured.used;
}

tamis_status select_gpu(tamis_context *context, void *stream, const struct select_job *job, void *scratch) {
    struct carver carver = {.base = scratch};
    struct select_plan plan;
    select_plan(&context->gpu, &context->forced, job, &carver, &plan);
    for (int64_t first = 0; first < job->rows; first += plan.batch_rows) {
        struct select_job batch = *job;
        bounds_skip(&batch.bounds, first);
        rows_skip(&batch.keys, first);
        rows_skip(&batch.input_indices, first);
        rows_skip(&batch.indices, first);
        rows_skip(&batch.values, first);
        batch.rows = smaller(plan.batch_rows, job->rows - first);
        TRY(plan.variant == SELECT_RADIX ? select_by_teams(context, stream, &plan, &batch)
            : plan.row_lanes             ? select_by_lanes(context, stream, &plan, &batch)
                                         : select_by_blocks(context, stream, &plan, &batch));
    }
    return TAMIS_OK;
}
