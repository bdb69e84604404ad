// Sorts and top-k whose counts, offsets or grids do not fit where small ones do.
#include <inttypes.h>
#include <stdlib.h>

#include "support/huge.h"
#include "support/orderings.h"

static const int64_t LONG_ROW = ((int64_t)1 << 31) + 1;

// In the long row, each byte is its column modulo this.
enum { BYTE_PERIOD = 251 };

static uint8_t *periodic_bytes(tamis_context *context) {
    uint8_t pattern[BYTE_PERIOD];
    for (int i = 0; i < BYTE_PERIOD; i++)
        pattern[i] = (uint8_t)i;
    return device_repeated(context, pattern, BYTE_PERIOD, LONG_ROW);
}

static int64_t bytes_of(const tamis_array *array) {
    return array->rows * tamis_row_bytes(array->type, array->columns);
}

static void *garbage(tamis_context *context, int64_t bytes) {
    return device_repeated(context, &(uint64_t){0xa5c3ff0180e17b4d}, sizeof(uint64_t), bytes);
}

// Arguments for one row, with memory for all but the keys. It skips the test unless they would fit too.
static struct arguments prepare(tamis_context *context, struct recipe recipe, struct request request) {
    struct arguments arguments = arguments_for(context, &recipe, &request);
    assert_ok(context, arguments_query(&arguments, &arguments.exec.workspace_bytes));
    const int64_t workspace_bytes = (int64_t)arguments.exec.workspace_bytes;
    require_memory(context, bytes_of(&arguments.keys) + bytes_of(&arguments.keys_out) +
                                bytes_of(&arguments.payload_out) + workspace_bytes);
    arguments.exec.workspace = garbage(context, workspace_bytes);
    arguments.keys_out.data = garbage(context, bytes_of(&arguments.keys_out));
    arguments.payload_out.data = garbage(context, bytes_of(&arguments.payload_out));
    return arguments;
}

// Checks windows spread evenly from the output's start to its end. A short output is checked whole.
static bool follows(tamis_context *context, const tamis_array *output, uint64_t (*formula)(int64_t place)) {
    enum { WINDOWS = 256, WINDOW = 5000 };
    const int bytes = type_bytes(output->type);
    const int64_t width = smaller(WINDOW, output->columns);
    uint64_t window[WINDOW];
    for (int i = 0; i < WINDOWS; i++) {
        const int64_t start = (output->columns - width) * i / (WINDOWS - 1);
        assert_ok(context, tamis_copy(context, window, (uint8_t *)output->data + start * bytes,
                                      (size_t)(width * bytes)));
        for (int64_t at = 0; at < width; at++)
            if (bits_at(window, bytes, at) != formula(start + at)) {
                print_error("%s output of %" PRId64 " columns, column %" PRId64 ": got %" PRIu64
                            ", wanted %" PRIu64 "\n",
                            tamis_type_name(output->type), output->columns, start + at,
                            bits_at(window, bytes, at), formula(start + at));
                return false;
            }
    }
    return true;
}

// Frees the arrays even if the answer is wrong, so that later cases have room.
static void run_and_check(struct arguments arguments, uint64_t (*formula)(int64_t place)) {
    tamis_context *context = arguments.context;
    assert_ok(context, arguments_run(&arguments));
    const bool right = follows(
        context, arguments.operation == CALL_SORT ? &arguments.keys_out : &arguments.payload_out, formula);
    tamis_free(context, arguments.keys.data);
    tamis_free(context, arguments.keys_out.data);
    tamis_free(context, arguments.payload_out.data);
    tamis_free(context, arguments.exec.workspace);
    assert_true(right);
}

// The last byte is the largest. Next come a few that are planted all along the row, and then the period's.
enum { PLANTED = 100, PLANTED_STEP = 21474811 };

