// The portable kernels convert a panel to floats once for all queries, in loops that compilers vectorise.
#include "ops/attention/tile_cpu.h"

#include <math.h>
#include <string.h>

#include "ops/attention/attention.h"

// Adds the terms of so many elements, from `at` on.
static void score_elements(const struct query_rows *rows, const struct key_panel *panel, int first, int at,
                           int count) {
    float columns[PANEL_ELEMENTS][PANEL_POSITIONS];
    for (int p = 0; p < PANEL_POSITIONS; p++) {
        const f16_element *key = panel->keys + smaller(p, panel->positions - 1) * rows->size + at;
        float floats[PANEL_ELEMENTS];
        for (int i = 0; i < count; i++)
            floats[i] = f16_to_float(key[i]);
        for (int i = 0; i < count; i++)
            columns[i][p] = floats[i];
    }
    for (int64_t q = 0; q < rows->count; q++) {
        float sums[PANEL_POSITIONS] = {0};
        if (at > 0)
            memcpy(sums, &rows->scores[q][first], sizeof sums);
        for (int i = 0; i < count; i++) {
            const float factor = rows->queries[q * rows->stride + at + i];
#pragma omp simd
            for (int p = 0; p < PANEL_POSITIONS; p++)
                sums[p] += columns[i][p] * factor;
        }
        memcpy(&rows->scores[q][first], sums, sizeof sums);
    }
}

static void score(const struct query_rows *rows, const struct key_panel *panel, int first) {
    for (int at = 0; at < rows->size; at += PANEL_ELEMENTS)
        score_elements(rows, panel, first, at, (int)smaller(PANEL_ELEMENTS, rows->size - at));
}

static void weigh(float scores[TILE_POSITIONS], int count, struct softmax *softmax, float *sums, int size) {
    float maximum = softmax->maximum, total = 0;
    for (int p = 0; p < count; p++)
        maximum = scores[p] > maximum ? scores[p] : maximum;
    for (int p = 0; p < count; p++) {
        scores[p] = expf(scores[p] - maximum);
        total += scores[p];
    }
    const float shrink = expf(softmax->maximum - maximum);
    *softmax = (struct softmax){maximum, softmax->total * shrink + total};
    for (int i = 0; shrink != 1 && i < size; i++)
        sums[i] *= shrink;
}

static void accumulate(const struct query_rows *rows, const f16_element *values, int first, int end) {
    enum { STRIP = HEAD_ALIGNMENT };
    for (int at = 0; at < rows->value_size; at += STRIP) {
        const int width = (int)smaller(STRIP, rows->value_size - at);
        float strips[TILE_POSITIONS][STRIP];
        for (int64_t p = first; p < end; p++) {
            f16_element halves[STRIP] = {0};
            memcpy(halves, values + (p - first) * rows->size + at,
                   width == STRIP ? sizeof halves : sizeof halves / 2);
#pragma omp simd
            for (int i = 0; i < STRIP; i++)
                strips[p][i] = f16_to_float(halves[i]);
        }
        for (int64_t q = 0; q < rows->count; q++) {
            float sums[STRIP];
            memcpy(sums, rows->sums + q * rows->stride + at, sizeof sums);
            for (int p = first; p < end; p++) {
#pragma omp simd
                for (int i = 0; i < STRIP; i++)
                    sums[i] += strips[p][i] * rows->scores[q][p];
            }
            memcpy(rows->sums + q * rows->stride + at, sums, sizeof sums);
        }
    }
}

static void expand(struct cached_heads heads, int count, int size, f16_element *halves,
                   struct upcoming *upcoming) {
    (void)upcoming;
    const int8_t *bytes = (const int8_t *)heads.rows;
    for (int at = 0; at < count * size; at += 8) {
        const float scale = f16_to_float(heads.scales[at / CACHE_BLOCK]);
        uint32_t nibbles;
        memcpy(&nibbles, bytes + at / 2, sizeof nibbles);
        for (int i = 0; i < 8; i++) {
            const int integer =
                heads.type == CACHE_Q8_0 ? bytes[at + i] : (int)(nibbles >> cache_nibble_shift(i) & 15) - 8;
            halves[at + i] = f16_from_float(scale * (float)integer);
        }
    }
}

void spread_portable(float *head, int size) {
    for (int distance = 1; distance < CACHE_BLOCK; distance *= 2)
        for (int at = 0; at < size; at += 2 * distance)
            for (int i = at; i < at + distance; i++) {
                const float first = head[i], second = head[i + distance];
                head[i] = first + second;
                head[i + distance] = first - second;
            }
    for (int i = 0; i < size; i++)
        head[i] *= HADAMARD_SCALE;
}

static void store_block(struct cached_heads cached, int block, const float values[CACHE_BLOCK]) {
    float extreme = 0;
    for (int i = 0; i < CACHE_BLOCK; i++)
        extreme = cache_more_extreme(extreme, values[i]);
    cached.scales[block] = cache_block_scale(cached.type, extreme);
    const float scale = f16_to_float(cached.scales[block]);
    int8_t bytes[CACHE_BLOCK];
    uint32_t nibbles[CACHE_BLOCK / 8] = {0};
    for (int i = 0; i < CACHE_BLOCK; i++) {
        bytes[i] = (int8_t)cache_integer(cached.type, values[i], scale);
        nibbles[i / 8] |= (uint32_t)((bytes[i] + 8) & 15) << cache_nibble_shift(i % 8);
    }
    const int64_t halves = cache_row_halves(cached.type, CACHE_BLOCK);
    memcpy(cached.rows + block * halves, cached.type == CACHE_Q8_0 ? (void *)bytes : nibbles,
           (size_t)halves * sizeof(f16_element));
}

void store_portable(const float *head, int size, struct cached_heads cached) {
    if (cached.type == CACHE_F16)
        for (int i = 0; i < size; i++)
            cached.rows[i] = f16_from_float(head[i]);
    else
        for (int at = 0; at < size; at += CACHE_BLOCK)
            store_block(cached, at / CACHE_BLOCK, head + at);
}

const struct tile_kernels tile_kernels_portable = {score,  weigh,           accumulate,
                                                   expand, spread_portable, store_portable};
