#include "cuda/device.h"

#include <cuda_runtime_api.h>
#include <dlfcn.h>
#include <pthread.h>
#include <stdio.h>
#include <stdlib.h>
#include <string.h>

#include "base/sizes.h"
#include "cuda/probe.h"

int gpu_count(void) {
    int count;
    return cudaGetDeviceCount(&count) == cudaSuccess ? count : 0;
}

tamis_status gpu_check(tamis_context *context, int code, const char *doing) {
    if (code == cudaSuccess)
        return TAMIS_OK;
    (void)cudaGetLastError(); // so that it is not reported again by the next call
    const bool out_of_memory = code == cudaErrorMemoryAllocation;
    return FAIL(&context->error, out_of_memory ? TAMIS_OUT_OF_MEMORY : TAMIS_DEVICE_ERROR,
                "CUDA failed while %s: %s%s", doing, cudaGetErrorString((cudaError_t)code),
                out_of_memory ? "; free some GPU memory, or use the CPU" : "");
}

// Through the driver, since going back with cudaSetDevice would open device 0, at a cost of hundreds of
// megabytes, for a thread that never used it.
tamis_status gpu_enter(tamis_context *context, void **previous) {
    if (context->driver.get_current(previous) != 0)
        *previous = NULL;
    int device = -1;
    if (*previous && cudaGetDevice(&device) == cudaSuccess && device == context->device)
        return TAMIS_OK;
    return gpu_check(context, cudaSetDevice(context->device), "selecting the device");
}

void gpu_leave(const tamis_context *context, void *previous) {
    (void)context->driver.set_current(previous);
}

static pthread_mutex_t capture_lock = PTHREAD_MUTEX_INITIALIZER;

void gpu_lock_captures(void) {
    pthread_mutex_lock(&capture_lock);
}

void gpu_unlock_captures(void) {
    pthread_mutex_unlock(&capture_lock);
}

// The runtime has loaded the driver, and keeps it loaded.
static tamis_status find_driver(tamis_context *context) {
    void *driver = dlopen("libcuda.so.1", RTLD_NOW);
    if (driver) {
        *(void **)&context->driver.get_current = dlsym(driver, "cuCtxGetCurrent");
        *(void **)&context->driver.set_current = dlsym(driver, "cuCtxSetCurrent");
        *(void **)&context->driver.encode_map = dlsym(driver, "cuTensorMapEncodeTiled");
        (void)dlclose(driver);
    }
    if (!context->driver.get_current || !context->driver.set_current)
        return FAIL(&context->error, TAMIS_NO_DEVICE,
                    "libcuda.so.1 cannot be used; reinstall the NVIDIA driver");
    return TAMIS_OK;
}

// Graphs can hold overlapping launches since CUDA 12.3.
static bool can_overlap_launches(int architecture) {
    int driver = 0;
    (void)cudaDriverGetVersion(&driver);
    return architecture >= 90 && smaller(driver, CUDART_VERSION) >= 12030;
}

static tamis_status find_device(tamis_context *context) {
    struct error *error = &context->error;
    int driver = 0, count = 0;
    (void)cudaDriverGetVersion(&driver);
    const cudaError_t code = cudaGetDeviceCount(&count);
    if (driver == 0)
        return FAIL(error, TAMIS_NO_DEVICE, "no NVIDIA driver was found; install one, or use the CPU");
    if (code == cudaErrorInsufficientDriver)
        return FAIL(error, TAMIS_NO_DEVICE,
                    "the NVIDIA driver is for CUDA %d.%d, but tamis was built with CUDA %d; update the "
                    "driver, or use the CPU",
                    driver / 1000, driver % 1000 / 10, CUDART_VERSION / 1000);
    if (code != cudaSuccess)
        return FAIL(error, TAMIS_NO_DEVICE, "%s; check nvidia-smi and CUDA_VISIBLE_DEVICES, or use the CPU",
                    cudaGetErrorString(code));
    if (context->device >= count)
        return FAIL(error, TAMIS_NO_DEVICE, "there is no CUDA device %d; choose one from 0 to %d",
                    context->device, count - 1);
    return TAMIS_OK;
}

