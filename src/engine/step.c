// An engine's step: schedule, run, commit.
//
// A pass writes tentatively, and only its commit gives a request a token. So on a GPU the next pass is queued
// before this one's tokens are known: it reads them on the device, and a row whose request has ended by then
// is simply never committed. A pass's draw is queued in the step after its forward part, when the tokens
// before it have been accepted. The host thus builds masks, and its caller handles events, while the device
// works.
#include "base/clock.h"
#include "engine/draws.h"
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
        schedule_unseat(engine, request);
    }
    swap_discard(engine, request);
    TAILQ_INSERT_TAIL(&engine->ended, request, link);
}

void engine_report(tamis_engine *engine, struct request *request) {
    request->next_event = NULL;
    *engine->last_event = request;
    engine->last_event = &request->next_event;
    if (!request->event.finish)
        return;
    *(request->event.finish == TAMIS_FINISH_ERROR ? &engine->totals.failed : &engine->totals.finished) += 1;
    engine_retire(engine, request);
}

static tamis_status run_forward(tamis_engine *engine, struct queued_pass *queued) {
    struct executor *executor = engine->executor;
    struct pass pass;
    TRY(schedule(engine, &pass, queued));
    if (!queued->exists)
        return TAMIS_OK;
    struct pass_times *times = engine->times;
    ON_DEVICE(engine, executor->forward(executor, &pass, times ? times->seconds : NULL));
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

static void commit(tamis_engine *engine, const struct sample_job *job) {
    const double now = clock_seconds();
    bool saw_nan = false;
    for (int32_t i = 0; i < engine->current.head_count; i++) {
        struct request *request = engine->current.heads[i].request;
        if (!request)
            continue;
        saw_nan |= job->outcomes[i].status == TAMIS_ROW_NAN;
        count_token(engine, request, now);
        request_accept(request, &engine->rules, job->outcomes[i]);
        draws_report_top(job, i, request);
        engine->totals.generated_tokens += request->event.token >= 0;
        engine_report(engine, request);
    }
    // In a tile of attention, 0 times a NaN can reach the positions before it, which others would share.
    if (saw_nan)
        cache_forget(&engine->cache);
}

static tamis_status run_step(tamis_engine *engine) {
    struct executor *executor = engine->executor;
    const bool is_timed = engine->times && !engine->current.exists;
    TRY(gguf_check_unchanged(&engine->context->error, engine->file, TAMIS_OK));
    if (!engine->current.exists)
        TRY(run_forward(engine, &engine->current));
    const double start = is_timed ? clock_seconds() : 0;
    struct sample_job job;
    TRY(draws_prepare(engine, &job));
    if (job.rows)
        ON_DEVICE(engine, executor->draw(executor, &job));
    if (executor->runs_ahead && !engine->times)
        TRY(run_forward(engine, &engine->next));
    if (job.rows)
        ON_DEVICE(engine, executor->await_draw(executor));
    if (is_timed)
        engine->times->draw_seconds += clock_seconds() - start;
    TRY(gguf_check_unchanged(&engine->context->error, engine->file, TAMIS_OK));
    commit(engine, &job);

    const struct queued_pass spare = {.heads = engine->current.heads};
    engine->current = engine->next;
    engine->next = spare;
    return TAMIS_OK;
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
    for (struct request *request = TAILQ_FIRST(&engine->ended), *next; request; request = next) {
        next = TAILQ_NEXT(request, link);
        swap_discard(engine, request); // if the engine is being destroyed
        request_destroy(request);
    }
    TAILQ_INIT(&engine->ended);
    engine->next_event = NULL;
    engine->last_event = &engine->next_event;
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
