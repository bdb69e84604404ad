// A draft model that is the model's own block for multi-token prediction (see model/draft_block.h). Each of
// its rows needs a hidden state, which only the model's pass over the token before has. So its seats are fed
// from every pass. It runs only on the CPU, where those states are in the host's memory.
#pragma once

#include "engine/seats.h"

// After the owner's current pass is committed, and before another is scheduled.
tamis_status predictor_feed(struct draft_model *model);

// Hands the seat's next so many hidden states to the pass, for its rows from `first_row` on.
void predictor_give_inputs(const struct draft_model *model, struct seat *seat, int32_t first_row,
                           int32_t rows);

// Makes the hidden state of a row of the block's last pass the input of the seat's next guess.
void predictor_chain(const struct draft_model *model, struct seat *seat, int32_t row);
