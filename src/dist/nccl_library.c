#include "dist/nccl_library.h"

#include <dlfcn.h>

#include "base/sizes.h"

// A communicator means something only to the copy that made it. dlopen gives the copy of that name that is
// loaded, even privately and from elsewhere, as PyTorch's is, before it looks for a file. It is never
// unloaded.
static tamis_status find_copy(struct error *error, void **file) {
    *file = RTLD_DEFAULT;
    if (dlsym(RTLD_DEFAULT, "ncclCommCount") || (*file = dlopen("libnccl.so.2", RTLD_NOW)))
        return TAMIS_OK;
    return FAIL(error, TAMIS_UNSUPPORTED, "%s; install NCCL, or add its folder to LD_LIBRARY_PATH",
                dlerror());
}

tamis_status nccl_library_find(struct error *error, struct nccl_library *library) {
    void *file;
    TRY(find_copy(error, &file));
    const struct {
        const char *name;
        void *pointer;
    } functions[] = {{"ncclCommCount", (void *)&library->count},
                     {"ncclCommUserRank", (void *)&library->user_rank},
                     {"ncclCommCuDevice", (void *)&library->device},
                     {"ncclCommGetAsyncError", (void *)&library->get_async_error},
                     {"ncclCommAbort", (void *)&library->abort},
                     {"ncclGetErrorString", (void *)&library->result_text},
                     {"ncclGetLastError", (void *)&library->last_error},
                     {"ncclGroupStart", (void *)&library->group_start},
                     {"ncclGroupEnd", (void *)&library->group_end},
                     {"ncclAllReduce", (void *)&library->all_reduce},
                     {"ncclSend", (void *)&library->send},
                     {"ncclRecv", (void *)&library->receive}};
    for (size_t i = 0; i < COUNT_OF(functions); i++)
        if (!(*(void **)functions[i].pointer = dlsym(file, functions[i].name)))
            return FAIL(error, TAMIS_UNSUPPORTED,
                        "NCCL lacks %s; use NCCL 2.13 or newer, as a shared library", functions[i].name);
    return TAMIS_OK;
}
