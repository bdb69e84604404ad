// How the sorts and top-k may be called: arguments, versioned structs, the workspace, threads and graphs.
#include <inttypes.h>

#include "support/capture.h"
#include "support/refusals.h"

enum { ROWS = 3, COLUMNS = 40, K = 5 };

// Each with every array that it can take.
static const struct request full_requests[] = {
    {.operation = CALL_SORT},
    {.operation = CALL_ARGSORT, .payload = TAMIS_I32},
    {.operation = CALL_PAIRS, .payload = TAMIS_F32},
    {.operation = CALL_TOPK, .payload = TAMIS_I32, .k = K, .input_indices = true},
};

static struct inputs plain_inputs(tamis_context *context, int64_t rows, int64_t columns, int length_bytes) {
    const struct recipe recipe = {TAMIS_F32, rows, columns, DATA_NORMAL, false, length_bytes};
    return inputs_create(context, sample_of(recipe), LAYOUT_PADDED);
}

static void assert_runs_right(const struct call *call) {
    call_reset(call);
    assert_ok(call->arguments.context, arguments_run(&call->arguments));
    assert_true(call_is_right(call));
}

// A length with its top bit set is then above the columns, not below 0.
static void lengths_may_be_unsigned(tamis_context *context) {
    const struct recipe recipe = {TAMIS_F32, ROWS, COLUMNS, DATA_NORMAL, false, 0};
    const struct sample *sample = sample_from(recipe, sample_of(recipe)->keys, (int64_t[]){2, COLUMNS, 0});
    for (int bytes = 4; bytes <= 8; bytes += 4) {
        struct inputs inputs = inputs_create(context, sample, LAYOUT_PADDED);
        mirror_destroy(&inputs.lengths);
        inputs.lengths = mirror_create(context, bytes == 4 ? TAMIS_U32 : TAMIS_U64, 1, ROWS, LAYOUT_PADDED);
        const uint64_t lengths[ROWS] = {2, (uint64_t)1 << (8 * bytes - 1) | 1, 0};
        for (int row = 0; row < ROWS; row++)
            set_bits_at(mirror_row(&inputs.lengths, 0), bytes, row, lengths[row]);
        mirror_upload(&inputs.lengths);
        for (size_t i = 0; i < COUNT_OF(full_requests); i++)
            check_call(&inputs, full_requests[i]);
        inputs_destroy(&inputs);
    }
}

// Tries refusals on a valid call of each operation. They must write nothing, and leave the context usable.
static void for_each_call(tamis_context *context, void (*refusals)(struct arguments valid)) {
    struct inputs inputs = plain_inputs(context, ROWS, COLUMNS, 4);
    for (size_t i = 0; i < COUNT_OF(full_requests); i++) {
        struct call call = call_create(&inputs, full_requests[i]);
        refusals(call.arguments);
        assert_true(call_is_untouched(&call));
        assert_runs_right(&call);
        call_destroy(&call);
    }
    inputs_destroy(&inputs);
}

static tamis_array packed(void *data, tamis_type type, int64_t rows, int64_t columns) {
    return (tamis_array)TAMIS_ARRAY(data, type, rows, columns);
}

static void refuse_bad_keys(struct arguments valid) {
    const char *output = valid.operation == CALL_TOPK ? "values" : "sorted_keys";
    REFUSES(valid, keys = (tamis_array){0}, TAMIS_INVALID_ARGUMENT, "keys is NULL");
    REFUSES(valid, keys.struct_size = 0, TAMIS_INVALID_ARGUMENT, "struct_size");
    REFUSES(valid, keys.type = 5, TAMIS_UNSUPPORTED, "type 5");
    REFUSES(valid, keys = packed(valid.keys.data, TAMIS_Q8_0, ROWS, 32), TAMIS_UNSUPPORTED, "Q8_0");
    REFUSES(valid, keys.rows = -1, TAMIS_INVALID_ARGUMENT, "negative");
    REFUSES(valid, keys.columns = -1, TAMIS_INVALID_ARGUMENT, "negative");
    REFUSES(valid, keys.rows = INT64_MAX, TAMIS_INVALID_ARGUMENT, "64 bits");
    REFUSES(valid, keys.row_stride = 4 * COLUMNS - 4, TAMIS_INVALID_ARGUMENT, "row_stride");
    REFUSES(valid, keys.row_stride = 4 * COLUMNS + 2, TAMIS_INVALID_ARGUMENT, "row_stride");
    RUN_REFUSES(valid, keys.data = NULL, TAMIS_INVALID_ARGUMENT, "NULL");
    RUN_REFUSES(valid, keys.data = (char *)valid.keys.data + 2, TAMIS_INVALID_ARGUMENT, "aligned");

    REFUSES(valid, keys_out.type = TAMIS_I32, TAMIS_UNSUPPORTED, output);
    REFUSES(valid, keys_out.rows--, TAMIS_INVALID_ARGUMENT, output);
    REFUSES(valid, keys_out.columns--, TAMIS_INVALID_ARGUMENT, output);
    RUN_REFUSES(valid, keys_out.data = NULL, TAMIS_INVALID_ARGUMENT, output);
    if (valid.operation == CALL_SORT || valid.operation == CALL_PAIRS)
        REFUSES(valid, keys_out = (tamis_array){0}, TAMIS_INVALID_ARGUMENT, "sorted_keys is NULL");
    if (valid.operation != CALL_TOPK)
        RUN_REFUSES(valid, keys_out = packed(valid.keys.data, TAMIS_F32, ROWS, COLUMNS),
                    TAMIS_INVALID_ARGUMENT, "row_stride");
}

