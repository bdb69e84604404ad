// The inside of a compiled grammar: a graph of rules, whose leaves are terminals and single tokens.
#pragma once

#include <stdatomic.h>

#include "text/grammar/builder.h"
#include "text/grammar/deadline.h"
#include "text/grammar/terminal.h"

enum rule_kind {
    KIND_NOTHING,
    KIND_EMPTY,
    KIND_END, // follows the root, and matches no byte
    KIND_TERMINAL,
    KIND_TOKEN,
    KIND_SEQUENCE,
    KIND_CHOICE,
    KIND_REPEAT
};

enum { RULE_END = RULE_EMPTY + 1 };

// Whatever can begin a rule has a lower number than the rule, so there is no left recursion. A rule that
// matches no text is of KIND_NOTHING, so whatever has begun can be completed.
struct rule {
    enum rule_kind kind;
    bool nullable; // it matches the empty text
    union {
        const struct terminal *terminal;
        int32_t token;
        struct {
            grammar_rule first, second; // a repeat has only the first
            int32_t least, most;
        };
    };
};

struct tamis_grammar {
    atomic_int_least64_t references; // its owner's, and one for each matcher
    const tamis_vocabulary *vocabulary;
    const struct token_trie *tokens;
    struct arena arena; // holds the rules and terminals
    struct rule *rules;
    int32_t rule_count;
    grammar_rule root;
    bool is_free; // its rules do not count, and any token may come until the deadline
    struct deadline deadline;
};
