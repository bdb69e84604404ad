#include "support/orderings.h"

#include <inttypes.h>
#include <stdio.h>
#include <stdlib.h>
#include <string.h>

enum { FILLER = 0xa5 }; // outputs cannot start as poison, which is also the index -1

const tamis_type index_types[4] = {TAMIS_I32, TAMIS_U32, TAMIS_I64, TAMIS_U64};

struct request random_request(enum operation operation, int64_t k, uint64_t *state) {
    static const tamis_type value_types[] = {TAMIS_F32, TAMIS_BF16, TAMIS_F64, TAMIS_I64};
    const uint64_t bits = random_bits(state);
    struct request request = {.operation = operation,
                              .payload = (operation == CALL_PAIRS ? value_types : index_types)[bits & 3]};
    request.without_keys = (operation == CALL_ARGSORT || operation == CALL_TOPK) && bits & 4;
    request.keys_in_place = operation != CALL_TOPK && !request.without_keys && bits & 8;
    request.values_in_place = operation == CALL_PAIRS && bits & 16;
    if (operation == CALL_TOPK) {
        request.k = k;
        request.unsorted = bits & 8;
        request.input_indices = bits & 16 && bits & 32;
        request.last_ties = bits & 64 && bits & 128;
    }
    return request;
}

static const uint8_t *sample_row(const struct sample *sample, int64_t row) {
    return sample->keys + row * tamis_row_bytes(sample->recipe.type, sample->recipe.columns);
}

static void upload_keys(const struct mirror *keys, const struct sample *sample) {
    for (int64_t row = 0; row < sample->recipe.rows; row++)
        memcpy(mirror_row(keys, row), sample_row(sample, row), keys->row_bytes);
    mirror_upload(keys);
}

static tamis_type length_type(const struct recipe *recipe) {
    return recipe->length_bytes == 8 ? TAMIS_I64 : TAMIS_I32;
}

void inputs_load(struct inputs *inputs, const struct sample *sample) {
    inputs->sample = sample;
    upload_keys(&inputs->keys, sample);
    for (int64_t row = 0; row < inputs->lengths.array.columns; row++)
        set_bits_at(mirror_row(&inputs->lengths, 0), sample->recipe.length_bytes, row,
                    (uint64_t)sample->stated_lengths[row]);
    mirror_upload(&inputs->lengths);
}

struct inputs inputs_create(tamis_context *context, const struct sample *sample, enum layout layout) {
    const struct recipe *recipe = &sample->recipe;
    struct inputs inputs = {.layout = layout};
    inputs.keys = mirror_create(context, recipe->type, recipe->rows, recipe->columns, layout);
    inputs.lengths = recipe->length_bytes
                         ? mirror_create(context, length_type(recipe), 1, recipe->rows, layout)
                         : mirror_create(context, TAMIS_I32, 0, 0, LAYOUT_EXACT);
    inputs_load(&inputs, sample);
    return inputs;
}

struct inputs random_inputs(tamis_context *context, struct recipe recipe, uint64_t *state) {
    return inputs_create(context, sample_of(recipe), random_below(2, state) ? LAYOUT_PADDED : LAYOUT_EXACT);
}

// Whether the device's copy still equals the host's.
static bool is_unchanged(const struct mirror *mirror) {
    if (!mirror->bytes)
        return true;
    void *now = zeroed(mirror->bytes, 1);
    assert_ok(mirror->context, tamis_copy(mirror->context, now, mirror->device, mirror->bytes));
    const bool equal = memcmp(now, mirror->host, mirror->bytes) == 0;
    free(now);
    return equal;
}

void inputs_destroy(struct inputs *inputs) {
    const struct recipe *recipe = &inputs->sample->recipe;
    if (!is_unchanged(&inputs->keys) || !is_unchanged(&inputs->lengths))
        fail_msg("the keys or lengths of %s %" PRId64 " x %" PRId64 " were written",
                 tamis_type_name(recipe->type), recipe->rows, recipe->columns);
    mirror_destroy(&inputs->keys);
    mirror_destroy(&inputs->lengths);
}

static const tamis_array *or_null(const tamis_array *array) {
    return array->struct_size || array->data ? array : NULL;
}

