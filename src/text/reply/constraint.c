// The grammar of a turn: free reasoning, and then calls or an answer, written as the formats' patterns say.
#include <stdio.h>
#include <stdlib.h>
#include <strings.h>

#include "text/calls/scanner.h"
#include "text/grammar/builder.h"
#include "text/reply/turn.h"

struct writer {
    struct error *error;
    struct grammar_builder *builder;
    const tamis_turn *turn;
    tamis_status status; // of what fails outside the builder
    // What the placeholders stand for.
    const struct tool *tool;
    grammar_rule arguments, key, is_text, value;
    grammar_rule any_text, any_object, unlisted; // which all tools share; RULE_NOTHING until one needs them
    bool skips_schemas; // of the tools that are not strict, which then take any arguments
};

static bool has_failed(const struct writer *writer) {
    return writer->status != TAMIS_OK || grammar_status(writer->builder) != TAMIS_OK;
}

static grammar_rule text_rule(struct writer *writer, const char *text) {
    return grammar_literal(writer->builder, text, strlen(text));
}

static grammar_rule regex_rule(struct writer *writer, const char *regex) {
    return grammar_regex(writer->builder, regex, strlen(regex));
}

static grammar_rule optional(struct writer *writer, grammar_rule rule) {
    return GRAMMAR_CHOICE(writer->builder, RULE_EMPTY, rule);
}

// The control tokens that it spells are those tokens.
static grammar_rule literal_rule(struct writer *writer, const char *text, size_t bytes) {
    struct grammar_builder *builder = writer->builder;
    for (size_t at = 0; at < bytes; at++) {
        const struct literal *control = control_token_at(writer->turn->vocabulary, text + at, bytes - at);
        const size_t end = control ? at + control->spelling.length : 0;
        if (control)
            return GRAMMAR_SEQUENCE(builder, grammar_literal(builder, text, at),
                                    grammar_token(builder, control->token),
                                    literal_rule(writer, text + end, bytes - end));
    }
    return grammar_literal(builder, text, bytes);
}

static grammar_rule wrapped_rule(struct writer *writer, const char *member) {
    struct buffer text = {0};
    buffer_add_text(&text, "{\"name\": ");
    buffer_add_quoted(&text, writer->tool->name, strlen(writer->tool->name));
    buffer_add_text(&text, member);
    if (text.failed)
        writer->status = FAIL_NO_MEMORY(writer->error);
    const grammar_rule opening = text.failed ? RULE_NOTHING : text_rule(writer, text.bytes);
    free(text.bytes);
    return GRAMMAR_SEQUENCE(writer->builder, opening, writer->arguments, text_rule(writer, "}"));
}

static grammar_rule placeholder_rule(struct writer *writer, char placeholder) {
    switch (placeholder) {
    case 's':
        return grammar_space(writer->builder);
    case 'h':
        return RULE_EMPTY;
    case 'i':
        return regex_rule(writer, "[A-Za-z0-9]{9}");
    case 'd':
        return regex_rule(writer, "[0-9]{1,4}");
    case 'n':
        return text_rule(writer, writer->tool->name);
    case 'o':
        return wrapped_rule(writer, ", \"arguments\": ");
    case 'p':
        return wrapped_rule(writer, ", \"parameters\": ");
    case 'k':
        return writer->key;
    case 'b':
        return writer->is_text;
    case 'v':
        return writer->value;
    default:
        return writer->arguments;
    }
}

// NULL is the empty pattern.
static grammar_rule pattern_rule(struct writer *writer, const char *pattern) {
    if (!pattern)
        return RULE_EMPTY;
    const size_t bytes = strcspn(pattern, "%");
    const grammar_rule literal = literal_rule(writer, pattern, bytes);
    if (!pattern[bytes])
        return literal;
    return GRAMMAR_SEQUENCE(writer->builder, literal, placeholder_rule(writer, pattern[bytes + 1]),
                            pattern_rule(writer, pattern + bytes + 2));
}

