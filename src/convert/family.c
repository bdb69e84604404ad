#include "convert/family.h"

#include <math.h>
#include <stdlib.h>
#include <string.h>
#include <strings.h>

#include "base/name_list.h"
#include "base/sizes.h"
#include "convert/config.h"
#include "convert/settings.h"

// Refuses a number that is there and is not the one that the architecture has built in.
static tamis_status require_number(struct error *error, const json_object *json, const char *name,
                                   double value) {
    const json_object *item = json_member(json, name);
    return !item || json_number(item) == value ? TAMIS_OK : setting_refuse(error, "this value of", name);
}

static tamis_status read_qwen3_moe(struct error *error, const json_object *json, struct config *config) {
    (void)config;
    if (!json_is_true(json_member(json, "norm_topk_prob")))
        return setting_refuse(error, "norm_topk_prob", "false");
    if (json_length(json_member(json, "mlp_only_layers")))
        return setting_refuse(error, "mlp_only_layers", "");
    return require_number(error, json, "decoder_sparse_step", 1);
}

static tamis_status read_gpt_oss(struct error *error, const json_object *json, struct config *config) {
    (void)config;
    TRY(require_number(error, json, "swiglu_limit", 7));
    return require_number(error, json, "swiglu_alpha", 1.702);
}

static tamis_status read_glm_experts(struct error *error, const json_object *json, struct config *config) {
    struct experts_shape *experts = &config->shape.experts;
    int shared, groups, chosen_groups;
    TRY(setting_count(error, json, "n_shared_experts", MODEL_MAX_WIDTH / experts->hidden_width, &shared));
    experts->shared_width = shared * experts->hidden_width;
    TRY(setting_count(error, json, "first_k_dense_replace", config->shape.layers, &experts->dense_layers));
    experts->rule = ROUTER_SIGMOID;
    TRY(setting_flag(error, json, "norm_topk_prob", true, &experts->normalize));
    TRY(setting_float(error, json, "routed_scaling_factor", 1, &experts->scale));
    TRY(setting_size(error, json, "n_group", 1, INT32_MAX, &groups));
    TRY(setting_size(error, json, "topk_group", 1, INT32_MAX, &chosen_groups));
    if (chosen_groups < groups)
        return setting_refuse(error, "choosing among groups of experts", "(n_group)");
    return setting_flag(error, json, "use_qk_norm", false, &config->head_norms);
}

static tamis_status read_granite(struct error *error, const json_object *json, struct config *config) {
    struct shape *shape = &config->shape;
    TRY(setting_float(error, json, "embedding_multiplier", 1, &shape->embedding_scale));
    TRY(setting_float(error, json, "attention_multiplier", 1, &shape->score_scale));
    TRY(setting_float(error, json, "residual_multiplier", 1, &shape->branch_scale));
    return setting_float(error, json, "logits_scaling", 1, &shape->logit_divisor);
}

static tamis_status read_gemma3(struct error *error, const json_object *json, struct config *config) {
    if (json_is_true(json_member(json, "use_bidirectional_attention")))
        return setting_refuse(error, "use_bidirectional_attention", "");
    TRY(require_number(error, json, "attn_logit_softcapping", 0));
    TRY(setting_float(error, json, "final_logit_softcapping", 0, &config->shape.logit_cap));
    double divisor;
    TRY(setting_real(error, json, "query_pre_attn_scalar", 256, &divisor));
    config->shape.score_scale = (float)(1 / sqrt(divisor));
    return TAMIS_OK;
}

static tamis_status read_smollm3(struct error *error, const json_object *json, struct config *config) {
    const json_object *rotates = json_member(json, "no_rope_layers"); // despite its name
    if (config->shape.window && !json_member(json, "layer_types"))
        return setting_refuse(error, "use_sliding_window without", "layer_types");
    for (int layer = 0; rotates && layer < config->shape.layers; layer++)
        if (json_object_get_boolean(json_item(rotates, layer)) !=
            ((layer + 1) % smollm3_architecture.rope_period != 0))
            return setting_refuse(error, "no_rope_layers", "other than every fourth");
    return rotates ? TAMIS_OK
                   : require_number(error, json, "no_rope_layer_interval", smollm3_architecture.rope_period);
}

