#include "engine/draws.h"

#include <string.h>

#include "cpu/workers.h"
#include "text/grammar/matcher.h"

static int64_t words_of(const tamis_engine *engine) {
    return mask_words(engine->rules.vocabulary_size);
}

static bool mask_allows(const uint32_t *mask, int32_t token) {
    return mask[token / 32] >> token % 32 & 1;
}

tamis_status draws_set_up(tamis_engine *engine) {
    const size_t bytes = (size_t)words_of(engine) * sizeof *engine->masks;
    memset(engine->masks, 0xff, bytes);
    if (!engine->rules.vocabulary)
        return TAMIS_OK;
    tamis_sampling_defaults defaults = TAMIS_SAMPLING_DEFAULTS;
    TRY(tamis_vocabulary_sampling(engine->context, engine->rules.vocabulary, &defaults));
    for (int64_t i = 0; i < defaults.suppressed_count; i++)
        engine->masks[defaults.suppressed_tokens[i] / 32] &= ~(1U << defaults.suppressed_tokens[i] % 32);
    engine->suppresses = defaults.suppressed_count > 0;
    return engine->executor->write(engine->executor, engine->executor->buffers.masks, engine->masks, bytes);
}

// A bias on a suppressed token lifts its ban.
enum mask_kind draws_mask_kind(const tamis_engine *engine, const struct request *request) {
    bool own = request->grammar != NULL;
    for (int32_t i = 0; i < request->settings.biases; i++)
        own |= !mask_allows(engine->masks, request->settings.bias_tokens[i]);
    return own ? MASK_OWN : engine->suppresses ? MASK_SHARED : MASK_NONE;
}

static tamis_status fill_from_grammar(struct request *request, uint32_t *mask, int64_t words) {
    if (!request->matcher)
        TRY(matcher_create(&request->error, request->grammar, &request->matcher));
    return matcher_fill_mask(&request->error, request->matcher, mask, words);
}

// A bias lifts a ban, but not the grammar's.
static void ban_suppressed(const tamis_engine *engine, const struct draw_settings *settings, uint32_t *mask) {
    bool allowed[TAMIS_MAX_BIASES];
    for (int32_t i = 0; i < settings->biases; i++)
        allowed[i] = mask_allows(mask, settings->bias_tokens[i]);
    for (int64_t word = 0, words = words_of(engine); word < words; word++)
        mask[word] &= engine->masks[word];
    for (int32_t i = 0; i < settings->biases; i++)
        mask[settings->bias_tokens[i] / 32] |= (uint32_t)allowed[i] << settings->bias_tokens[i] % 32;
}

// Fills the masks that follow `mask`, for the drafts that follow `row`. A draft that the grammar forbids or
// fails on is cut. If its token is drawn all the same, the commit meets that failure as it would without it.
static void fill_for_drafts(struct head_row *row, uint32_t *mask, int64_t words) {
    tamis_matcher *matcher = row->request->matcher;
    struct error ignored;
    int32_t taken = 0;
    for (bool goes_on = true; row->next_draft != NO_DRAFT; row++) {
        mask += words;
        goes_on = goes_on && matcher_accept(&ignored, matcher, row->next_draft) == TAMIS_OK;
        taken += goes_on;
        goes_on = goes_on && matcher_fill_mask(&ignored, matcher, mask, words) == TAMIS_OK;
        row->next_draft = goes_on ? row->next_draft : CUT_DRAFT;
    }
    (void)matcher_rewind(&ignored, matcher, taken);
}