// The strings of an array.
static grammar_rule choices_rule(struct writer *writer, json_object *array) {
    const size_t room = (size_t)json_length(array) + 1;
    const char **texts = malloc(room * sizeof *texts);
    size_t *bytes = malloc(room * sizeof *bytes);
    int64_t count = 0;
    if (!texts || !bytes)
        writer->status = FAIL_NO_MEMORY(writer->error);
    for (int64_t i = 0; texts && bytes && i < json_length(array); i++) {
        bytes[count] = (size_t)json_object_get_string_len(json_item(array, i));
        texts[count] = json_text(json_item(array, i));
        count += texts[count] != NULL;
    }
    const grammar_rule rule = count ? grammar_literals(writer->builder, texts, bytes, count) : RULE_NOTHING;
    free(texts);
    free(bytes);
    return rule;
}

static uint32_t schema_flags(const struct tool *tool) {
    return tool->is_strict ? 0 : TAMIS_GRAMMAR_LENIENT;
}

static bool skips_schema(const struct writer *writer) {
    return writer->skips_schemas && !writer->tool->is_strict;
}

static grammar_rule refuse(struct writer *writer, const char *keyword) {
    if (!has_failed(writer))
        writer->status = FAIL(writer->error, TAMIS_UNSUPPORTED,
                              "\"%s\" cannot be enforced on the arguments of a call in the format of %s; "
                              "remove it, or 'strict'",
                              keyword, writer->turn->calls->name);
    return RULE_NOTHING;
}

// Up to the marker that ends a value.
static grammar_rule any_text_rule(struct writer *writer) {
    const struct call_format *format = writer->turn->calls;
    const char *end = format->quote ? format->quote : strrchr(format->parameter, '<');
    if (writer->any_text == RULE_NOTHING)
        writer->any_text = grammar_text_without(writer->builder, &end, 1);
    return writer->any_text;
}

// A value may be written as text or as JSON. Either may be RULE_NOTHING.
static grammar_rule parameter_rule(struct writer *writer, grammar_rule key, grammar_rule text,
                                   grammar_rule json) {
    const struct call_format *format = writer->turn->calls;
    const grammar_rule quote = pattern_rule(writer, format->quote);
    const grammar_rule values[] = {json, GRAMMAR_SEQUENCE(writer->builder, quote, text, quote)};
    grammar_rule ways[] = {RULE_NOTHING, RULE_NOTHING};
    writer->key = key;
    for (int is_text = 0; is_text < 2; is_text++) {
        writer->is_text = text_rule(writer, is_text ? "true" : "false");
        writer->value = values[is_text];
        if (writer->value != RULE_NOTHING)
            ways[is_text] = pattern_rule(writer, format->parameter);
    }
    return grammar_choice(writer->builder, ways, 2);
}

// RULE_EMPTY if the format cannot spell its name.
static grammar_rule property_rule(struct writer *writer, const char *key, json_object *schema) {
    const struct tool *tool = writer->tool;
    const char *const banned = writer->turn->calls->quote ? "\"'<:,[]{}" : "\"<>";
    bool is_spelled =
        strlen(key) <= MAX_WORD_BYTES && !(writer->turn->calls->quote && (!*key || *key == ' '));
    for (const char *at = key; *at; at++)
        is_spelled &= (uint8_t)*at >= ' ' && !strchr(banned, *at);
    if (!is_spelled)
        return tool->is_strict ? refuse(writer, "properties") : RULE_EMPTY;
    const struct value_shape shape = value_shape_of(tool, schema);
    grammar_rule text = choices_rule(writer, shape.choices), json = RULE_NOTHING;
    if (shape.form != FORM_JSON && text == RULE_NOTHING)
        text = any_text_rule(writer);
    if (shape.form != FORM_TEXT)
        json = grammar_json(writer->builder, tool->parameters, schema, schema_flags(tool));
    return parameter_rule(writer, text_rule(writer, key), text, json);
}

// Any name, with any value.
static grammar_rule unlisted_rule(struct writer *writer) {
    if (writer->unlisted == RULE_NOTHING)
        writer->unlisted = parameter_rule(writer, regex_rule(writer, "[^\\x00-\\x20\"'<>:,\\[\\]{}]{1,64}"),
                                          any_text_rule(writer),
                                          grammar_json(writer->builder, NULL, NULL, TAMIS_GRAMMAR_LENIENT));
    return writer->unlisted;
}

