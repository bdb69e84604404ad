#include "model/shape.h"

#include <math.h>
#include <string.h>

#include "model/keys.h"
#include "model/tensors.h"
#include "ops/attention/attention.h"

void shape_window_in_periods(struct shape *shape, int period) {
    for (int layer = 0; layer < shape->layers; layer++)
        if (!period || (layer + 1) % period)
            shape_add_windowed(shape, layer);
}

// A draft block, after the last layer, always attends.
static bool is_recurrent(const struct shape *shape, int layer) {
    return shape->attention_period && layer < shape->layers && (layer + 1) % shape->attention_period;
}

static bool shares_cache(const struct shape *shape, int layer) {
    return shape->sharing_layers && layer >= shape->layers - shape->sharing_layers;
}

// -1 if there is none.
static int last_cache_like(const struct shape *shape, int layer) {
    int owner = shape->layers - shape->sharing_layers - 1;
    while (owner >= 0 && shape_is_windowed(shape, owner) != shape_is_windowed(shape, layer))
        owner--;
    return owner;
}

static struct attention_spec attention_spec_of(const struct shape *shape, int layer) {
    const struct architecture *architecture = shape->architecture;
    const int window = shape_is_windowed(shape, layer) ? shape->window : 0;
    struct attention_spec spec = {.heads = shape->heads,
                                  .kv_heads = shape->kv_heads,
                                  .head_size = shape->head_size,
                                  .rotary_size = shape->rotary_size,
                                  .window = window,
                                  .shares_cache = shares_cache(shape, layer),
                                  .cache_layer =
                                      shares_cache(shape, layer) ? last_cache_like(shape, layer) : layer,
                                  .latent_size = shape->latent.size,
                                  .low_rank_queries = shape->latent.query_rank,
                                  .gated = architecture->mixer == MIXER_HYBRID,
                                  .value_norm = architecture->mixer == MIXER_TWO_KINDS,
                                  .values_are_keys = shape->values_are_keys && !window,
                                  .window_rope = window && shape->window_rope_base != 0};
    if (window && shape->window_heads.size) {
        spec.kv_heads = shape->window_heads.kv_heads;
        spec.head_size = spec.rotary_size = shape->window_heads.size;
    }
    if (architecture->rope_period && (layer + 1) % architecture->rope_period == 0)
        spec.rotary_size = 0;
    return spec;
}

struct layer_spec layer_spec_of(const struct shape *shape, int layer) {
    struct layer_spec spec = {.routed = shape->experts.count && layer >= shape->experts.dense_layers,
                              .has_input = shape->layer_input_width};
    if (is_recurrent(shape, layer))
        spec.state_floats = delta_net_state_floats(shape->delta);
    else
        spec.attention = attention_spec_of(shape, layer);
    spec.dense = !spec.routed || shape->architecture->dense_beside_experts;
    spec.hidden_width = !spec.dense                  ? shape->experts.shared_width
                        : shares_cache(shape, layer) ? shape->sharing_hidden_width
                                                     : shape->feed_forward_width;
    return spec;
}

// The value that a key, which may be an array, gives all layers of some kind. `otherwise` if there are none.
static int size_in_layers(struct keys *keys, const struct shape *shape, const char *name,
                          bool (*is_of_kind)(const struct shape *, int), int maximum, int otherwise) {
    int32_t sizes[MODEL_MAX_LAYERS];
    if (keys->status != TAMIS_OK || (!keys_have(keys, name) && otherwise != KEY_REQUIRED))
        return otherwise;
    keys->status = gguf_get_layer_integers(keys->error, keys->file, keys_name(keys, name), keys->blocks, 0,
                                           maximum, sizes);
    int size = 0;
    for (int layer = 0; layer < shape->layers && keys->status == TAMIS_OK; layer++) {
        if (!is_of_kind(shape, layer))
            continue;
        if (sizes[layer] == 0)
            keys->status =
                FAIL(keys->error, TAMIS_BAD_FILE, "%s is 0; download or convert the model again", keys->key);
        else if (size && sizes[layer] != size)
            keys->status =
                FAIL(keys->error, TAMIS_UNSUPPORTED,
                     "%s differs between layers, which is not supported; use a model whose layers are alike",
                     keys->key);
        size = sizes[layer];
    }
    return size ? size : otherwise;
}