// For all of one request's rows. It leaves a failure in the request's event.
static void fill_masks(void *user, int64_t index, int thread) {
    (void)thread;
    const tamis_engine *engine = user;
    const int32_t first = engine->masked[index];
    struct head_row *row = &engine->current.heads[first];
    struct request *request = row->request;
    const int64_t words = words_of(engine);
    uint32_t *masks = engine->masks + engine->executor->buffers.exchange.draws[first].mask * words;
    int64_t rows = 1;
    while (row[rows - 1].next_draft != NO_DRAFT)
        rows++;
    if (!request->grammar || rows > 1)
        memset(masks, 0xff, (size_t)(rows * words) * sizeof *masks);
    if (request->grammar)
        request->event.status = fill_from_grammar(request, masks, words);
    if (request->grammar && request->event.status == TAMIS_OK)
        fill_for_drafts(row, masks, words);
    for (int64_t i = 0; i < rows && engine->suppresses; i++)
        ban_suppressed(engine, &request->settings, masks + i * words);
}

static tamis_status send_masks(tamis_engine *engine, int32_t requests, int32_t masks) {
    if (requests == 0)
        return TAMIS_OK;
    const struct cpu_settings *cpu = &engine->context->cpu;
    parallel_for(cpu, cpu->threads, requests, fill_masks, engine);
    for (int32_t i = 0; i < requests; i++) {
        struct request *request = engine->current.heads[engine->masked[i]].request;
        if (request->event.status != TAMIS_OK) {
            request_fail(request, request->event.status);
            engine_report(engine, request);
        }
    }
    const int64_t words = words_of(engine);
    return engine->executor->write(engine->executor, engine->executor->buffers.masks + words,
                                   engine->masks + words, (size_t)(masks * words) * sizeof *engine->masks);
}

struct draw draws_plain(const struct request *request, int32_t slot, int32_t position) {
    const int32_t earliest = request->flags & TAMIS_REQUEST_PENALISE_ANSWER_ONLY ? request->prompt_length : 0;
    struct draw draw = {request->settings.sampling, slot, position, .mask = -1};
    draw.settings.step += (uint64_t)position + 1;
    draw.first_penalised = (int32_t)larger(position + 1 - request->settings.penalised_tokens, earliest);
    return draw;
}

static struct draw draw_of(struct head_row row) {
    struct draw draw = {TAMIS_SAMPLING, row.slot, row.position, .mask = -1};
    if (row.request) {
        draw = draws_plain(row.request, row.slot, row.position);
        draw.biases = row.request->settings.biases;
    } else {
        draw.settings.temperature = 0; // the quickest, for a token that nobody reads
    }
    draw.precedes_draft = row.next_draft != NO_DRAFT;
    return draw;
}

tamis_status draws_prepare(tamis_engine *engine, struct sample_job *job) {
    const struct buffers *buffers = &engine->executor->buffers;
    struct draw_wants wants = {0};
    int32_t own_masks = 0, masked = 0;
    for (int32_t i = 0; i < engine->current.head_count; i++) {
        const struct head_row row = engine->current.heads[i];
        const struct request *request = row.request;
        struct draw draw = draw_of(row);
        if (request) {
            if (request->mask == MASK_OWN && !row.draft)
                engine->masked[masked++] = i;
            draw.mask = request->mask == MASK_OWN ? ++own_masks : request->mask == MASK_SHARED ? 0 : -1;
            wants.masks |= request->mask != MASK_NONE;
            wants.logprobs |= (request->flags & TAMIS_REQUEST_LOGPROBS) != 0;
            // Later drafts are guessed from the model's first choices.
            const bool ranks = row.draft && draw.settings.temperature > 0 && engine->plan.drafts.looks_up;
            wants.top_count = (int32_t)larger(wants.top_count, larger(request->top_count, ranks));
        }
        buffers->exchange.draws[i] = draw;
    }
    *job = buffers_draw_job(buffers, engine->current.head_count, wants);
    return send_masks(engine, masked, own_masks);
}

void draws_report_top(const struct sample_job *job, int32_t row, struct request *request) {
    tamis_event *event = &request->event;
    if (request->top_count == 0 || event->token < 0)
        return;
    event->top_tokens = (const int32_t *)row_start(&job->top_tokens, row);
    event->top_logprobs = (const float *)row_start(&job->top_logprobs, row);
    while (event->top_count < request->top_count && event->top_tokens[event->top_count] >= 0)
        event->top_count++;
}
