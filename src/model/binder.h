// Takes a file's tensors by role, checks them against a shape, and arranges matrices as linear steps. After a
// failure it takes nothing more, and gives NULL.
#pragma once

#include "io/gguf.h"
#include "model/tensors.h"
#include "model/weights.h"

struct binder {
    struct error *error;
    const tamis_gguf *file;
    const struct shape *shape;
    struct extents extents; // of the layer
    uint8_t *const *addresses;
    bool *taken;
    int layer;
    int first_block; // the number that layer 0 has in the file
    struct weights *weights;
    tamis_status status;
    char name[TENSOR_NAME_BYTES]; // the last that was looked for
};

// NULL if the file has none.
const struct gguf_tensor *binder_find(struct binder *binder, const char *name, const char *suffix);

// NULL if the architecture or the file has none.
const struct gguf_tensor *binder_find_role(struct binder *binder, enum tensor_role role);

// The address on the device of the tensor that was found last.
const uint8_t *binder_take(struct binder *binder, const struct gguf_tensor *tensor, int64_t matrices,
                           int64_t rows, int64_t columns);

// `count` rows of F32.
const float *binder_take_floats(struct binder *binder, const char *name, const char *suffix, int64_t count,
                                int64_t length);

// A role's F32 tensor. NULL if the architecture has none.
const float *binder_take_vector(struct binder *binder, enum tensor_role role);

// Accepts the role's tensors, if there are any, as ones that are never read.
void binder_ignore(struct binder *binder, enum tensor_role role);

// A step with the role's matrix, to which others may be added.
struct linear binder_step(struct binder *binder, const float *norm, enum linear_finish finish,
                          enum tensor_role role);
void binder_add_matrix(struct binder *binder, struct linear *step, enum tensor_role role);

// The binder's layer.
void bind_layer(struct binder *binder, struct layer *layer);
