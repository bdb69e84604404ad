#include "support/attending.h"

#include <math.h>
#include <stdio.h>
#include <stdlib.h>
#include <string.h>

#include "cuda/device.h"
#include "ops/attention/attention_cpu.h"
#include "ops/attention/attention_gpu.h"
#include "support/weights.h"

// The second is what other layers take of a page, before this one's part and again after it.
enum { SCRATCH_GUARD_BYTES = 256, OTHER_HALVES = 1024 };

// Of the weighted mean of the values' magnitudes. One position in 4,100 weighs eight times as much.
static const double softmax_error = 3e-5;

// Half an ulp, and half the step between subnormals.
static const double f16_error = 0x1p-11, subnormal_error = 0x1p-25;

// Of a token's outputs together. Bounds for single ones are worst cases, which on tensor cores can hide a
// wrong position. Leaving out one in 4,100 is four times this.
static const double typical_error_limit = 4 * 0x1p-11;

static int cached_size(const struct attending *fixture) {
    return (fixture->step.head_size + 7) & ~7;
}

static int input_heads(const struct attending *fixture) {
    return fixture->step.heads + 2 * fixture->step.kv_heads;
}

static int page_count(const struct attending *fixture, int sequence) {
    return fixture->first_pages[sequence + 1] - fixture->first_pages[sequence];
}

uint16_t *cached_head(const struct attending *fixture, enum cache_part part, int sequence, int head,
                      int position) {
    uint16_t *page = mirror_row(&fixture->pool,
                                fixture->places[fixture->first_pages[sequence] + position / PAGE_POSITIONS]);
    const int64_t plane = (int64_t)part * fixture->step.kv_heads + head;
    return page + OTHER_HALVES + (plane * PAGE_POSITIONS + position % PAGE_POSITIONS) * cached_size(fixture);
}

float *input_head(const struct attending *fixture, int row, int head) {
    return mirror_row(&fixture->qkv, (int64_t)row * input_heads(fixture) + head);
}

const float *output_row(const struct attending *fixture, int row) {
    return mirror_row(&fixture->output, (int64_t)row * fixture->step.heads);
}

static uint64_t seed_of(int sequence, int position) {
    uint64_t mixed = (uint64_t)sequence << 32 | (uint64_t)position;
    return random_bits(&mixed);
}

static void fill_position(const struct attending *fixture, int sequence, int position) {
    uint64_t seed = ~seed_of(sequence, position);
    for (int plane = 0; plane < 2 * fixture->step.kv_heads; plane++) {
        uint16_t *head = cached_head(fixture, plane % 2, sequence, plane / 2, position);
        for (int i = 0; i < cached_size(fixture); i++)
            head[i] = i < fixture->step.head_size ? random_half(&seed, -(i % 3)) : 0;
    }
}

static void create_pool(struct attending *fixture, const int *capacities, int sequences, uint64_t seed) {
    assert_in_range(sequences, 1, MAX_SEQUENCES);
    for (int i = 0; i < sequences; i++)
        fixture->first_pages[i + 1] = fixture->first_pages[i] + (int)divide_up(capacities[i], PAGE_POSITIONS);
    const int pages = fixture->first_pages[sequences];
    const int64_t layer_halves = (int64_t)2 * fixture->step.kv_heads * PAGE_POSITIONS * cached_size(fixture);
    fixture->pool =
        mirror_create(fixture->context, TAMIS_F16, pages, layer_halves + 2 * OTHER_HALVES, LAYOUT_EXACT);
    fixture->places = zeroed((size_t)pages, sizeof *fixture->places);
    for (int page = 0; page < pages; page++) {
        const uint64_t other = random_bits(&seed) % ((uint64_t)page + 1);
        fixture->places[page] = fixture->places[other];
        fixture->places[other] = page;
    }
    for (int sequence = 0; sequence < sequences; sequence++)
        for (int position = 0; position < capacities[sequence]; position++)
            fill_position(fixture, sequence, position);
}

