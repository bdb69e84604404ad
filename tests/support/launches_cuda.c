// If TAMIS_LAUNCH_LOG names a file, the name of each kernel that a test starts is appended to it, once.
// The linker sends the library's launches here.
#include "support/launches.h"

#include <cuda_runtime_api.h>
#include <pthread.h>
#include <stdatomic.h>
#include <stdbool.h>
#include <stdio.h>
#include <stdlib.h>

typedef cudaError_t launcher(const cudaLaunchConfig_t *config, const void *kernel, void **arguments);
launcher logged_launch __asm__("__wrap_cudaLaunchKernelExC"), real_launch
    __asm__("__real_cudaLaunchKernelExC");

static atomic_int spoiled;

int launches_spoiled(void) {
    return spoiled;
}

static bool is_new(const void *kernel) {
    enum { MOST_KERNELS = 1024 };
    static pthread_mutex_t lock = PTHREAD_MUTEX_INITIALIZER;
    static const void *seen[MOST_KERNELS];
    pthread_mutex_lock(&lock);
    int i = 0;
    while (i + 1 < MOST_KERNELS && seen[i] && seen[i] != kernel)
        i++;
    const bool unseen = seen[i] != kernel;
    seen[i] = kernel;
    pthread_mutex_unlock(&lock);
    return unseen;
}

// A name that cannot be written counts as never reached, which fails the check.
static void log_kernel(const char *path, const void *kernel) {
#if CUDART_VERSION >= 12030
    const char *name;
    FILE *log = fopen(path, "a");
    if (!log)
        return;
    if (cudaFuncGetName(&name, kernel) == cudaSuccess)
        (void)fprintf(log, "%s\n", name);
    (void)fclose(log);
#else
    (void)path, (void)kernel;
#endif
}

cudaError_t logged_launch(const cudaLaunchConfig_t *config, const void *kernel, void **arguments) {
    const cudaError_t code = real_launch(config, kernel, arguments);
    spoiled += code == cudaErrorStreamCaptureInvalidated;
    const char *path = getenv("TAMIS_LAUNCH_LOG");
    if (path && code == cudaSuccess && is_new(kernel))
        log_kernel(path, kernel);
    return code;
}
