// The small operations on a row of activations that only some architectures have, and that no product can
// take in.
#pragma once

#include <math.h>

#include "base/context.h"
#include "base/portable.h"
#include "base/sizes.h"
#include "cuda/launch.h"
#include "format/floats.h"
#include "tamis/array.h"

// norm(x, w) is x divided by its RMS and multiplied by w.
enum rowwise_kind {
    // output = (output + norm(input, weights)) * scale. With `other`, the input first becomes
    // norm(input, input_weights) + norm(other, other_weights).
    ROWWISE_JOIN,
    // output *= sigmoid(norm(input, input_weights) . gate_weights), over `output_width` elements
    ROWWISE_SIGMOID_GATE,
    ROWWISE_GELU_GATE, // output = gelu(output) * other
    ROWWISE_SOFT_CAP,  // output = cap * tanh(output / cap)
};

struct rowwise {
    enum rowwise_kind kind;
    int32_t tokens;
    int32_t width, output_width;
    int32_t groups;       // a join's row is so many rows of `width`, each for itself; else 1
    int32_t other_stride; // floats from row to row
    float *input, *output;
    const float *other;
    const float *weights, *input_weights, *other_weights;
    const float *scale; // or NULL
    const void *gate_weights;
    tamis_type gate_type; // F32, F16 or BF16
    float epsilon, cap;
};

PORTABLE float rowwise_gate_weight(const struct rowwise *step, int i) {
    if (step->gate_type == TAMIS_F32)
        return ((const float *)step->gate_weights)[i];
    const uint16_t bits = ((const uint16_t *)step->gate_weights)[i];
    return step->gate_type == TAMIS_F16 ? f16_to_float(bits) : bf16_to_float(bits);
}

enum { ROWWISE_CAP_ELEMENTS = 4096 }; // of an item: a row of logits is too long for one

// The pieces of a token's work, which share nothing.
PORTABLE int rowwise_items(const struct rowwise *step) {
    return step->kind == ROWWISE_SOFT_CAP ? (int)divide_up(step->width, ROWWISE_CAP_ELEMENTS) : step->groups;
}

void rowwise_cpu(const struct cpu_settings *cpu, const struct rowwise *step);

// Queues the step on a stream of the context's device, which must be current.
tamis_status rowwise_gpu(tamis_context *context, void *stream, const struct rowwise *step);

C_LINKAGE int rowwise_launch(const struct launch *launch, void *stream, const struct rowwise *step);
