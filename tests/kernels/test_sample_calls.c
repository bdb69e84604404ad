// How sampling may be called: arguments, limits, the workspace, threads and graphs.
#include <math.h>

#include "support/capture.h"
#include "support/refusals.h"

enum { ROWS = 3, VOCABULARY = 40 };

static const struct batch_recipe full_recipe = {TAMIS_F32, ROWS, VOCABULARY, WITH_MASK, 4, 6, 1};

static void assert_untouched(const struct draw_call *call) {
    for (int i = DRAW_RESULT; i < DRAW_ARRAYS; i++) {
        struct mirror all_guard = call->mirrors[i];
        all_guard.array.rows = 0;
        if (all_guard.host)
            mirror_download(&all_guard);
    }
}

// The call's outputs must be those of a plain call on the CPU.
static void check_outputs(const struct draw_call *call, const struct batch *batch) {
    tamis_context *cpu = cpu_context();
    struct outcome got = outcome_download(call), wanted = outcome_of(cpu, batch, call->request);
    check_same_outcome(call->arguments.context, batch, &got, &wanted, 0);
    outcome_destroy(&got);
    outcome_destroy(&wanted);
    tamis_context_destroy(cpu);
}

static void refuse_bad_arrays(struct draw_arguments valid) {
    const char *result = valid.distribution ? "probabilities" : "tokens";
    const char *names[DRAW_ARRAYS] = {
        "logits",        NULL,   "mask",     "bias_tokens", "bias_values", "history",     "prompt_lengths",
        "scored_tokens", result, "statuses", "logprobs",    "top_tokens",  "top_logprobs"};
    for (int i = 0; i < DRAW_ARRAYS; i++) {
        if (!names[i] || !valid.arrays[i].struct_size)
            continue;
        RUN_REFUSES(valid, arrays[i].type = TAMIS_U8, TAMIS_UNSUPPORTED, names[i]);
        RUN_REFUSES(valid, arrays[i].rows = -1, TAMIS_INVALID_ARGUMENT, names[i]);
        RUN_REFUSES(valid, arrays[i].row_stride = 4, TAMIS_INVALID_ARGUMENT, names[i]);
        RUN_REFUSES(valid, arrays[i].data = NULL, TAMIS_INVALID_ARGUMENT, names[i]);
        RUN_REFUSES(valid, arrays[i].data = (char *)valid.arrays[i].data + 2, TAMIS_INVALID_ARGUMENT,
                    "aligned");
        if (i != DRAW_LOGITS)
            RUN_REFUSES(valid, arrays[i].rows++, TAMIS_INVALID_ARGUMENT, names[i]);
        if (i == DRAW_MASK || i == DRAW_BIAS_VALUES || (i >= DRAW_RESULT && i != DRAW_TOP_TOKENS))
            RUN_REFUSES(valid, arrays[i].columns--, TAMIS_INVALID_ARGUMENT, names[i]);
    }
}

static tamis_array widened(tamis_array array, int64_t columns) {
    return (tamis_array)TAMIS_ARRAY(array.data, array.type, array.rows, columns);
}

static void refuse_what_is_past_a_limit(struct draw_arguments valid) {
    const tamis_array *arrays = valid.arrays;
    REFUSES(valid, arrays[DRAW_LOGITS].columns = 0, TAMIS_INVALID_ARGUMENT, "vocabulary");
    REFUSES(valid, arrays[DRAW_LOGITS] = widened(arrays[DRAW_LOGITS], TAMIS_MAX_VOCABULARY + 1),
            TAMIS_UNSUPPORTED, "4194304");
    REFUSES(valid, arrays[DRAW_BIAS_TOKENS] = widened(arrays[DRAW_BIAS_TOKENS], TAMIS_MAX_BIASES + 1),
            TAMIS_UNSUPPORTED, "limit is 4095");
    REFUSES(valid, arrays[DRAW_HISTORY] = widened(arrays[DRAW_HISTORY], TAMIS_MAX_HISTORY + 1),
            TAMIS_UNSUPPORTED, "limit is 1048575");
    REFUSES(valid, arrays[DRAW_TOP_TOKENS] = widened(arrays[DRAW_TOP_TOKENS], TAMIS_MAX_TOP_LOGPROBS + 1),
            TAMIS_UNSUPPORTED, "limit is 256");
    REFUSES(valid, arrays[DRAW_LOGITS].rows = INT64_MAX, TAMIS_INVALID_ARGUMENT, "64 bits");
    REFUSES(valid, flags = 2, TAMIS_UNSUPPORTED, "flags");
    REFUSES(valid, flags = TAMIS_SAMPLING_TEMPERATURE_LAST, TAMIS_UNSUPPORTED, "flags");
}

