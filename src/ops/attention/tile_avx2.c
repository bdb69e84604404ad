#include "ops/attention/tile_products_avx2.h"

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

void spread_avx2(float *head, int size) {
    for (float *block = head; block < head + size; block += CACHE_BLOCK) {
        __m256 eights[4];
        UNROLL
        for (int64_t i = 0; i < 4; i++) {
            __m256 x = f32_load(block + i * FLOAT_LANES), other = _mm256_permute_ps(x, 0xb1);
            x = _mm256_blend_ps(x + other, other - x, 0xaa), other = _mm256_permute_ps(x, 0x4e);
            x = _mm256_blend_ps(x + other, other - x, 0xcc), other = _mm256_permute2f128_ps(x, x, 1);
            eights[i] = _mm256_blend_ps(x + other, other - x, 0xf0);
        }
        UNROLL
        for (int64_t i = 0; i < 2; i++) {
            const __m256 low = i ? eights[0] - eights[1] : eights[0] + eights[1],
                         high = i ? eights[2] - eights[3] : eights[2] + eights[3];
            _mm256_storeu_ps(block + i * FLOAT_LANES, (low + high) * HADAMARD_SCALE);
            _mm256_storeu_ps(block + (2 + i) * FLOAT_LANES, (low - high) * HADAMARD_SCALE);
        }
    }
}

// As cache_more_extreme finds it.
static float block_extreme(const float *values) {
    __m256 highest = _mm256_setzero_ps(), lowest = highest, unordered = highest;
    UNROLL
    for (int i = 0; i < CACHE_BLOCK; i += FLOAT_LANES) {
        const __m256 x = f32_load(values + i);
        highest = _mm256_max_ps(highest, x), lowest = _mm256_min_ps(lowest, x);
        unordered = _mm256_or_ps(unordered, _mm256_cmp_ps(x, x, _CMP_UNORD_Q));
    }
    const float high = largest_lane(highest), low = largest_lane(-lowest);
    return _mm256_movemask_ps(unordered) ? NAN : low > high ? -low : high + 0;
}

// As cache_integer finds them, as bytes in order.
static __m256i block_integers(enum cache_type type, const float *values, float scale) {
    const __m256 lowest = _mm256_set1_ps(type == CACHE_Q8_0 ? -127 : -8),
                 highest = _mm256_set1_ps(type == CACHE_Q8_0 ? 127 : 7);
    __m256i eights[4] = {0};
    for (int64_t i = 0; i < 4 && scale != 0; i++)
        eights[i] = _mm256_cvtps_epi32(
            _mm256_min_ps(_mm256_max_ps(f32_load(values + i * FLOAT_LANES) / scale, lowest), highest));
    const __m256i fours = _mm256_packs_epi16(_mm256_packs_epi32(eights[0], eights[1]),
                                             _mm256_packs_epi32(eights[2], eights[3]));
    return _mm256_permutevar8x32_epi32(fours, _mm256_setr_epi32(0, 4, 1, 5, 2, 6, 3, 7));
}

// See cache_nibble_shift.
static __m128i packed_nibbles(__m256i integers) {
    const __m128i evens_first = _mm_setr_epi8(0, 2, 4, 6, 1, 3, 5, 7, 8, 10, 12, 14, 9, 11, 13, 15);
    const __m256i nibbles = _mm256_shuffle_epi8(_mm256_add_epi8(integers, _mm256_set1_epi8(8)),
                                                _mm256_broadcastsi128_si256(evens_first));
    const __m256i pairs = _mm256_maddubs_epi16(nibbles, _mm256_set1_epi16(16 << 8 | 1));
    return _mm_packus_epi16(_mm256_castsi256_si128(pairs), _mm256_extracti128_si256(pairs, 1));
}

void store_avx2(const float *head, int size, struct cached_heads cached) {
    for (int at = 0; at < size && cached.type == CACHE_F16; at += FLOAT_LANES)
        _mm_storeu_si128((__m128i_u *)(cached.rows + at),
                         _mm256_cvtps_ph(f32_load(head + at), _MM_FROUND_TO_NEAREST_INT));
    for (int at = 0; at < size && cached.type != CACHE_F16; at += CACHE_BLOCK) {
        const f16_element scale = cached.scales[at / CACHE_BLOCK] =
            cache_block_scale(cached.type, block_extreme(head + at));
        const __m256i integers = block_integers(cached.type, head + at, _cvtsh_ss(scale));
        void *codes = cached.rows + (at >> cached.type);
        if (cached.type == CACHE_Q8_0)
            _mm256_storeu_si256(codes, integers);
        else
            _mm_storeu_si128(codes, packed_nibbles(integers));
    }
}

const struct tile_kernels tile_kernels_avx2 = {score,  weigh_avx2,  accumulate,
                                               expand, spread_avx2, store_avx2};
