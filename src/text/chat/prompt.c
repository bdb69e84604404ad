// A rendered text as tokens. Control tokens and the template's markers are looked for only where the template
// wrote them. What lies between two of them, whoever wrote it, is tokenized together, as in transformers.
#include <inttypes.h>
#include <stdlib.h>

#include "base/context.h"
#include "base/sizes.h"
#include "io/json.h"
#include "text/chat/chat.h"
#include "text/tokenizer/stripping.h"

static bool holds(struct gguf_string spelling, const char *word) {
    return memmem(spelling.data, spelling.length, word, strlen(word)) != NULL;
}

// A model must read back the tags of reasoning and calls that it wrote. Not those of turns, or a user could
// have one made by asking the model to repeat its spelling.
static bool answer_may_spell(const tamis_vocabulary *vocabulary, const struct literal *literal) {
    const struct gguf_string spelling = literal->spelling;
    if (literal->control || vocabulary->ends_text[literal->token])
        return is_reasoning_tag(spelling);
    return holds(spelling, "think") || holds(spelling, "call") || holds(spelling, "arg_");
}

static enum origin worst_origin(const struct string *text, size_t start, size_t length) {
    enum origin worst = ORIGIN_TEMPLATE;
    for (size_t at = start; at < start + length; at++)
        worst = larger(worst, string_origin(text, at));
    return worst;
}

// The longest reserved token that may start here, or NO_TOKEN.
static int32_t match_reserved(const tamis_chat_template *chat_template, const struct string *text,
                              size_t at) {
    const tamis_vocabulary *vocabulary = chat_template->vocabulary;
    const struct literal_filter reserved = {LITERAL_CONTROL | LITERAL_RAW | LITERAL_NORMALIZED,
                                            chat_template->reserved, true};
    const struct literal *literal =
        literals_match_some(&vocabulary->literals, text->bytes + at, text->length - at, reserved);
    if (literal) {
        const enum origin origin = worst_origin(text, at, literal->spelling.length);
        if (origin == ORIGIN_TEMPLATE || (origin == ORIGIN_ANSWER && answer_may_spell(vocabulary, literal)))
            return literal->token;
        size_t own = 0; // a shorter one may lie within what the template wrote
        while (string_origin(text, at + own) == ORIGIN_TEMPLATE)
            own++;
        if (own > 0 &&
            (literal = literals_match_some(&vocabulary->literals, text->bytes + at, own, reserved)))
            return literal->token;
    }
    // Some files do not mark these two as control tokens.
    for (int i = 0; i < 2; i++) {
        const int32_t token = i ? vocabulary->eos : vocabulary->bos;
        const struct gguf_string spelling =
            token == NO_TOKEN ? (struct gguf_string){0} : vocabulary->spellings[token];
        if (spelling.length > 0 && spelling.length <= text->length - at &&
            *spelling.data == text->bytes[at] &&
            memcmp(spelling.data, text->bytes + at, spelling.length) == 0 &&
            worst_origin(text, at, spelling.length) == ORIGIN_TEMPLATE)
            return token;
    }
    return NO_TOKEN;
}

tamis_status chat_encode(struct text_encoder *encoder, const tamis_chat_template *chat_template,
                         const struct string *text) {
    TRY(encoder_check_length(encoder->error, text->length));
    encoder->reserved = chat_template->reserved;
    encoder->no_space_prefix = chat_template->spells_spaces;
    size_t start = 0;
    for (size_t at = 0; at < text->length;) {
        const int32_t token =
            string_origin(text, at) == ORIGIN_REQUEST ? NO_TOKEN : match_reserved(chat_template, text, at);
        if (token == NO_TOKEN) {
            at++;
            continue;
        }
        const tamis_vocabulary *vocabulary = chat_template->vocabulary;
        const size_t end = at - stripped_before(vocabulary, token, text->bytes + start, at - start);
        TRY(encoder_encode_plain(encoder, text->bytes + start, end - start));
        emit(encoder, token);
        at += vocabulary->spellings[token].length;
        start = at += stripped_after(vocabulary, token, text->bytes + at, text->length - at);
    }
    return encoder_encode_plain(encoder, text->bytes + start, text->length - start);
}

