#include "text/grammar/matcher.h"

#include <inttypes.h>
#include <stdlib.h>
#include <string.h>

#include "base/context.h"
#include "base/sizes.h"
#include "text/grammar/parser.h"

enum { HISTORY = TAMIS_MAX_REWIND + 1, CACHED_MASKS = 8 };

struct tamis_matcher {
    struct parser parser;
    parser_state *history;                    // a ring of the states after the latest tokens
    parser_state *path;                       // follows it in memory: the state at each depth of a trie
    struct deadline_state deadlines[HISTORY]; // beside the history
    int32_t now, rewindable;
    // A text stays in one state for most of a string, and comes back to others in a list.
    uint32_t *masks;
    parser_state mask_states[CACHED_MASKS];
    int64_t mask_uses[CACHED_MASKS], uses;
};

static tamis_status name_grammar(struct error *error, tamis_status status) {
    if (status == TAMIS_UNSUPPORTED)
        error_prefix(error, "the grammar reads this text in too many ways");
    return status;
}

static tamis_status start(struct error *error, const tamis_grammar *grammar, tamis_matcher *matcher) {
    struct arena *arena = &matcher->parser.arena;
    const int32_t states = HISTORY + grammar->tokens->longest_text + 1;
    parser_state first;
    TRY(parser_start(error, grammar, states, &matcher->parser, &first));
    TRY(ALLOCATE(arena, matcher->history, states));
    for (int i = 0; i < HISTORY; i++)
        matcher->history[i] = first;
    matcher->deadlines[0] = deadline_start(&grammar->deadline);
    matcher->path = matcher->history + HISTORY;
    return ALLOCATE(arena, matcher->masks, CACHED_MASKS * (int64_t)grammar->tokens->words);
}

tamis_grammar *grammar_hold(const tamis_grammar *grammar) {
    tamis_grammar *held = (tamis_grammar *)grammar;
    atomic_fetch_add(&held->references, 1);
    return held;
}

tamis_status matcher_create(struct error *error, const tamis_grammar *grammar, tamis_matcher **matcher) {
    *matcher = NULL;
    tamis_matcher *made = calloc(1, sizeof *made);
    if (!made)
        return FAIL_NO_MEMORY(error);
    const tamis_status status = start(error, grammar_hold(grammar), made);
    if (status == TAMIS_OK)
        *matcher = made;
    else
        tamis_matcher_destroy(made);
    return name_grammar(error, status);
}

void tamis_matcher_destroy(tamis_matcher *matcher) {
    if (!matcher)
        return;
    parser_free(&matcher->parser);
    tamis_grammar_destroy((tamis_grammar *)matcher->parser.grammar);
    free(matcher);
}

// Keeps the history, and so much of the path.
static void collect(tamis_matcher *matcher, int32_t path_length) {
    parser_collect(&matcher->parser, matcher->history, HISTORY + path_length);
    memset(matcher->mask_states, 0, sizeof matcher->mask_states);
}

// Begins a call, and gives the current state.
static parser_state prepare(struct error *error, tamis_matcher *matcher) {
    parser_renew_budget(&matcher->parser, error);
    if (parser_is_crowded(&matcher->parser))
        collect(matcher, 0);
    return matcher->history[matcher->now];
}

// Adds the tokens of a trie that can follow path[0]. Those of up to `known` plain characters may be left out.
static tamis_status walk(tamis_matcher *matcher, struct trie trie, int32_t known, uint32_t *mask) {
    struct parser *parser = &matcher->parser;
    parser_state *path = matcher->path, (*table)[BYTE_VALUES] = parser->table;
    for (int32_t at = 0; at < trie.count;) {
        const struct trie_node node = trie.nodes[at];
        parser_state next = node.longest <= known ? DEAD_STATE : table[path[node.depth]][node.byte];
        if (next == UNKNOWN_STATE) {
            if (parser_is_full(parser))
                collect(matcher, node.depth + 1);
            parser_state added;
            TRY(parser_add_transition(parser, path[node.depth], node.byte, &added));
            table = parser->table;
            next = added;
        }
        if (next == DEAD_STATE) {
            at = node.skip;
        } else {
            mask_add(mask, node.token);
            path[node.depth + 1] = next;
            at++;
        }
    }
    return TAMIS_OK;
}

