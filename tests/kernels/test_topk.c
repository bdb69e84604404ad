// Top-k against the reference: every type, kind of data and option, and each side of every threshold.
#include <math.h>
#include <stdlib.h>

#include "ops/topk/sieve.h"
#include "support/orderings.h"
#include "support/sweeps.h"

// The longest row that the forced variant is worth testing on. Past it, another one takes the job.
static int64_t longest_row(const tamis_context *context) {
    return context->forced.select == SELECT_BLOCK ? 32769 : INT64_MAX;
}

// A row that gives the forced variant several blocks or levels, with a partial last one.
static int64_t typical_row(const tamis_context *context, uint64_t *state) {
    static const int64_t lengths[] = {101, 1501, 20011};
    const int64_t any = lengths[random_below(COUNT_OF(lengths), state)];
    return context->forced.select == SELECT_ANY     ? any
           : context->forced.select == SELECT_BLOCK ? smaller(any, 1501)
                                                    : 20011;
}

// Each k, with random options.
static void check_counts(tamis_context *context, struct recipe recipe, const int64_t *counts, size_t count,
                         uint64_t *state) {
    struct inputs inputs = random_inputs(context, recipe, state);
    for (size_t i = 0; i < count; i++)
        check_call(&inputs, random_request(CALL_TOPK, counts[i], state));
    inputs_destroy(&inputs);
}

static void small_selections(tamis_context *context) {
    static const enum data_kind kinds[] = {DATA_FEW_VALUED, DATA_NAN_LADEN, DATA_NORMAL, DATA_NARROW};
    uint64_t state = 1;
    for (int i = 0; i < 4; i++) {
        struct recipe recipe = random_recipe(1 << i, i == 1 ? 4 : 2, typical_row(context, &state), &state);
        recipe.kind = kinds[i];
        recipe.length_bytes = i == 1 ? 4 : 0;
        const int64_t counts[] = {1, 64, 65, recipe.columns / 3};
        check_counts(context, recipe, counts, COUNT_OF(counts), &state);
    }
}

static void check_few_and_any(tamis_context *context, struct recipe recipe, uint64_t *state) {
    const int64_t counts[] = {random_size(64, state), 1 + random_below(recipe.columns, state)};
    check_counts(context, recipe, counts, COUNT_OF(counts), state);
}

static void types_and_data(tamis_context *context) {
    sweep_types_and_data((struct sweep){context, check_few_and_any, 2}, typical_row);
}

static void options(tamis_context *context) {
    uint64_t state = 3;
    for (int i = 0; i < 4; i++) {
        struct recipe recipe = {
            i & 1 ? TAMIS_F64 : TAMIS_F16, 4, typical_row(context, &state), DATA_NORMAL, i % 3, i / 2 * 4};
        struct inputs inputs =
            inputs_create(context, sample_of(recipe), i % 3 ? LAYOUT_PADDED : LAYOUT_EXACT);
        for (int bits = 0; bits < 32; bits++)
            check_call(&inputs, (struct request){.operation = CALL_TOPK,
                                                 .payload = index_types[bits & 3],
                                                 .k = 50,
                                                 .without_keys = bits & 4,
                                                 .unsorted = bits & 8,
                                                 .input_indices = bits & 16});
        inputs_destroy(&inputs);
    }
}

// Some rows are shorter than each k.
static void check_ragged(tamis_context *context, struct recipe recipe, uint64_t *state) {
    const int64_t counts[] = {1, 20, 300, recipe.columns / 2, recipe.columns + 1};
    check_counts(context, recipe, counts, COUNT_OF(counts), state);
}

static void ragged_rows(tamis_context *context) {
    static const int64_t widths[] = {0, 1, 100, 700, 5000, 40000};
    sweep_ragged_rows((struct sweep){context, check_ragged, 4}, widths, COUNT_OF(widths),
                      longest_row(context));
}

static void row_thresholds(tamis_context *context) {
    static const int64_t thresholds[] = {0, 2, 32, 128, 1024, 4096, 16384, 32768};
    for (size_t i = 0; i < COUNT_OF(thresholds); i++)
        for (int64_t columns = thresholds[i]; columns <= thresholds[i] + 1; columns++)
            for (int key_bytes = 1; key_bytes <= 8; key_bytes *= 2) {
                uint64_t state = (uint64_t)(columns * 16 + key_bytes);
                const struct recipe recipe = random_recipe(key_bytes,
                                                           columns <= 129    ? 11
                                                           : columns <= 4097 ? 4
                                                                             : 1,
                                                           columns, &state);
                const int64_t counts[] = {1, 7, columns / 2, larger(columns - 1, 0), columns, columns + 3};
                check_counts(context, recipe, counts, COUNT_OF(counts), &state);
            }
}

