#include "support/capture.h"

#include <cuda_runtime_api.h>

#define assert_cuda(call) assert_string_equal(cudaGetErrorName(call), "cudaSuccess")

struct capture capture_begin(void) {
    cudaStream_t stream;
    assert_cuda(cudaStreamCreateWithFlags(&stream, cudaStreamNonBlocking));
    assert_cuda(cudaStreamBeginCapture(stream, cudaStreamCaptureModeGlobal));
    return (struct capture){.stream = stream};
}

void capture_end(struct capture *capture, const tamis_context *context, tamis_status status) {
    cudaGraph_t graph;
    cudaGraphExec_t instance;
    const cudaError_t ended = cudaStreamEndCapture(capture->stream, &graph);
    assert_ok(context, status);
    assert_cuda(ended);
    assert_cuda(cudaGraphInstantiate(&instance, graph, 0));
    capture->graph = graph;
    capture->instance = instance;
}

void capture_replay(const struct capture *capture) {
    captures_replay(capture, 1, 1);
}

void captures_replay(const struct capture *captures, size_t count, int times) {
    assert_cuda(cudaDeviceSynchronize());
    for (int time = 0; time < times; time++)
        for (size_t i = 0; i < count; i++)
            assert_cuda(cudaGraphLaunch(captures[i].instance, captures[i].stream));
    for (size_t i = 0; i < count; i++)
        assert_cuda(cudaStreamSynchronize(captures[i].stream));
}

void capture_destroy(const struct capture *capture) {
    assert_cuda(cudaGraphExecDestroy(capture->instance));
    assert_cuda(cudaGraphDestroy(capture->graph));
    assert_cuda(cudaStreamDestroy(capture->stream));
}
