// The terms in which a block format is described, once, for every path on both back ends.
//
// A format's header gives `struct name_block`, a function `name_unpack`, and these constants:
//   NAME_WEIGHTS      weights in a block
//   NAME_SLICE        weights that share a scale: 16 or 32
//   NAME_ZERO         the integer that stands for a weight of 0
//   NAME_HAS_OFFSET   whether a slice also has an offset
// so that weight = scale * (integer - ZERO) + offset.
//
// The kernels rely on the integers' range. A ZERO above 0 is a power of two up to 64, and the range is then
// [0, 2 * ZERO), or [0, 4) for a ZERO of 1. With offsets it is [0, 32). With neither they are any signed
// bytes, in slices of 32.
//
// name_unpack(block, part, out) unpacks a whole block, or part 0 or 1 of a block of 256 weights.
#pragma once

#include <stdint.h>
#include <string.h>

#include "base/portable.h"
#include "format/floats.h"

enum { MAX_PART_WEIGHTS = 128, MIN_SLICE_WEIGHTS = 16 };

#define PART_WEIGHTS(block_weights)                                                                          \
    ((int)(block_weights) < MAX_PART_WEIGHTS ? (int)(block_weights) : MAX_PART_WEIGHTS)

// A short block fills only the start of each array. On a GPU all of it lives in registers.
struct unpacked {
    uint32_t integers[MAX_PART_WEIGHTS / 4]; // signed bytes, in the order of the weights
    float scales[MAX_PART_WEIGHTS / MIN_SLICE_WEIGHTS];
    float offsets[MAX_PART_WEIGHTS / MIN_SLICE_WEIGHTS];
};

// Copies `count` words from an address that is a multiple of `alignment` (1, 2, 4, 8 or 16), a constant.
// With 1, a GPU reads on to the end of the aligned word that holds the last byte.
PORTABLE void load_words(uint32_t *words, const void *source, int count, int alignment) {
#ifdef __CUDA_ARCH__
    if (alignment == 16) {
        UNROLL
        for (int i = 0; i < count; i += 4) {
            const uint4 four = ((const uint4 *)source)[i / 4];
            words[i] = four.x, words[i + 1] = four.y, words[i + 2] = four.z, words[i + 3] = four.w;
        }
        return;
    }
    if (alignment == 8) {
        UNROLL
        for (int i = 0; i < count; i += 2) {
            const uint2 two = ((const uint2 *)source)[i / 2];
            words[i] = two.x, words[i + 1] = two.y;
        }
        return;
    }
    // Load aligned words and shift them into place. With 2, the last load is a half, so none passes the end.
    const uint32_t skew = (uint32_t)(uintptr_t)source & 3 & -alignment;
    const uint32_t *aligned = (const uint32_t *)((const uint8_t *)source - skew);
    uint32_t low = aligned[0];
    UNROLL
    for (int i = 0; i < count; i++) {
        const uint32_t high = i + 1 < count   ? aligned[i + 1]
                              : alignment > 1 ? ((const uint16_t *)source)[2 * count - 1]
                              : skew          ? aligned[count]
                                              : 0;
        words[i] = __funnelshift_r(low, high, 8 * skew);
        low = high;
    }
#else
    (void)alignment;
    memcpy(words, source, (size_t)count * sizeof *words);
#endif
}

// `count` words of nibbles become 2 * count words of bytes: all the low nibbles, then all the high ones.
PORTABLE void split_nibbles(uint32_t *integers, const uint32_t *packed, int count) {
    UNROLL
    for (int i = 0; i < count; i++) {
        integers[i] = packed[i] & 0x0f0f0f0f;
        integers[count + i] = packed[i] >> 4 & 0x0f0f0f0f;
    }
}

PORTABLE uint32_t repeat_byte(uint32_t word, int index) {
#ifdef __CUDA_ARCH__
    return __byte_perm(word, 0, 0x1111 * index); // the compiler would make seven instructions of the product
#else
    return (word >> 8 * index & 0xff) * 0x01010101;
#endif
}

#ifdef __CUDA_ARCH__
// __byte_perm without its masking: only the low four nibbles of `choices` count. One of 8 or more fills its
// byte with the sign bit of the byte that it names.
PORTABLE uint32_t permute_bytes(uint32_t low, uint32_t high, uint32_t choices) {
    asm("prmt.b32 %0, %0, %1, %2;" : "+r"(low) : "r"(high), "r"(choices));
    return low;
}
#endif

PORTABLE uint32_t byte_of(uint32_t word, int index) {
#ifdef __CUDA_ARCH__
    return permute_bytes(word, 0, 0x4440 + index);
#else
    return word >> 8 * index & 0xff;
#endif
}

// Bytes 1 and 3 of one word, then those of the other.
PORTABLE uint32_t odd_bytes(uint32_t first, uint32_t second) {
#ifdef __CUDA_ARCH__
    return permute_bytes(first, second, 0x7531);
#else
    const uint64_t odd = ((uint64_t)second << 32 | first) >> 8 & 0x00ff00ff00ff00ff;
    const uint64_t pairs = odd | odd >> 8;
    return (uint32_t)((pairs & 0xffff) | (pairs >> 16 & 0xffff0000));
#endif
}

// For a part whose four slices have one scale.
PORTABLE void repeat_scale(float *scales, float scale) {
#ifdef FORMAT_AVX2
    _mm_storeu_ps(scales, _mm_set1_ps(scale));
#else
    scales[0] = scales[1] = scales[2] = scales[3] = scale;
#endif
}

// An unsigned byte of a word, less `zero`.
PORTABLE float byte_to_float(uint32_t word, int index, int zero) {
#ifdef __CUDA_ARCH__ // under the exponent of 2^23, which is several times as quick as a conversion
    return float_from_bits(permute_bytes(word, 0x4b000000, 0x7440 + index)) - (float)(0x800000 + zero);
#else
    return (float)((int)(word >> 8 * index & 0xff) - zero);
#endif
}

// Bit i of `bits` becomes bit 4 of integer i, for 32 integers.
PORTABLE void add_fifth_bits(uint32_t *integers, uint32_t bits) {
    UNROLL
    for (int i = 0; i < 8; i++) { // byte j keeps bit j of a nibble, and adding 15 carries that into bit 4
        const uint32_t copies = repeat_byte(bits >> 4 * (i % 2), i / 2);
        integers[i] |= ((copies & 0x08040201) + 0x0f0f0f0f) & 0x10101010;
    }
}

// Weight `index` of unpacked arrays. Every product here is exact in f32, so all devices agree bit for bit.
PORTABLE float weight_at(const uint32_t *integers, const float *scales, const float *offsets, unsigned index,
                         int slice, int zero, int has_offset) {
    const float scaled = scales[index / slice] * (float)(((const int8_t *)integers)[index] - zero);
    return has_offset ? scaled + offsets[index / slice] : scaled;
}
