// First come, first served. A pass has a row for each request that is decoding, and then as much of the
// oldest prompts as its batch takes.
//
// When the cache is full, a request takes the last page of the youngest one. That one keeps its slot and its
// other pages, waits, and then gets the lost positions back: from the host's copy, or by computing them as it
// did the first time. So the oldest request always advances, and no more is lost than was needed. A paused
// request whose slot or pages others need gives up all of them, and goes back to the queue.
#include "engine/scheduler.h"

#include <stdlib.h>
#include <string.h>

#include "base/clock.h"
#include "engine/annex.h"
#include "engine/swap.h"
#include "ops/delta_net/delta_net.h"

enum {
    // A prompt that shares so many uncached tokens with one of this pass waits for the next, and finds them
    // cached.
    MIN_AWAITED_TOKENS = 64,
    // With two kinds of rows, a pass that has both reads the weights twice, however few its prompt rows are.
    // So after a pass that left part of its batch unused, short prompts gather for so many passes.
    GATHERING_PASSES = 3,
};

static bool has_rows(const struct request *request) {
    return request->queued < request->limit && !request->paused;
}

// Where its prompt rows end. If the two kinds of rows agree, a lost answer is read again as a prompt.
static int32_t prompt_end(const tamis_engine *engine, const struct request *request) {
    const bool behind = request->evaluated < request->queued - 1;
    return behind && !engine->two_kinds_of_rows ? request->queued : request->prompt_length;
}

static bool is_decoding(const tamis_engine *engine, const struct request *request) {
    return request->evaluated >= prompt_end(engine, request);
}

// Its first so many positions have the bits that any prompt with the same tokens would get.
static int32_t shareable_length(const tamis_engine *engine, const struct request *request) {
    return engine->two_kinds_of_rows ? request->prompt_length : request->length;
}

static int32_t room_of(const struct request *request) {
    return request->page_count * PAGE_POSITIONS;
}

static void set_page(const tamis_engine *engine, struct request *request, int32_t index, struct page *page) {
    request->pages[index] = page;
    *page_addresses(engine, request, index) = page->memory;
}

static void drop_last_page(tamis_engine *engine, struct request *request) {
    annex_drop(engine, request, request->page_count - 1);
    cache_release(&engine->cache, request->pages[--request->page_count]);
    request->evaluated = (int32_t)smaller(request->evaluated, room_of(request));
}

static struct prefix prefix_of(const struct request *request, int32_t index, int32_t end) {
    const int32_t first = index * PAGE_POSITIONS;
    return (struct prefix){index ? request->pages[index - 1] : NULL, request->key, request->tokens + first,
                           (int32_t)smaller(PAGE_POSITIONS, end - first)};
}

// If two requests have computed the same full page, the later one goes over to the other's.
static void publish(tamis_engine *engine, struct request *request) {
    struct cache *cache = &engine->cache;
    const int32_t end = (int32_t)smaller(request->evaluated, shareable_length(engine, request));
    for (int32_t index = 0; index * PAGE_POSITIONS < end && engine->plan.shares_prefixes; index++) {
        struct page *own = request->pages[index];
        const struct prefix prefix = prefix_of(request, index, end);
        if (own->count >= prefix.count)
            continue;
        prefix_remove(&cache->index, own);
        int32_t matched;
        struct page *other = prefix_find(&cache->index, &prefix, &matched);
        if (matched < prefix.count) {
            prefix_insert(&cache->index, own, &prefix);
        } else if (matched == PAGE_POSITIONS) {
            cache_hold(cache, other);
            annex_hand_over(engine, request, index, other);
            cache_release(cache, own);
            set_page(engine, request, index, other);
        }
    }
}

// A page that starts as a request's next one should.
struct partial_match {
    struct page *page; // NULL if the request could not go on from there
    int32_t tokens;
};

// Takes the full pages that are cached already. The last token is always run, for its logits.
static struct partial_match share_pages(tamis_engine *engine, struct request *request) {
    const int32_t end = (int32_t)smaller(shareable_length(engine, request), request->queued - 1);
    struct partial_match match = {0};
    while (request->evaluated == room_of(request) && request->evaluated < end) {
        const struct prefix prefix = prefix_of(request, request->page_count, end);
        match.page = prefix_find(&engine->cache.index, &prefix, &match.tokens);
        if (match.tokens < PAGE_POSITIONS) {
            const int32_t position = request->evaluated + match.tokens;
            request->pages[request->page_count] = match.page;
            match.page = annex_resume_point(engine, request, position) == position ? match.page : NULL;
            return match;
        }
        cache_hold(&engine->cache, match.page);
        set_page(engine, request, request->page_count++, match.page);
        request->evaluated += PAGE_POSITIONS;
    }
    return (struct partial_match){0};
}

