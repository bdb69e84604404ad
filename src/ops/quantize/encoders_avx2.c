// The encoders for AVX2.
#include <immintrin.h>

#include "base/portable.h"
#include "format/floats.h"

enum { LANES = 8 };
typedef __m256 lanes;

#include "ops/quantize/lanes_cpu.h"

PORTABLE lanes least(lanes a, lanes b) {
    return _mm256_min_ps(a, b);
}

PORTABLE lanes greatest(lanes a, lanes b) {
    return _mm256_max_ps(a, b);
}

PORTABLE void store_halves(f16_element *halves, lanes values) {
    _mm_storeu_si128((__m128i_u *)halves, _mm256_cvtps_ph(values, _MM_FROUND_TO_NEAREST_INT));
}

#define ENCODERS encoders_avx2
#include "ops/quantize/encoders_cpu.h"
