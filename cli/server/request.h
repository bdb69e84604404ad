// What the protocols' requests have in common. Each function refuses through the exchange.
#pragma once

#include "server/exchange.h"

// Reads "stream", how tokens are drawn, and the length of the answer from the first of its names that is
// there. The list of those ends with NULL.
void read_settings(struct exchange *exchange, const char *const *length_names);

// Reads "n" and "stream_options", as OpenAI's completions have them.
void read_choices(struct exchange *exchange);

void ask_for_logprobs(struct exchange *exchange, int64_t top_count);

// A chat request in the form that tamis_turn_create takes, as a protocol translates its own.
struct chat_request {
    struct output members; // each follows a comma
    enum thinking thinking;
    const char *reasoning_effort; // or NULL
};

// Makes the exchange's turn and its prompt, and frees the request.
void read_turn(struct exchange *exchange, struct chat_request *request);

// Adds an assistant's message to a list, and frees its three parts. The calls are the items of an array.
void put_assistant_message(struct output *messages, struct output *reasoning, struct output *text,
                           struct output *calls);

// Reads "thinking" as true, false, or Anthropic's object, which may also hide the reasoning.
enum thinking read_thinking(struct exchange *exchange);

// Copies the named members of an object that are not null, each after a comma. The list ends with NULL.
void put_members(struct output *output, const json_object *object, const char *const *names);

// These add one prompt to the exchange.
void add_text_prompt(struct exchange *exchange, const json_object *text, uint32_t tokenize_flags);
void add_token_prompt(struct exchange *exchange, const char *name, const json_object *ids);
