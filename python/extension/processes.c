/* A tamis_transport whose callbacks are the methods of a Python object. They get addresses as integers, and
 * run on the caller's thread, so an exception stays set there until the library returns. */
#include "processes.h"

// Consumes a method's result.
static tamis_status status_of(PyObject *result) {
    const tamis_status status = result ? TAMIS_OK : TAMIS_TRANSPORT_ERROR;
    Py_XDECREF(result);
    return status;
}

static unsigned long long address(const void *pointer) {
    return (uintptr_t)pointer;
}

static tamis_status sum(void *ranks, const tamis_collective *call, uint64_t *values, int64_t count) {
    (void)call;
    const PyGILState_STATE state = PyGILState_Ensure();
    const tamis_status status =
        status_of(PyObject_CallMethod(ranks, "sum", "KL", address(values), (long long)count));
    PyGILState_Release(state);
    return status;
}

static tamis_status exchange(void *ranks, const tamis_collective *call, const tamis_exchange *runs) {
    (void)call;
    const PyGILState_STATE state = PyGILState_Ensure();
    const tamis_status status = status_of(
        PyObject_CallMethod(ranks, "exchange", "(KKK)(KKK)", address(runs->send), address(runs->send_offsets),
                            address(runs->send_bytes), address(runs->receive), address(runs->receive_offsets),
                            address(runs->receive_bytes)));
    PyGILState_Release(state);
    return status;
}

static void abort_ranks(void *ranks) {
    const PyGILState_STATE state = PyGILState_Ensure();
    PyObject *type, *value, *traceback;
    PyErr_Fetch(&type, &value, &traceback);
    Py_XDECREF(PyObject_CallMethod(ranks, "abort", NULL));
    if (type)
        PyErr_Restore(type, value, traceback);
    PyGILState_Release(state);
}

static bool read_number(PyObject *ranks, const char *name, int32_t *number) {
    PyObject *value = PyObject_GetAttrString(ranks, name);
    const bool read = value && PyArg_Parse(value, "i", number);
    Py_XDECREF(value);
    return read;
}

bool run_with_processes(struct call *call, PyObject *ranks, dist_operation *run, void *arguments) {
    if (call->view->device != ON_CPU)
        return PyErr_Format(PyExc_NotImplementedError,
                            "ranks in several processes take arrays on the CPU only; move keys there");
    tamis_context *context = call->lease->context;
    tamis_transport transport = {sizeof transport, TAMIS_BACKEND_CPU,    .user = ranks,
                                 .sum = sum,       .exchange = exchange, .abort = abort_ranks};
    if (!read_number(ranks, "rank", &transport.rank) || !read_number(ranks, "size", &transport.ranks))
        return false;
    tamis_exec exec = TAMIS_EXEC(NULL, NULL, 0);
    tamis_status status = run(context, NULL, &transport, arguments, &exec.workspace_bytes);
    if (status != TAMIS_OK)
        return raise_status(context, status);
    if (!call_scratch(call, exec.workspace_bytes, &exec.workspace) ||
        status_of(PyObject_CallMethod(ranks, "start", NULL)) != TAMIS_OK)
        return false;
    PyThreadState *thread = PyEval_SaveThread();
    status = run(context, &exec, &transport, arguments, NULL);
    PyEval_RestoreThread(thread);
    if (status != TAMIS_OK && !PyErr_Occurred())
        raise_status(context, status);
    return status == TAMIS_OK;
}
