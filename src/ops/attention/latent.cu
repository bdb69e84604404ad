// Latent attention for decoding rows as two kernels of its own.
#include "cuda/launch.cuh"
#include "ops/attention/latent_step.cuh"

static __global__ void __launch_bounds__(STEP_THREADS, 1)
    latent_kernel(const __grid_constant__ struct latent_plan plan) {
    extern __shared__ __align__(128) uint8_t shared[];
    latent_step(plan, plan.step.segments.list, blockIdx.x, *(latent_shared *)shared,
                [] { await_previous_kernel(); });
}

static __global__ void __launch_bounds__(STEP_THREADS)
    latent_merge_kernel(const __grid_constant__ struct latent_plan plan) {
    await_previous_kernel();
    latent_merge_step(plan, plan.step.segments.list);
}

int latent_launch(const struct latent_plan *plan, void *stream) {
    const int code = launch_kernel(latent_kernel, &plan->launch, stream, *plan);
    return code ? code : launch_kernel(latent_merge_kernel, &plan->merge_launch, stream, *plan);
}
