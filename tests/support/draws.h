// Sampling calls on a batch, amid guard bytes and with a hostile workspace, and the cases that make them.
#pragma once

#include "support/batches.h"
#include "support/forced.h"
#include "support/mirror.h"

// The batch gives the rest. Zeros ask for I32 tokens and statuses.
struct draw_request {
    bool distribution; // in place of tokens
    bool logprobs;     // of the drawn tokens, if there are any
    bool filtered;
    bool wide_ids; // of 64 bits, and a mask of U32
    bool unsigned_ids;
    enum layout layout;
    int32_t top_count;
};

// With log-probabilities. Six numbers in a row have both layouts, widths and kinds of log-probability.
struct draw_request varied_request(int number);

enum draw_array {
    DRAW_LOGITS,
    DRAW_SETTINGS,
    DRAW_MASK,
    DRAW_BIAS_TOKENS,
    DRAW_BIAS_VALUES,
    DRAW_HISTORY,
    DRAW_PROMPT_LENGTHS,
    DRAW_SCORED_TOKENS,
    DRAW_RESULT, // tokens or probabilities, and the first of the outputs
    DRAW_STATUSES,
    DRAW_LOGPROBS,
    DRAW_TOP_TOKENS,
    DRAW_TOP_LOGPROBS,
    DRAW_SCORED_LOGPROBS,
    DRAW_ARRAYS
};

// What the library is given. An array with a struct_size of 0 is passed as NULL.
struct draw_arguments {
    tamis_context *context;
    bool distribution;
    uint32_t flags;
    tamis_exec exec;
    tamis_array arrays[DRAW_ARRAYS];
};

tamis_status draw_query(const struct draw_arguments *arguments, size_t *bytes);
tamis_status draw_run(const struct draw_arguments *arguments);

struct draw_call {
    struct draw_request request;
    struct draw_arguments arguments;
    struct mirror mirrors[DRAW_ARRAYS], workspace;
};

// The workspace is garbage, and of exactly the size that the query gives.
struct draw_call draw_call_create(tamis_context *context, const struct batch *batch,
                                  struct draw_request request);

// Replaces the inputs with those of a batch of the same shape.
void draw_call_load(const struct draw_call *call, const struct batch *batch);

// Fails if an input, or a byte around the workspace, was written.
void draw_call_destroy(struct draw_call *call);

// A call's outputs, packed. Those that were not asked for are NULL.
struct outcome {
    struct draw_request request;
    int64_t *tokens, *statuses, *top_tokens;
    float *probabilities, *logprobs, *top_logprobs, *scored_logprobs;
};

struct outcome outcome_download(const struct draw_call *call);
struct outcome outcome_of(tamis_context *context, const struct batch *batch, struct draw_request request);
void outcome_destroy(struct outcome *outcome);

// Prints the row, its call and what is wrong, counts a wrong answer, and returns false.
__attribute__((format(printf, 5, 6))) bool wrong_row(const tamis_context *context, const struct batch *batch,
                                                     const struct outcome *outcome, int64_t row,
                                                     const char *format, ...);

// Compares bits. The rows of `got` are those of `wanted` from `first` on.
void check_same_outcome(const tamis_context *context, const struct batch *batch, const struct outcome *got,
                        const struct outcome *wanted, int64_t first);

bool variant_is_forced(const tamis_context *context);

// A body is a function of a context. These make a case of it for each variant, such as `body_cluster`.
#define SAMPLE_VARIANTS(X, body)                                                                             \
    PLANNED_SAMPLE(X, body)                                                                                  \
    X(body, cluster, SAMPLE_CLUSTER, false)                                                                  \
    X(body, cluster_split, SAMPLE_CLUSTER, true)                                                             \
    X(body, cooperative, SAMPLE_COOPERATIVE, false)                                                          \
    X(body, cooperative_split, SAMPLE_COOPERATIVE, true)                                                     \
    X(body, spilled, SAMPLE_SPILLED, false)                                                                  \
    X(body, spilled_split, SAMPLE_SPILLED, true)
#define PLANNED_SAMPLE(X, body) X(body, planned, SAMPLE_ANY, false)

#define DEFINE_SAMPLE_CASE(body, name, variant, split)                                                       \
    static void body##_##name(void **state) {                                                                \
        run_forced(*state, (struct forced_variants){.sample = (variant), .small_launches = (split)}, body);  \
    }
#define LIST_SAMPLE_CASE(body, name, variant, split) cmocka_unit_test_teardown(body##_##name, end_forced),
