// GLM-4.7-Flash: latent attention, and after the first layers experts with a shared one.
#include <math.h>

#include "model/tensors.h"

// clang-format off
static const struct tensor_spec tensors[] = {
    {"attn_norm",      TENSOR_ATTENTION_NORM,   WIDTH,              NO_EXTENT},
    {"attn_q",         TENSOR_QUERY,            LATENT_QUERY_WIDTH, WIDTH},
    {"attn_q_a",       TENSOR_QUERY_DOWN,       QUERY_RANK,         WIDTH},
    {"attn_q_a_norm",  TENSOR_QUERY_DOWN_NORM,  QUERY_RANK,         NO_EXTENT},
    {"attn_q_b",       TENSOR_QUERY_UP,         LATENT_QUERY_WIDTH, QUERY_RANK},
    {"attn_kv_a_mqa",  TENSOR_LATENT,           HEAD_SIZE,          WIDTH},
    {"attn_kv_a_norm", TENSOR_LATENT_NORM,      LATENT_SIZE,        NO_EXTENT},
    {"attn_k_b",       TENSOR_HEADS_TO_LATENT,  LATENT_SIZE,        PLAIN_KEY_SIZE},
    {"attn_v_b",       TENSOR_LATENT_TO_HEADS,  VALUE_SIZE,         LATENT_SIZE},
    {"attn_output",    TENSOR_ATTENTION_OUTPUT, WIDTH,              VALUE_WIDTH},
    FEED_FORWARD_TENSORS,
    EXPERT_TENSORS,
    {"exp_probs_b", TENSOR_CHOICE_BIAS, EXPERTS, NO_EXTENT},
    SHARED_EXPERT_TENSORS,
    {NULL},
};
// clang-format on

// GLM-4.7-Flash's files need not say that it routes by sigmoid. Only such routers have a bias for the choice.
static bool has_choice_bias(const struct keys *keys, const struct shape *shape) {
    char name[TENSOR_NAME_BYTES];
    return gguf_find_tensor(keys->file, tensor_full_name(shape->layers - 1, "exp_probs_b", "bias", name));
}

static void read_keys(struct keys *keys, struct shape *shape) {
    if (!keys_have(keys, "expert_gating_func") && !has_choice_bias(keys, shape))
        shape->experts.rule = ROUTER_SOFTMAX;
    shape->score_scale = 1 / sqrtf((float)shape->latent.key_size);
    struct rope *rope = &shape->rope;
    const double weight = 10 * keys_real(keys, "rope.scaling.yarn_log_multiplier", 0);
    if (rope->scaling == ROPE_YARN && weight != 0) {
        shape->latent.yarn_weight = weight;
        shape->score_scale *= (float)pow(yarn_magnitude(rope->factor, weight), 2);
        rope->magnitude = (rope->magnitude ? rope->magnitude : 1) / yarn_magnitude(rope->factor, 1);
    }
}

const struct architecture deepseek2_architecture = {
    .name = "deepseek2", .tensors = tensors, .mixer = MIXER_LATENT, .scored_router = true, .read = read_keys};
