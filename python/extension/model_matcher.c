/* A grammar's matcher. Its calls keep the GIL, so threads take turns with it. */
#include "model.h"

#include <stdlib.h>

static const char capsule_name[] = "tamis.matcher";

struct matcher {
    PyObject *owner; /* the capsule that holds the vocabulary */
    tamis_context *context;
    tamis_matcher *matcher;
};

static int matcher_from_capsule(PyObject *capsule, void *matcher) {
    return (*(struct matcher **)matcher = PyCapsule_GetPointer(capsule, capsule_name)) != NULL;
}

static void destroy(struct matcher *self) {
    tamis_matcher_destroy(self->matcher);
    tamis_context_destroy(self->context);
    Py_DECREF(self->owner);
    free(self);
}

static void destroy_capsule(PyObject *capsule) {
    destroy(PyCapsule_GetPointer(capsule, capsule_name));
}

static PyObject *matcher_create(PyObject *module, PyObject *arguments) {
    (void)module;
    PyObject *owner;
    const tamis_grammar *grammar;
    if (!PyArg_ParseTuple(arguments, "OO&", &owner, grammar_from_capsule, &grammar))
        return NULL;
    struct matcher *self = malloc(sizeof *self);
    if (!self)
        return PyErr_NoMemory();
    *self = (struct matcher){.owner = Py_NewRef(owner)};
    tamis_status status = open_error_context(&self->context);
    if (status == TAMIS_OK)
        status = tamis_matcher_create(self->context, grammar, &self->matcher);
    PyObject *capsule = status == TAMIS_OK ? PyCapsule_New(self, capsule_name, destroy_capsule)
                                           : raise_status(self->context, status);
    if (!capsule)
        destroy(self);
    return capsule;
}

static PyObject *none_or_raise(const struct matcher *self, tamis_status status) {
    return status == TAMIS_OK ? Py_NewRef(Py_None) : raise_status(self->context, status);
}

static PyObject *matcher_fill_mask(PyObject *module, PyObject *arguments) {
    (void)module;
    const struct matcher *self;
    PyObject *address;
    long long words;
    if (!PyArg_ParseTuple(arguments, "O&OL", matcher_from_capsule, &self, &address, &words))
        return NULL;
    uint32_t *mask = PyLong_AsVoidPtr(address);
    return PyErr_Occurred()
               ? NULL
               : none_or_raise(self, tamis_matcher_fill_mask(self->context, self->matcher, mask, words));
}

static PyObject *move(PyObject *arguments, tamis_status (*call)(tamis_context *, tamis_matcher *, int32_t)) {
    const struct matcher *self;
    int number;
    if (!PyArg_ParseTuple(arguments, "O&i", matcher_from_capsule, &self, &number))
        return NULL;
    return none_or_raise(self, call(self->context, self->matcher, number));
}

static PyObject *matcher_accept(PyObject *module, PyObject *arguments) {
    (void)module;
    return move(arguments, tamis_matcher_accept);
}

static PyObject *matcher_rewind(PyObject *module, PyObject *arguments) {
    (void)module;
    return move(arguments, tamis_matcher_rewind);
}

static PyObject *matcher_ends(PyObject *module, PyObject *capsule) {
    (void)module;
    const struct matcher *self;
    if (!matcher_from_capsule(capsule, (void *)&self))
        return NULL;
    return Py_BuildValue("NN", PyBool_FromLong(tamis_matcher_may_end(self->matcher)),
                         PyBool_FromLong(tamis_matcher_must_end(self->matcher)));
}

PyMethodDef model_matcher_functions[] = {{"matcher_create", matcher_create, METH_VARARGS, NULL},
                                         {"matcher_fill_mask", matcher_fill_mask, METH_VARARGS, NULL},
                                         {"matcher_accept", matcher_accept, METH_VARARGS, NULL},
                                         {"matcher_rewind", matcher_rewind, METH_VARARGS, NULL},
                                         {"matcher_ends", matcher_ends, METH_O, NULL},
                                         {0}};