// As in routing, where bf16 logits often tie.
static void small_k_of_short_rows(tamis_context *context) {
    static const int64_t lengths[] = {3, 16, 17, 32, 60, 128, 160, 256, 384, 512, 513};
    static const int64_t counts[] = {1, 4, 8, 16, 17};
    uint64_t state = 10;
    for (size_t i = 0; i < COUNT_OF(lengths); i++) {
        struct recipe recipe = random_recipe(1 << i % 3, 37, lengths[i], &state);
        recipe.kind = i % 2 ? DATA_FEW_VALUED : DATA_NORMAL;
        check_counts(context, recipe, counts, COUNT_OF(counts), &state);
    }
}

// With more rows, fewer lanes share each.
static void many_short_rows(tamis_context *context) {
    static const int64_t lengths[] = {7, 16, 32, 60, 128}, counts[] = {2, 8};
    uint64_t state = 12;
    for (size_t i = 0; i < COUNT_OF(lengths); i++)
        check_counts(context, random_recipe(4 >> i % 3, 700001 / lengths[i], lengths[i], &state), counts,
                     COUNT_OF(counts), &state);
}

static void k_thresholds(tamis_context *context) {
    static const int64_t counts[] = {2, 32, 33, 1024, 1025, 2048, 2049, 4096, 4097};
    static const int64_t lengths[] = {9001, 50257, 262147};
    uint64_t state = 5;
    for (size_t i = 0; i < COUNT_OF(lengths) && lengths[i] <= longest_row(context); i++)
        for (int key_bytes = 1; key_bytes <= 8; key_bytes *= 2)
            check_counts(context, random_recipe(key_bytes, i < 2 ? 2 : 1, lengths[i], &state), counts,
                         COUNT_OF(counts), &state);
}

// Pyramids of two and three levels, with groups of every size and a partial last one.
static void long_rows(tamis_context *context) {
    static const int64_t counts[] = {1, 8, 50, 256, 1024, 2048, 4096, 10000, 150001};
    static const struct recipe recipes[] = {
        {TAMIS_F32, 1, (1 << 22) + 5, DATA_NORMAL, true, 0},
        {TAMIS_BF16, 1, 1 << 21, DATA_NORMAL, true, 0},
        {TAMIS_U8, 1, (1 << 21) - 1, DATA_RANDOM_BITS, false, 0},
        {TAMIS_I64, 1, (1 << 20) + 257, DATA_SORTED, true, 0},
        {TAMIS_F32, 3, (1 << 20) + 1, DATA_NARROW, false, 8},
        {TAMIS_F16, 1, 2500009, DATA_FEW_VALUED, true, 0},
    };
    uint64_t state = 6;
    for (size_t i = 0; i < COUNT_OF(recipes); i++)
        check_counts(context, recipes[i], counts, COUNT_OF(counts), &state);
}

// Whether candidates fit a radix select's buffers, and in which pass, depends on the data.
static void long_rows_of_every_kind(tamis_context *context) {
    static const int64_t counts[] = {50, 700, 5000, 100000};
    uint64_t state = 7;
    for (enum data_kind kind = 0; kind < DATA_GIVEN; kind++)
        for (int wide = 0; wide < 2; wide++) {
            const struct recipe recipe = {
                wide ? TAMIS_F64 : TAMIS_F32, 1, 200003, kind, (kind + wide) % 2, 0};
            check_counts(context, recipe, counts, COUNT_OF(counts), &state);
        }
}

// Every block's part takes several steps. This destroys the context.
static void check_long_teams(tamis_context *context) {
    static const int64_t counts[] = {5000, 100000};
    static const struct recipe recipes[] = {{TAMIS_F32, 4, (1 << 21) + 5, DATA_NORMAL, true, 0},
                                            {TAMIS_I64, 1, (1 << 20) + 257, DATA_SORTED, true, 0},
                                            {TAMIS_F16, 1, 2500009, DATA_FEW_VALUED, true, 0}};
    uint64_t state = 13;
    for (size_t i = 0; i < COUNT_OF(recipes); i++)
        check_counts(context, recipes[i], counts, COUNT_OF(counts), &state);
    tamis_context_destroy(context);
}

static void teams_on_the_routes_of_an_older_card(tamis_context *context) {
    if (!context_on_gpu(context))
        skip();
    assert_int_equal(setenv("TAMIS_CUDA_ROUTES", "sm_86", true), 0);
    tamis_context *older = backend_context(0, 0);
    assert_int_equal(unsetenv("TAMIS_CUDA_ROUTES"), 0);
    check_long_teams(older);
}