static void refuse_what_is_missing(struct draw_arguments valid) {
    REFUSES(valid, arrays[DRAW_LOGITS].struct_size = 0, TAMIS_INVALID_ARGUMENT, "logits is NULL");
    REFUSES(valid, flags = TAMIS_SAMPLE_PROBABILITIES, TAMIS_INVALID_ARGUMENT, "not to probabilities");
    REFUSES(valid, arrays[DRAW_SCORED_TOKENS] = valid.arrays[DRAW_HISTORY], TAMIS_INVALID_ARGUMENT,
            "scored_tokens with");
    REFUSES(valid, arrays[DRAW_PROMPT_LENGTHS] = valid.arrays[DRAW_HISTORY], TAMIS_INVALID_ARGUMENT,
            "prompt_lengths must be 1 x");
    REFUSES(valid, arrays[DRAW_BIAS_TOKENS].struct_size = 0, TAMIS_INVALID_ARGUMENT, "goes with");
    REFUSES(valid, arrays[DRAW_BIAS_VALUES].struct_size = 0, TAMIS_INVALID_ARGUMENT, "goes with");
    REFUSES(valid, arrays[DRAW_TOP_TOKENS].struct_size = 0, TAMIS_INVALID_ARGUMENT, "goes with");
    REFUSES(valid, arrays[DRAW_TOP_LOGPROBS].struct_size = 0, TAMIS_INVALID_ARGUMENT, "goes with");
    RUN_REFUSES(valid, arrays[DRAW_RESULT].struct_size = 0, TAMIS_INVALID_ARGUMENT, "NULL");
    RUN_REFUSES(valid, arrays[DRAW_SETTINGS].data = NULL, TAMIS_INVALID_ARGUMENT, "settings");
    RUN_REFUSES(valid, arrays[DRAW_SETTINGS].data = (char *)valid.arrays[DRAW_SETTINGS].data + 4,
                TAMIS_INVALID_ARGUMENT, "settings");
    RUN_REFUSES(valid, exec.struct_size = 0, TAMIS_INVALID_ARGUMENT, "struct_size");
    if (valid.distribution)
        RUN_REFUSES(valid,
                    arrays[DRAW_LOGPROBS] =
                        (tamis_array)TAMIS_ARRAY(valid.arrays[DRAW_STATUSES].data, TAMIS_F32, 1, ROWS),
                    TAMIS_INVALID_ARGUMENT, "logprobs must be NULL");
    assert_int_equal(draw_query(&valid, NULL), TAMIS_INVALID_ARGUMENT);
    valid.context = NULL;
    assert_int_equal(draw_run(&valid), TAMIS_INVALID_ARGUMENT);
    assert_int_equal(draw_query(&valid, &(size_t){0}), TAMIS_INVALID_ARGUMENT);
}

// A refusal writes nothing, and leaves the context usable.
static void bad_arguments_are_refused(tamis_context *context) {
    const struct batch *batch = batch_of(full_recipe);
    for (int distribution = 0; distribution < 2; distribution++) {
        struct draw_request request = varied_request(0);
        request.distribution = distribution;
        struct draw_call call = draw_call_create(context, batch, request);
        refuse_bad_arrays(call.arguments);
        refuse_what_is_past_a_limit(call.arguments);
        refuse_what_is_missing(call.arguments);
        assert_untouched(&call);
        assert_ok(context, draw_run(&call.arguments));
        check_outputs(&call, batch);
        draw_call_destroy(&call);
    }
}

