// All that a GGUF file's metadata says of a model, and the spec of each layer that follows from it.
#pragma once

#include <stdbool.h>
#include <stdint.h>

#include "base/error.h"
#include "io/gguf_writer.h"
#include "io/model_limits.h"
#include "model/architecture.h"
#include "model/rope.h"
#include "ops/attention/cached_heads.h"
#include "ops/delta_net/delta_net.h"
#include "ops/experts/experts.h"

struct experts_shape {
    int count, chosen; // 0 in a dense model
    int hidden_width;
    int shared_width; // of the expert that every token takes; 0 if there is none
    int dense_layers; // the first so many have no experts
    enum router_rule rule;
    bool normalize; // see struct routing
    float scale;
};

// Its products go through those of experts, with a head for each.
enum { LATENT_MAX_HEADS = MAX_CHOSEN_EXPERTS };

struct latent_shape {
    int size;                 // 0 without latent attention
    int query_rank;           // 0 if queries come straight from the residual
    int key_size, value_size; // of a head, before the latent stands for them
    // If not 0, YaRN multiplies whole scores by the square of yarn_magnitude with this weight, and not only
    // their rotary part.
    double yarn_weight;
};

// A scale of 0 stands for none.
struct shape {
    const struct architecture *architecture;
    int layers;
    int width;
    int feed_forward_width; // of a layer without experts
    int heads;
    int kv_heads;
    int head_size;
    int rotary_size;
    int64_t context_length;
    float norm_epsilon;
    struct rope rope;
    double window_rope_base; // if not 0, layers with a window take this, unscaled, in place of `rope`
    int window;              // of the layers that have one
    uint64_t windowed_layers[MODEL_MAX_LAYERS / 64]; // a bit for each
    struct {
        int kv_heads, size;
    } window_heads;           // of those layers, if they are not as the others'; they rotate whole
    int sharing_layers;       // the last so many read the cache of the last earlier layer of their kind
    int sharing_hidden_width; // their feed_forward_width
    bool values_are_keys;     // in the layers without a window; a file tells only by its tensors
    struct latent_shape latent;
    struct delta_net_shape delta;
    int attention_period;  // of a hybrid
    int layer_input_width; // of each layer's own embedding
    struct experts_shape experts;
    int draft_layers;      // blocks after the last layer that only predict further tokens; see draft_block.h
    float embedding_scale; // multiplies a token's row
    float score_scale;     // of attention, in place of 1 / sqrt(head_size)
    float branch_scale;    // multiplies all that a layer adds to the residual
    float logit_divisor, logit_cap;
    // These come from the caller, by cache_choose_types.
    enum cache_type key_type, value_type;
    uint64_t unquantized_layers[MODEL_MAX_LAYERS / 64]; // a bit for each that keeps f16 all the same
    float query_growth; // see struct attention; its positions are the original context
};

struct attention_spec {
    int heads, kv_heads, head_size;
    int rotary_size; // 0 in a layer without RoPE
    int window;      // 0 if the layer sees the whole context
    // It has no keys and values, and reads those of the earlier `cache_layer`, whose heads and window are the
    // same.
    bool shares_cache;
    int cache_layer;
    int latent_size; // see struct latent; head_size then includes the rotary part
    bool low_rank_queries;
    bool gated, value_norm, values_are_keys; // see struct attention
    bool window_rope;                        // it takes the shape's window_rope_base
};

// A layer is a mixer and then a feed-forward part. Its architecture's table of tensors says which norms it
// has.
struct layer_spec {
    struct attention_spec attention;
    int hidden_width;     // of the dense feed-forward part or the shared expert; 0 if there is neither
    int64_t state_floats; // of a recurrent layer, which has no attention; else 0
    bool routed;          // it has experts
    bool dense;
    bool has_input; // an embedding of its own
};

// What a user puts in place of the file's settings. Zeros replace nothing.
struct rope_choice {
    bool has_scaling;
    enum rope_scaling scaling;
    double factor;
    int original_context;
};

// Refuses, by name, whatever would change the result and is not supported.
tamis_status shape_read(struct error *error, const tamis_gguf *file, struct rope_choice choice,
                        struct shape *shape);

// Adds the keys that start with the name of the architecture, as llama.cpp expects them.
void shape_write(const struct shape *shape, int64_t vocabulary_size, struct gguf_writer *writer);

struct layer_spec layer_spec_of(const struct shape *shape, int layer);

static inline bool shape_is_windowed(const struct shape *shape, int layer) {
    return shape->windowed_layers[layer / 64] >> layer % 64 & 1;
}

static inline void shape_add_windowed(struct shape *shape, int layer) {
    shape->windowed_layers[layer / 64] |= UINT64_C(1) << layer % 64;
}

// Gives the window to all but the last layer of each period, or for 0 to all.
void shape_window_in_periods(struct shape *shape, int period);
