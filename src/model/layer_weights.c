// A layer's tensors, as the steps that use them.
#include <math.h>

#include "model/binder.h"

static bool has_role(const struct binder *binder, enum tensor_role role) {
    return tensor_of_role(binder->shape->architecture, role);
}

static void bind_keys_and_values(struct binder *binder, const struct attention_spec *spec,
                                 struct layer *layer) {
    if (spec->shares_cache) {
        binder_ignore(binder, TENSOR_KEY);
        binder_ignore(binder, TENSOR_VALUE);
        binder_ignore(binder, TENSOR_KEY_NORM);
        return;
    }
    binder_add_matrix(binder, &layer->qkv, TENSOR_KEY);
    layer->values_are_keys = spec->value_norm && !spec->window && !binder_find_role(binder, TENSOR_VALUE);
    if (!layer->values_are_keys)
        binder_add_matrix(binder, &layer->qkv, TENSOR_VALUE);
}

static void bind_attention(struct binder *binder, const struct attention_spec *spec, const float *norm,
                           struct layer *layer) {
    const bool fused = !spec->shares_cache && binder_find_role(binder, TENSOR_QKV);
    layer->qkv = binder_step(binder, norm, LINEAR_STORE, fused ? TENSOR_QKV : TENSOR_QUERY);
    if (!fused)
        bind_keys_and_values(binder, spec, layer);
    layer->attention_output = binder_step(binder, NULL, LINEAR_ADD, TENSOR_ATTENTION_OUTPUT);
    if (!binder->shape->architecture->optional_head_norms || binder_find_role(binder, TENSOR_QUERY_NORM)) {
        layer->query_norm = binder_take_vector(binder, TENSOR_QUERY_NORM);
        layer->key_norm = spec->shares_cache ? NULL : binder_take_vector(binder, TENSOR_KEY_NORM);
    }
    layer->sinks = binder_take_vector(binder, TENSOR_SINKS);
}

static void bind_latent_attention(struct binder *binder, const float *norm, struct layer *layer) {
    struct latent_weights *latent = &layer->latent;
    layer->qkv = binder_step(binder, norm, LINEAR_STORE, TENSOR_LATENT);
    if (binder->shape->latent.query_rank) {
        binder_add_matrix(binder, &layer->qkv, TENSOR_QUERY_DOWN);
        latent->query = binder_step(binder, binder_take_vector(binder, TENSOR_QUERY_DOWN_NORM), LINEAR_STORE,
                                    TENSOR_QUERY_UP);
        latent->query.norm_epsilon = LATENT_NORM_EPSILON;
    } else {
        latent->query = binder_step(binder, norm, LINEAR_STORE, TENSOR_QUERY);
    }
    layer->key_norm = binder_take_vector(binder, TENSOR_LATENT_NORM);
    latent->to_latent = binder_step(binder, NULL, LINEAR_STORE, TENSOR_HEADS_TO_LATENT);
    latent->to_heads = binder_step(binder, NULL, LINEAR_STORE, TENSOR_LATENT_TO_HEADS);
    layer->attention_output = binder_step(binder, NULL, LINEAR_ADD, TENSOR_ATTENTION_OUTPUT);
}

static void bind_delta_net(struct binder *binder, const float *norm, struct layer *layer) {
    struct delta_weights *delta = &layer->delta;
    layer->qkv = binder_step(binder, norm, LINEAR_STORE, TENSOR_DELTA_QKV);
    binder_add_matrix(binder, &layer->qkv, TENSOR_DELTA_GATE);
    delta->beta_and_alpha = binder_step(binder, norm, LINEAR_STORE, TENSOR_DELTA_BETA);
    binder_add_matrix(binder, &delta->beta_and_alpha, TENSOR_DELTA_ALPHA);
    delta->convolution = binder_take_vector(binder, TENSOR_DELTA_CONVOLUTION);
    delta->decay_rate = binder_take_vector(binder, TENSOR_DELTA_DECAY);
    // Ollama's files have no suffix here.
    const char *name = tensor_of_role(binder->shape->architecture, TENSOR_DELTA_ALPHA_BIAS)->name;
    delta->alpha_bias = binder_take_floats(binder, name, binder_find(binder, name, "") ? "" : "bias", 1,
                                           binder->shape->delta.heads);
    delta->norm = binder_take_vector(binder, TENSOR_DELTA_NORM);
    layer->attention_output = binder_step(binder, NULL, LINEAR_ADD, TENSOR_DELTA_OUTPUT);
}

static void split_in_halves(struct linear *step) {
    struct matrix *first = &step->matrices[0], *second = &step->matrices[step->matrix_count++];
    first->rows /= 2;
    *second = *first;
    if (first->data)
        second->data += first->rows * first->row_stride;
    if (first->bias)
        second->bias += first->rows;
}

// The roles of the fused matrix, the gate, the up and the down matrix follow one another.
static void bind_gated(struct binder *binder, enum tensor_role gate, bool fused, const float *norm,
                       struct linear *gate_and_up, struct linear *down) {
    *gate_and_up = binder_step(binder, norm, LINEAR_GATE, fused ? gate - 1 : gate);
    if (fused)
        split_in_halves(gate_and_up);
    else
        binder_add_matrix(binder, gate_and_up, gate + 1);
    *down = binder_step(binder, NULL, LINEAR_ADD, gate + 2);
}

