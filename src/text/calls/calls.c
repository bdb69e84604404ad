#include "text/calls/calls.h"

#include <stdlib.h>

enum { MAX_CALL_VALUES = 1 << 20 };

// A name without quotes ends at any of these.
#define WORD_ENDS " <>[{\""

struct call_reader {
    struct scanner *scanner;
    const struct call_format *format;
    const struct tools *tools;
    struct call *call;
    bool has_arguments;
    bool is_wrapped; // call->arguments also holds the name
    // Of the parameter that is being read.
    struct value_shape shape;
    bool is_strict;
};

static bool scan_pattern(struct call_reader *reader, const char *pattern);

// Up to one of `ends`, or the byte `next` that follows in the pattern.
static struct gguf_string scan_until(struct scanner *scanner, const char *ends, char next) {
    const char *start = scanner->at;
    for (int byte; (byte = scan_peek(scanner)) >= ' ' && byte != TOKEN_START && !strchr(ends, byte) &&
                   (byte != next || next == '%') && scanner->at - start < MAX_WORD_BYTES;)
        scanner->at++;
    return (struct gguf_string){start, (size_t)(scanner->at - start)};
}

static bool parse_json(struct call *call, const char *text, size_t bytes, json_object **value) {
    struct error ignored;
    const tamis_status status = json_parse_value(&ignored, text, (int64_t)bytes,
                                                 (struct json_limits){.values = MAX_CALL_VALUES}, value);
    call->lacks_memory |= status == TAMIS_OUT_OF_MEMORY;
    return status == TAMIS_OK;
}

static bool scan_key(struct call_reader *reader, char next) {
    const struct gguf_string key = scan_until(reader->scanner, "", next);
    struct call *call = reader->call;
    char name[MAX_WORD_BYTES + 1];
    *(char *)mempcpy(name, key.data, key.length) = '\0';
    const struct tool *tool = tools_find(reader->tools, call->name.bytes, call->name.length);
    reader->is_strict = tool && tool->is_strict;
    reader->shape =
        value_shape_of(tool, json_member(json_member(tool ? tool->object : NULL, "properties"), name));
    buffer_add_text(&call->arguments, call->arguments.length > 1 ? "," : "");
    buffer_add_quoted(&call->arguments, key.data, key.length);
    buffer_add_text(&call->arguments, ":");
    return true;
}

// Text may hold the tag that ends it, as long as no other tag comes next.
static bool scan_value_end(struct scanner *scanner, const char *tag) {
    const char *start = scanner->at;
    if (!scan_marker(scanner, tag))
        return false;
    const char *end = scanner->at;
    scan_spaces(scanner);
    const int next = scan_peek(scanner);
    const bool ends = next < 0 || next == '<' || next == TOKEN_START;
    scanner->at = ends ? end : start;
    return ends;
}

static bool scan_json_value(struct call_reader *reader, const char *tag) {
    struct scanner *scanner = reader->scanner;
    struct buffer json = {0};
    json_object *value = NULL;
    bool is_value = scan_value(scanner, NULL, &json) && !json.failed;
    scan_spaces(scanner);
    is_value =
        is_value && scan_value_end(scanner, tag) && parse_json(reader->call, json.bytes, json.length, &value);
    const json_type type = json_object_get_type(value);
    if (reader->shape.form == FORM_EITHER)
        is_value = is_value && type != json_type_string && reader->shape.types & 1U << type;
    if (is_value)
        buffer_add(&reader->call->arguments, json.bytes, json.length);
    reader->call->lacks_memory |= json.failed;
    json_object_put(value);
    free(json.bytes);
    return is_value;
}

