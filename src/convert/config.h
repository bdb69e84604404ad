// A Hugging Face config.json, as transformers 4 and 5 write it, read as the shape of a model.
#pragma once

#include <stdbool.h>
#include <stdint.h>

#include "base/error.h"
#include "convert/family.h"
#include "io/json.h"
#include "model/weights.h"

// What divides the frequency of each rotary pair, which GGUF keeps as a tensor.
struct rope_divisors {
    const char *tensor; // NULL if the set is not in use
    float values[ROPE_TABLE_PAIRS];
};

struct config {
    const struct family *family;
    struct shape shape;
    int vocabulary;
    bool tied_embeddings;
    bool multimodal;  // the text model is a part of the checkpoint
    bool head_norms;  // of an architecture in which they are optional
    int draft_layers; // that may follow the others in the checkpoint; the shape has those that are converted
    unsigned biases;  // of enum bias
    struct rope_divisors divisors[2];
};

// Refuses, by name, any setting that GGUF's architecture cannot express. Errors name the path.
tamis_status config_read(struct error *error, const char *folder, struct config *config);

// The part of that which reads RoPE's settings, once the sizes and the window are known.
tamis_status config_read_rope(struct error *error, const json_object *json, struct config *config);
