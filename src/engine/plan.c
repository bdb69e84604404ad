#include "engine/plan.h"

#include <inttypes.h>

#include "base/versioned.h"
#include "device/memory.h"
#include "ops/delta_net/delta_net.h"

enum {
    DEFAULT_CAPACITY = 4096, // of a sequence
    // An engine's weights leave room for so many tokens by default. A whole context can take many gigabytes.
    DEFAULT_ROOM = 8192,
    MAX_CAPACITY = 1 << 24,
    MAX_BATCH = 1 << 16,
    CPU_BATCH = 256,       // unpacking the weights is a small part of the work by then
    GPU_BATCH = 2048,      // the same, for tensor cores
    STREAMED_BATCH = 4096, // a layer then computes for about as long as the next takes to cross the bus
    MIXTURE_BATCH = 4096,  // each expert meets only a few percent of the tokens
    // So many decoding rows are bound by arithmetic, and no longer by reading the weights.
    CPU_SEQUENCES = 16,
    GPU_SEQUENCES = 256,
    // Every slot has room for a whole context's token ids, so a very long context gets fewer by default.
    MAX_DEFAULT_POSITIONS = 1 << 26,
    // A sequence's head takes this share of a batch at once, up to the rows that keep tensor cores busy.
    HEAD_SHARE = 4,
    AMPLE_HEAD_ROWS = 128,
    // Every slot has a recurrent state, and by default those take at most this share of the device's memory.
    STATE_SHARE = 16,
    SNAPSHOT_POSITIONS = 512, // the most that a cached prefix of a recurrent model loses
    // A sequence keeps so many for truncations, which is all of them at the default capacity.
    SEQUENCE_SNAPSHOTS = DEFAULT_CAPACITY / SNAPSHOT_POSITIONS,
};

_Static_assert((int)TAMIS_MAX_SEQUENCES <= (int)MAX_DECODING_ROWS &&
                   (int)TAMIS_PAGE_TOKENS == (int)PAGE_POSITIONS,
               "the public limits are those of a pass");

static tamis_status check_range(struct error *error, const char *what, int64_t value, int64_t most,
                                const char *unit) {
    if (value < 0 || value > most)
        return FAIL(error, TAMIS_INVALID_ARGUMENT, "%s is from 0 to %" PRId64 " %s, not %" PRId64, what, most,
                    unit, value);
    return TAMIS_OK;
}

static tamis_status check_decoder(struct error *error, const char *what, tamis_decoder decoder) {
    if (decoder < TAMIS_DECODER_AUTO || decoder > TAMIS_DECODER_PERSISTENT)
        return FAIL(error, TAMIS_INVALID_ARGUMENT, "%s: decoder is %d; use a TAMIS_DECODER_ value", what,
                    decoder);
    return TAMIS_OK;
}

static tamis_status read_sequence_options(struct error *error, const tamis_sequence_options *theirs,
                                          tamis_sequence_options *options) {
    TRY(versioned_read(error, "sequence options", theirs, options, sizeof *options));
    TRY(check_range(error, "a sequence's capacity", options->capacity, MAX_CAPACITY, "tokens"));
    TRY(check_range(error, "a sequence's batch", options->batch, MAX_BATCH, "tokens"));
    TRY(check_decoder(error, "sequence options", options->decoder));
    return versioned_check_reserved(error, "sequence options", options->reserved);
}