static tamis_status read_glm_lite(struct error *error, const json_object *json, struct config *config) {
    struct shape *shape = &config->shape;
    struct latent_shape *latent = &shape->latent;
    TRY(read_glm_experts(error, json, config));
    const json_object *kinds = json_member(json, "mlp_layer_types");
    for (int layer = 0, dense = 0; layer < smaller(json_length(kinds), shape->layers); layer++) {
        const bool is_dense = strcmp(setting_text(json_item(kinds, layer), ""), "dense") == 0;
        if (is_dense && dense < layer)
            return setting_refuse(error, "mlp_layer_types", "with a dense layer after experts");
        shape->experts.dense_layers = dense += is_dense;
    }
    if (json_is_false(json_member(json, "rope_interleave")))
        return setting_refuse(error, "rope_interleave", "false");
    const int rotary_size = shape->head_size;
    TRY(setting_size(error, json, "num_attention_heads", SETTING_REQUIRED, LATENT_MAX_HEADS, &shape->heads));
    TRY(setting_size(error, json, "kv_lora_rank", SETTING_REQUIRED,
                     (int)smaller(ATTENTION_MAX_HEAD_SIZE, ATTENTION_MAX_KEY_SIZE - rotary_size),
                     &latent->size));
    TRY(setting_count(error, json, "q_lora_rank", MODEL_MAX_WIDTH, &latent->query_rank));
    TRY(setting_size(error, json, "qk_nope_head_dim", SETTING_REQUIRED, ATTENTION_MAX_KEY_SIZE - rotary_size,
                     &latent->key_size));
    latent->key_size += rotary_size;
    shape->head_size += latent->size;
    shape->kv_heads = 1;
    return setting_size(error, json, "v_head_dim", SETTING_REQUIRED, ATTENTION_MAX_KEY_SIZE,
                        &latent->value_size);
}

static tamis_status read_attention_period(struct error *error, const json_object *json, struct shape *shape) {
    const json_object *kinds = json_member(json, "layer_types");
    if (!kinds)
        return setting_size(error, json, "full_attention_interval", 4, MODEL_MAX_LAYERS,
                            &shape->attention_period);
    for (int layer = 0; layer < shape->layers; layer++) {
        const bool attends = strcmp(setting_text(json_item(kinds, layer), ""), "full_attention") == 0;
        if (attends && !shape->attention_period)
            shape->attention_period = layer + 1;
        if (attends != (shape->attention_period && (layer + 1) % shape->attention_period == 0))
            return setting_refuse(error, "layer_types", "that do not repeat");
    }
    return shape->attention_period ? TAMIS_OK
                                   : setting_refuse(error, "layer_types", "without full_attention");
}

static tamis_status read_qwen35(struct error *error, const json_object *json, struct config *config) {
    struct delta_net_shape *delta = &config->shape.delta;
    TRY(setting_size(error, json, "linear_num_key_heads", 16, MODEL_MAX_HEADS, &delta->key_heads));
    TRY(setting_size(error, json, "linear_num_value_heads", 32, MODEL_MAX_HEADS, &delta->heads));
    TRY(setting_size(error, json, "linear_key_head_dim", 128, DELTA_NET_MAX_HEAD_SIZE, &delta->head_size));
    if (delta->heads % delta->key_heads)
        return FAIL(error, TAMIS_BAD_FILE,
                    "linear_num_value_heads is no multiple of linear_num_key_heads; correct the file");
    TRY(require_number(error, json, "linear_value_head_dim", delta->head_size));
    TRY(require_number(error, json, "linear_conv_kernel_dim", DELTA_NET_TAPS));
    return read_attention_period(error, json, &config->shape);
}