// As on a stream that is confined to a quarter of the card.
static void teams_planned_for_more_than_there_is(tamis_context *context) {
    if (!context_on_gpu(context))
        skip();
    tamis_context *confined = backend_context(0, 0);
    confined->gpu.multiprocessors *= 4;
    check_long_teams(confined);
}

static void random_shapes(tamis_context *context) {
    for (int i = 0; i < 60; i++) {
        uint64_t state = 100 + (uint64_t)i;
        const int64_t columns = random_size(smaller(longest_row(context), 200000), &state);
        const int64_t rows =
            random_size(smaller(200000 / columns, context->forced.small_launches ? 20 : 1000), &state);
        const int64_t counts[] = {random_size(columns, &state), random_size(2 * columns, &state)};
        check_counts(context, random_recipe(1 << i % 4, rows, columns, &state), counts, COUNT_OF(counts),
                     &state);
    }
}

// The chosen entries are sorted in place, and where k is beyond the row, only the first of them.
static void sorting_the_chosen(tamis_context *context) {
    static const int64_t lengths[] = {200, 3000, 26000};
    uint64_t state = 8;
    for (size_t i = 0; i < COUNT_OF(lengths); i++)
        for (int ragged = 0; ragged < 2; ragged++) {
            struct recipe recipe = random_recipe(ragged ? 8 : 4, 4, lengths[i], &state);
            recipe.length_bytes = 4 * ragged;
            struct inputs inputs = random_inputs(context, recipe, &state);
            for (int beyond = 0; beyond < 2; beyond++) {
                struct request request =
                    random_request(CALL_TOPK, beyond ? lengths[i] + 5 : lengths[i] / 2, &state);
                request.unsorted = false;
                check_call(&inputs, request);
            }
            inputs_destroy(&inputs);
        }
}

static void check_largest(tamis_context *context, int64_t columns, const float *keys, const int64_t *length,
                          int64_t k, const int32_t *order) {
    const struct recipe recipe = {.type = TAMIS_F32, .rows = 1, .columns = columns, .descending = true};
    check_known(context, sample_from(recipe, keys, length), (struct request){.operation = CALL_TOPK, .k = k},
                order);
}

// Inputs on which other libraries failed.
static void known_answers(tamis_context *context) {
    check_largest(context, 5, (float[]){0.5F, -INFINITY, -INFINITY, -INFINITY, -INFINITY}, NULL, 3,
                  (int32_t[]){0, 1, 2});
    check_largest(context, 1, (float[]){7}, NULL, 2, (int32_t[]){0, -1});
    check_largest(context, 3, (float[]){7, 8, 9}, &(int64_t){1}, 2, (int32_t[]){0, -1});
    check_largest(context, 6, (float[]){3, 2, 3, 2, 1, 1}, NULL, 3, (int32_t[]){0, 2, 1});
    check_largest(context, 5, (float[]){-0.0F, INFINITY, 0.0F, -NAN, NAN}, NULL, 4, (int32_t[]){3, 4, 1, 0});
}

// Padding ties with keys at the type's end, and comes after them, but must not be taken.
static void small_last_ties(tamis_context *context) {
    static const enum data_kind kinds[] = {DATA_CONSTANT, DATA_FEW_VALUED, DATA_EXTREMES, DATA_OUTLIERS};
    const struct recipe known = {.type = TAMIS_F32, .rows = 1, .columns = 6, .descending = true};
    check_known(context, sample_from(known, (float[]){2, 3, 2, 2, 3, 1}, NULL),
                (struct request){.operation = CALL_TOPK, .k = 4, .last_ties = true}, (int32_t[]){1, 4, 2, 3});
    uint64_t state = 9;
    for (int i = 0; i < 8; i++) {
        struct recipe recipe = random_recipe(1 << i / 2, 3, typical_row(context, &state), &state);
        recipe.kind = kinds[(i + i / 4) % 4];
        struct inputs inputs = random_inputs(context, recipe, &state);
        const int64_t counts[] = {1, 33, recipe.columns / 3, recipe.columns - 1};
        for (size_t j = 0; j < COUNT_OF(counts); j++) {
            struct request request = random_request(CALL_TOPK, counts[j], &state);
            request.last_ties = true;
            check_call(&inputs, request);
        }
        inputs_destroy(&inputs);
    }
}

