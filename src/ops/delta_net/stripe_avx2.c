// DeltaNet's recurrence in AVX2.
#include "cpu/avx2.h"
#include "ops/delta_net/stripe_cpu.h"

enum { VECTORS = DELTA_NET_STRIPE / FLOAT_LANES };

static void advance_row(float *stripe, int head_size, int column, struct recurrent_row *row) {
    const float *query = row->parts[DELTA_NET_QUERY], *key = row->parts[DELTA_NET_KEY];
    float *value = row->parts[DELTA_NET_VALUE] + column;
    __m256 recalled[VECTORS] = {0}, answers[VECTORS] = {0}, updates[VECTORS];
    for (int64_t i = 0; i < head_size; i++) {
        UNROLL
        for (int64_t v = 0; v < VECTORS; v++) {
            __m256 state = f32_load(stripe + i * DELTA_NET_STRIPE + v * FLOAT_LANES);
            KEEP_IN_REGISTER(state);
            recalled[v] = _mm256_fmadd_ps(state, _mm256_set1_ps(key[i]), recalled[v]);
            answers[v] = _mm256_fmadd_ps(state, _mm256_set1_ps(query[i]), answers[v]);
        }
    }
    const __m256 decay = _mm256_set1_ps(row->decay);
    UNROLL
    for (int64_t v = 0; v < VECTORS; v++) {
        updates[v] = row->beta * (f32_load(value + v * FLOAT_LANES) - decay * recalled[v]);
        _mm256_storeu_ps(value + v * FLOAT_LANES, decay * answers[v] + row->query_key * updates[v]);
    }
    for (int64_t i = 0; i < head_size; i++) {
        const __m256 element = _mm256_set1_ps(key[i]);
        UNROLL
        for (int64_t v = 0; v < VECTORS; v++) {
            float *state = stripe + i * DELTA_NET_STRIPE + v * FLOAT_LANES;
            _mm256_storeu_ps(state, _mm256_fmadd_ps(element, updates[v], decay * f32_load(state)));
        }
    }
}

void advance_stripe_avx2(float *stripe, int head_size, int column, struct recurrent_row *rows, int count) {
    for (int row = 0; row < count; row++)
        advance_row(stripe, head_size, column, &rows[row]);
}
