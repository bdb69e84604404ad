// Text from the user, and its tokens. The caller frees what a result holds, even after a failure.
#pragma once

#include <stdbool.h>

#include <tamis/tamis.h>

struct text {
    char *bytes; // not NUL-terminated
    size_t length;
};

struct tokens {
    int32_t *ids;
    int64_t count;
};

// clang-format off
#define PARSE_SPECIAL_OPTION(destination) \
    {"--parse-special", NULL, "read text such as <|im_start|> as its control token", .flag = (destination)}
// clang-format on

// What to call a path in a message.
const char *input_name(const char *path);

// Reads a file, or standard input for "-", byte for byte. More than the limit is refused.
bool read_bytes(const char *path, size_t limit, struct text *text);

// Reads UTF-8 text as an editor shows it: without a byte order mark, the CR of each CRLF, or a last newline.
// Any other encoding is refused.
bool read_text(const char *path, size_t limit, struct text *text);

bool copy_text(const char *string, struct text *text);

// The result has room for one more id.
bool tokenize(tamis_context *context, const tamis_vocabulary *vocabulary, const struct text *text,
              uint32_t flags, struct tokens *tokens);

// It grows tokens that start zeroed, or are those of an earlier call.
bool tokenize_chat(tamis_context *context, const tamis_vocabulary *vocabulary, const tamis_message *messages,
                   int64_t message_count, const tamis_chat_options *options, struct tokens *tokens);
