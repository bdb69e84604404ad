// The three sorts against the reference: every type, kind of data and option, and each side of every
// threshold.
#include <math.h>
#include <stdlib.h>

#include "support/orderings.h"
#include "support/sweeps.h"

// The longest row that the forced variant is worth testing on. Past it, another one takes the job.
static int64_t longest_row(const tamis_context *context) {
    return context->forced.sort == SORT_NETWORK ? 257
           : context->forced.sort == SORT_BLOCK ? 16385
                                                : INT64_MAX;
}

// A row of a few tiles of the forced variant, with a partial last one.
static int64_t typical_row(const tamis_context *context, uint64_t *state) {
    static const int64_t forced[] = {
        [SORT_NETWORK] = 101, [SORT_BLOCK] = 1501, [SORT_MERGE] = 4501, [SORT_RADIX] = 9001};
    static const int64_t planned[] = {13, 101, 1501, 4501, 9001};
    const int64_t any = planned[random_below(COUNT_OF(planned), state)];
    return context->forced.sort == SORT_ANY ? any : forced[context->forced.sort];
}

// Each of the three sorts, with random options.
static void check_sorts(tamis_context *context, struct recipe recipe, uint64_t *state) {
    struct inputs inputs = random_inputs(context, recipe, state);
    for (enum operation operation = CALL_SORT; operation <= CALL_PAIRS; operation++)
        check_call(&inputs, random_request(operation, 0, state));
    inputs_destroy(&inputs);
}

// The seed is the shape, so that every variant sees the same sample.
static void check_shape(tamis_context *context, int key_bytes, int64_t rows, int64_t columns) {
    uint64_t state = (uint64_t)((rows << 32) + columns * 16 + key_bytes);
    check_sorts(context, random_recipe(key_bytes, rows, columns, &state), &state);
}

static void small_sorts(tamis_context *context) {
    uint64_t state = 1;
    for (int key_bytes = 1; key_bytes <= 8; key_bytes *= 2) {
        const bool long_row =
            context->forced.sort == SORT_RADIX && context->forced.small_launches && key_bytes == 4;
        struct recipe recipe =
            random_recipe(key_bytes, 4, long_row ? 25001 : typical_row(context, &state), &state);
        recipe.kind = key_bytes == 2 ? DATA_NAN_LADEN : DATA_RANDOM_BITS;
        recipe.length_bytes = key_bytes == 2 ? 4 : 0;
        check_sorts(context, recipe, &state);
    }
    // The widths of values that the draws above miss.
    struct inputs inputs =
        random_inputs(context, random_recipe(8, 1, typical_row(context, &state), &state), &state);
    check_call(&inputs, (struct request){.operation = CALL_PAIRS, .payload = TAMIS_I64});
    check_call(&inputs, (struct request){.operation = CALL_PAIRS, .payload = TAMIS_F16});
    inputs_destroy(&inputs);
    inputs = random_inputs(context, random_recipe(4, 1, typical_row(context, &state), &state), &state);
    check_call(&inputs, (struct request){.operation = CALL_PAIRS, .payload = TAMIS_U16});
    check_call(&inputs, (struct request){.operation = CALL_PAIRS, .payload = TAMIS_U32});
    inputs_destroy(&inputs);
}

static void check_one_sort(tamis_context *context, struct recipe recipe, uint64_t *state) {
    struct inputs inputs = random_inputs(context, recipe, state);
    check_call(&inputs, random_request((enum operation)random_below(CALL_TOPK, state), 0, state));
    inputs_destroy(&inputs);
}

static void types_and_data(tamis_context *context) {
    sweep_types_and_data((struct sweep){context, check_one_sort, 2}, typical_row);
}

static void check_every_option(const struct inputs *inputs) {
    for (int in_place = 0; in_place < 2; in_place++) {
        check_call(inputs, (struct request){.operation = CALL_SORT, .keys_in_place = in_place});
        for (int i = 0; i < 6; i++)
            check_call(inputs, (struct request){.operation = CALL_PAIRS,
                                                .payload = i < 2   ? TAMIS_F64
                                                           : i < 4 ? TAMIS_F32
                                                                   : TAMIS_I16,
                                                .keys_in_place = in_place,
                                                .values_in_place = i & 1});
    }
    for (size_t i = 0; i < COUNT_OF(index_types); i++) {
        check_call(inputs, (struct request){
                               .operation = CALL_ARGSORT, .payload = index_types[i], .without_keys = true});
        check_call(inputs, (struct request){
                               .operation = CALL_ARGSORT, .payload = index_types[i], .keys_in_place = i & 1});
    }
}

