// A CUDA device and its memory, for code that does not include CUDA's headers.
// A build without CUDA has only the first two functions, and calls to the rest stand behind ON_GPU.
#pragma once

#include <stddef.h>
#include <stdint.h>

#include "base/context.h"

// Constant false without CUDA, so that the compiler drops the branch and its references.
#define ON_GPU(context) (TAMIS_CUDA && context_on_gpu(context))

int gpu_count(void);

// Fills in the context's limits and names for its device, or says why that device cannot be used.
tamis_status gpu_open(tamis_context *context);

// Makes the context's device current. Pass `previous` to gpu_leave, which restores the caller's CUDA context,
// or its lack of one.
tamis_status gpu_enter(tamis_context *context, void **previous);
void gpu_leave(const tamis_context *context, void *previous);

// Held around a graph's capture, and around any call that does a cudaDeviceSynchronize. The driver can crash
// if one thread makes such a call while another ends a capture. Freeing memory spoils no capture.
void gpu_lock_captures(void);
void gpu_unlock_captures(void);

// Turns a cudaError_t into a status, and a message that says what was being done.
tamis_status gpu_check(tamis_context *context, int code, const char *doing);

// Rows of bytes, each on the host or on a device.
struct rows_copy {
    void *destination;
    const void *source;
    int64_t bytes, rows, destination_stride, source_stride;
};

// For a stream of the context's device, which must be current. Pageable memory has been read on return.
tamis_status gpu_queue_copy(tamis_context *context, void *stream, const struct rows_copy *copy);
tamis_status gpu_finish(tamis_context *context, void *stream);

// These enter and leave the device themselves.
tamis_status gpu_allocate(tamis_context *context, size_t bytes, void **memory);
void gpu_free(tamis_context *context, void *memory);
tamis_status gpu_copy(tamis_context *context, void *destination, const void *source, size_t bytes);
tamis_status gpu_memory(tamis_context *context, uint64_t *total, uint64_t *available);
