// A request: its settings, how far it has come, and what its tokens mean for its answer.
#pragma once

#include "engine/prefix.h"
#include "ops/sample/sample.h"
#include "tamis/engine.h"
#include "text/holdback.h"

// What a request is checked against.
struct request_rules {
    int32_t vocabulary_size; // the model's
    int32_t context_length;
    bool context_is_cut; // to what the cache can hold
    const tamis_vocabulary *vocabulary;
    size_t longest_token; // in bytes of text
    int32_t step_tokens;  // the most that one step gives a request
};

struct draw_settings {
    tamis_sampling sampling;
    int32_t penalised_tokens; // from 1 to TAMIS_MAX_HISTORY
    int32_t biases;
    const int32_t *bias_tokens;
    const float *bias_values;
};

// The vocabulary's suppressed tokens are banned by a mask that most requests share.
enum mask_kind { MASK_NONE, MASK_SHARED, MASK_OWN };

// An event of the last step.
struct report {
    tamis_event event;
    struct request *request;
    struct report *next;
};

// Its counts of tokens, with evaluated <= queued and prompt_length <= length <= queued <= limit:
struct request {
    int32_t prompt_length;
    int32_t length;    // that the host knows
    int32_t queued;    // the same, with those that queued passes will draw
    int32_t evaluated; // that are in its pages, or that queued passes will put there
    int32_t limit;
    int32_t slot; // -1 unless it is running
    int32_t page_count;
    int32_t first_annex, end_annex; // of the pages whose annexes it holds, for its window
    int32_t state_position;         // of the recurrent state in its slot
    bool preempted;                 // it is computing again what it had
    bool borrowed;                  // it is a sequence's, which keeps its slot and its pages when it ends
    bool paused;
    bool muted; // it was cancelled
    // While it runs, these are its slot's arrays. While it waits, there are only its own tokens.
    int32_t *tokens;
    struct page **pages;
    f16_element **addresses; // of those, each followed by its window's, as in a pass
    int32_t *parked_tokens;  // from malloc, if it has given up its slot
    struct swapped_page *swapped;

    uint32_t flags;
    int32_t top_count;
    struct draw_settings settings;
    enum mask_kind mask;
    tamis_grammar *grammar; // with a reference, or NULL
    tamis_matcher *matcher; // made for its first draw, since one is large and thousands of requests may wait
    tamis_finish finish_at_limit;
    struct holdback text;
    struct cache_key *key;
    double submitted_at, first_token_at;

    tamis_event event; // its latest, with its totals
    struct report last_report;
    TAILQ_ENTRY(request) link; // among the waiting or the ended
    struct error error;
};

// Refuses, by name, whatever is out of range: the device could say only that something is. The settings
// point to the options' biases.
tamis_status draw_settings_read(struct error *error, const tamis_generate_options *options,
                                int32_t vocabulary_size, struct draw_settings *settings);

tamis_status tokens_check(struct error *error, const int32_t *tokens, int64_t count, int32_t vocabulary_size);

tamis_status request_create(struct error *error, const struct request_rules *rules,
                            const tamis_request *theirs, struct request **request);
void request_destroy(struct request *request);

// These three fill in its event. Its answer has ended if that has a finish. The texts of its earlier events
// stay valid until a holdback_forget.
void request_accept(struct request *request, const struct request_rules *rules, struct draw_outcome outcome);
void request_finish(struct request *request, tamis_finish finish);
void request_fail(struct request *request, tamis_status status); // with the cause in its error
