// DeltaNet for decoding rows as a kernel of its own.
#include "cuda/launch.cuh"
#include "ops/delta_net/delta_net_drafts.cuh"

// Two blocks share a multiprocessor, so that one loads while the other stores.
static __global__ void __launch_bounds__(STEP_THREADS, 2)
    delta_net_kernel(const __grid_constant__ struct delta_net step) {
    __shared__ delta_net_shared shared;
    const struct segment segment = step.segments.list[blockIdx.x];
    delta_net_item(step, segment, blockIdx.y, shared, nullptr, [] { await_previous_kernel(); });
}

int delta_net_decoding_launch(const struct delta_net_plan *plan, void *stream) {
    return launch_kernel(delta_net_kernel, &plan->decoding, stream, plan->step);
}
