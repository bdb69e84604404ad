#include "io/gguf_writer.h"

#include <errno.h>
#include <stdlib.h>
#include <string.h>
#include <unistd.h>

#include "base/sizes.h"

#define STICK(writer, failure, ...)                                                                          \
    do {                                                                                                     \
        if ((writer)->status == TAMIS_OK)                                                                    \
            (writer)->status = FAIL((writer)->error, failure, __VA_ARGS__);                                  \
    } while (0)

static void append(struct gguf_writer *writer, struct byte_buffer *buffer, const void *data, size_t bytes) {
    if (writer->header_written)
        STICK(writer, TAMIS_INVALID_ARGUMENT, "metadata and declarations must come before tensor data");
    if (writer->entries.used + writer->tensors.used + bytes > GGUF_MAX_HEADER_BYTES)
        STICK(writer, TAMIS_UNSUPPORTED, "the metadata is past the limit of %d MiB",
              GGUF_MAX_HEADER_BYTES >> 20);
    if (writer->status != TAMIS_OK || bytes == 0)
        return;
    if (bytes > buffer->capacity - buffer->used) {
        const size_t capacity = 2 * (buffer->used + bytes);
        uint8_t *grown = realloc(buffer->data, capacity);
        if (!grown) {
            writer->status = FAIL_NO_MEMORY(writer->error);
            return;
        }
        buffer->data = grown;
        buffer->capacity = capacity;
    }
    memcpy(buffer->data + buffer->used, data, bytes);
    buffer->used += bytes;
}

static void append_uint32(struct gguf_writer *writer, struct byte_buffer *buffer, uint32_t value) {
    append(writer, buffer, &value, sizeof value);
}

static void append_int64(struct gguf_writer *writer, struct byte_buffer *buffer, int64_t value) {
    append(writer, buffer, &value, sizeof value);
}

static void append_string(struct gguf_writer *writer, struct byte_buffer *buffer, struct gguf_string string) {
    append_int64(writer, buffer, (int64_t)string.length);
    append(writer, buffer, string.data, string.length);
}

void gguf_writer_start(struct gguf_writer *writer, struct error *error, int descriptor) {
    *writer = (struct gguf_writer){.error = error, .descriptor = descriptor};
}

void gguf_add_entry(struct gguf_writer *writer, const struct gguf_entry *entry) {
    append_string(writer, &writer->entries, entry->key);
    append_uint32(writer, &writer->entries, entry->kind);
    append(writer, &writer->entries, entry->value, (size_t)entry->value_bytes);
    writer->entry_count++;
}

// For a string or an array this adds the key and the kind, and the caller appends the value.
static void add_value(struct gguf_writer *writer, const char *key, enum gguf_kind kind, const void *value) {
    gguf_add_entry(writer, &(struct gguf_entry){gguf_string_of(key), kind, value, gguf_kind_bytes(kind)});
}

void gguf_add_uint32(struct gguf_writer *writer, const char *key, uint32_t value) {
    add_value(writer, key, GGUF_UINT32, &value);
}

void gguf_add_int32(struct gguf_writer *writer, const char *key, int32_t value) {
    add_value(writer, key, GGUF_INT32, &value);
}

void gguf_add_float(struct gguf_writer *writer, const char *key, float value) {
    add_value(writer, key, GGUF_FLOAT32, &value);
}

void gguf_add_bool(struct gguf_writer *writer, const char *key, bool value) {
    add_value(writer, key, GGUF_BOOL, &(uint8_t){value});
}

void gguf_add_string(struct gguf_writer *writer, const char *key, const char *value) {
    add_value(writer, key, GGUF_STRING, NULL);
    append_string(writer, &writer->entries, gguf_string_of(value));
}

static void add_array(struct gguf_writer *writer, const char *key, enum gguf_kind kind, const void *values,
                      int64_t count) {
    add_value(writer, key, GGUF_ARRAY, NULL);
    append_uint32(writer, &writer->entries, kind);
    append_int64(writer, &writer->entries, count);
    append(writer, &writer->entries, values, (size_t)(count * gguf_kind_bytes(kind)));
}

void gguf_add_strings(struct gguf_writer *writer, const char *key, const struct gguf_string *values,
                      int64_t count) {
    add_array(writer, key, GGUF_STRING, NULL, count);
    for (int64_t i = 0; i < count; i++)
        append_string(writer, &writer->entries, values[i]);
}

void gguf_add_floats(struct gguf_writer *writer, const char *key, const float *values, int64_t count) {
    add_array(writer, key, GGUF_FLOAT32, values, count);
}

void gguf_add_int32s(struct gguf_writer *writer, const char *key, const int32_t *values, int64_t count) {
    add_array(writer, key, GGUF_INT32, values, count);
}

void gguf_add_bools(struct gguf_writer *writer, const char *key, const bool *values, int64_t count) {
    add_array(writer, key, GGUF_BOOL, values, count);
}