static tamis_status copy_page(tamis_engine *engine, const struct page *copy, const struct page *page) {
    return engine->executor->copy(engine->executor, copy->memory, page->memory,
                                  (size_t)engine->cache.layout.page_bytes);
}

// The source and its annex are held, so that making room for the copy evicts neither.
static tamis_status copy_with_annex(tamis_engine *engine, struct request *request,
                                    struct partial_match match) {
    const int32_t end = request->evaluated + match.tokens;
    annex_hold(engine, request, attention_window_start(engine->cache.layout.window, end) / PAGE_POSITIONS,
               request->page_count);
    struct page *page = cache_acquire(&engine->cache);
    if (!page)
        return TAMIS_OK;
    set_page(engine, request, request->page_count++, page);
    if (annex_reach(engine, request, end) < end)
        return TAMIS_OK;
    TRY(copy_page(engine, page, match.page));
    for (const struct page *to = page->annex, *from = match.page->annex; to; to = to->next, from = from->next)
        TRY(copy_page(engine, to, from));
    request->evaluated = end;
    return TAMIS_OK;
}

// The request goes on writing in that page, so it takes a copy unless nobody loses by that.
static tamis_status adopt_page(tamis_engine *engine, struct request *request, struct partial_match match) {
    struct cache *cache = &engine->cache;
    struct page *page = match.page;
    if (!page)
        return TAMIS_OK;
    if (page->references == 0 && page->count == match.tokens) {
        cache_hold(cache, page);
    } else if (cache->layout.window) {
        cache_hold(cache, page);
        cache_hold(cache, page->annex);
        const tamis_status status = copy_with_annex(engine, request, match);
        cache_release_annex(cache, page, true);
        cache_release(cache, page);
        return status;
    } else if (!(page = cache_acquire(cache))) { // which may evict that very page
        return TAMIS_OK;
    }
    set_page(engine, request, request->page_count++, page);
    if (page != match.page)
        TRY(copy_page(engine, page, match.page));
    request->evaluated += match.tokens;
    return TAMIS_OK;
}

// Goes back to where the request's window or its state can be had. Later pages may be shared, so it drops
// them.
static tamis_status regain_past(tamis_engine *engine, struct request *request) {
    if (annex_has_past(engine, request))
        return TAMIS_OK;
    const int32_t position = annex_resume_point(engine, request, request->evaluated);
    TRY(annex_resume(engine, request, position));
    while (request->evaluated > position)
        drop_last_page(engine, request);
    return TAMIS_OK;
}

static void give_up_page(tamis_engine *engine, struct request *request) {
    engine->totals.preemptions += !request->preempted && request->queued < request->limit;
    request->preempted = true;
    swap_out(engine, request);
    drop_last_page(engine, request);
}

// Takes a page from the youngest request after running[index] that has one.
static bool preempt(tamis_engine *engine, int32_t index) {
    for (int32_t i = engine->running_count - 1; i > index; i--) {
        if (engine->running[i]->page_count == 0)
            continue;
        give_up_page(engine, engine->running[i]);
        return true;
    }
    return false;
}

// Gives running[index] pages for its next row, or for all the rest of its prompt. Returns whether it could.
static bool secure_pages(tamis_engine *engine, int32_t index) {
    struct request *request = engine->running[index];
    const int64_t end = larger(prompt_end(engine, request), request->evaluated + 1);
    while (room_of(request) < end) {
        struct page *page = cache_acquire(&engine->cache);
        if (page)
            set_page(engine, request, request->page_count++, page);
        else if (!preempt(engine, index))
            return false;
    }
    while (annex_reach(engine, request, request->evaluated + 1) <= request->evaluated)
        if (!preempt(engine, index))
            return false;
    return true;
}

// For the oldest request, when all the cache is too little.
static void end_for_memory(tamis_engine *engine, struct request *request) {
    if (request->length > request->prompt_length) {
        request_finish(request, TAMIS_FINISH_MEMORY);
    } else {
        error_set(&request->error,
                  "out of memory: the attention cache holds %d of the prompt's %d tokens, and cannot grow; "
                  "shorten it, or close other programs",
                  room_of(request) < request->prompt_length ? room_of(request) : request->evaluated,
                  request->prompt_length);
        request_fail(request, TAMIS_OUT_OF_MEMORY);
    }
    engine_report(engine, request);
}

