// A block converts a tile of one row at a time. Each thread unpacks one part of a block into shared memory,
// and after a barrier neighbouring threads write neighbouring floats.
#include "base/sizes.h"
#include "cuda/formats.cuh"
#include "cuda/launch.cuh"
#include "ops/dequantize/dequantize.h"

template <typename Format>
DEVICE void convert_blocks(const typename Format::block *blocks, float *floats, int columns,
                           uint32_t *shared) {
    constexpr int WORDS = Format::PART / 4, SLICES = Format::PART / Format::SLICE;
    constexpr int PARTS = Format::WEIGHTS / Format::PART;
    float *scales = (float *)shared + DEQUANTIZE_TILE_COLUMNS / 4;
    float *offsets = scales + DEQUANTIZE_TILE_COLUMNS / MIN_SLICE_WEIGHTS;
    if (threadIdx.x * Format::PART < columns) {
        unpacked part;
        Format::unpack(blocks + threadIdx.x / PARTS, threadIdx.x % PARTS, &part);
        UNROLL
        for (int word = 0; word < WORDS; word++)
            shared[threadIdx.x * WORDS + word] = part.integers[word];
        UNROLL
        for (int slice = 0; slice < SLICES; slice++) {
            scales[threadIdx.x * SLICES + slice] = part.scales[slice];
            offsets[threadIdx.x * SLICES + slice] = Format::HAS_OFFSET ? part.offsets[slice] : 0;
        }
    }
    __syncthreads();
    for (unsigned i = threadIdx.x; i < columns; i += DEQUANTIZE_THREADS)
        floats[i] = weight_at(shared, scales, offsets, i, Format::SLICE, Format::ZERO, Format::HAS_OFFSET);
    __syncthreads();
}

DEVICE void convert_tile(const tamis_array &weights, int64_t row, int64_t first, float *floats) {
    __shared__ uint32_t shared[DEQUANTIZE_TILE_COLUMNS / 4 + 2 * DEQUANTIZE_TILE_COLUMNS / MIN_SLICE_WEIGHTS];
    const uint8_t *source = (const uint8_t *)weights.data + row * weights.row_stride;
    const int columns = (int)smaller(DEQUANTIZE_TILE_COLUMNS, weights.columns - first);
    with_float_format(weights.type, [&](auto format) {
        using Format = decltype(format);
        for (int i = threadIdx.x; i < columns; i += DEQUANTIZE_THREADS)
            floats[first + i] = Format::to_float(((const typename Format::element *)source)[first + i]);
    });
    with_block_format(weights.type, [&](auto format) {
        using Format = decltype(format);
        convert_blocks<Format>((const typename Format::block *)source + first / Format::WEIGHTS,
                               floats + first, columns, shared);
    });
}

static __global__ void __launch_bounds__(DEQUANTIZE_THREADS)
    dequantize_kernel(tamis_array weights, tamis_array output) {
    await_previous_kernel();
    const int64_t row_tiles = divide_up(weights.columns, DEQUANTIZE_TILE_COLUMNS);
    for (int64_t tile = blockIdx.x; tile < weights.rows * row_tiles; tile += gridDim.x) {
        const int64_t row = tile / row_tiles;
        convert_tile(weights, row, tile % row_tiles * DEQUANTIZE_TILE_COLUMNS,
                     (float *)((uint8_t *)output.data + row * output.row_stride));
    }
}

// One block, so that a barrier separates reading the position from advancing it.
static __global__ void __launch_bounds__(DEQUANTIZE_THREADS) embed_kernel(struct embed step) {
    await_previous_kernel();
    const int32_t position = __ldcg(step.position) + 1;
    const int32_t token = __ldcg(step.tokens + position);
    __syncthreads();
    if (threadIdx.x == 0)
        *step.position = position;
    for (int64_t first = 0; first < step.table.columns; first += DEQUANTIZE_TILE_COLUMNS)
        convert_tile(step.table, token, first, step.output);
}

int dequantize_launch(const struct launch *launch, void *stream, const tamis_array *weights,
                      const tamis_array *output) {
    return launch_kernel(dequantize_kernel, launch, stream, *weights, *output);
}

int embed_launch(const struct launch *launch, void *stream, const struct embed *step) {
    return launch_kernel(embed_kernel, launch, stream, *step);
}
