// tamis_matmul for several tokens, on every route, against f64 on independently decoded weights.
#include <math.h>
#include <stdlib.h>

#include "format/floats.h"
#include "support/products.h"
#include "support/weights.h"

enum { OWN_ROUTES = FUSED_ROUTES | 1 << ROUTE_COMPACT }; // on the tensor cores

// On each side of every size of a tile of tokens, and of the change to cuBLAS.
static const int64_t token_counts[] = {2, 3, 7, 8, 9, 16, 17, 32, 33, 64, 65, 128, 129, 256, 257, 600};

static enum layout layout_for(size_t turn) {
    return turn % 2 ? LAYOUT_EXACT : LAYOUT_PADDED;
}

static void check_exact(tamis_context *context, unsigned set, tamis_type type, int64_t rows, int64_t columns,
                        int64_t tokens, enum layout layout) {
    struct operands operands = operands_create(
        context, type, rows, round_up(columns, type_find(type)->block_weights), tokens, layout);
    operands_refill(&operands, DATA_EXACT);
    check_routes(set, &operands, DATA_EXACT);
    operands_destroy(&operands);
}

// These two reach every kernel in few launches, since racecheck is slow for each.
static void small_products_of_every_format(void **state) {
    FOR_EACH_TYPE(type) {
        check_exact(*state, (info_has_blocks(type) ? OWN_ROUTES : 0) | 1 << ROUTE_BLAS, type->type, 17, 576,
                    3, LAYOUT_EXACT);
    }
}

// More tiles than a ring has places, so that each place is used again.
static void small_count_of_rows_that_go_round_the_rings(void **state) {
    check_exact(*state, OWN_ROUTES, TAMIS_Q4_K, 3, 20 * 512, 2, LAYOUT_EXACT);
    check_exact(*state, OWN_ROUTES, TAMIS_Q5_0, 3, 20 * 512 + 32, 2, LAYOUT_EXACT);
}

static void small_products_of_every_tile(void **state) {
    for (int64_t tokens = 9; tokens <= 129; tokens = 2 * tokens - 1)
        check_exact(*state, OWN_ROUTES, TAMIS_Q4_K, 3, 1280, tokens, LAYOUT_EXACT);
    check_exact(*state, SPLIT_FUSED_ROUTES | 1 << ROUTE_BLAS_SPLIT, TAMIS_Q6_K, 17, 1280, 2, LAYOUT_EXACT);
}

// The lists' lengths share no factor, so shapes meet formats and token counts in many ways.
static void every_format_at_every_token_count(void **state) {
    static const int64_t rows[] = {1, 130, 3, 17, 64, 33, 15};
    static const int64_t columns[] = {32, 1280, 96, 576, 512};
    size_t turn = 0;
    FOR_EACH_TYPE(type) {
        for (size_t i = 0; i < COUNT_OF(token_counts); i++, turn++)
            check_exact(*state, ALL_ROUTES, type->type, rows[turn % COUNT_OF(rows)],
                        columns[turn % COUNT_OF(columns)], token_counts[i], layout_for(turn));
    }
}

// A kernel for many tokens may be made to take one, or none.
static void one_token_and_none_on_every_route(void **state) {
    FOR_EACH_KIND_OF_TYPE(type) {
        check_exact(*state, ALL_ROUTES, type->type, 17, 576, 1, LAYOUT_PADDED);
        check_exact(*state, ALL_ROUTES, type->type, 17, 576, 0, LAYOUT_PADDED);
    }
}

static void every_length_of_a_last_partial_step(void **state) {
    FOR_EACH_TYPE(type) {
        const int64_t unit = info_has_blocks(type) ? type->block_weights : 37;
        for (int64_t columns = unit; columns <= 512 + 2 * unit; columns += unit)
            check_exact(*state, OWN_ROUTES | 1 << ROUTE_BLAS, type->type, 19, columns, 5,
                        layout_for((size_t)(columns / unit / 2)));
    }
}

static void long_rows_and_many_rows(void **state) {
    size_t turn = 0;
    FOR_EACH_KIND_OF_TYPE(type) {
        check_product(*state, ALL_ROUTES, type->type, 17, 11008, token_counts[turn % 11], layout_for(turn));
        check_exact(*state, UNSPLIT_ROUTES, type->type, 2309, 576, token_counts[(turn + 3) % 13],
                    layout_for(turn + 1));
        turn++;
    }
    check_exact(*state, UNSPLIT_ROUTES, TAMIS_Q4_K, 14336, 4096, 40, LAYOUT_EXACT);
    check_exact(*state, UNSPLIT_ROUTES, TAMIS_Q4_0, 70001, 32, 9, LAYOUT_EXACT);
}

