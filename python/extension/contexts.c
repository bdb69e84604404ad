#include "contexts.h"

#include <pthread.h>
#include <stdlib.h>

#include "view.h"

static struct lease *idle;
static int32_t threads; // 0 for the library's default

static struct lease *create(int device) {
    struct lease *lease = calloc(1, sizeof *lease);
    if (!lease) {
        PyErr_NoMemory();
        return NULL;
    }
    tamis_context_options options = TAMIS_CONTEXT_OPTIONS;
    options.backend = device == ON_CPU ? TAMIS_BACKEND_CPU : TAMIS_BACKEND_CUDA;
    options.device = device == ON_CPU ? 0 : device;
    options.threads = threads;
    lease->device = device;
    const tamis_status status = tamis_context_create(&options, &lease->context);
    if (status == TAMIS_OK)
        return lease;
    raise_status(lease->context, status);
    tamis_context_destroy(lease->context);
    free(lease);
    return NULL;
}

struct lease *context_take(int device) {
    for (struct lease **link = &idle; *link; link = &(*link)->next) {
        struct lease *lease = *link;
        if (lease->device == device) {
            *link = lease->next;
            return lease;
        }
    }
    return create(device);
}

void context_give_back(struct lease *lease) {
    lease->next = idle;
    idle = lease;
}

bool context_reserve_workspace(struct lease *lease, size_t bytes) {
    if (bytes <= lease->workspace_bytes)
        return true;
    void *larger = PyMem_Malloc(bytes);
    if (!larger) {
        PyErr_NoMemory();
        return false;
    }
    PyMem_Free(lease->workspace);
    lease->workspace = larger;
    lease->workspace_bytes = bytes;
    return true;
}

// OpenMP's threads do not survive a fork, and a child that waited for them would hang.
static void after_fork(void) {
    idle = NULL;
    threads = 1;
}

int contexts_threads(int wanted) {
    return threads ? threads : wanted;
}

int contexts_initialize(void) {
    if (pthread_atfork(NULL, NULL, after_fork) == 0)
        return 0;
    PyErr_NoMemory();
    return -1;
}
