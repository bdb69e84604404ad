// Fits a request, as OpenAI's clients send it, to what a template expects, and renders it.

#include "base/sizes.h"
#include "io/json.h"
#include "text/calls/tools.h"
#include "text/chat/chat.h"
#include "text/chat/members.h"
#include "text/template/print.h"

// A text of 256 MiB.
enum { MAX_REQUEST_VALUES = 1 << 23 };

// As in transformers, it marks the end of the last message, which a template may trim.
#define CONTINUATION_MARK "CONTINUE_FINAL_MESSAGE_TAG "

// What is changed in a request that a template has refused.
enum { RELENT_ON_MESSAGES = 1, RELENT_ON_TOOLS = 2, RELENT_ON_SCHEMAS = 4, RELENT_ON_ALL = 7 };

// One way to hand a request to a template.
struct attempt {
    const tamis_chat_template *chat_template;
    struct chat_dialect dialect;
    struct value request;
    enum chat_purpose purpose;
    bool keeps_parts; // else content that is all text parts becomes one string
    unsigned relents; // RELENT_ bits
    // The results.
    unsigned could_relent;
    bool has_parts;
    const struct string *text;
};

// They leave room for the few templates whose time is quadratic in the messages.
struct machine_limits chat_limits(int64_t bytes) {
    return (struct machine_limits){.steps = 50000000 + 64 * bytes,
                                   .memory = (128 << 20) + 128 * bytes,
                                   .string_bytes = smaller((16 << 20) + 8 * bytes, 1 << 30)};
}

// Notes that this would change the request.
static bool relents(struct attempt *attempt, unsigned how) {
    attempt->could_relent |= how;
    return attempt->relents & how;
}

static struct value typed_member(struct machine *machine, struct value object, const char *name,
                                 enum kind kind) {
    const struct value value = member(machine, object, name);
    if (value.kind != VALUE_ABSENT && value.kind != kind)
        RAISE(machine, "'%s' must be %s", name,
              kind == VALUE_LIST   ? "an array"
              : kind == VALUE_DICT ? "an object"
                                   : "true or false");
    return value;
}

static bool is_one_of(struct value value, const char *const *texts) {
    for (; value.kind == VALUE_STRING && *texts; texts++)
        if (string_is(value.string, *texts))
            return true;
    return false;
}

static struct value with_origin(struct machine *machine, struct value text, enum origin origin) {
    return STRING(string_borrow(machine, text.string->bytes, text.string->length, origin));
}

// A template may build a marker around a role, so the usual roles count as its own text.
static struct value fit_role(struct machine *machine, const struct attempt *attempt, struct value role) {
    static const char *const usual[] = {"system", "developer",   "user", "assistant",
                                        "tool",   "observation", NULL};
    if (string_is(role.string, "developer") && !attempt->dialect.knows_developer)
        return value_of_text(machine, "system");
    return is_one_of(role, usual) ? with_origin(machine, role, ORIGIN_TEMPLATE) : role;
}

// OpenAI's clients send a refusal back as a part of its own kind, which no template knows.
static struct value refusal_as_text(struct machine *machine, struct value part) {
    if (!is_one_of(member(machine, part, "type"), (const char *const[]){"refusal", NULL}))
        return part;
    const struct value text = DICT(dict_new(machine));
    put(machine, text, "type", value_of_text(machine, "text"));
    put(machine, text, "text", member(machine, part, "refusal"));
    return text;
}

// Other lists than those of text parts are some templates' own forms, and stay as they are.
static struct value fit_parts(struct machine *machine, struct attempt *attempt, struct value content,
                              enum origin origin) {
    static const char *const media[] = {"image",     "image_url",   "input_image", "audio",
                                        "audio_url", "input_audio", "video",       "video_url",
                                        "file",      "input_file",  NULL};
    static const char *const textual[] = {"text", NULL};
    struct value parts = content;
    parts.list = list_new(machine, FLAVOR_LIST);
    struct strbuf joined = {0};
    bool all_text = true;
    for (int64_t i = 0; i < content.list->count; i++) {
        struct value part = refusal_as_text(machine, content.list->items[i]);
        const struct value type = member(machine, part, "type"), text = member(machine, part, "text");
        if (is_one_of(type, media))
            RAISE(machine, "content of type '%.*s' is not supported; send text", STRING_PRINT(type.string));
        if (is_one_of(type, textual)) {
            if (text.kind != VALUE_STRING)
                RAISE(machine, "a part of type 'text' needs a string as its 'text'");
            part = copy_of(machine, part, true);
            put(machine, part, "text", with_origin(machine, text, origin));
            strbuf_add_text(machine, &joined, i > 0 ? "\n" : "", ORIGIN_TEMPLATE);
            strbuf_add(machine, &joined, text.string->bytes, text.string->length, origin);
        }
        all_text &= is_one_of(type, textual);
        list_append(machine, parts.list, part);
    }
    attempt->has_parts |= all_text;
    return all_text && !attempt->keeps_parts ? STRING(strbuf_string(machine, &joined)) : parts;
}

