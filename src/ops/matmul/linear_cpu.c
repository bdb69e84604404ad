// Tokens go in batches. A batch's activations are prepared once; then threads take chunks of rows. One thread
// computes the whole of each product, so the result does not depend on how many there are.
//
// A matrix is cut into STREAMS bands of rows, and a chunk is a few rows at the same place in every band. A
// thread that takes consecutive chunks thus reads STREAMS long sequences.
#include "ops/matmul/linear_cpu.h"

#include <math.h>
#include <string.h>

#include "base/sizes.h"
#include "cpu/host.h"
#include "format/types.h"
#include "ops/matmul/products_cpu.h"

enum {
    BATCH_TOKENS = 16,          // their activations fit in a core's L2 cache
    CHUNK_ROWS = 8,             // of each band; few, so that threads finish together
    MIN_PARALLEL_WORK = 1 << 16 // weights times tokens; less is done before another thread wakes
};

struct batch {
    const struct linear *step;
    round_function *round_group;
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

static float sum_of_squares(const float *values, int64_t count) {
    enum { LANES = 16 }; // separate sums let the compiler vectorise a loop that it may not reorder
    float sums[LANES] = {0}, total = 0;
    int64_t at = 0;
    for (; at + LANES <= count; at += LANES)
        for (int lane = 0; lane < LANES; lane++)
            sums[lane] += values[at + lane] * values[at + lane];
    for (; at < count; at++)
        total += values[at] * values[at];
    for (int lane = 0; lane < LANES; lane++)
        total += sums[lane];
    return total;
}

static void normalise(const struct linear *step, const float *input, float *normed) {
    const float mean_square = sum_of_squares(input, step->columns) / (float)step->columns;
    const float inverse_rms = 1 / sqrtf(mean_square + step->norm_epsilon);
    for (int64_t i = 0; i < step->columns; i++)
        normed[i] = input[i] * inverse_rms * step->norm[i];
}

static void prepare_token(const struct batch *batch, int64_t token) {
    const struct linear *step = batch->step;
    if (step->norm)
        normalise(step, token_input(batch, token), batch->normed + token * step->columns);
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

// An odd number, so that the streams do not compete for the same sets of the cache.
static int64_t band_rows(const struct matrix *matrix) {
    return matrix->rows ? divide_up(matrix->rows, STREAMS) | 1 : 0;
}

static int64_t matrix_chunks(const struct matrix *matrix) {
    return divide_up(band_rows(matrix), CHUNK_ROWS);
}

// The biased products of one row of every band. Where the last bands are short, the last row stands in.
static void band_products(const struct batch *batch, int index, int64_t band_row, int64_t token,
                          float products[STREAMS]) {
    const struct matrix *matrix = &batch->step->matrices[index];
    int64_t rows[STREAMS];
    for (int band = 0; band < STREAMS; band++) {
        rows[band] = smaller(band * band_rows(matrix) + band_row, matrix->rows - 1);
        products[band] = 0;
    }
    if (batch->step->columns) { // empty rows may have no address
        const void *weights[STREAMS];
        for (int band = 0; band < STREAMS; band++)
            weights[band] = matrix->data + rows[band] * matrix->row_stride;
        const void *activations = batch->quantized[index]
                                      ? (const void *)&batch->rounded[token * batch->groups]
                                      : token_values(batch, token);
        batch->products[index](weights, activations, batch->step->columns, products);
    }
    for (int band = 0; matrix->bias && band < STREAMS; band++)
        products[band] += matrix->bias[rows[band]];
}

// `output` is where the matrix's outputs for the token start.
static void compute_rows(const struct batch *batch, int index, int64_t band_row, int64_t token,
                         float *output) {
    const enum linear_finish finish = batch->step->finish;
    const struct matrix *matrix = &batch->step->matrices[index];
    float products[STREAMS], seconds[STREAMS];
    band_products(batch, index, band_row, token, products);
    if (finish == LINEAR_GATE)
        band_products(batch, 1, band_row, token, seconds);
    int64_t row = band_row;
    for (int band = 0; band < STREAMS && row < matrix->rows; band++, row += band_rows(matrix)) {
        if (finish == LINEAR_GATE)
            output[row] = products[band] / (1 + expf(-products[band])) * seconds[band];
        else
            output[row] = finish == LINEAR_ADD ? output[row] + products[band] : products[band];
    }
}

// Chunks are numbered through the matrices in turn.
static void compute_chunk(const struct batch *batch, int64_t chunk) {
    const struct linear *step = batch->step;
    float *output = step->output + batch->first_token * step->output_stride;
    int index = 0;
    for (; chunk >= matrix_chunks(&step->matrices[index]); index++) {
        chunk -= matrix_chunks(&step->matrices[index]);
        output += step->matrices[index].rows;
    }
    const int64_t end = smaller((chunk + 1) * CHUNK_ROWS, band_rows(&step->matrices[index]));
    for (int64_t band_row = chunk * CHUNK_ROWS; band_row < end; band_row++)
        for (int64_t token = 0; token < batch->tokens; token++)
            compute_rows(batch, index, band_row, token, output + token * step->output_stride);
}

static void run_batch(const struct batch *batch, int64_t chunks, int threads) {
    const double work =
        (double)chunks * CHUNK_ROWS * STREAMS * (double)batch->step->columns * (double)batch->tokens;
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
        for (int64_t chunk = 0; chunk < chunks; chunk++)
            compute_chunk(batch, chunk);
    }
}

static void choose_kernels(const struct cpu_settings *cpu, struct batch *batch) {
    product_function *(*find_product)(tamis_type) = USES_AVX2(cpu) ? product_avx2 : product_portable;
    batch->round_group = USES_AVX2(cpu) ? round_group_avx2 : round_group_portable;
    for (int i = 0; i < batch->step->matrix_count; i++)
        batch->products[i] = find_product(batch->step->matrices[i].type);
}

void linear_cpu(const struct cpu_settings *cpu, const struct linear *step, void *scratch) {
    int64_t chunks = 0;
    for (int i = 0; i < (step->finish == LINEAR_GATE ? 1 : step->matrix_count); i++)
        chunks += matrix_chunks(&step->matrices[i]); // a gate's second matrix goes with its first
    if (chunks == 0)
        return;
    struct batch batch = carve_batch(step, &(struct carver){.base = scratch});
    choose_kernels(cpu, &batch);
    for (; batch.first_token < step->tokens; batch.first_token += BATCH_TOKENS) {
        batch.tokens = smaller(BATCH_TOKENS, step->tokens - batch.first_token);
        run_batch(&batch, chunks, cpu->threads);
    }
}
