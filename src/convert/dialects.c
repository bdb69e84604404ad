#include "convert/family.h"

// clang-format off
// transformers 5 saves experts as it found them, or on request as it holds them, in one tensor.
static const struct place transformers_places[] = {
    {TENSOR_EMBEDDINGS,             0, "model.embed_tokens"},
    {TENSOR_OUTPUT_NORM,            0, "model.norm"},
    {TENSOR_OUTPUT,                 0, "lm_head"},
    {TENSOR_ATTENTION_NORM,         0, "input_layernorm"},
    {TENSOR_QUERY,                  0, "self_attn.q_proj"},
    {TENSOR_KEY,                    0, "self_attn.k_proj"},
    {TENSOR_VALUE,                  0, "self_attn.v_proj"},
    {TENSOR_QUERY_NORM,             0, "self_attn.q_norm"},
    {TENSOR_KEY_NORM,               0, "self_attn.k_norm"},
    {TENSOR_SINKS,               BARE, "self_attn.sinks"},
    {TENSOR_ATTENTION_OUTPUT,       0, "self_attn.o_proj"},
    {TENSOR_POST_ATTENTION_NORM,    0, "post_self_attn_layernorm"},
    {TENSOR_FEED_FORWARD_NORM,      0, "post_attention_layernorm"},
    {TENSOR_GATE_AND_UP,            0, "mlp.gate_up_proj"},
    {TENSOR_GATE,                   0, "mlp.gate_proj"},
    {TENSOR_UP,                     0, "mlp.up_proj"},
    {TENSOR_DOWN,                   0, "mlp.down_proj"},
    {TENSOR_POST_FEED_FORWARD_NORM, 0, "post_mlp_layernorm"},

    {TENSOR_ROUTER,         0, "mlp.gate"},
    {TENSOR_ROUTER,         0, "mlp.router"},
    {TENSOR_ROUTER,         0, "block_sparse_moe.gate"},
    {TENSOR_ROUTER,         0, "block_sparse_moe.router.layer"},
    {TENSOR_ROUTER,         0, "block_sparse_moe.router"},
    {TENSOR_CHOICE_BIAS, BARE, "mlp.gate.e_score_correction_bias"},

    {TENSOR_EXPERTS_GATE, EACH_EXPERT,  "mlp.experts.#.gate_proj"},
    {TENSOR_EXPERTS_UP,   EACH_EXPERT,  "mlp.experts.#.up_proj"},
    {TENSOR_EXPERTS_DOWN, EACH_EXPERT,  "mlp.experts.#.down_proj"},
    {TENSOR_EXPERTS_GATE, BARE | FUSED, "mlp.experts.gate_up_proj"},
    {TENSOR_EXPERTS_UP,   BARE | FUSED, "mlp.experts.gate_up_proj"},
    {TENSOR_EXPERTS_DOWN, BARE,         "mlp.experts.down_proj"},
    {TENSOR_EXPERTS_GATE, EACH_EXPERT,  "block_sparse_moe.experts.#.w1"},
    {TENSOR_EXPERTS_UP,   EACH_EXPERT,  "block_sparse_moe.experts.#.w3"},
    {TENSOR_EXPERTS_DOWN, EACH_EXPERT,  "block_sparse_moe.experts.#.w2"},
    {TENSOR_EXPERTS_GATE, FUSED,        "block_sparse_moe.input_linear"},
    {TENSOR_EXPERTS_UP,   FUSED,        "block_sparse_moe.input_linear"},
    {TENSOR_EXPERTS_DOWN, 0,            "block_sparse_moe.output_linear"},
    {TENSOR_EXPERTS_GATE, BARE | FUSED, "block_sparse_moe.experts.gate_up_proj"},
    {TENSOR_EXPERTS_UP,   BARE | FUSED, "block_sparse_moe.experts.gate_up_proj"},
    {TENSOR_EXPERTS_DOWN, BARE,         "block_sparse_moe.experts.down_proj"},

    {TENSOR_SHARED_GATE, 0,     "mlp.shared_experts.gate_proj"},
    {TENSOR_SHARED_UP,   0,     "mlp.shared_experts.up_proj"},
    {TENSOR_SHARED_DOWN, 0,     "mlp.shared_experts.down_proj"},
    {TENSOR_SHARED_GATE, FUSED, "shared_mlp.input_linear"},
    {TENSOR_SHARED_UP,   FUSED, "shared_mlp.input_linear"},
    {TENSOR_SHARED_DOWN, 0,     "shared_mlp.output_linear"},
    LAST_PLACE,
};

static const struct place chatglm_places[] = {
    {TENSOR_EMBEDDINGS,        0, "transformer.embedding.word_embeddings"},
    {TENSOR_OUTPUT_NORM,       0, "transformer.encoder.final_layernorm"},
    {TENSOR_OUTPUT,            0, "transformer.output_layer"},
    {TENSOR_ATTENTION_NORM,    0, "input_layernorm"},
    {TENSOR_QKV,               0, "self_attention.query_key_value"},
    {TENSOR_ATTENTION_OUTPUT,  0, "self_attention.dense"},
    {TENSOR_FEED_FORWARD_NORM, 0, "post_attention_layernorm"},
    {TENSOR_GATE_AND_UP,       0, "mlp.dense_h_to_4h"},
    {TENSOR_DOWN,              0, "mlp.dense_4h_to_h"},
    LAST_PLACE,
};
// clang-format on

const struct dialect transformers_dialect = {
    .vocabulary = "vocab_size",
    .context = "max_position_embeddings",
    .hidden_width = "intermediate_size",
    .layers = "num_hidden_layers",
    .key_heads = "num_key_value_heads",
    .head_size = "head_dim",
    .norm_epsilon = "rms_norm_eps",
    .required_flags = {{"rope_interleaved", false, false}, {"is_causal", true, true}},
    .layer_prefix = "model.layers",
    .places = transformers_places,
};

// GLM-4 as it was first released, with its own code in the folder.
const struct dialect chatglm_dialect = {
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
    .layer_prefix = "transformer.encoder.layers",
    .places = chatglm_places,
};
