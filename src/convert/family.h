// The families of models that convert: what each calls its settings and its tensors, and what it assumes.
#pragma once

#include <stdbool.h>
#include <stddef.h>
#include <stdint.h>

#include "base/error.h"

enum trait {
    INTERLEAVED_ROTARY = 1 << 0, // GGUF pairs adjacent dimensions, where transformers pairs i with i + n/2
    SEPARATE_GATE = 1 << 1,
    GATE_WITHIN_UP = 1 << 2,
    HEAD_NORMS = 1 << 3,
    BRANCH_NORMS = 1 << 4,
    SWITCHED_WINDOW = 1 << 5, // sliding_window counts only where use_sliding_window and the layer ask for it
};

enum bias { QKV_BIAS = 1 << 0, OUTPUT_BIAS = 1 << 1, FEED_FORWARD_BIAS = 1 << 2 };

// A vector has NO_EXTENT for its columns.
enum extent {
    NO_EXTENT,
    VOCABULARY,
    WIDTH,
    HIDDEN_WIDTH,
    TWO_HIDDEN_WIDTHS,
    HEAD_SIZE,
    QUERY_WIDTH,
    KEY_WIDTH,
    QKV_WIDTH
};

// A weight, and perhaps a bias for each of its rows.
struct module {
    const char *theirs;
    const char *ours;
    enum extent rows, columns;
    unsigned bias;  // the enum bias that gives it one
    unsigned needs; // the enum trait without which a family lacks it
    bool rotary;    // its rows are heads that rotate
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
    // Of tensors.
    const char *embedding, *output_norm, *output, *layer_prefix;
    const struct module *layer_modules;
    size_t layer_module_count;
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
    const char *architecture; // GGUF's name for it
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
