// The limits on a JSON text. cJSON takes over 100 bytes for each value and recurses at each level, so they
// are checked before it runs.
#pragma once

#include <stdint.h>

#include "base/error.h"

// The widest object and the longest name are those of a tokenizer's vocabulary.
enum {
    JSON_MAX_DEPTH = 64,
    JSON_MAX_OBJECT_NAMES = 1 << 20,
    JSON_MAX_NAMES = JSON_MAX_OBJECT_NAMES + (1 << 17), // of all objects, such as those of added tokens
    JSON_MAX_NAME_BYTES = 8192,
    JSON_BYTES_PER_VALUE = 32, // a text's limit is this many times its limit of values
    JSON_MAX_CONFIG_VALUES = 1 << 18
};

// What differs between kinds of file.
struct json_limits {
    int values;
    struct {
        const char *name, *noun; // a string under the name, if any, is called the noun in errors
        int bytes;
    } short_member;
};

#define JSON_CONFIG_LIMITS ((struct json_limits){.values = JSON_MAX_CONFIG_VALUES})

// Takes one pass and next to no memory. A text that passes may still be malformed.
tamis_status json_check_limits(struct error *error, const char *text, int64_t bytes,
                               struct json_limits limits);
