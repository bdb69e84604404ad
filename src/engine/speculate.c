// A pass takes the likeliest guesses of all its requests, as many as give the most tokens for its cost.
#include "engine/speculate.h"

#include <math.h>
#include <stdlib.h>
#include <string.h>

#include "base/clock.h"
#include "engine/annex.h"
#include "engine/predictor.h"

// The estimates are rough, so a smaller gain is not worth the risk of a loss.
static const float least_gain = 0.02F;
// A GPU idles while the host takes one pass's tokens and queues the next. These make up for that: a steady
// gain, or one so large that the request has likely begun to repeat a text.
static const float least_mean_gain = 0.04F, sudden_gain = 0.4F;

// An n-gram that is so likely costs less than the draft model, and does as well.
static const float trusted_chance = 0.7F;
static const float model_prior = 0.65F;

static enum pass_bound bound_of(const tamis_model *model) {
    if (context_on_gpu(model->context) && model_streams(model))
        return BOUND_BY_BUS;
    return context_on_gpu(model->context) && !model_uses_bus(model) ? BOUND_BY_GPU : BOUND_BY_CPU;
}

static struct expert_load expert_load_of(const tamis_model *model) {
    const struct experts_shape *shape = &model->shape.experts;
    if (!shape->count)
        return (struct expert_load){0};
    int64_t bytes = 0;
    for (int i = 0; i < model->shape.layers; i++) {
        const struct experts *step = &model->weights.layers[i].experts;
        const struct matrix matrices[] = {step->gate_and_up.matrices[0], step->gate_and_up.matrices[1],
                                          step->down.matrices[0]};
        for (size_t m = 0; m < COUNT_OF(matrices); m++)
            bytes += shape->chosen * matrices[m].rows * matrices[m].row_stride;
    }
    return (struct expert_load){(float)bytes / (float)model->weight_bytes_per_token,
                                (float)shape->chosen / (float)shape->count};
}

tamis_status speculation_open(tamis_engine *engine, const tamis_model *model) {
    struct speculation *speculation = &engine->speculation;
    const struct drafts_plan *plan = &engine->plan.drafts;
    if (!plan->most)
        return TAMIS_OK;
    speculation->look_up = plan->looks_up ? lookup_guess : NULL;
    speculation->costs = pass_costs_usual(bound_of(model), expert_load_of(model));
    speculation->drafters = calloc((size_t)engine->plan.size.slots, sizeof *speculation->drafters);
    if (!speculation->drafters)
        return FAIL_NO_MEMORY(&engine->context->error);
    if (!plan->model)
        return TAMIS_OK;
    speculation->model_cost = speculation->usual_model_cost =
        (float)plan->model->weight_bytes_per_token / (float)model->weight_bytes_per_token;
    return draft_model_create(engine, &speculation->model);
}

void speculation_close(tamis_engine *engine) {
    draft_model_destroy(engine->speculation.model);
    free(engine->speculation.drafters);
}

static struct drafter *drafter_of(const tamis_engine *engine, const struct request *request) {
    struct drafter *drafter = &engine->speculation.drafters[request->slot];
    if (drafter->request != request->event.request) {
        memset(drafter, 0, sizeof *drafter);
        drafter->request = request->event.request;
    }
    return drafter;
}

// The drafts that may follow the row of its last token. The last of them draws a token too.
static int32_t room_for_drafts(const tamis_engine *engine, const struct request *request) {
    const int32_t in_page = PAGE_POSITIONS - 1 - (request->length - 1) % PAGE_POSITIONS;
    return (int32_t)smaller(smaller(engine->plan.drafts.most, in_page), request->limit - request->length - 1);
}

// A request of a pass, and how many of its guesses run.
struct bid {
    struct request *request;
    const struct guesses *guesses;
    int32_t taken;
};

static struct bid bid_of(const tamis_engine *engine, struct request *request) {
    static const struct guesses none;
    const struct drafter *drafter = drafter_of(engine, request);
    const struct guesses *guesses = drafter->modelled.count ? &drafter->modelled : &drafter->looked_up;
    return (struct bid){request, guesses->position == request->length ? guesses : &none, 0};
}

