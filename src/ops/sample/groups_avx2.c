// The sampler's loops for AVX2: the operations of rules.h in the same order, on eight logits at a time.
#include "cpu/avx2.h"
#include "ops/sample/groups_cpu.h"

enum {
    GROUP_VECTORS = GROUP_TOKENS / FLOAT_LANES,
    CHAINS = 4, // polynomials that advance together: one alone would wait on each of its steps
};

static void widen(tamis_type type, const void *elements, int32_t count, float *logits) {
    int32_t token = 0;
    for (; token + FLOAT_LANES <= count; token += FLOAT_LANES)
        _mm256_storeu_ps(logits + token, type == TAMIS_F32 ? f32_load((const f32_element *)elements + token)
                                         : type == TAMIS_F16
                                             ? f16_load((const f16_element *)elements + token)
                                             : bf16_load((const bf16_element *)elements + token));
    for (; token < count; token++)
        logits[token] = logit_at(type, elements, token);
}

// All ones in the marked lanes of one of the four vectors that the low 32 marks stand for.
PORTABLE __m256 marked_lanes(uint64_t marks, int vector) {
    const __m256i bits =
        _mm256_slli_epi32(_mm256_setr_epi32(1, 2, 4, 8, 16, 32, 64, 128), vector * FLOAT_LANES);
    return _mm256_castsi256_ps(
        _mm256_cmpeq_epi32(_mm256_and_si256(_mm256_set1_epi32((int)marks), bits), bits));
}

static void mask(float *group, uint64_t marks) {
    UNROLL
    for (int i = 0; i < GROUP_VECTORS; i++, group += FLOAT_LANES)
        _mm256_storeu_ps(group, _mm256_blendv_ps(_mm256_set1_ps(-INFINITY), f32_load(group),
                                                 marked_lanes(marks >> i / 4 * 32, i % 4)));
}

static float find_maxima(const float *groups, int32_t count, float *maxima) {
    __m128 largest = _mm_set1_ps(-INFINITY);
    __m256 nans = _mm256_setzero_ps();
    for (int32_t group = 0; group < count; group++, groups += GROUP_TOKENS) {
        __m256 eight = _mm256_set1_ps(-INFINITY);
        UNROLL
        for (int i = 0; i < GROUP_TOKENS; i += 2 * FLOAT_LANES) {
            const __m256 first = f32_load(groups + i), second = f32_load(groups + i + FLOAT_LANES);
            eight = _mm256_max_ps(eight, _mm256_max_ps(first, second));
            nans = _mm256_or_ps(nans, _mm256_cmp_ps(first, second, _CMP_UNORD_Q));
        }
        const __m128 four = _mm_max_ps(_mm256_castps256_ps128(eight), _mm256_extractf128_ps(eight, 1));
        const __m128 two = _mm_max_ps(four, _mm_movehl_ps(four, four));
        const __m128 one = _mm_max_ss(two, _mm_movehdup_ps(two));
        maxima[group] = _mm_cvtss_f32(one);
        largest = _mm_max_ss(largest, one);
    }
    return _mm256_movemask_ps(nans) ? NAN : _mm_cvtss_f32(largest);
}

PORTABLE uint32_t marks_of(const __m256i lanes[4]) {
    const __m256i bytes =
        _mm256_packs_epi16(_mm256_packs_epi32(lanes[0], lanes[1]), _mm256_packs_epi32(lanes[2], lanes[3]));
    return (uint32_t)_mm256_movemask_epi8(
        _mm256_permutevar8x32_epi32(bytes, _mm256_setr_epi32(0, 4, 1, 5, 2, 6, 3, 7)));
}

