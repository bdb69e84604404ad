/* Loading a model and its vocabulary, and converting one. */
#include "model.h"

#include <stdlib.h>

#include "contexts.h"
#include "errors.h"
#include "view.h"

static const char capsule_name[] = "tamis.model";

int model_from_capsule(PyObject *capsule, void *model) {
    return (*(struct model **)model = PyCapsule_GetPointer(capsule, capsule_name)) != NULL;
}

static void destroy(struct model *model) {
    tamis_vocabulary_destroy(model->vocabulary);
    tamis_model_destroy(model->weights);
    tamis_model_destroy(model->draft_weights);
    tamis_context_destroy(model->context);
    free(model);
}

static void destroy_capsule(PyObject *capsule) {
    destroy(PyCapsule_GetPointer(capsule, capsule_name));
}

/* Lets Ctrl-C end a long copy to the GPU, or a conversion. */
static int check_signals(void *thread, int64_t done, int64_t total) {
    (void)done, (void)total;
    PyEval_RestoreThread(thread);
    const bool raised = PyErr_Occurred() || PyErr_CheckSignals() < 0;
    (void)PyEval_SaveThread();
    return raised;
}

static tamis_status load(struct model *model, const char *path, const char *draft_path,
                         tamis_model_options options, int64_t gpu_layers, int64_t host_expert_layers,
                         PyThreadState *thread) {
    options.progress = check_signals;
    options.progress_user = thread;
    const tamis_model_options draft_options = {sizeof options, .progress = check_signals,
                                               .progress_user = thread};
    options.engine = &model->options;
    if (gpu_layers >= 0) {
        options.flags = TAMIS_MODEL_SET_RESIDENT_LAYERS;
        options.resident_layers = gpu_layers;
    }
    if (host_expert_layers >= 0) {
        options.flags |= TAMIS_MODEL_SET_HOST_EXPERT_LAYERS;
        options.host_expert_layers = host_expert_layers;
    }
    tamis_device_info device = TAMIS_DEVICE_INFO;
    model->device.threads = contexts_threads(model->device.threads);
    tamis_status status = tamis_context_create(&model->device, &model->context);
    if (status == TAMIS_OK)
        status = tamis_context_describe(model->context, &device);
    if (status == TAMIS_OK)
        status = tamis_vocabulary_load(model->context, path, &model->vocabulary);
    if (status == TAMIS_OK && *draft_path)
        status = tamis_model_load(model->context, draft_path, &draft_options, &model->draft_weights);
    if (status != TAMIS_OK)
        return status;
    model->options.draft_model = model->draft_weights;
    model->options.vocabulary = model->vocabulary;
    model->device.backend = device.backend;
    model->device.threads = device.threads;
    return tamis_model_load(model->context, path, &options, &model->weights);
}

/* Takes over the model. An exception that cancelled the loading stands. */
static PyObject *capsule_of(struct model *model, tamis_status status) {
    if (status != TAMIS_OK && !PyErr_Occurred())
        raise_status(model->context, status);
    PyObject *capsule = PyErr_Occurred() ? NULL : PyCapsule_New(model, capsule_name, destroy_capsule);
    if (!capsule)
        destroy(model);
    return capsule;
}

static PyObject *model_load(PyObject *module, PyObject *arguments) {
    (void)module;
    const char *path, *draft_path;
    long long capacity, gpu_layers, host_expert_layers, cache_bytes, original_context;
    int max_sequences, speculate, max_drafts, batch, decoder;
    tamis_context_options device = TAMIS_CONTEXT_OPTIONS;
    tamis_model_options options = TAMIS_MODEL_OPTIONS;
    if (!PyArg_ParseTuple(arguments, "yiiiLLLiLiiiiyiiifL", &path, &device.backend, &device.device,
                          &device.threads, &capacity, &gpu_layers, &host_expert_layers, &max_sequences,
                          &cache_bytes, &options.cache_key_type, &options.cache_value_type, &speculate,
                          &max_drafts, &draft_path, &batch, &decoder, &options.rope_scaling,
                          &options.rope_factor, &original_context))
        return NULL;
    options.rope_original_context = original_context;
    struct model *model = malloc(sizeof *model);
    if (!model)
        return PyErr_NoMemory();
    *model = (struct model){.device = device, .options = TAMIS_ENGINE_OPTIONS};
    model->options.context_length = capacity;
    model->options.max_sequences = max_sequences;
    model->options.cache_bytes = cache_bytes;
    model->options.batch = batch;
    model->options.decoder = decoder;
    model->options.speculate = speculate;
    model->options.max_drafts = max_drafts;

    PyThreadState *thread = PyEval_SaveThread();
    tamis_model_info info = TAMIS_MODEL_INFO;
    tamis_status status = load(model, path, draft_path, options, gpu_layers, host_expert_layers, thread);
    if (status == TAMIS_OK)
        status = tamis_model_describe(model->context, model->weights, &info);
    PyEval_RestoreThread(thread);
    model->vocabulary_size = info.vocabulary_size;

    PyObject *capsule = capsule_of(model, status);
    if (!capsule)
        return NULL;
    return Py_BuildValue("Niii", capsule, model->device.backend == TAMIS_BACKEND_CUDA, info.vocabulary_size,
                         tamis_vocabulary_bos(model->vocabulary));
}

