/* A model's engine, which threads and streams share. They take turns, and whoever steps it appends each event
 * to its request's list. No Python code runs between a step and those appends, so Ctrl-C loses no event. */
#include "model.h"

#include <pthread.h>
#include <stdlib.h>
#include <string.h>

static const char capsule_name[] = "tamis.engine";

struct engine {
    PyObject *owner; /* the model's capsule */
    const struct model *model;
    int64_t context_length;
    PyObject *lists; /* a dict from the id of each request that has not ended to its events and its reply */
    PyObject *abandoned; /* a list of ids that await cancelling */

    /* Turns go in the order of asking, or a thread that reads a stream would keep the others out. */
    pthread_mutex_t mutex;
    pthread_cond_t turn_ended;
    uint64_t next_ticket, serving;
    unsigned long holder; /* the thread whose turn it is, or 0; the GIL guards it */

    /* These belong to the holder. The engine or the sequence may give way to the other, and is then made
     * again. */
    tamis_context *context;
    tamis_engine *engine;
    tamis_sequence *sequence;   /* for logits */
    int64_t id_offset, last_id; /* so that a later engine's ids are new too */
};

static int engine_from_capsule(PyObject *capsule, void *engine) {
    return (*(struct engine **)engine = PyCapsule_GetPointer(capsule, capsule_name)) != NULL;
}

static bool take_turn(struct engine *self) {
    if (self->holder == PyThread_get_thread_ident()) {
        PyErr_SetString(PyExc_RuntimeError,
                        "a signal handler or a finalizer cannot use a model that it interrupts");
        return false;
    }
    PyThreadState *thread = PyEval_SaveThread();
    (void)pthread_mutex_lock(&self->mutex);
    for (const uint64_t ticket = self->next_ticket++; self->serving != ticket;)
        (void)pthread_cond_wait(&self->turn_ended, &self->mutex);
    (void)pthread_mutex_unlock(&self->mutex);
    PyEval_RestoreThread(thread);
    self->holder = PyThread_get_thread_ident();
    return true;
}

static bool take_turn_if_free(struct engine *self) {
    (void)pthread_mutex_lock(&self->mutex);
    const bool is_free = self->next_ticket == self->serving;
    self->next_ticket += is_free;
    (void)pthread_mutex_unlock(&self->mutex);
    return is_free;
}

static void end_turn(struct engine *self) {
    const Py_ssize_t count = PyList_Size(self->abandoned);
    for (Py_ssize_t i = 0; i < count; i++)
        tamis_engine_cancel(self->engine,
                            PyLong_AsLongLong(PyList_GetItem(self->abandoned, i)) - self->id_offset);
    if (count)
        (void)PyList_SetSlice(self->abandoned, 0, count, NULL);
    self->holder = 0;
    (void)pthread_mutex_lock(&self->mutex);
    self->serving++;
    (void)pthread_cond_broadcast(&self->turn_ended);
    (void)pthread_mutex_unlock(&self->mutex);
}

static void destroy(struct engine *self) {
    tamis_sequence_destroy(self->sequence);
    tamis_engine_destroy(self->engine);
    tamis_context_destroy(self->context);
    Py_XDECREF(self->abandoned);
    Py_XDECREF(self->lists);
    Py_DECREF(self->owner);
    free(self);
}

static void destroy_capsule(PyObject *capsule) {
    destroy(PyCapsule_GetPointer(capsule, capsule_name));
}

/* It needs no GIL. */
static tamis_status prepare_engine(struct engine *self) {
    tamis_sequence_destroy(self->sequence);
    self->sequence = NULL;
    if (self->engine)
        return TAMIS_OK;
    self->id_offset = self->last_id;
    return tamis_engine_create(self->context, self->model->weights, &self->model->options, &self->engine);
}

static PyObject *engine_create(PyObject *module, PyObject *owner) {
    (void)module;
    const struct model *model;
    if (!model_from_capsule(owner, (void *)&model))
        return NULL;
    struct engine *self = malloc(sizeof *self);
    if (!self)
        return PyErr_NoMemory();
    *self = (struct engine){Py_NewRef(owner),
                            model,
                            .lists = PyDict_New(),
                            .abandoned = PyList_New(0),
                            .mutex = PTHREAD_MUTEX_INITIALIZER,
                            .turn_ended = PTHREAD_COND_INITIALIZER};
    tamis_engine_info info = TAMIS_ENGINE_INFO;
    PyThreadState *thread = PyEval_SaveThread();
    tamis_status status = tamis_context_create(&model->device, &self->context);
    if (status == TAMIS_OK)
        status = prepare_engine(self);
    if (status == TAMIS_OK)
        status = tamis_engine_describe(self->engine, &info);
    PyEval_RestoreThread(thread);
    self->context_length = info.context_length;
    if (status != TAMIS_OK)
        raise_status(self->context, status);
    PyObject *capsule = PyErr_Occurred() ? NULL : PyCapsule_New(self, capsule_name, destroy_capsule);
    if (!capsule) {
        destroy(self);
        return NULL;
    }
    return Py_BuildValue("NL", capsule, (long long)info.context_length);
}

