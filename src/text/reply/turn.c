// Reads what a chat request asks of the answer, and renders its prompt.
#include "text/reply/turn.h"

#include <stdio.h>
#include <stdlib.h>

#include "base/context.h"
#include "base/sizes.h"
#include "text/calls/calls.h"
#include "text/chat/chat.h"
#include "text/grammar/grammar.h"

#define REFUSE_REQUEST(error, ...) FAIL(error, TAMIS_INVALID_ARGUMENT, __VA_ARGS__)

static bool is_text(const json_object *value, const char *text) {
    return json_text(value) && strcmp(json_text(value), text) == 0;
}

static bool is_object(const json_object *value) {
    return json_object_is_type(value, json_type_object);
}

static tamis_status check_boolean(struct error *error, const json_object *request, const char *name) {
    const json_object *value = json_member(request, name);
    return value && !json_object_is_type(value, json_type_boolean)
               ? REFUSE_REQUEST(error, "'%s' must be true or false", name)
               : TAMIS_OK;
}

static bool are_all_texts(const json_object *array) {
    for (int64_t i = 0; i < json_length(array); i++)
        if (!json_text(json_item(array, i)))
            return false;
    return json_object_is_type(array, json_type_array);
}

// An empty string, which clients send for none, is left out.
static tamis_status read_stops(struct error *error, tamis_turn *turn) {
    json_object *stops = json_member(turn->request, "stop");
    const int64_t count = json_text(stops) ? 1 : json_length(stops);
    if (stops && !json_text(stops) && !are_all_texts(stops))
        return REFUSE_REQUEST(error, "'stop' must be a string, or an array of them");
    TRY(check_boolean(error, turn->request, "include_stop_str_in_output"));
    turn->keeps_stop = json_is_true(json_member(turn->request, "include_stop_str_in_output"));
    if (count > TAMIS_MAX_STOPS)
        return REFUSE_REQUEST(error, "'stop' may have at most %d strings", TAMIS_MAX_STOPS);
    turn->stops = calloc((size_t)count + 1, sizeof *turn->stops);
    turn->stop_bytes = calloc((size_t)count + 1, sizeof *turn->stop_bytes);
    if (!turn->stops || !turn->stop_bytes)
        return FAIL_NO_MEMORY(error);
    size_t total = 0;
    for (int64_t i = 0; i < count; i++) {
        json_object *stop = json_text(stops) ? stops : json_item(stops, i);
        turn->stops[turn->stop_count] = json_text(stop);
        total += turn->stop_bytes[turn->stop_count] = (size_t)json_object_get_string_len(stop);
        turn->stop_count += turn->stop_bytes[turn->stop_count] > 0;
    }
    return total > TAMIS_MAX_STOP_BYTES
               ? REFUSE_REQUEST(error, "'stop' may have at most %d bytes", TAMIS_MAX_STOP_BYTES)
               : TAMIS_OK;
}

static tamis_status read_response_format(struct error *error, json_object *format,
                                         struct answer_format *answer) {
    const json_object *type = json_member(format, "type");
    if (!format || is_text(type, "text"))
        return TAMIS_OK;
    // llama-server takes the schema beside the type too.
    json_object *wrapper = json_member(format, "json_schema") ? json_member(format, "json_schema") : format;
    *answer = (struct answer_format){ANSWER_JSON, json_member(wrapper, "schema"), "'response_format'"};
    if (is_text(type, "json_schema") && !answer->source)
        return REFUSE_REQUEST(error, "'response_format' needs a 'json_schema' with a 'schema'");
    if (!is_text(type, "json_schema") && !is_text(type, "json_object"))
        return REFUSE_REQUEST(error,
                              "the type of 'response_format' must be text, json_object or json_schema");
    return TAMIS_OK;
}

static tamis_status read_answer_format(struct error *error, tamis_turn *turn) {
    TRY(read_response_format(error, json_member(turn->request, "response_format"), &turn->answer));
    json_object *outputs = json_member(turn->request, "structured_outputs");
    const struct answer_format others[] = {
        {ANSWER_JSON, json_member(turn->request, "json_schema"), "'json_schema'"},
        {ANSWER_JSON, json_member(outputs, "json"), "'structured_outputs.json'"},
        {ANSWER_REGEX, json_member(outputs, "regex"), "'structured_outputs.regex'"},
        {ANSWER_CHOICE, json_member(outputs, "choice"), "'structured_outputs.choice'"}};
    if (outputs && !others[1].source && !others[2].source && !others[3].source)
        return REFUSE_REQUEST(error, "'structured_outputs' needs one of 'json', 'regex' and 'choice'");
    for (size_t i = 0; i < COUNT_OF(others); i++) {
        if (others[i].source && turn->answer.kind != ANSWER_FREE)
            return REFUSE_REQUEST(error, "give %s or %s, not both", turn->answer.member, others[i].member);
        if (others[i].source)
            turn->answer = others[i];
    }
    const struct answer_format *answer = &turn->answer;
    if (answer->kind == ANSWER_REGEX && !json_text(answer->source))
        return REFUSE_REQUEST(error, "%s must be a string", answer->member);
    if (answer->kind == ANSWER_CHOICE && !(are_all_texts(answer->source) && json_length(answer->source) > 0))
        return REFUSE_REQUEST(error, "%s must be an array of one or more strings", answer->member);
    return TAMIS_OK;
}

