// A lane's 128 block weights in registers, from which it makes halves for the tensor cores, eight at a time.
#pragma once

#include "cuda/crossed.cuh"
#include "cuda/formats.cuh"
#include "ops/matmul/gemm/gemm_kernels.h"

// For formats whose words hold one run of so many words of integers in their low nibbles, and the next run in
// their high ones. Their integers stay packed, which saves half of the registers and a third of the shifts.
template <typename Format> constexpr int NIBBLE_RUN = 0;
template <> constexpr int NIBBLE_RUN<q4_k_format> = 8;
template <> constexpr int NIBBLE_RUN<q4_0_format> = 4;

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

// Any format, as bytes, with a scale and an offset for every 16 of them. Its weights have the bits of that
// format's own span, since adding minus zero changes nothing.
template <> struct unpacked_span<shared_format> {
    static constexpr int SLICES = TILE_SPAN_COLUMNS / MIN_SLICE_WEIGHTS;

    uint32_t integers[TILE_SPAN_COLUMNS / 4];
    half_scales<SLICES> halves;
    int zero;

    template <typename Format> __device__ __forceinline__ void take(const unpacked_span<Format> &own) {
        static_assert(NIBBLE_RUN<Format> == 0, "a packed span has its own loop");
        const auto two_slices = [](const __half2 *all, int i) {
            return Format::SLICE == MIN_SLICE_WEIGHTS ? all[i]
                   : i % 2                            ? __high2half2(all[i / 2])
                                                      : __low2half2(all[i / 2]);
        };
        for_items<TILE_SPAN_COLUMNS / 4>(TILE_SPAN_COLUMNS / 4,
                                         [&](int i) { integers[i] = own.integers[i]; });
        for_items<SLICES / 2>(SLICES / 2, [&](int i) {
            halves.scales[i] = two_slices(own.halves.scales, i);
            halves.offsets[i] =
                Format::HAS_OFFSET ? two_slices(own.halves.offsets, i) : halves_of(0x80008000);
        });
        zero = Format::ZERO + own.BIAS;
    }

    __device__ __forceinline__ uint4 eight(int word) const {
        const int slice = 8 * word / MIN_SLICE_WEIGHTS;
        const auto own = [&](const __half2 *all) {
            return slice % 2 ? __high2half2(all[slice / 2]) : __low2half2(all[slice / 2]);
        };
        const auto pair = [&](int four, int odd) {
            return bits_of(__hfma2(bytes_to_halves(integers[four], odd, odd + 2, zero), own(halves.scales),
                                   own(halves.offsets)));
        };
        return {pair(2 * word, 0), pair(2 * word, 1), pair(2 * word + 1, 0), pair(2 * word + 1, 1)};
    }
};
