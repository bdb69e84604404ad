#include "call.h"

#include <string.h>

static struct { PyObject *exchange, *is_lazy, *export, *packed, *empty, *stream, *waits; } names;

int calls_initialize(void) {
    const bool named = (names.exchange = PyUnicode_InternFromString("exchange")) &&
                       (names.is_lazy = PyUnicode_InternFromString("is_lazy")) &&
                       (names.export = PyUnicode_InternFromString("export")) &&
                       (names.packed = PyUnicode_InternFromString("packed")) &&
                       (names.empty = PyUnicode_InternFromString("empty")) &&
                       (names.stream = PyUnicode_InternFromString("stream")) &&
                       (names.waits = PyUnicode_InternFromString("waits"));
    return named ? contexts_initialize() : -1;
}

// Keeps a new reference until the call ends.
static PyObject *hold(struct call *call, PyObject *object) {
    if (object)
        call->held[call->held_count++] = object;
    return object;
}

static PyObject *ask(struct call *call, PyObject *method, PyObject *array) {
    return hold(call, PyObject_CallMethodObjArgs(call->framework, method, array, NULL));
}

static bool find_exchange(struct call *call) {
    PyObject *capsule = PyObject_GetAttr(call->framework, names.exchange);
    if (!capsule)
        return false;
    if (PyCapsule_IsValid(capsule, "dlpack_exchange_api")) {
        const struct dl_exchange *exchange = PyCapsule_GetPointer(capsule, "dlpack_exchange_api");
        if (exchange->major == DL_MAJOR_VERSION && exchange->borrow)
            call->exchange = exchange;
    }
    Py_DECREF(capsule);
    return true;
}

// A capsule is left unconsumed, so that dropping it at the call's end releases the array.
static bool view_as_it_is(struct call *call, PyObject *array, struct view *view) {
    if (call->exchange) {
        struct dl_tensor tensor;
        return call->exchange->borrow(array, &tensor) == 0 && view_from_dlpack(&tensor, view);
    }
    PyObject *capsule = ask(call, names.export, array);
    if (!capsule)
        return false;
    if (PyCapsule_IsValid(capsule, "dltensor_versioned")) {
        const struct dl_managed *managed = PyCapsule_GetPointer(capsule, "dltensor_versioned");
        if (managed->major == DL_MAJOR_VERSION)
            return view_from_dlpack(&managed->tensor, view);
        PyErr_Format(PyExc_BufferError, "tamis reads DLPack %d, not %u", DL_MAJOR_VERSION, managed->major);
        return false;
    }
    const struct dl_tensor *tensor = PyCapsule_GetPointer(capsule, "dltensor");
    return tensor && view_from_dlpack(tensor, view);
}

// Returns 1, 0, or -1 with an exception set.
static int is_lazy(const struct call *call, PyObject *array) {
    PyObject *test = PyObject_GetAttr(call->framework, names.is_lazy);
    PyObject *answer =
        !test || test == Py_None ? Py_XNewRef(test) : PyObject_CallFunctionObjArgs(test, array, NULL);
    const int lazy = answer ? answer == Py_True : -1;
    Py_XDECREF(test);
    Py_XDECREF(answer);
    return lazy;
}

static bool view_rows_of(struct call *call, PyObject *array, bool pack, struct view *view) {
    if (!pack) {
        const int lazy = is_lazy(call, array);
        if (lazy < 0 || (!lazy && !view_as_it_is(call, array, view)))
            return false;
        if (!lazy && !view->is_strided)
            return true;
    }
    PyObject *copy = ask(call, names.packed, array);
    return copy && view_as_it_is(call, copy, view);
}

static bool find_stream(struct call *call) {
    if (call->view->device == ON_CPU)
        return true;
    if (call->exchange)
        return call->exchange->current_stream(DL_CUDA, call->view->device, &call->stream) == 0;
    PyObject *stream = ask(call, names.stream, call->input);
    if (stream)
        call->stream = PyLong_AsVoidPtr(stream);
    return !PyErr_Occurred();
}

bool call_begin(struct call *call, PyObject *framework, PyObject *input, struct view *view) {
    *call = (struct call){.framework = framework, .input = input, .view = view};
    return find_exchange(call) && view_rows_of(call, input, false, view) && find_stream(call) &&
           (call->lease = context_take(view->device));
}

void call_end(struct call *call) {
    if (call->lease)
        context_give_back(call->lease);
    // A capsule's destructor may run Python code, which must not find an exception set.
    PyObject *type, *value, *traceback;
    PyErr_Fetch(&type, &value, &traceback);
    for (int i = 0; i < call->scratch_count; i++)
        if (call->scratch[i]->deleter)
            call->scratch[i]->deleter(call->scratch[i]);
    for (int i = 0; i < call->held_count; i++)
        Py_DECREF(call->held[i]);
    PyErr_Restore(type, value, traceback);
}

bool call_view(struct call *call, PyObject *array, const char *name, bool pack, struct view *view) {
    if (Py_TYPE(array) != Py_TYPE(call->input)) {
        PyObject *checked = PyObject_CallMethod(call->framework, "check", "Os", array, name);
        if (!checked)
            return false;
        Py_DECREF(checked);
    }
    if (!view_rows_of(call, array, pack, view))
        return false;
    if (view->device == call->view->device)
        return true;
    PyErr_Format(PyExc_ValueError, "%s is on another device than the first argument; move it there", name);
    return false;
}

static bool set_item(PyObject *tuple, int index, int64_t value) {
    PyObject *item = PyLong_FromLongLong(value);
    return item && PyTuple_SetItem(tuple, index, item) == 0;
}

