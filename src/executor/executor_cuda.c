// An executor's calls on a GPU, and the memory and the stream behind them. passes_cuda.c starts the steps.
#include "executor/executor.h"

#include <stdlib.h>
#include <string.h>

#include "device/memory.h"
#include "executor/events.h"
#include "executor/passes.h"
#include "executor/snapshots.h"
#include "executor/uploader.h"

// Host memory that the device can reach.
struct pinned {
    struct exchange exchange;
    struct segment *segments; // [decoding rows + most_snapshots]: a pass's, with its padding or its cuts
    uint64_t *stamps;         // as in pass_scratch
};

struct gpu_executor {
    struct executor base;
    tamis_context *context;
    cudaStream_t stream;
    struct passes passes;
    struct uploader uploader;
    struct pinned pinned;
    cudaEvent_t drawn, pass_done[QUEUE_DEPTH];
    int next_pass;
    void *memory, *scratch, *pinned_memory;
};

static struct gpu_executor *gpu_executor(struct executor *self) {
    return (struct gpu_executor *)self;
}

static tamis_status check(const struct gpu_executor *executor, cudaError_t code) {
    return gpu_check(executor->context, code, "running the model");
}

// Returns the status of `call`, which runs with the executor's device current.
#define RETURN_ON_DEVICE(executor, call)                                                                     \
    do {                                                                                                     \
        void *previous;                                                                                      \
        TRY(gpu_enter((executor)->context, &previous));                                                      \
        const tamis_status outcome = (call);                                                                 \
        gpu_leave((executor)->context, previous);                                                            \
        return outcome;                                                                                      \
    } while (0)

static tamis_status finish(struct executor *self) {
    struct gpu_executor *executor = gpu_executor(self);
    RETURN_ON_DEVICE(executor, check(executor, cudaStreamSynchronize(executor->stream)));
}

static tamis_status write_memory(struct executor *self, void *destination, const void *source, size_t bytes) {
    struct gpu_executor *executor = gpu_executor(self);
    RETURN_ON_DEVICE(executor, uploader_write(&executor->uploader, destination, source, bytes));
}

static tamis_status copy_memory(struct executor *self, void *destination, const void *source, size_t bytes) {
    struct gpu_executor *executor = gpu_executor(self);
    RETURN_ON_DEVICE(executor, check(executor, cudaMemcpyAsync(destination, source, bytes, cudaMemcpyDefault,
                                                               executor->stream)));
}

static tamis_status read_memory(struct executor *self, void *destination, const void *source, size_t bytes) {
    TRY(copy_memory(self, destination, source, bytes));
    return finish(self);
}

static tamis_status upload_pass(struct gpu_executor *executor, const struct pass *pass, int padded_segments) {
    const struct buffers *buffers = &executor->base.buffers;
    struct segment *segments = executor->pinned.segments;
    memcpy(segments, pass->segments.list, (size_t)pass->segments.count * sizeof *segments);
    for (int i = pass->segments.count; i < padded_segments; i++)
        segments[i] = (struct segment){.first_row = i};
    TRY(uploader_write(&executor->uploader, buffers->segments, segments,
                       (size_t)padded_segments * sizeof *segments));
    if (pass->snapshot_count)
        TRY(uploader_write(&executor->uploader, buffers->cut_segments, segments,
                           (size_t)snapshots_cut_segments(pass, segments) * sizeof *segments));
    return uploader_write(&executor->uploader, buffers->pages, pass->segments.pages,
                          (size_t)pass->page_count * sizeof *buffers->pages);
}

static tamis_status queue_head(struct gpu_executor *executor, const int32_t *head_rows, int32_t head_count) {
    if (head_count == 0)
        return TAMIS_OK;
    TRY(uploader_write(&executor->uploader, executor->base.buffers.head_rows, head_rows,
                       (size_t)head_count * sizeof *head_rows));
    return passes_queue_head(&executor->passes, head_count);
}

static tamis_status queue_pass(struct gpu_executor *executor, const struct pass *pass, bool timed) {
    const struct pass_counts counts = pass_counts(pass);
    if (pass_only_decodes(pass)) {
        const int padded = passes_padded_rows(&executor->passes, counts.rows);
        TRY(upload_pass(executor, pass, padded));
        return passes_queue_decoding(&executor->passes, padded, timed);
    }
    TRY(upload_pass(executor, pass, counts.segments));
    TRY(passes_queue_layers(&executor->passes, pass));
    return queue_head(executor, pass->head_rows, pass->head_count);
}

