#include "support/draws.h"

#include <inttypes.h>
#include <stdio.h>
#include <stdlib.h>
#include <string.h>

#include "format/floats.h"
#include "support/samples.h"

struct draw_request varied_request(int number) {
    static const int32_t top_counts[] = {5, 0, 20, TAMIS_MAX_TOP_LOGPROBS, 1};
    return (struct draw_request){.logprobs = true,
                                 .filtered = number % 2,
                                 .wide_ids = number % 3 == 1,
                                 .unsigned_ids = number % 6 >= 3,
                                 .layout = number / 2 % 2 ? LAYOUT_EXACT : LAYOUT_PADDED,
                                 .top_count = top_counts[number % 5]};
}

static const tamis_array *given(const struct draw_arguments *arguments, enum draw_array which) {
    return arguments->arrays[which].struct_size ? &arguments->arrays[which] : NULL;
}

static tamis_sample_options options_of(const struct draw_arguments *arguments) {
    return (tamis_sample_options){.struct_size = sizeof(tamis_sample_options),
                                  .flags = arguments->flags,
                                  .mask = given(arguments, DRAW_MASK),
                                  .bias_tokens = given(arguments, DRAW_BIAS_TOKENS),
                                  .bias_values = given(arguments, DRAW_BIAS_VALUES),
                                  .history = given(arguments, DRAW_HISTORY),
                                  .logprobs = given(arguments, DRAW_LOGPROBS),
                                  .top_tokens = given(arguments, DRAW_TOP_TOKENS),
                                  .top_logprobs = given(arguments, DRAW_TOP_LOGPROBS),
                                  .prompt_lengths = given(arguments, DRAW_PROMPT_LENGTHS),
                                  .scored_tokens = given(arguments, DRAW_SCORED_TOKENS),
                                  .scored_logprobs = given(arguments, DRAW_SCORED_LOGPROBS)};
}

// The query is shown no data.
tamis_status draw_query(const struct draw_arguments *arguments, size_t *bytes) {
    struct draw_arguments shapes = *arguments;
    for (int i = 0; i < DRAW_ARRAYS; i++)
        shapes.arrays[i].data = NULL;
    const tamis_sample_options options = options_of(&shapes);
    return tamis_sample_workspace(shapes.context, given(&shapes, DRAW_LOGITS), &options, bytes);
}

tamis_status draw_run(const struct draw_arguments *arguments) {
    const tamis_sample_options options = options_of(arguments);
    return (arguments->distribution ? tamis_sample_distribution : tamis_sample)(
        arguments->context, &arguments->exec, given(arguments, DRAW_LOGITS),
        arguments->arrays[DRAW_SETTINGS].data, given(arguments, DRAW_RESULT), given(arguments, DRAW_STATUSES),
        &options);
}

static tamis_type id_type(const struct draw_request *request) {
    if (request->unsigned_ids)
        return request->wide_ids ? TAMIS_U64 : TAMIS_U32;
    return request->wide_ids ? TAMIS_I64 : TAMIS_I32;
}

static void describe(char text[sizeof call_under_way], const tamis_context *context,
                     const struct batch *batch, const struct draw_request *request) {
    static const char *const variants[] = {"planned", "cluster", "cooperative", "spilled"};
    static const char *const draws[] = {"random", "zeros", "ones"};
    const struct batch_recipe *recipe = &batch->recipe;
    (void)snprintf(
        text, sizeof call_under_way,
        "%s of %d x %d %s (batch seed %d, extras %d), %s%s, %s layout, %s ids, %s, %d biases, history %d, "
        "%s logprobs, top %d, draw %s",
        request->distribution ? "distribution" : "tokens", recipe->rows, recipe->vocabulary,
        tamis_type_name(recipe->type), recipe->seed, recipe->extras, variants[context->forced.sample],
        context->forced.small_launches ? " split" : "", request->layout == LAYOUT_EXACT ? "exact" : "padded",
        tamis_type_name(id_type(request)), batch->mask ? "mask" : "no mask", recipe->biases,
        recipe->history_length,
        !request->logprobs  ? "no"
        : request->filtered ? "filtered"
                            : "raw",
        request->top_count, draws[context->forced.draw]);
}