// A string that holds no object stays a string.
static struct value fit_arguments(struct machine *machine, const struct attempt *attempt,
                                  struct value arguments) {
    if (arguments.kind == VALUE_STRING &&
        string_strip(machine, arguments.string, NULL, true, true)->length == 0)
        arguments = DICT(dict_new(machine));
    if (attempt->dialect.string_arguments && arguments.kind != VALUE_STRING)
        return STRING(value_to_json(machine, arguments, (struct json_style){0}));
    if (attempt->dialect.string_arguments || arguments.kind != VALUE_STRING)
        return arguments;
    const struct value parsed = value_parse_json(machine, arguments.string);
    return parsed.kind == VALUE_DICT ? parsed : arguments;
}

static struct value fit_calls(struct machine *machine, struct attempt *attempt, struct value calls) {
    struct value fitted = calls;
    fitted.list = list_new(machine, FLAVOR_LIST);
    for (int64_t i = 0; i < calls.list->count; i++) {
        if (calls.list->items[i].kind != VALUE_DICT)
            RAISE(machine, "each of 'tool_calls' must be an object");
        const struct value call = copy_of(machine, calls.list->items[i], true);
        struct value function = call;
        if (typed_member(machine, call, "function", VALUE_DICT).kind == VALUE_DICT) {
            function = copy_of(machine, member(machine, call, "function"), true);
            put(machine, call, "function", function);
        }
        const struct value arguments = member(machine, function, "arguments");
        if (is_given(arguments) || relents(attempt, RELENT_ON_MESSAGES))
            put(machine, function, "arguments",
                fit_arguments(machine, attempt,
                              is_given(arguments) ? arguments : value_of_text(machine, "")));
        list_append(machine, fitted.list, call);
    }
    return fitted;
}

// Templates read reasoning under two names, and clients send it under three.
static void fit_reasoning(struct machine *machine, struct attempt *attempt, struct value message) {
    struct value reasoning = member(machine, message, "reasoning_content");
    const struct value thinking = member(machine, message, "thinking");
    reasoning = is_given(reasoning)  ? reasoning
                : is_given(thinking) ? thinking
                                     : member(machine, message, "reasoning");
    if (!is_given(reasoning))
        return;
    put(machine, message, "reasoning_content", reasoning);
    // gpt-oss refuses a call that comes with both.
    if (!is_given(thinking) &&
        !(value_is_true(member(machine, message, "content")) && relents(attempt, RELENT_ON_MESSAGES)))
        put(machine, message, "thinking", reasoning);
}

// As in transformers, a member that is null is left out. So is an empty list of calls, which clients send for
// none, and which many templates take for a call.
static struct value fit_message(struct machine *machine, struct attempt *attempt, struct value original) {
    const struct value role = member(machine, original, "role"),
                       content = member(machine, original, "content");
    if (role.kind != VALUE_STRING)
        RAISE(machine, "each of 'messages' must be an object with a string as its 'role'");
    const struct value calls = typed_member(machine, original, "tool_calls", VALUE_LIST);
    if (is_given(calls) && !value_is_true(calls))
        put(machine, original = copy_of(machine, original, false), "tool_calls", NONE);
    const struct value message = copy_of(machine, original, false);
    put(machine, message, "role", fit_role(machine, attempt, role));
    const enum origin origin = string_is(role.string, "assistant") ? ORIGIN_ANSWER : ORIGIN_REQUEST;
    const enum empty_content empty = value_is_true(calls) ? attempt->dialect.empty_content : CONTENT_ABSENT;
    if (content.kind == VALUE_STRING)
        put(machine, message, "content", with_origin(machine, content, origin));
    else if (content.kind == VALUE_LIST)
        put(machine, message, "content", fit_parts(machine, attempt, content, origin));
    else if (content.kind == VALUE_ABSENT &&
             (empty != CONTENT_ABSENT || relents(attempt, RELENT_ON_MESSAGES)))
        put(machine, message, "content", empty == CONTENT_NONE ? NONE : value_of_text(machine, ""));
    if (value_is_true(calls))
        put(machine, message, "tool_calls", fit_calls(machine, attempt, calls));
    fit_reasoning(machine, attempt, message);
    return message;
}

