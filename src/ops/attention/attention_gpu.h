// An attention step on the GPU.
#pragma once

#include <stddef.h>

#include "base/context.h"
#include "ops/attention/attention.h"

// Also enough for the same step with fewer rows and segments, of either kind.
size_t attention_gpu_scratch_bytes(const struct gpu_limits *gpu, const struct attention *step);

// Queues the step on a stream of the context's device, which must be current. The scratch is zeroed before
// its first use. The segments and the cache are read early, so the kernel just ahead in the stream must not
// write them. A decoding segment of no rows only pads the pass, and its output is left alone.
tamis_status attention_gpu(tamis_context *context, void *stream, const struct attention *step, void *scratch);

// Only its last kernel, in which prompt rows that have been appended attend.
struct append_plan;
tamis_status attention_gpu_appended(tamis_context *context, void *stream, const struct append_plan *append);
