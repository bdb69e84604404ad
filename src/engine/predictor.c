#include "engine/predictor.h"

static const struct linear *head_of(const tamis_engine *engine) {
    const struct step_list *list = &engine->executor->list;
    return &list->steps[head_step(list)].linear;
}

static size_t bytes_of(const tamis_engine *engine, int32_t rows) {
    return (size_t)(rows * head_of(engine)->columns) * sizeof(float);
}

// The input of the seat's row at this position. At most a batch of rows wait at once.
static float *hidden_at(const tamis_engine *engine, const struct seat *seat, int32_t position) {
    const int64_t row = (int64_t)seat->request.slot * engine->plan.size.rows + position % engine->plan.batch;
    return engine->executor->buffers.waiting_hidden + row * head_of(engine)->columns;
}

static int32_t before_wrapping(const tamis_engine *engine, int32_t position, int32_t rows) {
    return (int32_t)smaller(rows, engine->plan.batch - position % engine->plan.batch);
}

// Stores the hidden states of rows of `source`'s last pass, after its final norm, or zeros without a source.
static tamis_status store_hidden(tamis_engine *engine, float *hidden, const tamis_engine *source,
                                 int32_t first_row, int32_t rows) {
    struct executor *executor = engine->executor;
    TRY(executor->clear(executor, hidden, bytes_of(engine, rows)));
    if (!source)
        return TAMIS_OK;
    const struct linear *head = head_of(source);
    return executor->add_norm(
        executor,
        &(struct branch_norm){source->executor->buffers.residual + first_row * head->columns, head->norm,
                              hidden, rows, (int32_t)head->columns, head->norm_epsilon});
}

tamis_status predictor_give_inputs(const struct draft_model *model, const struct seat *seat,
                                   int32_t first_row, int32_t rows) {
    const tamis_engine *engine = model->engine;
    struct executor *executor = engine->executor;
    for (int32_t done = 0, count; done < rows; done += count) {
        const int32_t position = seat->request.evaluated + done;
        count = before_wrapping(engine, position, rows - done);
        TRY(executor->copy(executor,
                           executor->buffers.earlier_hidden + (first_row + done) * head_of(engine)->columns,
                           hidden_at(engine, seat, position), bytes_of(engine, count)));
    }
    return TAMIS_OK;
}

tamis_status predictor_chain(const struct draft_model *model, const struct seat *seat, int32_t row) {
    tamis_engine *engine = model->engine;
    return store_hidden(engine, hidden_at(engine, seat, seat->request.evaluated), engine, row, 1);
}

static void restart(tamis_engine *engine, struct seat *seat, const struct request *owner, int32_t start) {
    seat_empty(engine, seat);
    seat->owner = owner->event.request;
    seat->start = start;
}

// Adds the owner's next tokens, with hidden states as in store_hidden. Rows wait until a guess is wanted or a
// batch is full. Without memory to run those, the seat starts afresh.
static tamis_status add_rows(struct draft_model *model, struct seat *seat, const struct request *owner,
                             const tamis_engine *source, int32_t first_row, int32_t rows) {
    tamis_engine *engine = model->engine;
    const struct request *own = &seat->request;
    for (int32_t done = 0, count; done < rows; done += count) {
        if (own->length - own->evaluated == engine->plan.batch)
            TRY(seat_read_on(model, seat));
        if (own->length - own->evaluated == engine->plan.batch)
            restart(engine, seat, owner, seat->start + own->length);
        const int32_t room = engine->plan.batch - (own->length - own->evaluated);
        count = before_wrapping(engine, own->length, (int32_t)smaller(rows - done, room));
        TRY(store_hidden(engine, hidden_at(engine, seat, own->length), source, first_row + done, count));
        TRY(seat_extend(engine, seat, owner, own->length + count));
    }
    return TAMIS_OK;
}

// The model computes nothing of a cached prefix, and the last pass of a chat's earlier turn fed no seat.
// Zeros stand in for a few such rows. A seat that lacks more starts after them, and guesses from less
// context.
static tamis_status feed(struct draft_model *model, const struct request *owner,
                         const struct segment *segment) {
    struct seat *seat = seat_for(model, owner);
    const int32_t first = segment->position + 1 - seat->start;
    if (first <= 0 || seat->agreed == 0 || first > seat->agreed + 2 + TAMIS_MAX_DRAFTS) {
        restart(model->engine, seat, owner, segment->position + 1);
    } else {
        const int32_t kept = (int32_t)smaller(seat->agreed, first);
        TRY(seat_truncate(model->engine, seat, kept, kept));
        TRY(add_rows(model, seat, owner, NULL, 0, first - kept));
    }
    return add_rows(model, seat, owner, model->owner, segment->first_row,
                    owner->evaluated - segment->position);
}

// The two executors have their own streams. So the owner's pass must be complete, as it is if it had a draw,
// and its next must not overwrite what is being read.
tamis_status predictor_feed(struct draft_model *model) {
    const tamis_engine *owner = model->owner;
    if (owner->current.head_count == 0)
        TRY(owner->executor->finish(owner->executor));
    for (const struct segment *segment = owner->segments;
         segment < owner->segments + owner->current.segment_count; segment++)
        for (int32_t i = 0; i < owner->running_count && !segment->draft; i++)
            if (owner->running[i]->slot == segment->slot)
                TRY(feed(model, owner->running[i], segment));
    return model->engine->executor->finish(model->engine->executor);
}
