// Which of a model's layers stay on the device, and how the others lie in the slots that they pass through.
// A resident layer may leave its experts on the host: see executor/host_experts.h and
// ops/experts/expert_staging.h.
#pragma once

#include "model/model.h"

// One is filled while the other is computed on.
enum { SLOTS = 2 };

static inline bool model_streams(const tamis_model *model) {
    return model->resident_layers < model->shape.layers;
}

// Streamed layers are spread evenly among resident ones, so that the bus works while those compute.
bool residency_streams(const tamis_model *model, int layer);

// What crosses the bus in a pass, and the room for the largest layer of that. Both are 0 if nothing does.
int64_t residency_streamed_bytes(const tamis_model *model);
int64_t residency_slot_bytes(const tamis_model *model);

// That is so for the experts of the first host_expert_layers layers, as far as those are resident.
bool residency_leaves_experts(const tamis_model *model, int layer);

bool layer_tensor_holds_experts(const struct layer *layer, const struct layer_tensor *tensor);

// For all such layers: on the host, and in an executor's staging area.
struct expert_bytes {
    int64_t host, staging;
};
struct expert_bytes residency_expert_bytes(const tamis_model *model);

// Whether any weights cross the bus as the model runs.
static inline bool model_uses_bus(const tamis_model *model) {
    return model_streams(model) || residency_expert_bytes(model).host > 0;
}

// Device memory that does not depend on how many layers are resident, but only on whether weights cross
// the bus: the sequence's batch does. It leaves out the layers' matrices, the slots and the experts' staging
// area.
struct fixed_needs {
    int64_t resident, streaming;
};

struct room {
    int64_t bytes;
    const char *source; // for an error, such as "is free"
    int64_t host_bytes; // that may be pinned
};

// Moves the experts of as few layers to the host as make the resident layers fit. False, with as many moved
// as the host has room for, if that is not enough.
bool residency_fit_experts(tamis_model *model, struct fixed_needs fixed, struct room room);

// Sets resident_layers to the most that fit, or fails if no number does.
tamis_status residency_fit(struct error *error, tamis_model *model, struct fixed_needs fixed,
                           struct room room);

// One of a streamed layer's steps, reading the slot in place of the mapped file.
struct linear linear_in_slot(const struct layer *layer, const struct linear *step, const uint8_t *slot);

// Copies what belongs in bytes `first` to `first + bytes` of a slot from the mapped file, on the context's
// threads. Padding between tensors is left as it was.
void layer_gather(const struct layer *layer, int64_t first, int64_t bytes, void *destination,
                  const struct cpu_settings *cpu);
