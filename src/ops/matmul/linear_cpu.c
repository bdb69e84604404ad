// Tokens go in batches. A batch's activations are prepared once; then threads take chunks of output rows,
// and one thread computes the whole of each product, so the result does not depend on how many there are.
#include "ops/matmul/linear_cpu.h"

#include <math.h>
#include <string.h>

#include "base/sizes.h"
#include "cpu/host.h"
#include "format/types.h"
#include "ops/matmul/products_cpu.h"

enum {
    BATCH_TOKENS = 16,          // their activations and a chunk's weights fit in a core's L2 cache
    CHUNK_ROWS = 16,            // a cache line of outputs
    MIN_PARALLEL_WORK = 1 << 16 // weights times tokens; less is done before another thread wakes
};

struct batch {
    const struct linear *step;
    round_function *round_group;
    product_function *float_product;
    product_function *products[LINEAR_MAX_MATRICES];
    bool quantized[LINEAR_MAX_MATRICES];
    float *normed;                 // [tokens][columns], if the step has a norm
    struct rounded_group *rounded; // [tokens][groups], if a matrix has a block format
    int64_t groups;
    int64_t first_token;
    int64_t tokens;
};

static struct batch carve_batch(const struct linear *step, struct carver *carver) {
    struct batch batch = {.step = step};
    for (int i = 0; i < step->matrix_count; i++) {
        batch.quantized[i] = type_is_quantized(type_find(step->matrices[i].type));
        if (batch.quantized[i])
            batch.groups = step->columns / GROUP_WEIGHTS + (step->columns % GROUP_WEIGHTS != 0);
    }
    const size_t tokens = (size_t)smaller(step->tokens, BATCH_TOKENS);
    batch.rounded = carve(carver, batch.groups, tokens * sizeof *batch.rounded);
    batch.normed = carve(carver, step->norm ? step->columns : 0, tokens * sizeof *batch.normed);
    return batch;
}

size_t linear_cpu_scratch_bytes(const struct linear *step) {
    struct carver carver = {0};
    carve_batch(step, &carver);
    return carver.used;
}

static const float *token_input(const struct batch *batch, int64_t token) {
    return batch->step->input + (batch->first_token + token) * batch->step->input_stride;
}

// What the matrices multiply, before any rounding.
static const float *token_values(const struct batch *batch, int64_t token) {
    return batch->step->norm ? batch->normed + token * batch->step->columns : token_input(batch, token);
}

static void normalise(const struct batch *batch, const float *input, float *normed) {
    const struct linear *step = batch->step;
    const float squares = batch->float_product(input, input, step->columns);
    const float inverse_rms = 1 / sqrtf(squares / (float)step->columns + step->norm_epsilon);
    for (int64_t i = 0; i < step->columns; i++)
        normed[i] = input[i] * inverse_rms * step->norm[i];
}

static void prepare_token(const struct batch *batch, int64_t token) {
    const struct linear *step = batch->step;
    if (step->norm)
        normalise(batch, token_input(batch, token), batch->normed + token * step->columns);
    for (int64_t group = 0; group < batch->groups; group++) {
        const float *values = token_values(batch, token) + group * GROUP_WEIGHTS;
        const int64_t left = step->columns - group * GROUP_WEIGHTS;
        float padded[GROUP_WEIGHTS];
        if (left < GROUP_WEIGHTS) {
            memset(padded, 0, sizeof padded);
            values = memcpy(padded, values, (size_t)left * sizeof *values);
        }
        batch->round_group(values, &batch->rounded[token * batch->groups + group]);
    }
}

// Rows of one matrix, at most CHUNK_ROWS of them, and where their outputs start.
struct chunk {
    int matrix;
    int64_t first_row;
    int64_t rows;
    int64_t first_output;
};

// A gate's second matrix has no outputs of its own.
static int output_matrices(const struct linear *step) {
    return step->finish == LINEAR_GATE ? 1 : step->matrix_count;
}

