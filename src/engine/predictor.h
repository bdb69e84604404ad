// A draft model that is the model's own block for multi-token prediction (see model/draft_block.h). Each of
// its rows needs a hidden state, which only the model's pass over the token before has. So its seats are fed
// from every pass. The states stay on the device, where each seat has a ring of them.
#pragma once

#include "engine/seats.h"

// Whether the engine has a predictor, with a seat for each of its requests.
static inline bool predictor_is_fed(const tamis_engine *owner) {
    return owner->plan.drafts.predicts && owner->running_count <= DRAFT_MODEL_SEATS;
}

// After the owner's current pass is committed, and before another is scheduled.
tamis_status predictor_feed(struct draft_model *model);

// Hands the seat's next so many hidden states to the pass, for its rows from `first_row` on.
tamis_status predictor_give_inputs(const struct draft_model *model, const struct seat *seat,
                                   int32_t first_row, int32_t rows);

// Makes the hidden state of a row of the block's last pass the input of the seat's next guess.
tamis_status predictor_chain(const struct draft_model *model, const struct seat *seat, int32_t row);
