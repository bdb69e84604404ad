#include "engine/placement.h"

#include <cuda_runtime_api.h>
#include <stdlib.h>
#include <sys/mman.h>

#include "cpu/host.h"
#include "cuda/device.h"
#include "device/memory.h"
#include "engine/draft_model.h"
#include "executor/executor.h"
#include "executor/streamer.h"
#include "io/gguf.h"
#include "io/mapping.h"
#include "model/draft_block.h"

enum {
    // Small enough that progress moves and a cancel is prompt, large enough that the calls cost nothing.
    UPLOAD_PIECE_BYTES = 64 << 20,
    // Left free for what CUDA takes later: graphs, and kernels that load at first use.
    DRIVER_MARGIN_BYTES = 512 << 20,
};

// The persistent decoder copies rows in groups of up to eight, so it may read seven past the last tensor.
static int64_t overrun_bytes(const tamis_gguf *file) {
    int64_t longest_row = 0;
    for (const struct gguf_tensor *tensor = gguf_tensors(file);
         tensor < gguf_tensors(file) + tamis_gguf_tensor_count(file); tensor++)
        longest_row = larger(longest_row, tensor->bytes / larger(tensor->rows, 1));
    return round_up(7 * longest_row, CARVE_ALIGNMENT);
}

// All but the layers' matrices.
static int64_t other_tensor_bytes(const tamis_model *model) {
    int64_t bytes = overrun_bytes(model->file);
    for (int64_t i = 0; i < tamis_gguf_tensor_count(model->file); i++)
        if (model_reads_tensor(model, gguf_tensors(model->file)[i].name))
            bytes += round_up(gguf_tensors(model->file)[i].bytes, CARVE_ALIGNMENT);
    for (int i = 0; i < model->shape.layers; i++)
        bytes -= model->weights.layers[i].bytes;
    return bytes;
}

// Adds what an engine takes, but for the slots of streamed layers.
static tamis_status add_engine_bytes(const tamis_model *model, const struct engine_plan *plan,
                                     int64_t *bytes) {
    struct carver measured = {0};
    const struct buffers buffers = buffers_carve(&measured, model, plan->size);
    struct step_list list;
    TRY(steps_make(&model->context->error, model, &buffers, &list));
    *bytes += (int64_t)measured.used - SLOTS * list.slot_bytes +
              plan->assured_pages * buffers.cache.page_bytes +
              (int64_t)gpu_executor_scratch_bytes(model->context, &list);
    free(list.steps);
    return TAMIS_OK;
}

static tamis_status measure_fixed_need(tamis_model *model, const tamis_model_options *options,
                                       int resident_layers, int64_t *bytes) {
    struct error *error = &model->context->error;
    model->resident_layers = resident_layers;
    model->host_expert_layers = 0;
    struct engine_plan plan;
    TRY(plan_to_fit(error, model, options, &plan));
    *bytes = other_tensor_bytes(model);
    TRY(add_engine_bytes(model, &plan, bytes));
    if (!plan.drafts.model)
        return TAMIS_OK;
    struct engine_plan draft_plan;
    TRY(draft_model_plan(error, &plan, &draft_plan));
    return add_engine_bytes(plan.drafts.model, &draft_plan, bytes);
}

static tamis_status measure_room(tamis_context *context, struct room *room) {
    uint64_t total, available;
    TRY(memory_measure(context, &total, &available));
    *room = (struct room){larger((int64_t)available - DRIVER_MARGIN_BYTES, 0), "can be spared there", 0};
    const uint64_t allowance = context->memory_limit - context->memory_allocated;
    if (context->memory_limit && allowance < (uint64_t)room->bytes)
        *room = (struct room){(int64_t)allowance, "of the memory limit is left", 0};
    // Pinned memory cannot be swapped out. An integrated GPU would gain no room by it.
    host_memory(&total, &available);
    room->host_bytes = context->gpu.integrated ? 0 : (int64_t)(available / 8 * 7);
    return TAMIS_OK;
}

static tamis_status check_host_room(const tamis_model *model, struct room room) {
    const int64_t bytes = residency_expert_bytes(model).host;
    if (bytes <= room.host_bytes)
        return TAMIS_OK;
    const double mebibyte = 1 << 20;
    return FAIL(&model->context->error, TAMIS_OUT_OF_MEMORY,
                "out of memory: the experts of %d layers need %.1f MiB of the host's own memory, but %.1f "
                "MiB can be spared; leave their placement to tamis",
                model->host_expert_layers, (double)bytes / mebibyte, (double)room.host_bytes / mebibyte);
}

