// POST /v1/responses, with no state: each request carries its whole conversation.
#include <string.h>

#include "json_output.h"
#include "server/protocols.h"
#include "server/request.h"

#define STATELESS "the server stores nothing; send the whole conversation as input"
#define NAMESPACE_END "__" // the model sees a function in a namespace under both names, with this between
#define TEXT_TYPES "input_text, output_text, text, refusal"

static const struct unsupported unsupported[] = {
    {"previous_response_id", STATELESS, 0},
    {"conversation", STATELESS, 0},
    {"prompt", STATELESS, 0},
    {"background", "the server stores nothing; use a stream", 0},
    {"context_management", "a prompt is never cut", 0},
    {"moderation", "the server has no moderation model", 0},
    {NULL, NULL, 0},
};

static bool is_message(const json_object *item, const char *roles) {
    return (has_type(item, "message") || !json_member(item, "type")) &&
           is_one_of(json_member(item, "role"), roles);
}

static bool is_assistants(const json_object *item) {
    return is_message(item, "assistant") || has_type(item, "reasoning, function_call");
}

// The caller frees it.
static struct output full_name(struct refusal *refusal, const char *namespace, const json_object *function) {
    const char *own = json_text(required_field(refusal, function, "name", json_type_string));
    struct output name = {0};
    output_print(&name, "%s%s%s", namespace ? namespace : "", namespace ? NAMESPACE_END : "", own ? own : "");
    return name;
}

static void put_call(struct refusal *refusal, const json_object *item, struct output *calls) {
    struct output name = full_name(refusal, text_field(refusal, item, "namespace"), item);
    put(calls, "%,{'id':%j,'type':'function','function':{'name':%o,'arguments':%j}}",
        required_field(refusal, item, "call_id", json_type_string), &name,
        required_field(refusal, item, "arguments", json_type_string));
    output_free(&name);
}

// A run of reasoning, text and calls is one message of a chat. Returns the index after it.
static int64_t put_assistant(struct refusal *refusal, const json_object *input, int64_t index,
                             struct output *chat) {
    struct output reasoning = {0}, text = {0}, calls = {0};
    for (const json_object *item; is_assistants(item = json_item(input, index)); index++) {
        const json_object *content = json_member(item, "content");
        if (has_type(item, "function_call"))
            put_call(refusal, item, &calls);
        else if (has_type(item, "reasoning"))
            join_texts(refusal, "input", json_length(content) > 0 ? content : json_member(item, "summary"),
                       "reasoning_text, summary_text", &reasoning);
        else
            join_texts(refusal, "input", content, TEXT_TYPES, &text);
    }
    put_assistant_message(chat, &reasoning, &text, &calls);
    return index;
}

// The instructions and the messages like them at the start become one, since many templates take no more.
static int64_t put_system(struct exchange *exchange, const json_object *input, struct output *chat) {
    struct refusal *refusal = &exchange->refusal;
    struct output text = {0};
    join_texts(refusal, "instructions", field(refusal, exchange->body, "instructions", json_type_string),
               NULL, &text);
    int64_t index = 0;
    for (; is_message(json_item(input, index), "system, developer"); index++)
        join_texts(refusal, "input", json_member(json_item(input, index), "content"), TEXT_TYPES, &text);
    if (text.length > 0 || text.failed)
        put(chat, "{'role':'system','content':%o}", &text);
    output_free(&text);
    return index;
}

// Messages in a row are one turn of the user's. Many templates refuse a second, and refuse or leave out a
// later system message. Returns the index after them.
static int64_t put_user(struct refusal *refusal, const json_object *input, int64_t index,
                        struct output *chat) {
    struct output text = {0};
    for (; is_message(json_item(input, index), "user, system, developer"); index++)
        join_texts(refusal, "input", json_member(json_item(input, index), "content"), TEXT_TYPES, &text);
    put(chat, "%,{'role':'user','content':%o}", &text);
    output_free(&text);
    return index;
}

static void put_item(struct refusal *refusal, const json_object *item, struct output *chat) {
    struct output text = {0};
    if (has_type(item, "function_call_output")) {
        join_texts(refusal, "input", json_member(item, "output"), TEXT_TYPES, &text);
        put(chat, "%,{'role':'tool','tool_call_id':%j,'content':%o}",
            required_field(refusal, item, "call_id", json_type_string), &text);
    } else if (has_type(item, "message") || json_member(item, "role")) {
        refuse_field(refusal, "input",
                     "'input': a message's role must be user, assistant, system or developer");
    } else {
        refuse_type(refusal, "input", "an item", item);
    }
    output_free(&text);
}

