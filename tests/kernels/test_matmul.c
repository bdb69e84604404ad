// The values that tamis_matmul gives, against f64 on independently decoded weights.
#include <inttypes.h>
#include <math.h>
#include <stdlib.h>
#include <string.h>

#include "support/products.h"
#include "support/weights.h"

// Fewer outputs than this have no typical error.
enum { MIN_SAMPLE = 64 };

static void check_output(const struct operands *operands, const struct type_info *type,
                         enum input_kind kind) {
    const int64_t rows = operands->output.array.columns, tokens = operands->output.array.rows;
    const int64_t columns = operands->input.array.columns;
    struct expected *products = reference_products(&operands->weights, &operands->input,
                                                   type_is_quantized(type) && kind == INPUT_NORMAL);
    double errors = 0, squares = 0;
    for (int64_t token = 0; token < tokens; token++) {
        const float *output = mirror_row(&operands->output, token);
        for (int64_t row = 0; row < rows; row++) {
            const struct expected expected = products[token * DISTINCT_ROWS + row % DISTINCT_ROWS];
            if (!is_within(output[row], expected))
                fail_msg("%s %" PRId64 " x %" PRId64 ", token %" PRId64 " of %" PRId64 ", row %" PRId64
                         ": %.9g, not %.9g within %.3g",
                         type->name, rows, columns, token, tokens, row, output[row], expected.value,
                         expected.tolerance);
            errors += (output[row] - expected.value) * (output[row] - expected.value);
            squares += expected.value * expected.value;
        }
    }
    free(products);
    const double limit = type_is_quantized(type) ? 0.01 : 0.001;
    if (rows * tokens >= MIN_SAMPLE && !(sqrt(errors) <= limit * sqrt(squares)))
        fail_msg("%s %" PRId64 " x %" PRId64 ", %" PRId64 " tokens: the relative L2 error is %.3g",
                 type->name, rows, columns, tokens, sqrt(errors / squares));
}

static void check_product(tamis_context *context, const struct type_info *type, int64_t rows, int64_t columns,
                          int64_t tokens, enum layout layout) {
    struct operands operands = operands_create(context, type->type, rows, columns, tokens, layout);
    multiply(&operands);
    check_output(&operands, type, INPUT_NORMAL);
    if (type_is_quantized(type)) {
        fill_input(&operands.input, INPUT_ON_GRID, &(uint64_t){(uint64_t)columns});
        multiply(&operands);
        check_output(&operands, type, INPUT_ON_GRID);
    }
    operands_destroy(&operands);
}

// A row has `columns` weights, rounded up to whole blocks, and `blocks` more blocks.
struct shape {
    int64_t rows, columns, blocks, tokens;
};

static void check_shapes(tamis_context *context, const struct shape *shapes, size_t count,
                         enum layout layout) {
    FOR_EACH_TYPE(type) {
        for (const struct shape *shape = shapes; shape < shapes + count; shape++) {
            const int64_t blocks = divide_up(shape->columns, type->block_weights) + shape->blocks;
            check_product(context, type, shape->rows, blocks * type->block_weights, shape->tokens, layout);
        }
    }
}

static const struct shape small_shapes[] = {
    {0, 256, 0, 1},   {3, 0, 0, 2},    {3, 256, 0, 0},  {0, 0, 0, 0},     {1, 0, 1, 1},
    {3, 0, 1, 2},     {3, 32, 0, 2},   {3, 96, 0, 2},   {131, 96, 0, 1},  {133, 576, 0, 1},
    {3, 1024, -1, 1}, {3, 1024, 0, 3}, {3, 1024, 1, 1}, {35, 4096, 0, 1}, {3, 13696, 0, 2},
};

static void small_shapes_in_exact_allocations(void **state) {
    check_shapes(*state, small_shapes, COUNT_OF(small_shapes), LAYOUT_EXACT);
}

static void small_shapes_strided_amid_nans(void **state) {
    check_shapes(*state, small_shapes, COUNT_OF(small_shapes), LAYOUT_PADDED);
}

static void small_token_counts(void **state) {
    FOR_EACH_TYPE(type) {
        for (int64_t tokens = 0; tokens <= 9; tokens++)
            check_product(*state, type, 11, 512, tokens, tokens % 2 ? LAYOUT_EXACT : LAYOUT_PADDED);
    }
}

// On a GPU such rows no longer fit in shared memory.
static void small_count_of_long_rows(void **state) {
    static const struct shape shapes[] = {{3, 65536, 1, 2}, {1, 1 << 18, 1, 1}};
    check_shapes(*state, shapes, COUNT_OF(shapes), LAYOUT_EXACT);
}

