// Dequantizes weights to F16 or BF16 for cuBLAS, half a tile a warp. It passes through the
// warp's shared memory, so that it leaves in whole lines.
#include "cuda/launch.cuh"
#include "ops/matmul/gemm/gemm_jobs.h"
#include "ops/matmul/gemm/weight_tile.cuh"
#include "ops/matmul/typed_floats.cuh"

constexpr int LANE_STRIDE = SPAN_WORDS + 1; // in 16-byte words; odd, so that lanes share no bank
static_assert(WARP_LANES * LANE_STRIDE * sizeof(uint4) == EXPAND_WARP_BYTES);

// Undoes crossed_eight.
DEVICE uint4 in_order(tamis_type type, uint4 crossed) {
    const auto pair = [&](uint32_t even, uint32_t odd, int choice) {
        const uint32_t halves = __byte_perm(even, odd, choice);
        const float2 floats = widen_pair(TAMIS_F16, halves);
        return type == TAMIS_F16 ? halves : round_pair(TAMIS_BF16, floats.x, floats.y);
    };
    return {pair(crossed.x, crossed.y, 0x5410), pair(crossed.x, crossed.y, 0x7632),
            pair(crossed.z, crossed.w, 0x5410), pair(crossed.z, crossed.w, 0x7632)};
}

static __device__ __noinline__ void write_half_tile(const expand_job &job, const tiled_matrix &matrix,
                                                    int64_t first_row, int tile, const uint4 *staged) {
    constexpr int ROW_WORDS = TILE_SPANS * SPAN_WORDS;
    const int words = (int)smaller(matrix.rows - first_row, HALF_TILE_ROWS) * ROW_WORDS;
    const int64_t stride = job.weights.column_tiles * ROW_WORDS;
    uint4 *target = (uint4 *)job.halves + (matrix.first_output + first_row) * stride + tile * ROW_WORDS;
#pragma unroll 4
    for (unsigned word = lane_index(); (int)word < words; word += WARP_LANES)
        target[word / ROW_WORDS * stride + word % ROW_WORDS] =
            in_order(job.type, staged[word + word / SPAN_WORDS]);
}

template <typename Format>
DEVICE void expand_tile(const expand_job &job, const tile_rows &rows, int tile, uint8_t *slots) {
    static_assert(HALF_TILE_ROWS * SLOT_BYTES_OF<Format> <= EXPAND_WARP_BYTES);
    const weight_tile<Format> weights(rows);
    weights.start_copy(tile, slots, 1);
    end_copy_group();
    await_own_copies<0>();
    __syncwarp();
    const unpacked_span<Format> span =
        weights.unpack(tile, slots, span_columns(job.weights, tile), 0, 0).lower;
    uint4 *staged = (uint4 *)slots;
    __syncwarp();
    for_items<SPAN_WORDS>(SPAN_WORDS,
                          [&](int word) { staged[lane_index() * LANE_STRIDE + word] = span.eight(word); });
    __syncwarp();
    write_half_tile(job, *rows.matrices[0], rows.first[0], tile, staged);
}

static __global__ void __launch_bounds__(EXPAND_WARPS *WARP_LANES, 5)
    expand_kernel(const __grid_constant__ expand_job job) {
    extern __shared__ __align__(16) uint8_t shared[];
    const unsigned warp = blockIdx.x * EXPAND_WARPS + warp_index(), group = warp / job.weights.column_tiles;
    if (group >= job.weights.groups)
        return await_previous_kernel();
    const tiled_matrix *matrix = matrix_of_group(job.weights, group);
    const int64_t first = (group - matrix->first_group) * HALF_TILE_ROWS;
    const tile_rows rows = {{matrix, matrix}, {first, first}};
    const int tile = warp - group * job.weights.column_tiles;
    await_previous_kernel();
    with_tile_format(rows.matrices[0]->type, [&](auto format) {
        expand_tile<decltype(format)>(job, rows, tile, shared + warp_index() * EXPAND_WARP_BYTES);
    });
}

int expand_launch(const struct launch *launch, void *stream, const struct expand_job *job) {
    return launch_kernel(expand_kernel, launch, stream, *job);
}
