/* The calls that take many arrays: sorts, top-k and sampling with all their options.
 *
 * Arrays come by name, and each is seen as one tamis_array, so the caller has checked that their shapes
 * agree. */
#include "call.h"

#include <string.h>

// clang-format off
#define MATRICES(X) \
    X(keys) X(values) X(second_keys) X(input_indices) X(page_table) X(sorted_keys) X(sorted_values) \
    X(indices) X(logits) X(mask) X(history) X(bias_tokens) X(bias_values) X(scored_tokens) X(distribution) \
    X(top_tokens) X(top_logprobs) X(scored_logprobs) X(target_probabilities) X(draft_probabilities) \
    X(drafts) X(chains)
// Those that the library takes as one row, whatever their shape.
#define LISTS(X) \
    X(starts) X(lengths) X(index_offsets) X(page_table_rows) X(settings) X(prompt_lengths) X(tokens) \
    X(logprobs) X(accepted) X(statuses)
// clang-format on

#define DECLARE(name) tamis_array name;
#define DESCRIBE_MATRIX(name) {#name, offsetof(struct operands, name), false},
#define DESCRIBE_LIST(name) {#name, offsetof(struct operands, name), true},

struct operands {
    MATRICES(DECLARE)
    LISTS(DECLARE)
    uint32_t flags;
    long long max_length, page_size;
};

static const struct operand {
    const char *name;
    size_t offset;
    bool is_list;
} operands[] = {MATRICES(DESCRIBE_MATRIX) LISTS(DESCRIBE_LIST)};

static const tamis_array *given(const tamis_array *array) {
    return array->struct_size ? array : NULL;
}

static tamis_status run_sort(tamis_context *context, const tamis_exec *exec, const tamis_array *unused,
                             const void *arguments, size_t *bytes) {
    (void)unused;
    const struct operands *all = arguments;
    const tamis_sort_options options = {sizeof options,       all->flags,
                                        given(&all->lengths), given(&all->starts),
                                        all->max_length,      .second_keys = given(&all->second_keys)};
    const tamis_array *keys = &all->keys, *sorted = given(&all->sorted_keys);
    if (given(&all->values))
        return exec ? tamis_sort_pairs(context, exec, keys, &all->values, sorted, &all->sorted_values,
                                       &options)
                    : tamis_sort_pairs_workspace(context, keys, &all->values, sorted, &all->sorted_values,
                                                 &options, bytes);
    if (given(&all->indices))
        return exec ? tamis_argsort(context, exec, keys, &all->indices, sorted, &options)
                    : tamis_argsort_workspace(context, keys, &all->indices, sorted, &options, bytes);
    return exec ? tamis_sort(context, exec, keys, sorted, &options)
                : tamis_sort_workspace(context, keys, sorted, &options, bytes);
}

static tamis_status run_topk(tamis_context *context, const tamis_exec *exec, const tamis_array *unused,
                             const void *arguments, size_t *bytes) {
    (void)unused;
    const struct operands *all = arguments;
    const tamis_topk_options options = {.struct_size = sizeof options,
                                        .flags = all->flags,
                                        .lengths = given(&all->lengths),
                                        .input_indices = given(&all->input_indices),
                                        .starts = given(&all->starts),
                                        .max_length = all->max_length,
                                        .second_keys = given(&all->second_keys),
                                        .index_offsets = given(&all->index_offsets),
                                        .page_table = given(&all->page_table),
                                        .page_table_rows = given(&all->page_table_rows),
                                        .page_size = all->page_size};
    return exec
               ? tamis_topk(context, exec, &all->keys, &all->indices, &all->sorted_keys, &options)
               : tamis_topk_workspace(context, &all->keys, &all->indices, &all->sorted_keys, &options, bytes);
}

static tamis_status run_sample(tamis_context *context, const tamis_exec *exec, const tamis_array *unused,
                               const void *arguments, size_t *bytes) {
    (void)unused;
    const struct operands *all = arguments;
    const tamis_sample_options options = {.struct_size = sizeof options,
                                          .flags = all->flags,
                                          .mask = given(&all->mask),
                                          .bias_tokens = given(&all->bias_tokens),
                                          .bias_values = given(&all->bias_values),
                                          .history = given(&all->history),
                                          .logprobs = given(&all->logprobs),
                                          .top_tokens = given(&all->top_tokens),
                                          .top_logprobs = given(&all->top_logprobs),
                                          .prompt_lengths = given(&all->prompt_lengths),
                                          .scored_tokens = given(&all->scored_tokens),
                                          .scored_logprobs = given(&all->scored_logprobs)};
    if (!exec)
        return tamis_sample_workspace(context, &all->logits, &options, bytes);
    if (given(&all->distribution))
        return tamis_sample_distribution(context, exec, &all->logits, all->settings.data, &all->distribution,
                                         given(&all->statuses), &options);
    return tamis_sample(context, exec, &all->logits, all->settings.data, &all->tokens, given(&all->statuses),
                        &options);
}

static tamis_status run_verify(tamis_context *context, const tamis_exec *exec, const tamis_array *unused,
                               const void *arguments, size_t *bytes) {
    (void)unused;
    const struct operands *all = arguments;
    const tamis_verify_options options = {sizeof options, 0, given(&all->draft_probabilities), &all->accepted,
                                          given(&all->statuses)};
    if (exec)
        return tamis_verify_drafts(context, exec, &all->target_probabilities, &all->drafts,
                                   all->settings.data, &all->chains, &options);
    *bytes = 0;
    return TAMIS_OK;
}