struct attending attending_create(tamis_context *context, struct head_shape shape, const int *capacities,
                                  int sequences, uint64_t seed) {
    struct attending fixture = {.context = context};
    for (int pair = 0; pair < shape.rotary_size / 2; pair++)
        fixture.rope_frequencies[pair] = pow(10000, -2.0 * pair / shape.rotary_size) / (2 * M_PI);
    fixture.device_frequencies =
        device_copy_of(context, fixture.rope_frequencies, (size_t)shape.rotary_size / 2 * sizeof(double));
    fixture.step = (struct attention){.page_offset = OTHER_HALVES,
                                      .rope_frequencies = fixture.device_frequencies,
                                      .heads = shape.heads,
                                      .kv_heads = shape.kv_heads,
                                      .head_size = shape.head_size,
                                      .rotary_size = shape.rotary_size};
    create_pool(&fixture, capacities, sequences, seed);
    return fixture;
}

static void *random_norm(const struct attending *fixture, float *weights, uint64_t seed) {
    for (int i = 0; i < fixture->step.head_size; i++)
        weights[i] = 0.5F + (float)(random_bits(&seed) % 1024) / 1024;
    return device_copy_of(fixture->context, weights, (size_t)fixture->step.head_size * sizeof *weights);
}

static void upload_sinks(struct attending *fixture) {
    assert_in_range(fixture->step.heads, 1, MAX_SINKS);
    tamis_free(fixture->context, fixture->device_sinks);
    fixture->step.sinks = fixture->device_sinks =
        device_copy_of(fixture->context, fixture->sinks, (size_t)fixture->step.heads * sizeof(float));
}

void attending_set_sinks(struct attending *fixture, float sink) {
    for (int head = 0; head < MAX_SINKS; head++)
        fixture->sinks[head] = sink;
    upload_sinks(fixture);
}

void attending_add_features(struct attending *fixture, unsigned features) {
    if (features & SINKS) {
        for (int head = 0; head < MAX_SINKS; head++) // from negligible to more than thousands of positions
            fixture->sinks[head] = 8 - (float)(head * 5 % 12);
        upload_sinks(fixture);
    }
    if (features & SCALES) {
        fixture->step.scale = 0.6F / sqrtf((float)fixture->step.head_size);
        fixture->step.rope_magnitude = 1.25F;
        fixture->step.query_growth = 0.1F;
        fixture->step.query_growth_positions = 10;
    }
    fixture->step.window = (int)(features >> WINDOW_SHIFT);
    fixture->step.rotary_halves = features & ROTARY_HALVES;
    if (!(features & HEAD_NORMS))
        return;
    fixture->step.query_norm = fixture->device_query_norm = random_norm(fixture, fixture->query_norm, 3);
    fixture->step.key_norm = fixture->device_key_norm = random_norm(fixture, fixture->key_norm, 4);
    fixture->step.norm_epsilon = 0.25F;
}

void attending_share(struct attending *fixture, int sequence, int owner, int pages) {
    memcpy(fixture->places + fixture->first_pages[sequence], fixture->places + fixture->first_pages[owner],
           (size_t)pages * sizeof *fixture->places);
}

static void forget_pass(struct attending *fixture) {
    if (!fixture->step.segments.count)
        return;
    mirror_destroy(&fixture->qkv);
    mirror_destroy(&fixture->output);
    tamis_free(fixture->context, (void *)fixture->step.segments.list);
    tamis_free(fixture->context, (void *)fixture->step.segments.pages);
}

void attending_destroy(struct attending *fixture) {
    forget_pass(fixture);
    mirror_destroy(&fixture->pool);
    free(fixture->places);
    tamis_free(fixture->context, fixture->device_sinks);
    tamis_free(fixture->context, fixture->device_query_norm);
    tamis_free(fixture->context, fixture->device_key_norm);
    tamis_free(fixture->context, fixture->device_frequencies);
    tamis_free(fixture->context, fixture->scratch);
}

