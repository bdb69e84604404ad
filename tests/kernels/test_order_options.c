// Starts, second keys and translated indices, in the sorts and top-k, against the reference.
#include <inttypes.h>
#include <stdio.h>
#include <stdlib.h>
#include <string.h>

#include "support/ranks.h"
#include "support/refusals.h"

enum { FILLER = 0xa5, MOST_ROWS = 40, TABLE_ROWS = 3 };
enum shape { WHOLE_ROWS, LENGTHS, WINDOWS, STARTS_ALONE, SHARED_ROW, SHAPES };

enum array {
    KEYS,
    SECOND_KEYS,
    PAYLOAD, // values, or input indices
    STARTS,
    ROW_LENGTHS,
    OFFSETS,
    TABLE,
    TABLE_ROW_OF,
    KEYS_OUT,
    SECOND_OUT,
    PAYLOAD_OUT,
    ARRAYS
};

struct trial {
    tamis_context *context;
    struct request request;
    enum shape shape;
    enum layout layout;
    const struct sample *sample, *second;
    int64_t rows, max_length, page_size;
    int64_t firsts[MOST_ROWS], counts[MOST_ROWS]; // what the stated starts and lengths come to
    struct mirror arrays[ARRAYS];                 // those that are absent have no context
    bool second_in_place;
};

static struct mirror *add(struct trial *trial, enum array which, tamis_type type, int64_t rows,
                          int64_t columns) {
    trial->arrays[which] = mirror_create(trial->context, type, rows, columns, trial->layout);
    return &trial->arrays[which];
}

static const tamis_array *given(const struct trial *trial, enum array which) {
    return trial->arrays[which].context ? &trial->arrays[which].array : NULL;
}

static void set(const struct mirror *array, int64_t row, int64_t column, int64_t value) {
    set_bits_at(mirror_row(array, row), type_bytes(array->array.type), column, (uint64_t)value);
}

// Sign-extended if it has 4 bytes.
static int64_t get(const struct mirror *array, int64_t row, int64_t column) {
    const int bytes = type_bytes(array->array.type);
    const uint64_t bits = bits_at(mirror_row(array, row), bytes, column);
    return bytes == 4 ? (int32_t)bits : (int64_t)bits;
}

static tamis_type signed_type(uint64_t *state) {
    return random_below(2, state) ? TAMIS_I32 : TAMIS_I64;
}

static void add_sample(struct trial *trial, enum array which, const struct sample *sample) {
    const struct recipe *recipe = &sample->recipe;
    const struct mirror *keys = add(trial, which, recipe->type, recipe->rows, recipe->columns);
    for (int64_t row = 0; row < recipe->rows; row++)
        memcpy(mirror_row(keys, row), sample->keys + (size_t)row * keys->row_bytes, keys->row_bytes);
}

// Some starts and lengths lie beyond either end. In a shared row, a sort's windows follow one another.
static void add_windows(struct trial *trial, int64_t longest, uint64_t *state) {
    const int64_t width = trial->sample->recipe.columns;
    const bool has_starts = trial->shape >= WINDOWS, in_turn = trial->request.operation != CALL_TOPK;
    const struct mirror *starts = has_starts ? add(trial, STARTS, signed_type(state), 1, trial->rows) : NULL;
    const struct mirror *lengths = trial->shape != WHOLE_ROWS && trial->shape != STARTS_ALONE
                                       ? add(trial, ROW_LENGTHS, signed_type(state), 1, trial->rows)
                                       : NULL;
    if (trial->shape == SHARED_ROW || (has_starts && random_below(2, state)))
        trial->max_length = longest;
    for (int64_t row = 0, end = 0; row < trial->rows; row++) {
        int64_t start = row % 7 == 3 ? -5 : row % 7 == 5 ? width + 2 : random_size(width, state) - 1;
        if (trial->shape == SHARED_ROW && in_turn)
            start = end + (row % 3 == 1 ? random_below(5, state) : 0);
        const int64_t length = row % 5 == 4   ? -(row % 2)
                               : row % 5 == 2 ? width + 1
                               : row % 5 == 1 ? random_size(longest, state)
                                              : longest - random_below(longest / 2 + 1, state);
        if (starts)
            set(starts, 0, row, start);
        if (lengths)
            set(lengths, 0, row, length);
        trial->firsts[row] = starts ? smaller(larger(start, 0), width) : 0;
        trial->counts[row] = smaller(smaller(lengths ? larger(length, 0) : width, width - trial->firsts[row]),
                                     trial->max_length ? trial->max_length : width);
        end = trial->firsts[row] + trial->counts[row];
    }
}

