// Walks a head's rows in runs: it prepares a run, takes each stripe of S through it, and norms the outputs.
// The columns of S never meet, so it is kept as stripes of them, each [padded size][DELTA_NET_STRIPE], and a
// stripe stays in the first-level cache for a run. The file that includes this defines its two inner kernels.
#pragma once

#include <stdbool.h>
#include <string.h>

#include "ops/delta_net/head_cpu.h"

// In place, for a multiple of DELTA_NET_STRIPE.
static void silu(float *values, int count);

// With u = beta * (v - decay * k S), the output is decay * q S + (q . k) u, and S becomes decay * S + k u. So
// both products are with the old S, in one pass. `column` is the stripe's first.
static void advance_stripe(float *stripe, int head_size, int column, struct recurrent_row *rows, int count);

enum { RUN_ROWS = 16, STRIPE = DELTA_NET_STRIPE, TAIL_ROWS = DELTA_NET_TAPS - 1, LINE_FLOATS = 16 };

// A decay below its exponential counts as 0, which keeps S clear of slow subnormals.
static const float negligible_log_decay = -40;

struct head {
    const struct delta_net *step;
    int index, slot;
    int size, padded;
    _Alignas(64) float taps[DELTA_NET_PARTS][DELTA_NET_TAPS][DELTA_NET_MAX_HEAD_SIZE];
};

static void read_taps(struct head *head) {
    for (int part = 0; part < DELTA_NET_PARTS; part++) {
        const float *taps = head->step->convolution +
                            (int64_t)delta_net_channel(head->step->shape, head->index, part) * DELTA_NET_TAPS;
        for (int64_t i = 0; i < head->size; i++)
            for (int tap = 0; tap < DELTA_NET_TAPS; tap++)
                head->taps[part][tap][i] = taps[i * DELTA_NET_TAPS + tap];
    }
}

// A head's part of each row lies far from the last, so the processor does not fetch it ahead.
static void prefetch_next_run(const struct head *head, const float *part) {
    part += (int64_t)RUN_ROWS * delta_net_input_floats(head->step->shape);
    for (int i = 0; i < head->size; i += LINE_FLOATS)
        __builtin_prefetch(part + i, 0, 2);
}

// Also moves the tail on. Zeros follow the head's end.
static void convolve(const struct head *head, int part, const float *restrict input, float *restrict output) {
    _Static_assert(TAIL_ROWS == 3, "a tail is three rows");
    const float(*taps)[DELTA_NET_MAX_HEAD_SIZE] = head->taps[part];
    float *oldest = delta_net_tail(head->step, head->slot, head->index, part),
          *middle = oldest + head->padded, *last = middle + head->padded;
    const int size = head->size;
#pragma omp simd
    for (int i = 0; i < size; i++) {
        output[i] =
            input[i] * taps[3][i] + oldest[i] * taps[0][i] + middle[i] * taps[1][i] + last[i] * taps[2][i];
        oldest[i] = middle[i], middle[i] = last[i], last[i] = input[i];
    }
    for (int i = size; i < head->padded; i++)
        output[i] = 0;
    silu(output, head->padded);
}

static float dot(const float *a, const float *b, int padded) {
    typedef float eight __attribute__((vector_size(8 * sizeof(float)), aligned(sizeof(float)), may_alias));
    eight sums[2] = {0};
    for (int i = 0; i < padded / 8; i += 2)
        for (int j = 0; j < 2; j++)
            sums[j] += ((const eight *)a)[i + j] * ((const eight *)b)[i + j];
    const eight all = sums[0] + sums[1];
    return ((all[0] + all[4]) + (all[2] + all[6])) + ((all[1] + all[5]) + (all[3] + all[7]));
}

static void prepare_row(const struct head *head, const float *input, bool more, struct recurrent_row *row) {
    const struct delta_net_shape shape = head->step->shape;
    for (int part = 0; part < DELTA_NET_PARTS; part++) {
        const float *channels = input + delta_net_channel(shape, head->index, part);
        if (more)
            prefetch_next_run(head, channels);
        convolve(head, part, channels, row->parts[part]);
    }
    for (int part = DELTA_NET_QUERY; part <= DELTA_NET_KEY; part++) {
        float *values = row->parts[part];
        const float scale = delta_net_inverse_length(dot(values, values, head->padded));
        for (int i = 0; i < head->padded; i++)
            values[i] *= scale;
    }
    row->query_key = dot(row->parts[DELTA_NET_QUERY], row->parts[DELTA_NET_KEY], head->padded);
    row->beta = 1 / (1 + expf(-input[delta_net_beta_at(shape, head->index)]));
    const float alpha = input[delta_net_alpha_at(shape, head->index)] + head->step->alpha_bias[head->index];
    const float log_decay = head->step->decay_rate[head->index] * softplus(alpha);
    row->decay = log_decay < negligible_log_decay ? 0 : expf(log_decay);
}

// The gates take the query's place.
static void finish_row(const struct head *head, int64_t index, bool more, struct recurrent_row *row) {
    const struct delta_net *step = head->step;
    const float *answers = row->parts[DELTA_NET_VALUE];
    const float *input = delta_net_row(step, index) + delta_net_gate_at(step->shape, head->index);
    if (more)
        prefetch_next_run(head, input);
    float *gates = memcpy(row->parts[DELTA_NET_QUERY], input, (size_t)head->size * sizeof *input);
    silu(gates, head->padded);
    const float scale = delta_net_output_scale(step, dot(answers, answers, head->padded));
    float *restrict output = step->output + (index * step->shape.heads + head->index) * head->size;
    for (int i = 0; i < head->size; i++)
        output[i] = gates[i] * (step->norm[i] * (answers[i] * scale));
}

static void run_head(const struct delta_net *step, const struct segment *segment, int index) {
    struct head head = {step, index, segment->slot, step->shape.head_size,
                        .padded = delta_net_padded_size(step->shape)};
    read_taps(&head);
    float *matrix = delta_net_matrix(step, head.slot, head.index);
    if (segment->position == 0)
        memset(matrix, 0, (size_t)delta_net_head_floats(step->shape) * sizeof *matrix);
    struct recurrent_row rows[RUN_ROWS];
    const int64_t end = segment->first_row + segment->rows;
    for (int64_t first = segment->first_row;; first += RUN_ROWS) {
        const int count = (int)smaller(RUN_ROWS, end - first);
        if (count <= 0)
            return;
        for (int i = 0; i < count; i++)
            prepare_row(&head, delta_net_row(step, first + i), first + i + RUN_ROWS < end, &rows[i]);
        for (int column = 0; column < head.padded; column += STRIPE)
            advance_stripe(matrix + (int64_t)column * head.padded, head.size, column, rows, count);
        for (int i = 0; i < count; i++)
            finish_row(&head, first + i, first + i + RUN_ROWS < end, &rows[i]);
    }
}
