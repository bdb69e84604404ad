// The public sampling calls: the checks for both back ends, then one job.
#include "ops/sample/sample.h"

#include <inttypes.h>

#include "base/versioned.h"
#include "cuda/device.h"
#include "ops/arguments.h"

_Static_assert(sizeof(tamis_sampling) == 56, "callers' arrays of it lie on the device, so it cannot grow");

enum { ANY_INDEX_TYPE = -1 };

// An array that has either a row for each row of logits, or one row with a column for each.
struct wanted_array {
    const char *name;
    tamis_type type; // or ANY_INDEX_TYPE; I32 also allows U32
    int64_t columns;
    int64_t max_columns; // in place of that, if the caller chooses them
    bool is_list;
};

// NULL leaves the rows absent.
static tamis_status read_array(const struct rows_reader *reader, const struct sample_job *job,
                               const tamis_array *theirs, struct wanted_array wanted, struct rows *rows,
                               int32_t *columns) {
    if (!theirs)
        return TAMIS_OK;
    tamis_array array;
    TRY(rows_read(reader, wanted.name, theirs, &array, rows));
    if (wanted.type == ANY_INDEX_TYPE)
        TRY(index_type_check(reader->context, wanted.name, array.type));
    const bool as_given =
        wanted.type == ANY_INDEX_TYPE || (wanted.type == TAMIS_I32 && array.type == TAMIS_U32);
    const tamis_type type = as_given ? array.type : wanted.type;
    if (wanted.is_list) {
        rows->stride = rows->bytes;
        return array_expect(reader->context, wanted.name, &array, type, 1, job->rows);
    }
    if (columns && array.columns > wanted.max_columns)
        return FAIL(&reader->context->error, TAMIS_UNSUPPORTED,
                    "%s has %" PRId64 " columns; the limit is %" PRId64, wanted.name, array.columns,
                    wanted.max_columns);
    if (columns)
        *columns = (int32_t)array.columns;
    return array_expect(reader->context, wanted.name, &array, type, job->rows,
                        columns ? array.columns : wanted.columns);
}

static tamis_status read_ids(const struct rows_reader *reader, const struct sample_job *job, const char *name,
                             const tamis_array *theirs, int64_t limit, struct rows *rows, int32_t *columns) {
    return read_array(reader, job, theirs, (struct wanted_array){name, ANY_INDEX_TYPE, .max_columns = limit},
                      rows, columns);
}

static tamis_status read_floats(const struct rows_reader *reader, const struct sample_job *job,
                                const char *name, const tamis_array *theirs, int64_t columns,
                                struct rows *rows) {
    return read_array(reader, job, theirs, (struct wanted_array){name, TAMIS_F32, .columns = columns}, rows,
                      NULL);
}

static tamis_status read_list(const struct rows_reader *reader, const struct sample_job *job,
                              const char *name, const tamis_array *theirs, tamis_type type,
                              struct rows *rows) {
    return read_array(reader, job, theirs, (struct wanted_array){name, type, .is_list = true}, rows, NULL);
}

static tamis_status read_logits(const struct rows_reader *reader, const tamis_array *theirs,
                                struct sample_job *job) {
    struct error *error = &reader->context->error;
    tamis_array logits;
    TRY(rows_read(reader, "logits", theirs, &logits, &job->logits));
    if (logits.type != TAMIS_F32 && logits.type != TAMIS_F16 && logits.type != TAMIS_BF16)
        return FAIL(error, TAMIS_UNSUPPORTED, "logits must be F32, F16 or BF16, not %s",
                    tamis_type_name(logits.type));
    if (logits.columns < 1 || logits.columns > TAMIS_MAX_VOCABULARY)
        return FAIL(error, logits.columns ? TAMIS_UNSUPPORTED : TAMIS_INVALID_ARGUMENT,
                    "a vocabulary has from 1 to %d tokens, not %" PRId64, TAMIS_MAX_VOCABULARY,
                    logits.columns);
    job->rows = logits.rows;
    job->vocabulary = (int32_t)logits.columns;
    job->type = logits.type;
    return TAMIS_OK;
}

