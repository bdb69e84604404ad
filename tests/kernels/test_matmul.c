// The values that tamis_matmul gives, against f64 on independently decoded weights.
#include <inttypes.h>
#include <math.h>
#include <stdlib.h>
#include <string.h>

#include "support/products.h"
#include "support/weights.h"

// A row has `columns` weights, rounded up to whole blocks, and `blocks` more blocks.
struct shape {
    int64_t rows, columns, blocks, tokens;
};

// Large shapes try one type of each kind.
static void check_shapes(tamis_context *context, unsigned set, const struct shape *shapes, size_t count,
                         enum layout layout) {
    FOR_EACH_TYPE(type) {
        for (const struct shape *shape = shapes; shape < shapes + count; shape++) {
            if (shape->rows * larger(shape->columns, 32) > 1 << 17 && !stands_for_a_kind(type->type))
                continue;
            const int64_t blocks = divide_up(shape->columns, type->block_weights) + shape->blocks;
            check_product(context, shape->tokens == 1 ? ONLY_PLANNED : set, type->type, shape->rows,
                          blocks * type->block_weights, shape->tokens, layout);
        }
    }
}

static const struct shape small_shapes[] = {
    {0, 256, 0, 1},   {3, 0, 0, 2},    {3, 256, 0, 0},  {0, 0, 0, 0},     {1, 0, 1, 1},
    {3, 0, 1, 2},     {3, 32, 0, 2},   {3, 96, 0, 2},   {131, 96, 0, 1},  {133, 576, 0, 1},
    {3, 1024, -1, 1}, {3, 1024, 0, 3}, {3, 1024, 1, 1}, {35, 4096, 0, 1}, {3, 13696, 0, 2},
};

static void small_shapes_in_exact_allocations(void **state) {
    check_shapes(*state, ONLY_MATVEC, small_shapes, COUNT_OF(small_shapes), LAYOUT_EXACT);
}

static void small_shapes_strided_amid_nans(void **state) {
    check_shapes(*state, ONLY_MATVEC, small_shapes, COUNT_OF(small_shapes), LAYOUT_PADDED);
}

static void tiny_and_empty_shapes_on_every_route(void **state) {
    check_shapes(*state, ALL_ROUTES, small_shapes, COUNT_OF(small_shapes), LAYOUT_PADDED);
}

// On a GPU such rows no longer fit in shared memory.
static void small_count_of_long_rows(void **state) {
    static const struct shape shapes[] = {{3, 65536, 1, 2}, {1, 1 << 18, 1, 1}};
    check_shapes(*state, ONLY_MATVEC, shapes, COUNT_OF(shapes), LAYOUT_EXACT);
}

static void every_length_of_a_last_partial_load(void **state) {
    FOR_EACH_TYPE(type) {
        for (int64_t blocks = 1; blocks <= (type->block_weights == 256 ? 9 : 70); blocks++)
            check_product(*state, ONLY_PLANNED, type->type, 5, blocks * type->block_weights, 1,
                          blocks % 3 ? LAYOUT_EXACT : LAYOUT_PADDED);
    }
}

static void row_lengths_of_real_models(void **state) {
    static const struct shape exact[] = {{131, 4096, 0, 1}, {33, 11008, 0, 2}, {19, 14336, 0, 1}};
    static const struct shape padded[] = {{67, 5120, 0, 1}, {17, 13696, 0, 1}, {133, 1024, 1, 2}};
    check_shapes(*state, UNSPLIT_ROUTES, exact, COUNT_OF(exact), LAYOUT_EXACT);
    check_shapes(*state, UNSPLIT_ROUTES, padded, COUNT_OF(padded), LAYOUT_PADDED);
}

static void thousands_of_rows(void **state) {
    static const struct shape exact[] = {{2051, 2048, 0, 1}, {70001, 0, 1, 1}};
    static const struct shape padded[] = {{4099, 576, 0, 2}};
    check_shapes(*state, UNSPLIT_ROUTES, exact, COUNT_OF(exact), LAYOUT_EXACT);
    check_shapes(*state, UNSPLIT_ROUTES, padded, COUNT_OF(padded), LAYOUT_PADDED);
}