static float next_chance(const struct bid *bid) {
    return bid->taken < bid->guesses->count ? bid->guesses->chances[bid->taken] : 0;
}

// Returns the share by which they should speed up the pass. Costs can jump, so it tries every number of rows.
static float choose_drafts(const tamis_engine *engine, struct bid *bids, int32_t count) {
    if (count <= 0)
        return 0;
    const struct pass_costs *costs = &engine->speculation.costs;
    struct bid *takers[MAX_DRAFT_ROWS];
    float cost = pass_cost(costs, count), tokens = (float)count, best_gain = least_gain;
    const float plain_rate = tokens / cost;
    int32_t drafts = 0, best = 0;
    while (count + drafts < engine->plan.size.draft_rows) {
        struct bid *likeliest = bids;
        for (struct bid *bid = bids + 1; bid < bids + count; bid++)
            likeliest = next_chance(bid) > next_chance(likeliest) ? bid : likeliest;
        if (next_chance(likeliest) == 0)
            break;
        tokens += next_chance(likeliest);
        likeliest->taken++;
        takers[drafts++] = likeliest;
        cost += costs->added[count + drafts];
        const float gain = tokens / cost / plain_rate - 1;
        if (gain > best_gain)
            best_gain = gain, best = drafts;
    }
    while (drafts > best)
        takers[--drafts]->taken--;
    return best ? best_gain : 0;
}

// A pass as the draft model adds to it.
struct tab {
    float tokens, model_cost; // that it should give, and what the draft model has cost
    int32_t rows;
    int32_t sharers; // of each of the draft model's passes
};

// Whether one more guess by the draft model should give tokens faster than the pass does without it.
static bool model_pays(const tamis_engine *engine, const struct request *request, struct tab tab) {
    const struct speculation *speculation = &engine->speculation;
    const struct drafter *drafter = drafter_of(engine, request);
    if (tab.rows >= engine->plan.size.draft_rows ||
        drafter->modelled.count >= room_for_drafts(engine, request))
        return false;
    const float chance =
        guesses_chance(&drafter->modelled) * tally_chance(drafter->model_overall, model_prior);
    const float cost = speculation->costs.added[tab.rows + 1] + speculation->model_cost / (float)tab.sharers;
    return chance * (pass_cost(&speculation->costs, tab.rows) + tab.model_cost) > cost * tab.tokens;
}

static bool wants_model(const tamis_engine *engine, const struct request *request, int32_t sequences) {
    const struct guesses *looked_up = &drafter_of(engine, request)->looked_up;
    return engine->speculation.model && sequences <= DRAFT_MODEL_SEATS &&
           !(looked_up->count && looked_up->chances[0] >= trusted_chance) &&
           model_pays(engine, request, (struct tab){(float)sequences, 0, sequences, sequences});
}

// Returns whether the token is one that the model can read.
static bool add_modelled(const tamis_engine *engine, const struct request *request,
                         struct draw_outcome outcome, struct tab *tab) {
    if (outcome.status != TAMIS_ROW_OK || outcome.token >= engine->rules.vocabulary_size)
        return false;
    struct drafter *drafter = drafter_of(engine, request);
    const int kind = (int)fminf(expf(outcome.logprob) * CONFIDENCE_KINDS, CONFIDENCE_KINDS - 1);
    guesses_add(&drafter->modelled, outcome.token, &drafter->confidences[kind],
                0.3F + 0.6F * (float)kind / (CONFIDENCE_KINDS - 1));
    tab->tokens += guesses_chance(&drafter->modelled);
    tab->rows++;
    return true;
}

static void learn_model_cost(struct speculation *speculation, double seconds) {
    const struct pass_costs *costs = &speculation->costs;
    if (costs->rows)
        speculation->model_cost += cost_correction(speculation->model_cost,
                                                   seconds / costs->seconds * pass_cost(costs, costs->rows));
}

