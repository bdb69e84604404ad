// A sequence's calls. Appending runs passes of its own, since it may want every position's logits; generating
// steps the engine.
#include "engine/sequence.h"

#include <inttypes.h>
#include <stdlib.h>
#include <string.h>

#include "base/versioned.h"
#include "engine/annex.h"
#include "engine/scheduler.h"
#include "io/gguf.h"

static void take_the_slot(tamis_sequence *sequence) {
    tamis_engine *engine = sequence->engine;
    struct request *request = &sequence->request;
    *request = (struct request){.borrowed = true,
                                .tokens = engine->tokens,
                                .pages = engine->pages,
                                .addresses = engine->addresses,
                                .finish_at_limit = TAMIS_FINISH_LENGTH,
                                .text = {.text = sequence->no_text}};
    for (; request->page_count < slot_pages(engine->plan.size); request->page_count++) {
        struct page *page = request->pages[request->page_count] = cache_acquire(&engine->cache);
        *page_addresses(engine, request, request->page_count) = page->memory;
    }
}

tamis_status tamis_sequence_create(tamis_context *context, const tamis_model *model,
                                   const tamis_sequence_options *options, tamis_sequence **sequence) {
    if (sequence)
        *sequence = NULL;
    TRY(context_check(context));
    struct error *error = &context->error;
    if (!model || !sequence)
        return FAIL(error, TAMIS_INVALID_ARGUMENT, "tamis_sequence_create: model or sequence is NULL");
    TRY(model_check_device(context, model));
    struct engine_plan plan;
    TRY(plan_sequence(error, model, options, &plan));

    tamis_sequence *made = calloc(1, sizeof *made);
    if (!made)
        return FAIL_NO_MEMORY(error);
    const tamis_status status = engine_create(context, model, &plan, &made->engine);
    if (status != TAMIS_OK) {
        free(made);
        return status;
    }
    take_the_slot(made);
    *sequence = made;
    return TAMIS_OK;
}

void tamis_sequence_destroy(tamis_sequence *sequence) {
    if (sequence)
        tamis_engine_destroy(sequence->engine);
    free(sequence);
}

int64_t tamis_sequence_length(const tamis_sequence *sequence) {
    return sequence ? sequence->request.length : 0;
}

int64_t tamis_sequence_capacity(const tamis_sequence *sequence) {
    return sequence ? sequence->engine->plan.context_length : 0;
}

int64_t tamis_sequence_batch(const tamis_sequence *sequence) {
    return sequence ? sequence->engine->plan.batch : 0;
}

static struct error *error_of(const tamis_sequence *sequence) {
    return &sequence->engine->context->error;
}

// Forgets the logits: the last token will be run again.
static void set_length(tamis_sequence *sequence, int32_t length) {
    sequence->request.length = length;
    sequence->request.evaluated = length ? length - 1 : 0;
}

// Goes back to where the window or the state can be had, and forgets the annexes of what came after.
static tamis_status regain_past(tamis_sequence *sequence) {
    tamis_engine *engine = sequence->engine;
    struct request *request = &sequence->request;
    const int32_t position = request->evaluated = annex_resume_point(engine, request, request->evaluated);
    TRY(annex_resume(engine, request, position));
    if (engine->cache.layout.annex_pages)
        annex_discard(engine, request, (int32_t)larger(position / PAGE_POSITIONS, request->end_annex),
                      request->page_count);
    return TAMIS_OK;
}

// After a failure, which may have left any of them half written.
static void forget_annexes(tamis_sequence *sequence) {
    struct request *request = &sequence->request;
    annex_hold(sequence->engine, request, 0, 0);
    annex_discard(sequence->engine, request, 0, request->page_count);
    request->state_position = 0;
}

// What the caller wants for the tokens from position `first` to the sequence's new end, in host memory.
struct outputs {
    int32_t first;
    float *logits, *logprobs; // either may be NULL
};

// The first position whose logits are needed: a token's logprob comes from the one before.
static int32_t first_needed(const struct outputs *outputs) {
    if (outputs->logprobs)
        return outputs->first - 1;
    return outputs->logits ? outputs->first : INT32_MAX;
}

// Positions from `first` to `end`.
struct span {
    int32_t first, end;
};

