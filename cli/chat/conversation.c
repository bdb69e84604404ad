#include "chat/conversation.h"

#include <stdlib.h>
#include <string.h>
#include <sys/stat.h>

#include "io/json.h"
#undef FAIL // the library's gives way to the command's

#include "files.h"
#include "report.h"

enum { MAX_FILE_BYTES = 64 << 20 };

#undef FAIL_NO_MEMORY
#define FAIL_NO_MEMORY() FAIL("there is too little memory for the conversation")

// As it was written, so that its numbers keep all their digits.
static bool add_schema(json_object *request, const struct text *schema) {
    char *text = strndup(schema->bytes, schema->length);
    json_object *value = text ? json_object_new_object() : NULL;
    if (value)
        json_object_set_serializer(value, json_object_userdata_to_json_string, text,
                                   json_object_free_userdata);
    else
        free(text);
    return json_add(request, "json_schema", value);
}

bool conversation_open(const struct conversation_settings *settings, struct conversation *conversation) {
    json_object *request = conversation->request = json_object_new_object(), *stops = NULL;
    bool made =
        request && json_add(request, "messages", conversation->messages = json_object_new_array()) &&
        json_add(request, "stop", stops = json_object_new_array()) &&
        (!settings->thinks || json_add(request, "thinking", json_object_new_boolean(*settings->thinks))) &&
        (!settings->effort || json_add_text(request, "reasoning_effort", settings->effort)) &&
        (!settings->schema->bytes || add_schema(request, settings->schema));
    for (int i = 0; made && i < settings->stops->count; i++)
        made = json_append(stops, json_object_new_string(settings->stops->values[i]));
    return made || FAIL_NO_MEMORY();
}

void conversation_close(struct conversation *conversation) {
    json_object_put(conversation->request);
}

bool conversation_add(struct conversation *conversation, const char *role, const char *text, size_t bytes) {
    json_object *message = json_object_new_object();
    if (message && json_add_text(message, "role", role) &&
        json_add(message, "content", json_object_new_string_len(bytes ? text : "", (int)bytes)))
        return json_append(conversation->messages, message) || FAIL_NO_MEMORY();
    json_object_put(message);
    return FAIL_NO_MEMORY();
}

bool conversation_add_reply(struct conversation *conversation, tamis_context *context, tamis_reply *reply) {
    const char *json;
    return succeeded(context, tamis_reply_message(context, reply, &json)) &&
           (json_append(conversation->messages, json_tokener_parse(json)) || FAIL_NO_MEMORY());
}

static size_t length_of(const struct conversation *conversation) {
    return json_object_array_length(conversation->messages);
}

void conversation_drop_last(struct conversation *conversation) {
    (void)json_object_array_del_idx(conversation->messages, length_of(conversation) - 1, 1);
}

static const char *role_of(const json_object *messages, size_t index) {
    return json_text(json_member(json_item(messages, (int64_t)index), "role"));
}

static bool starts_turn(const struct conversation *conversation, size_t index) {
    return strcmp(role_of(conversation->messages, index), "user") == 0;
}

size_t conversation_turns(const struct conversation *conversation) {
    size_t turns = 0;
    for (size_t i = 0; i < length_of(conversation); i++)
        turns += starts_turn(conversation, i);
    return turns;
}

// The index of its first message; past the last turn, the number of messages.
static size_t turn_start(const struct conversation *conversation, size_t turn) {
    size_t index = 0;
    for (size_t seen = 0; index < length_of(conversation); index++)
        if (starts_turn(conversation, index) && seen++ == turn)
            break;
    return index;
}

void conversation_drop_turns(struct conversation *conversation, size_t count) {
    const size_t first = turn_start(conversation, 0), end = turn_start(conversation, count);
    if (end > first)
        (void)json_object_array_del_idx(conversation->messages, first, end - first);
}

// Without the messages from `first` to before `end`. The caller frees the request that it sets.
static const char *write_request(const struct conversation *conversation, json_object *messages, size_t first,
                                 size_t end, json_object **request) {
    json_object *kept = NULL;
    bool made = (*request = json_object_new_object()) != NULL;
    for (struct json_members each = json_members(conversation->request); made && json_next(&each);)
        made = json_add(*request, each.name, json_object_get(each.value));
    made = made && json_add(*request, "messages", kept = json_object_new_array());
    for (size_t i = 0; made && i < json_object_array_length(messages); i++)
        made = (i >= first && i < end) ||
               json_append(kept, json_object_get(json_object_array_get_idx(messages, i)));
    return made ? json_write(*request, JSON_C_TO_STRING_PLAIN) : NULL;
}

