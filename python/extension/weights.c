/* quantize, dequantize and the products. Weights of a block type travel as rows of bytes. */
#include "call.h"

enum { INPUT, OUTPUT, OPERANDS };
enum { ARRAYS_OWN_TYPE = -1, LAST_WEIGHT_TYPE = 1023, LONGEST_BLOCK = 4096 };

static bool is_weight_type(tamis_type type) {
    return tamis_type_name(type) && type <= LAST_WEIGHT_TYPE && (type < TAMIS_I8 || type > TAMIS_F64);
}

static int64_t block_length(tamis_type type) {
    int64_t length = 1;
    while (length < LONGEST_BLOCK && tamis_row_bytes(type, length) < 0)
        length *= 2;
    return length;
}

static bool read_type(PyObject *number, tamis_type *type) {
    *type = (tamis_type)PyLong_AsLong(number);
    if (PyErr_Occurred())
        return false;
    if (*type == ARRAYS_OWN_TYPE || is_weight_type(*type))
        return true;
    PyErr_Format(PyExc_ValueError, "%d is not a weight type", *type);
    return false;
}

static bool read_element(PyObject *number, enum element *element) {
    *element = (enum element)PyLong_AsLong(number);
    return !PyErr_Occurred();
}

// Gives a view of bytes the type that they hold.
static bool as_weights(struct view *view, tamis_type type) {
    if (!expect_rows(view, "weight"))
        return false;
    if (is_weight_type(view->type) && (type == ARRAYS_OWN_TYPE || type == view->type))
        return true;
    const bool is_bytes = view->type == TAMIS_U8 || view->type == TAMIS_I8; // QuantizedLinear's are signed
    if (!is_bytes || type == ARRAYS_OWN_TYPE) {
        PyErr_Format(PyExc_TypeError,
                     "weight must be uint8 with a type such as 'Q4_K', or float32, float16 or bfloat16 with "
                     "none; it is %s with %s",
                     tamis_type_name(view->type), type == ARRAYS_OWN_TYPE ? "none" : tamis_type_name(type));
        return false;
    }
    const int64_t length = block_length(type), bytes = tamis_row_bytes(type, length);
    if (view->row_bytes % bytes != 0) {
        PyErr_Format(PyExc_ValueError,
                     "a row of %lld bytes is no whole number of %s blocks, which take %lld each",
                     (long long)view->row_bytes, tamis_type_name(type), (long long)bytes);
        return false;
    }
    view->type = type;
    view->columns = view->row_bytes / bytes * length;
    return true;
}

static bool expect_floats(const struct view *input) {
    if (input->type != TAMIS_F32)
        PyErr_Format(PyExc_TypeError, "input must be float32, not %s; convert it first",
                     tamis_type_name(input->type));
    return input->type == TAMIS_F32 && expect_rows(input, "input");
}

static bool expect_activations(const struct view *input) {
    if (!is_weight_type(input->type))
        PyErr_Format(PyExc_TypeError, "input must be float32, float16 or bfloat16, not %s; convert it first",
                     tamis_type_name(input->type));
    return is_weight_type(input->type) && expect_rows(input, "input");
}

static tamis_status run_quantize(tamis_context *context, const tamis_exec *exec, const tamis_array *arrays,
                                 const void *unused, size_t *bytes) {
    (void)unused;
    if (exec)
        return tamis_quantize(context, exec, &arrays[INPUT], &arrays[OUTPUT], NULL);
    *bytes = 0;
    return TAMIS_OK;
}

static tamis_status run_dequantize(tamis_context *context, const tamis_exec *exec, const tamis_array *arrays,
                                   const void *unused, size_t *bytes) {
    (void)unused;
    if (exec)
        return tamis_dequantize(context, exec, &arrays[INPUT], &arrays[OUTPUT], NULL);
    *bytes = 0;
    return TAMIS_OK;
}

struct matmul_operands {
    tamis_array weights, bias;
    tamis_matmul_options options;
};

