// For public products whose kernels read and write only F32: those of the CPU, of experts, and of very long
// rows. An F16 or BF16 input is first widened into the workspace, and a second pass adds any bias and rounds
// to the output's type. Tokens go in chunks, so that the workspace is bounded.
#pragma once

#include "base/context.h"
#include "ops/matmul/linear.h"

// Its arrays have their row_stride filled in. One that is absent is all zeros.
struct staging {
    tamis_array input, output; // each has the same number of rows for every token
    tamis_array bias, ids;     // ids, tokens x k, gives each output row its row of the bias
    int64_t tokens;

    // staging_plan sets these. The two buffers are for arrays that are not F32.
    int64_t chunk_tokens;
    float *inputs, *sums;
};

// Reads a bias, unless it is NULL, with a row for each of so many experts. The output must have been read.
tamis_status staging_read_bias(tamis_context *context, const tamis_array *theirs, int64_t experts,
                               struct staging *staging);

tamis_status staging_check_data(tamis_context *context, const struct staging *staging);

// For one or more tokens. It takes at most `limit` bytes, or what one token needs.
void staging_plan(const tamis_context *context, size_t limit, struct carver *carver, struct staging *staging);

// Gives a step the tokens, the input and the output of the chunk that starts at a token.
void staging_bind(const struct staging *staging, int64_t first, struct linear *step);

// Gives a step with one matrix all the tokens and the bias, in their own types. It needs no plan.
void staging_bypass(const struct staging *staging, struct linear *step);

// Before and after a chunk's product. A GPU must be current.
tamis_status staging_widen(tamis_context *context, void *stream, const struct staging *staging,
                           int64_t first);
tamis_status staging_finish(tamis_context *context, void *stream, const struct staging *staging,
                            int64_t first);
