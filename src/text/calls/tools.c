#include "text/calls/tools.h"

#include <inttypes.h>
#include <stdlib.h>
#include <string.h>

#include "base/sizes.h"

enum {
    MAX_TOOLS = 4096,
    MAX_SCHEMA_VISITS = 256, // for one parameter, since references may form a circle
    NUMBER_TYPES = 1 << json_type_int | 1 << json_type_double,
    STRING_TYPE = 1 << json_type_string,
    ANY_TYPE = 0xff
};

static json_object *target_of(json_object *document, const json_object *schema) {
    const char *reference = json_text(json_member(schema, "$ref"));
    json_object *target;
    return reference && *reference == '#' && json_pointer_get(document, reference + 1, &target) == 0 ? target
                                                                                                     : NULL;
}

// Whether a schema constrains nothing but by that keyword and by its type.
static bool has_only(const json_object *schema, const char *keyword) {
    static const char *const harmless[] = {"type",     "title",   "description", "default",
                                           "examples", "$schema", "$defs",       "definitions"};
    for (struct json_members each = json_members(schema); json_next(&each);) {
        bool is_known = strcmp(each.name, keyword) == 0;
        for (size_t i = 0; i < COUNT_OF(harmless); i++)
            is_known |= strcmp(each.name, harmless[i]) == 0;
        if (!is_known)
            return false;
    }
    return true;
}

// Pydantic and Zod put enumerations and recursive or named objects behind a "$ref".
static json_object *behind_reference(json_object *document, json_object *schema) {
    json_object *target = has_only(schema, "$ref") ? target_of(document, schema) : NULL;
    return json_object_is_type(target, json_type_object) && !json_member(target, "$id") ? target : schema;
}

static tamis_status read_tool(struct error *error, json_object *source, int64_t index, struct tool *tool) {
    const char *type = json_text(json_member(source, "type"));
    if (type && strcmp(type, "function") != 0)
        return FAIL(error, TAMIS_UNSUPPORTED, "'tools' has one of type '%.60s'; only functions are supported",
                    type);
    json_object *function = json_member(source, "function") ? json_member(source, "function") : source;
    json_object *name = json_member(function, "name"), *strict = json_member(function, "strict");
    const char *schema_name = first_keyword(function, (const char *const[]){TOOL_SCHEMA_NAMES, NULL});
    json_object *schema = schema_name ? json_member(function, schema_name) : NULL;
    *tool = (struct tool){json_text(name), schema, behind_reference(schema, schema), json_is_true(strict)};
    if (!tool->name || !*tool->name || strlen(tool->name) != (size_t)json_object_get_string_len(name))
        return FAIL(error, TAMIS_INVALID_ARGUMENT, "'tools': item %" PRId64 " needs a function with a 'name'",
                    index);
    if (strict && !json_object_is_type(strict, json_type_boolean))
        return FAIL(error, TAMIS_INVALID_ARGUMENT, "'tools': 'strict' of '%.100s' must be true or false",
                    tool->name);
    return TAMIS_OK;
}

tamis_status tools_read(struct error *error, json_object *member, struct tools *tools) {
    *tools = (struct tools){0};
    const int64_t count = json_length(member);
    if ((member && !json_object_is_type(member, json_type_array)) || count > MAX_TOOLS)
        return FAIL(error, TAMIS_INVALID_ARGUMENT, "'tools' must be an array of at most %d", MAX_TOOLS);
    if (count > 0 && !(tools->list = malloc((size_t)count * sizeof *tools->list)))
        return FAIL_NO_MEMORY(error);
    for (int64_t i = 0; i < count; i++) {
        struct tool tool;
        TRY(read_tool(error, json_item(member, i), i, &tool));
        if (tools_find(&(struct tools){tools->list, i}, tool.name, strlen(tool.name)))
            return FAIL(error, TAMIS_INVALID_ARGUMENT, "'tools' has two named '%.100s'", tool.name);
        tools->list[tools->count++] = tool;
    }
    return TAMIS_OK;
}

const struct tool *tools_find(const struct tools *tools, const char *name, size_t bytes) {
    for (int64_t i = 0; i < tools->count; i++)
        if (strnlen(tools->list[i].name, bytes + 1) == bytes && memcmp(tools->list[i].name, name, bytes) == 0)
            return &tools->list[i];
    return NULL;
}

