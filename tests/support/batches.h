// Rows of logits on the host, with their settings, masks, biases and histories.
#pragma once

#include "support/harness.h"
#include "tamis/sample.h"

enum logits_kind {
    LOGITS_PEAKED,
    LOGITS_FLAT,
    LOGITS_CONSTANT,
    LOGITS_FEW_VALUED, // with both zeros
    LOGITS_NEAR_TIES,  // a few hundred neighbouring floats, and a few far below them
    LOGITS_RISING,
    LOGITS_FALLING,
    LOGITS_SPREAD, // over the type's whole range
    LOGITS_MOSTLY_MINUS_INFINITY,
    LOGITS_SOME_INFINITE,
    LOGITS_GIVEN // the kinds above are generated
};

enum {
    WITH_MASK = 1,
    WITH_FAULTS = 2,          // every third row gets a status
    WITH_JOINT = 4,           // most rows have both top-k and top-p, applied jointly
    WITH_PROMPTS = 8,         // of any length
    WITH_SCORES = 16,         // SCORED_TOKENS for each row
    WITH_PROBABILITIES = 32,  // in place of logits
    WITH_PROMPTS_SPARED = 64, // by the repetition penalty too
};

enum { SCORED_TOKENS = 12 };

// All that a batch depends on. Its rows take the kinds of logits in turn, and random settings.
struct batch_recipe {
    tamis_type type;
    int32_t rows, vocabulary;
    int32_t extras; // WITH_ bits
    int32_t biases, history_length;
    int32_t seed;
};

// Arrays are packed, and NULL if absent.
struct batch {
    struct batch_recipe recipe;
    float *logits; // each of which the type holds exactly
    enum logits_kind *kinds;
    tamis_sampling *settings;
    uint32_t *mask;
    int64_t *bias_tokens, *history, *prompt_lengths, *scored_tokens;
    float *bias_values;
};

extern const tamis_type logit_types[3];

struct batch batch_create(struct batch_recipe recipe);

// Every row is a copy of the logits and settings, with its number as its step.
struct batch batch_repeating(int32_t rows, int32_t vocabulary, const float *logits, tamis_sampling settings);
void batch_destroy(struct batch *batch);

// Made once and kept until the program ends, so that it serves every variant.
const struct batch *batch_of(struct batch_recipe recipe);

// A view of some rows, which owns nothing.
struct batch batch_slice(const struct batch *batch, int64_t first, int32_t rows);

int64_t mask_words(const struct batch *batch);
const char *logits_kind_name(enum logits_kind kind);
tamis_sampling sampling_with(float temperature, int32_t top_k, float top_p, float min_p);
