// The input is a Jinja template, and then after a NUL a chat request. Whatever the template does with the
// request, a byte that only the request holds must still be known as the request's.
#include <string.h>

#include "support.h"
#include "text/chat/chat.h"

// Far below the product's, so that an endless template takes little of the fuzzer's time.
static const struct machine_limits limits = {.steps = 200000, .memory = 4 << 20, .string_bytes = 1 << 20};

static void check_origins(const char *source, const struct string *text) {
    touch(text->bytes, text->length);
    if (strchr(source, '`') || strstr(source, "60") || strstr(source, "140")) // itself, or by an escape
        return;
    for (size_t at = 0; at < text->length; at++)
        REQUIRE(text->bytes[at] != '`' || string_origin(text, at) != ORIGIN_TEMPLATE);
}

static void render(const tamis_chat_template *template, const char *source, const char *json, size_t bytes) {
    struct error error;
    struct machine machine = {.error = &error, .limits = limits};
    struct value request;
    const struct string *text;
    if (chat_read_request(&machine, json, bytes, &request) == TAMIS_OK &&
        chat_render_request(&machine, template, request, CHAT_FOR_REPLY, &text) == TAMIS_OK) {
        check_origins(source, text);
        tamis_chat_prompt *prompt = NULL;
        REQUIRE(tamis_chat_render(fuzz_context(), template, json, bytes, &prompt) == TAMIS_OK);
        tamis_chat_prompt_destroy(prompt);
    }
    machine_free(&machine);
}

int LLVMFuzzerTestOneInput(const uint8_t *data, size_t size) {
    static tamis_vocabulary *vocabulary;
    if (!vocabulary)
        REQUIRE(tamis_vocabulary_load(fuzz_context(), "vocabulary.gguf", &vocabulary) == TAMIS_OK);
    char *source = strndup(size ? (const char *)data : "", size);
    REQUIRE(source);
    const size_t used = strlen(source) + (strlen(source) < size);
    tamis_chat_options options = TAMIS_CHAT_OPTIONS;
    options.jinja = source;
    tamis_chat_template *template;
    if (accepted(tamis_chat_template_create(fuzz_context(), vocabulary, &options, &template)))
        render(template, source, size ? (const char *)data + used : "", size - used);
    tamis_chat_template_destroy(template);
    free(source);
    return 0;
}
