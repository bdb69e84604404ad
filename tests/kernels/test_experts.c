// Mixtures of experts and their products: right against f64, and the same bits for a token among any others.
#include <math.h>
#include <string.h>

#include "ops/experts/experts_cpu.h"
#include "support/mixtures.h"
#include "support/weights.h"

static const int64_t token_counts[] = {1, 2, 3, 8, 9, 40, 1};

// The CPU has one order.
#define FOR_EACH_ORDER(order, context)                                                                       \
    for (int(order) = PROMPT_ORDER; (order) <= (context_on_gpu(context) ? DECODING_ORDER : PROMPT_ORDER);    \
         (order) *= 2)

static void check_and_destroy(struct mixture *mixture, bool small_launches) {
    const bool small = small_launches && context_on_gpu(mixture->first.input.context);
    check_mixture(mixture, USUAL_ROUTES | (small ? SMALL_ROUTES : 0));
    if (mixture->features & (PROMPT_ORDER | DECODING_ORDER)) {
        check_any_company(mixture, USUAL_ROUTES);
        if (small)
            check_any_company(mixture, SMALL_ROUTES);
    }
    mixture_destroy(mixture);
}

static void check_step(tamis_context *context, struct mixture_case test, bool small_launches) {
    const int features = test.features;
    FOR_EACH_ORDER(order, context) {
        test.features = features | order;
        struct mixture mixture = mixture_create(context, &test);
        check_and_destroy(&mixture, small_launches);
    }
}

static void check_products(tamis_context *context, struct product_case test, bool small_launches) {
    const int features = test.step.features;
    for (int order = context_on_gpu(context) ? 0 : DECODING_ORDER; order <= DECODING_ORDER;
         order += PROMPT_ORDER) {
        test.step.features = features | order;
        struct mixture mixture = product_create(context, &test);
        check_and_destroy(&mixture, small_launches);
    }
}

static void small_products(void **state) {
    static const struct product_case cases[] = {
        {4, 2, {LINEAR_STORE, 0, 256, 3, {{TAMIS_Q4_K, 19}}}},
        {3,
         2,
         {LINEAR_GATE, NORM | BIAS | EACH_CHOICE | STRAY_IDS, 96, 40, {{TAMIS_Q5_0, 9}, {TAMIS_F16, 9}}}},
    };
    for (size_t i = 0; i < COUNT_OF(cases); i++)
        check_products(*state, cases[i], i > 0);
}

static void small_steps(void **state) {
    check_step(*state, (struct mixture_case){NORM, 4, 2, 256, 96, 3, TAMIS_Q4_K, TAMIS_Q4_K, TAMIS_Q8_0},
               false);
    check_step(*state, (struct mixture_case){BIAS, 3, 2, 64, 19, 40, TAMIS_Q4_0, TAMIS_F16, TAMIS_F16}, true);
}

static void products_of_every_format(void **state) {
    size_t turn = 0;
    FOR_EACH_TYPE(type) {
        const int features[] = {0, EACH_CHOICE | PADDED, STRAY_IDS | BIAS | SCALED};
        const struct linear_case step = {LINEAR_STORE,
                                         features[turn % COUNT_OF(features)],
                                         512 + type->block_weights,
                                         turn % 2 ? 40 : 9,
                                         {{type->type, 37}}};
        check_products(*state, (struct product_case){5, 3, step}, false);
        turn++;
    }
}

static void products_of_odd_shapes(void **state) {
    static const struct product_case cases[] = {
        {2, 1, {LINEAR_STORE, CROWDED, 768, 300, {{TAMIS_Q6_K, 133}}}},
        {7, 4, {LINEAR_STORE, CROWDED | EACH_CHOICE, 96, 40, {{TAMIS_Q4_0, 17}}}},
        {512, 32, {LINEAR_STORE, STRAY_IDS | PADDED, 64, 9, {{TAMIS_Q8_0, 5}}}},
        {MAX_EXPERTS, MAX_CHOSEN_EXPERTS, {LINEAR_STORE, 0, 32, 1, {{TAMIS_Q4_0, 1}}}},
        {1, 3, {LINEAR_STORE, STRAY_IDS, 173, 1, {{TAMIS_F16, 64}}}},
        {8, 2, {LINEAR_STORE, NORM | BIAS, 256, 9, {{TAMIS_Q4_K, 19}, {TAMIS_F32, 3}, {TAMIS_Q6_K, 33}}}},
        {8,
         4,
         {LINEAR_GATE, NORM | BIAS | FUSED | SCALED | GELU, 1408, 8, {{TAMIS_Q5_0, 70}, {TAMIS_Q5_0, 70}}}},
        {16, 2, {LINEAR_STORE, STRAY_IDS, 32, 9000, {{TAMIS_Q4_0, 3}}}}, // in several chunks
        {16, 3, {LINEAR_STORE, EACH_CHOICE | PADDED, 32, 5000, {{TAMIS_BF16, 3}}}},
    };
    for (size_t i = 0; i < COUNT_OF(cases); i++)
        check_products(*state, cases[i], cases[i].step.tokens <= 40);
}

