// POST /v1/completions: continues texts, or lists of token ids.
#include <string.h>

#include "server/protocols.h"
#include "server/request.h"

// The engine's thread builds a table of these for each choice.
enum { MAX_STOP_BYTES = 1 << 14 };

static const struct unsupported unsupported[] = {
    {"suffix", "write the model's fill-in-the-middle tokens in the prompt", 0},
    {"structured_outputs", "use response_format, or /v1/chat/completions", 0},
    {NULL, NULL, 0},
};

// An empty string, which clients send for none, is left out.
static void read_stops(struct exchange *exchange) {
    json_object *stops = exchange->stop_texts = json_object_get(json_member(exchange->body, "stop"));
    const bool is_list = json_object_is_type(stops, json_type_array);
    exchange->keeps_stop =
        boolean_field(&exchange->refusal, exchange->body, "include_stop_str_in_output", false);
    size_t total = 0;
    for (int64_t i = 0; i < (is_list ? json_length(stops) : stops != NULL); i++) {
        const json_object *stop = is_list ? json_item(stops, i) : stops;
        const char *text = json_text(stop);
        const size_t bytes = (size_t)json_object_get_string_len(stop);
        if (!text || (total += bytes) > MAX_STOP_BYTES)
            refuse_field(&exchange->refusal, "stop",
                         "'stop' must be a string or an array of them, of up to %d bytes in all",
                         MAX_STOP_BYTES);
        if (bytes > 0) {
            output_add(&exchange->stops, &text, sizeof text);
            output_add(&exchange->stop_bytes, &bytes, sizeof bytes);
        }
    }
}

static void read_schema(struct exchange *exchange) {
    const json_object *format =
        field(&exchange->refusal, exchange->body, "response_format", json_type_object);
    // llama-server takes the schema beside the type too.
    const json_object *wrapper =
        json_member(format, "json_schema") ? json_member(format, "json_schema") : format;
    const bool asks_for_json = has_type(format, "json_object, json_schema");
    json_object *schema = asks_for_json ? json_member(wrapper, "schema") : NULL;
    if (format && !asks_for_json && !has_type(format, "text"))
        refuse_type(&exchange->refusal, "response_format", "a format", format);
    else if (!schema && has_type(format, "json_schema"))
        refuse_field(&exchange->refusal, "response_format",
                     "'response_format' needs a 'json_schema' with a 'schema'");
    else if (schema && json_member(exchange->body, "json_schema"))
        refuse_field(&exchange->refusal, "json_schema", "give 'response_format' or 'json_schema', not both");
    schema = schema ? schema : json_member(exchange->body, "json_schema");
    if (exchange->refusal.status || (!schema && !asks_for_json))
        return;
    struct output text = {0};
    put(&text, schema ? "%j" : "{'type':'object'}", schema);
    if (text.failed)
        refuse_for_memory(&exchange->refusal);
    else
        accepted(&exchange->refusal, exchange->context,
                 tamis_grammar_from_schema(exchange->context, exchange->service->vocabulary, text.bytes,
                                           text.length, NULL, &exchange->grammar));
    output_free(&text);
}

// A client that writes a chat's format by itself spells its control tokens, so a text may hold them.
static void add_prompt(struct exchange *exchange, json_object *prompt) {
    const bool is_bare = !boolean_field(&exchange->refusal, exchange->body, "add_special_tokens", true);
    if (json_text(prompt))
        add_text_prompt(exchange, prompt,
                        TAMIS_TOKENIZE_SPECIAL | TAMIS_TOKENIZE_PROMPT | (is_bare ? TAMIS_TOKENIZE_BARE : 0));
    else if (json_length(prompt) > 0)
        add_token_prompt(exchange, "prompt", prompt);
    else
        refuse_field(&exchange->refusal, "prompt",
                     "'prompt' must be a string, an array of token ids, or an array of those");
    json_object *text = json_text(prompt) ? prompt : NULL;
    if (exchange->echoed_texts && json_object_array_add(exchange->echoed_texts, json_object_get(text)) != 0) {
        json_object_put(text);
        refuse_for_memory(&exchange->refusal);
    }
}

static void read_prompts(struct exchange *exchange) {
    json_object *prompts = json_member(exchange->body, "prompt");
    const json_object *first = json_item(prompts, 0);
    const bool is_batch = json_text(first) || json_object_is_type(first, json_type_array);
    if (is_batch && json_length(prompts) > MAX_CHOICES)
        refuse_field(&exchange->refusal, "prompt", "a request may have up to %d prompts", MAX_CHOICES);
    for (int64_t i = 0; i < (is_batch ? json_length(prompts) : 1) && !exchange->refusal.status; i++)
        add_prompt(exchange, is_batch ? json_item(prompts, i) : prompts);
}