static void put_messages(struct exchange *exchange, struct output *chat) {
    json_object *input = json_member(exchange->body, "input");
    if (!json_text(input) && json_length(input) == 0)
        refuse_field(&exchange->refusal, "input",
                     "'input' must be a string, or an array of one or more items");
    put(chat, ",'messages':[");
    for (int64_t i = put_system(exchange, input, chat); i < json_length(input);)
        if (is_assistants(json_item(input, i)))
            i = put_assistant(&exchange->refusal, input, i, chat);
        else if (is_message(json_item(input, i), "user, system, developer"))
            i = put_user(&exchange->refusal, input, i, chat);
        else
            put_item(&exchange->refusal, json_item(input, i++), chat);
    if (json_text(input))
        put(chat, "%,{'role':'user','content':%j}", input);
    put(chat, "]");
}

static void put_function(struct exchange *exchange, const char *namespace, const json_object *tool,
                         struct output *chat) {
    if (!has_type(tool, "function"))
        refuse_type(&exchange->refusal, "tools", "a tool", tool);
    struct output name = full_name(&exchange->refusal, namespace, tool);
    put(chat, "%,{'type':'function','function':{'name':%o", &name);
    put_members(chat, tool, (const char *const[]){"description", "parameters", "strict", NULL});
    put(chat, "}}");
    if (namespace && !name.failed) {
        if (!exchange->namespaced)
            exchange->namespaced = json_object_new_object();
        if (!exchange->namespaced || !json_add_text(exchange->namespaced, name.bytes, namespace))
            refuse_for_memory(&exchange->refusal);
    }
    output_free(&name);
}

static void put_namespace(struct exchange *exchange, const json_object *tool, struct output *chat) {
    enum { MAX_NAME_BYTES = 256 }; // it is repeated for each function
    struct refusal *refusal = &exchange->refusal;
    const char *name = json_text(required_field(refusal, tool, "name", json_type_string));
    const json_object *functions = required_field(refusal, tool, "tools", json_type_array);
    if (name && strlen(name) > MAX_NAME_BYTES)
        refuse_field(refusal, "tools", "'tools': a namespace's name may have up to %d bytes", MAX_NAME_BYTES);
    for (int64_t i = 0; i < json_length(functions) && !refusal->status; i++)
        put_function(exchange, name, json_item(functions, i), chat);
}

// Codex offers a web search in every request. Beside the client's own tools it is left out, as the response's
// list of tools shows. Without them it is what the request is for, and is refused.
static bool has_own_tools(const json_object *tools) {
    for (int64_t i = 0; i < json_length(tools); i++)
        if (has_type(json_item(tools, i), "function, namespace"))
            return true;
    return false;
}

static void put_tools(struct exchange *exchange, struct output *chat) {
    struct refusal *refusal = &exchange->refusal;
    const json_object *tools = field(refusal, exchange->body, "tools", json_type_array);
    json_object *choice = json_member(exchange->body, "tool_choice");
    const json_object *allowed =
        has_type(choice, "allowed_tools") ? read_allowed_tools(refusal, choice) : NULL;
    if (json_member(choice, "type") && !has_type(choice, "function, allowed_tools"))
        refuse_type(refusal, "tool_choice", "a choice", choice);
    put(chat, ",'tool_choice':%j,'tools':[", allowed ? json_member(choice, "mode") : choice);
    const bool omits_search = has_own_tools(tools);
    for (int64_t i = 0; i < json_length(tools); i++) {
        const json_object *tool = json_item(tools, i);
        if (allowed && !is_allowed_tool(allowed, json_member(tool, "name")))
            continue;
        if (has_type(tool, "namespace"))
            put_namespace(exchange, tool, chat);
        else if (!omits_search || !has_type(tool, "web_search"))
            put_function(exchange, NULL, tool, chat);
    }
    put(chat, "]");
    put_members(chat, exchange->body, (const char *const[]){"parallel_tool_calls", NULL});
}

// A response repeats its request's settings.
static void keep_settings(struct exchange *exchange) {
    const json_object *body = exchange->body;
    json_object *tools = json_member(body, "tools"), *choice = json_member(body, "tool_choice");
    put(&exchange->echo, "'store':false,'parallel_tool_calls':%b",
        !json_is_false(json_member(body, "parallel_tool_calls")));
    put(&exchange->echo, ",'tools':[");
    for (int64_t i = 0; i < json_length(tools); i++)
        if (!has_type(json_item(tools, i), "web_search"))
            put(&exchange->echo, "%,%j", json_item(tools, i));
    put(&exchange->echo, "]");
    put(&exchange->echo, choice ? ",'tool_choice':%j" : ",'tool_choice':'auto'", choice);
    put_members(&exchange->echo, body,
                (const char *const[]){"instructions", "max_output_tokens", "metadata", "reasoning", "text",
                                      "temperature", "top_p", NULL});
}