// transformers first had keys for the layers without a window, and now has an object for each. They must
// agree with the last's, and a layer whose tensors do not is refused by its shape.
static tamis_status read_full_heads(struct error *error, const json_object *json, struct shape *shape) {
    shape->window_heads.kv_heads = shape->kv_heads;
    shape->window_heads.size = shape->head_size;
    const json_object *layers = json_member(json, "per_layer_config"), *last = NULL;
    for (struct json_members each = json_members(layers); json_next(&each);)
        last = strtol(each.name, NULL, 10) == shape->layers - 1 ? each.value : last;
    TRY(setting_size(error, layers ? last : json, layers ? "head_dim" : "global_head_dim",
                     layers ? shape->head_size : 512, ATTENTION_MAX_HEAD_SIZE, &shape->head_size));
    if (layers || shape->values_are_keys)
        TRY(setting_size(error, layers ? last : json,
                         layers ? "num_key_value_heads" : "num_global_key_value_heads", shape->kv_heads,
                         shape->heads, &shape->kv_heads));
    return TAMIS_OK;
}

static tamis_status read_gemma4(struct error *error, const json_object *json, struct config *config) {
    struct shape *shape = &config->shape;
    const int last = shape->layers - 1;
    shape->windowed_layers[last / 64] &= ~(UINT64_C(1) << last % 64); // whatever the config says
    if (strcmp(setting_text(json_member(json, "use_bidirectional_attention"), ""), "all") == 0)
        return setting_refuse(error, "use_bidirectional_attention", "all");
    bool double_wide;
    TRY(setting_flag(error, json, "attention_k_eq_v", false, &shape->values_are_keys));
    TRY(setting_flag(error, json, "use_double_wide_mlp", false, &double_wide));
    shape->sharing_hidden_width = shape->feed_forward_width << double_wide;
    TRY(setting_count(error, json, "num_kv_shared_layers", last, &shape->sharing_layers));
    TRY(setting_count(error, json, "hidden_size_per_layer_input", MODEL_MAX_WIDTH / shape->layers,
                      &shape->layer_input_width));
    TRY(setting_float(error, json, "final_logit_softcapping", 0, &shape->logit_cap));
    return read_full_heads(error, json, shape);
}

// clang-format off
static const struct place gpt_oss_places[] = {
    {TENSOR_EXPERTS_GATE, BARE | TRANSPOSED | ALTERNATING, "mlp.experts.gate_up_proj"},
    {TENSOR_EXPERTS_UP,   BARE | TRANSPOSED | ALTERNATING, "mlp.experts.gate_up_proj"},
    {TENSOR_EXPERTS_DOWN, BARE | TRANSPOSED,               "mlp.experts.down_proj"},
    LAST_PLACE,
};

static const struct place gemma_places[] = {
    {TENSOR_POST_ATTENTION_NORM,    0, "post_attention_layernorm"},
    {TENSOR_FEED_FORWARD_NORM,      0, "pre_feedforward_layernorm"},
    {TENSOR_POST_FEED_FORWARD_NORM, 0, "post_feedforward_layernorm"},
    {TENSOR_OUTPUT_SCALE,        BARE, "layer_scalar"},

    {TENSOR_ROUTER,            0,            "router.proj"},
    {TENSOR_ROUTER_NORM,       BARE,         "router.scale"},
    {TENSOR_EXPERT_SCALES,     BARE,         "router.per_expert_scale"},
    {TENSOR_EXPERTS_GATE,      BARE | FUSED, "experts.gate_up_proj"},
    {TENSOR_EXPERTS_UP,        BARE | FUSED, "experts.gate_up_proj"},
    {TENSOR_EXPERTS_DOWN,      BARE,         "experts.down_proj"},
    {TENSOR_EXPERTS_NORM,      0,            "pre_feedforward_layernorm_2"},
    {TENSOR_POST_DENSE_NORM,   0,            "post_feedforward_layernorm_1"},
    {TENSOR_POST_EXPERTS_NORM, 0,            "post_feedforward_layernorm_2"},

    {TENSOR_INPUTS_EMBEDDINGS, 0, "model.embed_tokens_per_layer"},
    {TENSOR_INPUTS_PROJECTION, 0, "model.per_layer_model_projection"},
    {TENSOR_INPUTS_NORM,       0, "model.per_layer_projection_norm"},
    {TENSOR_INPUT_GATE,        0, "per_layer_input_gate"},
    {TENSOR_INPUT_PROJECTION,  0, "per_layer_projection"},
    {TENSOR_POST_INPUT_NORM,   0, "post_per_layer_input_norm"},
    LAST_PLACE,
};

