// Block weights times up to 256 tokens on Hopper's tensor cores, with no dequantized copy in memory.
//
// A warp owns 16 rows. It copies them into its own shared memory a tile or two ahead, and turns them into
// halves in registers while its last product is still running. The tensor cores read the input straight from
// a ring in shared memory, which bulk copies fill.
//
// Warps never wait for one another, only for a stage to land: whichever is the last to be done with a stage
// starts the copy that refills it. So one warpgroup multiplies while the other unpacks.
#include "cuda/launch.cuh"
#include "cuda/warpgroup.cuh"
#include "ops/matmul/fused_share.cuh"

#ifdef __CUDA_ARCH_FEAT_SM90_ALL

struct ring_signals {
    uint64_t landings[WARPGROUP_MAX_STAGES];
    unsigned warps_done[WARPGROUP_MAX_STAGES];
};
static_assert(sizeof(ring_signals) <= WARPGROUP_SIGNAL_BYTES, "the plan leaves room for them");

template <int TOKENS> struct bulk_ring {
    static constexpr int BYTES = WARPGROUP_STAGE_BYTES(TOKENS);
    static constexpr int STAGE_WORDS = BYTES / (TOKENS * TILE_SPANS * 16); // of each span
    ring_signals &signals;
    uint32_t address;
    int stages;
    const uint8_t *next; // to be copied
    int remaining;       // stages to be copied
    int current, last;   // the stages being multiplied with, and before that; -1 for none
    unsigned parity;

    __device__ __forceinline__ void refill(int stage, bool by_this_thread) {
        if (remaining > 0 && by_this_thread)
            start_bulk_copy(address + stage * BYTES, next, BYTES, &signals.landings[stage]);
        remaining--, next += BYTES;
    }

    __device__ __forceinline__ void advance() {
        last = current++;
        if (current == stages)
            current = 0, parity ^= 1;
 }

 __device__ __forceinline__ uint64_t landed() const {
 await_landing(&signals.landings[current], parity);
        return describe_operand(address + current * BYTES);
    }

    __device__ __forceinline__ void release_last() {
        if (last < 0)
            return;
        const unsigned others = blockDim.x / WARP_LANES - 1;
        refill(last,
               remaining > 0 && lane_index() == 0 && atomicInc(&signals.warps_done[last], others) == others);
        __syncwarp();
    }
};

template <typename Format, int TOKENS>
DEVICE void multiply_tile(const unpacked_span<Format> &upper, const unpacked_span<Format> &lower,
                          bulk_ring<TOKENS> &input, token_sums<TOKENS> &sums) {
    constexpr int GROUP = TOKENS > 64 ? 1 : 2; // words; short products need more of them in flight
    
    UNROLL
    for (int first = 0; first < SPAN_WORDS; first += GROUP) {
        uint4 fragments[2 * GROUP];
        for_items<GROUP>(GROUP, [&](int i) {
            const uint4 u = upper.eight(first + i), l = lower.eight(first + i);
            pin(fragments[2 * i] = {u.x, l.x, u.y, l.y});
            pin(fragments[2 * i + 1] = {u.z, l.z, u.w, l.w});
        });
        const int word = first % bulk_ring<TOKENS>::STAGE_WORDS;
        if (word == 0)
            input.advance();
 // Asked for every group, though once would do: without a branch between them, ptxas serialises products.
 const uint64_t stage = input.landed();
        begin_products();
        for_items<2 * GROUP>(2 * GROUP, [&](int i) {
            const int sixteen = 2 * word + i; // columns, of which a slab has four times as many
            start_product(sums, fragments[i], stage + sixteen / 4 * TOKENS * SLAB_WORDS + sixteen % 4 * 2);
        });
        end_products();
        await_products<1>();
        if (word == 0)
            input.release_last();
    }
}

template <typename Format, int TOKENS>
DEVICE void multiply_rows(const fused_job &job, const fused_share &mine, bulk_ring<TOKENS> &input,
                          uint8_t *slots, token_sums<TOKENS> &sums) {
    const weight_tile<Format> weights(mine.rows);
    const auto slot_of = [&](int tile) { return slots + (tile & (job.slots - 1)) * job.weights.warp_bytes; };
    const auto copy = [&](int tile) {
        if (tile < mine.end_tile)
            weights.start_copy(tile, slot_of(tile));
        end_copy_group();
    };
    // The kernel that rounds the input has waited for whatever wrote the weights.
#pragma unroll 1
    for (int ahead = 0; ahead < job.slots; ahead++)
        copy(mine.first_tile + ahead);
    await_previous_kernel();
#pragma unroll 1
    for (int stage = 0; stage < input.stages; stage++)
        input.refill(stage, threadIdx.x == 0);
    pin(sums);
#pragma unroll 1
    for (int tile = mine.first_tile; tile < mine.end_tile; tile++) {
        job.slots == 1 ? await_own_copies<0>() : await_own_copies<1>();
        __syncwarp();
        const int columns = span_columns(job.weights, tile);
        const unpacked_span<Format> upper = weights.unpack(0, tile, slot_of(tile), columns);
        const unpacked_span<Format> lower = weights.unpack(1, tile, slot_of(tile), columns);
        __syncwarp();
        copy(tile + job.slots);
        multiply_tile<Format, TOKENS>(upper, lower, input, sums);
    }
    await_products<0>();
    pin(sums);
}

#endif

template <int TOKENS>
static __global__ void __launch_bounds__(FUSED_MAX_WARPS *WARP_LANES, 1)
    warpgroups_kernel(const __grid_constant__ fused_job job) {
#ifdef __CUDA_ARCH_FEAT_SM90_ALL
    extern __shared__ __align__(1024) uint8_t ring[];
    const fused_share mine = share_of(job);
    uint8_t *after_ring = ring + job.stages * bulk_ring<TOKENS>::BYTES;
    ring_signals &signals = *(ring_signals *)after_ring;
    if (threadIdx.x < job.stages) {
        signals.warps_done[threadIdx.x] = 0;
        open_landing(&signals.landings[threadIdx.x]);
    }
    __syncthreads();

    constexpr int TILE_BYTES = TOKENS * TILE_COLUMNS * sizeof(__half);
    bulk_ring<TOKENS> input = {signals,
                               shared_address(ring),
                               job.stages,
                               (const uint8_t *)job.rounded +
                                   ((int64_t)mine.token_tile * job.weights.column_tiles + mine.first_tile) *
                                       TILE_BYTES,
                               (mine.end_tile - mine.first_tile) * (TILE_BYTES / bulk_ring<TOKENS>::BYTES),
                               -1,
                               -1,
                               0};
    uint8_t *slots = after_ring + WARPGROUP_SIGNAL_BYTES + warp_index() * job.slots * job.weights.warp_bytes;
    token_sums<TOKENS> sums = {};
    with_block_format(mine.rows.matrices[0]->type, [&](auto format) {
        multiply_rows<decltype(format), TOKENS>(job, mine, input, slots, sums);
    });
    write_products<TOKENS>(job, mine, sums);
#endif
}

int warpgroups_launch(const struct launch *launch, void *stream, const struct fused_job *job) {
    void (*const kernels[])(fused_job) = {warpgroups_kernel<16>, warpgroups_kernel<32>, warpgroups_kernel<64>,
                                          warpgroups_kernel<128>, warpgroups_kernel<256>};
    return launch_kernel(kernels[__builtin_ctz(job->token_tile / WARPGROUP_MIN_TOKENS)], launch, stream,
                         *job);
}
