// Making an engine, and the calls between its steps.
#include "engine/engine.h"

#include <stdlib.h>

#include "base/versioned.h"
#include "cuda/device.h"
#include "engine/draws.h"
#include "engine/swap.h"

static void carve_arrays(struct carver *carver, tamis_engine *engine) {
    const struct executor_size size = engine->plan.size;
    const int64_t slots = size.slots, pages = slots * slot_pages(size), rows = most_decoding_rows(size);
    engine->running = carve(carver, slots, sizeof(struct request *));
    engine->free_slots = carve(carver, slots, sizeof *engine->free_slots);
    engine->tokens = carve(carver, slots * size.capacity, sizeof *engine->tokens);
    engine->pages = carve(carver, pages, sizeof(struct page *));
    engine->addresses = carve(carver, pages * page_columns(engine), sizeof *engine->addresses);
    engine->segments = carve(carver, rows, sizeof *engine->segments);
    engine->segment_requests = carve(carver, slots, sizeof(struct request *));
    engine->pass_pages = carve(carver, pages * page_columns(engine), sizeof *engine->pass_pages);
    engine->head_rows = carve(carver, size.head_rows, sizeof *engine->head_rows);
    const int64_t snapshots = engine->cache.layout.state_bytes ? most_snapshots(size) : 0;
    engine->snapshots = carve(carver, snapshots, sizeof *engine->snapshots);
    engine->snapshot_pages = carve(carver, snapshots, sizeof(struct page *));
    engine->snapshot_pieces = carve(carver, snapshots * engine->cache.layout.annex_pages, sizeof(void *));
    engine->current.heads = carve(carver, rows, sizeof *engine->current.heads);
    engine->next.heads = carve(carver, rows, sizeof *engine->next.heads);
    engine->masks =
        carve(carver, (rows + 1) * mask_words(engine->rules.vocabulary_size), sizeof *engine->masks);
    engine->masked = carve(carver, slots, sizeof *engine->masked);
    engine->reports = carve(carver, rows, sizeof *engine->reports);
}

static tamis_status read_vocabulary(struct error *error, struct request_rules *rules) {
    const int32_t size = tamis_vocabulary_size(rules->vocabulary);
    if (size > rules->vocabulary_size)
        return FAIL(error, TAMIS_INVALID_ARGUMENT, "the vocabulary has %d tokens, but the model has only %d",
                    size, rules->vocabulary_size);
    for (int32_t token = 0; token < size; token++) {
        size_t bytes;
        (void)tamis_token_text(rules->vocabulary, token, &bytes);
        rules->longest_token = bytes > rules->longest_token ? bytes : rules->longest_token;
    }
    return TAMIS_OK;
}

static tamis_status set_up(tamis_engine *engine, const tamis_model *model) {
    tamis_context *context = engine->context;
    const struct engine_plan *plan = &engine->plan;
    TRY(read_vocabulary(&context->error, &engine->rules));
    if (ON_GPU(context))
        TRY(gpu_executor_create(context, model, plan->size, &engine->executor));
    else
        TRY(cpu_executor_create(context, model, plan->size, &engine->executor));
    TRY(speculation_open(engine, model));
    TRY(cache_create(context, model, plan, &engine->cache));
    engine->swap_room = swap_capacity(engine);
    const int64_t cached = cache_tokens_in(&engine->cache.layout, engine->cache.most_pages);
    engine->rules.context_length = (int32_t)smaller(plan->context_length, cached);
    engine->rules.context_is_cut = cached < plan->wanted_length;

    struct carver measured = {0};
    carve_arrays(&measured, engine);
    engine->memory = malloc(measured.used);
    if (!engine->memory)
        return FAIL_NO_MEMORY(&context->error);
    carve_arrays(&(struct carver){.base = engine->memory}, engine);
    for (int32_t i = 0; i < plan->size.slots; i++)
        engine->free_slots[i] = plan->size.slots - 1 - i;
    const bool persistent = !why_not_persistent(context, &engine->executor->list);
    engine->totals =
        (tamis_engine_info){.decoder = persistent ? TAMIS_DECODER_PERSISTENT : TAMIS_DECODER_STEPS,
                            .max_sequences = plan->size.slots,
                            .batch = plan->batch,
                            .context_length = engine->rules.context_length,
                            .cache_capacity = engine->cache.most_pages * PAGE_POSITIONS};
    return draws_set_up(engine);
}

