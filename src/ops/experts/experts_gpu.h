// Experts on a stream of the context's device, which must be current. Weights and input are rounded to f16,
// whatever the order of sums. Scratch is aligned to CARVE_ALIGNMENT, may hold anything, and also suits the
// same step with fewer tokens.
#pragma once

#include "base/context.h"
#include "ops/experts/expert_staging.h"
#include "ops/experts/router.h"

tamis_status router_gpu(tamis_context *context, void *stream, const struct router *router);

// Both linear steps have the same order: SUMS_PROMPT or SUMS_DECODING.
size_t experts_gpu_scratch_bytes(const tamis_context *context, const struct experts *step);
tamis_status experts_gpu(tamis_context *context, void *stream, const struct experts *step, void *scratch);

// Brings the experts that the step's tokens choose to where expert_staging_step reads them.
tamis_status experts_gpu_fetch(tamis_context *context, void *stream, const struct experts *step,
                               const struct expert_staging *staging);

size_t expert_product_gpu_scratch_bytes(const tamis_context *context, const struct expert_product *product);
tamis_status expert_product_gpu(tamis_context *context, void *stream, const struct expert_product *product,
                                void *scratch);