// A pass as it is put together.
struct schedule {
    tamis_engine *engine;
    struct pass *pass;
    struct queued_pass *queued;
    int32_t budget;   // of prompt rows
    int64_t headroom; // the pages that the running requests may need next
    bool stalled;     // a request lacks a page or a slot now
    bool deferred;    // one waits for a prefix that this pass computes
};

// Brings back what running[index] has lost, as far as there are pages.
static tamis_status secure(struct schedule *schedule, int32_t index) {
    tamis_engine *engine = schedule->engine;
    struct request *request = engine->running[index];
    if (request->preempted && !is_decoding(engine, request))
        TRY(adopt_page(engine, request, share_pages(engine, request)));
    for (;;) {
        // Within a swapped answer, only the last page comes with its past.
        if (request->evaluated <= request->prompt_length || !swap_has_next(request))
            TRY(regain_past(engine, request));
        schedule->stalled = !secure_pages(engine, index);
        if (schedule->stalled || !swap_has_next(request))
            return TAMIS_OK;
        TRY(swap_in(engine, request));
    }
}

static void keep_headroom(struct schedule *schedule, const struct request *request) {
    schedule->headroom += room_of(request) < request->limit - 1 ? page_columns(schedule->engine) : 0;
}

// A request after one that has stalled runs only on what it has.
static bool can_run(const tamis_engine *engine, const struct request *request) {
    return has_rows(request) && annex_room(engine, request, room_of(request)) > request->evaluated &&
           annex_has_past(engine, request);
}

static tamis_status secure_all(struct schedule *schedule) {
    tamis_engine *engine = schedule->engine;
    for (int32_t i = 0; i < engine->running_count && !schedule->stalled; i++) {
        struct request *request = engine->running[i];
        if (!has_rows(request))
            continue;
        TRY(secure(schedule, i));
        keep_headroom(schedule, request);
        if (schedule->stalled && i == 0 && request->queued == request->length)
            end_for_memory(engine, request);
    }
    return TAMIS_OK;
}

static void add_segment(struct schedule *schedule, struct request *request, int32_t rows) {
    tamis_engine *engine = schedule->engine;
    struct pass *pass = schedule->pass;
    engine->segment_requests[pass->segments.count] = request;
    engine->segments[pass->segments.count++] = (struct segment){
        request->slot, pass->segments.rows, rows, request->evaluated, .first_page = pass->page_count};
    pass->segments.rows += rows;
    request->evaluated += rows;
    const int64_t pages = divide_up(request->evaluated, PAGE_POSITIONS) * page_columns(engine);
    memcpy(engine->pass_pages + pass->page_count, request->addresses, (size_t)pages * sizeof(f16_element *));
    pass->page_count += (int32_t)pages;
    if (request->evaluated < request->queued)
        return;
    schedule->queued->heads[pass->head_count] =
        (struct head_row){request, request->slot, request->queued - 1, .next_draft = NO_DRAFT};
    engine->head_rows[pass->head_count++] = pass->segments.rows - 1;
    request->queued++;
    request->preempted = false;
}

// The rows that its prompt may still add to the pass. Short prompts fill the batch even while others decode:
// spread over more passes, each with few decoding rows, they would delay everybody more.
static int32_t budget_of(const struct schedule *schedule, const struct request *request) {
    const struct engine_plan *plan = &schedule->engine->plan;
    const bool is_bound = schedule->pass->segments.decoding_rows > 0 &&
                          prompt_end(schedule->engine, request) > plan->batch_while_decoding;
    return schedule->budget - (is_bound ? plan->batch - plan->batch_while_decoding : 0);
}

static void add_chunk(struct schedule *schedule, struct request *request) {
    tamis_engine *engine = schedule->engine;
    int64_t end = request->evaluated + larger(budget_of(schedule, request), 0);
    if (engine->two_kinds_of_rows &&
        engine->cache.layout.state_bytes) // its chunks start where a segment does
        end -= end % DELTA_NET_CHUNK;
    end = smaller(end, smaller(prompt_end(engine, request), room_of(request)));
    const int32_t rows = annex_reach(engine, request, (int32_t)end) - request->evaluated;
    if (rows <= 0)
        return;
    schedule->budget -= rows;
    add_segment(schedule, request, rows);
}

static void take_slot(tamis_engine *engine, struct request *request) {
    const struct executor_size size = engine->plan.size;
    engine->running[engine->running_count++] = request;
    const int64_t slot = request->slot = engine->free_slots[size.slots - engine->running_count];
    request->pages = engine->pages + slot * slot_pages(size);
    request->addresses = engine->addresses + slot * slot_pages(size) * page_columns(engine);
    request->state_position = 0;
}