// A level is a float's bits, flipped if it is positive. Flipping all logits as this level's own would be puts
// those of the other sign out of order, but leaves them on the right side of it.
static uint64_t find_marks(const float *group, uint32_t level) {
    const uint32_t sign = 1U << 31; // flipped too, so that unsigned numbers compare as signed ones
    const __m256i flip = _mm256_set1_epi32((int)(level & sign ? sign : UINT32_MAX));
    const __m256i limit = _mm256_set1_epi32((int)(level ^ sign));
    __m256i beyond[GROUP_VECTORS];
    UNROLL
    for (int i = 0; i < GROUP_VECTORS; i++) {
        const __m256 logits = _mm256_add_ps(f32_load(group + i * FLOAT_LANES), _mm256_setzero_ps()); // no -0
        beyond[i] = _mm256_cmpgt_epi32(_mm256_xor_si256(_mm256_castps_si256(logits), flip), limit);
    }
    return ~((uint64_t)marks_of(beyond + 4) << 32 | marks_of(beyond));
}

PORTABLE __m256 powers_of(__m256 logits, struct weighing weighing) {
    const __m256 below = _mm256_sub_ps(logits, _mm256_set1_ps(weighing.largest));
    return _mm256_max_ps(_mm256_mul_ps(below, _mm256_set1_ps(weighing.scale)), _mm256_set1_ps(LOWEST_POWER));
}

PORTABLE __m256 shared_log2s(__m256 values) {
    const __m256 one = _mm256_set1_ps(1), tiny = _mm256_cmp_ps(values, _mm256_set1_ps(FLT_MIN), _CMP_LT_OQ);
    const __m256i bits =
        _mm256_castps_si256(_mm256_mul_ps(values, _mm256_blendv_ps(one, _mm256_set1_ps(0x1p24F), tiny)));
    const __m256i exponents = _mm256_sub_epi32(
        _mm256_srli_epi32(_mm256_add_epi32(bits, _mm256_set1_epi32(0x3f800000 - 0x3f3504f3)), 23),
        _mm256_set1_epi32(127));
    const __m256 mantissas = _mm256_castsi256_ps(_mm256_sub_epi32(bits, _mm256_slli_epi32(exponents, 23)));
    const __m256 ratios = _mm256_div_ps(_mm256_sub_ps(mantissas, one), _mm256_add_ps(mantissas, one));
    const __m256 squares = _mm256_mul_ps(ratios, ratios);
    __m256 series = _mm256_set1_ps(1.0F / 9);
    for (int odd = 7; odd > 0; odd -= 2)
        series = _mm256_fmadd_ps(series, squares, _mm256_set1_ps(1.0F / (float)odd));
    return _mm256_fmadd_ps(
        _mm256_mul_ps(_mm256_set1_ps(2 * LOG2_E), ratios), series,
        _mm256_sub_ps(_mm256_cvtepi32_ps(exponents), _mm256_and_ps(tiny, _mm256_set1_ps(24))));
}

// Probabilities become their log_ratio, which is a logit in a row whose largest is 0.
static inline const float *as_logits(const float *group, struct weighing *weighing, float *logs) {
    if (!weighing->of_probabilities)
        return group;
    for (int i = 0; i < GROUP_TOKENS; i += FLOAT_LANES) {
        const __m256 eight = f32_load(group + i), largest = _mm256_set1_ps(weighing->largest);
        const __m256 ratios = _mm256_div_ps(eight, largest);
        const __m256 lost = _mm256_div_ps(_mm256_fnmadd_ps(ratios, largest, eight), eight);
        _mm256_storeu_ps(logs + i,
                         _mm256_blendv_ps(_mm256_set1_ps(-INFINITY),
                                          _mm256_fmadd_ps(shared_log2s(ratios), _mm256_set1_ps(LN_2), lost),
                                          _mm256_cmp_ps(ratios, _mm256_setzero_ps(), _CMP_GT_OQ)));
    }
    weighing->largest = 0;
    return logs;
}