// Experts go to the host before any layer is streamed, since a token needs only a few of them.
tamis_status model_fit(tamis_model *model, const tamis_model_options *options) {
    const int layers = model->shape.layers;
    const bool layers_set = options->flags & TAMIS_MODEL_SET_RESIDENT_LAYERS;
    struct fixed_needs fixed;
    TRY(measure_fixed_need(model, options, layers, &fixed.resident));
    TRY(measure_fixed_need(model, options, 0, &fixed.streaming));
    struct room room;
    TRY(measure_room(model->context, &room));
    model->resident_layers = layers_set ? (int)smaller(options->resident_layers, layers) : layers;
    if (options->flags & TAMIS_MODEL_SET_HOST_EXPERT_LAYERS)
        model->host_expert_layers = (int)smaller(options->host_expert_layers, layers);
    else if (residency_fit_experts(model, fixed, room))
        return TAMIS_OK;
    if (!layers_set)
        TRY(residency_fit(&model->context->error, model, fixed, room));
    return check_host_room(model, room);
}

// Each is copied from the mapping, whose pages the system may drop or replace. Huge pages are pinned several
// times as fast as cudaMallocHost's.
static tamis_status pin_experts(tamis_model *model, const tamis_model_options *options, uint8_t **addresses,
                                int64_t *done) {
    const size_t bytes = (size_t)residency_expert_bytes(model).host;
    if (!bytes)
        return TAMIS_OK;
    struct carver carver = {
        .base = mmap(NULL, bytes, PROT_READ | PROT_WRITE, MAP_PRIVATE | MAP_ANONYMOUS, -1, 0)};
    if (carver.base == MAP_FAILED)
        return FAIL_NO_MEMORY(&model->context->error);
    model->host_experts = carver.base;
    model->host_expert_bytes = bytes;
    (void)madvise(carver.base, bytes, MADV_HUGEPAGE);
    for (int i = 0; i < model->host_expert_layers; i++) {
        const struct layer *layer = &model->weights.layers[i];
        for (const struct layer_tensor *tensor = layer->tensors;
             tensor < layer->tensors + layer->tensor_count; tensor++) {
            if (!residency_leaves_experts(model, i) || !layer_tensor_holds_experts(layer, tensor))
                continue;
            TRY(model_report(model, options, *done));
            addresses[tensor->index] = carve(&carver, tensor->bytes, 1);
            layer_gather(layer, tensor->offset, tensor->bytes, addresses[tensor->index],
                         &model->context->cpu);
            mapping_release_pages(&gguf_tensors(model->file)[tensor->index].mapping, tensor->data,
                                  tensor->bytes);
            *done += tensor->bytes;
        }
    }
    return gpu_check(model->context,
                     cudaHostRegister(carver.base, bytes, cudaHostRegisterMapped | cudaHostRegisterPortable),
                     "pinning the experts");
}

void model_unpin(tamis_model *model) {
    if (!model->host_experts)
        return;
    const struct error earlier = model->context->error;
    void *previous;
    if (gpu_enter(model->context, &previous) == TAMIS_OK) {
        if (cudaHostUnregister(model->host_experts) != cudaSuccess) // loading failed before it was pinned
            (void)cudaGetLastError();
        gpu_leave(model->context, previous);
    }
    model->context->error = earlier;
    (void)munmap(model->host_experts, model->host_expert_bytes);
}

// A streamed tensor's address stays the one in the mapping, and so does a skipped one's.
static void address_streamed_tensors(const tamis_model *model, uint8_t **addresses) {
    for (int64_t i = 0; i < tamis_gguf_tensor_count(model->file); i++)
        if (!model_reads_tensor(model, gguf_tensors(model->file)[i].name))
            addresses[i] = (uint8_t *)gguf_tensors(model->file)[i].data;
    for (int i = 0; i < model->shape.layers; i++) {
        const struct layer *layer = &model->weights.layers[i];
        for (int j = 0; j < layer->tensor_count && residency_streams(model, i); j++)
            addresses[layer->tensors[j].index] = (uint8_t *)layer->tensors[j].data;
    }
}