// Runs the call, or with `query` asks for its workspace.
static tamis_status dispatch(const struct arguments *arguments, bool query, size_t *bytes) {
    tamis_context *context = arguments->context;
    const tamis_exec *exec = &arguments->exec;
    const tamis_array *keys = or_null(&arguments->keys), *payload = or_null(&arguments->payload);
    const tamis_array *keys_out = or_null(&arguments->keys_out),
                      *payload_out = or_null(&arguments->payload_out);
    const tamis_sort_options sort = {sizeof sort, arguments->flags, .lengths = or_null(&arguments->lengths)};
    const tamis_topk_options topk = {sizeof topk, arguments->flags, sort.lengths, .input_indices = payload};
    switch (arguments->operation) {
    case CALL_SORT:
        return query ? tamis_sort_workspace(context, keys, keys_out, &sort, bytes)
                     : tamis_sort(context, exec, keys, keys_out, &sort);
    case CALL_ARGSORT:
        return query ? tamis_argsort_workspace(context, keys, payload_out, keys_out, &sort, bytes)
                     : tamis_argsort(context, exec, keys, payload_out, keys_out, &sort);
    case CALL_PAIRS:
        return query ? tamis_sort_pairs_workspace(context, keys, payload, keys_out, payload_out, &sort, bytes)
                     : tamis_sort_pairs(context, exec, keys, payload, keys_out, payload_out, &sort);
    default:
        return query ? tamis_topk_workspace(context, keys, payload_out, keys_out, &topk, bytes)
                     : tamis_topk(context, exec, keys, payload_out, keys_out, &topk);
    }
}

tamis_status arguments_query(const struct arguments *arguments, size_t *bytes) {
    return dispatch(arguments, true, bytes);
}

tamis_status arguments_run(const struct arguments *arguments) {
    return dispatch(arguments, false, NULL);
}

struct arguments arguments_for(tamis_context *context, const struct recipe *recipe,
                               const struct request *request) {
    const bool topk = request->operation == CALL_TOPK;
    const int64_t rows = recipe->rows, width = topk ? request->k : recipe->columns;
    struct arguments arguments = {.context = context,
                                  .operation = request->operation,
                                  .exec = TAMIS_EXEC(NULL, NULL, 0),
                                  .keys = TAMIS_ARRAY(NULL, recipe->type, rows, recipe->columns)};
    if (recipe->length_bytes)
        arguments.lengths = (tamis_array)TAMIS_ARRAY(NULL, length_type(recipe), 1, rows);
    if (request->operation == CALL_PAIRS || request->input_indices)
        arguments.payload = (tamis_array)TAMIS_ARRAY(NULL, request->payload, rows, recipe->columns);
    if (!request->without_keys)
        arguments.keys_out = (tamis_array)TAMIS_ARRAY(NULL, recipe->type, rows, width);
    if (request->operation != CALL_SORT)
        arguments.payload_out = (tamis_array)TAMIS_ARRAY(NULL, request->payload, rows, width);
    if (topk)
        arguments.flags = (recipe->descending ? 0 : TAMIS_TOPK_SMALLEST) |
                          (request->unsorted ? TAMIS_TOPK_UNSORTED : 0) |
                          (request->last_ties ? TAMIS_TOPK_LAST_TIES : 0);
    else
        arguments.flags = recipe->descending ? TAMIS_SORT_DESCENDING : 0;
    return arguments;
}

const char *describe_call(const tamis_context *context, const struct recipe *recipe,
                          const struct request *request) {
    static char text[300];
    static const char *const operations[] = {"sort", "argsort", "sort_pairs", "topk"};
    static const char *const sorts[] = {"any", "network", "block", "merge", "radix"};
    static const char *const selects[] = {"any", "block", "pyramid", "radix"};
    const struct forced_variants *forced = &context->forced;
    (void)snprintf(
        text, sizeof text,
        "%s %s %" PRId64 " x %" PRId64 ", k %" PRId64
        ", %s, %s, payload %s%s%s%s%s%s%s, lengths %s, sort %s, select %s%s",
        operations[request->operation], tamis_type_name(recipe->type), recipe->rows, recipe->columns,
        request->k, recipe->descending ? "descending" : "ascending", data_kind_name(recipe->kind),
        request->operation == CALL_SORT ? "none" : tamis_type_name(request->payload),
        request->without_keys ? ", no keys out" : "", request->keys_in_place ? ", keys in place" : "",
        request->values_in_place ? ", values in place" : "", request->unsorted ? ", unsorted" : "",
        request->input_indices ? ", input indices" : "", request->last_ties ? ", last ties" : "",
        recipe->length_bytes ? tamis_type_name(length_type(recipe)) : "none", sorts[forced->sort],
        selects[forced->select], forced->small_launches ? ", small launches" : "");
    return text;
}

static void note_under_way(const struct inputs *inputs, const struct request *request) {
    (void)snprintf(call_under_way, sizeof call_under_way, "%s, %s layout",
                   describe_call(inputs->keys.context, &inputs->sample->recipe, request),
                   inputs->layout == LAYOUT_PADDED ? "padded" : "exact");
}

