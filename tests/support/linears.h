// Linear steps on random operands that rounding leaves alone, and their f64 reference.
#pragma once

#include "ops/matmul/linear.h"
#include "support/products.h"

enum { NORM = 1, BIAS = 2, PADDED = 4, ALL_FEATURES = 7 };
enum { PROMPT_ORDER = 8, DECODING_ORDER = 16 }; // features too, of which a case has at most one
enum {
    SCALED = 32, // a scale for each matrix and expert, and a factor
    GELU = 64,
    CLAMPED = 128, // ACTIVATION_CLAMPED_SILU, with biases that often pass its limit
    FUSED = 256,   // one stack holds each expert's gate rows and then its up rows
};

struct linear_case {
    enum linear_finish finish;
    int features;
    int64_t columns, tokens;
    struct {
        tamis_type type;
        int64_t rows; // 0 ends the list
    } matrices[LINEAR_MAX_MATRICES];
};

struct linear_fixture {
    struct linear step;
    bool is_fused;
    struct mirror weights[LINEAR_MAX_MATRICES], biases[LINEAR_MAX_MATRICES], scales[LINEAR_MAX_MATRICES];
    struct mirror input, norm, output;
    struct mirror values;   // what the matrices should multiply
    struct mirror residual; // what the output held
};

struct linear_fixture linear_fixture_create(tamis_context *context, const struct linear_case *test);
void linear_fixture_destroy(struct linear_fixture *fixture);

// The same with stacks of experts for matrices. The case's tokens are the input's rows.
struct linear_fixture stacked_fixture_create(tamis_context *context, const struct linear_case *test,
                                             int experts, int64_t output_rows);

// The f64 products of the values with each matrix. The caller frees them.
struct linear_reference {
    struct expected *products[LINEAR_MAX_MATRICES];
};

struct linear_reference linear_reference_create(const struct linear_fixture *fixture);
void linear_reference_destroy(struct linear_reference *reference);

// An output for a row of the input, before the factor and the residual.
struct expected expected_result(const struct linear_fixture *fixture,
                                const struct linear_reference *reference, int64_t input_row, int64_t expert,
                                int64_t index);

// What that becomes in a row of the output.
struct expected expected_finish(const struct linear_fixture *fixture, struct expected result,
                                int64_t output_row, int64_t index);

// Names the route, shapes, types and features. Valid until the next call.
const char *describe_linear(const struct route *route, const struct linear *step);

// Runs the step with scratch that is poison, and downloads the output.
void linear_fixture_run(const struct route *route, const struct linear_fixture *fixture);

// Records a failure for each route of the set whose output is wrong.
void check_linear(tamis_context *context, unsigned set, const struct linear_case *test);

// After the routes of the set, a GPU's planner is given each of the limits on scratch, which end with a 0.
void check_linear_limits(tamis_context *context, unsigned set, const size_t *limits,
                         const struct linear_case *test);