bool conversation_prepare(const struct conversation *conversation, size_t skipped, tamis_context *context,
                          const tamis_chat_template *chat_template, tamis_turn **turn) {
    json_object *request;
    const char *json = write_request(conversation, conversation->messages, turn_start(conversation, 0),
                                     turn_start(conversation, skipped), &request);
    *turn = NULL;
    const bool prepared =
        json ? succeeded(context, tamis_turn_create(context, chat_template, json, strlen(json), turn))
             : FAIL_NO_MEMORY();
    json_object_put(request);
    return prepared;
}

static bool are_messages(const json_object *messages) {
    if (!json_object_is_type(messages, json_type_array))
        return false;
    for (size_t i = 0; i < json_object_array_length(messages); i++)
        if (!role_of(messages, i))
            return false;
    return true;
}

// A file holds {"messages": [...]}, or only the list. The caller frees the document, even after a failure.
static bool read_messages(const char *path, json_object **document, json_object **messages) {
    struct text text = {0};
    struct error error;
    *document = NULL;
    bool was_read = read_text(path, MAX_FILE_BYTES, &text) &&
                    (json_parse_value(&error, text.length ? text.bytes : "", (int64_t)text.length,
                                      (struct json_limits){.values = MAX_FILE_BYTES / JSON_BYTES_PER_VALUE},
                                      document) == TAMIS_OK ||
                     FAIL("%s: %s", path, error.text));
    *messages =
        json_object_is_type(*document, json_type_object) ? json_member(*document, "messages") : *document;
    was_read = was_read && (are_messages(*messages) ||
                            FAIL("%s holds no conversation, which is a list of messages with roles", path));
    free(text.bytes);
    return was_read;
}

static bool may_replace(const char *path) {
    struct stat status;
    if (stat(path, &status) != 0 || !S_ISREG(status.st_mode) || status.st_size == 0)
        return true; // output_create refuses all but files
    char cause[LINE_BYTES];
    json_object *document, *messages;
    hold_failures(cause);
    const bool was_saved = read_messages(path, &document, &messages) && document != messages &&
                           json_object_object_length(document) == 1;
    hold_failures(NULL);
    json_object_put(document);
    return was_saved || FAIL("%s exists, and is not a saved conversation; choose another name", path);
}

bool conversation_save(const struct conversation *conversation, const char *path) {
    json_object *document = json_object_new_object();
    const char *json = document && json_add(document, "messages", json_object_get(conversation->messages))
                           ? json_write(document, JSON_C_TO_STRING_PRETTY | JSON_C_TO_STRING_SPACED)
                           : NULL;
    const int64_t bytes = json ? (int64_t)strlen(json) : 0;
    struct output_file file = {0};
    const bool saved = (json || FAIL_NO_MEMORY()) &&
                       (bytes < MAX_FILE_BYTES || FAIL("the conversation is too long to be loaded again")) &&
                       may_replace(path) && output_create(path, &file) &&
                       output_write(&file, 0, json, bytes) && output_write(&file, bytes, "\n", 1) &&
                       output_commit(&file, NULL);
    output_close(&file);
    json_object_put(document);
    return saved;
}

static bool check_renders(const struct conversation *conversation, json_object *messages, const char *path,
                          tamis_context *context, const tamis_chat_template *chat_template) {
    const size_t count = json_object_array_length(messages);
    if (count == 0 || (count == 1 && strcmp(role_of(messages, 0), "system") == 0))
        return true; // many templates need a question
    json_object *request;
    tamis_chat_prompt *prompt = NULL;
    const char *json = write_request(conversation, messages, 0, 0, &request);
    const bool renders =
        json ? tamis_chat_render(context, chat_template, json, strlen(json), &prompt) == TAMIS_OK ||
                   FAIL("%s: %s", path, tamis_context_error(context))
             : FAIL_NO_MEMORY();
    tamis_chat_prompt_destroy(prompt);
    json_object_put(request);
    return renders;
}

bool conversation_load(struct conversation *conversation, const char *path, tamis_context *context,
                       const tamis_chat_template *chat_template) {
    json_object *document, *messages;
    const bool loaded =
        read_messages(path, &document, &messages) &&
        check_renders(conversation, messages, path, context, chat_template) &&
        (json_add(conversation->request, "messages", json_object_get(messages)) || FAIL_NO_MEMORY());
    if (loaded)
        conversation->messages = messages;
    json_object_put(document);
    return loaded;
}
