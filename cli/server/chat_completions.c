// POST /v1/chat/completions. The library reads this protocol's messages, tools and formats as they are.
#include "server/protocols.h"
#include "server/request.h"

static const struct unsupported unsupported[] = {
    {"audio", "the model writes only text", 0},
    {"functions", "use tools", 0},
    {"web_search_options", "the server has no tools of its own", 0},
    {"moderation", "the server has no moderation model", 0},
    {"chat_template", "start the server with --chat-template-file", 0},
    {"echo", "use /v1/completions", 0},
    {NULL, NULL, 0},
};

static void put_tools(struct exchange *exchange, struct output *members) {
    const json_object *choice = json_member(exchange->body, "tool_choice");
    if (!has_type(choice, "allowed_tools")) {
        put_members(members, exchange->body, (const char *const[]){"tools", "tool_choice", NULL});
        return;
    }
    const json_object *subset = required_field(&exchange->refusal, choice, "allowed_tools", json_type_object);
    const json_object *allowed = read_allowed_tools(&exchange->refusal, subset);
    const json_object *tools = field(&exchange->refusal, exchange->body, "tools", json_type_array);
    put(members, ",'tool_choice':%j,'tools':[", json_member(subset, "mode"));
    for (int64_t i = 0; i < json_length(tools); i++)
        if (is_allowed_tool(allowed, json_member(json_member(json_item(tools, i), "function"), "name")))
            put(members, "%,%j", json_item(tools, i));
    put(members, "]");
}

// As llama-server does, unless the request says how its prompt ends.
static bool continues_last_message(const struct exchange *exchange, const json_object *messages) {
    const json_object *last = json_item(messages, json_length(messages) - 1);
    return exchange->service->continues_assistant && is_one_of(json_member(last, "role"), "assistant") &&
           json_member(last, "content") && json_length(json_member(last, "tool_calls")) == 0 &&
           !json_member(exchange->body, "add_generation_prompt") &&
           !json_member(exchange->body, "continue_final_message");
}

static void refuse_other_reasoning_formats(struct exchange *exchange) {
    const json_object *format = json_member(exchange->body, "reasoning_format");
    const char *name = exchange->hides_reasoning                                         ? "thinking.display"
                       : json_is_false(json_member(exchange->body, "include_reasoning")) ? "include_reasoning"
                       : format && !is_one_of(format, "auto, deepseek, parsed")          ? "reasoning_format"
                                                                                         : NULL;
    if (name)
        refuse_field(&exchange->refusal, name,
                     "that '%s' is not supported: reasoning always comes as 'reasoning_content'", name);
}

static void read_request(struct exchange *exchange) {
    static const char *const passed[] = {"messages",
                                         "documents",
                                         "add_generation_prompt",
                                         "continue_final_message",
                                         "response_format",
                                         "json_schema",
                                         "structured_outputs",
                                         "parallel_tool_calls",
                                         "stop",
                                         "include_stop_str_in_output",
                                         NULL};
    struct refusal *refusal = &exchange->refusal;
    const json_object *body = exchange->body;
    refuse_unsupported(refusal, body, unsupported);
    const json_object *function_call = json_member(body, "function_call");
    if (function_call && !is_one_of(function_call, "none, auto")) // those ask for nothing without functions
        refuse_field(refusal, "function_call", "'function_call' is not supported: use tool_choice");
    const json_object *modalities = field(refusal, body, "modalities", json_type_array);
    for (int64_t i = 0; i < json_length(modalities); i++)
        if (!is_one_of(json_item(modalities, i), "text"))
            refuse_field(refusal, "modalities", "'modalities' other than text are not supported");
    read_settings(exchange, (const char *const[]){"max_completion_tokens", "max_tokens", "n_predict", NULL});
    read_choices(exchange);
    const int64_t top_count = integer_field(refusal, body, "top_logprobs", 0, MAX_TOP_LOGPROBS, 0);
    if (boolean_field(refusal, body, "logprobs", top_count > 0))
        ask_for_logprobs(exchange, top_count);

    struct chat_request chat = {.thinking = read_thinking(exchange),
                                .reasoning_effort = text_field(refusal, body, "reasoning_effort")};
    refuse_other_reasoning_formats(exchange);
    if (continues_last_message(exchange, required_field(refusal, body, "messages", json_type_array)))
        put(&chat.members, ",'continue_final_message':true");
    put_members(&chat.members, body, passed);
    put_tools(exchange, &chat.members);
    read_turn(exchange, &chat);
}

