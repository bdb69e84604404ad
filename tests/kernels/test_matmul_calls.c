// How tamis_matmul may be called: arguments, versioned structs, the workspace, streams and graphs.
#include <stdlib.h>
#include <string.h>

#include "support/capture.h"
#include "support/products.h"
#include "support/weights.h"

// A valid call, for a test to change.
struct call {
    tamis_context *context;
    struct operands operands;
    tamis_array weights, input, output;
    tamis_exec exec;
};

// The operands' host output holds the right answer, and the device's is poison.
static struct call call_create(tamis_context *context, tamis_type type, int64_t columns, int64_t tokens) {
    struct call call = {.context = context, .exec = TAMIS_EXEC(NULL, NULL, 0)};
    call.operands = operands_create(context, type, 5, columns, tokens, LAYOUT_EXACT);
    call.weights = call.operands.weights.array;
    call.input = call.operands.input.array;
    call.output = call.operands.output.array;
    multiply(&routes[ROUTE_PLANNED], &call.operands);
    call.output.data = device_filled(context, call.operands.output.bytes, POISON);
    assert_ok(context, tamis_matmul_workspace(context, &call.weights, &call.input, &call.output, NULL,
                                              &call.exec.workspace_bytes));
    call.exec.workspace = device_filled(context, call.exec.workspace_bytes, POISON);
    return call;
}

static void call_destroy(struct call *call) {
    tamis_free(call->context, call->exec.workspace);
    tamis_free(call->context, call->output.data);
    operands_destroy(&call->operands);
}

static tamis_status call_run(const struct call *call) {
    return tamis_matmul(call->context, &call->exec, &call->weights, &call->input, &call->output, NULL);
}

// Whether the output is the right answer. It is poison afterwards.
static bool take_answer(const struct call *call) {
    const struct mirror *right = &call->operands.output;
    void *output = zeroed(right->bytes, 1);
    assert_ok(call->context, tamis_copy(call->context, output, call->output.data, right->bytes));
    const bool equal = memcmp(output, right->host, right->bytes) == 0;
    memset(output, POISON, right->bytes);
    assert_ok(call->context, tamis_copy(call->context, call->output.data, output, right->bytes));
    free(output);
    return equal;
}

static void assert_refused(const struct call *call, tamis_status status, const char *words) {
    assert_int_equal(call_run(call), status);
    assert_contains(tamis_context_error(call->context), words);
}

// Makes one change to a copy of the call.
#define REFUSES(call, change, status, words)                                                                 \
    do {                                                                                                     \
        struct call changed = (call);                                                                        \
        changed.change;                                                                                      \
        assert_refused(&changed, status, words);                                                             \
    } while (0)

static void bad_shapes_and_types_are_refused(void **state) {
    struct call call = call_create(*state, TAMIS_Q4_0, 64, 2);
    REFUSES(call, weights.type = 5, TAMIS_UNSUPPORTED, "type 5");
    REFUSES(call, weights.rows = -1, TAMIS_INVALID_ARGUMENT, "negative");
    REFUSES(call, weights.columns = 48, TAMIS_INVALID_ARGUMENT, "multiple of 32");
    REFUSES(call, weights.rows = INT64_MAX, TAMIS_INVALID_ARGUMENT, "64 bits");
    REFUSES(call, input.type = TAMIS_I32, TAMIS_UNSUPPORTED, "F32, F16 or BF16");
    REFUSES(call, input.columns = 32, TAMIS_INVALID_ARGUMENT, "input");
    REFUSES(call, output.type = TAMIS_I32, TAMIS_UNSUPPORTED, "F32, F16 or BF16");
    REFUSES(call, output.rows = 1, TAMIS_INVALID_ARGUMENT, "output");
    REFUSES(call, output.columns = 4, TAMIS_INVALID_ARGUMENT, "output");
    assert_false(take_answer(&call));
    assert_ok(call.context, call_run(&call));
    assert_true(take_answer(&call));
    call_destroy(&call);
}