const char *first_keyword(const json_object *schema, const char *const *keywords) {
    while (*keywords && !json_object_object_get_ex(schema, *keywords, NULL))
        keywords++;
    return *keywords;
}

static unsigned types_named(const char *name) {
    static const struct {
        const char *name;
        unsigned types;
    } names[] = {{"null", 1 << json_type_null},    {"boolean", 1 << json_type_boolean},
                 {"integer", NUMBER_TYPES},        {"number", NUMBER_TYPES},
                 {"string", STRING_TYPE},          {"array", 1 << json_type_array},
                 {"object", 1 << json_type_object}};
    for (size_t i = 0; name && i < COUNT_OF(names); i++)
        if (strcmp(name, names[i].name) == 0)
            return names[i].types;
    return ANY_TYPE;
}

struct type_search {
    json_object *document;
    int visits;
};

// The types that a schema may allow.
static unsigned types_of(struct type_search *search, json_object *schema) {
    if (++search->visits > MAX_SCHEMA_VISITS)
        return ANY_TYPE;
    json_object *type = json_member(schema, "type"), *values = json_member(schema, "enum"), *other;
    json_object *branches = json_member(schema, json_member(schema, "anyOf") ? "anyOf" : "oneOf");
    unsigned named = json_length(type) ? 0 : types_named(json_text(type));
    unsigned listed = json_length(values) ? 0 : ANY_TYPE, branched = json_length(branches) ? 0 : ANY_TYPE;
    for (int64_t i = 0; i < json_length(type); i++)
        named |= types_named(json_text(json_item(type, i)));
    for (int64_t i = 0; i < json_length(values); i++)
        listed |= 1U << json_object_get_type(json_item(values, i));
    for (int64_t i = 0; i < json_length(branches); i++)
        branched |= types_of(search, json_item(branches, i));
    unsigned types = named & listed & branched;
    for (int64_t i = 0; i < json_length(json_member(schema, "allOf")); i++)
        types &= types_of(search, json_item(json_member(schema, "allOf"), i));
    if (json_object_object_get_ex(schema, "const", &other))
        types &= 1U << json_object_get_type(other);
    if ((other = target_of(search->document, schema)))
        types &= types_of(search, other);
    return types;
}

// Whether free text, or a choice of texts, is exactly what a schema of strings allows.
static bool is_plain(json_object *schema) {
    static const char *const constraints[] = {"minLength", "maxLength",   "pattern", "format", "const",
                                              "$ref",      "anyOf",       "oneOf",   "allOf",  "not",
                                              "if",        "$dynamicRef", NULL};
    json_object *values = json_member(schema, "enum");
    for (int64_t i = 0; i < json_length(values); i++) {
        const char *text = json_text(json_item(values, i));
        if (!text || strcspn(text, "<") != (size_t)json_object_get_string_len(json_item(values, i)))
            return false; // it might spell the tag that ends it
    }
    return !first_keyword(schema, constraints) && (!values || json_length(values) > 0);
}

// Whether it allows exactly null and all strings, as Optional[str] does.
static bool is_optional_text(json_object *schema, unsigned types) {
    json_object *branches = json_member(schema, "anyOf");
    for (int64_t i = 0; i < json_length(branches); i++)
        if (!json_member(json_item(branches, i), "type") || !has_only(json_item(branches, i), "type"))
            return false;
    return types == (STRING_TYPE | 1 << json_type_null) && has_only(schema, "anyOf");
}

struct value_shape value_shape_of(const struct tool *tool, json_object *schema) {
    const bool is_strict = tool && tool->is_strict;
    json_object *document = tool ? tool->parameters : NULL;
    const unsigned types = types_of(&(struct type_search){document, 0}, schema);
    schema = behind_reference(document, schema);
    if (types == STRING_TYPE && (!is_strict || is_plain(schema)))
        return (struct value_shape){FORM_TEXT, types, json_member(schema, "enum")};
    const bool may_be_text = is_strict ? is_optional_text(schema, types) : types & STRING_TYPE;
    return (struct value_shape){may_be_text ? FORM_EITHER : FORM_JSON, types, NULL};
}
