// Qwen3's mixtures of experts: its attention, with experts in every layer.
#include "model/tensors.h"

static const struct tensor_spec tensors[] = {
    ATTENTION_TENSORS,
    HEAD_NORM_TENSORS,
    {"ffn_norm", TENSOR_FEED_FORWARD_NORM, WIDTH, NO_EXTENT},
    EXPERT_TENSORS,
    {NULL},
};

const struct architecture qwen3moe_architecture = {
    .name = "qwen3moe", .tensors = tensors, .rotary_halves = true};
