// A warp's tile of block weights, 16 rows by 512 columns, on its way from memory to halves in registers.
//
// Lane l owns span l % 4 of row l / 4 of each half. The four lanes of a row load the 16-byte words under
// it, whatever they mean, and pass them through shared memory, where a span can be picked out at any
// alignment.
#pragma once

#include "cuda/crossed.cuh"
#include "cuda/formats.cuh"
#include "ops/matmul/gemm/gemm_kernels.h"

constexpr int LANE_ROWS = 2, HALF_TILE_ROWS = TILE_ROWS / LANE_ROWS, SPAN_WORDS = TILE_SPAN_COLUMNS / 8;

DEVICE int lane_span() {
    return threadIdx.x % TILE_SPANS;
}

// Where the upper and the lower half of a tile lie. The two matrices are of one format.
struct tile_rows {
    const tiled_matrix *matrices[LANE_ROWS];
    int64_t first[LANE_ROWS];

    __device__ __forceinline__ int64_t lane_row(int half) const {
        return first[half] + lane_index() / TILE_SPANS;
    }
};

// Tile number `index` of a group that is so many high. The upper halves of them all come before the lower.
DEVICE tile_rows rows_of_group(const tiled_matrices &weights, int64_t group, int tiles, int index) {
    const tiled_matrix *matrix = weights.matrices;
    for (int m = 1; m < weights.count && group >= matrix[1].first_group; m++)
        matrix++;
    const int64_t first = (group - matrix->first_group) * tiles * TILE_ROWS + index * HALF_TILE_ROWS;
    return {{matrix, matrix}, {first, first + tiles * HALF_TILE_ROWS}};
}

// For formats whose words hold one run of so many words of integers in their low nibbles, and the next run in
// their high ones. Their integers stay packed, which saves half of the registers and a third of the shifts.
template <typename Format> constexpr int NIBBLE_RUN = 0;
template <> constexpr int NIBBLE_RUN<q4_k_format> = 8;
template <> constexpr int NIBBLE_RUN<q4_0_format> = 4;
template <> constexpr int NIBBLE_RUN<q4_1_format> = 4;

// Two bytes of a word, less `zero`. A byte under the exponent of 1024 is the half 1024 + byte.
DEVICE __half2 bytes_to_halves(uint32_t word, int first, int second, int zero) {
    return __hsub2(halves_of(__byte_perm(word, 0x64646464, 0x4040 + first + (second << 8))),
                   halves_of((0x6400 + zero) * 0x10001));
}

// A span's scales and offsets as halves, each with those of two slices.
template <int SLICES> struct half_scales { __half2 scales[SLICES / 2], offsets[SLICES / 2]; };

// The commonest formats multiply theirs in f16, which gives the same bits as rounding the floats of their
// unpacking, in a third of the instructions.
DEVICE half_scales<4> k_half_scales(const k_header &header, int part, bool real) {
    const k_slices slices = k_header_slices(&header, part);
    const __half2 units = halves_of(real ? slices.units : 0);
    half_scales<4> all;
    for_items<2>(2, [&](int i) {
        all.scales[i] = __hmul2(bytes_to_halves(slices.scales, 2 * i, 2 * i + 1, 0), __low2half2(units));
        all.offsets[i] =
            __hmul2(bytes_to_halves(slices.minimums, 2 * i, 2 * i + 1, 0), __hneg2(__high2half2(units)));
    });
    return all;
}

DEVICE half_scales<8> q6_k_half_scales(const q6_k_block &block, int part, bool real) {
    uint32_t bytes[2];
    load_words(bytes, block.scales[part], 2, 2);
    const __half2 unit = __low2half2(halves_of(real ? block.scale_unit : 0));
    half_scales<8> all;
    for_items<4>(4, [&](int i) {
        all.scales[i] =
            __hmul2(bytes_to_halves(bytes[i / 2] ^ 0x80808080, i % 2 * 2, i % 2 * 2 + 1, 128), unit);
    });
    return all;
}

