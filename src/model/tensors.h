// The names and shapes of a model's tensors. The loader checks a file against them, the converter a folder,
// and the synthesizer makes them.
#pragma once

#include <stdint.h>

#include "model/shape.h"

// What a tensor is for, whatever a file calls it. The order matters: layer_takes and others test ranges of
// roles, so a new one goes inside its group.
enum tensor_role {
    TENSOR_EMBEDDINGS,
    TENSOR_OUTPUT_NORM,
    TENSOR_INPUTS_EMBEDDINGS, // see struct layer_inputs
    TENSOR_INPUTS_PROJECTION,
    TENSOR_INPUTS_NORM,
    TENSOR_OUTPUT,
    // Of a layer.
    TENSOR_ATTENTION_NORM,
    TENSOR_QKV, // in place of the next three
    TENSOR_QUERY,
    TENSOR_KEY,
    TENSOR_VALUE,
    TENSOR_QUERY_NORM, // of each head, before it rotates
    TENSOR_KEY_NORM,
    TENSOR_SINKS,
    TENSOR_ATTENTION_OUTPUT,
    TENSOR_QUERY_DOWN, // latent attention's; these three in place of TENSOR_QUERY
    TENSOR_QUERY_DOWN_NORM,
    TENSOR_QUERY_UP,
    TENSOR_LATENT,
    TENSOR_LATENT_NORM,
    TENSOR_HEADS_TO_LATENT,
    TENSOR_LATENT_TO_HEADS,
    TENSOR_DELTA_QKV,
    TENSOR_DELTA_GATE,
    TENSOR_DELTA_BETA,
    TENSOR_DELTA_ALPHA,
    TENSOR_DELTA_CONVOLUTION,
    TENSOR_DELTA_DECAY,
    TENSOR_DELTA_ALPHA_BIAS,
    TENSOR_DELTA_NORM,
    TENSOR_DELTA_OUTPUT,
    TENSOR_POST_ATTENTION_NORM,
    TENSOR_FEED_FORWARD_NORM,
    TENSOR_GATE_AND_UP, // the rows of the next two
    TENSOR_GATE,
    TENSOR_UP,
    TENSOR_DOWN,
    TENSOR_ROUTER,
    TENSOR_CHOICE_BIAS,
    TENSOR_EXPERTS_GATE_AND_UP, // in place of the next two
    TENSOR_EXPERTS_GATE,
    TENSOR_EXPERTS_UP,
    TENSOR_EXPERTS_DOWN,
    TENSOR_ROUTER_NORM, // these five where the dense part runs beside the experts
    TENSOR_EXPERT_SCALES,
    TENSOR_EXPERTS_NORM,
    TENSOR_POST_DENSE_NORM,
    TENSOR_POST_EXPERTS_NORM,
    TENSOR_SHARED_GATE,
    TENSOR_SHARED_UP,
    TENSOR_SHARED_DOWN,
    TENSOR_SHARED_SWITCH,
    TENSOR_POST_FEED_FORWARD_NORM,
    TENSOR_INPUT_GATE,
    TENSOR_INPUT_PROJECTION,
    TENSOR_POST_INPUT_NORM,
    TENSOR_OUTPUT_SCALE,
    // Of a block for multi-token prediction, besides those of a layer. The last three are optional.
    TENSOR_DRAFT_PROJECTION,
    TENSOR_DRAFT_EMBEDDING_NORM,
    TENSOR_DRAFT_HIDDEN_NORM,
    TENSOR_DRAFT_OUTPUT_NORM,
    TENSOR_DRAFT_EMBEDDINGS,
    TENSOR_DRAFT_OUTPUT,
    TENSOR_ROLES
};

// The length of a side, in terms of a layer's sizes.
enum extent {
    NO_EXTENT, // a vector's columns
    ONE,
    VOCABULARY,
    WIDTH,
    TWO_WIDTHS,
    HIDDEN_WIDTH,
    TWO_HIDDEN_WIDTHS,
    EXPERTS,
    EXPERT_WIDTH,
    TWO_EXPERT_WIDTHS,
    HEADS,
    HEAD_SIZE,
    QUERY_WIDTH,
    TWO_QUERY_WIDTHS,
    KEY_WIDTH,
    QKV_WIDTH,
    QUERY_RANK, // these six of latent attention
    LATENT_QUERY_WIDTH,
    LATENT_SIZE,
    PLAIN_KEY_SIZE, // the part that does not rotate
    VALUE_SIZE,
    VALUE_WIDTH,
    DELTA_CHANNELS,
    DELTA_WIDTH,
    DELTA_HEADS,
    DELTA_HEAD_SIZE,
    DELTA_TAPS,
    INPUT_WIDTH,
    ALL_INPUTS_WIDTH,
    EXTENTS
};

// A weight. A matrix may also have a bias for each of its rows, and a scale.
struct tensor_spec {
    const char *name; // in GGUF, without the layer's prefix and its suffix
    enum tensor_role role;
    enum extent rows, columns;
};

