// Block weights times up to 256 tokens on Hopper's tensor cores, with no dequantized copy in memory.
//
// One warpgroup copies: tiles of weights into one ring in shared memory, and the input into another. Two
// multiply. A warp of those owns 16 rows, and turns them into halves in registers while its last product is
// still running; the tensor cores read the input straight from its ring.
#pragma once

#include "cuda/launch.cuh"
#include "cuda/warpgroup.cuh"
#include "ops/matmul/gemm/fused_share.cuh"

#ifdef __CUDA_ARCH_FEAT_SM90_ALL

// A copying thread's and two multiplying threads' come to what three threads start with.
template <int TOKENS> constexpr int MULTIPLYING_REGISTERS = TOKENS >= 128 ? 232 : 216;
template <int TOKENS> constexpr int COPYING_REGISTERS = 3 * 168 - 2 * MULTIPLYING_REGISTERS<TOKENS>;

using ring = buffer_ring<WARPGROUP_MAX_STAGES>;
static_assert(2 * sizeof(ring::mbarriers) <= WARPGROUP_SIGNAL_BYTES, "the plan leaves room for them");

// Whether the launch finishes the work of one with twice the tile. That one has waited for the input, and
// this one need not wait for it until the end.
template <int TOKENS, bool DECODING> DEVICE bool is_tail(const fused_job &job) {
    return !DECODING && 2 * TOKENS == WARPGROUP_MAX_TOKENS && job.first_block;
}

constexpr int HALF_SLABS =
    WARPGROUP_STAGE_BYTES(WARPGROUP_MAX_TOKENS) / (WARPGROUP_MAX_TOKENS / 2 * SLAB_WORDS * 16); // in a stage

// The whole words under a tile of one row, unless they reach outside the matrix.
DEVICE void copy_row(const tiled_matrix &matrix, int64_t row, int tile, uint8_t *slot, mbarrier &filled) {
    const uint8_t *start =
        matrix.data + smaller(row, matrix.rows - 1) * matrix.row_stride + tile * matrix.tile_bytes;
    const int skew = (uintptr_t)start % 16,
              bytes = min(matrix.tile_bytes, matrix.row_bytes - tile * matrix.tile_bytes);
    const int whole = (skew + bytes + 15) & ~15;
    if (start - skew >= matrix.data && start - skew + whole <= matrix.end)
        return filled.arrive_with_copy(slot, start - skew, whole);
    for (int i = 0; i < bytes; i++)
        slot[skew + i] = start[i];
    filled.arrive();
}

// A tile of tokens that is half of one in memory takes half of each of that one's slabs.
template <int TOKENS> DEVICE void copy_half_slabs(uint8_t *stage, const uint8_t *source, mbarrier &filled) {
    constexpr int SLAB_BYTES = TOKENS * SLAB_WORDS * 16;
    for_items<HALF_SLABS>(HALF_SLABS, [&](int slab) {
        filled.arrive_with_copy(stage + slab * SLAB_BYTES, source + 2 * slab * SLAB_BYTES, SLAB_BYTES);
    });
}

