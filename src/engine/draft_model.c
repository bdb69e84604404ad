#include "engine/draft_model.h"

#include <stdlib.h>
#include <string.h>

#include "engine/annex.h"
#include "engine/draws.h"
#include "engine/predictor.h"
#include "io/gguf.h"

enum {
    // A long prompt is read a batch at each step, so this bounds how long that delays a token.
    MOST_BATCH = 512,
    RESERVED_TOKENS = 32768, // where the owner's cache takes all the memory that is left
};

static int32_t seat_count(const struct draft_model *model) {
    return model->engine->plan.size.slots;
}

tamis_status draft_model_plan(struct error *error, const struct engine_plan *theirs,
                              struct engine_plan *plan) {
    const int32_t seats = (int32_t)smaller(theirs->size.slots, DRAFT_MODEL_SEATS);
    const int64_t reserved =
        smaller(seats * round_up(theirs->context_length, PAGE_POSITIONS), RESERVED_TOKENS);
    const tamis_engine_options options = {
        sizeof options,
        TAMIS_ENGINE_NO_PREFIX_CACHE | (theirs->reserves ? TAMIS_ENGINE_RESERVE_CACHE : 0),
        .max_sequences = seats,
        .batch = (int32_t)smaller(larger(theirs->batch, TAMIS_MAX_DRAFTS + 1), MOST_BATCH),
        .context_length = theirs->context_length,
        .decoder = theirs->size.decoder == TAMIS_DECODER_STEPS ? TAMIS_DECODER_STEPS : TAMIS_DECODER_AUTO,
        .cache_tokens = theirs->reserves ? reserved : 0,
        .speculate = TAMIS_SPECULATE_OFF};
    TRY(plan_engine(error, theirs->drafts.model, &options, plan));
    // Each seat has a spare recurrent state, or else a second row in a pass.
    const bool is_recurrent = cache_layout_of(&theirs->drafts.model->shape, NULL).state_bytes;
    plan->size = size_with_drafts(plan->size, is_recurrent ? 1 + seats : 2 * seats);
    return TAMIS_OK;
}

tamis_status draft_model_create(const tamis_engine *owner, struct draft_model **model) {
    struct draft_model *made = *model = calloc(1, sizeof *made);
    if (!made)
        return FAIL_NO_MEMORY(&owner->context->error);
    made->owner = owner;
    struct engine_plan plan;
    TRY(draft_model_plan(&owner->context->error, &owner->plan, &plan));
    TRY(engine_create(owner->context, owner->plan.drafts.model, &plan, &made->engine));
    const tamis_engine *engine = made->engine;
    made->predicts = owner->plan.drafts.predicts;
    for (int64_t slot = 0; slot < seat_count(made); slot++) {
        const int64_t first_page = slot * slot_pages(plan.size);
        made->seats[slot].request =
            (struct request){.slot = (int32_t)slot,
                             .borrowed = true,
                             .tokens = engine->tokens + slot * plan.size.capacity,
                             .pages = engine->pages + first_page,
                             .addresses = engine->addresses + first_page * page_columns(engine)};
    }
    return TAMIS_OK;
}

void draft_model_destroy(struct draft_model *model) {
    if (!model)
        return;
    for (int i = 0; i < DRAFT_MODEL_SEATS; i++)
        cache_key_release(model->seats[i].request.key);
    tamis_engine_destroy(model->engine);
    free(model);
}

static void release_pages(tamis_engine *engine, struct request *request) {
    while (request->page_count > divide_up(request->evaluated, PAGE_POSITIONS)) {
        annex_drop(engine, request, request->page_count - 1);
        cache_release(&engine->cache, request->pages[--request->page_count]);
    }
}

void seat_empty(tamis_engine *engine, struct seat *seat) {
    seat->owner = seat->start = seat->agreed = seat->request.length = 0;
    seat->request.evaluated = seat->request.state_position = 0;
    release_pages(engine, &seat->request);
}

