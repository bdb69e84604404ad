#include "support/products.h"

#include <inttypes.h>
#include <math.h>
#include <stdio.h>
#include <stdlib.h>
#include <string.h>

#include "cpu/workers.h"
#include "support/weights.h"

// As tamis/matmul.h states it.
enum { RUN = 32, LARGEST_INTEGER = 127 };

// Fewer outputs than this have no typical error.
enum { MIN_SAMPLE = 64 };

// Of the sum of the terms' magnitudes: some tens of f32 roundings.
static const double summing_error = 4e-6;

// Of a partial sum, for each column: a tensor core drops up to an ulp whenever it adds 8 or 16 products.
static const double truncating_error = 0x1p-23 / 8;

// Half an ulp.
static const double f16_error = 0x1p-11, bf16_error = 0x1p-8;

// Of a token's largest magnitude, which is at least about 2^-4 in f16: half the step between subnormals.
static const double subnormal_error = 0x1p-20;

void fill_weights(const struct mirror *weights, enum data_kind kind, uint64_t *state) {
    const tamis_array *array = &weights->array;
    for (int64_t row = 0; row < smaller(array->rows, DISTINCT_ROWS); row++) {
        random_weights(array->type, mirror_row(weights, row), array->columns, state);
        if (kind == DATA_EXACT)
            shorten_scales(array->type, mirror_row(weights, row), array->columns);
    }
    for (int64_t row = DISTINCT_ROWS; row < array->rows; row++)
        memcpy(mirror_row(weights, row), mirror_row(weights, row % DISTINCT_ROWS), weights->row_bytes);
    mirror_upload(weights);
}

// Whole multiples of a unit that differs between runs, one of them the largest.
static void fill_run_on_grid(float *run, int64_t count, enum data_kind kind, uint64_t *state) {
    const uint64_t bits = random_bits(state);
    const float unit = (float)(kind == DATA_EXACT ? 1U << bits % 3 : 1 + bits % 7) / 256;
    for (int64_t i = 0; i < count; i++)
        run[i] = unit * (float)((int)(random_bits(state) % (2 * LARGEST_INTEGER + 1)) - LARGEST_INTEGER);
    float *largest = &run[random_bits(state) % (uint64_t)count];
    *largest = copysignf(unit * LARGEST_INTEGER, *largest);
}

void fill_input(const struct mirror *input, enum data_kind kind, uint64_t *state) {
    const int64_t columns = input->array.columns;
    for (int64_t token = 0; token < input->array.rows; token++) {
        float *values = mirror_row(input, token);
        if (kind == DATA_NORMAL)
            for (int64_t at = 0; at < columns; at++)
                values[at] = (float)random_normal(state);
        else
            for (int64_t at = 0; at < columns; at += RUN)
                fill_run_on_grid(values + at, smaller(RUN, columns - at), kind, state);
    }
    mirror_upload(input);
}

bool is_within(double value, struct expected expected) {
    return fabs(value - expected.value) <= expected.tolerance;
}

unsigned allowed_rounding(const struct mirror *weights, const struct mirror *input, enum data_kind kind) {
    const bool tensor_cores = context_on_gpu(input->context) && input->array.rows > 1;
    const bool blocks = type_has_blocks(weights->array.type);
    return (blocks && kind == DATA_NORMAL ? ROUNDS_TO_8_BITS : 0) |
           (tensor_cores && kind != DATA_EXACT ? ROUNDS_TO_16_BITS : 0) | (tensor_cores ? TRUNCATES_SUMS : 0);
}

struct decoded_row {
    int64_t columns;
    float *weights;
    float *errors;      // the most that computing each in f16 can add
    double input_error; // relative, of rounding the input to 16 bits
};

static void decode_row(tamis_type type, const void *blocks, const struct decoded_row *row) {
    const bool computed = type_has_blocks(type);
    for (int64_t column = 0; column < row->columns; column++) {
        const double weight = row->weights[column] = decode_weight(type, blocks, column);
        const double offset = decode_offset(type, blocks, column);
        // The scale, the offset and the result are each rounded.
        row->errors[column] =
            computed ? (float)(f16_error * (fabs(weight - offset) + fabs(offset) + fabs(weight))) : 0;
    }
}

