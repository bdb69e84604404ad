#include "ops/attention/tile_products_avx2.h"

#include <string.h>

static float largest_lane(__m256 lanes) {
    const __m128 four = _mm_max_ps(_mm256_castps256_ps128(lanes), _mm256_extractf128_ps(lanes, 1));
    const __m128 two = _mm_max_ps(four, _mm_movehl_ps(four, four));
    return _mm_cvtss_f32(_mm_max_ss(two, _mm_movehdup_ps(two)));
}

void weigh_avx2(float scores[TILE_POSITIONS], int count, struct softmax *softmax, float *sums, int size) {
    for (int p = count; p % FLOAT_LANES; p++)
        scores[p] = -INFINITY;
    const __m256 previous = _mm256_set1_ps(softmax->maximum);
    __m256 maximums = previous, totals = _mm256_setzero_ps();
    for (int p = 0; p < count; p += FLOAT_LANES)
        maximums = _mm256_max_ps(f32_load(scores + p), maximums);
    const float maximum = largest_lane(maximums);
    for (int p = 0; p < count; p += FLOAT_LANES) {
        const __m256 weights = exponential(_mm256_sub_ps(f32_load(scores + p), _mm256_set1_ps(maximum)));
        _mm256_storeu_ps(scores + p, weights);
        totals = _mm256_add_ps(totals, weights);
    }
    if (maximum != softmax->maximum) {
        const __m256 shrink = exponential(_mm256_sub_ps(previous, _mm256_set1_ps(maximum)));
        *softmax = (struct softmax){maximum, softmax->total * _mm256_cvtss_f32(shrink)};
        for (int i = 0; i < size; i += FLOAT_LANES)
            _mm256_storeu_ps(sums + i, _mm256_mul_ps(f32_load(sums + i), shrink));
    }
    softmax->total += sum_lanes(totals);
}

// The type is a constant.
PORTABLE void expand_blocks(struct cached_heads heads, enum cache_type type, int64_t blocks,
                            f16_element *halves) {
    const __m256i shifts = _mm256_setr_epi32(0, 16, 4, 20, 8, 24, 12, 28); // see cache_nibble_shift
    for (int64_t block = 0; block < blocks; block++) {
        const __m256 scale = _mm256_cvtph_ps(_mm_set1_epi16((short)heads.scales[block]));
        UNROLL
        for (int i = 0; i < CACHE_BLOCK; i += FLOAT_LANES) {
            const int64_t at = block * CACHE_BLOCK + i;
            const f16_element *codes = heads.rows + (at >> type);
            __m256i integers;
            if (type == CACHE_Q8_0) {
                integers = _mm256_cvtepi8_epi32(_mm_loadl_epi64((const __m128i *)codes));
            } else {
                int32_t word;
                memcpy(&word, codes, sizeof word);
                const __m256i nibbles = _mm256_srlv_epi32(_mm256_set1_epi32(word), shifts);
                integers =
                    _mm256_sub_epi32(_mm256_and_si256(nibbles, _mm256_set1_epi32(15)), _mm256_set1_epi32(8));
            }
            const __m256 values = _mm256_mul_ps(_mm256_cvtepi32_ps(integers), scale);
            _mm_storeu_si128((__m128i *)(halves + at), _mm256_cvtps_ph(values, _MM_FROUND_TO_NEAREST_INT));
        }
    }
}

void expand_avx2(struct cached_heads heads, int count, int size, f16_element *halves) {
    if (heads.type == CACHE_Q8_0)
        expand_blocks(heads, CACHE_Q8_0, count * size / CACHE_BLOCK, halves);
    else
        expand_blocks(heads, CACHE_Q4_0, count * size / CACHE_BLOCK, halves);
}

const struct tile_kernels tile_kernels_avx2 = {score, weigh_avx2, accumulate, expand_avx2};