static void free_slot(tamis_engine *engine, struct request *request) {
    while (request->page_count > 0)
        drop_last_page(engine, request);
    int32_t index = 0;
    while (engine->running[index] != request)
        index++;
    engine->free_slots[engine->plan.size.slots - engine->running_count--] = request->slot;
    memmove(engine->running + index, engine->running + index + 1,
            (size_t)(engine->running_count - index) * sizeof(struct request *));
    request->slot = -1;
}

void schedule_release(tamis_engine *engine, struct request *request) {
    publish(engine, request);
    annex_refresh(engine, request);
    free_slot(engine, request);
    engine->cache.cannot_grow = false;
}

// Puts a request that has no slot in its place, which is near the front.
static void requeue(tamis_engine *engine, struct request *request, struct request *next) {
    while (next && next->event.request < request->event.request)
        next = TAILQ_NEXT(next, link);
    if (next)
        TAILQ_INSERT_BEFORE(next, request, link);
    else
        TAILQ_INSERT_TAIL(&engine->waiting, request, link);
    engine->totals.waiting++;
}

// Without memory for its tokens, the request goes on instead.
static void park(tamis_engine *engine, struct request *request) {
    const size_t bytes = (size_t)request->length * sizeof *request->tokens;
    if (!(request->parked_tokens = malloc(bytes))) {
        request->paused = false;
        return;
    }
    publish(engine, request);
    while (request->page_count > 0)
        give_up_page(engine, request);
    request->tokens = memcpy(request->parked_tokens, request->tokens, bytes);
    schedule_release(engine, request);
    requeue(engine, request, TAILQ_FIRST(&engine->waiting));
}

static void park_oldest_paused(tamis_engine *engine) {
    for (int32_t i = 0; i < engine->running_count; i++) {
        struct request *request = engine->running[i];
        if (request->paused && request->queued == request->length) {
            park(engine, request);
            return;
        }
    }
}

tamis_status schedule_send_biases(tamis_engine *engine, const struct request *request) {
    struct executor *executor = engine->executor;
    const struct draw_settings *settings = &request->settings;
    const int64_t first = (int64_t)request->slot * TAMIS_MAX_BIASES;
    if (settings->biases == 0)
        return TAMIS_OK;
    TRY(executor->write(executor, executor->buffers.bias_tokens + first, settings->bias_tokens,
                        (size_t)settings->biases * sizeof(int32_t)));
    return executor->write(executor, executor->buffers.bias_values + first, settings->bias_values,
                           (size_t)settings->biases * sizeof(float));
}

static tamis_status start(tamis_engine *engine, struct request *request) {
    struct executor *executor = engine->executor;
    const int64_t first = (int64_t)request->slot * engine->plan.size.capacity;
    const size_t bytes = (size_t)request->length * sizeof *request->tokens;
    request->tokens = memcpy(engine->tokens + first, request->tokens, bytes);
    if (!request->parked_tokens) {
        request->event.cached_tokens = request->evaluated;
        request->event.queue_seconds = clock_seconds() - request->submitted_at;
    }
    free(request->parked_tokens);
    request->parked_tokens = NULL;
    TRY(executor->write(executor, executor->buffers.tokens + first, request->tokens, bytes));
    return schedule_send_biases(engine, request);
}

// Whether a prompt of this pass goes on as the request's does after its first `cached` tokens.
static bool is_being_computed(const struct schedule *schedule, const struct request *request,
                              int32_t cached) {
    const tamis_engine *engine = schedule->engine;
    const struct segments *segments = &schedule->pass->segments;
    const int32_t end = cached + MIN_AWAITED_TOKENS;
    if (!engine->plan.shares_prefixes || end >= request->length)
        return false;
    for (int32_t i = segments->decoding_rows; i < segments->count; i++) {
        const struct request *other = engine->segment_requests[i];
        if (smaller(other->evaluated, other->prompt_length) >= end &&
            other->tokens[end - 1] == request->tokens[end - 1] &&
            cache_key_compare(other->key, request->key) == 0 &&
            memcmp(other->tokens, request->tokens, (size_t)end * sizeof *other->tokens) == 0)
            return true;
    }
    return false;
}

enum admission { ADMITTED, DEFERRED, NO_ROOM };

