// A linear step on the GPU. It needs no scratch.
#pragma once

#include "base/context.h"
#include "ops/matmul/linear.h"

// Queues the step on a stream of the context's device, which must be current.
tamis_status linear_gpu(tamis_context *context, void *stream, const struct linear *step);

// The same, for a caller that knows which linear step comes next: its first weights are fetched early.
tamis_status linear_gpu_before(tamis_context *context, void *stream, const struct linear *step,
                               const struct linear *next);
