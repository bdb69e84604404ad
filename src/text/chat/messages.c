// Conversations of plain text, which a caller gives as structs.
#include <inttypes.h>

#include "base/context.h"
#include "base/versioned.h"
#include "text/chat/chat.h"

// Each message counts as the JSON around its text would.
enum { MAX_MESSAGES = 1 << 20, MESSAGE_BYTES = 32 };

struct conversation {
    const tamis_message *messages;
    int64_t count;
    struct value request;
};

static tamis_status read_message(struct error *error, const tamis_message *messages, int64_t number,
                                 tamis_message *message) {
    const tamis_message *theirs = (const void *)((const char *)messages + number * messages->struct_size);
    if (theirs->struct_size != messages->struct_size)
        return FAIL(error, TAMIS_INVALID_ARGUMENT,
                    "message %" PRId64 " has another struct_size than the first; use TAMIS_MESSAGE", number);
    TRY(versioned_read(error, "tamis_message", theirs, message, sizeof *message));
    if (message->role < TAMIS_ROLE_SYSTEM || message->role > TAMIS_ROLE_ASSISTANT)
        return FAIL(error, TAMIS_INVALID_ARGUMENT, "message %" PRId64 " has the unknown role %d", number,
                    message->role);
    if (!message->text && message->text_bytes > 0)
        return FAIL(error, TAMIS_INVALID_ARGUMENT, "the text of message %" PRId64 " is NULL", number);
    if (!message->text)
        message->text = "";
    return encoder_check_length(error, message->text_bytes);
}

static void make_request(struct machine *machine, void *user) {
    static const char *const roles[] = {
        [TAMIS_ROLE_SYSTEM] = "system", [TAMIS_ROLE_USER] = "user", [TAMIS_ROLE_ASSISTANT] = "assistant"};
    struct conversation *conversation = user;
    if (!conversation->messages || conversation->count < 1 || conversation->count > MAX_MESSAGES)
        RAISE(machine, "a conversation must have 1 to %d messages", MAX_MESSAGES);
    const struct value role = value_of_text(machine, "role"), content = value_of_text(machine, "content");
    struct list *list = list_new(machine, FLAVOR_LIST);
    for (int64_t i = 0, bytes = 0; i < conversation->count; i++) {
        tamis_message message;
        const tamis_status status = read_message(machine->error, conversation->messages, i, &message);
        if (status != TAMIS_OK)
            machine_pass(machine, status);
        bytes += (int64_t)message.text_bytes + MESSAGE_BYTES;
        machine->limits = chat_limits(bytes);
        struct dict *dict = dict_new(machine);
        dict_set(machine, dict, role, value_of_text(machine, roles[message.role]));
        dict_set(machine, dict, content,
                 STRING(string_borrow(machine, message.text, message.text_bytes, ORIGIN_REQUEST)));
        list_append(machine, list, DICT(dict));
    }
    conversation->request = DICT(dict_new(machine));
    dict_set(machine, conversation->request.dict, value_of_text(machine, "messages"), LIST(list));
}

tamis_status tamis_chat_format(tamis_context *context, const tamis_vocabulary *vocabulary,
                               const tamis_chat_options *options, const char **name) {
    if (name)
        *name = NULL;
    TRY(context_check(context));
    if (!vocabulary || !name)
        return FAIL(&context->error, TAMIS_INVALID_ARGUMENT, "tamis_chat_format: vocabulary or name is NULL");
    tamis_chat_template *chat_template;
    TRY(tamis_chat_template_create(context, vocabulary, options, &chat_template));
    *name = chat_template->format;
    tamis_chat_template_destroy(chat_template);
    return TAMIS_OK;
}

tamis_status tamis_chat_tokenize(tamis_context *context, const tamis_vocabulary *vocabulary,
                                 const tamis_message *messages, int64_t message_count, int32_t *tokens,
                                 int64_t capacity, int64_t *count, const tamis_chat_options *options) {
    struct text_encoder encoder;
    TRY(encoder_open(context, "tamis_chat_tokenize", vocabulary, tokens, capacity, count, &encoder));
    tamis_chat_template *chat_template;
    TRY(tamis_chat_template_create(context, vocabulary, options, &chat_template));
    struct machine machine = {.error = &context->error, .limits = chat_limits(0)};
    struct conversation conversation = {.messages = messages, .count = message_count};
    const struct string *text;
    tamis_status status = machine_run(&machine, make_request, &conversation);
    if (status == TAMIS_OK)
        status = chat_render_request(&machine, chat_template, conversation.request, CHAT_AS_GIVEN, &text);
    if (status == TAMIS_OK)
        status = chat_encode(&encoder, chat_template, text);
    machine_free(&machine);
    tamis_chat_template_destroy(chat_template);
    return encoder_close(&encoder, status, count);
}