static uint64_t column_of_largest(int64_t place) {
    if (place == 0)
        return (uint64_t)LONG_ROW - 1;
    return (uint64_t)(place <= PLANTED ? place * PLANTED_STEP : (place - PLANTED) * BYTE_PERIOD - 1);
}

static void check_largest_bytes(tamis_context *context, int64_t k, tamis_type index_type) {
    struct arguments arguments = prepare(
        context, (struct recipe){.type = TAMIS_U8, .rows = 1, .columns = LONG_ROW, .descending = true},
        (struct request){.operation = CALL_TOPK, .payload = index_type, .without_keys = true, .k = k});
    uint8_t *keys = arguments.keys.data = periodic_bytes(context);
    for (int64_t place = 0; place <= PLANTED; place++)
        assert_ok(context,
                  tamis_copy(context, keys + column_of_largest(place), &(uint8_t){place ? 254 : 255}, 1));
    run_and_check(arguments, column_of_largest);
}

static void largest_of_two_billion(tamis_context *context) {
    check_largest_bytes(context, 1, TAMIS_U32);
}

static void thousands_of_two_billion(tamis_context *context) {
    check_largest_bytes(context, 5000, TAMIS_I64);
}

static void require_gpu(const tamis_context *context) {
    if (!context_on_gpu(context)) {
        print_message("skipped: it takes too long on a CPU\n");
        skip();
    }
}

// Equal bytes come in runs, of which the first few have one more than the rest.
static uint64_t column_of_sorted_byte(int64_t place) {
    const int64_t run = LONG_ROW / BYTE_PERIOD, longer_runs = LONG_ROW % BYTE_PERIOD;
    if (place < longer_runs * (run + 1))
        return (uint64_t)(place / (run + 1) + place % (run + 1) * BYTE_PERIOD);
    return (uint64_t)((place - longer_runs) / run + (place - longer_runs) % run * BYTE_PERIOD);
}

static void argsort_of_two_billion(tamis_context *context) {
    static const tamis_type types[] = {TAMIS_U32, TAMIS_I64};
    require_gpu(context);
    for (size_t i = 0; i < COUNT_OF(types); i++) {
        struct arguments arguments =
            prepare(context, (struct recipe){.type = TAMIS_U8, .rows = 1, .columns = LONG_ROW},
                    (struct request){.operation = CALL_ARGSORT, .payload = types[i], .without_keys = true});
        arguments.keys.data = periodic_bytes(context);
        run_and_check(arguments, column_of_sorted_byte);
    }
}

// A prime number of distinct words, repeated to just over 2^29.
enum { WORD_PERIOD = 1000003, WORD_REPEATS = 537 };

// It rises with the rank, and fills all 32 bits.
static uint32_t word_of_rank(int64_t rank) {
    return (uint32_t)(rank * 4294 + rank % 4093);
}

static uint64_t sorted_word(int64_t place) {
    return word_of_rank(place / WORD_REPEATS);
}

static void sort_of_half_a_billion(tamis_context *context) {
    require_gpu(context);
    const struct recipe recipe = {
        .type = TAMIS_U32, .rows = 1, .columns = (int64_t)WORD_PERIOD * WORD_REPEATS};
    struct arguments arguments = prepare(context, recipe, (struct request){.operation = CALL_SORT});
    uint32_t *pattern = zeroed(WORD_PERIOD, sizeof *pattern);
    for (int64_t i = 0; i < WORD_PERIOD; i++)
        pattern[i] = word_of_rank(i * 618033 % WORD_PERIOD);
    arguments.keys.data =
        device_repeated(context, pattern, WORD_PERIOD * sizeof *pattern, bytes_of(&arguments.keys));
    free(pattern);
    run_and_check(arguments, sorted_word);
}

static void check_every_operation(tamis_context *context, const struct sample *sample, int64_t k,
                                  uint64_t *state) {
    struct inputs inputs = inputs_create(context, sample, LAYOUT_PADDED);
    for (enum operation operation = CALL_SORT; operation <= CALL_TOPK; operation++)
        check_call(&inputs, random_request(operation, k, state));
    inputs_destroy(&inputs);
}

