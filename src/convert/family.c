#include "convert/family.h"

#include <strings.h>

#include "base/sizes.h"

static const struct module transformers_modules[] = {
    {"input_layernorm", "attn_norm", .rows = WIDTH},
    {"self_attn.q_proj", "attn_q", QUERY_WIDTH, WIDTH, QKV_BIAS, .rotary = true},
    {"self_attn.k_proj", "attn_k", KEY_WIDTH, WIDTH, QKV_BIAS, .rotary = true},
    {"self_attn.v_proj", "attn_v", KEY_WIDTH, WIDTH, .bias = QKV_BIAS},
    {"self_attn.q_norm", "attn_q_norm", HEAD_SIZE, .needs = HEAD_NORMS},
    {"self_attn.k_norm", "attn_k_norm", HEAD_SIZE, .needs = HEAD_NORMS},
    {"self_attn.o_proj", "attn_output", WIDTH, QUERY_WIDTH, .bias = OUTPUT_BIAS},
    {"post_self_attn_layernorm", "post_attention_norm", WIDTH, .needs = BRANCH_NORMS},
    {"post_attention_layernorm", "ffn_norm", .rows = WIDTH},
    {"mlp.gate_proj", "ffn_gate", HIDDEN_WIDTH, WIDTH, FEED_FORWARD_BIAS, .needs = SEPARATE_GATE},
    {"mlp.up_proj", "ffn_up", HIDDEN_WIDTH, WIDTH, FEED_FORWARD_BIAS, .needs = SEPARATE_GATE},
    {"mlp.gate_up_proj", "ffn_up", TWO_HIDDEN_WIDTHS, WIDTH, FEED_FORWARD_BIAS, .needs = GATE_WITHIN_UP},
    {"mlp.down_proj", "ffn_down", WIDTH, HIDDEN_WIDTH, .bias = FEED_FORWARD_BIAS},
    {"post_mlp_layernorm", "post_ffw_norm", WIDTH, .needs = BRANCH_NORMS},
};

static const struct dialect transformers = {
    .vocabulary = "vocab_size",
    .context = "max_position_embeddings",
    .hidden_width = "intermediate_size",
    .layers = "num_hidden_layers",
    .key_heads = "num_key_value_heads",
    .head_size = "head_dim",
    .norm_epsilon = "rms_norm_eps",
    .required_flags = {{"rope_interleaved", false, false}, {"is_causal", true, true}},
    .embedding = "model.embed_tokens",
    .output_norm = "model.norm",
    .output = "lm_head",
    .layer_prefix = "model.layers",
    .layer_modules = transformers_modules,
    .layer_module_count = COUNT_OF(transformers_modules),
};

static const struct module chatglm_modules[] = {
    {"input_layernorm", "attn_norm", .rows = WIDTH},
    {"self_attention.query_key_value", "attn_qkv", QKV_WIDTH, WIDTH, .bias = QKV_BIAS},
    {"self_attention.dense", "attn_output", WIDTH, QUERY_WIDTH, .bias = OUTPUT_BIAS},
    {"post_attention_layernorm", "ffn_norm", .rows = WIDTH},
    {"mlp.dense_h_to_4h", "ffn_up", TWO_HIDDEN_WIDTHS, WIDTH, .bias = FEED_FORWARD_BIAS},
    {"mlp.dense_4h_to_h", "ffn_down", WIDTH, HIDDEN_WIDTH, .bias = FEED_FORWARD_BIAS},
};

// GLM-4 as it was first released, with its own code in the folder.
static const struct dialect chatglm = {
    .vocabulary = "padded_vocab_size",
    .context = "seq_length",
    .hidden_width = "ffn_hidden_size",
    .layers = "num_layers",
    .key_heads = "multi_query_group_num",
    .head_size = "kv_channels",
    .norm_epsilon = "layernorm_epsilon",
    .rotary_ratio = "rope_ratio",
    .required_flags = {{"multi_query_attention", true, false}, // without it, QKV's rows go head by head
                       {"rmsnorm", true, true},
                       {"post_layer_norm", true, true},
                       {"apply_residual_connection_post_layernorm", false, false}},
    .embedding = "transformer.embedding.word_embeddings",
    .output_norm = "transformer.encoder.final_layernorm",
    .output = "transformer.output_layer",
    .layer_prefix = "transformer.encoder.layers",
    .layer_modules = chatglm_modules,
    .layer_module_count = COUNT_OF(chatglm_modules),
};