template <typename Format> struct unpacked_span {
    static constexpr int BIAS = Format::ZERO == 0 && !Format::HAS_OFFSET ? 128 : 0, RUN = NIBBLE_RUN<Format>;

    uint32_t integers[TILE_SPAN_COLUMNS / (RUN ? 8 : 4)]; // made unsigned
    half_scales<TILE_SPAN_COLUMNS / Format::SLICE> halves;

    // Only `columns` of the span are real, and the rest become zeros, whatever bytes lie there.
    __device__ __forceinline__ unpacked_span(const void *blocks, unsigned span, int columns) {
        constexpr int SLICES = Format::PART / Format::SLICE, WORDS = Format::PART / (RUN ? 8 : 4);
        const auto *first =
            (const typename Format::block *)blocks + span * TILE_SPAN_COLUMNS / Format::WEIGHTS;
        float scales[TILE_SPAN_COLUMNS / Format::SLICE], offsets[TILE_SPAN_COLUMNS / Format::SLICE];
        UNROLL
        for (int p = 0; p < TILE_SPAN_COLUMNS / Format::PART; p++) {
            unpacked part;
            Format::unpack(first + p, span % (Format::WEIGHTS / Format::PART), &part);
            UNROLL
            for (int word = 0; word < WORDS; word++) {
                if constexpr (RUN > 0) { // the compiler sees that this undoes the unpacking
                    const int low = word + word / RUN * RUN;
                    integers[p * WORDS + word] = part.integers[low] | part.integers[low + RUN] << 4;
                } else {
                    integers[p * WORDS + word] = part.integers[word] ^ BIAS * 0x01010101U;
                }
            }
            UNROLL
            for (int slice = 0; slice < SLICES; slice++) {
                const bool real = p * Format::PART < columns;
                scales[p * SLICES + slice] = real ? part.scales[slice] : 0;
                offsets[p * SLICES + slice] = real && Format::HAS_OFFSET ? part.offsets[slice] : 0;
            }
        }
        if constexpr (std::is_same_v<Format, q4_k_format> || std::is_same_v<Format, q5_k_format>) {
            halves = k_half_scales(first->header, span % 2, columns > 0);
        } else if constexpr (std::is_same_v<Format, q6_k_format>) {
            halves = q6_k_half_scales(*first, span % 2, columns > 0);
        } else {
            UNROLL
            for (int i = 0; i < TILE_SPAN_COLUMNS / Format::SLICE; i += 2) {
                halves.scales[i / 2] = __floats2half2_rn(scales[i], scales[i + 1]);
                halves.offsets[i / 2] = __floats2half2_rn(offsets[i], offsets[i + 1]);
            }
        }
    }

    // The even or the odd two of integers 4 * four and on, less their zero. A high nibble under the exponent
    // of 64 is the half 64 + nibble.
    __device__ __forceinline__ __half2 integer_pair(int four, int odd) const {
        constexpr uint32_t BOTH = 0x10001;
        if constexpr (RUN > 0) {
            const int shift = four / RUN % 2 * 4;
            const uint32_t base = (shift ? 0x5400 : 0x6400) * BOTH;
            uint32_t raised; // the compiler would mask and merge in two instructions
            asm("lop3.b32 %0, %1, %2, %3, 0xea;"
                : "=r"(raised)
                : "r"(integers[four / (2 * RUN) * RUN + four % RUN] >> 8 * odd), "r"((15 << shift) * BOTH),
                  "r"(base));
            return __hsub2(halves_of(raised), halves_of(base + (Format::ZERO << shift) * BOTH));
        } else {
            return bytes_to_halves(integers[four], odd, odd + 2, Format::ZERO + BIAS);
        }
    }

    // Weights 8 * word and on, as halves, in the order of crossed_eight.
    __device__ __forceinline__ uint4 eight(int word) const {
        const int slice = 8 * word / Format::SLICE;
        const auto own = [&](const __half2 *all) {
            return slice % 2 ? __high2half2(all[slice / 2]) : __low2half2(all[slice / 2]);
        };
        const auto pair = [&](int four, int odd) {
            const __half2 integer = integer_pair(four, odd);
            return bits_of(Format::HAS_OFFSET ? __hfma2(integer, own(halves.scales), own(halves.offsets))
                                              : __hmul2(integer, own(halves.scales)));
        };
        return {pair(2 * word, 0), pair(2 * word, 1), pair(2 * word + 1, 0), pair(2 * word + 1, 1)};
    }
};

