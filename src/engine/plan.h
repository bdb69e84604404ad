// The sizes of an engine, from the options of an engine or of a sequence, with the defaults filled in.
#pragma once

#include "engine/drafts_plan.h"

struct engine_plan {
    struct executor_size size;
    int32_t batch, batch_while_decoding; // prompt rows in a pass
    int32_t context_length;
    int32_t snapshot_interval; // recurrent state has a snapshot at each multiple of this
    int64_t wanted_length;     // before it was cut to what the cache holds
    int64_t most_pages;        // 0 for what the memory allows
    int64_t assured_pages;     // that loading a model leaves room for
    bool reserves;             // all the pages are allocated at once
    bool shares_prefixes;
    const tamis_vocabulary *vocabulary;
    struct drafts_plan drafts;
};

// The defaults depend on the model's device, and on whether it streams. The options may be NULL.
tamis_status plan_sequence(struct error *error, const tamis_model *model,
                           const tamis_sequence_options *options, struct engine_plan *plan);
tamis_status plan_engine(struct error *error, const tamis_model *model, const tamis_engine_options *options,
                         struct engine_plan *plan);

// The engine or the sequence that the options say to leave room for.
tamis_status plan_to_fit(struct error *error, const tamis_model *model, const tamis_model_options *options,
                         struct engine_plan *plan);

// All of plan_to_fit's checks that need no model.
tamis_status plan_check(struct error *error, const tamis_model_options *options);
