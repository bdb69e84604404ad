#include "model/steps.h"

#include <stdlib.h>

enum { LAYER_STEPS = 5, OTHER_STEPS = 3 };

struct buffers buffers_carve(struct carver *carver, const tamis_model *model, int capacity) {
    const struct shape *shape = &model->shape;
    struct buffers buffers;
    buffers.tokens = carve(carver, capacity, sizeof(int32_t));
    buffers.position = carve(carver, 1, sizeof(int32_t));
    buffers.turns = carve(carver, 1, sizeof model->weights.turns);
    buffers.residual = carve(carver, shape->width, sizeof(float));
    buffers.qkv =
        carve(carver, (int64_t)(shape->heads + 2 * shape->kv_heads) * shape->head_size, sizeof(float));
    buffers.attended = carve(carver, (int64_t)shape->heads * shape->head_size, sizeof(float));
    buffers.hidden = carve(carver, shape->feed_forward_width, sizeof(float));
    buffers.logits = carve(carver, model->weights.embeddings.rows, sizeof(float));
    buffers.feed = carve(carver, 1, sizeof *buffers.feed);
    buffers.bias_tokens = carve(carver, TAMIS_MAX_BIASES, sizeof(int32_t));
    buffers.bias_values = carve(carver, TAMIS_MAX_BIASES, sizeof(float));
    buffers.cache =
        carve(carver, cache_halves_per_token(shape) * capacity * shape->layers * 2, sizeof(f16_element));
    return buffers;
}

static struct step linear_step(const struct linear *weights, const float *input, float *output) {
    struct step step = {.kind = STEP_LINEAR, .linear = *weights};
    step.linear.input = input;
    step.linear.output = output;
    return step;
}

static struct step attention_step(const struct shape *shape, const struct buffers *buffers, int capacity,
                                  int layer) {
    const int64_t halves = cache_halves_per_token(shape) * capacity;
    f16_element *keys = buffers->cache + halves * 2 * layer;
    return (struct step){.kind = STEP_ATTENTION,
                         .attention = {.qkv = buffers->qkv,
                                       .output = buffers->attended,
                                       .keys = keys,
                                       .values = keys + halves,
                                       .position = buffers->position,
                                       .turns = buffers->turns,
                                       .tokens = 1,
                                       .heads = shape->heads,
                                       .kv_heads = shape->kv_heads,
                                       .head_size = shape->head_size,
                                       .rotary_size = shape->rotary_size,
                                       .capacity = capacity}};
}

// Of F32 or I32.
static struct rows one_row(void *data, int64_t columns) {
    return (struct rows){data, columns * 4, 4};
}

// The lengths are the most that the feed's settings can ask for.
static struct step sample_step(const struct buffers *buffers, int capacity, int32_t vocabulary) {
    return (struct step){.kind = STEP_SAMPLE,
                         .sample = {.rows = 1,
                                    .vocabulary = vocabulary,
                                    .type = TAMIS_F32,
                                    .logits = one_row(buffers->logits, vocabulary),
                                    .settings = &buffers->feed->sampling,
                                    .bias_tokens = one_row(buffers->bias_tokens, TAMIS_MAX_BIASES),
                                    .bias_values = one_row(buffers->bias_values, TAMIS_MAX_BIASES),
                                    .history = one_row(buffers->tokens, capacity),
                                    .biases = TAMIS_MAX_BIASES,
                                    .history_length = (int32_t)smaller(capacity, TAMIS_MAX_HISTORY),
                                    .feed = {.settings = buffers->feed, .position = buffers->position}}};
}

tamis_status steps_make(struct error *error, const tamis_model *model, const struct buffers *buffers,
                        int capacity, struct step_list *list) {
    const struct weights *weights = &model->weights;
    list->count = model->shape.layers * LAYER_STEPS + OTHER_STEPS;
    struct step *next = list->steps = calloc((size_t)list->count, sizeof *next);
    if (!next)
        return FAIL_NO_MEMORY(error);

    *next++ = (struct step){
        .kind = STEP_EMBED,
        .embed = {weights->embeddings, buffers->tokens, buffers->position, buffers->residual, EMBED_NEXT, 1}};
    for (int i = 0; i < model->shape.layers; i++) {
        const struct layer *layer = &weights->layers[i];
        *next++ = linear_step(&layer->qkv, buffers->residual, buffers->qkv);
        *next++ = attention_step(&model->shape, buffers, capacity, i);
        *next++ = linear_step(&layer->attention_output, buffers->attended, buffers->residual);
        *next++ = linear_step(&layer->gate_and_up, buffers->residual, buffers->hidden);
        *next++ = linear_step(&layer->down, buffers->hidden, buffers->residual);
    }
    *next++ = linear_step(&weights->head, buffers->residual, buffers->logits);
    *next = sample_step(buffers, capacity, (int32_t)weights->embeddings.rows);
    return TAMIS_OK;
}

struct step_range steps_of_pass(const struct step_list *list, enum pass pass) {
    const int head = list->count - 2, sample = list->count - 1;
    const struct step_range ranges[] = {[PASS_LAYERS] = {0, head},
                                        [PASS_HEAD] = {head, sample},
                                        [PASS_SAMPLE] = {sample, list->count},
                                        [PASS_DECODE] = {0, list->count}};
    return ranges[pass];
}
