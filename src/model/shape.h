// An architecture, and the sizes that a GGUF file's metadata gives it.
#pragma once

#include <stdbool.h>
#include <stdint.h>

#include "base/error.h"
#include "tamis/gguf.h"

// All that tells one architecture from another. Biases, tied embeddings and a fused QKV matrix are told
// from the tensors that a file has.
struct architecture {
    const char *name;
    bool gate_within_up; // ffn_up holds the gate's rows and then its own
    bool rotary_halves;  // see struct attention
    bool head_norms;     // of each query's and key's head, before it rotates
    bool branch_norms;   // of what attention and the feed-forward steps add to the residual
};

struct shape {
    const struct architecture *architecture;
    int layers;
    int width;
    int feed_forward_width;
    int heads;
    int kv_heads;
    int head_size;
    int rotary_size;
    int64_t context_length;
    float norm_epsilon;
    double rope_base;
    double rope_stretch; // divides every position
};

// Refuses, by name, whatever would change the result and is not supported.
tamis_status shape_read(struct error *error, const tamis_gguf *file, struct shape *shape);
