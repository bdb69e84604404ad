#include "executor/layer_steps.h"

static struct step experts_step(struct experts experts, float *output, const struct buffers *buffers) {
    experts.routing.logits = buffers->router_logits;
    experts.gate_and_up = connected(experts.gate_and_up, buffers->residual, buffers->expert_hidden);
    experts.down = connected(experts.down, buffers->expert_hidden, output);
    return (struct step){.kind = STEP_EXPERTS, .role = ROLE_EXPERTS, .experts = experts};
}

// A list that only measures has no addresses.
static float *floats_at(float *floats, int64_t offset) {
    return floats ? floats + offset : NULL;
}

static struct step attention_step(const struct shape *shape, const struct layer *layer,
                                  const struct buffers *buffers, int index, struct cache_place place) {
    const struct attention_spec spec = layer_spec_of(shape, index).attention;
    const float magnitude = spec.window_rope ? 1 : (float)rope_magnitude(&shape->rope);
    const bool is_long = buffers->size.context_length > shape->rope.original_context;
    const enum rope_table table = spec.window_rope ? ROPE_OF_WINDOWS
                                  : is_long        ? ROPE_OF_LONG_CONTEXT
                                                   : ROPE_USUAL;
    return (struct step){
        .kind = STEP_ATTENTION,
        .role = ROLE_ATTENTION,
        .attention = {.qkv = buffers->qkv,
                      .output = buffers->attended,
                      .segments = one_decoding_row(buffers),
                      .page_offset = place.offset / (int64_t)sizeof(f16_element),
                      .page_column = place.column,
                      .key_type = place.key_type,
                      .value_type = place.value_type,
                      .annex_pages = cache_window_columns(&buffers->cache),
                      .rope_frequencies =
                          buffers->constants ? buffers->constants->rope_frequencies[table] : NULL,
                      .heads = spec.heads,
                      .kv_heads = spec.kv_heads,
                      .head_size = spec.head_size,
                      .rotary_size = spec.rotary_size,
                      .rotary_halves = shape->architecture->rotary_halves,
                      .query_norm = layer->query_norm,
                      .key_norm = layer->key_norm,
                      .norm_epsilon = shape->norm_epsilon,
                      .window = spec.window,
                      .sinks = layer->sinks,
                      .gated = spec.gated,
                      .value_norm = spec.value_norm,
                      .values_are_keys = layer->values_are_keys,
                      .shares_cache = spec.shares_cache,
                      .scale = shape->score_scale,
                      .rope_magnitude = magnitude == 1 ? 0 : magnitude,
                      .query_growth = shape->query_growth,
                      .query_growth_positions = shape->query_growth ? shape->rope.original_context : 0}};
}

// Adds the normed branch to the residual. The layer's last also scales the sum.
static struct rowwise scaled_join(const struct site *site, const float *norm, bool is_last) {
    return (struct rowwise){ROWWISE_JOIN,
                            .width = site->shape->width,
                            .input = site->buffers->branch,
                            .output = site->buffers->residual,
                            .weights = norm,
                            .scale = is_last ? site->layer->output_scale : NULL,
                            .epsilon = site->shape->norm_epsilon};
}

// The last step of a branch adds to the residual by itself, unless a norm, which needs whole rows, comes
// between.
static void add_join(struct step_list *list, const struct site *site, enum step_role role,
                     struct linear weights, const float *input, const float *norm, bool is_last) {
    const struct buffers *buffers = site->buffers;
    if (!norm) {
        add(list, linear_step(role, weights, input, buffers->residual));
        return;
    }
    weights.finish = LINEAR_STORE;
    add(list, linear_step(role, weights, input, buffers->branch));
    if (is_last && site->layer->output_scale)
        add_rowwise(list, ROLE_BRANCH_NORM, scaled_join(site, norm, true));
    else
        add(list, (struct step){.kind = STEP_BRANCH_NORM,
                                .role = ROLE_BRANCH_NORM,
                                .branch_norm = {.branch = buffers->branch,
                                                .weights = norm,
                                                .residual = buffers->residual,
                                                .tokens = 1,
                                                .width = (int32_t)weights.matrices[0].rows,
                                                .epsilon = weights.norm_epsilon}});
}

