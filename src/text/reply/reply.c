// Splits a model's tokens into text, reasoning and calls. Tokens become valid UTF-8, with the control tokens
// that are markers spelled in it. That input waits only while it may be the start of a marker or a call.
#include <stdlib.h>

#include "base/context.h"
#include "text/calls/calls.h"
#include "text/holdback.h"
#include "text/reply/turn.h"

#define REPLACEMENT_CHARACTER "\xef\xbf\xbd"

enum {
    ID_LENGTH = 9,      // Mistral's templates refuse any other
    PIECE_BYTES = 256,  // that the holdback takes at once
    RESCAN_SHARE = 16,  // input that waits is read again when it has grown by this part, so time is linear
    MAX_BAD_CALLS = 64, // each may be read to the end of the input, so after these the rest is text
};

// Text or reasoning. White space waits for what follows, since it may only lead up to a marker.
struct stream {
    struct buffer whole; // what has been sent
    struct buffer spaces;
    size_t taken; // bytes of the input, which are in the two above, in the holdback or past a stop string
    bool has_begun;
};

struct queued_delta {
    tamis_delta delta;
    size_t text, name, id; // their places among the strings
};

struct tamis_reply {
    const tamis_turn *turn;
    enum part part;
    bool may_think;
    const struct call_format *format; // of the last call
    size_t gap;                       // bytes of white space to pass, where the rest is kept

    char character[4]; // the start of one
    int character_bytes;
    struct buffer input;
    size_t wanted; // the length at which to read it again

    struct stream text, reasoning;
    struct holdback holdback;
    void *holdback_memory;
    struct call call;
    struct buffer calls; // as a message's JSON
    int32_t call_count, bad_calls;
    int64_t tokens, reasoning_tokens;
    uint64_t hash;

    struct buffer deltas, strings; // of the last event; the first holds struct queued_delta
    size_t taken;
    struct buffer message;
};

static struct queued_delta *queued(const tamis_reply *reply) {
    return (struct queued_delta *)reply->deltas.bytes;
}

static size_t queue_length(const tamis_reply *reply) {
    return reply->deltas.length / sizeof(struct queued_delta);
}

static size_t add_string(tamis_reply *reply, const char *text, size_t bytes) {
    const size_t place = reply->strings.length;
    buffer_add(&reply->strings, text, bytes);
    buffer_add(&reply->strings, "", 1);
    return place;
}

static void queue(tamis_reply *reply, struct queued_delta item, const char *text, size_t bytes) {
    item.delta.struct_size = sizeof item.delta;
    item.delta.text_bytes = bytes;
    item.delta.calls = reply->call_count;
    item.text = add_string(reply, text, bytes);
    buffer_add(&reply->deltas, (const char *)&item, sizeof item);
}

// Joins it to the last delta, if that is of the same kind.
static void send(tamis_reply *reply, tamis_delta_kind kind, const char *text, size_t bytes) {
    if (bytes == 0 || reply->strings.failed)
        return;
    buffer_add(kind == TAMIS_DELTA_TEXT ? &reply->text.whole : &reply->reasoning.whole, text, bytes);
    const size_t count = queue_length(reply);
    if (count == 0 || queued(reply)[count - 1].delta.kind != kind) {
        queue(reply, (struct queued_delta){.delta.kind = kind}, text, bytes);
        return;
    }
    reply->strings.length--;
    (void)add_string(reply, text, bytes);
    queued(reply)[count - 1].delta.text_bytes += bytes;
}

static void send_end(tamis_reply *reply, tamis_finish finish, const char *stop, size_t bytes) {
    queue(reply, (struct queued_delta){.delta = {.kind = TAMIS_DELTA_END, .finish = finish}}, stop, bytes);
    reply->part = PART_END;
}

static void send_until_stop(tamis_reply *reply, const char *text, size_t bytes) {
    struct holdback *holdback = &reply->holdback;
    for (size_t at = 0; at < bytes && reply->part != PART_END; at += PIECE_BYTES) {
        const bool stops = holdback_add(holdback, text + at, (size_t)smaller(bytes - at, PIECE_BYTES));
        send(reply, TAMIS_DELTA_TEXT, holdback->text, holdback->released);
        if (!stops)
            continue;
        const char *stop = reply->turn->stops[holdback->stopped_by];
        const size_t stop_bytes = reply->turn->stop_bytes[holdback->stopped_by];
        send(reply, TAMIS_DELTA_TEXT, stop, reply->turn->keeps_stop ? stop_bytes : 0);
        send_end(reply, TAMIS_FINISH_STOP, stop, stop_bytes);
    }
}

