// What only the CPU's sort has: its thresholds, its ways of sharing work among threads, and parts that nest.
#include <stdlib.h>
#include <string.h>

#include "cpu/host.h"
#include "ops/sort/words_cpu.h"
#include "support/orderings.h"

// A processor with AVX-512 checks AVX2's kernels too.
static void check_sample(tamis_context *context, int threads, const struct sample *sample, uint64_t *state) {
    context->cpu.threads = threads;
    struct inputs inputs = inputs_create(context, sample, LAYOUT_PADDED);
    const enum instruction_set best = context->cpu.instructions;
    for (enum instruction_set set = USES_VNNI(&context->cpu) ? INSTRUCTIONS_AVX2 : best; set <= best; set++) {
        context->cpu.instructions = set;
        for (enum operation operation = CALL_SORT; operation <= CALL_PAIRS; operation++)
            check_call(&inputs, random_request(operation, 0, state));
    }
    inputs_destroy(&inputs);
}

static const struct sample *whole_rows(tamis_type type, int64_t rows, int64_t columns, enum data_kind kind) {
    return sample_of((struct recipe){type, rows, columns, kind, (rows + columns + kind) % 2, 0});
}

// This crosses the limits of ranking and of each network, and gives a partition every remainder.
static void every_short_length(tamis_context *context) {
    uint64_t state = 1;
    for (int64_t columns = 1; columns <= 650; columns++)
        check_sample(context, 1, whole_rows(columns % 2 ? TAMIS_F32 : TAMIS_I32, 2, columns, DATA_NORMAL),
                     &state);
}

// The same for the networks of 64-bit words.
static void every_short_length_of_long_keys(tamis_context *context) {
    static const enum data_kind kinds[] = {DATA_RANDOM_BITS, DATA_EXTREMES, DATA_NAN_LADEN};
    uint64_t state = 8;
    for (int64_t columns = 1; columns <= 330; columns++)
        check_sample(context, 1,
                     whole_rows(columns % 2 ? TAMIS_F64 : TAMIS_I64, 2, columns, kinds[columns % 3]), &state);
    for (enum data_kind kind = 0; kind < DATA_GIVEN; kind++)
        check_sample(context, 1 + kind % 2, whole_rows(kind % 3 ? TAMIS_F64 : TAMIS_U64, 1, 33001, kind),
                     &state);
}

// The same for the networks of 16-bit words, which take up to 1,024.
static void lengths_of_short_keys(tamis_context *context) {
    uint64_t state = 11;
    for (int64_t columns = 1; columns <= 2400; columns += 1 + columns / 70)
        check_sample(context, 1,
                     whole_rows(columns % 2 ? TAMIS_F16 : TAMIS_I16, 2, columns,
                                columns % 3 ? DATA_RANDOM_BITS : DATA_EXTREMES),
                     &state);
}

// Packed rows are mapped to words together: whole, or numbered if they have values, a -0 or a NaN. Some keys
// here differ only in bits that a numbered word has no room for.
static void packed_short_rows(tamis_context *context) {
    static const int64_t lengths[] = {1,  2,  3,  4,   5,   8,   9,   16,  17,   32,
                                      33, 64, 65, 100, 256, 257, 512, 513, 1024, 1025};
    static const tamis_type types[] = {TAMIS_U8, TAMIS_I16, TAMIS_BF16, TAMIS_I32, TAMIS_F32, TAMIS_F64};
    const enum instruction_set best = context->cpu.instructions;
    uint64_t state = 12;
    for (size_t i = 0; i < COUNT_OF(lengths) * COUNT_OF(types); i++) {
        const int64_t columns = lengths[i / COUNT_OF(types)];
        const struct recipe recipe = {
            types[i % COUNT_OF(types)], 5000 / columns, columns, DATA_NORMAL, i % 5 < 2, 0};
        const int bytes = type_bytes(recipe.type);
        const size_t size = (size_t)(recipe.rows * columns * bytes);
        void *keys = memcpy(zeroed(size, 1), sample_of(recipe)->keys, size);
        set_bits_at(keys, bytes, 1100, (uint64_t)1 << (8 * bytes - 1));
        set_bits_at(keys, bytes, 1200, UINT64_MAX);
        for (int64_t at = 3000; at < 3100; at++)
            set_bits_at(keys, bytes, at, bits_at(keys, bytes, 2999) ^ (uint64_t)random_below(4, &state));
        struct inputs inputs = inputs_create(context, sample_from(recipe, keys, NULL), LAYOUT_EXACT);
        for (enum instruction_set set = USES_VNNI(&context->cpu) ? INSTRUCTIONS_AVX2 : best; set <= best;
             set++) {
            context->cpu.instructions = set;
            for (enum operation operation = CALL_SORT; operation <= CALL_PAIRS; operation++)
                check_call(&inputs, random_request(operation, 0, &state));
        }
        inputs_destroy(&inputs);
        free(keys);
    }
}

