// Bytes that grow. A buffer starts as zeros, and remembers that memory was refused, so that a caller checks
// once, after many additions.
#pragma once

#include <stdbool.h>
#include <stddef.h>
#include <string.h>

// In a model's output, which is made valid UTF-8 first, a control token is its spelling between these bytes.
enum { TOKEN_START = 0xfe, TOKEN_END = 0xff };

struct buffer {
    char *bytes; // ends in NUL, unless it is NULL; the owner frees it
    size_t length, capacity;
    bool failed;
};

void buffer_add(struct buffer *buffer, const char *bytes, size_t length);

static inline void buffer_add_text(struct buffer *buffer, const char *text) {
    buffer_add(buffer, text, strlen(text));
}

// Adds text as the inside of a JSON string, without its control tokens.
void buffer_add_escaped(struct buffer *buffer, const char *text, size_t length);

// The same, with the quotes.
void buffer_add_quoted(struct buffer *buffer, const char *text, size_t length);

// Drops the first bytes.
void buffer_drop(struct buffer *buffer, size_t length);
