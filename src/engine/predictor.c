#include "engine/predictor.h"

#include <math.h>
#include <string.h>

static const struct linear *head_of(const tamis_engine *engine) {
    const struct step_list *list = &engine->executor->list;
    return &list->steps[head_step(list)].linear;
}

// Of a row of the engine's last pass, after the final norm.
static void read_hidden(const tamis_engine *engine, int32_t row, float *hidden) {
    const struct linear *head = head_of(engine);
    const float *residual = engine->executor->buffers.residual + row * head->columns;
    double squares = 0;
    for (int64_t i = 0; i < head->columns; i++)
        squares += (double)residual[i] * residual[i];
    const float scale = (float)(1 / sqrt(squares / (double)head->columns + head->norm_epsilon));
    for (int64_t i = 0; i < head->columns; i++)
        hidden[i] = residual[i] * scale * head->norm[i];
}

void predictor_give_inputs(const struct draft_model *model, struct seat *seat, int32_t first_row,
                           int32_t rows) {
    const int64_t width = head_of(model->engine)->columns;
    const int64_t left = seat->request.length - seat->request.evaluated - rows;
    memcpy(model->engine->executor->buffers.earlier_hidden + first_row * width, seat->hidden,
           (size_t)(rows * width) * sizeof(float));
    memmove(seat->hidden, seat->hidden + rows * width, (size_t)(left * width) * sizeof(float));
}

void predictor_chain(const struct draft_model *model, struct seat *seat, int32_t row) {
    read_hidden(model->engine, row, seat->hidden);
}

static void restart(tamis_engine *engine, struct seat *seat, const struct request *owner, int32_t start) {
    seat_empty(engine, seat);
    seat->owner = owner->event.request;
    seat->start = start;
}

// Adds the owner's next token, with the hidden state of a row of the owner's pass, or with zeros for -1. Rows
// wait until a guess is wanted or a batch is full. Without memory to run those, the seat starts afresh.
static tamis_status add_row(struct draft_model *model, struct seat *seat, const struct request *owner,
                            int32_t row) {
    tamis_engine *engine = model->engine;
    const struct request *own = &seat->request;
    if (own->length - own->evaluated == engine->plan.batch)
        TRY(seat_read_on(model, seat));
    if (own->length - own->evaluated == engine->plan.batch)
        restart(engine, seat, owner, seat->start + own->length);
    const int64_t width = head_of(engine)->columns;
    float *hidden = seat->hidden + (own->length - own->evaluated) * width;
    if (row < 0)
        memset(hidden, 0, (size_t)width * sizeof *hidden);
    else
        read_hidden(model->owner, row, hidden);
    return seat_extend(engine, seat, owner, own->length + 1);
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
        for (int32_t missing = first - kept; missing > 0; missing--)
            TRY(add_row(model, seat, owner, -1));
    }
    for (int32_t position = segment->position; position < owner->evaluated; position++)
        TRY(add_row(model, seat, owner, segment->first_row + position - segment->position));
    return TAMIS_OK;
}

tamis_status predictor_feed(struct draft_model *model) {
    const tamis_engine *owner = model->owner;
    if (owner->running_count > model->engine->plan.size.slots)
        return TAMIS_OK;
    for (const struct segment *segment = owner->segments;
         segment < owner->segments + owner->current.segment_count; segment++)
        for (int32_t i = 0; i < owner->running_count && !segment->draft; i++)
            if (owner->running[i]->slot == segment->slot)
                TRY(feed(model, owner->running[i], segment));
    return TAMIS_OK;
}
