// Verifying a chain of drafts (Leviathan, Kalman and Matias, 2023; Chen and others, 2023): the arithmetic,
// which both back ends share so that they agree bit for bit.
//
// With p the target's distribution and q the draft's, draft x is accepted with probability p(x) / q(x). In
// the place of the first that is not, a token is drawn from max(p - q, 0). If all are, one more is drawn from
// p.
#pragma once

#include "cuda/launch.h"
#include "format/philox.h"
#include "ops/rows.h"
#include "ops/sample/rules.h"

enum { VERIFY_THREADS = 1024 };

struct verify_job {
    int64_t rows;
    int32_t vocabulary, chain; // the most drafts of a row
    tamis_type type;
    struct rows target, draft_probabilities; // the latter may be absent
    struct rows drafts, tokens;
    struct rows accepted, statuses; // an element for each row; or absent
    const tamis_sampling *settings;
};

// The sampler's counters have 0 in their third word.
enum random_stream { STREAM_ACCEPT = 1, STREAM_DRAW = 2 };

PORTABLE uint64_t verify_random_bits(const struct verify_job *job, int64_t row, int32_t place,
                                     enum random_stream stream) {
    const uint64_t seed = job->settings[row].seed, step = job->settings[row].step + (uint64_t)place;
    uint32_t counter[4] = {(uint32_t)step, (uint32_t)(step >> 32), (uint32_t)stream, 0};
    philox(counter, (uint32_t)seed, (uint32_t)(seed >> 32));
    return (uint64_t)counter[1] << 32 | counter[0];
}

// It may be a rounding of bf16 above 1.
PORTABLE bool is_probability(float value) {
    return value >= 0 && value <= 1 + 0x1p-7F;
}

PORTABLE const uint8_t *target_row(const struct verify_job *job, int64_t row, int32_t place) {
    return row_start(&job->target, row * (job->chain + 1) + place);
}

PORTABLE const uint8_t *draft_row(const struct verify_job *job, int64_t row, int32_t place) {
    return job->draft_probabilities.bytes ? row_start(&job->draft_probabilities, row * job->chain + place)
                                          : NULL;
}

// -1 where the chain has ended.
PORTABLE int32_t draft_at(const struct verify_job *job, int64_t row, int32_t place) {
    const uint64_t token = place < job->chain
                               ? element_load(row_start(&job->drafts, row), job->drafts.bytes, place)
                               : UINT64_MAX;
    return token < (uint64_t)job->vocabulary ? (int32_t)token : -1;
}

// A bad probability rejects, so that the draw finds it.
PORTABLE bool accepts(const struct verify_job *job, int64_t row, int32_t place) {
    const int32_t token = draft_at(job, row, place);
    if (token < 0)
        return false;
    const float p = logit_at(job->type, target_row(job, row, place), token),
                q = job->draft_probabilities.bytes ? logit_at(job->type, draft_row(job, row, place), token)
                                                   : 1;
    const double uniform = (double)(verify_random_bits(job, row, place, STREAM_ACCEPT) >> 11) * 0x1p-53;
    return is_probability(p) && is_probability(q) && uniform * q < p;
}

// What the last token is drawn from: p, less q or less all of one token.
struct residual {
    const uint8_t *target, *draft; // the latter may be NULL
    int32_t excluded;              // or -1
};

PORTABLE struct residual residual_at(const struct verify_job *job, int64_t row, int32_t place) {
    const int32_t token = draft_at(job, row, place);
    const struct residual residual = {target_row(job, row, place),
                                      token < 0 ? NULL : draft_row(job, row, place),
                                      job->draft_probabilities.bytes ? -1 : token};
    return residual;
}

// Rounding can reject a draft where p is nowhere above q. The draw is then from p.
PORTABLE struct residual target_alone(struct residual residual) {
    const struct residual alone = {residual.target, NULL, -1};
    return alone;
}

// In the sampler's units, so a row's sum is below 2^54. A bad probability sets *is_bad.
PORTABLE uint32_t residual_weight(float p, float q, bool is_excluded, bool *is_bad) {
    const bool is_good = is_probability(p) && is_probability(q);
    *is_bad |= !is_good;
    return is_good && !is_excluded && p > q ? (uint32_t)((p - q) * UNIT_WEIGHT + 0.5F) : 0;
}

// For each place from 0 to the chain's length.
PORTABLE void write_verified(const struct verify_job *job, int64_t row, int32_t place, int32_t accepted,
                             int32_t drawn, int32_t status) {
    const int32_t token = status || place > accepted ? -1
                          : place < accepted         ? draft_at(job, row, place)
                                                     : drawn;
    element_store(row_start(&job->tokens, row), job->tokens.bytes, place, (uint64_t)(int64_t)token);
    if (place == 0 && job->accepted.bytes)
        *(int32_t *)row_start(&job->accepted, row) = status ? 0 : accepted;
    if (place == 0 && job->statuses.bytes)
        *(int32_t *)row_start(&job->statuses, row) = status;
}

void verify_cpu(const struct cpu_settings *cpu, const struct verify_job *job);

C_LINKAGE int verify_launch(const struct launch *launch, void *stream, const struct verify_job *job);
