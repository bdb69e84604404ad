// Guesses at a request's next tokens, each with its chance of being right. A chance is the share of earlier
// guesses of the same kind that were. Those are scored whether or not they ran as drafts, so a request that
// has stopped drafting still learns when to start again.
#pragma once

#include "engine/request.h"

// Recent guesses count most. It starts as zeros.
struct tally {
    float hits, trials;
};

// `prior` stands in for the first few trials.
static inline float tally_chance(struct tally tally, float prior) {
    const float prior_trials = 4;
    return (tally.hits + prior_trials * prior) / (tally.trials + prior_trials);
}

static inline void tally_fade(struct tally *tally) {
    const float kept = 31.0F / 32;
    *tally = (struct tally){tally->hits * kept, tally->trials * kept};
}

struct guesses {
    int32_t position; // of the first
    int32_t count;
    int32_t tokens[TAMIS_MAX_DRAFTS];
    float chances[TAMIS_MAX_DRAFTS]; // that it and all before it are right
    struct tally *tallies[TAMIS_MAX_DRAFTS];
};

// That all are right.
static inline float guesses_chance(const struct guesses *guesses) {
    return guesses->count ? guesses->chances[guesses->count - 1] : 1;
}

static inline void guesses_add(struct guesses *guesses, int32_t token, struct tally *tally, float prior) {
    guesses->chances[guesses->count] = guesses_chance(guesses) * tally_chance(*tally, prior);
    guesses->tallies[guesses->count] = tally;
    guesses->tokens[guesses->count++] = token;
}

static inline void tally_add(struct tally *tally, bool hit) {
    tally_fade(tally);
    *tally = (struct tally){tally->hits + (float)hit, tally->trials + 1};
}

// Tallies those that the request's tokens have reached, up to the first miss, and forgets all. They also
// count in `overall`, unless that is NULL.
static inline void guesses_score(struct guesses *guesses, const struct request *request,
                                 struct tally *overall) {
    bool hit = true;
    for (int32_t i = 0; hit && i < guesses->count && guesses->position + i < request->length; i++) {
        hit = request->tokens[guesses->position + i] == guesses->tokens[i];
        tally_add(guesses->tallies[i], hit);
        if (overall)
            tally_add(overall, hit);
    }
    *guesses = (struct guesses){.position = request->length};
}
