// Random operands for a product, its f64 reference, and a tamis_matmul call with a hostile workspace.
#pragma once

#include <stdbool.h>

#include "support/mirror.h"

// A random matrix repeats after so many rows, which keeps the reference cheap. No kernel's shape shares a
// factor with it.
enum { DISTINCT_ROWS = 127 };

enum input_kind {
    INPUT_NORMAL,
    // Values that rounding to 8 bits leaves as they are. Only f32 rounding is then allowed for, so a single
    // wrong weight shows even in a long row.
    INPUT_ON_GRID,
};

// These fill both copies.
void fill_weights(const struct mirror *weights, uint64_t *state);
void fill_input(const struct mirror *input, enum input_kind kind, uint64_t *state);

struct expected {
    double value;
    double tolerance; // what rounding the operands and the sums can explain
};

// [input's rows][DISTINCT_ROWS], which the caller frees. `rounded` allows for 8-bit activations.
struct expected *reference_products(const struct mirror *weights, const struct mirror *input, bool rounded);

// False for a NaN.
bool is_within(double value, struct expected expected);

// The three arrays of a product.
struct operands {
    struct mirror weights, input, output;
};

// With random weights and normal input, which depend only on the type and the shape.
struct operands operands_create(tamis_context *context, tamis_type type, int64_t rows, int64_t columns,
                                int64_t tokens, enum layout layout);
void operands_destroy(struct operands *operands);

// Poisons the output, multiplies, and downloads it. The workspace is poison, misaligned, and of exactly the
// size that the query gives.
void multiply(const struct operands *operands);