static bool has_window_heads(const struct shape *shape, int layer) {
    return shape->architecture->mixer == MIXER_TWO_KINDS && shape->window && shape_is_windowed(shape, layer);
}

static bool has_usual_heads(const struct shape *shape, int layer) {
    return !is_recurrent(shape, layer) && !has_window_heads(shape, layer);
}

static bool owns_cache(const struct shape *shape, int layer) {
    return !shares_cache(shape, layer);
}

static tamis_status read_sizes(struct keys *keys, struct shape *shape) {
    keys->blocks = keys_size(keys, "block_count", 1, MODEL_MAX_LAYERS, KEY_REQUIRED);
    shape->draft_layers = keys_size(keys, "nextn_predict_layers", 0, keys->blocks - 1, 0);
    shape->layers = keys->blocks - shape->draft_layers;
    shape->width = keys_size(keys, "embedding_length", 1, MODEL_MAX_WIDTH, KEY_REQUIRED);
    shape->context_length = keys_size(keys, "context_length", 1, INT32_MAX, KEY_REQUIRED);
    const float usual = shape->architecture->norm_epsilon;
    shape->norm_epsilon =
        (float)keys_real(keys, "attention.layer_norm_rms_epsilon", usual ? usual : KEY_REQUIRED);
    return keys->status;
}

static tamis_status check_heads(struct keys *keys, int heads, int kv_heads, int size, int rotary_size,
                                int value_size) {
    TRY(keys->status);
    if (heads % kv_heads || rotary_size % 2 || size == 0)
        return FAIL(
            keys->error, TAMIS_BAD_FILE,
            "%d heads of size %d, %d of them rotary, over %d key-value heads make no model; download the "
            "file again",
            heads, size, rotary_size, kv_heads);
    if (size > ATTENTION_MAX_HEAD_SIZE || value_size != size)
        return FAIL(keys->error, TAMIS_UNSUPPORTED,
                    "keys of size %d with values of size %d are not supported; use a model where both are "
                    "equal and at most %d",
                    size, value_size, ATTENTION_MAX_HEAD_SIZE);
    return TAMIS_OK;
}

static tamis_status read_heads(struct keys *keys, struct shape *shape) {
    shape->kv_heads = size_in_layers(keys, shape, "attention.head_count_kv", has_usual_heads, MODEL_MAX_HEADS,
                                     shape->heads);
    shape->head_size =
        keys_size(keys, "attention.key_length", 1, MODEL_MAX_WIDTH, shape->width / shape->heads);
    const int value_size = keys_size(keys, "attention.value_length", 1, MODEL_MAX_WIDTH, shape->head_size);
    shape->rotary_size = keys_size(keys, "rope.dimension_count", 0, shape->head_size, shape->head_size);
    return check_heads(keys, shape->heads, shape->kv_heads, shape->head_size, shape->rotary_size, value_size);
}

static tamis_status read_two_kinds(struct keys *keys, struct shape *shape) {
    TRY(read_heads(keys, shape));
    const int kv_heads = size_in_layers(keys, shape, "attention.head_count_kv", has_window_heads,
                                        MODEL_MAX_HEADS, shape->heads);
    const int size = keys_size(keys, "attention.key_length_swa", 1, MODEL_MAX_WIDTH, shape->head_size);
    keys_refuse(keys, keys_size(keys, "rope.dimension_count_swa", 0, size, size) != size,
                "a partial RoPE in layers with a window");
    TRY(check_heads(keys, shape->heads, kv_heads, size, size,
                    keys_size(keys, "attention.value_length_swa", 1, MODEL_MAX_WIDTH, size)));
    shape->window_heads.kv_heads = kv_heads, shape->window_heads.size = size;
    shape->sharing_layers = keys_size(keys, "attention.shared_kv_layers", 0, shape->layers - 1, 0);
    TRY(keys->status);
    for (int layer = shape->layers - shape->sharing_layers; layer < shape->layers; layer++)
        if (last_cache_like(shape, layer) < 0)
            return FAIL(keys->error, TAMIS_BAD_FILE,
                        "%s leaves layer %d no cache to share; download the file again", keys->key, layer);
    return TAMIS_OK;
}