// The table is a little too short, and has holes. One row has no row of it.
static void add_translation(struct trial *trial, int64_t longest, uint64_t *state) {
    if (random_below(2, state)) {
        const struct mirror *offsets = add(trial, OFFSETS, signed_type(state), 1, trial->rows);
        for (int64_t row = 0; row < trial->rows; row++)
            set(offsets, 0, row, random_below(20, state) - 4);
    }
    if (random_below(2, state))
        return;
    static const int64_t sizes[] = {0, 1, 16, 24};
    trial->page_size = sizes[random_below(COUNT_OF(sizes), state)];
    if (random_below(2, state)) {
        const struct mirror *row_of = add(trial, TABLE_ROW_OF, signed_type(state), 1, trial->rows);
        for (int64_t row = 0; row < trial->rows; row++)
            set(row_of, 0, row, row == 1 ? (longest % 2 ? -1 : TABLE_ROWS) : random_below(TABLE_ROWS, state));
    }
    const struct mirror *table = add(trial, TABLE, index_types[random_below(4, state)],
                                     given(trial, TABLE_ROW_OF) ? TABLE_ROWS : trial->rows,
                                     longest * 7 / 8 / larger(trial->page_size, 1));
    for (int64_t row = 0; row < table->array.rows; row++)
        for (int64_t page = 0; page < table->array.columns; page++)
            set(table, row, page, random_below(10, state) ? random_below(1 << 20, state) : -1);
}

static void add_payloads(struct trial *trial, uint64_t *state) {
    const struct request *request = &trial->request;
    const struct recipe *recipe = &trial->sample->recipe;
    const bool topk = request->operation == CALL_TOPK;
    if (request->operation == CALL_PAIRS || request->input_indices) {
        const struct mirror *payload = add(trial, PAYLOAD, request->payload, recipe->rows, recipe->columns);
        for (int64_t row = 0; row < recipe->rows; row++)
            for (int64_t column = 0; column < recipe->columns; column++)
                set(payload, row, column,
                    topk ? random_below(recipe->columns + 1, state) - 1 : (int64_t)random_bits(state));
    }
    const int64_t rows = topk ? trial->rows : recipe->rows, columns = topk ? request->k : recipe->columns;
    if (!request->without_keys)
        add(trial, KEYS_OUT, recipe->type, rows, columns);
    if (request->operation != CALL_SORT)
        add(trial, PAYLOAD_OUT, request->payload, rows, columns);
    if (trial->second && !topk && random_below(3, state)) {
        add(trial, SECOND_OUT, trial->second->recipe.type, rows, columns);
        trial->second_in_place = random_below(2, state);
    }
}

// In place, an output starts as a copy of its input and is passed as both.
static const tamis_array *start_output(const struct trial *trial, enum array input, enum array output,
                                       bool in_place) {
    const struct mirror *out = &trial->arrays[output];
    for (int64_t row = 0; row < out->array.rows; row++)
        if (in_place)
            memcpy(mirror_row(out, row), mirror_row(&trial->arrays[input], row), out->row_bytes);
        else
            memset(mirror_row(out, row), FILLER, out->row_bytes);
    return given(trial, in_place ? output : input);
}

