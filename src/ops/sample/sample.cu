// Sampling as a kernel of its own: neighbouring blocks form the cluster of a row.
#include "cuda/launch.cuh"
#include "ops/sample/sample_step.cuh"

// A model's draws have no extras, and so do not pay for them.
template <bool NATIVE, bool EXTRAS>
static __global__ void __launch_bounds__(SAMPLE_THREADS, 3)
    sample_kernel(const __grid_constant__ struct sample_plan plan) {
    extern __shared__ __align__(16) uint8_t shared_bytes[];
    // Through a shuffle, or the compiler asks the hardware for the address again at every use.
    sample_shared &shared = *(sample_shared *)__cvta_shared_to_generic(
        __shfl_sync(ALL_LANES, (uint32_t)__cvta_generic_to_shared(shared_bytes), 0));
    int index = blockIdx.x / plan.cluster_blocks, rank = blockIdx.x % plan.cluster_blocks;
#if __CUDA_ARCH__ >= 900
    if (NATIVE) // sooner than by dividing
        index = __clusterIdx().x, rank = __clusterRelativeBlockRank();
#endif
    cluster<NATIVE> blocks = {shared, plan.cluster_blocks, rank, plan.arrivals + index,
                              plan.outboxes + index * 2 * plan.cluster_blocks};
    float *logits =
        NATIVE || !plan.slices ? (float *)(&shared + 1) : plan.slices + (size_t)blockIdx.x * plan.slice;
    const slice mine = {logits, rank * plan.slice, plan.slice, plan.mark_shift};
    const slice_input input = input_of(plan.job, plan.first_row + index, mine);
    prefetch_row(plan.job, plan.first_row + index, input);
    await_previous_kernel();
    sample_step<EXTRAS>(plan.job, plan.first_row + index, blocks, mine, input);
    blocks.leave();
}

template <bool EXTRAS> static auto kernel_for(const struct sample_plan *plan) {
    return plan->variant == SAMPLE_CLUSTER ? sample_kernel<true, EXTRAS> : sample_kernel<false, EXTRAS>;
}

int sample_launch(const struct sample_plan *plan, void *stream) {
    return launch_kernel(has_extras(&plan->job) ? kernel_for<true>(plan) : kernel_for<false>(plan),
                         &plan->launch, stream, *plan);
}
