// Runs a step list as CUDA graphs, a kernel a step. The graphs are captured once: whatever changes from one
// token to the next lives on the device.
#include "model/executor.h"

#include <cuda_runtime_api.h>
#include <stdlib.h>

#include "cuda/device.h"
#include "device/memory.h"
#include "ops/attention/attention_gpu.h"
#include "ops/matmul/linear_gpu.h"

// While one pass runs, the next is ready. More would only be wasted when the caller stops.
enum { QUEUE_DEPTH = 2, PASSES = PASS_DECODE + 1 };
_Static_assert((int)QUEUE_DEPTH < (int)FEED_REPORTS, "a report must be read before its place is used again");

struct gpu_executor {
    struct executor base;
    tamis_context *context;
    const struct step_list *list;
    cudaStream_t stream;
    cudaGraphExec_t graphs[PASSES];
    cudaEvent_t sampled[FEED_REPORTS];
    int32_t *reports; // pinned host memory, which the sampling kernel writes
    void *scratch;
    void *attention_scratch;
    void *sample_scratch;
};

// The linear step that runs next when tokens follow one another.
static const struct linear *next_linear(const struct step_list *list, struct step_range range, int index) {
    for (int i = index + 1; i < range.end; i++)
        if (list->steps[i].kind == STEP_LINEAR)
            return &list->steps[i].linear;
    return NULL;
}

static tamis_status queue_step(struct gpu_executor *executor, struct step_range range, int index) {
    tamis_context *context = executor->context;
    const struct step *step = &executor->list->steps[index];
    switch (step->kind) {
    case STEP_EMBED:
        return embed_gpu(context, executor->stream, &step->embed);
    case STEP_LINEAR:
        return linear_gpu_before(context, executor->stream, &step->linear,
                                 next_linear(executor->list, range, index));
    case STEP_ATTENTION:
        return attention_gpu(context, executor->stream, &step->attention, executor->attention_scratch);
    case STEP_SAMPLE:
        break;
    }
    struct sample_job sample = step->sample;
    sample.feed.reports = executor->reports;
    return sample_gpu(context, executor->stream, &sample, executor->sample_scratch);
}

static tamis_status capture(struct gpu_executor *executor, enum pass pass) {
    tamis_context *context = executor->context;
    const char *doing = "capturing the model's graph";
    TRY(gpu_check(context, cudaStreamBeginCapture(executor->stream, cudaStreamCaptureModeThreadLocal),
                  doing));
    const struct step_range range = steps_of_pass(executor->list, pass);
    tamis_status status = TAMIS_OK;
    for (int i = range.first; i < range.end && status == TAMIS_OK; i++)
        status = queue_step(executor, range, i);
    cudaGraph_t graph = NULL;
    cudaError_t code = cudaStreamEndCapture(executor->stream, &graph);
    if (status == TAMIS_OK && code == cudaSuccess)
        code = cudaGraphInstantiate(&executor->graphs[pass], graph, 0);
    if (status == TAMIS_OK && code == cudaSuccess)
        code = cudaGraphUpload(executor->graphs[pass], executor->stream);
    if (graph)
        (void)cudaGraphDestroy(graph);
    return status == TAMIS_OK ? gpu_check(context, code, doing) : status;
}

static size_t carve_scratch(struct gpu_executor *executor) {
    const struct step *step = executor->list->steps;
    while (step->kind != STEP_ATTENTION)
        step++;
    struct carver carver = {.base = executor->scratch};
    executor->attention_scratch =
        carve(&carver, 1, attention_gpu_scratch_bytes(&executor->context->gpu, &step->attention));
    executor->sample_scratch =
        carve(&carver, 1, sample_gpu_scratch_bytes(executor->context, sample_job_of(executor->list)));
    return carver.used;
}