// Those that have an address stay on the host.
static size_t resident_bytes(const tamis_gguf *file, uint8_t *const *addresses) {
    struct carver carver = {0};
    for (int64_t i = 0; i < tamis_gguf_tensor_count(file); i++)
        (void)carve(&carver, addresses[i] ? 0 : gguf_tensors(file)[i].bytes, 1);
    return carver.used + (size_t)overrun_bytes(file);
}

// A piece travels as a streamed layer of one tensor would. `done` counts the model's bytes before the tensor.
static tamis_status upload_tensor(tamis_model *model, const tamis_model_options *options,
                                  struct streamer *streamer, const struct gguf_tensor *tensor,
                                  uint8_t *address, int64_t done) {
    for (int64_t at = 0; at < tensor->bytes; at += UPLOAD_PIECE_BYTES) {
        const int64_t bytes = smaller(UPLOAD_PIECE_BYTES, tensor->bytes - at);
        const struct layer piece = {
            .tensors = {{.data = tensor->data + at, .bytes = bytes}}, .tensor_count = 1, .bytes = bytes};
        TRY(model_report(model, options, done + at));
        TRY(streamer_fetch(streamer, &(struct transfer){&piece, address + at, 0}));
    }
    if (model_streams(model))
        mapping_release_pages(&tensor->mapping, tensor->data, tensor->bytes);
    return TAMIS_OK;
}

// Many threads and pinned buffers are several times as quick as a copy straight from the mapping.
static tamis_status upload_tensors(tamis_model *model, const tamis_model_options *options,
                                   uint8_t **addresses, int64_t done) {
    const struct gguf_tensor *tensors = gguf_tensors(model->file);
    const int64_t count = tamis_gguf_tensor_count(model->file);
    int64_t largest = 0;
    for (int64_t i = 0; i < count; i++)
        largest = larger(largest, round_up(tensors[i].bytes, CARVE_ALIGNMENT));
    struct carver carver = {.base = model->memory};
    struct streamer *streamer;
    tamis_status status = streamer_create(model->context, NULL, largest, &streamer);
    for (int64_t i = 0; i < count && status == TAMIS_OK; i++) {
        if (addresses[i])
            continue;
        addresses[i] = carve(&carver, tensors[i].bytes, 1);
        status = upload_tensor(model, options, streamer, &tensors[i], addresses[i], done);
        done += tensors[i].bytes;
    }
    if (status == TAMIS_OK)
        status = gpu_finish(model->context, NULL);
    streamer_destroy(streamer);
    return status;
}

static tamis_status upload(tamis_model *model, const tamis_model_options *options, uint8_t **addresses) {
    int64_t done = 0;
    address_streamed_tensors(model, addresses);
    TRY(pin_experts(model, options, addresses, &done));
    TRY(memory_allocate(model->context, resident_bytes(model->file, addresses), "the model",
                        "keep fewer layers on the GPU, or use a smaller model or the CPU", &model->memory));
    TRY(upload_tensors(model, options, addresses, done));
    TRY(weights_bind(&model->context->error, model->file, &model->shape, addresses, &model->weights));
    return model->draft_block ? draft_block_bind(model, addresses) : TAMIS_OK;
}

static tamis_status upload_on_device(tamis_model *model, const tamis_model_options *options,
                                     uint8_t **addresses) {
    void *previous;
    TRY(gpu_enter(model->context, &previous));
    const tamis_status status = upload(model, options, addresses);
    gpu_leave(model->context, previous);
    return status;
}

tamis_status model_place(tamis_model *model, const tamis_model_options *options) {
    struct engine_plan plan;
    TRY(plan_to_fit(&model->context->error, model, options, &plan));
    if (options->engine && !plan.drafts.predicts)
        draft_block_leave_out(model);
    TRY(model_fit(model, options));
    uint8_t **addresses = calloc((size_t)tamis_gguf_tensor_count(model->file), sizeof *addresses);
    if (!addresses)
        return FAIL_NO_MEMORY(&model->context->error);
    const tamis_status status = gguf_check_unchanged(&model->context->error, model->file,
                                                     upload_on_device(model, options, addresses));
    free(addresses);
    if (!model_streams(model)) {
        tamis_gguf_close(model->file);
        model->file = NULL;
    }
    return status;
}
