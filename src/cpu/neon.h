// Building blocks for files named *_neon.c, which alone are compiled for Arm's dot-product and f16
// instructions.
#pragma once

#include <arm_neon.h>
#include <math.h>
#include <stdbool.h>
#include <stdint.h>

#include "base/sizes.h"

enum { FLOAT_LANES = 4, CACHE_LINE_BYTES = 64 };

// Arrays of registers need constant indices. See cpu/avx2.h.
#ifndef __SANITIZE_ADDRESS__
#undef UNROLL
#define UNROLL _Pragma("GCC unroll 16")
#endif

// Of the first four f16 numbers, or of the last four.
PORTABLE float32x4_t widen_halves(uint16x8_t bits, bool last) {
    const float16x8_t halves = vreinterpretq_f16_u16(bits);
    return last ? vcvt_high_f32_f16(halves) : vcvt_f32_f16(vget_low_f16(halves));
}

// exp(x) for x <= 0, as in cpu/avx2.h: good to 2e-7, and 0 below exp(-64).
PORTABLE float32x4_t exponential(float32x4_t x) {
    static const float terms[] = {1.0F / 720, 1.0F / 120, 1.0F / 24, 1.0F / 6, 1.0F / 2, 1, 1};
    const uint32x4_t negligible = vcltq_f32(x, vdupq_n_f32(-64));
    const float32x4_t n = vrndnq_f32(x * (float)M_LOG2E), rest = vfmsq_n_f32(x, n, (float)M_LN2);
    float32x4_t series = vdupq_n_f32(terms[0]);
    UNROLL
    for (size_t i = 1; i < COUNT_OF(terms); i++)
        series = vfmaq_f32(vdupq_n_f32(terms[i]), series, rest);
    const float32x4_t power = (float32x4_t)(((uint32x4_t)vcvtq_s32_f32(n) + 127) << 23);
    return (float32x4_t)vbicq_u32((uint32x4_t)(series * power), negligible);
}

// With e = exp(-|x|), it is 1 / (1 + e) above 0 and e / (1 + e) below.
PORTABLE float32x4_t logistic(float32x4_t x) {
    const float32x4_t e = exponential(-vabsq_f32(x));
    return vbslq_f32(vcltzq_f32(x), e, vdupq_n_f32(1)) / (1 + e);
}