static struct chunk find_chunk(const struct linear *step, int64_t index) {
    struct chunk chunk = {.first_row = index * CHUNK_ROWS};
    while (chunk.first_row >= step->matrices[chunk.matrix].rows) {
        const int64_t rows = step->matrices[chunk.matrix++].rows;
        chunk.first_row -= round_up(rows, CHUNK_ROWS);
        chunk.first_output += rows;
    }
    chunk.rows = smaller(CHUNK_ROWS, step->matrices[chunk.matrix].rows - chunk.first_row);
    chunk.first_output += chunk.first_row;
    return chunk;
}

static float row_product(const struct batch *batch, int index, int64_t row, int64_t token) {
    const struct matrix *matrix = &batch->step->matrices[index];
    float product = 0;
    if (batch->step->columns) { // empty rows may have no address
        const void *activations = batch->quantized[index]
                                      ? (const void *)&batch->rounded[token * batch->groups]
                                      : token_values(batch, token);
        product = batch->products[index](matrix->data + row * matrix->row_stride, activations,
                                         batch->step->columns);
    }
    return matrix->bias ? product + matrix->bias[row] : product;
}

static void compute_chunk(const struct batch *batch, struct chunk chunk, int64_t token) {
    const struct linear *step = batch->step;
    float *output = step->output + (batch->first_token + token) * step->output_stride + chunk.first_output;
    for (int64_t i = 0; i < chunk.rows; i++) {
        const float product = row_product(batch, chunk.matrix, chunk.first_row + i, token);
        output[i] = step->finish == LINEAR_ADD ? output[i] + product : product;
    }
    if (step->finish == LINEAR_GATE)
        for (int64_t i = 0; i < chunk.rows; i++)
            output[i] =
                output[i] / (1 + expf(-output[i])) * row_product(batch, 1, chunk.first_row + i, token);
}

static void run_batch(const struct batch *batch, int64_t chunks, int threads) {
    const double work = (double)chunks * CHUNK_ROWS * (double)batch->step->columns * (double)batch->tokens;
    if (batch->tokens == 1) // this saves decoding a barrier
        prepare_token(batch, 0);
#pragma omp parallel num_threads(threads) if (work >= MIN_PARALLEL_WORK)
    {
        if (batch->tokens > 1) {
#pragma omp for
            for (int64_t token = 0; token < batch->tokens; token++)
                prepare_token(batch, token);
        }
        // Long stretches first keep each thread's reads sequential; short ones last even out the finish.
#pragma omp for schedule(guided) nowait
        for (int64_t index = 0; index < chunks; index++) {
            const struct chunk chunk = find_chunk(batch->step, index);
            for (int64_t token = 0; token < batch->tokens; token++)
                compute_chunk(batch, chunk, token);
        }
    }
}

static void choose_kernels(const struct cpu_settings *cpu, struct batch *batch) {
    product_function *(*find_product)(tamis_type) = USES_AVX2(cpu) ? product_avx2 : product_portable;
    batch->round_group = USES_AVX2(cpu) ? round_group_avx2 : round_group_portable;
    batch->float_product = find_product(TAMIS_F32);
    for (int i = 0; i < batch->step->matrix_count; i++)
        batch->products[i] = find_product(batch->step->matrices[i].type);
}

void linear_cpu(const struct cpu_settings *cpu, const struct linear *step, void *scratch) {
    int64_t chunks = 0;
    for (int i = 0; i < output_matrices(step); i++)
        chunks += divide_up(step->matrices[i].rows, CHUNK_ROWS);
    if (chunks == 0)
        return;
    struct batch batch = carve_batch(step, &(struct carver){.base = scratch});
    choose_kernels(cpu, &batch);
    for (; batch.first_token < step->tokens; batch.first_token += BATCH_TOKENS) {
        batch.tokens = smaller(BATCH_TOKENS, step->tokens - batch.first_token);
        run_batch(&batch, chunks, cpu->threads);
    }
}
