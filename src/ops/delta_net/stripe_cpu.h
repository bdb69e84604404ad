// The inner kernel of DeltaNet on the CPU. The columns of S never meet, so it is kept as stripes of them,
// each [padded size][DELTA_NET_STRIPE], and a stripe stays in the first-level cache for a run of rows.
#pragma once

#include "ops/delta_net/delta_net.h"

// One head of one row, ready for the recurrence.
struct recurrent_row {
    _Alignas(64) float parts[DELTA_NET_PARTS][DELTA_NET_MAX_HEAD_SIZE]; // the output replaces the value
    float decay, beta;
    float query_key; // their dot product
};

// With u = beta * (v - decay * k S), the output is decay * q S + (q . k) u, and S becomes decay * S + k u. So
// both products are with the old S, in one pass. `column` is the stripe's first.
typedef void stripe_function(float *stripe, int head_size, int column, struct recurrent_row *rows, int count);

stripe_function advance_stripe_avx2;
