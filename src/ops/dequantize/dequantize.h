// Rows of weights as floats: all of a matrix, chosen rows, or the rows that embed tokens.
#pragma once

#include <stdint.h>

#include "base/context.h"
#include "base/portable.h"
#include "cuda/launch.h"
#include "ops/rows.h"
#include "ops/segments.h"
#include "tamis/array.h"

// The step that starts a pass: it embeds each row's token.
struct embed {
    tamis_array table; // [vocabulary][width], with its row_stride filled in
    struct segments segments;
    const int32_t *tokens; // [slots][capacity]
    int32_t capacity;
    float *output; // [rows][width]
    float scale;   // multiplies each row; 0 stands for 1
};

PORTABLE const int32_t *embed_token(const struct embed *step, int row) {
    const struct segment segment = step->segments.list[segment_of_row(&step->segments, row)];
    return step->tokens + (int64_t)segment.slot * step->capacity + segment.position +
           (row - segment.first_row);
}

// Its arrays have their row_stride filled in.
struct dequantize_job {
    tamis_array weights, output;
    struct rows ids; // one for each row of the output; or absent
    bool signed_ids;
};

// The row of weights for one of the output, or -1 for zeros.
PORTABLE int64_t dequantized_row(const struct dequantize_job *job, int64_t row) {
    const int bytes = job->ids.bytes;
    if (!bytes)
        return row;
    const uint64_t id = element_load(job->ids.data, bytes, row);
    return (job->signed_ids && id >> (8 * bytes - 1)) || id >= (uint64_t)job->weights.rows ? -1 : (int64_t)id;
}

void embed_cpu(const struct embed *step);

// Both queue their work on a stream of the context's device, which must be current.
tamis_status embed_gpu(tamis_context *context, void *stream, const struct embed *step);
tamis_status dequantize_gpu(tamis_context *context, void *stream, const struct dequantize_job *job);

enum {
    DEQUANTIZE_THREADS = 256,
    DEQUANTIZE_TILE_COLUMNS = 4096, // a block's at a time: as many of the shortest blocks as it has threads
};

C_LINKAGE int dequantize_launch(const struct launch *launch, void *stream, const struct dequantize_job *job);
C_LINKAGE int embed_launch(const struct launch *launch, void *stream, const struct embed *step);
