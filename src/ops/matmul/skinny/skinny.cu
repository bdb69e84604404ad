// A skinny step as a kernel of its own, on any card. Each warp copies its next unit to its own slots while it
// multiplies the last one from registers.
#include "cuda/launch.cuh"
#include "ops/matmul/skinny/skinny_copy.cuh"
#include "ops/matmul/skinny/skinny_step.cuh"

static_assert(sizeof(unit_copy) * SKINNY_QUEUE_UNITS == SKINNY_QUEUE_BYTES);

DEVICE unit_copy queue_unit(const struct skinny_plan &plan, int number) {
    const skinny_share share(plan);
    return number < share.units() ? copy_of(plan, unit_at(plan, share, number)) : unit_copy{};
}

struct copying_source {
    const struct skinny_plan &plan;
    uint8_t *memory; // the warp's slots, which follow its queue
    int copied;      // units

    __device__ __forceinline__ unit_copy &queued(int unit) const {
        return ((unit_copy *)memory)[(unit & (SKINNY_QUEUE_UNITS - 1)) - SKINNY_QUEUE_UNITS];
    }

    // Keeps memory busy while this kernel ends and the next starts.
    __device__ __forceinline__ void prefetch_upcoming() const {
        const upcoming_weights &upcoming = plan.upcoming;
        const int part = small_quotient(upcoming.bytes_each, blockDim.x / WARP_LANES);
        if (lane_index() == 0)
            prefetch_to_l2(upcoming.data + (int64_t)blockIdx.x * upcoming.bytes_each + warp_index() * part,
                           part);
    }

    __device__ __forceinline__ void release() {
        __syncwarp();
        const unit_copy unit = queued(copied++);
        unit.first_word ? unit.start(memory) : prefetch_upcoming();
    }

    // Looks up the units from the next one on, when the queue has none left.
    __device__ __forceinline__ void refill() const {
        if (copied % SKINNY_QUEUE_UNITS)
            return;
        __syncwarp();
        if (lane_index() < SKINNY_QUEUE_UNITS)
            queued(lane_index()) =
                queue_unit(plan, warp_index() + (copied + lane_index()) * (blockDim.x / WARP_LANES));
    }

    __device__ __forceinline__ staged_unit take() const {
        const staged_unit staged = queued(copied - 1).staged;
        refill();
        await_own_copies<0>();
        __syncwarp();
        return staged;
    }
};

static __global__ void __launch_bounds__(SKINNY_MAX_WARPS *WARP_LANES, 1)
    skinny_kernel(const __grid_constant__ struct skinny_plan plan) {
    extern __shared__ __align__(128) uint8_t shared[];
    int index = warp_index();
    copying_source source = {
        plan, shared + plan.scratch_bytes + index * plan.slot_bytes + (index + 1) * SKINNY_QUEUE_BYTES, 0};
    if (!plan.weights_settled)
        await_previous_kernel();
    if (plan.form != SKINNY_DENSE) {
        find_routes(
            plan, index, blockDim.x / WARP_LANES, [] { __syncthreads(); }, [] {});
        __syncthreads();
    }
    source.refill();
    source.release();
    skinny_step<false>(plan, blockDim.x / WARP_LANES, index, source, shared, [] { await_previous_kernel(); });
}

int skinny_launch(const struct skinny_plan *plan, void *stream) {
    return launch_kernel(skinny_kernel, &plan->launch, stream, *plan);
}