static int first_seen(const struct attending *fixture, int position) {
    return fixture->step.window ? (int)larger(position + 1 - fixture->step.window, 0) : 0;
}

// The table lists no page beyond a segment's last row, and has NULL for those before its window.
static struct segments upload_segments(const struct attending *fixture, int count, int decoding_rows) {
    struct segment list[MAX_SEQUENCES];
    f16_element **pages = zeroed((size_t)fixture->pool.array.rows, sizeof *pages);
    int rows = 0, listed = 0;
    for (int i = 0; i < count; i++) {
        const struct chunk chunk = fixture->chunks[i];
        const int needed = (int)divide_up(chunk.position + chunk.rows, PAGE_POSITIONS);
        assert_true(needed <= page_count(fixture, chunk.sequence) && (i >= decoding_rows || chunk.rows == 1));
        list[i] = (struct segment){chunk.sequence, rows, chunk.rows, chunk.position, listed};
        for (int page = first_seen(fixture, chunk.position) / PAGE_POSITIONS; page < needed; page++)
            pages[listed + page] =
                (f16_element *)fixture->pool.array.data +
                fixture->places[fixture->first_pages[chunk.sequence] + page] * fixture->pool.array.columns;
        listed += needed;
        rows += chunk.rows;
    }
    const struct segments segments = {device_copy_of(fixture->context, list, (size_t)count * sizeof *list),
                                      device_copy_of(fixture->context, pages, (size_t)listed * sizeof *pages),
                                      count, rows, decoding_rows};
    free(pages);
    return segments;
}

static void reserve_scratch(struct attending *fixture) {
    const size_t bytes = attention_gpu_scratch_bytes(&fixture->context->gpu, &fixture->step);
    if (fixture->scratch && bytes <= fixture->scratch_bytes)
        return;
    tamis_free(fixture->context, fixture->scratch);
    uint8_t *host = zeroed(bytes + SCRATCH_GUARD_BYTES, 1);
    memset(host + bytes, POISON, SCRATCH_GUARD_BYTES);
    fixture->scratch = device_copy_of(fixture->context, host, bytes + SCRATCH_GUARD_BYTES);
    fixture->scratch_bytes = bytes;
    free(host);
}

void attending_plan(struct attending *fixture, const struct chunk *chunks, int count, int decoding_rows) {
    struct attention *step = &fixture->step;
    assert_in_range(count, 1, MAX_SEQUENCES);
    forget_pass(fixture);
    memcpy(fixture->chunks, chunks, (size_t)count * sizeof *chunks);
    step->segments = upload_segments(fixture, count, decoding_rows);
    const int64_t rows = step->segments.rows;
    fixture->qkv = mirror_create(fixture->context, TAMIS_F32, rows * input_heads(fixture), step->head_size,
                                 LAYOUT_EXACT);
    fixture->output =
        mirror_create(fixture->context, TAMIS_F32, rows * step->heads, step->head_size, LAYOUT_EXACT);
    step->qkv = fixture->qkv.array.data;
    step->output = fixture->output.array.data;
    for (int i = 0, row = 0; i < count; i++)
        for (int j = 0; j < chunks[i].rows; j++, row++) {
            uint64_t seed = seed_of(chunks[i].sequence, chunks[i].position + j);
            float *input = input_head(fixture, row, 0);
            for (int at = 0; at < input_heads(fixture) * step->head_size; at++)
                input[at] = (float)random_normal(&seed);
        }
    if (ON_GPU(fixture->context))
        reserve_scratch(fixture);
}

static void poison(const struct attending *fixture, int sequence, int first, int end) {
    for (int plane = 0; plane < 2 * fixture->step.kv_heads; plane++)
        for (int position = first; position < end; position++)
            memset(cached_head(fixture, plane % 2, sequence, plane / 2, position), POISON,
                   (size_t)cached_size(fixture) * sizeof(uint16_t));
}

