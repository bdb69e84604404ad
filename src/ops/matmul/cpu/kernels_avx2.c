// The kernels of a linear step in AVX2.
#include "ops/matmul/cpu/lanes_avx2.h"

#include "ops/matmul/cpu/block_strip_cpu.h"
#include "ops/matmul/cpu/float_strip_avx2.h"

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

void round_group_avx2(const float *values, struct rounded_run *runs, int64_t stride) {
    for (int i = 0; i < GROUP_RUNS; i++, values += ACTIVATION_RUN) {
        struct rounded_run *run = runs + i * stride;
        const uint32_t largest = largest_magnitude(values);
        const __m256i bytes = round_run(values, activation_multiplier(largest));
        _mm256_storeu_si256((__m256i_u *)run->integers, bytes);
        run->scale = activation_scale(largest);
        // Each quarter's distance from 127, in its 64 bits. Then each half's.
        const __m256i quarters =
            _mm256_sad_epu8(_mm256_xor_si256(bytes, _mm256_set1_epi8(INT8_MIN)), _mm256_set1_epi8(-1));
        const __m256i halves = _mm256_add_epi32(quarters, _mm256_unpackhi_epi64(quarters, quarters));
        run->negated_sums[0] = _mm256_extract_epi32(halves, 0) - INT8_MAX * PIECE_WEIGHTS;
        run->negated_sums[1] = _mm256_extract_epi32(halves, 4) - INT8_MAX * PIECE_WEIGHTS;
        run->negated_sums[2] = run->negated_sums[0] + run->negated_sums[1];
    }
}

// `activation` is a constant, so that the first loop is vectorised.
PORTABLE void gate_with(enum activation activation, struct strip_sums *firsts,
                        const struct strip_sums *seconds) {
    // SiLU's terms are its inputs. A copy of those would be stored in halves, and stall each whole load.
    const bool is_plain = activation == ACTIVATION_SILU;
    float made[3][STRIP_ROWS];
    for (int row = 0; !is_plain && row < STRIP_ROWS; row++) {
        const struct gate_terms terms = gate_terms(activation, firsts->at[row], seconds->at[row]);
        made[0][row] = terms.gate, made[1][row] = terms.slope, made[2][row] = terms.value;
    }
    const float *gates = is_plain ? firsts->at : made[0], *slopes = is_plain ? firsts->at : made[1],
                *values = is_plain ? seconds->at : made[2];
    for (int row = 0; row < STRIP_ROWS; row += FLOAT_LANES)
        _mm256_storeu_ps(firsts->at + row,
                         f32_load(gates + row) * logistic(f32_load(slopes + row)) * f32_load(values + row));
}

void gate_avx2(enum activation activation, struct strip_sums *firsts, const struct strip_sums *seconds) {
    if (activation == ACTIVATION_GELU)
        gate_with(ACTIVATION_GELU, firsts, seconds);
    else if (activation == ACTIVATION_CLAMPED_SILU)
        gate_with(ACTIVATION_CLAMPED_SILU, firsts, seconds);
    else
        gate_with(ACTIVATION_SILU, firsts, seconds);
}

static strip_function *const strips[] = {FLOAT_FORMATS(STRIP_ENTRY) BLOCK_FORMATS(STRIP_ENTRY)};

const struct linear_kernels linear_kernels_avx2 = {round_group_avx2, gate_avx2, strips, streams_avx2, NULL};