static void bind_experts(struct binder *binder, const float *norm, struct layer *layer) {
    const struct experts_shape *shape = &binder->shape->experts;
    if (binder->shape->architecture->dense_beside_experts) {
        layer->router =
            binder_step(binder, binder_take_vector(binder, TENSOR_ROUTER_NORM), LINEAR_STORE, TENSOR_ROUTER);
        layer->router.factor = 1 / sqrtf((float)binder->shape->width);
        norm = binder_take_vector(binder, TENSOR_EXPERTS_NORM);
        layer->post_dense_norm = binder_take_vector(binder, TENSOR_POST_DENSE_NORM);
        layer->post_experts_norm = binder_take_vector(binder, TENSOR_POST_EXPERTS_NORM);
    } else {
        layer->router = binder_step(binder, norm, LINEAR_STORE, TENSOR_ROUTER);
    }
    layer->experts.routing =
        (struct routing){.choice_bias = binder_find_role(binder, TENSOR_CHOICE_BIAS)
                                            ? binder_take_vector(binder, TENSOR_CHOICE_BIAS)
                                            : NULL,
                         .experts = shape->count,
                         .chosen = shape->chosen,
                         .rule = shape->rule,
                         .normalize = shape->normalize,
                         .scale = shape->scale};
    if (binder->status == TAMIS_OK && binder_find(binder, "ffn_gate.0", "weight"))
        binder->status =
            FAIL(binder->error, TAMIS_UNSUPPORTED,
                 "a tensor for each expert, such as %s, is not supported; stack them by converting "
                 "the file with tamis quantize",
                 binder->name);
    bind_gated(binder, TENSOR_EXPERTS_GATE, binder_find_role(binder, TENSOR_EXPERTS_GATE_AND_UP), norm,
               &layer->experts.gate_and_up, &layer->experts.down);
}

// Some converters take it for a matrix of one row, and store it in 16 bits.
static void bind_shared_switch(struct binder *binder, struct layer *layer) {
    const struct gguf_tensor *tensor = binder_find_role(binder, TENSOR_SHARED_SWITCH);
    const bool halves = tensor && (tensor->type == TAMIS_F16 || tensor->type == TAMIS_BF16);
    layer->shared_switch_type = halves ? tensor->type : TAMIS_F32;
    if (halves)
        layer->shared_switch = binder_take(binder, tensor, 1, 1, binder->shape->width);
    else
        layer->shared_switch = binder_take_vector(binder, TENSOR_SHARED_SWITCH);
}

static void bind_feed_forward(struct binder *binder, const struct layer_spec *spec, struct layer *layer) {
    const float *norm = binder_take_vector(binder, TENSOR_FEED_FORWARD_NORM);
    if (spec->dense)
        bind_gated(binder, TENSOR_GATE, has_role(binder, TENSOR_GATE_AND_UP), norm, &layer->gate_and_up,
                   &layer->down);
    if (layer_takes(spec, TENSOR_SHARED_GATE)) {
        bind_gated(binder, TENSOR_SHARED_GATE, false, norm, &layer->gate_and_up, &layer->down);
        if (has_role(binder, TENSOR_SHARED_SWITCH))
            bind_shared_switch(binder, layer);
    }
    if (spec->routed)
        bind_experts(binder, norm, layer);
}

void bind_layer(struct binder *binder, struct layer *layer) {
    const struct layer_spec spec = layer_spec_of(binder->shape, binder->layer);
    binder->extents = extents_of(binder->shape, binder->layer, binder->extents.length[VOCABULARY]);
    *layer = (struct layer){0};
    const float *norm = binder_take_vector(binder, TENSOR_ATTENTION_NORM);
    if (spec.state_floats)
        bind_delta_net(binder, norm, layer);
    else if (spec.attention.latent_size)
        bind_latent_attention(binder, norm, layer);
    else
        bind_attention(binder, &spec.attention, norm, layer);
    layer->post_attention_norm = binder_take_vector(binder, TENSOR_POST_ATTENTION_NORM);
    bind_feed_forward(binder, &spec, layer);
    layer->post_feed_forward_norm = binder_take_vector(binder, TENSOR_POST_FEED_FORWARD_NORM);
    if (spec.has_input) {
        layer->input.gate = binder_step(binder, NULL, LINEAR_STORE, TENSOR_INPUT_GATE);
        layer->input.projection = binder_step(binder, NULL, LINEAR_STORE, TENSOR_INPUT_PROJECTION);
        layer->input.projection.factor = (float)M_SQRT1_2; // which belongs to the sum that made the input
        layer->input.norm = binder_take_vector(binder, TENSOR_POST_INPUT_NORM);
    }
    if (binder_find_role(binder, TENSOR_OUTPUT_SCALE))
        layer->output_scale = binder_take_vector(binder, TENSOR_OUTPUT_SCALE);
}
