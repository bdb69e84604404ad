// Phi-3 and Phi-4: fused matrices, and in the long models RoPE factors for short contexts and for long ones.
#include "model/tensors.h"

static const struct tensor_spec tensors[] = {
    ATTENTION_TENSORS,
    FUSED_FEED_FORWARD_TENSORS,
    {NULL},
};

const struct architecture phi3_architecture = {.name = "phi3", .tensors = tensors, .rotary_halves = true};