static void refuse_bad_payloads(struct arguments valid) {
    if (valid.operation == CALL_SORT)
        return;
    const char *output = valid.operation == CALL_PAIRS ? "sorted_values" : "indices";
    REFUSES(valid, payload_out = (tamis_array){0}, TAMIS_INVALID_ARGUMENT, output);
    REFUSES(valid, payload_out.type = TAMIS_I16, TAMIS_UNSUPPORTED, output);
    REFUSES(valid, payload_out.rows--, TAMIS_INVALID_ARGUMENT, output);
    RUN_REFUSES(valid, payload_out.data = NULL, TAMIS_INVALID_ARGUMENT, output);
    RUN_REFUSES(valid, payload_out.data = (char *)valid.payload_out.data + 2, TAMIS_INVALID_ARGUMENT,
                "aligned");
    if (valid.operation != CALL_TOPK)
        REFUSES(valid, payload_out.columns--, TAMIS_INVALID_ARGUMENT, output);
    if (valid.operation != CALL_PAIRS)
        REFUSES(valid, payload_out.type = TAMIS_F32, TAMIS_UNSUPPORTED, "I32, U32, I64 or U64");
    if (valid.operation == CALL_ARGSORT)
        return;
    const char *input = valid.operation == CALL_PAIRS ? "values" : "input_indices";
    REFUSES(valid, payload.type = TAMIS_F16, TAMIS_UNSUPPORTED, input);
    REFUSES(valid, payload.type = TAMIS_U8, TAMIS_UNSUPPORTED, input);
    REFUSES(valid, payload.type = TAMIS_U32, TAMIS_UNSUPPORTED, input);
    REFUSES(valid, payload.columns--, TAMIS_INVALID_ARGUMENT, input);
    RUN_REFUSES(valid, payload.data = NULL, TAMIS_INVALID_ARGUMENT, input);
    if (valid.operation == CALL_PAIRS) {
        REFUSES(valid, payload = (tamis_array){0}, TAMIS_INVALID_ARGUMENT, "values is NULL");
        RUN_REFUSES(valid, payload_out = packed(valid.payload.data, TAMIS_F32, ROWS, COLUMNS),
                    TAMIS_INVALID_ARGUMENT, "row_stride");
    }
}

static void refuse_bad_options(struct arguments valid) {
    REFUSES(valid, flags = 0x40, TAMIS_UNSUPPORTED, "flags");
    const bool topk = valid.operation == CALL_TOPK;
    const uint32_t own = topk ? TAMIS_TOPK_SMALLEST : TAMIS_SORT_DESCENDING;
    REFUSES(valid, flags = topk ? TAMIS_SORT_DESCENDING : TAMIS_TOPK_SMALLEST, TAMIS_UNSUPPORTED, "flags");
    REFUSES(valid, flags = 0x80000000 | own, TAMIS_UNSUPPORTED, "0x80000000");
    REFUSES(valid, lengths.type = TAMIS_F32, TAMIS_UNSUPPORTED, "lengths must be I32, U32, I64 or U64");
    REFUSES(valid, lengths.columns--, TAMIS_INVALID_ARGUMENT, "lengths");
    REFUSES(valid, lengths = packed(valid.lengths.data, TAMIS_I32, ROWS, 1), TAMIS_INVALID_ARGUMENT,
            "lengths");
    RUN_REFUSES(valid, lengths.data = NULL, TAMIS_INVALID_ARGUMENT, "lengths");
    RUN_REFUSES(valid, exec.struct_size = 1 << 30, TAMIS_INVALID_ARGUMENT, "struct_size");
    RUN_REFUSES(valid, exec.reserved = 1, TAMIS_INVALID_ARGUMENT, "reserved");
    assert_status(valid.context, "no result", arguments_query(&valid, NULL), TAMIS_INVALID_ARGUMENT, "NULL");
    valid.context = NULL;
    assert_int_equal(arguments_run(&valid), TAMIS_INVALID_ARGUMENT);
    assert_int_equal(arguments_query(&valid, &(size_t){0}), TAMIS_INVALID_ARGUMENT);
}