tamis_status engine_create(tamis_context *context, const tamis_model *model, const struct engine_plan *plan,
                           tamis_engine **engine) {
    tamis_engine *made = calloc(1, sizeof *made);
    if (!made)
        return FAIL_NO_MEMORY(&context->error);
    made->context = context;
    made->file = model->file;
    made->plan = *plan;
    made->rules.vocabulary_size = (int32_t)model->weights.embeddings.rows;
    made->rules.vocabulary = plan->vocabulary;
    made->rules.step_tokens = 1 + plan->drafts.most;
    made->two_kinds_of_rows = context_on_gpu(context);
    TAILQ_INIT(&made->waiting);
    TAILQ_INIT(&made->ended);
    const tamis_status status = set_up(made, model);
    if (status == TAMIS_OK)
        *engine = made;
    else
        tamis_engine_destroy(made);
    return status;
}

tamis_status tamis_engine_create(tamis_context *context, const tamis_model *model,
                                 const tamis_engine_options *options, tamis_engine **engine) {
    if (engine)
        *engine = NULL;
    TRY(context_check(context));
    if (!model || !engine)
        return FAIL(&context->error, TAMIS_INVALID_ARGUMENT, "tamis_engine_create: model or engine is NULL");
    TRY(model_check_device(context, model));
    struct engine_plan plan;
    TRY(plan_engine(&context->error, model, options, &plan));
    return engine_create(context, model, &plan, engine);
}

void tamis_engine_destroy(tamis_engine *engine) {
    if (!engine)
        return;
    if (engine->executor) // first, since it waits for the passes that use the pages
        engine->executor->destroy(engine->executor);
    for (int32_t i = 0; i < engine->running_count; i++)
        TAILQ_INSERT_TAIL(&engine->ended, engine->running[i], link);
    TAILQ_CONCAT(&engine->ended, &engine->waiting, link);
    engine_discard_events(engine);
    speculation_close(engine);
    cache_destroy(&engine->cache);
    free(engine->memory);
    free(engine);
}

tamis_status tamis_engine_submit(tamis_engine *engine, const tamis_request *request, int64_t *id) {
    if (id)
        *id = 0;
    if (!engine)
        return TAMIS_INVALID_ARGUMENT;
    struct request *made;
    TRY(request_create(&engine->context->error, &engine->rules, request, &made));
    made->mask = draws_mask_kind(engine, made);
    made->event.request = ++engine->totals.submitted;
    TAILQ_INSERT_TAIL(&engine->waiting, made, link);
    engine->totals.waiting++;
    if (id)
        *id = made->event.request;
    return TAMIS_OK;
}

// The queue is searched from both ends.
static struct request *find_request(tamis_engine *engine, int64_t id) {
    for (int32_t i = 0; i < engine->running_count; i++)
        if (engine->running[i]->event.request == id)
            return engine->running[i];
    struct request *first = TAILQ_FIRST(&engine->waiting), *last = TAILQ_LAST(&engine->waiting, request_list);
    while (first && first->event.request < id && id < last->event.request) {
        first = TAILQ_NEXT(first, link);
        last = TAILQ_PREV(last, request_list, link);
    }
    return !first ? NULL : first->event.request == id ? first : last->event.request == id ? last : NULL;
}

void tamis_engine_cancel(tamis_engine *engine, int64_t id) {
    if (!engine)
        return;
    for (const struct report *report = engine->next_report; report; report = report->next)
        report->request->muted |= report->event.request == id;
    struct request *found = find_request(engine, id);
    if (!found)
        return;
    engine->totals.cancelled++;
    engine_retire(engine, found);
    engine_settle(engine);
}

void tamis_engine_pause(tamis_engine *engine, int64_t id, int paused) {
    struct request *request = engine ? find_request(engine, id) : NULL;
    if (request)
        request->paused = paused;
}

int64_t tamis_engine_requests(const tamis_engine *engine) {
    return engine ? engine->running_count + engine->totals.waiting : 0;
}

const tamis_event *tamis_engine_receive(tamis_engine *engine) {
    while (engine && engine->next_report) {
        const struct report *report = engine->next_report;
        engine->next_report = report->next;
        if (!report->request->muted)
            return &report->event;
    }
    return NULL;
}

tamis_status tamis_engine_describe(const tamis_engine *engine, tamis_engine_info *info) {
    if (!engine)
        return TAMIS_INVALID_ARGUMENT;
    const struct cache *cache = &engine->cache;
    tamis_engine_info ours = engine->totals;
    ours.running = engine->running_count;
    ours.cache_idle = cache->idle_pages * PAGE_POSITIONS;
    ours.cache_held = (cache->pages - cache->free_pages - cache->idle_pages) * PAGE_POSITIONS;
    return versioned_write(&engine->context->error, "engine info", info, &ours, sizeof ours);
}
