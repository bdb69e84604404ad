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

#ifdef FORMAT_AVX2
typedef uint32_t four_words __attribute__((vector_size(16)));

// For words that a vector has made: loading each is cheaper than extracting it.
#define KEEP_IN_MEMORY(words, count) __asm__("" : "+m"(*(uint32_t(*)[count])(words)))
#endif

// Byte `index` of the words that were loaded from `source`. A host loads it again, which is cheaper for it.
PORTABLE uint32_t loaded_byte(const uint32_t *words, const void *source, int index) {
#ifdef __CUDA_ARCH__
    return (void)source, byte_of(words[index / 4], index % 4);
#else
    return (void)words, ((const uint8_t *)source)[index];
#endif
}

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

// A byte under so many bits of `tops`, from bit `first` on.
PORTABLE uint32_t join_index(uint32_t byte, uint32_t tops, int first, int bits) {
    return byte | ((first > 8 ? tops >> (first - 8) : tops << (8 - first)) & ((1U << bits) - 1) << 8);
}

// Each byte of a part's four words has seven signs. The eighth makes the number of negative ones even.
PORTABLE void add_eighth_signs(uint32_t *signs) {
#ifdef FORMAT_AVX2
    const __m128i sevens = _mm_loadu_si128((const __m128i_u *)signs);
    const __m128i parities = _mm_set_epi64x(0x0080800080000080, (int64_t)0x8000008000808000);
    const __m128i folded = _mm_and_si128(_mm_xor_si128(sevens, _mm_srli_epi16(sevens, 4)), _mm_set1_epi8(15));
    _mm_storeu_si128((__m128i_u *)signs, _mm_or_si128(sevens, _mm_shuffle_epi8(parities, folded)));
    KEEP_IN_MEMORY(signs, 4);
#else
    UNROLL
    for (int i = 0; i < 4; i++) {
        uint32_t parity = signs[i] ^ signs[i] << 4;
        parity ^= parity << 2;
        signs[i] |= (parity ^ parity << 1) & 0x80808080;
    }
#endif
}

// Each slice of a part has a word of 28 signs under a 4-bit scale. They lie `stride` words apart, 1 or 2, and
// the last ends the words.
PORTABLE void unpack_signs_and_scales(uint32_t *signs, float *scales, const uint32_t *words, int stride,
                                      float unit) {
#ifdef FORMAT_AVX2
    __m128 all = _mm_loadu_ps((const float *)words);
    if (stride == 2)
        all = _mm_shuffle_ps(all, _mm_loadu_ps((const float *)words + 4), 0xdd);
    const four_words packed = (four_words)all, pairs = (packed & 0x3fff) | (packed << 2 & 0x3fff0000);
    _mm_storeu_si128((__m128i_u *)signs, (__m128i)(pairs + (pairs & 0x3f803f80)));
    _mm_storeu_ps(scales, _mm_cvtepi32_ps((__m128i)(packed >> 27 | 1)) * unit);
#else
    uint32_t nibbles = 0;
    UNROLL
    for (int i = 0; i < 4; i++) {
        const uint32_t packed = words[(i + 1) * stride - 1],
                       pairs = (packed & 0x3fff) | (packed << 2 & 0x3fff0000);
        signs[i] = pairs + (pairs & 0x3f803f80);
        nibbles |= packed >> 28 << 4 * i;
    }
    odd_scales(scales, unit, nibbles, 4, 4);
#endif
    add_eighth_signs(signs);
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

PORTABLE void store_with_signs(uint32_t *integers, __m256i positive, uint32_t signs, int zero) {
    const __m256i twice = _mm256_set1_epi8((char)(2 * zero));
#if defined(__AVX512BW__) && defined(__AVX512VL__)
    _mm256_storeu_si256((__m256i_u *)integers, _mm256_mask_sub_epi8(positive, signs, twice, positive));
#else
    const int64_t each = 0x0101010101010101;
    const __m256i copies =
        _mm256_shuffle_epi8(_mm256_set1_epi32((int)signs), _mm256_setr_epi64x(0, each, 2 * each, 3 * each));
    const __m256i selectors = _mm256_set1_epi64x((int64_t)0x8040201008040201);
    const __m256i negative = _mm256_cmpeq_epi8(_mm256_and_si256(copies, selectors), selectors);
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

// From four indices. Bit first + i * stride of `lowered` says that entry i lies 1/8 below its codes, not
// above.
PORTABLE void iq1_integers(uint32_t *integers, const uint32_t *indices, uint32_t lowered, int first,
                           int stride) {
#ifdef FORMAT_AVX2
    const int top = 63 - first;
    const __m256i tops =
        _mm256_sllv_epi64(_mm256_set1_epi32((int)lowered),
                          _mm256_setr_epi64x(top, top - stride, top - 2 * stride, top - 3 * stride));
    const __m256i less =
        _mm256_and_si256(_mm256_cmpgt_epi64(_mm256_setzero_si256(), tops), _mm256_set1_epi8(2));
    _mm256_storeu_si256((__m256i_u *)integers, _mm256_sub_epi8(load_eights(iq1_codebook, indices), less));
#else
    UNROLL
    for (int i = 0; i < 4; i++) {
        const entry_of_eight entry = iq1_codebook[indices[i]];
        const uint32_t less = lowered >> (first + i * stride) & 1 ? 0x02020202 : 0;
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
