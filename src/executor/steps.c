#include "executor/steps.h"

#include <stdlib.h>

enum { MAX_LAYER_STEPS = 11 };

static struct linear connected(struct linear step, const float *input, float *output) {
    step.input = input;
    step.input_stride = step.columns;
    step.output = output;
    step.output_stride = step.finish == LINEAR_GATE ? step.matrices[0].rows : linear_rows(&step);
    return step;
}

static struct step linear_step(enum step_role role, struct linear weights, const float *input,
                               float *output) {
    return (struct step){.kind = STEP_LINEAR, .role = role, .linear = connected(weights, input, output)};
}

static struct step experts_step(struct experts experts, const struct buffers *buffers) {
    experts.routing.logits = buffers->router_logits;
    experts.gate_and_up = connected(experts.gate_and_up, buffers->residual, buffers->expert_hidden);
    experts.down = connected(experts.down, buffers->expert_hidden, buffers->residual);
    return (struct step){.kind = STEP_EXPERTS, .role = ROLE_EXPERTS, .experts = experts};
}

static struct segments one_decoding_row(const struct buffers *buffers) {
    return (struct segments){buffers->segments, buffers->pages, 1, 1, 1};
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
                      .rope_frequencies = buffers->rope_frequencies
                                              ? buffers->rope_frequencies + table * ROPE_TABLE_PAIRS
                                              : NULL,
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
                      .scale = shape->score_scale,
                      .rope_magnitude = magnitude == 1 ? 0 : magnitude,
                      .query_growth = shape->query_growth,
                      .query_growth_positions = shape->query_growth ? shape->rope.original_context : 0}};
}

static void add(struct step_list *list, struct step step) {
    list->steps[list->count++] = step;
}

// The last step of a branch adds to the residual by itself, unless a norm, which needs whole rows, comes
// between.
static void add_join(struct step_list *list, enum step_role role, struct linear weights, const float *input,
                     const float *norm, const struct buffers *buffers) {
    if (!norm) {
        add(list, linear_step(role, weights, input, buffers->residual));
        return;
    }
    weights.finish = LINEAR_STORE;
    add(list, linear_step(role, weights, input, buffers->branch));
    add(list, (struct step){.kind = STEP_BRANCH_NORM,
                            .role = ROLE_BRANCH_NORM,
                            .branch_norm = {.branch = buffers->branch,
                                            .weights = norm,
                                            .residual = buffers->residual,
                                            .tokens = 1,
                                            .width = (int32_t)weights.matrices[0].rows,
                                            .epsilon = weights.norm_epsilon}});
}

// The experts add to the residual in place, so whatever else reads it comes before them.
static void add_feed_forward(struct step_list *list, const struct layer *layer,
                             const struct buffers *buffers) {
    const bool dense = layer->down.matrix_count;
    if (dense)
        add(list, linear_step(ROLE_GATE_AND_UP, layer->gate_and_up, buffers->residual, buffers->hidden));
    if (layer->router.matrix_count) {
        add(list, linear_step(ROLE_ROUTER, layer->router, buffers->residual, buffers->router_logits));
        add(list, experts_step(layer->experts, buffers));
    }
    if (dense)
        add_join(list, ROLE_DOWN, layer->down, buffers->hidden, layer->post_feed_forward_norm, buffers);
}

static void add_layer(struct step_list *list, const struct layer *layer, struct step attention,
                      const struct buffers *buffers) {
    add(list, linear_step(ROLE_QKV, layer->qkv, buffers->residual, buffers->qkv));
    add(list, attention);
    add_join(list, ROLE_ATTENTION_OUTPUT, layer->attention_output, buffers->attended,
             layer->post_attention_norm, buffers);
    add_feed_forward(list, layer, buffers);
}

