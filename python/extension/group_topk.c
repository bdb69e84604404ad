/* A top-k over the ranks of a group, or over processes. A group's first rank runs on the caller's thread, and
 * each other on its own. */
#include "processes.h"

#include <pthread.h>
#include <stdlib.h>

enum { KEYS, INDICES, VALUES, ARRAYS };

struct rank {
    struct call call;
    struct view input;
    tamis_array arrays[ARRAYS];
    PyObject *indices, *values;
    // While the group exists.
    tamis_context *context;
    const tamis_transport *transport;
    const tamis_dist_options *options;
    tamis_exec exec;
    pthread_t thread;
    tamis_status status;
};

static tamis_array packed_array(const struct view *view) {
    return (tamis_array)TAMIS_ARRAY(view->data, view->type, view_rows(view), view->columns);
}

static bool is_packed(const struct view *view) {
    int64_t bytes = view->row_bytes;
    for (int i = view->dimensions - 1; i >= 0; bytes *= view->shape[i--])
        if (view->shape[i] > 1 && view->strides[i] != bytes)
            return false;
    return true;
}

// (framework, keys)
static bool read_rank(PyObject *arguments, int64_t k, struct rank *rank) {
    struct call *call = &rank->call;
    PyObject *framework, *array;
    if (!PyArg_ParseTuple(arguments, "OO", &framework, &array) ||
        !call_begin(call, framework, array, &rank->input))
        return false;
    struct view keys = rank->input, indices, values;
    if ((!is_packed(&keys) && !call_view(call, array, "keys", true, &keys)) ||
        !(rank->indices = call_output(call, INDEX, k, &indices)) ||
        !(rank->values = call_output(call, LIKE_INPUT, k, &values)))
        return false;
    rank->arrays[KEYS] = packed_array(&keys);
    rank->arrays[INDICES] = packed_array(&indices);
    rank->arrays[VALUES] = packed_array(&values);
    rank->exec = (tamis_exec)TAMIS_EXEC(call->stream, NULL, 0);
    return true;
}

// The workspace goes with the group.
static tamis_status join_group(tamis_group *group, int32_t index, int32_t count, struct rank *rank) {
    const tamis_array *arrays = rank->arrays;
    rank->context = tamis_group_context(group, index);
    rank->transport = tamis_group_transport(group, index);
    const tamis_status status =
        tamis_dist_topk_workspace(rank->context, count, &arrays[KEYS], &arrays[INDICES], &arrays[VALUES],
                                  rank->options, &rank->exec.workspace_bytes);
    return status == TAMIS_OK
               ? tamis_allocate(rank->context, rank->exec.workspace_bytes, &rank->exec.workspace)
               : status;
}

static void *run_rank(void *argument) {
    struct rank *rank = argument;
    rank->status = tamis_dist_topk(rank->context, &rank->exec, rank->transport, &rank->arrays[KEYS],
                                   &rank->arrays[INDICES], &rank->arrays[VALUES], rank->options);
    return NULL;
}

// Returns false if the system refused a thread.
static bool run_ranks(struct rank *ranks, int32_t count) {
    int32_t started = 1;
    while (started < count && pthread_create(&ranks[started].thread, NULL, run_rank, &ranks[started]) == 0)
        started++;
    if (started == count)
        run_rank(ranks);
    else
        ranks->transport->abort(ranks->transport->user);
    for (int32_t i = 1; i < started; i++)
        pthread_join(ranks[i].thread, NULL);
    return started == count;
}

static bool select_in_group(tamis_group *group, struct rank *ranks, int32_t count) {
    for (int32_t i = 0; i < count; i++) {
        const tamis_status status = join_group(group, i, count, &ranks[i]);
        if (status != TAMIS_OK)
            return raise_status(ranks[i].context, status);
    }
    PyThreadState *thread = PyEval_SaveThread();
    const bool ran = run_ranks(ranks, count);
    PyEval_RestoreThread(thread);
    if (!ran)
        return PyErr_Format(PyExc_MemoryError, "the system refused a thread for a part; use fewer parts");
    for (int32_t i = 0; i < count; i++)
        if (ranks[i].status != TAMIS_OK)
            return raise_status(ranks[i].context, ranks[i].status);
    return true;
}

