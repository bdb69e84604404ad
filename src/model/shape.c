#include "model/shape.h"

#include <string.h>

#include "model/keys.h"
#include "model/tensors.h"
#include "ops/attention/attention.h"

void shape_window_in_periods(struct shape *shape, int period) {
    for (int layer = 0; layer < shape->layers; layer++)
        if (!period || (layer + 1) % period)
            shape_add_windowed(shape, layer);
}

static struct attention_spec attention_spec_of(const struct shape *shape, int layer) {
    const int rope_period = shape->architecture->rope_period;
    const int window = shape_is_windowed(shape, layer) ? shape->window : 0;
    return (struct attention_spec){.heads = shape->heads,
                                   .kv_heads = shape->kv_heads,
                                   .head_size = shape->head_size,
                                   .rotary_size =
                                       rope_period && (layer + 1) % rope_period == 0 ? 0 : shape->rotary_size,
                                   .window = window,
                                   .window_rope = window && shape->window_rope_base != 0};
}

struct layer_spec layer_spec_of(const struct shape *shape, int layer) {
    const bool routed = shape->experts.count && layer >= shape->experts.dense_layers;
    return (struct layer_spec){.attention = attention_spec_of(shape, layer),
                               .hidden_width =
                                   routed ? shape->experts.shared_width : shape->feed_forward_width,
                               .routed = routed};
}

static tamis_status read_sizes(struct keys *keys, struct shape *shape) {
    keys->blocks = keys_size(keys, "block_count", 1, MODEL_MAX_LAYERS, KEY_REQUIRED);
    shape->draft_layers = keys_size(keys, "nextn_predict_layers", 0, keys->blocks - 1, 0);
    shape->layers = keys->blocks - shape->draft_layers;
    shape->width = keys_size(keys, "embedding_length", 1, MODEL_MAX_WIDTH, KEY_REQUIRED);
    shape->context_length = keys_size(keys, "context_length", 1, INT32_MAX, KEY_REQUIRED);
    shape->norm_epsilon = (float)keys_real(keys, "attention.layer_norm_rms_epsilon", KEY_REQUIRED);
    return keys->status;
}

static tamis_status read_heads(struct keys *keys, struct shape *shape) {
    shape->heads = keys_size(keys, "attention.head_count", 1, MODEL_MAX_HEADS, KEY_REQUIRED);
    shape->kv_heads = keys_size(keys, "attention.head_count_kv", 1, MODEL_MAX_HEADS, shape->heads);
    TRY(keys->status);
    shape->head_size =
        keys_size(keys, "attention.key_length", 1, MODEL_MAX_WIDTH, shape->width / shape->heads);
    const int value_size = keys_size(keys, "attention.value_length", 1, MODEL_MAX_WIDTH, shape->head_size);
    shape->rotary_size = keys_size(keys, "rope.dimension_count", 0, shape->head_size, shape->head_size);
    TRY(keys->status);
    if (shape->heads % shape->kv_heads || shape->rotary_size % 2 || shape->head_size == 0)
        return FAIL(
            keys->error, TAMIS_BAD_FILE,
            "%d heads of size %d, %d of them rotary, over %d key-value heads make no model; download the "
            "file again",
            shape->heads, shape->head_size, shape->rotary_size, shape->kv_heads);
    if (shape->head_size > ATTENTION_MAX_HEAD_SIZE || value_size != shape->head_size)
        return FAIL(keys->error, TAMIS_UNSUPPORTED,
                    "keys of size %d with values of size %d are not supported; use a model where both are "
                    "equal and at most %d",
                    shape->head_size, value_size, ATTENTION_MAX_HEAD_SIZE);
    return TAMIS_OK;
}

