// Llama 1 to 3, Mistral, Mixtral and SmolLM2.
#include "model/tensors.h"

static const struct tensor_spec tensors[] = {
    ATTENTION_TENSORS,
    FEED_FORWARD_TENSORS,
    EXPERT_TENSORS,
    {NULL},
};

const struct architecture llama_architecture = {.name = "llama", .tensors = tensors};