// On both sides of the most that vectors tally and that the table holds. One of them first comes near the
// end, and in every other row two are the zeros, which must keep their order.
static void few_distinct_keys(tamis_context *context) {
    enum { COLUMNS = 7001 };
    static const int counts[] = {2, 4, 5, 12, 13, 60, 128, 129};
    static const tamis_type types[] = {TAMIS_F16, TAMIS_I32, TAMIS_F64};
    uint64_t state = 13, values[129], keys[COLUMNS];
    for (size_t i = 0; i < 2 * COUNT_OF(counts) * COUNT_OF(types); i++) {
        const struct recipe recipe = {
            .type = types[i % 3], .rows = 1, .columns = COLUMNS, .descending = i % 5 < 2};
        const int bytes = type_bytes(recipe.type), count = counts[i / 6];
        const uint64_t sign = (uint64_t)1 << (8 * bytes - 1);
        for (int value = 0; value < count; value++)
            values[value] = (random_bits(&state) & ~(sign / 2) & ~(uint64_t)255) | (uint64_t)value;
        if (i % 2)
            values[0] = 0, values[1] = sign;
        for (int column = 0; column < COLUMNS; column++)
            set_bits_at(keys, bytes, column,
                        values[random_below(column < 100 ? smaller(count - 1, 50) : count - 1, &state)]);
        set_bits_at(keys, bytes, COLUMNS - 9, values[count - 1]);
        check_sample(context, 1, sample_from(recipe, keys, NULL), &state);
    }
}

// Counters lie on the stack, four or one for a value, or in the spare copy.
static void keys_of_few_values_are_counted(tamis_context *context) {
    static const int64_t shapes[][2] = {{40, 3}, {5000, 100}, {5000, 2400}, {17000, 4097}, {270001, 65536}};
    static const tamis_type types[] = {TAMIS_I16, TAMIS_F16, TAMIS_F32, TAMIS_I64};
    uint64_t state = 9;
    for (size_t i = 0; i < COUNT_OF(shapes) * COUNT_OF(types); i++) {
        const int64_t columns = shapes[i / 4][0], values = shapes[i / 4][1];
        const tamis_type type = types[i % 4];
        const int bytes = type_bytes(type);
        void *keys = zeroed((size_t)columns, (size_t)bytes);
        for (int64_t column = 0; column < columns; column++) {
            const int64_t value = random_below(values, &state) - values / 2;
            const bool is_float = type == TAMIS_F16 || type == TAMIS_F32;
            set_bits_at(keys, bytes, column,
                        is_float && value < 0 ? (uint64_t)1 << (8 * bytes - 1) | (uint64_t)-value
                                              : (uint64_t)value);
        }
        const struct recipe recipe = {.type = type, .rows = 1, .columns = columns, .descending = i % 3};
        check_sample(context, 1 + i % 2, sample_from(recipe, keys, NULL), &state);
        free(keys);
    }
}

// One pair out of order is found wherever it is.
static void rows_that_are_nearly_in_order(tamis_context *context) {
    enum { COLUMNS = 600 };
    static const int places[] = {1, 7, 8, 9, 263, 264, 265, COLUMNS - 1};
    uint64_t state = 10;
    for (size_t i = 0; i < COUNT_OF(places); i++) {
        int32_t keys[COLUMNS];
        for (int column = 0; column < COLUMNS; column++)
            keys[column] = 1000 * (column == places[i] ? column - 2 : column);
        check_sample(
            context, 1,
            sample_from((struct recipe){.type = TAMIS_I32, .rows = 1, .columns = COLUMNS}, keys, NULL),
            &state);
    }
}

// With ties, which keep their order, among them the two zeros and two NaNs. One row has a pair in order.
static void rows_in_the_opposite_order(tamis_context *context) {
    static const int64_t lengths[] = {1100, 4096, 4097, 9000};
    static const tamis_type types[] = {TAMIS_U8, TAMIS_F16, TAMIS_F32, TAMIS_I64};
    uint64_t state = 14, keys[9000];
    for (size_t i = 0; i < 3 * COUNT_OF(lengths) * COUNT_OF(types); i++) {
        const struct recipe recipe = {types[i % 4], 1, lengths[i / 12], DATA_NAN_LADEN, i / 4 % 2, 0};
        const struct sample *source = sample_of(recipe);
        const int bytes = type_bytes(recipe.type);
        for (int64_t column = 0; column < recipe.columns; column++)
            set_bits_at(keys, bytes, column,
                        bits_at(source->keys, bytes, source->order[recipe.columns - 1 - column]));
        if (i / 4 % 3 == 2)
            set_bits_at(keys, bytes, recipe.columns - 1, bits_at(keys, bytes, 0));
        check_sample(context, 1, sample_from(recipe, keys, NULL), &state);
    }
}

