// Dequantizes weights to interleaved halves for cuBLAS, a tile a warp. The four lanes of a row write 64
// consecutive bytes at a time.
#include "cuda/launch.cuh"
#include "ops/matmul/gemm/weight_tile.cuh"

template <typename Format>
DEVICE void expand_tile(const expand_job &job, const tile_rows &rows, int tile, uint8_t *slots) {
    const weight_tile<Format> weights(rows);
    weights.start_copy(tile, slots); // the kernel that rounded the input has waited for whatever wrote them
    end_copy_group();
    await_previous_kernel();
    await_own_copies<0>();
    __syncwarp();
    const tiled_matrix &matrix = *rows.matrices[0];
    const span_pair<Format> spans = weights.unpack(tile, slots, span_columns(job.weights, tile));
    UNROLL
    for (int half = 0; half < LANE_ROWS; half++) {
        const int64_t row = rows.lane_row(half);
        if (row >= matrix.rows)
            return;
        uint4 *target = (uint4 *)job.halves + lane_span() +
                        ((matrix.first_output + row) * job.weights.column_tiles + tile) * (TILE_COLUMNS / 8);
        UNROLL
        for (int word = 0; word < SPAN_WORDS; word++)
            target[word * TILE_SPANS] = (half ? spans.lower : spans.upper).eight(word);
    }
}

static __global__ void __launch_bounds__(EXPAND_WARPS *WARP_LANES, 4)
    expand_kernel(const __grid_constant__ expand_job job) {
    extern __shared__ __align__(16) uint8_t shared[];
    const unsigned warp = blockIdx.x * EXPAND_WARPS + warp_index(), group = warp / job.weights.column_tiles;
    if (group >= job.weights.groups)
        return;
    const tile_rows rows = rows_of_group(job.weights, group, 1, 0);
    with_tile_format(rows.matrices[0]->type, [&](auto format) {
        expand_tile<decltype(format)>(job, rows, warp - group * job.weights.column_tiles,
                                      shared + warp_index() * job.weights.warp_bytes);
    });
}

int expand_launch(const struct launch *launch, void *stream, const struct expand_job *job) {
    return launch_kernel(expand_kernel, launch, stream, *job);
}