static void refuse_indices_over_the_keys(tamis_context *context) {
    enum { ROOM = 1 << 20 };
    void *data = device_filled(context, 64, 0), *workspace = device_filled(context, ROOM, 0);
    const tamis_array keys = TAMIS_ARRAY(data, TAMIS_I32, 1, 16);
    const tamis_exec exec = TAMIS_EXEC(NULL, workspace, ROOM);
    assert_status(context, "argsort", tamis_argsort(context, &exec, &keys, &keys, NULL, NULL),
                  TAMIS_INVALID_ARGUMENT, "over the keys");
    assert_status(context, "top-k", tamis_topk(context, &exec, &keys, &keys, NULL, NULL),
                  TAMIS_INVALID_ARGUMENT, "over the keys");
    tamis_free(context, workspace);
    tamis_free(context, data);
}

static void bad_arguments_are_refused(tamis_context *context) {
    refuse_indices_over_the_keys(context);
    for_each_call(context, refuse_bad_keys);
    for_each_call(context, refuse_bad_payloads);
    for_each_call(context, refuse_bad_options);
}

static tamis_status query_row(tamis_context *context, int64_t columns, struct request request) {
    const struct arguments arguments =
        arguments_for(context, &(struct recipe){.type = TAMIS_U8, .rows = 1, .columns = columns}, &request);
    return arguments_query(&arguments, &(size_t){0});
}

static void indices_must_reach_the_last_column(tamis_context *context) {
    static const int64_t most_columns[] = {(int64_t)1 << 31, UINT32_MAX}; // all ones is no column
    for (int i = 0; i < 4; i++) {
        struct request request = {
            .operation = i < 2 ? CALL_ARGSORT : CALL_TOPK, .payload = index_types[i % 2], .k = K};
        const int64_t most = most_columns[i % 2];
        assert_ok(context, query_row(context, most, request));
        assert_status(context, "one more column", query_row(context, most + 1, request),
                      TAMIS_INVALID_ARGUMENT, "use I64");
        request.input_indices = true;
        if (request.operation == CALL_TOPK)
            assert_ok(context, query_row(context, most + 1, request));
    }
}

// An argsort or a top-k with these options in place of the call's own.
static tamis_status run_with(const struct call *call, const void *options) {
    const struct arguments *given = &call->arguments;
    call_reset(call);
    if (given->operation == CALL_TOPK)
        return tamis_topk(given->context, &given->exec, &given->keys, &given->payload_out, &given->keys_out,
                          options);
    return tamis_argsort(given->context, &given->exec, &given->keys, &given->payload_out, &given->keys_out,
                         options);
}

static void check_versions(tamis_context *context, enum operation operation, uint32_t known_size) {
    const struct recipe recipe = {TAMIS_F32, ROWS, COLUMNS, DATA_NORMAL, operation == CALL_TOPK, 0};
    struct inputs inputs = inputs_create(context, sample_of(recipe), LAYOUT_EXACT);
    struct call call =
        call_create(&inputs, (struct request){.operation = operation, .payload = TAMIS_I32, .k = K});
    assert_ok(context, run_with(&call, NULL));
    assert_true(call_is_right(&call));

    // Both kinds of options start with struct_size, flags and lengths.
    _Alignas(void *) uint32_t older[8] = {2 * sizeof(uint32_t), 0, 1, 1, 1, 1};
    assert_ok(context, run_with(&call, older));
    assert_true(call_is_right(&call));
    older[0] = 0;
    assert_status(context, "no size", run_with(&call, older), TAMIS_INVALID_ARGUMENT, "struct_size");

    _Alignas(void *) uint32_t newer[32] = {known_size + 2 * sizeof(uint32_t)};
    assert_ok(context, run_with(&call, newer));
    assert_true(call_is_right(&call));
    newer[known_size / sizeof(uint32_t)] = 1;
    assert_status(context, "a new field", run_with(&call, newer), TAMIS_UNSUPPORTED, "upgrade");
    call_destroy(&call);
    inputs_destroy(&inputs);
}