// Keeps a long prompt from queueing more than a few passes ahead of the device.
static tamis_status run_paced(struct gpu_executor *executor, const struct pass *pass) {
    TRY(queue_pass(executor, pass, false));
    TRY(check(executor, cudaEventRecord(executor->pass_done[executor->next_pass], executor->stream)));
    executor->next_pass = (executor->next_pass + 1) % QUEUE_DEPTH;
    return check(executor, cudaEventSynchronize(executor->pass_done[executor->next_pass]));
}

static tamis_status run_timed(struct gpu_executor *executor, const struct pass *pass, double *seconds) {
    const int count = executor->base.list.count;
    uint64_t *stamps = executor->pinned.stamps, *device_stamps = executor->passes.scratch.stamps;
    const size_t bytes = ((size_t)count + 1) * sizeof *stamps;
    TRY(check(executor, cudaMemsetAsync(device_stamps, 0, bytes, executor->stream)));
    TRY(queue_pass(executor, pass, true));
    TRY(read_memory(&executor->base, stamps, device_stamps, bytes));
    for (int i = 0; i < count; i++) {
        stamps[i + 1] =
            (uint64_t)larger((int64_t)stamps[i + 1], (int64_t)stamps[i]); // a block stamps after it signals
        seconds[i] += (double)(stamps[i + 1] - stamps[i]) * 1e-9;
    }
    return TAMIS_OK;
}

static tamis_status run_pass(struct gpu_executor *executor, const struct pass *pass, double *seconds) {
    const tamis_status status = seconds ? run_timed(executor, pass, seconds) : run_paced(executor, pass);
    if (status != TAMIS_OK) // queued kernels may be reading a layer's slot that now will never be released
        (void)cudaStreamSynchronize(executor->stream);
    return status;
}

static tamis_status forward(struct executor *self, const struct pass *pass, double *seconds) {
    RETURN_ON_DEVICE(gpu_executor(self), run_pass(gpu_executor(self), pass, seconds));
}

static tamis_status head(struct executor *self, const int32_t *head_rows, int32_t head_count) {
    RETURN_ON_DEVICE(gpu_executor(self), queue_head(gpu_executor(self), head_rows, head_count));
}

static tamis_status clear(struct executor *self, void *destination, size_t bytes) {
    struct gpu_executor *executor = gpu_executor(self);
    RETURN_ON_DEVICE(executor, check(executor, cudaMemsetAsync(destination, 0, bytes, executor->stream)));
}

static tamis_status add_norm(struct executor *self, const struct branch_norm *job) {
    struct gpu_executor *executor = gpu_executor(self);
    RETURN_ON_DEVICE(executor, branch_norm_gpu(executor->context, executor->stream, job));
}

static tamis_status score(struct executor *self, const struct score *job) {
    struct gpu_executor *executor = gpu_executor(self);
    RETURN_ON_DEVICE(executor, score_gpu(executor->context, executor->stream, job));
}

static tamis_status queue_draw(struct gpu_executor *executor, const struct sample_job *job) {
    const struct pass_scratch *scratch = &executor->passes.scratch;
    struct sample_job on_device = *job;
    on_device.draws = scratch->draws;
    TRY(uploader_write(&executor->uploader, scratch->draws, job->draws,
                       (size_t)job->rows * sizeof *job->draws));
    TRY(sample_gpu(executor->context, executor->stream, &on_device, scratch->sample));
    return check(executor, cudaEventRecord(executor->drawn, executor->stream));
}

static tamis_status draw(struct executor *self, const struct sample_job *job) {
    RETURN_ON_DEVICE(gpu_executor(self), queue_draw(gpu_executor(self), job));
}

static tamis_status await_draw(struct executor *self) {
    struct gpu_executor *executor = gpu_executor(self);
    RETURN_ON_DEVICE(executor, check(executor, cudaEventSynchronize(executor->drawn)));
}

static void destroy(struct executor *self) {
    struct gpu_executor *executor = gpu_executor(self);
    tamis_context *context = executor->context;
    const struct error earlier = context->error;
    void *previous;
    if (gpu_enter(context, &previous) == TAMIS_OK) {
        if (executor->stream)
            (void)cudaStreamSynchronize(executor->stream);
        passes_close(&executor->passes);
        uploader_close(&executor->uploader);
        gpu_events_destroy(&executor->drawn, 1);
        gpu_events_destroy(executor->pass_done, QUEUE_DEPTH);
        if (executor->stream)
            (void)cudaStreamDestroy(executor->stream);
        (void)cudaFreeHost(executor->pinned_memory);
        gpu_leave(context, previous);
    }
    context->error = earlier;
    tamis_free(context, executor->scratch);
    tamis_free(context, executor->memory);
    free(self->list.steps);
    free(executor);
}