// Rows that most architectures share.
// clang-format off
#define ATTENTION_TENSORS \
    {"attn_norm",   TENSOR_ATTENTION_NORM,   WIDTH,       NO_EXTENT}, \
    {"attn_qkv",    TENSOR_QKV,              QKV_WIDTH,   WIDTH}, \
    {"attn_q",      TENSOR_QUERY,            QUERY_WIDTH, WIDTH}, \
    {"attn_k",      TENSOR_KEY,              KEY_WIDTH,   WIDTH}, \
    {"attn_v",      TENSOR_VALUE,            KEY_WIDTH,   WIDTH}, \
    {"attn_output", TENSOR_ATTENTION_OUTPUT, WIDTH,       QUERY_WIDTH}

#define HEAD_NORM_TENSORS \
    {"attn_q_norm", TENSOR_QUERY_NORM, HEAD_SIZE, NO_EXTENT}, \
    {"attn_k_norm", TENSOR_KEY_NORM,   HEAD_SIZE, NO_EXTENT}

#define BRANCH_NORM_TENSORS \
    {"post_attention_norm", TENSOR_POST_ATTENTION_NORM,    WIDTH, NO_EXTENT}, \
    {"post_ffw_norm",       TENSOR_POST_FEED_FORWARD_NORM, WIDTH, NO_EXTENT}

#define DENSE_TENSORS \
    {"ffn_gate", TENSOR_GATE, HIDDEN_WIDTH, WIDTH}, \
    {"ffn_up",   TENSOR_UP,   HIDDEN_WIDTH, WIDTH}, \
    {"ffn_down", TENSOR_DOWN, WIDTH,        HIDDEN_WIDTH}

#define FEED_FORWARD_TENSORS {"ffn_norm", TENSOR_FEED_FORWARD_NORM, WIDTH, NO_EXTENT}, DENSE_TENSORS

#define FUSED_FEED_FORWARD_TENSORS \
    {"ffn_norm", TENSOR_FEED_FORWARD_NORM, WIDTH,             NO_EXTENT}, \
    {"ffn_up",   TENSOR_GATE_AND_UP,       TWO_HIDDEN_WIDTHS, WIDTH}, \
    {"ffn_down", TENSOR_DOWN,              WIDTH,             HIDDEN_WIDTH}

#define EXPERT_TENSORS \
    {"ffn_gate_inp",     TENSOR_ROUTER,              EXPERTS,           WIDTH}, \
    {"ffn_gate_up_exps", TENSOR_EXPERTS_GATE_AND_UP, TWO_EXPERT_WIDTHS, WIDTH}, \
    {"ffn_gate_exps",    TENSOR_EXPERTS_GATE,        EXPERT_WIDTH,      WIDTH}, \
    {"ffn_up_exps",      TENSOR_EXPERTS_UP,          EXPERT_WIDTH,      WIDTH}, \
    {"ffn_down_exps",    TENSOR_EXPERTS_DOWN,        WIDTH,             EXPERT_WIDTH}

#define SHARED_EXPERT_TENSORS \
    {"ffn_gate_shexp", TENSOR_SHARED_GATE, HIDDEN_WIDTH, WIDTH}, \
    {"ffn_up_shexp",   TENSOR_SHARED_UP,   HIDDEN_WIDTH, WIDTH}, \
    {"ffn_down_shexp", TENSOR_SHARED_DOWN, WIDTH,        HIDDEN_WIDTH}
// clang-format on

// Tensors outside the layers that divide each pair's frequency: one set, or LongRoPE's two.
#define ROPE_FACTORS "rope_freqs"
#define ROPE_SHORT_FACTORS "rope_factors_short"
#define ROPE_LONG_FACTORS "rope_factors_long"

// NULL if the architecture has no tensor of that role.
const struct tensor_spec *tensor_of_role(const struct architecture *architecture, enum tensor_role role);

// Whether a layer of that spec has a place for a tensor of its architecture.
bool layer_takes(const struct layer_spec *spec, enum tensor_role role);

// What counts the matrices that a tensor stacks; NO_EXTENT if it is a single one.
static inline enum extent stack_of_role(enum tensor_role role) {
    if (role == TENSOR_HEADS_TO_LATENT || role == TENSOR_LATENT_TO_HEADS)
        return HEADS;
    return role >= TENSOR_EXPERTS_GATE_AND_UP && role <= TENSOR_EXPERTS_DOWN ? EXPERTS : NO_EXTENT;
}

// What follows the name and a dot; empty if nothing does.
const char *suffix_of_role(enum tensor_role role);

// The groups of matrices that a family gives biases. A GGUF file needs no such word: it has the tensors or
// not.
enum bias { QKV_BIAS = 1 << 0, OUTPUT_BIAS = 1 << 1, FEED_FORWARD_BIAS = 1 << 2 };

// 0 for a role that has none.
unsigned bias_of_role(enum tensor_role role);

struct extents {
    int64_t length[EXTENTS];
};

// Outside the layers, any layer serves.
struct extents extents_of(const struct shape *shape, int layer, int64_t vocabulary_size);

enum { NO_LAYER = -1, TENSOR_NAME_BYTES = 64 };

// NO_LAYER for a name outside the layers.
long tensor_layer(const char *name);

// Whether a tensor of that name is no part of the text model: it drafts tokens, or reads images or sound.
bool tensor_is_skipped(const struct shape *shape, const char *name);

// Such as "blk.3.attn_q.bias", or without a layer "output.weight". Returns `full`.
const char *tensor_full_name(int layer, const char *name, const char *suffix, char full[TENSOR_NAME_BYTES]);