static tamis_status read_tool_choice(struct error *error, tamis_turn *turn) {
    const json_object *choice = json_member(turn->request, "tool_choice");
    const json_object *function = json_member(choice, "function");
    const char *name = json_text(json_member(function ? function : choice, "name"));
    turn->must_call = name || is_text(choice, "required");
    if (choice && !turn->must_call && !is_text(choice, "auto") && !is_text(choice, "none"))
        return REFUSE_REQUEST(error,
                              "'tool_choice' must be auto, required, none, or a function with a 'name'");
    if (name && !(turn->named_tool = tools_find(&turn->tools, name, strlen(name))))
        return REFUSE_REQUEST(error, "'tool_choice' names '%.100s', which is not among 'tools'", name);
    if (turn->must_call && turn->tools.count == 0)
        return REFUSE_REQUEST(error, "'tool_choice' requires a call, but there are no 'tools'");
    if (is_text(choice, "none"))
        turn->tools.count = 0;
    return TAMIS_OK;
}

static tamis_status read_tools(struct error *error, const tamis_chat_template *chat_template,
                               tamis_turn *turn) {
    TRY(tools_read(error, json_member(turn->request, "tools"), &turn->tools));
    TRY(read_tool_choice(error, turn));
    TRY(check_boolean(error, turn->request, "parallel_tool_calls"));
    if (turn->tools.count == 0) {
        json_object_object_del(turn->request, "tools");
        return TAMIS_OK;
    }
    if (chat_template->tools_error.text[0])
        return FAIL(error, TAMIS_UNSUPPORTED, "'tools': %s", chat_template->tools_error.text);
    turn->calls =
        (chat_template->with_tools.template ? &chat_template->with_tools : &chat_template->plain)->calls;
    if (!turn->calls)
        return FAIL(
            error, TAMIS_UNSUPPORTED,
            "'tools': this chat template has no tool calls, or none in a format that tamis can parse; "
            "leave the tools out, or use another template");
    for (int64_t i = 0; i < turn->tools.count; i++)
        if (!call_format_takes_name(turn->calls, turn->tools.list[i].name))
            return REFUSE_REQUEST(error,
                                  "'tools': a call in the format of %s cannot name '%.100s'; use letters, "
                                  "digits, '_' and '-'",
                                  turn->calls->name, turn->tools.list[i].name);
    turn->one_call = turn->calls->is_alone || turn->named_tool ||
                     json_is_false(json_member(turn->request, "parallel_tool_calls"));
    return TAMIS_OK;
}

// Unless the request sets it. It takes the value.
static tamis_status set_variable(struct error *error, json_object *request, const char *name,
                                 json_object *value) {
    json_object *variables = json_member(request, "chat_template_kwargs");
    if (!variables && (variables = json_object_new_object()) &&
        json_object_object_add(request, "chat_template_kwargs", variables) != 0) {
        json_object_put(variables);
        variables = NULL;
    }
    const bool is_needless = variables && (!is_object(variables) || json_member(variables, name));
    if (!is_needless && variables && value && json_object_object_add(variables, name, value) == 0)
        return TAMIS_OK;
    json_object_put(value);
    return is_needless ? TAMIS_OK : FAIL_NO_MEMORY(error);
}

// Templates know the switch under two names.
static tamis_status read_thinking(struct error *error, tamis_turn *turn) {
    json_object *request = turn->request, *effort = json_member(request, "reasoning_effort");
    const json_object *variables = json_member(request, "chat_template_kwargs");
    TRY(check_boolean(error, request, "thinking"));
    if (effort && !json_text(effort))
        return REFUSE_REQUEST(error, "'reasoning_effort' must be a string, such as none, low or high");
    const json_object *switches[] = {json_member(variables, "enable_thinking"),
                                     json_member(variables, "thinking"), json_member(request, "thinking")};
    turn->thinking_is_off = is_text(effort, "none");
    for (int i = 2; i >= 0; i--) // the first takes precedence
        if (json_object_is_type(switches[i], json_type_boolean))
            turn->thinking_is_off = json_is_false(switches[i]);
    if (effort || switches[2]) {
        TRY(set_variable(error, request, "enable_thinking", json_object_new_boolean(!turn->thinking_is_off)));
        TRY(set_variable(error, request, "thinking", json_object_new_boolean(!turn->thinking_is_off)));
    }
    return effort && !is_text(effort, "none")
               ? set_variable(error, request, "reasoning_effort", json_object_get(effort))
               : TAMIS_OK;
}

