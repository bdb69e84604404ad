// The float formats: F32, F16 and BF16.
#pragma once

#include <stdint.h>
#include <string.h>

#include "base/portable.h"

// Where a file is compiled for AVX2, the formats' shared pieces use it.
#if defined(__AVX2__) && defined(__FMA__) && defined(__F16C__) && !defined(__CUDACC__)
#define FORMAT_AVX2
#include <immintrin.h>
#endif

PORTABLE float float_from_bits(uint32_t bits) {
    float value;
    memcpy(&value, &bits, sizeof value);
    return value;
}

PORTABLE uint32_t float_to_bits(float value) {
    uint32_t bits;
    memcpy(&bits, &value, sizeof bits);
    return bits;
}

typedef float f32_element;
typedef uint16_t f16_element;
typedef uint16_t bf16_element;

PORTABLE float f32_to_float(f32_element value) {
    return value;
}

PORTABLE float bf16_to_float(bf16_element value) {
    return float_from_bits((uint32_t)value << 16);
}

PORTABLE float f16_to_float(f16_element value) {
#ifdef __CUDA_ARCH__
    float result;
    asm("cvt.f32.f16 %0, %1;" : "=f"(result) : "h"(value));
    return result;
#elif defined(FORMAT_AVX2)
    return _cvtsh_ss(value);
#else
    const uint32_t sign = (uint32_t)(value & 0x8000) << 16;
    const uint32_t magnitude = value & 0x7fffU;
    const uint32_t subnormal = float_to_bits((float)(int32_t)magnitude * 0x1p-24F);
    const uint32_t rebias = magnitude < 0x7c00 ? 127 - 15 : 255 - 31;
    // A mask, because the compiler does not vectorise a branch with float arithmetic in it.
    const uint32_t is_subnormal = -(uint32_t)(magnitude < 0x0400);
    return float_from_bits(sign | (subnormal & is_subnormal) |
                           (((magnitude << 13) + (rebias << 23)) & ~is_subnormal));
#endif
}

// Rounds to the nearest, ties to even; too large a value becomes an infinity.
PORTABLE f16_element f16_from_float(float value) {
#ifdef __CUDA_ARCH__
    f16_element result;
    asm("cvt.rn.f16.f32 %0, %1;" : "=h"(result) : "f"(value));
    return result;
#else
    const uint32_t sign = float_to_bits(value) >> 16 & 0x8000;
    const uint32_t magnitude = float_to_bits(value) & 0x7fffffff;
    if (magnitude >= float_to_bits(65536.0F))
        return (f16_element)(sign | (magnitude > 0x7f800000 ? 0x7e00 : 0x7c00));
    if (magnitude < float_to_bits(0x1p-14F)) // adding 0.5 leaves exactly a subnormal's bits, rounded
        return (f16_element)(sign | (float_to_bits(float_from_bits(magnitude) + 0.5F) - float_to_bits(0.5F)));
    const uint32_t rounded = magnitude + 0xfff + (magnitude >> 13 & 1);
    return (f16_element)(sign | (rounded - ((127U - 15) << 23)) >> 13);
#endif
}