static void read_router(struct keys *keys, struct experts_shape *experts) {
    const int gating = keys_size(keys, "expert_gating_func", 0, INT32_MAX, GATING_SIGMOID);
    keys_refuse(keys, gating > GATING_SIGMOID, "an expert_gating_func other than softmax and sigmoid");
    experts->rule = gating == GATING_SOFTMAX ? ROUTER_SOFTMAX : ROUTER_SIGMOID;
    experts->normalize = keys_flag(keys, "expert_weights_norm", false);
    const double scale = keys_real(keys, "expert_weights_scale", 0);
    experts->scale = scale != 0 ? (float)scale : 1;
    const int groups = keys_size(keys, "expert_group_count", 0, INT32_MAX, 1);
    keys_refuse(keys, groups > 1 && keys_size(keys, "expert_group_used_count", 0, INT32_MAX, 0) < groups,
                "choosing among groups of experts (expert_group_count)");
}

static tamis_status read_experts(struct keys *keys, struct shape *shape) {
    struct experts_shape *experts = &shape->experts;
    experts->chosen = keys_size(keys, "expert_used_count", 1, experts->count, KEY_REQUIRED);
    experts->hidden_width = keys_size(keys, "expert_feed_forward_length", 1, MODEL_MAX_WIDTH,
                                      shape->feed_forward_width ? shape->feed_forward_width : KEY_REQUIRED);
    const int shared = keys_size(keys, "expert_shared_count", 0, MAX_CHOSEN_EXPERTS, 0);
    experts->shared_width = keys_size(keys, "expert_shared_feed_forward_length", 0, MODEL_MAX_WIDTH,
                                      shared * experts->hidden_width);
    experts->dense_layers = keys_size(keys, "leading_dense_block_count", 0, keys->blocks, 0);
    experts->rule = ROUTER_SOFTMAX, experts->normalize = true, experts->scale = 1;
    if (shape->architecture->scored_router)
        read_router(keys, experts);
    keys_refuse(keys, experts->shared_width && !tensor_of_role(shape->architecture, TENSOR_SHARED_DOWN),
                "a shared expert in this architecture");
    TRY(keys->status);
    if (experts->count > MAX_EXPERTS || experts->chosen > MAX_CHOSEN_EXPERTS)
        return FAIL(keys->error, TAMIS_UNSUPPORTED,
                    "a choice of %d among %d experts is not supported; use a model with at most %d among %d",
                    experts->chosen, experts->count, MAX_CHOSEN_EXPERTS, MAX_EXPERTS);
    return TAMIS_OK;
}

static tamis_status read_feed_forward(struct keys *keys, struct shape *shape) {
    const struct architecture *architecture = shape->architecture;
    const bool has_dense = tensor_of_role(architecture, TENSOR_DOWN);
    shape->experts.count =
        keys_size(keys, "expert_count", !has_dense, INT32_MAX, has_dense ? 0 : KEY_REQUIRED);
    keys_refuse(keys, shape->experts.count && !tensor_of_role(architecture, TENSOR_ROUTER),
                "a mixture of experts in this architecture");
    const bool needs_width = !shape->experts.count ||
                             keys_size(keys, "leading_dense_block_count", 0, has_dense ? keys->blocks : 0, 0);
    shape->feed_forward_width =
        keys_size(keys, "feed_forward_length", needs_width, MODEL_MAX_WIDTH, needs_width ? KEY_REQUIRED : 0);
    TRY(keys->status);
    return shape->experts.count ? read_experts(keys, shape) : TAMIS_OK;
}