static void options_and_statuses_may_be_absent(tamis_context *context) {
    struct batch batch = batch_repeating(1, 3, (float[]){1, 3, 2}, sampling_with(0, 0, 1, 0));
    struct draw_call call = draw_call_create(context, &batch, (struct draw_request){0});
    const tamis_array *arrays = call.arguments.arrays;
    size_t bytes;
    assert_ok(context, tamis_sample_workspace(context, &arrays[DRAW_LOGITS], NULL, &bytes));
    assert_int_equal(bytes, call.arguments.exec.workspace_bytes);
    assert_ok(context, tamis_sample(context, &call.arguments.exec, &arrays[DRAW_LOGITS],
                                    arrays[DRAW_SETTINGS].data, &arrays[DRAW_RESULT], NULL, NULL));
    struct outcome outcome = outcome_download(&call);
    assert_int_equal(outcome.tokens[0], 1);
    outcome_destroy(&outcome);
    draw_call_destroy(&call);
    batch_destroy(&batch);
}

static void ids_may_be_unsigned(tamis_context *context) {
    const struct batch *batch = batch_of(full_recipe);
    for (int wide = 0; wide < 2; wide++) {
        struct draw_call call = draw_call_create(
            context, batch,
            (struct draw_request){.wide_ids = wide, .unsigned_ids = true, .top_count = 2 * VOCABULARY});
        assert_ok(context, draw_run(&call.arguments));
        call.request.unsigned_ids = false; // the reference's
        check_outputs(&call, batch);
        draw_call_destroy(&call);
    }
}

static void without_statuses_a_failed_row_gets_no_valid_token(tamis_context *context) {
    struct batch batch = batch_repeating(1, 3, (float[]){1, NAN, 2}, sampling_with(1, 0, 1, 0));
    for (int wide = 0; wide < 2; wide++)
        for (int statuses = 0; statuses < 2; statuses++) {
            struct draw_call call =
                draw_call_create(context, &batch, (struct draw_request){.wide_ids = wide});
            if (!statuses)
                call.arguments.arrays[DRAW_STATUSES].struct_size = 0;
            assert_ok(context, draw_run(&call.arguments));
            const struct mirror *tokens = &call.mirrors[DRAW_RESULT];
            mirror_download(tokens);
            assert_memory_equal(mirror_row(tokens, 0), &(int64_t){statuses ? 0 : -1}, tokens->row_bytes);
            draw_call_destroy(&call);
        }
    batch_destroy(&batch);
}

static void arrays_of_no_columns_change_nothing(tamis_context *context) {
    const struct batch *batch = batch_of((struct batch_recipe){TAMIS_F32, ROWS, VOCABULARY, .seed = 1});
    struct draw_call call = draw_call_create(context, batch, (struct draw_request){.logprobs = true});
    tamis_array *arrays = call.arguments.arrays;
    arrays[DRAW_BIAS_TOKENS] = arrays[DRAW_HISTORY] = arrays[DRAW_TOP_TOKENS] =
        (tamis_array)TAMIS_ARRAY(NULL, TAMIS_I32, ROWS, 0);
    arrays[DRAW_BIAS_VALUES] = arrays[DRAW_TOP_LOGPROBS] = (tamis_array)TAMIS_ARRAY(NULL, TAMIS_F32, ROWS, 0);
    assert_ok(context, draw_run(&call.arguments));
    check_outputs(&call, batch);
    draw_call_destroy(&call);
}

static void no_rows_need_nothing(tamis_context *context) {
    const tamis_array rows = TAMIS_ARRAY(NULL, TAMIS_F32, 0, VOCABULARY);
    const tamis_array list = TAMIS_ARRAY(NULL, TAMIS_I32, 1, 0);
    size_t bytes = 1;
    assert_ok(context, tamis_sample_workspace(context, &rows, NULL, &bytes));
    assert_int_equal(bytes, 0);
    assert_ok(context, tamis_sample(context, NULL, &rows, NULL, &list, &list, NULL));
    assert_ok(context, tamis_sample_distribution(context, NULL, &rows, NULL, &rows, &list, NULL));
}

