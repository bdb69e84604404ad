// A skinny step as a kernel of its own, on any card. Each warp copies its next unit to its own slots while it
// multiplies the last one from registers.
#include "cuda/launch.cuh"
#include "ops/matmul/skinny/skinny_step.cuh"

// What copying a unit takes.
struct alignas(16) queued_unit {
    const uint8_t *first_word; // of its first row
    int row_stride;            // within the tile
    int rows;                  // that are real; it may be more than all
    int bytes, slot_bytes;     // of a row, from its first word
    staged_unit staged;
};
static_assert(sizeof(queued_unit) * SKINNY_QUEUE_UNITS == SKINNY_QUEUE_BYTES);

DEVICE queued_unit queue_unit(const struct skinny_plan &plan, int number) {
    if (number >= unit_count(plan))
        return {};
    const skinny_unit unit = unit_at(plan, number);
    const skinny_matrix &matrix = plan.matrices[unit.tile.matrix];
    const int offset = unit.chunk * matrix.chunk_bytes, row = unit.tile.row(plan, 0);
    const uint8_t *start = matrix.data + (int64_t)(unit.stack_row + row) * matrix.row_stride + offset;
    const int skew = (uintptr_t)start % 16;
    return {start - skew,
            matrix.row_stride << plan.interleave,
            (matrix.rows - row + (1 << plan.interleave) - 1) >> plan.interleave,
            skew + min(matrix.chunk_bytes, matrix.row_bytes - offset),
            matrix.slot_bytes,
            unit.staged(plan, skew)};
}

struct copying_source {
    const struct skinny_plan &plan;
    uint8_t *memory; // the warp's slots, which follow its queue
    int copied;      // units

    __device__ __forceinline__ queued_unit &queued(int unit) const {
        return ((queued_unit *)memory)[(unit & (SKINNY_QUEUE_UNITS - 1)) - SKINNY_QUEUE_UNITS];
    }

    // The four lanes of a row copy the whole 16-byte words under its chunk. The copies carry no hint for L2,
    // since ptxas 13.0 can turn one into an illegal instruction.
    __device__ __forceinline__ void copy(const queued_unit &unit) const {
        constexpr int STRIDE = 16 * TILE_SPANS, ROUND = 5;
        const int row = lane_index() / TILE_SPANS, skipped = 16 * lane_span();
        const uint8_t *source = unit.first_word + (row * unit.row_stride + skipped);
        uint8_t *slot = memory + row * unit.slot_bytes + skipped;
        const int lengths[] = {row < unit.rows ? unit.bytes - skipped : 0,
                               row + HALF_TILE_ROWS < unit.rows ? unit.bytes - skipped : 0};
#pragma unroll 1
        for (int first = 0; first < unit.slot_bytes; first += ROUND * STRIDE)
            for_items<LANE_ROWS * ROUND>(LANE_ROWS * ROUND, [&](int i) {
                if (const int half = i / ROUND, at = i % ROUND * STRIDE; at < lengths[half] - first)
                    copy_word((uint4 *)(slot + half * HALF_TILE_ROWS * unit.slot_bytes + first + at),
                              source + (half * HALF_TILE_ROWS * unit.row_stride + first) + at);
            });
        end_copy_group();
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
        const queued_unit unit = queued(copied++);
        unit.first_word ? copy(unit) : prefetch_upcoming();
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
    if (plan.form != SKINNY_DENSE)
        find_routes(plan, blockDim.x / WARP_LANES, shared);
    source.refill();
    source.release();
    skinny_step<false>(plan, blockDim.x / WARP_LANES, index, source, shared, [] { await_previous_kernel(); });
}

int skinny_launch(const struct skinny_plan *plan, void *stream) {
    return launch_kernel(skinny_kernel, &plan->launch, stream, *plan);
}
