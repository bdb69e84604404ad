// All that tells one architecture from another. Each is a file in architectures/.
#pragma once

#include <stdbool.h>

#include "base/error.h"
#include "model/keys.h"
#include "ops/matmul/linear.h"

struct shape;

// Biases, tied embeddings and a fused QKV matrix are told from the tensors that a file has.
struct architecture {
    const char *name;                  // general.architecture
    const struct tensor_spec *tensors; // of a layer (tensors.h); the last has no name
    bool rotary_halves;                // see struct attention
    bool branch_norms;                 // of what attention and the feed-forward steps add to the residual
    enum activation activation;
    int window_period; // if the file does not say which layers have its window: see shape_window_in_periods
    // Adds to a shape what only this architecture's files say, and what they leave out. May be NULL.
    void (*read)(struct keys *keys, struct shape *shape);
};

extern const struct architecture llama_architecture, qwen2_architecture, qwen3_architecture,
    chatglm_architecture, glm4_architecture, qwen3moe_architecture, gpt_oss_architecture;

// The error lists the names.
tamis_status architecture_find(struct error *error, struct gguf_string name,
                               const struct architecture **found);
