// A shape as the metadata that shape_read takes.
#include <stdio.h>

#include "model/keys.h"
#include "model/shape.h"

struct output {
    struct gguf_writer *writer;
    const char *prefix;
    char key[KEY_BYTES];
};

static const char *key_of(struct output *output, const char *name) {
    (void)snprintf(output->key, sizeof output->key, "%s.%s", output->prefix, name);
    return output->key;
}

// Neither writes a 0.
static void put_size(struct output *output, const char *name, int64_t value) {
    if (value)
        gguf_add_uint32(output->writer, key_of(output, name), (uint32_t)value);
}

static void put_real(struct output *output, const char *name, double value) {
    if (value != 0)
        gguf_add_float(output->writer, key_of(output, name), (float)value);
}

static void put_rope(struct output *output, const struct rope *rope) {
    put_real(output, "rope.freq_base", rope->base);
    put_real(output, "rope.scaling.attn_factor", rope->magnitude);
    put_size(output, "rope.scaling.original_context_length", rope->original_context);
    if (rope->scaling == ROPE_PLAIN)
        return;
    gguf_add_string(output->writer, key_of(output, "rope.scaling.type"),
                    rope->scaling == ROPE_YARN ? "yarn" : "linear");
    put_real(output, "rope.scaling.factor", rope->factor);
    put_real(output, "rope.scaling.yarn_beta_fast", rope->beta_fast);
    put_real(output, "rope.scaling.yarn_beta_slow", rope->beta_slow);
}

// The pattern is left out where it is the architecture's own, unless llama.cpp wants it.
static void put_window(struct output *output, const struct shape *shape) {
    put_size(output, "attention.sliding_window", shape->window);
    struct shape usual = {.layers = shape->layers};
    shape_window_in_periods(&usual, shape->architecture->window_period);
    bool windowed[MODEL_MAX_LAYERS] = {0}, is_usual = true;
    for (int layer = 0; layer < shape->layers; layer++) {
        windowed[layer] = shape_is_windowed(shape, layer);
        is_usual &= windowed[layer] == shape_is_windowed(&usual, layer);
    }
    if (shape->window && (!is_usual || shape->architecture->mixer == MIXER_TWO_KINDS))
        gguf_add_bools(output->writer, key_of(output, "attention.sliding_window_pattern"), windowed,
                       shape->layers + shape->draft_layers);
}

static void put_experts(struct output *output, const struct shape *shape) {
    const struct experts_shape *experts = &shape->experts;
    put_size(output, "expert_count", experts->count);
    put_size(output, "expert_used_count", experts->chosen);
    put_size(output, "expert_feed_forward_length", experts->hidden_width);
    if (!experts->count || !shape->architecture->scored_router) {
        put_size(output, "expert_shared_feed_forward_length", experts->shared_width);
        return;
    }
    gguf_add_uint32(output->writer, key_of(output, "expert_shared_count"),
                    (uint32_t)(experts->shared_width / experts->hidden_width));
    put_size(output, "leading_dense_block_count", experts->dense_layers);
    put_size(output, "expert_gating_func", experts->rule == ROUTER_SOFTMAX ? GATING_SOFTMAX : GATING_SIGMOID);
    gguf_add_bool(output->writer, key_of(output, "expert_weights_norm"), experts->normalize);
    put_real(output, "expert_weights_scale", experts->scale);
}

static void put_scales(struct output *output, const struct shape *shape) {
    put_real(output, "embedding_scale", shape->embedding_scale);
    put_real(output, "attention.scale", shape->score_scale);
    put_real(output, "attention.temperature_scale", shape->query_growth);
    put_real(output, "residual_scale", shape->branch_scale);
    put_real(output, "logit_scale", shape->logit_divisor);
    if (shape->logit_cap || shape->architecture->mixer == MIXER_TWO_KINDS) // there llama.cpp assumes one
        gguf_add_float(output->writer, key_of(output, "final_logit_softcapping"), shape->logit_cap);
}

// One number if all layers have the same.
static void put_each(struct output *output, const char *name, const int32_t *values, int layers) {
    bool alike = true;
    for (int layer = 1; layer < layers; layer++)
        alike &= values[layer] == values[0];
    if (alike)
        put_size(output, name, values[0]);
    else
        gguf_add_int32s(output->writer, key_of(output, name), values, layers);
}