/* A request, and the arrays that it points to. The texts belong to tuples, which no other thread can change.
 */
struct submission {
    tamis_request request;
    tamis_sampling sampling;
    int32_t bias_tokens[TAMIS_MAX_BIASES];
    float bias_values[TAMIS_MAX_BIASES];
    const char *stops[TAMIS_MAX_STOPS];
    size_t stop_bytes[TAMIS_MAX_STOPS];
};

static bool read_lists(PyObject *biases, PyObject *stops, struct submission *made) {
    tamis_request *request = &made->request;
    request->biases = PyTuple_Size(biases);
    request->stop_count = PyTuple_Size(stops);
    if (request->biases > TAMIS_MAX_BIASES)
        return PyErr_Format(PyExc_ValueError, "logit_bias takes at most %d tokens, not %lld",
                            TAMIS_MAX_BIASES, (long long)request->biases);
    if (request->stop_count > TAMIS_MAX_STOPS)
        return PyErr_Format(PyExc_ValueError, "stop takes at most %d strings, not %lld", TAMIS_MAX_STOPS,
                            (long long)request->stop_count);
    for (Py_ssize_t i = 0; i < request->biases; i++)
        if (!PyArg_ParseTuple(PyTuple_GetItem(biases, i), "if", &made->bias_tokens[i], &made->bias_values[i]))
            return false;
    for (Py_ssize_t i = 0; i < request->stop_count; i++) {
        Py_ssize_t bytes;
        if (!(made->stops[i] = PyUnicode_AsUTF8AndSize(PyTuple_GetItem(stops, i), &bytes)))
            return false;
        made->stop_bytes[i] = (size_t)bytes;
    }
    request->bias_tokens = made->bias_tokens;
    request->bias_values = made->bias_values;
    request->stops = made->stops;
    request->stop_bytes = made->stop_bytes;
    return true;
}

/* The settings are Plan.arguments. */
static bool read_request(PyObject *prompt, PyObject *settings, struct submission *made) {
    tamis_request *request = &made->request;
    tamis_sampling *sampling = &made->sampling;
    *request = (tamis_request)TAMIS_REQUEST;
    *sampling = (tamis_sampling)TAMIS_SAMPLING;
    int temperature_last;
    long long max_tokens;
    unsigned long long seed;
    PyObject *biases, *stops;
    const char *key;
    Py_ssize_t key_bytes;
    if (!PyArg_ParseTuple(settings, "KILfiffp(fffi)O!O!O&iy#", &seed, &request->flags, &max_tokens,
                          &sampling->temperature, &sampling->top_k, &sampling->top_p, &sampling->min_p,
                          &temperature_last, &sampling->repetition_penalty, &sampling->frequency_penalty,
                          &sampling->presence_penalty, &request->penalised_tokens, &PyTuple_Type, &biases,
                          &PyTuple_Type, &stops, grammar_from_capsule, &request->grammar,
                          &request->top_logprobs, &key, &key_bytes))
        return false;
    request->cache_key = key;
    request->cache_key_bytes = (size_t)key_bytes;
    sampling->seed = seed;
    sampling->flags = temperature_last ? TAMIS_SAMPLING_TEMPERATURE_LAST : 0;
    request->sampling = sampling;
    request->max_tokens = max_tokens;
    request->prompt = (const void *)PyBytes_AsString(prompt);
    request->prompt_tokens = PyBytes_Size(prompt) / (Py_ssize_t)sizeof(int32_t);
    return read_lists(biases, stops, made);
}

/* The id goes into the list first, so that the caller has it even if an exception takes the result. */
static PyObject *submit(struct engine *self, const tamis_request *request, PyObject *ids, PyObject *entry) {
    int64_t id = 0;
    PyThreadState *thread = PyEval_SaveThread();
    tamis_status status = prepare_engine(self);
    if (status == TAMIS_OK)
        status = tamis_engine_submit(self->engine, request, &id);
    PyEval_RestoreThread(thread);
    if (status != TAMIS_OK)
        return raise_status(self->context, status);
    self->last_id = self->id_offset + id;
    PyObject *key = PyLong_FromLongLong(self->last_id);
    const bool listed = key && PyList_Append(ids, key) == 0 && PyDict_SetItem(self->lists, key, entry) == 0;
    Py_XDECREF(key);
    if (listed)
        return Py_NewRef(Py_None);
    tamis_engine_cancel(self->engine, id);
    return NULL;
}