static PyObject *allocate(struct call *call, PyObject *like, enum element element, const int64_t *sizes,
                          int dimensions) {
    PyObject *shape = PyTuple_New(dimensions), *strides = PyTuple_New(dimensions);
    PyObject *kind = PyLong_FromLong(element), *device = PyLong_FromLong(call->view->device);
    bool made = shape && strides && kind && device;
    uint64_t stride = 1; // wraps only for a shape that the framework then refuses
    for (int i = dimensions - 1; made && i >= 0; i--) {
        made = set_item(shape, i, sizes[i]) && set_item(strides, i, (int64_t)stride);
        stride *= sizes[i] ? (uint64_t)sizes[i] : 1;
    }
    PyObject *array = made ? PyObject_CallMethodObjArgs(call->framework, names.empty, like, shape, strides,
                                                        kind, device, NULL)
                           : NULL;
    Py_XDECREF(shape);
    Py_XDECREF(strides);
    Py_XDECREF(kind);
    Py_XDECREF(device);
    return hold(call, array);
}

PyObject *call_array(struct call *call, PyObject *like, enum element element, const int64_t *sizes,
                     int dimensions, struct view *view) {
    PyObject *array = allocate(call, like, element, sizes, dimensions);
    return array && view_as_it_is(call, array, view) ? array : NULL;
}

PyObject *call_output(struct call *call, enum element element, int64_t columns, struct view *view) {
    const struct view *input = call->view;
    const bool one_a_row = columns == ONE_A_ROW;
    int64_t sizes[MAX_DIMENSIONS];
    memcpy(sizes, input->shape, (size_t)input->dimensions * sizeof *sizes);
    sizes[input->dimensions] = columns;
    PyObject *array = call_array(call, call->input, element, sizes,
                                 input->dimensions + !(one_a_row || input->is_scalar), view);
    if (array && one_a_row) {
        view_packed(input, view->data, view->type, 1, view);
        view->is_one_a_row = true;
    }
    return array;
}

static void ignore_error(void *user, const char *kind, const char *message) {
    (void)user, (void)kind, (void)message;
}

bool call_scratch(struct call *call, size_t bytes, void **memory) {
    *memory = NULL;
    if (bytes == 0)
        return true;
    int64_t size = (int64_t)bytes;
    if (call->exchange) {
        const bool on_cpu = call->view->device == ON_CPU;
        struct dl_tensor prototype = {.device_type = on_cpu ? DL_CPU : DL_CUDA,
                                      .device_id = on_cpu ? 0 : call->view->device,
                                      .dimensions = 1,
                                      .type_code = DL_UINT,
                                      .type_bits = 8,
                                      .type_lanes = 1,
                                      .shape = &size};
        struct dl_managed *managed;
        // After a failure, the way through Python raises the framework's own exception.
        if (call->exchange->allocate(&prototype, &managed, NULL, ignore_error) == 0) {
            call->scratch[call->scratch_count++] = managed;
            *memory = (char *)managed->tensor.data + managed->tensor.byte_offset;
            return true;
        }
    }
    struct view view;
    if (!call_array(call, call->input, BYTE, &size, 1, &view))
        return false;
    *memory = view.data;
    return true;
}

static bool find_workspace(struct call *call, tamis_exec *exec) {
    if (call->view->device != ON_CPU || exec->workspace_bytes > KEPT_WORKSPACE_BYTES)
        return call_scratch(call, exec->workspace_bytes, &exec->workspace);
    if (!context_reserve_workspace(call->lease, exec->workspace_bytes))
        return false;
    exec->workspace = call->lease->workspace;
    return true;
}

// Reading a byte waits for the default stream, which is where such a framework's work is queued.
static tamis_status wait_for_device(tamis_context *context, const struct batch *batch) {
    char byte;
    for (int i = 0; i < batch->count; i++)
        if (batch->views[i] && !batch->views[i]->is_empty)
            return tamis_copy(context, &byte, batch->views[i]->data, 1);
    return TAMIS_OK;
}

bool call_run(struct call *call, operation *run, const void *arguments, const struct view *const *views,
              int count) {
    tamis_context *context = call->lease->context;
    struct batch batch;
    tamis_array arrays[MAX_OPERANDS] = {{0}};
    tamis_exec exec = TAMIS_EXEC(call->stream, NULL, 0);
    batch_plan(views, count, &batch);
    batch_slice(&batch, 0, arrays);
    tamis_status status = run(context, NULL, arrays, arguments, &exec.workspace_bytes);
    if (status == TAMIS_OK) {
        PyObject *waits = hold(call, PyObject_GetAttr(call->framework, names.waits));
        if (!waits || !find_workspace(call, &exec))
            return false;
        PyThreadState *thread = PyEval_SaveThread();
        for (int64_t slice = 0; slice < batch.slices && status == TAMIS_OK; slice++) {
            batch_slice(&batch, slice, arrays);
            status = run(context, &exec, arrays, arguments, NULL);
        }
        if (status == TAMIS_OK && waits == Py_True && call->view->device != ON_CPU)
            status = wait_for_device(context, &batch);
        PyEval_RestoreThread(thread);
    }
    if (status != TAMIS_OK)
        raise_status(context, status);
    return status == TAMIS_OK;
}

bool expect_arguments(Py_ssize_t given, Py_ssize_t wanted) {
    if (given != wanted)
        PyErr_Format(PyExc_TypeError, "%zd arguments are needed, not %zd", wanted, given);
    return given == wanted;
}

bool expect_rows(const struct view *view, const char *name) {
    if (view->is_scalar)
        PyErr_Format(PyExc_ValueError, "%s must have at least one dimension", name);
    return !view->is_scalar;
}
