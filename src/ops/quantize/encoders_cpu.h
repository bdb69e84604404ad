// The table of encoders, compiled once for each instruction set. The including file names it ENCODERS, and
// defines `lanes`, `least`, `greatest` and `store_halves`.
#pragma once

#include <math.h>
#include <string.h>

#include "format/q8_0.h"
#include "ops/cast/cast.h"
#include "ops/quantize/long_blocks_cpu.h"
#include "ops/quantize/mxfp4_cpu.h"
#include "ops/quantize/quantize.h"
#include "ops/quantize/short_blocks_cpu.h"

static void f32_from_floats(const float *floats, void *elements, int64_t weights) {
    memcpy(elements, floats, (size_t)weights * sizeof *floats);
}

static void f16_from_floats(const float *floats, void *elements, int64_t weights) {
    int64_t i = 0;
    for (; i + LANES <= weights; i += LANES)
        store_halves((f16_element *)elements + i, load_lanes(floats + i));
    for (; i < weights; i++)
        ((f16_element *)elements)[i] = f16_from_float(floats[i]);
}

static void bf16_from_floats(const float *floats, void *elements, int64_t weights) {
    for (int64_t i = 0; i < weights; i++)
        ((bf16_element *)elements)[i] = bf16_from_float(floats[i]);
}

// Equals roundf, and vectorises. Adding a full half would round the float just below 0.5 up.
static int round_away(float value) {
    return (int)(value + copysignf(0x1.fffffep-2F, value));
}

static void q8_0_from_floats(const float *floats, void *blocks, int64_t weights) {
    for (int64_t at = 0; at < weights; at += Q8_0_WEIGHTS) {
        struct q8_0_block *block = (struct q8_0_block *)blocks + at / Q8_0_WEIGHTS;
        float largest = 0;
        for (int i = 0; i < Q8_0_WEIGHTS; i++)
            largest = fabsf(floats[at + i]) > largest ? fabsf(floats[at + i]) : largest;
        const float scale = largest / INT8_MAX;
        const float inverse = scale > 0x1p-128F ? 1 / scale : 0; // a smaller scale has no finite inverse
        block->scale = f16_from_float(scale);
        for (int i = 0; i < Q8_0_WEIGHTS; i++)
            block->integers[i] = (int8_t)round_away(floats[at + i] * inverse);
    }
}

// Half way from the largest F16 to the next power of two.
#define F16_LIMIT 65520.0F

const struct encoder ENCODERS[] = {
    {TAMIS_F32, INFINITY, f32_from_floats},
    {TAMIS_F16, F16_LIMIT, f16_from_floats},
    {TAMIS_BF16, 0x1.ffp127F, bf16_from_floats},
    {TAMIS_Q8_0, (F16_LIMIT) * (INT8_MAX), q8_0_from_floats},
    {TAMIS_Q4_0, (F16_LIMIT) * (Q4_0_ZERO), q4_0_from_floats},
    {TAMIS_Q5_0, (F16_LIMIT) * (Q5_0_ZERO), q5_0_from_floats},
    {TAMIS_Q4_1, F16_LIMIT, q4_1_from_floats},
    {TAMIS_Q5_1, F16_LIMIT, q5_1_from_floats},
    {TAMIS_Q4_K, (F16_LIMIT) * (K_HIGHEST_MULTIPLE), q4_k_from_floats},
    {TAMIS_Q5_K, (F16_LIMIT) * (K_HIGHEST_MULTIPLE), q5_k_from_floats},
    {TAMIS_Q6_K, (F16_LIMIT) * (Q6_K_HIGHEST_MULTIPLE) * (Q6_K_ZERO), q6_k_from_floats},
    {TAMIS_MXFP4, INFINITY, mxfp4_from_floats},
    {0},
};