static void bad_addresses_are_refused(void **state) {
    struct call call = call_create(*state, TAMIS_Q4_0, 64, 2);
    REFUSES(call, weights.row_stride = 34, TAMIS_INVALID_ARGUMENT, "row_stride");
    REFUSES(call, weights.row_stride = 37, TAMIS_INVALID_ARGUMENT, "row_stride");
    REFUSES(call, input.row_stride = -256, TAMIS_INVALID_ARGUMENT, "row_stride");
    REFUSES(call, output.row_stride = 22, TAMIS_INVALID_ARGUMENT, "row_stride");
    REFUSES(call, weights.data = NULL, TAMIS_INVALID_ARGUMENT, "NULL");
    REFUSES(call, input.data = NULL, TAMIS_INVALID_ARGUMENT, "NULL");
    REFUSES(call, output.data = NULL, TAMIS_INVALID_ARGUMENT, "NULL");
    REFUSES(call, weights.data = (char *)call.weights.data + 1, TAMIS_INVALID_ARGUMENT, "aligned");
    REFUSES(call, input.data = (char *)call.input.data + 2, TAMIS_INVALID_ARGUMENT, "aligned");
    REFUSES(call, output.data = (char *)call.output.data + 2, TAMIS_INVALID_ARGUMENT, "aligned");
    call_destroy(&call);
}

static void null_arguments_are_refused(void **state) {
    struct call call = call_create(*state, TAMIS_F16, 8, 1);
    const tamis_array *weights = &call.weights, *input = &call.input, *output = &call.output;
    assert_int_equal(tamis_matmul(NULL, &call.exec, weights, input, output, NULL), TAMIS_INVALID_ARGUMENT);
    assert_int_equal(tamis_matmul(*state, &call.exec, NULL, input, output, NULL), TAMIS_INVALID_ARGUMENT);
    assert_int_equal(tamis_matmul(*state, &call.exec, weights, NULL, output, NULL), TAMIS_INVALID_ARGUMENT);
    assert_int_equal(tamis_matmul(*state, &call.exec, weights, input, NULL, NULL), TAMIS_INVALID_ARGUMENT);
    assert_int_equal(tamis_matmul_workspace(*state, weights, input, output, NULL, NULL),
                     TAMIS_INVALID_ARGUMENT);
    call_destroy(&call);
}

static void older_structs_get_defaults(void **state) {
    struct call call = call_create(*state, TAMIS_Q8_0, 64, 2);
    REFUSES(call, weights.struct_size = 0, TAMIS_INVALID_ARGUMENT, "struct_size");
    REFUSES(call, exec.struct_size = 1 << 30, TAMIS_INVALID_ARGUMENT, "struct_size");
    call.weights.struct_size = offsetof(tamis_array, row_stride);
    call.weights.row_stride = -1; // past the stated size, so not read
    assert_ok(call.context, call_run(&call));
    assert_true(take_answer(&call));
    call_destroy(&call);
}

static void newer_structs_work_until_a_new_field_is_set(void **state) {
    struct call call = call_create(*state, TAMIS_Q8_0, 64, 2);
    struct {
        tamis_matmul_options known;
        uint32_t added;
    } options = {{.struct_size = sizeof options}, 0};
    assert_ok(*state,
              tamis_matmul(*state, &call.exec, &call.weights, &call.input, &call.output, &options.known));
    assert_true(take_answer(&call));
    options.added = 1;
    assert_int_equal(
        tamis_matmul(*state, &call.exec, &call.weights, &call.input, &call.output, &options.known),
        TAMIS_UNSUPPORTED);
    assert_contains(tamis_context_error(*state), "upgrade");
    options.added = 0;
    options.known.reserved = 1;
    assert_int_not_equal(
        tamis_matmul(*state, &call.exec, &call.weights, &call.input, &call.output, &options.known), TAMIS_OK);
    call_destroy(&call);
}

