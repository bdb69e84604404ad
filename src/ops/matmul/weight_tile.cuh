// A warp's tile of block weights, 16 rows by 512 columns, on its way from memory to halves in registers.
//
// Lane l owns span l % 4 of rows l / 4 and l / 4 + 8. The four lanes of a row load the 16-byte words under
// it, whatever they mean, and pass them through shared memory, where a span can be picked out at any
// alignment.
#pragma once

#include "cuda/formats.cuh"
#include "cuda/tensor_cores.cuh"
#include "ops/matmul/batch_kernels.h"

constexpr int LANE_ROWS = 2, SPAN_WORDS = TILE_SPAN_COLUMNS / 8;

DEVICE int lane_span() {
    return threadIdx.x % TILE_SPANS;
}

DEVICE int lane_row(int half) {
    return lane_index() / TILE_SPANS + half * (TILE_ROWS / LANE_ROWS);
}

DEVICE const tiled_matrix &matrix_of_group(const tiled_matrices &weights, int64_t group) {
    int m = 0;
    while (m + 1 < weights.count && group >= weights.matrices[m + 1].first_group)
        m++;
    return weights.matrices[m];
}

template <typename Format> struct unpacked_span {
    uint32_t integers[TILE_SPAN_COLUMNS / 4]; // made unsigned
    __half2 scales_and_offsets[TILE_SPAN_COLUMNS / Format::SLICE];

    static constexpr int BIAS = Format::ZERO == 0 && !Format::HAS_OFFSET ? 128 : 0;

    // Only `columns` of the span are real, and the rest become zeros, whatever bytes lie there.
    __device__ __forceinline__ unpacked_span(const void *blocks, unsigned span, int columns) {
        constexpr int SLICES = Format::PART / Format::SLICE;
        const auto *first =
            (const typename Format::block *)blocks + span * TILE_SPAN_COLUMNS / Format::WEIGHTS;
        UNROLL
        for (int p = 0; p < TILE_SPAN_COLUMNS / Format::PART; p++) {
            unpacked part;
            Format::unpack(first + p, span % (Format::WEIGHTS / Format::PART), &part);
            UNROLL
            for (int word = 0; word < Format::PART / 4; word++)
                integers[p * Format::PART / 4 + word] = part.integers[word] ^ BIAS * 0x01010101U;
            UNROLL
            for (int slice = 0; slice < SLICES; slice++) {
                const __half2 both =
                    __floats2half2_rn(part.scales[slice], Format::HAS_OFFSET ? part.offsets[slice] : 0);
                scales_and_offsets[p * SLICES + slice] =
                    halves_of(p * Format::PART < columns ? bits_of(both) : 0);
            }
        }
    }

    // Weights 8 * word and on, as halves. A byte under the exponent of 1024 is the half 1024 + byte.
    __device__ __forceinline__ uint4 eight(int word) const {
        constexpr uint32_t EXPONENTS = 0x64646464, ZEROS = (0x6400 + Format::ZERO + BIAS) * 0x10001U;
        const __half2 both = scales_and_offsets[8 * word / Format::SLICE];
        const auto pair = [&](int four, uint32_t selector) {
            const __half2 integer =
                __hsub2(halves_of(__byte_perm(integers[four], EXPONENTS, selector)), halves_of(ZEROS));
            return bits_of(Format::HAS_OFFSET ? __hfma2(integer, __low2half2(both), __high2half2(both))
                                              : __hmul2(integer, __low2half2(both)));
        };
        return {pair(2 * word, 0x4140), pair(2 * word, 0x4342), pair(2 * word + 1, 0x4140),
                pair(2 * word + 1, 0x4342)};
    }
};

template <typename Format> struct weight_tile {
    static constexpr int BLOCK_BYTES = sizeof(typename Format::block);
    static constexpr int BYTES = TILE_COLUMNS / Format::WEIGHTS * BLOCK_BYTES; // of a row
    static constexpr bool ON_WORDS = BLOCK_BYTES % 16 == 0;
    static constexpr int SLOT_WORDS = TILE_SLOT_BYTES(Format::WEIGHTS, BLOCK_BYTES) / 16;
    static constexpr int LANE_WORDS = (SLOT_WORDS + TILE_SPANS - 1) / TILE_SPANS;

    const tiled_matrix &matrix;
    const uint8_t *rows[LANE_ROWS];
    uint4 words[LANE_ROWS][LANE_WORDS]; // in flight
    bool at_edge;                       // whole words might reach outside the matrix

    // Rows past the matrix's end repeat its last.
    __device__ __forceinline__ weight_tile(const tiled_matrix &of, int64_t first_row) : matrix(of), words{} {
        UNROLL
        for (int half = 0; half < LANE_ROWS; half++)
            rows[half] = of.data + smaller(first_row + lane_row(half), of.rows - 1) * of.row_stride;
        at_edge =
            !ON_WORDS && !of.aligned && (rows[0] - of.data < 16 || of.end - rows[1] < of.row_bytes + 16);
    }

    __device__ __forceinline__ int bytes_of(int tile) const {
        return min(BYTES, matrix.row_bytes - tile * BYTES);
    }

    __device__ __forceinline__ int skew_of(int half, int tile) const {
        return ON_WORDS ? 0 : ((uint32_t)(uintptr_t)rows[half] + tile * BYTES) % 16;
    }

    // Asks L2 for the tiles from `first` to `end`.
    __device__ __forceinline__ void prefetch(int first, int end) const {
        if (lane_span() < LANE_ROWS)
            prefetch_to_l2((lane_span() ? rows[1] : rows[0]) + first * BYTES,
                           min((end - first) * BYTES, matrix.row_bytes - first * BYTES));
    }

    __device__ __forceinline__ void fetch(int tile) {
        UNROLL
        for (int half = 0; half < LANE_ROWS; half++) {
            const int start = 16 * lane_span() - skew_of(half, tile),
                      end = at_edge ? INT16_MIN : bytes_of(tile);
            const uint4 *source = (const uint4 *)(rows[half] + (tile * BYTES + start));
            UNROLL
            for (int i = 0; i < LANE_WORDS; i++)
                if (16 * TILE_SPANS * i < end - start)
                    words[half][i] = __ldcs(source + i * TILE_SPANS);
        }
    }

    // Moves the fetched tile to the warp's shared memory, and says where the lane's rows start there.
    __device__ __forceinline__ void store(int tile, uint8_t *slots,
                                          const uint8_t *(&blocks)[LANE_ROWS]) const {
        __syncwarp();
        UNROLL
        for (int half = 0; half < LANE_ROWS; half++) {
            uint4 *slot = (uint4 *)slots + lane_row(half) * SLOT_WORDS;
            uint8_t *start = (uint8_t *)slot + skew_of(half, tile);
            if (at_edge) {
#pragma unroll 4
                for (int i = lane_span(); i < bytes_of(tile) >> 1; i += TILE_SPANS)
                    ((uint16_t *)start)[i] = ((const uint16_t *)(rows[half] + tile * BYTES))[i];
            } else {
                UNROLL
                for (int i = 0; i < LANE_WORDS; i++)
                    if (i * TILE_SPANS + lane_span() < SLOT_WORDS)
                        slot[i * TILE_SPANS + lane_span()] = words[half][i];
            }
            blocks[half] = start;
        }
        __syncwarp();
    }
};

// How many columns of the lane's span in a tile are real; it may be more than all, or negative.
DEVICE int span_columns(const tiled_matrices &weights, int tile) {
    return weights.columns - tile * TILE_COLUMNS - lane_span() * TILE_SPAN_COLUMNS;
}