// MXFP4's nibbles stay packed too. A code's sign in a half's top bit, and its other three bits at the foot of
// the exponent, make its value times 2^-14, subnormal codes included. No one half could undo that and hold
// every scale, so two products do. A weight is exact wherever f16 holds it, and a scale above 2^13 is
// infinite.
template <> struct unpacked_span<mxfp4_format> {
    static constexpr int BLOCKS = TILE_SPAN_COLUMNS / MXFP4_WEIGHTS, LIFT = 12;

    uint32_t nibbles[BLOCKS][4];
    __half2 scales[BLOCKS / 2]; // times 2^(14 - LIFT)

    __device__ __forceinline__ unpacked_span(const void *blocks, unsigned span, int columns) {
        const mxfp4_block *first = (const mxfp4_block *)blocks + span * BLOCKS;
        float floats[BLOCKS];
        for_items<BLOCKS>(BLOCKS, [&](int b) {
            load_words(nibbles[b], first[b].nibbles, 4, 1);
            const uint32_t exponent = b * MXFP4_WEIGHTS < columns ? first[b].exponent : 0;
            floats[b] = float_from_bits(exponent << 23) * (1 << (14 - LIFT));
        });
        for_items<BLOCKS / 2>(
            BLOCKS / 2, [&](int i) { scales[i] = __floats2half2_rn(floats[2 * i], floats[2 * i + 1]); });
    }

    // Each byte has a code's sign in bit 7, its other bits in bits 1 to 3, and rubbish in the rest.
    DEVICE uint32_t place_codes(uint32_t word, bool high) {
        uint32_t placed; // the compiler would mask both words
        asm("lop3.b32 %0, %1, %2, 0x80808080, 0xe4;"
            : "=r"(placed)
            : "r"(high ? word : word << 4), "r"(high ? word >> 3 : word << 1));
        return placed;
    }

    __device__ __forceinline__ uint4 eight(int word) const {
        const int block = word / 4;
        const __half2 scale = block % 2 ? __high2half2(scales[block / 2]) : __low2half2(scales[block / 2]);
        const auto pair = [&](int four, int odd) {
            const uint32_t placed = place_codes(nibbles[block][four % 4], four % 8 >= 4);
            const __half2 tiny = halves_of((odd ? placed : placed << 8) & 0x8e008e00);
            return bits_of(__hmul2(__hmul2(tiny, halves_of(((15 + LIFT) << 10) * 0x10001)), scale));
        };
        return {pair(2 * word, 0), pair(2 * word, 1), pair(2 * word + 1, 0), pair(2 * word + 1, 1)};
    }
};

// Adds the products of eight columns from each of four lanes, in an upper and a lower row.
DEVICE void multiply_eights(float (&sums)[4], uint4 upper, uint4 lower, uint4 input) {
    multiply_fragments(sums, {upper.x, lower.x, upper.y, lower.y}, input.x, input.y);
    multiply_fragments(sums, {upper.z, lower.z, upper.w, lower.w}, input.z, input.w);
}