static const struct place phi3_places[] = {
    {TENSOR_QKV, 0, "self_attn.qkv_proj"},
    {TENSOR_QUERY, 0, NULL}, {TENSOR_KEY, 0, NULL}, {TENSOR_VALUE, 0, NULL},
    LAST_PLACE,
};

#define DEFAULTS(...) .defaults = "{" #__VA_ARGS__ "}"
#define TRANSFORMERS(name) &name##_architecture, &transformers_dialect
#define ATTENTION_BIAS {"attention_bias", QKV_BIAS | OUTPUT_BIAS}
#define LLAMA_BIASES .bias_flags = {ATTENTION_BIAS, {"mlp_bias", FEED_FORWARD_BIAS}}
#define GLM_DEFAULTS \
    DEFAULTS("attention_bias": true, "rms_norm_eps": 1.5625e-7, "partial_rotary_factor": 0.5, "head_dim": 128)
#define QWEN35_DEFAULTS DEFAULTS("head_dim": 256, "partial_rotary_factor": 0.25)
// NOLINTBEGIN(bugprone-macro-parentheses): they become JSON
#define GEMMA4(window, input_width) \
    TRANSFORMERS(gemma4), HAS_WINDOW | WINDOW_ROPE | HAS_EXPERTS, \
    DEFAULTS("head_dim": 256, "max_position_embeddings": 131072, "tie_word_embeddings": true, \
             "sliding_window": window, "hidden_size_per_layer_input": input_width, "rope_parameters": \
             {"full_attention": {"rope_type": "proportional", "partial_rotary_factor": 0.25, "rope_theta": 1e6}}), \
    .bias_flags = {ATTENTION_BIAS}, .places = gemma_places, .read = read_gemma4
// NOLINTEND(bugprone-macro-parentheses)

