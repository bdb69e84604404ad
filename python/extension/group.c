/* A sort over the ranks of a group, or over processes. Each rank has a call to view its arrays and allocate.
 */
#include "processes.h"

#include <stdlib.h>

enum { KEYS, VALUES, SECOND_KEYS, ARRAYS };

struct rank {
    struct call call;
    struct view keys;
    PyObject *results[ARRAYS];
};

// The library sorts in place, so it gets a copy. Without an array, that is room for indices.
static bool copy_array(struct rank *rank, int index, PyObject *array, int64_t capacity, struct view *copy) {
    static const char *const names[ARRAYS] = {"keys", "values", "second_keys"};
    struct call *call = &rank->call;
    const bool given = array != Py_None;
    struct view view;
    if ((given && !call_view(call, array, names[index], false, &view)) ||
        !(rank->results[index] =
              call_array(call, given ? array : call->input, given ? LIKE_INPUT : INDEX, &capacity, 1, copy)))
        return false;
    // The group's own streams follow only the default one.
    PyObject *waited = PyObject_CallMethod(call->framework, "wait", "(O)", rank->results[index]);
    if (!waited)
        return false;
    Py_DECREF(waited);
    const tamis_status status =
        given ? tamis_copy(call->lease->context, copy->data, view.data, (size_t)view.row_bytes) : TAMIS_OK;
    return status == TAMIS_OK || raise_status(call->lease->context, status);
}

// (framework, the length of its result, keys, values, second_keys)
static bool read_rank(PyObject *arguments, uint32_t flags, struct rank *rank, tamis_part *part) {
    PyObject *framework, *arrays[ARRAYS];
    long long length;
    if (!PyArg_ParseTuple(arguments, "OLOOO", &framework, &length, &arrays[KEYS], &arrays[VALUES],
                          &arrays[SECOND_KEYS]) ||
        !call_begin(&rank->call, framework, arrays[KEYS], &rank->keys))
        return false;
    const int64_t count = rank->keys.columns, capacity = length > count ? length : count;
    struct view copies[ARRAYS] = {{0}};
    for (int i = 0; i < ARRAYS; i++) {
        rank->results[i] = Py_None;
        if ((arrays[i] != Py_None || (i == VALUES && flags & TAMIS_DIST_INDICES)) &&
            !copy_array(rank, i, arrays[i], capacity, &copies[i]))
            return false;
    }
    *part = (tamis_part)TAMIS_PART(copies[KEYS].data, rank->keys.type, count);
    part->capacity = capacity > count ? capacity : 0;
    part->values = copies[VALUES].data;
    part->value_bytes =
        rank->results[VALUES] == Py_None ? 0 : (int32_t)tamis_row_bytes(copies[VALUES].type, 1);
    part->second_keys = copies[SECOND_KEYS].data;
    part->second_key_type = copies[SECOND_KEYS].type;
    return true;
}

static PyObject *sort_ranks(PyObject *tuple, const tamis_dist_options *options, struct rank *ranks,
                            tamis_part *parts, int32_t *devices) {
    const int32_t count = (int32_t)PyTuple_Size(tuple);
    if (count < 1)
        return PyErr_Format(PyExc_ValueError, "keys must have at least one part");
    for (int32_t i = 0; i < count; i++) {
        if (!read_rank(PyTuple_GetItem(tuple, i), options->flags, &ranks[i], &parts[i]))
            return NULL;
        devices[i] = ranks[i].keys.device == ON_CPU ? TAMIS_GROUP_CPU : ranks[i].keys.device;
    }
    tamis_context *context = ranks[0].call.lease->context;
    tamis_group_options sharing = TAMIS_GROUP_OPTIONS;
    sharing.threads = (contexts_threads(0) + count - 1) / count;
    tamis_group *group;
    PyThreadState *thread = PyEval_SaveThread();
    tamis_status status = tamis_group_create(context, devices, count, &sharing, &group);
    if (status == TAMIS_OK)
        status = tamis_group_sort(group, parts, options);
    tamis_group_destroy(group);
    PyEval_RestoreThread(thread);
    PyObject *list = status == TAMIS_OK ? PyList_New(count) : raise_status(context, status);
    for (int32_t i = 0; list && i < count; i++) {
        PyObject *const *results = ranks[i].results;
        PyObject *item = PyTuple_Pack(ARRAYS, results[KEYS], results[VALUES], results[SECOND_KEYS]);
        if (!item || PyList_SetItem(list, i, item) < 0)
            Py_CLEAR(list);
    }
    return list;
}

// (a tuple of each rank's arguments, flags)
static PyObject *sort_parts(PyObject *module, PyObject *arguments) {
    (void)module;
    PyObject *tuple;
    tamis_dist_options options = TAMIS_DIST_OPTIONS;
    if (!PyArg_ParseTuple(arguments, "O!I", &PyTuple_Type, &tuple, &options.flags))
        return NULL;
    const size_t count = (size_t)PyTuple_Size(tuple);
    struct rank *ranks = calloc(count, sizeof *ranks);
    tamis_part *parts = calloc(count, sizeof *parts);
    int32_t *devices = calloc(count, sizeof *devices);
    PyObject *result =
        ranks && parts && devices ? sort_ranks(tuple, &options, ranks, parts, devices) : PyErr_NoMemory();
    for (size_t i = 0; ranks && i < count; i++)
        call_end(&ranks[i].call);
    free(devices);
    free(parts);
    free(ranks);
    return result;
}

struct own_sort {
    tamis_part part;
    tamis_dist_options options;
};

static tamis_status sort_own(tamis_context *context, const tamis_exec *exec, const tamis_transport *transport,
                             void *arguments, size_t *bytes) {
    struct own_sort *sort = arguments;
    return exec ? tamis_dist_sort(context, exec, transport, &sort->part, &sort->options)
                : tamis_dist_sort_workspace(context, transport->ranks, &sort->part, &sort->options, bytes);
}

// (ranks, this rank's arguments, flags)
static PyObject *dist_sort(PyObject *module, PyObject *arguments) {
    (void)module;
    PyObject *ranks, *own, *result = NULL;
    struct own_sort sort = {.options = TAMIS_DIST_OPTIONS};
    if (!PyArg_ParseTuple(arguments, "OO!I", &ranks, &PyTuple_Type, &own, &sort.options.flags))
        return NULL;
    struct rank rank = {0};
    if (read_rank(own, sort.options.flags, &rank, &sort.part) &&
        run_with_processes(&rank.call, ranks, sort_own, &sort))
        result = PyTuple_Pack(ARRAYS, rank.results[KEYS], rank.results[VALUES], rank.results[SECOND_KEYS]);
    call_end(&rank.call);
    return result;
}

int add_groups(PyObject *module) {
    static PyMethodDef functions[] = {
        {"sort_parts", sort_parts, METH_VARARGS, NULL}, {"dist_sort", dist_sort, METH_VARARGS, NULL}, {0}};
    return PyModule_AddFunctions(module, functions);
}