static double operand_tolerance(const struct decoded_row *row, const float *values, unsigned rounding) {
    double eight_bits = 0, sixteen_bits = 0, all_weights = 0, largest = 0;
    for (int64_t start = 0; start < row->columns; start += RUN) {
        double run_largest = 0, run_weights = 0;
        const int64_t end = smaller(start + RUN, row->columns);
#pragma omp simd reduction(+ : sixteen_bits, run_weights) reduction(max : run_largest)
        for (int64_t at = start; at < end; at++) {
            const double weight = fabsf(row->weights[at]), value = fabsf(values[at]);
            sixteen_bits += value * (row->errors[at] + row->input_error * (weight + row->errors[at]));
            run_weights += weight;
            run_largest = value > run_largest ? value : run_largest;
        }
        eight_bits += run_weights * run_largest / LARGEST_INTEGER / 2; // half a step
        all_weights += run_weights;
        largest = fmax(largest, run_largest);
    }
    sixteen_bits += row->input_error ? subnormal_error * largest * all_weights : 0;
    return fmax(rounding & ROUNDS_TO_8_BITS ? eight_bits : 0,
                rounding & ROUNDS_TO_16_BITS ? sixteen_bits : 0);
}

static struct expected reference_product(const struct decoded_row *row, const float *values,
                                         unsigned rounding) {
    double sum = 0, magnitudes = 0, squares = 0;
#pragma omp simd reduction(+ : sum, magnitudes, squares)
    for (int64_t at = 0; at < row->columns; at++) {
        const double term = (double)row->weights[at] * values[at];
        sum += term;
        magnitudes += fabs(term);
        squares += term * term;
    }
    struct expected product = {sum, summing_error * magnitudes};
    if (rounding & TRUNCATES_SUMS) // in any order, partial sums stray about this far from zero
        product.tolerance += truncating_error * (double)row->columns * (fabs(sum) + 2 * sqrt(squares));
    if (rounding & (ROUNDS_TO_8_BITS | ROUNDS_TO_16_BITS))
        product.tolerance += operand_tolerance(row, values, rounding);
    return product;
}

static double input_error_of(tamis_type type) {
    return type == TAMIS_F32 ? 0 : type == TAMIS_BF16 ? bf16_error : f16_error;
}

struct reference_job {
    const struct mirror *weights, *input;
    unsigned rounding;
    struct expected *products;
};

static void reference_row(void *argument, int64_t row, int thread) {
    (void)thread;
    const struct reference_job *job = argument;
    const tamis_type type = job->weights->array.type;
    const int64_t columns = job->input->array.columns;
    float *floats = zeroed(2 * (size_t)columns, sizeof *floats);
    const struct decoded_row decoded = {columns, floats, floats + columns, input_error_of(type)};
    decode_row(type, mirror_row(job->weights, row), &decoded);
    for (int64_t token = 0; token < job->input->array.rows; token++)
        job->products[token * DISTINCT_ROWS + row] =
            reference_product(&decoded, mirror_row(job->input, token), job->rounding);
    free(floats);
}

struct expected *reference_products(const struct mirror *weights, const struct mirror *input,
                                    unsigned rounding) {
    enum { MIN_PARALLEL_WORK = 1 << 20 };
    const int64_t columns = input->array.columns, tokens = input->array.rows;
    const int64_t rows = smaller(weights->array.rows, DISTINCT_ROWS);
    struct reference_job job = {weights, input, rounding,
                                zeroed((size_t)tokens * DISTINCT_ROWS, sizeof *job.products)};
    const struct cpu_settings *cpu = reference_cpu();
    parallel_for(cpu, rows * columns * tokens >= MIN_PARALLEL_WORK ? cpu->threads : 1, rows, reference_row,
                 &job);
    return job.products;
}

struct operands operands_create(tamis_context *context, tamis_type type, int64_t rows, int64_t columns,
                                int64_t tokens, enum layout layout) {
    const struct operands operands = {mirror_create(context, type, rows, columns, layout),
                                      mirror_create(context, TAMIS_F32, tokens, columns, layout),
                                      mirror_create(context, TAMIS_F32, tokens, rows, layout)};
    operands_refill(&operands, DATA_NORMAL);
    return operands;
}

void operands_refill(const struct operands *operands, enum data_kind kind) {
    const tamis_array *weights = &operands->weights.array;
    uint64_t state =
        (uint64_t)(weights->type +
                   31 * (weights->rows + 31 * (weights->columns + 31 * operands->input.array.rows)));
    fill_weights(&operands->weights, kind, &state);
    fill_input(&operands->input, kind, &state);
}

void operands_destroy(struct operands *operands) {
    mirror_destroy(&operands->weights);
    mirror_destroy(&operands->input);
    mirror_destroy(&operands->output);
}

// Valid until the next call.
static const char *describe(const struct route *route, const struct operands *operands) {
    static char text[200];
    const tamis_array *weights = &operands->weights.array;
    (void)snprintf(text, sizeof text, "%s (limit %zu): %s %" PRId64 " x %" PRId64 "%s, %" PRId64 " tokens",
                   route->name, route->scratch_limit, tamis_type_name(weights->type), weights->rows,
                   weights->columns, operands->weights.before ? ", padded" : "", operands->input.array.rows);
    return text;
}