// Every byte varies, and the order is not that of the columns.
static uint64_t payload_at(int64_t row, int64_t column, int bytes) {
    return (uint64_t)((row << 24) + column + 1) * 0x9e3779b97f4a7c15 >> (64 - 8 * bytes);
}

static void upload_payload(const struct mirror *payload) {
    const int bytes = type_bytes(payload->array.type);
    for (int64_t row = 0; row < payload->array.rows; row++) {
        void *elements = mirror_row(payload, row);
        for (int64_t column = 0; column < payload->array.columns; column++)
            set_bits_at(elements, bytes, column, payload_at(row, column, bytes));
    }
    mirror_upload(payload);
}

static void upload_filler(const struct mirror *output) {
    for (int64_t row = 0; row < output->array.rows; row++)
        memset(mirror_row(output, row), FILLER, output->row_bytes);
    mirror_upload(output);
}

void call_reset(const struct call *call) {
    if (call->request.keys_in_place)
        upload_keys(&call->keys_out, call->inputs->sample);
    else
        upload_filler(&call->keys_out);
    if (call->request.values_in_place)
        upload_payload(&call->payload_out);
    else
        upload_filler(&call->payload_out);
}

// Gives the array memory. An absent one gets an empty mirror.
static struct mirror mirror_for(tamis_context *context, tamis_array *array, enum layout layout) {
    if (!array->struct_size)
        return mirror_create(context, TAMIS_U8, 0, 0, LAYOUT_EXACT);
    const struct mirror mirror = mirror_create(context, array->type, array->rows, array->columns, layout);
    *array = mirror.array;
    return mirror;
}

// It starts one byte past an aligned address, so the library needs every byte that it asked for. Garbage is
// all ones in the exact layout, and random in the padded one.
static struct mirror workspace_for(struct arguments *arguments, enum layout layout) {
    size_t bytes = 0;
    assert_ok(arguments->context, arguments_query(arguments, &bytes));
    const size_t skipped = layout == LAYOUT_EXACT;
    const struct mirror mirror =
        mirror_create(arguments->context, TAMIS_U8, 1, (int64_t)(bytes + skipped), layout);
    if (layout == LAYOUT_PADDED) {
        uint8_t *garbage = mirror_row(&mirror, 0);
        for (uint64_t state = bytes, at = 0; at + sizeof state <= bytes; at += sizeof state)
            memcpy(garbage + at, &(uint64_t){random_bits(&state)}, sizeof state);
        mirror_upload(&mirror);
    }
    arguments->exec.workspace = (uint8_t *)mirror.array.data + skipped;
    arguments->exec.workspace_bytes = bytes;
    return mirror;
}

struct call call_create(const struct inputs *inputs, struct request request) {
    tamis_context *context = inputs->keys.context;
    note_under_way(inputs, &request);
    struct call call = {.inputs = inputs, .request = request};
    struct arguments *arguments = &call.arguments;
    *arguments = arguments_for(context, &inputs->sample->recipe, &request);
    // The query sees no data and no strides.
    call.workspace = workspace_for(arguments, inputs->layout);
    call.keys_out = mirror_for(context, &arguments->keys_out, inputs->layout);
    call.payload_out = mirror_for(context, &arguments->payload_out, inputs->layout);
    call.payload = mirror_for(context, request.values_in_place ? &(tamis_array){0} : &arguments->payload,
                              inputs->layout);
    upload_payload(&call.payload);
    arguments->keys = request.keys_in_place ? arguments->keys_out : inputs->keys.array;
    if (request.values_in_place)
        arguments->payload = arguments->payload_out;
    if (arguments->lengths.struct_size)
        arguments->lengths = inputs->lengths.array;
    call_reset(&call);
    return call;
}

void call_destroy(struct call *call) {
    mirror_destroy(&call->payload);
    mirror_destroy(&call->keys_out);
    mirror_destroy(&call->payload_out);
    mirror_destroy(&call->workspace);
    call_under_way[0] = '\0';
}

bool call_is_untouched(const struct call *call) {
    return is_unchanged(&call->keys_out) && is_unchanged(&call->payload_out);
}