static void poison_unseen(const struct attending *fixture, struct chunk chunk) {
    poison(fixture, chunk.sequence, 0, first_seen(fixture, chunk.position));
    poison(fixture, chunk.sequence, chunk.position, page_count(fixture, chunk.sequence) * PAGE_POSITIONS);
}

static void download_pool(const struct attending *fixture) {
    const struct mirror *pool = &fixture->pool;
    uint8_t *before = memcpy(zeroed(pool->bytes, 1), pool->host, pool->bytes);
    mirror_download(pool);
    for (const struct chunk *chunk = fixture->chunks; chunk < fixture->chunks + fixture->step.segments.count;
         chunk++)
        for (int plane = 0; plane < 2 * fixture->step.kv_heads; plane++)
            for (int i = 0; i < chunk->rows; i++) {
                const void *head =
                    cached_head(fixture, plane % 2, chunk->sequence, plane / 2, chunk->position + i);
                memcpy(before + ((const uint8_t *)head - pool->host), head,
                       (size_t)cached_size(fixture) * sizeof(uint16_t));
            }
    const bool only_appended = memcmp(before, pool->host, pool->bytes) == 0;
    free(before);
    assert_true(only_appended);
}

// Valid until the next call.
static const char *describe(const struct attending *fixture) {
    static char text[240];
    const struct attention *step = &fixture->step;
    (void)snprintf(text, sizeof text,
                   "%d/%d heads of %d, %d rotated%s%s%s%s, window %d; %d rows in %d segments, %d decoding, "
                   "the first from %d",
                   step->heads, step->kv_heads, step->head_size, step->rotary_size,
                   step->rotary_halves ? " in halves" : "", step->query_norm ? ", with norms" : "",
                   step->sinks ? ", with sinks" : "", step->scale != 0 ? ", with scales" : "", step->window,
                   step->segments.rows, step->segments.count, step->segments.decoding_rows,
                   fixture->chunks[0].position);
    return text;
}

void attending_run(struct attending *fixture) {
    tamis_context *context = fixture->context;
    note_call(describe(fixture));
    for (int i = 0; i < fixture->step.segments.count; i++)
        poison_unseen(fixture, fixture->chunks[i]);
    mirror_upload(&fixture->pool);
    mirror_upload(&fixture->qkv);
    mirror_poison(&fixture->output);
    if (ON_GPU(context)) {
        assert_ok(context, attention_gpu(context, NULL, &fixture->step, fixture->scratch));
        assert_device_poison(context, (uint8_t *)fixture->scratch + fixture->scratch_bytes,
                             SCRATCH_GUARD_BYTES);
    } else {
        attention_cpu(&context->cpu, &fixture->step);
    }
    mirror_download(&fixture->output);
    download_pool(fixture);
    note_call(NULL);
}

// A row of the pass.
struct token {
    int row, sequence, position;
};

static bool check_element(const struct attending *fixture, const char *what, struct token token, int head,
                          int i, double value, struct expected expected) {
    if (!is_within(value, expected))
        record_failure("%s: row %d, at position %d: %s[%d][%d] is %.9g, not %.9g within %.3g",
                       describe(fixture), token.row, token.position, what, head, i, value, expected.value,
                       expected.tolerance);
    return is_within(value, expected);
}

// One head of a row's input, after its norm if it has one; 0 in the padding.
static void normalize(const struct attending *fixture, struct token token, int head, double *normal) {
    const struct attention *step = &fixture->step;
    const float *input = input_head(fixture, token.row, head);
    double squares = 0;
    for (int i = 0; i < step->head_size; i++)
        squares += (double)input[i] * input[i];
    const bool has_norm = step->query_norm && head < step->heads + step->kv_heads;
    const float *weights = head < step->heads ? fixture->query_norm : fixture->key_norm;
    const double rms = sqrt(squares / step->head_size + step->norm_epsilon);
    for (int i = 0; i < cached_size(fixture); i++)
        normal[i] = i >= step->head_size ? 0 : has_norm ? input[i] / rms * weights[i] : input[i];
}

