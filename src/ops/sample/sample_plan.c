#include "ops/sample/sample_plan.h"

enum {
    // Three blocks with such slices share a multiprocessor of an H100, so one's loads overlap another's sums.
    BUSY_SLICE = 16384,
    SLICE_GRAIN = SAMPLE_WARPS * SWEPT_LINES * LINE_TOKENS,
    // A block with less would spend its time waiting for the others.
    MIN_SLICE = 2048,
    SMALL_CLUSTER = 5, // that tests force on rows of any length
    MAX_LAUNCH_ROWS = 1 << 24,
    // Enough to keep a large card busy, in a workspace of at most 128 MiB.
    MAX_SPILLED_TOKENS = 8 * TAMIS_MAX_VOCABULARY,
};

_Static_assert(sizeof(struct sample_shared) <= 11264, "or only two busy blocks would fit");
_Static_assert(sizeof(struct sample_shared) % 16 == 0, "the slice is read in 16-byte words");

// The cluster that fills the card, within the least that holds a row and the most that can work together.
static int size_cluster(const struct gpu_limits *gpu, const struct sample_job *job, int64_t least, int most,
                        bool small_launches) {
    const int64_t filling = smaller(gpu->multiprocessors / job->rows, job->vocabulary / MIN_SLICE);
    return (int)smaller(larger(small_launches ? SMALL_CLUSTER : filling, least), most);
}

void sample_plan(const struct gpu_limits *gpu, const struct forced_variants *forced,
                 const struct sample_job *job, struct carver *scratch, struct sample_plan *plan) {
    const int largest_slice = (gpu->shared_bytes - (int)sizeof(struct sample_shared)) / (int)sizeof(float) /
                              SLICE_GRAIN * SLICE_GRAIN;
    const int64_t holding = divide_up(job->vocabulary, largest_slice);
    const int most_together = (int)smaller(gpu->multiprocessors, MAX_CLUSTER),
              most_clustered = (int)smaller(gpu->cluster, MAX_CLUSTER);
    *plan = (struct sample_plan){.job = *job, .launch_rows = smaller(job->rows, MAX_LAUNCH_ROWS)};
    if (forced->sample <= SAMPLE_CLUSTER && holding <= most_clustered) {
        plan->variant = SAMPLE_CLUSTER;
        plan->cluster_blocks = size_cluster(gpu, job, larger(holding, divide_up(job->vocabulary, BUSY_SLICE)),
                                            most_clustered, forced->small_launches);
    } else {
        plan->variant = forced->sample <= SAMPLE_COOPERATIVE && holding <= most_together ? SAMPLE_COOPERATIVE
                                                                                         : SAMPLE_SPILLED;
        plan->cluster_blocks = size_cluster(gpu, job, holding, most_together, forced->small_launches);
    }
    plan->slice = (int)round_up(divide_up(job->vocabulary, plan->cluster_blocks), SLICE_GRAIN);
    if (!forced->small_launches)
        plan->cluster_blocks = (int)divide_up(job->vocabulary, plan->slice);
    while (32 * SAMPLE_WARPS * LINE_TOKENS << plan->mark_shift < plan->slice)
        plan->mark_shift++;

    const bool spilled = plan->variant == SAMPLE_SPILLED,
               emulated = plan->variant != SAMPLE_CLUSTER && plan->cluster_blocks > 1;
    if (spilled)
        plan->launch_rows =
            smaller(plan->launch_rows, MAX_SPILLED_TOKENS / ((int64_t)plan->cluster_blocks * plan->slice));
    if (emulated) {
        plan->launch_rows = smaller(plan->launch_rows, gpu->multiprocessors / plan->cluster_blocks);
        plan->arrivals = carve(scratch, plan->launch_rows, sizeof *plan->arrivals);
        plan->outboxes = carve(scratch, plan->launch_rows * 2 * plan->cluster_blocks, sizeof *plan->outboxes);
    }
    if (spilled)
        plan->slices = carve(scratch, plan->launch_rows * plan->cluster_blocks * plan->slice, sizeof(float));

    plan->launch =
        launch_of(gpu, 0, SAMPLE_THREADS,
                  (int)sizeof(struct sample_shared) + (spilled ? 0 : plan->slice * (int)sizeof(float)));
    plan->launch.cluster = plan->variant == SAMPLE_CLUSTER ? plan->cluster_blocks : 0;
    plan->launch.cooperative = emulated;
}
