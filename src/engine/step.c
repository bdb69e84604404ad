// An engine's step: schedule, run, commit.
//
// A pass writes tentatively, and only its commit gives a request a token. So on a GPU the next pass is queued
// before this one's tokens are known: it reads them on the device, and a row whose request has ended by then
// is simply never committed. A pass's draw is queued in the step after its forward part, when the tokens
// before it have been accepted. The host thus builds masks, and its caller handles events, while the device
// works. Drafts follow from a pass's tokens, so while they pay, the next pass is queued only after the
// commit.
#include <math.h>

#include "base/clock.h"
#include "engine/annex.h"
#include "engine/draws.h"
#include "engine/predictor.h"
#include "engine/scheduler.h"
#include "engine/swap.h"
#include "io/gguf.h"

// Calls the executor, and leaves the time that it takes out of the host's.
#define ON_DEVICE(engine, call)                                                                              \
    do {                                                                                                     \
        const double call_start = clock_seconds();                                                           \
        const tamis_status call_status = (call);                                                             \
        (engine)->totals.host_seconds -= clock_seconds() - call_start;                                       \
        TRY(call_status);                                                                                    \
    } while (0)

static void forget_rows(struct queued_pass *pass, const struct request *request) {
    for (int32_t i = 0; i < pass->head_count; i++)
        if (pass->heads[i].request == request)
            pass->heads[i].request = NULL;
}

void engine_retire(tamis_engine *engine, struct request *request) {
    if (request->slot < 0) {
        TAILQ_REMOVE(&engine->waiting, request, link);
        engine->totals.waiting--;
    } else {
        forget_rows(&engine->current, request);
        forget_rows(&engine->next, request);
        if (request->borrowed) {
            engine->running_count = 0;
            return;
        }
        schedule_release(engine, request);
    }
    swap_discard(engine, request);
    TAILQ_INSERT_TAIL(&engine->ended, request, link);
}

void engine_report(tamis_engine *engine, struct request *request) {
    struct report *report =
        request->event.finish ? &request->last_report : &engine->reports[engine->report_count++];
    *report = (struct report){request->event, request, NULL};
    *engine->last_report = report;
    engine->last_report = &report->next;
    if (!request->event.finish)
        return;
    *(request->event.finish == TAMIS_FINISH_ERROR ? &engine->totals.failed : &engine->totals.finished) += 1;
    engine_retire(engine, request);
}

static tamis_status run_forward(tamis_engine *engine, struct queued_pass *queued) {
    struct pass pass;
    TRY(schedule(engine, &pass, queued));
    if (!queued->exists)
        return TAMIS_OK;
    queued->feeds_predictor = predictor_is_fed(engine);
    pass.only_head_rows = !queued->feeds_predictor;
    struct pass with_drafts = pass;
    if (queued == &engine->current)
        TRY(speculation_extend(engine, &with_drafts));
    queued->segment_count = with_drafts.segments.count;
    struct pass_times *times = engine->times;
    queued->queued_at = clock_seconds();
    ON_DEVICE(engine, forward_with_snapshots(engine, with_drafts, engine->segment_requests,
                                             times ? times->seconds : NULL));
    TRY(schedule_publish(engine, &pass));
    engine->totals.passes++;
    if (times) {
        times->passes++;
        times->last_position = engine->segments[0].position;
    }
    return TAMIS_OK;
}

static void count_token(tamis_engine *engine, struct request *request, double now) {
    tamis_event *event = &request->event;
    if (event->generated_tokens == 0) {
        request->first_token_at = now;
        event->prompt_seconds = now - request->submitted_at - event->queue_seconds;
        engine->totals.prompt_tokens += event->prompt_tokens;
        engine->totals.cached_tokens += event->cached_tokens;
    }
    event->answer_seconds = now - request->first_token_at;
}

// Gives a request the tokens of its rows from `row` on, up to the first that is not the next row's draft.
// Returns that row.
static int32_t commit_rows(tamis_engine *engine, const struct sample_job *job, int32_t row, double now) {
    const struct head_row *heads = engine->current.heads;
    struct request *request = heads[row].request;
    for (int32_t i = row; heads[i].next_draft != NO_DRAFT; i++)
        request->event.drafted_tokens++, engine->totals.drafted_tokens++;
    for (;; row++) {
        count_token(engine, request, now);
        request_accept(request, &engine->rules, job->outcomes[row]);
        draws_report_top(job, row, request);
        const bool has_token = request->event.token >= 0;
        const bool accepts = has_token && request->event.token == heads[row].next_draft;
        engine->totals.generated_tokens += has_token;
        engine->totals.accepted_tokens += accepts;
        request->event.accepted_tokens += accepts;
        engine_report(engine, request);
        if (!accepts || request->event.finish)
            return row;
        request->evaluated++;
        request->queued++;
    }
}

