#include "support/products.h"

#include <math.h>
#include <stdlib.h>
#include <string.h>

#include "support/weights.h"

// As tamis/matmul.h states it.
enum { RUN = 32, LARGEST_INTEGER = 127 };

// Of the sum of the terms' magnitudes: some tens of f32 roundings.
static const double summing_error = 4e-6;

void fill_weights(const struct mirror *weights, uint64_t *state) {
    for (int64_t row = 0; row < weights->array.rows; row++) {
        if (row < DISTINCT_ROWS)
            random_weights(weights->array.type, mirror_row(weights, row), weights->array.columns, state);
        else
            memcpy(mirror_row(weights, row), mirror_row(weights, row % DISTINCT_ROWS), weights->row_bytes);
    }
    mirror_upload(weights);
}

// Whole multiples of a unit that differs between runs, one of them the largest.
static void fill_run_on_grid(float *run, int64_t count, uint64_t *state) {
    const float unit = (float)(1 + random_bits(state) % 7) / 256;
    for (int64_t i = 0; i < count; i++)
        run[i] = unit * (float)((int)(random_bits(state) % (2 * LARGEST_INTEGER + 1)) - LARGEST_INTEGER);
    float *largest = &run[random_bits(state) % (uint64_t)count];
    *largest = copysignf(unit * LARGEST_INTEGER, *largest);
}

void fill_input(const struct mirror *input, enum input_kind kind, uint64_t *state) {
    const int64_t columns = input->array.columns;
    for (int64_t token = 0; token < input->array.rows; token++) {
        float *values = mirror_row(input, token);
        if (kind == INPUT_ON_GRID)
            for (int64_t at = 0; at < columns; at += RUN)
                fill_run_on_grid(values + at, smaller(RUN, columns - at), state);
        else
            for (int64_t at = 0; at < columns; at++)
                values[at] = (float)random_normal(state);
    }
    mirror_upload(input);
}

static struct expected reference_product(const float *weights, const float *values, int64_t columns,
                                         bool rounded) {
    struct expected product = {0};
    for (int64_t start = 0; start < columns; start += RUN) {
        double largest = 0, weight_magnitudes = 0;
        for (int64_t at = start; at < smaller(start + RUN, columns); at++) {
            const double weight = weights[at], value = values[at];
            product.value += weight * value;
            product.tolerance += summing_error * fabs(weight * value);
            weight_magnitudes += fabs(weight);
            largest = fabs(value) > largest ? fabs(value) : largest;
        }
        if (rounded) // by up to half a step
            product.tolerance += weight_magnitudes * largest / LARGEST_INTEGER / 2;
    }
    return product;
}

struct expected *reference_products(const struct mirror *weights, const struct mirror *input, bool rounded) {
    const int64_t columns = input->array.columns, tokens = input->array.rows;
    struct expected *products = zeroed((size_t)tokens * DISTINCT_ROWS, sizeof *products);
    float *decoded = zeroed((size_t)columns, sizeof *decoded);
    for (int64_t row = 0; row < smaller(weights->array.rows, DISTINCT_ROWS); row++) {
        const void *blocks = mirror_row(weights, row);
        for (int64_t column = 0; column < columns; column++)
            decoded[column] = decode_weight(weights->array.type, blocks, column);
        for (int64_t token = 0; token < tokens; token++)
            products[token * DISTINCT_ROWS + row] =
                reference_product(decoded, mirror_row(input, token), columns, rounded);
    }
    free(decoded);
    return products;
}

bool is_within(double value, struct expected expected) {
    return fabs(value - expected.value) <= expected.tolerance;
}

struct operands operands_create(tamis_context *context, tamis_type type, int64_t rows, int64_t columns,
                                int64_t tokens, enum layout layout) {
    const struct operands operands = {mirror_create(context, type, rows, columns, layout),
                                      mirror_create(context, TAMIS_F32, tokens, columns, layout),
                                      mirror_create(context, TAMIS_F32, tokens, rows, layout)};
    uint64_t state = (uint64_t)(type + 31 * (rows + 31 * (columns + 31 * tokens)));
    fill_weights(&operands.weights, &state);
    fill_input(&operands.input, INPUT_NORMAL, &state);
    return operands;
}

void operands_destroy(struct operands *operands) {
    mirror_destroy(&operands->weights);
    mirror_destroy(&operands->input);
    mirror_destroy(&operands->output);
}

void multiply(const struct operands *operands) {
    const struct mirror *weights = &operands->weights, *input = &operands->input, *output = &operands->output;
    tamis_context *context = output->context;
    size_t bytes = 0;
    assert_ok(context,
              tamis_matmul_workspace(context, &weights->array, &input->array, &output->array, NULL, &bytes));
    uint8_t *workspace = device_filled(context, 1 + bytes, POISON);
    const tamis_exec exec = TAMIS_EXEC(NULL, workspace + 1, bytes);
    mirror_poison(output);
    assert_ok(context, tamis_matmul(context, &exec, &weights->array, &input->array, &output->array, NULL));
    mirror_download(output);
    tamis_free(context, workspace);
}
