#include "ops/attention/append_cpu.h"

#include <string.h>

struct rotation {
    float cosines[ATTENTION_MAX_HEAD_SIZE / 2];
    float sines[ATTENTION_MAX_HEAD_SIZE / 2];
    int64_t pairs;
    bool halves;
};

static void find_rotation(const struct attention *step, int64_t position, struct rotation *rotation) {
    rotation->pairs = step->rotary_size / 2;
    rotation->halves = step->rotary_halves;
    for (int64_t pair = 0; pair < rotation->pairs; pair++) {
        const double turns = (double)position * step->rope_frequencies[pair];
        const double angle = 2 * M_PI * (turns - floor(turns));
        rotation->cosines[pair] = (float)cos(angle) * attention_rope_magnitude(step);
        rotation->sines[pair] = (float)sin(angle) * attention_rope_magnitude(step);
    }
}

// The stride from pair to pair is a constant, so that the loop is vectorised.
PORTABLE void rotate_pairs(const struct rotation *rotation, float *firsts, float *seconds, int64_t stride) {
#pragma omp simd
    for (int64_t pair = 0; pair < rotation->pairs; pair++) {
        const float first = firsts[pair * stride], second = seconds[pair * stride];
        firsts[pair * stride] = first * rotation->cosines[pair] - second * rotation->sines[pair];
        seconds[pair * stride] = first * rotation->sines[pair] + second * rotation->cosines[pair];
    }
}

static void rotate(const struct rotation *rotation, float *head) {
    if (rotation->halves)
        rotate_pairs(rotation, head, head + rotation->pairs, 1);
    else
        rotate_pairs(rotation, head, head + 1, 2);
}

// Pads it with zeros to its cached size.
static void load_head(const float *source, int size, float head[ATTENTION_MAX_KEY_SIZE]) {
    memcpy(head, source, (size_t)size * sizeof *head);
    for (int i = size; i < attention_cached_size(size); i++)
        head[i] = 0;
}

// The head is padded, and the weights may be NULL.
static void normalize(const struct attention *step, float *head, const float *weights) {
    enum { LANES = 8 }; // separate sums let the compiler vectorise a loop that it may not reorder
    const int size = attention_value_size(step);
    float sums[LANES] = {0}, squares = 0;
    for (int at = 0; at < size; at += LANES)
        for (int lane = 0; lane < LANES; lane++)
            sums[lane] += head[at + lane] * head[at + lane];
    for (int lane = 0; lane < LANES; lane++)
        squares += sums[lane];
    const float inverse_rms = 1 / sqrtf(squares / (float)size + step->norm_epsilon);
    for (int i = 0; i < size; i++)
        head[i] *= weights ? inverse_rms * weights[i] : inverse_rms;
}

// A row of the pass.
struct token {
    int64_t row;
    int position;
    f16_element *page;
    struct rotation rotation;
    const struct tile_kernels *kernels;
};

// For a query or a key.
static void prepare_head(const struct attention *step, const float *source, const float *norm,
                         const struct token *token, float head[ATTENTION_MAX_KEY_SIZE]) {
    load_head(source, step->head_size, head);
    if (norm)
        normalize(step, head, norm);
    rotate(&token->rotation, head);
    if (attention_spreads_keys(step))
        token->kernels->spread(head, step->head_size);
}

static void store_head(const struct attention *step, const struct token *token, const float *head,
                       enum cached_part part, int kv_head) {
    token->kernels->store(head, attention_cached_size(step->head_size),
                          attention_cached(step, token->page, part, kv_head, token->position));
}

static float query_scale(const struct attention *step, int position) {
    return (step->scale != 0 ? step->scale : 1 / sqrtf((float)step->head_size)) *
           attention_query_growth(step, position);
}

static void append_heads(const struct attention *step, const struct token *token) {
    float head[ATTENTION_MAX_KEY_SIZE];
    for (int i = 0; i < step->kv_heads && !step->shares_cache; i++) {
        prepare_head(step, attention_input(step, token->row, attention_cache_input(step, CACHED_KEYS, i)),
                     step->key_norm, token, head);
        store_head(step, token, head, CACHED_KEYS, i);
        load_head(attention_input(step, token->row, attention_cache_input(step, CACHED_VALUES, i)),
                  step->head_size, head);
        if (step->value_norm)
            normalize(step, head, NULL);
        store_head(step, token, head, CACHED_VALUES, i);
    }
    for (int i = 0; i < step->heads; i++) {
        prepare_head(step, attention_input(step, token->row, attention_query_input(step, i)),
                     step->query_norm, token, head);
        memcpy(attention_output(step, token->row, i), head, (size_t)step->head_size * sizeof *head);
    }
}

static void append_latent(const struct attention *step, const struct token *token) {
    const struct latent *latent = &step->latent;
    const float *key = latent->keys + token->row * latent->key_stride;
    const size_t rotary_bytes = (size_t)step->rotary_size * sizeof(float);
    float head[ATTENTION_MAX_KEY_SIZE] = {0};
    memcpy(head, key, (size_t)latent->size * sizeof *head);
    if (step->key_norm)
        normalize(step, head, step->key_norm);
    rotate(&token->rotation, memcpy(head + latent->size, key + latent->size, rotary_bytes));
    store_head(step, token, head, CACHED_KEYS, 0);
    for (int i = 0; i < step->heads; i++) {
        const float *query = latent->rotary_queries + (token->row * step->heads + i) * latent->query_stride;
        rotate(&token->rotation, memcpy(attention_output(step, token->row, i), query, rotary_bytes));
    }
}

void attention_append_row(const struct attention *step, const struct tile_kernels *kernels, int64_t row) {
    const struct segment *segment = &step->segments.list[segment_of_row(&step->segments, (int)row)];
    struct token token;
    token.row = row;
    token.kernels = kernels;
    token.position = segment->position + (int)row - segment->first_row;
    token.page = attention_page(step, segment->first_page, token.position);
    find_rotation(step, token.position, &token.rotation);
    if (step->latent.size)
        append_latent(step, &token);
    else
        append_heads(step, &token);
}

void attention_take_query(const struct attention *step, int64_t row, int64_t head, int position,
                          float *query) {
    const float *input = attention_input(step, row, head), *waiting = attention_output(step, row, head);
    const float scale = query_scale(step, position);
    for (int i = 0; i < step->latent.size; i++)
        query[i] = input[i] * scale;
    for (int i = step->latent.size; i < step->head_size; i++)
        query[i] = waiting[i - step->latent.size] * scale;
}