// Copies the requested rows of logits to the host. The buffer holds those of the span.
static tamis_status read_logits(struct executor *executor, const struct outputs *outputs, struct span span) {
    const int64_t size = executor->buffers.vocabulary, first = larger(span.first, outputs->first);
    if (!outputs->logits || first >= span.end)
        return TAMIS_OK;
    return executor->read(executor, outputs->logits + (first - outputs->first) * size,
                          executor->buffers.logits + (first - span.first) * size,
                          (size_t)((span.end - first) * size) * sizeof(float));
}

// From the logits of the span, those of the tokens that follow, which go to the buffer from `place` on.
static tamis_status score(struct executor *executor, struct span span, int32_t place) {
    const struct buffers *buffers = &executor->buffers;
    return executor->score(executor, &(struct score){buffers->logits, buffers->tokens + span.first + 1,
                                                     buffers->logprobs + place, span.end - span.first,
                                                     buffers->vocabulary});
}

static tamis_status read_logprobs(struct executor *executor, const struct outputs *outputs,
                                  struct span span) {
    return executor->read(executor, outputs->logprobs + (span.first + 1 - outputs->first),
                          executor->buffers.logprobs, (size_t)(span.end - span.first) * sizeof(float));
}

// Runs the head on the wanted positions of the last pass, which started at position `start`.
static tamis_status report(tamis_engine *engine, const struct outputs *outputs, int32_t start,
                           struct span wanted) {
    struct executor *executor = engine->executor;
    for (struct span span = {wanted.first, 0}; span.first < wanted.end; span.first = span.end) {
        span.end = (int32_t)smaller(span.first + engine->plan.size.head_rows, wanted.end);
        for (int32_t position = span.first; position < span.end; position++)
            engine->head_rows[position - span.first] = position - start;
        TRY(executor->head(executor, engine->head_rows, span.end - span.first));
        if (outputs->logprobs)
            TRY(score(executor, span, span.first - wanted.first));
        TRY(read_logits(executor, outputs, span));
    }
    return outputs->logprobs ? read_logprobs(executor, outputs, wanted) : TAMIS_OK;
}

// A lone row is a decoding row. If the span ends the sequence, its last logits are left in the buffer.
static tamis_status run_pass(tamis_sequence *sequence, const struct outputs *outputs, struct span span,
                             int32_t length) {
    struct executor *executor = sequence->engine->executor;
    const int32_t rows = span.end - span.first, last_row = rows - 1;
    const struct span wanted = {(int32_t)larger(span.first, first_needed(outputs)),
                                (int32_t)smaller(span.end, length - 1)};
    const bool is_last = span.end == length, reports = wanted.first < wanted.end;
    const struct segment segment = {.rows = rows, .position = span.first};
    const struct pass pass = {{&segment, sequence->request.addresses, 1, rows, rows == 1},
                              (int32_t)(divide_up(span.end, PAGE_POSITIONS) * page_columns(sequence->engine)),
                              &last_row,
                              .head_count = rows == 1 ? is_last || reports : is_last && !reports,
                              .only_head_rows = !reports};
    TRY(forward_with_snapshots(sequence->engine, pass, &(struct request *){&sequence->request}, NULL));
    if (reports && rows == 1) {
        if (outputs->logprobs) {
            TRY(score(executor, span, 0));
            TRY(read_logprobs(executor, outputs, span));
        }
        return read_logits(executor, outputs, span);
    }
    if (reports)
        TRY(report(sequence->engine, outputs, span.first, wanted));
    if (reports && is_last)
        TRY(executor->head(executor, &last_row, 1));
    return is_last ? read_logits(executor, outputs, (struct span){length - 1, length}) : TAMIS_OK;
}

static tamis_status run_passes(tamis_sequence *sequence, int32_t length, const struct outputs *outputs) {
    tamis_engine *engine = sequence->engine;
    struct request *request = &sequence->request;
    TRY(regain_past(sequence));
    const int32_t first = request->evaluated;
    if (outputs->logprobs)
        outputs->logprobs[0] = 0; // which stands if that is the sequence's very first token
    if (first > 0 && first_needed(outputs) < first) { // that position is not run again: its logits were kept
        const struct span kept = {first - 1, first};
        TRY(score(engine->executor, kept, 0));
        TRY(read_logprobs(engine->executor, outputs, kept));
    }
    const int32_t batch =
        length - request->length > 1 || first < request->length - 1 ? engine->plan.batch : 1;
    while (request->evaluated < length) {
        const int64_t end = smaller(request->evaluated + batch, length);
        const struct span span = {request->evaluated, annex_reach(engine, request, (int32_t)end)};
        TRY(run_pass(sequence, outputs, span, length));
        request->evaluated = span.end;
        TRY(annex_advance(engine, request));
    }
    return gguf_check_unchanged(error_of(sequence), engine->file, engine->executor->finish(engine->executor));
}

