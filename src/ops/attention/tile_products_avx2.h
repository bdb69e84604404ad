// Attention's two products, in AVX2 or in AVX-512. Both are sums of outer products in a tile of registers,
// so no sum crosses lanes: scores have a position in each lane, and outputs an element of the head.
#pragma once

#include "cpu/wide.h"
#include "ops/attention/attention.h"
#include "ops/attention/tile_cpu.h"

enum { TILE_QUERIES = 6, MAX_VECTORS = 4 };

// sums[q][i] += factors[q][k] * vectors[k][i], for each k below `depth` in turn and every i below `width`.
struct product {
    const float *factors;
    const void *vectors;
    float *sums;
    int64_t factor_stride, vector_stride, sum_stride;
    int depth, width;
    bool is_first;             // the sums start from zero
    struct upcoming *upcoming; // or NULL; which of the two is a constant
};

// Into L2, since far more lines can be on their way there than to L1.
PORTABLE void prefetch_line(struct upcoming *upcoming) {
    if (upcoming->next >= upcoming->end)
        return;
    __builtin_prefetch(upcoming->next, 0, 2);
    upcoming->next += CACHE_LINE_BYTES;
}

// Scores meet transposed keys, which are floats. Outputs meet values as they are cached.
enum product_kind { SCORES, OUTPUTS };

// Only `count` may be read, if that is less than a register holds.
PORTABLE wide_floats load_values(const f16_element *values, int count) {
#ifdef __AVX512VNNI__
    return _mm512_cvtph_ps(count < WIDE_LANES ? _mm256_zextsi128_si256(load_128(values)) : load_256(values));
#else
    (void)count;
    return f16_load(values);
#endif
}

// Of `width` elements from `at` on. The last three are constants.
PORTABLE void multiply_strip(const struct product *product, int at, int width, int queries,
                             enum product_kind kind) {
    const int vectors = (int)divide_up(width, WIDE_LANES);
    wide_floats tile[TILE_QUERIES][MAX_VECTORS];
    float *sums = product->sums + at;
    UNROLL
    for (int q = 0; q < queries; q++) {
        UNROLL
        for (int v = 0; v < vectors; v++)
            tile[q][v] = kind == SCORES && product->is_first
                             ? WIDE(setzero_ps)()
                             : WIDE(loadu_ps)(sums + q * product->sum_stride + v * WIDE_LANES);
    }
    struct upcoming upcoming = product->upcoming ? *product->upcoming : (struct upcoming){0};
    for (int64_t k = 0; k < product->depth; k++) {
        if (kind == OUTPUTS || k % 2)
            prefetch_line(&upcoming);
        wide_floats loaded[MAX_VECTORS];
        UNROLL
        for (int v = 0; v < vectors; v++) {
            const int64_t offset = k * product->vector_stride + at + v * WIDE_LANES;
            loaded[v] = kind == SCORES ? WIDE(loadu_ps)((const float *)product->vectors + offset)
                                       : load_values((const f16_element *)product->vectors + offset, width);
        }
        UNROLL
        for (int q = 0; q < queries; q++) {
            const wide_floats factor = WIDE(set1_ps)(product->factors[q * product->factor_stride + k]);
            UNROLL
            for (int v = 0; v < vectors; v++)
                tile[q][v] = WIDE(fmadd_ps)(loaded[v], factor, tile[q][v]);
        }
    }
    if (product->upcoming)
        *product->upcoming = upcoming;
    UNROLL
    for (int q = 0; q < queries; q++) {
        UNROLL
        for (int v = 0; v < vectors; v++)
            WIDE(storeu_ps)(sums + q * product->sum_stride + v * WIDE_LANES, tile[q][v]);
    }
}

// AVX2 has sixteen registers, which leave twelve for sums.
PORTABLE void multiply_tile(const struct product *product, int queries, enum product_kind kind) {
    const int vectors = HAS_VNNI || queries < 3 ? MAX_VECTORS : 2;
    const int strip = (int)smaller(vectors * WIDE_LANES, kind == SCORES ? PANEL_POSITIONS : INT32_MAX);
    int at = 0;
    for (; at + strip <= product->width; at += strip)
        multiply_strip(product, at, strip, queries, kind);
    if (kind == SCORES)
        return;
    for (; at + WIDE_LANES <= product->width; at += WIDE_LANES)
        multiply_strip(product, at, WIDE_LANES, queries, kind);
    if (HAS_VNNI && at < product->width)
        multiply_strip(product, at, FLOAT_LANES, queries, kind);
}

