// Gemma 4: Gemma 3, with longer heads in the layers without a window. The 26B runs experts beside its dense
// part. E2B and E4B give each layer an embedding of its own, and their last layers read earlier ones' caches.
#include <math.h>

#include "model/tensors.h"

// clang-format off
static const struct tensor_spec tensors[] = {
    ATTENTION_TENSORS,
    HEAD_NORM_TENSORS,
    FEED_FORWARD_TENSORS,
    BRANCH_NORM_TENSORS,
    {"layer_output_scale", TENSOR_OUTPUT_SCALE, ONE, NO_EXTENT},

    EXPERT_TENSORS,
    {"ffn_gate_inp",    TENSOR_ROUTER_NORM,       WIDTH,   NO_EXTENT},
    {"ffn_down_exps",   TENSOR_EXPERT_SCALES,     EXPERTS, NO_EXTENT},
    {"pre_ffw_norm_2",  TENSOR_EXPERTS_NORM,      WIDTH,   NO_EXTENT},
    {"post_ffw_norm_1", TENSOR_POST_DENSE_NORM,   WIDTH,   NO_EXTENT},
    {"post_ffw_norm_2", TENSOR_POST_EXPERTS_NORM, WIDTH,   NO_EXTENT},

    {"inp_gate",  TENSOR_INPUT_GATE,       INPUT_WIDTH, WIDTH},
    {"proj",      TENSOR_INPUT_PROJECTION, WIDTH,       INPUT_WIDTH},
    {"post_norm", TENSOR_POST_INPUT_NORM,  WIDTH,       NO_EXTENT},
    {NULL},
};
// clang-format on

static void read_keys(struct keys *keys, struct shape *shape) {
    shape->embedding_scale = sqrtf((float)shape->width);
    shape->score_scale = 1;
    shape->window_rope_base = keys_real(keys, "rope.freq_base_swa", 10000);
    shape->logit_cap = (float)keys_real(keys, "final_logit_softcapping", 0);
    shape->layer_input_width =
        keys_size(keys, "embedding_length_per_layer_input", 0, MODEL_MAX_WIDTH / shape->layers, 0);
}

const struct architecture gemma4_architecture = {.name = "gemma4",
                                                 .tensors = tensors,
                                                 .mixer = MIXER_TWO_KINDS,
                                                 .rotary_halves = true,
                                                 .branch_norms = true,
                                                 .dense_beside_experts = true,
                                                 .activation = ACTIVATION_GELU,
                                                 .window_period = 6,
                                                 .read = read_keys};