static struct value fit_messages(struct machine *machine, struct attempt *attempt) {
    struct value messages = typed_member(machine, attempt->request, "messages", VALUE_LIST);
    if (!value_is_true(messages))
        RAISE(machine, "a chat request needs 'messages', with one or more");
    const struct list originals = *messages.list;
    messages.list = list_new(machine, FLAVOR_LIST);
    for (int64_t i = 0; i < originals.count; i++)
        list_append(machine, messages.list, fit_message(machine, attempt, originals.items[i]));
    if (attempt->purpose == CHAT_FOR_REPLY)
        messages.list = chat_complete_history(machine, &attempt->dialect, messages.list);
    return messages;
}

static void put_default(struct machine *machine, struct value object, const char *name, struct value value) {
    if (!is_given(member(machine, object, name)))
        put(machine, object, name, value);
}

// Adds the keywords that templates take for granted, with values that change nothing. JSON's depth bounds the
// recursion.
static struct value complete_schema(struct machine *machine, struct value schema) {
    static const char *const object[] = {"object", NULL};
    if (schema.kind == VALUE_BOOLEAN && schema.integer)
        schema = DICT(dict_new(machine));
    if (schema.kind != VALUE_DICT)
        return schema;
    schema = copy_of(machine, schema, true);
    put_default(machine, schema, "description", value_of_text(machine, ""));
    if (is_one_of(member(machine, schema, "type"), object))
        put_default(machine, schema, "additionalProperties", DICT(dict_new(machine)));
    if (is_given(member(machine, schema, "items")))
        put(machine, schema, "items", complete_schema(machine, member(machine, schema, "items")));
    struct value properties = member(machine, schema, "properties");
    if (properties.kind == VALUE_DICT) {
        put(machine, schema, "properties", properties = copy_of(machine, properties, true));
        for (int64_t i = 0; i < properties.dict->count; i++)
            properties.dict->values[i] = complete_schema(machine, properties.dict->values[i]);
    }
    return schema;
}

// ABSENT unless the schema's "$ref" is a path of names within it.
static struct value target_of(struct machine *machine, struct value schema) {
    const struct value reference = member(machine, schema, "$ref");
    if (reference.kind != VALUE_STRING || reference.string->length < 2 ||
        memcmp(reference.string->bytes, "#/", 2) != 0)
        return ABSENT;
    const struct string *path = reference.string;
    for (size_t start = 2, end; start < path->length; start = end + 1) {
        const char *slash = memchr(path->bytes + start, '/', path->length - start);
        end = slash ? (size_t)(slash - path->bytes) : path->length;
        if (schema.kind != VALUE_DICT)
            return ABSENT;
        schema = dict_get(machine, schema.dict, STRING(string_slice(machine, path, start, end)));
    }
    return schema;
}

// With "properties" at its top, where Pydantic and Zod may have only a "$ref".
static struct value complete_parameters(struct machine *machine, struct value given) {
    const struct value parameters =
        given.kind == VALUE_DICT ? copy_of(machine, given, false) : DICT(dict_new(machine));
    const struct value target = target_of(machine, given);
    for (int64_t i = 0; target.kind == VALUE_DICT && i < target.dict->count; i++)
        dict_set(machine, parameters.dict, target.dict->keys[i], target.dict->values[i]);
    put_default(machine, parameters, "type", value_of_text(machine, "object"));
    put_default(machine, parameters, "properties", DICT(dict_new(machine)));
    return parameters;
}

// In OpenAI's full form.
static struct value complete_tool(struct machine *machine, const struct attempt *attempt,
                                  struct value given) {
    static const char *const schema_names[] = {TOOL_SCHEMA_NAMES};
    const struct value wrapped = member(machine, given, "function"), tool = DICT(dict_new(machine));
    const struct value function = copy_of(machine, wrapped.kind == VALUE_DICT ? wrapped : given, false);
    struct value parameters = ABSENT;
    for (size_t i = 0; i < COUNT_OF(schema_names) && !is_given(parameters); i++)
        parameters = member(machine, function, schema_names[i]);
    parameters = complete_parameters(machine, parameters);
    put_default(machine, function, "description", value_of_text(machine, ""));
    put(machine, function, "parameters",
        attempt->relents & RELENT_ON_SCHEMAS ? complete_schema(machine, parameters) : parameters);
    put(machine, tool, "type", value_of_text(machine, "function"));
    put(machine, tool, "function", function);
    return tool;
}