static tamis_status read_engine_options(struct error *error, const tamis_engine_options *theirs,
                                        tamis_engine_options *options) {
    TRY(versioned_read(error, "engine options", theirs, options, sizeof *options));
    TRY(versioned_check_flags(error, "engine options", options->flags,
                              TAMIS_ENGINE_RESERVE_CACHE | TAMIS_ENGINE_NO_PREFIX_CACHE));
    TRY(check_range(error, "an engine's max_sequences", options->max_sequences, TAMIS_MAX_SEQUENCES,
                    "requests"));
    TRY(check_range(error, "an engine's batch", options->batch, MAX_BATCH, "tokens"));
    TRY(check_range(error, "an engine's batch_while_decoding", options->batch_while_decoding, MAX_BATCH,
                    "tokens"));
    TRY(check_range(error, "an engine's context_length", options->context_length, MAX_CAPACITY, "tokens"));
    TRY(check_range(error, "an engine's cache_bytes", options->cache_bytes, INT64_MAX, "bytes"));
    TRY(check_range(error, "an engine's cache_tokens", options->cache_tokens, INT32_MAX, "tokens"));
    if (options->cache_bytes && options->cache_tokens)
        return FAIL(error, TAMIS_INVALID_ARGUMENT,
                    "engine options: give cache_bytes or cache_tokens, not both");
    TRY(drafts_check(error, options));
    return check_decoder(error, "engine options", options->decoder);
}

static int32_t choose_batch(const tamis_model *model, int32_t asked, int64_t most) {
    const int32_t usual = !context_on_gpu(model->context) ? CPU_BATCH
                          : model_uses_bus(model)         ? STREAMED_BATCH
                          : model->shape.experts.count    ? MIXTURE_BATCH
                                                          : GPU_BATCH;
    return (int32_t)smaller(asked ? asked : usual, most);
}

// The work that a cache is sized for.
struct workload {
    int64_t tokens, sequences;
    int64_t beyond_windows; // positions: those of a batch, and any that are kept for truncations
    int64_t snapshots;
};

static int64_t pages_for_workload(const struct cache_layout *layout, struct workload work) {
    const int64_t pages = divide_up(work.tokens, PAGE_POSITIONS);
    const int64_t windows =
        work.sequences * cache_window_span(layout) + divide_up(work.beyond_windows, PAGE_POSITIONS);
    return pages + layout->annex_pages * (layout->window
                                              ? smaller(pages, windows)
                                              : smaller(work.tokens / SNAPSHOT_POSITIONS, work.snapshots));
}

tamis_status plan_sequence(struct error *error, const tamis_model *model,
                           const tamis_sequence_options *options, struct engine_plan *plan) {
    tamis_sequence_options known;
    TRY(read_sequence_options(error, options, &known));
    const int32_t capacity =
        (int32_t)(known.capacity ? known.capacity : smaller(model->shape.context_length, DEFAULT_CAPACITY));
    const int32_t batch = choose_batch(model, known.batch, capacity);
    const int32_t head_rows = (int32_t)smaller(divide_up(batch, HEAD_SHARE), AMPLE_HEAD_ROWS);
    const struct cache_layout layout = cache_layout_of(&model->shape, NULL);
    const int64_t pages = pages_for_workload(
        &layout, (struct workload){capacity, 1, batch + SNAPSHOT_POSITIONS, SEQUENCE_SNAPSHOTS});
    *plan = (struct engine_plan){.size = {1, capacity, batch, head_rows, known.decoder, capacity},
                                 .batch = batch,
                                 .batch_while_decoding = batch,
                                 .context_length = capacity,
                                 .snapshot_interval = SNAPSHOT_POSITIONS,
                                 .most_pages = pages,
                                 .assured_pages = pages,
                                 .reserves = true};
    return TAMIS_OK;
}

static tamis_status default_sequences(const tamis_model *model, const struct cache_layout *layout,
                                      int32_t *sequences) {
    *sequences = context_on_gpu(model->context) ? GPU_SEQUENCES : CPU_SEQUENCES;
    if (!layout->state_bytes)
        return TAMIS_OK;
    uint64_t total, available;
    TRY(memory_measure(model->context, &total, &available));
    const uint64_t limit = model->context->memory_limit, room = limit && limit < total ? limit : total;
    if (room)
        *sequences =
            (int32_t)smaller(*sequences, larger((int64_t)room / STATE_SHARE / layout->state_bytes, 1));
    return TAMIS_OK;
}