static void rows_of_over_a_million_weights(void **state) {
    check_shapes(*state, ONLY_PLANNED, &(struct shape){1, 1 << 20, 1, 1}, 1, LAYOUT_PADDED);
    check_shapes(*state, UNSPLIT_ROUTES, &(struct shape){1, 1 << 17, 1, 2}, 1, LAYOUT_PADDED);
}

static void more_tokens_than_a_grid_dimension(void **state) {
    check_product(*state, UNSPLIT_ROUTES, TAMIS_Q4_0, 2, 32, 70000, LAYOUT_EXACT);
    check_product(*state, UNSPLIT_ROUTES, TAMIS_F16, 3, 5, 70000, LAYOUT_PADDED);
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
static void expect_everywhere(unsigned set, struct operands operands, double value, double relative_error) {
    const int64_t tokens = operands.output.array.rows;
    struct expected *products = zeroed((size_t)tokens * DISTINCT_ROWS, sizeof *products);
    for (int64_t i = 0; i < tokens * DISTINCT_ROWS; i++)
        products[i] = (struct expected){value, relative_error * fabs(value)};
    mirror_upload(&operands.weights);
    mirror_upload(&operands.input);
    FOR_EACH_ROUTE(route, operands.output.context, set) {
        multiply(route, &operands);
        check_output(route, &operands, products, ROUNDS_TO_16_BITS);
    }
    free(products);
    operands_destroy(&operands);
}

static const double f32_error = 1e-5;

static void sums_beyond_f16_at_any_batch_size(void **state) {
    FOR_EACH_KIND_OF_TYPE(type) {
        for (int64_t power = 2; power <= 256; power *= 2)
            for (int64_t tokens = power - 1; tokens <= power + 1; tokens++)
                expect_everywhere(tokens > power ? ALL_ROUTES : ONLY_PLANNED,
                                  plain_operands(*state, type->type, tokens, 256, 512), 131072, f32_error);
    }
}

// 65,535 is below 2^16, but rounds to infinity in f16.
static void activations_far_from_one(void **state) {
    static const float values[] = {1e5F, 65535, -1e30F, 1e-6F, 1e-20F, 1e-30F, 0};
    FOR_EACH_KIND_OF_TYPE(type) {
        const double rounded = !context_on_gpu(*state) || type->type == TAMIS_F32 ? f32_error
                               : type->type == TAMIS_BF16                         ? 0x1p-8
                                                                                  : 0x1p-11;
        for (size_t i = 0; i < COUNT_OF(values); i++) {
            expect_everywhere(ONLY_PLANNED, plain_operands(*state, type->type, 1, 1, values[i]), values[i],
                              f32_error);
            expect_everywhere(ALL_ROUTES, plain_operands(*state, type->type, 5, 1, values[i]), values[i],
                              rounded);
        }
    }
}

static void a_run_sum_beyond_f16(void **state) {
    static const int64_t counts[] = {1, 2, 40, 300};
    for (size_t i = 0; i < COUNT_OF(counts); i++) {
        const struct operands operands = plain_operands(*state, TAMIS_Q4_K, counts[i], 32, 4096);
        for (int64_t row = 0; row < 3; row++) // a scale of 0 and a minimum of 1
            memcpy(mirror_row(&operands.weights, row), (uint16_t[]){0, 0x3c00}, 2 * sizeof(uint16_t));
        expect_everywhere(ALL_ROUTES, operands, -131072, f32_error);
    }
}

// Weights that f16 holds are exact on every route. Larger ones are exact too, or else not finite.
static void mxfp4_scales_far_from_one(void **state) {
    static const int powers[] = {-25, -20, -15, -14, 0, 2, 9, 13, 14, 16, 40};
    for (size_t i = 0; i < 2 * COUNT_OF(powers); i++) {
        const int power = powers[i / 2];
        struct operands operands = plain_operands(*state, TAMIS_MXFP4, i % 2 ? 40 : 1, 256, 1);
        for (size_t at = 0; at < operands.weights.bytes; at++) // 6 and -2 in each byte
            operands.weights.host[at] = (uint8_t)(at % 17 ? 0xc7 : 127 + power);
        mirror_upload(&operands.weights);
        mirror_upload(&operands.input);
        FOR_EACH_ROUTE(route, *state, ALL_ROUTES) {
            multiply(route, &operands);
            const float output = *(const float *)mirror_row(&operands.output, 0);
            if (!(fabsf(ldexpf(output, -power) / 512 - 1) < f32_error) &&
                (power <= 13 || !context_on_gpu(*state) || isfinite(output)))
                record_failure("%s: a scale of 2^%d gives %a", route->name, power, output);
        }
        operands_destroy(&operands);
    }
}

// Beside a 127 the step is 1, and a row of ones sums the rounded inputs. Float weights leave them as they
// are.
static void activations_round_to_the_nearest_even(void **state) {
    static const float inputs[][2] = {{0.5F, 0}, {1.5F, 2}, {2.5F, 2}, {-2.5F, -2}, {2.51F, 3}, {-3.49F, -3}};
    FOR_EACH_TYPE(type) {
        for (size_t i = 0; i < COUNT_OF(inputs); i++) {
            for (int64_t tokens = 1; tokens <= 17; tokens += 16) {
                const struct operands operands = plain_operands(*state, type->type, tokens, 32, inputs[i][0]);
                for (int64_t token = 0; token < tokens; token++)
                    *(float *)mirror_row(&operands.input, token) = 127;
                expect_everywhere(ONLY_MATVEC, operands, 127 + 31.0 * inputs[i][info_has_blocks(type)],
                                  f32_error);
            }
        }
    }
}

// The largest integers, all of one sign, would overflow 16-bit sums that are held for too long.
static void check_extreme_integers(tamis_context *context, tamis_type type, int64_t tokens) {
    static const uint16_t patterns[] = {0x7777, 0x8080, 0xfbff}; // the last is the fullest finite f16
    for (size_t i = 0; i < 2 * COUNT_OF(patterns); i++) {
        struct operands operands = plain_operands(context, type, tokens, 256, i % 2 ? 127 : -127);
        for (size_t at = 0; at < operands.weights.bytes; at += sizeof *patterns)
            memcpy(operands.weights.host + at, &patterns[i / 2], sizeof *patterns);
        mirror_upload(&operands.weights);
        mirror_upload(&operands.input);
        // Where a scale is no plain f16, the last pattern makes it a NaN or too large for any sum.
        if (i < 4 || fabsf(decode_weight(type, operands.weights.host, 0)) < 1e20F)
            check_routes(ONLY_MATVEC, &operands, DATA_ON_GRID); // such weights are beyond f16
        operands_destroy(&operands);
    }
}

static void extreme_integers(void **state) {
    FOR_EACH_TYPE(type) {
        for (int64_t tokens = 1; info_has_blocks(type) && tokens <= 33; tokens += 16)
            check_extreme_integers(*state, type->type, tokens);
    }
}

static void check_only_one_spoiled(const struct route *route, const struct operands *operands,
                                   int64_t spoiled, float value) {
    for (int64_t token = 0; token < operands->output.array.rows; token++)
        for (int64_t row = 0; row < operands->output.array.columns; row++) {
            const float output = ((const float *)mirror_row(&operands->output, token))[row];
            if ((isfinite(output) != 0) == (token == spoiled)) {
                record_failure("%s: %s, %g in token %" PRId64 ": token %" PRId64 ", row %" PRId64 " is %g",
                               route->name, tamis_type_name(operands->weights.array.type), value, spoiled,
                               token, row, output);
                return;
            }
        }
}

static void check_non_finite(unsigned set, const struct operands *operands, int64_t column, float value) {
    const int64_t token = operands->input.array.rows - 2;
    float *spoiled = (float *)mirror_row(&operands->input, token) + column;
    const float original = *spoiled;
    *spoiled = value;
    mirror_upload(&operands->input);
    FOR_EACH_ROUTE(route, operands->input.context, set) {
        multiply(route, operands);
        check_only_one_spoiled(route, operands, token, value);
    }
    *spoiled = original;
}

static void a_non_finite_input_spoils_only_its_token(void **state) {
    static const float values[] = {NAN, -NAN, INFINITY, -INFINITY};
    static const int64_t columns[] = {0, 45, 286, 767};
    FOR_EACH_KIND_OF_TYPE(type) {
        struct operands few = operands_create(*state, type->type, 19, 768, 3, LAYOUT_EXACT);
        struct operands many = operands_create(*state, type->type, 19, 768, 37, LAYOUT_EXACT);
        for (size_t value = 0; value < COUNT_OF(values); value++) {
            for (size_t column = 0; column < COUNT_OF(columns); column++)
                check_non_finite(ONLY_MATVEC, &few, columns[column], values[value]);
            check_non_finite(ALL_ROUTES, &many, columns[(value + (size_t)type->type) % COUNT_OF(columns)],
                             values[value]);
        }
        operands_destroy(&few);
        operands_destroy(&many);
    }
}

static void check_same_bits(tamis_context *context, tamis_context *other, tamis_type type, int64_t tokens) {
    struct operands first = operands_create(context, type, 150, 1280, tokens, LAYOUT_EXACT);
    struct operands again = operands_create(other, type, 150, 1280, tokens, LAYOUT_EXACT);
    FOR_EACH_ROUTE(route, context, ALL_ROUTES) {
        multiply(route, &first);
        multiply(route, &again);
        if (memcmp(first.output.host, again.output.host, first.output.bytes) != 0)
            record_failure("%s: %s, %" PRId64 " tokens: the bits differ", route->name, tamis_type_name(type),
                           tokens);
    }
    operands_destroy(&first);
    operands_destroy(&again);
}

static void the_same_bits_every_time_and_on_any_threads(void **state) {
    static const struct { int threads, tokens; } runs[] = {{1, 2}, {3, 1}, {7, 21}};
    for (size_t i = 0; i < COUNT_OF(runs); i++) {
        tamis_context *other = backend_context(runs[i].threads, 0);
        FOR_EACH_KIND_OF_TYPE(type) {
            check_same_bits(*state, other, type->type, runs[i].tokens);
        }
        tamis_context_destroy(other);
    }
}

int main(int argc, char **argv) {
    const struct CMUnitTest tests[] = {
        RECORDED_TEST(small_shapes_in_exact_allocations),
        RECORDED_TEST(small_shapes_strided_amid_nans),
        RECORDED_TEST(tiny_and_empty_shapes_on_every_route),
        RECORDED_TEST(small_count_of_long_rows),
        RECORDED_TEST(every_length_of_a_last_partial_load),
        RECORDED_TEST(row_lengths_of_real_models),
        RECORDED_TEST(thousands_of_rows),
        RECORDED_TEST(rows_of_over_a_million_weights),
        RECORDED_TEST(more_tokens_than_a_grid_dimension),
        RECORDED_TEST(sums_beyond_f16_at_any_batch_size),
        RECORDED_TEST(activations_far_from_one),
        RECORDED_TEST(a_run_sum_beyond_f16),
        RECORDED_TEST(mxfp4_scales_far_from_one),
        RECORDED_TEST(activations_round_to_the_nearest_even),
        RECORDED_TEST(extreme_integers),
        RECORDED_TEST(a_non_finite_input_spoils_only_its_token),
        RECORDED_TEST(the_same_bits_every_time_and_on_any_threads),
    };
    return RUN_ON_BACKENDS(argc, argv, tests);
}