static void absent_older_and_newer_options_work(tamis_context *context) {
    check_versions(context, CALL_ARGSORT, sizeof(tamis_sort_options));
    check_versions(context, CALL_TOPK, sizeof(tamis_topk_options));
}

// In the exact layout, an empty array's data is NULL.
static void arrays_may_be_empty(tamis_context *context) {
    static const int64_t shapes[][2] = {{0, 0}, {0, 1000000}, {4, 0}};
    for (size_t shape = 0; shape < COUNT_OF(shapes); shape++)
        for (int bits = 0; bits < 4; bits++) {
            const struct recipe recipe = {TAMIS_F32, shapes[shape][0], shapes[shape][1], DATA_NORMAL,
                                          false,     bits & 1 ? 4 : 0};
            struct inputs inputs =
                inputs_create(context, sample_of(recipe), bits & 2 ? LAYOUT_PADDED : LAYOUT_EXACT);
            for (size_t i = 0; i < COUNT_OF(full_requests); i++)
                check_call(&inputs, full_requests[i]);
            check_call(&inputs, (struct request){.operation = CALL_TOPK, .payload = TAMIS_I64, .k = 0});
            inputs_destroy(&inputs);
        }
}

static void check_workspace(const struct call *call) {
    const struct arguments *valid = &call->arguments;
    size_t bytes = 1;
    assert_ok(valid->context, arguments_query(valid, &bytes));
    assert_int_equal(bytes, valid->exec.workspace_bytes); // which a query without data gave
    struct call bare = *call;
    if (bytes) {
        RUN_REFUSES(bare.arguments, exec.workspace_bytes--, TAMIS_TOO_SMALL, "workspace");
        RUN_REFUSES(bare.arguments, exec.workspace = NULL, TAMIS_TOO_SMALL, "workspace");
        assert_true(call_is_untouched(call));
    } else {
        bare.arguments.exec.workspace = NULL;
    }
    assert_runs_right(&bare);
}

static void the_workspace_is_exactly_what_the_query_says(tamis_context *context) {
    static const int64_t lengths[] = {COLUMNS, 5000, 300000};
    for (size_t length = 0; length < COUNT_OF(lengths); length++) {
        struct inputs inputs = plain_inputs(context, 2, lengths[length], 0);
        for (size_t i = 0; i < COUNT_OF(full_requests); i++) {
            struct call call = call_create(&inputs, full_requests[i]);
            check_workspace(&call);
            call_destroy(&call);
        }
        inputs_destroy(&inputs);
    }
}

// As the headers state it.
static int64_t workspace_bound(const struct recipe *recipe, const struct request *request) {
    const int64_t count = recipe->rows * recipe->columns, keys = count * type_bytes(recipe->type);
    const int64_t payload = request->operation == CALL_SORT ? 0 : count * type_bytes(request->payload);
    const int64_t copies = (request->operation == CALL_ARGSORT ? 2 * keys : keys) + payload;
    return (request->operation == CALL_TOPK ? keys / 4 : copies + copies / 10) + (1 << 20);
}

static void check_bounds(tamis_context *context) {
    uint64_t state = 1;
    for (int i = 0; i < 40000; i++) {
        const int64_t columns = random_size((int64_t)1 << (i % 3 ? 22 : 34), &state);
        const int64_t rows =
            random_size(smaller(((int64_t)1 << 36) / columns, i % 5 ? 300 : 1 << 24), &state);
        const struct recipe recipe = random_recipe(1 << random_below(4, &state), rows, columns, &state);
        const int64_t k =
            random_below(2, &state) ? columns / 100 : smaller(random_size(columns, &state), columns / 100);
        struct request request = random_request((enum operation)(i % 4), k, &state);
        if (columns > INT32_MAX)
            request.payload = TAMIS_I64;
        const struct arguments arguments = arguments_for(context, &recipe, &request);
        size_t bytes = 0;
        assert_ok(context, arguments_query(&arguments, &bytes));
        if (bytes > (size_t)workspace_bound(&recipe, &request))
            fail_msg("%s, %d threads: a workspace of %zu bytes is above %" PRId64,
                     describe_call(context, &recipe, &request), context->cpu.threads, bytes,
                     workspace_bound(&recipe, &request));
    }
}

