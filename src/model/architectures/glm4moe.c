// GLM-4.5 to 4.7: dense layers first, then experts with a shared one. Only the larger models norm their
// heads.
#include "model/tensors.h"

static const struct tensor_spec tensors[] = {
    ATTENTION_TENSORS,
    HEAD_NORM_TENSORS,
    {"post_attention_norm", TENSOR_FEED_FORWARD_NORM, WIDTH, NO_EXTENT},
    DENSE_TENSORS,
    EXPERT_TENSORS,
    {"exp_probs_b", TENSOR_CHOICE_BIAS, EXPERTS, NO_EXTENT},
    SHARED_EXPERT_TENSORS,
    {NULL},
};

const struct architecture glm4moe_architecture = {.name = "glm4moe",
                                                  .tensors = tensors,
                                                  .rotary_halves = true,
                                                  .optional_head_norms = true,
                                                  .scored_router = true};
