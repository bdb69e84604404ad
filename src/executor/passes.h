// Turns a step list into kernels on a stream. A pass of decoding rows that all reach the head replays a CUDA
// graph, since all that changes from one such pass to the next is in the buffers. Any other pass is plain
// launches. The context's device must be current for every call.
#pragma once

#include <cuda_runtime_api.h>

#include "executor/executor.h"
#include "executor/host_experts.h"
#include "executor/persistent/persistent.h"
#include "executor/streamer.h"
#include "ops/matmul/linear_gpu.h"

// It must be zeroed before its first use.
struct pass_scratch {
    struct linear_scratch linear;
    void *attention;
    void *sample;
    struct draw *draws; // a copy of the exchange's, since every warp of the sampler reads its row's
    uint64_t *stamps;   // [steps + 1]: the start of a timed pass, and the end of each step
    struct persistent_decoder persistent;
};

struct pass_scratch pass_scratch_carve(struct carver *carver, const tamis_context *context,
                                       const struct step_list *list);

// Each number of rows up to eight has a graph. More are padded to 16, 32, 64, or a multiple of that.
enum { MAX_GRAPHS = PERSISTENT_MAX_ROWS + 2 + MAX_DECODING_ROWS / 64 };

// All that follows the scratch starts zeroed.
struct passes {
    tamis_context *context;
    cudaStream_t stream;
    const struct step_list *list;
    const struct buffers *buffers;
    struct pass_scratch scratch;
    struct streamer *streamer; // NULL if every layer is resident
    struct host_experts *host; // NULL if every expert is resident
    cudaGraphExec_t graphs[MAX_GRAPHS];
    cudaGraphExec_t timed_graph;
    int timed_rows;
};

// They must be closed even after a failure, once the stream is idle.
tamis_status passes_open(struct passes *passes);
void passes_close(struct passes *passes);

// The rows with which a pass of so many decoding rows runs. The others must have segments of no rows.
int passes_padded_rows(const struct passes *passes, int rows);

// For the segments in the buffers. With `timed` it raises the scratch's stamps.
tamis_status passes_queue_decoding(struct passes *passes, int padded_rows, bool timed);
tamis_status passes_queue_layers(struct passes *passes, const struct pass *pass);

// For the first so many of the buffers' head rows.
tamis_status passes_queue_head(struct passes *passes, int rows);