// Runs the tokens on the device up to `length`, which becomes the sequence's only if all goes well.
static tamis_status evaluate(tamis_sequence *sequence, int32_t length, const struct outputs *outputs) {
    struct request *request = &sequence->request;
    if (request->evaluated == length)
        return TAMIS_OK;
    TRY(gguf_check_unchanged(error_of(sequence), sequence->engine->file, TAMIS_OK));
    const tamis_status status = run_passes(sequence, length, outputs);
    if (status == TAMIS_OK) {
        request->length = length;
    } else {
        set_length(sequence, request->length);
        forget_annexes(sequence);
    }
    return status;
}

static tamis_status read_outputs(tamis_sequence *sequence, const tamis_append_options *options, int64_t count,
                                 struct outputs *outputs) {
    struct error *error = error_of(sequence);
    tamis_append_options known;
    TRY(versioned_read(error, "append options", options, &known, sizeof known));
    TRY(versioned_check_reserved(error, "append options", known.reserved));
    if (known.first_output < 0 || known.first_output > count)
        return FAIL(error, TAMIS_INVALID_ARGUMENT, "first_output must be from 0 to %" PRId64 ", not %" PRId64,
                    count, known.first_output);
    *outputs = (struct outputs){0};
    if (known.first_output < count)
        *outputs = (struct outputs){sequence->request.length + (int32_t)known.first_output, known.logits,
                                    known.logprobs};
    return TAMIS_OK;
}

// That they can follow `held` others.
static tamis_status check_tokens(tamis_sequence *sequence, const int32_t *tokens, int64_t count,
                                 int32_t held) {
    struct error *error = error_of(sequence);
    const struct request_rules *rules = &sequence->engine->rules;
    if (count < 0 || (count && !tokens))
        return FAIL(error, TAMIS_INVALID_ARGUMENT, "tokens is NULL or count is negative");
    if (count > rules->context_length - held)
        return FAIL(
            error, TAMIS_TOO_SMALL,
            "%" PRId64
            " tokens do not fit in a context of %d that holds %d; use a longer context or fewer tokens",
            count, rules->context_length, held);
    return tokens_check(error, tokens, count, rules->vocabulary_size);
}

tamis_status tamis_sequence_append(tamis_sequence *sequence, const int32_t *tokens, int64_t count,
                                   const tamis_append_options *options) {
    if (!sequence)
        return TAMIS_INVALID_ARGUMENT;
    const int32_t length = sequence->request.length;
    TRY(check_tokens(sequence, tokens, count, length));
    struct outputs outputs;
    TRY(read_outputs(sequence, options, count, &outputs));
    if (count == 0)
        return TAMIS_OK;
    struct executor *executor = sequence->engine->executor;
    const size_t bytes = (size_t)count * sizeof *tokens;
    memcpy(sequence->request.tokens + length, tokens, bytes);
    TRY(executor->write(executor, executor->buffers.tokens + length, tokens, bytes));
    return evaluate(sequence, length + (int32_t)count, &outputs);
}

static tamis_status check_not_empty(tamis_sequence *sequence) {
    if (!sequence)
        return TAMIS_INVALID_ARGUMENT;
    if (sequence->request.length == 0)
        return FAIL(error_of(sequence), TAMIS_INVALID_ARGUMENT,
                    "the sequence is empty; append a token first");
    return TAMIS_OK;
}

tamis_status tamis_sequence_logits(tamis_sequence *sequence, float *logits, int64_t capacity) {
    TRY(check_not_empty(sequence));
    struct executor *executor = sequence->engine->executor;
    const int32_t size = executor->buffers.vocabulary;
    if (!logits)
        return FAIL(error_of(sequence), TAMIS_INVALID_ARGUMENT, "tamis_sequence_logits: logits is NULL");
    if (capacity < size)
        return FAIL(error_of(sequence), TAMIS_TOO_SMALL,
                    "there is room for %" PRId64 " logits, but the model has %d", capacity, size);
    TRY(evaluate(sequence, sequence->request.length, &(struct outputs){0}));
    return executor->read(executor, logits, executor->buffers.logits, (size_t)size * sizeof *logits);
}