// Packed rows that are in order are not sorted, so long as all of their chunk are.
static void packed_rows_that_are_nearly_in_order(tamis_context *context) {
    enum { ROWS = 300, COLUMNS = 12 };
    int16_t keys[ROWS][COLUMNS];
    for (int i = 0; i < ROWS * COLUMNS; i++)
        keys[i / COLUMNS][i % COLUMNS] = (int16_t)(i % COLUMNS / 2 * 100 - i / COLUMNS);
    keys[84][COLUMNS - 1] = keys[86][1] = -999;
    const struct recipe recipe = {.type = TAMIS_I16, .rows = ROWS, .columns = COLUMNS};
    struct inputs inputs = inputs_create(context, sample_from(recipe, keys, NULL), LAYOUT_EXACT);
    uint64_t state = 15;
    for (enum operation operation = CALL_SORT; operation <= CALL_PAIRS; operation++)
        check_call(&inputs, random_request(operation, 0, &state));
    inputs_destroy(&inputs);
}

// Where pivots come from a sample, where a leaf ends, and where a second thread joins.
static void long_thresholds(tamis_context *context) {
    static const int64_t lengths[] = {2047, 2048, 4096, 4097, 32767, 32768};
    uint64_t state = 2;
    for (size_t i = 0; i < COUNT_OF(lengths); i++)
        check_sample(context, 2, whole_rows(TAMIS_F32, 1, lengths[i], DATA_NORMAL), &state);
}

// A quicksort that has used up its estimated pivots goes on by halving the range.
static void pivots_by_halving(tamis_context *context) {
    enum { COLUMNS = 9001 };
    if (!USES_AVX2(&context->cpu)) {
        skip();
        return;
    }
    uint32_t words[COLUMNS];
    for (enum data_kind kind = 0; kind < DATA_GIVEN; kind++)
        for (int estimates = 0; estimates <= 2; estimates++) {
            const struct sample *sample = sample_of((struct recipe){TAMIS_U32, 1, COLUMNS, kind, false, 0});
            memcpy(words, sample->keys, sizeof words);
            quicksort_avx2(words, COLUMNS, reference_cpu(), 1 + estimates % 2, estimates);
            for (int i = 0; i < COLUMNS; i++)
                assert_int_equal(words[i], bits_at(sample->keys, 4, sample->order[i]));
        }
}

// Up to six threads share a quicksort, and seven split the keys first.
static void threads_on_one_row(tamis_context *context) {
    static const int threads[] = {1, 2, 6, 7};
    uint64_t state = 4;
    for (enum data_kind kind = 0; kind < DATA_GIVEN; kind++) {
        for (size_t i = 0; i < COUNT_OF(threads); i++)
            check_sample(context, threads[i], whole_rows(TAMIS_F32, 1, 7 * 16384 + 3, kind), &state);
        check_sample(context, 3, whole_rows(key_types[kind % KEY_TYPES], 1, 50001, kind), &state);
    }
}

// Keys alone are set aside from the input, from the output, and with seven threads from the spare copy.
static void zeros_and_nans_keep_their_bits(tamis_context *context) {
    for (int i = 0; i < 8; i++) {
        context->cpu.threads = i & 1 ? 7 : 1;
        const struct recipe recipe = {TAMIS_F32, 1, 7 * 16384 + 3, DATA_NAN_LADEN, i & 2, 0};
        struct inputs inputs = inputs_create(context, sample_of(recipe), LAYOUT_PADDED);
        check_call(&inputs, (struct request){.operation = CALL_SORT, .keys_in_place = i & 4});
        inputs_destroy(&inputs);
    }
}

// Threads take whole rows once there are as many as would share one.
static void threads_on_several_rows(tamis_context *context) {
    uint64_t state = 5;
    for (int threads = 3; threads <= 5; threads++)
        for (int length_bytes = 0; length_bytes <= 4; length_bytes += 4)
            check_sample(context, threads,
                         sample_of((struct recipe){TAMIS_F32, 4, 82000, DATA_NORMAL, false, length_bytes}),
                         &state);
    check_sample(context, 3, sample_of((struct recipe){TAMIS_I16, 20001, 3, DATA_FEW_VALUED, true, 8}),
                 &state);
}

