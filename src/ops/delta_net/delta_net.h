// A gated DeltaNet step for the rows of a pass. In place of a cache, each head has a matrix S, and a row does
//
//     q, k, v = silu(convolution over this row and the three before it), with q and k scaled to length 1
//     S = decay * S;  S = S + beta * k * (v - k S);  output = rms_norm(q S / sqrt(head_size)) * silu(gate)
//
// The state cannot be rewound, so each row must be run exactly once, in order. A draft may be rejected, so it
// goes on from the state of the row before it, and leaves the result in a slot of its own.
//
// A row's result never depends on the other segments. On the CPU it does not depend on where its own begins
// either. On a GPU it depends on whether it is a decoding row, and a prompt must be cut only at multiples of
// DELTA_NET_CHUNK rows to keep its bits.
#pragma once

#include <math.h>
#include <stdint.h>

#include "base/sizes.h"
#include "ops/segments.h"

enum {
    DELTA_NET_MAX_HEAD_SIZE = 128,
    DELTA_NET_TAPS = 4, // of the convolution
    DELTA_NET_CHUNK = 16,
    DELTA_NET_STRIPE = 32, // in the state, a head is padded with zeros to a multiple of this
};

struct delta_net_shape {
    int key_heads;
    int heads; // of values: a multiple of key_heads. Head h uses the query and the key of head h % key_heads.
    int head_size;
};

struct delta_net {
    struct delta_net_shape shape;
    // [rows][delta_net_input_floats]: the channels, which are all queries, all keys and all values; then
    // [heads][head_size] of gates; [heads] of beta's logits; and [heads] of alpha.
    const float *input;
    float *output; // [rows][heads][head_size]
    struct segments segments;
    // This layer's state in slot 0, aligned to 16 bytes and updated in place. A segment at position 0 ignores
    // what it holds.
    float *states;
    int64_t state_stride;     // floats from slot to slot: a multiple of 4
    const float *convolution; // [channels][DELTA_NET_TAPS]: the last tap meets the row itself
    // [heads]: decay = exp(decay_rate * softplus(alpha + alpha_bias)), with a negative rate.
    const float *decay_rate, *alpha_bias;
    const float *norm; // [head_size]
    float norm_epsilon;
    int first_draft_slot; // for a draft in row 1; later rows have later slots
};

PORTABLE int delta_net_channels(struct delta_net_shape shape) {
    return (2 * shape.key_heads + shape.heads) * shape.head_size;
}

PORTABLE int delta_net_input_floats(struct delta_net_shape shape) {
    return delta_net_channels(shape) + shape.heads * (shape.head_size + 2);
}

enum delta_net_part { DELTA_NET_QUERY, DELTA_NET_KEY, DELTA_NET_VALUE, DELTA_NET_PARTS };

PORTABLE int delta_net_padded_size(struct delta_net_shape shape) {
    return (shape.head_size + DELTA_NET_STRIPE - 1) / DELTA_NET_STRIPE * DELTA_NET_STRIPE;
}

// A head's state is S, in an order that suits the device, and then its tail: the last rows' inputs to the
// convolution, as [parts][DELTA_NET_TAPS - 1][padded size]. Heads that share a key each have a copy of its
// tail, so that none waits for another.
PORTABLE int delta_net_head_floats(struct delta_net_shape shape) {
    const int padded = delta_net_padded_size(shape);
    return padded * (padded + DELTA_NET_PARTS * (DELTA_NET_TAPS - 1));
}

// Of one layer and one sequence. It is a multiple of 32.
PORTABLE int64_t delta_net_state_floats(struct delta_net_shape shape) {
    return (int64_t)shape.heads * delta_net_head_floats(shape);
}

// Of the state after the segment.
PORTABLE int delta_net_slot(const struct delta_net *step, const struct segment *segment) {
    return segment->draft ? step->first_draft_slot + segment->first_row - 1 : segment->slot;
}

PORTABLE float *delta_net_matrix(const struct delta_net *step, int slot, int head) {
    return step->states + slot * step->state_stride + (int64_t)head * delta_net_head_floats(step->shape);
}

// The oldest row's comes first.
PORTABLE float *delta_net_tail(const struct delta_net *step, int slot, int head, int part) {
    const int64_t padded = delta_net_padded_size(step->shape);
    return delta_net_matrix(step, slot, head) + padded * (padded + (int64_t)part * (DELTA_NET_TAPS - 1));
}

// The first channel of a head's query, key or value.
PORTABLE int delta_net_channel(struct delta_net_shape shape, int head, int part) {
    return (part * shape.key_heads + (part == DELTA_NET_VALUE ? head : head % shape.key_heads)) *
           shape.head_size;
}

PORTABLE const float *delta_net_row(const struct delta_net *step, int64_t row) {
    return step->input + row * delta_net_input_floats(step->shape);
}

// These three are places in a row of the input.
PORTABLE int delta_net_gate_at(struct delta_net_shape shape, int head) {
    return delta_net_channels(shape) + head * shape.head_size;
}

PORTABLE int delta_net_beta_at(struct delta_net_shape shape, int head) {
    return delta_net_gate_at(shape, shape.heads) + head;
}

PORTABLE int delta_net_alpha_at(struct delta_net_shape shape, int head) {
    return delta_net_beta_at(shape, shape.heads) + head;
}

PORTABLE float softplus(float x) {
    return fmaxf(x, 0) + log1pf(expf(-fabsf(x)));
}

// A GPU's exact root and division would take a tenth of a decoding step.
PORTABLE float delta_net_inverse_root(float x) {
#ifdef __CUDA_ARCH__
    return rsqrtf(x);
#else
    return 1 / sqrtf(x);
#endif
}

// What scales a query or a key to length 1, from the sum of its squares.
PORTABLE float delta_net_inverse_length(float squares) {
    return delta_net_inverse_root(squares + 1e-6F);
}

// What takes a head's q S to its RMS norm, from the sum of its squares.
PORTABLE float delta_net_output_scale(const struct delta_net *step, float squares) {
    const float size = (float)step->shape.head_size;
    return delta_net_inverse_root(squares / size + step->norm_epsilon * size);
}