struct property {
    const char *name;
    json_object *schema;
    bool is_required;
};

static int compare_names(const void *a, const void *b) {
    return strcasecmp(((const struct property *)a)->name, ((const struct property *)b)->name);
}

// In the order in which the prompt shows them. The caller frees them.
static struct property *list_properties(struct writer *writer, int *count) {
    json_object *properties = json_member(writer->tool->object, "properties");
    json_object *required = json_member(writer->tool->object, "required");
    *count = json_object_is_type(properties, json_type_object) ? json_object_object_length(properties) : 0;
    struct property *list = calloc((size_t)*count + 1, sizeof *list);
    json_object *names = json_object_new_object(); // a set
    bool has_memory = list && names;
    for (int64_t i = 0; has_memory && i < json_length(required); i++) {
        const char *name = json_text(json_item(required, i));
        if (name && json_object_object_get_ex(properties, name, NULL))
            has_memory = json_object_object_add(names, name, NULL) == 0;
        else if (writer->tool->is_strict)
            (void)refuse(writer, "required");
    }
    struct property *next = list;
    for (struct json_members each = json_members(properties); has_memory && json_next(&each);)
        *next++ = (struct property){each.name, each.value, json_object_object_get_ex(names, each.name, NULL)};
    json_object_put(names);
    if (!has_memory) {
        writer->status = FAIL_NO_MEMORY(writer->error);
        *count = 0;
    } else if (writer->turn->calls->quote) {
        qsort(list, (size_t)*count, sizeof *list, compare_names);
    }
    return list;
}

// As in JSON, a schema that lists its properties gets no others unless it asks for them.
static bool may_have_unlisted(const json_object *schema) {
    static const char *const with_more[] = {"patternProperties", "anyOf", "oneOf", "allOf", "$ref", NULL};
    const json_object *others = json_member(schema, "additionalProperties");
    return first_keyword(schema, with_more) ||
           (others ? !json_is_false(others) : schema && !json_member(schema, "properties"));
}

// Arguments that are written one by one, outside JSON.
static grammar_rule parameters_rule(struct writer *writer) {
    static const char *const across_properties[] = {"minProperties",
                                                    "maxProperties",
                                                    "patternProperties",
                                                    "propertyNames",
                                                    "dependencies",
                                                    "dependentRequired",
                                                    "dependentSchemas",
                                                    "anyOf",
                                                    "oneOf",
                                                    "allOf",
                                                    "not",
                                                    "if",
                                                    "enum",
                                                    "const",
                                                    "$ref",
                                                    "$dynamicRef",
                                                    NULL};
    struct grammar_builder *builder = writer->builder;
    const char *keyword = first_keyword(writer->tool->object, across_properties);
    if (keyword && writer->tool->is_strict)
        return refuse(writer, keyword);
    const bool has_braces = writer->turn->calls->quote != NULL;
    const grammar_rule comma = text_rule(writer, has_braces ? "," : "");
    // The properties from i on, when none came before them and when one did.
    grammar_rule first = RULE_EMPTY, later = RULE_EMPTY;
    if (skips_schema(writer) || (!writer->tool->is_strict && may_have_unlisted(writer->tool->object))) {
        const grammar_rule unlisted = unlisted_rule(writer);
        later = grammar_repeat(builder, GRAMMAR_SEQUENCE(builder, comma, unlisted), 0, UNBOUNDED);
        first = optional(writer, GRAMMAR_SEQUENCE(builder, unlisted, later));
    }
    int count = 0;
    struct property *properties = skips_schema(writer) ? NULL : list_properties(writer, &count);
    for (int i = count - 1; i >= 0 && !has_failed(writer); i--) {
        const struct property *property = &properties[i];
        const grammar_rule parameter = property_rule(writer, property->name, property->schema);
        if (parameter == RULE_EMPTY)
            continue;
        const grammar_rule given = GRAMMAR_SEQUENCE(builder, parameter, later);
        const grammar_rule added = GRAMMAR_SEQUENCE(builder, comma, given);
        first = property->is_required ? given : GRAMMAR_CHOICE(builder, given, first);
        later = property->is_required ? added : GRAMMAR_CHOICE(builder, added, later);
    }
    free(properties);
    return has_braces ? GRAMMAR_SEQUENCE(builder, text_rule(writer, "{"), first, text_rule(writer, "}"))
                      : first;
}

