// A linear step on the GPU. SUMS_FASTEST needs no scratch, and runs faster with some. The other orders need
// what linear_gpu_scratch_bytes asks for.
#pragma once

#include <stddef.h>

#include "base/context.h"
#include "ops/matmul/linear.h"

// Aligned to CARVE_ALIGNMENT, and may hold anything. The kernels are chosen to fit it, down to none.
struct linear_scratch {
    void *memory;
    size_t bytes;
};

// Whether the step's input, output and biases may be F16 or BF16.
bool linear_gpu_takes_types(const tamis_context *context, const struct linear *step);

// The scratch that the quickest kernels for the step need, of those that need at most `limit`. It depends
// only on shapes and types, and also suits the same step with any strides, or with fewer tokens.
size_t linear_gpu_scratch_bytes(const tamis_context *context, const struct linear *step, size_t limit);

// Opens cuBLAS if the step would use it, which is slow and cannot be captured. It is no failure if that is
// absent. This enters the device itself.
tamis_status linear_gpu_prepare(tamis_context *context, const struct linear *step);

// Queues the step on a stream of the context's device, which must be current. If `next` is not NULL, it is
// the linear step that follows, and its first weights may be fetched early.
tamis_status linear_gpu(tamis_context *context, void *stream, const struct linear *step,
                        const struct linear *next, struct linear_scratch scratch);
