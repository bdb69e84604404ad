#include "support/attending.h"

#include <math.h>
#include <stdio.h>
#include <stdlib.h>
#include <string.h>

#include "cuda/device.h"
#include "ops/attention/attention_cpu.h"
#include "ops/attention/attention_gpu.h"
#include "support/attending_layout.h"
#include "support/weights.h"

// The second is what other layers take of a page, before this one's part and again after it.
enum { SCRATCH_GUARD_BYTES = 256, OTHER_HALVES = 1024 };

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

void read_cached_head(const struct attending *fixture, enum cache_part part, int sequence, int head,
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

const char *describe_pass(const struct attending *fixture) {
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
    note_call(describe_pass(fixture));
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
