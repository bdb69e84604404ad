#include "ops/attention/tile_cpu.h"

#include <math.h>

static void score(const float *query, const f16_element *keys, int64_t count, int64_t size, float *scores) {
    for (int64_t position = 0; position < count; position++) {
        float sum = 0;
        for (int64_t i = 0; i < size; i++)
            sum += query[i] * f16_to_float(keys[position * size + i]);
        scores[position] = sum;
    }
}

static float exponentiate(float *scores, int64_t count, float maximum) {
    float total = 0;
    for (int64_t position = 0; position < count; position++) {
        scores[position] = expf(scores[position] - maximum);
        total += scores[position];
    }
    return total;
}

static void accumulate(const float *weights, const f16_element *values, int64_t count, int64_t size,
                       float *sums) {
    for (int64_t position = 0; position < count; position++)
        for (int64_t i = 0; i < size; i++)
            sums[i] += weights[position] * f16_to_float(values[position * size + i]);
}

static void widen(const f16_element *cached, int64_t elements, float *floats) {
    for (int64_t i = 0; i < elements; i++)
        floats[i] = f16_to_float(cached[i]);
}

static void weigh(struct lanes *scores, int64_t count, struct lanes *maximums, struct lanes *totals,
                  struct lanes *sums, int64_t size) {
    for (int lane = 0; lane < OUTER_LANES; lane++) {
        float maximum = maximums->at[lane], total = 0;
        for (int64_t position = 0; position < count; position++)
            maximum = scores[position].at[lane] > maximum ? scores[position].at[lane] : maximum;
        for (int64_t position = 0; position < count; position++) {
            scores[position].at[lane] = expf(scores[position].at[lane] - maximum);
            total += scores[position].at[lane];
        }
        const float shrink = expf(maximums->at[lane] - maximum);
        maximums->at[lane] = maximum;
        totals->at[lane] = totals->at[lane] * shrink + total;
        for (int64_t i = 0; shrink != 1 && i < size; i++)
            sums[i].at[lane] *= shrink;
    }
}

const struct tile_kernels tile_kernels_portable = {score, exponentiate,       accumulate,
                                                   widen, add_outer_portable, weigh};