void draft_model_forget(struct draft_model *model) {
    for (int i = 0; i < seat_count(model); i++)
        seat_empty(model->engine, &model->seats[i]);
}

static struct seat *seat_of(struct draft_model *model, const struct request *owner) {
    for (int i = 0; i < seat_count(model); i++)
        if (model->seats[i].owner == owner->event.request)
            return &model->seats[i];
    return NULL;
}

static bool is_in_use(const struct draft_model *model, const struct seat *seat) {
    const tamis_engine *owner = model->owner;
    const bool all_fit = owner->running_count <= seat_count(model); // or else those of the pass do
    for (int32_t i = 0; i < (all_fit ? owner->running_count : owner->current.head_count); i++)
        if ((all_fit ? owner->running[i] : owner->current.heads[i].request)->event.request == seat->owner)
            return true;
    return false;
}

// A request that may not share another's prefix must not find it here either.
static int32_t reusable_tokens(const struct draft_model *model, const struct seat *seat,
                               const struct request *owner) {
    const struct request *own = &seat->request;
    if (!model->owner->plan.shares_prefixes || !own->key || cache_key_compare(own->key, owner->key) != 0)
        return 0;
    return (int32_t)common_tokens(own->tokens, owner->tokens + smaller(seat->start, owner->length),
                                  smaller(seat->agreed, owner->length - 1 - seat->start));
}

// Takes the seat that would lose the least and save the most.
struct seat *seat_for(struct draft_model *model, const struct request *owner) {
    struct seat *best = seat_of(model, owner);
    if (best)
        return best;
    best = model->seats;
    int32_t best_worth = INT32_MIN;
    for (struct seat *seat = model->seats; seat < model->seats + seat_count(model); seat++) {
        const int32_t worth = 2 * reusable_tokens(model, seat, owner) - seat->agreed;
        if (!is_in_use(model, seat) && worth > best_worth)
            best = seat, best_worth = worth;
    }
    best->request.length = best->agreed = reusable_tokens(model, best, owner);
    best->owner = owner->event.request;
    owner->key->references++;
    cache_key_release(best->request.key);
    best->request.key = owner->key;
    model->engine->cache.cannot_grow = false;
    return best;
}

// A recurrent state cannot be rewound, so it waits in a spare while guesses run.
static tamis_status copy_state(tamis_engine *engine, const struct request *own, bool restores) {
    void *state = annex_state(engine, own),
         *spare = buffers_draft_state(&engine->executor->buffers, 1 + own->slot);
    return engine->executor->copy(engine->executor, restores ? state : spare, restores ? spare : state,
                                  (size_t)engine->cache.layout.state_bytes);
}

tamis_status seat_truncate(tamis_engine *engine, struct seat *seat, int32_t length, int32_t evaluated) {
    struct request *own = &seat->request;
    if (engine->cache.layout.state_bytes && own->evaluated > own->state_position) {
        TRY(copy_state(engine, own, true));
        own->evaluated = own->state_position;
    }
    own->length = seat->agreed = length;
    own->evaluated = annex_resume_point(engine, own, (int32_t)smaller(own->evaluated, evaluated));
    TRY(annex_resume(engine, own, own->evaluated));
    release_pages(engine, own);
    return TAMIS_OK;
}

// The model may have a few special tokens more than the draft model, which reads token 0 for those.
tamis_status seat_extend(tamis_engine *engine, struct seat *seat, const struct request *owner, int32_t end) {
    struct executor *executor = engine->executor;
    struct request *own = &seat->request;
    const int32_t first = own->length;
    for (; own->length < end; own->length++) {
        const int32_t token = owner->tokens[seat->start + own->length];
        own->tokens[own->length] = token < engine->rules.vocabulary_size ? token : 0;
    }
    seat->agreed = own->length;
    return executor->write(executor, executor->buffers.tokens + (own->tokens - engine->tokens) + first,
                           own->tokens + first, (size_t)(own->length - first) * sizeof *own->tokens);
}

