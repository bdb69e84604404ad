/* Conversations as tokens, in the format that a model was trained to chat in.
 *
 * For each turn: tokenize all the messages so far, give the tokens to tamis_sequence_assign, which runs only
 * those that are new, and generate until tamis_token_ends_text. */
#ifndef TAMIS_CHAT_H
#define TAMIS_CHAT_H

#include <stddef.h>
#include <stdint.h>

#include "vocabulary.h"

#ifdef __cplusplus
extern "C" {
#endif

typedef int32_t tamis_role;
enum { TAMIS_ROLE_SYSTEM = 1, TAMIS_ROLE_USER = 2, TAMIS_ROLE_ASSISTANT = 3 };

/* In an array, the first one's struct_size is the stride. */
typedef struct tamis_message {
    uint32_t struct_size;
    tamis_role role;
    const char *text; /* any bytes */
    size_t text_bytes;
} tamis_message;

#define TAMIS_MESSAGE(role, text, text_bytes)                                                                \
    { sizeof(tamis_message), (role), (text), (size_t)(text_bytes) }

typedef struct tamis_chat_options {
    uint32_t struct_size;
    uint32_t reserved;  /* 0 */
    const char *format; /* such as "chatml", in any letter case; NULL to go by the file's chat template */
} tamis_chat_options;

#define TAMIS_CHAT_OPTIONS                                                                                   \
    { sizeof(tamis_chat_options), 0, NULL }

/* The name of the format that these options choose, valid for ever. An unknown name, and a template that is
 * absent or not recognised, give TAMIS_UNSUPPORTED and an error that lists the names. */
TAMIS_API tamis_status tamis_chat_format(tamis_context *context, const tamis_vocabulary *vocabulary,
                                         const tamis_chat_options *options, const char **name);

/* Tokenizes one or more messages, and then what opens the assistant's answer. If the first is no system
 * message, the template's default one comes before it.
 *
 * What a system or user message holds stays text, whatever token it spells. An assistant's may spell
 * user-defined tokens such as <think>, but for those of the format itself.
 *
 * Llama 2 and Mistral take a system message only at the start, and then user and assistant in turn, with
 * the user first and last. tokens, capacity and count are as for tamis_tokenize. There are at most 2^20
 * messages. Options that tamis_chat_format refuses are refused here too. */
TAMIS_API tamis_status tamis_chat_tokenize(tamis_context *context, const tamis_vocabulary *vocabulary,
                                           const tamis_message *messages, int64_t message_count,
                                           int32_t *tokens, int64_t capacity, int64_t *count,
                                           const tamis_chat_options *options);

#ifdef __cplusplus
}
#endif

#endif
