// A head's input, an element at a time: its norm, RoPE, and its gate.
#pragma once

#include "cuda/primitives.cuh"
#include "ops/attention/attention.h"

// See thread_index_anew.
DEVICE int lane_index_anew() {
    return thread_index_anew() % WARP_LANES;
}

// For a value that all lanes have. It shows the compiler that a branch on it leaves the warp whole.
DEVICE int warp_uniform(int value) {
    return __shfl_sync(ALL_LANES, value, 0);
}

// Keeps the compiler from putting off the value's computation until after a wait.
DEVICE void settle(unsigned &value) {
    asm volatile("" : "+r"(value));
}

DEVICE void settle(float &value) {
    asm volatile("" : "+f"(value));
}

template <typename Element> DEVICE void settle(Element *&address) {
    asm volatile("" : "+l"(address));
}

// An element becomes cosine * itself + sine * its partner.
struct rotation {
    int element, partner;
    float cosine, sine;
};

// Itself, if it does not rotate.
DEVICE int partner_of(const struct attention &step, int element) {
    const int size = step.rotary_size, pairs = size >> 1, halves = step.rotary_halves;
    const int distance = halves ? pairs : 1, is_second = halves ? element >= pairs : element & 1;
    return element + (element < size) * (is_second ? -distance : distance);
}

// In f32 the whole turns would take the angle's low bits. Within half a turn, the quick sine errs by 2^-21.
// It has no branch, so a lane's loads for several elements overlap.
DEVICE rotation rotation_of(const struct attention &step, int element, int position) {
    const int partner = partner_of(step, element);
    const bool rotates = partner != element;
    const double turns =
        position *
        (rotates ? __ldg(step.rope_frequencies + (min(element, partner) >> !step.rotary_halves)) : 0);
    const float angle = (float)(2 * M_PI * (turns - rint(turns))),
                magnitude = attention_rope_magnitude(&step);
    return {element, partner, rotates ? __cosf(angle) * magnitude : 1,
            rotates ? __sinf(angle) * (partner < element ? magnitude : -magnitude) : 0};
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
