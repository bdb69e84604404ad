// The inside of a turn. turn.c reads the request, constraint.c builds its grammar, and reply.c reads answers.
#pragma once

#include "tamis/reply.h"
#include "text/calls/formats.h"
#include "text/calls/tools.h"

// Where a reply stands.
enum part {
    PART_START, // of the reply, or after a marker that closed something
    PART_REASONING,
    PART_TEXT,
    PART_CALLS, // after one
    PART_END
};

// What the answer's text must be.
struct answer_format {
    enum { ANSWER_FREE, ANSWER_JSON, ANSWER_REGEX, ANSWER_CHOICE } kind;
    json_object *source; // a schema, or NULL for any object; a string; an array of strings
    const char *member;  // of the request, for errors
};

struct tamis_turn {
    const tamis_vocabulary *vocabulary;
    json_object *request; // the members that the fields below point into
    int32_t *tokens;
    int64_t count;
    uint64_t hash; // of the tokens, for the ids of calls
    tamis_grammar *grammar;

    enum part first_part;
    const struct reasoning_format *reasoning; // NULL if the model has none
    bool may_think;                           // a reply may open its reasoning
    bool thinking_is_off;                     // so a grammar allows none

    const struct call_format *calls; // NULL if there are to be none
    struct tools tools;
    const struct tool *named_tool;
    bool must_call, one_call;

    struct answer_format answer;
    bool keeps_spaces; // at the text's start
    bool keeps_stop;   // at its end
    const char **stops;
    size_t *stop_bytes;
    int32_t stop_count;
};

// FNV-1a, a number at a time.
static inline uint64_t hash_more(uint64_t hash, int32_t number) {
    return (hash ^ (uint32_t)number) * UINT64_C(0x100000001b3);
}

// Sets turn->grammar, unless nothing is constrained.
tamis_status turn_constrain(struct error *error, tamis_turn *turn);