static tamis_status read_rope(struct keys *keys, struct shape *shape) {
    struct rope *rope = &shape->rope;
    struct gguf_string scaling = gguf_string_of("linear");
    TRY(gguf_get_string(keys->error, keys->file, keys_name(keys, "rope.scaling.type"), GGUF_OPTIONAL,
                        &scaling));
    rope->scaling = gguf_string_equals(scaling, "linear") ? ROPE_LINEAR
                    : gguf_string_equals(scaling, "yarn") ? ROPE_YARN
                                                          : ROPE_PLAIN;
    if (rope->scaling == ROPE_PLAIN && !gguf_string_equals(scaling, "none"))
        return FAIL(
            keys->error, TAMIS_UNSUPPORTED,
            "the RoPE scaling \"%.*s\" is not supported; use a model with none, linear, YaRN or Llama 3's",
            GGUF_PRINT(scaling));
    rope->base = keys_real(keys, "rope.freq_base", 10000);
    const double by_older_keys = keys_real(keys, "rope.scale_linear", keys_real(keys, "rope.scale", 1));
    rope->factor = keys_real(keys, "rope.scaling.factor", by_older_keys);
    if (rope->factor == 0 || rope->factor == 1)
        rope->scaling = ROPE_PLAIN;
    rope->magnitude = keys_real(keys, "rope.scaling.attn_factor", 0);
    rope->original_context =
        keys_size(keys, "rope.scaling.original_context_length", 1, INT32_MAX, (int)shape->context_length);
    rope->exact_ramp = shape->architecture->exact_yarn_ramp;
    rope->beta_fast = keys_real(keys, "rope.scaling.yarn_beta_fast", YARN_BETA_FAST);
    rope->beta_slow = keys_real(keys, "rope.scaling.yarn_beta_slow", YARN_BETA_SLOW);
    if (rope->scaling == ROPE_YARN && keys_have(keys, "rope.scaling.yarn_attn_factor"))
        rope->magnitude =
            keys_real(keys, "rope.scaling.yarn_attn_factor", 0) / yarn_magnitude(rope->factor, 1);
    return keys->status;
}

// The pattern is a period, or a flag for each layer.
static tamis_status read_window(struct keys *keys, struct shape *shape) {
    shape->window = keys_size(keys, "attention.sliding_window", 0, INT32_MAX, 0);
    TRY(keys->status);
    const char *pattern = "attention.sliding_window_pattern";
    const struct gguf_entry *entry = gguf_find_entry(keys->file, keys_name(keys, pattern));
    if (!entry || entry->kind != GGUF_ARRAY) {
        shape_window_in_periods(
            shape, keys_size(keys, pattern, 0, MODEL_MAX_LAYERS, shape->architecture->window_period));
        return keys->status;
    }
    int32_t windowed[MODEL_MAX_LAYERS];
    TRY(gguf_get_layer_integers(keys->error, keys->file, keys->key, keys->blocks, 0, 1, windowed));
    for (int layer = 0; layer < shape->layers; layer++)
        if (windowed[layer])
            shape_add_windowed(shape, layer);
    return TAMIS_OK;
}

static void refuse_features(struct keys *keys) {
    keys_refuse(keys, keys_flag(keys, "use_parallel_residual", false), "a parallel residual");
    keys_refuse(keys, keys_have(keys, "rope.dimension_sections"),
                "RoPE in sections for images (rope.dimension_sections)");
    keys_refuse(keys, !keys_flag(keys, "attention.causal", true), "attention that is not causal");
    keys_refuse(keys, keys_real(keys, "attention.max_alibi_bias", 0) != 0, "ALiBi");
    keys_refuse(keys, keys_real(keys, "attention.clamp_kqv", 0) != 0, "clamping Q, K and V");
}

tamis_status shape_read(struct error *error, const tamis_gguf *file, struct shape *shape) {
    *shape = (struct shape){0};
    struct gguf_string name;
    TRY(gguf_get_string(error, file, "general.architecture", GGUF_REQUIRED, &name));
    TRY(architecture_find(error, name, &shape->architecture));
    struct keys keys = {.error = error, .file = file, .prefix = shape->architecture->name};
    TRY(read_sizes(&keys, shape));
    TRY(read_heads(&keys, shape));
    TRY(read_feed_forward(&keys, shape));
    TRY(read_rope(&keys, shape));
    TRY(read_window(&keys, shape));
    refuse_features(&keys);
    if (shape->architecture->read && keys.status == TAMIS_OK)
        shape->architecture->read(&keys, shape);
    return keys.status;
}
