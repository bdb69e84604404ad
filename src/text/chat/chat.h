// The inside of a chat template and of a prompt. request.c fits a request to the template and renders it,
// and prompt.c turns that text into tokens.
#pragma once

#include "tamis/chat.h"
#include "text/template/template.h"
#include "text/tokenizer/encoder.h"

// How a message that has no content reaches a template.
enum empty_content { CONTENT_ABSENT, CONTENT_NONE, CONTENT_EMPTY };

// A template, and the shape of messages that it takes.
struct chat_dialect {
    struct template *template; // with its source; NULL if there is none
    enum empty_content empty_content;
    bool string_arguments;           // of tool calls; else they are dicts
    bool knows_developer;            // as a role; else it becomes system
    const struct call_format *calls; // how the model writes them; NULL if tamis cannot parse that
    bool drops_calls;                // from the conversation, though it describes them as objects
    bool takes_one_system;           // it refuses a second system message, or leaves one out
    bool drops_later_system;         // the latter
};

// A prompt is the one that transformers gives, or else has what a template would silently leave out of it.
enum chat_purpose { CHAT_AS_GIVEN, CHAT_FOR_REPLY };

struct tamis_chat_template {
    const tamis_vocabulary *vocabulary;
    struct chat_dialect plain;
    struct chat_dialect with_tools; // for a request with tools, if the model has another template for those
    struct error tools_error;       // why that one did not compile; empty if it did
    const char *format;             // as tamis_chat_format names it
    bool omits_bos;                 // bos_token is empty
    bool spells_spaces;             // so SentencePiece must put none after a special token
    bool *reserved;                 // by token: control tokens and the template's markers
};

struct tamis_chat_prompt {
    char *text; // ends in NUL
    size_t bytes;
    int32_t *tokens;
    int64_t count;
};

// Markers with any template, since a model may write them unasked.
static inline bool is_reasoning_tag(struct gguf_string spelling) {
    return gguf_string_equals(spelling, "<think>") || gguf_string_equals(spelling, "</think>");
}

// For a request of so many bytes.
struct machine_limits chat_limits(int64_t bytes);

// Parses a request, which must be an object. The caller frees it, even after a failure.
tamis_status chat_parse_request(struct error *error, const char *json, size_t bytes,
                                struct json_object **request);

// Copies a parsed request into the machine.
tamis_status chat_take_request(struct machine *machine, struct json_object *json, struct value *request);

// Does both.
tamis_status chat_read_request(struct machine *machine, const char *json, size_t bytes,
                               struct value *request);

// tamis_chat_render, for a request that was parsed from so many bytes.
tamis_status chat_render_json(struct error *error, const tamis_chat_template *chat_template,
                              struct json_object *request, size_t bytes, enum chat_purpose purpose,
                              tamis_chat_prompt **prompt);

// Renders a request, with the dialect that suits it. The text lives in the machine.
tamis_status chat_render_request(struct machine *machine, const tamis_chat_template *chat_template,
                                 struct value request, enum chat_purpose purpose, const struct string **text);

// The same with one dialect, and no second attempt.
tamis_status chat_render_once(struct machine *machine, const tamis_chat_template *chat_template,
                              const struct chat_dialect *dialect, struct value request,
                              const struct string **text);

// The messages for a reply's prompt, from fitted ones, which it changes.
struct list *chat_complete_history(struct machine *machine, const struct chat_dialect *dialect,
                                   const struct list *messages);

// Emits the tokens of a rendered text.
tamis_status chat_encode(struct text_encoder *encoder, const tamis_chat_template *chat_template,
                         const struct string *text);
