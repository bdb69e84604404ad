// What the server tells of its model without running it: /v1/models, and llama-server's /tokenize and
// /detokenize.
#include <time.h>

#include "server/protocols.h"
#include "server/request.h"

void put_model(struct output *output, const struct service *service) {
    char created[sizeof "2000-01-01T00:00:00Z"] = "";
    struct tm parts;
    if (gmtime_r(&(time_t){service->created}, &parts))
        (void)strftime(created, sizeof created, "%Y-%m-%dT%H:%M:%SZ", &parts);
    const tamis_model_info *model = &service->model;
    put(output,
        "{'id':%s,'object':'model','created':%l,'owned_by':'tamis','max_model_len':%l,"
        "'type':'model','display_name':%s,'created_at':%s,'lifecycle':'active','max_input_tokens':%l,"
        "'meta':{'n_vocab':%d,'n_ctx':%l,'n_ctx_train':%l,'n_embd':%d,'n_params':%l,'size':%l}}",
        service->name, service->created, service->context_length, service->name, created,
        service->context_length - 1, model->vocabulary_size, service->context_length, model->context_length,
        model->width, model->parameters, model->weight_bytes);
}

void put_models(struct output *output, const struct service *service) {
    put(output, "{'object':'list','has_more':false,'first_id':%s,'last_id':%s,'data':[", service->name,
        service->name);
    put_model(output, service);
    put(output, "]}");
}

// A piece that is no whole text is a list of bytes.
static void put_piece(struct exchange *exchange, int32_t token) {
    size_t length;
    const char *piece = token_piece(exchange->service, token, &length);
    if (is_utf8(piece, length)) {
        put(&exchange->output, "%,{'id':%d,'piece':%S}", token, piece, length);
        return;
    }
    put(&exchange->output, "%,{'id':%d,'piece':", token);
    put_bytes(&exchange->output, piece, length);
    put(&exchange->output, "}");
}

// vLLM's clients send the text as "prompt".
static void tokenize_text(struct exchange *exchange) {
    struct refusal *refusal = &exchange->refusal;
    const json_object *body = exchange->body;
    const json_object *text =
        required_field(refusal, body, json_member(body, "prompt") ? "prompt" : "content", json_type_string);
    const bool adds_special = boolean_field(refusal, body, "add_special",
                                            boolean_field(refusal, body, "add_special_tokens", false));
    const bool parses_special = boolean_field(refusal, body, "parse_special", true);
    const bool with_pieces = boolean_field(refusal, body, "with_pieces", false);
    if (!refusal->status)
        add_text_prompt(exchange, text,
                        (adds_special ? 0 : TAMIS_TOKENIZE_BARE) |
                            (parses_special ? TAMIS_TOKENIZE_SPECIAL : 0));
    const struct prompt *prompt = exchange->prompts;
    put(&exchange->output, "{'tokens':[");
    for (int64_t i = 0; !refusal->status && i < prompt->count; i++)
        if (with_pieces)
            put_piece(exchange, prompt->tokens[i]);
        else
            put(&exchange->output, "%,%d", prompt->tokens[i]);
    put(&exchange->output, "]}");
    (void)exchange_grow_answer(exchange, exchange->output.length);
    exchange->is_answered = true;
}

static void detokenize(struct exchange *exchange) {
    add_token_prompt(exchange, "tokens",
                     required_field(&exchange->refusal, exchange->body, "tokens", json_type_array));
    struct output text = {0};
    spell_prompt(exchange->service, exchange->prompts, &text);
    if (exchange_grow_answer(exchange, text.length))
        put(&exchange->output, "{'content':%o}", &text);
    output_free(&text);
    exchange->is_answered = true;
}

const struct protocol tokenize_protocol = {
    .id_prefix = "", .read = tokenize_text, .put_error = put_openai_error};
const struct protocol detokenize_protocol = {
    .id_prefix = "", .read = detokenize, .put_error = put_openai_error};
