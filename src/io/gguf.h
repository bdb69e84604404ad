// The GGUF reader. It maps a file and checks its whole header, so lookups afterwards cannot leave the file.
#pragma once

#include <stdbool.h>
#include <stddef.h>
#include <stdint.h>
#include <string.h>

#include "base/error.h"
#include "io/gguf_format.h"
#include "io/mapping.h"
#include "tamis/gguf.h"

// A file past any of these is refused. Each is far above what a real model has.
enum {
    GGUF_MAX_DIMENSIONS = 4,
    GGUF_MAX_KEYS = 1 << 16,
    GGUF_MAX_TENSORS = 1 << 18,
    GGUF_MAX_SHARDS = 1024,
    GGUF_MAX_NAME_BYTES = 1024, // of a tensor
    GGUF_MAX_ARRAY_DEPTH = 8,   // arrays within arrays
    GGUF_MAX_ARRAY_LENGTH = 1 << 22,
    // The metadata and the table of tensors, of all shards together. Reading them takes up to 2.5 times this.
    GGUF_MAX_HEADER_BYTES = 1 << 26
};

// Bytes in the file; not NUL-terminated.
struct gguf_string {
    const char *data;
    size_t length;
};

static inline struct gguf_string gguf_string_of(const char *text) {
    return (struct gguf_string){text, strlen(text)};
}

struct gguf_tensor {
    const char *name;
    tamis_type type; // maybe one that is not supported: see gguf_check_type
    int dimension_count;
    int64_t dimensions[GGUF_MAX_DIMENSIONS]; // the row length first; 1 past dimension_count
    int64_t rows;                            // the product of all dimensions but the first
    const uint8_t *data;                     // aligned to 8 at least; NULL if the type is not supported
    int64_t bytes;                           // 0 if GGUF has no such type
    struct mapping mapping;                  // that holds the data, or zero
};

// A metadata entry as the file encodes it.
struct gguf_entry {
    struct gguf_string key;
    enum gguf_kind kind;
    const uint8_t *value; // of any alignment
    int64_t value_bytes;
};

// Any shard of a split model opens them all, as one file with the first's metadata. Errors name the path.
tamis_status gguf_open(struct error *error, const char *path, tamis_gguf **file);

// mapping_check for every shard. NULL passes.
tamis_status gguf_check_unchanged(struct error *error, const tamis_gguf *file, tamis_status status);

// One open file, which the caller may close afterwards. Errors use `name` for it.
tamis_status gguf_open_descriptor(struct error *error, int descriptor, const char *name, tamis_gguf **file);

// Whether `path` is, or links to, the file that was opened by the path `opened`, or one of its shards.
bool gguf_is_stored_at(const tamis_gguf *file, const char *opened, const char *path);

// tamis_gguf_tensor_count of them, in the file's order.
const struct gguf_tensor *gguf_tensors(const tamis_gguf *file);

// NULL if there is none.
const struct gguf_tensor *gguf_find_tensor(const tamis_gguf *file, const char *name);

// Fails, naming the tensor and its type, if the type is not supported.
tamis_status gguf_check_type(struct error *error, const struct gguf_tensor *tensor);

// In the file's order.
const struct gguf_entry *gguf_entries(const tamis_gguf *file, int64_t *count);

// NULL if there is none.
const struct gguf_entry *gguf_find_entry(const tamis_gguf *file, const char *key);

// Whether the key says how a model is split, and so must not be copied to another file.
bool gguf_is_split_key(struct gguf_string key);

bool gguf_has_key(const tamis_gguf *file, const char *key);

// Getters fail, naming the key but not the path, if its value is of another kind or a required key is
// absent. An absent optional key leaves the outputs as they were.
enum gguf_need { GGUF_OPTIONAL, GGUF_REQUIRED };

// Of any integer type, and within minimum to maximum.
tamis_status gguf_get_integer(struct error *error, const tamis_gguf *file, const char *key,
                              enum gguf_need need, int64_t minimum, int64_t maximum, int64_t *value);
// The same, or an array of `layers` equal ones, as some writers give a size of each layer.
tamis_status gguf_get_layer_integer(struct error *error, const tamis_gguf *file, const char *key,
                                    enum gguf_need need, int64_t layers, int64_t minimum, int64_t maximum,
                                    int64_t *value);
// An array of `layers` integers or flags, which may differ, or one integer for all. The key is required.
tamis_status gguf_get_layer_integers(struct error *error, const tamis_gguf *file, const char *key,
                                     int64_t layers, int32_t minimum, int32_t maximum, int32_t *values);
// Of any float or integer type, and finite.
tamis_status gguf_get_real(struct error *error, const tamis_gguf *file, const char *key, enum gguf_need need,
                           double *value);
tamis_status gguf_get_bool(struct error *error, const tamis_gguf *file, const char *key, enum gguf_need need,
                           bool *value);
tamis_status gguf_get_string(struct error *error, const tamis_gguf *file, const char *key,
                             enum gguf_need need, struct gguf_string *value);

// Arrays come back in memory from malloc, which the caller frees. Strings still point into the file.
tamis_status gguf_get_strings(struct error *error, const tamis_gguf *file, const char *key,
                              enum gguf_need need, struct gguf_string **values, int64_t *count);
tamis_status gguf_get_floats(struct error *error, const tamis_gguf *file, const char *key,
                             enum gguf_need need, float **values, int64_t *count);
tamis_status gguf_get_int32s(struct error *error, const tamis_gguf *file, const char *key,
                             enum gguf_need need, int32_t **values, int64_t *count);

bool gguf_string_equals(struct gguf_string string, const char *text);

// The arguments of "%.*s" for a string from a file, cut short so that the rest of the message fits.
#define GGUF_PRINT(string) (int)((string).length < 100 ? (string).length : 100), (string).data