// A token a byte is nearly always enough. If not, the first pass gives the count for a second.
static tamis_status fill_prompt(struct error *error, const tamis_chat_template *chat_template,
                                const struct string *text, int64_t most_tokens, tamis_chat_prompt *prompt) {
    prompt->text = malloc(text->length + 1);
    if (!prompt->text)
        return FAIL_NO_MEMORY(error);
    *(char *)mempcpy(prompt->text, text->bytes, text->length) = '\0';
    prompt->bytes = text->length;
    prompt->count = smaller((int64_t)text->length + 1, most_tokens);
    tamis_status status;
    do {
        free(prompt->tokens);
        prompt->tokens = malloc((size_t)prompt->count * sizeof *prompt->tokens);
        if (!prompt->tokens)
            return FAIL_NO_MEMORY(error);
        struct text_encoder encoder = {.error = error,
                                       .vocabulary = chat_template->vocabulary,
                                       .stops_at_capacity = prompt->count == most_tokens,
                                       .tokens = prompt->tokens,
                                       .capacity = prompt->count};
        status = encoder_close(&encoder, chat_encode(&encoder, chat_template, text), &prompt->count);
    } while (status == TAMIS_TOO_SMALL && prompt->count <= most_tokens);
    if (status == TAMIS_TOO_SMALL)
        return FAIL(error, status, "the prompt has more than the %" PRId64 " tokens of 'max_prompt_tokens'",
                    most_tokens);
    return status;
}

tamis_status chat_render_json(struct error *error, const tamis_chat_template *chat_template,
                              json_object *request, size_t bytes, enum chat_purpose purpose,
                              tamis_chat_prompt **prompt) {
    const json_object *limit = json_member(request, "max_prompt_tokens");
    int64_t most_tokens = INT64_MAX;
    if (limit && !json_integer(limit, 1, INT64_MAX, &most_tokens))
        return FAIL(error, TAMIS_INVALID_ARGUMENT, "'max_prompt_tokens' must be a whole number above 0");
    tamis_chat_prompt *made = calloc(1, sizeof *made);
    if (!made)
        return FAIL_NO_MEMORY(error);
    struct error cause; // so that an attempt that was made good leaves none
    struct machine machine = {.error = &cause, .limits = chat_limits((int64_t)bytes)};
    struct value parsed;
    const struct string *text;
    tamis_status status = chat_take_request(&machine, request, &parsed);
    if (status == TAMIS_OK)
        status = chat_render_request(&machine, chat_template, parsed, purpose, &text);
    if (status == TAMIS_OK)
        status = fill_prompt(&cause, chat_template, text, most_tokens, made);
    machine_free(&machine);
    if (status != TAMIS_OK) {
        *error = cause;
        tamis_chat_prompt_destroy(made);
        return status;
    }
    *prompt = made;
    return TAMIS_OK;
}

tamis_status tamis_chat_render(tamis_context *context, const tamis_chat_template *chat_template,
                               const char *request, size_t request_bytes, tamis_chat_prompt **prompt) {
    if (prompt)
        *prompt = NULL;
    TRY(context_check(context));
    struct error *error = &context->error;
    if (!chat_template || (!request && request_bytes > 0) || !prompt)
        return FAIL(error, TAMIS_INVALID_ARGUMENT,
                    "tamis_chat_render: chat_template, request or prompt is NULL");
    json_object *parsed;
    tamis_status status = chat_parse_request(error, request, request_bytes, &parsed);
    if (status == TAMIS_OK)
        status = chat_render_json(error, chat_template, parsed, request_bytes, CHAT_AS_GIVEN, prompt);
    json_object_put(parsed);
    return status;
}

const int32_t *tamis_chat_prompt_tokens(const tamis_chat_prompt *prompt, int64_t *count) {
    if (count)
        *count = prompt ? prompt->count : 0;
    return prompt ? prompt->tokens : NULL;
}

const char *tamis_chat_prompt_text(const tamis_chat_prompt *prompt, size_t *bytes) {
    if (bytes)
        *bytes = prompt ? prompt->bytes : 0;
    return prompt ? prompt->text : NULL;
}

void tamis_chat_prompt_destroy(tamis_chat_prompt *prompt) {
    if (!prompt)
        return;
    free(prompt->text);
    free(prompt->tokens);
    free(prompt);
}
