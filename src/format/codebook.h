// What the IQ1, IQ2 and IQ3 formats share: an index names four or eight weights in a fixed codebook, and a
// slice's scale is an odd multiple of the block's. The functions here make a run of 32 integers.
#pragma once

#include "format/block.h"

enum {
    NARROW_CODEBOOK_ZERO = 16,
    WIDE_CODEBOOK_ZERO = 64,
    // A byte for each code. IQ1's are -1, 0 and 1, plus or minus 1/8, and count in eighths. IQ2's are 8, 25
    // and 43, of either sign.
    IQ1_INTEGERS = 0x191109,
    IQ2_INTEGERS = 0x6b5948,
    IQ2_NEGATIVE_INTEGERS = 0x152738,
};

// An entry of four is its integers. So is one of eight on the host. On a GPU, where scattered loads cost by
// the byte, it is a nibble for each code.
#ifdef __CUDA_ARCH__
typedef uint32_t entry_of_eight;
#include "format/codebook_tables.h"
#else
typedef uint64_t entry_of_eight;
extern const entry_of_eight iq1_codebook[], iq2_xxs_codebook[], iq2_xs_codebook[], iq2_s_codebook[];
extern const uint32_t iq3_xxs_codebook[], iq3_s_codebook[];
#endif

// Four scales: the unit times 2n + 1, where the n have so many bits and lie `stride` bits apart.
PORTABLE void odd_scales(float *scales, float unit, uint32_t fields, int bits, int stride) {
#ifdef FORMAT_AVX2
    const __m128i shifted =
        _mm_srlv_epi32(_mm_set1_epi32((int)fields), _mm_setr_epi32(0, stride, 2 * stride, 3 * stride));
    const __m128 n = _mm_cvtepi32_ps(_mm_and_si128(shifted, _mm_set1_epi32((1 << bits) - 1)));
    _mm_storeu_ps(scales, _mm_mul_ps(_mm_fmadd_ps(n, _mm_set1_ps(2), _mm_set1_ps(1)), _mm_set1_ps(unit)));
#else
    UNROLL
    for (int i = 0; i < 4; i++) { // under the exponent of 2^24, a step is 2
        const uint32_t n = fields >> stride * i & ((1U << bits) - 1);
        scales[i] = unit * (float_from_bits(0x4b800000 | n) - (0x1p24F - 1));
    }
#endif
}

// Eight indices, each a byte of `low` under so many bits of `high`. Those of a word's four bytes lie `stride`
// bits apart, and the second word's start at bit `second`.
PORTABLE void join_indices(uint32_t *indices, const uint32_t *low, uint32_t high, int bits, int stride,
                           int second) {
#ifdef FORMAT_AVX2
    const __m256i shifts = _mm256_setr_epi32(0, stride, 2 * stride, 3 * stride, second, second + stride,
                                             second + 2 * stride, second + 3 * stride);
    const __m256i tops = _mm256_and_si256(_mm256_srlv_epi32(_mm256_set1_epi32((int)high), shifts),
                                          _mm256_set1_epi32((1 << bits) - 1));
    _mm256_storeu_si256((__m256i_u *)indices, _mm256_or_si256(_mm256_cvtepu8_epi32(_mm_loadu_si64(low)),
                                                              _mm256_slli_epi32(tops, 8)));
    __asm__("" : "+m"(*(uint32_t(*)[8])indices)); // loading each is cheaper than extracting it
#else
    UNROLL
    for (int i = 0; i < 8; i++)
        indices[i] = byte_of(low[i / 4], i % 4) |
                     (high >> (i % 4 * stride + i / 4 * second) & ((1U << bits) - 1)) << 8;
#endif
}

// Each byte has seven signs. The eighth makes the number of negative ones even.
PORTABLE uint32_t add_eighth_signs(uint32_t sevens) {
    uint32_t parity = sevens ^ sevens << 4;
    parity ^= parity << 2;
    return sevens | ((parity ^ parity << 1) & 0x80808080);
}

// The signs of a run, from the low 28 bits of a word.
PORTABLE uint32_t spread_signs(uint32_t packed) {
    const uint32_t pairs = (packed & 0x3fff) | (packed << 2 & 0x3fff0000);
    return add_eighth_signs(pairs + (pairs & 0x3f803f80));
}

#ifdef FORMAT_AVX2

// A broadcast from memory needs no shuffle, as an insertion would.
PORTABLE __m256i load_eights(const entry_of_eight *codebook, const uint32_t *indices) {
    __m256i all[4];
    UNROLL
    for (int i = 0; i < 4; i++)
        all[i] = _mm256_set1_epi64x((int64_t)codebook[indices[i]]);
    return _mm256_blend_epi32(_mm256_blend_epi32(all[0], all[1], 0x0c),
                              _mm256_blend_epi32(all[2], all[3], 0xc0), 0xf0);
}