static void check_keys(tamis_context *context, int threads, const uint64_t *keys, int64_t columns,
                       uint64_t *state) {
    const struct recipe recipe = {.type = TAMIS_U64, .rows = 1, .columns = columns, .kind = DATA_GIVEN};
    check_sample(context, threads, sample_from(recipe, keys, NULL), state);
}

// Most keys of any range are in its first bin, so splits nest in splits, and leaves in leaves.
static void keys_of_every_magnitude(tamis_context *context) {
    enum { COLUMNS = 100000 };
    uint64_t state = 6;
    uint64_t *keys = zeroed(COLUMNS, sizeof *keys);
    for (int i = 0; i < COLUMNS; i++) {
        const int64_t shift = random_below(64, &state);
        keys[i] = random_bits(&state) >> shift;
    }
    check_keys(context, 1, keys, 4096, &state);
    check_keys(context, 1, keys, COLUMNS, &state);
    check_keys(context, 3, keys, COLUMNS, &state);
    free(keys);
}

// Up to 256 values get a bucket each. Values that are alternately rare and common fill the most buckets.
static void most_buckets(tamis_context *context) {
    enum { COMMON = 1100, COLUMNS = 128 * (COMMON + 1) };
    uint64_t state = 7;
    uint64_t *keys = zeroed(COLUMNS, sizeof *keys);
    for (int values = 256; values <= 257; values++) {
        for (int i = 0; i < 5000; i++)
            keys[i] = (uint64_t)(i * 101 % values);
        check_keys(context, 1, keys, 5000, &state);
    }
    for (int i = 0; i < COLUMNS; i++)
        keys[i] = (uint64_t)i % 127 * 4 + (i < 127 ? 0 : 2);
    keys[COLUMNS - 1] = 1000;
    check_keys(context, 2, keys, COLUMNS, &state);
    free(keys);
}

static void check_workspace(tamis_context *context, struct recipe recipe) {
    for (enum operation operation = CALL_SORT; operation <= CALL_PAIRS; operation++) {
        const struct request request = {
            .operation = operation, .payload = TAMIS_I64, .without_keys = operation == CALL_ARGSORT};
        const struct arguments arguments = arguments_for(context, &recipe, &request);
        size_t bytes;
        assert_ok(context, arguments_query(&arguments, &bytes));
        const int64_t copy = recipe.rows * recipe.columns *
                             ((operation == CALL_ARGSORT ? 2 : 1) * type_bytes(recipe.type) +
                              (operation == CALL_SORT ? 0 : 8));
        assert_in_range(bytes, 0, copy + copy / 10 + (1 << 20));
    }
}

static void workspace_at_most_threads(tamis_context *context) {
    context->cpu.threads = 1024;
    for (int64_t rows = 1; rows <= 1 << 20; rows *= 4)
        for (int64_t columns = 1; rows * columns <= (int64_t)1 << 36; columns = 2 * columns + 1) {
            check_workspace(context, (struct recipe){.type = TAMIS_U8, .rows = rows, .columns = columns});
            check_workspace(context, (struct recipe){.type = TAMIS_F64, .rows = rows, .columns = columns});
        }
}

#define CASES(X)                                                                                             \
    NO_VARIANT(X, every_short_length)                                                                        \
    NO_VARIANT(X, every_short_length_of_long_keys)                                                           \
    NO_VARIANT(X, lengths_of_short_keys)                                                                     \
    NO_VARIANT(X, few_distinct_keys)                                                                         \
    NO_VARIANT(X, packed_short_rows)                                                                         \
    NO_VARIANT(X, keys_of_few_values_are_counted)                                                            \
    NO_VARIANT(X, rows_that_are_nearly_in_order)                                                             \
    NO_VARIANT(X, rows_in_the_opposite_order)                                                                \
    NO_VARIANT(X, packed_rows_that_are_nearly_in_order)                                                      \
    NO_VARIANT(X, long_thresholds)                                                                           \
    NO_VARIANT(X, pivots_by_halving)                                                                         \
    NO_VARIANT(X, threads_on_one_row)                                                                        \
    NO_VARIANT(X, zeros_and_nans_keep_their_bits)                                                            \
    NO_VARIANT(X, threads_on_several_rows)                                                                   \
    NO_VARIANT(X, keys_of_every_magnitude)                                                                   \
    NO_VARIANT(X, most_buckets)                                                                              \
    NO_VARIANT(X, workspace_at_most_threads)

CASES(DEFINE_CASE)

int main(int argc, char **argv) {
    if (argc > 1 && strcmp(argv[1], "cuda") == 0)
        return EXIT_SKIPPED;
    const struct CMUnitTest tests[] = {CASES(LIST_CASE)};
    return RUN_ON_BACKENDS(argc, argv, tests);
}
