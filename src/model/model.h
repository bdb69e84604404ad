// The inside of a model.
#pragma once

#include "base/context.h"
#include "model/weights.h"
#include "tamis/model.h"

struct tamis_model {
    tamis_context *context;
    struct shape shape;
    struct weights weights;
    tamis_gguf *file; // whose mapping holds the weights on the CPU; closed once they are on a GPU
    void *memory;     // that holds them on a GPU
    char *name;
    int64_t parameters;
    int64_t weight_bytes;
    int64_t weight_bytes_per_token;
};

// The halves that one position takes in one layer's keys, or in its values.
static inline int64_t cache_halves_per_token(const struct shape *shape) {
    return (int64_t)shape->kv_heads * attention_cached_size(shape->head_size);
}
