// A thread takes one head of one segment, and walks its rows in runs: it prepares a run, takes each stripe of
// S through it, and norms the outputs.
#include "ops/delta_net/delta_net_cpu.h"

#include <string.h>

#include "cpu/host.h"
#include "cpu/workers.h"
#include "ops/delta_net/stripe_cpu.h"
#include "ops/matmul/cpu/kernels_cpu.h"

enum { RUN_ROWS = 16, STRIPE = DELTA_NET_STRIPE, TAIL_ROWS = DELTA_NET_TAPS - 1 };

// In elements of S times rows. Less is done before another thread wakes.
enum { MIN_PARALLEL_WORK = 1 << 16 };

// A decay below its exponential counts as 0, which keeps S clear of slow subnormals.
static const float negligible_log_decay = -40;

_Static_assert((int)STRIP_ROWS == STRIPE, "the linear step's SiLU takes a stripe");

static void advance_stripe(float *restrict stripe, int head_size, int column, struct recurrent_row *rows,
                           int count) {
    for (struct recurrent_row *row = rows; row < rows + count; row++) {
        const float *query = row->parts[DELTA_NET_QUERY], *key = row->parts[DELTA_NET_KEY];
        float *value = row->parts[DELTA_NET_VALUE] + column;
        float recalled[STRIPE] = {0}, answers[STRIPE] = {0}, updates[STRIPE];
        for (int i = 0; i < head_size; i++)
            for (int j = 0; j < STRIPE; j++) {
                recalled[j] += stripe[i * STRIPE + j] * key[i];
                answers[j] += stripe[i * STRIPE + j] * query[i];
            }
        for (int j = 0; j < STRIPE; j++) {
            updates[j] = row->beta * (value[j] - row->decay * recalled[j]);
            value[j] = row->decay * answers[j] + row->query_key * updates[j];
        }
        for (int i = 0; i < head_size; i++)
            for (int j = 0; j < STRIPE; j++)
                stripe[i * STRIPE + j] = row->decay * stripe[i * STRIPE + j] + key[i] * updates[j];
    }
}

struct job {
    const struct delta_net *step;
    stripe_function *advance;
    const struct linear_kernels *kernels;
    struct strip_sums ones;
};

struct head {
    const struct job *job;
    const struct delta_net *step;
    int index, slot;
    int size, padded;
    float taps[DELTA_NET_PARTS][DELTA_NET_TAPS][DELTA_NET_MAX_HEAD_SIZE];
};

static void read_taps(struct head *head) {
    for (int part = 0; part < DELTA_NET_PARTS; part++) {
        const int64_t first = delta_net_channel(head->step->shape, head->index, part);
        for (int i = 0; i < head->padded; i++)
            for (int tap = 0; tap < DELTA_NET_TAPS; tap++)
                head->taps[part][tap][i] =
                    i < head->size ? head->step->convolution[(first + i) * DELTA_NET_TAPS + tap] : 0;
    }
}

// Zeros follow the head's end.
static struct strip_sums stripe_of(const struct head *head, const float *values, int column) {
    struct strip_sums stripe = {0};
    if (column + STRIPE <= head->size)
        memcpy(stripe.at, values + column, sizeof stripe.at);
    else
        memcpy(stripe.at, values + column, (size_t)(head->size - column) * sizeof(float));
    return stripe;
}

// Also moves the tail on.
static void convolve(const struct head *head, int part, const float *input, float *output) {
    input += delta_net_channel(head->step->shape, head->index, part);
    for (int column = 0; column < head->padded; column += STRIPE) {
        float *restrict tail = delta_net_tail(head->step, head->slot, head->index, part) + column;
        const struct strip_sums newest = stripe_of(head, input, column);
        struct strip_sums sums;
        for (int j = 0; j < STRIPE; j++)
            sums.at[j] = newest.at[j] * head->taps[part][TAIL_ROWS][column + j];
        for (int64_t tap = 0; tap < TAIL_ROWS; tap++, tail += head->padded) {
            for (int j = 0; j < STRIPE; j++)
                sums.at[j] += tail[j] * head->taps[part][tap][column + j];
            memcpy(tail, tap + 1 < TAIL_ROWS ? tail + head->padded : newest.at, sizeof newest.at);
        }
        head->job->kernels->gate(ACTIVATION_SILU, &sums, &head->job->ones);
        memcpy(output + column, sums.at, sizeof sums.at);
    }
}

