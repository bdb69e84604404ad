// The chat formats, as data. A file's Jinja template is never run: it is searched for the text that tells
// the formats apart, and for the few things that vary within one.
#pragma once

#include <stdbool.h>

#include "base/error.h"
#include "tamis/chat.h"

// In a format's text, these stand for the vocabulary's tokens.
#define BOS_MARK "\001"
#define EOS_MARK "\002"

#define REASONING_END "</think>"

enum { ROLE_LIMIT = TAMIS_ROLE_ASSISTANT + 1 };

struct frame {
    const char *before, *after;
    bool trims; // the white space around the message
};

enum system_place { SYSTEM_ALONE, SYSTEM_IN_FIRST_QUESTION, SYSTEM_IN_LAST_QUESTION };

struct chat_format {
    const char *name;
    const char *signs[2]; // its template holds both
    const char *opening;
    struct frame frames[ROLE_LIMIT];
    const char *cue; // opens the answer
    enum system_place system_place;
    bool alternates;    // user and assistant must take turns
    bool spells_spaces; // so SentencePiece must put none after a special token
};

// A format, and what one file's template adds to it.
struct chat_style {
    const struct chat_format *format;
    bool adds_bos;        // before the opening
    bool drops_reasoning; // of earlier answers, as Qwen3 does
    char *default_system; // or NULL; the caller frees it
    char preface[96];     // opens the first system turn, which is there even with no message; or empty
};

// The name is NULL to go by the vocabulary's template.
tamis_status chat_style_choose(struct error *error, const tamis_vocabulary *vocabulary, const char *name,
                               struct chat_style *style);