// A thread copies one row, or the first of each half the box of them all. The first of all copies the input
// too.
template <int TOKENS> DEVICE void copy_operands(const fused_job &job, bool tail, ring input, ring weights) {
    const int index = threadIdx.x - FUSED_MAX_WARPS * WARP_LANES;
    if (job.by_tma && index % TMA_ROWS)
        return;
    const fused_share mine = share_of(job, 0);
    const tiled_matrix &matrix = index < TMA_ROWS ? *mine.rows.matrices[0] : *mine.rows.matrices[1];
    const int64_t row = (index < TMA_ROWS ? mine.rows.first[0] : mine.rows.first[1]) + index % TMA_ROWS;
    const auto copy_weights = [&](int tile) {
        uint8_t *slot = weights.await_freed() + index * matrix.slot_bytes;
        mbarrier &filled = weights.signals.filled[weights.place];
        if (job.by_tma)
            filled.arrive_with_box(slot, job.maps[&matrix - job.weights.matrices],
                                   tile * matrix.tile_bytes / 16 * 4, (int)row, TMA_ROWS * matrix.slot_bytes);
        else
            copy_row(matrix, row, tile, slot, filled);
        weights.advance();
    };
    constexpr int TILE_BYTES = TOKENS * TILE_COLUMNS * sizeof(__half);
    const int half = tail ? mine.token_tile % 2 : 0, spread = tail ? 2 : 1;
    const uint8_t *source =
        (const uint8_t *)job.rounded + half * TOKENS * SLAB_WORDS * 16 +
        ((int64_t)(mine.token_tile - half) * job.weights.column_tiles + mine.first_tile) * TILE_BYTES;
    const uint8_t *end = source + (int64_t)(mine.end_tile - mine.first_tile) * spread * TILE_BYTES;
    const auto copy_input = [&](int stages) {
#pragma unroll 1
        for (; index == 0 && stages > 0 && source < end;
             stages--, source += spread * input.place_bytes, input.advance()) {
            mbarrier &filled = input.signals.filled[input.place];
            uint8_t *stage = input.await_freed();
            tail ? copy_half_slabs<TOKENS>(stage, source, filled)
                 : filled.arrive_with_copy(stage, source, input.place_bytes);
        }
    };

    // The kernel that rounds the input has waited for whatever wrote the weights. After the rings are full,
    // copies go in the order in which places are freed.
    const int primed = min(mine.first_tile + weights.places, mine.end_tile);
#pragma unroll 1
    for (int tile = mine.first_tile; tile < mine.end_tile; tile++) {
        copy_weights(tile);
        if (tile + 1 == primed && !tail)
            await_previous_kernel();
        if (tile + 1 >= primed)
            copy_input(tile + 1 == mine.end_tile ? INT32_MAX
                       : tile + 1 == primed      ? input.places - 1
                                                 : TILE_BYTES / WARPGROUP_STAGE_BYTES(TOKENS));
    }
}

template <typename Format, int TOKENS>
DEVICE void multiply_tile(const unpacked_span<Format> &upper, const unpacked_span<Format> &lower,
                          bool is_first, ring &input, token_sums<TOKENS> &sums) {
    constexpr int STAGE_WORDS = WARPGROUP_STAGE_BYTES(TOKENS) / (TOKENS * TILE_SPANS * 16); // of each span
    constexpr int GROUP = TOKENS > 64 ? 1 : 2; // words; short products need more of them in flight
    UNROLL
    for (int first = 0; first < SPAN_WORDS; first += GROUP) {
        uint4 fragments[2 * GROUP];
        for_items<GROUP>(GROUP, [&](int i) {
            const uint4 u = upper.eight(first + i), l = lower.eight(first + i);
            pin(fragments[2 * i] = {u.x, l.x, u.y, l.y});
            pin(fragments[2 * i + 1] = {u.z, l.z, u.w, l.w});
        });
        // Asked for every group, though once would do: without a branch between them, ptxas serialises
        // products.
        const uint64_t stage = describe_operand(shared_address(input.await_filled()));
        const int word = first % STAGE_WORDS;
        begin_products();
        for_items<2 * GROUP>(2 * GROUP, [&](int i) {
            const int sixteen = 2 * word + i; // columns, of which a slab has four times as many
            start_product(sums, fragments[i], stage + sixteen / 4 * TOKENS * SLAB_WORDS + sixteen % 4 * 2);
        });
        end_products();
        await_products<1>();
        if (word == 0 && (first > 0 || !is_first) && lane_index() == 0)
            input.free_previous();
        if (word + GROUP == STAGE_WORDS)
            input.advance();
    }
}

