#include <cuda_runtime_api.h>

#include "cuda/device.h"
#include "dist/group_gpu.h"

// Without cudaStreamNonBlocking, CUDA itself orders the stream after the default one.
tamis_status group_stream_create(tamis_context *context, void **stream) {
    void *previous;
    TRY(gpu_enter(context, &previous));
    cudaStream_t made = NULL;
    const cudaError_t code = cudaStreamCreate(&made);
    gpu_leave(context, previous);
    *stream = code == cudaSuccess ? made : NULL;
    return gpu_check(context, code, "creating a stream");
}

void group_stream_destroy(tamis_context *context, void *stream) {
    void *previous;
    if (!stream || gpu_enter(context, &previous) != TAMIS_OK)
        return;
    (void)cudaStreamDestroy(stream);
    gpu_leave(context, previous);
}

tamis_status group_pin(tamis_context *context, size_t bytes, void **memory) {
    void *previous;
    TRY(gpu_enter(context, &previous));
    const cudaError_t code = cudaMallocHost(memory, bytes);
    gpu_leave(context, previous);
    *memory = code == cudaSuccess ? *memory : NULL;
    return gpu_check(context, code, "pinning memory");
}

void group_unpin(tamis_context *context, void *memory) {
    void *previous;
    if (!memory || gpu_enter(context, &previous) != TAMIS_OK)
        return;
    (void)cudaFreeHost(memory);
    gpu_leave(context, previous);
}

void group_reach_peer(tamis_context *context, int device) {
    void *previous;
    if (gpu_enter(context, &previous) != TAMIS_OK)
        return;
    if (cudaDeviceEnablePeerAccess(device, 0) != cudaSuccess)
        (void)cudaGetLastError(); // it is impossible, or already enabled
    gpu_leave(context, previous);
}
