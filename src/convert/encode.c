#include "convert/encode.h"

#include <math.h>
#include <string.h>

#include "format/floats.h"
#include "format/q8_0.h"

static void f32_from_floats(const float *floats, void *elements, int64_t weights) {
    memcpy(elements, floats, (size_t)weights * sizeof *floats);
}

static void f16_from_floats(const float *floats, void *elements, int64_t weights) {
    for (int64_t i = 0; i < weights; i++)
        ((f16_element *)elements)[i] = f16_from_float(floats[i]);
}

// Rounds to the nearest, ties to even.
static void bf16_from_floats(const float *floats, void *elements, int64_t weights) {
    for (int64_t i = 0; i < weights; i++) {
        const uint32_t bits = float_to_bits(floats[i]);
        ((bf16_element *)elements)[i] = (bf16_element)((bits + 0x7fff + (bits >> 16 & 1)) >> 16);
    }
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

static const struct encoder encoders[] = {
    {TAMIS_F32, TAMIS_F32, INFINITY, f32_from_floats},
    {TAMIS_F16, TAMIS_F16, F16_LIMIT, f16_from_floats},
    {TAMIS_BF16, TAMIS_BF16, 0x1.ffp127F, bf16_from_floats},
    {TAMIS_Q8_0, TAMIS_F16, (F16_LIMIT) * (INT8_MAX), q8_0_from_floats},
};

const struct encoder *encoder_for(tamis_type type, int64_t columns) {
    for (;;) {
        const struct encoder *encoder = encoders;
        while (encoder->type != type)
            encoder++;
        if (tamis_row_bytes(type, columns) >= 0)
            return encoder;
        type = encoder->fallback;
    }
}
