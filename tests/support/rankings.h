// The reference for sampling: sort a row, and filter it in double precision as tamis/sample.h says.
#pragma once

#include "support/batches.h"

struct ranked_token {
    float logit; // after the mask, the bias and the penalties; or a probability, with -inf for 0
    int32_t id;
};

// A sum of exp((logit - best) / temperature), and how far the library's rounding may move it.
struct mass {
    double sum, error;
};

struct ranking {
    int32_t status;
    bool of_probabilities;
    struct ranked_token *tokens; // the whole vocabulary, best first
    int32_t possible;            // how many are above -inf
    int32_t fewest, most;        // that the filters keep; they differ where rounding decides
    double temperature;          // of the draw
    struct mass raw, of_fewest;  // the first is of every token at temperature 1
};

// Of a batch of one row. The caller frees the tokens.
struct ranking ranking_of(const struct batch *row);

// The natural log of a token's probability relative to the best's.
double log_weight(const struct ranking *ranking, int32_t rank, double temperature);

// Of the best so many, at the draw's temperature: at least `fewest`.
struct mass kept_mass(const struct ranking *ranking, int32_t kept);

// The relative error that float arithmetic may give a weight with this log.
double weight_error(double logarithm);