// A template that is made for tools may need a list of them, even an empty one, and members that are
// optional.
static struct value fit_tools(struct machine *machine, struct attempt *attempt, struct value tools) {
    if (!is_given(tools))
        return relents(attempt, RELENT_ON_TOOLS) ? LIST(list_new(machine, FLAVOR_LIST)) : NONE;
    if (tools.kind != VALUE_LIST || !relents(attempt, RELENT_ON_TOOLS | RELENT_ON_SCHEMAS))
        return tools;
    const struct list given = *tools.list;
    tools.list = list_new(machine, FLAVOR_LIST);
    for (int64_t i = 0; i < given.count; i++)
        list_append(machine, tools.list,
                    given.items[i].kind == VALUE_DICT ? complete_tool(machine, attempt, given.items[i])
                                                      : given.items[i]);
    return tools;
}

static struct value spelling_of(struct machine *machine, const tamis_vocabulary *vocabulary, int32_t token) {
    const struct gguf_string text =
        token == NO_TOKEN ? (struct gguf_string){"", 0} : vocabulary->spellings[token];
    return STRING(string_borrow(machine, text.data, text.length, ORIGIN_TEMPLATE));
}

static struct value make_variables(struct machine *machine, struct attempt *attempt) {
    const tamis_chat_template *chat_template = attempt->chat_template;
    const tamis_vocabulary *vocabulary = chat_template->vocabulary;
    const struct value variables = DICT(dict_new(machine));
    put(machine, variables, "bos_token",
        spelling_of(machine, vocabulary, chat_template->omits_bos ? NO_TOKEN : vocabulary->bos));
    put(machine, variables, "eos_token", spelling_of(machine, vocabulary, vocabulary->eos));
    static const char *const others[] = {"unk_token", "pad_token", "sep_token"};
    const int32_t tokens[] = {vocabulary->unk, vocabulary->pad, vocabulary->sep};
    for (size_t i = 0; i < COUNT_OF(others); i++)
        if (tokens[i] != NO_TOKEN)
            put(machine, variables, others[i], spelling_of(machine, vocabulary, tokens[i]));
    put(machine, variables, "add_generation_prompt", BOOLEAN(true));
    put(machine, variables, "tools", NONE);
    put(machine, variables, "documents", NONE);

    const struct value more = typed_member(machine, attempt->request, "chat_template_kwargs", VALUE_DICT);
    if (is_given(member(machine, more, "messages")))
        RAISE(machine, "'messages' cannot be among 'chat_template_kwargs'");
    for (int64_t i = 0; is_given(more) && i < more.dict->count; i++)
        dict_set(machine, variables.dict, more.dict->keys[i], more.dict->values[i]);
    static const char *const passed[] = {"add_generation_prompt", "tools", "documents"};
    for (size_t i = 0; i < COUNT_OF(passed); i++) {
        const struct value value =
            typed_member(machine, attempt->request, passed[i], i ? VALUE_LIST : VALUE_BOOLEAN);
        if (is_given(value))
            put(machine, variables, passed[i], value);
    }
    put(machine, variables, "tools", fit_tools(machine, attempt, member(machine, variables, "tools")));
    put(machine, variables, "messages", fit_messages(machine, attempt));
    return variables;
}

static const struct string *render_continuation(struct machine *machine, const struct attempt *attempt,
                                                struct value variables) {
    if (value_is_true(member(machine, attempt->request, "add_generation_prompt")))
        RAISE(machine, "'continue_final_message' and 'add_generation_prompt' cannot both be true");
    put(machine, variables, "add_generation_prompt", BOOLEAN(false));
    const struct list *messages = member(machine, variables, "messages").list;
    const struct value last = messages->items[messages->count - 1],
                       content = member(machine, last, "content");
    if (content.kind != VALUE_STRING)
        RAISE(machine, "'continue_final_message' needs text in the last message");
    const struct string *mark = value_of_text(machine, CONTINUATION_MARK).string;
    put(machine, last, "content", STRING(string_concatenate(machine, content.string, mark)));
    const struct string *text = template_render(machine, attempt->dialect.template, variables.dict);
    const int64_t end =
        string_find(machine, text, string_strip(machine, mark, NULL, false, true), 0, text->length, true);
    if (end < 0)
        RAISE(machine, "the chat template leaves out the last message, so it cannot be continued");
    const bool trimmed = string_find(machine, text, mark, (size_t)end, text->length, false) != end;
    return string_strip(machine, string_slice(machine, text, 0, (size_t)end), NULL, false, trimmed);
}

static void run_attempt(struct machine *machine, void *user) {
    struct attempt *attempt = user;
    const struct value variables = make_variables(machine, attempt);
    attempt->text =
        value_is_true(typed_member(machine, attempt->request, "continue_final_message", VALUE_BOOLEAN))
            ? render_continuation(machine, attempt, variables)
            : template_render(machine, attempt->dialect.template, variables.dict);
}

