// How tamis_matmul_experts may be called: arguments, the workspace and graphs.
#include <string.h>

#include "support/capture.h"
#include "support/mixtures.h"

enum { EXPERTS = 6, CHOSEN = 3, ROWS = 21, COLUMNS = 64 };

// A valid call, for a test to change.
struct call {
    tamis_context *context;
    struct mixture mixture;
    tamis_array weights, ids, input, output;
    int64_t experts;
    tamis_matmul_experts_options options;
    tamis_exec exec;
};

static tamis_status call_query(const struct call *call, size_t *bytes) {
    return tamis_matmul_experts_workspace(call->context, &call->weights, call->experts, &call->ids,
                                          &call->input, &call->output, &call->options, bytes);
}

static tamis_status call_run(const struct call *call) {
    return tamis_matmul_experts(call->context, &call->exec, &call->weights, call->experts, &call->ids,
                                &call->input, &call->output, &call->options);
}

// The workspace is poison, misaligned, and of exactly the size that the query gives.
static struct call call_create(tamis_context *context, int features, int64_t tokens) {
    const struct product_case test = {
        EXPERTS, CHOSEN, {LINEAR_STORE, features, COLUMNS, tokens, {{TAMIS_Q4_0, ROWS}}}};
    struct call call = {context, product_create(context, &test), .experts = EXPERTS,
                        .options = TAMIS_MATMUL_EXPERTS_OPTIONS, .exec = TAMIS_EXEC(NULL, NULL, 0)};
    call.weights = call.mixture.first.weights[0].array;
    call.ids = call.mixture.ids.array;
    call.input = call.mixture.first.input.array;
    call.output = call.mixture.first.output.array;
    if (features & FUSED) {
        call.options.expert_rows = 2 * (int64_t)ROWS;
        call.weights.rows -= ROWS;
    }
    assert_ok(context, call_query(&call, &call.exec.workspace_bytes));
    call.exec.workspace = (char *)device_filled(context, call.exec.workspace_bytes + 1, POISON) + 1;
    return call;
}

static void call_destroy(struct call *call) {
    tamis_free(call->context, (char *)call->exec.workspace - 1);
    mixture_destroy(&call->mixture);
}

// The output must be what the internal call gives, which must be right.
static void check_answer(const struct call *call) {
    const struct mirror *output = mixture_output(&call->mixture);
    mirror_download(output);
    struct mirror answer = mirror_create(call->context, TAMIS_U8, 1, (int64_t)output->bytes, LAYOUT_EXACT);
    memcpy(answer.host, output->host, output->bytes);
    check_mixture(&call->mixture, ONLY_PLANNED);
    assert_memory_equal(answer.host, output->host, output->bytes);
    mirror_destroy(&answer);
    mirror_poison(output);
}

static void every_layout_gives_the_product(void **state) {
    static const int features[] = {0, EACH_CHOICE | STRAY_IDS, PADDED | FUSED, PADDED | EACH_CHOICE};
    for (size_t i = 0; i < COUNT_OF(features); i++)
        for (int64_t tokens = 1; tokens < 100; tokens += 50) {
            struct call call = call_create(*state, features[i], tokens);
            assert_ok(call.context, call_run(&call));
            check_answer(&call);
            call_destroy(&call);
        }
}

#define REFUSES(call, change, status, words)                                                                 \
    do {                                                                                                     \
        struct call changed = (call);                                                                        \
        changed.change;                                                                                      \
        assert_int_equal(call_run(&changed), status);                                                        \
        assert_contains(tamis_context_error(changed.context), words);                                        \
    } while (0)

