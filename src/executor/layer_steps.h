// The steps of one layer, and the pieces that a list of steps is built from.
#pragma once

#include "executor/steps.h"

enum { MAX_LAYER_STEPS = 18 }; // with a fetch and a release

// The layer whose steps are being added.
struct site {
    const struct shape *shape;
    const struct layer *layer;
    const struct buffers *buffers;
    int index;
    struct cache_place place;
};

void add_layer(struct step_list *list, const struct site *site);

static inline void add(struct step_list *list, struct step step) {
    list->steps[list->count++] = step;
}

static inline struct linear connected(struct linear step, const float *input, float *output) {
    step.input = input;
    step.input_stride = step.columns;
    step.output = output;
    step.output_stride = step.finish == LINEAR_GATE ? step.matrices[0].rows : linear_rows(&step);
    return step;
}

static inline struct step linear_step(enum step_role role, struct linear weights, const float *input,
                                      float *output) {
    return (struct step){.kind = STEP_LINEAR, .role = role, .linear = connected(weights, input, output)};
}

static inline void add_rowwise(struct step_list *list, enum step_role role, struct rowwise step) {
    step.tokens = 1;
    step.groups = step.groups ? step.groups : 1;
    add(list, (struct step){.kind = STEP_ROWWISE, .role = role, .rowwise = step});
}

static inline struct segments one_decoding_row(const struct buffers *buffers) {
    return (struct segments){buffers->segments, buffers->pages, 1, 1, 1};
}
