#include "text/calls/buffer.h"

#include <stdint.h>
#include <stdio.h>
#include <stdlib.h>

void buffer_add(struct buffer *buffer, const char *bytes, size_t length) {
    if (buffer->failed)
        return;
    if (length >= buffer->capacity - buffer->length) {
        const size_t capacity = 2 * (buffer->length + length) + 64;
        char *grown = realloc(buffer->bytes, capacity);
        buffer->failed = !grown;
        if (!grown)
            return;
        buffer->bytes = grown;
        buffer->capacity = capacity;
    }
    if (length > 0)
        memcpy(buffer->bytes + buffer->length, bytes, length);
    buffer->length += length;
    buffer->bytes[buffer->length] = '\0';
}

void buffer_add_escaped(struct buffer *buffer, const char *text, size_t length) {
    bool in_token = false;
    for (size_t at = 0; at < length; at++) {
        const uint8_t byte = (uint8_t)text[at];
        char escape[sizeof "\\u0000"];
        if (in_token || byte == TOKEN_START)
            in_token = byte != TOKEN_END;
        else if (byte == '"' || byte == '\\' || byte == '\n')
            buffer_add(buffer, (char[]){'\\', byte == '\n' ? 'n' : text[at]}, 2);
        else if (byte < ' ')
            buffer_add(buffer, escape, (size_t)snprintf(escape, sizeof escape, "\\u%04x", byte));
        else
            buffer_add(buffer, text + at, 1);
    }
}

void buffer_add_quoted(struct buffer *buffer, const char *text, size_t length) {
    buffer_add_text(buffer, "\"");
    buffer_add_escaped(buffer, text, length);
    buffer_add_text(buffer, "\"");
}

void buffer_drop(struct buffer *buffer, size_t length) {
    if (length == 0)
        return;
    buffer->length -= length;
    memmove(buffer->bytes, buffer->bytes + length, buffer->length + 1);
}