static void every_length_of_a_last_partial_load(void **state) {
    FOR_EACH_TYPE(type) {
        for (int64_t blocks = 1; blocks <= (type->block_weights == 256 ? 9 : 70); blocks++)
            check_product(*state, type, 5, blocks * type->block_weights, 1,
                          blocks % 3 ? LAYOUT_EXACT : LAYOUT_PADDED);
    }
}

static void row_lengths_of_real_models(void **state) {
    static const struct shape exact[] = {{131, 4096, 0, 1}, {33, 11008, 0, 2}, {19, 14336, 0, 1}};
    static const struct shape padded[] = {{67, 5120, 0, 1}, {17, 13696, 0, 1}, {133, 1024, 1, 2}};
    check_shapes(*state, exact, COUNT_OF(exact), LAYOUT_EXACT);
    check_shapes(*state, padded, COUNT_OF(padded), LAYOUT_PADDED);
}

static void thousands_of_rows(void **state) {
    static const struct shape exact[] = {{2051, 2048, 0, 1}, {70001, 0, 1, 1}};
    static const struct shape padded[] = {{4099, 576, 0, 2}};
    check_shapes(*state, exact, COUNT_OF(exact), LAYOUT_EXACT);
    check_shapes(*state, padded, COUNT_OF(padded), LAYOUT_PADDED);
}

static void rows_of_over_a_million_weights(void **state) {
    check_shapes(*state, &(struct shape){1, 1 << 20, 1, 1}, 1, LAYOUT_PADDED);
}

static void more_tokens_than_a_grid_dimension(void **state) {
    check_product(*state, type_find(TAMIS_Q4_0), 2, 32, 70000, LAYOUT_EXACT);
    check_product(*state, type_find(TAMIS_F16), 3, 5, 70000, LAYOUT_PADDED);
}

// Three rows of 256 ones, and tokens whose first `count` inputs are `value` and the rest zero.
static struct operands plain_operands(tamis_context *context, tamis_type type, int64_t tokens, int count,
                                      float value) {
    const struct operands operands = operands_create(context, type, 3, 256, tokens, LAYOUT_EXACT);
    for (int64_t row = 0; row < 3; row++)
        unit_weights(type, mirror_row(&operands.weights, row), 256);
    for (int64_t token = 0; token < tokens; token++)
        for (int i = 0; i < 256; i++)
            ((float *)mirror_row(&operands.input, token))[i] = i < count ? value : 0;
    return operands;
}

// It destroys the operands.
static void expect_everywhere(struct operands operands, double value) {
    mirror_upload(&operands.weights);
    mirror_upload(&operands.input);
    multiply(&operands);
    const float *output = mirror_row(&operands.output, 0);
    for (int64_t i = 0; i < operands.output.array.rows * operands.output.array.columns; i++)
        if (!is_within(output[i], (struct expected){value, 1e-5 * fabs(value)}))
            fail_msg("%s: %.9g, not %.9g", tamis_type_name(operands.weights.array.type), output[i], value);
    operands_destroy(&operands);
}

static void sums_beyond_f16_at_any_batch_size(void **state) {
    FOR_EACH_TYPE(type) {
        for (int64_t power = 2; power <= 128; power *= 2)
            for (int64_t tokens = power - 1; tokens <= power + 1; tokens++)
                expect_everywhere(plain_operands(*state, type->type, tokens, 256, 512), 131072);
    }
}

static void activations_far_from_one(void **state) {
    static const float values[] = {1e5F, -1e30F, 1e-30F, 0};
    FOR_EACH_TYPE(type) {
        for (size_t i = 0; i < COUNT_OF(values); i++)
            expect_everywhere(plain_operands(*state, type->type, 1, 1, values[i]), values[i]);
    }
}

static void a_run_sum_beyond_f16(void **state) {
    const struct operands operands = plain_operands(*state, TAMIS_Q4_K, 1, 32, 4096);
    for (int64_t row = 0; row < 3; row++) // a scale of 0 and a minimum of 1
        memcpy(mirror_row(&operands.weights, row), (uint16_t[]){0, 0x3c00}, 2 * sizeof(uint16_t));
    expect_everywhere(operands, -131072);
}

