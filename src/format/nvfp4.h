// NVFP4: 64 E2M1 floats, in four slices with 8-bit float scales.
#pragma once

#include "format/e2m1.h"

enum { NVFP4_WEIGHTS = 64, NVFP4_SLICE = 16, NVFP4_ZERO = E2M1_ZERO, NVFP4_HAS_OFFSET = 0 };

struct nvfp4_block {
    uint8_t scales[4];   // E4M3 whose sign is ignored. Its NaN, 0x7f, stands for 0
    uint8_t nibbles[32]; // in each slice's 8 bytes, byte j holds weights j (low) and j + 8
};

PORTABLE void nvfp4_unpack(const struct nvfp4_block *block, int part, struct unpacked *out) {
    (void)part;
    uint32_t scales, packed[8];
    load_words(&scales, block->scales, 1, 4);
    load_words(packed, block->nibbles, 8, 4);
    e2m1_unpack(out->integers, packed, 2);
    e2m1_unpack(out->integers + 8, packed + 4, 2);
    // The seven bits of a scale, at the foot of an f16's exponent, make 2^-8 of its value.
#ifdef FORMAT_AVX2
    const __m128i wide = _mm_cvtepu8_epi16(_mm_cvtsi32_si128((int)scales)), seven = _mm_set1_epi16(0x7f);
    const __m128i kept = _mm_andnot_si128(_mm_cmpeq_epi16(wide, seven), _mm_and_si128(wide, seven));
    _mm_storeu_ps(out->scales, _mm_mul_ps(_mm_cvtph_ps(_mm_slli_epi16(kept, 7)), _mm_set1_ps(128)));
#else
    UNROLL
    for (int slice = 0; slice < 4; slice++) {
        const uint32_t byte = byte_of(scales, slice);
        out->scales[slice] = byte == 0x7f ? 0 : f16_to_float((f16_element)((byte & 0x7f) << 7)) * 128;
    }
#endif
}
