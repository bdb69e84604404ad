/* A model's turn in a chat: from a request's JSON to an engine's request, and from the engine's events to
 * text, reasoning and tool calls.
 *
 *     tamis_turn_create(context, chat_template, json, json_bytes, &turn);
 *     request.prompt = tamis_turn_tokens(turn, &request.prompt_tokens);
 *     request.grammar = tamis_turn_grammar(turn);
 *     tamis_reply_create(context, turn, &reply);
 *     tamis_engine_submit(engine, &request, &id);
 *
 * Then, for each event of that request:
 *
 *     tamis_reply_read(context, reply, event);
 *     for (const tamis_delta *delta; (delta = tamis_reply_next(reply));)
 *         if (delta->kind == TAMIS_DELTA_END)
 *             tamis_engine_cancel(engine, id);
 *         else
 *             show(delta);
 *
 * The parts of a reply do not depend on how its tokens divide it. */
#ifndef TAMIS_REPLY_H
#define TAMIS_REPLY_H

#include <stddef.h>
#include <stdint.h>

#include "chat.h"
#include "engine.h"
#include "grammar.h"

#ifdef __cplusplus
extern "C" {
#endif

/* A chat request that is ready to run: its prompt, its grammar and how to read its answers. It is read-only,
 * so threads may share it. */
typedef struct tamis_turn tamis_turn;

/* Takes the JSON of tamis_chat_render, and also reads these members. One that is null counts as absent.
 *
 *   tools                 each {"type": "function", "function": {"name", "parameters", "strict"}}. A strict
 *                         tool's arguments are an instance of its parameters, or else it is refused
 *   tool_choice           "auto", "required", {"type": "function", "function": {"name"}}, or "none", which
 *                         leaves the tools out of the prompt
 *   parallel_tool_calls   if false, the reply ends with its first call
 *   response_format       {"type": "text"}, {"type": "json_object"}, or
 *                         {"type": "json_schema", "json_schema": {"schema"}}
 *   json_schema           a schema by itself, in place of that
 *   structured_outputs    or one of {"json": schema}, {"regex": text} and {"choice": [texts]}
 *   thinking              true or false; chat_template_kwargs.enable_thinking takes precedence
 *   reasoning_effort      "none" turns thinking off; any other string turns it on, and goes to the template
 *   reasoning_budget      after so many tokens, the grammar makes the model close its reasoning; -1 for no
 *                         limit. It first writes any reasoning_budget_message
 *   stop                  a string or a list of them. They end the text, and never match in reasoning or in
 *                         a call. Leave the engine request's own stops empty
 *   include_stop_str_in_output   if true, the text ends with the stop string, and not before it
 *
 * The template must outlive the turn, and the context need not. A malformed request gives
 * TAMIS_INVALID_ARGUMENT. TAMIS_UNSUPPORTED is for a schema that cannot be enforced, and for tools with a
 * template whose calls tamis cannot parse. Errors name the member. */
TAMIS_API tamis_status tamis_turn_create(tamis_context *context, const tamis_chat_template *chat_template,
                                         const char *request, size_t request_bytes, tamis_turn **turn);

/* NULL is ignored. */
TAMIS_API void tamis_turn_destroy(tamis_turn *turn);

/* These are valid as long as the turn. The grammar is NULL if the answer is free. */
TAMIS_API const int32_t *tamis_turn_tokens(const tamis_turn *turn, int64_t *count);
TAMIS_API const tamis_grammar *tamis_turn_grammar(const tamis_turn *turn);

/* One answer to a turn, as it is generated. One thread uses it at a time, with any context of its own. */
typedef struct tamis_reply tamis_reply;

/* The turn must outlive the reply. */
TAMIS_API tamis_status tamis_reply_create(tamis_context *context, const tamis_turn *turn,
                                          tamis_reply **reply);

/* NULL is ignored. */
TAMIS_API void tamis_reply_destroy(tamis_reply *reply);

/* Reads a request's next event, of which it uses only the token and the finish. It discards the last
 * event's deltas, taken or not. Events after the reply's end are ignored. It fails only for lack of memory,
 * after which the reply can only be destroyed. */
TAMIS_API tamis_status tamis_reply_read(tamis_context *context, tamis_reply *reply, const tamis_event *event);

typedef int32_t tamis_delta_kind;
enum {
    TAMIS_DELTA_TEXT = 1,
    TAMIS_DELTA_REASONING = 2,
    /* A whole call. One that is malformed, or that the reply's end cuts short, comes as text. */
    TAMIS_DELTA_CALL = 3,
    /* The last. It can come before the engine's last event, so cancel the request then. */
    TAMIS_DELTA_END = 4
};

/* The reply owns it, and later releases may add fields. */
typedef struct tamis_delta {
    uint32_t struct_size;
    tamis_delta_kind kind;
    /* More text or reasoning, which is never empty; a call's arguments, as a JSON object; or at the end the
     * stop string that matched, if one did. It is valid UTF-8, with U+FFFD for bytes that were not, and a NUL
     * follows it. */
    const char *text;
    size_t text_bytes;
    const char *name; /* a call's tool; otherwise NULL */
    const char *id;   /* a call's: 9 letters and digits, made from the prompt and the calls; otherwise NULL */
    int32_t calls;    /* before this delta: so a call's index, and at the end their number */
    /* At the end, why; otherwise TAMIS_FINISH_NONE. TAMIS_FINISH_END with calls is "tool_calls". */
    tamis_finish finish;
    int64_t reasoning_tokens; /* so far, markers included */
    /* How much of the end of the tokens' text this event's deltas leave out: it may start a stop string or a
     * marker, or at the end it is a stop string and what followed. It tells which tokens wrote the text. */
    size_t held_bytes;
} tamis_delta;

/* The last event's next delta, or NULL if there are no more. It is valid until the next tamis_reply_read. */
TAMIS_API const tamis_delta *tamis_reply_next(tamis_reply *reply);

/* All the deltas so far as an assistant's message in JSON, to add to the next request's messages. It has
 * "role" and "content", which is null if there are calls and no text, and "reasoning_content" and
 * "tool_calls" if there are any. It ends in a NUL, and is valid until the next call on the reply. */
TAMIS_API tamis_status tamis_reply_message(tamis_context *context, tamis_reply *reply, const char **json);

#ifdef __cplusplus
}
#endif

#endif
