// Sampling as one job, for the public calls and for the last step of a model's pass.
#pragma once

#include <stddef.h>

#include "base/context.h"
#include "format/philox.h"
#include "ops/rows.h"
#include "ops/sample/rules.h"

// One row of a model's job. It is data that the device reads, so one launch serves any mix of requests.
struct draw {
    tamis_sampling settings; // with the position of the token that is drawn added to the step
    int32_t slot;            // its row of the job's biases, and of the history, which is all of its tokens
    int32_t position;        // of the token that the logits follow; the one that is drawn is stored after it
    int32_t first_penalised; // a position, at most TAMIS_MAX_HISTORY before the one that is drawn
    int32_t biases;          // that are in use
    int32_t mask;            // its row of the job's masks, or -1
    // A draft follows the position. Later rows read that, so the token that is drawn is not stored.
    bool precedes_draft;
};

struct draw_outcome {
    int32_t status, token;
    float logprob; // written only through the job's `logprobs`
};

// Arrays with one element for each row have that as their stride. All but logits and settings may be absent.
struct sample_job {
    int64_t rows;
    int32_t vocabulary; // at least 1
    tamis_type type;
    struct rows logits;
    const tamis_sampling *settings;
    struct rows mask, bias_tokens, bias_values, history;
    int32_t biases, history_length, top_count;
    bool filtered_logprobs;
    int32_t failed_token; // what `tokens` gets for a row that fails
    struct rows tokens, statuses, probabilities, logprobs, top_tokens, top_logprobs;
    const struct draw *draws;      // [rows], in place of settings, for a model; NULL for any other job
    struct draw_outcome *outcomes; // [rows], with draws
    enum forced_draw forced_draw;
    // The extras, which only the public calls have.
    bool of_probabilities, joint, spares_prompt;
    struct row_numbers prompt_lengths;
    int32_t scored_count;
    struct rows scored_tokens, scored_logprobs;
};

PORTABLE bool has_extras(const struct sample_job *job) {
    return job->of_probabilities || job->joint || job->prompt_lengths.rows.bytes || job->scored_count;
}

// What a row reads from the device before it starts.
struct row_inputs {
    tamis_sampling settings;
    int32_t biases;
    int32_t history_first, history_end; // empty if no penalty is on
    int64_t list_row;                   // of the biases and the history
    const uint32_t *mask;               // NULL if every token is allowed
    int32_t prompt_end;                 // in the history
};

PORTABLE const tamis_sampling *row_settings(const struct sample_job *job, int64_t row) {
    return job->draws ? &job->draws[row].settings : &job->settings[row];
}

// `extras` may be false if the job has none, which lets a kernel go without their code.
PORTABLE struct row_inputs row_inputs_of(const struct sample_job *job, int64_t row, bool extras) {
    struct row_inputs inputs;
    int64_t mask_row = row;
    if (job->draws) {
        const struct draw draw = job->draws[row];
        const struct row_inputs drawn = {
            draw.settings, draw.biases, draw.first_penalised, draw.position + 1, draw.slot, NULL, 0};
        inputs = drawn;
        mask_row = draw.mask;
    } else {
        const struct row_inputs given = {
            job->settings[row], job->biases, 0, job->history_length, row, NULL, 0};
        inputs = given;
    }
    if (job->mask.bytes && mask_row >= 0)
        inputs.mask = (const uint32_t *)row_start(&job->mask, mask_row);
    if (extras && job->prompt_lengths.rows.bytes) {
        inputs.prompt_end = (int32_t)row_number(&job->prompt_lengths, row, job->history_length);
        if (job->spares_prompt)
            inputs.history_first = inputs.prompt_end;
    }
    if (!settings_penalise(&inputs.settings))
        inputs.history_first = inputs.history_end;
    return inputs;
}

PORTABLE uint64_t row_random_bits(const struct sample_job *job, const tamis_sampling *settings) {
    return job->forced_draw == DRAW_RANDOM  ? random_draw(settings->seed, settings->step)
           : job->forced_draw == DRAW_ZEROS ? 0
                                            : UINT64_MAX;
}

// An id from the bias or the history. One that is negative comes back too large.
PORTABLE uint64_t token_at(const struct rows *ids, int64_t row, int32_t index) {
    return element_load(row_start(ids, row), ids->bytes, index);
}

PORTABLE void write_outcome(const struct sample_job *job, int64_t row, int32_t status, int32_t token,
                            float logprob) {
    if (job->tokens.bytes)
        element_store(row_start(&job->tokens, row), job->tokens.bytes, 0,
                      (uint64_t)(status ? job->failed_token : token));
    if (job->statuses.bytes)
        *(int32_t *)row_start(&job->statuses, row) = status;
    if (job->logprobs.bytes)
        *(float *)row_start(&job->logprobs, row) = logprob;
    if (job->draws) { // a row that fails stores token 0, so a pass that is already queued reads a valid id
        if (!job->draws[row].precedes_draft)
            ((int32_t *)row_start(&job->history, job->draws[row].slot))[job->draws[row].position + 1] = token;
        job->outcomes[row].status = status;
        job->outcomes[row].token = token;
    }
}

// A log-probability of -inf makes the token -1.
PORTABLE void write_top_entry(const struct sample_job *job, int64_t row, int place, uint32_t token,
                              float logprob) {
    element_store(row_start(&job->top_tokens, row), job->top_tokens.bytes, place,
                  logprob > -INFINITY ? token : UINT64_MAX);
    ((float *)row_start(&job->top_logprobs, row))[place] = logprob;
}

PORTABLE void write_scored(const struct sample_job *job, int64_t row, int32_t place, float logprob) {
    ((float *)row_start(&job->scored_logprobs, row))[place] = logprob;
}

// The scratch is aligned to CARVE_ALIGNMENT and may hold anything. Its size depends only on rows and
// vocabulary.
size_t sample_cpu_scratch_bytes(const struct cpu_settings *cpu, const struct sample_job *job);
void sample_cpu(const struct cpu_settings *cpu, const struct sample_job *job, void *scratch);

// The context's device must be current.
size_t sample_gpu_scratch_bytes(const tamis_context *context, const struct sample_job *job);
tamis_status sample_gpu(tamis_context *context, void *stream, const struct sample_job *job, void *scratch);