static const struct family families[] = {
    {"llama", {"LlamaForCausalLM"}, TRANSFORMERS(llama), INTERLEAVED_ROTARY, DEFAULTS(), LLAMA_BIASES},
    {"mistral", {"MistralForCausalLM", "Mistral3ForConditionalGeneration"}, TRANSFORMERS(llama),
     INTERLEAVED_ROTARY | HAS_WINDOW, DEFAULTS("sliding_window": 4096)},
    {"mixtral", {"MixtralForCausalLM"}, TRANSFORMERS(llama), INTERLEAVED_ROTARY | HAS_WINDOW | HAS_EXPERTS,
     DEFAULTS("rms_norm_eps": 1e-5, "rope_theta": 1e6)},
    {"ministral3", {"Ministral3ForCausalLM", "Mistral3ForConditionalGeneration"}, TRANSFORMERS(mistral3),
     INTERLEAVED_ROTARY | HAS_WINDOW,
     DEFAULTS("rms_norm_eps": 1e-5, "head_dim": 128, "max_position_embeddings": 262144, "rope_parameters":
              {"rope_type": "yarn", "rope_theta": 1e6, "factor": 16, "original_max_position_embeddings": 16384,
               "mscale": 1, "mscale_all_dim": 1, "llama_4_scaling_beta": 0.1})},
    {"qwen2", {"Qwen2ForCausalLM"}, TRANSFORMERS(qwen2), SWITCHED_WINDOW | WINDOW_FROM_A_LAYER,
     DEFAULTS("sliding_window": 4096, "max_window_layers": 28), .fixed_biases = QKV_BIAS},
    {"qwen3", {"Qwen3ForCausalLM"}, TRANSFORMERS(qwen3), SWITCHED_WINDOW | WINDOW_FROM_A_LAYER,
     DEFAULTS("sliding_window": 4096, "max_window_layers": 28, "head_dim": 128), .bias_flags = {ATTENTION_BIAS}},
    {"qwen3_moe", {"Qwen3MoeForCausalLM"}, TRANSFORMERS(qwen3moe), SWITCHED_WINDOW | HAS_EXPERTS,
     DEFAULTS("sliding_window": 4096), .bias_flags = {ATTENTION_BIAS}, .read = read_qwen3_moe},
    {"glm", {"GlmForCausalLM"}, TRANSFORMERS(chatglm), PARTIAL_ROTARY, GLM_DEFAULTS,
     .bias_flags = {{"attention_bias", QKV_BIAS}}},
    {"glm4", {"Glm4ForCausalLM"}, TRANSFORMERS(glm4), PARTIAL_ROTARY, GLM_DEFAULTS,
     .bias_flags = {{"attention_bias", QKV_BIAS}}},
    {"chatglm", {"ChatGLMModel", "ChatGLMForConditionalGeneration"}, &chatglm_architecture, &chatglm_dialect,
     PARTIAL_ROTARY, DEFAULTS("layernorm_epsilon": 1e-5, "partial_rotary_factor": 0.5, "kv_channels": 128),
     .bias_flags = {{"add_qkv_bias", QKV_BIAS}, {"add_bias_linear", QKV_BIAS | OUTPUT_BIAS | FEED_FORWARD_BIAS}}},
    {"glm4_moe", {"Glm4MoeForCausalLM"}, TRANSFORMERS(glm4moe), PARTIAL_ROTARY | HAS_EXPERTS | DRAFT_LAYER,
     DEFAULTS("rms_norm_eps": 1e-5, "partial_rotary_factor": 0.5, "n_shared_experts": 1,
              "first_k_dense_replace": 1, "num_nextn_predict_layers": 1),
     .bias_flags = {{"attention_bias", QKV_BIAS}}, .read = read_glm_experts},
    {"gpt_oss", {"GptOssForCausalLM"}, TRANSFORMERS(gpt_oss), HAS_WINDOW | HAS_EXPERTS | MXFP4_EXPERTS,
     DEFAULTS("rms_norm_eps": 1e-5, "head_dim": 64, "sliding_window": 128, "attention_bias": true,
              "rope_theta": 150000, "max_position_embeddings": 131072, "rope_parameters":
              {"rope_type": "yarn", "factor": 32, "truncate": false, "original_max_position_embeddings": 4096}),
     .fixed_biases = FEED_FORWARD_BIAS, .bias_flags = {ATTENTION_BIAS}, .places = gpt_oss_places,
     .read = read_gpt_oss},
    {"granite", {"GraniteForCausalLM"}, TRANSFORMERS(granite), INTERLEAVED_ROTARY, DEFAULTS(), LLAMA_BIASES,
     .read = read_granite},
    {"granitemoe", {"GraniteMoeForCausalLM"}, TRANSFORMERS(granitemoe), INTERLEAVED_ROTARY | HAS_EXPERTS,
     DEFAULTS(), .bias_flags = {ATTENTION_BIAS}, .read = read_granite},
    {"granitemoeshared", {"GraniteMoeSharedForCausalLM"}, TRANSFORMERS(granitemoe),
     INTERLEAVED_ROTARY | HAS_EXPERTS, DEFAULTS(), .bias_flags = {ATTENTION_BIAS}, .read = read_granite},
    {"gemma3_text", {"Gemma3ForCausalLM", "Gemma3ForConditionalGeneration"}, TRANSFORMERS(gemma3),
     HAS_WINDOW | WINDOW_ROPE | NORMS_FROM_ZERO,
     DEFAULTS("vocab_size": 262208, "num_attention_heads": 8, "num_key_value_heads": 4, "head_dim": 256,
              "max_position_embeddings": 131072, "tie_word_embeddings": true, "sliding_window": 4096,
              "rope_theta": 1e6),
     .bias_flags = {ATTENTION_BIAS}, .places = gemma_places, .read = read_gemma3},
    {"phi3", {"Phi3ForCausalLM"}, TRANSFORMERS(phi3), PARTIAL_ROTARY | HAS_WINDOW,
     DEFAULTS("rms_norm_eps": 1e-5, "max_position_embeddings": 4096, "original_max_position_embeddings": 4096),
     .places = phi3_places},
    {"smollm3", {"SmolLM3ForCausalLM"}, TRANSFORMERS(smollm3), INTERLEAVED_ROTARY | SWITCHED_WINDOW,
     DEFAULTS("rope_theta": 2e6, "tie_word_embeddings": true), LLAMA_BIASES, .read = read_smollm3},
    {"qwen3_5_text", {"Qwen3_5ForCausalLM", "Qwen3_5ForConditionalGeneration"}, TRANSFORMERS(qwen35),
     PARTIAL_ROTARY | NORMS_FROM_ZERO | DRAFT_MODULE, QWEN35_DEFAULTS, .bias_flags = {ATTENTION_BIAS},
     .read = read_qwen35},
    {"qwen3_5_moe_text", {"Qwen3_5MoeForCausalLM", "Qwen3_5MoeForConditionalGeneration"},
     TRANSFORMERS(qwen35moe), PARTIAL_ROTARY | NORMS_FROM_ZERO | HAS_EXPERTS | DRAFT_MODULE, QWEN35_DEFAULTS,
     .bias_flags = {ATTENTION_BIAS}, .read = read_qwen35},
    {"gemma4_text", {"Gemma4ForCausalLM", "Gemma4ForConditionalGeneration"}, GEMMA4(512, 256)},
    {"gemma4_unified_text", {"Gemma4UnifiedForCausalLM", "Gemma4UnifiedForConditionalGeneration"},
     GEMMA4(1024, 0)},
    {"glm4_moe_lite", {"Glm4MoeLiteForCausalLM"}, TRANSFORMERS(deepseek2), HAS_EXPERTS | DRAFT_LAYER,
     DEFAULTS("rms_norm_eps": 1e-5, "n_shared_experts": 1, "first_k_dense_replace": 1, "q_lora_rank": 768,
              "routed_scaling_factor": 1.8, "num_nextn_predict_layers": 1),
     .bias_flags = {ATTENTION_BIAS}, .read = read_glm_lite},
};
// clang-format on

static bool has_class(const struct family *family, const char *class_name) {
    for (size_t i = 0; i < COUNT_OF(family->class_names) && family->class_names[i]; i++)
        if (strcasecmp(class_name, family->class_names[i]) == 0)
            return true;
    return false;
}

tamis_status family_find(struct error *error, const char *model_type, const char *class_name,
                         const struct family **found) {
    struct name_list known = {0};
    for (size_t i = 0; i < COUNT_OF(families); i++) {
        *found = &families[i];
        if ((!model_type || strcasecmp(model_type, families[i].model_type) == 0) &&
            (!class_name || has_class(*found, class_name)))
            return TAMIS_OK;
        name_list_add(&known, families[i].model_type);
    }
    return FAIL(
        error, TAMIS_UNSUPPORTED,
        "the architecture %.100s (model_type %.100s) is not supported; use a causal model of one of: %s",
        class_name ? class_name : model_type, model_type ? model_type : "absent", known.text);
}