static PyObject *vocabulary_load(PyObject *module, PyObject *arguments) {
    (void)module;
    const char *path;
    if (!PyArg_ParseTuple(arguments, "y", &path))
        return NULL;
    struct model *model = calloc(1, sizeof *model);
    if (!model)
        return PyErr_NoMemory();
    PyThreadState *thread = PyEval_SaveThread();
    tamis_status status = open_error_context(&model->context);
    if (status == TAMIS_OK)
        status = tamis_vocabulary_load(model->context, path, &model->vocabulary);
    PyEval_RestoreThread(thread);
    PyObject *capsule = capsule_of(model, status);
    if (!capsule)
        return NULL;
    return Py_BuildValue("Nii", capsule, tamis_vocabulary_size(model->vocabulary),
                         tamis_vocabulary_bos(model->vocabulary));
}

static PyObject *model_info(PyObject *module, PyObject *capsule) {
    (void)module;
    const struct model *model;
    tamis_model_info info = TAMIS_MODEL_INFO;
    if (!model_from_capsule(capsule, (void *)&model))
        return NULL;
    const tamis_status status = tamis_model_describe(model->context, model->weights, &info);
    if (status != TAMIS_OK)
        return raise_status(model->context, status);
        // clang-format off
#define FIELD(name) {#name, info.name}
    const struct { const char *name; long long value; } fields[] = {
        FIELD(vocabulary_size), FIELD(layers), FIELD(width), FIELD(feed_forward_width), FIELD(heads),
        FIELD(kv_heads), FIELD(head_size), FIELD(context_length), FIELD(parameters), FIELD(weight_bytes),
        FIELD(weight_bytes_per_token), FIELD(cache_bytes_per_token), FIELD(resident_layers),
        FIELD(streamed_bytes), FIELD(experts), FIELD(chosen_experts), FIELD(host_expert_layers), FIELD(window),
        FIELD(window_bytes_per_token), FIELD(state_bytes), FIELD(unquantized_cache_layers)};
#undef FIELD
    // clang-format on
    PyObject *dict =
        Py_BuildValue("{sssN}", "architecture", info.architecture, "name", decode_message(info.name));
    for (size_t i = 0; dict && i < sizeof fields / sizeof *fields; i++) {
        PyObject *value = PyLong_FromLongLong(fields[i].value);
        if (!value || PyDict_SetItemString(dict, fields[i].name, value) < 0)
            Py_CLEAR(dict);
        Py_XDECREF(value);
    }
    return dict;
}

/* Returns the number of tensors that were quantized twice. */
static PyObject *convert(PyObject *module, PyObject *arguments) {
    (void)module;
    const char *source, *destination, *type;
    if (!PyArg_ParseTuple(arguments, "yys", &source, &destination, &type))
        return NULL;
    struct lease *lease = context_take(ON_CPU);
    if (!lease)
        return NULL;
    int64_t requantized = 0;
    PyThreadState *thread = PyEval_SaveThread();
    const tamis_convert_options options = {sizeof options, .progress = check_signals, .progress_user = thread,
                                           .requantized = &requantized};
    const tamis_status status = tamis_convert(lease->context, source, destination, type, &options);
    PyEval_RestoreThread(thread);
    if (status != TAMIS_OK && !PyErr_Occurred())
        raise_status(lease->context, status);
    context_give_back(lease);
    return PyErr_Occurred() ? NULL : PyLong_FromLongLong(requantized);
}

/* The settings that the file states, by the names of Model.generate's keywords. */
static PyObject *model_sampling(PyObject *module, PyObject *capsule) {
    (void)module;
    const struct model *model;
    tamis_sampling_defaults file = TAMIS_SAMPLING_DEFAULTS;
    if (!model_from_capsule(capsule, (void *)&model))
        return NULL;
    const tamis_status status = tamis_vocabulary_sampling(model->context, model->vocabulary, &file);
    if (status != TAMIS_OK)
        return raise_status(model->context, status);
#define SETTING(name, bit) #name, file.name, (file.stated & TAMIS_STATES_##bit) != 0
    return Py_BuildValue("[(sfi)(sii)(sfi)(sfi)(sfi)(sfi)(sfi)(sii)]", SETTING(temperature, TEMPERATURE),
                         SETTING(top_k, TOP_K), SETTING(top_p, TOP_P), SETTING(min_p, MIN_P),
                         SETTING(repetition_penalty, REPETITION_PENALTY),
                         SETTING(frequency_penalty, FREQUENCY_PENALTY),
                         SETTING(presence_penalty, PRESENCE_PENALTY), SETTING(repeat_last_n, REPEAT_LAST_N));
#undef SETTING
}

int add_models(PyObject *module) {
    static PyMethodDef functions[] = {{"model_load", model_load, METH_VARARGS, NULL},
                                      {"vocabulary_load", vocabulary_load, METH_VARARGS, NULL},
                                      {"model_info", model_info, METH_O, NULL},
                                      {"convert", convert, METH_VARARGS, NULL},
                                      {"model_sampling", model_sampling, METH_O, NULL},
                                      {0}};
    PyMethodDef *const tables[] = {functions,
                                   model_text_functions,
                                   model_engine_functions,
                                   model_gguf_functions,
                                   model_grammar_functions,
                                   model_matcher_functions,
                                   model_chat_functions};
    for (size_t i = 0; i < sizeof tables / sizeof tables[0]; i++)
        if (PyModule_AddFunctions(module, tables[i]) < 0)
            return -1;
    return 0;
}
