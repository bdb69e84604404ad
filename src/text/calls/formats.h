// How each family of models writes its reasoning and its tool calls. The reader of replies and the grammar
// that constrains them both follow these patterns, in which a control token stands as it is spelled.
//
// White space is written as it stands, and read as any amount. The placeholders are:
//
//   %s  optional white space        %n  the tool's name
//   %h  the rest of a header        %j  the arguments, as an object
//   %i  an id, or another word      %o  an object with "name" and "arguments"
//   %d  a number                    %p  the same, with "parameters"
//                                   %a  the arguments, each as the format's `parameter`
//
// and in a parameter, %k for its name, %v for its value, and %b for whether that is text rather than JSON.
#pragma once

#include <stdbool.h>
#include <stddef.h>

enum { MAX_WORD_BYTES = 256 }; // of a name that has no quotes

struct reasoning_format {
    const char *clue; // that a template's source holds
    const char *open, *close;
    const char *gap;                         // the white space between `close` and the answer
    const char *answer_opens[2];             // the first is the one to write; either may be NULL
    const char *answer_close, *next_message; // or NULL
};

// With next_message, a reply is a series of messages, each with a header, and its template cannot turn
// thinking off.
static inline bool has_headers(const struct reasoning_format *format) {
    return format->next_message != NULL;
}

// A reply's calls are: begin, call, any number of (between, call), end.
struct call_format {
    const char *name; // NULL for another way to write the format above it, which is only read
    const char *begin, *call, *between, *end;
    const char *parameter;
    const char *quote; // around strings, where %j has bare names and `parameter` shows how they are written
    const char *clue;  // in the source of a template that renders calls in another way, or not at all
    // With no marker, a call is told from an answer by its tool's name, and in a prompt by this before it.
    const char *follows;
    bool leads;    // only at the start of a message
    bool is_alone; // a reply has one call, and ends with it
};

// Each list ends with a row of zeros. The last format of reasoning is the usual one, <think>.
extern const struct reasoning_format reasoning_formats[];
extern const struct call_format call_formats[];

// A format, and then the other ways to write it; NULL after the last.
static inline const struct call_format *next_variant(const struct call_format *format) {
    return format[1].call && !format[1].name ? format + 1 : NULL;
}

// Whether a marker of either format, which may be NULL, holds a token's spelling.
bool formats_spell(const struct reasoning_format *reasoning, const struct call_format *calls,
                   const char *spelling, size_t bytes);
