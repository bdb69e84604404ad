// POST /v1/messages and /v1/messages/count_tokens: Anthropic's protocol.
#include <string.h>

#include <openssl/evp.h>

#include "numbers.h"
#include "server/protocols.h"
#include "server/request.h"

#define NO_TOOLS "the server has no tools of its own"

// Reasoning that is not to be displayed travels in its block's signature: this, and then its base64.
#define SIGNATURE_START "tamis:"

static const struct unsupported unsupported[] = {
    {"container", NO_TOOLS, 0}, {"mcp_servers", NO_TOOLS, 0}, {NULL, NULL, 0}};

static void add_block_text(struct refusal *refusal, const json_object *block, const char *member,
                           struct output *text) {
    join_texts(refusal, member, required_field(refusal, block, member, json_type_string), NULL, text);
}

// The messages of one role in a row, which this protocol combines. A later system message counts as the
// user's, since many templates refuse one or leave it out.
struct run {
    struct output reasoning, text, calls;
    bool has_text, has_results;
};

// The signature of another server is left out.
static void add_thinking(struct refusal *refusal, const json_object *block, struct output *reasoning) {
    const size_t earlier = reasoning->length;
    const char *signature = text_field(refusal, block, "signature");
    if (!signature || strncmp(signature, SIGNATURE_START, strlen(SIGNATURE_START)) != 0) {
        add_block_text(refusal, block, "thinking", reasoning);
        return;
    }
    const char *code = signature + strlen(SIGNATURE_START);
    const size_t length = strlen(code), start = earlier + (earlier > 0),
                 padding = length - strcspn(code, "=");
    output_add(reasoning, "\n", start - earlier);
    output_add(reasoning, code, length); // for the room
    if (reasoning->failed)
        return;
    const int bytes =
        EVP_DecodeBlock((uint8_t *)reasoning->bytes + start, (const uint8_t *)code, (int)length);
    if (bytes < (int)padding)
        refuse_field(refusal, "messages", "'messages': the 'signature' of a thinking block is damaged");
    else
        reasoning->length = start + (size_t)bytes - padding;
}

// Thinking that was redacted means nothing to another model.
static void add_assistants_block(struct refusal *refusal, const json_object *block, struct run *run) {
    if (has_type(block, "thinking"))
        add_thinking(refusal, block, &run->reasoning);
    else if (has_type(block, "tool_use"))
        put(&run->calls, "%,{'id':%j,'type':'function','function':{'name':%j,'arguments':%j}}",
            required_field(refusal, block, "id", json_type_string),
            required_field(refusal, block, "name", json_type_string),
            required_field(refusal, block, "input", json_type_object));
    else if (!has_type(block, "redacted_thinking"))
        refuse_type(refusal, "messages", "content", block);
}

// Templates have no mark for a call that failed, so the text says so.
static void put_result(struct refusal *refusal, const json_object *block, struct output *chat) {
    const json_object *status = json_member(block, "status");
    if (status && !is_one_of(status, "completed, failed"))
        refuse_field(refusal, "messages",
                     "'messages': the 'status' of a tool's result must be completed or failed");
    struct output result = {0};
    if (boolean_field(refusal, block, "is_error", is_one_of(status, "failed")))
        output_print(&result, "Error:");
    const json_object *content = json_member(block, "content");
    if (!json_object_is_type(content, json_type_array))
        join_texts(refusal, "messages", content, NULL, &result);
    for (int64_t i = 0; i < json_length(content); i++) {
        const json_object *part = json_item(content, i);
        if (has_type(part, "text"))
            add_block_text(refusal, part, "text", &result);
        else if (has_type(part, "tool_reference")) // a deferred tool is in the prompt from the start
            add_block_text(refusal, part, "tool_name", &result);
        else
            refuse_type(refusal, "messages", "content", part);
    }
    put(chat, "%,{'role':'tool','tool_call_id':%j,'content':%o}",
        required_field(refusal, block, "tool_use_id", json_type_string), &result);
    output_free(&result);
}

