// The input's first byte chooses one of the server's endpoints, and the rest is a request's body, up to a
// NUL. What follows that is the model's answer, a token a byte, over vocabulary.gguf in the working folder.
// Whatever the server would send must be JSON, or a stream of events that each hold JSON.
#include <string.h>

#include "server/protocols.h"
#include "target.h"

enum { MAX_ANSWER = 256, CONTEXT_LENGTH = 4096 };

static const struct protocol *const protocols[] = {
    &completions_protocol,  &chat_protocol,     &responses_protocol,  &messages_protocol,
    &count_tokens_protocol, &tokenize_protocol, &detokenize_protocol, &input_tokens_protocol};

static tamis_context *context;
static struct service service;

static void set_up(void) {
    static struct sampling sampling = {.settings = TAMIS_SAMPLING};
    tamis_context_options options = TAMIS_CONTEXT_OPTIONS;
    options.backend = TAMIS_BACKEND_CPU;
    options.threads = 1;
    tamis_vocabulary *vocabulary;
    tamis_chat_template *chat_template;
    tamis_chat_options chat = TAMIS_CHAT_OPTIONS;
    chat.format = "chatml"; // which has tools
    REQUIRE(tamis_context_create(&options, &context) == TAMIS_OK);
    REQUIRE(tamis_vocabulary_load(context, "vocabulary.gguf", &vocabulary) == TAMIS_OK);
    REQUIRE(tamis_chat_template_create(context, vocabulary, &chat, &chat_template) == TAMIS_OK);
    service = (struct service){.name = "fuzz",
                               .model.vocabulary_size = tamis_vocabulary_size(vocabulary) + 1,
                               .context_length = CONTEXT_LENGTH,
                               .vocabulary = vocabulary,
                               .chat_template = chat_template,
                               .sampling = &sampling,
                               .max_tokens = -1,
                               .reasoning_budget = -1,
                               .continues_assistant = true};
}

// A body may be as deep as the limit allows, and a response that repeats a part of it is deeper.
static void require_json(const char *text, size_t bytes) {
    json_tokener *tokener = json_tokener_new_ex(2 * JSON_MAX_DEPTH);
    json_tokener_set_flags(tokener, JSON_TOKENER_STRICT);
    json_object *value = json_tokener_parse_ex(tokener, text, (int)bytes);
    REQUIRE(is_utf8(text, bytes) && json_object_is_type(value, json_type_object) &&
            json_tokener_get_parse_end(tokener) == bytes);
    json_object_put(value);
    json_tokener_free(tokener);
}

static void require_events(const char *text) {
    for (const char *end; *text; text = end + strlen("\n\n")) {
        if (strncmp(text, "event: ", strlen("event: ")) == 0)
            text += strcspn(text, "\n") + 1;
        end = text + strcspn(text, "\n");
        REQUIRE(strncmp(text, "data: ", strlen("data: ")) == 0 && strncmp(end, "\n\n", 2) == 0);
        if (strcmp(text, "data: [DONE]\n\n") != 0)
            require_json(text + strlen("data: "), (size_t)(end - text) - strlen("data: "));
    }
}

// The answer's length chooses how it ends.
static void answer(struct exchange *exchange, int index, const uint8_t *bytes, size_t count) {
    tamis_sampling sampling;
    const tamis_request request = exchange_request(exchange, index, &sampling);
    REQUIRE(request.prompt_tokens <= CONTEXT_LENGTH && request.biases <= TAMIS_MAX_BIASES);
    for (int64_t i = 0; i < request.prompt_tokens; i++)
        REQUIRE(request.prompt[i] >= 0 && request.prompt[i] < service.model.vocabulary_size);
    for (int64_t i = 0; i < request.stop_count; i++)
        REQUIRE(request.stop_bytes[i] > 0 && request.stops[i][request.stop_bytes[i]] == '\0');
    tamis_finish finish = (int)(1 + count % TAMIS_FINISH_ERROR);
    if (finish == TAMIS_FINISH_STOP && request.stop_count == 0)
        finish = TAMIS_FINISH_END;
    for (size_t at = 0; at <= count; at++) {
        const int32_t token = at < count ? bytes[at] : -1;
        const tamis_event event = {.struct_size = sizeof event,
                                   .finish = at < count ? TAMIS_FINISH_NONE : finish,
                                   .token = token,
                                   .top_tokens = &token,
                                   .top_logprobs = &(float){-1},
                                   .top_count = request.top_logprobs > 0,
                                   .text = (const char *)bytes + at,
                                   .text_bytes = at < count,
                                   .error = "the device is lost",
                                   .status = TAMIS_BAD_FILE};
        exchange_take(exchange, index, &event);
    }
}

int LLVMFuzzerTestOneInput(const uint8_t *data, size_t size) {
    if (!context)
        set_up();
    if (size == 0)
        return 0;
    const uint8_t *end = data + size, *body_end = memchr(data + 1, '\0', size - 1);
    const uint8_t *tokens = body_end ? body_end + 1 : end;
    // NOLINTNEXTLINE(bugprone-sizeof-expression): the elements are pointers
    const struct protocol *protocol = protocols[data[0] % COUNT_OF(protocols)];
    struct exchange exchange = {.service = &service, .protocol = protocol, .context = context, .api_key = ""};
    exchange_read(&exchange, (const char *)data + 1, (size_t)((body_end ? body_end : end) - data - 1));
    REQUIRE(exchange.refusal.status == 0 || exchange.refusal.status == HTTP_BAD_REQUEST);
    const bool runs = !exchange.refusal.status && !exchange.is_answered;
    const size_t count = (size_t)(end - tokens);
    for (int i = 0; runs && i < exchange.choice_count; i++)
        answer(&exchange, i, tokens, count < MAX_ANSWER ? count : MAX_ANSWER);
    REQUIRE(exchange_is_over(&exchange));
    exchange_finish(&exchange, runs && exchange.streams);
    if (runs && exchange.streams)
        require_events(exchange.output.bytes);
    else
        require_json(exchange.output.bytes, exchange.output.length);
    exchange_free(&exchange);
    return 0;
}