// A model may think in a built-in format too, which its vocabulary then shows.
static const struct reasoning_format *choose_reasoning(const tamis_chat_template *chat_template) {
    const bool has_token = token_index_find_name(&chat_template->vocabulary->index, "<think>") != NO_TOKEN;
    const struct reasoning_format *format = reasoning_formats;
    for (; format->clue; format++)
        if (strstr(chat_template->plain.template->source, format->clue))
            return format;
    return has_token ? format - 1 : NULL;
}

// But for white space.
static bool ends_with(const tamis_chat_prompt *prompt, const char *marker) {
    size_t end = prompt->bytes;
    while (end > 0 && is_white_space(prompt->text[end - 1]))
        end--;
    return end >= strlen(marker) && memcmp(prompt->text + end - strlen(marker), marker, strlen(marker)) == 0;
}

// The control tokens that it spells are those tokens.
static tamis_status encode_markers(struct text_encoder *encoder, const char *text) {
    const size_t bytes = strlen(text);
    size_t start = 0;
    for (size_t at = 0; at < bytes; at++) {
        const struct literal *control = control_token_at(encoder->vocabulary, text + at, bytes - at);
        if (!control || at < start)
            continue;
        TRY(encoder_encode_plain(encoder, text + start, at - start));
        emit(encoder, control->token);
        start = at + control->spelling.length;
    }
    return encoder_encode_plain(encoder, text + start, bytes - start);
}

// For a template that has no switch for thinking.
static tamis_status close_reasoning(struct error *error, tamis_turn *turn, const tamis_chat_prompt *prompt) {
    enum { MAX_BYTES = 128, ROOM = 4 * MAX_BYTES };
    const struct reasoning_format *format = turn->reasoning;
    const bool has_lines = prompt->bytes > 0 && prompt->text[prompt->bytes - 1] == '\n';
    char text[MAX_BYTES];
    if (has_headers(format))
        (void)snprintf(text, sizeof text, "%s%s%s", format->open, format->close, format->next_message);
    else
        (void)snprintf(text, sizeof text, "%s%s%s", has_lines ? "\n" : "", format->close,
                       has_lines ? format->gap : "");
    int32_t *grown = realloc(turn->tokens, (size_t)(turn->count + ROOM) * sizeof *grown);
    if (!grown)
        return FAIL_NO_MEMORY(error);
    turn->tokens = grown;
    struct text_encoder encoder = {.error = error,
                                   .vocabulary = turn->vocabulary,
                                   .tokens = grown,
                                   .capacity = turn->count + ROOM,
                                   .count = turn->count,
                                   .no_space_prefix = true};
    return encoder_close(&encoder, encode_markers(&encoder, text), &turn->count);
}

// Where the reply starts, which the end of the prompt decides.
static tamis_status find_start(struct error *error, tamis_turn *turn, const tamis_chat_prompt *prompt) {
    const struct reasoning_format *format = turn->reasoning;
    turn->keeps_spaces = turn->answer.kind == ANSWER_REGEX || turn->answer.kind == ANSWER_CHOICE;
    if (json_is_true(json_member(turn->request, "continue_final_message"))) {
        const json_object *messages = json_member(turn->request, "messages");
        const char *begun = json_text(json_member(json_item(messages, json_length(messages) - 1), "content"));
        const char *opened = format && begun ? strstr(begun, format->open) : NULL;
        turn->first_part = opened && !strstr(opened, format->close) ? PART_REASONING : PART_TEXT;
        turn->keeps_spaces |= turn->first_part == PART_TEXT;
        return TAMIS_OK;
    }
    if (!format)
        return TAMIS_OK;
    const bool is_open = ends_with(prompt, format->open);
    turn->may_think = has_headers(format) || !(is_open || ends_with(prompt, format->close));
    if (turn->thinking_is_off && (is_open || has_headers(format)))
        return close_reasoning(error, turn, prompt);
    turn->first_part = is_open ? PART_REASONING : PART_START;
    return TAMIS_OK;
}

