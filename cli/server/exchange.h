// One request and its answer, apart from HTTP and from the engine's thread: a body becomes engine requests,
// and their events become the text of a response. A protocol says how each of the two is spelled.
#pragma once

#include "sampling.h"
#include "server/fields.h"

enum { MAX_CHOICES = 128, MAX_TOP_LOGPROBS = 20, MAX_ANSWER_BYTES = 64 << 20 };

enum thinking { THINKING_UNSET, THINKING_OFF, THINKING_ON };

// The loaded model and the defaults of requests. It is read-only, so connections share it.
struct service {
    const char *name;
    int64_t created; // when it was loaded, in Unix time
    tamis_model_info model;
    int64_t context_length;
    const tamis_vocabulary *vocabulary;
    const tamis_chat_template *chat_template; // or NULL, and why
    const char *why_no_template;
    const struct sampling *sampling;
    int64_t max_tokens; // -1 for no limit
    bool ignore_eos;
    bool continues_assistant; // whether a chat that ends with an assistant's message continues it
    enum thinking thinking;
    const char *reasoning_effort;    // or NULL
    int64_t reasoning_budget;        // -1 for no limit
    const char *budget_message;      // or NULL
    json_object *template_variables; // each as the text of its JSON, since json-c changes what it prints
};

// A stretch of text or of reasoning, or a call.
struct part {
    tamis_delta_kind kind;
    struct output text; // a call's arguments
    struct output name, id;
    size_t first_score, end_score; // the choice's scored tokens that wrote it
};

// A generated token, with the likeliest ones in its place.
struct scored_token {
    int64_t offset;    // in characters of the text
    size_t start;      // the same in bytes
    size_t json_bytes; // an estimate
    int count;         // of the arrays, in which the generated token comes first
    int32_t tokens[1 + MAX_TOP_LOGPROBS];
    float logprobs[1 + MAX_TOP_LOGPROBS];
};

// One of a request's answers.
struct choice {
    int index;
    tamis_reply *reply;          // NULL outside a chat
    struct output parts, scores; // arrays of part and scored_token
    size_t shown_scores;         // the first ones, whose tokens' text is not held back
    size_t sent_scores;
    int64_t characters;                   // that its tokens have spelled
    size_t spelled_bytes, released_bytes; // the same, and those that the engine's events have had as text
    int calls;
    tamis_finish finish; // TAMIS_FINISH_NONE until it has ended
    struct output stop;  // the string that ended it
    tamis_event totals;  // its last event, of which the pointers are stale
    int64_t reasoning_tokens;
};

struct usage {
    int64_t prompt, cached, generated, reasoning;
};

struct exchange;

// The functions write to the exchange's output. One that is NULL writes nothing.
struct protocol {
    const char *id_prefix;
    bool repeats_scores; // at a stream's end, so they must be kept
    // Fills in the settings, the prompts and the turn, or refuses. Or it writes the whole answer itself.
    void (*read)(struct exchange *exchange);
    void (*put_error)(struct output *output, const struct refusal *refusal);
    void (*put_whole)(struct exchange *exchange); // once every choice has ended, without a stream
    // A stream, in order. A part that opens is its choice's last, and is still empty.
    void (*open_stream)(struct exchange *exchange);
    void (*open_part)(struct exchange *exchange, struct choice *choice);
    void (*grow_part)(struct exchange *exchange, struct choice *choice, const tamis_delta *delta);
    void (*close_part)(struct exchange *exchange, struct choice *choice);
    void (*close_choice)(struct exchange *exchange, struct choice *choice);
    void (*close_stream)(struct exchange *exchange);
    void (*break_stream)(struct exchange *exchange); // at any point, for the exchange's refusal
};

struct prompt {
    const int32_t *tokens; // the turn's, or else from malloc
    int64_t count;
};

struct exchange {
    // The caller sets these, and zeroes the rest.
    const struct service *service;
    const struct protocol *protocol;
    tamis_context *context; // of the connection
    const char *api_key;    // or ""

    struct refusal refusal;
    struct output output;
    json_object *body; // only while it is read
    char id[48];
    int64_t created;
    bool is_answered; // without the engine
    bool streams, streams_usage;
    bool hides_reasoning;
    size_t answer_bytes;       // about what the kept text and scores take in a response
    json_object *echoed_texts; // if answers start with their prompts: the text of each, or null for ids
    json_object *namespaced;   // by the name that the model sees, each such tool's namespace; or NULL
    struct output echo;        // members that the response repeats
    int sequence;              // of the stream's next event

    tamis_request request; // common to all choices; exchange_request completes it for each
    tamis_sampling sampling;
    struct output bias_tokens, bias_values, stops, stop_bytes, cache_key;
    json_object *stop_texts; // which the stops point into
    bool keeps_stop;         // in the text
    tamis_grammar *grammar;  // outside a chat
    tamis_turn *turn;
    struct prompt prompts[MAX_CHOICES];
    int prompt_count, choices_per_prompt;

    struct choice *choices;
    int choice_count, ended_choices;
    bool has_begun;
};

// Reads a request. Unless it is refused or answered at once, choice_count is then above 0.
void exchange_read(struct exchange *exchange, const char *body, size_t bytes);

// The engine's request for each choice, in memory that the exchange and `sampling` hold.
tamis_request exchange_request(const struct exchange *exchange, int index, tamis_sampling *sampling);

// Takes a choice's next event. The choice can end before the engine's request does.
void exchange_take(struct exchange *exchange, int index, const tamis_event *event);

// The most tokens of a prompt that are worth counting, and the refusal of one that has more.
int64_t exchange_most_counted(const struct exchange *exchange);
void exchange_refuse_uncounted(struct exchange *exchange);

// Whether every choice has ended, or there is a refusal.
bool exchange_is_over(const struct exchange *exchange);

// Writes the rest: a whole answer, an error, or the end of a stream that has started.
void exchange_finish(struct exchange *exchange, bool in_stream);

void exchange_free(struct exchange *exchange);

// A prompt counts once, however many choices it has.
struct usage exchange_usage(const struct exchange *exchange);

static inline int part_count(const struct choice *choice) {
    return (int)(choice->parts.length / sizeof(struct part));
}

static inline struct part *part_at(const struct choice *choice, int index) {
    return (struct part *)choice->parts.bytes + index;
}

static inline struct part *last_part(const struct choice *choice) {
    return part_at(choice, part_count(choice) - 1);
}

static inline const struct scored_token *score_at(const struct choice *choice, size_t index) {
    return (const struct scored_token *)choice->scores.bytes + index;
}

static inline bool is_cut_short(const struct choice *choice) {
    return choice->finish > TAMIS_FINISH_STOP;
}

// As OpenAI names it, or NULL before the end.
const char *finish_reason(const struct choice *choice);

// The bytes of a token, which for a control token are its name.
const char *token_piece(const struct service *service, int32_t token, size_t *bytes);

// It stops early, with a text that is longer than any answer may be.
void spell_prompt(const struct service *service, const struct prompt *prompt, struct output *text);

// Counts more bytes of the answer, and refuses one that has grown too large.
bool exchange_grow_answer(struct exchange *exchange, size_t bytes);