/* A stream pauses while it has many events that nobody has read. */
static PyObject *engine_submit(PyObject *module, PyObject *arguments) {
    (void)module;
    struct engine *self;
    PyObject *ids, *events, *prompt, *reply, *settings;
    int is_stream;
    if (!PyArg_ParseTuple(arguments, "O&O!O!pSOO!", engine_from_capsule, &self, &PyList_Type, &ids,
                          &PyList_Type, &events, &is_stream, &prompt, &reply, &PyTuple_Type, &settings))
        return NULL;
    struct submission *made = malloc(sizeof *made);
    if (!made)
        return PyErr_NoMemory();
    PyObject *result = NULL, *entry = PyTuple_Pack(2, events, reply);
    if (entry && read_request(prompt, settings, made) &&
        (reply == Py_None || reply_constrain(reply, &made->request)) && take_turn(self)) {
        made->request.user = is_stream ? self : NULL;
        result = submit(self, &made->request, ids, entry);
        end_turn(self);
    }
    Py_XDECREF(entry);
    free(made);
    return result;
}

/* It is an Event of _engine.py. A chat's has deltas in place of text, and the finish of its reply. */
static PyObject *event_tuple(struct engine *self, const tamis_event *event, PyObject *reply,
                             tamis_finish *finish) {
    const bool is_chat = reply != Py_None;
    PyObject *deltas = is_chat ? reply_read(reply, self->context, event, finish) : PyTuple_New(0);
    if (!deltas)
        return NULL;
    PyObject *error = event->error ? exception_from(event->status, event->error) : Py_NewRef(Py_None);
    const Py_ssize_t top_bytes = event->top_count * (Py_ssize_t)sizeof(float);
    return Py_BuildValue(
        "iy#iLNNLLdy#y#", event->token, event->text, (Py_ssize_t)(is_chat ? 0 : event->text_bytes), *finish,
        (long long)event->cached_tokens, error, deltas, (long long)event->drafted_tokens,
        (long long)event->accepted_tokens, (double)event->logprob, (const char *)event->top_tokens, top_bytes,
        (const char *)event->top_logprobs, top_bytes);
}

static bool deliver(struct engine *self, const tamis_event *event) {
    enum { MAX_UNREAD = 32 }; /* enough to outlast a reader's wait for the GIL, and little to waste */
    PyObject *key = PyLong_FromLongLong(self->id_offset + event->request);
    /* It is held, since the collector may end the stream at any allocation. */
    PyObject *entry = key ? Py_XNewRef(PyDict_GetItem(self->lists, key)) : NULL;
    bool done = key != NULL;
    if (entry) {
        tamis_finish finish = event->finish;
        PyObject *events = PyTuple_GetItem(entry, 0);
        PyObject *tuple = event_tuple(self, event, PyTuple_GetItem(entry, 1), &finish);
        done = tuple && PyList_Append(events, tuple) == 0;
        if (done && event->user && PyList_Size(events) >= MAX_UNREAD)
            tamis_engine_pause(self->engine, event->request, 1);
        if (finish != event->finish)
            tamis_engine_cancel(self->engine, event->request);
        if (done && finish && PyDict_GetItem(self->lists, key))
            done = PyDict_DelItem(self->lists, key) == 0;
        Py_XDECREF(tuple);
    }
    Py_XDECREF(entry);
    Py_XDECREF(key);
    return done;
}

static bool step(struct engine *self, int64_t id) {
    PyThreadState *thread = PyEval_SaveThread();
    tamis_engine_pause(self->engine, id - self->id_offset, 0);
    (void)tamis_engine_step(self->engine); /* a failure is in the events too */
    PyEval_RestoreThread(thread);
    for (const tamis_event *event; (event = tamis_engine_receive(self->engine));) {
        if (deliver(self, event))
            continue;
        /* An answer with a token missing must not go on. */
        PyDict_Clear(self->lists);
        tamis_engine_destroy(self->engine);
        self->engine = NULL;
        return false;
    }
    return true;
}