static void options(tamis_context *context) {
    static const tamis_type types[] = {TAMIS_I8, TAMIS_BF16, TAMIS_F32, TAMIS_U64};
    uint64_t state = 3;
    for (size_t i = 0; i < COUNT_OF(types); i++)
        for (int ragged = 0; ragged < 2; ragged++) {
            const struct recipe recipe = {types[i],         4,     typical_row(context, &state),
                                          DATA_RANDOM_BITS, i & 1, ragged ? 4 << i / 2 : 0};
            struct inputs inputs =
                inputs_create(context, sample_of(recipe), (i + ragged) % 2 ? LAYOUT_PADDED : LAYOUT_EXACT);
            check_every_option(&inputs);
            inputs_destroy(&inputs);
        }
}

static void ragged_rows(tamis_context *context) {
    static const int64_t widths[] = {1, 7, 100, 700, 5000, 26000};
    sweep_ragged_rows((struct sweep){context, check_sorts, 4}, widths, COUNT_OF(widths),
                      longest_row(context));
}

static void row_thresholds(tamis_context *context) {
    static const int64_t thresholds[] = {1,    8,    16,   32,   64,   128,  256,   512,   1024,
                                         1536, 2048, 3072, 4096, 6144, 8192, 16384, 18432, 32768};
    for (size_t i = 0; i < COUNT_OF(thresholds) && thresholds[i] < longest_row(context); i++)
        for (int64_t columns = thresholds[i]; columns <= thresholds[i] + 1; columns++)
            for (int key_bytes = 1; key_bytes <= 8; key_bytes *= 2)
                check_shape(context, key_bytes, columns <= 257 ? 37 : columns <= 4097 ? 4 : 1, columns);
}

static void long_rows(tamis_context *context) {
    // Three radix tiles of each size and one key more, vocabularies, and the merge's limit.
    static const struct {
        int key_bytes;
        int64_t rows, columns;
    } shapes[] = {{8, 2, 9216},   {8, 2, 9217},   {8, 1, 12289}, {4, 2, 18432},  {4, 2, 18433},
                  {4, 1, 24576},  {2, 1, 24577},  {1, 4, 50257}, {8, 1, 100003}, {2, 2, 65537},
                  {4, 1, 151552}, {4, 1, 196608}, {4, 1, 196609}};
    for (size_t i = 0; i < COUNT_OF(shapes); i++)
        check_shape(context, shapes[i].key_bytes, shapes[i].rows, shapes[i].columns);
}

// A radix sort then drops each digit that it has sorted by. The longer row has more tiles than a card holds.
static void argsorts_without_keys(tamis_context *context) {
    static const struct recipe recipes[] = {{TAMIS_F32, 1, 3000017, DATA_NAN_LADEN, true, 0},
                                            {TAMIS_I32, 5, 70001, DATA_RANDOM_BITS, false, 4},
                                            {TAMIS_BF16, 3, 200003, DATA_NORMAL, false, 0},
                                            {TAMIS_I8, 1, 300007, DATA_SORTED, true, 0}};
    for (size_t i = 0; i < COUNT_OF(recipes); i++) {
        struct inputs inputs = inputs_create(context, sample_of(recipes[i]), LAYOUT_PADDED);
        for (int wide = 0; wide < 2; wide++)
            check_call(&inputs, (struct request){.operation = CALL_ARGSORT,
                                                 .payload = wide ? TAMIS_I64 : TAMIS_I32,
                                                 .without_keys = true});
        inputs_destroy(&inputs);
    }
}

// Around the totals at which the planner turns from latency to throughput, to copies of the counts, and to
// larger radix tiles.
static void many_keys(tamis_context *context) {
    static const struct {
        int key_bytes;
        int64_t rows, columns;
    } shapes[] = {{4, 1, 540671},        {4, 1, 811009}, {8, 1, 524289}, {2, 96, 2049},  {4, 95, 2049},
                  {1, 1, 9216 * 90 + 1}, {4, 64, 8192},  {8, 65, 8192},  {8, 64, 8193},  {4, 33, 16384},
                  {4, 32, 16385},        {1, 513, 1025}, {4, 2049, 256}, {4, 2049, 257}, {2, 3, 400001}};
    for (size_t i = 0; i < COUNT_OF(shapes); i++)
        check_shape(context, shapes[i].key_bytes, shapes[i].rows, shapes[i].columns);
}

