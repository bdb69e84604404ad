#include <math.h>

#include "base/sizes.h"
#include "cpu/avx2.h"
#include "ops/attention/tile_cpu.h"

// Lane i is the sum of parts[i].
PORTABLE __m256 sum_each(const __m256 parts[FLOAT_LANES]) {
    const __m256 low = sum_float_halves(parts), high = sum_float_halves(parts + 4);
    return _mm256_add_ps(_mm256_blend_ps(low, high, 0xf0), _mm256_permute2f128_ps(low, high, 0x21));
}

// Eight positions at a time. The last key stands in for those past the count.
static void score(const float *query, const f16_element *keys, int64_t count, int64_t size, float *scores) {
    for (int64_t first = 0; first < count; first += FLOAT_LANES) {
        __m256 sums[FLOAT_LANES] = {0};
        for (int64_t at = 0; at < size; at += FLOAT_LANES) {
            UNROLL
            for (int i = 0; i < FLOAT_LANES; i++) {
                const f16_element *key = keys + smaller(first + i, count - 1) * size;
                sums[i] = _mm256_fmadd_ps(f16_load(key + at), f32_load(query + at), sums[i]);
            }
        }
        _mm256_storeu_ps(scores + first, sum_each(sums));
    }
}

static float exponentiate(float *scores, int64_t count, float maximum) {
    for (int64_t at = count; at % FLOAT_LANES; at++)
        scores[at] = -INFINITY;
    __m256 totals = _mm256_setzero_ps();
    for (int64_t at = 0; at < count; at += FLOAT_LANES) {
        const __m256 weights = exponential(_mm256_sub_ps(f32_load(scores + at), _mm256_set1_ps(maximum)));
        _mm256_storeu_ps(scores + at, weights);
        totals = _mm256_add_ps(totals, weights);
    }
    return sum_lanes(totals);
}

enum { MAX_REGISTERS = 8 };

// Keeps as many of the sums as fill `registers`, a constant, in them over all positions.
PORTABLE void accumulate_strip(const float *weights, const f16_element *values, int64_t count, int64_t size,
                               float *sums, int registers) {
    __m256 strip[MAX_REGISTERS];
    UNROLL
    for (int i = 0; i < registers; i++)
        strip[i] = f32_load(sums + i * FLOAT_LANES);
    for (int64_t position = 0; position < count; position++) {
        const f16_element *value = values + position * size;
        UNROLL
        for (int i = 0; i < registers; i++)
            strip[i] = _mm256_fmadd_ps(f16_load(value + i * FLOAT_LANES), _mm256_set1_ps(weights[position]),
                                       strip[i]);
    }
    UNROLL
    for (int i = 0; i < registers; i++)
        _mm256_storeu_ps(sums + i * FLOAT_LANES, strip[i]);
}

static void accumulate(const float *weights, const f16_element *values, int64_t count, int64_t size,
                       float *sums) {
    int64_t at = 0;
    for (; at + MAX_REGISTERS * FLOAT_LANES <= size; at += MAX_REGISTERS * FLOAT_LANES)
        accumulate_strip(weights, values + at, count, size, sums + at, MAX_REGISTERS);
    for (; at + 2 * FLOAT_LANES <= size; at += 2 * FLOAT_LANES)
        accumulate_strip(weights, values + at, count, size, sums + at, 2);
    if (at < size)
        accumulate_strip(weights, values + at, count, size, sums + at, 1);
}

static void widen(const f16_element *cached, int64_t elements, float *floats) {
    for (int64_t at = 0; at < elements; at += FLOAT_LANES)
        _mm256_storeu_ps(floats + at, f16_load(cached + at));
}

static void weigh(struct lanes *scores, int64_t count, struct lanes *maximums, struct lanes *totals,
                  struct lanes *sums, int64_t size) {
    for (int lane = 0; lane < OUTER_LANES; lane += FLOAT_LANES) {
        const __m256 previous = f32_load(maximums->at + lane);
        __m256 maximum = previous, total = _mm256_setzero_ps();
        for (int64_t position = 0; position < count; position++)
            maximum = _mm256_max_ps(f32_load(scores[position].at + lane), maximum);
        for (int64_t position = 0; position < count; position++) {
            const __m256 weights = exponential(_mm256_sub_ps(f32_load(scores[position].at + lane), maximum));
            _mm256_storeu_ps(scores[position].at + lane, weights);
            total = _mm256_add_ps(total, weights);
        }
        const __m256 shrink = exponential(_mm256_sub_ps(previous, maximum));
        _mm256_storeu_ps(maximums->at + lane, maximum);
        _mm256_storeu_ps(totals->at + lane, _mm256_fmadd_ps(f32_load(totals->at + lane), shrink, total));
        if (!_mm256_movemask_ps(_mm256_cmp_ps(previous, maximum, _CMP_NEQ_UQ)))
            continue;
        for (int64_t i = 0; i < size; i++)
            _mm256_storeu_ps(sums[i].at + lane, _mm256_mul_ps(f32_load(sums[i].at + lane), shrink));
    }
}

const struct tile_kernels tile_kernels_avx2 = {score, exponentiate, accumulate, widen, add_outer_avx2, weigh};
