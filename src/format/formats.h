// The list of weight formats. It drives every kernel's instantiation, the tests and the benchmarks.
#pragma once

#include "format/floats.h"
#include "format/iq1_m.h"
#include "format/iq1_s.h"
#include "format/iq2_s.h"
#include "format/iq2_xs.h"
#include "format/iq2_xxs.h"
#include "format/iq3_s.h"
#include "format/iq3_xxs.h"
#include "format/iq4_nl.h"
#include "format/iq4_xs.h"
#include "format/mxfp4.h"
#include "format/nvfp4.h"
#include "format/q2_k.h"
#include "format/q3_k.h"
#include "format/q4_0.h"
#include "format/q4_1.h"
#include "format/q4_2.h"
#include "format/q4_k.h"
#include "format/q5_0.h"
#include "format/q5_1.h"
#include "format/q5_k.h"
#include "format/q6_k.h"
#include "format/q8_0.h"
#include "format/tq1_0.h"
#include "format/tq2_0.h"
#include "tamis/array.h"

// X(name, NAME), where the public type is TAMIS_NAME.
#define FLOAT_FORMATS(X) X(f32, F32) X(f16, F16) X(bf16, BF16)

// clang-format off
// On the CPU these have kernels of their own, in runs_cpu.h and groups_avx2.h, which read them still packed.
#define CPU_TUNED_FORMATS(X)                                                                                 \
    X(q4_0, Q4_0) X(q4_1, Q4_1) X(q4_2, Q4_2) X(q5_0, Q5_0) X(q5_1, Q5_1) X(q8_0, Q8_0)                      \
    X(q2_k, Q2_K) X(q3_k, Q3_K) X(q4_k, Q4_K) X(q5_k, Q5_K) X(q6_k, Q6_K)                                    \
    X(iq4_nl, IQ4_NL) X(iq4_xs, IQ4_XS) X(mxfp4, MXFP4)

// These need nothing but their header.
#define GENERIC_FORMATS(X)                                                                                   \
    X(iq1_s, IQ1_S) X(iq1_m, IQ1_M) X(iq2_xxs, IQ2_XXS) X(iq2_xs, IQ2_XS) X(iq2_s, IQ2_S)                    \
    X(iq3_xxs, IQ3_XXS) X(iq3_s, IQ3_S) X(tq1_0, TQ1_0) X(tq2_0, TQ2_0) X(nvfp4, NVFP4)
// clang-format on

#define BLOCK_FORMATS(X) CPU_TUNED_FORMATS(X) GENERIC_FORMATS(X)
