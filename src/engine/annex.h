// What windowed and recurrent layers remember, which unlike a page serves only near one position (see
// model/cache_layout.h). A request holds the annexes that its window touches, or has a state in its slot. The
// annexes that it has passed, and its snapshots, are idle, and go when their memory is needed. So a prefix
// can be resumed only where those have survived. For other models, all of this does nothing.
#pragma once

#include "engine/engine.h"

// The latest position, up to this one, from which the request's pages and its slot let it go on. It is that
// position or the start of a page.
int32_t annex_resume_point(const tamis_engine *engine, const struct request *request, int32_t position);

// Whether the request has what comes before its next row: all of its window, or its state.
bool annex_has_past(const tamis_engine *engine, const struct request *request);

// Gives it that at a resume point: holds just the annexes that it needs, or restores a snapshot.
tamis_status annex_resume(tamis_engine *engine, struct request *request, int32_t position);

// Holds the annexes of the pages from `first` to below `end`, which must have them, and no others.
void annex_hold(tamis_engine *engine, struct request *request, int32_t first, int32_t end);

// Takes annexes for the rows from the request's next to below `end`, in pages that it has. Returns the
// position up to which it has them.
int32_t annex_reach(tamis_engine *engine, struct request *request, int32_t end);

// The same, but it takes none.
int32_t annex_room(const tamis_engine *engine, const struct request *request, int32_t end);

// Calls the executor's `forward`, with the snapshots of recurrent state that are due within the pass's
// segments, if any. `requests` has the request of each segment.
tamis_status forward_with_snapshots(tamis_engine *engine, struct pass pass, struct request *const *requests,
                                    double *seconds);

// Once its rows are queued: releases what the window has passed, or takes a snapshot if one is due.
tamis_status annex_advance(tamis_engine *engine, struct request *request);

// Before the request releases its page of this index, which is its last.
void annex_drop(tamis_engine *engine, struct request *request, int32_t index);

// Before the request changes its page of this index for `twin`, which has the same contents.
void annex_hand_over(tamis_engine *engine, struct request *request, int32_t index, struct page *twin);

// When the request leaves: makes the snapshots that its next turn would need the most recently used.
void annex_refresh(tamis_engine *engine, const struct request *request);

// Frees the annexes of its pages from `first` to below `end`. No request may hold them.
void annex_discard(tamis_engine *engine, struct request *request, int32_t first, int32_t end);

static inline bool annex_is_held(const struct request *request, int32_t index) {
    return request->first_annex <= index && index < request->end_annex;
}

// On the device.
uint8_t *annex_state(const tamis_engine *engine, const struct request *request);
