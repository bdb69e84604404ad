/* One call of an array operation: it views the inputs, has their framework allocate, and runs the library.
 *
 * The framework is a tamis._frameworks.Framework. Whatever returns false or NULL has set an exception. */
#ifndef TAMIS_PYTHON_CALL_H
#define TAMIS_PYTHON_CALL_H

#include "batch.h"
#include "contexts.h"

// In the order of Framework.types.
enum element { LIKE_INPUT, INDEX, FLOAT32, INT32, BYTE, FLOAT16, BFLOAT16 };

// Results with one element for each row, and so a dimension fewer.
enum { ONE_A_ROW = -1 };

// A call by names has so many arrays, and may view each twice.
enum { MAX_NAMED = 16 };

enum { MAX_HELD = 5 * (MAX_NAMED + 1) + 4, MAX_SCRATCH = 3 };

struct call {
    PyObject *framework, *input;
    const struct view *view; // the input's
    const struct dl_exchange *exchange;
    struct lease *lease;
    void *stream;
    int held_count, scratch_count;
    PyObject *held[MAX_HELD];
    struct dl_managed *scratch[MAX_SCRATCH];
};

/* Runs on one slice without the GIL; or, if exec is NULL, sets *bytes to the workspace for that. */
typedef tamis_status operation(tamis_context *context, const tamis_exec *exec, const tamis_array *arrays,
                               const void *arguments, size_t *bytes);

/* Once, before any call. Returns 0 or -1. */
int calls_initialize(void);

/* The input decides the device and the batch. call_end must follow, even after a failure. */
bool call_begin(struct call *call, PyObject *framework, PyObject *input, struct view *view);
void call_end(struct call *call);

/* Views a further input, which is copied if it is lazy, if its rows are strided, or if it must be packed. */
bool call_view(struct call *call, PyObject *array, const char *name, bool pack, struct view *view);

/* A new array with the input's batch. The reference is the call's. */
PyObject *call_output(struct call *call, enum element element, int64_t columns, struct view *view);

/* A new array of any shape, whose type for LIKE_INPUT is that of `like`. The reference is the call's. */
PyObject *call_array(struct call *call, PyObject *like, enum element element, const int64_t *sizes,
                     int dimensions, struct view *view);

/* Device memory that lasts for the work that the call queues. */
bool call_scratch(struct call *call, size_t bytes, void **memory);

bool call_run(struct call *call, operation *run, const void *arguments, const struct view *const *views,
              int count);

/* Raises for the first of a draw's statuses that is a failure. `fault` words TAMIS_ROW_NAN, unless NULL. */
bool expect_all_drawn(const int32_t *rows, int64_t count, const char *fault);

/* For functions of the METH_FASTCALL kind. */
bool expect_arguments(Py_ssize_t given, Py_ssize_t wanted);
bool expect_rows(const struct view *view, const char *name);
#define FAST_FUNCTION(name, function)                                                                        \
    { name, (PyCFunction)(void (*)(void))(function), METH_FASTCALL, NULL }

#endif
