#include "engine/drafts_plan.h"

#include <inttypes.h>
#include <stdlib.h>

#include "engine/pass_costs.h"
#include "io/gguf.h"
#include "model/draft_block.h"
#include "text/tokenizer/token_index.h"

enum {
    CPU_DRAFT_ROWS = 16, // more rows are bound by arithmetic, so each costs about as much as it can give
    // Each draft has a recurrent state. Those take at most this share of the weights' size, or so many bytes.
    DRAFT_STATES_SHARE = 16,
    DRAFT_STATES_BYTES = 128 << 20,
};

tamis_status drafts_check(struct error *error, const tamis_engine_options *options) {
    if (options->speculate < TAMIS_SPECULATE_AUTO || options->speculate > TAMIS_SPECULATE_MTP)
        return FAIL(error, TAMIS_INVALID_ARGUMENT,
                    "engine options: speculate is %d; use a TAMIS_SPECULATE_ value", options->speculate);
    if (options->max_drafts < 0 || options->max_drafts > TAMIS_MAX_DRAFTS)
        return FAIL(error, TAMIS_INVALID_ARGUMENT, "an engine's max_drafts is from 0 to %d tokens, not %d",
                    TAMIS_MAX_DRAFTS, options->max_drafts);
    if (options->speculate == TAMIS_SPECULATE_MODEL && !options->draft_model)
        return FAIL(error, TAMIS_INVALID_ARGUMENT, "speculating with a model needs a draft model; give one");
    return TAMIS_OK;
}

// Models of one family differ in their special tokens and their padding, which only costs a draft now and
// then.
static tamis_status check_draft_model(struct error *error, const tamis_model *model,
                                      const tamis_model *draft) {
    if (draft->context->backend != model->context->backend ||
        draft->context->device != model->context->device)
        return FAIL(error, TAMIS_INVALID_ARGUMENT, "the draft model is on another device than the model");
    const int64_t tokens = model->weights.embeddings.rows, draft_tokens = draft->weights.embeddings.rows;
    if (draft->vocabulary_digest != model->vocabulary_digest ||
        (!model->vocabulary_digest && draft_tokens != tokens))
        return FAIL(error, TAMIS_INVALID_ARGUMENT,
                    "the draft model %.60s has another vocabulary (%" PRId64 " tokens) than %.60s (%" PRId64
                    "); use a smaller model of the same family",
                    model_name(draft), draft_tokens, model_name(model), tokens);
    return TAMIS_OK;
}

static int32_t most_rows(const tamis_model *model) {
    const int64_t state_bytes = cache_layout_of(&model->shape, NULL).state_bytes;
    const int64_t rows = context_on_gpu(model->context) ? MAX_DRAFT_ROWS : CPU_DRAFT_ROWS;
    const int64_t room = larger(model->weight_bytes / DRAFT_STATES_SHARE, DRAFT_STATES_BYTES);
    return (int32_t)(state_bytes ? smaller(rows, 1 + larger(room / state_bytes, 1)) : rows);
}

tamis_status drafts_plan(struct error *error, const tamis_model *model, const tamis_engine_options *options,
                         struct drafts_plan *plan, struct executor_size *size) {
    const tamis_speculation asked = options->speculate;
    const bool is_auto = asked == TAMIS_SPECULATE_AUTO;
    *plan = (struct drafts_plan){.model =
                                     is_auto || asked == TAMIS_SPECULATE_MODEL ? options->draft_model : NULL};
    plan->looks_up = is_auto || asked == TAMIS_SPECULATE_NGRAM;
    if (plan->model)
        TRY(check_draft_model(error, model, plan->model));
    if (asked == TAMIS_SPECULATE_MTP && !model->draft_block)
        return FAIL(error, model->draft_block_status, "%s", model->draft_block_error.text);
    plan->predicts = asked == TAMIS_SPECULATE_MTP || (is_auto && !plan->model && model->draft_block);
    if (plan->predicts)
        plan->model = &model->draft_block->model;
    if (!plan->looks_up && !plan->model)
        return TAMIS_OK;
    plan->most = options->max_drafts ? options->max_drafts : TAMIS_MAX_DRAFTS;
    *size =
        size_with_drafts(*size, (int32_t)smaller((int64_t)size->slots * (1 + plan->most), most_rows(model)));
    return TAMIS_OK;
}

// FNV-1a, over each ordinary token's id and spelling.
static uint64_t digest_tokens(const struct gguf_string *spellings, int64_t count, const int32_t *types,
                              int64_t type_count) {
    const uint64_t prime = 0x100000001b3;
    uint64_t digest = 0xcbf29ce484222325;
    for (int64_t id = 0; id < count; id++) {
        if (id < type_count && types[id] != TOKEN_NORMAL)
            continue;
        digest = (digest ^ (uint64_t)id << 8) * prime;
        for (size_t at = 0; at < spellings[id].length; at++)
            digest = (digest ^ (uint8_t)spellings[id].data[at]) * prime;
    }
    return digest;
}

// A model runs without a vocabulary, so one that is malformed counts as none.
tamis_status drafts_digest_vocabulary(tamis_model *model) {
    struct error error;
    struct gguf_string *spellings = NULL;
    int32_t *types = NULL;
    int64_t count = 0, type_count = 0;
    tamis_status status =
        gguf_get_strings(&error, model->file, "tokenizer.ggml.tokens", GGUF_REQUIRED, &spellings, &count);
    if (status == TAMIS_OK)
        status = gguf_get_int32s(&error, model->file, "tokenizer.ggml.token_type", GGUF_OPTIONAL, &types,
                                 &type_count);
    if (status == TAMIS_OK)
        model->vocabulary_digest = digest_tokens(spellings, count, types, type_count);
    free(spellings);
    free(types);
    return status == TAMIS_OUT_OF_MEMORY ? FAIL_NO_MEMORY(&model->context->error) : TAMIS_OK;
}
