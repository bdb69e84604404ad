/* The module's entry point. */
#include "module.h"

#include "call.h"
#include "errors.h"

PyObject *exception_from(tamis_status status, const char *text) {
    /* A message may quote a path or a name that is not UTF-8. */
    return PyObject_CallFunction(exception_for(status), "N",
                                 PyUnicode_DecodeUTF8(text, (Py_ssize_t)strlen(text), "backslashreplace"));
}

PyObject *raise_status(const tamis_context *context, tamis_status status) {
    PyErr_Clear();
    PyObject *exception = exception_from(status, tamis_context_error(context));
    if (exception) {
        PyErr_SetObject(exception_for(status), exception);
        Py_DECREF(exception);
    }
    return NULL;
}

static int add_parts(PyObject *module) {
    if (calls_initialize() < 0 || add_order(module) < 0 || add_groups(module) < 0 ||
        add_group_topk(module) < 0 || add_sampling(module) < 0 || add_named_calls(module) < 0 ||
        add_weights(module) < 0 || add_threads(module) < 0)
        return -1;
#if TAMIS_MODELS
    if (add_models(module) < 0)
        return -1;
#endif
    return PyModule_AddStringConstant(module, "version", tamis_version());
}

PyMODINIT_FUNC PyInit__native(void);

PyMODINIT_FUNC PyInit__native(void) {
    static PyModuleDef definition = {PyModuleDef_HEAD_INIT, .m_name = "tamis._native", .m_size = -1};
    PyObject *module = PyModule_Create(&definition);
    if (module && add_parts(module) < 0)
        Py_CLEAR(module);
    return module;
}