static tamis_status run_matmul(tamis_context *context, const tamis_exec *exec, const tamis_array *arrays,
                               const void *arguments, size_t *bytes) {
    const struct matmul_operands *all = arguments;
    return exec ? tamis_matmul(context, exec, &all->weights, &arrays[INPUT], &arrays[OUTPUT], &all->options)
                : tamis_matmul_workspace(context, &all->weights, &arrays[INPUT], &arrays[OUTPUT],
                                         &all->options, bytes);
}

static PyObject *produce(struct call *call, operation *run, const void *arguments, PyObject *output,
                         const struct view *view) {
    const struct view *views[OPERANDS] = {call->view, view};
    return output && call_run(call, run, arguments, views, OPERANDS) ? Py_NewRef(output) : NULL;
}

static PyObject *quantize_rows(struct call *call, tamis_type type) {
    if (call->view->device != ON_CPU)
        return PyErr_Format(PyExc_NotImplementedError,
                            "quantize runs only on the CPU: move the input there, and the result back");
    const int64_t bytes = tamis_row_bytes(type, call->view->columns);
    if (bytes < 0)
        return PyErr_Format(PyExc_ValueError, "this type needs rows of a multiple of %lld elements, not %lld",
                            (long long)block_length(type), (long long)call->view->columns);
    struct view view;
    PyObject *output = call_output(call, BYTE, bytes, &view);
    return output && as_weights(&view, type) ? produce(call, run_quantize, NULL, output, &view) : NULL;
}

// (framework, input, type)
static PyObject *quantize(PyObject *module, PyObject *const *arguments, Py_ssize_t count) {
    (void)module;
    tamis_type type;
    if (!expect_arguments(count, 3) || !read_type(arguments[2], &type))
        return NULL;
    struct call call;
    struct view input;
    PyObject *result = NULL;
    if (call_begin(&call, arguments[0], arguments[1], &input) && expect_floats(&input))
        result = quantize_rows(&call, type);
    call_end(&call);
    return result;
}

// (framework, weight, type, the result's kind of element)
static PyObject *dequantize(PyObject *module, PyObject *const *arguments, Py_ssize_t count) {
    (void)module;
    tamis_type type;
    enum element element;
    if (!expect_arguments(count, 4) || !read_type(arguments[2], &type) ||
        !read_element(arguments[3], &element))
        return NULL;
    struct call call;
    struct view weights, view;
    PyObject *result = NULL;
    if (call_begin(&call, arguments[0], arguments[1], &weights) && as_weights(&weights, type))
        result =
            produce(&call, run_dequantize, NULL, call_output(&call, element, weights.columns, &view), &view);
    call_end(&call);
    return result;
}

static bool is_stepped(const struct view *view, int dimension) {
    return view->shape[dimension] > 1 && !view->is_empty;
}

// A copy, unless its rows run forwards and do not overlap.
static bool view_forwards(struct call *call, PyObject *array, const char *name, struct view *view) {
    if (!call_view(call, array, name, false, view))
        return false;
    if (view->dimensions != 1) {
        PyErr_Format(PyExc_ValueError, "%s must have two dimensions: a row for each output", name);
        return false;
    }
    return !is_stepped(view, 0) || view->strides[0] >= view->row_bytes ||
           call_view(call, array, name, true, view);
}

static tamis_array matrix_of(const struct view *view) {
    tamis_array matrix = TAMIS_ARRAY(view->data, view->type, view->shape[0], view->columns);
    matrix.row_stride = is_stepped(view, 0) ? view->strides[0] : 0;
    return matrix;
}

static bool view_matrix(struct call *call, PyObject *array, tamis_type type, tamis_array *matrix) {
    struct view view;
    if (!view_forwards(call, array, "weight", &view) || !as_weights(&view, type))
        return false;
    *matrix = matrix_of(&view);
    return true;
}

