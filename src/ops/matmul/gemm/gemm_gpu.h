// A linear step with several tokens, as its plan says.
#pragma once

#include "ops/matmul/gemm/gemm_plan.h"

// For a plan with scratch, of any variant but LINEAR_MATVEC. The context's device must be current.
tamis_status gemm_gpu(tamis_context *context, void *stream, const struct linear *step,
                      const struct gemm_plan *plan);

// The step describes expert 0 of a stack of so many `experts`, and stores or gates. Each row of its input
// goes to `copies` pairs, and its output has a row for each pair. The groups must have been written before
// the kernel that is now last in the stream ends.
tamis_status gemm_groups_gpu(tamis_context *context, void *stream, const struct linear *step,
                             const struct gemm_plan *plan, const struct token_groups *groups, int copies,
                             int experts);