// A request starts only with pages for all its prompt, and with one to spare for each that runs.
static tamis_status admit(struct schedule *schedule, struct request *request, enum admission *admission) {
    tamis_engine *engine = schedule->engine;
    const bool alone = engine->running_count == 0;
    TAILQ_REMOVE(&engine->waiting, request, link);
    engine->totals.waiting--;
    take_slot(engine, request);
    const struct partial_match match = share_pages(engine, request);
    const int32_t shared =
        match.page ? request->evaluated : annex_resume_point(engine, request, request->evaluated);
    const int64_t needed = cache_pages_for(&engine->cache.layout, request->length) - shared / PAGE_POSITIONS;
    *admission = is_being_computed(schedule, request, request->evaluated + match.tokens)   ? DEFERRED
                 : alone || needed + schedule->headroom <= cache_available(&engine->cache) ? ADMITTED
                                                                                           : NO_ROOM;
    if (*admission != ADMITTED)
        return TAMIS_OK;
    TRY(adopt_page(engine, request, match));
    TRY(regain_past(engine, request));
    if (secure_pages(engine, engine->running_count - 1)) {
        TRY(start(engine, request));
        keep_headroom(schedule, request);
        add_chunk(schedule, request);
    } else if (alone) {
        end_for_memory(engine, request);
    } else {
        *admission = NO_ROOM;
    }
    return TAMIS_OK;
}

// Whether the waiting requests, from this one on, would leave part of the batch unused.
static bool should_gather(const struct schedule *schedule, const struct request *request) {
    const tamis_engine *engine = schedule->engine;
    const struct segments *segments = &schedule->pass->segments;
    if (engine->gathering_passes == 0 || segments->rows == 0 || segments->rows > segments->decoding_rows)
        return false;
    int32_t rows = 0;
    for (int32_t running = engine->running_count; request && running < engine->plan.size.slots;
         request = TAILQ_NEXT(request, link), running++) {
        rows += request->paused ? 0 : request->length;
        if (rows >= budget_of(schedule, request))
            return false;
    }
    return true;
}

// One that is deferred keeps its place in the queue, and a slot is left for it.
static tamis_status admit_waiting(struct schedule *schedule) {
    tamis_engine *engine = schedule->engine;
    int32_t slots = engine->plan.size.slots;
    for (struct request *request = TAILQ_FIRST(&engine->waiting), *next;
         request && !schedule->stalled && schedule->budget > 0; request = next) {
        next = TAILQ_NEXT(request, link);
        if (request->paused)
            continue;
        if (budget_of(schedule, request) <= 0)
            break;
        schedule->stalled = engine->running_count == slots;
        if (schedule->stalled || should_gather(schedule, request))
            break;
        enum admission admission;
        TRY(admit(schedule, request, &admission));
        if (admission == ADMITTED)
            continue;
        free_slot(engine, request);
        requeue(engine, request, next);
        schedule->stalled = admission == NO_ROOM;
        schedule->deferred |= admission == DEFERRED;
        slots--;
    }
    return TAMIS_OK;
}

tamis_status schedule(tamis_engine *engine, struct pass *pass, struct queued_pass *queued) {
    *pass = (struct pass){.segments = {engine->segments, engine->pass_pages}, .head_rows = engine->head_rows};
    struct schedule schedule = {
        .engine = engine, .pass = pass, .queued = queued, .budget = engine->plan.batch};
    if (engine->crowded)
        park_oldest_paused(engine);
    TRY(secure_all(&schedule));
    for (int32_t i = 0; i < engine->running_count; i++) {
        struct request *request = engine->running[i];
        if (can_run(engine, request) && is_decoding(engine, request))
            add_segment(&schedule, request, 1);
    }
    pass->segments.decoding_rows = pass->segments.rows;
    for (int32_t i = 0; i < engine->running_count; i++)
        if (can_run(engine, engine->running[i]) && !is_decoding(engine, engine->running[i]))
            add_chunk(&schedule, engine->running[i]);
    TRY(admit_waiting(&schedule));
    engine->crowded = schedule.stalled;
    if (pass->segments.rows == pass->segments.decoding_rows)
        engine->gathering_passes -= engine->gathering_passes > 0;
    else if (engine->two_kinds_of_rows)
        engine->gathering_passes = schedule.budget > 0 && !schedule.deferred ? GATHERING_PASSES : 0;
    queued->exists = pass->segments.rows > 0;
    queued->head_count = pass->head_count;
    queued->only_decodes = queued->exists && pass_only_decodes(pass);
    return TAMIS_OK;
}

tamis_status schedule_publish(tamis_engine *engine, const struct pass *pass) {
    for (int32_t i = 0; i < pass->segments.count; i++) {
        if (i >= pass->segments.decoding_rows)
            publish(engine, engine->segment_requests[i]);
        TRY(annex_advance(engine, engine->segment_requests[i]));
    }
    return TAMIS_OK;
}
