// All that tells one architecture from another. Each is a file in architectures/.
#pragma once

#include <stdbool.h>

#include "base/error.h"
#include "model/keys.h"
#include "ops/matmul/linear.h"

struct shape;

// What a model's layers mix their tokens with.
enum mixer {
    MIXER_ATTENTION,
    // Attention with other heads in the windowed layers than in the rest, normed values, and perhaps shared
    // caches.
    MIXER_TWO_KINDS,
    MIXER_LATENT,
    MIXER_HYBRID, // gated attention in the last layer of each period, and DeltaNet in the others
};

// Biases, tied embeddings and a fused QKV matrix are told from the tensors that a file has.
struct architecture {
    const char *name;                  // general.architecture
    const struct tensor_spec *tensors; // of a layer (tensors.h); the last has no name
    enum mixer mixer;
    bool rotary_halves;        // RoPE pairs dimension i with i + n/2 (NeoX), and not with its neighbour
    bool branch_norms;         // of what attention and the feed-forward steps add to the residual
    bool dense_beside_experts; // each with norms of its own
    bool optional_head_norms;  // a file may lack them
    bool scored_router;   // its files say how it routes; the others take a softmax over the chosen experts
    bool exact_yarn_ramp; // see struct rope
    enum activation activation;
    float norm_epsilon; // if a file does not say; 0 if it must
    int rope_period;    // the last layer of each such period has no RoPE; 0 if all have it
    int window_period;  // if the file does not say which layers have its window: see shape_window_in_periods
    // Adds to a shape what only this architecture's files say, and what they leave out. May be NULL.
    // shape_write must write each key that it reads.
    void (*read)(struct keys *keys, struct shape *shape);
};

// X(name) stands for name_architecture.
// clang-format off
#define ARCHITECTURES(X) \
    X(llama) X(qwen2) X(qwen3) X(qwen3moe) X(chatglm) X(glm4) X(glm4moe) X(gpt_oss) X(granite) X(granitemoe) \
    X(gemma3) X(mistral3) X(phi3) X(smollm3) X(qwen35) X(qwen35moe) X(gemma4) X(deepseek2)
// clang-format on

#define DECLARE_ARCHITECTURE(name) extern const struct architecture name##_architecture;
ARCHITECTURES(DECLARE_ARCHITECTURE)

// The error lists the names.
tamis_status architecture_find(struct error *error, struct gguf_string name,
                               const struct architecture **found);
