/* What the model side's files share. Each object is a capsule, which frees it with its last reference. A
 * call's arguments are references, so nothing is freed under a call that has released the GIL. */
#ifndef TAMIS_PYTHON_MODEL_H
#define TAMIS_PYTHON_MODEL_H

#include "module.h"

#include <stdbool.h>

struct model {
    tamis_context *context;       /* only for loading, since threads share the model */
    tamis_context_options device; /* for the context of its engine */
    tamis_engine_options options;
    int32_t vocabulary_size;
    tamis_model *weights, *draft_weights; /* the latter may be NULL, and both are for a vocabulary alone */
    tamis_vocabulary *vocabulary;
};

/* An "O&" converter from a model's capsule to a struct model *. */
int model_from_capsule(PyObject *capsule, void *model);

/* The same from a grammar's capsule, or None, to a const tamis_grammar *. */
int grammar_from_capsule(PyObject *capsule, void *grammar);

/* Gives a request the grammar of a reply's capsule. */
bool reply_constrain(PyObject *capsule, tamis_request *request);

/* An event's deltas, as a list. The finish is set once the reply has ended. */
PyObject *reply_read(PyObject *capsule, tamis_context *context, const tamis_event *event,
                     tamis_finish *finish);

/* A context that only holds one call's error. The caller destroys it, even after a failure. */
static inline tamis_status open_error_context(tamis_context **context) {
    tamis_context_options options = TAMIS_CONTEXT_OPTIONS;
    options.backend = TAMIS_BACKEND_CPU;
    options.threads = 1;
    return tamis_context_create(&options, context);
}

extern PyMethodDef model_text_functions[], model_engine_functions[], model_gguf_functions[],
    model_grammar_functions[], model_matcher_functions[], model_chat_functions[];

#endif
