// How a linear step is laid over a GPU. See linear_step.cuh for the kernel that the terms here describe.
#pragma once

#include <stdbool.h>
#include <stdint.h>

#include "base/portable.h"
#include "cuda/launch.h"
#include "ops/matmul/linear.h"

enum {
    SPAN_COLUMNS = 128, // a lane's: as int8 they fill 32 registers, and they are half of the largest block
    OCTET_LANES = 8,    // enough for 128-byte loads, and few enough to fit any row length with little waste
    SEGMENT_COLUMNS = SPAN_COLUMNS * OCTET_LANES,
    CHUNK_COLUMNS = 8 * WARP_THREADS, // of the input, that a warp rounds at a time
    SEGMENT_CHUNKS = SEGMENT_COLUMNS / CHUNK_COLUMNS,
    ROUNDED_SPAN_BYTES = 144, // a span's integers and four scales; this stride has no bank conflicts
    LINEAR_MAX_THREADS = 512, // leaves each thread 128 registers
    STAGED_THREADS = LINEAR_MAX_THREADS / 2,
    STAGED_MAX_PASSES = 4,     // with more, the other kernel is as quick
    STAGED_SIGNAL_BYTES = 128, // a barrier for each pass, before the rows
};

// A block's rows of a matrix are a run of `rows_each`, and one more for the first `longer_shares` blocks.
struct matrix_plan {
    const uint8_t *end;   // of the last row
    int64_t first_output; // where the matrix's products start in a row of the output
    int rows_each;
    int longer_shares;
    int row_bytes;
    int segment_bytes; // 0 for a float type, which is not staged
    bool aligned;      // for blocks, the matrix starts and ends on 16-byte words; for floats, every row does
};

struct linear_plan {
    struct launch launch;
    struct linear step;
    struct matrix_plan matrices[LINEAR_MAX_MATRICES];
    int segments;      // in a row
    int rows_per_pass; // that the block's octets work on together

    int slot_bytes;                                  // an octet's shared memory
    int rounded_offset, sums_offset, squares_offset; // in shared memory, after the slots
    int prefetched_rows; // of each block, asked for before the previous kernel has ended
    bool staged;         // for staged.cu, which has a block's rows in place of the slots
    bool has_blocks, has_floats;
    bool input_aligned; // the input and the norm can be read in whole 16-byte words
};

// The longest rows that one launch takes with this step's types.
int64_t linear_max_columns(const struct gpu_limits *gpu, const struct linear *step);

// For a step with some rows, at most linear_max_columns columns, and from 1 to 65,535 tokens.
void linear_plan(const struct gpu_limits *gpu, const struct linear *step, struct linear_plan *plan);

C_LINKAGE int linear_launch(const struct linear_plan *plan, void *stream);
C_LINKAGE int staged_launch(const struct linear_plan *plan, void *stream);
