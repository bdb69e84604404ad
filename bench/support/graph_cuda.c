#include <cuda_runtime_api.h>

#include "cuda/device.h"
#include "gpu.h"

void time_graph_rounds(tamis_context *context, timed_call call, void *user, int calls, double *seconds,
                       int rounds) {
#define CUDA(code) must(context, gpu_check(context, code, "timing"))
    cudaStream_t stream;
    cudaEvent_t start, stop;
    cudaGraph_t graph;
    cudaGraphExec_t replay;
    CUDA(cudaStreamCreate(&stream));
    CUDA(cudaEventCreate(&start));
    CUDA(cudaEventCreate(&stop));
    CUDA(cudaStreamBeginCapture(stream, cudaStreamCaptureModeGlobal));
    for (int i = 0; i < calls; i++)
        call(user, i, stream);
    CUDA(cudaStreamEndCapture(stream, &graph));
    CUDA(cudaGraphInstantiate(&replay, graph, 0));
    for (int round = 0; round < rounds; round++) {
        float milliseconds;
        CUDA(cudaGraphLaunch(replay, stream)); // so that the timed replay does not wait for the host
        CUDA(cudaEventRecord(start, stream));
        CUDA(cudaGraphLaunch(replay, stream));
        CUDA(cudaEventRecord(stop, stream));
        CUDA(cudaEventSynchronize(stop));
        CUDA(cudaEventElapsedTime(&milliseconds, start, stop));
        seconds[round] = milliseconds * 1e-3;
    }
    CUDA(cudaGraphExecDestroy(replay));
    CUDA(cudaGraphDestroy(graph));
    CUDA(cudaEventDestroy(start));
    CUDA(cudaEventDestroy(stop));
    CUDA(cudaStreamDestroy(stream));
}