// Of CHAINS vectors of logits.
PORTABLE void unrounded_weights(const float *logits, struct weighing weighing, __m256 *weights) {
    const float coefficients[] = {EXP2_COEFFICIENTS, 1};
    const __m256 rounder = _mm256_set1_ps(ROUNDER);
    __m256 rounded[CHAINS], fractions[CHAINS];
    UNROLL
    for (int i = 0; i < CHAINS; i++) {
        const __m256 powers = powers_of(f32_load(logits + i * FLOAT_LANES), weighing);
        rounded[i] = _mm256_add_ps(powers, rounder);
        fractions[i] = _mm256_sub_ps(powers, _mm256_sub_ps(rounded[i], rounder));
        weights[i] = _mm256_set1_ps(coefficients[0] * UNIT_WEIGHT);
    }
    UNROLL
    for (int term = 1; term < 6; term++) {
        UNROLL
        for (int i = 0; i < CHAINS; i++)
            weights[i] =
                _mm256_fmadd_ps(weights[i], fractions[i], _mm256_set1_ps(coefficients[term] * UNIT_WEIGHT));
    }
    UNROLL
    for (int i = 0; i < CHAINS; i++)
        weights[i] = _mm256_castsi256_ps(_mm256_add_epi32(
            _mm256_castps_si256(weights[i]), _mm256_slli_epi32(_mm256_castps_si256(rounded[i]), 23)));
}

static uint64_t find_weights(const float *group, uint64_t marks, struct weighing weighing,
                             uint32_t *weights) {
    float logs[GROUP_TOKENS];
    group = as_logits(group, &weighing, logs);
    __m256i sums = _mm256_setzero_si256();
    for (int start = 0; start < GROUP_TOKENS; start += CHAINS * FLOAT_LANES) {
        __m256 unrounded[CHAINS];
        unrounded_weights(group + start, weighing, unrounded);
        UNROLL
        for (int i = 0; i < CHAINS; i++) {
            const __m256 marked = _mm256_and_ps(unrounded[i], marked_lanes(marks >> start, i));
            // UNIT_WEIGHT alone is out of the signed range, and what that gives has the bits of 2^31.
            const __m256i eight = _mm256_cvtps_epi32(marked);
            _mm256_storeu_si256((__m256i_u *)(weights + start + i * FLOAT_LANES), eight);
            const __m256i even = _mm256_blend_epi32(eight, _mm256_setzero_si256(), 0xaa);
            sums = _mm256_add_epi64(sums, _mm256_add_epi64(even, _mm256_srli_epi64(eight, 32)));
        }
    }
    const __m128i two = _mm_add_epi64(_mm256_castsi256_si128(sums), _mm256_extracti128_si256(sums, 1));
    return (uint64_t)(_mm_cvtsi128_si64(two) + _mm_extract_epi64(two, 1));
}

static void find_probabilities(const float *group, uint64_t marks, struct weighing weighing, uint64_t total,
                               float *probabilities) {
    float logs[GROUP_TOKENS];
    group = as_logits(group, &weighing, logs);
    for (int start = 0; start < GROUP_TOKENS; start += CHAINS * FLOAT_LANES) {
        __m256 unrounded[CHAINS];
        unrounded_weights(group + start, weighing, unrounded);
        UNROLL
        for (int i = 0; i < CHAINS; i++) {
            const int at = start + i * FLOAT_LANES;
            const __m256 possible = _mm256_cmp_ps(powers_of(f32_load(group + at), weighing),
                                                  _mm256_set1_ps(LOWEST_POWER), _CMP_GT_OQ);
            const __m256 weights =
                _mm256_and_ps(unrounded[i], _mm256_and_ps(possible, marked_lanes(marks >> start, i)));
            _mm256_storeu_ps(probabilities + at, _mm256_div_ps(weights, _mm256_set1_ps((float)total)));
        }
    }
}

const struct group_loops group_loops_avx2 = {widen,      mask,         find_maxima,
                                             find_marks, find_weights, find_probabilities};
