// Latent attention for decoding rows as two kernels of its own.
#include "cuda/launch.cuh"
#include "ops/attention/latent_merge.cuh"

// So that a block of each kernel fits a multiprocessor, and either starts while the other runs.
constexpr int MERGING_REGISTERS = 80, ATTENDING_REGISTERS = 144;
static_assert(MERGING_REGISTERS * LATENT_MERGE_THREADS + ATTENDING_REGISTERS * STEP_THREADS <= 64 << 10);

#if __CUDACC_VER_MAJOR__ * 100 + __CUDACC_VER_MINOR__ >= 1204
#define ATTENDING_BOUNDS __maxnreg__(ATTENDING_REGISTERS)
#else
#define ATTENDING_BOUNDS __launch_bounds__(STEP_THREADS, 1)
#endif

template <bool QUANTIZED>
static __global__ void ATTENDING_BOUNDS latent_kernel(const __grid_constant__ struct latent_plan plan) {
    extern __shared__ __align__(128) uint8_t shared[];
    attention_item &item = *(attention_item *)(shared + LATENT_SHARED_BYTES);
    int *ends = (int *)(&item + 1);
    static_assert(sizeof item + LATENT_ROWS * sizeof *ends <= LATENT_ITEM_BYTES);
    const struct segment *segments = plan.step.segments.list + plan.first_row;
    if (warp_index() == 0)
        count_splits(plan.items, segments, ends);
#pragma unroll 1
    for (unsigned index = blockIdx.x;; index += gridDim.x) {
        __syncthreads();
        if (index >= item_count(plan.items, ends))
            break;
        if (threadIdx.x == 0)
            item = item_at(plan.items, segments, ends, index);
        __syncthreads();
        const auto await_input = [] { await_previous_kernel(); };
        has_few_heads(item)
            ? attend_latent_item<QUANTIZED, true>(plan, item, *(latent_shared *)shared, await_input)
            : attend_latent_item<QUANTIZED, false>(plan, item, *(latent_shared *)shared, await_input);
    }
    await_previous_kernel(); // if all rows only pad the pass, no item has
}

static __global__ void __launch_bounds__(LATENT_MERGE_THREADS,
                                         (64 << 10) / MERGING_REGISTERS / LATENT_MERGE_THREADS)
    latent_merge_kernel(const __grid_constant__ struct latent_plan plan) {
    const int own_splits = own_latent_splits(plan, plan.step.segments.list);
    if (__any_sync(ALL_LANES, own_splits > 1))
        latent_merge_step<LATENT_MERGE_THREADS, 6>(plan, own_splits, [] { await_previous_kernel(); });
    else
        await_previous_kernel();
}

int latent_launch(const struct latent_plan *plan, void *stream) {
    const int code =
        launch_kernel(attention_is_quantized(&plan->step) ? latent_kernel<true> : latent_kernel<false>,
                      &plan->launch, stream, *plan);
    return code ? code : launch_kernel(latent_merge_kernel, &plan->merge_launch, stream, *plan);
}