// The message and the markers that end reasoning once its budget is spent.
static tamis_status write_closing(struct error *error, const tamis_turn *turn, struct deadline *deadline) {
    const struct reasoning_format *format = turn->reasoning;
    const json_object *given = json_member(turn->request, "reasoning_budget_message");
    const char *message = given ? json_text(given) : "";
    if (!message || strstr(message, format->close))
        return REFUSE_REQUEST(error, "'reasoning_budget_message' must be a string without %s", format->close);
    struct text_encoder encoder = {.error = error,
                                   .vocabulary = turn->vocabulary,
                                   .no_space_prefix = true,
                                   .stops_at_capacity = true,
                                   .tokens = deadline->closing,
                                   .capacity = MAX_CLOSING_TOKENS};
    tamis_status status = encoder_encode(&encoder, message, strlen(message));
    if (status == TAMIS_OK)
        status = encode_markers(&encoder, format->close);
    if (status == TAMIS_OK && has_headers(format))
        status = encode_markers(&encoder, format->next_message);
    int64_t count = 0;
    status = encoder_close(&encoder, status, &count);
    deadline->closing_count = (int32_t)count;
    return status == TAMIS_TOO_SMALL ? REFUSE_REQUEST(error, "'reasoning_budget_message' is too long")
                                     : status;
}

// The grammar carries it, so that every user of the engine gets the same tokens.
static tamis_status limit_reasoning(struct error *error, tamis_turn *turn) {
    const json_object *budget = json_member(turn->request, "reasoning_budget");
    struct deadline deadline = {.tokens = -1, .starts_open = turn->first_part == PART_REASONING};
    if (budget && !json_integer(budget, -1, INT64_MAX, &deadline.tokens))
        return REFUSE_REQUEST(error, "'reasoning_budget' must be a number of tokens, or -1 for no limit");
    if (deadline.tokens < 0 || !(deadline.starts_open || turn->may_think))
        return TAMIS_OK;
    deadline.open = turn->reasoning->open;
    deadline.close = turn->reasoning->close;
    deadline.opens_anywhere = has_headers(turn->reasoning);
    if (!turn->grammar) {
        struct grammar_builder *builder;
        TRY(grammar_begin(error, turn->vocabulary, &builder));
        TRY(grammar_finish(builder, RULE_EMPTY, &turn->grammar));
        turn->grammar->is_free = true;
    } else if (turn->thinking_is_off && !deadline.starts_open) { // so the grammar allows no reasoning
        return TAMIS_OK;
    }
    TRY(write_closing(error, turn, &deadline));
    turn->grammar->deadline = deadline;
    return TAMIS_OK;
}

static tamis_status prepare(struct error *error, const tamis_chat_template *chat_template, size_t bytes,
                            tamis_turn *turn) {
    TRY(read_stops(error, turn));
    TRY(read_answer_format(error, turn));
    TRY(read_tools(error, chat_template, turn));
    TRY(read_thinking(error, turn));
    turn->reasoning = choose_reasoning(chat_template);
    tamis_chat_prompt *prompt;
    TRY(chat_render_json(error, chat_template, turn->request, bytes, CHAT_FOR_REPLY, &prompt));
    turn->tokens = prompt->tokens;
    turn->count = prompt->count;
    prompt->tokens = NULL;
    const tamis_status status = find_start(error, turn, prompt);
    tamis_chat_prompt_destroy(prompt);
    TRY(status);
    json_object_object_del(turn->request, "messages");
    for (int64_t i = 0; i < turn->count; i++)
        turn->hash = hash_more(turn->hash, turn->tokens[i] + 1);
    TRY(turn_constrain(error, turn));
    return limit_reasoning(error, turn);
}

tamis_status tamis_turn_create(tamis_context *context, const tamis_chat_template *chat_template,
                               const char *request, size_t request_bytes, tamis_turn **turn) {
    if (turn)
        *turn = NULL;
    TRY(context_check(context));
    struct error *error = &context->error;
    if (!chat_template || (!request && request_bytes > 0) || !turn)
        return REFUSE_REQUEST(error, "tamis_turn_create: chat_template, request or turn is NULL");
    tamis_turn *made = calloc(1, sizeof *made);
    if (!made)
        return FAIL_NO_MEMORY(error);
    made->vocabulary = chat_template->vocabulary;
    tamis_status status = chat_parse_request(error, request, request_bytes, &made->request);
    if (status == TAMIS_OK)
        status = prepare(error, chat_template, request_bytes, made);
    if (status == TAMIS_OK)
        *turn = made;
    else
        tamis_turn_destroy(made);
    return status;
}

void tamis_turn_destroy(tamis_turn *turn) {
    if (!turn)
        return;
    tamis_grammar_destroy(turn->grammar);
    json_object_put(turn->request);
    free(turn->tokens);
    free(turn->tools.list);
    free(turn->stops);
    free(turn->stop_bytes);
    free(turn);
}

const int32_t *tamis_turn_tokens(const tamis_turn *turn, int64_t *count) {
    if (count)
        *count = turn ? turn->count : 0;
    return turn ? turn->tokens : NULL;
}

const tamis_grammar *tamis_turn_grammar(const tamis_turn *turn) {
    return turn ? turn->grammar : NULL;
}