tamis_status tamis_sequence_truncate(tamis_sequence *sequence, int64_t length) {
    if (!sequence)
        return TAMIS_INVALID_ARGUMENT;
    if (length < 0 || length > sequence->request.length)
        return FAIL(error_of(sequence), TAMIS_INVALID_ARGUMENT,
                    "a sequence of %d tokens cannot be truncated to %" PRId64, sequence->request.length,
                    length);
    if (length < sequence->request.length)
        set_length(sequence, (int32_t)length);
    return TAMIS_OK;
}

tamis_status tamis_sequence_assign(tamis_sequence *sequence, const int32_t *tokens, int64_t count,
                                   int64_t *kept) {
    if (kept)
        *kept = 0;
    if (!sequence)
        return TAMIS_INVALID_ARGUMENT;
    TRY(check_tokens(sequence, tokens, count, 0));
    const int64_t common =
        common_tokens(sequence->request.tokens, tokens, smaller(count, sequence->request.length));
    TRY(tamis_sequence_truncate(sequence, common));
    const int32_t evaluated = sequence->request.evaluated;
    const int32_t resumed = annex_resume_point(sequence->engine, &sequence->request, evaluated);
    if (kept)
        *kept = resumed < evaluated ? resumed : common;
    return common < count ? tamis_sequence_append(sequence, tokens + common, count - common, NULL) : TAMIS_OK;
}

// Makes the request a running one. Logits that are there already are a pass that awaits its draw.
static void resume(tamis_sequence *sequence, int32_t count) {
    tamis_engine *engine = sequence->engine;
    struct request *request = &sequence->request;
    request->event = (tamis_event){0};
    request->queued = request->length;
    request->limit = request->length + count;
    engine->running[engine->running_count++] = request;
    if (request->evaluated == request->length) {
        engine->current.exists = true;
        engine->current.heads[engine->current.head_count++] =
            (struct head_row){request, 0, request->length - 1, .next_draft = NO_DRAFT};
        request->queued++;
    }
}

static tamis_status deliver_tokens(tamis_sequence *sequence, tamis_token_callback callback, void *user) {
    tamis_engine *engine = sequence->engine;
    while (tamis_engine_requests(engine) > 0) {
        TRY(tamis_engine_step(engine));
        const tamis_event *event = tamis_engine_receive(engine);
        if (event->error)
            return FAIL(error_of(sequence), event->status, "%s", event->error);
        if (callback && callback(user, event->token))
            tamis_engine_cancel(engine, event->request);
    }
    return TAMIS_OK;
}

tamis_status tamis_sequence_generate(tamis_sequence *sequence, int64_t max_tokens,
                                     tamis_token_callback callback, void *user,
                                     const tamis_generate_options *options) {
    TRY(check_not_empty(sequence));
    tamis_engine *engine = sequence->engine;
    struct request *request = &sequence->request;
    tamis_generate_options known;
    TRY(versioned_read(error_of(sequence), "generate options", options, &known, sizeof known));
    if (max_tokens < 0)
        return FAIL(error_of(sequence), TAMIS_INVALID_ARGUMENT, "max_tokens, %" PRId64 ", is negative",
                    max_tokens);
    TRY(draw_settings_read(error_of(sequence), &known, engine->rules.vocabulary_size, &request->settings));
    const int32_t count = (int32_t)smaller(max_tokens, engine->rules.context_length - request->length);
    if (count == 0)
        return TAMIS_OK;
    if (annex_resume_point(engine, request, request->evaluated) < request->evaluated)
        TRY(evaluate(sequence, request->length, &(struct outputs){0}));
    TRY(regain_past(sequence));
    TRY(schedule_send_biases(engine, request));
    resume(sequence, count);
    const tamis_status status = deliver_tokens(sequence, callback, user);
    // A pass that ran ahead has taken the last token into a recurrent state, and left its logits.
    if (status != TAMIS_OK || !engine->cache.layout.state_bytes || request->evaluated != request->length)
        set_length(sequence, request->length);
    if (status != TAMIS_OK)
        forget_annexes(sequence);
    const tamis_status finished = engine->executor->finish(engine->executor);
    return status == TAMIS_OK ? finished : status;
}
