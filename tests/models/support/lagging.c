#include "models/support/lagging.h"

#include <stdlib.h>
#include <string.h>

#include "engine/swap.h"
#include "support/harness.h"

enum call_kind { COPY, FORWARD, DRAW };

struct call {
    STAILQ_ENTRY(call) link;
    enum call_kind kind;
    void *destination;
    const void *source;
    size_t bytes;
    struct pass pass;
    struct sample_job job;
    void *copies[5]; // of the host's memory
};

struct lagging {
    struct executor base;
    struct executor *cpu;
    struct error *error;
    STAILQ_HEAD(, call) calls;
    int passes, draws; // among those
    bool fails;
};

static void *copy_of(const void *source, size_t bytes) {
    void *copy = malloc(bytes + 1);
    assert_non_null(copy);
    return memcpy(copy, source, bytes);
}

static tamis_status queue(struct executor *self, struct call call) {
    struct call *queued = copy_of(&call, sizeof call);
    STAILQ_INSERT_TAIL(&((struct lagging *)self)->calls, queued, link);
    return TAMIS_OK;
}

// It changes the sign of each row's first cached value, or of that one's block.
static void mark_decoding_rows(const struct executor *cpu, const struct pass *pass) {
    const struct step *first = cpu->list.steps;
    while (first->kind != STEP_ATTENTION)
        first++;
    struct attention step = first->attention;
    step.segments = pass->segments;
    for (const struct segment *row = step.segments.list;
         row < step.segments.list + step.segments.decoding_rows; row++) {
        assert_int_equal(row->rows, 1);
        f16_element *page = attention_page(&step, row->first_page, row->position);
        const struct cached_heads value = attention_cached(&step, page, CACHED_VALUES, 0, row->position);
        *(value.type == CACHE_F16 ? value.rows : value.scales) ^= 0x8000;
    }
}

// A draft must meet the marks of the rows before it, so each row runs as a pass of its own. That leaves the
// recurrent states where a pass with drafts would.
static void run_row_by_row(struct executor *cpu, const struct pass *pass) {
    const struct buffers *buffers = &cpu->buffers;
    const size_t row_bytes = (size_t)buffers->vocabulary * sizeof(float),
                 state_bytes = buffers->cache.state_bytes;
    uint8_t *logits = malloc(pass->segments.rows * row_bytes);
    assert_non_null(logits);
    for (int32_t row = 0; row < pass->segments.rows; row++) {
        struct segment alone = pass->segments.list[row];
        uint8_t *state = (uint8_t *)buffers->states + alone.slot * state_bytes;
        void *kept = alone.draft ? copy_of(state, state_bytes) : NULL;
        if (alone.draft > 1)
            memcpy(state, buffers_draft_state(buffers, row - 1), state_bytes);
        alone.first_row = alone.draft = 0;
        const struct pass single = {
            {&alone, pass->segments.pages, 1, 1, 1}, pass->page_count, &alone.first_row, .head_count = 1};
        assert_int_equal(cpu->forward(cpu, &single, NULL), TAMIS_OK);
        mark_decoding_rows(cpu, &single);
        memcpy(logits + row * row_bytes, buffers->logits, row_bytes);
        if (kept) {
            memcpy(buffers_draft_state(buffers, row), state, state_bytes);
            memcpy(state, kept, state_bytes);
        }
        free(kept);
    }
    memcpy(buffers->logits, logits, pass->segments.rows * row_bytes);
    free(logits);
}

static void run_pass(struct executor *cpu, const struct pass *pass) {
    for (int i = 0; i < pass->segments.count; i++)
        if (pass->segments.list[i].draft) {
            assert_true(pass_only_decodes(pass) && pass->segments.rows <= cpu->list.size.draft_rows);
            run_row_by_row(cpu, pass);
            return;
        }
    assert_int_equal(cpu->forward(cpu, pass, NULL), TAMIS_OK);
    mark_decoding_rows(cpu, pass);
}

static void run_oldest(struct lagging *lagging) {
    struct executor *cpu = lagging->cpu;
    struct call *call = STAILQ_FIRST(&lagging->calls);
    STAILQ_REMOVE_HEAD(&lagging->calls, link);
    if (call->kind == FORWARD) {
        run_pass(cpu, &call->pass);
        lagging->passes--;
    } else if (call->kind == DRAW) {
        assert_int_equal(cpu->draw(cpu, &call->job), TAMIS_OK);
        lagging->draws--;
    } else {
        memcpy(call->destination, call->source, call->bytes);
    }
    for (size_t i = 0; i < COUNT_OF(call->copies); i++)
        free(call->copies[i]);
    free(call);
}

