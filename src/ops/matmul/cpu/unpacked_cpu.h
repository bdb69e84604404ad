// A format's constants, and a row's group of 256 columns as the format's own unpacking gives it. A format
// with no kernels of its own on the CPU goes this way.
#pragma once

#include "format/formats.h"
#include "ops/matmul/cpu/kernels_cpu.h"

struct description {
    int block_weights, block_bytes;
    int slice_weights, zero;
    bool has_offset;
};

#define DESCRIPTION(name, NAME)                                                                              \
    ((struct description){NAME##_WEIGHTS, sizeof(struct name##_block), NAME##_SLICE, NAME##_ZERO,            \
                          NAME##_HAS_OFFSET})

PORTABLE bool is_signed(struct description format) {
    return format.zero == 0 && !format.has_offset;
}

// What the integers' magnitudes stay below, or reach if signed. Those with offsets have the bits that the
// block has room for.
PORTABLE int integer_limit(struct description format) {
    const int bits = format.block_bytes * 8 / format.block_weights;
    return is_signed(format) ? 128
           : format.zero > 1 ? 2 * format.zero
           : format.zero     ? 4
           : bits <= 4       ? 16
                             : 32;
}

struct unpacked_group {
    uint32_t integers[GROUP_WEIGHTS / 4];
    float scales[GROUP_WEIGHTS / MIN_SLICE_WEIGHTS], offsets[GROUP_WEIGHTS / MIN_SLICE_WEIGHTS];
};

// name_unpack_group(blocks, count, out). The last of the `count` blocks stands in for any that the row lacks,
// whose activations are zero.
#define DEFINE_UNPACK_GROUP(name, NAME)                                                                      \
    PORTABLE void name##_unpack_group(const void *blocks, int count, struct unpacked_group *out) {           \
        enum {                                                                                               \
            PART = PART_WEIGHTS(NAME##_WEIGHTS),                                                             \
            PARTS = NAME##_WEIGHTS / PART,                                                                   \
            SLICES = PART / NAME##_SLICE                                                                     \
        };                                                                                                   \
        UNROLL                                                                                               \
        for (int p = 0; p < GROUP_WEIGHTS / PART; p++) {                                                     \
            struct unpacked part;                                                                            \
            const int block = PARTS > 1 || p < count ? p / PARTS : count - 1;                                \
            name##_unpack((const struct name##_block *)blocks + block, p % PARTS, &part);                    \
            memcpy(&out->integers[p * PART / 4], part.integers, PART);                                       \
            memcpy(&out->scales[p * SLICES], part.scales, SLICES * sizeof(float));                           \
            memcpy(&out->offsets[p * SLICES], part.offsets, NAME##_HAS_OFFSET *SLICES * sizeof(float));      \
        }                                                                                                    \
    }
GENERIC_FORMATS(DEFINE_UNPACK_GROUP)
