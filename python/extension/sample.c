/* sample, and the array of settings that it reads. */
#include "call.h"

#include <math.h>
#include <stddef.h>
#include <stdlib.h>

#include "upload.h"

enum { LOGITS, SETTINGS, TOKENS, STATUSES, MASK, HISTORY, OPERANDS };

_Static_assert(sizeof(tamis_sampling) == 56 && offsetof(tamis_sampling, temperature) == 8 &&
                   offsetof(tamis_sampling, seed) == 40,
               "tamis/_sampling.py knows where the fields are");

// Only the device could tell of a bad setting, and nothing waits for it, so numbers are checked here.
static const char *fault_in(const tamis_sampling *row) {
    if (!(row->temperature >= 0 && isfinite(row->temperature)))
        return "temperature must be finite and at least 0";
    if (row->top_k < 0)
        return "top_k must be at least 0, which turns it off";
    if (!(row->top_p >= 0 && row->top_p <= 1))
        return "top_p must be from 0 to 1";
    if (!(row->min_p >= 0 && row->min_p <= 1))
        return "min_p must be from 0 to 1";
    if (!(row->repetition_penalty > 0 && isfinite(row->repetition_penalty)))
        return "repetition_penalty must be finite and above 0";
    if (!isfinite(row->frequency_penalty) || !isfinite(row->presence_penalty))
        return "frequency_penalty and presence_penalty must be finite";
    return NULL;
}

static bool read_numbers(PyObject *numbers, tamis_sampling *row) {
    PyObject *seed, *step;
    if (!PyArg_ParseTuple(numbers, "fifffffO!O!|I:sample", &row->temperature, &row->top_k, &row->top_p,
                          &row->min_p, &row->repetition_penalty, &row->frequency_penalty,
                          &row->presence_penalty, &PyLong_Type, &seed, &PyLong_Type, &step, &row->flags))
        return false;
    row->seed = PyLong_AsUnsignedLongLong(seed);
    row->step = PyErr_Occurred() ? 0 : PyLong_AsUnsignedLongLong(step);
    const char *fault = PyErr_Occurred() ? "seed and step must be from 0 to 2**64 - 1" : fault_in(row);
    if (fault)
        PyErr_SetString(PyExc_ValueError, fault);
    return !fault;
}

// What a row adds to a single seed: SplitMix64's finalizer, which is one to one and keeps 0. With the row's
// plain number, neighbouring seeds would share all their rows but one.
static uint64_t seed_offset(uint64_t row) {
    row = (row ^ row >> 30) * 0xbf58476d1ce4e5b9;
    row = (row ^ row >> 27) * 0x94d049bb133111eb;
    return row ^ row >> 31;
}

static bool write_settings(const struct call *call, PyObject *numbers, void *destination) {
    tamis_sampling row = TAMIS_SAMPLING;
    if (!read_numbers(numbers, &row))
        return false;
    const size_t count = (size_t)view_rows(call->view);
    if (count == 0)
        return true;
    const int device = call->view->device;
    tamis_sampling *rows = device == ON_CPU ? destination : malloc(count * sizeof row);
    if (!rows) {
        PyErr_NoMemory();
        return false;
    }
    for (size_t i = 0; i < count; i++) {
        rows[i] = row;
        rows[i].seed += seed_offset(i);
    }
    return device == ON_CPU || upload(device, call->stream, destination, rows, count * sizeof row);
}

// (framework, logits, numbers): bytes of shape (*batch, 56), for the caller to amend and pass to sample.
static PyObject *settings(PyObject *module, PyObject *const *arguments, Py_ssize_t count) {
    (void)module;
    if (!expect_arguments(count, 3))
        return NULL;
    struct call call;
    struct view logits, view;
    PyObject *result = NULL;
    if (call_begin(&call, arguments[0], arguments[1], &logits) && expect_rows(&logits, "logits")) {
        PyObject *array = call_output(&call, BYTE, sizeof(tamis_sampling), &view);
        result = array && write_settings(&call, arguments[2], view.data) ? Py_NewRef(array) : NULL;
    }
    call_end(&call);
    return result;
}

static bool view_for_rows(struct call *call, PyObject *array, const char *name, struct view *view) {
    if (!call_view(call, array, name, false, view) || !expect_rows(view, name))
        return false;
    if (view_same_batch(view, call->view))
        return true;
    PyErr_Format(PyExc_ValueError, "%s must have the shape of the logits in all but its last dimension",
                 name);
    return false;
}

