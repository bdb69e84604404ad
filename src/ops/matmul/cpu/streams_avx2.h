// Defines name_stream for each format, in the instruction set of the file that includes it.
#pragma once

#include "ops/matmul/cpu/generic_group_avx2.h"
#include "ops/matmul/cpu/groups_avx2.h"
#include "ops/matmul/cpu/k_groups_avx2.h"

_Static_assert(STREAMS == 4, "a half of a register has a lane for each stream");

// Each half of `sums` has a partial sum of every stream, to which it adds its four runs in turn.
PORTABLE __m256 add_runs(__m256 sums, const __m256 products[STREAMS], const struct rounded_group *group) {
    const __m256 low[2] = {_mm256_unpacklo_ps(products[0], products[1]),
                           _mm256_unpacklo_ps(products[2], products[3])};
    const __m256 high[2] = {_mm256_unpackhi_ps(products[0], products[1]),
                            _mm256_unpackhi_ps(products[2], products[3])};
    sums = _mm256_fmadd_ps(_mm256_shuffle_ps(low[0], low[1], 0x44),
                           _mm256_loadu_ps((const float *)group->scales[0]), sums);
    sums = _mm256_fmadd_ps(_mm256_shuffle_ps(low[0], low[1], 0xee),
                           _mm256_loadu_ps((const float *)group->scales[1]), sums);
    sums = _mm256_fmadd_ps(_mm256_shuffle_ps(high[0], high[1], 0x44),
                           _mm256_loadu_ps((const float *)group->scales[2]), sums);
    return _mm256_fmadd_ps(_mm256_shuffle_ps(high[0], high[1], 0xee),
                           _mm256_loadu_ps((const float *)group->scales[3]), sums);
}

PORTABLE void store_products(__m256 halves, float products[STREAMS]) {
    _mm_storeu_ps(products, _mm_add_ps(_mm256_castps256_ps128(halves), _mm256_extractf128_ps(halves, 1)));
}

#define DEFINE_BLOCK_STREAM(name, NAME)                                                                      \
    PORTABLE __m256 name##_add_group(const uint8_t *const rows[STREAMS], int64_t first_block, int count,     \
                                     const struct rounded_group *group, __m256 sums) {                       \
        __m256 products[STREAMS];                                                                            \
        UNROLL                                                                                               \
        for (int stream = 0; stream < STREAMS; stream++) {                                                   \
            const struct name##_block *blocks = (const struct name##_block *)rows[stream] + first_block;     \
            prefetch_ahead(blocks, GROUP_WEIGHTS / NAME##_WEIGHTS * sizeof *blocks);                         \
            products[stream] = name##_group(blocks, count, group);                                           \
        }                                                                                                    \
        return add_runs(sums, products, group);                                                              \
    }                                                                                                        \
    static void name##_stream(const uint8_t *const rows[STREAMS], const void *input, int64_t columns,        \
                              float products[STREAMS]) {                                                     \
        enum { GROUP_BLOCKS = GROUP_WEIGHTS / NAME##_WEIGHTS };                                              \
        const int64_t blocks = columns / NAME##_WEIGHTS;                                                     \
        const struct rounded_group *group = input;                                                           \
        __m256 sums = _mm256_setzero_ps();                                                                   \
        int64_t at = 0;                                                                                      \
        for (; at + GROUP_BLOCKS <= blocks; at += GROUP_BLOCKS)                                              \
            sums = name##_add_group(rows, at, GROUP_BLOCKS, group++, sums);                                  \
        if (GROUP_BLOCKS > 1 && at < blocks)                                                                 \
            sums = name##_add_group(rows, at, (int)(blocks - at), group, sums);                              \
        store_products(sums, products);                                                                      \
    }
BLOCK_FORMATS(DEFINE_BLOCK_STREAM)

#define DEFINE_FLOAT_STREAM(name, NAME)                                                                      \
    PORTABLE void name##_add_step(const uint8_t *const rows[STREAMS], int64_t at, const float *values,       \
                                  __m256 sums[STREAMS]) {                                                    \
        UNROLL                                                                                               \
        for (int stream = 0; stream < STREAMS; stream++)                                                     \
            sums[stream] = _mm256_fmadd_ps(name##_load((const name##_element *)rows[stream] + at),           \
                                           f32_load(values), sums[stream]);                                  \
    }                                                                                                        \
    static void name##_stream(const uint8_t *const rows[STREAMS], const void *input, int64_t columns,        \
                              float products[STREAMS]) {                                                     \
        enum { LINE_COLUMNS = LINE_BYTES / sizeof(name##_element) };                                         \
        const float *values = input;                                                                         \
        __m256 sums[STREAMS] = {0};                                                                          \
        int64_t at = 0;                                                                                      \
        for (; at + LINE_COLUMNS <= columns; at += LINE_COLUMNS) {                                           \
            UNROLL                                                                                           \
            for (int stream = 0; stream < STREAMS; stream++)                                                 \
                prefetch_ahead((const name##_element *)rows[stream] + at, LINE_BYTES);                       \
            UNROLL                                                                                           \
            for (int i = 0; i < LINE_COLUMNS; i += STEP_FLOATS)                                              \
                name##_add_step(rows, at + i, values + at + i, sums);                                        \
        }                                                                                                    \
        for (; at + STEP_FLOATS <= columns; at += STEP_FLOATS)                                               \
            name##_add_step(rows, at, values + at, sums);                                                    \
        if (at < columns) {                                                                                  \
            name##_element padded[STREAMS][STEP_FLOATS] = {0};                                               \
            const uint8_t *copies[STREAMS];                                                                  \
            for (int stream = 0; stream < STREAMS; stream++)                                                 \
                copies[stream] = memcpy(padded[stream], (const name##_element *)rows[stream] + at,           \
                                        (size_t)(columns - at) * sizeof **padded);                           \
            name##_add_step(copies, 0, values + at, sums);                                                   \
        }                                                                                                    \
        store_products(sum_float_halves(sums), products);                                                    \
    }
FLOAT_FORMATS(DEFINE_FLOAT_STREAM)
