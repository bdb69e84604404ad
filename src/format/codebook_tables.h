// The codebooks in the form that each device reads fastest, which the compiler works out from their entries.
// Only codebooks.c and, for a GPU, codebook.h include this.
#pragma once

#include "format/codebook_entries.h"

#define IQ3_XXS_LEVEL(code) (WIDE_CODEBOOK_ZERO + (0x3e342c241c140c04 >> 8 * (code)&0xff))
#define IQ3_S_LEVEL(code) (NARROW_CODEBOOK_ZERO + 1 + 2 * (code))

// A byte for each of four codes of `width` bits: its LEVEL.
#define PLACE_CODE(LEVEL, entry, i, width)                                                                   \
    ((uint64_t)LEVEL((entry) >> (i) * (width) & ((1 << (width)) - 1)) << 8 * (i))
#define PLACE_FOUR(LEVEL, entry, first, width)                                                               \
    (PLACE_CODE(LEVEL, entry, first, width) | PLACE_CODE(LEVEL, entry, (first) + 1, width) |                 \
     PLACE_CODE(LEVEL, entry, (first) + 2, width) | PLACE_CODE(LEVEL, entry, (first) + 3, width))

#ifdef __CUDA_ARCH__
// Many kernels include this, and macros would cost each of them seconds.
__host__ __device__ constexpr uint32_t code_nibbles(uint32_t codes) {
    codes = (codes | codes << 8) & 0x00ff00ff;
    codes = (codes | codes << 4) & 0x0f0f0f0f;
    return (codes | codes << 2) & 0x33333333;
}

#define CODEBOOK static __device__ const
#define IQ1_ENTRY(entry) code_nibbles(entry),
#define IQ2_ENTRY IQ1_ENTRY
#else
#define CODEBOOK const
#define IQ1_LEVEL(code) (IQ1_INTEGERS >> 8 * (code)&0xff)
#define IQ2_LEVEL(code) (IQ2_INTEGERS >> 8 * (code)&0xff)
#define IQ1_ENTRY(entry) PLACE_FOUR(IQ1_LEVEL, entry, 0, 2) | PLACE_FOUR(IQ1_LEVEL, entry, 4, 2),
#define IQ2_ENTRY(entry) PLACE_FOUR(IQ2_LEVEL, entry, 0, 2) | PLACE_FOUR(IQ2_LEVEL, entry, 4, 2),
#endif
#define IQ3_XXS_ENTRY(entry) (uint32_t) PLACE_FOUR(IQ3_XXS_LEVEL, entry, 0, 4),
#define IQ3_S_ENTRY(entry) (uint32_t) PLACE_FOUR(IQ3_S_LEVEL, entry, 0, 4),

CODEBOOK entry_of_eight iq1_codebook[] = {IQ1_ENTRIES(IQ1_ENTRY)};
CODEBOOK entry_of_eight iq2_xxs_codebook[] = {IQ2_XXS_ENTRIES(IQ2_ENTRY)};
CODEBOOK entry_of_eight iq2_xs_codebook[] = {IQ2_XS_ENTRIES(IQ2_ENTRY)};
CODEBOOK entry_of_eight iq2_s_codebook[] = {IQ2_S_ENTRIES(IQ2_ENTRY)};
CODEBOOK uint32_t iq3_xxs_codebook[] = {IQ3_XXS_ENTRIES(IQ3_XXS_ENTRY)};
CODEBOOK uint32_t iq3_s_codebook[] = {IQ3_S_ENTRIES(IQ3_S_ENTRY)};
