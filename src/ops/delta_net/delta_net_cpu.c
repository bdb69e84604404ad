// A thread takes one head of one segment, and of any drafts that follow it. The portable kernels are here
// too.
#include "ops/delta_net/delta_net_cpu.h"

#include <string.h>

#include "cpu/host.h"
#include "cpu/workers.h"
#include "ops/delta_net/head_rows_cpu.h"

// In elements of S times rows. Less is done before another thread wakes.
enum { MIN_PARALLEL_WORK = 1 << 16 };

static void silu(float *values, int count) {
    for (int i = 0; i < count; i++)
        values[i] /= 1 + expf(-values[i]);
}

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
    head_function *run;
};

// Prompts, which take longest, come last in a pass and first here.
static void run_task(void *argument, int64_t task, int thread) {
    (void)thread;
    const struct job *job = argument;
    const struct delta_net *step = job->step;
    const int head = (int)(task % step->shape.heads);
    int index = step->segments.count - 1 - (int)(task / step->shape.heads);
    struct segment segment = step->segments.list[index];
    if (!segment.rows || segment.draft)
        return;
    job->run(step, &segment, head);
    while (segment_has_draft(&step->segments, index)) {
        const float *earlier = delta_net_matrix(step, segment.slot, head);
        segment = step->segments.list[++index];
        segment.slot = delta_net_slot(step, &segment);
        memcpy(delta_net_matrix(step, segment.slot, head), earlier,
               (size_t)delta_net_head_floats(step->shape) * sizeof *earlier);
        job->run(step, &segment, head);
    }
}

void delta_net_cpu(const struct cpu_settings *cpu, const struct delta_net *step) {
    struct job job = {step, USES_VNNI(cpu)   ? delta_net_head_vnni
                            : USES_AVX2(cpu) ? delta_net_head_avx2
                                             : run_head};
    const int64_t work = step->segments.rows * delta_net_state_floats(step->shape);
    parallel_for(cpu, work >= MIN_PARALLEL_WORK ? cpu->threads : 1,
                 (int64_t)step->segments.count * step->shape.heads, run_task, &job);
}
