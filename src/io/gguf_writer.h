// Streams a GGUF v3 file to an open descriptor: add metadata and declare tensors, in any order; write the
// tensors' data in the order of their declaration; finish.
//
// The first failure sticks and later calls do nothing, so only gguf_writer_finish must be checked. Every call
// copies what it is given. Errors do not name the file.
#pragma once

#include <stdbool.h>
#include <stddef.h>
#include <stdint.h>

#include "base/error.h"
#include "io/gguf.h"

struct byte_buffer {
    uint8_t *data;
    size_t used;
    size_t capacity;
};

// Callers read only `status`.
struct gguf_writer {
    tamis_status status;
    struct error *error;
    int descriptor;
    struct byte_buffer entries, tensors; // encoded as in the file
    struct byte_buffer sizes;            // an int64_t for each tensor
    int64_t entry_count, tensor_count;
    int64_t declared_bytes; // with padding
    bool header_written;
    int64_t tensors_written;
    int64_t bytes_written; // of the tensor under way
};

// Writes nothing yet. The descriptor stays the caller's.
void gguf_writer_start(struct gguf_writer *writer, struct error *error, int descriptor);

// Writes what is left, checks that every tensor got its data, and frees the writer's memory.
tamis_status gguf_writer_finish(struct gguf_writer *writer);

// Frees the writer's memory in place of finishing, and leaves the error's text alone.
void gguf_writer_abandon(struct gguf_writer *writer);

void gguf_add_uint32(struct gguf_writer *writer, const char *key, uint32_t value);
void gguf_add_int32(struct gguf_writer *writer, const char *key, int32_t value);
void gguf_add_float(struct gguf_writer *writer, const char *key, float value);
void gguf_add_bool(struct gguf_writer *writer, const char *key, bool value);
void gguf_add_string(struct gguf_writer *writer, const char *key, const char *value);

void gguf_add_strings(struct gguf_writer *writer, const char *key, const struct gguf_string *values,
                      int64_t count);
void gguf_add_floats(struct gguf_writer *writer, const char *key, const float *values, int64_t count);
void gguf_add_int32s(struct gguf_writer *writer, const char *key, const int32_t *values, int64_t count);
void gguf_add_bools(struct gguf_writer *writer, const char *key, const bool *values, int64_t count);

// A value of any kind, already encoded, such as another file's. Tensors are aligned to
// GGUF_DEFAULT_ALIGNMENT, so leave GGUF_ALIGNMENT_KEY out.
void gguf_add_entry(struct gguf_writer *writer, const struct gguf_entry *entry);

// The row length comes first. The type may be any that GGUF has, supported or not.
void gguf_declare_tensor(struct gguf_writer *writer, const char *name, tamis_type type, int dimension_count,
                         const int64_t *dimensions);

// The size of the finished file, from what has been added and declared so far; at most INT64_MAX.
int64_t gguf_writer_file_bytes(const struct gguf_writer *writer);

// The next bytes of tensor data, in pieces of any size; the writer pads between tensors. Metadata and
// declarations cannot follow. It returns the sticky status, so that a long job can stop early.
tamis_status gguf_write_data(struct gguf_writer *writer, const void *data, int64_t bytes);