static bool view_mask(struct call *call, PyObject *mask, struct view *view) {
    if (!view_for_rows(call, mask, "mask", view))
        return false;
    if (view->type == TAMIS_U8)
        PyErr_SetString(PyExc_TypeError, "mask must hold 32-bit words with a bit for each token, not "
                                         "booleans or bytes; pack them, or set the other logits to -inf");
    return view->type != TAMIS_U8;
}

static bool view_settings(struct call *call, PyObject *given, struct view *view) {
    if (PyTuple_Check(given)) {
        void *memory;
        if (!call_scratch(call, (size_t)view_rows(call->view) * sizeof(tamis_sampling), &memory) ||
            !write_settings(call, given, memory))
            return false;
        view_packed(call->view, memory, TAMIS_U8, sizeof(tamis_sampling), view);
    } else if (!view_for_rows(call, given, "settings", view)) {
        return false;
    } else if (view->row_bytes != sizeof(tamis_sampling)) {
        PyErr_SetString(PyExc_ValueError, "settings must hold a tamis_sampling for each row");
        return false;
    }
    view->is_one_a_row = true;
    return true;
}

static tamis_status run_sample(tamis_context *context, const tamis_exec *exec, const tamis_array *arrays,
                               const void *unused, size_t *bytes) {
    (void)unused;
    tamis_sample_options options = TAMIS_SAMPLE_OPTIONS;
    options.mask = arrays[MASK].struct_size ? &arrays[MASK] : NULL;
    options.history = arrays[HISTORY].struct_size ? &arrays[HISTORY] : NULL;
    if (!exec)
        return tamis_sample_workspace(context, &arrays[LOGITS], &options, bytes);
    return tamis_sample(context, exec, &arrays[LOGITS], arrays[SETTINGS].data, &arrays[TOKENS],
                        arrays[STATUSES].struct_size ? &arrays[STATUSES] : NULL, &options);
}

bool expect_all_drawn(const int32_t *rows, int64_t count, const char *fault) {
    for (int64_t i = 0; i < count; i++) {
        if (rows[i] == TAMIS_ROW_OK)
            continue;
        PyErr_Format(
            PyExc_ValueError, "no token can be drawn for row %lld: %s", (long long)i,
            rows[i] == TAMIS_ROW_NAN ? (fault ? fault : "a logit is NaN")
            : rows[i] == TAMIS_ROW_NOTHING_ALLOWED
                ? (fault ? "every token is masked or has no probability" : "every token is masked or at -inf")
                : "a setting is out of range");
        return false;
    }
    return true;
}

static PyObject *draw(struct call *call, PyObject *given, PyObject *mask, PyObject *history,
                      bool with_statuses) {
    struct view storage[OPERANDS];
    const bool raises = !with_statuses && call->view->device == ON_CPU;
    const struct view *views[OPERANDS] = {call->view,
                                          &storage[SETTINGS],
                                          &storage[TOKENS],
                                          with_statuses || raises ? &storage[STATUSES] : NULL,
                                          mask != Py_None ? &storage[MASK] : NULL,
                                          history != Py_None ? &storage[HISTORY] : NULL};
    if ((views[MASK] && !view_mask(call, mask, &storage[MASK])) ||
        (views[HISTORY] && !view_for_rows(call, history, "history", &storage[HISTORY])) ||
        !view_settings(call, given, &storage[SETTINGS]))
        return NULL;
    PyObject *tokens = call_output(call, INDEX, ONE_A_ROW, &storage[TOKENS]);
    PyObject *statuses =
        tokens && views[STATUSES] ? call_output(call, INT32, ONE_A_ROW, &storage[STATUSES]) : NULL;
    if (!tokens || (views[STATUSES] && !statuses) || !call_run(call, run_sample, NULL, views, OPERANDS) ||
        (raises && !expect_all_drawn((const int32_t *)storage[STATUSES].data, view_rows(call->view), NULL)))
        return NULL;
    return with_statuses ? PyTuple_Pack(2, tokens, statuses) : Py_NewRef(tokens);
}

// (framework, logits, numbers or settings, mask, history, with_statuses)
static PyObject *sample(PyObject *module, PyObject *const *arguments, Py_ssize_t count) {
    (void)module;
    if (!expect_arguments(count, 6))
        return NULL;
    struct call call;
    struct view logits;
    PyObject *result = NULL;
    if (call_begin(&call, arguments[0], arguments[1], &logits) && expect_rows(&logits, "logits"))
        result = draw(&call, arguments[2], arguments[3], arguments[4], arguments[5] == Py_True);
    call_end(&call);
    return result;
}

int add_sampling(PyObject *module) {
    static PyMethodDef functions[] = {
        FAST_FUNCTION("sample", sample), FAST_FUNCTION("settings", settings), {0}};
    return PyModule_AddFunctions(module, functions);
}
