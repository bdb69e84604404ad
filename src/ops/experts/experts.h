// The feed-forward part of a mixture of experts: each token goes through the few experts that its router
// chooses. The public tamis_matmul_experts is one of its two products.
//
// A token's result never depends on the other tokens, or on which experts those choose.
#pragma once

#include "ops/matmul/linear.h"
#include "ops/segments.h"

enum { MAX_EXPERTS = 1024, MAX_CHOSEN_EXPERTS = 32 };

// An expert's score.
enum router_rule {
    ROUTER_SOFTMAX, // over all the logits
    ROUTER_SIGMOID,
};

// A token takes the `chosen` experts whose score, plus choice_bias, is highest. Without a bias the logits
// themselves are compared. Ties go to the lower id and NaN counts as lowest, so the ids are always distinct
// and in range. An expert's weight is its score without the bias.
struct routing {
    const float *logits;      // [tokens][experts]
    const float *choice_bias; // [experts], or NULL
    int experts, chosen;
    enum router_rule rule;
    bool normalize; // a token's weights are divided by their sum
    float scale;    // and then multiplied by this
};

// Both steps describe expert 0, and have the same tokens.
struct experts {
    struct routing routing;
    struct linear gate_and_up; // from [tokens][width] to [tokens][chosen][hidden width], with no gaps
    // From that to [tokens][width], which may be the first step's input. A token's products, each with its
    // bias and times its weight, are added in the order of the experts' ids. The sum is then finished as a
    // plain step's product is.
    struct linear down;
    // One for each token, or NULL. A token whose segment has no rows only pads a GPU's pass: no expert is
    // read for it, and its result may be anything.
    const struct segment *segments;
};

// The same step for at most `count` of its tokens, from `first` on.
static inline struct experts experts_tokens(const struct experts *step, int64_t first, int64_t count) {
    struct experts part = *step;
    part.gate_and_up.tokens = part.down.tokens = smaller(count, step->down.tokens - first);
    if (first) { // a step that is only measured has no addresses
        const int64_t hidden = first * step->routing.chosen * step->down.columns;
        part.segments = step->segments ? step->segments + first : NULL;
        part.routing.logits += first * step->routing.experts;
        part.gate_and_up.input += first * step->gate_and_up.input_stride;
        part.gate_and_up.output += hidden;
        part.down.input += hidden;
        part.down.output += first * step->down.output_stride;
    }
    return part;
}

// A linear step that stores or gates, with the matrices of given experts. It has an output row for each
// choice of each token, and those of an id that is out of range are zeros. A token may repeat an id.
struct expert_product {
    struct linear step; // of expert 0; its `tokens` counts tokens, and its strides are from row to row
    const int32_t *ids; // [tokens][chosen]
    int64_t ids_stride; // in ids
    int experts, chosen;
    bool input_for_each_choice; // the input has a row for each, and otherwise one for each token
};

// The same product for at most `count` of its tokens, from `first` on.
static inline struct expert_product expert_product_tokens(const struct expert_product *product, int64_t first,
                                                          int64_t count) {
    struct expert_product part = *product;
    part.step.tokens = smaller(count, product->step.tokens - first);
    if (first) {
        part.ids += first * product->ids_stride;
        part.step.input +=
            first * (product->input_for_each_choice ? product->chosen : 1) * product->step.input_stride;
        part.step.output += first * product->chosen * product->step.output_stride;
    }
    return part;
}
