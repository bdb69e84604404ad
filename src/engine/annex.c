#include "engine/annex.h"

static const struct cache_layout *layout_of(const tamis_engine *engine) {
    return &engine->cache.layout;
}

static int32_t pages_before(int32_t position) {
    return (int32_t)divide_up(position, PAGE_POSITIONS);
}

// The first page that the row at this position reads.
static int32_t first_in_window(const tamis_engine *engine, int32_t position) {
    return attention_window_start(layout_of(engine)->window, position) / PAGE_POSITIONS;
}

// Whether what a request has computed before this position may serve another, or a truncated sequence.
static bool may_be_reused(const tamis_engine *engine, const struct request *request, int32_t position) {
    return request->borrowed || (engine->plan.shares_prefixes &&
                                 (!engine->two_kinds_of_rows || position <= request->prompt_length));
}

uint8_t *annex_state(const tamis_engine *engine, const struct request *request) {
    return (uint8_t *)engine->executor->buffers.states + request->slot * layout_of(engine)->state_bytes;
}

// The pages up to the last snapshot at or before the position.
static int32_t pages_to_snapshot(const struct request *request, int32_t position) {
    int32_t pages = position / PAGE_POSITIONS;
    while (pages > 0 && !request->pages[pages - 1]->annex)
        pages--;
    return pages;
}

int32_t annex_resume_point(const tamis_engine *engine, const struct request *request, int32_t position) {
    if (layout_of(engine)->state_bytes && position != request->state_position)
        return pages_to_snapshot(request, position) * PAGE_POSITIONS;
    if (layout_of(engine)->window)
        for (int32_t index = pages_before(position) - 1; index >= first_in_window(engine, position); index--)
            if (!request->pages[index]->annex)
                position = index * PAGE_POSITIONS;
    return position;
}

bool annex_has_past(const tamis_engine *engine, const struct request *request) {
    const int32_t position = request->evaluated;
    if (layout_of(engine)->state_bytes)
        return position == 0 || position == request->state_position;
    return !layout_of(engine)->window || (request->first_annex <= first_in_window(engine, position) &&
                                          request->end_annex >= pages_before(position));
}

// Lists the annex's pages after the page's own address, or without one NULL.
static void list_addresses(const tamis_engine *engine, struct request *request, int32_t index,
                           const struct page *annex) {
    f16_element **addresses = page_addresses(engine, request, index);
    for (int column = 1; column <= layout_of(engine)->annex_pages; column++) {
        addresses[column] = annex ? annex->memory : NULL;
        annex = annex ? annex->next : NULL;
    }
}

static void release(tamis_engine *engine, struct request *request, int32_t index) {
    list_addresses(engine, request, index, NULL);
    cache_release_annex(&engine->cache, request->pages[index],
                        may_be_reused(engine, request, index * PAGE_POSITIONS + 1));
}

// The new ones are held first, since a release may evict.
void annex_hold(tamis_engine *engine, struct request *request, int32_t first, int32_t end) {
    for (int32_t index = first; index < end; index++)
        if (!annex_is_held(request, index)) {
            cache_hold(&engine->cache, request->pages[index]->annex);
            list_addresses(engine, request, index, request->pages[index]->annex);
        }
    for (int32_t index = request->first_annex; index < request->end_annex; index++)
        if (index < first || index >= end)
            release(engine, request, index);
    request->first_annex = first;
    request->end_annex = end;
}

// A snapshot lies in pieces, one to a page.
static tamis_status copy_snapshot(tamis_engine *engine, const struct request *request,
                                  const struct page *piece, bool restores) {
    const struct cache_layout *layout = layout_of(engine);
    for (int64_t at = 0; piece; piece = piece->next, at += layout->page_bytes) {
        void *state = annex_state(engine, request) + at, *memory = piece->memory;
        TRY(engine->executor->copy(engine->executor, restores ? state : memory, restores ? memory : state,
                                   (size_t)smaller(layout->page_bytes, layout->state_bytes - at)));
    }
    return TAMIS_OK;
}

static void refresh_snapshot(tamis_engine *engine, struct page *page) {
    cache_hold(&engine->cache, page->annex);
    cache_release_annex(&engine->cache, page, true);
}

tamis_status annex_resume(tamis_engine *engine, struct request *request, int32_t position) {
    if (layout_of(engine)->window)
        annex_hold(engine, request, first_in_window(engine, position), pages_before(position));
    if (!layout_of(engine)->state_bytes || position == request->state_position)
        return TAMIS_OK;
    request->state_position = position;
    if (position == 0)
        return TAMIS_OK;
    struct page *page = request->pages[position / PAGE_POSITIONS - 1];
    refresh_snapshot(engine, page);
    return copy_snapshot(engine, request, page->annex, true);
}

int32_t annex_room(const tamis_engine *engine, const struct request *request, int32_t end) {
    return layout_of(engine)->window ? (int32_t)smaller(end, (int64_t)request->end_annex * PAGE_POSITIONS)
                                     : end;
}

