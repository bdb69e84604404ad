// The fused linear step against f64: norm, bias, several matrices, residual and gate.
#include "cuda/device.h"
#include "ops/matmul/linear_gpu.h"
#include "support/linears.h"
#include "support/weights.h"

static void small_steps_of_every_format(void **state) {
    FOR_EACH_TYPE(type) {
        const int64_t columns = 512 + type->block_weights;
        const tamis_type one = type->type;
        check_linear(*state, ONLY_MATVEC,
                     &(struct linear_case){LINEAR_STORE, NORM, columns, 1, {{one, 19}, {one, 3}, {one, 5}}});
        check_linear(*state, ONLY_MATVEC,
                     &(struct linear_case){LINEAR_ADD, BIAS | PADDED, columns, 2, {{one, 37}}});
        check_linear(*state, ONLY_MATVEC,
                     &(struct linear_case){LINEAR_GATE, NORM, columns, 1, {{one, 21}, {one, 21}}});
    }
}

static const struct linear_case mixed_cases[] = {
    {LINEAR_STORE, 0, 512, 1, {{TAMIS_Q4_K, 67}, {TAMIS_Q5_K, 16}, {TAMIS_Q6_K, 17}}},
    {LINEAR_STORE, 0, 576, 3, {{TAMIS_Q5_0, 33}, {TAMIS_F16, 1}, {TAMIS_Q8_0, 9}}},
    {LINEAR_ADD, 0, 96, 2, {{TAMIS_F32, 5}, {TAMIS_Q4_2, 18}, {TAMIS_BF16, 7}}},
    {LINEAR_ADD, 0, 256, 1, {{TAMIS_Q4_1, 32}, {TAMIS_Q6_K, 3}}},
    {LINEAR_GATE, 0, 768, 2, {{TAMIS_Q4_K, 35}, {TAMIS_Q6_K, 35}}},
    {LINEAR_STORE, 0, 512, 1, {{TAMIS_Q2_K, 35}, {TAMIS_IQ4_XS, 16}, {TAMIS_Q3_K, 17}}},
    {LINEAR_GATE, 0, 256, 2, {{TAMIS_IQ4_NL, 19}, {TAMIS_Q2_K, 19}}},
    {LINEAR_GATE, 0, 160, 1, {{TAMIS_F16, 3}, {TAMIS_Q5_1, 3}}},
    {LINEAR_GATE, 0, 64, 18, {{TAMIS_Q4_0, 17}, {TAMIS_F32, 17}}},
};

static void small_steps_of_mixed_formats(void **state) {
    for (size_t i = 0; i < COUNT_OF(mixed_cases); i++)
        for (struct linear_case test = mixed_cases[i]; test.features <= ALL_FEATURES; test.features++)
            check_linear(*state, ONLY_MATVEC, &test);
}

// Few and tiny, but they reach each way of finishing on tensor cores, split and not.
static void small_steps_of_several_tokens(void **state) {
    static const struct linear_case cases[] = {
        {LINEAR_STORE, NORM | BIAS, 1024, 5, {{TAMIS_Q4_K, 19}, {TAMIS_Q4_K, 3}, {TAMIS_Q6_K, 5}}},
        {LINEAR_ADD, PADDED, 576, 3, {{TAMIS_Q5_0, 17}}},
        {LINEAR_GATE, NORM, 1024, 9, {{TAMIS_Q4_0, 9}, {TAMIS_Q4_0, 9}}},
    };
    for (size_t i = 0; i < COUNT_OF(cases); i++)
        check_linear(*state, FUSED_ROUTES | SPLIT_FUSED_ROUTES | 1 << ROUTE_BLAS, &cases[i]);
}