// Each of the draft model's passes guesses one more token for the requests that should still gain by it.
static tamis_status ask_model(tamis_engine *engine, int32_t sequences) {
    struct speculation *speculation = &engine->speculation;
    const struct request *asking[DRAFT_MODEL_SEATS];
    struct tab tab = {(float)sequences, 0, sequences, 0};
    for (int32_t i = 0; i < sequences; i++) {
        const struct request *request = engine->current.heads[i].request;
        bool is_ready = false;
        drafter_of(engine, request)->modelled = (struct guesses){.position = request->length};
        if (wants_model(engine, request, sequences))
            TRY(draft_model_follow(speculation->model, request, &is_ready));
        if (is_ready)
            asking[tab.sharers++] = request;
    }
    while (tab.sharers > 0) {
        const struct draw_outcome *outcomes;
        const double start = clock_seconds();
        TRY(draft_model_draw(speculation->model, asking, tab.sharers, &outcomes));
        learn_model_cost(speculation, clock_seconds() - start);
        tab.model_cost += speculation->model_cost;
        int32_t going_on = 0;
        for (int32_t i = 0; i < tab.sharers; i++)
            if (add_modelled(engine, asking[i], outcomes[i], &tab) && model_pays(engine, asking[i], tab))
                asking[going_on++] = asking[i];
        tab.sharers = going_on;
    }
    return TAMIS_OK;
}

// The draft model's time is not the host's.
static tamis_status after_model(tamis_engine *engine, double start, tamis_status status) {
    engine->totals.host_seconds -= clock_seconds() - start;
    if (status != TAMIS_OK)
        draft_model_forget(engine->speculation.model);
    return status;
}

// Tokens after those that the device has drawn.
static tamis_status send_tokens(tamis_engine *engine, const struct request *request, int32_t position,
                                const int32_t *tokens, int32_t count) {
    struct executor *executor = engine->executor;
    int32_t *slot_tokens = executor->buffers.tokens + (int64_t)request->slot * engine->plan.size.capacity;
    return executor->write(executor, slot_tokens + position, tokens, (size_t)count * sizeof *tokens);
}

// Rows move up to make room, so the last request goes first.
static tamis_status add_drafts(tamis_engine *engine, struct pass *pass, const struct bid *bids) {
    struct queued_pass *queued = &engine->current;
    const int32_t sequences = pass->segments.count;
    int32_t row = sequences;
    for (int32_t i = 0; i < sequences; i++)
        row += bids[i].taken;
    pass->segments.count = pass->segments.rows = pass->segments.decoding_rows = row;
    queued->head_count = pass->head_count = row;
    queued->drafts = row - sequences;
    for (int32_t i = sequences - 1; i >= 0; i--) {
        const struct bid bid = bids[i];
        const struct segment first = engine->segments[i];
        for (int32_t draft = bid.taken; draft >= 0; draft--) {
            row--;
            engine->head_rows[row] = row;
            engine->segments[row] =
                (struct segment){first.slot, row, 1, first.position + draft, first.first_page, draft};
            queued->heads[row] = (struct head_row){bid.request, first.slot, first.position + draft, draft,
                                                   draft < bid.taken ? bid.guesses->tokens[draft] : NO_DRAFT};
        }
        if (bid.taken)
            TRY(send_tokens(engine, bid.request, first.position + 1, bid.guesses->tokens, bid.taken));
    }
    return TAMIS_OK;
}

tamis_status speculation_extend(tamis_engine *engine, struct pass *pass) {
    const int32_t sequences = pass->head_count;
    if (!engine->current.only_decodes || sequences >= engine->plan.size.draft_rows)
        return TAMIS_OK;
    if (engine->speculation.model) {
        const double start = clock_seconds();
        TRY(after_model(engine, start, ask_model(engine, sequences)));
    }
    struct bid bids[MAX_DRAFT_ROWS] = {0};
    for (int32_t i = 0; i < sequences; i++)
        bids[i] = bid_of(engine, engine->current.heads[i].request);
    return choose_drafts(engine, bids, sequences) > 0 ? add_drafts(engine, pass, bids) : TAMIS_OK;
}