static void run(const struct trial *trial) {
    tamis_context *context = trial->context;
    const struct request *request = &trial->request;
    const tamis_array *keys = start_output(trial, KEYS, KEYS_OUT, request->keys_in_place),
                      *second = start_output(trial, SECOND_KEYS, SECOND_OUT, trial->second_in_place),
                      *payload = start_output(trial, PAYLOAD, PAYLOAD_OUT, request->values_in_place),
                      *keys_out = given(trial, KEYS_OUT), *payload_out = given(trial, PAYLOAD_OUT);
    for (int i = 0; i < ARRAYS; i++)
        if (given(trial, (enum array)i))
            mirror_upload(&trial->arrays[i]);
    const bool descending = trial->sample->recipe.descending,
               second_descending = trial->second && trial->second->recipe.descending;
    const tamis_sort_options sort = {sizeof sort,
                                     (descending ? TAMIS_SORT_DESCENDING : 0) |
                                         (second_descending ? TAMIS_SORT_SECOND_DESCENDING : 0),
                                     given(trial, ROW_LENGTHS),
                                     given(trial, STARTS),
                                     trial->max_length,
                                     second,
                                     given(trial, SECOND_OUT)};
    const tamis_topk_options topk = {
        sizeof topk,
        (descending ? 0 : TAMIS_TOPK_SMALLEST) | (second_descending ? TAMIS_TOPK_SECOND_DESCENDING : 0) |
            (request->unsorted ? TAMIS_TOPK_UNSORTED : 0) | (request->last_ties ? TAMIS_TOPK_LAST_TIES : 0),
        sort.lengths,
        payload,
        sort.starts,
        trial->max_length,
        second,
        given(trial, OFFSETS),
        given(trial, TABLE),
        given(trial, TABLE_ROW_OF),
        trial->page_size};
    size_t bytes = 0;
    const enum operation operation = request->operation;
    assert_ok(context,
              operation == CALL_SORT ? tamis_sort_workspace(context, keys, keys_out, &sort, &bytes)
              : operation == CALL_ARGSORT
                  ? tamis_argsort_workspace(context, keys, payload_out, keys_out, &sort, &bytes)
              : operation == CALL_PAIRS
                  ? tamis_sort_pairs_workspace(context, keys, payload, keys_out, payload_out, &sort, &bytes)
                  : tamis_topk_workspace(context, keys, payload_out, keys_out, &topk, &bytes));
    struct mirror workspace = garbage_create(context, bytes, trial->layout);
    const tamis_exec exec = TAMIS_EXEC(NULL, workspace.array.data, bytes);
    assert_ok(context, operation == CALL_SORT ? tamis_sort(context, &exec, keys, keys_out, &sort)
                       : operation == CALL_ARGSORT
                           ? tamis_argsort(context, &exec, keys, payload_out, keys_out, &sort)
                       : operation == CALL_PAIRS
                           ? tamis_sort_pairs(context, &exec, keys, payload, keys_out, payload_out, &sort)
                           : tamis_topk(context, &exec, keys, payload_out, keys_out, &topk));
    mirror_download(&workspace);
    mirror_destroy(&workspace);
    for (int i = KEYS_OUT; i < ARRAYS; i++)
        if (given(trial, (enum array)i))
            mirror_download(&trial->arrays[i]);
}

static bool holds(const struct trial *trial, enum array output, int64_t row, int64_t column, int64_t wanted) {
    const struct mirror *out = &trial->arrays[output];
    if (!out->context)
        return true;
    const int64_t got = get(out, row, column);
    if (!((uint64_t)(got ^ wanted) << (64 - 8 * type_bytes(out->array.type))))
        return true;
    print_error("%s:\n    array %d, row %" PRId64 ", column %" PRId64 ": got %" PRId64 ", wanted %" PRId64
                "\n",
                call_under_way, output, row, column, got, wanted);
    return false;
}

static int32_t *order_of_row(const struct trial *trial, int64_t row, int64_t *first) {
    *first = (trial->shape == SHARED_ROW ? 0 : row * trial->sample->recipe.columns) + trial->firsts[row];
    return order_of_run(trial->sample, trial->second, *first, trial->counts[row]);
}

static bool sort_is_right(const struct trial *trial) {
    const struct recipe *recipe = &trial->sample->recipe;
    const int64_t width = recipe->columns, count = recipe->rows * width;
    int64_t *sources = zeroed((size_t)count, sizeof *sources),
            *indices = zeroed((size_t)count, sizeof *indices);
    for (int64_t i = 0; i < count; i++)
        sources[i] = i % width, indices[i] = -1;
    for (int64_t row = 0, first; row < trial->rows; row++) {
        int32_t *order = order_of_row(trial, row, &first);
        for (int64_t i = 0; i < trial->counts[row]; i++)
            sources[first + i] = trial->firsts[row] + order[i], indices[first + i] = order[i];
        free(order);
    }
    bool right = true;
    for (int64_t i = 0; right && i < count; i++) {
        const int64_t row = i / width, column = i % width;
        right = holds(trial, KEYS_OUT, row, column, get(&trial->arrays[KEYS], row, sources[i])) &&
                holds(trial, PAYLOAD_OUT, row, column,
                      given(trial, PAYLOAD) ? get(&trial->arrays[PAYLOAD], row, sources[i]) : indices[i]) &&
                (!trial->second ||
                 holds(trial, SECOND_OUT, row, column, get(&trial->arrays[SECOND_KEYS], row, sources[i])));
    }
    free(sources);
    free(indices);
    return right;
}