static void workspaces_stay_within_their_bounds(tamis_context *context) {
    static const int threads[] = {1, 16, 1024};
    check_bounds(context);
    for (size_t i = 0; i < COUNT_OF(threads) && !context_on_gpu(context); i++) {
        tamis_context *other = backend_context(threads[i], 0);
        check_bounds(other);
        tamis_context_destroy(other);
    }
}

static void any_number_of_threads_gives_the_same(tamis_context *context) {
    static const int threads[] = {1, 2, 3, 7, 16};
    static const struct recipe recipes[] = {
        {TAMIS_F32, 1, 600011, DATA_NAN_LADEN, true, 0},
        {TAMIS_I64, 2, 150001, DATA_FEW_VALUED, false, 0},
        {TAMIS_BF16, 5, 70001, DATA_NORMAL, false, 4},
        {TAMIS_U32, 1001, 130, DATA_RANDOM_BITS, true, 8},
    };
    if (context_on_gpu(context))
        skip();
    uint64_t state = 2;
    for (size_t count = 0; count < COUNT_OF(threads); count++) {
        tamis_context *other = backend_context(threads[count], 0);
        for (size_t i = 0; i < COUNT_OF(recipes); i++) {
            struct inputs inputs = random_inputs(other, recipes[i], &state);
            for (enum operation operation = CALL_SORT; operation <= CALL_TOPK; operation++)
                check_call(&inputs,
                           random_request(operation, count % 2 ? 50 : recipes[i].columns / 3, &state));
            inputs_destroy(&inputs);
        }
        tamis_context_destroy(other);
    }
}

// A row that the forced variant takes, of several tiles or blocks where it has them.
static int64_t fitting_row(const tamis_context *context) {
    const struct forced_variants *forced = &context->forced;
    return forced->sort == SORT_NETWORK                                   ? 128
           : forced->sort == SORT_BLOCK || forced->select == SELECT_BLOCK ? 3001
                                                                          : 26003;
}

// Ties show a race. Later calls also find the workspace as an earlier one left it.
static void check_repeats(tamis_context *context, struct request request) {
    const struct recipe recipe = {TAMIS_F32, 7, fitting_row(context), DATA_NAN_LADEN, true, 0};
    struct inputs inputs = inputs_create(context, sample_of(recipe), LAYOUT_EXACT);
    struct call call = call_create(&inputs, request);
    for (int i = 0; i < 20; i++)
        assert_runs_right(&call);
    call_destroy(&call);
    inputs_destroy(&inputs);
}

static void sorts_repeat(tamis_context *context) {
    check_repeats(context, full_requests[CALL_ARGSORT]);
}

static void selections_repeat(tamis_context *context) {
    check_repeats(context, (struct request){.operation = CALL_TOPK, .payload = TAMIS_I32, .k = 100});
}

#if TAMIS_CUDA
// Captures the call on other data than the recipe's, and replays it on that and then on a third.
static void check_graph(tamis_context *context, struct recipe recipe, struct request request) {
    if (!context_on_gpu(context))
        skip();
    const enum data_kind replayed[] = {recipe.kind, DATA_OUTLIERS};
    recipe.kind = DATA_CONSTANT;
    struct inputs inputs = inputs_create(context, sample_of(recipe), LAYOUT_PADDED);
    struct call call = call_create(&inputs, request);
    struct capture capture = capture_begin();
    call.arguments.exec.stream = capture.stream;
    capture_end(&capture, context, arguments_run(&call.arguments));
    assert_true(call_is_untouched(&call)); // nothing ran outside the graph
    for (size_t i = 0; i < COUNT_OF(replayed); i++) {
        recipe.kind = replayed[i];
        inputs_load(&inputs, sample_of(recipe));
        call_reset(&call);
        capture_replay(&capture);
        assert_true(call_is_right(&call));
    }
    capture_destroy(&capture);
    call_destroy(&call);
    inputs_destroy(&inputs);
}

