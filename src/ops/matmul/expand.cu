// Dequantizes weights to interleaved halves for cuBLAS, a tile a warp. The four lanes of a row write 64
// consecutive bytes at a time.
#include "cuda/launch.cuh"
#include "ops/matmul/weight_tile.cuh"

template <typename Format>
DEVICE void expand_tile(const expand_job &job, const tiled_matrix &matrix, int64_t first_row, int tile,
                        uint8_t *slots) {
    weight_tile<Format> weights(matrix, first_row);
    weights.fetch(tile); // the kernel that rounded the input has waited for whatever wrote them
    const uint8_t *blocks[LANE_ROWS];
    weights.store(tile, slots, blocks);
    await_previous_kernel();
    UNROLL
    for (int half = 0; half < LANE_ROWS; half++) {
        const int64_t row = first_row + lane_row(half);
        if (row >= matrix.rows)
            return;
        const unpacked_span<Format> span(blocks[half], lane_span(), span_columns(job.weights, tile));
        uint4 *target = (uint4 *)job.halves + lane_span() +
                        ((matrix.first_output + row) * job.weights.column_tiles + tile) * (TILE_COLUMNS / 8);
        UNROLL
        for (int word = 0; word < SPAN_WORDS; word++)
            target[word * TILE_SPANS] = span.eight(word);
    }
}

static __global__ void __launch_bounds__(EXPAND_WARPS *WARP_LANES, 4)
    expand_kernel(const __grid_constant__ expand_job job) {
    extern __shared__ __align__(16) uint8_t shared[];
    const unsigned warp = blockIdx.x * EXPAND_WARPS + warp_index(), group = warp / job.weights.column_tiles;
    if (group >= job.weights.groups)
        return;
    const tiled_matrix &matrix = matrix_of_group(job.weights, group);
    with_block_format(matrix.type, [&](auto format) {
        expand_tile<decltype(format)>(job, matrix, (group - matrix.first_group) * TILE_ROWS,
                                      warp - group * job.weights.column_tiles,
                                      shared + warp_index() * job.weights.warp_bytes);
    });
}

int expand_launch(const struct launch *launch, void *stream, const struct expand_job *job) {
    return launch_kernel(expand_kernel, launch, stream, *job);
}
