// Mixtures of experts and their products, on random operands, and their f64 reference.
#pragma once

#include "ops/experts/experts.h"
#include "support/linears.h"

// More features, beside those of linears.h.
enum {
    SIGMOID = 1 << 9,
    UNNORMALIZED = 1 << 10,
    CHOICE_BIAS = 1 << 11, // and a scale of the weights
    STORES = 1 << 12,      // the result is not added to the output
    IN_PLACE = 1 << 13,    // the output is the input
    CROWDED = 1 << 14,     // all tokens choose the same experts
    EACH_CHOICE = 1 << 15, // a product's input has a row for each
    STRAY_IDS = 1 << 16,   // some of a product's ids are out of range
};

struct mixture_case {
    int features;
    int experts, chosen;
    int64_t width, hidden, tokens;
    tamis_type gate, up, down;
};

struct product_case {
    int experts, chosen;
    struct linear_case step;
};

// A whole step, or one product.
struct mixture {
    bool is_product;
    int features;
    int experts, chosen;
    int64_t tokens;
    struct linear_fixture first, down; // a product has only the first
    struct mirror logits, choice_bias, hidden, ids;
};

struct mixture mixture_create(tamis_context *context, const struct mixture_case *test);
struct mixture product_create(tamis_context *context, const struct product_case *test);
void mixture_destroy(struct mixture *mixture);

const struct mirror *mixture_output(const struct mixture *mixture);

// Runs so many tokens with scratch that is poison, and downloads the output.
void mixture_run(const struct route *route, const struct mixture *mixture, int64_t first, int64_t count);

// Records a failure for each route of the set whose output is wrong. Tokens whose logits are all NaN are
// passed over.
void check_mixture(const struct mixture *mixture, unsigned set);

// Records a failure unless every route of the set gives a token the same bits, among any number of others.
// It replaces the input with one that rounding changes.
void check_any_company(const struct mixture *mixture, unsigned set);

// Valid until the next call.
const char *describe_mixture(const struct route *route, const struct mixture *mixture, int64_t count);
