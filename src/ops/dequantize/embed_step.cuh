// A block converts a tile of one row at a time. Each thread unpacks one part of a block into shared memory,
// and after a barrier neighbouring threads write neighbouring floats.
#pragma once

#include "base/sizes.h"
#include "cuda/formats.cuh"
#include "ops/dequantize/dequantize.h"

template <typename Format, typename Store>
DEVICE void convert_blocks(const typename Format::block *blocks, int columns, uint32_t *shared, Store store) {
    constexpr int WORDS = Format::PART / 4, SLICES = Format::PART / Format::SLICE;
    constexpr int PARTS = Format::WEIGHTS / Format::PART;
    float *scales = (float *)shared + DEQUANTIZE_TILE_COLUMNS / 4;
    float *offsets = scales + DEQUANTIZE_TILE_COLUMNS / MIN_SLICE_WEIGHTS;
    if (threadIdx.x * Format::PART < columns) {
        unpacked part;
        const typename Format::block *block = blocks + threadIdx.x / PARTS;
        struct alignas(4) {
            typename Format::block block;
        } padded; // unpacking an odd number of bytes may read to the end of a word, and so of the array
        if constexpr (sizeof *block % 2)
            padded.block = *block, block = &padded.block;
        Format::unpack(block, threadIdx.x % PARTS, &part);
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
    for (unsigned i = threadIdx.x; i < columns; i += blockDim.x)
        store(i, weight_at(shared, scales, offsets, i, Format::SLICE, Format::ZERO, Format::HAS_OFFSET));
    __syncthreads();
}

// It calls store(i, value) for column first + i.
template <typename Store>
DEVICE void convert_tile(const tamis_array &weights, int64_t row, int64_t first, Store store) {
    __shared__ uint32_t shared[DEQUANTIZE_TILE_COLUMNS / 4 + 2 * DEQUANTIZE_TILE_COLUMNS / MIN_SLICE_WEIGHTS];
    const uint8_t *source = (const uint8_t *)weights.data + row * weights.row_stride;
    const int columns = (int)smaller(DEQUANTIZE_TILE_COLUMNS, weights.columns - first);
    with_float_format(weights.type, [&](auto format) {
        using Format = decltype(format);
        for (int i = threadIdx.x; i < columns; i += blockDim.x)
            store(i, Format::to_float(((const typename Format::element *)source)[first + i]));
    });
    with_block_format(weights.type, [&](auto format) {
        using Format = decltype(format);
        convert_blocks<Format>((const typename Format::block *)source + first / Format::WEIGHTS, columns,
                               shared, store);
    });
}

// A row that only pads the pass becomes zeros.
DEVICE void embed_row(const struct embed &step, int row) {
    float *output = step.output + row * step.table.columns;
    if (row < step.segments.decoding_rows && step.segments.list[row].rows == 0) {
        for (int i = threadIdx.x; i < step.table.columns; i += blockDim.x)
            output[i] = 0;
        return;
    }
    const int32_t token = __ldcg(embed_token(&step, row));
    for (int64_t first = 0; first < step.table.columns; first += DEQUANTIZE_TILE_COLUMNS)
        convert_tile(step.table, token, first, [=](int i, float value) { output[first + i] = value; });
    if (step.scale) {
        __syncthreads();
        for (int i = threadIdx.x; i < step.table.columns; i += blockDim.x)
            output[i] *= step.scale;
    }
}