static void check_workspace(tamis_context *context, tamis_type type, int64_t columns, int64_t tokens) {
    struct call call = call_create(context, type, columns, tokens);
    const tamis_array weights = TAMIS_ARRAY(NULL, type, 5, columns);
    const tamis_array input = TAMIS_ARRAY(NULL, TAMIS_F32, tokens, columns);
    const tamis_array output = TAMIS_ARRAY(NULL, TAMIS_F32, tokens, 5);
    size_t bytes = 1;
    assert_ok(context, tamis_matmul_workspace(context, &weights, &input, &output, NULL, &bytes));
    assert_int_equal(bytes, call.exec.workspace_bytes);
    if (bytes) {
        REFUSES(call, exec.workspace_bytes--, TAMIS_TOO_SMALL, "workspace");
        REFUSES(call, exec.workspace = NULL, TAMIS_TOO_SMALL, "workspace");
    }
    assert_ok(context, tamis_matmul(context, bytes ? &call.exec : NULL, &call.weights, &call.input,
                                    &call.output, NULL));
    assert_true(take_answer(&call));
    call_destroy(&call);
}

static void the_workspace_is_exactly_what_the_query_says(void **state) {
    FOR_EACH_TYPE(type) {
        check_workspace(*state, type->type, 256, 1);
        check_workspace(*state, type->type, 256, 2);
        check_workspace(*state, type->type, 256, 300);
    }
    check_workspace(*state, TAMIS_Q4_K, 1 << 18, 2);
}

static void the_workspace_does_not_depend_on_strides(void **state) {
    for (int64_t rows = 50256; rows <= 50257; rows++) {
        const tamis_array weights = TAMIS_ARRAY(NULL, TAMIS_Q4_K, rows, 768);
        tamis_array input = TAMIS_ARRAY(NULL, TAMIS_F32, 2048, 768);
        tamis_array output = TAMIS_ARRAY(NULL, TAMIS_F32, 2048, rows);
        size_t packed, padded;
        assert_ok(*state, tamis_matmul_workspace(*state, &weights, &input, &output, NULL, &packed));
        for (int padding = 0; padding < 16; padding++) {
            input.row_stride = (input.columns + padding / 8) * (int64_t)sizeof(float);
            output.row_stride = (rows + padding % 8) * (int64_t)sizeof(float);
            assert_ok(*state, tamis_matmul_workspace(*state, &weights, &input, &output, NULL, &padded));
            assert_int_equal(padded, packed);
        }
    }
}

// Limits rise from one byte to one less than is wanted, and end with that.
static size_t next_limit(size_t limit, size_t wanted) {
    const size_t grown = limit * (limit < 4096 ? 64 : 3) + 1;
    return limit + 1 == wanted ? wanted : grown < wanted ? grown : wanted - 1;
}

static void check_limits(tamis_context *context, tamis_type type, int64_t tokens) {
    struct operands operands = operands_create(context, type, 130, 1280, tokens, LAYOUT_PADDED);
    operands_refill(&operands, DATA_EXACT);
    const unsigned rounding = allowed_rounding(&operands.weights, &operands.input, DATA_EXACT);
    struct expected *products = reference_products(&operands.weights, &operands.input, rounding);
    FOR_EACH_ROUTE(base, context, ONLY_PLANNED | 1 << ROUTE_BLAS | 1 << ROUTE_WITHOUT_BLAS) {
        const size_t wanted = workspace_on(base, &operands);
        struct route route = *base;
        while (route.scratch_limit < wanted) {
            route.scratch_limit = next_limit(route.scratch_limit, wanted);
            multiply(&route, &operands);
            check_output(&route, &operands, products, rounding);
        }
    }
    free(products);
    operands_destroy(&operands);
}

static void any_workspace_limit_works(void **state) {
    static const tamis_type types[] = {TAMIS_Q4_K, TAMIS_Q5_0, TAMIS_F16, TAMIS_BF16, TAMIS_F32};
    for (size_t i = 0; i < (context_on_gpu(*state) ? COUNT_OF(types) : 1); i++) {
        check_limits(*state, types[i], 9);
        check_limits(*state, types[i], 300);
    }
}

static tamis_device_info info_after(tamis_context *context, int64_t tokens) {
    check_product(context, ONLY_PLANNED, TAMIS_F16, 20, 64, tokens, LAYOUT_EXACT);
    tamis_device_info info = TAMIS_DEVICE_INFO;
    assert_ok(context, tamis_context_describe(context, &info));
    return info;
}

