// Sampling as a kernel of its own: neighbouring blocks form the cluster of a row.
#include "cuda/launch.cuh"
#include "ops/sample/sample_step.cuh"

// The bounds leave registers for three blocks of half the most threads. A model's draws have no extras, and
// so do not pay for them.
template <bool NATIVE, bool EXTRAS>
static __global__ void __launch_bounds__(3 * SAMPLE_MAX_THREADS / 2, 1)
    sample_kernel(const __grid_constant__ struct sample_plan plan) {
    extern __shared__ __align__(16) uint8_t shared_bytes[];
    sample_shared &shared = *(sample_shared *)shared_bytes;
    const int index = blockIdx.x / plan.cluster_blocks, rank = blockIdx.x % plan.cluster_blocks;
    cluster<NATIVE> blocks = {shared, plan.cluster_blocks, rank, plan.arrivals + index,
                              plan.outboxes + index * 2 * plan.cluster_blocks};
    float *logits =
        NATIVE || !plan.slices ? (float *)(&shared + 1) : plan.slices + (size_t)blockIdx.x * plan.slice;
    const slice mine = {logits, rank * plan.slice, plan.slice, plan.warp_tokens};
    prefetch_slice(plan.job, plan.first_row + index, mine);
    await_previous_kernel();
    sample_step<EXTRAS>(plan.job, plan.first_row + index, blocks, mine, plan.busy);
    blocks.leave();
}

template <bool EXTRAS> static auto kernel_for(const struct sample_plan *plan) {
    return plan->variant == SAMPLE_CLUSTER ? sample_kernel<true, EXTRAS> : sample_kernel<false, EXTRAS>;
}

int sample_launch(const struct sample_plan *plan, void *stream) {
    return launch_kernel(has_extras(&plan->job) ? kernel_for<true>(plan) : kernel_for<false>(plan),
                         &plan->launch, stream, *plan);
}
