// What a group needs of a GPU. Each call enters and leaves the device itself, and stands behind ON_GPU.
#pragma once

#include "base/context.h"

// Its work comes after what has been queued on the device's default stream.
tamis_status group_stream_create(tamis_context *context, void **stream);
void group_stream_destroy(tamis_context *context, void *stream);

// Host memory that kernels can reach.
tamis_status group_pin(tamis_context *context, size_t bytes, void **memory);
void group_unpin(tamis_context *context, void *memory);

// Lets the context's device read another's memory directly. Where it cannot, CUDA copies through the host.
void group_reach_peer(tamis_context *context, int device);
