// gpt-oss: experts with a clamped activation, attention with sinks, and a window in every other layer.
#include "model/tensors.h"

static const struct tensor_spec tensors[] = {
    ATTENTION_TENSORS,
    {"attn_sinks", TENSOR_SINKS, HEADS, NO_EXTENT},
    {"post_attention_norm", TENSOR_FEED_FORWARD_NORM, WIDTH, NO_EXTENT},
    EXPERT_TENSORS,
    {NULL},
};

// Its YaRN ramp is as in its makers' code. llama.cpp widens it.
const struct architecture gpt_oss_architecture = {.name = "gpt-oss",
                                                  .tensors = tensors,
                                                  .rotary_halves = true,
                                                  .activation = ACTIVATION_CLAMPED_SILU,
                                                  .window_period = 2,
                                                  .exact_yarn_ramp = true};
