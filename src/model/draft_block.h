// A file's first block for multi-token prediction, as a model of one layer. Its row for a token takes that
// token's embedding and the final hidden state of the position before, and predicts the next token:
//
//     residual = eh_proj [enorm(embedding), hnorm(hidden)]
//
// Its own final hidden state takes the model's place for each further guess.
#pragma once

#include "model/model.h"

struct draft_block {
    tamis_model model; // which borrows the other's file and weights, and is not destroyed
    struct layer layer;
};

// Gives the model its file's block, or else the reason why it has none. Plain decoding skips the block, so
// only a lack of memory is a failure. The model's own weights must be bound, and `addresses` is as for those.
// It may be called again with others.
tamis_status draft_block_bind(tamis_model *model, uint8_t *const *addresses);

// For a model that is loaded for an engine which has no use for it.
void draft_block_leave_out(tamis_model *model);

// Whether the model reads the tensor of that name, in its layers or in its block.
bool model_reads_tensor(const tamis_model *model, const char *name);
