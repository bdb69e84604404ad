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

// Of a head of the input and of the output.
static int value_size(const struct attending *fixture) {
    return fixture->step.latent.size ? fixture->step.latent.size : fixture->step.head_size;
}

static int query_inputs(const struct attending *fixture) {
    return fixture->step.heads * (fixture->step.gated ? 2 : 1);
}

static int input_heads(const struct attending *fixture) {
    const struct attention *step = &fixture->step;
    const int kinds = step->shares_cache || step->latent.size ? 0 : step->values_are_keys ? 1 : 2;
    return query_inputs(fixture) + kinds * step->kv_heads;
}

// A latent's only plane is its keys'.
static int planes(const struct attending *fixture) {
    return fixture->step.latent.size ? 1 : 2 * fixture->step.kv_heads;
}

static int bits_of(const struct attending *fixture, enum cache_part part) {
    const enum cache_type type =
        part == KEYS || fixture->step.latent.size ? fixture->step.key_type : fixture->step.value_type;
    return type == CACHE_F16 ? 16 : type == CACHE_Q8_0 ? 8 : 4;
}

static int64_t row_halves(const struct attending *fixture, enum cache_part part) {
    return cached_size(fixture) * bits_of(fixture, part) / 16;
}

static int64_t row_scales(const struct attending *fixture, enum cache_part part) {
    return bits_of(fixture, part) == 16 ? 0 : cached_size(fixture) / 32;
}

static int64_t plane_halves(const struct attending *fixture, enum cache_part part) {
    return PAGE_POSITIONS * (row_halves(fixture, part) + row_scales(fixture, part));
}

static int page_count(const struct attending *fixture, int sequence) {
    return fixture->first_pages[sequence + 1] - fixture->first_pages[sequence];
}

static uint16_t *plane_of(const struct attending *fixture, enum cache_part part, int sequence, int head,
                          int position) {
    uint16_t *page = mirror_row(&fixture->pool,
                                fixture->places[fixture->first_pages[sequence] + position / PAGE_POSITIONS]);
    const int key_planes = part == VALUES && !fixture->step.latent.size ? fixture->step.kv_heads : 0;
    return page + OTHER_HALVES + key_planes * plane_halves(fixture, KEYS) +
           head * plane_halves(fixture, part);
}

uint16_t *cached_head(const struct attending *fixture, enum cache_part part, int sequence, int head,
                      int position) {
    return plane_of(fixture, part, sequence, head, position) +
           position % PAGE_POSITIONS * row_halves(fixture, part);
}

static uint16_t *cached_scales(const struct attending *fixture, enum cache_part part, int sequence, int head,
                               int position) {
    return plane_of(fixture, part, sequence, head, position) + PAGE_POSITIONS * row_halves(fixture, part) +
           position % PAGE_POSITIONS * row_scales(fixture, part);
}

static void read_head(const struct attending *fixture, enum cache_part part, int sequence, int head,
                      int position, float *values) {
    const uint16_t *row = cached_head(fixture, part, sequence, head, position);
    const uint16_t *scales = cached_scales(fixture, part, sequence, head, position);
    const int bits = bits_of(fixture, part);
    for (int i = 0; i < cached_size(fixture); i++) {
        if (bits == 16) {
            values[i] = (float)half_value(row[i]);
            continue;
        }
        const int integer =
            bits == 8 ? ((const int8_t *)row)[i] : (row[i / 8 * 2 + i % 2] >> i % 8 / 2 * 4 & 15) - 8;
        values[i] = (float)half_value(f16_from_float((float)half_value(scales[i / 32]) * (float)integer));
    }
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
    for (int plane = 0; plane < planes(fixture); plane++) {
        uint16_t *head = cached_head(fixture, plane % 2, sequence, plane / 2, position);
        const int bits = bits_of(fixture, plane % 2);
        for (int i = 0; i < row_halves(fixture, plane % 2); i++)
            head[i] = bits < 16                     ? (uint16_t)random_bits(&seed)
                      : i < fixture->step.head_size ? random_half(&seed, -(i % 3))
                                                    : 0;
        for (int i = 0; i < row_scales(fixture, plane % 2); i++)
            cached_scales(fixture, plane % 2, sequence, plane / 2, position)[i] =
                random_half(&seed, 1 - bits - i % 2);
    }
}