static int64_t translated(const struct trial *trial, int64_t row, int64_t index) {
    if (index == -1)
        return -1;
    index += given(trial, OFFSETS) ? get(&trial->arrays[OFFSETS], 0, row) : 0;
    const tamis_array *table = given(trial, TABLE);
    if (!table)
        return index;
    const int64_t size = larger(trial->page_size, 1);
    const int64_t own = given(trial, TABLE_ROW_OF) ? get(&trial->arrays[TABLE_ROW_OF], 0, row) : row;
    if (own < 0 || own >= table->rows || index < 0 || index >= table->columns * size)
        return -1;
    const int64_t page = get(&trial->arrays[TABLE], own, index / size);
    return page < 0 ? -1 : page * size + index % size;
}

static bool entries_tie(const struct trial *trial, int64_t a, int64_t b) {
    return keys_tie(trial->sample, a, b) && (!trial->second || keys_tie(trial->second, a, b));
}

static int by_column(const void *a, const void *b) {
    return *(const int32_t *)a - *(const int32_t *)b;
}

static bool topk_row_is_right(const struct trial *trial, int64_t row) {
    int64_t first;
    int32_t *order = order_of_row(trial, row, &first);
    const int64_t k = smaller(trial->request.k, trial->counts[row]),
                  key_row = trial->shape == SHARED_ROW ? 0 : row;
    if (trial->request.last_ties && k) {
        int64_t start = k - 1, end = k;
        while (start > 0 && entries_tie(trial, first + order[start - 1], first + order[start]))
            start--;
        while (end < trial->counts[row] && entries_tie(trial, first + order[end], first + order[start]))
            end++;
        memmove(order + start, order + end - (k - start), (size_t)(k - start) * sizeof *order);
    }
    if (trial->request.unsorted)
        qsort(order, (size_t)k, sizeof *order, by_column);
    bool right = true;
    for (int64_t i = 0; right && i < trial->request.k; i++) {
        const int64_t column = i < k ? trial->firsts[row] + order[i] : -1;
        const int64_t index = i >= k                  ? -1
                              : given(trial, PAYLOAD) ? get(&trial->arrays[PAYLOAD], key_row, column)
                                                      : order[i];
        right = holds(trial, PAYLOAD_OUT, row, i, translated(trial, row, index)) &&
                holds(trial, KEYS_OUT, row, i,
                      i < k ? get(&trial->arrays[KEYS], key_row, column)
                            : (int64_t)last_number(&trial->sample->recipe));
    }
    free(order);
    return right;
}

static const struct sample *random_sample(int key_bytes, int64_t rows, int64_t columns, bool with_ties,
                                          uint64_t *state) {
    static const enum data_kind tying[] = {DATA_FEW_VALUED, DATA_NAN_LADEN, DATA_EXTREMES};
    struct recipe recipe = random_recipe(key_bytes, rows, columns, state);
    recipe.length_bytes = 0;
    recipe.kind = with_ties ? tying[random_below(COUNT_OF(tying), state)] : recipe.kind;
    return sample_of(recipe);
}