static void release_held_text(tamis_reply *reply) {
    (void)holdback_add(&reply->holdback, NULL, 0);
    holdback_flush(&reply->holdback, false);
    send(reply, TAMIS_DELTA_TEXT, reply->holdback.text, reply->holdback.released);
}

// Takes the next byte of text or reasoning. A control token adds nothing.
static void take_byte(tamis_reply *reply, struct scanner *scanner) {
    const tamis_turn *turn = reply->turn;
    const bool is_text = reply->part != PART_REASONING;
    struct stream *stream = is_text ? &reply->text : &reply->reasoning;
    const char *byte = scanner->at;
    scan_step(scanner);
    if ((uint8_t)*byte == TOKEN_START)
        return;
    if (is_white_space(*byte) && !stream->has_begun && !(is_text && turn->keeps_spaces))
        return;
    stream->taken++;
    if (is_white_space(*byte) && (!is_text || turn->calls)) {
        buffer_add(&stream->spaces, byte, 1);
        return;
    }
    stream->has_begun = true;
    if (is_text) {
        send_until_stop(reply, stream->spaces.bytes, stream->spaces.length);
        send_until_stop(reply, byte, 1);
    } else {
        send(reply, TAMIS_DELTA_REASONING, stream->spaces.bytes, stream->spaces.length);
        send(reply, TAMIS_DELTA_REASONING, byte, 1);
    }
    stream->spaces.length = 0;
}

// A line feed keeps it apart from an earlier part of its kind.
static void begin_part(tamis_reply *reply, enum part part) {
    struct stream *stream = part == PART_TEXT ? &reply->text : &reply->reasoning;
    if (stream->has_begun && stream->spaces.length == 0) {
        buffer_add_text(&stream->spaces, "\n");
        stream->taken++;
    }
    reply->part = part;
}

static void finish(tamis_reply *reply, tamis_finish cause) {
    if (reply->call_count == 0)
        send_until_stop(reply, reply->text.spaces.bytes, reply->text.spaces.length);
    if (reply->part == PART_END)
        return;
    release_held_text(reply);
    send_end(reply, cause, "", 0);
}

// From the prompt and the calls so far, so that a seed repeats a whole conversation.
static void make_id(tamis_reply *reply, char id[ID_LENGTH]) {
    static const char digits[] = "abcdefghijklmnopqrstuvwxyzABCDEFGHIJKLMNOPQRSTUVWXYZ0123456789";
    const struct buffer parts[] = {reply->call.name, reply->call.arguments};
    for (size_t part = 0; part < COUNT_OF(parts); part++)
        for (size_t at = 0; at < parts[part].length; at++)
            reply->hash = hash_more(reply->hash, (uint8_t)parts[part].bytes[at]);
    uint64_t number = reply->hash;
    for (int i = 0; i < ID_LENGTH; i++, number /= sizeof digits - 1)
        id[i] = digits[number % (sizeof digits - 1)];
}

static void send_call(tamis_reply *reply, const struct call_format *format) {
    const struct buffer *name = &reply->call.name, *arguments = &reply->call.arguments;
    char id[ID_LENGTH];
    make_id(reply, id);
    release_held_text(reply);
    struct queued_delta item = {.delta.kind = TAMIS_DELTA_CALL};
    item.name = add_string(reply, name->bytes, name->length);
    item.id = add_string(reply, id, ID_LENGTH);
    queue(reply, item, arguments->bytes, arguments->length);

    struct buffer *json = &reply->calls;
    buffer_add_text(json, reply->call_count++ ? ",{\"id\":" : "{\"id\":");
    buffer_add_quoted(json, id, ID_LENGTH);
    buffer_add_text(json, ",\"type\":\"function\",\"function\":{\"name\":");
    buffer_add_quoted(json, name->bytes, name->length);
    buffer_add_text(json, ",\"arguments\":");
    buffer_add_quoted(json, arguments->bytes, arguments->length);
    buffer_add_text(json, "}}");

    reply->format = format;
    reply->part = PART_CALLS;
    reply->may_think = false;
    if (reply->turn->one_call)
        finish(reply, TAMIS_FINISH_END);
}