static void read_request(struct exchange *exchange) {
    struct refusal *refusal = &exchange->refusal;
    const json_object *body = exchange->body;
    refuse_unsupported(refusal, body, unsupported);
    read_settings(exchange, (const char *const[]){"max_tokens", "max_completion_tokens", "n_predict", NULL});
    read_choices(exchange);
    if (integer_field(refusal, body, "best_of", 0, INT64_MAX, 1) > exchange->choices_per_prompt)
        refuse_field(refusal, "best_of",
                     "'best_of' is not supported above 'n'; ask for 'n' answers with 'logprobs'");
    const json_object *logprobs = json_member(body, "logprobs");
    if (logprobs && !json_is_false(logprobs))
        ask_for_logprobs(exchange, json_is_true(logprobs)
                                       ? 0
                                       : integer_field(refusal, body, "logprobs", 0, MAX_TOP_LOGPROBS, 0));
    if (boolean_field(refusal, body, "echo", false) && !(exchange->echoed_texts = json_object_new_array()))
        refuse_for_memory(refusal);
    if (exchange->echoed_texts && exchange->request.flags & TAMIS_REQUEST_LOGPROBS)
        refuse_field(refusal, "echo",
                     "'echo' is not supported with 'logprobs': only an answer's tokens have them");
    read_stops(exchange);
    read_schema(exchange);
    read_prompts(exchange);
}

// A token that is no whole text is spelled in bytes, as OpenAI does, so that names in an object differ.
static void put_piece(struct exchange *exchange, int32_t token) {
    size_t length;
    const char *piece = token_piece(exchange->service, token, &length);
    struct output text = {0};
    if (is_utf8(piece, length)) {
        output_add(&text, piece, length);
    } else {
        output_print(&text, "bytes:");
        for (size_t at = 0; at < length; at++)
            output_print(&text, "\\x%02x", (unsigned char)piece[at]);
    }
    put(&exchange->output, "%,%o", &text);
    output_free(&text);
}

// The generated token is always among them.
static void put_top_logprobs(struct exchange *exchange, const struct scored_token *score) {
    put(&exchange->output, "%,{");
    bool is_listed = false;
    for (int rank = 1; rank <= score->count; rank++) {
        const int index = rank % score->count;
        if (index == 0 && is_listed)
            break;
        is_listed |= score->tokens[index] == score->tokens[0];
        put_piece(exchange, score->tokens[index]);
        put(&exchange->output, ":%f", (double)score->logprobs[index]);
    }
    put(&exchange->output, "}");
}

static void put_logprobs(struct exchange *exchange, struct choice *choice) {
    struct output *output = &exchange->output;
    const size_t first = choice->sent_scores, end = choice->shown_scores;
    put(output, "{'tokens':[");
    for (size_t i = first; i < end; i++)
        put_piece(exchange, score_at(choice, i)->tokens[0]);
    put(output, "],'token_logprobs':[");
    for (size_t i = first; i < end; i++)
        put(output, "%,%f", (double)score_at(choice, i)->logprobs[0]);
    put(output, "],'text_offset':[");
    for (size_t i = first; i < end; i++)
        put(output, "%,%l", score_at(choice, i)->offset);
    put(output, "],'top_logprobs':[");
    for (size_t i = first; i < end; i++)
        put_top_logprobs(exchange, score_at(choice, i));
    put(output, "]}");
    choice->sent_scores = end;
}

static void put_choice(struct exchange *exchange, struct choice *choice, const struct output *text) {
    put(&exchange->output, "%,{'index':%d,'text':%o,'finish_reason':%s,'logprobs':", choice->index, text,
        finish_reason(choice));
    if (exchange->request.flags & TAMIS_REQUEST_LOGPROBS)
        put_logprobs(exchange, choice);
    else
        put(&exchange->output, "null");
    put(&exchange->output, "}");
}

static void put_whole(struct exchange *exchange) {
    put_completion_start(exchange, "text_completion");
    for (struct choice *choice = exchange->choices; choice < exchange->choices + exchange->choice_count;
         choice++)
        put_choice(exchange, choice, part_count(choice) > 0 ? &last_part(choice)->text : &(struct output){0});
    put_completion_end(exchange);
}

static void grow_part(struct exchange *exchange, struct choice *choice, const tamis_delta *delta) {
    put_completion_start(exchange, "text_completion");
    put_choice(exchange, choice, &(struct output){.bytes = (char *)delta->text, .length = delta->text_bytes});
    put_chunk_end(exchange, choice);
}

static void close_choice(struct exchange *exchange, struct choice *choice) {
    grow_part(exchange, choice, &(tamis_delta){.text = ""});
}

static void close_stream(struct exchange *exchange) {
    put_last_chunks(exchange, "text_completion");
}

const struct protocol completions_protocol = {.id_prefix = "cmpl-",
                                              .read = read_request,
                                              .put_error = put_openai_error,
                                              .put_whole = put_whole,
                                              .grow_part = grow_part,
                                              .close_choice = close_choice,
                                              .close_stream = close_stream,
                                              .break_stream = break_completion_stream};
