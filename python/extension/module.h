/* What the files of the extension, tamis._native, share. It uses only Python's stable ABI. */
#ifndef TAMIS_PYTHON_MODULE_H
#define TAMIS_PYTHON_MODULE_H

#define PY_SSIZE_T_CLEAN
#include <Python.h>

#include <tamis/tamis.h>

/* The exception that suits a failed status, or NULL with another one set. */
PyObject *exception_from(tamis_status status, const char *text);

/* Raises that exception, with the context's message. Returns NULL. */
PyObject *raise_status(const tamis_context *context, tamis_status status);

/* Each adds one part's functions and types to the module, and returns 0, or -1 with an exception set. */
int add_order(PyObject *module);
int add_groups(PyObject *module);
int add_group_topk(PyObject *module);
int add_sampling(PyObject *module);
int add_named_calls(PyObject *module);
int add_weights(PyObject *module);
int add_threads(PyObject *module);
int add_models(PyObject *module);

#endif
