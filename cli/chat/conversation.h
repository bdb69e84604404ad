// The messages of a chat, with what every request for it asks, and the file in which they are saved.
#pragma once

#include <tamis/tamis.h>

#include "input.h"
#include "json_output.h"
#include "options.h"

// Starts zeroed.
struct conversation {
    json_object *request; // owns the messages
    json_object *messages;
};

struct conversation_settings {
    const bool *thinks;        // or NULL to leave it to the template
    const char *effort;        // the same
    const struct text *schema; // one JSON value, unless its bytes are NULL
    const struct texts *stops;
};

bool conversation_open(const struct conversation_settings *settings, struct conversation *conversation);
void conversation_close(struct conversation *conversation);

bool conversation_add(struct conversation *conversation, const char *role, const char *text, size_t bytes);
bool conversation_add_reply(struct conversation *conversation, tamis_context *context, tamis_reply *reply);
void conversation_drop_last(struct conversation *conversation);

// A turn is a message from the user and all up to the next. What comes before the first is always kept.
size_t conversation_turns(const struct conversation *conversation);
void conversation_drop_turns(struct conversation *conversation, size_t count);

// For the conversation without its oldest `skipped` turns.
bool conversation_prepare(const struct conversation *conversation, size_t skipped, tamis_context *context,
                          const tamis_chat_template *chat_template, tamis_turn **turn);

// It replaces no file but a saved conversation.
bool conversation_save(const struct conversation *conversation, const char *path);

// The messages stay as they were unless the template takes those of the file.
bool conversation_load(struct conversation *conversation, const char *path, tamis_context *context,
                       const tamis_chat_template *chat_template);