// Each mixer returns where its output is.
static const float *add_attention(struct step_list *list, const struct site *site) {
    const struct buffers *buffers = site->buffers;
    add(list, linear_step(ROLE_QKV, site->layer->qkv, buffers->residual, buffers->qkv));
    add(list, attention_step(site->shape, site->layer, buffers, site->index, site->place));
    return buffers->attended;
}

// Two products fill each row of its input, since one has at most three matrices.
static const float *add_delta_net(struct step_list *list, const struct site *site) {
    const struct buffers *buffers = site->buffers;
    const struct delta_net_shape shape = site->shape->delta;
    const struct delta_weights *weights = &site->layer->delta;
    struct step small = linear_step(ROLE_QKV, weights->beta_and_alpha, buffers->residual,
                                    floats_at(buffers->qkv, delta_net_beta_at(shape, 0)));
    struct step large = linear_step(ROLE_QKV, site->layer->qkv, buffers->residual, buffers->qkv);
    small.linear.output_stride = large.linear.output_stride = delta_net_input_floats(shape);
    add(list, small);
    add(list, large);
    add(list, (struct step){.kind = STEP_DELTA_NET,
                            .role = ROLE_DELTA_NET,
                            .delta_net = {.shape = shape,
                                          .input = buffers->qkv,
                                          .output = buffers->attended,
                                          .segments = one_decoding_row(buffers),
                                          .states = floats_at(buffers->states,
                                                              site->place.offset / (int64_t)sizeof(float)),
                                          .state_stride = buffers->cache.state_bytes / (int64_t)sizeof(float),
                                          .convolution = weights->convolution,
                                          .decay_rate = weights->decay_rate,
                                          .alpha_bias = weights->alpha_bias,
                                          .norm = weights->norm,
                                          .norm_epsilon = site->shape->norm_epsilon,
                                          .first_draft_slot = buffers->size.slots}});
    return buffers->attended;
}

// Each head is an expert that every token chooses.
static struct step head_product(const struct site *site, enum step_role role, struct linear stack,
                                const float *input, int input_stride, float *output) {
    const struct constants *constants = site->buffers->constants;
    stack = connected(stack, input, output);
    stack.input_stride = input_stride;
    return (struct step){.kind = STEP_HEAD_PRODUCT,
                         .role = role,
                         .head_product = {stack, constants ? constants->head_ids : NULL, 0,
                                          site->shape->heads, site->shape->heads, true}};
}

// Keys and values are never made. Each query is taken to the latent's space, and each result back from it.
static const float *add_latent_attention(struct step_list *list, const struct site *site) {
    const struct buffers *buffers = site->buffers;
    const struct shape *shape = site->shape;
    const struct latent_weights *weights = &site->layer->latent;
    const int stride = shape->head_size + shape->latent.query_rank, key_size = shape->latent.key_size;
    add(list, linear_step(ROLE_QKV, site->layer->qkv, buffers->residual, buffers->latents));
    struct step query = linear_step(ROLE_QKV, weights->query, buffers->residual, buffers->plain_heads);
    if (shape->latent.query_rank) {
        query.linear.input = floats_at(buffers->latents, shape->head_size);
        query.linear.input_stride = stride;
    }
    add(list, query);
    add(list, head_product(site, ROLE_QKV, weights->to_latent, buffers->plain_heads, key_size, buffers->qkv));
    struct step attention = attention_step(shape, site->layer, buffers, site->index, site->place);
    attention.attention.norm_epsilon = LATENT_NORM_EPSILON;
    attention.attention.latent =
        (struct latent){shape->latent.size, stride, buffers->latents,
                        floats_at(buffers->plain_heads, key_size - shape->rotary_size), key_size};
    add(list, attention);
    add(list, head_product(site, ROLE_ATTENTION_OUTPUT, weights->to_heads, buffers->attended,
                           shape->latent.size, buffers->plain_heads));
    return buffers->plain_heads;
}

