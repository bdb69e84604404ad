#include "executor/buffers.h"

// The floats that the widest layer needs for a row.
struct widths {
    int64_t mixer_input, mixer_output, hidden;
};

static struct widths measure_widths(const struct shape *shape) {
    struct widths widths = {.hidden = shape->layer_input_width};
    for (int layer = 0; layer < shape->layers; layer++) {
        const struct layer_spec spec = layer_spec_of(shape, layer);
        const struct attention sizes = {.heads = spec.attention.heads,
                                        .kv_heads = spec.attention.kv_heads,
                                        .head_size = spec.attention.head_size,
                                        .gated = spec.attention.gated,
                                        .latent.size = spec.attention.latent_size};
        const bool delta = spec.state_floats;
        widths.mixer_input = larger(widths.mixer_input, delta ? delta_net_input_floats(shape->delta)
                                                              : attention_input_floats(&sizes));
        widths.mixer_output = larger(widths.mixer_output, delta ? shape->delta.heads * shape->delta.head_size
                                                                : sizes.heads * attention_value_size(&sizes));
        widths.hidden = larger(widths.hidden, spec.hidden_width);
    }
    return widths;
}

static void carve_activations(struct carver *carver, const struct shape *shape, struct buffers *buffers) {
    const int64_t rows = buffers->size.rows, inputs = (int64_t)shape->layers * shape->layer_input_width;
    const struct widths widths = measure_widths(shape);
    const struct latent_shape *latent = &shape->latent;
    const struct experts_shape *experts = &shape->experts;
    buffers->residual = carve(carver, rows * shape->width, sizeof(float));
    if (shape->architecture->branch_norms)
        buffers->branch = carve(carver, rows * shape->width, sizeof(float));
    buffers->layer_inputs = carve(carver, rows * inputs, sizeof(float));

    struct carver start = *carver, mixer = *carver, feed_forward = *carver;
    buffers->projected_inputs = carve(&start, rows * inputs, sizeof(float));
    buffers->qkv = carve(&mixer, rows * widths.mixer_input, sizeof(float));
    buffers->attended = carve(&mixer, rows * widths.mixer_output, sizeof(float));
    if (latent->size) {
        buffers->latents = carve(&mixer, rows * (shape->head_size + latent->query_rank), sizeof(float));
        buffers->plain_heads =
            carve(&mixer, rows * shape->heads * larger(latent->key_size, latent->value_size), sizeof(float));
    }
    buffers->hidden = carve(&feed_forward, rows * widths.hidden, sizeof(float));
    buffers->router_logits = carve(&feed_forward, rows * experts->count, sizeof(float));
    buffers->expert_hidden =
        carve(&feed_forward, rows * experts->chosen * experts->hidden_width, sizeof(float));
    if (experts->count && shape->architecture->dense_beside_experts)
        buffers->experts_branch = carve(&feed_forward, rows * shape->width, sizeof(float));
    carver->used =
        (size_t)larger((int64_t)start.used, larger((int64_t)mixer.used, (int64_t)feed_forward.used));
}

// The limits on shapes and sizes keep the total far below 2^63.
struct buffers buffers_carve(struct carver *carver, const tamis_model *model, struct executor_size size) {
    const int64_t slots = size.slots, head_rows = size.head_rows, decoding_rows = most_decoding_rows(size);
    struct buffers buffers = {.size = size, .vocabulary = (int32_t)model->weights.embeddings.rows};
    buffers.cache = cache_layout_of(&model->shape, NULL);
    buffers.tokens = carve(carver, slots * size.capacity, sizeof(int32_t));
    buffers.constants = carve(carver, 1, sizeof *buffers.constants);
    carve_activations(carver, &model->shape, &buffers);
    if (model->weights.join[0].matrix_count) {
        buffers.embedded = carve(carver, (int64_t)size.rows * model->shape.width, sizeof(float));
        buffers.earlier_hidden = carve(carver, (int64_t)size.rows * model->shape.width, sizeof(float));
        buffers.waiting_hidden = carve(carver, slots * size.rows * model->shape.width, sizeof(float));
    }
    buffers.head_input = carve(carver, head_rows * model->shape.width, sizeof(float));
    buffers.logits = carve(carver, head_rows * buffers.vocabulary, sizeof(float));
    buffers.logprobs = carve(carver, size.rows, sizeof(float));
    buffers.bias_tokens = carve(carver, slots * TAMIS_MAX_BIASES, sizeof(int32_t));
    buffers.bias_values = carve(carver, slots * TAMIS_MAX_BIASES, sizeof(float));
    buffers.masks = carve(carver, (decoding_rows + 1) * mask_words(buffers.vocabulary), sizeof(uint32_t));
    for (int slot = 0; slot < SLOTS; slot++)
        buffers.layer_slots[slot] = carve(carver, residency_slot_bytes(model), 1);
    buffers.expert_staging = carve(carver, residency_expert_bytes(model).staging, 1);
    buffers.states = carve(carver, slots + larger(size.draft_rows - 1, 0), (size_t)buffers.cache.state_bytes);
    if (buffers.cache.state_bytes)
        buffers.cut_segments = carve(carver, decoding_rows + most_snapshots(size), sizeof(struct segment));
    buffers.head_rows = carve(carver, head_rows, sizeof *buffers.head_rows);
    buffers.segments = carve(carver, decoding_rows, sizeof *buffers.segments);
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