static tamis_status read_latent(struct keys *keys, struct shape *shape) {
    struct latent_shape *latent = &shape->latent;
    keys_refuse(keys, !keys_have(keys, "attention.key_length_mla"),
                "a file from before attn_kv_b was split into attn_k_b and attn_v_b");
    keys_refuse(keys, shape->heads > LATENT_MAX_HEADS, "latent attention with more than 32 heads");
    latent->size = keys_size(keys, "attention.kv_lora_rank", 1, ATTENTION_MAX_HEAD_SIZE, KEY_REQUIRED);
    latent->query_rank = keys_size(keys, "attention.q_lora_rank", 0, MODEL_MAX_WIDTH, 0);
    shape->rotary_size =
        keys_size(keys, "rope.dimension_count", 2,
                  (int)smaller(latent->size, ATTENTION_MAX_KEY_SIZE - latent->size), KEY_REQUIRED);
    latent->key_size = keys_size(keys, "attention.key_length_mla", shape->rotary_size + 1,
                                 ATTENTION_MAX_KEY_SIZE, KEY_REQUIRED);
    latent->value_size =
        keys_size(keys, "attention.value_length_mla", 1, ATTENTION_MAX_KEY_SIZE, KEY_REQUIRED);
    shape->kv_heads = 1;
    shape->head_size = latent->size + shape->rotary_size;
    return check_heads(keys, shape->heads, 1, latent->size, shape->rotary_size, latent->size);
}

static tamis_status read_hybrid(struct keys *keys, struct shape *shape) {
    struct delta_net_shape *delta = &shape->delta;
    shape->attention_period = keys_size(keys, "full_attention_interval", 1, MODEL_MAX_LAYERS, 4);
    delta->key_heads = keys_size(keys, "ssm.group_count", 1, MODEL_MAX_HEADS, KEY_REQUIRED);
    delta->heads = keys_size(keys, "ssm.time_step_rank", 1, MODEL_MAX_HEADS, KEY_REQUIRED);
    delta->head_size = keys_size(keys, "ssm.state_size", 1, MODEL_MAX_WIDTH, KEY_REQUIRED);
    TRY(keys->status);
    const int width = delta->heads * delta->head_size;
    keys_refuse(keys, delta->head_size > DELTA_NET_MAX_HEAD_SIZE, "DeltaNet with heads longer than 128");
    keys_refuse(keys,
                delta->heads % delta->key_heads ||
                    keys_size(keys, "ssm.inner_size", 1, INT32_MAX, width) != width,
                "DeltaNet whose values do not match its keys");
    keys_refuse(keys, keys_size(keys, "ssm.conv_kernel", 1, INT32_MAX, DELTA_NET_TAPS) != DELTA_NET_TAPS,
                "an ssm.conv_kernel other than 4");
    keys_refuse(keys, !keys_flag(keys, "ssm.v_head_reordered", true),
                "DeltaNet with the value heads of a key head together");
    return read_heads(keys, shape);
}

static tamis_status read_mixer(struct keys *keys, struct shape *shape) {
    static tamis_status (*const readers[])(struct keys *,
                                           struct shape *) = {[MIXER_ATTENTION] = read_heads,
                                                              [MIXER_TWO_KINDS] = read_two_kinds,
                                                              [MIXER_LATENT] = read_latent,
                                                              [MIXER_HYBRID] = read_hybrid};
    shape->heads = keys_size(keys, "attention.head_count", 1, MODEL_MAX_HEADS, KEY_REQUIRED);
    TRY(keys->status);
    return readers[shape->architecture->mixer](keys, shape);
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
    const int dense_layers = keys_size(keys, "leading_dense_block_count", 0, has_dense ? keys->blocks : 0, 0);
    if (!shape->experts.count || dense_layers || architecture->dense_beside_experts)
        shape->feed_forward_width =
            size_in_layers(keys, shape, "feed_forward_length", owns_cache, MODEL_MAX_WIDTH, KEY_REQUIRED);
    else
        shape->feed_forward_width = keys_size(keys, "feed_forward_length", 0, MODEL_MAX_WIDTH, 0);
    shape->sharing_hidden_width =
        size_in_layers(keys, shape, "feed_forward_length", shares_cache, MODEL_MAX_WIDTH, 0);
    TRY(keys->status);
    return shape->experts.count ? read_experts(keys, shape) : TAMIS_OK;
}

