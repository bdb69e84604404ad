// For kernels that are compiled both for AVX2 and for AVX-512. A "wide" vector is the longest that there is,
// and WIDE(name) is its intrinsic.
#pragma once

#include "cpu/avx2.h"

#ifdef __AVX512VNNI__
enum { HAS_VNNI = 1 };
#else
enum { HAS_VNNI = 0 };
#endif

#ifdef __AVX512BW__
enum { WIDE_LANES = 16 };
typedef __m512i wide_integers;
typedef __m512 wide_floats;
#define WIDE(name) _mm512_##name
#else
enum { WIDE_LANES = FLOAT_LANES };
typedef __m256i wide_integers;
typedef __m256 wide_floats;
#define WIDE(name) _mm256_##name
#endif
