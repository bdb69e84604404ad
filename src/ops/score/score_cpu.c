#include "ops/score/score.h"

#include <math.h>

static float row_logprob(const float *logits, int32_t vocabulary, int32_t token) {
    float largest = -INFINITY;
    for (int32_t i = 0; i < vocabulary; i++)
        largest = logits[i] > largest ? logits[i] : largest;
    double total = 0;
    for (int32_t i = 0; i < vocabulary; i++)
        total += expf(logits[i] - largest);
    return (float)((double)logits[token] - largest - log(total));
}

void score_cpu(const struct cpu_settings *cpu, const struct score *step) {
#pragma omp parallel for num_threads(cpu->threads) schedule(static) if (step->rows > 1)
    for (int64_t row = 0; row < step->rows; row++)
        step->logprobs[row] =
            row_logprob(step->logits + row * step->vocabulary, step->vocabulary, step->tokens[row]);
}