// Unless the array is None, it describes it in *matrix, and points *option there.
static bool view_option(struct call *call, PyObject *array, const char *name, tamis_array *matrix,
                        const tamis_array **option) {
    struct view view;
    if (array == Py_None)
        return true;
    if (!view_forwards(call, array, name, &view))
        return false;
    *matrix = matrix_of(&view);
    *option = matrix;
    return true;
}

struct chosen_rows {
    tamis_array weights, rows;
    tamis_dequantize_options options;
};

static tamis_status run_dequantize_rows(tamis_context *context, const tamis_exec *exec,
                                        const tamis_array *output, const void *arguments, size_t *bytes) {
    const struct chosen_rows *all = arguments;
    if (exec)
        return tamis_dequantize(context, exec, &all->weights, output, &all->options);
    *bytes = 0;
    return TAMIS_OK;
}

// The arguments of dequantize, and then the rows, which are 1 x n
static PyObject *dequantize_rows(PyObject *module, PyObject *const *arguments, Py_ssize_t count) {
    (void)module;
    tamis_type type;
    enum element element;
    if (!expect_arguments(count, 5) || !read_type(arguments[2], &type) ||
        !read_element(arguments[3], &element))
        return NULL;
    struct call call;
    struct view first, view;
    struct chosen_rows chosen = {.options = TAMIS_DEQUANTIZE_OPTIONS};
    PyObject *result = NULL;
    if (call_begin(&call, arguments[0], arguments[1], &first) &&
        view_matrix(&call, arguments[1], type, &chosen.weights) &&
        view_option(&call, arguments[4], "rows", &chosen.rows, &chosen.options.rows)) {
        const int64_t sizes[] = {chosen.rows.columns, chosen.weights.columns};
        PyObject *output = call_array(&call, arguments[1], element, sizes, 2, &view);
        const struct view *views[] = {&view}; // packed, and so one slice
        if (output && call_run(&call, run_dequantize_rows, &chosen, views, 1))
            result = Py_NewRef(output);
    }
    call_end(&call);
    return result;
}

// (framework, input, weight, type, bias), where the bias is 1 x rows or None
static PyObject *matmul(PyObject *module, PyObject *const *arguments, Py_ssize_t count) {
    (void)module;
    tamis_type type;
    if (!expect_arguments(count, 5) || !read_type(arguments[3], &type))
        return NULL;
    struct call call;
    struct view input, view;
    struct matmul_operands operands = {.options = TAMIS_MATMUL_OPTIONS};
    PyObject *result = NULL;
    if (call_begin(&call, arguments[0], arguments[1], &input) && expect_activations(&input) &&
        view_matrix(&call, arguments[2], type, &operands.weights) &&
        view_option(&call, arguments[4], "bias", &operands.bias, &operands.options.bias))
        result = produce(&call, run_matmul, &operands,
                         call_output(&call, LIKE_INPUT, operands.weights.rows, &view), &view);
    call_end(&call);
    return result;
}

struct expert_operands {
    tamis_array weights, ids, input, output, bias;
    int64_t experts;
    tamis_matmul_experts_options options;
};

static tamis_status run_matmul_experts(tamis_context *context, const tamis_exec *exec,
                                       const tamis_array *unused, const void *arguments, size_t *bytes) {
    (void)unused;
    const struct expert_operands *all = arguments;
    return exec ? tamis_matmul_experts(context, exec, &all->weights, all->experts, &all->ids, &all->input,
                                       &all->output, &all->options)
                : tamis_matmul_experts_workspace(context, &all->weights, all->experts, &all->ids, &all->input,
                                                 &all->output, &all->options, bytes);
}

// Returns false unless the experts run forwards, and start a whole number of rows apart.
static bool describe_stack(const struct view *view, struct expert_operands *operands) {
    const int64_t experts = view->shape[0], rows = view->shape[1];
    const int64_t row_stride = is_stepped(view, 1) ? view->strides[1] : view->row_bytes;
    if (row_stride < view->row_bytes ||
        (is_stepped(view, 0) && (view->strides[0] % row_stride || view->strides[0] / row_stride < rows)))
        return false;
    const int64_t expert_rows = is_stepped(view, 0) ? view->strides[0] / row_stride : rows;
    operands->experts = experts;
    operands->options.expert_rows = expert_rows;
    operands->weights = (tamis_array)TAMIS_ARRAY(
        view->data, view->type, experts ? (experts - 1) * expert_rows + rows : 0, view->columns);
    operands->weights.row_stride = row_stride;
    operands->output = (tamis_array)TAMIS_ARRAY(NULL, TAMIS_F32, 0, rows);
    return true;
}

