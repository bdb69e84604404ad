// Which drafts an engine makes, from its options.
#pragma once

#include "executor/buffers.h"
#include "tamis/engine.h"

struct drafts_plan {
    int32_t most; // of a request in a pass; 0 for no drafts
    bool looks_up;
    const tamis_model *model; // or NULL
    bool predicts;            // that is the file's own draft block
};

// The checks that need no model.
tamis_status drafts_check(struct error *error, const tamis_engine_options *options);

// For options that have been checked. It makes room in `size` for the drafts' rows.
tamis_status drafts_plan(struct error *error, const tamis_model *model, const tamis_engine_options *options,
                         struct drafts_plan *plan, struct executor_size *size);

// Sets the model's vocabulary_digest, while its file is open.
tamis_status drafts_digest_vocabulary(tamis_model *model);
