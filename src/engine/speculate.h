// Speculative decoding. A *draft* is a guess at a request's next token that runs as one more decoding row.
// Every row is drawn as it would be alone, and a draft is accepted if the row before it drew that very token.
// So drafts change only how many tokens a pass gives.
//
// Drafts join a pass after it is scheduled, and only a pass of a few decoding rows. They stay within the page
// of the row before them, so they take no memory and pass no snapshot. A request does not count them as
// evaluated or queued until they are accepted.
#pragma once

#include "engine/lookup.h"
#include "engine/pass_costs.h"
#include "executor/executor.h"

enum { CONFIDENCE_KINDS = 6 };

// What is known of the request in one slot.
struct drafter {
    int64_t request; // its id
    struct guesses looked_up, modelled;
    struct tally confidences[CONFIDENCE_KINDS], model_overall;
    struct lookup lookup;
};

struct speculation {
    struct drafter *drafters; // [slots]
    // NULL without n-grams. Tests put their own here.
    void (*look_up)(struct lookup *lookup, const struct request *request, int32_t most,
                    struct guesses *guesses);
    struct draft_model *model; // or NULL
    struct pass_costs costs;
    float model_cost, usual_model_cost; // of one of its passes
    // The share by which drafts would speed up the next pass, and the recent mean of that.
    float gain, mean_gain;
};

// Before the cache is made, which may take all the memory that is left.
tamis_status speculation_open(tamis_engine *engine, const tamis_model *model);
void speculation_close(tamis_engine *engine);

// Adds drafts to the current pass, which has just been scheduled and follows no uncommitted one.
tamis_status speculation_extend(tamis_engine *engine, struct pass *pass);

// Whether the pass after the current one must wait for its tokens, to have drafts, to undo some, or
// to leave its hidden states to a predictor.
bool speculation_waits(const tamis_engine *engine);

// For a request that goes on after the row of the current pass at `last` gave its last token.
tamis_status speculation_settle(tamis_engine *engine, struct request *request, int32_t last);

// After the current pass is committed: learns from it, and guesses its requests' next tokens.
tamis_status speculation_observe(tamis_engine *engine, const struct sample_job *job, double seconds);
