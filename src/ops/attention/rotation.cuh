// A head's input, an element at a time: its norm, RoPE, and its gate.
#pragma once

#include "cuda/primitives.cuh"
#include "ops/attention/attention.h"

// See thread_index_anew.
DEVICE int lane_index_anew() {
    return thread_index_anew() % WARP_LANES;
}

// An element becomes cosine * itself + sine * its partner.
struct rotation {
    int element, partner;
    float cosine, sine;
};

// In f32 the angle would lose its low bits.
DEVICE rotation rotation_of(const struct attention &step, int element, int position) {
    rotation turn = {element, element, 1, 0};
    if (element >= step.rotary_size)
        return turn;
    const int pairs = step.rotary_size / 2;
    const bool is_second = step.rotary_halves ? element >= pairs : element % 2;
    const int distance = step.rotary_halves ? pairs : 1;
    turn.partner = is_second ? element - distance : element + distance;
    const double turns =
        position * step.rope_frequencies[step.rotary_halves ? min(element, turn.partner) : element / 2];
    sincospif(2 * (float)(turns - floor(turns)), &turn.sine, &turn.cosine);
    const float magnitude = attention_rope_magnitude(&step);
    turn.cosine *= magnitude;
    turn.sine *= is_second ? magnitude : -magnitude;
    return turn;
}

// The whole warp calls this with one head, of at most MAX_SIZE elements.
template <int MAX_SIZE> DEVICE float inverse_rms(const float *head, int size, float epsilon) {
    float squares = 0;
    for_items<MAX_SIZE / WARP_LANES>(MAX_SIZE / WARP_LANES, [&](int i) {
        const int element = i * WARP_LANES + lane_index_anew();
        const float value = element < size ? head[element] : 0;
        squares = fmaf(value, value, squares);
    });
    return rsqrtf(lanes_sum(squares) / (float)size + epsilon);
}

DEVICE const float *attention_gates(const struct attention &step, int row, int head) {
    return step.qkv + row * attention_input_floats(&step) +
           (attention_query_input(&step, head) + 1) * step.head_size;
}
