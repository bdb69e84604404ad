// RoPE, an element at a time.
#pragma once

#include "cuda/primitives.cuh"
#include "ops/attention/attention.h"

// The cosine and sine for the pair that an element belongs to. In f32 the angle would lose its low bits.
DEVICE float2 rotation_of(const struct attention &step, int element, int position) {
    float2 rotation = {1, 0};
    if (element < step.rotary_size) {
        const double turns = position * step.turns[element / 2];
        sincospif(2 * (float)(turns - floor(turns)), &rotation.y, &rotation.x);
    }
    return rotation;
}

DEVICE float rotated(const struct attention &step, const float *head, int element, float2 rotation) {
    const float own = __ldcg(head + element);
    const float partner = element < step.rotary_size ? __ldcg(head + (element ^ 1)) : 0;
    return own * rotation.x + (element % 2 ? partner : -partner) * rotation.y;
}