static tamis_status set_up(struct gpu_executor *executor) {
    tamis_context *context = executor->context;
    const char *doing = "setting up a sequence";
    TRY(gpu_check(context, cudaStreamCreateWithFlags(&executor->stream, cudaStreamNonBlocking), doing));
    for (int i = 0; i < FEED_REPORTS; i++)
        TRY(gpu_check(context, cudaEventCreateWithFlags(&executor->sampled[i], cudaEventDisableTiming),
                      doing));
    TRY(gpu_check(context, cudaMallocHost((void **)&executor->reports, FEED_REPORTS * sizeof(int32_t)),
                  doing));
    const size_t bytes = carve_scratch(executor);
    TRY(memory_allocate(context, bytes, "a sequence's scratch", "use a shorter context", &executor->scratch));
    carve_scratch(executor);
    TRY(gpu_check(context, cudaMemsetAsync(executor->scratch, 0, bytes, executor->stream), doing));
    for (int pass = 0; pass < PASSES; pass++)
        TRY(capture(executor, pass));
    return TAMIS_OK;
}

static tamis_status finish(struct executor *self) {
    struct gpu_executor *executor = (struct gpu_executor *)self;
    void *previous;
    TRY(gpu_enter(executor->context, &previous));
    const cudaError_t code = cudaStreamSynchronize(executor->stream);
    gpu_leave(executor->context, previous);
    return gpu_check(executor->context, code, "running the model");
}

static tamis_status copy(struct executor *self, void *destination, const void *source, size_t bytes) {
    struct gpu_executor *executor = (struct gpu_executor *)self;
    void *previous;
    TRY(gpu_enter(executor->context, &previous));
    const cudaError_t code = cudaMemcpyAsync(destination, source, bytes, cudaMemcpyDefault, executor->stream);
    gpu_leave(executor->context, previous);
    TRY(gpu_check(executor->context, code, "copying"));
    return finish(self);
}

static tamis_status run(struct executor *self, enum pass pass, int32_t position) {
    struct gpu_executor *executor = (struct gpu_executor *)self;
    void *previous;
    TRY(gpu_enter(executor->context, &previous));
    cudaError_t code = cudaGraphLaunch(executor->graphs[pass], executor->stream);
    if (code == cudaSuccess && (pass == PASS_SAMPLE || pass == PASS_DECODE))
        code = cudaEventRecord(executor->sampled[position % FEED_REPORTS], executor->stream);
    gpu_leave(executor->context, previous);
    return gpu_check(executor->context, code, "running the model");
}

static tamis_status await_token(struct executor *self, int32_t position, int32_t *token) {
    struct gpu_executor *executor = (struct gpu_executor *)self;
    const int report = position % FEED_REPORTS;
    void *previous;
    TRY(gpu_enter(executor->context, &previous));
    const cudaError_t code = cudaEventSynchronize(executor->sampled[report]);
    gpu_leave(executor->context, previous);
    *token = executor->reports[report];
    return gpu_check(executor->context, code, "running the model");
}

static void destroy(struct executor *self) {
    struct gpu_executor *executor = (struct gpu_executor *)self;
    void *previous;
    if (gpu_enter(executor->context, &previous) == TAMIS_OK) {
        if (executor->stream) {
            (void)cudaStreamSynchronize(executor->stream);
            (void)cudaStreamDestroy(executor->stream);
        }
        for (int pass = 0; pass < PASSES && executor->graphs[pass]; pass++)
            (void)cudaGraphExecDestroy(executor->graphs[pass]);
        for (int i = 0; i < FEED_REPORTS && executor->sampled[i]; i++)
            (void)cudaEventDestroy(executor->sampled[i]);
        (void)cudaFreeHost(executor->reports);
        gpu_leave(executor->context, previous);
    }
    tamis_free(executor->context, executor->scratch);
    free(executor);
}

tamis_status gpu_executor_create(tamis_context *context, const struct step_list *list,
                                 struct executor **executor) {
    struct gpu_executor *made = malloc(sizeof *made);
    if (!made)
        return FAIL_NO_MEMORY(&context->error);
    *made = (struct gpu_executor){
        .base = {QUEUE_DEPTH, copy, run, await_token, finish, destroy}, .context = context, .list = list};
    *executor = &made->base;
    void *previous;
    TRY(gpu_enter(context, &previous));
    const tamis_status status = set_up(made);
    gpu_leave(context, previous);
    return status;
}
