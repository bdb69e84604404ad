// Qwen3.5 and 3.6, dense or with experts: gated DeltaNet, and gated attention in every fourth layer.
#include "model/tensors.h"

// clang-format off
static const struct tensor_spec tensors[] = {
    {"attn_norm",   TENSOR_ATTENTION_NORM,   WIDTH,            NO_EXTENT},
    {"attn_q",      TENSOR_QUERY,            TWO_QUERY_WIDTHS, WIDTH},
    {"attn_k",      TENSOR_KEY,              KEY_WIDTH,        WIDTH},
    {"attn_v",      TENSOR_VALUE,            KEY_WIDTH,        WIDTH},
    {"attn_output", TENSOR_ATTENTION_OUTPUT, WIDTH,            QUERY_WIDTH},
    HEAD_NORM_TENSORS,

    {"attn_qkv",   TENSOR_DELTA_QKV,         DELTA_CHANNELS,  WIDTH},
    {"attn_gate",  TENSOR_DELTA_GATE,        DELTA_WIDTH,     WIDTH},
    {"ssm_beta",   TENSOR_DELTA_BETA,        DELTA_HEADS,     WIDTH},
    {"ssm_alpha",  TENSOR_DELTA_ALPHA,       DELTA_HEADS,     WIDTH},
    {"ssm_conv1d", TENSOR_DELTA_CONVOLUTION, DELTA_CHANNELS,  DELTA_TAPS},
    {"ssm_a",      TENSOR_DELTA_DECAY,       DELTA_HEADS,     NO_EXTENT},
    {"ssm_dt",     TENSOR_DELTA_ALPHA_BIAS,  DELTA_HEADS,     NO_EXTENT},
    {"ssm_norm",   TENSOR_DELTA_NORM,        DELTA_HEAD_SIZE, NO_EXTENT},
    {"ssm_out",    TENSOR_DELTA_OUTPUT,      WIDTH,           DELTA_WIDTH},

    {"post_attention_norm", TENSOR_FEED_FORWARD_NORM, WIDTH, NO_EXTENT},
    DENSE_TENSORS,
    EXPERT_TENSORS,
    SHARED_EXPERT_TENSORS,
    {"ffn_gate_inp_shexp", TENSOR_SHARED_SWITCH, WIDTH, NO_EXTENT},
    {NULL},
};
// clang-format on

const struct architecture qwen35_architecture = {
    .name = "qwen35", .tensors = tensors, .rotary_halves = true, .mixer = MIXER_HYBRID};
const struct architecture qwen35moe_architecture = {
    .name = "qwen35moe", .tensors = tensors, .rotary_halves = true, .mixer = MIXER_HYBRID};