static const struct family families[] = {
    {"llama",
     {"LlamaForCausalLM"},
     "llama",
     &transformers,
     SEPARATE_GATE | INTERLEAVED_ROTARY,
     .bias_flags = {{"attention_bias", QKV_BIAS | OUTPUT_BIAS, false},
                    {"mlp_bias", FEED_FORWARD_BIAS, false}},
     .norm_epsilon = 1e-6,
     .rotary_share = 1},
    {"mistral",
     {"MistralForCausalLM"},
     "llama",
     &transformers,
     SEPARATE_GATE | INTERLEAVED_ROTARY,
     .norm_epsilon = 1e-6,
     .rotary_share = 1,
     .window = 4096},
    {"qwen2",
     {"Qwen2ForCausalLM"},
     "qwen2",
     &transformers,
     SEPARATE_GATE | SWITCHED_WINDOW,
     .fixed_biases = QKV_BIAS,
     .norm_epsilon = 1e-6,
     .rotary_share = 1,
     .window = 4096},
    {"qwen3",
     {"Qwen3ForCausalLM"},
     "qwen3",
     &transformers,
     SEPARATE_GATE | SWITCHED_WINDOW | HEAD_NORMS,
     .bias_flags = {{"attention_bias", QKV_BIAS | OUTPUT_BIAS, false}},
     .norm_epsilon = 1e-6,
     .rotary_share = 1,
     .head_size = 128,
     .window = 4096},
    {"glm",
     {"GlmForCausalLM"},
     "chatglm",
     &transformers,
     GATE_WITHIN_UP,
     .bias_flags = {{"attention_bias", QKV_BIAS, true}},
     .norm_epsilon = 1.5625e-7,
     .rotary_share = 0.5,
     .head_size = 128},
    {"glm4",
     {"Glm4ForCausalLM"},
     "glm4",
     &transformers,
     GATE_WITHIN_UP | BRANCH_NORMS,
     .bias_flags = {{"attention_bias", QKV_BIAS, true}},
     .norm_epsilon = 1.5625e-7,
     .rotary_share = 0.5,
     .head_size = 128},
    {"chatglm",
     {"ChatGLMModel", "ChatGLMForConditionalGeneration"},
     "chatglm",
     &chatglm,
     GATE_WITHIN_UP,
     .bias_flags = {{"add_qkv_bias", QKV_BIAS, false},
                    {"add_bias_linear", QKV_BIAS | OUTPUT_BIAS | FEED_FORWARD_BIAS, false}},
     .norm_epsilon = 1e-5,
     .rotary_share = 0.5,
     .head_size = 128},
};

static bool has_class(const struct family *family, const char *class_name) {
    for (size_t i = 0; i < COUNT_OF(family->class_names) && family->class_names[i]; i++)
        if (strcasecmp(class_name, family->class_names[i]) == 0)
            return true;
    return false;
}

tamis_status family_find(struct error *error, const char *model_type, const char *class_name,
                         const struct family **found) {
    for (size_t i = 0; i < COUNT_OF(families); i++) {
        *found = &families[i];
        if ((!model_type || strcasecmp(model_type, families[i].model_type) == 0) &&
            (!class_name || has_class(*found, class_name)))
            return TAMIS_OK;
    }
    return FAIL(error, TAMIS_UNSUPPORTED,
                "the architecture %.100s (model_type %.100s) is not supported; use a Llama, Mistral, Qwen2, "
                "Qwen3 or GLM-4 model",
                class_name ? class_name : model_type, model_type ? model_type : "absent");
}