static void sorts_replay_in_a_graph(tamis_context *context) {
    const int64_t columns = fitting_row(context);
    check_graph(context, (struct recipe){TAMIS_F32, 501, 128, DATA_REVERSED, false, 0},
                full_requests[CALL_ARGSORT]);
    check_graph(context, (struct recipe){TAMIS_F32, 1, columns, DATA_NORMAL, true, 0},
                full_requests[CALL_SORT]);
    check_graph(context, (struct recipe){TAMIS_F16, 4, columns, DATA_NORMAL, true, 4},
                full_requests[CALL_ARGSORT]);
    check_graph(
        context, (struct recipe){TAMIS_I64, 4, columns, DATA_RANDOM_BITS, false, 8},
        (struct request){
            .operation = CALL_PAIRS, .payload = TAMIS_F64, .keys_in_place = true, .values_in_place = true});
}

static void selections_replay_in_a_graph(tamis_context *context) {
    const int64_t columns = fitting_row(context);
    check_graph(context, (struct recipe){TAMIS_F64, 4, columns, DATA_NARROW, false, 4},
                full_requests[CALL_TOPK]);
    check_graph(
        context, (struct recipe){TAMIS_F32, 1, 8 * columns, DATA_NORMAL, true, 0},
        (struct request){.operation = CALL_TOPK, .payload = TAMIS_I64, .without_keys = true, .k = 50});
    check_graph(
        context, (struct recipe){TAMIS_BF16, 2, columns, DATA_NORMAL, true, 0},
        (struct request){.operation = CALL_TOPK, .payload = TAMIS_U32, .k = columns / 4, .unsorted = true});
}

// In each of these, blocks wait for others, and would like the whole card.
static void calls_on_several_streams_share_the_card(tamis_context *context) {
    enum { CALLS = 6 };
    if (!context_on_gpu(context))
        skip();
    const struct recipe recipes[] = {{TAMIS_F32, 1, 3000017, DATA_NORMAL, true, 0},
                                     {TAMIS_F32, 12, 70001, DATA_FEW_VALUED, true, 4}};
    struct inputs inputs[CALLS];
    struct call calls[CALLS];
    struct capture captures[CALLS];
    for (int i = 0; i < CALLS; i++) {
        inputs[i] = inputs_create(context, sample_of(recipes[i % 2]), LAYOUT_EXACT);
        const struct request topk = {.operation = CALL_TOPK, .payload = TAMIS_I32, .k = 5000 + i};
        calls[i] = call_create(&inputs[i], i < 4 ? topk : full_requests[CALL_ARGSORT]);
        captures[i] = capture_begin();
        calls[i].arguments.exec.stream = captures[i].stream;
        capture_end(&captures[i], context, arguments_run(&calls[i].arguments));
    }
    captures_replay(captures, CALLS, 20);
    for (int i = 0; i < CALLS; i++) {
        assert_true(call_is_right(&calls[i]));
        capture_destroy(&captures[i]);
        call_destroy(&calls[i]);
        inputs_destroy(&inputs[i]);
    }
}

#define GRAPH_CASES(X)                                                                                       \
    NO_VARIANT(X, calls_on_several_streams_share_the_card)                                                   \
    SORT_VARIANTS(X, sorts_replay_in_a_graph)                                                                \
    SELECT_VARIANTS(X, selections_replay_in_a_graph)
#else
#define GRAPH_CASES(X)
#endif

#define CASES(X)                                                                                             \
    NO_VARIANT(X, bad_arguments_are_refused)                                                                 \
    NO_VARIANT(X, indices_must_reach_the_last_column)                                                        \
    NO_VARIANT(X, absent_older_and_newer_options_work)                                                       \
    NO_VARIANT(X, arrays_may_be_empty)                                                                       \
    NO_VARIANT(X, the_workspace_is_exactly_what_the_query_says)                                              \
    NO_VARIANT(X, workspaces_stay_within_their_bounds)                                                       \
    NO_VARIANT(X, any_number_of_threads_gives_the_same)                                                      \
    SORT_VARIANTS(X, lengths_may_be_unsigned)                                                                \
    SORT_VARIANTS(X, sorts_repeat)                                                                           \
    SELECT_VARIANTS(X, selections_repeat)                                                                    \
    GRAPH_CASES(X)

CASES(DEFINE_CASE)

int main(int argc, char **argv) {
    const struct CMUnitTest tests[] = {CASES(LIST_CASE)};
    return RUN_ON_BACKENDS(argc, argv, tests);
}
