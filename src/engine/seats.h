// The inside of a draft model, which draft_model.c and predictor.c share.
#pragma once

#include "engine/draft_model.h"

// Its positions count from `start` in its owner's text.
struct seat {
    struct request request; // only its tokens, its pages and its key
    int64_t owner;          // the id of the request that it follows, or 0
    int32_t start;          // 0 unless it is a predictor's
    int32_t agreed;         // its first so many tokens are the owner's, and the rest are guesses
};

struct draft_model {
    const tamis_engine *owner;
    tamis_engine *engine;
    struct seat seats[DRAFT_MODEL_SEATS];
    bool predicts; // it is a block for multi-token prediction
};

// The request's seat, or else another, which keeps the tokens that it has in common with the request.
struct seat *seat_for(struct draft_model *model, const struct request *owner);

void seat_empty(tamis_engine *engine, struct seat *seat);

// Keeps the first so many of its tokens, and what it has computed of those, as far as it can.
tamis_status seat_truncate(tamis_engine *engine, struct seat *seat, int32_t length, int32_t evaluated);

// Takes the owner's tokens up to the seat's position `end`.
tamis_status seat_extend(tamis_engine *engine, struct seat *seat, const struct request *owner, int32_t end);

// Runs up to a batch of its tokens, but never the last.
tamis_status seat_read_on(struct draft_model *model, struct seat *seat);
