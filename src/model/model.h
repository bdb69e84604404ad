// The inside of a model.
#pragma once

#include "base/context.h"
#include "model/weights.h"
#include "tamis/model.h"

struct tamis_model {
    tamis_context *context;
    struct shape shape;
    struct weights weights;
    // See residency.h.
    int resident_layers;
    int host_expert_layers;
    void *host_experts; // the pinned memory that holds them
    size_t host_expert_bytes;
    tamis_gguf *file; // whose mapping holds the CPU's weights and streamed layers; closed if there are none
    void *memory;     // that holds a GPU's weights
    int unquantized_cache_layers;
    char *name;
    int64_t parameters;
    int64_t weight_bytes;
    int64_t weight_bytes_per_token;
    uint64_t vocabulary_digest;      // which a draft model's must equal; 0 if the file has no vocabulary
    struct draft_block *draft_block; // from malloc, or NULL
    // Why it has none, for an engine that asks for one.
    tamis_status draft_block_status;
    struct error draft_block_error;
};

static inline const char *model_name(const tamis_model *model) {
    return *model->name ? model->name : model->shape.architecture->name;
}

// Tells the options' callback how many bytes of weights are loaded.
static inline tamis_status model_report(tamis_model *model, const tamis_model_options *options,
                                        int64_t done) {
    if (options->progress && options->progress(options->progress_user, done, model->weight_bytes))
        return FAIL(&model->context->error, TAMIS_CANCELLED, "loading was cancelled");
    return TAMIS_OK;
}

static inline tamis_status model_check_device(tamis_context *context, const tamis_model *model) {
    if (context->backend != model->context->backend || context->device != model->context->device)
        return FAIL(&context->error, TAMIS_INVALID_ARGUMENT,
                    "the context is on another device than the model");
    return TAMIS_OK;
}
