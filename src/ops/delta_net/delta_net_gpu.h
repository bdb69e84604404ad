// A DeltaNet step on the GPU. Decoding rows are computed in f32. Prompt rows round the operands of their
// products to f16, so a value or an element of S beyond 65,504 gives outputs that are not finite.
#pragma once

#include <stddef.h>

#include "base/context.h"
#include "ops/delta_net/delta_net.h"

// Also enough for the same step with fewer rows and segments, of either kind.
size_t delta_net_gpu_scratch_bytes(const struct gpu_limits *gpu, const struct delta_net *step);

// Queues the step on a stream of the context's device, which must be current. The scratch is aligned to
// CARVE_ALIGNMENT and may hold anything. The segments and the states are read early, so the kernel just ahead
// in the stream must not write them. A decoding segment of no rows only pads the pass, and its output is left
// alone.
tamis_status delta_net_gpu(tamis_context *context, void *stream, const struct delta_net *step, void *scratch);
