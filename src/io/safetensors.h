// The weights of a Hugging Face folder: model.safetensors, or the shards that its index names.
#pragma once

#include <stdint.h>

#include "base/error.h"
#include "io/mapping.h"
#include "tamis/array.h"

// A folder past any of these is refused.
enum {
    SAFETENSORS_MAX_DIMENSIONS = 8,
    SAFETENSORS_MAX_SHARDS = 1024,
    SAFETENSORS_MAX_TENSORS = 1 << 18,
    SAFETENSORS_MAX_HEADER_BYTES = 1 << 24, // of all shards together
    SAFETENSORS_MAX_VALUES = 1 << 19        // in the index's JSON, or a header's, where a matrix takes 8
};

// Plain bytes, which no weight type is.
enum { SAFETENSOR_U8 = -1 };

struct safetensor {
    char *name;
    tamis_type type; // F32, F16, BF16 or SAFETENSOR_U8
    int dimension_count;
    int64_t shape[SAFETENSORS_MAX_DIMENSIONS]; // the row length last
    const uint8_t *data;                       // mapped, and of any alignment
    int64_t bytes;
    struct mapping mapping; // of its shard
};

struct safetensors {
    struct safetensor *tensors; // sorted by name
    int64_t tensor_count;
    struct shard *shards;
    int shard_count;
    int64_t header_bytes;
};

// Maps the files and checks that the tensors of each fill it exactly. Errors name the path. Close the weights
// whether or not this succeeds.
tamis_status safetensors_open(struct error *error, const char *folder, struct safetensors *weights);

// Zeroed weights are ignored.
void safetensors_close(struct safetensors *weights);

// NULL if there is none.
const struct safetensor *safetensors_find(const struct safetensors *weights, const char *name);
