/* Drawing tokens from logits.
 *
 * In order: the mask, the bias, the penalties, temperature, top-k, top-p, min-p, and the draw. Tokens rank by
 * logit, and equal ones by id. Tokens at +inf share all the probability. The same logits and settings give
 * the same token on every device, whatever else is in the batch. So rows draw independently only if they
 * differ in seed or step.
 *
 * No other thread or stream may write an input until the work has ended: see array.h. */
#ifndef TAMIS_SAMPLE_H
#define TAMIS_SAMPLE_H

#include <stddef.h>
#include <stdint.h>

#include "array.h"
#include "context.h"

#ifdef __cplusplus
extern "C" {
#endif

enum {
    TAMIS_MAX_VOCABULARY = 1 << 22,
    TAMIS_MAX_BIASES = 4095,           /* for a row */
    TAMIS_MAX_HISTORY = (1 << 20) - 1, /* tokens, for a row */
    TAMIS_MAX_TOP_LOGPROBS = 256
};

enum {
    /* Filter at temperature 1, and only then apply it, as llama.cpp does. */
    TAMIS_SAMPLING_TEMPERATURE_LAST = 1
};

/* One row's settings. Unlike options, zeros are not its defaults: start from TAMIS_SAMPLING, which draws from
 * the logits as they are. Every float is finite. Kernels read arrays of it, so it will never grow: new
 * settings will come as arrays in the options. In tamis_sample, where only the device reads it, an
 * unknown flag gives its row TAMIS_ROW_BAD_SETTINGS. */
typedef struct tamis_sampling {
    uint32_t struct_size;
    uint32_t flags;    /* TAMIS_SAMPLING_ bits */
    float temperature; /* at least 0; 0 is greedy */
    int32_t top_k;     /* keeps exactly so many; 1 is greedy; 0, or the vocabulary or more, is off */
    /* 0 to 1: keeps the fewest whose share of what top-k left reaches it; 0 is greedy, 1 is off. */
    float top_p;
    float min_p; /* 0 to 1: keeps those at least so likely, relative to the best; 0 is off */
    /* Above 0: divides a positive logit in the history, and multiplies any other; 1 is off. */
    float repetition_penalty;
    float frequency_penalty; /* then subtracted for each time that a token is in the history */
    float presence_penalty;  /* and this once if it is there at all */
    uint32_t reserved;       /* 0 */
    uint64_t seed;
    uint64_t step; /* with the seed, all that the draw depends on: give each token of a text its own */
} tamis_sampling;

#define TAMIS_SAMPLING                                                                                       \
    { sizeof(tamis_sampling), 0, 1.0F, 0, 1.0F, 0.0F, 1.0F, 0.0F, 0.0F, 0, 0, 0 }

/* A row's status. A row that fails gets token 0, or -1 if the call has no statuses. It gets probabilities
 * of 0, log-probabilities of -inf and top tokens of -1, and leaves the other rows alone. */
enum {
    TAMIS_ROW_OK = 0,
    TAMIS_ROW_NAN = 1,             /* an allowed token's logit is NaN, or its bias or penalty makes it so */
    TAMIS_ROW_NOTHING_ALLOWED = 2, /* every token is masked or at -inf */
    TAMIS_ROW_BAD_SETTINGS = 3     /* a setting is out of range */
};

/* They share no bit with the TAMIS_SAMPLING_ flags, so a mix-up is refused. */
enum {
    /* Log-probabilities are those of the distribution that was drawn from. Otherwise they are taken after the
     * penalties, at temperature 1 and with no filter. */
    TAMIS_SAMPLE_FILTERED_LOGPROBS = 0x10000,
    /* In place of logits, the rows hold probabilities, whose sum need not be 1. Tokens rank by those. One
     * that is negative or not finite counts as NaN. There may be a mask, but no bias or history. */
    TAMIS_SAMPLE_PROBABILITIES = 0x20000,
    /* Top-p takes its share of the whole distribution, not of what top-k left. A token must pass both. */
    TAMIS_SAMPLE_JOINT = 0x40000,
    /* The repetition penalty too leaves out the prompt: see prompt_lengths. */
    TAMIS_SAMPLE_SPARE_PROMPT = 0x80000
};

/* Every array is on the device, and may be NULL. Ids are I32, U32, I64 or U64. Those that are out of range,
 * such as -1 (all ones), pad rows and are ignored. */
typedef struct tamis_sample_options {
    uint32_t struct_size;
    uint32_t flags; /* TAMIS_SAMPLE_ bits */
    /* rows x (vocabulary + 31) / 32 of I32 or U32: bit t % 32 of word t / 32 allows t. */
    const tamis_array *mask;
    const tamis_array *bias_tokens; /* rows x n ids; of a token's several entries the last counts */
    const tamis_array *bias_values; /* rows x n of F32, added to those tokens' logits */
    const tamis_array *history;     /* rows x n ids: the tokens that are penalised */
    /* Outputs. */
    const tamis_array *logprobs;     /* 1 x rows of F32: the natural log of each drawn token's probability */
    const tamis_array *top_tokens;   /* rows x n ids: the n best; -1 where the log is -inf */
    const tamis_array *top_logprobs; /* rows x n of F32: theirs */
    /* An input, 1 x rows of I32, U32, I64 or U64: so many of the history's first columns are the prompt,
     * which the frequency and presence penalties leave out. */
    const tamis_array *prompt_lengths;
    const tamis_array *scored_tokens;   /* an input, rows x n ids */
    const tamis_array *scored_logprobs; /* an output, rows x n of F32: theirs; -inf for padding */
} tamis_sample_options;

#define TAMIS_SAMPLE_OPTIONS                                                                                 \
    { sizeof(tamis_sample_options), 0, NULL, NULL, NULL, NULL, NULL, NULL, NULL, NULL, NULL, NULL }

/* Draws a token from each row of logits, which are rows x vocabulary of F32, F16 or BF16 and are left
 * unchanged.
 *
 * settings is an array on the device with an element for each row. It is read when the work runs, so a
 * captured graph can be replayed with new values. tokens is 1 x rows of I32, U32, I64 or U64, and statuses,
 * which may be NULL, is 1 x rows of I32 or U32. No output overlaps another array. A row that fails does not
 * fail the call: it shows in statuses or, without them, as a token of -1. */
TAMIS_API tamis_status tamis_sample(tamis_context *context, const tamis_exec *exec, const tamis_array *logits,
                                    const tamis_sampling *settings, const tamis_array *tokens,
                                    const tamis_array *statuses, const tamis_sample_options *options);

/* Writes, in place of a token, the distribution that it would be drawn from: rows x vocabulary of F32,
 * which is 0 for a token that is filtered out. A token below 2^-32 of the best shows here, but is never
 * drawn. options->logprobs must be NULL. The other arguments are as for tamis_sample. */
TAMIS_API tamis_status tamis_sample_distribution(tamis_context *context, const tamis_exec *exec,
                                                 const tamis_array *logits, const tamis_sampling *settings,
                                                 const tamis_array *probabilities,
                                                 const tamis_array *statuses,
                                                 const tamis_sample_options *options);

/* The workspace for either call with arrays of these shapes and types, whatever the settings. Their data may
 * be NULL. A smaller call may need more than a larger one. */
TAMIS_API tamis_status tamis_sample_workspace(tamis_context *context, const tamis_array *logits,
                                              const tamis_sample_options *options, size_t *bytes);

/* Every array is on the device, and may be NULL. */
typedef struct tamis_verify_options {
    uint32_t struct_size;
    uint32_t flags; /* 0 */
    /* (rows * n) x vocabulary, of the target's type: what each draft was drawn from. NULL if the drafts were
     * chosen without chance, as greedy or n-gram drafts are. */
    const tamis_array *draft_probabilities;
    /* Outputs, 1 x rows of I32 or U32. */
    const tamis_array *accepted; /* how many drafts were accepted, which is one less than the tokens */
    const tamis_array *statuses;
} tamis_verify_options;

#define TAMIS_VERIFY_OPTIONS                                                                                 \
    { sizeof(tamis_verify_options), 0, NULL, NULL, NULL }

/* Speculative sampling: accepts the first of each row's drafts, and draws one more token, so that the tokens
 * follow the target's distribution. It needs no workspace.
 *
 * drafts is rows x n ids, and one that is out of range, such as -1, ends its row. target_probabilities is
 * (rows * (n + 1)) x vocabulary of F32, F16 or BF16: for each row, the distribution in each draft's place and
 * in the place after the last. Each distribution sums to 1. tokens is rows x (n + 1) ids, and gets the
 * accepted drafts, the token that is drawn, and then -1.
 *
 * Of settings, only the seeds and steps are read. Place i uses step + i, with other random bits than
 * tamis_sample has there, so the drafts may have been drawn with the same seed and steps.
 *
 * A row that fails has only tokens of -1, and accepts 0. Its status is TAMIS_ROW_NAN if a probability that it
 * needs is not from 0 to 1, and TAMIS_ROW_NOTHING_ALLOWED if those that it draws from are all 0. */
TAMIS_API tamis_status tamis_verify_drafts(tamis_context *context, const tamis_exec *exec,
                                           const tamis_array *target_probabilities, const tamis_array *drafts,
                                           const tamis_sampling *settings, const tamis_array *tokens,
                                           const tamis_verify_options *options);

#ifdef __cplusplus
}
#endif

#endif
