// The endpoints that take a JSON body, and what OpenAI's three have in common.
#pragma once

#include "server/exchange.h"

extern const struct protocol completions_protocol, chat_protocol, responses_protocol, input_tokens_protocol;
extern const struct protocol messages_protocol, count_tokens_protocol;
extern const struct protocol tokenize_protocol, detokenize_protocol;

// Opens a completion or a chunk of one, as far as the [ of its choices.
void put_completion_start(struct exchange *exchange, const char *object);

// Closes a whole completion after its choices, with its usage and timings.
void put_completion_end(struct exchange *exchange);

// Closes a chunk after its choice. One that ends the choice has its timings.
void put_chunk_end(struct exchange *exchange, const struct choice *choice);

// The chunk of usage, if it was asked for, and the end of the stream.
void put_last_chunks(struct exchange *exchange, const char *object);

void break_completion_stream(struct exchange *exchange);

// An array of a choice's scored tokens from `first` to before `end`, as chats and responses list them.
void put_token_logprobs(struct exchange *exchange, const struct choice *choice, size_t first, size_t end);

// The tools that a "tool_choice" of type allowed_tools lists, and whether one of that name is among them.
const json_object *read_allowed_tools(struct refusal *refusal, const json_object *subset);
bool is_allowed_tool(const json_object *allowed, const json_object *name);

// The loaded model, or a list of it alone, with the members of both OpenAI and Anthropic.
void put_model(struct output *output, const struct service *service);
void put_models(struct output *output, const struct service *service);