// -1 if the type cannot have the shape.
static int64_t tensor_bytes(tamis_type type, int dimension_count, const int64_t *dimensions) {
    const struct gguf_type info = gguf_describe_type(type);
    if (!info.name || dimension_count < 1 || dimension_count > GGUF_MAX_DIMENSIONS ||
        dimensions[0] % info.block_weights)
        return -1;
    int64_t bytes = info.block_bytes;
    for (int i = 0; i < dimension_count; i++)
        if (dimensions[i] < 0 ||
            !checked_multiply(bytes, dimensions[i] / (i ? 1 : info.block_weights), &bytes))
            return -1;
    return bytes;
}

static int64_t padding_after(int64_t bytes) {
    return -bytes & (GGUF_DEFAULT_ALIGNMENT - 1);
}

void gguf_declare_tensor(struct gguf_writer *writer, const char *name, tamis_type type, int dimension_count,
                         const int64_t *dimensions) {
    const int64_t bytes = tensor_bytes(type, dimension_count, dimensions);
    const int64_t offset = writer->declared_bytes;
    int64_t end;
    if (bytes < 0 || !checked_add(offset, bytes, &end) ||
        !checked_add(end, padding_after(bytes), &writer->declared_bytes)) {
        STICK(writer, TAMIS_INVALID_ARGUMENT, "tensor %.100s has a shape that its type cannot take", name);
        return;
    }
    append_string(writer, &writer->tensors, gguf_string_of(name));
    append_uint32(writer, &writer->tensors, (uint32_t)dimension_count);
    append(writer, &writer->tensors, dimensions, (size_t)dimension_count * sizeof *dimensions);
    append_uint32(writer, &writer->tensors, (uint32_t)type);
    append_int64(writer, &writer->tensors, offset);
    append_int64(writer, &writer->sizes, bytes);
    writer->tensor_count++;
}

static void write_all(struct gguf_writer *writer, const void *data, int64_t bytes) {
    for (int64_t done = 0; done < bytes && writer->status == TAMIS_OK;) {
        const ssize_t written =
            write(writer->descriptor, (const uint8_t *)data + done, (size_t)(bytes - done));
        if (written >= 0)
            done += written;
        else if (errno != EINTR)
            STICK(writer, errno == ENOMEM ? TAMIS_OUT_OF_MEMORY : TAMIS_IO_ERROR,
                  "cannot write: %s; free some space, or write somewhere else", strerror(errno));
    }
}

static void write_padding(struct gguf_writer *writer, int64_t bytes_before) {
    static const uint8_t zeros[GGUF_DEFAULT_ALIGNMENT];
    write_all(writer, zeros, padding_after(bytes_before));
}

struct header_start {
    char magic[4];
    uint32_t version;
    int64_t tensor_count, entry_count;
};

// Without its padding.
static int64_t header_bytes(const struct gguf_writer *writer) {
    return (int64_t)(sizeof(struct header_start) + writer->entries.used + writer->tensors.used);
}

int64_t gguf_writer_file_bytes(const struct gguf_writer *writer) {
    int64_t bytes;
    return checked_add(round_up(header_bytes(writer), GGUF_DEFAULT_ALIGNMENT), writer->declared_bytes, &bytes)
               ? bytes
               : INT64_MAX;
}

static void write_header(struct gguf_writer *writer) {
    const struct header_start start = {{'G', 'G', 'U', 'F'}, 3, writer->tensor_count, writer->entry_count};
    write_all(writer, &start, sizeof start);
    write_all(writer, writer->entries.data, (int64_t)writer->entries.used);
    write_all(writer, writer->tensors.data, (int64_t)writer->tensors.used);
    write_padding(writer, header_bytes(writer));
    writer->header_written = true;
}

tamis_status gguf_write_data(struct gguf_writer *writer, const void *data, int64_t bytes) {
    if (!writer->header_written)
        write_header(writer);
    int64_t done = 0;
    while (writer->status == TAMIS_OK && writer->tensors_written < writer->tensor_count) {
        const int64_t size = ((const int64_t *)writer->sizes.data)[writer->tensors_written];
        const int64_t piece = smaller(bytes - done, size - writer->bytes_written);
        if (piece > 0)
            write_all(writer, (const uint8_t *)data + done, piece);
        done += piece;
        writer->bytes_written += piece;
        if (writer->bytes_written < size)
            break;
        write_padding(writer, size);
        writer->tensors_written++;
        writer->bytes_written = 0;
    }
    if (done < bytes)
        STICK(writer, TAMIS_INVALID_ARGUMENT, "more tensor data was written than was declared");
    return writer->status;
}

tamis_status gguf_writer_finish(struct gguf_writer *writer) {
    (void)gguf_write_data(writer, "", 0); // the header of a file with no data, and any empty tensors
    if (writer->tensors_written < writer->tensor_count)
        STICK(writer, TAMIS_INVALID_ARGUMENT, "less tensor data was written than was declared");
    gguf_writer_abandon(writer);
    return writer->status;
}

void gguf_writer_abandon(struct gguf_writer *writer) {
    free(writer->entries.data);
    free(writer->tensors.data);
    free(writer->sizes.data);
    writer->entries = writer->tensors = writer->sizes = (struct byte_buffer){0};
}
