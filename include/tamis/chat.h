/* Conversations as tokens, written by the Jinja template that a model was trained to chat in.
 *
 * For each turn: render all the messages so far, give the tokens to tamis_sequence_assign, which runs only
 * those that are new, and generate until tamis_token_ends_text.
 *
 * What a request holds stays text: it never becomes a control token, or an added token that the template uses
 * as a marker. Only an assistant's content may spell the tags of reasoning and calls, such as <think>. */
#ifndef TAMIS_CHAT_H
#define TAMIS_CHAT_H

#include <stddef.h>
#include <stdint.h>

#include "vocabulary.h"

#ifdef __cplusplus
extern "C" {
#endif

typedef struct tamis_chat_options {
    uint32_t struct_size;
    uint32_t reserved; /* 0 */
    /* At most one of these takes the place of the file's chat template. */
    const char *format; /* a built-in one, such as "chatml", in any letter case */
    const char *jinja;  /* a template's source: UTF-8 of up to 1 MiB, which a NUL ends */
} tamis_chat_options;

#define TAMIS_CHAT_OPTIONS                                                                                   \
    { sizeof(tamis_chat_options), 0, NULL, NULL }

/* A compiled template. It is read-only, so threads with their own contexts may share it. */
typedef struct tamis_chat_template tamis_chat_template;

/* Compiles the template that the options choose. The vocabulary must outlive it, and the context need not.
 * TAMIS_UNSUPPORTED is for a file with no template, an unknown format, a format whose tokens the vocabulary
 * lacks, and Jinja that cannot be run, for which the error names the construct and the line. */
TAMIS_API tamis_status tamis_chat_template_create(tamis_context *context, const tamis_vocabulary *vocabulary,
                                                  const tamis_chat_options *options,
                                                  tamis_chat_template **chat_template);

/* NULL is ignored. */
TAMIS_API void tamis_chat_template_destroy(tamis_chat_template *chat_template);

/* A rendered request: its text and its tokens. It needs neither the template nor the context. */
typedef struct tamis_chat_prompt tamis_chat_prompt;

/* Renders a chat request, which is a JSON object of up to 256 MiB, as OpenAI's clients send it. Members other
 * than these are ignored:
 *
 *   messages                one or more, each with a role. Content is a string, a list of parts or null, and
 *                           the arguments of tool_calls are an object, or a string that holds one
 *   tools, documents        lists, which go to the template as they are
 *   chat_template_kwargs    more variables for the template, such as enable_thinking
 *   add_generation_prompt   whether to open the assistant's answer; by default true
 *   continue_final_message  if true, the prompt ends with the last message's content, for the model to go on
 *   max_prompt_tokens       a longer prompt gives TAMIS_TOO_SMALL, without being tokenized to its end
 *
 * A malformed request, a part such as an image, and a conversation that the template refuses give
 * TAMIS_INVALID_ARGUMENT. A template that passes its limits of time or memory gives TAMIS_UNSUPPORTED. */
TAMIS_API tamis_status tamis_chat_render(tamis_context *context, const tamis_chat_template *chat_template,
                                         const char *request, size_t request_bytes,
                                         tamis_chat_prompt **prompt);

/* These are valid as long as the prompt. The text also ends in a NUL, which *bytes does not count, and bytes
 * may be NULL. It does not show which markers a message spelled, so never tokenize it in place of the tokens.
 */
TAMIS_API const int32_t *tamis_chat_prompt_tokens(const tamis_chat_prompt *prompt, int64_t *count);
TAMIS_API const char *tamis_chat_prompt_text(const tamis_chat_prompt *prompt, size_t *bytes);

/* NULL is ignored. */
TAMIS_API void tamis_chat_prompt_destroy(tamis_chat_prompt *prompt);

/* The calls below serve conversations of plain text, with no JSON. Each compiles the template anew, and
 * refuses the options that tamis_chat_template_create refuses. */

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

/* The name, valid for ever, of the built-in format whose turns the chosen template writes, or else "jinja".
 */
TAMIS_API tamis_status tamis_chat_format(tamis_context *context, const tamis_vocabulary *vocabulary,
                                         const tamis_chat_options *options, const char **name);

/* Tokenizes 1 to 2^20 messages, and then what opens the assistant's answer. A conversation that the template
 * refuses, as Llama 2's does unless user and assistant take turns, gives TAMIS_INVALID_ARGUMENT. tokens,
 * capacity and count are as for tamis_tokenize. */
TAMIS_API tamis_status tamis_chat_tokenize(tamis_context *context, const tamis_vocabulary *vocabulary,
                                           const tamis_message *messages, int64_t message_count,
                                           int32_t *tokens, int64_t capacity, int64_t *count,
                                           const tamis_chat_options *options);

#ifdef __cplusplus
}
#endif

#endif
