#include "executor/buffers.h"

static void carve_activations(struct carver *carver, const struct shape *shape, struct buffers *buffers) {
    const int64_t rows = buffers->size.rows;
    buffers->residual = carve(carver, rows * shape->width, sizeof(float));
    if (shape->architecture->branch_norms)
        buffers->branch = carve(carver, rows * shape->width, sizeof(float));
    struct carver attention = *carver, feed_forward = *carver;
    buffers->qkv =
        carve(&attention, rows * (shape->heads + 2 * shape->kv_heads) * shape->head_size, sizeof(float));
    buffers->attended = carve(&attention, rows * shape->heads * shape->head_size, sizeof(float));
    const struct experts_shape *experts = &shape->experts;
    int64_t hidden_width = 0;
    for (int layer = 0; layer < shape->layers; layer++)
        hidden_width = larger(hidden_width, layer_spec_of(shape, layer).hidden_width);
    buffers->hidden = carve(&feed_forward, rows * hidden_width, sizeof(float));
    buffers->router_logits = carve(&feed_forward, rows * experts->count, sizeof(float));
    buffers->expert_hidden =
        carve(&feed_forward, rows * experts->chosen * experts->hidden_width, sizeof(float));
    *carver = attention.used > feed_forward.used ? attention : feed_forward;
}

// The limits on shapes and sizes keep the total far below 2^63.
struct buffers buffers_carve(struct carver *carver, const tamis_model *model, struct executor_size size) {
    const int64_t slots = size.slots, head_rows = size.head_rows;
    struct buffers buffers = {.size = size, .vocabulary = (int32_t)model->weights.embeddings.rows};
    buffers.cache = cache_layout_of(&model->shape, NULL);
    buffers.tokens = carve(carver, slots * size.capacity, sizeof(int32_t));
    buffers.rope_frequencies = carve(carver, 1, sizeof model->weights.rope_frequencies);
    carve_activations(carver, &model->shape, &buffers);
    buffers.head_input = carve(carver, head_rows * model->shape.width, sizeof(float));
    buffers.logits = carve(carver, head_rows * buffers.vocabulary, sizeof(float));
    buffers.logprobs = carve(carver, size.rows, sizeof(float));
    buffers.bias_tokens = carve(carver, slots * TAMIS_MAX_BIASES, sizeof(int32_t));
    buffers.bias_values = carve(carver, slots * TAMIS_MAX_BIASES, sizeof(float));
    buffers.masks = carve(carver, (slots + 1) * mask_words(buffers.vocabulary), sizeof(uint32_t));
    for (int slot = 0; slot < SLOTS; slot++)
        buffers.layer_slots[slot] = carve(carver, residency_slot_bytes(model), 1);
    const struct expert_bytes experts = residency_expert_bytes(model);
    buffers.expert_caches = carve(carver, experts.caches, 1);
    buffers.expert_staging = carve(carver, experts.staging, 1);
    buffers.states = carve(carver, slots, (size_t)buffers.cache.state_bytes);
    buffers.head_rows = carve(carver, head_rows, sizeof *buffers.head_rows);
    buffers.segments = carve(carver, slots, sizeof *buffers.segments);
    buffers.pages = carve(carver, slots * slot_pages(size) * (1 + cache_window_columns(&buffers.cache)),
                          sizeof *buffers.pages);
    return buffers;
}

struct exchange exchange_carve(struct carver *carver, struct executor_size size) {
    const int64_t entries = (int64_t)size.head_rows * TAMIS_MAX_TOP_LOGPROBS;
    struct exchange exchange;
    exchange.draws = carve(carver, size.head_rows, sizeof *exchange.draws);
    exchange.outcomes = carve(carver, size.head_rows, sizeof *exchange.outcomes);
    exchange.top_tokens = carve(carver, entries, sizeof *exchange.top_tokens);
    exchange.top_logprobs = carve(carver, entries, sizeof *exchange.top_logprobs);
    return exchange;
}

// Of elements of four bytes. It is absent if it has no columns.
static struct rows word_rows(void *data, int64_t columns) {
    return (struct rows){data, columns * 4, columns ? 4 : 0};
}

struct sample_job buffers_draw_job(const struct buffers *buffers, int32_t rows, struct draw_wants wants) {
    const struct exchange *exchange = &buffers->exchange;
    const int32_t capacity = buffers->size.capacity;
    return (struct sample_job){
        .rows = rows,
        .vocabulary = buffers->vocabulary,
        .type = TAMIS_F32,
        .logits = word_rows(buffers->logits, buffers->vocabulary),
        .mask = word_rows(buffers->masks, wants.masks ? mask_words(buffers->vocabulary) : 0),
        .bias_tokens = word_rows(buffers->bias_tokens, TAMIS_MAX_BIASES),
        .bias_values = word_rows(buffers->bias_values, TAMIS_MAX_BIASES),
        .history = word_rows(buffers->tokens, capacity),
        .biases = TAMIS_MAX_BIASES,
        .history_length = (int32_t)smaller(capacity, TAMIS_MAX_HISTORY),
        .top_count = wants.top_count,
        .top_tokens = word_rows(exchange->top_tokens, wants.top_count),
        .top_logprobs = word_rows(exchange->top_logprobs, wants.top_count),
        .logprobs = {wants.logprobs ? (uint8_t *)&exchange->outcomes->logprob : NULL,
                     sizeof *exchange->outcomes, wants.logprobs ? 4 : 0},
        .draws = exchange->draws,
        .outcomes = exchange->outcomes};
}
