// A Hugging Face config.json, as transformers 4 and 5 write it, and the GGUF metadata that says the same.
#pragma once

#include <stdbool.h>
#include <stdint.h>

#include "base/error.h"
#include "io/gguf_writer.h"

// A new family of models is a row of these, and its tensors' rows in folder.c.
struct family {
    const char *model_type;
    const char *class_name;
    const char *architecture; // GGUF's name for it
    bool adjacent_rotary;     // GGUF pairs adjacent dimensions, where transformers pairs i with i + n/2
    int64_t default_window;   // of attention, if the config does not speak of one; 0 for none
};

enum rotary_scaling { ROTARY_PLAIN, ROTARY_LINEAR, ROTARY_LLAMA3 };

struct rotary_config {
    enum rotary_scaling scaling;
    double base;
    double factor;
    double low_frequency_factor, high_frequency_factor, original_context; // for ROTARY_LLAMA3
};

struct config {
    const struct family *family;
    int64_t vocabulary, context, width, hidden_width, layers, heads, key_heads, head_size;
    double norm_epsilon;
    struct rotary_config rotary;
    bool tied_embeddings, attention_bias, feed_forward_bias;
};

// Refuses, by name, any setting that GGUF's architecture cannot express. Errors name the path.
tamis_status config_read(struct error *error, const char *folder, struct config *config);

void config_write(const struct config *config, struct gguf_writer *writer);

// What Llama 3.1 divides the angle of a rotary pair by.
float config_rotary_factor(const struct config *config, int64_t pair);