tamis_status chat_render_once(struct machine *machine, const tamis_chat_template *chat_template,
                              const struct chat_dialect *dialect, struct value request,
                              const struct string **text) {
    struct attempt attempt = {.chat_template = chat_template, .dialect = *dialect, .request = request};
    const tamis_status status = machine_run(machine, run_attempt, &attempt);
    *text = attempt.text;
    return status;
}

// If every attempt fails, the first one's error stands.
static tamis_status render_or_relent(struct machine *machine, struct attempt *attempt) {
    const tamis_status status = machine_run(machine, run_attempt, attempt);
    if (status != TAMIS_INVALID_ARGUMENT)
        return status;
    const struct error first = *machine->error;
    for (attempt->relents = 1; attempt->relents <= RELENT_ON_ALL; attempt->relents++) {
        if (attempt->relents & ~attempt->could_relent)
            continue;
        const tamis_status again = machine_run(machine, run_attempt, attempt);
        if (again == TAMIS_OK || again == TAMIS_OUT_OF_MEMORY)
            return again;
    }
    *machine->error = first;
    return status;
}

// The bytes of the request that a text shows, but for white space.
static size_t shown_bytes(const struct string *text) {
    size_t shown = 0;
    for (size_t at = 0; at < text->length; at++)
        shown += string_origin(text, at) != ORIGIN_TEMPLATE && (uint8_t)text->bytes[at] > ' ';
    return shown;
}

static void choose_dialect(struct machine *machine, void *user) {
    struct attempt *attempt = user;
    const tamis_chat_template *chat_template = attempt->chat_template;
    const bool has_tools = is_given(member(machine, attempt->request, "tools"));
    if (has_tools && chat_template->tools_error.text[0])
        REFUSE(machine, "%s", chat_template->tools_error.text);
    attempt->dialect =
        has_tools && chat_template->with_tools.template ? chat_template->with_tools : chat_template->plain;
}

// Given a list of parts, a template that expects a string fails, drops it or prints its brackets. So the
// parts are kept only if the text then shows as much of the request as it does with strings.
tamis_status chat_render_request(struct machine *machine, const tamis_chat_template *chat_template,
                                 struct value request, enum chat_purpose purpose,
                                 const struct string **text) {
    struct attempt joined = {.chat_template = chat_template, .request = request, .purpose = purpose};
    TRY(machine_run(machine, choose_dialect, &joined));
    struct attempt kept = joined;
    kept.keeps_parts = true;
    const tamis_status status = render_or_relent(machine, &joined);
    *text = joined.text;
    if (!joined.has_parts || (status != TAMIS_OK && status != TAMIS_INVALID_ARGUMENT))
        return status;
    const struct error first = *machine->error;
    const tamis_status second = render_or_relent(machine, &kept);
    if (second == TAMIS_OUT_OF_MEMORY)
        return second;
    if (second == TAMIS_OK && (status != TAMIS_OK || shown_bytes(kept.text) == shown_bytes(joined.text))) {
        *text = kept.text;
        return TAMIS_OK;
    }
    *machine->error = first;
    return status;
}

tamis_status chat_parse_request(struct error *error, const char *json, size_t bytes, json_object **request) {
    const int64_t length = bytes < INT32_MAX ? (int64_t)bytes : INT32_MAX; // which is past the limit too
    TRY(json_parse_value(error, json ? json : "", length, (struct json_limits){.values = MAX_REQUEST_VALUES},
                         request));
    return json_object_is_type(*request, json_type_object)
               ? TAMIS_OK
               : FAIL(error, TAMIS_INVALID_ARGUMENT, "a chat request must be a JSON object, with 'messages'");
}

static void take_request(struct machine *machine, void *user) {
    *(struct value *)user = value_from_json(machine, machine->json, ORIGIN_REQUEST);
}

tamis_status chat_take_request(struct machine *machine, json_object *json, struct value *request) {
    machine->json = json_object_get(json);
    const tamis_status status = machine_run(machine, take_request, request);
    json_object_put(machine->json);
    machine->json = NULL;
    return status;
}

tamis_status chat_read_request(struct machine *machine, const char *json, size_t bytes,
                               struct value *request) {
    json_object *parsed;
    tamis_status status = chat_parse_request(machine->error, json, bytes, &parsed);
    if (status == TAMIS_OK)
        status = chat_take_request(machine, parsed, request);
    json_object_put(parsed);
    return status;
}