static tamis_status compute_mask(tamis_matcher *matcher, parser_state state, uint32_t *mask) {
    const tamis_grammar *grammar = matcher->parser.grammar;
    const struct token_trie *tokens = grammar->tokens;
    const struct items items = parser_items(&matcher->parser, state);
    int64_t run = 0, limit = 0;
    for (int32_t i = 0; i < items.count; i++) {
        const struct rule *rule = &grammar->rules[items.items[i].rule];
        if (rule->kind == KIND_TERMINAL) {
            run = larger(run, terminal_plain_run(rule->terminal, items.items[i].cursor));
            limit = larger(limit, terminal_plain_limit(rule->terminal, items.items[i].cursor));
        }
    }
    const bool all_plain = run >= tokens->longest_plain;
    const int32_t ready = all_plain ? READY_MASKS : (int32_t)smaller(run, READY_MASKS - 1);
    if (ready > 0)
        memcpy(mask, tokens->ready_masks + (ready - 1) * (int64_t)tokens->words,
               tokens->words * sizeof *mask);
    else
        memset(mask, 0, tokens->words * sizeof *mask);
    for (int32_t i = 0; i < items.count; i++) {
        const struct rule *rule = &grammar->rules[items.items[i].rule];
        if (rule->kind == KIND_TOKEN)
            mask_add(mask, rule->token);
        for (int32_t word = 0; rule->kind == KIND_END && word < tokens->words; word++)
            mask[word] |= tokens->end_mask[word];
    }
    matcher->path[0] = state;
    if (!all_plain && limit > ready)
        TRY(walk(matcher, tokens->plain, ready, mask));
    TRY(walk(matcher, tokens->other, 0, mask));
    mask[tokens->words - 1] &=
        ~(1U << grammar->vocabulary->size % 32); // the bit of the nodes without a token
    return TAMIS_OK;
}

tamis_status matcher_fill_mask(struct error *error, tamis_matcher *matcher, uint32_t *mask, int64_t words) {
    const tamis_grammar *grammar = matcher->parser.grammar;
    const int64_t needed = divide_up(grammar->vocabulary->size, 32);
    if (words < needed)
        return FAIL(error, TAMIS_TOO_SMALL, "a mask needs %" PRId64 " words, not %" PRId64, needed, words);
    const int32_t forced = deadline_forced_token(&grammar->deadline, matcher->deadlines[matcher->now]);
    if (forced >= 0 || grammar->is_free) {
        const int32_t allowed = forced >= 0 ? 0 : grammar->vocabulary->size;
        memset(mask, 0xff, (size_t)(allowed / 32) * sizeof *mask);
        memset(mask + allowed / 32, 0, (size_t)(words - allowed / 32) * sizeof *mask);
        for (int32_t token = allowed / 32 * 32; token < allowed; token++)
            mask_add(mask, token);
        if (forced >= 0)
            mask_add(mask, forced);
        return TAMIS_OK;
    }
    const parser_state state = prepare(error, matcher);
    int slot = 0;
    for (int i = 1; i < CACHED_MASKS && matcher->mask_states[slot] != state; i++)
        if (matcher->mask_states[i] == state || matcher->mask_uses[i] < matcher->mask_uses[slot])
            slot = i;
    uint32_t *cached = matcher->masks + slot * (int64_t)grammar->tokens->words;
    if (matcher->mask_states[slot] != state) {
        matcher->mask_states[slot] = UNKNOWN_STATE;
        TRY(name_grammar(error, compute_mask(matcher, state, cached)));
        matcher->mask_states[slot] = matcher->history[matcher->now]; // it may have a new number
    }
    matcher->mask_uses[slot] = ++matcher->uses;
    memcpy(mask, cached, (size_t)needed * sizeof *mask);
    memset(mask + needed, 0, (size_t)(words - needed) * sizeof *mask);
    return TAMIS_OK;
}