// On a GPU this test of a key's own bits picks a row's candidates, so one that it wrongly drops is lost.
static void the_sieve_passes_every_key_up_to_its_bound(void **state) {
    (void)state;
    uint64_t random = 11;
    for (int i = 0; i < 2 * KEY_TYPES; i++) {
        const struct key_order order = key_order_of(key_types[i / 2], i % 2);
        const uint64_t all = 2 * order.sign - 1,
                       edges[] = {0, order.sign, order.infinity, order.sign + order.infinity,
                                  order.sign - order.infinity};
        uint64_t bits[128];
        for (size_t at = 0; at < COUNT_OF(bits); at++)
            bits[at] = (at < 5 * COUNT_OF(edges) ? edges[at / 5] + at % 5 - 2 : random_bits(&random)) & all;
        for (size_t at = 0; at < 2 * COUNT_OF(bits); at++) {
            const uint64_t bound = bits[at / 2] ^ (at % 2 ? all : 0);
            const struct sieve sieve = sieve_up_to(&order, bound);
            for (const uint64_t *key = bits; key < bits + COUNT_OF(bits); key++) {
                const bool passes = *key - sieve.first <= sieve.span || *key > sieve.above;
                const bool is_number = !order.infinity || (*key & (order.sign - 1)) < order.infinity;
                const bool within = map_key64(&order, order.infinity != 0, *key) <= bound;
                if (within || is_number)
                    assert_int_equal(passes, within);
            }
        }
    }
}

static void assert_padded(tamis_context *context, tamis_type type, const void *keys, bool largest,
                          const void *values) {
    const struct recipe recipe = {.type = type, .rows = 1, .columns = 4, .descending = largest};
    struct inputs inputs = inputs_create(context, sample_from(recipe, keys, &(int64_t){2}), LAYOUT_PADDED);
    struct call call =
        call_create(&inputs, (struct request){.operation = CALL_TOPK, .k = 4, .payload = TAMIS_I32});
    assert_ok(context, arguments_run(&call.arguments));
    assert_true(call_is_right(&call));
    assert_memory_equal(mirror_row(&call.keys_out, 0), values, (size_t)tamis_row_bytes(type, 4));
    call_destroy(&call);
    inputs_destroy(&inputs);
}

static void padding_loses_a_later_merge(tamis_context *context) {
    const float floats[] = {3, 1, 0, 9};
    assert_padded(context, TAMIS_F32, floats, false, (float[]){1, 3, INFINITY, INFINITY});
    assert_padded(context, TAMIS_F32, floats, true, (float[]){3, 1, -INFINITY, -INFINITY});
    const int16_t integers[] = {3, 1, 0, 9};
    assert_padded(context, TAMIS_I16, integers, false, (int16_t[]){1, 3, INT16_MAX, INT16_MAX});
    assert_padded(context, TAMIS_I16, integers, true, (int16_t[]){3, 1, INT16_MIN, INT16_MIN});
    assert_padded(context, TAMIS_U16, integers, false, (uint16_t[]){1, 3, UINT16_MAX, UINT16_MAX});
    assert_padded(context, TAMIS_U16, integers, true, (uint16_t[]){3, 1, 0, 0});
}

#define CASES(X)                                                                                             \
    SELECT_VARIANTS(X, small_selections)                                                                     \
    SELECT_VARIANTS(X, small_last_ties)                                                                      \
    SELECT_VARIANTS(X, known_answers)                                                                        \
    SELECT_VARIANTS(X, padding_loses_a_later_merge)                                                          \
    SELECT_VARIANTS(X, types_and_data)                                                                       \
    SELECT_VARIANTS(X, options)                                                                              \
    SELECT_VARIANTS(X, ragged_rows)                                                                          \
    SELECT_VARIANTS(X, row_thresholds)                                                                       \
    SELECT_VARIANTS(X, k_thresholds)                                                                         \
    SELECT_VARIANTS(X, random_shapes)                                                                        \
    NO_VARIANT(X, small_k_of_short_rows)                                                                     \
    NO_VARIANT(X, many_short_rows)                                                                           \
    NO_VARIANT(X, long_rows)                                                                                 \
    LONG_SELECT_VARIANTS(X, long_rows)                                                                       \
    NO_VARIANT(X, long_rows_of_every_kind)                                                                   \
    LONG_SELECT_VARIANTS(X, long_rows_of_every_kind)                                                         \
    NO_VARIANT(X, teams_on_the_routes_of_an_older_card)                                                      \
    NO_VARIANT(X, teams_planned_for_more_than_there_is)                                                      \
    SORT_VARIANTS(X, sorting_the_chosen)

CASES(DEFINE_CASE)

int main(int argc, char **argv) {
    const struct CMUnitTest tests[] = {cmocka_unit_test(the_sieve_passes_every_key_up_to_its_bound),
                                       CASES(LIST_CASE)};
    return RUN_ON_BACKENDS(argc, argv, tests);
}