template <typename Format, int TOKENS, bool DECODING>
DEVICE void multiply_rows(const fused_job &job, const fused_share &mine, ring input, ring weights,
                          token_sums<TOKENS> &sums) {
    const weight_tile<Format, !DECODING || TOKENS == MIN_TOKEN_TILE> rows(mine.rows);
    split_totals<TOKENS> split;
    float4 *kept = (float4 *)(input.start + job.merged_offset) + threadIdx.x;
    int next_split = job.merged_tiles ? job.merged_tiles : -1;
    pin(sums);
#pragma unroll 1
    for (int tile = mine.first_tile; tile < mine.end_tile; tile++) {
        const span_pair<Format> spans =
            rows.unpack(tile, weights.await_filled(), span_columns(job.weights, tile),
                        warp_index() * HALF_TILE_ROWS, TMA_ROWS);
        weights.advance();
        weights.free_previous();
        // Started a little apart, one warpgroup multiplies while the other unpacks.
        if (job.stagger && tile == mine.first_tile && warp_index() >= FUSED_MAX_WARPS / 2) {
            input.await_filled();
            __nanosleep(job.stagger);
        }
        if (DECODING) {
            await_products<0>();
            pin(sums);
            split.end_chain(sums);
            pin(sums);
            if (tile == next_split) {
                if (tile > job.merged_tiles)
                    split.add_earlier(kept);
                split.keep(kept);
                next_split += job.merged_tiles;
            }
            split.start_chain(job, mine, tile);
        }
        multiply_tile<Format, TOKENS>(spans.upper, spans.lower, tile == mine.first_tile, input, sums);
    }
    await_products<0>();
    pin(sums);
    if (DECODING) {
        split.end_chain(sums);
        if (job.merged_tiles)
            split.add_earlier(kept);
        split.move_to(sums);
    }
}

#endif

template <int TOKENS, bool DECODING>
static __global__ void __launch_bounds__(FUSED_MAX_WARPS *WARP_LANES + COPYING_THREADS, 1)
    warpgroups_kernel(const __grid_constant__ fused_job job) {
#ifdef __CUDA_ARCH_FEAT_SM90_ALL
    extern __shared__ __align__(1024) uint8_t shared_bytes[];
    if (is_spare_block(job))
        return await_previous_kernel();
    auto *signals = (ring::mbarriers *)(shared_bytes + job.signals_offset);
    constexpr int STAGE_BYTES = WARPGROUP_STAGE_BYTES(TOKENS);
    const ring input = {signals[0], shared_bytes, job.stages, STAGE_BYTES, 0, 0};
    const ring weights = {signals[1], shared_bytes + job.stages * STAGE_BYTES,
                          job.slots,  FUSED_MAX_WARPS * job.weights.warp_bytes,
                          0,          0};
    // Only the tensor cores read the input, for a whole warp at once.
    const bool tail = is_tail<TOKENS, DECODING>(job);
    input.open(tail ? HALF_SLABS : 1, FUSED_MAX_WARPS);
    weights.open(job.by_tma ? COPYING_THREADS / TMA_ROWS : COPYING_THREADS, FUSED_MAX_WARPS * WARP_LANES);
    __syncthreads();

    if (warp_index() >= FUSED_MAX_WARPS) {
        lower_registers<COPYING_REGISTERS<TOKENS>>();
        copy_operands<TOKENS>(job, tail, input, weights);
    } else {
        raise_registers<MULTIPLYING_REGISTERS<TOKENS>>();
        token_sums<TOKENS> sums = {};
        const fused_share mine = share_of(job, warp_index());
        if (!tail)
            await_previous_kernel();
        with_tile_format(mine.rows.matrices[0]->type, [&](auto format) {
            multiply_rows<decltype(format), TOKENS, DECODING>(job, mine, input, weights, sums);
        });
        write_products<TOKENS>(job, mine, sums, (float *)shared_bytes);
        if (tail)
            await_previous_kernel();
    }
#endif
}

// The kernels of each order compile in a file of their own.
template <bool DECODING>
static int launch_warpgroups(const struct launch *launch, void *stream, const struct fused_job *job) {
    constexpr int MOST = DECODING ? DECODING_MAX_TOKENS : WARPGROUP_MAX_TOKENS;
    void (*const kernels[])(fused_job) = {warpgroups_kernel<16, DECODING>, warpgroups_kernel<32, DECODING>,
                                          warpgroups_kernel<64, DECODING>, warpgroups_kernel<128, DECODING>,
                                          warpgroups_kernel<MOST, DECODING>};
    return launch_kernel(kernels[__builtin_ctz(job->token_tile / MIN_TOKEN_TILE)], launch, stream, *job);
}