static tamis_status parse_token(struct error *error, tamis_matcher *matcher, int32_t token,
                                parser_state *next) {
    const tamis_grammar *grammar = matcher->parser.grammar;
    const tamis_vocabulary *vocabulary = grammar->vocabulary;
    struct word text = {0};
    if (mask_has(grammar->tokens->text_mask, token))
        text = (struct word){vocabulary->texts[token].data, vocabulary->texts[token].length};
    TRY(parser_take_token(&matcher->parser, prepare(error, matcher), token, text, next));
    if (*next == DEAD_STATE && vocabulary->ends_text[token] && tamis_matcher_may_end(matcher))
        TRY(parser_end_state(&matcher->parser, next));
    return TAMIS_OK;
}

tamis_status matcher_accept(struct error *error, tamis_matcher *matcher, int32_t token) {
    const tamis_grammar *grammar = matcher->parser.grammar;
    if (token < 0 || token >= grammar->vocabulary->size)
        return FAIL(error, TAMIS_INVALID_ARGUMENT, "the vocabulary has no token %d", token);
    const struct deadline_state deadline = matcher->deadlines[matcher->now];
    const int32_t forced = deadline_forced_token(&grammar->deadline, deadline);
    parser_state next = matcher->history[matcher->now];
    if (!grammar->is_free)
        TRY(name_grammar(error, parse_token(error, matcher, token, &next)));
    if (next == DEAD_STATE || (forced >= 0 && token != forced))
        return FAIL(error, TAMIS_INVALID_ARGUMENT, "the grammar does not allow token %d here", token);
    matcher->now = (matcher->now + 1) % HISTORY;
    matcher->history[matcher->now] = next;
    matcher->deadlines[matcher->now] =
        deadline_after(&grammar->deadline, grammar->vocabulary, deadline, token);
    matcher->rewindable += matcher->rewindable < TAMIS_MAX_REWIND;
    return TAMIS_OK;
}

tamis_status matcher_rewind(struct error *error, tamis_matcher *matcher, int32_t tokens) {
    if (tokens < 0 || tokens > matcher->rewindable)
        return FAIL(error, TAMIS_INVALID_ARGUMENT, "the matcher can take back 0 to %d tokens, not %d",
                    matcher->rewindable, tokens);
    matcher->now = (matcher->now + HISTORY - tokens) % HISTORY;
    matcher->rewindable -= tokens;
    return TAMIS_OK;
}

int tamis_matcher_may_end(const tamis_matcher *matcher) {
    return matcher && matcher->deadlines[matcher->now].stretch != STRETCH_CLOSING &&
           parser_items(&matcher->parser, matcher->history[matcher->now]).items[0].rule == RULE_END;
}

int tamis_matcher_must_end(const tamis_matcher *matcher) {
    return tamis_matcher_may_end(matcher) && !matcher->parser.grammar->is_free &&
           parser_items(&matcher->parser, matcher->history[matcher->now]).count == 1;
}

static tamis_status check_call(tamis_context *context, bool has_arguments, const char *function) {
    TRY(context_check(context));
    return has_arguments ? TAMIS_OK
                         : FAIL(&context->error, TAMIS_INVALID_ARGUMENT, "%s: an argument is NULL", function);
}

tamis_status tamis_matcher_create(tamis_context *context, const tamis_grammar *grammar,
                                  tamis_matcher **matcher) {
    if (matcher)
        *matcher = NULL;
    TRY(check_call(context, grammar && matcher, __func__));
    return matcher_create(&context->error, grammar, matcher);
}

tamis_status tamis_matcher_fill_mask(tamis_context *context, tamis_matcher *matcher, uint32_t *mask,
                                     int64_t words) {
    TRY(check_call(context, matcher && mask, __func__));
    return matcher_fill_mask(&context->error, matcher, mask, words);
}

tamis_status tamis_matcher_accept(tamis_context *context, tamis_matcher *matcher, int32_t token) {
    TRY(check_call(context, matcher, __func__));
    return matcher_accept(&context->error, matcher, token);
}

tamis_status tamis_matcher_rewind(tamis_context *context, tamis_matcher *matcher, int32_t tokens) {
    TRY(check_call(context, matcher, __func__));
    return matcher_rewind(&context->error, matcher, tokens);
}