// The functions below each read one thing, and change nothing if that starves the scanner.

static bool passes(struct scanner *scanner, const char *marker) {
    return !scanner->is_starved && scan_marker(scanner, marker) && !scanner->is_starved;
}

static bool read_first_call(tamis_reply *reply, struct scanner *scanner) {
    const tamis_turn *turn = reply->turn;
    bool was_opened = false;
    for (const struct call_format *format = turn->calls; format && reply->bad_calls < MAX_BAD_CALLS;
         format = next_variant(format)) {
        const char *opening = *format->begin ? format->begin : format->call, *start = scanner->at;
        if (format->leads && reply->part != PART_START)
            continue;
        const bool opens = scan_literal(scanner, opening, strcspn(opening, "% \n"));
        scanner->at = start;
        was_opened |= opens && !format->leads;
        if (opens && scan_call(scanner, format, format->begin, &turn->tools, &reply->call)) {
            send_call(reply, format);
            return true;
        }
    }
    reply->bad_calls += was_opened && reply->part == PART_TEXT && !scanner->is_starved;
    return false;
}

static void read_start(tamis_reply *reply, struct scanner *scanner) {
    const struct reasoning_format *format = reply->turn->reasoning;
    if (is_white_space(*scanner->at) && (!reply->turn->keeps_spaces || reply->gap > 0)) {
        reply->gap -= reply->gap > 0;
        scanner->at++;
    } else if (format && reply->may_think && passes(scanner, format->open)) {
        begin_part(reply, PART_REASONING);
    } else if (format && passes(scanner, format->next_message)) {
        return;
    } else if ((format &&
                (passes(scanner, format->answer_opens[0]) || passes(scanner, format->answer_opens[1]))) ||
               (!read_first_call(reply, scanner) && !scanner->is_starved)) {
        begin_part(reply, PART_TEXT);
    }
}

static void read_reasoning(tamis_reply *reply, struct scanner *scanner) {
    const struct reasoning_format *format = reply->turn->reasoning;
    if (passes(scanner, format->close)) {
        reply->part = PART_START;
        reply->may_think = has_headers(format);
        reply->gap = strlen(format->gap);
    } else if (!scanner->is_starved) {
        take_byte(reply, scanner);
    }
}

// A constrained answer may spell any marker.
static void read_text(tamis_reply *reply, struct scanner *scanner) {
    const tamis_turn *turn = reply->turn;
    const bool is_free = turn->answer.kind == ANSWER_FREE;
    if (is_free && turn->reasoning && passes(scanner, turn->reasoning->answer_close))
        reply->part = PART_START;
    else if (!((is_free || turn->must_call) && read_first_call(reply, scanner)) && !scanner->is_starved)
        take_byte(reply, scanner);
}

static void read_next_call(tamis_reply *reply, struct scanner *scanner) {
    const struct call_format *format = reply->format;
    if (scan_call(scanner, format, format->between, &reply->turn->tools, &reply->call))
        send_call(reply, format);
    else if (passes(scanner, format->end) || !scanner->is_starved)
        reply->part = PART_START;
}

static void read_input(tamis_reply *reply, enum ending ending) {
    struct buffer *input = &reply->input;
    if (input->length == 0 || (ending == MORE_MAY_COME && input->length < reply->wanted))
        return;
    struct scanner scanner = {reply->turn->vocabulary, input->bytes, input->bytes + input->length, ending,
                              false};
    while (scanner.at < scanner.end && reply->part != PART_END && !scanner.is_starved) {
        const char *start = scanner.at;
        if (reply->part == PART_START)
            read_start(reply, &scanner);
        else if (reply->part == PART_REASONING)
            read_reasoning(reply, &scanner);
        else if (reply->part == PART_TEXT)
            read_text(reply, &scanner);
        else
            read_next_call(reply, &scanner);
        if (scanner.is_starved)
            scanner.at = start;
    }
    buffer_drop(input, (size_t)(scanner.at - input->bytes));
    reply->wanted = input->length + input->length / RESCAN_SHARE;
}

static void break_character(tamis_reply *reply) {
    if (reply->character_bytes > 0)
        buffer_add_text(&reply->input, REPLACEMENT_CHARACTER);
    reply->character_bytes = 0;
}

