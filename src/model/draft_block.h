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

// Whether the file, which must be open, has the tensors of one.
bool draft_block_exists(const tamis_model *model);

// For a model on the CPU. The block must not be moved afterwards.
tamis_status draft_block_bind(struct error *error, const tamis_model *model, struct draft_block *block);
