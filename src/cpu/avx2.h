// Building blocks for files named *_avx2.c and *_vnni.c, which alone are compiled for AVX2, FMA and F16C.
#pragma once

#include <immintrin.h>
#include <math.h>
#include <stdbool.h>
#include <stdint.h>

#include "base/sizes.h"

enum { FLOAT_LANES = 8, CACHE_LINE_BYTES = 64 };

// Here, as on a GPU, arrays of registers need constant indices. Under AddressSanitizer, GCC would take over a
// minute to compile the unrolled kernels.
#ifndef __SANITIZE_ADDRESS__
#undef UNROLL
#define UNROLL _Pragma("GCC unroll 16")
#endif

// Stops the compiler from loading a vector again for each use, or from reordering a long sum and spilling it.
#define KEEP_IN_REGISTER(vector) __asm__("" : "+v"(vector))

PORTABLE __m128i load_128(const void *source) {
    return _mm_loadu_si128((const __m128i_u *)source);
}

PORTABLE __m256i load_256(const void *source) {
    return _mm256_loadu_si256((const __m256i_u *)source);
}

// Sixteen bytes for each half of a register.
PORTABLE __m256i load_halves(const void *low, const void *high) {
    return _mm256_set_m128i(load_128(high), load_128(low));
}

// Eight elements of each float format.
PORTABLE __m256 f32_load(const float *source) {
    return _mm256_loadu_ps(source);
}

PORTABLE __m256 f16_load(const uint16_t *source) {
    return _mm256_cvtph_ps(load_128(source));
}

PORTABLE __m256 bf16_load(const uint16_t *source) {
    return _mm256_castsi256_ps(_mm256_slli_epi32(_mm256_cvtepu16_epi32(load_128(source)), 16));
}

PORTABLE __m256 f16_broadcast(uint16_t value) {
    return _mm256_cvtph_ps(_mm_set1_epi16((int16_t)value));
}

PORTABLE float sum_lanes(__m256 lanes) {
    const __m128 four = _mm_add_ps(_mm256_castps256_ps128(lanes), _mm256_extractf128_ps(lanes, 1));
    const __m128 two = _mm_add_ps(four, _mm_movehl_ps(four, four));
    return _mm_cvtss_f32(_mm_add_ss(two, _mm_movehdup_ps(two)));
}

// Lane i is the sum of the low half of parts[i], and lane 4 + i that of its high half.
PORTABLE __m256 sum_float_halves(const __m256 parts[4]) {
    return _mm256_hadd_ps(_mm256_hadd_ps(parts[0], parts[1]), _mm256_hadd_ps(parts[2], parts[3]));
}

// Lane i is the sum of parts[i].
PORTABLE __m256 sum_each(const __m256 parts[FLOAT_LANES]) {
    const __m256 low = sum_float_halves(parts), high = sum_float_halves(parts + 4);
    return _mm256_add_ps(_mm256_blend_ps(low, high, 0xf0), _mm256_permute2f128_ps(low, high, 0x21));
}

// exp(x) for x <= 0, as 2^n * exp(rest) with |rest| <= ln(2) / 2, where seven Taylor terms are good to 2e-7.
PORTABLE __m256 exponential(__m256 x) {
    static const float terms[] = {1.0F / 720, 1.0F / 120, 1.0F / 24, 1.0F / 6, 1.0F / 2, 1, 1};
    // Below exp(-64), which is nothing beside 1, it gives 0. That keeps products clear of slow subnormals.
    const __m256 lowest = _mm256_set1_ps(-64), negligible = _mm256_cmp_ps(x, lowest, _CMP_LT_OQ);
    x = _mm256_max_ps(lowest, x); // in this order a NaN stays
    const __m256i n = _mm256_cvtps_epi32(_mm256_mul_ps(x, _mm256_set1_ps((float)M_LOG2E)));
    const __m256 rest = _mm256_fnmadd_ps(_mm256_cvtepi32_ps(n), _mm256_set1_ps((float)M_LN2), x);
    __m256 series = _mm256_set1_ps(terms[0]);
    UNROLL
    for (size_t i = 1; i < COUNT_OF(terms); i++)
        series = _mm256_fmadd_ps(series, rest, _mm256_set1_ps(terms[i]));
    const __m256i power = _mm256_slli_epi32(_mm256_add_epi32(n, _mm256_set1_epi32(127)), 23);
    return _mm256_andnot_ps(negligible, _mm256_mul_ps(series, _mm256_castsi256_ps(power)));
}

// With e = exp(-|x|), it is 1 / (1 + e) above 0 and e / (1 + e) below.
PORTABLE __m256 logistic(__m256 x) {
    const __m256 one = _mm256_set1_ps(1), e = exponential(_mm256_or_ps(x, _mm256_set1_ps(-0.0F)));
    return _mm256_div_ps(_mm256_blendv_ps(one, e, x), _mm256_add_ps(one, e));
}

// Bytes. On Zen 2 this reads Q8_0 about a fifth faster than the hardware's own prefetching does.
enum { PREFETCH_DISTANCE = 1024 };

// For a loop that is about to read so many bytes. A prefetch past the end of an array does nothing.
PORTABLE void prefetch_ahead(const void *reading, int bytes) {
    UNROLL
    for (int at = 0; at < bytes; at += CACHE_LINE_BYTES)
        __builtin_prefetch((const char *)reading + PREFETCH_DISTANCE + at);
}