static void add_array(struct draw_call *call, enum draw_array which, tamis_type type, int64_t rows,
                      int64_t columns) {
    call->mirrors[which] = mirror_create(call->arguments.context, type, rows, columns, call->request.layout);
    call->arguments.arrays[which] = call->mirrors[which].array;
}

static void add_arrays(struct draw_call *call, const struct batch *batch) {
    const struct batch_recipe *recipe = &batch->recipe;
    const struct draw_request *request = &call->request;
    const tamis_type ids = id_type(request);
    const int64_t rows = recipe->rows;
    add_array(call, DRAW_LOGITS, recipe->type, rows, recipe->vocabulary);
    add_array(call, DRAW_SETTINGS, TAMIS_U64, 1, rows * (int64_t)(sizeof(tamis_sampling) / sizeof(uint64_t)));
    if (batch->mask)
        add_array(call, DRAW_MASK, request->wide_ids ? TAMIS_U32 : TAMIS_I32, rows, mask_words(batch));
    if (recipe->biases) {
        add_array(call, DRAW_BIAS_TOKENS, ids, rows, recipe->biases);
        add_array(call, DRAW_BIAS_VALUES, TAMIS_F32, rows, recipe->biases);
    }
    if (recipe->history_length)
        add_array(call, DRAW_HISTORY, ids, rows, recipe->history_length);
    if (batch->prompt_lengths) // some are negative
        add_array(call, DRAW_PROMPT_LENGTHS, request->wide_ids ? TAMIS_I64 : TAMIS_I32, 1, rows);
    if (batch->scored_tokens) {
        add_array(call, DRAW_SCORED_TOKENS, ids, rows, SCORED_TOKENS);
        add_array(call, DRAW_SCORED_LOGPROBS, TAMIS_F32, rows, SCORED_TOKENS);
    }
    if (request->distribution)
        add_array(call, DRAW_RESULT, TAMIS_F32, rows, recipe->vocabulary);
    else
        add_array(call, DRAW_RESULT, ids, 1, rows);
    add_array(call, DRAW_STATUSES, TAMIS_I32, 1, rows);
    if (request->logprobs && !request->distribution)
        add_array(call, DRAW_LOGPROBS, TAMIS_F32, 1, rows);
    if (request->top_count) {
        add_array(call, DRAW_TOP_TOKENS, ids, rows, request->top_count);
        add_array(call, DRAW_TOP_LOGPROBS, TAMIS_F32, rows, request->top_count);
    }
}

static void add_workspace(struct draw_call *call) {
    tamis_context *context = call->arguments.context;
    size_t bytes;
    assert_ok(context, draw_query(&call->arguments, &bytes));
    call->workspace = mirror_create(context, TAMIS_U8, 1, (int64_t)bytes, call->request.layout);
    uint8_t *garbage = mirror_row(&call->workspace, 0);
    for (size_t i = 0; i < bytes; i++)
        garbage[i] = (uint8_t)(i * 157 + 1);
    mirror_upload(&call->workspace);
    call->arguments.exec = (tamis_exec)TAMIS_EXEC(NULL, call->workspace.array.data, bytes);
}

struct draw_call draw_call_create(tamis_context *context, const struct batch *batch,
                                  struct draw_request request) {
    describe(call_under_way, context, batch, &request);
    struct draw_call call = {.request = request,
                             .arguments = {context, request.distribution,
                                           .flags = request.filtered ? TAMIS_SAMPLE_FILTERED_LOGPROBS : 0}};
    const int32_t extras = batch->recipe.extras;
    call.arguments.flags |= (extras & WITH_PROBABILITIES ? TAMIS_SAMPLE_PROBABILITIES : 0) |
                            (extras & WITH_JOINT ? TAMIS_SAMPLE_JOINT : 0) |
                            (extras & WITH_PROMPTS_SPARED ? TAMIS_SAMPLE_SPARE_PROMPT : 0);
    add_arrays(&call, batch);
    add_workspace(&call);
    draw_call_load(&call, batch);
    return call;
}

static void load_bytes(const struct mirror *mirror, const void *packed) {
    for (int64_t row = 0; row < mirror->array.rows; row++)
        memcpy(mirror_row(mirror, row), (const char *)packed + (size_t)row * mirror->row_bytes,
               mirror->row_bytes);
}