static tamis_status read_job(const struct rows_reader *reader, const tamis_array *logits,
                             const tamis_sample_options *their_options, struct sample_job *job) {
    tamis_context *context = reader->context;
    TRY(context_check(context));
    tamis_sample_options options;
    TRY(versioned_read(&context->error, "sample options", their_options, &options, sizeof options));
    TRY(versioned_check_flags(&context->error, "sample options", options.flags,
                              TAMIS_SAMPLE_FILTERED_LOGPROBS | TAMIS_SAMPLE_PROBABILITIES |
                                  TAMIS_SAMPLE_JOINT | TAMIS_SAMPLE_SPARE_PROMPT));
    *job = (struct sample_job){.filtered_logprobs = options.flags & TAMIS_SAMPLE_FILTERED_LOGPROBS,
                               .forced_draw = context->forced.draw,
                               .of_probabilities = options.flags & TAMIS_SAMPLE_PROBABILITIES,
                               .joint = options.flags & TAMIS_SAMPLE_JOINT,
                               .spares_prompt = options.flags & TAMIS_SAMPLE_SPARE_PROMPT};
    TRY(read_logits(reader, logits, job));
    if (!options.bias_tokens != !options.bias_values || !options.top_tokens != !options.top_logprobs ||
        !options.scored_tokens != !options.scored_logprobs)
        return FAIL(&context->error, TAMIS_INVALID_ARGUMENT,
                    "bias_tokens goes with bias_values, top_tokens with top_logprobs, and scored_tokens with "
                    "scored_logprobs");
    if (job->of_probabilities && (options.bias_tokens || options.history))
        return FAIL(&context->error, TAMIS_INVALID_ARGUMENT,
                    "a bias and penalties apply to logits, not to probabilities; pass their logarithms");
    const struct wanted_array mask = {"mask", TAMIS_I32, .columns = divide_up(job->vocabulary, 32)};
    TRY(read_array(reader, job, options.mask, mask, &job->mask, NULL));
    TRY(read_ids(reader, job, "bias_tokens", options.bias_tokens, TAMIS_MAX_BIASES, &job->bias_tokens,
                 &job->biases));
    TRY(read_floats(reader, job, "bias_values", options.bias_values, job->biases, &job->bias_values));
    TRY(read_ids(reader, job, "history", options.history, TAMIS_MAX_HISTORY, &job->history,
                 &job->history_length));
    TRY(rows_read_numbers(reader, "prompt_lengths", options.prompt_lengths, job->rows, &job->prompt_lengths));
    TRY(read_ids(reader, job, "scored_tokens", options.scored_tokens, TAMIS_MAX_VOCABULARY,
                 &job->scored_tokens, &job->scored_count));
    TRY(read_floats(reader, job, "scored_logprobs", options.scored_logprobs, job->scored_count,
                    &job->scored_logprobs));
    TRY(read_list(reader, job, "logprobs", options.logprobs, TAMIS_F32, &job->logprobs));
    TRY(read_ids(reader, job, "top_tokens", options.top_tokens, TAMIS_MAX_TOP_LOGPROBS, &job->top_tokens,
                 &job->top_count));
    return read_floats(reader, job, "top_logprobs", options.top_logprobs, job->top_count, &job->top_logprobs);
}

static size_t workspace_bytes(const tamis_context *context, const struct sample_job *job) {
    struct carver measured = {0};
    if (job->rows)
        carve(&measured, 1,
              ON_GPU(context) ? sample_gpu_scratch_bytes(context, job)
                              : sample_cpu_scratch_bytes(&context->cpu, job));
    return workspace_bytes_for(&measured);
}

static tamis_status run(const struct rows_reader *reader, const tamis_exec *exec,
                        const tamis_sampling *settings, const tamis_array *statuses, struct sample_job *job) {
    tamis_context *context = reader->context;
    TRY(read_list(reader, job, "statuses", statuses, TAMIS_I32, &job->statuses));
    if (!job->tokens.bytes && !job->probabilities.bytes)
        return FAIL(&context->error, TAMIS_INVALID_ARGUMENT, "the tokens or probabilities to write are NULL");
    if ((!settings && job->rows) || (uintptr_t)settings % _Alignof(tamis_sampling))
        return FAIL(&context->error, TAMIS_INVALID_ARGUMENT, "settings is NULL or not aligned");
    job->settings = settings;
    job->failed_token = statuses ? 0 : -1; // without statuses, only the token can tell of a failure
    void *stream;
    struct carver workspace;
    TRY(exec_read(context, exec, workspace_bytes(context, job), &stream, &workspace));
    if (job->rows == 0)
        return TAMIS_OK;
    if (ON_GPU(context)) {
        void *previous;
        TRY(gpu_enter(context, &previous));
        const tamis_status status = sample_gpu(context, stream, job, workspace.base);
        gpu_leave(context, previous);
        return status;
    }
    sample_cpu(&context->cpu, job, workspace.base);
    return TAMIS_OK;
}

tamis_status tamis_sample(tamis_context *context, const tamis_exec *exec, const tamis_array *logits,
                          const tamis_sampling *settings, const tamis_array *tokens,
                          const tamis_array *statuses, const tamis_sample_options *options) {
    const struct rows_reader reader = {context, .with_data = true};
    struct sample_job job;
    TRY(read_job(&reader, logits, options, &job));
    TRY(read_list(&reader, &job, "tokens", tokens, ANY_INDEX_TYPE, &job.tokens));
    return run(&reader, exec, settings, statuses, &job);
}

tamis_status tamis_sample_distribution(tamis_context *context, const tamis_exec *exec,
                                       const tamis_array *logits, const tamis_sampling *settings,
                                       const tamis_array *probabilities, const tamis_array *statuses,
                                       const tamis_sample_options *options) {
    const struct rows_reader reader = {context, .with_data = true};
    struct sample_job job;
    TRY(read_job(&reader, logits, options, &job));
    if (job.logprobs.bytes)
        return FAIL(&context->error, TAMIS_INVALID_ARGUMENT, "no token is drawn, so logprobs must be NULL");
    TRY(read_floats(&reader, &job, "probabilities", probabilities, job.vocabulary, &job.probabilities));
    return run(&reader, exec, settings, statuses, &job);
}

tamis_status tamis_sample_workspace(tamis_context *context, const tamis_array *logits,
                                    const tamis_sample_options *options, size_t *bytes) {
    struct sample_job job;
    TRY(read_job(&(struct rows_reader){context, .with_data = false}, logits, options, &job));
    if (!bytes)
        return FAIL(&context->error, TAMIS_INVALID_ARGUMENT, "the workspace query's result is NULL");
    *bytes = workspace_bytes(context, &job);
    return TAMIS_OK;
}