tamis_status plan_engine(struct error *error, const tamis_model *model, const tamis_engine_options *options,
                         struct engine_plan *plan) {
    tamis_engine_options known;
    TRY(read_engine_options(error, options, &known));
    const struct cache_layout layout = cache_layout_of(&model->shape, NULL);
    int32_t slots = known.max_sequences;
    if (!slots)
        TRY(default_sequences(model, &layout, &slots));
    const bool shares_prefixes = !(known.flags & TAMIS_ENGINE_NO_PREFIX_CACHE);
    const struct workload asked = {known.cache_tokens, slots, choose_batch(model, known.batch, MAX_BATCH),
                                   shares_prefixes ? slots : 0};
    const int64_t most_pages = known.cache_tokens ? pages_for_workload(&layout, asked)
                                                  : smaller(known.cache_bytes / layout.page_bytes, INT32_MAX);
    const int64_t least_pages = cache_pages_for(&layout, PAGE_POSITIONS);
    if (known.cache_bytes && most_pages < least_pages)
        return FAIL(error, TAMIS_INVALID_ARGUMENT,
                    "a cache of %" PRId64 " bytes is too small: %d tokens of this model take %" PRId64,
                    known.cache_bytes, PAGE_POSITIONS, least_pages * layout.page_bytes);
    const int64_t wanted = known.context_length ? known.context_length : model->shape.context_length;
    const int32_t length = (int32_t)smaller(smaller(wanted, MAX_CAPACITY),
                                            most_pages ? cache_tokens_in(&layout, most_pages) : INT64_MAX);
    if (!known.max_sequences)
        slots = (int32_t)smaller(slots, MAX_DEFAULT_POSITIONS / length);
    const int32_t least_batch =
        layout.state_bytes ? DELTA_NET_CHUNK : 1; // a GPU cuts a prompt only between those
    const int32_t batch =
        (int32_t)larger(choose_batch(model, known.batch, (int64_t)slots * length), least_batch);
    const int64_t assured = known.context_length ? length : smaller(length, DEFAULT_ROOM);
    const tamis_context *context = model->context;
    *plan = (struct engine_plan){
        // A prompt that is only read may fill the context, and the token after it is drawn all the same.
        .size = {slots, length + 1, batch + slots - 1, slots, known.decoder, length},
        .batch = batch,
        .batch_while_decoding = (int32_t)smaller(
            known.batch_while_decoding ? larger(known.batch_while_decoding, least_batch) : batch, batch),
        .context_length = length,
        .snapshot_interval = SNAPSHOT_POSITIONS,
        .wanted_length = smaller(wanted, MAX_CAPACITY),
        .most_pages = most_pages,
        .assured_pages =
            most_pages ? most_pages
                       : pages_for_workload(&layout, (struct workload){assured, 1, batch, shares_prefixes}),
        .reserves =
            known.flags & TAMIS_ENGINE_RESERVE_CACHE && context_on_gpu(context) && !context->gpu.integrated,
        .shares_prefixes = shares_prefixes,
        .vocabulary = known.vocabulary};
    return drafts_plan(error, model, &known, &plan->drafts, &plan->size);
}

// An answer depends on which experts go to the host, so that must not depend on whether there are drafts.
tamis_status plan_to_fit(struct error *error, const tamis_model *model, const tamis_model_options *options,
                         struct engine_plan *plan) {
    if (!options->engine)
        return plan_sequence(error, model, options->sequence, plan);
    tamis_engine_options known;
    TRY(read_engine_options(error, options->engine, &known));
    if (model->shape.experts.count && !known.draft_model) {
        known.speculate = TAMIS_SPECULATE_AUTO;
        known.max_drafts = 0;
    }
    known.struct_size = sizeof known;
    return plan_engine(error, model, &known, plan);
}

tamis_status plan_check(struct error *error, const tamis_model_options *options) {
    if (options->sequence && options->engine)
        return FAIL(error, TAMIS_INVALID_ARGUMENT, "model options: give a sequence or an engine, not both");
    TRY(read_sequence_options(error, options->sequence, &(tamis_sequence_options){0}));
    return read_engine_options(error, options->engine, &(tamis_engine_options){0});
}
