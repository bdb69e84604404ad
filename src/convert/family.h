// The families of models that convert: what each calls its settings and its tensors, and what it assumes.
#pragma once

#include <stdbool.h>
#include <stddef.h>
#include <stdint.h>

#include "base/error.h"
#include "io/json.h"
#include "model/tensors.h"

enum trait {
    INTERLEAVED_ROTARY = 1 << 0, // GGUF pairs adjacent dimensions, where transformers pairs i with i + n/2
    PARTIAL_ROTARY = 1 << 1,
    HAS_WINDOW = 1 << 2,
    SWITCHED_WINDOW = 1 << 3,     // it has one only with use_sliding_window
    WINDOW_FROM_A_LAYER = 1 << 4, // max_window_layers, unless layer_types says which have it
    WINDOW_ROPE = 1 << 5,         // layers with a window have RoPE settings of their own
    HAS_EXPERTS = 1 << 6,
    MXFP4_EXPERTS = 1 << 7,   // a checkpoint may have them
    NORMS_FROM_ZERO = 1 << 8, // a norm multiplies by 1 + its weights
    // A checkpoint may have a block for multi-token prediction: as one more layer, or under "mtp".
    DRAFT_LAYER = 1 << 9,
    DRAFT_MODULE = 1 << 10,
};

// How a checkpoint holds a tensor, where it is not simply NAME.weight and NAME.bias.
enum storage {
    BARE = 1 << 0,        // NAME and NAME_bias
    EACH_EXPERT = 1 << 1, // apart, with its number in place of the name's #
    FUSED = 1 << 2,       // the gate's rows and then the up's
    ALTERNATING = 1 << 3, // the same, but a row of each in turn
    TRANSPOSED = 1 << 4,
    BY_HEADS = 1 << 5,   // for each head, the rows that make its keys from the latent, and then its values'
    WHOLE_NAME = 1 << 6, // without its layer's prefix
};

// Where to look for a tensor, within its layer if it has one. Of several places for a role, the first counts
// that holds a tensor. A role that has none, or one without a name, is one that the layout does without.
struct place {
    enum tensor_role role;
    unsigned storage;
    const char *name;
};

#define LAST_PLACE                                                                                           \
    { TENSOR_ROLES, 0, NULL }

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
    // Of tensors.
    const char *layer_prefix;
    const struct place *places;
};

extern const struct dialect transformers_dialect, chatglm_dialect;

// A flag of config.json that adds biases.
struct bias_flag {
    const char *name;
    unsigned biases;
};

struct config;

struct family {
    const char *model_type;
    const char *class_names[2];
    const struct architecture *architecture;
    const struct dialect *dialect;
    unsigned traits;
    const char *defaults; // a JSON object: what transformers assumes where config.json is silent
    unsigned fixed_biases;
    struct bias_flag bias_flags[2]; // those in use have a name
    const struct place *places;     // for the roles that they name, in place of the dialect's; may be NULL
    // Reads the settings that only this family has, after all others but RoPE's. May be NULL.
    tamis_status (*read)(struct error *error, const json_object *json, struct config *config);
};

// One of the two names may be NULL.
tamis_status family_find(struct error *error, const char *model_type, const char *class_name,
                         const struct family **found);