static bool view_stack(struct call *call, PyObject *array, tamis_type type,
                       struct expert_operands *operands) {
    for (int pack = 0; pack < 2; pack++) {
        struct view view;
        if (!call_view(call, array, "weight", pack, &view) || !as_weights(&view, type))
            return false;
        if (view.dimensions == 2 && describe_stack(&view, operands))
            return true;
    }
    PyErr_SetString(PyExc_ValueError, "weight must have three dimensions: a matrix for each expert");
    return false;
}

// The output's rows are as many as the input's, so each holds one product or a token's k.
static PyObject *multiply_experts(struct call *call, struct expert_operands *operands) {
    const int64_t chosen = operands->ids.columns;
    struct view view;
    PyObject *output = call_output(
        call, LIKE_INPUT,
        operands->output.columns * (operands->input.rows == operands->ids.rows ? chosen : 1), &view);
    if (!output)
        return NULL;
    operands->output.data = view.data;
    operands->output.type = view.type;
    operands->output.rows = operands->ids.rows * chosen;
    const struct view *views[] = {&view}; // packed, and so one slice
    return call_run(call, run_matmul_experts, operands, views, 1) ? Py_NewRef(output) : NULL;
}

// (framework, input, weight, ids, type, bias), where the input, the ids and any bias are matrices
static PyObject *matmul_experts(PyObject *module, PyObject *const *arguments, Py_ssize_t count) {
    (void)module;
    tamis_type type;
    if (!expect_arguments(count, 6) || !read_type(arguments[4], &type))
        return NULL;
    struct call call;
    struct view first, input, ids;
    struct expert_operands operands = {.options = TAMIS_MATMUL_EXPERTS_OPTIONS};
    PyObject *result = NULL;
    if (call_begin(&call, arguments[0], arguments[1], &first) && expect_activations(&first) &&
        view_forwards(&call, arguments[1], "input", &input) &&
        view_stack(&call, arguments[2], type, &operands) && view_forwards(&call, arguments[3], "ids", &ids) &&
        view_option(&call, arguments[5], "bias", &operands.bias, &operands.options.bias)) {
        operands.input = matrix_of(&input);
        operands.ids = matrix_of(&ids);
        result = multiply_experts(&call, &operands);
    }
    call_end(&call);
    return result;
}

// {name: (number, elements in a block, bytes in a block)}
static int add_weight_types(PyObject *module) {
    PyObject *types = PyDict_New();
    int failed = types ? PyModule_AddObjectRef(module, "weight_types", types) : -1;
    for (tamis_type type = 0; type <= LAST_WEIGHT_TYPE && !failed; type++) {
        if (!is_weight_type(type))
            continue;
        const long long length = block_length(type);
        PyObject *entry = Py_BuildValue("iLL", type, length, (long long)tamis_row_bytes(type, length));
        failed = entry ? PyDict_SetItemString(types, tamis_type_name(type), entry) : -1;
        Py_XDECREF(entry);
    }
    Py_XDECREF(types);
    return failed;
}

int add_weights(PyObject *module) {
    static PyMethodDef functions[] = {FAST_FUNCTION("quantize", quantize),
                                      FAST_FUNCTION("dequantize", dequantize),
                                      FAST_FUNCTION("dequantize_rows", dequantize_rows),
                                      FAST_FUNCTION("matmul", matmul),
                                      FAST_FUNCTION("matmul_experts", matmul_experts),
                                      {0}};
    return PyModule_AddFunctions(module, functions) < 0 ? -1 : add_weight_types(module);
}