static void read_conversation(struct exchange *exchange) {
    struct refusal *refusal = &exchange->refusal;
    const json_object *body = exchange->body;
    refuse_unsupported(refusal, body, unsupported);
    const json_object *reasoning = field(refusal, body, "reasoning", json_type_object);
    struct chat_request chat = {.reasoning_effort = text_field(refusal, reasoning, "effort")};
    put_messages(exchange, &chat.members);
    put_tools(exchange, &chat.members);
    put(&chat.members, ",'response_format':%j",
        field(refusal, field(refusal, body, "text", json_type_object), "format", json_type_object));
    read_turn(exchange, &chat);
}

static void read_request(struct exchange *exchange) {
    struct refusal *refusal = &exchange->refusal;
    const json_object *body = exchange->body;
    read_settings(exchange, (const char *const[]){"max_output_tokens", NULL});
    const json_object *included = field(refusal, body, "include", json_type_array);
    const int64_t top_count = integer_field(refusal, body, "top_logprobs", 0, MAX_TOP_LOGPROBS, 0);
    for (int64_t i = 0; i < json_length(included); i++)
        if (is_one_of(json_item(included, i), "message.output_text.logprobs"))
            ask_for_logprobs(exchange, top_count);
    read_conversation(exchange);
    keep_settings(exchange);
}

static void count_tokens(struct exchange *exchange) {
    read_conversation(exchange);
    put(&exchange->output, "{'object':'response.input_tokens','input_tokens':%l}",
        exchange->prompts[0].count);
    exchange->is_answered = true;
}

// Each part of the answer is an item of the output.
static struct short_text item_id(const struct exchange *exchange, int index) {
    static const char *const prefixes[] = {
        [TAMIS_DELTA_TEXT] = "msg", [TAMIS_DELTA_REASONING] = "rs", [TAMIS_DELTA_CALL] = "fc"};
    return format_text("%s%s%d", prefixes[part_at(exchange->choices, index)->kind], strchr(exchange->id, '_'),
                       index);
}

static void put_content(struct exchange *exchange, const struct part *part) {
    if (part->kind == TAMIS_DELTA_REASONING) {
        put(&exchange->output, "{'type':'reasoning_text','text':%o}", &part->text);
        return;
    }
    put(&exchange->output, "{'type':'output_text','text':%o,'annotations':[],'logprobs':", &part->text);
    put_token_logprobs(exchange, exchange->choices, part->first_score, part->end_score);
    put(&exchange->output, "}");
}

static void put_call_name(struct exchange *exchange, const struct part *part) {
    const char *name = part->name.bytes ? part->name.bytes : "";
    const char *namespace = json_text(json_member(exchange->namespaced, name));
    if (namespace)
        put(&exchange->output, "'namespace':%s,", namespace);
    put(&exchange->output, "'name':%s", namespace ? name + strlen(namespace) + strlen(NAMESPACE_END) : name);
}

static void put_output_item(struct exchange *exchange, int index, bool is_done) {
    struct output *output = &exchange->output;
    const struct choice *choice = exchange->choices;
    const struct part *part = part_at(choice, index);
    const bool is_cut = part == last_part(choice) && part->kind != TAMIS_DELTA_CALL && is_cut_short(choice);
    put(output, "{'id':%s,'status':%s,", item_id(exchange, index).text,
        !is_done ? "in_progress"
        : is_cut ? "incomplete"
                 : "completed");
    if (part->kind == TAMIS_DELTA_CALL) {
        put_call_name(exchange, part);
        put(output, ",'type':'function_call','call_id':%o,'arguments':%o}", &part->id, &part->text);
        return;
    }
    put(output, part->kind == TAMIS_DELTA_TEXT ? "'type':'message','role':'assistant','content':["
                                               : "'type':'reasoning','summary':[],'content':[");
    if (is_done)
        put_content(exchange, part);
    put(output, "]}");
}

static const char *status_of(const struct exchange *exchange) {
    const struct choice *choice = exchange->choices;
    return exchange->refusal.status ? "failed"
           : !choice->finish        ? "in_progress"
           : is_cut_short(choice)   ? "incomplete"
                                    : "completed";
}

static void put_response(struct exchange *exchange) {
    struct output *output = &exchange->output;
    const struct choice *choice = exchange->choices;
    put(output, "{'id':%s,'object':'response','created_at':%l,'model':%s,'status':%s,%r,'output':[",
        exchange->id, exchange->created, exchange->service->name, status_of(exchange), &exchange->echo);
    for (int i = 0; i < part_count(choice); i++) {
        put(output, "%,");
        put_output_item(exchange, i, true);
    }
    put(output,
        exchange->refusal.status ? "],'error':{'code':'server_error','message':%s}" : "],'error':null",
        public_message(&exchange->refusal));
    put(output, is_cut_short(choice) ? ",'incomplete_details':{'reason':'max_output_tokens'}"
                                     : ",'incomplete_details':null");
    const struct usage usage = exchange_usage(exchange);
    put(output,
        choice->finish ? ",'usage':{'input_tokens':%l,'output_tokens':%l,'total_tokens':%l,"
                         "'input_tokens_details':{'cached_tokens':%l,'cache_write_tokens':0},"
                         "'output_tokens_details':{'reasoning_tokens':%l}}}"
                       : ",'usage':null}",
        usage.prompt, usage.generated, usage.prompt + usage.generated, usage.cached, usage.reasoning);
}