static tamis_status describe_current_device(tamis_context *context) {
    struct cudaDeviceProp card;
    TRY(gpu_check(context, cudaGetDeviceProperties(&card, context->device), "reading the device's limits"));
    int compiled, running;
    bool warpgroups;
    const int code = probe_architecture(&compiled, &running, &warpgroups);
    if (code == cudaErrorNoKernelImageForDevice || code == cudaErrorInvalidDeviceFunction)
        return FAIL(&context->error, TAMIS_NO_DEVICE,
                    "this build has no kernels for %s (sm_%d%d); build again on this machine if the card is "
                    "sm_75 or newer, or use the CPU",
                    card.name, card.major, card.minor);
    if (code == cudaErrorUnsupportedPtxVersion)
        return FAIL(
            &context->error, TAMIS_NO_DEVICE,
            "the NVIDIA driver is older than this build's CUDA toolkit; update the driver, or use the CPU");
    TRY(gpu_check(context, code, "loading the kernels"));
    context->gpu =
        (struct gpu_limits){.multiprocessors = card.multiProcessorCount,
                            .shared_bytes = (int)card.sharedMemPerBlockOptin,
                            .architecture = compiled,
                            .cluster = compiled >= 90 ? probe_cluster((int)card.sharedMemPerBlockOptin) : 0,
                            .overlap = can_overlap_launches(compiled),
                            .bf16 = card.major >= 8,
                            .warpgroups = warpgroups,
                            .integrated = card.integrated};
    (void)snprintf(context->name, sizeof context->name, "%s", card.name);
    if (compiled == running)
        (void)snprintf(context->kernels, sizeof context->kernels, "sm_%d%s", compiled, warpgroups ? "a" : "");
    else
        (void)snprintf(context->kernels, sizeof context->kernels, "compute_%d on sm_%d", compiled, running);
    return TAMIS_OK;
}

// So that a newer card can time the kernels that most Ampere and Ada cards run.
static tamis_status limit_routes(tamis_context *context) {
    enum { ARCHITECTURE = 86, SHARED_BYTES = 99 << 10 };
    const char *routes = getenv("TAMIS_CUDA_ROUTES");
    if (!routes || !routes[0])
        return TAMIS_OK;
    if (strcmp(routes, "sm_86") != 0)
        return FAIL(&context->error, TAMIS_INVALID_ARGUMENT, "TAMIS_CUDA_ROUTES must be sm_86, or be unset");
    struct gpu_limits *gpu = &context->gpu;
    gpu->architecture = (int)smaller(gpu->architecture, ARCHITECTURE);
    gpu->shared_bytes = (int)smaller(gpu->shared_bytes, SHARED_BYTES);
    gpu->cluster = 0;
    gpu->overlap = gpu->warpgroups = false;
    const size_t length = strlen(context->kernels);
    (void)snprintf(context->kernels + length, sizeof context->kernels - length, " with the routes of sm_86");
    return TAMIS_OK;
}

tamis_status gpu_open(tamis_context *context) {
    TRY(find_device(context));
    TRY(find_driver(context));
    void *previous;
    TRY(gpu_enter(context, &previous));
    const tamis_status status = describe_current_device(context);
    gpu_leave(context, previous);
    return status == TAMIS_OK ? limit_routes(context) : status;
}

tamis_status gpu_queue_copy(tamis_context *context, void *stream, const struct rows_copy *copy) {
    const cudaError_t code =
        copy->rows == 1
            ? cudaMemcpyAsync(copy->destination, copy->source, (size_t)copy->bytes, cudaMemcpyDefault, stream)
            : cudaMemcpy2DAsync(copy->destination, (size_t)copy->destination_stride, copy->source,
                                (size_t)copy->source_stride, (size_t)copy->bytes, (size_t)copy->rows,
                                cudaMemcpyDefault, stream);
    return gpu_check(context, code, "copying");
}

tamis_status gpu_finish(tamis_context *context, void *stream) {
    return gpu_check(context, cudaStreamSynchronize(stream), "waiting for the stream");
}

tamis_status gpu_allocate(tamis_context *context, size_t bytes, void **memory) {
    void *previous;
    TRY(gpu_enter(context, &previous));
    const cudaError_t code = cudaMalloc(memory, bytes);
    gpu_leave(context, previous);
    return gpu_check(context, code, "allocating");
}

void gpu_free(tamis_context *context, void *memory) {
    void *previous;
    if (gpu_enter(context, &previous) != TAMIS_OK)
        return;
    (void)cudaFree(memory);
    gpu_leave(context, previous);
}

tamis_status gpu_copy(tamis_context *context, void *destination, const void *source, size_t bytes) {
    void *previous;
    TRY(gpu_enter(context, &previous));
    // cudaMemcpy may return before a copy to the device has landed.
    cudaError_t code = cudaMemcpy(destination, source, bytes, cudaMemcpyDefault);
    if (code == cudaSuccess)
        code = cudaStreamSynchronize(NULL);
    gpu_leave(context, previous);
    return gpu_check(context, code, "copying");
}

tamis_status gpu_memory(tamis_context *context, uint64_t *total, uint64_t *available) {
    void *previous;
    TRY(gpu_enter(context, &previous));
    size_t free_bytes = 0, total_bytes = 0;
    const cudaError_t code = cudaMemGetInfo(&free_bytes, &total_bytes);
    gpu_leave(context, previous);
    *total = total_bytes;
    *available = free_bytes;
    return gpu_check(context, code, "measuring memory");
}