static tamis_status write_later(struct executor *self, void *destination, const void *source, size_t bytes) {
    void *copy = copy_of(source, bytes);
    return queue(self, (struct call){.kind = COPY, destination, copy, bytes, .copies = {copy}});
}

static tamis_status copy_later(struct executor *self, void *destination, const void *source, size_t bytes) {
    return queue(self, (struct call){.kind = COPY, destination, source, bytes});
}

static tamis_status forward_later(struct executor *self, const struct pass *pass, double *seconds) {
    struct lagging *lagging = (struct lagging *)self;
    const struct executor_size size = self->list.size;
    assert_null(seconds);
    assert_in_range(pass->segments.rows, 1, size.rows);
    assert_in_range(pass->segments.count, 1, most_decoding_rows(size));
    assert_in_range(pass->head_count, 0, size.head_rows);
    for (int i = pass->segments.decoding_rows; i < pass->segments.count && self->buffers.cache.state_bytes;
         i++)
        assert_int_equal(pass->segments.list[i].position % DELTA_NET_CHUNK, 0);
    if (lagging->fails) {
        lagging->fails = false;
        return FAIL(lagging->error, TAMIS_DEVICE_ERROR, "the device fell off the bus");
    }
    while (lagging->passes == QUEUE_DEPTH)
        run_oldest(lagging);
    lagging->passes++;
    struct call call = {.kind = FORWARD, .pass = *pass};
    call.pass.segments.list = call.copies[0] =
        copy_of(pass->segments.list, (size_t)pass->segments.count * sizeof(struct segment));
    call.pass.segments.pages = call.copies[1] =
        copy_of(pass->segments.pages, (size_t)pass->page_count * sizeof(void *));
    call.pass.head_rows = call.copies[2] =
        copy_of(pass->head_rows, (size_t)pass->head_count * sizeof(int32_t));
    if (pass->snapshot_count) {
        const size_t count = (size_t)pass->snapshot_count;
        call.pass.snapshots = call.copies[3] = copy_of(pass->snapshots, count * sizeof(struct snapshot));
        call.pass.snapshot_pieces = call.copies[4] =
            copy_of(pass->snapshot_pieces, count * self->buffers.cache.annex_pages * sizeof(void *));
    }
    return queue(self, call);
}

static tamis_status draw_later(struct executor *self, const struct sample_job *job) {
    assert_int_equal(((struct lagging *)self)->draws++, 0); // the exchange has room for one
    return queue(self, (struct call){.kind = DRAW, .job = *job});
}

static tamis_status await_draw(struct executor *self) {
    while (((struct lagging *)self)->draws)
        run_oldest((struct lagging *)self);
    return TAMIS_OK;
}

static tamis_status finish(struct executor *self) {
    while (!STAILQ_EMPTY(&((struct lagging *)self)->calls))
        run_oldest((struct lagging *)self);
    return TAMIS_OK;
}

static tamis_status read_now(struct executor *self, void *destination, const void *source, size_t bytes) {
    TRY(copy_later(self, destination, source, bytes));
    return finish(self);
}

static void destroy(struct executor *self) {
    struct executor *cpu = ((struct lagging *)self)->cpu;
    (void)finish(self);
    cpu->destroy(cpu);
    free(self);
}

void engine_imitate_gpu(tamis_engine *engine) {
    struct executor *cpu = engine->executor;
    const struct lagging initial = {{true, cpu->buffers, cpu->list, write_later, copy_later, read_now,
                                     .forward = forward_later, .draw = draw_later, .await_draw = await_draw,
                                     .finish = finish, .destroy = destroy},
                                    cpu,
                                    .error = &engine->context->error};
    struct lagging *lagging = copy_of(&initial, sizeof initial);
    STAILQ_INIT(&lagging->calls);
    engine->executor = &lagging->base;
    engine->two_kinds_of_rows = true;
    engine->swap_room = swap_capacity(engine);
}

void engine_fail_next_pass(tamis_engine *engine) {
    ((struct lagging *)engine->executor)->fails = true;
}