static void steps_of_every_format(void **state) {
    size_t turn = 0;
    FOR_EACH_TYPE(type) {
        const tamis_type one = type->type;
        const int64_t hidden = type->block_weights > 32 ? 256 : 96, tokens = turn++ % 2 ? 12 : 9;
        check_step(*state, (struct mixture_case){NORM, 6, 2, 256, hidden, tokens, one, one, one}, false);
    }
}

// Floats, which the CPU does not round.
static void every_rule_and_feature(void **state) {
    static const int features[] = {
        0,
        UNNORMALIZED | STORES,
        CHOICE_BIAS | NORM | IN_PLACE,
        CHOICE_BIAS | UNNORMALIZED | GELU | SCALED,
        SIGMOID | FUSED | BIAS | PADDED,
        SIGMOID | UNNORMALIZED | CLAMPED | BIAS | NORM,
        SIGMOID | CHOICE_BIAS | NORM | STORES | IN_PLACE | PADDED,
        SIGMOID | CHOICE_BIAS | UNNORMALIZED | NORM | BIAS | SCALED | FUSED,
    };
    for (size_t i = 0; i < COUNT_OF(features); i++) {
        const int64_t width = i % 2 ? 64 : 75, hidden = i % 3 ? 96 : 21;
        check_step(*state,
                   (struct mixture_case){features[i], 12, 3, width, hidden, 11, TAMIS_F16, TAMIS_F16,
                                         i % 2 ? TAMIS_F32 : TAMIS_BF16},
                   true);
    }
}

static void any_number_of_experts_and_tokens(void **state) {
    static const struct {
        int experts, chosen, features;
    } routers[] = {{2, 1, 0},  {2, 2, 0},    {5, 1, CROWDED}, {33, 8, CROWDED},
                   {60, 6, 0}, {128, 32, 0}, {512, 10, 0}};
    for (size_t i = 0; i < COUNT_OF(routers); i++)
        for (size_t j = 0; j < 2; j++)
            check_step(*state,
                       (struct mixture_case){NORM | IN_PLACE | routers[i].features, routers[i].experts,
                                             routers[i].chosen, 64, 32, j ? 310 : token_counts[i], TAMIS_Q4_0,
                                             TAMIS_Q8_0, TAMIS_F16},
                       false);
}

// They have fewer experts than those models.
static void steps_the_size_of_real_models(void **state) {
    static const struct mixture_case cases[] = {
        {NORM | SCALED | IN_PLACE, 32, 8, 1024, 512, 40, TAMIS_Q4_K, TAMIS_Q4_K, TAMIS_Q6_K},
        {NORM | IN_PLACE, 16, 8, 2048, 768, 9, TAMIS_Q4_K, TAMIS_Q5_K, TAMIS_Q4_K},
        {NORM | SIGMOID | CHOICE_BIAS, 8, 2, 1024, 1408, 140, TAMIS_Q4_K, TAMIS_Q4_K, TAMIS_Q5_0},
        {NORM | BIAS | CLAMPED, 5, 4, 2880, 2880, 3, TAMIS_IQ4_NL, TAMIS_IQ4_NL, TAMIS_IQ4_NL},
        {GELU | FUSED | STORES | SCALED, 9, 8, 2816, 704, 9, TAMIS_Q4_K, TAMIS_Q4_K, TAMIS_Q8_0},
    };
    for (size_t i = 0; i < COUNT_OF(cases); i++)
        check_step(*state, cases[i], false);
}

enum { MANY = 512, FEW = 8, BEST = 400 };
enum { ALL_NANS, ALL_TIES, SOME_TIES, ONE_BEST, SOME_NANS, ODD_ROWS };

static void write_odd_logits(const struct mirror *logits, bool with_some_nans) {
    for (int id = 0; id < MANY; id++) {
        ((float *)mirror_row(logits, ALL_NANS))[id] = NAN;
        ((float *)mirror_row(logits, ALL_TIES))[id] = id % 2 ? 0.F : -0.F;
        ((float *)mirror_row(logits, SOME_TIES))[id] = id % 50 == 49 ? 1 : -1;
        if (id == BEST)
            ((float *)mirror_row(logits, ONE_BEST))[id] = 20;
        if (with_some_nans && id % 3)
            ((float *)mirror_row(logits, SOME_NANS))[id] = id % 2 ? NAN : -NAN;
    }
    mirror_upload(logits);
}

static void odd_logits_give_the_right_outputs(void **state) {
    FOR_EACH_ORDER(order, (tamis_context *)*state) {
        for (int64_t tokens = ODD_ROWS; tokens < 100; tokens *= 8)
            for (int rule = 0; rule <= SIGMOID; rule += SIGMOID) {
                const struct mixture_case test = {order | rule, MANY,      FEW,       32,       16,
                                                  tokens,       TAMIS_F16, TAMIS_F16, TAMIS_F16};
                struct mixture mixture = mixture_create(*state, &test);
                write_odd_logits(&mixture.logits, rule);
                check_and_destroy(&mixture, false);
            }
    }
}

