// Gemma 3: a norm before and after each branch, GELU, and a window in five layers of six.
#include <math.h>

#include "model/tensors.h"

static const struct tensor_spec tensors[] = {
    ATTENTION_TENSORS, HEAD_NORM_TENSORS, FEED_FORWARD_TENSORS, BRANCH_NORM_TENSORS, {NULL},
};

// Published files do not say that this model scales its scores by the width's share of a head.
enum { LAYERS_OF_27B = 62 };

// Ollama's files have other names for the bases or leave them out, and never state the scaling that the
// models with vision have.
static void read_rope(struct keys *keys, struct shape *shape) {
    shape->rope.base = keys_real(keys, "rope.freq_base", keys_real(keys, "rope.global.freq_base", 1e6));
    shape->window_rope_base =
        keys_real(keys, "rope.freq_base_swa", keys_real(keys, "rope.local.freq_base", 1e4));
    if (keys_have(keys, "vision.block_count") && !keys_have(keys, "rope.scaling.factor"))
        shape->rope.scaling = ROPE_LINEAR, shape->rope.factor = 8;
}

static void read_keys(struct keys *keys, struct shape *shape) {
    shape->embedding_scale = sqrtf((float)shape->width);
    const double usual = shape->layers == LAYERS_OF_27B ? sqrt((double)shape->heads / shape->width) : 0;
    shape->score_scale = (float)keys_real(keys, "attention.scale", usual);
    read_rope(keys, shape);
    shape->logit_cap = (float)keys_real(keys, "final_logit_softcapping", 0);
}

const struct architecture gemma3_architecture = {.name = "gemma3",
                                                 .tensors = tensors,
                                                 .rotary_halves = true,
                                                 .branch_norms = true,
                                                 .activation = ACTIVATION_GELU,
                                                 .norm_epsilon = 1e-6F,
                                                 .window_period = 6,
                                                 .read = read_keys};