static struct page *acquire_page(struct draft_model *model) {
    struct page *page = cache_acquire(&model->engine->cache);
    for (struct seat *seat = model->seats; !page && seat < model->seats + seat_count(model); seat++)
        if (!is_in_use(model, seat)) {
            seat_empty(model->engine, seat);
            page = cache_acquire(&model->engine->cache);
        }
    return page;
}

// Returns the position, up to `end`, below which the seat has memory for its rows.
static int32_t reach(struct draft_model *model, struct request *own, int32_t end) {
    for (struct page *page; own->page_count * PAGE_POSITIONS < end && (page = acquire_page(model));) {
        *page_addresses(model->engine, own, own->page_count) = page->memory;
        own->pages[own->page_count++] = page;
    }
    return annex_reach(model->engine, own, (int32_t)smaller(end, (int64_t)own->page_count * PAGE_POSITIONS));
}

// A lone row is a decoding row.
static tamis_status add_rows(struct draft_model *model, struct pass *pass, struct seat *seat, int32_t rows,
                             bool reaches_head) {
    tamis_engine *engine = model->engine;
    struct request *own = &seat->request;
    struct segments *segments = &pass->segments;
    if (model->predicts)
        TRY(predictor_give_inputs(model, seat, segments->rows, rows));
    engine->segments[segments->count++] =
        (struct segment){own->slot, segments->rows, rows, own->evaluated, .first_page = pass->page_count};
    if (reaches_head)
        engine->head_rows[pass->head_count++] = segments->rows;
    segments->decoding_rows += rows == 1;
    segments->rows += rows;
    own->evaluated += rows;
    const int64_t entries = divide_up(own->evaluated, PAGE_POSITIONS) * page_columns(engine);
    memcpy(engine->pass_pages + pass->page_count, own->addresses, (size_t)entries * sizeof *own->addresses);
    pass->page_count += (int32_t)entries;
    return TAMIS_OK;
}

// The seat's next row, which follows the pass's last as a draft does.
static tamis_status add_following_row(struct draft_model *model, struct pass *pass, struct seat *seat) {
    tamis_engine *engine = model->engine;
    const int32_t row = pass->segments.rows;
    if (model->predicts)
        TRY(predictor_give_inputs(model, seat, row, 1));
    engine->segments[row] = (struct segment){
        seat->request.slot, row, 1, seat->request.evaluated++, engine->segments[row - 1].first_page,
        .draft = 1};
    engine->head_rows[row] = row;
    pass->head_count = pass->segments.count = pass->segments.rows = pass->segments.decoding_rows = row + 1;
    return TAMIS_OK;
}

static struct pass empty_pass(const tamis_engine *engine) {
    return (struct pass){.segments = {engine->segments, engine->pass_pages}, .head_rows = engine->head_rows};
}

// It waits, so that the two models' kernels never compete for a GPU.
tamis_status seat_read_on(struct draft_model *model, struct seat *seat) {
    tamis_engine *engine = model->engine;
    struct request *own = &seat->request;
    const int64_t wanted = smaller(own->evaluated + engine->plan.batch, own->length - 1);
    const int32_t rows = reach(model, own, (int32_t)wanted) - own->evaluated;
    if (rows <= 0)
        return TAMIS_OK;
    struct pass pass = empty_pass(engine);
    // With the head, a GPU replays a graph. That is quicker, unless the head is most of the model.
    TRY(add_rows(model, &pass, seat, rows, rows == 1 && context_on_gpu(engine->context) && !model->predicts));
    TRY(forward_with_snapshots(engine, pass, &own, NULL));
    TRY(annex_advance(engine, own));
    return engine->executor->finish(engine->executor);
}

// Keeps the guesses that were right. The owner's last token is always left to run.
static tamis_status catch_up(tamis_engine *engine, struct seat *seat, const struct request *owner) {
    const struct request *own = &seat->request;
    const int32_t same =
        seat->agreed + (int32_t)common_tokens(own->tokens + seat->agreed, owner->tokens + seat->agreed,
                                              smaller(own->length, owner->length) - seat->agreed);
    TRY(seat_truncate(engine, seat, same, (int32_t)smaller(same, owner->length - 1)));
    return seat_extend(engine, seat, owner, owner->length);
}