static void bad_arguments_are_refused(void **state) {
    struct call call = call_create(*state, 0, 2);
    REFUSES(call, experts = 0, TAMIS_INVALID_ARGUMENT, "1 to 1024 experts");
    REFUSES(call, experts = 1025, TAMIS_UNSUPPORTED, "1 to 1024 experts");
    REFUSES(call, experts = 5, TAMIS_INVALID_ARGUMENT, "do not divide among 5");
    REFUSES(call, experts = 3, TAMIS_INVALID_ARGUMENT, "output must be 6 x 42");
    REFUSES(call, options.expert_rows = -1, TAMIS_INVALID_ARGUMENT, "-1 apart");
    REFUSES(call, options.expert_rows = ROWS - 1, TAMIS_INVALID_ARGUMENT, "20 apart");
    REFUSES(call, options.expert_rows = ROWS + 1, TAMIS_INVALID_ARGUMENT, "22 apart");
    REFUSES(call, options.expert_rows = INT64_MAX, TAMIS_INVALID_ARGUMENT, "apart");
    REFUSES(call, options.reserved = 1, TAMIS_INVALID_ARGUMENT, "reserved");
    REFUSES(call, weights.type = TAMIS_I32, TAMIS_INVALID_ARGUMENT, "weights");
    REFUSES(call, ids.type = TAMIS_F32, TAMIS_UNSUPPORTED, "I32 or U32");
    REFUSES(call, ids.columns = 33; changed.ids.row_stride = 0, TAMIS_UNSUPPORTED, "at most 32");
    REFUSES(call, input.rows = 3, TAMIS_INVALID_ARGUMENT, "2 tokens or of 6 choices");
    REFUSES(call, input.columns = 32, TAMIS_INVALID_ARGUMENT, "input");
    REFUSES(call, input.type = TAMIS_I32, TAMIS_UNSUPPORTED, "F32, F16 or BF16");
    REFUSES(call, output.rows = 2, TAMIS_INVALID_ARGUMENT, "output");
    REFUSES(call, weights.data = NULL, TAMIS_INVALID_ARGUMENT, "weights: data is NULL");
    REFUSES(call, ids.data = NULL, TAMIS_INVALID_ARGUMENT, "ids: data is NULL");
    REFUSES(call, input.data = NULL, TAMIS_INVALID_ARGUMENT, "input: data is NULL");
    REFUSES(call, output.data = (char *)call.output.data + 2, TAMIS_INVALID_ARGUMENT, "aligned");
    REFUSES(call, exec.workspace_bytes--, TAMIS_TOO_SMALL, "workspace");
    assert_int_equal(call_query(&call, NULL), TAMIS_INVALID_ARGUMENT);
    assert_int_equal(call_run(&(struct call){0}), TAMIS_INVALID_ARGUMENT);
    assert_device_poison(call.context, call.output.data, mixture_output(&call.mixture)->bytes);
    call_destroy(&call);
}

static void any_size_may_be_zero(void **state) {
    struct call call = call_create(*state, 0, 2), empty[] = {call, call, call, call};
    empty[0].ids.rows = empty[0].input.rows = empty[0].output.rows = 0;
    empty[1].ids.columns = empty[1].output.rows = 0;
    empty[2].weights.rows = empty[2].output.columns = 0;
    empty[3].weights.columns = empty[3].input.columns = 0;
    empty[3].weights.data = empty[3].input.data = NULL;
    const struct mirror *output = mixture_output(&call.mixture);
    for (size_t i = 0; i < COUNT_OF(empty); i++) {
        assert_device_poison(call.context, output->device, output->bytes);
        assert_ok(call.context, call_run(&empty[i]));
    }
    mirror_download(output);
    for (size_t at = 0; at < output->bytes / sizeof(float); at++)
        assert_true(((const float *)mirror_row(output, 0))[at] == 0);
    call_destroy(&call);
}

static void the_workspace_stops_growing(void **state) {
    struct call call = call_create(*state, 0, 1);
    size_t bytes[2];
    for (int i = 0; i < 2; i++) {
        call.ids.rows = call.input.rows = 1LL << (20 + 12 * i);
        call.output.rows = call.ids.rows * CHOSEN;
        assert_ok(call.context, call_query(&call, &bytes[i]));
    }
    assert_int_equal(bytes[0], bytes[1]);
    call_destroy(&call);
}

#if TAMIS_CUDA
static void a_graph_reads_the_ids_when_it_runs(void **state) {
    if (!context_on_gpu(*state))
        skip();
    for (int64_t tokens = 1; tokens < 100; tokens += 50) {
        struct call call = call_create(*state, 0, tokens);
        struct capture capture = capture_begin();
        call.exec.stream = capture.stream;
        capture_end(&capture, call.context, call_run(&call));
        for (int32_t id = 0; id < 2; id++) {
            *(int32_t *)mirror_row(&call.mixture.ids, 0) = id;
            mirror_upload(&call.mixture.ids);
            capture_replay(&capture);
            check_answer(&call);
        }
        capture_destroy(&capture);
        call_destroy(&call);
    }
}
#endif

int main(int argc, char **argv) {
    const struct CMUnitTest tests[] = {
#if TAMIS_CUDA
        RECORDED_TEST(a_graph_reads_the_ids_when_it_runs),
#endif
        RECORDED_TEST(every_layout_gives_the_product),
        cmocka_unit_test(bad_arguments_are_refused),
        cmocka_unit_test(any_size_may_be_zero),
        cmocka_unit_test(the_workspace_stops_growing),
    };
    return RUN_ON_BACKENDS(argc, argv, tests);
}
