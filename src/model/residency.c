#include "model/residency.h"

#include <string.h>

#include "base/sizes.h"
#include "cpu/workers.h"
#include "ops/experts/expert_staging.h"

// Less than this is copied before another thread wakes.
enum { MIN_THREAD_BYTES = 256 << 10, CACHE_LINE_BYTES = 64 };

bool residency_streams(const tamis_model *model, int layer) {
    const int layers = model->shape.layers, streamed = layers - model->resident_layers;
    return (layer + 1) * streamed / layers > layer * streamed / layers;
}

int64_t residency_streamed_bytes(const tamis_model *model) {
    int64_t bytes = 0;
    for (int i = 0; i < model->shape.layers; i++)
        if (residency_streams(model, i))
            bytes += model->weights.layers[i].bytes;
    return bytes;
}

int64_t residency_slot_bytes(const tamis_model *model) {
    int64_t bytes = 0;
    for (int i = 0; i < model->shape.layers; i++)
        if (residency_streams(model, i))
            bytes = larger(bytes, model->weights.layers[i].bytes);
    return bytes;
}

bool residency_leaves_experts(const tamis_model *model, int index) {
    const struct layer *layer = &model->weights.layers[index];
    return index < model->host_expert_layers && layer->router.matrix_count &&
           !residency_streams(model, index) && expert_staging_suits(&layer->experts);
}

bool layer_tensor_holds_experts(const struct layer *layer, const struct layer_tensor *tensor) {
    const struct matrix *gate = layer->experts.gate_and_up.matrices;
    return tensor->data == gate[0].data || tensor->data == gate[1].data ||
           tensor->data == layer->experts.down.matrices[0].data;
}

struct expert_bytes residency_expert_bytes(const tamis_model *model) {
    struct expert_bytes bytes = {0};
    for (int i = 0; i < model->host_expert_layers; i++) {
        if (!residency_leaves_experts(model, i))
            continue;
        const struct experts *step = &model->weights.layers[i].experts;
        struct carver measured = {0};
        const struct expert_staging staging = expert_staging_carve(&measured, step);
        for (int stack = 0; stack < staging.stack_count; stack++)
            bytes.host += round_up(step->routing.experts * staging.stacks[stack].bytes, CARVE_ALIGNMENT);
        bytes.staging = larger(bytes.staging, (int64_t)measured.used);
    }
    return bytes;
}

static int64_t bytes_needed(const tamis_model *model, struct fixed_needs fixed) {
    const struct expert_bytes experts = residency_expert_bytes(model);
    int64_t bytes = model_uses_bus(model) ? fixed.streaming : fixed.resident;
    for (int i = 0; i < model->shape.layers; i++)
        if (!residency_streams(model, i))
            bytes += model->weights.layers[i].bytes;
    return bytes + SLOTS * residency_slot_bytes(model) - experts.host + experts.staging;
}

bool residency_fit_experts(tamis_model *model, struct fixed_needs fixed, struct room room) {
    for (model->host_expert_layers = 0; bytes_needed(model, fixed) > room.bytes;) {
        if (model->host_expert_layers == model->shape.layers)
            return false;
        model->host_expert_layers++;
        if (residency_expert_bytes(model).host > room.host_bytes) {
            model->host_expert_layers--;
            return false;
        }
    }
    return true;
}

// Every number is tried, since fewer layers may need more: the slots and a larger batch come with streaming.
tamis_status residency_fit(struct error *error, tamis_model *model, struct fixed_needs fixed,
                           struct room room) {
    int64_t least = INT64_MAX;
    for (int resident = model->shape.layers; resident >= 0; resident--) {
        model->resident_layers = resident;
        least = smaller(least, bytes_needed(model, fixed));
        if (least <= room.bytes)
            return TAMIS_OK;
    }
    const double mebibyte = 1 << 20;
    return FAIL(error, TAMIS_OUT_OF_MEMORY,
                "out of memory: the model and its context need %.1f MiB on the GPU, even with layers "
                "streamed, but %.1f MiB %s; use a shorter context, a smaller batch or the CPU",
                (double)least / mebibyte, (double)room.bytes / mebibyte, room.source);
}

// A matrix may be a part of a tensor.
static int64_t offset_in_slot(const struct layer *layer, const struct matrix *matrix) {
    const uint8_t *end = matrix->data + matrix->rows * matrix->row_stride;
    const struct layer_tensor *tensor = layer->tensors;
    while (matrix->data < tensor->data || end > tensor->data + tensor->bytes)
        tensor++;
    return tensor->offset + (matrix->data - tensor->data);
}

struct linear linear_in_slot(const struct layer *layer, const struct linear *step, const uint8_t *slot) {
    struct linear moved = *step;
    moved.weights_settled = false;
    for (int i = 0; i < step->matrix_count; i++)
        moved.matrices[i].data = slot ? slot + offset_in_slot(layer, &step->matrices[i]) : NULL;
    return moved;
}

struct gathering {
    const struct layer *layer;
    int64_t first, end, share;
    uint8_t *destination;
};

static void gather_share(void *job, int64_t share, int thread) {
    (void)thread;
    const struct gathering *all = job;
    const int64_t first = all->first + share * all->share, end = smaller(first + all->share, all->end);
    for (int i = 0; i < all->layer->tensor_count; i++) {
        const struct layer_tensor *tensor = &all->layer->tensors[i];
        const int64_t from = larger(first, tensor->offset), to = smaller(end, tensor->offset + tensor->bytes);
        if (from < to)
            memcpy(all->destination + (from - all->first), tensor->data + (from - tensor->offset),
                   (size_t)(to - from));
    }
}

void layer_gather(const struct layer *layer, int64_t first, int64_t bytes, void *destination,
                  const struct cpu_settings *cpu) {
    const int64_t share =
        round_up(larger(divide_up(bytes, cpu->threads), MIN_THREAD_BYTES), CACHE_LINE_BYTES);
    parallel_for(cpu, cpu->threads, divide_up(bytes, share), gather_share,
                 &(struct gathering){layer, first, first + bytes, share, destination});
}