static void put_two_kinds(struct output *output, const struct shape *shape) {
    int32_t kv_heads[MODEL_MAX_LAYERS] = {0}, hidden_widths[MODEL_MAX_LAYERS] = {0};
    for (int layer = 0; layer < shape->layers; layer++) {
        const struct layer_spec spec = layer_spec_of(shape, layer);
        kv_heads[layer] = spec.attention.kv_heads;
        hidden_widths[layer] = spec.hidden_width;
    }
    put_each(output, "attention.head_count_kv", kv_heads, shape->layers);
    put_each(output, "feed_forward_length", hidden_widths, shape->layers);
    put_size(output, "attention.key_length_swa", shape->window_heads.size);
    put_size(output, "attention.value_length_swa", shape->window_heads.size);
    put_size(output, "rope.dimension_count_swa", shape->window_heads.size);
    gguf_add_uint32(output->writer, key_of(output, "attention.shared_kv_layers"),
                    (uint32_t)shape->sharing_layers);
    gguf_add_uint32(output->writer, key_of(output, "embedding_length_per_layer_input"),
                    (uint32_t)shape->layer_input_width);
}

static void put_latent(struct output *output, const struct latent_shape *latent) {
    gguf_add_uint32(output->writer, key_of(output, "attention.q_lora_rank"), (uint32_t)latent->query_rank);
    put_size(output, "attention.kv_lora_rank", latent->size);
    put_size(output, "attention.key_length_mla", latent->key_size);
    put_size(output, "attention.value_length_mla", latent->value_size);
    put_real(output, "rope.scaling.yarn_log_multiplier", latent->yarn_weight / 10);
}

// The sections deal the pairs in turn to an image's time, height and width.
static void put_hybrid(struct output *output, const struct shape *shape) {
    const int32_t pairs = shape->rotary_size / 2,
                  sections[] = {(pairs + 2) / 3, (pairs + 1) / 3, pairs / 3, 0};
    gguf_add_int32s(output->writer, key_of(output, "rope.dimension_sections"), sections, COUNT_OF(sections));
    put_size(output, "full_attention_interval", shape->attention_period);
    put_size(output, "ssm.conv_kernel", DELTA_NET_TAPS);
    put_size(output, "ssm.state_size", shape->delta.head_size);
    put_size(output, "ssm.group_count", shape->delta.key_heads);
    put_size(output, "ssm.time_step_rank", shape->delta.heads);
    put_size(output, "ssm.inner_size", (int64_t)shape->delta.heads * shape->delta.head_size);
}

static void put_mixer(struct output *output, const struct shape *shape) {
    const enum mixer mixer = shape->architecture->mixer;
    put_size(output, "attention.head_count", shape->heads);
    put_size(output, "attention.key_length", shape->head_size);
    put_size(output, "attention.value_length", mixer == MIXER_LATENT ? shape->latent.size : shape->head_size);
    put_size(output, "rope.dimension_count", shape->rotary_size);
    if (mixer == MIXER_TWO_KINDS) {
        put_two_kinds(output, shape);
        return;
    }
    put_size(output, "attention.head_count_kv", shape->kv_heads);
    put_size(output, "feed_forward_length", shape->feed_forward_width);
    if (mixer == MIXER_LATENT)
        put_latent(output, &shape->latent);
    if (mixer == MIXER_HYBRID)
        put_hybrid(output, shape);
}

void shape_write(const struct shape *shape, int64_t vocabulary_size, struct gguf_writer *writer) {
    struct output output = {.writer = writer, .prefix = shape->architecture->name};
    put_size(&output, "vocab_size", vocabulary_size);
    put_size(&output, "context_length", shape->context_length);
    put_size(&output, "embedding_length", shape->width);
    put_size(&output, "block_count", shape->layers + shape->draft_layers);
    put_size(&output, "nextn_predict_layers", shape->draft_layers);
    put_mixer(&output, shape);
    put_real(&output, "attention.layer_norm_rms_epsilon", shape->norm_epsilon);
    put_rope(&output, &shape->rope);
    put_real(&output, "rope.freq_base_swa", shape->window_rope_base);
    put_window(&output, shape);
    put_experts(&output, shape);
    put_scales(&output, shape);
}