static const struct operand *operand_named(PyObject *name) {
    for (size_t i = 0; i < sizeof operands / sizeof *operands; i++)
        if (PyUnicode_CompareWithASCIIString(name, operands[i].name) == 0)
            return &operands[i];
    PyErr_Format(PyExc_KeyError, "%R", name);
    return NULL;
}

// Returns false if the rows are not at one stride that the library takes.
static bool store(const struct operand *operand, const struct view *view, struct operands *all) {
    struct batch batch;
    tamis_array *array = (tamis_array *)((char *)all + operand->offset);
    batch_plan(&view, 1, &batch);
    batch_slice(&batch, 0, array);
    if (!operand->is_list)
        return batch.slices == 1;
    const bool is_packed = array->rows <= 1 || view->is_empty || array->row_stride == view->row_bytes;
    *array = (tamis_array)TAMIS_ARRAY(array->data, array->type, 1, array->rows * array->columns);
    return batch.slices == 1 && is_packed;
}

static bool view_inputs(struct call *call, PyObject *inputs, struct operands *all) {
    PyObject *name, *array;
    for (Py_ssize_t at = 0; PyDict_Next(inputs, &at, &name, &array);) {
        const struct operand *operand = operand_named(name);
        struct view view;
        if (!operand || !call_view(call, array, operand->name, false, &view))
            return false;
        if (store(operand, &view, all))
            continue;
        if (!call_view(call, array, operand->name, true, &view))
            return false;
        (void)store(operand, &view, all);
    }
    return true;
}

static PyObject *new_output(struct call *call, PyObject *description, struct view *view) {
    PyObject *like, *shape;
    int element;
    if (!PyArg_ParseTuple(description, "OiO!", &like, &element, &PyTuple_Type, &shape))
        return NULL;
    const Py_ssize_t dimensions = PyTuple_Size(shape);
    if (dimensions > MAX_DIMENSIONS)
        return PyErr_Format(PyExc_ValueError, "an array may have at most %d dimensions", MAX_DIMENSIONS);
    int64_t sizes[MAX_DIMENSIONS];
    for (Py_ssize_t i = 0; i < dimensions; i++)
        if ((sizes[i] = PyLong_AsLongLong(PyTuple_GetItem(shape, i))) == -1 && PyErr_Occurred())
            return NULL;
    return call_array(call, like, (enum element)element, sizes, (int)dimensions, view);
}

// Leaves the last one that is not empty in *written, if there is any.
static bool add_outputs(struct call *call, PyObject *outputs, PyObject *results, struct operands *all,
                        struct view *written) {
    PyObject *name, *description;
    for (Py_ssize_t at = 0; PyDict_Next(outputs, &at, &name, &description);) {
        const struct operand *operand = operand_named(name);
        struct view view;
        PyObject *array = operand ? new_output(call, description, &view) : NULL;
        if (!array || PyDict_SetItem(results, name, array) < 0)
            return false;
        (void)store(operand, &view, all);
        if (!view.is_empty)
            *written = view;
    }
    return true;
}

// On the CPU, a row that cannot be drawn raises, unless the caller asked for the statuses.
static bool run_operands(struct call *call, operation *run, struct operands *all, struct view *written) {
    const bool raises = given(&all->settings) && !given(&all->statuses) && call->view->device == ON_CPU;
    const int64_t rows = all->settings.columns / (int64_t)sizeof(tamis_sampling);
    if (raises) {
        all->statuses = (tamis_array)TAMIS_ARRAY(NULL, TAMIS_I32, 1, rows);
        if (!call_scratch(call, (size_t)rows * sizeof(int32_t), &all->statuses.data))
            return false;
    }
    written->dimensions = 0; // so that the call is one slice
    return call_run(call, run, all, &(const struct view *){written}, 1) &&
           (!raises || expect_all_drawn(all->statuses.data, rows,
                                        run == run_verify ? "a probability is not from 0 to 1"
                                        : all->flags & TAMIS_SAMPLE_PROBABILITIES
                                            ? "a probability is negative or not finite"
                                            : NULL));
}

// (framework, operation, first input, inputs, outputs, flags, max_length, page_size). An output is described
// by (an array to be like, element, shape). Returns the outputs by name.
static PyObject *run_named(PyObject *module, PyObject *arguments) {
    (void)module;
    PyObject *framework, *first, *inputs, *outputs;
    const char *name;
    struct operands all = {0};
    if (!PyArg_ParseTuple(arguments, "OsOO!O!ILL", &framework, &name, &first, &PyDict_Type, &inputs,
                          &PyDict_Type, &outputs, &all.flags, &all.max_length, &all.page_size))
        return NULL;
    if (PyDict_Size(inputs) + PyDict_Size(outputs) > MAX_NAMED)
        return PyErr_Format(PyExc_ValueError, "a call has at most %d arrays", MAX_NAMED);
    operation *run = strcmp(name, "sort") == 0     ? run_sort
                     : strcmp(name, "topk") == 0   ? run_topk
                     : strcmp(name, "sample") == 0 ? run_sample
                                                   : run_verify;
    PyObject *results = PyDict_New();
    if (!results)
        return NULL;
    struct call call;
    struct view view, written = {.is_empty = true};
    if (!call_begin(&call, framework, first, &view) || !view_inputs(&call, inputs, &all) ||
        !add_outputs(&call, outputs, results, &all, &written) || !run_operands(&call, run, &all, &written))
        Py_CLEAR(results);
    call_end(&call);
    return results;
}

int add_named_calls(PyObject *module) {
    static PyMethodDef functions[] = {{"run", run_named, METH_VARARGS, NULL}, {0}};
    return PyModule_AddFunctions(module, functions);
}