// Byte j of the word, eight times over.
PORTABLE __m256i spread_bytes(uint32_t word) {
    const int64_t each = 0x0101010101010101;
    return _mm256_shuffle_epi8(_mm256_set1_epi32((int)word), _mm256_setr_epi64x(0, each, 2 * each, 3 * each));
}

PORTABLE void store_with_signs(uint32_t *integers, __m256i positive, uint32_t signs, int zero) {
    const __m256i twice = _mm256_set1_epi8((char)(2 * zero));
#if defined(__AVX512BW__) && defined(__AVX512VL__)
    _mm256_storeu_si256((__m256i_u *)integers, _mm256_mask_sub_epi8(positive, signs, twice, positive));
#else
    const __m256i selectors = _mm256_set1_epi64x((int64_t)0x8040201008040201);
    const __m256i negative = _mm256_cmpeq_epi8(_mm256_and_si256(spread_bytes(signs), selectors), selectors);
    _mm256_storeu_si256((__m256i_u *)integers,
                        _mm256_blendv_epi8(positive, _mm256_sub_epi8(twice, positive), negative));
#endif
}

#endif

// Four integers above their zero. Those whose bit is set among the low four of `signs` move as far below it.
PORTABLE uint32_t negate_some(uint32_t four, uint32_t signs, int zero) {
    const uint32_t ones = (signs & 0x0f) * 0x00204081 & 0x01010101;
    return (four ^ ones * (uint32_t)(2 * zero - 1)) + ones;
}

// From four indices. Bit 7 of a byte of `lowered` says that its entry lies 1/8 below its codes, not above.
PORTABLE void iq1_integers(uint32_t *integers, const uint32_t *indices, uint32_t lowered) {
#ifdef FORMAT_AVX2
    const __m256i less = _mm256_cmpgt_epi8(_mm256_setzero_si256(), spread_bytes(lowered));
    _mm256_storeu_si256((__m256i_u *)integers,
                        _mm256_add_epi8(load_eights(iq1_codebook, indices), _mm256_add_epi8(less, less)));
#else
    UNROLL
    for (int i = 0; i < 4; i++) {
        const entry_of_eight entry = iq1_codebook[indices[i]];
        const uint32_t less = lowered >> (8 * i + 7) & 1 ? 0x02020202 : 0;
        UNROLL
        for (int j = 0; j < 2; j++)
#ifdef __CUDA_ARCH__
            integers[2 * i + j] = permute_bytes(IQ1_INTEGERS - less, 0, entry >> 16 * j);
#else
            integers[2 * i + j] = (uint32_t)(entry >> 32 * j) - less;
#endif
    }
#endif
}

// From four indices. Bit i of `signs` negates weight i.
PORTABLE void iq2_integers(uint32_t *integers, const entry_of_eight *codebook, const uint32_t *indices,
                           uint32_t signs) {
#if defined(FORMAT_AVX2)
    store_with_signs(integers, load_eights(codebook, indices), signs, WIDE_CODEBOOK_ZERO);
#elif defined(__CUDA_ARCH__)
    UNROLL
    for (int i = 0; i < 4; i++) { // each sign becomes bit 2 of its code; a product's carries miss those bits
        const uint32_t even = byte_of(signs & 0x55555555, i) * (0x41041 << 2) & 0x04040404;
        const uint32_t odd = byte_of(signs & 0xaaaaaaaa, i) * (0x41041 << 5) & 0x40404040;
        const uint32_t codes = codebook[indices[i]] | even | odd;
        integers[2 * i] = permute_bytes(IQ2_INTEGERS, IQ2_NEGATIVE_INTEGERS, codes);
        integers[2 * i + 1] = permute_bytes(IQ2_INTEGERS, IQ2_NEGATIVE_INTEGERS, codes >> 16);
    }
#else
    for (int i = 0; i < 8; i++)
        integers[i] = negate_some((uint32_t)(codebook[indices[i / 2]] >> i % 2 * 32), signs >> 4 * i,
                                  WIDE_CODEBOOK_ZERO);
#endif
}

// The same from eight indices.
PORTABLE void iq3_integers(uint32_t *integers, const uint32_t *codebook, const uint32_t *indices,
                           uint32_t signs, int zero) {
#ifdef FORMAT_AVX2
    __m256i all[8];
    UNROLL
    for (int i = 0; i < 8; i++)
        all[i] = _mm256_set1_epi32((int)codebook[indices[i]]);
    UNROLL
    for (int i = 0; i < 8; i += 4)
        all[i] = _mm256_blend_epi32(_mm256_blend_epi32(all[i], all[i + 1], 0xaa),
                                    _mm256_blend_epi32(all[i + 2], all[i + 3], 0xaa), 0xcc);
    store_with_signs(integers, _mm256_blend_epi32(all[0], all[4], 0xf0), signs, zero);
#else
    UNROLL
    for (int i = 0; i < 8; i++)
        integers[i] = negate_some(codebook[indices[i]], signs >> 4 * i, zero);
#endif
}