/* Steps once for a request, unless its list has grown past `known` events meanwhile. */
static PyObject *engine_step(PyObject *module, PyObject *arguments) {
    (void)module;
    struct engine *self;
    PyObject *id, *events;
    Py_ssize_t known;
    if (!PyArg_ParseTuple(arguments, "O&O!O!n", engine_from_capsule, &self, &PyLong_Type, &id, &PyList_Type,
                          &events, &known) ||
        !take_turn(self))
        return NULL;
    const bool done =
        PyList_Size(events) > known ||
        (PyDict_GetItem(self->lists, id) ? step(self, PyLong_AsLongLong(id)) : !!PyErr_NoMemory());
    end_turn(self);
    return done ? Py_NewRef(Py_None) : NULL;
}

/* It never waits, since the collector may end a stream anywhere, even within a turn. */
static PyObject *engine_cancel(PyObject *module, PyObject *arguments) {
    (void)module;
    struct engine *self;
    PyObject *ids;
    if (!PyArg_ParseTuple(arguments, "O&O!", engine_from_capsule, &self, &PyList_Type, &ids))
        return NULL;
    for (Py_ssize_t i = 0; i < PyList_Size(ids); i++) {
        PyObject *id = PyList_GetItem(ids, i);
        if (PyDict_GetItem(self->lists, id) &&
            (PyList_Append(self->abandoned, id) < 0 || PyDict_DelItem(self->lists, id) < 0))
            return NULL;
    }
    if (take_turn_if_free(self))
        end_turn(self);
    return Py_NewRef(Py_None);
}

/* An empty sequence for so many tokens. It needs no GIL. */
static tamis_status prepare_sequence(struct engine *self, int64_t count) {
    if (tamis_sequence_capacity(self->sequence) >= count)
        return tamis_sequence_truncate(self->sequence, 0);
    tamis_sequence_destroy(self->sequence);
    tamis_sequence_options options = TAMIS_SEQUENCE_OPTIONS;
    options.capacity = 2 * count < self->context_length ? 2 * count : self->context_length;
    const tamis_status status =
        tamis_sequence_create(self->context, self->model->weights, &options, &self->sequence);
    if (status != TAMIS_OUT_OF_MEMORY || tamis_engine_requests(self->engine) > 0)
        return status;
    tamis_engine_destroy(self->engine);
    self->engine = NULL;
    options.capacity = count;
    return tamis_sequence_create(self->context, self->model->weights, &options, &self->sequence);
}

/* A call a batch lets Ctrl-C in. `logits` has the rows from token `first` on. */
static bool run_logits(struct engine *self, const int32_t *tokens, int64_t count, int64_t first,
                       float *logits) {
    PyThreadState *thread = PyEval_SaveThread();
    tamis_status status = prepare_sequence(self, count);
    PyEval_RestoreThread(thread);
    const int64_t batch = tamis_sequence_batch(self->sequence);
    for (int64_t start = 0; status == TAMIS_OK && start < count; start += batch) {
        if (PyErr_CheckSignals() < 0)
            return false;
        const int64_t rows = count - start < batch ? count - start : batch;
        tamis_append_options options = TAMIS_APPEND_OPTIONS;
        options.first_output = first < start ? 0 : first < start + rows ? first - start : rows;
        options.logits = logits + (first < start ? start - first : 0) * self->model->vocabulary_size;
        thread = PyEval_SaveThread();
        status = tamis_sequence_append(self->sequence, tokens + start, rows, &options);
        PyEval_RestoreThread(thread);
    }
    return status == TAMIS_OK || raise_status(self->context, status);
}

/* The logits go to an address, since the buffer protocol joined the stable ABI only in Python 3.11. */
static PyObject *engine_logits(PyObject *module, PyObject *arguments) {
    (void)module;
    struct engine *self;
    const char *tokens;
    Py_ssize_t bytes;
    long long rows;
    PyObject *address;
    if (!PyArg_ParseTuple(arguments, "O&y#LO", engine_from_capsule, &self, &tokens, &bytes, &rows, &address))
        return NULL;
    float *logits = PyLong_AsVoidPtr(address);
    if (PyErr_Occurred() || !take_turn(self))
        return NULL;
    const int64_t count = bytes / (Py_ssize_t)sizeof(int32_t);
    const bool done = run_logits(self, (const void *)tokens, count, count - rows, logits);
    end_turn(self);
    return done ? Py_NewRef(Py_None) : NULL;
}

PyMethodDef model_engine_functions[] = {{"engine_create", engine_create, METH_O, NULL},
                                        {"engine_submit", engine_submit, METH_VARARGS, NULL},
                                        {"engine_step", engine_step, METH_VARARGS, NULL},
                                        {"engine_cancel", engine_cancel, METH_VARARGS, NULL},
                                        {"engine_logits", engine_logits, METH_VARARGS, NULL},
                                        {0}};
