// Reads the keys under an architecture's prefix. After a failure it reads nothing more, and gives defaults.
#pragma once

#include <stdbool.h>
#include <stdint.h>

#include "base/error.h"
#include "io/gguf.h"

enum { KEY_BYTES = 96, KEY_REQUIRED = -1 }; // the latter as a default

// Values of expert_gating_func.
enum { GATING_SOFTMAX = 1, GATING_SIGMOID = 2 };

struct keys {
    struct error *error;
    const tamis_gguf *file;
    const char *prefix;
    int blocks; // the length of an array that has a value for each layer; 0 until it is read
    tamis_status status;
    char key[KEY_BYTES]; // the last that was read
};

// The whole key, until the next call.
const char *keys_name(struct keys *keys, const char *name);

bool keys_have(struct keys *keys, const char *name);

// An integer, or an array of equal ones for each block.
int keys_size(struct keys *keys, const char *name, int minimum, int maximum, int otherwise);

// It is not negative.
double keys_real(struct keys *keys, const char *name, double otherwise);

bool keys_flag(struct keys *keys, const char *name, bool otherwise);

// Fails, naming the feature, if it is present.
void keys_refuse(struct keys *keys, bool present, const char *feature);