static bool set_member(json_object *object, const char *name, json_object *value) {
    if (json_object_object_add(object, name, value) == 0)
        return true;
    json_object_put(value);
    return false;
}

// The objects among a schema's instances. With no schema, any object if `is_open`, and else the empty one.
static grammar_rule object_rule(struct writer *writer, json_object *schema, bool is_open, uint32_t flags) {
    if (!schema && !is_open)
        return text_rule(writer, "{}");
    json_object *copy = json_object_new_object();
    bool copied = copy != NULL;
    for (struct json_members each = json_members(schema); copied && json_next(&each);)
        copied = set_member(copy, each.name, json_object_get(each.value));
    json_object *type = copied ? json_object_new_string("object") : NULL;
    if (!type || !set_member(copy, "type", type))
        writer->status = FAIL_NO_MEMORY(writer->error);
    const grammar_rule rule =
        has_failed(writer) ? RULE_NOTHING : grammar_json(writer->builder, copy, copy, flags);
    json_object_put(copy);
    return rule;
}

static grammar_rule any_object_rule(struct writer *writer) {
    if (writer->any_object == RULE_NOTHING)
        writer->any_object = object_rule(writer, NULL, true, 0);
    return writer->any_object;
}

static grammar_rule call_rule(struct writer *writer, const struct tool *tool) {
    const struct call_format *format = writer->turn->calls;
    writer->tool = tool;
    if (tool->is_strict && tool->parameters &&
        !(json_object_is_type(tool->parameters, json_type_object) &&
          value_shape_of(tool, tool->parameters).types & 1U << json_type_object))
        writer->status = FAIL(writer->error, TAMIS_INVALID_ARGUMENT, "'parameters' must describe an object");
    else if (format->parameter)
        writer->arguments = parameters_rule(writer);
    else if (skips_schema(writer))
        writer->arguments = any_object_rule(writer);
    else
        writer->arguments = object_rule(writer, tool->parameters, false, schema_flags(tool));
    if (!has_failed(writer))
        return pattern_rule(writer, format->call);
    char subject[160];
    (void)snprintf(subject, sizeof subject, "'tools': the schema of '%.100s'", tool->name);
    error_prefix(writer->error, subject);
    return RULE_NOTHING;
}

static grammar_rule calls_rule(struct writer *writer) {
    struct grammar_builder *builder = writer->builder;
    const tamis_turn *turn = writer->turn;
    grammar_rule call = RULE_NOTHING;
    for (int64_t i = 0; i < turn->tools.count && !has_failed(writer); i++)
        if (!turn->named_tool || turn->named_tool == &turn->tools.list[i])
            call = GRAMMAR_CHOICE(builder, call_rule(writer, &turn->tools.list[i]), call);
    const grammar_rule another = GRAMMAR_SEQUENCE(builder, pattern_rule(writer, turn->calls->between), call);
    return GRAMMAR_SEQUENCE(builder, pattern_rule(writer, turn->calls->begin), call,
                            grammar_repeat(builder, another, 0, turn->one_call ? 0 : UNBOUNDED),
                            pattern_rule(writer, turn->calls->end));
}

// Text in which no call can be read.
static grammar_rule free_text_rule(struct writer *writer, const struct call_format *format) {
    enum { MAX_MARKERS = 4, MARKER_BYTES = 64 };
    char openings[MAX_MARKERS][MARKER_BYTES];
    const char *markers[MAX_MARKERS] = {"\"parameters\"", "\"arguments\""};
    int count = format->follows ? 2 : 0;
    for (; format && count < MAX_MARKERS; format = next_variant(format)) {
        if (format->leads)
            continue;
        const char *opening = *format->begin ? format->begin : format->call;
        (void)snprintf(openings[count], MARKER_BYTES, "%.*s", (int)strcspn(opening, "% \n"), opening);
        markers[count] = openings[count];
        count++;
    }
    return grammar_text_without(writer->builder, markers, count);
}

