// Model files for tests, held in memory: synthetic ones, and ones that a test builds and edits before it
// saves them.
#pragma once

#include <stdbool.h>
#include <stdint.h>

#include "tamis/array.h"

struct model_file {
    int descriptor; // the caller closes it
    char path[32];
};

// 0 layers means the shape's own number.
struct model_file synthetic_file(const char *name, int layers);

struct model_sizes {
    tamis_type type; // of every matrix
    int width;
    int hidden;
    int heads;
    int kv_heads;
    int head_size;
    int vocabulary_size;
};

enum { BUILDER_LAYERS = 2, BUILDER_CONTEXT_LENGTH = 512, BUILDER_WINDOW = 7 };

// With no key and no tensor.
struct builder *builder_empty(void);
uint64_t builder_random(struct builder *builder);

// A valid llama model of random weights, with no vocabulary.
struct builder *builder_new(struct model_sizes shape);

// The same, of any architecture that tamis runs. The name must outlive the builder.
struct builder *builder_of(const char *architecture, struct model_sizes shape);
struct builder *builder_with_layers(const char *architecture, struct model_sizes shape, int layers);

struct model_experts {
    int count, chosen;
    int hidden; // of each; a shared expert, if the architecture has one, takes the shape's
};

// The same with experts, at most half as many as the width. builder_of gives a few to an architecture that
// needs them.
//
// Rounding must not change which experts a token takes, or no two runs could be compared. So each router
// reads only elements of the residual that no layer adds to, and that each embedding gives well-separated
// values.
struct builder *builder_with_experts(const char *architecture, struct model_sizes shape,
                                     struct model_experts experts);

// Between them, these have every feature of a layer.
extern const char *const dense_architectures[], *const routed_architectures[]; // NULL follows the last

// Those with DeltaNet in their even layers, with latent attention, or with two kinds of heads. gemma4-moe and
// gemma4-e are forms of gemma4. The latter has per-layer embeddings, and two more layers that share caches.
extern const char *const recent_architectures[];

// These replace what has the name already. A text must outlive the builder.
void builder_integer(struct builder *builder, const char *key, uint32_t value);
void builder_integers(struct builder *builder, const char *key, const int32_t *values, int count);
void builder_flag(struct builder *builder, const char *key, bool value);
void builder_real(struct builder *builder, const char *key, float value);
void builder_text(struct builder *builder, const char *key, const char *value);
// These return the data, for the caller to edit. A vector is F32; a type that is not supported gets zeros.
float *builder_vector(struct builder *builder, const char *name, int size, float mean, float deviation);
void *builder_matrix(struct builder *builder, const char *name, tamis_type type, int columns, int rows);
void *builder_stack(struct builder *builder, const char *name, tamis_type type, int columns, int rows,
                    int matrices, float mean, float deviation);

// Each of those that is there gets a scale, one for each expert in a stack, as in NVFP4 files.
void builder_scale_matrices(struct builder *builder);

// Stores each layer's experts' gate and up matrices, and their biases, as one tensor.
void builder_fuse_experts(struct builder *builder);

void builder_rename(struct builder *builder, const char *name, const char *new_name);

// Removes a key or a tensor.
void builder_remove(struct builder *builder, const char *name);

// Frees the builder.
struct model_file builder_save(struct builder *builder);