// The same after the rotation of its first `rotary_size`.
static void prepare(const struct attending *fixture, struct token token, int head, int rotary_size,
                    double *prepared) {
    normalize(fixture, token, head, prepared);
    for (int pair = 0; pair < rotary_size / 2; pair++) {
        const bool halves = fixture->step.rotary_halves;
        const int first = halves ? pair : 2 * pair, second = halves ? pair + rotary_size / 2 : first + 1;
        const double magnitude = fixture->step.scale != 0 ? fixture->step.rope_magnitude : 1;
        const double x = prepared[first] * magnitude, y = prepared[second] * magnitude;
        const double angle = 2 * M_PI * fixture->rope_frequencies[pair] * token.position;
        prepared[first] = x * cos(angle) - y * sin(angle);
        prepared[second] = x * sin(angle) + y * cos(angle);
    }
}

// Each is within half an ulp.
static bool check_appended(const struct attending *fixture, struct token token, enum cache_part part) {
    const struct attention *step = &fixture->step;
    const int rotary_size = part == KEYS ? step->rotary_size : 0;
    for (int head = 0; head < step->kv_heads; head++) {
        double expected[ATTENTION_MAX_HEAD_SIZE] = {0};
        prepare(fixture, token, step->heads + (int)part * step->kv_heads + head, rotary_size, expected);
        const uint16_t *held = cached_head(fixture, part, token.sequence, head, token.position);
        for (int i = 0; i < cached_size(fixture); i++) {
            const bool computed = i < rotary_size || (part == KEYS && step->key_norm);
            const double tolerance = f16_error * fabs(expected[i]) + (computed ? 1e-5 : subnormal_error);
            if (!check_element(fixture, part == KEYS ? "key" : "value", token, head, i, half_value(held[i]),
                               (struct expected){expected[i], tolerance}))
                return false;
        }
    }
    return true;
}

// A sequence's caches as they are now: [kv_heads][positions][head_size].
struct decoded_caches {
    float *keys, *values;
    int64_t positions;
};

static float *decode_cache(const struct attending *fixture, enum cache_part part, int sequence,
                           int positions) {
    const int64_t size = fixture->step.head_size;
    const int rows = fixture->step.kv_heads * positions;
    float *floats = zeroed((size_t)(rows * size), sizeof *floats);
    for (int row = 0; row < rows; row++) {
        const uint16_t *head = cached_head(fixture, part, sequence, row / positions, row % positions);
        for (int64_t i = 0; i < size; i++)
            floats[row * size + i] = (float)half_value(head[i]);
    }
    return floats;
}

// Fills in weights relative to the largest, and turns the sink into one too. Returns the most that a score's
// terms sum to in magnitude.
static double reference_weights(const double *query, const float *keys, int64_t size, int64_t count,
                                double *weights, double *sink) {
    double largest = -INFINITY, most_magnitude = 0;
    for (int64_t position = 0; position < count; position++) {
        double score = 0, magnitude = 0;
#pragma omp simd reduction(+ : score, magnitude)
        for (int64_t i = 0; i < size; i++) {
            score += query[i] * keys[position * size + i];
            magnitude += fabs(query[i] * keys[position * size + i]);
        }
        weights[position] = score;
        largest = fmax(largest, score);
        most_magnitude = fmax(most_magnitude, magnitude);
    }
    for (int64_t position = 0; position < count; position++)
        weights[position] = exp(weights[position] - largest);
    *sink = exp(*sink - largest);
    return most_magnitude;
}