// Each result of a tool is a message of its own, before what the user says.
static void add_message(struct refusal *refusal, const json_object *message, struct run *run,
                        struct output *chat) {
    const json_object *content = json_member(message, "content");
    if (json_text(content)) {
        join_texts(refusal, "messages", content, NULL, &run->text);
        run->has_text = true;
    } else if (!json_object_is_type(content, json_type_array)) {
        refuse_field(refusal, "messages",
                     "each of 'messages' must have a string or an array as its 'content'");
    }
    for (int64_t i = 0; i < json_length(content); i++) {
        const json_object *block = json_item(content, i);
        if (has_type(block, "text")) {
            add_block_text(refusal, block, "text", &run->text);
            run->has_text = true;
        } else if (is_one_of(json_member(message, "role"), "assistant")) {
            add_assistants_block(refusal, block, run);
        } else if (has_type(block, "tool_result")) {
            put_result(refusal, block, chat);
            run->has_results = true;
        } else {
            refuse_type(refusal, "messages", "content", block);
        }
    }
}

static bool has_role(const json_object *messages, int64_t index, const char *roles) {
    return is_one_of(json_member(json_item(messages, index), "role"), roles);
}

// Returns the index after the run.
static int64_t put_run(struct refusal *refusal, const json_object *messages, int64_t index,
                       struct output *chat) {
    const bool is_assistants = has_role(messages, index, "assistant");
    if (!has_role(messages, index, "user, assistant, system")) {
        refuse_field(refusal, "messages",
                     "each of 'messages' must have the 'role' user, assistant or system");
        return index + 1;
    }
    struct run run = {0};
    while (has_role(messages, index, is_assistants ? "assistant" : "user, system"))
        add_message(refusal, json_item(messages, index++), &run, chat);
    if (is_assistants)
        put_assistant_message(chat, &run.reasoning, &run.text, &run.calls);
    else if (run.has_text || !run.has_results)
        put(chat, "%,{'role':'user','content':%o}", &run.text);
    output_free(&run.text);
    return index;
}

static bool is_start_of_answer(const json_object *message) {
    const json_object *content = json_member(message, "content");
    return is_one_of(json_member(message, "role"), "assistant") &&
           (json_text(content) || has_type(json_item(content, json_length(content) - 1), "text"));
}

// Claude Code starts with a line that is meant for Anthropic's servers. It differs between conversations, so
// they would share no prefix.
static void add_system(struct refusal *refusal, const json_object *system, struct output *text) {
    static const char header[] = "x-anthropic-billing-header:";
    join_texts(refusal, "system", system, "text", text);
    if (text->length == 0 || strncmp(text->bytes, header, strlen(header)) != 0)
        return;
    const size_t line = (size_t)smaller((int64_t)strcspn(text->bytes, "\n") + 1, (int64_t)text->length);
    memmove(text->bytes, text->bytes + line, text->length -= line);
}

static void put_messages(struct exchange *exchange, struct output *chat) {
    struct refusal *refusal = &exchange->refusal;
    const json_object *messages = required_field(refusal, exchange->body, "messages", json_type_array);
    if (json_length(messages) == 0)
        refuse_field(refusal, "messages", "'messages' must have one or more");
    struct output system = {0};
    add_system(refusal, json_member(exchange->body, "system"), &system);
    int64_t first = 0;
    for (; has_role(messages, first, "system"); first++)
        join_texts(refusal, "messages", json_member(json_item(messages, first), "content"), "text", &system);
    put(chat, ",'messages':[");
    if (system.length > 0 || system.failed)
        put(chat, "{'role':'system','content':%o}", &system);
    output_free(&system);
    for (int64_t i = first; i < json_length(messages);)
        i = put_run(refusal, messages, i, chat);
    put(chat, "],'continue_final_message':%b",
        is_start_of_answer(json_item(messages, json_length(messages) - 1)));
}