// A second run finds the workspace as the first left it.
static void the_workspace_is_exactly_what_the_query_says(tamis_context *context) {
    const struct batch *batches[] = {batch_of(full_recipe),
                                     batch_of((struct batch_recipe){TAMIS_F16, 2, 600000, .seed = 0})};
    for (int i = 0; i < 2; i++) {
        struct draw_call call = draw_call_create(context, batches[i], varied_request(i));
        if (call.arguments.exec.workspace_bytes) {
            RUN_REFUSES(call.arguments, exec.workspace_bytes--, TAMIS_TOO_SMALL, "workspace");
            RUN_REFUSES(call.arguments, exec.workspace = NULL, TAMIS_TOO_SMALL, "workspace");
            assert_untouched(&call);
        }
        for (int run = 0; run < 2; run++) {
            assert_ok(context, draw_run(&call.arguments));
            check_outputs(&call, batches[i]);
            mirror_poison(&call.mirrors[DRAW_RESULT]);
        }
        draw_call_destroy(&call);
    }
}

static void any_number_of_threads_gives_the_same(tamis_context *context) {
    if (context_on_gpu(context))
        skip();
    const struct batch *batch = batch_of((struct batch_recipe){TAMIS_F32, 20, 32000, WITH_MASK, 9, 50, 2});
    for (int threads = 1; threads <= 7; threads += 2) {
        tamis_context *other = backend_context(threads, 0);
        struct draw_call call = draw_call_create(other, batch, varied_request(threads));
        assert_ok(other, draw_run(&call.arguments));
        check_outputs(&call, batch);
        draw_call_destroy(&call);
        tamis_context_destroy(other);
    }
}

#if TAMIS_CUDA
// Captures the call on one batch, and replays it on others, whose every input differs.
static void check_graph(tamis_context *context, struct batch_recipe recipe, struct draw_request request) {
    struct draw_call call = draw_call_create(context, batch_of(recipe), request);
    struct capture capture = capture_begin();
    call.arguments.exec.stream = capture.stream;
    capture_end(&capture, context, draw_run(&call.arguments));
    assert_untouched(&call); // nothing ran outside the graph
    for (int replay = 0; replay < 3; replay++) {
        recipe.seed++;
        draw_call_load(&call, batch_of(recipe));
        capture_replay(&capture);
        check_outputs(&call, batch_of(recipe));
    }
    capture_destroy(&capture);
    draw_call_destroy(&call);
}

static void a_graph_replays_with_new_inputs(tamis_context *context) {
    if (!context_on_gpu(context))
        skip();
    check_graph(context, (struct batch_recipe){TAMIS_F32, 1, 128256, .seed = 9}, (struct draw_request){0});
    check_graph(context, (struct batch_recipe){TAMIS_BF16, 33, 5003, WITH_MASK | WITH_FAULTS, 9, 50, 1},
                varied_request(0));
    check_graph(context, (struct batch_recipe){TAMIS_F16, 4, 32000, .seed = 1},
                (struct draw_request){.distribution = true});
}

#define GRAPH_CASES(X) SAMPLE_VARIANTS(X, a_graph_replays_with_new_inputs)
#else
#define GRAPH_CASES(X)
#endif

#define CASES(X)                                                                                             \
    PLANNED_SAMPLE(X, bad_arguments_are_refused)                                                             \
    PLANNED_SAMPLE(X, no_rows_need_nothing)                                                                  \
    PLANNED_SAMPLE(X, any_number_of_threads_gives_the_same)                                                  \
    SAMPLE_VARIANTS(X, options_and_statuses_may_be_absent)                                                   \
    SAMPLE_VARIANTS(X, ids_may_be_unsigned)                                                                  \
    SAMPLE_VARIANTS(X, without_statuses_a_failed_row_gets_no_valid_token)                                    \
    SAMPLE_VARIANTS(X, arrays_of_no_columns_change_nothing)                                                  \
    SAMPLE_VARIANTS(X, the_workspace_is_exactly_what_the_query_says)                                         \
    GRAPH_CASES(X)

CASES(DEFINE_SAMPLE_CASE)

int main(int argc, char **argv) {
    const struct CMUnitTest tests[] = {CASES(LIST_SAMPLE_CASE)};
    return RUN_ON_BACKENDS(argc, argv, tests);
}