// Their error is well below that of 8 bits, so this also shows that the forced kernels ran.
static void tensor_cores_round_only_to_16_bits(void **state) {
    if (!context_on_gpu(*state))
        skip();
    const unsigned rounding = ROUNDS_TO_16_BITS | TRUNCATES_SUMS;
    FOR_EACH_TYPE(type) {
        struct operands operands = operands_create(*state, type->type, 48, 1024, 24, LAYOUT_EXACT);
        struct expected *products = reference_products(&operands.weights, &operands.input, rounding);
        FOR_EACH_ROUTE(route, *state, ALL_ROUTES & ~ONLY_MATVEC) {
            multiply(route, &operands);
            check_output(route, &operands, products, rounding);
        }
        free(products);
        operands_destroy(&operands);
    }
}

static void scale_token(const struct mirror *input, int64_t token, float factor) {
    float *values = mirror_row(input, token);
    for (int64_t column = 0; column < input->array.columns; column++)
        values[column] *= factor;
}

static void tokens_of_every_magnitude_side_by_side(void **state) {
    enum { MAX_EXPONENT = 90, TOKENS = 2 * MAX_EXPONENT + 1 };
    FOR_EACH_KIND_OF_TYPE(type) {
        struct operands operands = operands_create(*state, type->type, 19, 768, TOKENS, LAYOUT_PADDED);
        operands_refill(&operands, DATA_EXACT);
        for (int token = 0; token < TOKENS; token++)
            scale_token(&operands.input, token, ldexpf(1, token * 50 % TOKENS - MAX_EXPONENT));
        mirror_upload(&operands.input);
        check_routes(ALL_ROUTES, &operands, DATA_EXACT);
        operands_destroy(&operands);
    }
}

// The last three tokens are normal but for one input, which only a scan of the whole token finds.
static void huge_and_tiny_tokens_beside_normal_ones(void **state) {
    static const float factors[] = {1e5F, 1, 1e30F, 1e-20F, 0, 1, 1e-6F};
    static const int64_t outliers[] = {0, 700, 1279};
    FOR_EACH_KIND_OF_TYPE(type) {
        struct operands operands = operands_create(*state, type->type, 6, 1280,
                                                   COUNT_OF(factors) + COUNT_OF(outliers), LAYOUT_EXACT);
        int64_t token = 0;
        for (size_t i = 0; i < COUNT_OF(factors); i++)
            scale_token(&operands.input, token++, factors[i]);
        for (size_t i = 0; i < COUNT_OF(outliers); i++)
            ((float *)mirror_row(&operands.input, token++))[outliers[i]] = i % 2 ? 1e5F : -1e5F;
        mirror_upload(&operands.input);
        check_routes(ALL_ROUTES, &operands, DATA_NORMAL);
        operands_destroy(&operands);
    }
}

// The tight tolerances rest on this.
static void exact_weights_fit_in_f16(void **state) {
    FOR_EACH_TYPE(type) {
        struct mirror weights = mirror_create(*state, type->type, 1, 1 << 16, LAYOUT_EXACT);
        fill_weights(&weights, DATA_EXACT, &(uint64_t){1});
        for (int64_t column = 0; info_has_blocks(type) && column < weights.array.columns; column++) {
            const float weight = decode_weight(type->type, weights.host, column);
            const float offset = decode_offset(type->type, weights.host, column);
            assert_true(half_value(f16_from_float(weight)) == weight &&
                        half_value(f16_from_float(offset)) == offset);
        }
        mirror_destroy(&weights);
    }
}

int main(int argc, char **argv) {
    const struct CMUnitTest tests[] = {
        RECORDED_TEST(small_products_of_every_format),
        RECORDED_TEST(small_products_of_every_tile),
        RECORDED_TEST(small_count_of_rows_that_go_round_the_rings),
        RECORDED_TEST(every_format_at_every_token_count),
        RECORDED_TEST(one_token_and_none_on_every_route),
        RECORDED_TEST(every_length_of_a_last_partial_step),
        RECORDED_TEST(long_rows_and_many_rows),
        RECORDED_TEST(tensor_cores_round_only_to_16_bits),
        RECORDED_TEST(tokens_of_every_magnitude_side_by_side),
        RECORDED_TEST(huge_and_tiny_tokens_beside_normal_ones),
        cmocka_unit_test(exact_weights_fit_in_f16),
    };
    return RUN_ON_BACKENDS(argc, argv, tests);
}
