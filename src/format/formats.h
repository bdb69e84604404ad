// The list of weight formats. It drives every kernel's instantiation, the tests and the benchmarks.
#pragma once

#include "format/floats.h"
#include "format/iq4_nl.h"
#include "format/iq4_xs.h"
#include "format/mxfp4.h"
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
#include "tamis/array.h"

// X(name, NAME), where the public type is TAMIS_NAME.
#define FLOAT_FORMATS(X) X(f32, F32) X(f16, F16) X(bf16, BF16)

// clang-format off
#define BLOCK_FORMATS(X)                                                                                     \
    X(q4_0, Q4_0) X(q4_1, Q4_1) X(q4_2, Q4_2) X(q5_0, Q5_0) X(q5_1, Q5_1) X(q8_0, Q8_0)                      \
    X(q2_k, Q2_K) X(q3_k, Q3_K) X(q4_k, Q4_K) X(q5_k, Q5_K) X(q6_k, Q6_K)                                    \
    X(iq4_nl, IQ4_NL) X(iq4_xs, IQ4_XS) X(mxfp4, MXFP4)
// clang-format on
