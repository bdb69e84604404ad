// Random operands for a product, its f64 reference, and a tamis_matmul call with a hostile workspace.
#pragma once

#include <stdbool.h>

#include "support/mirror.h"
#include "support/routes.h"

// A random matrix repeats after so many rows, which keeps the reference cheap. No kernel's shape shares a
// factor with it.
enum { DISTINCT_ROWS = 127 };

// Where rounding leaves the operands as they are, only the sums' error is allowed for, so a single wrong
// weight shows even in a long row.
enum data_kind {
    DATA_NORMAL,
    DATA_ON_GRID, // input that 8 bits hold
    DATA_EXACT,   // input that 8 bits, f16 and bf16 all hold, and block weights that f16 holds
};

// These fill both copies.
void fill_weights(const struct mirror *weights, enum data_kind kind, uint64_t *state);
void fill_input(const struct mirror *input, enum data_kind kind, uint64_t *state);

struct expected {
    double value;
    double tolerance; // what rounding the operands and the sums can explain
};

// False for a NaN.
bool is_within(double value, struct expected expected);

// What tamis/matmul.h lets a kernel do. With both of the first two, it may do either.
enum rounding { ROUNDS_TO_8_BITS = 1, ROUNDS_TO_16_BITS = 2, TRUNCATES_SUMS = 4 };

// The bits for any route, on operands of that kind.
unsigned allowed_rounding(const struct mirror *weights, const struct mirror *input, enum data_kind kind);

// [input's rows][DISTINCT_ROWS], which the caller frees.
struct expected *reference_products(const struct mirror *weights, const struct mirror *input,
                                    unsigned rounding);

// The three arrays of a product.
struct operands {
    struct mirror weights, input, output;
};

// Normal ones, which depend only on the type and the shape.
struct operands operands_create(tamis_context *context, tamis_type type, int64_t rows, int64_t columns,
                                int64_t tokens, enum layout layout);
void operands_refill(const struct operands *operands, enum data_kind kind);
void operands_destroy(struct operands *operands);

// What the query gives. Fails if that is over the route's limit.
size_t workspace_on(const struct route *route, const struct operands *operands);

// Only makes the call.
tamis_status call_matmul(const struct route *route, const struct operands *operands, const tamis_exec *exec);

// Poisons the output, multiplies, and downloads it. The workspace is poison, misaligned, and of exactly the
// size that the query gives.
void multiply(const struct route *route, const struct operands *operands);

// Records a failure unless the host's output is the reference, within its rounding.
void check_output(const struct route *route, const struct operands *operands, const struct expected *products,
                  unsigned rounding);

// Multiplies on each route of the set, and checks the outputs against one reference.
void check_routes(unsigned set, const struct operands *operands, enum data_kind kind);

// The same for new operands: normal ones, then ones that rounding leaves alone.
void check_product(tamis_context *context, unsigned set, tamis_type type, int64_t rows, int64_t columns,
                   int64_t tokens, enum layout layout);
