// A model's products on a GPU: right against f64, and the same bits for a token among any others, by any
// kernel.
#include <inttypes.h>
#include <math.h>
#include <stdlib.h>
#include <string.h>

#include "support/linears.h"
#include "support/weights.h"

static void require_gpu(const tamis_context *context) {
    if (!context_on_gpu(context))
        skip(); // the CPU has one order, which test_cpu_linear checks
}

// Values that rounding changes. Every third token has stretches far above or below f16's range.
static void roughen_input(const struct linear_fixture *fixture) {
    fill_input(&fixture->input, DATA_NORMAL, &(uint64_t){7});
    for (int64_t token = 2; token < fixture->step.tokens; token += 3) {
        float *values = mirror_row(&fixture->input, token);
        for (int64_t i = 0; i < fixture->step.columns; i++)
            values[i] *= (float[]){1e6F, 1, 1e-7F}[(i / 700 + token / 3) % 3];
    }
    mirror_upload(&fixture->input);
}

static void check_window(const struct route *route, const struct linear_fixture *whole, const float *expected,
                         int64_t first, int64_t count) {
    struct linear_fixture window = *whole;
    window.step = linear_tokens(&whole->step, first, count);
    linear_fixture_run(route, &window);
    const int64_t outputs = whole->output.array.columns;
    for (int64_t token = first; token < first + window.step.tokens; token++) {
        const float *got = mirror_row(&whole->output, token), *wanted = expected + token * outputs;
        for (int64_t i = 0; i < outputs; i++)
            if (!(got[i] == wanted[i] && isfinite(got[i])))
                return record_failure("%s, order %d, finish %d, %s, %" PRId64 " columns: token %" PRId64
                                      " among %" PRId64 ", output %" PRId64 " is %.9g, not %.9g",
                                      route->name, whole->step.order, whole->step.finish,
                                      tamis_type_name(whole->step.matrices[0].type), whole->step.columns,
                                      token, window.step.tokens, i, got[i], wanted[i]);
    }
}

static void check_same_bits(tamis_context *context, unsigned set, const struct linear_case *test) {
    static const int64_t counts[] = {1, 2, 3, 5, 8, 9, 17, 40, 100, 1000};
    struct linear_fixture fixture = linear_fixture_create(context, test);
    roughen_input(&fixture);
    const size_t row_bytes = (size_t)fixture.output.array.columns * sizeof(float);
    float *expected = zeroed((size_t)test->tokens, row_bytes);
    linear_fixture_run(next_route(context, set, NULL), &fixture);
    for (int64_t token = 0; token < test->tokens; token++)
        memcpy((char *)expected + token * row_bytes, mirror_row(&fixture.output, token), row_bytes);
    FOR_EACH_ROUTE(route, context, set) {
        for (size_t i = 0; i < COUNT_OF(counts) && (i == 0 || counts[i - 1] < test->tokens); i++)
            check_window(route, &fixture, expected, counts[i] < test->tokens - 2 ? 2 : 0, counts[i]);
    }
    free(expected);
    linear_fixture_destroy(&fixture);
}

static void check_both_orders(tamis_context *context, struct linear_case test, bool small_launches) {
    const int64_t most = test.tokens;
    for (int features = test.features, order = PROMPT_ORDER; order <= DECODING_ORDER; order *= 2) {
        test.features = features | order;
        const unsigned small = small_launches ? SMALL_ROUTES : 0;
        test.tokens = most;
        check_same_bits(context, USUAL_ROUTES, &test);
        if (small)
            check_same_bits(context, small, &test);
        test.tokens = smaller(most, 7);
        check_linear(context, USUAL_ROUTES | small, &test);
    }
}

static void small_steps_reach_every_kernel(void **state) {
    require_gpu(*state);
    check_both_orders(
        *state,
        (struct linear_case){LINEAR_STORE, NORM | BIAS, 1024, 130, {{TAMIS_Q4_K, 19}, {TAMIS_Q6_K, 5}}},
        false);
    check_both_orders(
        *state, (struct linear_case){LINEAR_GATE, NORM, 576, 9, {{TAMIS_Q5_0, 9}, {TAMIS_F16, 9}}}, true);
}

static void steps_of_every_format(void **state) {
    require_gpu(*state);
    FOR_EACH_TYPE(type) {
        const tamis_type one = type->type;
        const int64_t columns = 2048 + larger(type->block_weights, 4);
        const struct linear_case cases[] = {
            {LINEAR_STORE, NORM | BIAS, columns, 20, {{one, 35}, {one, 3}, {one, 16}}},
            {LINEAR_ADD, BIAS | PADDED, columns, 9, {{one, 133}}},
            {LINEAR_GATE, NORM | BIAS, 1024, 131, {{one, 169}, {one, 169}}},
        };
        for (size_t i = 0; i < COUNT_OF(cases); i++)
            check_both_orders(*state, cases[i], true);
    }
}