// With the rest of the pattern. Where that starts with a line feed, the value lies on lines of its own.
static bool scan_parameter_value(struct call_reader *reader, const char *rest) {
    struct scanner *scanner = reader->scanner;
    const bool on_lines = *rest == '\n';
    scanner->at += on_lines && scan_peek(scanner) == '\n';
    const char *start = scanner->at, *tag = rest + on_lines;
    if (reader->shape.form != FORM_TEXT && scan_json_value(reader, tag))
        return true;
    if (reader->shape.form == FORM_JSON && reader->is_strict) // as text it would be of the wrong type
        return false;
    for (scanner->at = start; scan_peek(scanner) >= 0; scan_step(scanner)) {
        const char *end = scanner->at;
        if (scan_value_end(scanner, tag)) {
            end -= on_lines && end > start && end[-1] == '\n';
            buffer_add_quoted(&reader->call->arguments, start, (size_t)(end - start));
            return true;
        }
    }
    return false;
}

static bool scan_parameters(struct call_reader *reader) {
    struct buffer *arguments = &reader->call->arguments;
    buffer_add_text(arguments, "{");
    for (;;) {
        const char *start = reader->scanner->at;
        const size_t length = arguments->length;
        if (!scan_pattern(reader, reader->format->parameter)) {
            reader->scanner->at = start;
            arguments->length = length;
            buffer_add_text(arguments, "}");
            return true;
        }
    }
}

static bool scan_placeholder(struct call_reader *reader, char placeholder, const char *rest) {
    struct scanner *scanner = reader->scanner;
    struct gguf_string word;
    switch (placeholder) {
    case 's':
        scan_spaces(scanner);
        return true;
    case 'h':
        scan_header(scanner, rest);
        return true;
    case 'i':
    case 'd':
        return scan_until(scanner, WORD_ENDS, *rest).length > 0;
    case 'n':
        word = scan_until(scanner, WORD_ENDS, *rest);
        buffer_add(&reader->call->name, word.data, word.length);
        return word.length > 0 && !reader->call->name.failed;
    case 'k':
        return scan_key(reader, *rest);
    case 'b':
        reader->shape.form = scan_marker(scanner, "true") ? FORM_TEXT : FORM_JSON;
        return reader->shape.form == FORM_TEXT || scan_marker(scanner, "false");
    case 'a':
        return reader->has_arguments = scan_parameters(reader);
    default:
        reader->is_wrapped = placeholder != 'j';
        scan_spaces(scanner);
        return reader->has_arguments = scan_peek(scanner) == '{' &&
                                       scan_value(scanner, reader->format->quote, &reader->call->arguments);
    }
}

static bool scan_pattern(struct call_reader *reader, const char *pattern) {
    struct scanner *scanner = reader->scanner;
    for (;;) {
        const size_t bytes = strcspn(pattern, "%");
        const char placeholder = pattern[bytes] ? pattern[bytes + 1] : '\0';
        const bool opens_line = placeholder == 'v' && pattern[bytes - 1] == '\n';
        if (!scan_literal(scanner, pattern, bytes - opens_line))
            return reader->has_arguments && scanner->ending == ENDED_BY_MODEL && scanner->at == scanner->end;
        if (!placeholder)
            return true;
        pattern += bytes + 2;
        if (placeholder == 'v')
            return scan_parameter_value(reader, pattern);
        if (!scan_placeholder(reader, placeholder, pattern))
            return false;
    }
}

// Takes the name, and returns a new reference to the arguments, which may come as a string or not at all.
static json_object *unwrap(struct call_reader *reader, json_object *whole) {
    struct call *call = reader->call;
    const char *name = json_text(json_member(whole, "name"));
    json_object *arguments = json_member(whole, json_member(whole, "arguments") ? "arguments" : "parameters");
    if (!name || !*name ||
        (reader->format->follows && !(arguments && tools_find(reader->tools, name, strlen(name)))))
        return NULL;
    buffer_add_text(&call->name, name);
    if (arguments && !json_text(arguments))
        return json_object_get(arguments);
    const char *text = arguments ? json_text(arguments) : "{}";
    struct scanner scanner = {.at = text, .end = text + strlen(text), .ending = CUT_SHORT};
    json_object *parsed = NULL;
    call->arguments.length = 0;
    const bool is_value = scan_value(&scanner, NULL, &call->arguments) && !call->arguments.failed;
    scan_spaces(&scanner);
    if (is_value && scanner.at == scanner.end)
        (void)parse_json(call, call->arguments.bytes, call->arguments.length, &parsed);
    return parsed;
}

