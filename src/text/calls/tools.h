// A request's tools, and what their schemas say of how an argument is written where it has no quotes.
#pragma once

#include "io/json.h"

// The member that holds a tool's schema, for OpenAI, MCP and Anthropic.
#define TOOL_SCHEMA_NAMES "parameters", "inputSchema", "input_schema"

struct tool {
    const char *name;
    json_object *parameters; // a schema, or NULL
    json_object *object;     // the same, or its target if it is only a "$ref"
    bool is_strict;
};

struct tools {
    struct tool *list;
    int64_t count;
};

// Reads the member "tools", which may be NULL and must outlive the result. The caller frees tools->list.
tamis_status tools_read(struct error *error, json_object *member, struct tools *tools);

// NULL if there is none.
const struct tool *tools_find(const struct tools *tools, const char *name, size_t bytes);

enum value_form {
    FORM_TEXT,  // a string, as it stands
    FORM_JSON,  // also a strict tool's string with constraints, which only the grammar of JSON enforces
    FORM_EITHER // JSON if it is of another type than string that the schema allows, and else text
};

struct value_shape {
    enum value_form form;
    unsigned types;       // a bit for each json_type
    json_object *choices; // with FORM_TEXT, its "enum"; or NULL
};

// Of a parameter's schema. Either may be NULL.
struct value_shape value_shape_of(const struct tool *tool, json_object *schema);

// The first of the keywords, which end with NULL, that a schema has; or NULL.
const char *first_keyword(const json_object *schema, const char *const *keywords);