static tamis_matmul_options options_of(const struct route *route) {
    tamis_matmul_options options = TAMIS_MATMUL_OPTIONS;
    options.workspace_limit = route->scratch_limit;
    return options;
}

size_t workspace_on(const struct route *route, const struct operands *operands) {
    const tamis_matmul_options options = options_of(route);
    size_t bytes = 0;
    tamis_context *context = route_enter(operands->output.context, route);
    const tamis_status status = tamis_matmul_workspace(
        context, &operands->weights.array, &operands->input.array, &operands->output.array, &options, &bytes);
    route_leave(context);
    if (status != TAMIS_OK)
        fail_msg("%s: %s", describe(route, operands), tamis_context_error(context));
    if (context_on_gpu(context) && bytes > (route->scratch_limit ? route->scratch_limit : 1 << 30))
        fail_msg("%s: the query asks for %zu bytes", describe(route, operands), bytes);
    return bytes;
}

tamis_status call_matmul(const struct route *route, const struct operands *operands, const tamis_exec *exec) {
    const tamis_matmul_options options = options_of(route);
    tamis_context *context = route_enter(operands->output.context, route);
    const tamis_status status = tamis_matmul(context, exec, &operands->weights.array, &operands->input.array,
                                             &operands->output.array, &options);
    route_leave(context);
    operands->output.context->error = context->error;
    return status;
}

void multiply(const struct route *route, const struct operands *operands) {
    tamis_context *context = operands->output.context;
    const size_t bytes = workspace_on(route, operands), guard = operands->output.before;
    uint8_t *workspace = device_filled(context, 1 + bytes + guard, POISON);
    const tamis_exec exec = TAMIS_EXEC(NULL, workspace + 1, bytes);
    mirror_poison(&operands->output);
    note_call(describe(route, operands));
    assert_ok(context, call_matmul(route, operands, &exec));
    mirror_download(&operands->output);
    assert_device_poison(context, workspace + 1 + bytes, guard);
    note_call(NULL);
    tamis_free(context, workspace);
}

// Of the outputs' L2 norm. Bounds for single outputs are worst cases, and miss a small error in all of them.
static double typical_error_limit(tamis_type type, unsigned rounding) {
    if (rounding & ROUNDS_TO_8_BITS)
        return 0.01;
    return rounding & ROUNDS_TO_16_BITS && type == TAMIS_BF16 ? bf16_error : 2 * f16_error;
}

void check_output(const struct route *route, const struct operands *operands, const struct expected *products,
                  unsigned rounding) {
    const int64_t rows = operands->output.array.columns, tokens = operands->output.array.rows;
    double errors = 0, squares = 0;
    for (int64_t token = 0; token < tokens; token++) {
        const float *output = mirror_row(&operands->output, token);
        for (int64_t row = 0; row < rows; row++) {
            const struct expected expected = products[token * DISTINCT_ROWS + row % DISTINCT_ROWS];
            if (!is_within(output[row], expected)) {
                record_failure("%s: token %" PRId64 ", row %" PRId64 " is %.9g, not %.9g within %.3g",
                               describe(route, operands), token, row, output[row], expected.value,
                               expected.tolerance);
                return;
            }
            errors += (output[row] - expected.value) * (output[row] - expected.value);
            squares += expected.value * expected.value;
        }
    }
    const double limit = typical_error_limit(operands->weights.array.type, rounding);
    if (smaller(rows, DISTINCT_ROWS) * tokens >= MIN_SAMPLE && !(sqrt(errors) <= limit * sqrt(squares)))
        record_failure("%s: the relative L2 error is %.3g", describe(route, operands),
                       sqrt(errors / squares));
}

void check_routes(unsigned set, const struct operands *operands, enum data_kind kind) {
    const unsigned rounding = allowed_rounding(&operands->weights, &operands->input, kind);
    struct expected *products = reference_products(&operands->weights, &operands->input, rounding);
    FOR_EACH_ROUTE(route, operands->output.context, set) {
        multiply(route, operands);
        check_output(route, operands, products, rounding);
    }
    free(products);
}

void check_product(tamis_context *context, unsigned set, tamis_type type, int64_t rows, int64_t columns,
                   int64_t tokens, enum layout layout) {
    struct operands operands = operands_create(context, type, rows, columns, tokens, layout);
    check_routes(set, &operands, DATA_NORMAL);
    const enum data_kind unrounded = tokens > 1 ? DATA_EXACT : DATA_ON_GRID;
    if (allowed_rounding(&operands.weights, &operands.input, DATA_NORMAL)) {
        operands_refill(&operands, unrounded);
        check_routes(set, &operands, unrounded);
    }
    operands_destroy(&operands);
}
