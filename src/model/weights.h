// A file's tensors, checked against a shape and arranged as the linear steps that use them.
#pragma once

#include <stdint.h>

#include "model/shape.h"
#include "ops/attention/attention.h"
#include "ops/matmul/linear.h"

enum { LAYER_MAX_TENSORS = 16 };

// A tensor that holds one of a layer's matrices, or two, or those of all its experts.
struct layer_tensor {
    int64_t index;       // among the file's
    const uint8_t *data; // in the file's mapping, while that is open
    int64_t bytes;
    int64_t offset; // in a slot, if the layer is streamed: aligned as it would be if it were resident
};

struct delta_weights {
    struct linear beta_and_alpha;
    const float *convolution, *decay_rate, *alpha_bias, *norm; // see struct delta_net
};

// The makers' code leaves the norms within latent attention at this, whatever the others have.
#define LATENT_NORM_EPSILON 1e-6F

struct latent_weights {
    struct linear query; // from the residual, or from the low rank that `qkv` gives after the latent
    struct linear to_latent, to_heads; // each a stack with a matrix for each head
};

// A third branch, which a layer's own embedding gates.
struct input_weights {
    struct linear gate, projection;
    const float *norm; // of the branch; NULL if the layer has none
};

// The steps lack only their inputs and outputs, which belong to a sequence.
struct layer {
    struct linear qkv, attention_output; // the first and the last step of any mixer
    union {
        struct delta_weights delta;
        struct latent_weights latent;
    };
    bool values_are_keys; // see struct attention
    struct input_weights input;
    struct linear gate_and_up, down; // dense, or of the shared expert; without matrices if there is neither
    struct linear router;            // the same in a layer without experts
    struct experts experts;
    // Each is NULL unless the architecture has it.
    const float *query_norm, *key_norm;                        // [head_size]
    const float *sinks;                                        // [heads]
    const float *post_attention_norm, *post_feed_forward_norm; // [width]
    const float *post_dense_norm, *post_experts_norm; // [width]: of each of the two, before they are added
    const void *shared_switch; // [width]: the sigmoid of its product with the input scales the shared expert
    tamis_type shared_switch_type;
    const float *output_scale; // [1]: of the whole residual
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

// What steps read, and no tensor holds. Each executor has a copy on its device.
struct constants {
    double rope_frequencies[ROPE_TABLES][ROPE_TABLE_PAIRS]; // see struct attention
    int32_t head_ids[LATENT_MAX_HEADS];                     // 0, 1, 2...
};

// Each layer's own embedding of a token is its part of a row of the table, plus a normed projection of the
// usual one.
struct layer_inputs {
    tamis_array embeddings;
    struct linear projection;
    const float *norm;
};

struct weights {
    tamis_array embeddings;
    struct layer *layers; // [shape.layers], which the caller provides
    struct linear head;
    struct linear join[2]; // only a draft_block's: from the embedding, and from the earlier hidden state
    int64_t
        unread_bytes; // of skipped tensors, the layers' embeddings, and experts that a token does not take
    struct layer_inputs layer_inputs;
    struct constants constants;
};

// `addresses` says where each of the file's tensors lies on the device; NULL means in the file's mapping.
// A tensor that is missing, misshapen or of an unknown type is an error, and so is one that is left over.
tamis_status weights_bind(struct error *error, const tamis_gguf *file, const struct shape *shape,
                          uint8_t *const *addresses, struct weights *weights);