const char *gpu_executor_obstacle(const tamis_context *context, const struct step_list *list) {
    struct persistent_plan plan;
    return persistent_plan(&context->gpu, &context->forced, list, 1, NULL, &plan);
}

size_t gpu_executor_scratch_bytes(const tamis_context *context, const struct step_list *list) {
    struct carver measured = {0};
    (void)pass_scratch_carve(&measured, context, list);
    return measured.used;
}

static struct pinned pinned_carve(struct carver *carver, const struct step_list *list) {
    struct pinned pinned;
    pinned.exchange = exchange_carve(carver, list->size);
    pinned.segments =
        carve(carver, most_decoding_rows(list->size) + most_snapshots(list->size), sizeof *pinned.segments);
    pinned.stamps = carve(carver, list->count + 1, sizeof *pinned.stamps);
    return pinned;
}

// Padding rows read activations that nothing has written, and counters must start at zero.
static tamis_status allocate_zeroed(struct gpu_executor *executor, size_t bytes, const char *purpose,
                                    void **memory) {
    TRY(memory_allocate(executor->context, bytes, purpose,
                        "use a smaller batch, a shorter context or fewer sequences", memory));
    return check(executor, cudaMemsetAsync(*memory, 0, bytes, executor->stream));
}

static tamis_status set_up_steps(struct gpu_executor *executor, const tamis_model *model,
                                 struct executor_size size) {
    tamis_context *context = executor->context;
    struct executor *base = &executor->base;
    struct carver measured = {0};
    (void)buffers_carve(&measured, model, size);
    TRY(allocate_zeroed(executor, measured.used, "a pass", &executor->memory));
    base->buffers = buffers_carve(&(struct carver){.base = executor->memory}, model, size);
    TRY(steps_make(&context->error, model, &base->buffers, &base->list));
    base->runs_ahead = !base->list.slot_bytes && !base->list.has_host_experts; // or the host is busy
    const char *obstacle =
        size.decoder == TAMIS_DECODER_PERSISTENT ? gpu_executor_obstacle(context, &base->list) : NULL;
    if (obstacle)
        return FAIL(&context->error, TAMIS_UNSUPPORTED,
                    "the persistent decoder cannot be used: %s; leave the choice of decoder to tamis",
                    obstacle);
    return uploader_write(&executor->uploader, base->buffers.constants, &model->weights.constants,
                          sizeof model->weights.constants);
}

static tamis_status set_up(struct gpu_executor *executor, const tamis_model *model,
                           struct executor_size size) {
    tamis_context *context = executor->context;
    const struct step_list *list = &executor->base.list;
    TRY(check(executor, cudaStreamCreateWithFlags(&executor->stream, cudaStreamNonBlocking)));
    TRY(gpu_events_create(context, &executor->drawn, 1));
    TRY(gpu_events_create(context, executor->pass_done, QUEUE_DEPTH));
    TRY(uploader_open(context, executor->stream, &executor->uploader));
    TRY(set_up_steps(executor, model, size));

    struct carver measured = {0};
    (void)pinned_carve(&measured, list);
    TRY(check(executor, cudaMallocHost(&executor->pinned_memory, measured.used)));
    executor->pinned = pinned_carve(&(struct carver){.base = executor->pinned_memory}, list);
    executor->base.buffers.exchange = executor->pinned.exchange;

    TRY(allocate_zeroed(executor, gpu_executor_scratch_bytes(context, list), "a pass's scratch",
                        &executor->scratch));
    executor->passes = (struct passes){
        context, executor->stream, list, &executor->base.buffers,
        .scratch = pass_scratch_carve(&(struct carver){.base = executor->scratch}, context, list)};
    TRY(passes_open(&executor->passes));
    // Streamed layers come by another stream, and must not land in their slots before those are zeroed.
    return check(executor, cudaStreamSynchronize(executor->stream));
}

tamis_status gpu_executor_create(tamis_context *context, const tamis_model *model, struct executor_size size,
                                 struct executor **executor) {
    *executor = NULL;
    struct gpu_executor *made = malloc(sizeof *made);
    if (!made)
        return FAIL_NO_MEMORY(&context->error);
    *made = (struct gpu_executor){.base = {.write = write_memory,
                                           .copy = copy_memory,
                                           .read = read_memory,
                                           .forward = forward,
                                           .head = head,
                                           .clear = clear,
                                           .add_norm = add_norm,
                                           .score = score,
                                           .draw = draw,
                                           .await_draw = await_draw,
                                           .finish = finish,
                                           .destroy = destroy},
                                  .context = context};
    *executor = &made->base;
    RETURN_ON_DEVICE(made, set_up(made, model, size));
}
