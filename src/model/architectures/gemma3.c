// Gemma 3: a norm before and after each branch, GELU, and a window in five layers of six.
#include <math.h>

#include "model/tensors.h"

static const struct tensor_spec tensors[] = {
    ATTENTION_TENSORS, HEAD_NORM_TENSORS, FEED_FORWARD_TENSORS, BRANCH_NORM_TENSORS, {NULL},
};

// Published files do not say that this model scales its scores by the width's share of a head.
enum { LAYERS_OF_27B = 62 };

static void read_keys(struct keys *keys, struct shape *shape) {
    shape->embedding_scale = sqrtf((float)shape->width);
    const double usual = shape->layers == LAYERS_OF_27B ? sqrt((double)shape->heads / shape->width) : 0;
    shape->score_scale = (float)keys_real(keys, "attention.scale", usual);
    shape->window_rope_base = keys_real(keys, "rope.freq_base_swa", 10000);
    keys_refuse(keys, keys_real(keys, "final_logit_softcapping", 0) != 0, "a soft cap on the logits");
}

const struct architecture gemma3_architecture = {.name = "gemma3",
                                                 .tensors = tensors,
                                                 .rotary_halves = true,
                                                 .branch_norms = true,
                                                 .activation = ACTIVATION_GELU,
                                                 .window_period = 6,
                                                 .read = read_keys};