bool speculation_waits(const tamis_engine *engine) {
    const struct speculation *speculation = &engine->speculation;
    const struct queued_pass *pass = &engine->current;
    return pass->drafts > 0 || predictor_is_fed(engine) ||
           (pass->only_decodes && pass->head_count < engine->plan.size.draft_rows &&
            (speculation->mean_gain >= least_mean_gain || speculation->gain >= sudden_gain));
}

tamis_status speculation_settle(tamis_engine *engine, struct request *request, int32_t last) {
    struct executor *executor = engine->executor;
    const struct head_row *row = &engine->current.heads[last];
    if (row->next_draft != NO_DRAFT) // which the draw has left in the place of its token
        TRY(send_tokens(engine, request, row->position + 1, &request->tokens[row->position + 1], 1));
    if (row->draft == 0)
        return TAMIS_OK;
    if (engine->cache.layout.state_bytes)
        TRY(executor->copy(executor, annex_state(engine, request),
                           buffers_draft_state(&executor->buffers, last),
                           (size_t)engine->cache.layout.state_bytes));
    return annex_advance(engine, request);
}

// A rejected draft's row counts too. Without the likeliest tokens, the one that was drawn stands in.
static void remember_choice(const tamis_engine *engine, const struct sample_job *job, int32_t index) {
    const struct head_row *row = &engine->current.heads[index];
    const int32_t after = row->draft ? row[-1].next_draft : row->request->tokens[row->position];
    if (job->outcomes[index].status == TAMIS_ROW_OK && after >= 0)
        lookup_remember(&drafter_of(engine, row->request)->lookup, after,
                        job->top_count ? *(const int32_t *)row_start(&job->top_tokens, index)
                                       : job->outcomes[index].token);
}

static void guess_again(const tamis_engine *engine, const struct request *request) {
    struct drafter *drafter = drafter_of(engine, request);
    if (drafter->modelled.count == 0) // so that a draft model that has done badly gets another try
        tally_fade(&drafter->model_overall);
    guesses_score(&drafter->modelled, request, &drafter->model_overall);
    guesses_score(&drafter->looked_up, request, NULL);
    if (engine->speculation.look_up)
        engine->speculation.look_up(&drafter->lookup, request, room_for_drafts(engine, request),
                                    &drafter->looked_up);
}

tamis_status speculation_observe(tamis_engine *engine, const struct sample_job *job, double seconds) {
    struct speculation *speculation = &engine->speculation;
    const struct queued_pass *pass = &engine->current;
    const int32_t sequences = pass->head_count - pass->drafts;
    const bool has_room = sequences < engine->plan.size.draft_rows;
    pass_costs_learn(&speculation->costs, sequences, pass->only_decodes && has_room ? pass->head_count : 0,
                     seconds);
    if ((pass->feeds_predictor || pass->only_decodes) && predictor_is_fed(engine) && !engine->next.exists) {
        const double start = clock_seconds();
        TRY(after_model(engine, start, predictor_feed(speculation->model)));
    }
    if (!has_room)
        return TAMIS_OK;
    for (int32_t i = pass->head_count - 1; i >= 0; i--) // so that real tokens have the last word
        if (pass->heads[i].request)
            remember_choice(engine, job, i);
    struct bid bids[MAX_DRAFT_ROWS];
    int32_t count = 0;
    bool asks_model = false;
    for (const struct head_row *row = pass->heads; row < pass->heads + pass->head_count; row++) {
        if (!row->request || row->draft)
            continue;
        guess_again(engine, row->request);
        bids[count++] = bid_of(engine, row->request);
        asks_model |= wants_model(engine, row->request, sequences);
    }
    speculation->model_cost = cost_relaxed(speculation->model_cost, speculation->usual_model_cost);
    speculation->gain = asks_model ? sudden_gain : choose_drafts(engine, bids, count);
    speculation->mean_gain += (fminf(speculation->gain, sudden_gain) - speculation->mean_gain) / 8;
    return TAMIS_OK;
}