// After its message or its delta.
static void put_choice_end(struct exchange *exchange, struct choice *choice, bool with_scores) {
    put(&exchange->output, ",'finish_reason':%s,'logprobs':", finish_reason(choice));
    if (!with_scores || !(exchange->request.flags & TAMIS_REQUEST_LOGPROBS)) {
        put(&exchange->output, "null}");
        return;
    }
    put(&exchange->output, "{'content':");
    put_token_logprobs(exchange, choice, choice->sent_scores, choice->shown_scores);
    put(&exchange->output, ",'refusal':null}}");
    choice->sent_scores = choice->shown_scores;
}

static void put_whole(struct exchange *exchange) {
    put_completion_start(exchange, "chat.completion");
    for (struct choice *choice = exchange->choices; choice < exchange->choices + exchange->choice_count;
         choice++) {
        const char *message;
        if (!accepted(&exchange->refusal, exchange->context,
                      tamis_reply_message(exchange->context, choice->reply, &message)))
            return;
        put(&exchange->output, "%,{'index':%d,'message':", choice->index);
        output_print(&exchange->output, "%s", message);
        put_choice_end(exchange, choice, true);
    }
    put_completion_end(exchange);
}

static void open_chunk(struct exchange *exchange, const struct choice *choice) {
    put_completion_start(exchange, "chat.completion.chunk");
    put(&exchange->output, "{'index':%d,'delta':", choice->index);
}

static void close_chunk(struct exchange *exchange, struct choice *choice) {
    put_choice_end(exchange, choice, choice->sent_scores < choice->shown_scores);
    put_chunk_end(exchange, choice);
}

static void open_stream(struct exchange *exchange) {
    for (int i = 0; i < exchange->choice_count; i++) {
        open_chunk(exchange, &exchange->choices[i]);
        put(&exchange->output, "{'role':'assistant','content':''}");
        put_choice_end(exchange, &exchange->choices[i], false);
        put_chunk_end(exchange, &exchange->choices[i]);
    }
}

static void grow_part(struct exchange *exchange, struct choice *choice, const tamis_delta *delta) {
    open_chunk(exchange, choice);
    if (delta->kind == TAMIS_DELTA_CALL)
        put(&exchange->output,
            "{'tool_calls':[{'index':%d,'id':%s,'type':'function','function':{'name':%s,'arguments':%S}}]}",
            delta->calls, delta->id, delta->name, delta->text, delta->text_bytes);
    else
        put(&exchange->output,
            delta->kind == TAMIS_DELTA_TEXT ? "{'content':%S}" : "{'reasoning_content':%S}", delta->text,
            delta->text_bytes);
    close_chunk(exchange, choice);
}

static void close_choice(struct exchange *exchange, struct choice *choice) {
    open_chunk(exchange, choice);
    put(&exchange->output, "{}");
    close_chunk(exchange, choice);
}

static void close_stream(struct exchange *exchange) {
    put_last_chunks(exchange, "chat.completion.chunk");
}

const struct protocol chat_protocol = {.id_prefix = "chatcmpl-",
                                       .read = read_request,
                                       .put_error = put_openai_error,
                                       .put_whole = put_whole,
                                       .open_stream = open_stream,
                                       .grow_part = grow_part,
                                       .close_choice = close_choice,
                                       .close_stream = close_stream,
                                       .break_stream = break_completion_stream};