static void activations_scales_and_factors(void **state) {
    static const struct linear_case cases[] = {
        {LINEAR_GATE, GELU | NORM, 512, 0, {{TAMIS_Q4_K, 35}, {TAMIS_Q4_K, 35}}},
        {LINEAR_GATE, CLAMPED | BIAS, 576, 0, {{TAMIS_Q5_0, 69}, {TAMIS_F16, 69}}},
        {LINEAR_GATE, GELU | SCALED | BIAS, 256, 0, {{TAMIS_Q4_0, 17}, {TAMIS_Q4_0, 17}}},
        {LINEAR_STORE, SCALED | NORM | BIAS, 512, 0, {{TAMIS_Q4_K, 19}, {TAMIS_F32, 3}, {TAMIS_Q6_K, 17}}},
        {LINEAR_ADD, SCALED | BIAS | PADDED, 1024, 0, {{TAMIS_Q8_0, 133}}},
    };
    for (size_t i = 0; i < COUNT_OF(cases); i++)
        for (struct linear_case test = cases[i]; test.tokens < 100;) {
            test.tokens = 11 * test.tokens + 1;
            check_linear(*state, ALL_ROUTES, &test);
        }
}

static void many_tokens_of_every_format(void **state) {
    static const int64_t counts[] = {2, 8, 13, 31, 47, 70, 131, 260};
    size_t turn = 0;
    FOR_EACH_TYPE(type) {
        const int64_t columns = 1024 + type->block_weights;
        const tamis_type one = type->type;
        struct linear_case cases[] = {
            {LINEAR_STORE, NORM | BIAS, columns, 0, {{one, 35}, {one, 3}, {one, 16}}},
            {LINEAR_ADD, BIAS | PADDED, columns, 0, {{one, 133}}},
            {LINEAR_GATE, NORM | BIAS | PADDED, columns, 0, {{one, 69}, {one, 69}}},
        };
        for (size_t i = 0; i < COUNT_OF(cases); i++) {
            cases[i].tokens = counts[turn++ % COUNT_OF(counts)];
            check_linear(*state, ALL_ROUTES, &cases[i]);
        }
    }
}

static void many_tokens_of_mixed_formats(void **state) {
    static const int64_t counts[] = {3, 16, 33, 100, 210};
    size_t turn = 0;
    for (size_t i = 0; i < COUNT_OF(mixed_cases); i++)
        for (struct linear_case test = mixed_cases[i]; test.features <= ALL_FEATURES; test.features++) {
            test.tokens = counts[turn++ % COUNT_OF(counts)];
            check_linear(*state, ALL_ROUTES, &test);
        }
}

static void any_scratch_works(void **state) {
    static const size_t limits[] = {1, 5000, 40000, 200000, 1 << 20, 5 << 20, 33 << 20, 0};
    for (size_t i = 0; i < COUNT_OF(mixed_cases); i++)
        for (int64_t tokens = 20; tokens <= 300; tokens += 280) {
            struct linear_case test = mixed_cases[i];
            test.features = ALL_FEATURES;
            test.tokens = tokens;
            check_linear_limits(*state, ONLY_PLANNED, limits, &test);
        }
}