template <typename Format> struct weight_tile {
    static constexpr int BLOCK_BYTES = sizeof(typename Format::block);
    static constexpr int BYTES = TILE_COLUMNS / Format::WEIGHTS * BLOCK_BYTES; // of a row
    static constexpr bool ON_WORDS = BLOCK_BYTES % 16 == 0;
    static constexpr int SLOT_WORDS = TILE_SLOT_BYTES(BYTES, BLOCK_BYTES) / 16;
    static constexpr int LANE_WORDS = (SLOT_WORDS + TILE_SPANS - 1) / TILE_SPANS;

    using in_flight = uint4[LANE_ROWS][LANE_WORDS];

    const uint8_t *rows[LANE_ROWS];
    int row_bytes;
    bool at_edge; // whole words might reach outside a matrix

    // Rows past a matrix's end repeat its last.
    __device__ __forceinline__ weight_tile(const tile_rows &where)
        : row_bytes(where.matrices[0]->row_bytes), at_edge(false) {
        UNROLL
        for (int half = 0; half < LANE_ROWS; half++) {
            const tiled_matrix &matrix = *where.matrices[half];
            rows[half] = matrix.data + smaller(where.lane_row(half), matrix.rows - 1) * matrix.row_stride;
            at_edge |= !ON_WORDS && !matrix.aligned &&
                       (rows[half] - matrix.data < 16 || matrix.end - rows[half] < row_bytes + 16);
        }
    }

    __device__ __forceinline__ int bytes_of(int tile) const {
        return min(BYTES, row_bytes - tile * BYTES);
    }

    __device__ __forceinline__ int skew_of(int half, int tile) const {
        return ON_WORDS ? 0 : ((uint32_t)(uintptr_t)rows[half] + tile * BYTES) % 16;
    }

    // Of a row, within the warp's shared memory.
    DEVICE uint4 *slot_of(int half, uint8_t *slots) {
        return (uint4 *)slots + (lane_index() / TILE_SPANS + half * HALF_TILE_ROWS) * SLOT_WORDS;
    }

    // Calls action(half, i, source) for the lane's i-th word of each row, unless it is at an edge.
    template <typename Action> __device__ __forceinline__ void for_words(int tile, Action action) const {
        UNROLL
        for (int half = 0; half < LANE_ROWS; half++) {
            const int start = 16 * lane_span() - skew_of(half, tile),
                      end = at_edge ? INT16_MIN : bytes_of(tile);
            const uint4 *source = (const uint4 *)(rows[half] + (tile * BYTES + start));
            UNROLL
            for (int i = 0; i < LANE_WORDS; i++)
                if (16 * TILE_SPANS * i < end - start)
                    action(half, i, source + i * TILE_SPANS);
        }
    }

    __device__ __forceinline__ void copy_edge(int tile, uint8_t *slots) const {
        UNROLL
        for (int half = 0; half < LANE_ROWS; half++) {
            uint8_t *start = (uint8_t *)slot_of(half, slots) + skew_of(half, tile);
#pragma unroll 1
            for (int i = lane_span(); i < bytes_of(tile); i += TILE_SPANS)
                start[i] = rows[half][tile * BYTES + i];
        }
    }

    // One way to shared memory: asynchronous copies.
    __device__ __forceinline__ void start_copy(int tile, uint8_t *slots) const {
        for_words(tile, [&](int half, int i, const uint4 *source) {
            copy_word(slot_of(half, slots) + i * TILE_SPANS + lane_span(), source);
        });
        if (at_edge)
            copy_edge(tile, slots);
    }

    // The other, in two stages, goes through registers.
    __device__ __forceinline__ void fetch(int tile, in_flight &words) const {
        for_words(tile, [&](int half, int i, const uint4 *source) { words[half][i] = __ldcs(source); });
    }

    __device__ __forceinline__ void store(int tile, const in_flight &words, uint8_t *slots) const {
        if (at_edge)
            return copy_edge(tile, slots);
        UNROLL
        for (int i = 0; i < LANE_ROWS * LANE_WORDS; i++)
            if (const int word = i / LANE_ROWS * TILE_SPANS + lane_span(); word < SLOT_WORDS)
                slot_of(i % LANE_ROWS, slots)[word] = words[i % LANE_ROWS][i / LANE_ROWS];
    }

    __device__ __forceinline__ unpacked_span<Format> unpack(int half, int tile, uint8_t *slots,
                                                            int columns) const {
        return {(uint8_t *)slot_of(half, slots) + skew_of(half, tile), (unsigned)lane_span(), columns};
    }
};

// How many columns of the lane's span in a tile are real; it may be more than all, or negative.
DEVICE int span_columns(const tiled_matrices &weights, int tile) {
    return weights.columns - tile * TILE_COLUMNS - lane_span() * TILE_SPAN_COLUMNS;
}
