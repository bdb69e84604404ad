#include "ops/rowwise/rowwise.h"

#include "cpu/workers.h"
#include "ops/matmul/linear.h"

static float inverse_rms(const struct rowwise *step, const float *row) {
    double squares = 0;
    for (int i = 0; i < step->width; i++)
        squares += (double)row[i] * row[i];
    return 1 / sqrtf((float)(squares / step->width) + step->epsilon);
}

static void join(const struct rowwise *step, int64_t row) {
    float *input = step->input + row * step->width, *output = step->output + row * step->width;
    if (step->other) {
        const float *other = step->other + row * step->other_stride;
        const float first = inverse_rms(step, input), second = inverse_rms(step, other);
        for (int i = 0; i < step->width; i++)
            input[i] = input[i] * first * step->input_weights[i] + other[i] * second * step->other_weights[i];
    }
    const float factor = inverse_rms(step, input), scale = step->scale ? *step->scale : 1;
    for (int i = 0; i < step->width; i++)
        output[i] = (output[i] + input[i] * factor * step->weights[i]) * scale;
}

static void sigmoid_gate(const struct rowwise *step, int64_t row) {
    const float *input = step->input + row * step->width;
    double sum = 0;
    for (int i = 0; i < step->width; i++)
        sum += (double)input[i] * step->input_weights[i] * rowwise_gate_weight(step, i);
    const float gate = 1 / (1 + expf(-(float)sum * inverse_rms(step, input)));
    for (int i = 0; i < step->output_width; i++)
        step->output[row * step->output_width + i] *= gate;
}

static void gelu_gate(const struct rowwise *step, int64_t row) {
    float *output = step->output + row * step->width;
    for (int i = 0; i < step->width; i++) {
        const struct gate_terms terms =
            gate_terms(ACTIVATION_GELU, output[i], step->other[row * step->other_stride + i]);
        output[i] = terms.gate / (1 + expf(-terms.slope)) * terms.value;
    }
}

static void soft_cap(const struct rowwise *step, int64_t item) {
    float *output = step->output + item / rowwise_items(step) * step->width;
    const int64_t first = item % rowwise_items(step) * ROWWISE_CAP_ELEMENTS;
    for (int64_t i = first; i < smaller(first + ROWWISE_CAP_ELEMENTS, step->width); i++)
        output[i] = step->cap * tanhf(output[i] / step->cap);
}

static void run_item(void *job, int64_t item, int thread) {
    (void)thread;
    static void (*const kinds[])(const struct rowwise *, int64_t) = {[ROWWISE_JOIN] = join,
                                                                     [ROWWISE_SIGMOID_GATE] = sigmoid_gate,
                                                                     [ROWWISE_GELU_GATE] = gelu_gate,
                                                                     [ROWWISE_SOFT_CAP] = soft_cap};
    const struct rowwise *step = job;
    kinds[step->kind](step, item);
}

void rowwise_cpu(const struct cpu_settings *cpu, const struct rowwise *step) {
    parallel_for(cpu, cpu->threads, (int64_t)step->tokens * rowwise_items(step), run_item, (void *)step);
}
