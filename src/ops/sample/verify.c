// The public verification of drafts: the checks for both back ends, then one job.
#include "ops/sample/verify.h"

#include <inttypes.h>

#include "base/versioned.h"
#include "cuda/device.h"
#include "ops/arguments.h"

enum { MAX_CHAIN = 1 << 20 };

static tamis_status read_counts(const struct rows_reader *reader, const char *what, const tamis_array *theirs,
                                int64_t count, struct rows *rows) {
    if (!theirs)
        return TAMIS_OK;
    tamis_array array;
    TRY(rows_read(reader, what, theirs, &array, rows));
    rows->stride = rows->bytes;
    return array_expect(reader->context, what, &array, array.type == TAMIS_U32 ? TAMIS_U32 : TAMIS_I32, 1,
                        count);
}

static tamis_status read_ids(const struct rows_reader *reader, const tamis_array *their_drafts,
                             const tamis_array *their_tokens, struct verify_job *job) {
    tamis_context *context = reader->context;
    tamis_array drafts, tokens;
    TRY(rows_read(reader, "drafts", their_drafts, &drafts, &job->drafts));
    TRY(index_type_check(context, "drafts", drafts.type));
    if (drafts.columns > MAX_CHAIN || drafts.rows > MAX_BATCH_ROWS)
        return FAIL(&context->error, TAMIS_UNSUPPORTED, "drafts may have at most %d rows and %d columns",
                    MAX_BATCH_ROWS, MAX_CHAIN);
    job->rows = drafts.rows;
    job->chain = (int32_t)drafts.columns;
    TRY(rows_read(reader, "tokens", their_tokens, &tokens, &job->tokens));
    TRY(index_type_check(context, "tokens", tokens.type));
    return array_expect(context, "tokens", &tokens, tokens.type, job->rows, job->chain + 1);
}

static tamis_status read_probabilities(const struct rows_reader *reader, const tamis_array *their_target,
                                       const tamis_array *their_draft, struct verify_job *job) {
    tamis_context *context = reader->context;
    tamis_array target;
    TRY(rows_read(reader, "target_probabilities", their_target, &target, &job->target));
    if (target.type != TAMIS_F32 && target.type != TAMIS_F16 && target.type != TAMIS_BF16)
        return FAIL(&context->error, TAMIS_UNSUPPORTED,
                    "target_probabilities must be F32, F16 or BF16, not %s", tamis_type_name(target.type));
    if (target.columns < 1 || target.columns > TAMIS_MAX_VOCABULARY)
        return FAIL(&context->error, target.columns ? TAMIS_UNSUPPORTED : TAMIS_INVALID_ARGUMENT,
                    "a vocabulary has from 1 to %d tokens, not %" PRId64, TAMIS_MAX_VOCABULARY,
                    target.columns);
    job->type = target.type;
    job->vocabulary = (int32_t)target.columns;
    TRY(array_expect(context, "target_probabilities", &target, job->type, job->rows * (job->chain + 1),
                     job->vocabulary));
    return their_draft ? rows_read_like(reader, "draft_probabilities", their_draft,
                                        &(tamis_array)TAMIS_ARRAY(NULL, job->type, job->rows * job->chain,
                                                                  job->vocabulary),
                                        &job->draft_probabilities)
                       : TAMIS_OK;
}

tamis_status tamis_verify_drafts(tamis_context *context, const tamis_exec *exec,
                                 const tamis_array *target_probabilities, const tamis_array *drafts,
                                 const tamis_sampling *settings, const tamis_array *tokens,
                                 const tamis_verify_options *their_options) {
    TRY(context_check(context));
    const struct rows_reader reader = {context, .with_data = true};
    tamis_verify_options options;
    TRY(versioned_read(&context->error, "verify options", their_options, &options, sizeof options));
    TRY(versioned_check_flags(&context->error, "verify options", options.flags, 0));
    struct verify_job job = {.settings = settings};
    TRY(read_ids(&reader, drafts, tokens, &job));
    TRY(read_probabilities(&reader, target_probabilities, options.draft_probabilities, &job));
    TRY(read_counts(&reader, "accepted", options.accepted, job.rows, &job.accepted));
    TRY(read_counts(&reader, "statuses", options.statuses, job.rows, &job.statuses));
    if ((!settings && job.rows) || (uintptr_t)settings % _Alignof(tamis_sampling))
        return FAIL(&context->error, TAMIS_INVALID_ARGUMENT, "settings is NULL or not aligned");
    void *stream, *previous;
    TRY(exec_read(context, exec, 0, &stream, &(struct carver){0}));
    if (job.rows == 0)
        return TAMIS_OK;
    if (ON_GPU(context)) {
        TRY(gpu_enter(context, &previous));
        const struct launch launch = launch_of(&context->gpu, job.rows, VERIFY_THREADS, 0);
        const tamis_status status =
            gpu_check(context, verify_launch(&launch, stream, &job), "starting to verify drafts");
        gpu_leave(context, previous);
        return status;
    }
    verify_cpu(&context->cpu, &job);
    return TAMIS_OK;
}
