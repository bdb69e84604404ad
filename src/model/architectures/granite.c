// IBM's Granite 3 and 4, dense or with experts: Llama, with four constant factors.
#include "model/tensors.h"

static const struct tensor_spec tensors[] = {
    ATTENTION_TENSORS, FEED_FORWARD_TENSORS, EXPERT_TENSORS, SHARED_EXPERT_TENSORS, {NULL},
};

static void read_keys(struct keys *keys, struct shape *shape) {
    shape->embedding_scale = (float)keys_real(keys, "embedding_scale", 0);
    shape->score_scale = (float)keys_real(keys, "attention.scale", 0);
    shape->branch_scale = (float)keys_real(keys, "residual_scale", 0);
    shape->logit_divisor = (float)keys_real(keys, "logit_scale", KEY_REQUIRED);
    if (!keys_flag(keys, "rope.scaling.finetuned",
                   true)) // which is how these files say that there is no RoPE
        shape->rotary_size = 0;
}

const struct architecture granite_architecture = {.name = "granite", .tensors = tensors, .read = read_keys};
const struct architecture granitemoe_architecture = {
    .name = "granitemoe", .tensors = tensors, .read = read_keys};