static tamis_status commit(tamis_engine *engine, const struct sample_job *job, double now) {
    const struct head_row *heads = engine->current.heads;
    bool saw_nan = false;
    for (int32_t i = 0; i < engine->current.head_count; i++) {
        if (!heads[i].request || heads[i].draft)
            continue;
        const int32_t last = commit_rows(engine, job, i, now);
        saw_nan |= job->outcomes[last].status == TAMIS_ROW_NAN;
        if (heads[i].request && heads[i].next_draft != NO_DRAFT)
            TRY(speculation_settle(engine, heads[i].request, last));
    }
    // In a tile of attention, 0 times a NaN can reach the positions before it, which others would share.
    if (saw_nan)
        cache_forget(&engine->cache);
    return TAMIS_OK;
}

static tamis_status run_step(tamis_engine *engine) {
    struct executor *executor = engine->executor;
    struct pass_times *times = engine->current.exists ? NULL : engine->times;
    TRY(gguf_check_unchanged(&engine->context->error, engine->file, TAMIS_OK));
    if (!engine->current.exists)
        TRY(run_forward(engine, &engine->current));
    const double start = times ? clock_seconds() : 0;
    struct sample_job job;
    TRY(draws_prepare(engine, &job));
    if (job.rows)
        ON_DEVICE(engine, executor->draw(executor, &job));
    const bool runs_ahead = executor->runs_ahead && !engine->times, waits = speculation_waits(engine);
    if (runs_ahead && !waits)
        TRY(run_forward(engine, &engine->next));
    if (job.rows)
        ON_DEVICE(engine, executor->await_draw(executor));
    if (times)
        times->draw_seconds += clock_seconds() - start;
    TRY(gguf_check_unchanged(&engine->context->error, engine->file, TAMIS_OK));
    const double now = clock_seconds();
    TRY(commit(engine, &job, now));
    if (engine->plan.drafts.most)
        TRY(speculation_observe(engine, &job, now - fmax(engine->current.queued_at, engine->drawn_at)));
    engine->drawn_at = now;

    const struct queued_pass spare = {.heads = engine->current.heads};
    engine->current = engine->next;
    engine->next = spare;
    return runs_ahead && waits ? run_forward(engine, &engine->current) : TAMIS_OK;
}

// Nothing that the device computed can be trusted.
static void fail_all(tamis_engine *engine, tamis_status status) {
    const struct error cause = engine->context->error;
    (void)engine->executor->finish(engine->executor); // a draw may still be using the exchange
    engine->context->error = cause;
    while (tamis_engine_requests(engine) > 0) {
        struct request *request = engine->running_count ? engine->running[0] : TAILQ_FIRST(&engine->waiting);
        request->error = cause;
        request_fail(request, status);
        engine_report(engine, request);
    }
    cache_forget(&engine->cache);
}

void engine_settle(tamis_engine *engine) {
    if (tamis_engine_requests(engine) > 0)
        return;
    engine->current = (struct queued_pass){.heads = engine->current.heads};
    engine->next = (struct queued_pass){.heads = engine->next.heads};
    if (cache_is_oversized(&engine->cache) && engine->executor->finish(engine->executor) == TAMIS_OK)
        cache_shrink(&engine->cache);
}

void engine_discard_events(tamis_engine *engine) {
    while (engine->report_count > 0)
        holdback_forget(&engine->reports[--engine->report_count].request->text);
    for (struct request *request = TAILQ_FIRST(&engine->ended), *next; request; request = next) {
        next = TAILQ_NEXT(request, link);
        swap_discard(engine, request); // if the engine is being destroyed
        request_destroy(request);
    }
    TAILQ_INIT(&engine->ended);
    engine->next_report = NULL;
    engine->last_report = &engine->next_report;
}

tamis_status tamis_engine_step(tamis_engine *engine) {
    if (!engine)
        return TAMIS_INVALID_ARGUMENT;
    const double start = clock_seconds();
    engine_discard_events(engine);
    const tamis_status status = tamis_engine_requests(engine) > 0 ? run_step(engine) : TAMIS_OK;
    if (status != TAMIS_OK)
        fail_all(engine, status);
    engine_settle(engine);
    const double seconds = clock_seconds() - start;
    engine->totals.step_seconds += seconds;
    engine->totals.host_seconds += seconds;
    return status;
}