static void put_tools(struct exchange *exchange, struct output *chat) {
    struct refusal *refusal = &exchange->refusal;
    const json_object *tools = field(refusal, exchange->body, "tools", json_type_array);
    put(chat, ",'tools':[");
    for (int64_t i = 0; i < json_length(tools); i++) {
        const json_object *tool = json_item(tools, i);
        if (json_member(tool, "type") && !has_type(tool, "custom"))
            refuse_type(refusal, "tools", "a tool", tool);
        put(chat, "%,{'type':'function','function':{'name':%j",
            required_field(refusal, tool, "name", json_type_string));
        put_members(chat, tool, (const char *const[]){"description", NULL});
        put(chat, ",'parameters':%j", required_field(refusal, tool, "input_schema", json_type_object));
        put_members(chat, tool, (const char *const[]){"strict", NULL});
        put(chat, "}}");
    }
    const json_object *choice = field(refusal, exchange->body, "tool_choice", json_type_object);
    put(chat, "],'parallel_tool_calls':%b",
        !boolean_field(refusal, choice, "disable_parallel_tool_use", false));
    if (has_type(choice, "tool"))
        put(chat, ",'tool_choice':{'type':'function','function':{'name':%j}}",
            required_field(refusal, choice, "name", json_type_string));
    else if (has_type(choice, "any, none"))
        put(chat, ",'tool_choice':%s", has_type(choice, "any") ? "required" : "none");
    else if (choice && !has_type(choice, "auto"))
        refuse_type(refusal, "tool_choice", "a choice", choice);
}

// In this protocol a model thinks only if it is asked to, and clients count on text as the first block.
static void read_conversation(struct exchange *exchange) {
    struct refusal *refusal = &exchange->refusal;
    refuse_unsupported(refusal, exchange->body, unsupported);
    const json_object *config = field(refusal, exchange->body, "output_config", json_type_object);
    struct chat_request chat = {.thinking = read_thinking(exchange)};
    if (chat.thinking == THINKING_UNSET)
        chat.thinking = exchange->service->thinking == THINKING_ON ? THINKING_ON : THINKING_OFF;
    if (chat.thinking == THINKING_ON)
        chat.reasoning_effort = text_field(refusal, config, "effort");
    put_messages(exchange, &chat.members);
    put_tools(exchange, &chat.members);
    json_object *format = field(refusal, config, "format", json_type_object);
    put(&chat.members, ",'response_format':%j,'stop':%j",
        format ? format : field(refusal, exchange->body, "output_format", json_type_object),
        field(refusal, exchange->body, "stop_sequences", json_type_array));
    read_turn(exchange, &chat);
}

static void read_request(struct exchange *exchange) {
    read_settings(exchange, (const char *const[]){"max_tokens", NULL});
    read_conversation(exchange);
}

static void count_tokens(struct exchange *exchange) {
    read_conversation(exchange);
    put(&exchange->output, "{'input_tokens':%l}", exchange->prompts[0].count);
    exchange->is_answered = true;
}

static void put_signature(struct output *output, const struct output *reasoning) {
    enum { GROUP_BYTES = 3, GROUP_DIGITS = 4 };
    put(output, reasoning->length > 0 ? "'signature':'" SIGNATURE_START : "'signature':'");
    for (size_t at = 0; at < reasoning->length; at += GROUP_BYTES) {
        uint8_t digits[GROUP_DIGITS + 1];
        (void)EVP_EncodeBlock(digits, (const uint8_t *)reasoning->bytes + at,
                              (int)smaller((int64_t)(reasoning->length - at), GROUP_BYTES));
        output_add(output, digits, GROUP_DIGITS);
    }
    put(output, "'");
}

static void put_block(struct exchange *exchange, const struct part *part) {
    struct output *output = &exchange->output;
    if (part->kind == TAMIS_DELTA_TEXT) {
        put(output, "{'type':'text','text':%o}", &part->text);
    } else if (part->kind == TAMIS_DELTA_REASONING && exchange->hides_reasoning) {
        put(output, "{'type':'thinking','thinking':'',");
        put_signature(output, &part->text);
        put(output, "}");
    } else if (part->kind == TAMIS_DELTA_REASONING) {
        put(output, "{'type':'thinking','thinking':%o,'signature':''}", &part->text);
    } else {
        put(output, "{'type':'tool_use','id':%o,'name':%o,'input':", &part->id, &part->name);
        put(output, part->text.length > 0 || part->text.failed ? "%r}" : "{}}", &part->text);
    }
}

static void put_stop_reason(struct output *output, const struct choice *choice) {
    const char *reason = !choice->finish                         ? NULL
                         : choice->finish == TAMIS_FINISH_LENGTH ? "max_tokens"
                         : is_cut_short(choice)                  ? "model_context_window_exceeded"
                         : choice->calls > 0                     ? "tool_use"
                         : choice->finish == TAMIS_FINISH_STOP   ? "stop_sequence"
                                                                 : "end_turn";
    put(output,
        choice->finish == TAMIS_FINISH_STOP && choice->calls == 0 ? "'stop_reason':%s,'stop_sequence':%o"
                                                                  : "'stop_reason':%s,'stop_sequence':null",
        reason, &choice->stop);
}