static void load_halves(const struct mirror *mirror, const float *logits) {
    for (int64_t row = 0; row < mirror->array.rows; row++) {
        uint16_t *halves = mirror_row(mirror, row);
        for (int64_t id = 0; id < mirror->array.columns; id++, logits++)
            halves[id] = mirror->array.type == TAMIS_F16 ? f16_from_float(*logits)
                                                         : (uint16_t)(float_to_bits(*logits) >> 16);
    }
}

// Padding that I32 cannot hold stays padding.
static void load_ids(const struct mirror *mirror, const int64_t *ids) {
    const int bytes = type_bytes(mirror->array.type);
    for (int64_t row = 0; row < mirror->array.rows; row++)
        for (int64_t i = 0; i < mirror->array.columns; i++, ids++)
            set_bits_at(mirror_row(mirror, row), bytes, i,
                        (uint64_t)(bytes == 4 ? smaller(*ids, INT32_MAX) : *ids));
}

void draw_call_load(const struct draw_call *call, const struct batch *batch) {
    if (batch->recipe.type == TAMIS_F32)
        load_bytes(&call->mirrors[DRAW_LOGITS], batch->logits);
    else
        load_halves(&call->mirrors[DRAW_LOGITS], batch->logits);
    load_bytes(&call->mirrors[DRAW_SETTINGS], batch->settings);
    load_bytes(&call->mirrors[DRAW_MASK], batch->mask);
    load_ids(&call->mirrors[DRAW_BIAS_TOKENS], batch->bias_tokens);
    load_bytes(&call->mirrors[DRAW_BIAS_VALUES], batch->bias_values);
    load_ids(&call->mirrors[DRAW_HISTORY], batch->history);
    load_ids(&call->mirrors[DRAW_PROMPT_LENGTHS], batch->prompt_lengths);
    load_ids(&call->mirrors[DRAW_SCORED_TOKENS], batch->scored_tokens);
    for (int i = 0; i < DRAW_RESULT; i++)
        if (call->mirrors[i].host)
            mirror_upload(&call->mirrors[i]);
}

static void assert_unwritten(const struct mirror *input) {
    struct mirror now = *input;
    now.host = zeroed(input->bytes, 1);
    mirror_download(&now);
    assert_mirrors_equal(input, &now);
    free(now.host);
}

void draw_call_destroy(struct draw_call *call) {
    for (int i = 0; i < DRAW_ARRAYS; i++) {
        if (!call->mirrors[i].host)
            continue;
        if (i < DRAW_RESULT)
            assert_unwritten(&call->mirrors[i]);
        mirror_destroy(&call->mirrors[i]);
    }
    mirror_download(&call->workspace);
    mirror_destroy(&call->workspace);
    call_under_way[0] = '\0';
}

static float *download_floats(const struct mirror *mirror) {
    if (!mirror->host)
        return NULL;
    mirror_download(mirror);
    float *packed = zeroed((size_t)mirror->array.rows, mirror->row_bytes);
    for (int64_t row = 0; row < mirror->array.rows; row++)
        memcpy(packed + row * mirror->array.columns, mirror_row(mirror, row), mirror->row_bytes);
    return packed;
}

static int64_t *download_integers(const struct mirror *mirror) {
    if (!mirror->host)
        return NULL;
    mirror_download(mirror);
    const int64_t columns = mirror->array.columns;
    int64_t *packed = zeroed((size_t)(mirror->array.rows * columns), sizeof *packed);
    for (int64_t row = 0; row < mirror->array.rows; row++)
        for (int64_t i = 0; i < columns; i++)
            packed[row * columns + i] = type_bytes(mirror->array.type) == 4
                                            ? ((const int32_t *)mirror_row(mirror, row))[i]
                                            : ((const int64_t *)mirror_row(mirror, row))[i];
    return packed;
}

struct outcome outcome_download(const struct draw_call *call) {
    const struct mirror *result = &call->mirrors[DRAW_RESULT];
    return (struct outcome){.request = call->request,
                            .tokens = call->request.distribution ? NULL : download_integers(result),
                            .probabilities = call->request.distribution ? download_floats(result) : NULL,
                            .statuses = download_integers(&call->mirrors[DRAW_STATUSES]),
                            .logprobs = download_floats(&call->mirrors[DRAW_LOGPROBS]),
                            .top_tokens = download_integers(&call->mirrors[DRAW_TOP_TOKENS]),
                            .top_logprobs = download_floats(&call->mirrors[DRAW_TOP_LOGPROBS]),
                            .scored_logprobs = download_floats(&call->mirrors[DRAW_SCORED_LOGPROBS])};
}