static void odd_logits_give_distinct_ids(void **state) {
    struct mirror logits = mirror_create(*state, TAMIS_F32, ODD_ROWS, MANY, LAYOUT_EXACT);
    fill_input(&logits, DATA_NORMAL, &(uint64_t){1});
    write_odd_logits(&logits, true);
    struct routing routing = {mirror_row(&logits, 0), NULL, MANY, FEW, ROUTER_SOFTMAX, true, 1};
    int32_t ids[ODD_ROWS][FEW];
    float weights[FEW];
    for (int token = 0; token < ODD_ROWS; token++)
        route_token(&routing, token, ids[token], weights);
    for (int i = 0; i < FEW; i++) {
        assert_int_equal(ids[ALL_NANS][i], i);
        assert_int_equal(ids[ALL_TIES][i], i);
        assert_int_equal(ids[SOME_TIES][i], 50 * i + 49);
        assert_int_equal(ids[SOME_NANS][i] % 3, 0);
    }
    routing.chosen = 1;
    route_token(&routing, ONE_BEST, ids[0], weights);
    assert_true(ids[0][0] == BEST && weights[0] == 1);
    mirror_destroy(&logits);
}

static void check_nan_token(const struct route *route, const struct mixture *mixture) {
    const struct mirror *output = mixture_output(mixture), *input = &mixture->first.input;
    float before[2][256], *value = (float *)mirror_row(input, 1) + 100;
    const float saved = *value;
    mixture_run(route, mixture, 0, mixture->tokens);
    for (int64_t i = 0; i < 2; i++)
        memcpy(before[i], mirror_row(output, 2 * i), sizeof before[i]);
    *value = NAN;
    mirror_upload(input);
    mixture_run(route, mixture, 0, mixture->tokens);
    *value = saved;
    mirror_upload(input);
    const float *after[] = {mirror_row(output, 0), mirror_row(output, 2)}, *spoilt = mirror_row(output, 1);
    for (size_t i = 0; i < COUNT_OF(before[0]); i++)
        if (after[0][i] != before[0][i] || after[1][i] != before[1][i] || isfinite(spoilt[i]))
            return record_failure("%s: with a NaN in token 1, output %zu is %g, %g and %g in the first three",
                                  describe_mixture(route, mixture, mixture->tokens), i, after[0][i],
                                  spoilt[i], after[1][i]);
}

static void a_nan_stays_in_its_token(void **state) {
    tamis_context *context = *state;
    FOR_EACH_ORDER(order, context) {
        for (int64_t tokens = 3; tokens < 100; tokens *= 13) {
            const struct mixture_case test = {order | CROWDED, 4,          2,          256,       96,
                                              tokens,          TAMIS_Q4_K, TAMIS_Q4_K, TAMIS_Q4_0};
            struct mixture mixture = mixture_create(context, &test);
            FOR_EACH_ROUTE(route, context, USUAL_ROUTES) {
                check_nan_token(route, &mixture);
            }
            mixture_destroy(&mixture);
        }
    }
}

static void the_same_bits_on_any_threads(void **state) {
    if (context_on_gpu(*state))
        skip();
    for (int64_t tokens = 1; tokens < 100; tokens += 89) {
        const struct mixture_case test = {NORM, 16, 8, 256, 96, tokens, TAMIS_Q4_K, TAMIS_F16, TAMIS_Q4_0};
        tamis_context *contexts[] = {backend_context(1, 0), backend_context(5, 0)};
        struct mixture mixtures[2];
        for (int i = 0; i < 2; i++) {
            mixtures[i] = mixture_create(contexts[i], &test);
            mixture_run(&routes[ROUTE_PLANNED], &mixtures[i], 0, tokens);
        }
        assert_mirrors_equal(mixture_output(&mixtures[0]), mixture_output(&mixtures[1]));
        for (int i = 0; i < 2; i++) {
            mixture_destroy(&mixtures[i]);
            tamis_context_destroy(contexts[i]);
        }
    }
}

int main(int argc, char **argv) {
    const struct CMUnitTest tests[] = {
        RECORDED_TEST(small_products),
        RECORDED_TEST(small_steps),
        RECORDED_TEST(products_of_every_format),
        RECORDED_TEST(products_of_odd_shapes),
        RECORDED_TEST(steps_of_every_format),
        RECORDED_TEST(every_rule_and_feature),
        RECORDED_TEST(any_number_of_experts_and_tokens),
        RECORDED_TEST(steps_the_size_of_real_models),
        RECORDED_TEST(odd_logits_give_the_right_outputs),
        RECORDED_TEST(odd_logits_give_distinct_ids),
        RECORDED_TEST(a_nan_stays_in_its_token),
        RECORDED_TEST(the_same_bits_on_any_threads),
    };
    return RUN_ON_BACKENDS(argc, argv, tests);
}