static void the_device_info_says_whether_cublas_is_used(void **state) {
    tamis_context *context = backend_context(0, 0);
    tamis_device_info info = info_after(context, 1);
    assert_true(!info.blas && !info.why_no_blas);
    info = info_after(context, 600);
    assert_int_equal(!!info.blas + !!info.why_no_blas, context_on_gpu(*state));
    if (info.blas)
        assert_contains(info.blas, "cuBLAS");
    if (info.why_no_blas)
        print_message("no route uses cuBLAS here: %s\n", info.why_no_blas);
    tamis_context_destroy(context);
    info = info_after(context_without_blas(), 600);
    assert_true(!info.blas && info.why_no_blas);
}

#if TAMIS_CUDA
// Nothing but the query comes before the capture.
static void check_graph(tamis_context *context, const struct route *route, tamis_type type, int64_t columns,
                        int64_t tokens) {
    struct operands operands = operands_create(context, type, 37, columns, tokens, LAYOUT_EXACT);
    operands_refill(&operands, DATA_EXACT);
    const unsigned rounding = allowed_rounding(&operands.weights, &operands.input, DATA_EXACT);
    struct expected *products = reference_products(&operands.weights, &operands.input, rounding);
    const size_t bytes = workspace_on(route, &operands);
    void *workspace = device_filled(context, bytes, POISON);
    struct capture capture = capture_begin();
    const tamis_exec exec = TAMIS_EXEC(capture.stream, workspace, bytes);
    capture_end(&capture, context, call_matmul(route, &operands, &exec));
    assert_device_poison(context, operands.output.device, operands.output.bytes); // nothing ran outside it
    for (int replay = 0; replay < 2; replay++) {
        mirror_poison(&operands.output);
        capture_replay(&capture);
        mirror_download(&operands.output);
        check_output(route, &operands, products, rounding);
    }
    capture_destroy(&capture);
    tamis_free(context, workspace);
    free(products);
    operands_destroy(&operands);
}

// The first case of the program, so that the process has not used cuBLAS either.
static void a_fresh_context_captures_its_first_product(void **state) {
    static const tamis_type types[] = {TAMIS_Q4_K, TAMIS_F32};
    if (!context_on_gpu(*state))
        skip();
    for (size_t i = 0; i < COUNT_OF(types); i++) {
        tamis_context *context = backend_context(0, 0);
        check_graph(context, &routes[ROUTE_PLANNED], types[i], 1024, 1100);
        tamis_context_destroy(context);
    }
}

static void small_graphs_replay_on_their_own_stream(void **state) {
    if (!context_on_gpu(*state))
        skip();
    FOR_EACH_TYPE(type) {
        check_graph(*state, &routes[ROUTE_PLANNED], type->type, 512, 1);
    }
    check_graph(*state, &routes[ROUTE_PLANNED], TAMIS_Q4_K, 512, 9);
}

static void every_route_can_be_captured(void **state) {
    if (!context_on_gpu(*state))
        skip();
    FOR_EACH_ROUTE(route, *state, ALL_ROUTES) {
        FOR_EACH_TYPE(type) {
            check_graph(*state, route, type->type, 1280, 19);
        }
    }
    check_graph(*state, &routes[ROUTE_MATVEC], TAMIS_Q4_K, 1 << 18, 2);
}
#endif

int main(int argc, char **argv) {
    const struct CMUnitTest tests[] = {
#if TAMIS_CUDA
        RECORDED_TEST(a_fresh_context_captures_its_first_product),
        RECORDED_TEST(small_graphs_replay_on_their_own_stream),
        RECORDED_TEST(every_route_can_be_captured),
#endif
        cmocka_unit_test(bad_shapes_and_types_are_refused),
        cmocka_unit_test(bad_addresses_are_refused),
        cmocka_unit_test(null_arguments_are_refused),
        cmocka_unit_test(older_structs_get_defaults),
        cmocka_unit_test(newer_structs_work_until_a_new_field_is_set),
        cmocka_unit_test(the_workspace_is_exactly_what_the_query_says),
        cmocka_unit_test(the_workspace_does_not_depend_on_strides),
        RECORDED_TEST(any_workspace_limit_works),
        cmocka_unit_test(the_device_info_says_whether_cublas_is_used),
    };
    return RUN_ON_BACKENDS(argc, argv, tests);
}
