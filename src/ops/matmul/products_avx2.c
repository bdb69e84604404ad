#include "base/sizes.h"
#include "ops/matmul/groups_avx2.h"

static uint32_t largest_magnitude(const float *run) {
    __m256i largest = _mm256_setzero_si256();
    UNROLL
    for (int at = 0; at < ACTIVATION_RUN; at += FLOAT_LANES)
        largest =
            _mm256_max_epu32(largest, _mm256_and_si256(load_256(run + at), _mm256_set1_epi32(INT32_MAX)));
    __m128i four = _mm_max_epu32(_mm256_castsi256_si128(largest), _mm256_extracti128_si256(largest, 1));
    four = _mm_max_epu32(four, _mm_unpackhi_epi64(four, four));
    return (uint32_t)_mm_cvtsi128_si32(_mm_max_epu32(four, _mm_srli_epi64(four, 32)));
}

// The run's bytes, in order.
static __m256i round_run(const float *run, float multiplier) {
    __m256i words[4];
    UNROLL
    for (int i = 0; i < 4; i++)
        words[i] =
            _mm256_cvtps_epi32(_mm256_mul_ps(f32_load(run + i * FLOAT_LANES), _mm256_set1_ps(multiplier)));
    const __m256i bytes =
        _mm256_packs_epi16(_mm256_packs_epi32(words[0], words[1]), _mm256_packs_epi32(words[2], words[3]));
    return _mm256_permutevar8x32_epi32(bytes, _mm256_setr_epi32(0, 4, 1, 5, 2, 6, 3, 7));
}

// Fills in the sums of a group whose integers and scales are set.
static void sum_group(struct rounded_group *group) {
    __m256i sums[2];
    UNROLL
    for (int second = 0; second < 2; second++) {
        __m256i pairs[HALF_RUNS];
        UNROLL
        for (int run = 0; run < HALF_RUNS; run++)
            pairs[run] = piece_dots(_mm256_set1_epi8(1), group, 2 * run + second);
        sums[second] = sum_halves_16(pairs);
    }
    _mm256_storeu_si256((__m256i_u *)group->piece_sums,
                        _mm256_blend_epi16(sums[0], _mm256_slli_epi32(sums[1], 16), 0xaa));
    _mm256_storeu_ps(group->sums, scale_dots(_mm256_add_epi32(sums[0], sums[1]), group));
}

void round_group_avx2(const float *values, struct rounded_group *group) {
    for (int run = 0; run < HALF_RUNS; run++) {
        __m256i bytes[2];
        UNROLL
        for (int half = 0; half < 2; half++) {
            const float *start = values + (run + half * HALF_RUNS) * ACTIVATION_RUN;
            const uint32_t largest = largest_magnitude(start);
            group->scales[run + half * HALF_RUNS] = activation_scale(largest);
            bytes[half] = round_run(start, activation_multiplier(largest));
        }
        _mm256_storeu_si256((__m256i_u *)group->integers[2 * run],
                            _mm256_permute2x128_si256(bytes[0], bytes[1], 0x20));
        _mm256_storeu_si256((__m256i_u *)group->integers[2 * run + 1],
                            _mm256_permute2x128_si256(bytes[0], bytes[1], 0x31));
    }
    sum_group(group);
}

// The block formats that groups_avx2.h has a kernel for.
#define AVX2_BLOCK_FORMATS(X)                                                                                \
    X(q4_0, Q4_0)                                                                                            \
    X(q4_1, Q4_1) X(q4_2, Q4_2) X(q5_0, Q5_0) X(q5_1, Q5_1) X(q8_0, Q8_0) X(q4_k, Q4_K) X(q5_k, Q5_K)        \
        X(q6_k, Q6_K)

#define DEFINE_BLOCK_PRODUCT(name, NAME)                                                                     \
    static float name##_product(const void *row, const void *activations, int64_t columns) {                 \
        enum { GROUP_BLOCKS = GROUP_WEIGHTS / NAME##_WEIGHTS };                                              \
        const struct name##_block *blocks = row;                                                             \
        const struct rounded_group *group = activations;                                                     \
        __m256 sums = _mm256_setzero_ps();                                                                   \
        int64_t left = columns / NAME##_WEIGHTS;                                                             \
        for (; left >= GROUP_BLOCKS; left -= GROUP_BLOCKS, blocks += GROUP_BLOCKS, group++) {                \
            prefetch_ahead(blocks, GROUP_BLOCKS * sizeof *blocks);                                           \
            sums = _mm256_add_ps(sums, name##_group(blocks, GROUP_BLOCKS, group));                           \
        }                                                                                                    \
        if (left > 0) {                                                                                      \
            prefetch_ahead(blocks, GROUP_BLOCKS * sizeof *blocks);                                           \
            sums = _mm256_add_ps(sums, name##_group(blocks, (int)left, group));                              \
        }                                                                                                    \
        return sum_lanes(sums);                                                                              \
    }
AVX2_BLOCK_FORMATS(DEFINE_BLOCK_PRODUCT)

// Independent sums, to hide the latency of a fused multiply-add.
enum { CHAINS = 4, STRIDE = CHAINS * FLOAT_LANES };

#define DEFINE_FLOAT_PRODUCT(name, NAME)                                                                     \
    static float name##_product(const void *row, const void *activations, int64_t columns) {                 \
        const name##_element *weights = row;                                                                 \
        const float *values = activations;                                                                   \
        __m256 sums[CHAINS] = {0};                                                                           \
        for (; columns >= STRIDE; columns -= STRIDE, weights += STRIDE, values += STRIDE) {                  \
            prefetch_ahead(weights, STRIDE * sizeof *weights);                                               \
            UNROLL                                                                                           \
            for (int i = 0; i < CHAINS; i++)                                                                 \
                sums[i] = _mm256_fmadd_ps(name##_load(weights + i * FLOAT_LANES),                            \
                                          f32_load(values + i * FLOAT_LANES), sums[i]);                      \
        }                                                                                                    \
        for (; columns >= FLOAT_LANES;                                                                       \
             columns -= FLOAT_LANES, weights += FLOAT_LANES, values += FLOAT_LANES)                          \
            sums[0] = _mm256_fmadd_ps(name##_load(weights), f32_load(values), sums[0]);                      \
        float product =                                                                                      \
            sum_lanes(_mm256_add_ps(_mm256_add_ps(sums[0], sums[1]), _mm256_add_ps(sums[2], sums[3])));      \
        for (int64_t i = 0; i < columns; i++)                                                                \
            product += name##_to_float(weights[i]) * values[i];                                              \
        return product;                                                                                      \
    }
FLOAT_FORMATS(DEFINE_FLOAT_PRODUCT)

product_function *product_avx2(tamis_type type) {
    static product_function *const products[] = {FLOAT_FORMATS(PRODUCT_ENTRY)
                                                     AVX2_BLOCK_FORMATS(PRODUCT_ENTRY)};
    return (size_t)type < COUNT_OF(products) && products[type] ? products[type] : product_portable(type);
}