static void check(tamis_context *context, enum operation operation, enum shape shape, bool with_second,
                  int64_t longest, uint64_t seed) {
    uint64_t *state = &(uint64_t){seed};
    const bool topk = operation == CALL_TOPK;
    struct trial trial = {context, random_request(operation, random_size(longest + 5, state), state), shape,
                          random_below(2, state) ? LAYOUT_PADDED : LAYOUT_EXACT,
                          .rows = longest > 5000  ? 4
                                  : longest > 300 ? 8
                                                  : MOST_ROWS};
    const int64_t rows = shape == SHARED_ROW ? 1 : trial.rows;
    const int64_t width = shape == SHARED_ROW ? longest * trial.rows / 2
                          : shape >= WINDOWS  ? longest + 37
                                              : longest;
    const int widths = topk && with_second ? 3 : 4;
    trial.sample = random_sample(1 << random_below(widths, state), rows, width, with_second, state);
    add_sample(&trial, KEYS, trial.sample);
    if (with_second) {
        trial.second = random_sample(1 << random_below(widths, state), rows, width, false, state);
        add_sample(&trial, SECOND_KEYS, trial.second);
    }
    add_windows(&trial, longest, state);
    add_payloads(&trial, state);
    if (topk)
        add_translation(&trial, longest, state);
    (void)snprintf(call_under_way, sizeof call_under_way,
                   "%s, shape %d, max_length %" PRId64 ", second keys %s, seed %" PRIu64,
                   describe_call(context, &trial.sample->recipe, &trial.request), shape, trial.max_length,
                   with_second ? tamis_type_name(trial.second->recipe.type) : "none", seed);
    run(&trial);
    bool right = topk || sort_is_right(&trial);
    for (int64_t row = 0; topk && right && row < trial.rows; row++)
        right = topk_row_is_right(&trial, row);
    for (int i = 0; i < ARRAYS; i++)
        if (given(&trial, (enum array)i))
            mirror_destroy(&trial.arrays[i]);
    call_under_way[0] = '\0';
    if (!right)
        count_wrong_answer();
}

static void check_every_shape(tamis_context *context, enum operation operation, int64_t longest, int round) {
    for (enum shape shape = 0; shape < SHAPES; shape++)
        for (int with_second = shape < WINDOWS && operation != CALL_TOPK; with_second < 2; with_second++)
            check(context, operation, shape, with_second, longest,
                  (((uint64_t)(longest * 16 + round) * 4 + operation) * SHAPES + shape) * 2 +
                      (uint64_t)with_second);
}

static void small_sorts(tamis_context *context) {
    const enum sort_variant variant = context->forced.sort;
    for (enum operation operation = CALL_SORT; operation <= CALL_PAIRS; operation++)
        check_every_shape(context, operation,
                          variant == SORT_NETWORK ? 77
                          : variant == SORT_ANY   ? 200
                                                  : 1501,
                          0);
}

// A forced variant gets the longest rows that it takes.
static void sorts(tamis_context *context) {
    static const int64_t lengths[] = {1, 9, 256, 700, 20011};
    const enum sort_variant variant = context->forced.sort;
    const int64_t own = variant == SORT_NETWORK ? 256 : variant == SORT_BLOCK ? 700 : 20011;
    for (size_t i = 0; i < COUNT_OF(lengths); i++)
        for (enum operation operation = CALL_SORT; operation <= CALL_PAIRS; operation++)
            if (variant == SORT_ANY || lengths[i] == own)
                check_every_shape(context, operation, lengths[i], 1);
}

static void small_selections(tamis_context *context) {
    check_every_shape(context, CALL_TOPK, context->forced.select <= SELECT_BLOCK ? 301 : 3001, 0);
}

static void selections(tamis_context *context) {
    static const int64_t lengths[] = {1, 20, 130, 1000, 4099, 40009};
    for (size_t i = 0; i < COUNT_OF(lengths); i++)
        for (int round = 1; round <= (lengths[i] > 5000 || context->forced.select != SELECT_ANY ? 1 : 4);
             round++)
            check_every_shape(context, CALL_TOPK, lengths[i], round);
}

// Long enough for the CPU's threads to share a row.
static void long_windows(tamis_context *context) {
    check(context, CALL_PAIRS, SHARED_ROW, true, 70001, 1);
    check(context, CALL_TOPK, WINDOWS, false, 140001, 2);
}