struct outcome outcome_of(tamis_context *context, const struct batch *batch, struct draw_request request) {
    struct draw_call call = draw_call_create(context, batch, request);
    assert_ok(context, draw_run(&call.arguments));
    const struct outcome outcome = outcome_download(&call);
    draw_call_destroy(&call);
    return outcome;
}

void outcome_destroy(struct outcome *outcome) {
    free(outcome->tokens);
    free(outcome->statuses);
    free(outcome->top_tokens);
    free(outcome->probabilities);
    free(outcome->logprobs);
    free(outcome->top_logprobs);
    free(outcome->scored_logprobs);
}

bool wrong_row(const tamis_context *context, const struct batch *batch, const struct outcome *outcome,
               int64_t row, const char *format, ...) {
    char call[sizeof call_under_way], fault[300];
    describe(call, context, batch, &outcome->request);
    va_list values;
    va_start(values, format);
    (void)vsnprintf(fault, sizeof fault, format, values);
    va_end(values);
    const tamis_sampling *settings = &batch->settings[row];
    print_error("%s\n  row %" PRId64
                ", %s: temperature %g, flags %u, k %d, p %g, min-p %g, penalties %g %g %g\n  %s\n",
                call, row, logits_kind_name(batch->kinds[row]), settings->temperature, settings->flags,
                settings->top_k, settings->top_p, settings->min_p, settings->repetition_penalty,
                settings->frequency_penalty, settings->presence_penalty, fault);
    count_wrong_answer();
    return false;
}

struct compared_row {
    const tamis_context *context;
    const struct batch *batch;
    const struct outcome *outcome;
    int64_t row, wanted_row;
};

static bool same_integers(const struct compared_row *at, const char *name, const int64_t *got,
                          const int64_t *wanted, int64_t columns) {
    for (int64_t i = 0; got && i < columns; i++) {
        const int64_t ours = got[at->row * columns + i], theirs = wanted[at->wanted_row * columns + i];
        if (ours != theirs)
            return wrong_row(at->context, at->batch, at->outcome, at->row,
                             "%s [%" PRId64 "] is %" PRId64 ", not %" PRId64, name, i, ours, theirs);
    }
    return true;
}

static bool same_floats(const struct compared_row *at, const char *name, const float *got,
                        const float *wanted, int64_t columns) {
    for (int64_t i = 0; got && i < columns; i++) {
        const float ours = got[at->row * columns + i], theirs = wanted[at->wanted_row * columns + i];
        if (float_to_bits(ours) != float_to_bits(theirs) || ours != ours)
            return wrong_row(at->context, at->batch, at->outcome, at->row,
                             "%s [%" PRId64 "] is %.9g, not %.9g", name, i, ours, theirs);
    }
    return true;
}

void check_same_outcome(const tamis_context *context, const struct batch *batch, const struct outcome *got,
                        const struct outcome *wanted, int64_t first) {
    const int32_t top_count = got->request.top_count, vocabulary = batch->recipe.vocabulary;
    for (int64_t row = 0; row < batch->recipe.rows; row++) {
        const struct compared_row at = {context, batch, got, row, first + row};
        (void)(same_integers(&at, "status", got->statuses, wanted->statuses, 1) &&
               same_integers(&at, "token", got->tokens, wanted->tokens, 1) &&
               same_floats(&at, "probability", got->probabilities, wanted->probabilities, vocabulary) &&
               same_floats(&at, "logprob", got->logprobs, wanted->logprobs, 1) &&
               same_integers(&at, "top token", got->top_tokens, wanted->top_tokens, top_count) &&
               same_floats(&at, "top logprob", got->top_logprobs, wanted->top_logprobs, top_count) &&
               same_floats(&at, "scored logprob", got->scored_logprobs, wanted->scored_logprobs,
                           SCORED_TOKENS));
    }
}

bool variant_is_forced(const tamis_context *context) {
    return context->forced.sample != SAMPLE_ANY;
}
