// Rows of weights as floats: all of a matrix, or the one row that embeds a token.
#pragma once

#include <stdint.h>

#include "base/context.h"
#include "base/portable.h"
#include "cuda/launch.h"
#include "tamis/array.h"

// The step that starts a token's pass.
struct embed {
    tamis_array table;     // [vocabulary][width], with its row_stride filled in
    const int32_t *tokens; // [capacity]
    int32_t *position; // of the last token that was run, or -1; the step advances it, and embeds that token
    float *output;     // [width]
};

void embed_cpu(const struct embed *step);

// Queues the step on a stream of the context's device, which must be current.
tamis_status embed_gpu(tamis_context *context, void *stream, const struct embed *step);

enum {
    DEQUANTIZE_THREADS = 256,
    DEQUANTIZE_TILE_COLUMNS = 4096, // a block's at a time: as many of the shortest blocks as it has threads
};

C_LINKAGE int dequantize_launch(const struct launch *launch, void *stream, const tamis_array *weights,
                                const tamis_array *output);
C_LINKAGE int embed_launch(const struct launch *launch, void *stream, const struct embed *step);