// Only the last tile prefetches, which spares a prompt the instructions.
PORTABLE void multiply(struct product product, int queries, enum product_kind kind,
                       struct upcoming *upcoming) {
    for (; queries > TILE_QUERIES; queries -= TILE_QUERIES) {
        multiply_tile(&product, TILE_QUERIES, kind);
        product.factors += TILE_QUERIES * product.factor_stride;
        product.sums += TILE_QUERIES * product.sum_stride;
    }
    product.upcoming = upcoming;
    UNROLL
    for (int count = 1; count <= TILE_QUERIES; count++)
        if (count == queries)
            multiply_tile(&product, count, kind);
}

// Lane j of each half of rows[i] becomes lane i of that half of rows[j], in lanes of 16 bits.
PORTABLE void transpose_halves(__m256i rows[FLOAT_LANES]) {
    __m256i pairs[FLOAT_LANES], fours[FLOAT_LANES];
    UNROLL
    for (int i = 0; i < FLOAT_LANES; i += 2) {
        pairs[i] = _mm256_unpacklo_epi16(rows[i], rows[i + 1]);
        pairs[i + 1] = _mm256_unpackhi_epi16(rows[i], rows[i + 1]);
    }
    UNROLL
    for (int i = 0; i < FLOAT_LANES; i += 2) {
        const int first = i / 4 * 4 + i / 2 % 2;
        fours[i] = _mm256_unpacklo_epi32(pairs[first], pairs[first + 2]);
        fours[i + 1] = _mm256_unpackhi_epi32(pairs[first], pairs[first + 2]);
    }
    UNROLL
    for (int i = 0; i < FLOAT_LANES / 2; i++) {
        rows[2 * i] = _mm256_unpacklo_epi64(fours[i], fours[i + 4]);
        rows[2 * i + 1] = _mm256_unpackhi_epi64(fours[i], fours[i + 4]);
    }
}

PORTABLE void store_sixteen(float *floats, __m256i halves) {
#ifdef __AVX512VNNI__
    _mm512_storeu_ps(floats, _mm512_cvtph_ps(halves));
#else
    _mm256_storeu_ps(floats, _mm256_cvtph_ps(_mm256_castsi256_si128(halves)));
    _mm256_storeu_ps(floats + FLOAT_LANES, _mm256_cvtph_ps(_mm256_extracti128_si256(halves, 1)));
#endif
}

// So many elements, from `start` on, of sixteen keys from position `first` on. The last stands in for any
// past the end.
PORTABLE void transpose_keys(const struct key_panel *panel, int size, int start, int count, int first,
                             float (*columns)[PANEL_POSITIONS], struct upcoming *upcoming) {
    enum { LINES = 4 }; // as many as a turn reads
    const int positions = panel->positions;
    for (int at = start; at < start + count; at += FLOAT_LANES) {
        __m256i rows[FLOAT_LANES];
        UNROLL
        for (int i = 0; i < FLOAT_LANES; i++)
            rows[i] = load_halves(panel->keys + smaller(first + i, positions - 1) * size + at,
                                  panel->keys + smaller(first + FLOAT_LANES + i, positions - 1) * size + at);
        transpose_halves(rows);
        UNROLL
        for (int i = 0; i < FLOAT_LANES; i++)
            store_sixteen(&columns[at - start + i][first], rows[i]);
        UNROLL
        for (int i = 0; i < LINES; i++)
            prefetch_line(upcoming);
    }
}

static void score(const struct query_rows *rows, const struct key_panel *panel, int first) {
    _Alignas(CACHE_LINE_BYTES) float columns[PANEL_ELEMENTS][PANEL_POSITIONS];
    struct upcoming upcoming = *rows->upcoming;
    for (int at = 0; at < rows->size; at += PANEL_ELEMENTS) {
        const int count = (int)smaller(PANEL_ELEMENTS, rows->size - at);
        for (int p = 0; p < PANEL_POSITIONS; p += 2 * FLOAT_LANES)
            transpose_keys(panel, rows->size, at, count, p, columns, &upcoming);
        const struct product product = {
            rows->queries + at, columns, &rows->scores[0][first], rows->stride, PANEL_POSITIONS,
            TILE_POSITIONS,     count,   PANEL_POSITIONS,         at == 0,      NULL};
        multiply(product, rows->count, SCORES, &upcoming);
    }
    *rows->upcoming = upcoming;
}