// Here the input's tokens leave out the cached ones.
static void put_usage(struct exchange *exchange) {
    const struct usage usage = exchange_usage(exchange);
    put(&exchange->output,
        "'usage':{'input_tokens':%l,'cache_read_input_tokens':%l,'cache_creation_input_tokens':0,'output_"
        "tokens':%l}",
        usage.prompt - usage.cached, usage.cached, usage.generated);
}

static void put_whole(struct exchange *exchange) {
    struct output *output = &exchange->output;
    put(output, "{'id':%s,'type':'message','role':'assistant','model':%s,'content':[", exchange->id,
        exchange->service->name);
    for (int i = 0; i < part_count(exchange->choices); i++) {
        put(output, "%,");
        put_block(exchange, part_at(exchange->choices, i));
    }
    put(output, "],");
    put_stop_reason(output, exchange->choices);
    put(output, ",");
    put_usage(exchange);
    put(output, "}");
}

// It leaves the event's object open.
static void open_event(struct exchange *exchange, const char *type) {
    output_print(&exchange->output, "event: %s\n", type);
    put(&exchange->output, "data: {'type':%s", type);
}

static void open_stream(struct exchange *exchange) {
    open_event(exchange, "message_start");
    put(&exchange->output, ",'message':");
    put_whole(exchange);
    put(&exchange->output, "}\n\n");
}

static void open_part(struct exchange *exchange, struct choice *choice) {
    open_event(exchange, "content_block_start");
    put(&exchange->output, ",'index':%d,'content_block':", part_count(choice) - 1);
    put_block(exchange, last_part(choice));
    put(&exchange->output, "}\n\n");
}

static void grow_part(struct exchange *exchange, struct choice *choice, const tamis_delta *delta) {
    static const char *const patterns[] = {
        [TAMIS_DELTA_TEXT] = "{'type':'text_delta','text':%S}}\n\n",
        [TAMIS_DELTA_REASONING] = "{'type':'thinking_delta','thinking':%S}}\n\n",
        [TAMIS_DELTA_CALL] = "{'type':'input_json_delta','partial_json':%S}}\n\n"};
    if (delta->kind == TAMIS_DELTA_REASONING && exchange->hides_reasoning)
        return;
    open_event(exchange, "content_block_delta");
    put(&exchange->output, ",'index':%d,'delta':", part_count(choice) - 1);
    put(&exchange->output, patterns[delta->kind], delta->text, delta->text_bytes);
}

static void close_part(struct exchange *exchange, struct choice *choice) {
    if (last_part(choice)->kind == TAMIS_DELTA_REASONING && exchange->hides_reasoning) {
        open_event(exchange, "content_block_delta");
        put(&exchange->output, ",'index':%d,'delta':{'type':'signature_delta',", part_count(choice) - 1);
        put_signature(&exchange->output, &last_part(choice)->text);
        put(&exchange->output, "}}\n\n");
    }
    open_event(exchange, "content_block_stop");
    put(&exchange->output, ",'index':%d}\n\n", part_count(choice) - 1);
}

static void close_stream(struct exchange *exchange) {
    open_event(exchange, "message_delta");
    put(&exchange->output, ",'delta':{");
    put_stop_reason(&exchange->output, exchange->choices);
    put(&exchange->output, "},");
    put_usage(exchange);
    put(&exchange->output, "}\n\n");
    open_event(exchange, "message_stop");
    put(&exchange->output, "}\n\n");
}

static void break_stream(struct exchange *exchange) {
    put(&exchange->output, "event: error\ndata: ");
    put_anthropic_error(&exchange->output, &exchange->refusal);
    put(&exchange->output, "\n\n");
}

const struct protocol messages_protocol = {.id_prefix = "msg_",
                                           .read = read_request,
                                           .put_error = put_anthropic_error,
                                           .put_whole = put_whole,
                                           .open_stream = open_stream,
                                           .open_part = open_part,
                                           .grow_part = grow_part,
                                           .close_part = close_part,
                                           .close_stream = close_stream,
                                           .break_stream = break_stream};

const struct protocol count_tokens_protocol = {
    .id_prefix = "", .read = count_tokens, .put_error = put_anthropic_error};
