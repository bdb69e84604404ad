// The parts of a linear step on the CPU, for steps whose tokens meet different matrices.
#pragma once

#include "base/context.h"
#include "ops/matmul/cpu/kernels_cpu.h"
#include "ops/matmul/linear.h"

// In activations. Fewer are prepared before another thread wakes.
enum { MIN_PARALLEL_INPUT = 1 << 14 };

// Activations as the kernels read them.
struct prepared {
    uint8_t *rounded; // runs, or groups for streams; NULL if no matrix has a block format
    float *floats;    // NULL if none has a float format
};

// Up to BATCH_TOKENS tokens that meet the same matrices.
struct batch {
    const struct linear *step;
    const struct linear_kernels *kernels;
    int64_t expert; // 0 in a plain step
    int tokens;
    bool streams; // whether it takes the stream kernels
    struct prepared inputs;
    float *output;
    const int32_t *output_rows; // each token's; or NULL, if they follow one another
};

// Room for so many tokens, in any number of batches.
struct prepared prepared_carve(struct carver *carver, const struct linear *step, int64_t tokens);

// The part of that room which follows the first `tokens`.
struct prepared prepared_after(struct prepared room, const struct linear *step, int64_t tokens);

// All but the output.
struct batch batch_create(const struct cpu_settings *cpu, const struct linear *step, int tokens,
                          struct prepared room);

// Prepares one of the batch's tokens from a row of the step's input.
void batch_prepare(const struct batch *batch, int token, const float *input);

// The same from `source`, a batch of one token without streams, which saves rounding that token again.
void batch_copy(const struct batch *batch, int token, const struct batch *source);

// Computes prepared batches of one step, as one job. All of them take streams, or none.
void batches_multiply(const struct cpu_settings *cpu, const struct batch *batches, int count);

// Stores a token's results, or adds them to the output.
static inline void linear_finish_cpu(const struct linear *step, const float *restrict results, int64_t count,
                                     float *restrict output) {
    const float factor = linear_factor(step);
    const bool adds = step->finish == LINEAR_ADD;
    for (int64_t i = 0; i < count; i++)
        output[i] = adds ? output[i] + factor * results[i] : factor * results[i];
}
