// A small model that guesses a larger one's tokens. It has an engine of its own, of which it uses the
// executor and the cache. Each of a few *seats* follows one request, and keeps its text afterwards for the
// next turn of a chat. Nothing here can change an answer, so a seat that lacks memory just makes no guesses.
#pragma once

#include "engine/engine.h"

// With more requests than this, rows cost too much for a draft model to pay.
enum { DRAFT_MODEL_SEATS = 4 };

// Its engine's, from the owner's plan, which has a draft model.
tamis_status draft_model_plan(struct error *error, const struct engine_plan *theirs,
                              struct engine_plan *plan);

// *model is set even on failure, unless it is NULL, and must be destroyed.
tamis_status draft_model_create(const tamis_engine *owner, struct draft_model **model);
void draft_model_destroy(struct draft_model *model); // NULL is ignored

// For a request of the owner's current pass, which has no more of them than there are seats. It takes back
// rejected guesses, and reads up to a batch of the tokens that it lacks. It is ready if its next pass can
// guess.
tamis_status draft_model_follow(struct draft_model *model, const struct request *request, bool *is_ready);

// Draws one more token for each of these ready requests, with its own settings and seed. The outcomes have
// log-probabilities, and are valid until the next call.
tamis_status draft_model_draw(struct draft_model *model, const struct request *const *requests, int32_t count,
                              const struct draw_outcome **outcomes);

// After a failure, which may have left anything half written.
void draft_model_forget(struct draft_model *model);