// Beside a 127 the step is 1, and a row of ones sums the rounded inputs. Float weights leave them as they
// are.
static void activations_round_to_the_nearest_even(void **state) {
    static const float inputs[][2] = {{0.5F, 0}, {1.5F, 2}, {2.5F, 2}, {-2.5F, -2}, {2.51F, 3}, {-3.49F, -3}};
    FOR_EACH_TYPE(type) {
        for (size_t i = 0; i < COUNT_OF(inputs); i++) {
            const struct operands operands = plain_operands(*state, type->type, 1, 32, inputs[i][0]);
            *(float *)mirror_row(&operands.input, 0) = 127;
            expect_everywhere(operands, 127 + 31.0 * inputs[i][type_is_quantized(type)]);
        }
    }
}

// The largest integers, all of one sign, would overflow 16-bit sums that are held for too long.
static void extreme_integers(void **state) {
    static const uint16_t patterns[] = {0x7777, 0x8080, 0xfbff}; // the last is the fullest finite f16
    FOR_EACH_TYPE(type) {
        for (size_t i = 0; type_is_quantized(type) && i < 2 * COUNT_OF(patterns); i++) {
            struct operands operands = plain_operands(*state, type->type, 1, 256, i % 2 ? 127 : -127);
            for (size_t at = 0; at < operands.weights.bytes; at += sizeof *patterns)
                memcpy(operands.weights.host + at, &patterns[i / 2], sizeof *patterns);
            mirror_upload(&operands.weights);
            mirror_upload(&operands.input);
            multiply(&operands);
            check_output(&operands, type, INPUT_ON_GRID);
            operands_destroy(&operands);
        }
    }
}

static void check_non_finite(const struct operands *operands, int64_t column, float value) {
    float *spoiled = (float *)mirror_row(&operands->input, 1) + column;
    const float original = *spoiled;
    *spoiled = value;
    mirror_upload(&operands->input);
    multiply(operands);
    for (int64_t token = 0; token < operands->output.array.rows; token++)
        for (int64_t row = 0; row < operands->output.array.columns; row++) {
            const float output = ((const float *)mirror_row(&operands->output, token))[row];
            if ((isfinite(output) != 0) == (token == 1))
                fail_msg("%s, %g in column %" PRId64 " of token 1: token %" PRId64 " gives %g",
                         tamis_type_name(operands->weights.array.type), value, column, token, output);
        }
    *spoiled = original;
}

static void a_non_finite_input_spoils_only_its_token(void **state) {
    static const float values[] = {NAN, -NAN, INFINITY, -INFINITY};
    static const int64_t columns[] = {0, 45, 286, 511};
    FOR_EACH_TYPE(type) {
        struct operands operands = operands_create(*state, type->type, 19, 512, 3, LAYOUT_EXACT);
        for (size_t value = 0; value < COUNT_OF(values); value++)
            for (size_t column = 0; column < COUNT_OF(columns); column++)
                check_non_finite(&operands, columns[column], values[value]);
        operands_destroy(&operands);
    }
}

static void the_same_bits_every_time_and_on_any_threads(void **state) {
    static const int threads[] = {1, 3, 7};
    FOR_EACH_TYPE(type) {
        struct operands first = operands_create(*state, type->type, 150, 768, 2, LAYOUT_EXACT);
        multiply(&first);
        for (size_t i = 0; i < COUNT_OF(threads); i++) {
            tamis_context *context = backend_context(threads[i], 0);
            struct operands again = operands_create(context, type->type, 150, 768, 2, LAYOUT_EXACT);
            multiply(&again);
            assert_mirrors_equal(&first.output, &again.output);
            operands_destroy(&again);
            tamis_context_destroy(context);
        }
        operands_destroy(&first);
    }
}

int main(int argc, char **argv) {
    const struct CMUnitTest tests[] = {
        cmocka_unit_test(small_shapes_in_exact_allocations),
        cmocka_unit_test(small_shapes_strided_amid_nans),
        cmocka_unit_test(small_token_counts),
        cmocka_unit_test(small_count_of_long_rows),
        cmocka_unit_test(every_length_of_a_last_partial_load),
        cmocka_unit_test(row_lengths_of_real_models),
        cmocka_unit_test(thousands_of_rows),
        cmocka_unit_test(rows_of_over_a_million_weights),
        cmocka_unit_test(more_tokens_than_a_grid_dimension),
        cmocka_unit_test(sums_beyond_f16_at_any_batch_size),
        cmocka_unit_test(activations_far_from_one),
        cmocka_unit_test(a_run_sum_beyond_f16),
        cmocka_unit_test(activations_round_to_the_nearest_even),
        cmocka_unit_test(extreme_integers),
        cmocka_unit_test(a_non_finite_input_spoils_only_its_token),
        cmocka_unit_test(the_same_bits_every_time_and_on_any_threads),
    };
    return RUN_ON_BACKENDS(argc, argv, tests);
}
