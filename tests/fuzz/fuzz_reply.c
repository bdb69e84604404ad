// The input's first byte picks a format of calls. A chat request follows, and then after a NUL what the model
// writes, in which a byte from 0xf0 up is one of the vocabulary's last tokens. The reply must end once, and
// its message and its calls' arguments must be valid JSON.
#include <string.h>

#include "io/json.h"
#include "support.h"
#include "text/calls/formats.h"
#include "text/chat/chat.h"

static const struct call_format *format_at(size_t index) {
    const struct call_format *format = call_formats;
    for (index++; format->call; format++)
        if (format->name && --index == 0)
            return format;
    return call_formats;
}

static void check_object(const char *text, size_t bytes) {
    struct error error;
    json_object *value;
    REQUIRE(json_parse(&error, text, (int64_t)bytes, JSON_CONFIG_LIMITS, &value) == TAMIS_OK);
    json_object_put(value);
}

static void read_reply(const tamis_vocabulary *vocabulary, const tamis_turn *turn, const uint8_t *output,
                       size_t size) {
    tamis_reply *reply;
    REQUIRE(tamis_reply_create(fuzz_context(), turn, &reply) == TAMIS_OK);
    int ends = 0;
    for (size_t at = 0; at <= size; at++) {
        tamis_event event = {.token = -1, .finish = size % 2 ? TAMIS_FINISH_END : TAMIS_FINISH_LENGTH};
        if (at < size)
            event = (tamis_event){.token = output[at] < 0xf0 ? vocabulary->byte_tokens[output[at]]
                                                             : vocabulary->size + output[at] - BYTE_VALUES};
        REQUIRE(tamis_reply_read(fuzz_context(), reply, &event) == TAMIS_OK);
        for (const tamis_delta *delta; (delta = tamis_reply_next(reply));) {
            REQUIRE(ends == 0 && delta->text[delta->text_bytes] == '\0');
            ends += delta->kind == TAMIS_DELTA_END;
            if (delta->kind == TAMIS_DELTA_CALL)
                check_object(delta->text, delta->text_bytes);
        }
    }
    const char *message;
    REQUIRE(ends == 1 && tamis_reply_message(fuzz_context(), reply, &message) == TAMIS_OK);
    check_object(message, strlen(message));
    tamis_reply_destroy(reply);
}

int LLVMFuzzerTestOneInput(const uint8_t *data, size_t size) {
    static tamis_vocabulary *vocabulary;
    static tamis_chat_template *template;
    if (!vocabulary) {
        const tamis_chat_options options = {sizeof options,
                                            .jinja = "{{ messages[0].content }}{# <think> #}"};
        REQUIRE(tamis_vocabulary_load(fuzz_context(), "vocabulary.gguf", &vocabulary) == TAMIS_OK);
        REQUIRE(tamis_chat_template_create(fuzz_context(), vocabulary, &options, &template) == TAMIS_OK);
    }
    if (size == 0)
        return 0;
    template->plain.calls = format_at(data[0]);
    const size_t bytes = strnlen((const char *)data + 1, size - 1), used = 1 + bytes + (1 + bytes < size);
    tamis_turn *turn;
    if (accepted(tamis_turn_create(fuzz_context(), template, (const char *)data + 1, bytes, &turn)))
        read_reply(vocabulary, turn, data + used, size - used);
    tamis_turn_destroy(turn);
    return 0;
}
