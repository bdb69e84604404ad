// The persistent decoder on a stream of the context's device, which must be current.
#pragma once

#include "executor/persistent/persistent_plan.h"
#include "executor/steps.h"

// It takes passes of up to `rows` decoding rows, which is 0 if it cannot run the model.
struct persistent_decoder {
    int rows;
    struct persistent_plan plans[PERSISTENT_MAX_ROWS]; // for one row, for two, and so on
};

// The memory must be zeroed before the first pass.
struct persistent_decoder persistent_carve(struct carver *memory, const tamis_context *context,
                                           const struct step_list *list, void *attention_scratch);

// Once, before the first pass.
tamis_status persistent_upload(tamis_context *context, void *stream, const struct step_list *list,
                               const struct persistent_decoder *decoder);

// Queues all steps but the embeddings. `stamps` is as in the plan.
tamis_status persistent_gpu(tamis_context *context, void *stream, const struct persistent_decoder *decoder,
                            int rows, uint64_t *stamps);
