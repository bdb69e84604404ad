// DeltaNet's inner kernels, in AVX2 or in AVX-512. No sum crosses lanes.
#pragma once

#include "cpu/wide.h"
#include "ops/delta_net/head_rows_cpu.h"

static void silu(float *values, int count) {
    for (int i = 0; i < count; i += FLOAT_LANES)
        _mm256_storeu_ps(values + i, f32_load(values + i) * logistic(f32_load(values + i)));
}

enum { VECTORS = 2 }; // of columns at a time: AVX2 has no registers for more

struct columns {
    wide_floats recalled[VECTORS], answers[VECTORS], updates[VECTORS];
};

// One pass over some columns of S both updates them for the row `last` and multiplies them for `next`.
// Whether there are those rows is a constant.
PORTABLE void sweep(float *state, int64_t head_size, const struct recurrent_row *last, bool updates,
                    const struct recurrent_row *next, bool multiplies, struct columns *sums) {
    const wide_floats decay = WIDE(set1_ps)(updates ? last->decay : 0);
    UNROLL
    for (int v = 0; v < VECTORS; v++)
        sums->recalled[v] = sums->answers[v] = WIDE(setzero_ps)();
    for (int64_t i = 0; i < head_size; i++, state += STRIPE) {
        UNROLL
        for (int64_t v = 0; v < VECTORS; v++) {
            wide_floats element = WIDE(loadu_ps)(state + v * WIDE_LANES);
            if (updates) {
                element = WIDE(fmadd_ps)(WIDE(set1_ps)(last->parts[DELTA_NET_KEY][i]), sums->updates[v],
                                         decay * element);
                WIDE(storeu_ps)(state + v * WIDE_LANES, element);
            }
            if (!multiplies) { // a decoding row waits for memory, and the next stripe follows this one
                __builtin_prefetch(state + v * WIDE_LANES + head_size * STRIPE, 1, 2);
                continue;
            }
            KEEP_IN_REGISTER(element);
            sums->recalled[v] =
                WIDE(fmadd_ps)(element, WIDE(set1_ps)(next->parts[DELTA_NET_KEY][i]), sums->recalled[v]);
            sums->answers[v] =
                WIDE(fmadd_ps)(element, WIDE(set1_ps)(next->parts[DELTA_NET_QUERY][i]), sums->answers[v]);
        }
    }
}

static void advance_stripe(float *stripe, int head_size, int column, struct recurrent_row *rows, int count) {
    for (int at = 0; at < STRIPE; at += VECTORS * WIDE_LANES) {
        struct columns sums;
        sweep(stripe + at, head_size, NULL, false, rows, true, &sums);
        for (struct recurrent_row *row = rows;; row++) {
            UNROLL
            for (int64_t v = 0; v < VECTORS; v++) {
                float *value = row->parts[DELTA_NET_VALUE] + column + at + v * WIDE_LANES;
                sums.updates[v] = row->beta * (WIDE(loadu_ps)(value) - row->decay * sums.recalled[v]);
                WIDE(storeu_ps)(value, row->decay * sums.answers[v] + row->query_key * sums.updates[v]);
            }
            if (row + 1 == rows + count)
                break;
            sweep(stripe + at, head_size, row, true, row + 1, true, &sums);
        }
        sweep(stripe + at, head_size, rows + count - 1, true, NULL, false, &sums);
    }
}