static const struct linear_case model_cases[] = {
    {LINEAR_STORE, NORM, 4096, 1, {{TAMIS_Q4_K, 4096}, {TAMIS_Q4_K, 1024}, {TAMIS_Q6_K, 1024}}},
    {LINEAR_STORE, NORM | BIAS, 576, 19, {{TAMIS_Q5_0, 576}, {TAMIS_Q5_0, 192}, {TAMIS_Q8_0, 192}}},
    {LINEAR_GATE, NORM, 2048, 1, {{TAMIS_Q4_K, 8192}, {TAMIS_Q4_K, 8192}}},
    {LINEAR_GATE, NORM | BIAS | PADDED, 1024, 2, {{TAMIS_Q5_K, 2501}, {TAMIS_Q8_0, 2501}}},
    {LINEAR_GATE, NORM, 64, 5, {{TAMIS_F32, 172}, {TAMIS_F32, 172}}},
    {LINEAR_ADD, 0, 14336, 1, {{TAMIS_Q6_K, 1031}}},
    {LINEAR_STORE, NORM, 4096, 1, {{TAMIS_Q2_K, 4096}, {TAMIS_Q2_K, 1024}, {TAMIS_Q4_K, 1024}}},
    {LINEAR_GATE, NORM, 2048, 1, {{TAMIS_IQ4_XS, 4100}, {TAMIS_IQ4_XS, 4100}}},
    {LINEAR_ADD, 0, 14336, 1, {{TAMIS_Q3_K, 1031}}},
    {LINEAR_ADD, 0, 172, 5, {{TAMIS_F16, 64}}},
    {LINEAR_ADD, BIAS, 1 << 18, 1, {{TAMIS_Q4_0, 3}, {TAMIS_F16, 2}}},
    {LINEAR_GATE, NORM | BIAS, 16384, 1, {{TAMIS_Q4_K, 2}, {TAMIS_Q8_0, 2}}},
    {LINEAR_STORE, NORM, 4096, 24, {{TAMIS_Q4_K, 4096}, {TAMIS_Q4_K, 1024}, {TAMIS_Q6_K, 1024}}},
    {LINEAR_GATE, NORM, 512, 230, {{TAMIS_Q4_K, 2100}, {TAMIS_Q4_K, 2100}}},
    {LINEAR_ADD, 0, 14336, 7, {{TAMIS_Q6_K, 1031}}},
};

// A GPU cuts such rows into panels, which it cannot do under a norm or a gate.
static void a_norm_over_very_long_rows(void **state) {
    tamis_context *context = *state;
    const struct linear_case wide = {
        LINEAR_GATE, NORM | BIAS, 1 << 18, 1, {{TAMIS_Q4_K, 2}, {TAMIS_Q4_K, 2}}};
    if (ON_GPU(context)) {
        struct linear_fixture fixture = linear_fixture_create(context, &wide);
        assert_int_equal(linear_gpu(context, NULL, &fixture.step, NULL, (struct linear_scratch){0}),
                         TAMIS_UNSUPPORTED);
        assert_contains(tamis_context_error(context), "262144 wide");
        linear_fixture_destroy(&fixture);
    } else {
        check_linear(context, ONLY_MATVEC, &wide);
    }
}

static void steps_the_size_of_real_models(void **state) {
    for (size_t i = 0; i < COUNT_OF(model_cases); i++)
        check_linear(*state, model_cases[i].tokens > 1 ? UNSPLIT_ROUTES : ONLY_PLANNED, &model_cases[i]);
}

static void the_same_bits_on_any_threads(void **state) {
    tamis_context *other = backend_context(5, 0);
    for (size_t i = 1; i < 4; i++) {
        struct linear_fixture first = linear_fixture_create(*state, &model_cases[i]);
        struct linear_fixture second = linear_fixture_create(other, &model_cases[i]);
        linear_fixture_run(&routes[ROUTE_PLANNED], &first);
        linear_fixture_run(&routes[ROUTE_PLANNED], &second);
        assert_mirrors_equal(&first.output, &second.output);
        linear_fixture_destroy(&first);
        linear_fixture_destroy(&second);
    }
    tamis_context_destroy(other);
}

int main(int argc, char **argv) {
    const struct CMUnitTest tests[] = {
        RECORDED_TEST(small_steps_of_every_format),   RECORDED_TEST(small_steps_of_mixed_formats),
        RECORDED_TEST(small_steps_of_several_tokens), RECORDED_TEST(many_tokens_of_every_format),
        RECORDED_TEST(many_tokens_of_mixed_formats),  RECORDED_TEST(any_scratch_works),
        RECORDED_TEST(steps_the_size_of_real_models), RECORDED_TEST(a_norm_over_very_long_rows),
        RECORDED_TEST(the_same_bits_on_any_threads),  RECORDED_TEST(activations_scales_and_factors),
    };
    return RUN_ON_BACKENDS(argc, argv, tests);
}
