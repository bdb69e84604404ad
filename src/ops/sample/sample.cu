// Sampling as a kernel of its own: neighbouring blocks form the team of a row.
#include "cuda/launch.cuh"
#include "ops/sample/sample_step.cuh"

// The bounds leave registers for three blocks of half the most threads.
template <bool CLUSTER>
static __global__ void __launch_bounds__(3 * SAMPLE_MAX_THREADS / 2, 1)
    sample_kernel(const __grid_constant__ struct sample_plan plan) {
    extern __shared__ __align__(16) uint8_t shared_bytes[];
    sample_shared &shared = *(sample_shared *)shared_bytes;
    const int index = blockIdx.x / plan.team, rank = blockIdx.x % plan.team;
    team<CLUSTER> blocks = {shared, plan.team, rank, plan.arrivals + index,
                            plan.mail + index * 2 * plan.team};
    float *logits =
        CLUSTER || !plan.slices ? (float *)(&shared + 1) : plan.slices + (size_t)blockIdx.x * plan.slice;
    const slice mine = {logits, rank * plan.slice, plan.slice, plan.warp_tokens};
    prefetch_slice(plan.job, plan.first_row + index, mine);
    await_previous_kernel();
    sample_step(plan.job, plan.first_row + index, blocks, mine, plan.busy);
    blocks.leave();
}

int sample_launch(const struct sample_plan *plan, void *stream) {
    return launch_kernel(plan->variant == SAMPLE_CLUSTER ? sample_kernel<true> : sample_kernel<false>,
                         &plan->launch, stream, *plan);
}