// Neither part adds to the residual until both are normed.
static void add_dense_beside_experts(struct step_list *list, const struct site *site) {
    const struct buffers *buffers = site->buffers;
    const struct layer *layer = site->layer;
    struct experts experts = layer->experts;
    struct linear down = layer->down;
    experts.down.finish = down.finish = LINEAR_STORE;
    add(list, experts_step(experts, buffers->experts_branch, buffers));
    add(list, linear_step(ROLE_DOWN, down, buffers->hidden, buffers->branch));
    struct rowwise join = scaled_join(site, layer->post_feed_forward_norm, !layer->input.norm);
    join.input_weights = layer->post_dense_norm;
    join.other = buffers->experts_branch;
    join.other_stride = join.width;
    join.other_weights = layer->post_experts_norm;
    add_rowwise(list, ROLE_BRANCH_NORM, join);
}

// The experts add to the residual in place, so whatever else reads it comes before them. The router comes
// first, so that a GPU can fetch the chosen experts during the dense part.
static void add_feed_forward(struct step_list *list, const struct site *site) {
    const struct buffers *buffers = site->buffers;
    const struct layer *layer = site->layer;
    const bool dense = layer->down.matrix_count;
    if (layer->router.matrix_count)
        add(list, linear_step(ROLE_ROUTER, layer->router, buffers->residual, buffers->router_logits));
    if (dense)
        add(list, linear_step(ROLE_GATE_AND_UP, layer->gate_and_up, buffers->residual, buffers->hidden));
    if (layer->post_experts_norm) {
        add_dense_beside_experts(list, site);
        return;
    }
    if (layer->shared_switch)
        add_rowwise(list, ROLE_GATE_AND_UP,
                    (struct rowwise){ROWWISE_SIGMOID_GATE, .width = site->shape->width,
                                     .output_width = (int32_t)layer->down.columns, .input = buffers->residual,
                                     .output = buffers->hidden, .gate_weights = layer->shared_switch,
                                     .gate_type = layer->shared_switch_type,
                                     .input_weights = layer->gate_and_up.norm,
                                     .epsilon = site->shape->norm_epsilon});
    if (layer->router.matrix_count)
        add(list, experts_step(layer->experts, buffers->residual, buffers));
    if (dense)
        add_join(list, site, ROLE_DOWN, layer->down, buffers->hidden, layer->post_feed_forward_norm,
                 !layer->input.norm);
}

static void add_input_branch(struct step_list *list, const struct site *site) {
    const struct buffers *buffers = site->buffers;
    const struct input_weights *weights = &site->layer->input;
    const int width = site->shape->layer_input_width;
    add(list, linear_step(ROLE_LAYER_INPUT, weights->gate, buffers->residual, buffers->hidden));
    add_rowwise(list, ROLE_LAYER_INPUT,
                (struct rowwise){ROWWISE_GELU_GATE, .width = width,
                                 .other_stride = site->shape->layers * width, .output = buffers->hidden,
                                 .other = floats_at(buffers->layer_inputs, (int64_t)site->index * width)});
    add_join(list, site, ROLE_LAYER_INPUT, weights->projection, buffers->hidden, weights->norm, true);
}

void add_layer(struct step_list *list, const struct site *site) {
    const struct layer *layer = site->layer;
    const struct layer_spec spec = layer_spec_of(site->shape, site->index);
    const float *mixed = spec.state_floats            ? add_delta_net(list, site)
                         : spec.attention.latent_size ? add_latent_attention(list, site)
                                                      : add_attention(list, site);
    add_join(list, site, ROLE_ATTENTION_OUTPUT, layer->attention_output, mixed, layer->post_attention_norm,
             false);
    add_feed_forward(list, site);
    if (spec.has_input)
        add_input_branch(list, site);
}