// The second byte's bounds exclude overlong forms, surrogates and what lies past U+10FFFF.
static bool continues_character(const tamis_reply *reply, uint8_t byte) {
    const uint8_t first = reply->character_bytes == 1 ? (uint8_t)reply->character[0] : 0;
    return byte >= (first == 0xe0   ? 0xa0
                    : first == 0xf0 ? 0x90
                                    : 0x80) &&
           byte <= (first == 0xed   ? 0x9f
                    : first == 0xf4 ? 0x8f
                                    : 0xbf);
}

// Replaces what is not UTF-8 as Python and browsers do: one U+FFFD for each broken start of a character.
static void add_byte(tamis_reply *reply, uint8_t byte) {
    if (!continues_character(reply, byte))
        break_character(reply);
    reply->character[reply->character_bytes++] = (char)byte;
    const uint8_t first = (uint8_t)reply->character[0];
    if (first >= 0x80 && (first < 0xc2 || first > 0xf4)) {
        break_character(reply);
    } else if (reply->character_bytes == (first < 0x80 ? 1 : first < 0xe0 ? 2 : first < 0xf0 ? 3 : 4)) {
        buffer_add(&reply->input, reply->character, (size_t)reply->character_bytes);
        reply->character_bytes = 0;
    }
}

static void add_token(tamis_reply *reply, int32_t token) {
    const tamis_turn *turn = reply->turn;
    const tamis_vocabulary *vocabulary = turn->vocabulary;
    const struct gguf_string text = vocabulary->texts[token], spelling = vocabulary->spellings[token];
    if (text.length > 0 && !vocabulary->ends_text[token]) {
        for (size_t at = 0; at < text.length; at++)
            add_byte(reply, (uint8_t)text.data[at]);
    } else if (spelling.length > 0 &&
               formats_spell(turn->reasoning, turn->calls, spelling.data, spelling.length)) {
        break_character(reply);
        buffer_add(&reply->input, (const char[]){(char)TOKEN_START}, 1);
        buffer_add(&reply->input, spelling.data, spelling.length);
        buffer_add(&reply->input, (const char[]){(char)TOKEN_END}, 1);
    }
}

static bool lacks_memory(const tamis_reply *reply) {
    return reply->input.failed || reply->text.whole.failed || reply->text.spaces.failed ||
           reply->reasoning.whole.failed || reply->reasoning.spaces.failed || reply->call.lacks_memory ||
           reply->calls.failed || reply->deltas.failed || reply->strings.failed;
}

tamis_status tamis_reply_read(tamis_context *context, tamis_reply *reply, const tamis_event *event) {
    TRY(context_check(context));
    if (!reply || !event)
        return FAIL(&context->error, TAMIS_INVALID_ARGUMENT, "tamis_reply_read: reply or event is NULL");
    reply->deltas.length = reply->strings.length = reply->taken = 0;
    if (reply->part != PART_END && !lacks_memory(reply)) {
        const bool was_reasoning = reply->part == PART_REASONING;
        const bool had_answer = reply->text.has_begun || reply->call_count > 0;
        const size_t reasoning_bytes = reply->reasoning.whole.length;
        reply->tokens += event->token >= 0;
        if (event->token >= 0 && event->token < reply->turn->vocabulary->size)
            add_token(reply, event->token);
        if (event->finish == TAMIS_FINISH_END) // a reply that is cut short may well be within a character
            break_character(reply);
        if (!reply->input.failed)
            read_input(reply, !event->finish                      ? MORE_MAY_COME
                              : event->finish == TAMIS_FINISH_END ? ENDED_BY_MODEL
                                                                  : CUT_SHORT);
        if (event->finish && reply->part != PART_END)
            finish(reply, event->finish);
        if (was_reasoning || reply->part == PART_REASONING || reply->reasoning.whole.length > reasoning_bytes)
            reply->reasoning_tokens = had_answer ? reply->reasoning_tokens + 1 : reply->tokens;
    }
    if (!lacks_memory(reply))
        return TAMIS_OK;
    reply->deltas.length = 0;
    return FAIL_NO_MEMORY(&context->error);
}

