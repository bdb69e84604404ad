// Qwen3: Qwen2, with a norm of each query's and key's head.
#include "model/tensors.h"

static const struct tensor_spec tensors[] = {
    ATTENTION_TENSORS,
    HEAD_NORM_TENSORS,
    FEED_FORWARD_TENSORS,
    {NULL},
};

const struct architecture qwen3_architecture = {.name = "qwen3", .tensors = tensors, .rotary_halves = true};