// Checks the JSON that was gathered, and leaves only the arguments.
static bool finish_call(struct call_reader *reader) {
    struct call *call = reader->call;
    json_object *whole;
    if (call->arguments.failed || !parse_json(call, call->arguments.bytes, call->arguments.length, &whole))
        return false;
    json_object *arguments = reader->is_wrapped ? unwrap(reader, whole) : json_object_get(whole);
    const bool is_call = json_object_is_type(arguments, json_type_object);
    const char *text =
        is_call ? json_object_to_json_string_ext(arguments, JSON_C_TO_STRING_NOSLASHESCAPE) : "";
    call->lacks_memory |= !text;
    call->arguments.length = 0;
    buffer_add_text(&call->arguments, text ? text : "");
    json_object_put(arguments);
    json_object_put(whole);
    return is_call;
}

bool scan_call(struct scanner *scanner, const struct call_format *format, const char *before,
               const struct tools *tools, struct call *call) {
    const char *start = scanner->at;
    struct call_reader reader = {scanner, format, tools, .call = call};
    call->name.length = call->arguments.length = 0;
    const bool found = scan_marker(scanner, before) && scan_pattern(&reader, format->call) &&
                       !scanner->is_starved && finish_call(&reader);
    call->lacks_memory |= call->name.failed || call->arguments.failed;
    if (!found || call->lacks_memory)
        scanner->at = start;
    return found && !call->lacks_memory;
}

void call_free(struct call *call) {
    free(call->name.bytes);
    free(call->arguments.bytes);
}

bool call_format_takes_name(const struct call_format *format, const char *name) {
    const char *placeholder = strstr(format->call, "%n");
    struct scanner scanner = {.at = name, .end = name + strlen(name)};
    return !placeholder || scan_until(&scanner, WORD_ENDS, placeholder[2]).length == strlen(name);
}

static bool holds_call(const struct call_format *format, struct gguf_string text, const char *name,
                       const char *argument, struct call *call) {
    const struct tools tools = {&(struct tool){.name = name}, 1};
    const char *before = format->follows ? format->follows : format->begin;
    // A template is untrusted, and each attempt may read to the end.
    enum { MAX_ATTEMPTS = 64 };
    const char *opening = *before ? before : format->call, *end = text.data + text.length;
    const size_t opening_bytes = strcspn(opening, "% \n");
    const char *at = text.data;
    for (int i = 0; i < MAX_ATTEMPTS && (at = memmem(at, (size_t)(end - at), opening, opening_bytes)); i++) {
        struct scanner scanner = {.at = at++, .end = end, .ending = CUT_SHORT};
        if (scan_call(&scanner, format, before, &tools, call) && strcmp(call->name.bytes, name) == 0 &&
            strstr(call->arguments.bytes, argument))
            return true;
    }
    return false;
}

tamis_status call_format_recognise(struct error *error, const char *source, struct gguf_string text,
                                   const char *name, const char *argument, const struct call_format **found) {
    struct call call = {0};
    *found = NULL;
    for (const struct call_format *format = call_formats; format->call && text.length && !*found; format++)
        if (format->name && holds_call(format, text, name, argument, &call))
            *found = format;
    for (const struct call_format *format = call_formats; format->call && !*found; format++)
        if (format->clue && strstr(source, format->clue))
            *found = format;
    call_free(&call);
    return call.lacks_memory ? FAIL_NO_MEMORY(error) : TAMIS_OK;
}