static void choose_rope(struct rope_choice choice, struct rope *rope) {
    if (choice.has_scaling)
        rope->scaling = choice.scaling;
    else if (choice.factor != 0 && rope->scaling == ROPE_PLAIN)
        rope->scaling = ROPE_LINEAR;
    if (choice.factor != 0)
        rope->factor = choice.factor;
    if (choice.original_context)
        rope->original_context = choice.original_context;
}

static tamis_status finish_rope(struct error *error, struct rope_choice choice, struct shape *shape) {
    struct rope *rope = &shape->rope;
    choose_rope(choice, rope); // again, over what a family assumes of files that lack the keys
    if (choice.factor == 0 && rope->scaling != ROPE_PLAIN && (rope->factor == 0 || rope->factor == 1))
        return FAIL(error, TAMIS_INVALID_ARGUMENT,
                    "RoPE's scaling needs a factor, and the file has none; give one");
    if (rope->scaling != ROPE_PLAIN)
        shape->context_length =
            larger(shape->context_length, (int64_t)fmin(rope->original_context * choice.factor, INT32_MAX));
    return TAMIS_OK;
}

static tamis_status read_rope(struct keys *keys, struct rope_choice choice, struct shape *shape) {
    struct rope *rope = &shape->rope;
    struct gguf_string scaling = gguf_string_of("linear");
    TRY(gguf_get_string(keys->error, keys->file, keys_name(keys, "rope.scaling.type"), GGUF_OPTIONAL,
                        &scaling));
    rope->scaling = gguf_string_equals(scaling, "linear") ? ROPE_LINEAR
                    : gguf_string_equals(scaling, "yarn") ? ROPE_YARN
                                                          : ROPE_PLAIN;
    if (rope->scaling == ROPE_PLAIN && scaling.length && !gguf_string_equals(scaling, "none"))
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
    choose_rope(choice, rope);
    rope->exact_ramp = shape->architecture->exact_yarn_ramp;
    // The shorter names are Ollama's.
    rope->beta_fast = keys_real(keys, "rope.scaling.yarn_beta_fast",
                                keys_real(keys, "rope.scaling.beta_fast", YARN_BETA_FAST));
    rope->beta_slow = keys_real(keys, "rope.scaling.yarn_beta_slow",
                                keys_real(keys, "rope.scaling.beta_slow", YARN_BETA_SLOW));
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

static void refuse_features(struct keys *keys, const struct shape *shape) {
    keys_refuse(keys, keys_flag(keys, "use_parallel_residual", false), "a parallel residual");
    // In Qwen3.5 each section of a text has the same position, and the order of pairs is the plain one.
    keys_refuse(keys,
                shape->architecture->mixer != MIXER_HYBRID && keys_have(keys, "rope.dimension_sections"),
                "RoPE in sections for images (rope.dimension_sections)");
    keys_refuse(keys, !keys_flag(keys, "attention.causal", true), "attention that is not causal");
    keys_refuse(keys, keys_real(keys, "attention.max_alibi_bias", 0) != 0, "ALiBi");
    keys_refuse(keys, keys_real(keys, "attention.clamp_kqv", 0) != 0, "clamping Q, K and V");
}

tamis_status shape_read(struct error *error, const tamis_gguf *file, struct rope_choice choice,
                        struct shape *shape) {
    *shape = (struct shape){0};
    struct gguf_string name;
    TRY(gguf_get_string(error, file, "general.architecture", GGUF_REQUIRED, &name));
    TRY(architecture_find(error, name, &shape->architecture));
    struct keys keys = {.error = error, .file = file, .prefix = shape->architecture->name};
    TRY(read_sizes(&keys, shape));
    TRY(read_window(&keys, shape));
    TRY(read_mixer(&keys, shape));
    TRY(read_feed_forward(&keys, shape));
    TRY(read_rope(&keys, choice, shape));
    refuse_features(&keys, shape);
    if (shape->architecture->read && keys.status == TAMIS_OK)
        shape->architecture->read(&keys, shape);
    TRY(keys.status);
    return finish_rope(error, choice, shape);
}