// Once all its guesses are accepted, a seat lacks two rows. One pass runs both for little more than one.
static bool lacks_a_pair(const tamis_engine *engine, const struct request *own) {
    return own->evaluated == own->length - 2 && (own->length - 1) % PAGE_POSITIONS != 0 &&
           !engine->cache.layout.state_bytes;
}

tamis_status draft_model_follow(struct draft_model *model, const struct request *request, bool *is_ready) {
    *is_ready = false;
    if (smaller(request->length + TAMIS_MAX_DRAFTS, request->limit) > model->engine->plan.context_length)
        return TAMIS_OK;
    struct seat *seat = model->predicts ? seat_of(model, request) : seat_for(model, request);
    if (!model->predicts)
        TRY(catch_up(model->engine, seat, request));
    if (!seat || seat->start + seat->agreed != request->length)
        return TAMIS_OK;
    struct request *own = &seat->request;
    const bool pairs = lacks_a_pair(model->engine, own);
    if (!pairs)
        TRY(seat_read_on(model, seat));
    const int32_t end = (int32_t)smaller(own->length + TAMIS_MAX_DRAFTS, request->limit - seat->start);
    const int32_t needed = seat->start ? end : own->length; // otherwise guesses stay within that page
    *is_ready = (pairs || own->evaluated == own->length - 1) && reach(model, own, needed) == needed;
    return TAMIS_OK;
}

// Windows do not move on for guesses.
tamis_status draft_model_draw(struct draft_model *model, const struct request *const *requests, int32_t count,
                              const struct draw_outcome **outcomes) {
    tamis_engine *engine = model->engine;
    struct executor *executor = engine->executor;
    const struct exchange *exchange = &executor->buffers.exchange;
    struct pass pass = empty_pass(engine);
    int32_t rows[DRAFT_MODEL_SEATS]; // of each request's guess
    for (int32_t i = 0; i < count; i++) {
        struct seat *seat = seat_of(model, requests[i]);
        struct request *own = &seat->request;
        if (engine->cache.layout.state_bytes && own->evaluated == seat->agreed)
            TRY(copy_state(engine, own, false));
        TRY(add_rows(model, &pass, seat, 1, true));
        if (own->evaluated < own->length) {
            struct draw *unread = &exchange->draws[pass.head_count - 1];
            *unread = (struct draw){TAMIS_SAMPLING, own->slot, own->evaluated - 1, .mask = -1,
                                    .precedes_draft = true};
            unread->settings.temperature = 0;
            TRY(add_following_row(model, &pass, seat));
        }
        rows[i] = pass.head_count - 1;
        struct draw *draw = &exchange->draws[rows[i]];
        *draw = draws_plain(requests[i], own->slot, seat->start + own->evaluated - 1);
        draw->position = own->evaluated - 1;
        draw->first_penalised = (int32_t)larger(draw->first_penalised - seat->start, 0);
    }
    const struct sample_job job =
        buffers_draw_job(&executor->buffers, pass.head_count, (struct draw_wants){.logprobs = true});
    TRY(executor->forward(executor, &pass, NULL));
    TRY(executor->draw(executor, &job));
    TRY(executor->await_draw(executor));
    for (int32_t i = 0; i < count; i++) {
        struct seat *seat = seat_of(model, requests[i]);
        struct request *own = &seat->request;
        exchange->outcomes[i] = exchange->outcomes[rows[i]];
        own->tokens[own->length++] = exchange->outcomes[i].token;
        if (model->predicts)
            TRY(predictor_chain(model, seat, rows[i]));
        if (own->evaluated == seat->agreed)
            TRY(annex_advance(engine, own));
    }
    *outcomes = exchange->outcomes;
    return gguf_check_unchanged(&engine->context->error, engine->file, TAMIS_OK);
}
