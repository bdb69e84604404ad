#include "executor/steps.h"

#include <math.h>
#include <stdlib.h>

#include "executor/layer_steps.h"

enum { MAX_OTHER_STEPS = 6 }; // before and after the layers

static void add_streamed_layer(struct step_list *list, const struct site *site, int slot) {
    const struct layer *layer = site->layer;
    const struct transfer transfer = {layer, site->buffers->layer_slots[slot], slot};
    add(list, (struct step){.kind = STEP_FETCH, .role = ROLE_FETCH, .transfer = transfer});
    const int first = list->count;
    add_layer(list, site);
    for (struct step *step = &list->steps[first]; step < &list->steps[list->count]; step++) {
        if (step->kind == STEP_LINEAR)
            step->linear = linear_in_slot(layer, &step->linear, transfer.memory);
        if (step->kind == STEP_HEAD_PRODUCT)
            step->head_product.step = linear_in_slot(layer, &step->head_product.step, transfer.memory);
        if (step->kind == STEP_EXPERTS) {
            step->experts.gate_and_up = linear_in_slot(layer, &step->experts.gate_and_up, transfer.memory);
            step->experts.down = linear_in_slot(layer, &step->experts.down, transfer.memory);
        }
    }
    add(list, (struct step){.kind = STEP_RELEASE, .role = ROLE_FETCH, .transfer = transfer});
}

// For the last layer in the list.
static void stage_experts(struct step_list *list, const struct buffers *buffers) {
    struct step *step = &list->steps[list->count - 1];
    while (step->kind != STEP_EXPERTS)
        step--;
    step->staging = expert_staging_carve(&(struct carver){.base = buffers->expert_staging}, &step->experts);
    list->has_host_experts = true;
}

static void add_layers(struct step_list *list, const tamis_model *model, const struct buffers *buffers) {
    const struct shape *shape = &model->shape;
    struct cache_place places[MODEL_MAX_LAYERS];
    (void)cache_layout_of(shape, places);
    for (int i = 0, streamed = 0; i < shape->layers; i++) {
        const struct site site = {shape, &model->weights.layers[i], buffers, i, places[i]};
        if (residency_streams(model, i))
            add_streamed_layer(list, &site, streamed++ % SLOTS);
        else
            add_layer(list, &site);
        if (residency_leaves_experts(model, i))
            stage_experts(list, buffers);
    }
}

static struct step embed_step(tamis_array table, float scale, float *output, const struct buffers *buffers) {
    return (struct step){
        .kind = STEP_EMBED,
        .role = ROLE_EMBED,
        .embed = {table, one_decoding_row(buffers), buffers->tokens, buffers->size.capacity, output, scale}};
}

static void add_layer_inputs(struct step_list *list, const tamis_model *model,
                             const struct buffers *buffers) {
    const struct layer_inputs *weights = &model->weights.layer_inputs;
    const struct shape *shape = &model->shape;
    add(list, embed_step(weights->embeddings, sqrtf((float)shape->layer_input_width), buffers->layer_inputs,
                         buffers));
    add(list,
        linear_step(ROLE_LAYER_INPUT, weights->projection, buffers->residual, buffers->projected_inputs));
    add_rowwise(list, ROLE_LAYER_INPUT,
                (struct rowwise){ROWWISE_JOIN, .width = shape->layer_input_width, .groups = shape->layers,
                                 .input = buffers->projected_inputs, .output = buffers->layer_inputs,
                                 .weights = weights->norm, .epsilon = shape->norm_epsilon});
}

tamis_status steps_make(struct error *error, const tamis_model *model, const struct buffers *buffers,
                        struct step_list *list) {
    const struct weights *weights = &model->weights;
    *list = (struct step_list){
        .steps = calloc(MAX_OTHER_STEPS + (size_t)model->shape.layers * MAX_LAYER_STEPS, sizeof *list->steps),
        .slot_bytes = residency_slot_bytes(model),
        .size = buffers->size,
        .residual = buffers->residual};
    if (!list->steps)
        return FAIL_NO_MEMORY(error);
    const bool joins = weights->join[0].matrix_count;
    add(list, embed_step(weights->embeddings, model->shape.embedding_scale,
                         joins ? buffers->embedded : buffers->residual, buffers));
    if (joins) {
        add(list, linear_step(ROLE_EMBED, weights->join[0], buffers->embedded, buffers->residual));
        add(list, linear_step(ROLE_EMBED, weights->join[1], buffers->earlier_hidden, buffers->residual));
    }
    if (model->shape.layer_input_width)
        add_layer_inputs(list, model, buffers);
    add_layers(list, model, buffers);
    add(list, linear_step(ROLE_HEAD, weights->head, buffers->head_input, buffers->logits));
    if (model->shape.logit_cap)
        add_rowwise(list, ROLE_HEAD,
                    (struct rowwise){ROWWISE_SOFT_CAP, .width = buffers->vocabulary,
                                     .output = buffers->logits, .cap = model->shape.logit_cap});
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
    else if (step.kind == STEP_ROWWISE)
        step.rowwise.tokens = step.role == ROLE_HEAD ? counts.head_rows : counts.rows;
    else if (step.kind == STEP_DELTA_NET)
        count_segments(&step.delta_net.segments, counts);
    else if (step.kind == STEP_HEAD_PRODUCT)
        step.head_product.step.tokens = counts.rows;
    else if (step.kind == STEP_EXPERTS)
        step.experts.gate_and_up.tokens = step.experts.down.tokens = counts.rows;
    else if (step.kind == STEP_BRANCH_NORM)
        step.branch_norm.tokens = counts.rows;
    return step;
}

struct step step_in_decoding_pass(const struct step_list *list, int index, int rows) {
    struct step step = step_in_pass(list, index, (struct pass_counts){rows, rows, rows, rows});
    if (index == head_step(list))
        step.linear.input = list->residual;
    return step;
}

struct step step_at_largest(const struct step_list *list, int index) {
    const struct executor_size size = list->size;
    return step_in_pass(list, index,
                        (struct pass_counts){most_decoding_rows(size), size.rows, 0, size.head_rows});
}