// The column that each of the row's `width` outputs comes from, or -1.
static void find_sources(const struct call *call, int64_t row, int64_t width, int32_t *sources) {
    const int64_t columns = call->inputs->sample->recipe.columns;
    const int32_t *order = call->inputs->sample->order + row * columns;
    for (int64_t i = 0; i < width; i++)
        sources[i] = i < columns ? order[i] : -1;
    if (call->request.last_ties && 0 < width && width < columns && order[width] >= 0) {
        const struct sample *sample = call->inputs->sample;
        const int64_t first = row * columns, last = first + order[width - 1];
        int64_t end = width;
        while (end < columns && order[end] >= 0 && keys_tie(sample, first + order[end], last))
            end++;
        for (int64_t i = width - 1; i >= 0 && keys_tie(sample, first + order[i], last); i--)
            sources[i] = order[--end];
    }
    if (!call->request.unsorted)
        return;
    bool *chosen = zeroed((size_t)columns, sizeof *chosen);
    for (int64_t i = 0; i < width && sources[i] >= 0; i++)
        chosen[sources[i]] = true;
    for (int32_t column = 0; column < columns; column++)
        if (chosen[column])
            *sources++ = column;
    free(chosen);
}

static void expect_keys(const struct call *call, int64_t row, const int32_t *sources, void *wanted) {
    const int bytes = type_bytes(call->keys_out.array.type);
    const void *keys = sample_row(call->inputs->sample, row);
    const bool topk = call->request.operation == CALL_TOPK;
    const uint64_t padding = last_number(&call->inputs->sample->recipe);
    for (int64_t i = 0; i < call->keys_out.array.columns; i++)
        set_bits_at(wanted, bytes, i,
                    sources[i] >= 0 ? bits_at(keys, bytes, sources[i])
                    : topk          ? padding
                                    : bits_at(keys, bytes, i));
}

static void expect_payload(const struct call *call, int64_t row, const int32_t *sources, void *wanted) {
    const int bytes = type_bytes(call->payload_out.array.type);
    const bool pairs = call->request.operation == CALL_PAIRS;
    for (int64_t i = 0; i < call->payload_out.array.columns; i++) {
        const int64_t source = pairs && sources[i] < 0 ? i : sources[i];
        const bool carried = source >= 0 && (pairs || call->request.input_indices);
        set_bits_at(wanted, bytes, i, carried ? payload_at(row, source, bytes) : (uint64_t)source);
    }
}

static bool row_matches(const struct call *call, const struct mirror *output, int64_t row,
                        const void *wanted) {
    if (!output->row_bytes || memcmp(mirror_row(output, row), wanted, output->row_bytes) == 0)
        return true;
    const void *got = mirror_row(output, row);
    const int bytes = type_bytes(output->array.type);
    int64_t first = 0, count = 0;
    for (int64_t column = output->array.columns - 1; column >= 0; column--)
        if (bits_at(got, bytes, column) != bits_at(wanted, bytes, column)) {
            first = column;
            count++;
        }
    print_error("%s:\n    %s, row %" PRId64 " (length %" PRId64 "), column %" PRId64 ": got 0x%" PRIx64
                ", wanted 0x%" PRIx64 "; %" PRId64 " wrong in the row\n",
                call_under_way, output == &call->keys_out ? "keys" : "payload", row,
                call->inputs->sample->stated_lengths[row], first, bits_at(got, bytes, first),
                bits_at(wanted, bytes, first), count);
    return false;
}

bool call_is_right(const struct call *call) {
    note_under_way(call->inputs, &call->request);
    mirror_download(&call->keys_out);
    mirror_download(&call->payload_out);
    mirror_download(&call->workspace);
    assert_true(is_unchanged(&call->payload));
    const int64_t width = larger(call->keys_out.array.columns, call->payload_out.array.columns);
    int32_t *sources = zeroed((size_t)width, sizeof *sources);
    void *wanted = zeroed((size_t)width, sizeof(uint64_t));
    bool right = true;
    for (int64_t row = 0; right && row < call->inputs->sample->recipe.rows; row++) {
        find_sources(call, row, width, sources);
        expect_keys(call, row, sources, wanted);
        right = row_matches(call, &call->keys_out, row, wanted);
        expect_payload(call, row, sources, wanted);
        right &= row_matches(call, &call->payload_out, row, wanted);
    }
    free(sources);
    free(wanted);
    return right;
}

void check_call(const struct inputs *inputs, struct request request) {
    struct call call = call_create(inputs, request);
    assert_ok(call.arguments.context, arguments_run(&call.arguments));
    const bool right = call_is_right(&call);
    call_destroy(&call);
    if (!right)
        count_wrong_answer();
}

void check_known(tamis_context *context, const struct sample *sample, struct request request,
                 const int32_t *first_row) {
    request.payload = TAMIS_I32;
    struct inputs inputs = inputs_create(context, sample, LAYOUT_PADDED);
    struct call call = call_create(&inputs, request);
    assert_ok(context, arguments_run(&call.arguments));
    assert_true(call_is_right(&call));
    assert_memory_equal(mirror_row(&call.payload_out, 0), first_row, call.payload_out.row_bytes);
    call_destroy(&call);
    inputs_destroy(&inputs);
}