static void add_streamed_layer(struct step_list *list, const struct layer *layer, struct step attention,
                               const struct buffers *buffers, int slot) {
    const struct transfer transfer = {layer, buffers->layer_slots[slot], slot};
    add(list, (struct step){.kind = STEP_FETCH, .role = ROLE_FETCH, .transfer = transfer});
    const int first = list->count;
    add_layer(list, layer, attention, buffers);
    for (struct step *step = &list->steps[first]; step < &list->steps[list->count]; step++) {
        if (step->kind == STEP_LINEAR)
            step->linear = linear_in_slot(layer, &step->linear, transfer.memory);
        if (step->kind == STEP_EXPERTS) {
            step->experts.gate_and_up = linear_in_slot(layer, &step->experts.gate_and_up, transfer.memory);
            step->experts.down = linear_in_slot(layer, &step->experts.down, transfer.memory);
        }
    }
    add(list, (struct step){.kind = STEP_RELEASE, .role = ROLE_FETCH, .transfer = transfer});
}

// For the last layer in the list.
static void cache_experts(struct step_list *list, int slots, struct carver *caches,
                          const struct buffers *buffers) {
    struct step *step = &list->steps[list->count - 1];
    while (step->kind != STEP_EXPERTS)
        step--;
    step->cache =
        expert_cache_carve(caches, &(struct carver){.base = buffers->expert_staging}, &step->experts, slots);
}

static void add_layers(struct step_list *list, const tamis_model *model, const struct buffers *buffers) {
    const struct shape *shape = &model->shape;
    struct carver caches = {.base = buffers->expert_caches};
    struct cache_place places[MODEL_MAX_LAYERS];
    (void)cache_layout_of(shape, places);
    for (int i = 0, streamed = 0; i < shape->layers; i++) {
        const struct layer *layer = &model->weights.layers[i];
        const struct step attention = attention_step(shape, layer, buffers, i, places[i]);
        if (residency_streams(model, i))
            add_streamed_layer(list, layer, attention, buffers, streamed++ % SLOTS);
        else
            add_layer(list, layer, attention, buffers);
        if (residency_caches_experts(model, i))
            cache_experts(list, model->cached_experts, &caches, buffers);
    }
}

tamis_status steps_make(struct error *error, const tamis_model *model, const struct buffers *buffers,
                        struct step_list *list) {
    const struct weights *weights = &model->weights;
    *list = (struct step_list){
        .steps = calloc(2 + (size_t)model->shape.layers * MAX_LAYER_STEPS, sizeof *list->steps),
        .slot_bytes = residency_slot_bytes(model),
        .size = buffers->size};
    if (!list->steps)
        return FAIL_NO_MEMORY(error);
    add(list,
        (struct step){.kind = STEP_EMBED,
                      .role = ROLE_EMBED,
                      .embed = {weights->embeddings, one_decoding_row(buffers), buffers->tokens,
                                buffers->size.capacity, buffers->residual, model->shape.embedding_scale}});
    add_layers(list, model, buffers);
    add(list, linear_step(ROLE_HEAD, weights->head, buffers->head_input, buffers->logits));
    return TAMIS_OK;
}

static void count_segments(struct segments *segments, struct pass_counts counts) {
    segments->count = counts.segments;
    segments->rows = counts.rows;
    segments->decoding_rows = counts.decoding_rows;
}

struct step step_in_pass(const struct step_list *list, int index, struct pass_counts counts) {
    struct step step = list->steps[index];
    if (step.kind == STEP_EMBED)
        count_segments(&step.embed.segments, counts);
    else if (step.kind == STEP_ATTENTION)
        count_segments(&step.attention.segments, counts);
    else if (step.kind == STEP_LINEAR)
        step.linear.tokens = step.role == ROLE_HEAD ? counts.head_rows : counts.rows;
    else if (step.kind == STEP_EXPERTS)
        step.experts.gate_and_up.tokens = step.experts.down.tokens = counts.rows;
    else if (step.kind == STEP_BRANCH_NORM)
        step.branch_norm.tokens = counts.rows;
    return step;
}

struct step step_in_decoding_pass(const struct step_list *list, int index, int rows) {
    struct step step = step_in_pass(list, index, (struct pass_counts){rows, rows, rows, rows});
    if (step.role == ROLE_HEAD)
        step.linear.input = list->steps[0].embed.output;
    return step;
}

struct step step_at_largest(const struct step_list *list, int index) {
    const struct executor_size size = list->size;
    return step_in_pass(list, index, (struct pass_counts){size.slots, size.rows, 0, size.head_rows});
}