static PyObject *select_ranks(PyObject *tuple, int64_t k, const tamis_dist_options *options,
                              struct rank *ranks, int32_t *devices) {
    const int32_t count = (int32_t)PyTuple_Size(tuple);
    if (count < 1)
        return PyErr_Format(PyExc_ValueError, "keys must have at least one part");
    for (int32_t i = 0; i < count; i++) {
        if (!read_rank(PyTuple_GetItem(tuple, i), k, &ranks[i]))
            return NULL;
        ranks[i].options = options;
        devices[i] = ranks[i].input.device == ON_CPU ? TAMIS_GROUP_CPU : ranks[i].input.device;
    }
    tamis_context *context = ranks[0].call.lease->context;
    tamis_group_options sharing = TAMIS_GROUP_OPTIONS;
    sharing.threads = (contexts_threads(0) + count - 1) / count;
    tamis_group *group;
    const tamis_status status = tamis_group_create(context, devices, count, &sharing, &group);
    if (status != TAMIS_OK)
        return raise_status(context, status);
    PyObject *list = select_in_group(group, ranks, count) ? PyList_New(count) : NULL;
    tamis_group_destroy(group);
    for (int32_t i = 0; list && i < count; i++) {
        PyObject *item = PyTuple_Pack(2, ranks[i].values, ranks[i].indices);
        if (!item || PyList_SetItem(list, i, item) < 0)
            Py_CLEAR(list);
    }
    return list;
}

static tamis_dist_options options_for(bool largest, bool sorted, bool last_ties) {
    tamis_dist_options options = TAMIS_DIST_OPTIONS;
    options.flags = (largest ? 0 : TAMIS_TOPK_SMALLEST) | (sorted ? 0 : TAMIS_TOPK_UNSORTED) |
                    (last_ties ? TAMIS_TOPK_LAST_TIES : 0);
    return options;
}

// (a tuple of each rank's arguments, k, largest, sorted, last_ties)
static PyObject *topk_parts(PyObject *module, PyObject *arguments) {
    (void)module;
    PyObject *tuple;
    long long k;
    int largest, sorted, last_ties;
    if (!PyArg_ParseTuple(arguments, "O!Lppp", &PyTuple_Type, &tuple, &k, &largest, &sorted, &last_ties))
        return NULL;
    const tamis_dist_options options = options_for(largest, sorted, last_ties);
    const size_t count = (size_t)PyTuple_Size(tuple);
    struct rank *ranks = calloc(count, sizeof *ranks);
    int32_t *devices = calloc(count, sizeof *devices);
    PyObject *result = ranks && devices ? select_ranks(tuple, k, &options, ranks, devices) : PyErr_NoMemory();
    for (size_t i = 0; ranks && i < count; i++)
        call_end(&ranks[i].call);
    free(devices);
    free(ranks);
    return result;
}

static tamis_status select_own(tamis_context *context, const tamis_exec *exec,
                               const tamis_transport *transport, void *arguments, size_t *bytes) {
    const struct rank *rank = arguments;
    const tamis_array *arrays = rank->arrays;
    return exec ? tamis_dist_topk(context, exec, transport, &arrays[KEYS], &arrays[INDICES], &arrays[VALUES],
                                  rank->options)
                : tamis_dist_topk_workspace(context, transport->ranks, &arrays[KEYS], &arrays[INDICES],
                                            &arrays[VALUES], rank->options, bytes);
}

// (ranks, this rank's arguments, k, largest, sorted, last_ties)
static PyObject *dist_topk(PyObject *module, PyObject *arguments) {
    (void)module;
    PyObject *ranks, *own, *result = NULL;
    long long k;
    int largest, sorted, last_ties;
    if (!PyArg_ParseTuple(arguments, "OO!Lppp", &ranks, &PyTuple_Type, &own, &k, &largest, &sorted,
                          &last_ties))
        return NULL;
    const tamis_dist_options options = options_for(largest, sorted, last_ties);
    struct rank rank = {.options = &options};
    if (read_rank(own, k, &rank) && run_with_processes(&rank.call, ranks, select_own, &rank))
        result = PyTuple_Pack(2, rank.values, rank.indices);
    call_end(&rank.call);
    return result;
}

int add_group_topk(PyObject *module) {
    static PyMethodDef functions[] = {
        {"topk_parts", topk_parts, METH_VARARGS, NULL}, {"dist_topk", dist_topk, METH_VARARGS, NULL}, {0}};
    return PyModule_AddFunctions(module, functions);
}
