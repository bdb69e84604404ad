// The shapes and mixes of synthetic models, and the tensors that they imply.
#pragma once

#include <stdbool.h>
#include <stdint.h>

#include "base/error.h"
#include "convert/mix.h"
#include "model/tensors.h"
#include "tamis/array.h"

struct synthetic_shape {
    const char *name;
    int vocabulary_size;
    struct shape shape;
    bool tied;       // the embedding table is also the output matrix
    bool fused;      // Q, K and V are one matrix
    unsigned biases; // of enum bias
};

// The last has no name.
extern const struct synthetic_shape synthetic_shapes[];

struct synthetic_tensor {
    char name[TENSOR_NAME_BYTES];
    tamis_type type;
    int dimension_count;
    int64_t dimensions[3]; // the row length first; 1 past dimension_count
    float mean;
    float deviation;
};

struct synthetic_plan {
    struct synthetic_shape shape;
    const struct mix *mix;
    struct synthetic_tensor *tensors; // in the file's order; the caller frees them
    int tensor_count;
};

// The name is SHAPE:MIX. 0 layers means the shape's own number.
tamis_status synthetic_plan_make(struct error *error, const char *name, int layers,
                                 struct synthetic_plan *plan);

static inline int64_t synthetic_tensor_bytes(const struct synthetic_tensor *tensor) {
    return tensor->dimensions[2] * tensor->dimensions[1] *
           tamis_row_bytes(tensor->type, tensor->dimensions[0]);
}