// A grid has at most 65,535 rows of blocks.
static void more_rows_than_a_grid(tamis_context *context) {
    enum { ROWS = 65536 };
    float(*keys)[2] = zeroed(ROWS, sizeof *keys);
    for (int row = 0; row < ROWS; row++)
        keys[row][0] = 1;
    const struct sample *sample =
        sample_from((struct recipe){.type = TAMIS_F32, .rows = ROWS, .columns = 2}, keys, NULL);
    free(keys);
    check_known(context, sample, (struct request){.operation = CALL_ARGSORT}, (int32_t[]){1, 0});
    check_known(context, sample, (struct request){.operation = CALL_TOPK, .k = 2}, (int32_t[]){1, 0});

    uint64_t state = 1;
    check_every_operation(
        context, sample_of((struct recipe){TAMIS_I64, ROWS - 1, 3, DATA_RANDOM_BITS, false, 0}), 2, &state);
    check_every_operation(
        context, sample_of((struct recipe){TAMIS_F16, 2 * ROWS + 3, 11, DATA_NAN_LADEN, true, 4}), 3, &state);
}

// Only the rows themselves are ever touched.
static void rows_beyond_four_gibibytes(tamis_context *context) {
    const int64_t stride = ((int64_t)1 << 31) + 4,
                  columns = context->forced.sort == SORT_NETWORK ? 200 : 9001;
    const int64_t bytes = 2 * stride + tamis_row_bytes(TAMIS_F32, columns);
    require_memory(context, bytes);
    void *far = NULL;
    assert_ok(context, tamis_allocate(context, (size_t)bytes, &far));
    struct inputs inputs = inputs_create(
        context, sample_of((struct recipe){TAMIS_F32, 3, columns, DATA_NORMAL, true, 0}), LAYOUT_EXACT);
    for (int64_t row = 0; row < 3; row++)
        assert_ok(context, tamis_copy(context, (uint8_t *)far + row * stride, mirror_row(&inputs.keys, row),
                                      inputs.keys.row_bytes));
    struct inputs spread = inputs;
    spread.keys.array.data = far;
    spread.keys.array.row_stride = stride;
    check_call(&spread, (struct request){.operation = CALL_ARGSORT, .payload = TAMIS_I32});
    check_call(&spread, (struct request){.operation = CALL_TOPK, .payload = TAMIS_I32, .k = 50});
    inputs_destroy(&inputs);
    tamis_free(context, far);
}

// Without small launches, of which there would be tens of thousands.
#define WHOLE_VARIANTS(X, body)                                                                              \
    NO_VARIANT(X, body)                                                                                      \
    X(body, network, SORT_NETWORK, SELECT_BLOCK, false)                                                      \
    X(body, block, SORT_BLOCK, SELECT_BLOCK, false)                                                          \
    X(body, merge_and_pyramid, SORT_MERGE, SELECT_PYRAMID, false)                                            \
    X(body, radix, SORT_RADIX, SELECT_RADIX, false)

#define CASES(X)                                                                                             \
    WHOLE_VARIANTS(X, more_rows_than_a_grid)                                                                 \
    WHOLE_VARIANTS(X, rows_beyond_four_gibibytes)                                                            \
    NO_VARIANT(X, largest_of_two_billion)                                                                    \
    X(largest_of_two_billion, radix, SORT_ANY, SELECT_RADIX, false)                                          \
    NO_VARIANT(X, thousands_of_two_billion)                                                                  \
    NO_VARIANT(X, argsort_of_two_billion)                                                                    \
    NO_VARIANT(X, sort_of_half_a_billion)

CASES(DEFINE_CASE)

int main(int argc, char **argv) {
    const struct CMUnitTest tests[] = {CASES(LIST_CASE)};
    return RUN_ON_BACKENDS(argc, argv, tests);
}