static void random_shapes(tamis_context *context) {
    uint64_t state = 5;
    for (int i = 0; i < 40; i++) {
        const int64_t columns = random_size(smaller(longest_row(context), 100000), &state);
        const int64_t rows =
            random_size(smaller(100000 / columns, context->forced.small_launches ? 20 : 1000), &state);
        check_shape(context, 1 << i % 4, rows, columns);
    }
}

static void check_argsort(tamis_context *context, tamis_type type, int64_t columns, const void *keys,
                          const int32_t *order) {
    const struct sample *sample =
        sample_from((struct recipe){.type = type, .rows = 1, .columns = columns}, keys, NULL);
    check_known(context, sample, (struct request){.operation = CALL_ARGSORT}, order);
}

// Inputs on which other libraries failed.
static void known_answers(tamis_context *context) {
    enum { LONG_ROW = 8193 };
    float *zeros = zeroed(LONG_ROW, sizeof *zeros);
    int32_t *columns = zeroed(LONG_ROW, sizeof *columns);
    for (int32_t i = 0; i < LONG_ROW; i++)
        columns[i] = i;
    check_argsort(context, TAMIS_F32, LONG_ROW, zeros, columns);
    free(zeros);
    free(columns);

    const int32_t countdown[] = {9, 8, 7, 6, 5, 4, 3, 2, 1, 0};
    check_argsort(context, TAMIS_U32, 10, countdown, countdown);
    check_argsort(context, TAMIS_U32, 5, (uint32_t[]){UINT32_MAX, 0, UINT32_MAX, 1, 0},
                  (int32_t[]){1, 4, 3, 0, 2});
    check_argsort(context, TAMIS_I64, 5, (int64_t[]){INT64_MAX, INT64_MAX - 1, INT64_MIN, 0, -1},
                  (int32_t[]){2, 4, 3, 1, 0});
    check_argsort(context, TAMIS_F32, 2, (float[]){-NAN, 1}, (int32_t[]){1, 0});
    check_argsort(context, TAMIS_F32, 2, (float[]){0.0F, -0.0F}, (int32_t[]){0, 1});
    check_argsort(context, TAMIS_F32, 2, (float[]){-0.0F, 0.0F}, (int32_t[]){0, 1});
    check_argsort(context, TAMIS_F64, 5, (double[]){NAN, -NAN, INFINITY, 0x1p-1074, -INFINITY},
                  (int32_t[]){4, 3, 2, 0, 1});
    // The first is a NaN as an F16, and a large negative number as a BF16.
    const uint16_t halves[] = {0xfc01, 0x7c00, 0x0001, 0x8001, 0xfc00};
    check_argsort(context, TAMIS_F16, 5, halves, (int32_t[]){4, 3, 2, 1, 0});
    check_argsort(context, TAMIS_BF16, 5, halves, (int32_t[]){0, 4, 3, 2, 1});
}

#define CASES(X)                                                                                             \
    SORT_VARIANTS(X, small_sorts)                                                                            \
    SORT_VARIANTS(X, known_answers)                                                                          \
    SORT_VARIANTS(X, types_and_data)                                                                         \
    SORT_VARIANTS(X, options)                                                                                \
    SORT_VARIANTS(X, ragged_rows)                                                                            \
    SORT_VARIANTS(X, row_thresholds)                                                                         \
    SORT_VARIANTS(X, random_shapes)                                                                          \
    NO_VARIANT(X, long_rows)                                                                                 \
    LONG_SORT_VARIANTS(X, long_rows)                                                                         \
    NO_VARIANT(X, argsorts_without_keys)                                                                     \
    NO_VARIANT(X, many_keys)

CASES(DEFINE_CASE)

int main(int argc, char **argv) {
    const struct CMUnitTest tests[] = {CASES(LIST_CASE)};
    return RUN_ON_BACKENDS(argc, argv, tests);
}