static grammar_rule answer_rule(struct writer *writer) {
    const struct answer_format *answer = &writer->turn->answer;
    if (has_failed(writer))
        return RULE_NOTHING;
    grammar_rule rule;
    if (answer->kind == ANSWER_CHOICE)
        rule = choices_rule(writer, answer->source);
    else if (answer->kind == ANSWER_REGEX)
        rule = grammar_regex(writer->builder, json_text(answer->source),
                             (size_t)json_object_get_string_len(answer->source));
    else if (answer->source)
        rule = grammar_json(writer->builder, answer->source, answer->source, 0);
    else
        rule = any_object_rule(writer);
    if (has_failed(writer))
        error_prefix(writer->error, answer->member);
    return rule;
}

// Before a part: enough for any template's layout, and too little to loop on.
static grammar_rule space_rule(struct writer *writer) {
    return writer->turn->keeps_spaces ? RULE_EMPTY : regex_rule(writer, "[ \\n]{0,4}");
}

// What follows the reasoning.
static grammar_rule response_rule(struct writer *writer) {
    struct grammar_builder *builder = writer->builder;
    const tamis_turn *turn = writer->turn;
    const struct reasoning_format *reasoning = turn->first_part == PART_TEXT ? NULL : turn->reasoning;
    const grammar_rule space = space_rule(writer);
    const grammar_rule calls = turn->calls ? calls_rule(writer) : RULE_NOTHING;
    if (turn->must_call)
        return GRAMMAR_SEQUENCE(builder, space, calls);
    grammar_rule opening = pattern_rule(writer, reasoning ? reasoning->answer_opens[0] : NULL);
    grammar_rule answer = RULE_NOTHING;
    if (!reasoning || !has_headers(reasoning))
        opening = optional(writer, opening);
    if (turn->answer.kind != ANSWER_FREE)
        answer = answer_rule(writer);
    else if (turn->calls)
        answer = GRAMMAR_SEQUENCE(builder, free_text_rule(writer, turn->calls),
                                  turn->calls->leads ? RULE_EMPTY : optional(writer, calls));
    return GRAMMAR_SEQUENCE(builder, space,
                            GRAMMAR_CHOICE(builder, calls, GRAMMAR_SEQUENCE(builder, opening, answer)));
}

static grammar_rule reasoning_rule(struct writer *writer) {
    struct grammar_builder *builder = writer->builder;
    const tamis_turn *turn = writer->turn;
    const struct reasoning_format *format = turn->reasoning;
    if (turn->first_part != PART_REASONING && (!turn->may_think || turn->thinking_is_off))
        return RULE_EMPTY;
    const grammar_rule rest = GRAMMAR_SEQUENCE(
        builder, grammar_text_without(builder, &format->close, 1), pattern_rule(writer, format->close),
        pattern_rule(writer, format->next_message), text_rule(writer, turn->keeps_spaces ? format->gap : ""));
    if (turn->first_part == PART_REASONING)
        return rest;
    return optional(writer,
                    GRAMMAR_SEQUENCE(builder, space_rule(writer), pattern_rule(writer, format->open), rest));
}

static tamis_status write_grammar(struct error *error, tamis_turn *turn, bool skips_schemas) {
    struct writer writer = {.error = error, .turn = turn, .skips_schemas = skips_schemas};
    TRY(grammar_begin(error, turn->vocabulary, &writer.builder));
    const grammar_rule reasoning = reasoning_rule(&writer), response = response_rule(&writer);
    if (writer.status == TAMIS_OK)
        return grammar_finish(writer.builder, GRAMMAR_SEQUENCE(writer.builder, reasoning, response),
                              &turn->grammar);
    grammar_abandon(writer.builder);
    return writer.status;
}

tamis_status turn_constrain(struct error *error, tamis_turn *turn) {
    int64_t strict = 0;
    for (int64_t i = 0; i < turn->tools.count; i++)
        strict += turn->tools.list[i].is_strict;
    if (!turn->must_call && turn->answer.kind == ANSWER_FREE && strict == 0)
        return TAMIS_OK;
    const tamis_status status = write_grammar(error, turn, false);
    // The other tools' schemas may have used up the budget, and no request is refused for those.
    return status == TAMIS_UNSUPPORTED && strict < turn->tools.count ? write_grammar(error, turn, true)
                                                                     : status;
}