static float dot(const float *a, const float *b, int padded) {
    float sums[STRIPE] = {0}; // separate sums let the compiler vectorise a loop that it may not reorder
    for (int column = 0; column < padded; column += STRIPE)
        for (int j = 0; j < STRIPE; j++)
            sums[j] += a[column + j] * b[column + j];
    for (int half = STRIPE / 2; half > 0; half /= 2)
        for (int j = 0; j < half; j++)
            sums[j] += sums[half + j];
    return sums[0];
}

static void prepare_row(const struct head *head, const float *input, struct recurrent_row *row) {
    const struct delta_net_shape shape = head->step->shape;
    for (int part = 0; part < DELTA_NET_PARTS; part++) {
        float *values = row->parts[part];
        convolve(head, part, input, values);
        if (part == DELTA_NET_VALUE)
            continue;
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

static void finish_row(const struct head *head, int64_t index, const struct recurrent_row *row) {
    const struct delta_net *step = head->step;
    const float *answers = row->parts[DELTA_NET_VALUE];
    const float *gates = delta_net_row(step, index) + delta_net_gate_at(step->shape, head->index);
    const float scale = delta_net_output_scale(step, dot(answers, answers, head->padded));
    float *output = step->output + (index * step->shape.heads + head->index) * head->size;
    for (int column = 0; column < head->padded; column += STRIPE) {
        struct strip_sums results = stripe_of(head, gates, column),
                          normed = stripe_of(head, step->norm, column);
        for (int j = 0; j < STRIPE; j++)
            normed.at[j] *= answers[column + j] * scale;
        head->job->kernels->gate(ACTIVATION_SILU, &results, &normed);
        memcpy(output + column, results.at, (size_t)smaller(STRIPE, head->size - column) * sizeof(float));
    }
}

// Prompts, which take longest, come last in a pass and first here.
static void run_head(void *argument, int64_t task, int thread) {
    (void)thread;
    const struct job *job = argument;
    const struct delta_net *step = job->step;
    const struct segment segment = step->segments.list[step->segments.count - 1 - task / step->shape.heads];
    if (!segment.rows)
        return;
    struct head head = {job,
                        step,
                        (int)(task % step->shape.heads),
                        segment.slot,
                        step->shape.head_size,
                        .padded = delta_net_padded_size(step->shape)};
    read_taps(&head);
    float *matrix = delta_net_matrix(step, head.slot, head.index);
    if (segment.position == 0)
        memset(matrix, 0, (size_t)delta_net_head_floats(step->shape) * sizeof *matrix);
    struct recurrent_row rows[RUN_ROWS];
    for (int64_t first = segment.first_row, end = first + segment.rows; first < end; first += RUN_ROWS) {
        const int count = (int)smaller(RUN_ROWS, end - first);
        for (int i = 0; i < count; i++)
            prepare_row(&head, delta_net_row(step, first + i), &rows[i]);
        for (int column = 0; column < head.padded; column += STRIPE)
            job->advance(matrix + (int64_t)column * head.padded, head.size, column, rows, count);
        for (int i = 0; i < count; i++)
            finish_row(&head, first + i, &rows[i]);
    }
}

void delta_net_cpu(const struct cpu_settings *cpu, const struct delta_net *step) {
    struct job job = {step, USES_AVX2(cpu) ? advance_stripe_avx2 : advance_stripe,
                      .kernels = USES_AVX2(cpu) ? &linear_kernels_avx2 : &linear_kernels_portable};
    for (int j = 0; j < STRIPE; j++)
        job.ones.at[j] = 1;
    const int64_t work = step->segments.rows * delta_net_state_floats(step->shape);
    parallel_for(cpu, work >= MIN_PARALLEL_WORK ? cpu->threads : 1,
                 (int64_t)step->segments.count * step->shape.heads, run_head, &job);
}