static void bad_options_are_refused(tamis_context *context) {
    const tamis_array keys = TAMIS_ARRAY(NULL, TAMIS_F32, 1, 100),
                      wide = TAMIS_ARRAY(NULL, TAMIS_I64, 1, 100), list = TAMIS_ARRAY(NULL, TAMIS_I32, 1, 4),
                      indices = TAMIS_ARRAY(NULL, TAMIS_I32, 4, 5);
    const tamis_topk_options valid = {sizeof valid, .starts = &list, .max_length = 10};
    size_t bytes;
    assert_ok(context, tamis_topk_workspace(context, &keys, &indices, NULL, &valid, &bytes));
#define TOPK_REFUSES(change, status, words)                                                                  \
    do {                                                                                                     \
        tamis_topk_options options = valid;                                                                  \
        options.change;                                                                                      \
        assert_status(context, #change,                                                                      \
                      tamis_topk_workspace(context, &keys, &indices, NULL, &options, &bytes), status,        \
                      words);                                                                                \
    } while (0)
    TOPK_REFUSES(max_length = 0, TAMIS_INVALID_ARGUMENT, "need max_length");
    TOPK_REFUSES(max_length = -1, TAMIS_INVALID_ARGUMENT, "at least 0");
    TOPK_REFUSES(starts = NULL, TAMIS_INVALID_ARGUMENT, "goes with starts");
    TOPK_REFUSES(starts = &keys, TAMIS_UNSUPPORTED, "starts must be I32");
    TOPK_REFUSES(starts = &wide, TAMIS_INVALID_ARGUMENT, "indices must be 100 x 5");
    TOPK_REFUSES(lengths = &wide, TAMIS_INVALID_ARGUMENT, "lengths must be 1 x 4");
    TOPK_REFUSES(second_keys = &wide, TAMIS_UNSUPPORTED, "at most 8 bytes together");
    TOPK_REFUSES(second_keys = &list, TAMIS_INVALID_ARGUMENT, "second_keys must be 1 x 100");
    TOPK_REFUSES(index_offsets = &wide, TAMIS_INVALID_ARGUMENT, "index_offsets must be 1 x 4");
    TOPK_REFUSES(page_size = 16, TAMIS_INVALID_ARGUMENT, "go with page_table");
    TOPK_REFUSES(page_table_rows = &list, TAMIS_INVALID_ARGUMENT, "go with page_table");
    TOPK_REFUSES(page_table = &keys, TAMIS_UNSUPPORTED, "page_table must be I32");
    TOPK_REFUSES(page_table = &wide, TAMIS_INVALID_ARGUMENT, "page_table must be 4 x 100");
    const tamis_sort_options sort = {sizeof sort, .sorted_second_keys = &wide};
    assert_status(context, "no second keys", tamis_sort_workspace(context, &keys, &keys, &sort, &bytes),
                  TAMIS_INVALID_ARGUMENT, "second_keys is NULL");
}

static void the_cpu_refuses_to_sort_rows_that_overlap(void **state) {
    (void)state;
    tamis_context *context = cpu_context();
    int32_t data[] = {4, 3, 2, 1}, workspace[1024];
    const tamis_array keys = TAMIS_ARRAY(data, TAMIS_I32, 1, 4),
                      starts = TAMIS_ARRAY(((int32_t[]){0, 1}), TAMIS_I32, 1, 2);
    const tamis_sort_options options = {sizeof options, .starts = &starts, .max_length = 2};
    assert_status(context, "overlap",
                  tamis_sort(context, &(tamis_exec)TAMIS_EXEC(NULL, workspace, sizeof workspace), &keys,
                             &keys, &options),
                  TAMIS_INVALID_ARGUMENT, "row 1 starts at 1, before an earlier one ends at 2");
    assert_int_equal(data[0], 4);
    tamis_context_destroy(context);
}

#define CASES(X)                                                                                             \
    SORT_VARIANTS(X, small_sorts)                                                                            \
    SELECT_VARIANTS(X, small_selections)                                                                     \
    SORT_VARIANTS(X, sorts)                                                                                  \
    SELECT_VARIANTS(X, selections)                                                                           \
    NO_VARIANT(X, long_windows)                                                                              \
    NO_VARIANT(X, bad_options_are_refused)

CASES(DEFINE_CASE)

int main(int argc, char **argv) {
    const struct CMUnitTest tests[] = {CASES(LIST_CASE)
                                           cmocka_unit_test(the_cpu_refuses_to_sort_rows_that_overlap)};
    return RUN_ON_BACKENDS(argc, argv, tests);
}
