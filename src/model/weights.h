// A file's tensors, checked against a shape and arranged as the linear steps that use them.
#pragma once

#include <stdint.h>

#include "model/shape.h"
#include "ops/attention/attention.h"
#include "ops/matmul/linear.h"

enum { LAYER_MAX_TENSORS = 12 };

// A tensor that holds one of a layer's matrices, or two, or those of all its experts.
struct layer_tensor {
    int64_t index;       // among the file's
    const uint8_t *data; // in the file's mapping, while that is open
    int64_t bytes;
    int64_t offset; // in a slot, if the layer is streamed: aligned as it would be if it were resident
};

// The steps lack only their inputs and outputs, which belong to a sequence.
struct layer {
    struct linear qkv, attention_output;
    struct linear gate_and_up, down; // dense, or of the shared expert; without matrices if there is neither
    struct linear router;            // the same in a layer without experts
    struct experts experts;
    // Each is NULL unless the architecture has it.
    const float *query_norm, *key_norm;                        // [head_size]
    const float *sinks;                                        // [heads]
    const float *post_attention_norm, *post_feed_forward_norm; // [width]
    struct layer_tensor tensors[LAYER_MAX_TENSORS];
    int tensor_count;
    int64_t bytes; // of those, with their padding
};

// Sets of RoPE frequencies.
enum rope_table {
    ROPE_USUAL,
    ROPE_OF_WINDOWS,      // see window_rope_base
    ROPE_OF_LONG_CONTEXT, // for a context past the original one; only LongRoPE's differ from the usual
    ROPE_TABLES
};

enum { ROPE_TABLE_PAIRS = ATTENTION_MAX_HEAD_SIZE / 2 };

struct weights {
    tamis_array embeddings;
    struct layer *layers; // [shape.layers], which the caller provides
    struct linear head;
    int64_t unread_bytes; // of draft blocks, and of the experts that one token does not take
    double rope_frequencies[ROPE_TABLES][ROPE_TABLE_PAIRS]; // see struct attention
};

// `addresses` says where each of the file's tensors lies on the device; NULL means in the file's mapping.
// A tensor that is missing, misshapen or of an unknown type is an error, and so is one that is left over.
tamis_status weights_bind(struct error *error, const tamis_gguf *file, const struct shape *shape,
                          uint8_t *const *addresses, struct weights *weights);