static void create_pool(struct attending *fixture) {
    const int *capacities = fixture->capacities, sequences = fixture->sequences;
    uint64_t seed = fixture->seed;
    for (int i = 0; i < sequences; i++)
        fixture->first_pages[i + 1] = fixture->first_pages[i] + (int)divide_up(capacities[i], PAGE_POSITIONS);
    const int pages = fixture->first_pages[sequences];
    const int64_t layer_halves =
        fixture->step.kv_heads *
        (plane_halves(fixture, KEYS) + (fixture->step.latent.size ? 0 : plane_halves(fixture, VALUES)));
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
    struct attending fixture = {.context = context, .sequences = sequences, .seed = seed};
    assert_in_range(sequences, 1, MAX_SEQUENCES);
    memcpy(fixture.capacities, capacities, (size_t)sequences * sizeof *capacities);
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
    create_pool(&fixture);
    return fixture;
}

static void *random_norm(const struct attending *fixture, float *weights, uint64_t seed) {
    for (int i = 0; i < value_size(fixture); i++)
        weights[i] = 0.5F + (float)(random_bits(&seed) % 1024) / 1024;
    return device_copy_of(fixture->context, weights, (size_t)value_size(fixture) * sizeof *weights);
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

static void choose_cache(struct attending *fixture, unsigned features) {
    struct attention *step = &fixture->step;
    step->latent.size = features & LATENT ? step->head_size - step->rotary_size : 0;
    step->key_type = features & Q8_KEYS ? CACHE_Q8_0 : features & Q4_KEYS ? CACHE_Q4_0 : CACHE_F16;
    step->value_type = features & Q8_VALUES ? CACHE_Q8_0 : features & Q4_VALUES ? CACHE_Q4_0 : CACHE_F16;
    mirror_destroy(&fixture->pool);
    free(fixture->places);
    create_pool(fixture);
}

void attending_add_features(struct attending *fixture, unsigned features) {
    if (features & (LATENT | Q8_KEYS | Q4_KEYS | Q8_VALUES | Q4_VALUES))
        choose_cache(fixture, features);
    fixture->features = features;
    fixture->step.gated = features & GATED;
    fixture->step.value_norm = features & VALUE_NORM;
    fixture->step.values_are_keys = features & VALUES_ARE_KEYS;
    fixture->step.shares_cache = features & SHARED_CACHE;
    fixture->step.norm_epsilon = 0.25F;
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
    if (!(features & LATENT))
        fixture->step.query_norm = fixture->device_query_norm = random_norm(fixture, fixture->query_norm, 3);
    if (!(features & SHARED_CACHE))
        fixture->step.key_norm = fixture->device_key_norm = random_norm(fixture, fixture->key_norm, 4);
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
    if (fixture->step.latent.size) {
        mirror_destroy(&fixture->latent_keys);
        mirror_destroy(&fixture->rotary_queries);
    }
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
        list[i] = (struct segment){chunk.sequence, rows, chunk.rows, chunk.position, .first_page = listed};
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

static void fill_randomly(float *values, int count, uint64_t *seed) {
    for (int at = 0; at < count; at++)
        values[at] = (float)random_normal(seed);
}

// Their rows are longer than what the step reads of them.
static void create_latent_inputs(struct attending *fixture) {
    struct attention *step = &fixture->step;
    const int64_t rows = step->segments.rows;
    step->latent.key_stride = step->head_size + 3;
    step->latent.query_stride = step->rotary_size + 5;
    fixture->latent_keys =
        mirror_create(fixture->context, TAMIS_F32, rows, step->latent.key_stride, LAYOUT_EXACT);
    fixture->rotary_queries = mirror_create(fixture->context, TAMIS_F32, rows * step->heads,
                                            step->latent.query_stride, LAYOUT_EXACT);
    step->latent.keys = fixture->latent_keys.array.data;
    step->latent.rotary_queries = fixture->rotary_queries.array.data;
}

void attending_plan(struct attending *fixture, const struct chunk *chunks, int count, int decoding_rows) {
    struct attention *step = &fixture->step;
    assert_in_range(count, 1, MAX_SEQUENCES);
    forget_pass(fixture);
    memcpy(fixture->chunks, chunks, (size_t)count * sizeof *chunks);
    step->segments = upload_segments(fixture, count, decoding_rows);
    const int64_t rows = step->segments.rows;
    fixture->qkv = mirror_create(fixture->context, TAMIS_F32, rows * input_heads(fixture),
                                 value_size(fixture), LAYOUT_EXACT);
    fixture->output =
        mirror_create(fixture->context, TAMIS_F32, rows * step->heads, value_size(fixture), LAYOUT_EXACT);
    if (step->latent.size)
        create_latent_inputs(fixture);
    step->qkv = fixture->qkv.array.data;
    step->output = fixture->output.array.data;
    for (int i = 0, row = 0; i < count; i++)
        for (int j = 0; j < chunks[i].rows; j++, row++) {
            uint64_t seed = seed_of(chunks[i].sequence, chunks[i].position + j);
            fill_randomly(input_head(fixture, row, 0), input_heads(fixture) * value_size(fixture), &seed);
            if (step->shares_cache)
                fill_position(fixture, chunks[i].sequence, chunks[i].position + j);
            if (!step->latent.size)
                continue;
            fill_randomly(mirror_row(&fixture->latent_keys, row), step->latent.key_stride, &seed);
            fill_randomly(mirror_row(&fixture->rotary_queries, (int64_t)row * step->heads),
                          step->heads * step->latent.query_stride, &seed);
        }
    if (ON_GPU(fixture->context))
        reserve_scratch(fixture);
}

// In a copy of the pool, or in the pool itself.
static void poison(const struct attending *fixture, uint8_t *pool, int sequence, int first, int end) {
    for (int plane = 0; plane < planes(fixture); plane++)
        for (int position = first; position < end; position++) {
            const uint8_t *row = (uint8_t *)cached_head(fixture, plane % 2, sequence, plane / 2, position);
            const uint8_t *scales =
                (uint8_t *)cached_scales(fixture, plane % 2, sequence, plane / 2, position);
            memset(pool + (row - fixture->pool.host), POISON,
                   (size_t)row_halves(fixture, plane % 2) * sizeof(uint16_t));
            memset(pool + (scales - fixture->pool.host), POISON,
                   (size_t)row_scales(fixture, plane % 2) * sizeof(uint16_t));
        }
}

static void poison_unseen(const struct attending *fixture, struct chunk chunk) {
    poison(fixture, fixture->pool.host, chunk.sequence, 0, first_seen(fixture, chunk.position));
    poison(fixture, fixture->pool.host, chunk.sequence,
           chunk.position + (fixture->step.shares_cache ? chunk.rows : 0),
           page_count(fixture, chunk.sequence) * PAGE_POSITIONS);
}

static void download_pool(const struct attending *fixture) {
    const struct mirror *pool = &fixture->pool;
    uint8_t *before = memcpy(zeroed(pool->bytes, 1), pool->host, pool->bytes);
    mirror_download(pool);
    uint8_t *after = memcpy(zeroed(pool->bytes, 1), pool->host, pool->bytes);
    for (int i = 0; i < fixture->step.segments.count && !fixture->step.shares_cache; i++) {
        const struct chunk chunk = fixture->chunks[i];
        poison(fixture, after, chunk.sequence, chunk.position, chunk.position + chunk.rows);
    }
    const bool only_appended = memcmp(before, after, pool->bytes) == 0;
    free(before);
    free(after);
    assert_true(only_appended);
}

// Valid until the next call.
static const char *describe(const struct attending *fixture) {
    static char text[240];
    const struct attention *step = &fixture->step;
    (void)snprintf(text, sizeof text,
                   "%d/%d heads of %d, %d rotated, features %#x, window %d; %d rows in %d segments, %d "
                   "decoding, the first from %d",
                   step->heads, step->kv_heads, step->head_size, step->rotary_size,
                   fixture->features % (1U << WINDOW_SHIFT), step->window, step->segments.rows,
                   step->segments.count, step->segments.decoding_rows, fixture->chunks[0].position);
    return text;
}

void attending_run(struct attending *fixture) {
    tamis_context *context = fixture->context;
    note_call(describe(fixture));
    for (int i = 0; i < fixture->step.segments.count; i++)
        poison_unseen(fixture, fixture->chunks[i]);
    mirror_upload(&fixture->pool);
    mirror_upload(&fixture->qkv);
    if (fixture->step.latent.size) {
        mirror_upload(&fixture->latent_keys);
        mirror_upload(&fixture->rotary_queries);
    }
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

enum head_kind { KEY_HEAD, VALUE_HEAD, QUERY_HEAD };

// One head of a row's input; 0 in the padding.
static void gather(const struct attending *fixture, struct token token, enum head_kind kind, int head,
                   double *values) {
    const struct attention *step = &fixture->step;
    const int latent = step->latent.size;
    const float *first, *rest = NULL;
    if (latent && kind != QUERY_HEAD) {
        first = mirror_row(&fixture->latent_keys, token.row);
        rest = first + latent;
    } else if (kind == QUERY_HEAD) {
        first = input_head(fixture, token.row, step->gated ? 2 * head : head);
        rest = latent ? mirror_row(&fixture->rotary_queries, (int64_t)token.row * step->heads + head) : NULL;
    } else {
        first = input_head(fixture, token.row,
                           query_inputs(fixture) + head +
                               (kind == VALUE_HEAD && !step->values_are_keys ? step->kv_heads : 0));
    }
    for (int i = 0; i < cached_size(fixture); i++)
        values[i] = i >= step->head_size ? 0 : rest && i >= latent ? rest[i - latent] : first[i];
}

static void normalize(const struct attending *fixture, const float *weights, double *values) {
    double squares = 0;
    for (int i = 0; i < value_size(fixture); i++)
        squares += values[i] * values[i];
    const double rms = sqrt(squares / value_size(fixture) + fixture->step.norm_epsilon);
    for (int i = 0; i < value_size(fixture); i++)
        values[i] = values[i] / rms * (weights ? weights[i] : 1);
}

static void rotate(const struct attending *fixture, int position, double *values) {
    const struct attention *step = &fixture->step;
    const double magnitude = step->rope_magnitude != 0 ? step->rope_magnitude : 1;
    for (int pair = 0; pair < step->rotary_size / 2; pair++) {
        const int first = step->rotary_halves ? pair : 2 * pair;
        const int second = step->rotary_halves ? pair + step->rotary_size / 2 : first + 1;
        const double x = values[first] * magnitude, y = values[second] * magnitude;
        const double angle = 2 * M_PI * fixture->rope_frequencies[pair] * position;
        values[first] = x * cos(angle) - y * sin(angle);
        values[second] = x * sin(angle) + y * cos(angle);
    }
}

static void multiply_by_hadamard_matrix(double values[32]) {
    double products[32] = {0};
    for (unsigned row = 0; row < 32; row++)
        for (unsigned column = 0; column < 32; column++)
            products[row] += (__builtin_parity(row & column) ? -values[column] : values[column]) / sqrt(32);
    memcpy(values, products, sizeof products);
}

// As it is cached, or meets the cached keys.
static void prepare(const struct attending *fixture, struct token token, enum head_kind kind, int head,
                    double *values) {
    const struct attention *step = &fixture->step;
    gather(fixture, token, kind, head, values);
    if (kind == VALUE_HEAD) {
        if (step->value_norm)
            normalize(fixture, NULL, values);
        return;
    }
    if (kind == KEY_HEAD ? step->key_norm : step->query_norm)
        normalize(fixture, kind == KEY_HEAD ? fixture->key_norm : fixture->query_norm, values);
    rotate(fixture, token.position, values + step->latent.size);
    for (int at = 0; at < step->head_size && step->key_type != CACHE_F16 && !step->latent.size; at += 32)
        multiply_by_hadamard_matrix(values + at);
}

// Half a step, but Q4_0 lacks the last step on one side.
static double quantization_error(int bits, const double block[32], double value) {
    double largest = 0;
    for (int i = 0; i < 32; i++)
        largest = fmax(largest, fabs(block[i]));
    const double step = largest / (bits == 8 ? 127 : 8);
    return 1.01 * (bits == 4 && fabs(value) > 7.4 * step ? step : step / 2);
}

// Each half is within half an ulp.
static bool check_appended(const struct attending *fixture, struct token token, int plane) {
    const struct attention *step = &fixture->step;
    const enum cache_part part = plane % 2;
    const int bits = bits_of(fixture, part), head = plane / 2;
    double expected[ATTENTION_MAX_KEY_SIZE] = {0};
    float held[ATTENTION_MAX_KEY_SIZE] = {0};
    prepare(fixture, token, part == KEYS ? KEY_HEAD : VALUE_HEAD, head, expected);
    read_head(fixture, part, token.sequence, head, token.position, held);
    for (int i = 0; i < cached_size(fixture); i++) {
        const bool rotated = i >= step->latent.size && i < step->latent.size + step->rotary_size;
        const bool computed = part == KEYS ? rotated || step->key_norm : step->value_norm;
        const double tolerance =
            f16_error * fabs(expected[i]) + (computed ? 1e-5 : subnormal_error) +
            (bits < 16 ? quantization_error(bits, expected + (i - i % 32), expected[i]) : 0);
        if (!check_element(fixture, part == KEYS ? "key" : "value", token, head, i, held[i],
                           (struct expected){expected[i], tolerance}))
            return false;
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
        float head[ATTENTION_MAX_KEY_SIZE];
        read_head(fixture, part, sequence, row / positions, row % positions, head);
        memcpy(floats + row * size, head, (size_t)size * sizeof *head);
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
    const int64_t width = value_size(fixture);
    double query[ATTENTION_MAX_KEY_SIZE] = {0};
    prepare(fixture, token, QUERY_HEAD, head, query);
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
    const bool in_f16 =
        context_on_gpu(fixture->context) && (token.row >= step->segments.decoding_rows || step->latent.size);
    const double relative = softmax_error + (in_f16 ? expm1(2 * f16_error * (score_magnitude + 1)) : 0);
    const double absolute = in_f16 ? subnormal_error : 0;
    double sums[ATTENTION_MAX_KEY_SIZE] = {0}, errors[ATTENTION_MAX_KEY_SIZE] = {0}, squares = 0;
    for (int64_t position = 0; position < count; position++) {
        const float *value = caches->values + start + position * size;
        const double weight = weights[position], weight_error = relative * weight + absolute;
        total += weight;
#pragma omp simd reduction(+ : squares)
        for (int64_t i = 0; i < width; i++) {
            sums[i] += weight * value[i];
            errors[i] += weight_error * fabsf(value[i]);
            squares += weight * value[i] * weight * value[i];
        }
    }
    free(weights);
    for (int i = 0; i < width; i++) {
        const double gate =
            step->gated ? 1 / (1 + exp(-(double)input_head(fixture, token.row, 2 * head + 1)[i])) : 1;
        means[i] = (struct expected){gate * sums[i] / total, gate * errors[i] / total};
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
        struct expected means[ATTENTION_MAX_KEY_SIZE];
        squares += reference_head(fixture, caches, token, head, means);
        for (int i = 0; i < value_size(fixture); i++, output++) {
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
        for (int plane = 0; plane < planes(fixture) && !fixture->step.shares_cache; plane++)
            appended = appended && check_appended(fixture, token, plane);
        attended = attended && check_row(fixture, &caches, token);
    }
    free(caches.keys);
    free(caches.values);
}

void attending_check(const struct attending *fixture) {
    for (int i = 0, row = 0; i < fixture->step.segments.count; row += fixture->chunks[i++].rows)
        check_chunk(fixture, fixture->chunks[i], row);
}
