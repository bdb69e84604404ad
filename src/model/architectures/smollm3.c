// SmolLM3: Llama, without RoPE in every fourth layer.
#include "model/tensors.h"

static const struct tensor_spec tensors[] = {
    ATTENTION_TENSORS,
    FEED_FORWARD_TENSORS,
    {NULL},
};

const struct architecture smollm3_architecture = {.name = "smollm3", .tensors = tensors, .rope_period = 4};
