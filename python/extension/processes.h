/* A call over ranks in several processes, whose transport is a tamis._processes.Ranks. */
#ifndef TAMIS_PYTHON_PROCESSES_H
#define TAMIS_PYTHON_PROCESSES_H

#include "call.h"

/* Runs this rank's side without the GIL; or, if exec is NULL, sets *bytes to the workspace for that. */
typedef tamis_status dist_operation(tamis_context *context, const tamis_exec *exec,
                                    const tamis_transport *transport, void *arguments, size_t *bytes);

/* Returns false with an exception set, which for a failed collective is the one that it raised. */
bool run_with_processes(struct call *call, PyObject *ranks, dist_operation *run, void *arguments);

#endif