// Text that waits, or that a stop string has cut off, and the input behind it.
static size_t held_bytes(const tamis_reply *reply) {
    const size_t count = queue_length(reply);
    const tamis_finish finish = queued(reply)[count - 1].delta.finish;
    if (finish ? finish != TAMIS_FINISH_STOP : reply->part != PART_TEXT)
        return 0;
    size_t bytes = reply->text.taken - reply->text.whole.length + (size_t)reply->character_bytes;
    bool in_control = false;
    for (size_t at = 0; at < reply->input.length; at++) {
        in_control |= (uint8_t)reply->input.bytes[at] == TOKEN_START;
        bytes += !in_control;
        in_control &= (uint8_t)reply->input.bytes[at] != TOKEN_END;
    }
    return bytes;
}

const tamis_delta *tamis_reply_next(tamis_reply *reply) {
    if (!reply || reply->taken == queue_length(reply))
        return NULL;
    struct queued_delta *item = &queued(reply)[reply->taken++];
    tamis_delta *delta = &item->delta;
    delta->text = reply->strings.bytes + item->text;
    delta->reasoning_tokens = reply->reasoning_tokens;
    delta->held_bytes = reply->taken > 1 ? queued(reply)[0].delta.held_bytes : held_bytes(reply);
    if (delta->kind == TAMIS_DELTA_CALL) {
        delta->name = reply->strings.bytes + item->name;
        delta->id = reply->strings.bytes + item->id;
    }
    return delta;
}

tamis_status tamis_reply_message(tamis_context *context, tamis_reply *reply, const char **json) {
    if (json)
        *json = NULL;
    TRY(context_check(context));
    if (!reply || !json)
        return FAIL(&context->error, TAMIS_INVALID_ARGUMENT, "tamis_reply_message: reply or json is NULL");
    struct buffer *message = &reply->message;
    const struct buffer *text = &reply->text.whole, *reasoning = &reply->reasoning.whole;
    message->length = 0;
    message->failed = false;
    buffer_add_text(message, "{\"role\":\"assistant\",\"content\":");
    if (text->length == 0 && reply->call_count > 0)
        buffer_add_text(message, "null");
    else
        buffer_add_quoted(message, text->bytes, text->length);
    if (reasoning->length > 0) {
        buffer_add_text(message, ",\"reasoning_content\":");
        buffer_add_quoted(message, reasoning->bytes, reasoning->length);
    }
    if (reply->call_count > 0) {
        buffer_add_text(message, ",\"tool_calls\":[");
        buffer_add(message, reply->calls.bytes, reply->calls.length);
        buffer_add_text(message, "]");
    }
    buffer_add_text(message, "}");
    if (message->failed || lacks_memory(reply))
        return FAIL_NO_MEMORY(&context->error);
    *json = message->bytes;
    return TAMIS_OK;
}

tamis_status tamis_reply_create(tamis_context *context, const tamis_turn *turn, tamis_reply **reply) {
    if (reply)
        *reply = NULL;
    TRY(context_check(context));
    if (!turn || !reply)
        return FAIL(&context->error, TAMIS_INVALID_ARGUMENT, "tamis_reply_create: turn or reply is NULL");
    const struct holdback_setup setup = {turn->stops, turn->stop_bytes, turn->stop_count, PIECE_BYTES};
    struct carver carver = {0};
    (void)holdback_carve(&carver, &setup);
    tamis_reply *made = malloc(sizeof *made);
    carver = (struct carver){.base = malloc(carver.used)};
    if (!made || !carver.base) {
        free(made);
        free(carver.base);
        return FAIL_NO_MEMORY(&context->error);
    }
    *made = (tamis_reply){.turn = turn,
                          .part = turn->first_part,
                          .may_think = turn->may_think,
                          .holdback = holdback_carve(&carver, &setup),
                          .holdback_memory = carver.base,
                          .hash = turn->hash};
    *reply = made;
    return TAMIS_OK;
}

void tamis_reply_destroy(tamis_reply *reply) {
    if (!reply)
        return;
    const struct buffer buffers[] = {reply->input,           reply->text.whole,       reply->text.spaces,
                                     reply->reasoning.whole, reply->reasoning.spaces, reply->calls,
                                     reply->deltas,          reply->strings,          reply->message};
    for (size_t i = 0; i < COUNT_OF(buffers); i++)
        free(buffers[i].bytes);
    call_free(&reply->call);
    free(reply->holdback_memory);
    free(reply);
}
