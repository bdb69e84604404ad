// The inside of an engine.
#pragma once

#include "engine/cache.h"
#include "engine/speculate.h"

TAILQ_HEAD(request_list, request);

enum { NO_DRAFT = -1, CUT_DRAFT = -2 }; // the latter runs, but its request's grammar cannot take it

// A row of logits that awaits its draw.
struct head_row {
    struct request *request; // NULL once that has ended
    int32_t slot, position;
    int32_t draft;      // as in a segment
    int32_t next_draft; // the token of the draft that follows it, or one of the two values above
};

// A pass that has been given to the executor, and not yet committed.
struct queued_pass {
    bool exists;
    bool only_decodes;    // and every row reaches the head
    bool feeds_predictor; // and so keeps every row's last hidden state
    int32_t segment_count, head_count;
    int32_t drafts;         // among those
    struct head_row *heads; // [decoding rows]
    double queued_at;
};

// What the passes of a profile took. It starts as zeros.
struct pass_times {
    double *seconds; // for each of the list's steps
    double draw_seconds;
    int64_t passes;
    int64_t last_position;
};

struct tamis_engine {
    tamis_context *context;
    const tamis_gguf *file; // that passes read weights from, or NULL
    struct engine_plan plan;
    struct request_rules rules;
    struct executor *executor;
    struct cache cache;
    // As on a GPU, a position's bits depend on whether it ran as a prompt row or as a decoding row.
    bool two_kinds_of_rows;
    int64_t swap_room; // the pages that may still be copied to the host

    struct request **running; // [slots], the oldest first
    int32_t running_count;
    struct request_list waiting; // in the order of their ids
    bool crowded;                // in the last pass, a request lacked a page or a slot
    int32_t gathering_passes;    // for which short prompts still wait for each other
    struct request_list ended;   // kept for their events until the next step
    struct report *next_report, **last_report;
    int32_t report_count;
    double drawn_at; // when the last draw's outcomes came

    // One allocation holds all the host's arrays.
    void *memory;
    int32_t *free_slots;     // the first slots - running_count
    int32_t *tokens;         // [slots][capacity]
    struct page **pages;     // [slots][slot_pages]
    f16_element **addresses; // [slots][slot_pages][page_columns]
    // The pass that is being scheduled.
    struct segment *segments;
    struct request **segment_requests;
    f16_element **pass_pages;
    int32_t *head_rows;
    struct snapshot *snapshots;       // [most_snapshots], with recurrent layers
    struct page **snapshot_pages;     // the same: those at whose ends they lie
    void **snapshot_pieces;           // [most_snapshots][annex_pages]
    struct queued_pass current, next; // the latter only within a step, and only if the executor runs ahead
    uint32_t *masks;        // [decoding rows + 1][mask words], as in the buffers: the shared one, then others
    int32_t *masked;        // [slots]: the first head row of each request with masks of its own in the draw
    bool suppresses;        // the shared mask bans something
    struct report *reports; // [decoding rows]: all but each request's last

    struct speculation speculation;

    struct pass_times *times; // NULL unless it is being profiled
    tamis_engine_info totals;
};

// The entries that a pass's table has for each page.
static inline int64_t page_columns(const tamis_engine *engine) {
    return 1 + cache_window_columns(&engine->cache.layout);
}

static inline f16_element **page_addresses(const tamis_engine *engine, const struct request *request,
                                           int32_t index) {
    return request->addresses + index * page_columns(engine);
}

tamis_status engine_create(tamis_context *context, const tamis_model *model, const struct engine_plan *plan,
                           tamis_engine **engine);

// Makes the request's event one of this step's, and ends the request if its answer has ended.
void engine_report(tamis_engine *engine, struct request *request);

// Takes a running or waiting request out of the engine, with no event.
void engine_retire(tamis_engine *engine, struct request *request);

// With no requests left, it drops any queued pass and gives back the memory that the cache may not keep.
void engine_settle(tamis_engine *engine);

// Frees the requests that have ended.
void engine_discard_events(tamis_engine *engine);

// Why the list would not run on the persistent decoder, or NULL.
const char *why_not_persistent(const tamis_context *context, const struct step_list *list);