int32_t annex_reach(tamis_engine *engine, struct request *request, int32_t end) {
    if (!layout_of(engine)->window)
        return end;
    if (request->first_annex == request->end_annex)
        request->first_annex = request->end_annex = request->evaluated / PAGE_POSITIONS;
    while (request->end_annex < pages_before(end)) {
        struct page *page = request->pages[request->end_annex];
        if (page->annex)
            cache_hold(&engine->cache, page->annex);
        else if (!cache_attach_annex(&engine->cache, page))
            break;
        list_addresses(engine, request, request->end_annex++, page->annex);
    }
    return annex_room(engine, request, end);
}

// Prompts are dear on the CPU, so there the last page that a regenerated answer could share has a snapshot
// too.
static int32_t snapshot_after(const tamis_engine *engine, const struct request *request, int32_t position) {
    const int32_t regular = (position / engine->plan.snapshot_interval + 1) * engine->plan.snapshot_interval;
    const int32_t last = (request->prompt_length - 1) / PAGE_POSITIONS * PAGE_POSITIONS;
    const int32_t next = !engine->two_kinds_of_rows && position < last && last < regular ? last : regular;
    return layout_of(engine)->state_bytes && may_be_reused(engine, request, next) ? next : INT32_MAX;
}

// Lists the snapshots that are due within the pass, and their pages. Returns their number.
static int32_t list_due_snapshots(tamis_engine *engine, const struct segments *segments,
                                  struct request *const *requests) {
    int32_t count = 0;
    for (int32_t i = segments->decoding_rows; i < segments->count; i++) {
        const struct segment *segment = &segments->list[i];
        for (int32_t position = snapshot_after(engine, requests[i], segment->position);
             position < segment->position + segment->rows;
             position = snapshot_after(engine, requests[i], position)) {
            engine->snapshots[count] =
                (struct snapshot){i, segment->first_row + position - segment->position};
            engine->snapshot_pages[count++] = requests[i]->pages[position / PAGE_POSITIONS - 1];
        }
    }
    return count;
}

// A next turn needs the latest snapshot, so where room is short, that takes it first and is evicted last.
tamis_status forward_with_snapshots(tamis_engine *engine, struct pass pass, struct request *const *requests,
                                    double *seconds) {
    const int32_t end = list_due_snapshots(engine, &pass.segments, requests);
    const int64_t pieces = layout_of(engine)->annex_pages;
    int32_t first = end;
    for (int32_t i = end - 1; i >= 0; i--) {
        struct page *page = engine->snapshot_pages[i];
        if (page->annex || !cache_attach_annex(&engine->cache, page))
            continue;
        engine->snapshots[--first] = engine->snapshots[i];
        engine->snapshot_pages[first] = page;
        void **address = engine->snapshot_pieces + first * pieces;
        for (const struct page *piece = page->annex; piece; piece = piece->next)
            *address++ = piece->memory;
    }
    pass.snapshot_count = end - first;
    pass.snapshots = engine->snapshots + first;
    pass.snapshot_pieces = engine->snapshot_pieces + first * pieces;
    const tamis_status status = engine->executor->forward(engine->executor, &pass, seconds);
    for (int32_t i = first; i < end; i++)
        cache_release_annex(&engine->cache, engine->snapshot_pages[i], status == TAMIS_OK);
    return status;
}

// Without room there is none, and a later request starts from an earlier one.
static tamis_status take_snapshot(tamis_engine *engine, const struct request *request) {
    struct page *page = request->pages[request->evaluated / PAGE_POSITIONS - 1];
    if (page->annex || !cache_attach_annex(&engine->cache, page))
        return TAMIS_OK;
    const tamis_status status = copy_snapshot(engine, request, page->annex, false);
    cache_release_annex(&engine->cache, page, status == TAMIS_OK);
    return status;
}

tamis_status annex_advance(tamis_engine *engine, struct request *request) {
    const int32_t position = request->state_position = request->evaluated;
    while (request->first_annex < smaller(first_in_window(engine, position), request->end_annex))
        release(engine, request, request->first_annex++);
    return snapshot_after(engine, request, position - 1) == position ? take_snapshot(engine, request)
                                                                     : TAMIS_OK;
}

void annex_drop(tamis_engine *engine, struct request *request, int32_t index) {
    if (annex_is_held(request, index))
        release(engine, request, index);
    request->first_annex = (int32_t)smaller(request->first_annex, index);
    request->end_annex = (int32_t)smaller(request->end_annex, index);
}

void annex_hand_over(tamis_engine *engine, struct request *request, int32_t index, struct page *twin) {
    struct page *own = request->pages[index];
    if (own->annex && !twin->annex) {
        cache_move_annex(own, twin);
    } else if (annex_is_held(request, index)) {
        cache_hold(&engine->cache, twin->annex);
        cache_release_annex(&engine->cache, own, false);
        list_addresses(engine, request, index, twin->annex);
    }
}

void annex_refresh(tamis_engine *engine, const struct request *request) {
    const int32_t ends[] = {(int32_t)smaller(request->prompt_length - 1, request->evaluated),
                            request->evaluated};
    for (size_t i = 0; i < COUNT_OF(ends) && layout_of(engine)->state_bytes; i++) {
        const int32_t pages = pages_to_snapshot(request, ends[i]);
        if (pages > 0)
            refresh_snapshot(engine, request->pages[pages - 1]);
    }
}

void annex_discard(tamis_engine *engine, struct request *request, int32_t first, int32_t end) {
    for (int32_t index = first; index < end; index++)
        cache_detach_annex(&engine->cache, request->pages[index]);
}