// Returns the sum of the squares of the means and of their terms, against which typical errors are measured.
static double reference_head(const struct attending *fixture, const struct decoded_caches *caches,
                             struct token token, int head, struct expected *means) {
    const struct attention *step = &fixture->step;
    const int64_t size = step->head_size, first = first_seen(fixture, token.position),
                  count = token.position + 1 - first;
    const int64_t start = (head * step->kv_heads / step->heads * caches->positions + first) * size;
    double query[ATTENTION_MAX_HEAD_SIZE] = {0};
    prepare(fixture, token, head, step->rotary_size, query);
    const double scale =
        step->scale == 0
            ? 1 / sqrt((double)size)
            : step->scale * (1 + step->query_growth *
                                     log1p(floor((double)token.position / step->query_growth_positions)));
    for (int i = 0; i < size; i++)
        query[i] *= scale;
    double total = step->sinks ? fixture->sinks[head] : -INFINITY;
    double *weights = zeroed((size_t)count, sizeof *weights);
    const double score_magnitude =
        reference_weights(query, caches->keys + start, size, count, weights, &total);

    // Tensor cores take queries and weights in f16. Both move a weight and the total that divides it.
    const bool in_f16 = context_on_gpu(fixture->context) && token.row >= step->segments.decoding_rows;
    const double relative = softmax_error + (in_f16 ? expm1(2 * f16_error * (score_magnitude + 1)) : 0);
    const double absolute = in_f16 ? subnormal_error : 0;
    double sums[ATTENTION_MAX_HEAD_SIZE] = {0}, errors[ATTENTION_MAX_HEAD_SIZE] = {0}, squares = 0;
    for (int64_t position = 0; position < count; position++) {
        const float *value = caches->values + start + position * size;
        const double weight = weights[position], weight_error = relative * weight + absolute;
        total += weight;
#pragma omp simd reduction(+ : squares)
        for (int64_t i = 0; i < size; i++) {
            sums[i] += weight * value[i];
            errors[i] += weight_error * fabsf(value[i]);
            squares += weight * value[i] * weight * value[i];
        }
    }
    free(weights);
    for (int i = 0; i < size; i++) {
        means[i] = (struct expected){sums[i] / total, errors[i] / total};
        squares += sums[i] * sums[i];
    }
    return squares / total / total;
}

static bool check_row(const struct attending *fixture, const struct decoded_caches *caches,
                      struct token token) {
    const struct attention *step = &fixture->step;
    const float *output = output_row(fixture, token.row);
    double errors = 0, squares = 0;
    for (int head = 0; head < step->heads; head++) {
        struct expected means[ATTENTION_MAX_HEAD_SIZE];
        squares += reference_head(fixture, caches, token, head, means);
        for (int i = 0; i < step->head_size; i++, output++) {
            if (!check_element(fixture, "output", token, head, i, *output, means[i]))
                return false;
            errors += (*output - means[i].value) * (*output - means[i].value);
        }
    }
    const bool typical = sqrt(errors) <= typical_error_limit * sqrt(squares);
    if (!typical)
        record_failure("%s: row %d's relative L2 error is %.3g", describe(fixture), token.row,
                       sqrt(errors / squares));
    return typical;
}

static void check_chunk(const struct attending *fixture, struct chunk chunk, int first_row) {
    const int positions = chunk.position + chunk.rows;
    const struct decoded_caches caches = {decode_cache(fixture, KEYS, chunk.sequence, positions),
                                          decode_cache(fixture, VALUES, chunk.sequence, positions),
                                          positions};
    bool appended = true, attended = true;
    for (int i = 0; i < chunk.rows; i++) {
        const struct token token = {first_row + i, chunk.sequence, chunk.position + i};
        appended = appended && check_appended(fixture, token, KEYS) && check_appended(fixture, token, VALUES);
        attended = attended && check_row(fixture, &caches, token);
    }
    free(caches.keys);
    free(caches.values);
}

void attending_check(const struct attending *fixture) {
    for (int i = 0, row = 0; i < fixture->step.segments.count; row += fixture->chunks[i++].rows)
        check_chunk(fixture, fixture->chunks[i], row);
}
