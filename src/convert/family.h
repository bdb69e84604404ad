// The families of models that convert: what each calls its settings and its tensors, and what it assumes.
#pragma once

#include <stdbool.h>
#include <stddef.h>
#include <stdint.h>

#include "base/error.h"
#include "model/tensors.h"

enum trait {
    INTERLEAVED_ROTARY = 1 << 0, // GGUF pairs adjacent dimensions, where transformers pairs i with i + n/2
    SWITCHED_WINDOW = 1 << 1, // sliding_window counts only where use_sliding_window and the layer ask for it
};

// A flag of config.json, of which one value is supported.
struct required_flag {
    const char *name;
    bool value, by_default;
};

// The names in a folder. Families share those that transformers gives.
struct dialect {
    // Of settings.
    const char *vocabulary, *context, *hidden_width, *layers, *key_heads, *head_size, *norm_epsilon;
    const char *rotary_ratio;               // multiplies the base of RoPE; may be NULL
    struct required_flag required_flags[4]; // those in use have a name
    // Of tensors, by role. An architecture's tensor that has no name here is one that the layout does
    // without.
    const char *layer_prefix;
    const char *tensors[TENSOR_ROLES];
};

// A flag of config.json that adds biases.
struct bias_flag {
    const char *name;
    unsigned biases;
    bool on_by_default;
};

struct family {
    const char *model_type;
    const char *class_names[2];
    const struct architecture *architecture;
    const struct dialect *dialect;
    unsigned traits;
    unsigned fixed_biases;
    struct bias_flag bias_flags[2]; // those in use have a name
    // What holds if config.json does not say.
    double norm_epsilon;
    double rotary_share; // of a head; if it is 1, no other is supported
    int64_t head_size;   // 0 for the width over the heads
    int64_t window;      // of attention; 0 for none
};

// One of the two names may be NULL.
tamis_status family_find(struct error *error, const char *model_type, const char *class_name,
                         const struct family **found);
