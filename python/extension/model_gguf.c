/* The tensors and the metadata of a GGUF file. Their addresses last as long as the file's capsule. */
#include "model.h"

#include <string.h>

static const char capsule_name[] = "tamis.gguf";

/* Names need not be UTF-8, and come back unchanged through this handler. */
static const char name_errors[] = "surrogateescape";

static void destroy_capsule(PyObject *capsule) {
    tamis_gguf_close(PyCapsule_GetPointer(capsule, capsule_name));
}

// (name, the count of its dimensions, those and their padding) for each
static PyObject *list_tensors(const tamis_gguf *file) {
    const Py_ssize_t count = tamis_gguf_tensor_count(file);
    PyObject *tensors = PyList_New(count);
    for (Py_ssize_t i = 0; tensors && i < count; i++) {
        const char *text = tamis_gguf_tensor_name(file, i);
        int64_t sizes[TAMIS_GGUF_MAX_DIMENSIONS] = {0};
        const int dimensions = tamis_gguf_tensor_dimensions(file, i, sizes);
        PyObject *tensor = Py_BuildValue(
            "Ni(LLLL)", PyUnicode_DecodeUTF8(text, (Py_ssize_t)strlen(text), name_errors), dimensions,
            (long long)sizes[0], (long long)sizes[1], (long long)sizes[2], (long long)sizes[3]);
        if (!tensor || PyList_SetItem(tensors, i, tensor) < 0)
            Py_CLEAR(tensors);
    }
    return tensors;
}

static PyObject *gguf_open(PyObject *module, PyObject *arguments) {
    (void)module;
    const char *path;
    if (!PyArg_ParseTuple(arguments, "y", &path))
        return NULL;
    tamis_context *context;
    tamis_gguf *file = NULL;
    PyThreadState *thread = PyEval_SaveThread();
    tamis_status status = open_error_context(&context);
    if (status == TAMIS_OK)
        status = tamis_gguf_open(context, path, &file);
    PyEval_RestoreThread(thread);
    PyObject *tensors = status == TAMIS_OK ? list_tensors(file) : raise_status(context, status);
    tamis_context_destroy(context);
    PyObject *capsule = tensors ? PyCapsule_New(file, capsule_name, destroy_capsule) : NULL;
    if (capsule)
        return Py_BuildValue("NN", capsule, tensors);
    Py_XDECREF(tensors);
    tamis_gguf_close(file);
    return NULL;
}

static PyObject *gguf_tensor(PyObject *module, PyObject *arguments) {
    (void)module;
    PyObject *capsule;
    const char *name;
    if (!PyArg_ParseTuple(arguments, "Oy", &capsule, &name))
        return NULL;
    const tamis_gguf *file = PyCapsule_GetPointer(capsule, capsule_name);
    if (!file)
        return NULL;
    tamis_context *context;
    tamis_array tensor = {.struct_size = sizeof tensor};
    tamis_status status = open_error_context(&context);
    if (status == TAMIS_OK)
        status = tamis_gguf_tensor(context, file, name, &tensor);
    PyObject *result =
        status != TAMIS_OK
            ? raise_status(context, status)
            : Py_BuildValue("NsLL", PyLong_FromVoidPtr(tensor.data), tamis_type_name(tensor.type),
                            (long long)tensor.rows, (long long)tamis_row_bytes(tensor.type, tensor.columns));
    tamis_context_destroy(context);
    return result;
}

// (key, kind, the value's encoding) for each
static PyObject *list_metadata(tamis_context *context, const tamis_gguf *file) {
    const Py_ssize_t count = tamis_gguf_metadata_count(file);
    PyObject *entries = PyList_New(count);
    for (Py_ssize_t i = 0; entries && i < count; i++) {
        tamis_gguf_entry entry = TAMIS_GGUF_ENTRY;
        const tamis_status status = tamis_gguf_metadata(context, file, i, &entry);
        PyObject *item =
            status != TAMIS_OK
                ? raise_status(context, status)
                : Py_BuildValue(
                      "NIN", PyUnicode_DecodeUTF8(entry.key, (Py_ssize_t)entry.key_bytes, name_errors),
                      entry.kind, PyBytes_FromStringAndSize(entry.value, (Py_ssize_t)entry.value_bytes));
        if (!item || PyList_SetItem(entries, i, item) < 0)
            Py_CLEAR(entries);
    }
    return entries;
}

static PyObject *gguf_metadata(PyObject *module, PyObject *capsule) {
    (void)module;
    const tamis_gguf *file = PyCapsule_GetPointer(capsule, capsule_name);
    if (!file)
        return NULL;
    tamis_context *context;
    const tamis_status status = open_error_context(&context);
    PyObject *entries = status == TAMIS_OK ? list_metadata(context, file) : raise_status(context, status);
    tamis_context_destroy(context);
    return entries;
}

PyMethodDef model_gguf_functions[] = {{"gguf_open", gguf_open, METH_VARARGS, NULL},
                                      {"gguf_metadata", gguf_metadata, METH_O, NULL},
                                      {"gguf_tensor", gguf_tensor, METH_VARARGS, NULL},
                                      {0}};