static void steps_of_mixed_formats_and_odd_shapes(void **state) {
    require_gpu(*state);
    static const struct linear_case cases[] = {
        {LINEAR_STORE, NORM, 576, 19, {{TAMIS_Q5_0, 33}, {TAMIS_F16, 1}, {TAMIS_Q8_0, 9}}},
        {LINEAR_ADD, 0, 96, 12, {{TAMIS_F32, 5}, {TAMIS_Q4_2, 18}, {TAMIS_BF16, 7}}},
        {LINEAR_GATE, NORM | BIAS, 768, 18, {{TAMIS_Q4_K, 35}, {TAMIS_Q6_K, 35}}},
        {LINEAR_GATE, NORM, 64, 18, {{TAMIS_Q4_0, 17}, {TAMIS_F32, 17}}},
        {LINEAR_ADD, BIAS, 173, 10, {{TAMIS_F16, 64}}},
        {LINEAR_GATE, NORM, 8192, 10, {{TAMIS_Q4_K, 300}, {TAMIS_Q4_K, 300}}},
        {LINEAR_ADD, BIAS, 1 << 16, 9, {{TAMIS_Q4_0, 3}, {TAMIS_F16, 2}}},
    };
    for (size_t i = 0; i < COUNT_OF(cases); i++)
        check_both_orders(*state, cases[i], true);
}

static void activations_scales_and_factors(void **state) {
    require_gpu(*state);
    static const struct linear_case cases[] = {
        {LINEAR_GATE, GELU | NORM, 1024, 131, {{TAMIS_Q4_K, 135}, {TAMIS_Q4_K, 135}}},
        {LINEAR_GATE, CLAMPED | BIAS, 576, 20, {{TAMIS_Q5_0, 69}, {TAMIS_F16, 69}}},
        {LINEAR_GATE, GELU | SCALED | NORM | BIAS, 2048, 20, {{TAMIS_Q4_0, 17}, {TAMIS_Q4_0, 17}}},
        {LINEAR_STORE, SCALED | NORM | BIAS, 1024, 131, {{TAMIS_Q4_K, 19}, {TAMIS_F32, 3}, {TAMIS_Q6_K, 17}}},
        {LINEAR_ADD, SCALED | BIAS | PADDED, 4096, 20, {{TAMIS_Q8_0, 133}}},
    };
    for (size_t i = 0; i < COUNT_OF(cases); i++)
        check_both_orders(*state, cases[i], true);
}

// Their products are written four rows at a time.
static void small_steps_of_whole_fours(void **state) {
    require_gpu(*state);
    static const struct linear_case cases[] = {
        {LINEAR_GATE, NORM | BIAS | SCALED, 1024, 131, {{TAMIS_Q4_K, 68}, {TAMIS_Q4_K, 68}}},
        {LINEAR_GATE, GELU, 576, 20, {{TAMIS_Q4_0, 12}, {TAMIS_Q4_0, 12}}},
        {LINEAR_STORE, BIAS, 1024, 37, {{TAMIS_Q4_K, 132}, {TAMIS_Q6_K, 4}}},
        {LINEAR_ADD, BIAS, 512, 259, {{TAMIS_Q8_0, 140}}},
    };
    for (size_t i = 0; i < COUNT_OF(cases); i++)
        check_both_orders(*state, cases[i], i > 1);
}

static void steps_the_size_of_real_models(void **state) {
    require_gpu(*state);
    static const struct linear_case cases[] = {
        {LINEAR_STORE, NORM, 4096, 260, {{TAMIS_Q4_K, 4096}, {TAMIS_Q4_K, 1024}, {TAMIS_Q6_K, 1024}}},
        {LINEAR_GATE, NORM, 4096, 20, {{TAMIS_Q4_K, 14336}, {TAMIS_Q4_K, 14336}}},
        {LINEAR_ADD, 0, 11008, 260, {{TAMIS_Q6_K, 4096}}},
        {LINEAR_STORE, NORM, 576, 20, {{TAMIS_F16, 49152}}},
    };
    for (size_t i = 0; i < COUNT_OF(cases); i++)
        check_both_orders(*state, cases[i], false);
}

// A power of two changes no digit of the input, so it may change none of the products, wherever it puts them.
static void input_beyond_f16_is_scaled(void **state) {
    require_gpu(*state);
    struct linear_case test = {LINEAR_STORE, 0, 1536, 0, {{TAMIS_Q4_K, 40}}};
    for (test.features = PROMPT_ORDER; test.features <= DECODING_ORDER; test.features *= 2)
        for (test.tokens = 3; test.tokens < 30; test.tokens += 20) {
            struct linear_fixture fixture = linear_fixture_create(*state, &test);
            const float *plain = mirror_row(&fixture.input, 0);
            float *large = mirror_row(&fixture.input, 1), *tiny = mirror_row(&fixture.input, 2);
            for (int64_t i = 0; i < test.columns; i++)
                large[i] = plain[i] * 0x1p40F, tiny[i] = plain[i] * 0x1p-40F;
            mirror_upload(&fixture.input);
            linear_fixture_run(&routes[ROUTE_PLANNED], &fixture);
            plain = mirror_row(&fixture.output, 0);
            large = mirror_row(&fixture.output, 1), tiny = mirror_row(&fixture.output, 2);
            for (int i = 0; i < 40; i++)
                assert_true(plain[i] != 0 && large[i] == plain[i] * 0x1p40F &&
                            tiny[i] == plain[i] * 0x1p-40F);
            linear_fixture_destroy(&fixture);
        }
}

int main(int argc, char **argv) {
    const struct CMUnitTest tests[] = {
        RECORDED_TEST(small_steps_reach_every_kernel),
        RECORDED_TEST(steps_of_every_format),
        RECORDED_TEST(steps_of_mixed_formats_and_odd_shapes),
        RECORDED_TEST(activations_scales_and_factors),
        RECORDED_TEST(small_steps_of_whole_fours),
        RECORDED_TEST(steps_the_size_of_real_models),
        RECORDED_TEST(input_beyond_f16_is_scaled),
    };
    return RUN_ON_BACKENDS(argc, argv, tests);
}
