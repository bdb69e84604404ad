// How a DeltaNet step is laid over a GPU. Decoding rows have one kernel, with a block for each head of each.
// Prompt rows have three: one prepares every chunk at once, one carries S from chunk to chunk, and one norms
// the outputs.
#pragma once

#include "cuda/launch.h"
#include "ops/delta_net/delta_net.h"

enum {
    CHUNK_THREADS = DELTA_NET_MAX_HEAD_SIZE, // of the kernels for prompts
    // Of S, for a block: 16 for each warp. Fewer would read the chunks' keys from L2 too often.
    SCAN_COLUMNS = CHUNK_THREADS / WARP_THREADS * 16,
    // Of shared memory, for a head of a decoding row.
    DELTA_NET_SHARED_BYTES =
        (DELTA_NET_PARTS + 2 * STEP_THREADS / WARP_THREADS) * DELTA_NET_MAX_HEAD_SIZE * 4,
};

// A chunk of one key head. Here and below, heads and chunks are padded with zeros.
struct chunk_keys {
    f16_element rows[2][DELTA_NET_CHUNK][DELTA_NET_MAX_HEAD_SIZE]; // queries, then keys
};

// How the rows of a chunk meet in one head: see delta_net_chunks.cu.
struct chunk_mixing {
    f16_element triangles[2][DELTA_NET_CHUNK][DELTA_NET_CHUNK]; // T, then M
    float decay_so_far[DELTA_NET_CHUNK];                        // up to each row, with its own
    float decay_to_come[DELTA_NET_CHUNK];                       // after it
};

struct chunk_values {
    struct chunk_mixing mixing;
    f16_element columns[DELTA_NET_MAX_HEAD_SIZE][DELTA_NET_CHUNK];
};

struct delta_net_plan {
    struct launch decoding, prepare, scan, finish; // one with no blocks is left out
    struct delta_net step;
    struct chunk_keys *keys;     // [chunks][key_heads]
    struct chunk_values *values; // [chunks][heads]
};

// Where a prompt segment's chunks start, so that the host need not know its length. Each may waste one.
PORTABLE int delta_net_first_chunk(const struct segments *segments, int segment, int first_row) {
    return (first_row - segments->decoding_rows) / DELTA_NET_CHUNK + segment - segments->decoding_rows;
}

struct delta_net_plan delta_net_plan(const struct gpu_limits *gpu, const struct delta_net *step,
                                     struct carver *scratch);

C_LINKAGE int delta_net_decoding_launch(const struct delta_net_plan *plan, void *stream);
C_LINKAGE int delta_net_prompt_launch(const struct delta_net_plan *plan, void *stream);
