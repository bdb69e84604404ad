#include "communicator.h"

#include <dlfcn.h>
#include <string.h>

#include "job.h"
#include "report.h"

enum { NCCL_INVALID_USAGE = 5 };

struct nccl_id {
    char bytes[128];
};

// As nccl.h and cuda.h declare them. Those that return an int return 0 on success.
struct functions {
    int (*ncclGetUniqueId)(struct nccl_id *id);
    int (*ncclCommInitRank)(void **handle, int ranks, struct nccl_id id, int rank);
    int (*ncclCommDestroy)(void *handle);
    int (*ncclCommAbort)(void *handle);
    const char *(*ncclGetErrorString)(int result);
    int (*cuInit)(unsigned flags);
    int (*cuDeviceGet)(int *device, int ordinal);
    int (*cuDevicePrimaryCtxRetain)(void **context, int device);
    int (*cuCtxSetCurrent)(void *context);
};

static bool find(void *library, const char *name, void *function) {
    void *address = dlsym(library, name);
    memcpy(function, (const void *)&address, sizeof address);
    return address != NULL;
}

#define FIND(library, name) find(library, #name, (void *)&functions->name)

// The libraries stay open, and tamis_transport_nccl finds this NCCL in the process.
static bool load(struct functions *functions) {
    void *nccl = dlopen("libnccl.so.2", RTLD_NOW | RTLD_GLOBAL);
    if (!nccl || !FIND(nccl, ncclGetUniqueId) || !FIND(nccl, ncclCommInitRank) ||
        !FIND(nccl, ncclCommDestroy) || !FIND(nccl, ncclCommAbort) || !FIND(nccl, ncclGetErrorString))
        return FAIL("cannot load NCCL: %s; install it, or put its folder in LD_LIBRARY_PATH", dlerror());
    void *driver = dlopen("libcuda.so.1", RTLD_NOW);
    if (!driver || !FIND(driver, cuInit) || !FIND(driver, cuDeviceGet) ||
        !FIND(driver, cuDevicePrimaryCtxRetain) || !FIND(driver, cuCtxSetCurrent))
        return FAIL("cannot load the CUDA driver: %s", dlerror());
    return true;
}

// NCCL takes the thread's current device, which tamis never changes.
static bool make_current(const struct functions *functions, int ordinal) {
    int device = 0, result = 0;
    void *context = NULL;
    if ((result = functions->cuInit(0)) || (result = functions->cuDeviceGet(&device, ordinal)) ||
        (result = functions->cuDevicePrimaryCtxRetain(&context, device)) ||
        (result = functions->cuCtxSetCurrent(context)))
        return FAIL("cannot use cuda:%d: the driver gives error %d", ordinal, result);
    return true;
}

static bool started(const struct functions *functions, int result) {
    return result == 0 ||
           FAIL("NCCL cannot start: %s; %s", functions->ncclGetErrorString(result),
                result == NCCL_INVALID_USAGE ? "give each rank a GPU of its own, or an NCCL_HOSTID of its own"
                                             : "NCCL_DEBUG=WARN shows why");
}

bool communicator_open(int device, struct communicator *communicator) {
    struct functions functions = {0};
    struct nccl_id id = {{0}};
    const bool ready = load(&functions) && make_current(&functions, device) &&
                       (job_rank() != 0 || started(&functions, functions.ncclGetUniqueId(&id)));
    if (!job_agree(ready) || !ready)
        return false;
    job_broadcast(&id, sizeof id);

    void *handle = NULL;
    job_start_waiting();
    const int result = functions.ncclCommInitRank(&handle, job_ranks(), id, job_rank());
    job_stop_waiting();
    if (job_agree(started(&functions, result))) {
        *communicator = (struct communicator){handle, functions.ncclCommDestroy};
        return true;
    }
    if (result == 0)
        (void)functions.ncclCommAbort(handle);
    return false;
}

void communicator_close(struct communicator *communicator) {
    job_start_waiting();
    if (communicator->handle)
        (void)communicator->destroy(communicator->handle);
    job_stop_waiting();
    *communicator = (struct communicator){0};
}