// It leaves the event's object open.
static void open_event(struct exchange *exchange, const char *name, const char *stage) {
    const struct short_text type = format_text("response.%s%s", name, stage);
    output_print(&exchange->output, "event: %s\n", type.text);
    put(&exchange->output, "data: {'type':%s,'sequence_number':%d,", type.text, exchange->sequence++);
}

static void put_response_event(struct exchange *exchange, const char *name) {
    open_event(exchange, name, "");
    put(&exchange->output, "'response':");
    put_response(exchange);
    put(&exchange->output, "}\n\n");
}

static void put_item_event(struct exchange *exchange, bool is_done) {
    const int index = part_count(exchange->choices) - 1;
    open_event(exchange, "output_item", is_done ? ".done" : ".added");
    put(&exchange->output, "'output_index':%d,'item':", index);
    put_output_item(exchange, index, is_done);
    put(&exchange->output, "}\n\n");
}

// An event about the content of the last item. With no name, it is about its text.
static void open_content_event(struct exchange *exchange, const char *name, const char *stage) {
    static const char *const names[] = {[TAMIS_DELTA_TEXT] = "output_text",
                                        [TAMIS_DELTA_REASONING] = "reasoning_text",
                                        [TAMIS_DELTA_CALL] = "function_call_arguments"};
    const int index = part_count(exchange->choices) - 1;
    const tamis_delta_kind kind = last_part(exchange->choices)->kind;
    open_event(exchange, name ? name : names[kind], stage);
    put(&exchange->output, "'item_id':%s,'output_index':%d,", item_id(exchange, index).text, index);
    put(&exchange->output, kind == TAMIS_DELTA_CALL ? "" : "'content_index':0,");
}

static void put_content_event(struct exchange *exchange, const struct part *part, const char *stage) {
    if (part->kind == TAMIS_DELTA_CALL)
        return;
    open_content_event(exchange, "content_part", stage);
    put(&exchange->output, "'part':");
    put_content(exchange, part);
    put(&exchange->output, "}\n\n");
}

static void open_stream(struct exchange *exchange) {
    put_response_event(exchange, "created");
    put_response_event(exchange, "in_progress");
}

static void open_part(struct exchange *exchange, struct choice *choice) {
    put_item_event(exchange, false);
    put_content_event(exchange, last_part(choice), ".added");
}

static void grow_part(struct exchange *exchange, struct choice *choice, const tamis_delta *delta) {
    open_content_event(exchange, NULL, ".delta");
    put(&exchange->output, "'delta':%S", delta->text, delta->text_bytes);
    if (delta->kind == TAMIS_DELTA_TEXT) {
        put(&exchange->output, ",'logprobs':");
        put_token_logprobs(exchange, choice, choice->sent_scores, choice->shown_scores);
    }
    choice->sent_scores = choice->shown_scores;
    put(&exchange->output, "}\n\n");
}

static void close_part(struct exchange *exchange, struct choice *choice) {
    const struct part *part = last_part(choice);
    open_content_event(exchange, NULL, ".done");
    if (part->kind == TAMIS_DELTA_CALL)
        put_call_name(exchange, part);
    put(&exchange->output, part->kind == TAMIS_DELTA_CALL ? ",'arguments':%o" : "'text':%o", &part->text);
    if (part->kind == TAMIS_DELTA_TEXT) {
        put(&exchange->output, ",'logprobs':");
        put_token_logprobs(exchange, exchange->choices, part->first_score, part->end_score);
    }
    put(&exchange->output, "}\n\n");
    put_content_event(exchange, part, ".done");
    put_item_event(exchange, true);
}

static void close_stream(struct exchange *exchange) {
    if (!exchange->has_begun) // it has failed before its first token
        put_response_event(exchange, "created");
    put_response_event(exchange, status_of(exchange));
}

const struct protocol responses_protocol = {.id_prefix = "resp_",
                                            .repeats_scores = true,
                                            .read = read_request,
                                            .put_error = put_openai_error,
                                            .put_whole = put_response,
                                            .open_stream = open_stream,
                                            .open_part = open_part,
                                            .grow_part = grow_part,
                                            .close_part = close_part,
                                            .close_stream = close_stream,
                                            .break_stream = close_stream};

const struct protocol input_tokens_protocol = {
    .id_prefix = "", .read = count_tokens, .put_error = put_openai_error};