static void accumulate(const struct query_rows *rows, const f16_element *values, int first, int end) {
    const struct product product = {
        &rows->scores[0][first], values, rows->sums, TILE_POSITIONS, rows->size, rows->stride, end - first,
        rows->value_size,        false,  NULL};
    struct upcoming upcoming = *rows->upcoming;
    multiply(product, rows->count, OUTPUTS, &upcoming);
    *rows->upcoming = upcoming;
}

// A register of a block's elements, from element `at` of the codes on. The type is a constant.
PORTABLE void expand_register(const f16_element *codes, enum cache_type type, int64_t at, wide_floats scale,
                              f16_element *halves) {
    codes += at >> type;
    const __m256i shifts = _mm256_setr_epi32(0, 16, 4, 20, 8, 24, 12, 28); // see cache_nibble_shift
#ifdef __AVX512VNNI__
    __m512 values;
    if (type == CACHE_Q8_0) {
        values = _mm512_cvtepi32_ps(_mm512_cvtepi8_epi32(load_128(codes))) * scale;
    } else { // a nibble looks up its value
        const __m512i words = _mm512_inserti64x4(_mm512_broadcastd_epi32(_mm_loadu_si32(codes)),
                                                 _mm256_broadcastd_epi32(_mm_loadu_si32(codes + 2)), 1);
        values = _mm512_permutexvar_ps(
            _mm512_srlv_epi32(words, _mm512_broadcast_i64x4(shifts)),
            _mm512_setr_ps(-8, -7, -6, -5, -4, -3, -2, -1, 0, 1, 2, 3, 4, 5, 6, 7) * scale);
    }
    _mm256_storeu_si256((__m256i_u *)(halves + at), _mm512_cvtps_ph(values, _MM_FROUND_TO_NEAREST_INT));
#else
    const __m256i integers =
        type == CACHE_Q8_0
            ? _mm256_cvtepi8_epi32(_mm_loadl_epi64((const __m128i_u *)codes))
            : _mm256_sub_epi32(_mm256_srlv_epi32(_mm256_broadcastd_epi32(_mm_loadu_si32(codes)), shifts) &
                                   _mm256_set1_epi32(15),
                               _mm256_set1_epi32(8));
    _mm_storeu_si128((__m128i_u *)(halves + at),
                     _mm256_cvtps_ph(_mm256_cvtepi32_ps(integers) * scale, _MM_FROUND_TO_NEAREST_INT));
#endif
}

PORTABLE void expand_blocks(struct cached_heads heads, enum cache_type type, int64_t blocks,
                            f16_element *halves, struct upcoming *upcoming) {
    float scales[PANEL_POSITIONS * ATTENTION_MAX_KEY_SIZE / CACHE_BLOCK];
    int64_t converted = 0;
    for (; converted + FLOAT_LANES <= blocks; converted += FLOAT_LANES)
        _mm256_storeu_ps(scales + converted, f16_load(heads.scales + converted));
    for (; converted < blocks; converted++)
        scales[converted] = _cvtsh_ss(heads.scales[converted]);
    struct upcoming rest = *upcoming;
    for (int64_t block = 0; block < blocks; block++) {
        if (block % 4 == 0)
            prefetch_line(&rest);
        const wide_floats scale = WIDE(set1_ps)(scales[block]);
        UNROLL
        for (int i = 0; i < CACHE_BLOCK; i += WIDE_LANES)
            expand_register(heads.rows, type, block * CACHE_BLOCK + i, scale, halves);
    }
    *upcoming = rest;
}

static void expand(struct cached_heads heads, int count, int size, f16_element *halves,
                   struct upcoming *upcoming) {
    if (heads.type == CACHE_Q8_0)
        expand_blocks(heads, CACHE_Q8_0, count * size / CACHE_BLOCK, halves, upcoming);
    else
        expand_blocks(heads, CACHE_Q4_0, count * size / CACHE_BLOCK, halves, upcoming);
}
