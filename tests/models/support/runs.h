// Short ways to run a model in a test. Each fails the test on an error.
#pragma once

#include "models/support/model_files.h"
#include "support/harness.h"

// A model with one sequence on it.
struct run {
    tamis_context *context;
    tamis_model *model;
    tamis_sequence *sequence;
    tamis_model_info info;
};

// These run a token at a time, so the same tokens give the same bits however they are appended.
struct run run_open(tamis_context *context, const char *path, int64_t capacity);
struct run run_file(tamis_context *context, struct model_file file, int64_t capacity); // closes the file
void run_close(struct run *run);

// A run with a new sequence on the same model. The caller destroys just that sequence.
struct run run_beside(const struct run *run, tamis_context *context, int64_t capacity);

// The same in batches, on the same context. 0 asks for the default.
struct run run_in_batches(const struct run *run, int64_t capacity, int32_t batch);

// The same a token at a time, with that decoder.
struct run run_decoder(const struct run *run, tamis_context *context, int64_t capacity,
                       tamis_decoder decoder);

static inline void need_gpu(const tamis_context *context) {
    if (!context_on_gpu(context)) {
        print_message("skipped: this needs a GPU\n");
        skip();
    }
}

// By the card alone, so that a test fails, and does not skip, if a model is wrongly refused.
static inline bool has_persistent_decoder(const tamis_context *context) {
    return context_on_gpu(context) && context->gpu.architecture >= 80;
}

void run_append(const struct run *run, const int32_t *tokens, int64_t count);

// The caller frees the results of these four.
float *run_logits(const struct run *run);
float *run_each(const struct run *run, const int32_t *tokens, int64_t count); // [count][vocabulary size]
float *run_all(const struct run *run, const int32_t *tokens, int64_t count);  // the same, from one append
int32_t *random_tokens(const struct run *run, int64_t count, uint64_t seed);

// Fails unless the logits are finite and the same bit for bit.
void assert_same_logits(const struct run *first, const struct run *second);

// What tamis_sequence_generate gave its callback.
struct generated {
    int32_t *tokens; // the caller frees them
    int64_t count;
    int64_t stop_after; // the callback asks to stop at this count, unless it is 0
    tamis_status status;
};

// These leave a failure in the result.
struct generated run_generate(const struct run *run, int64_t max_tokens, int64_t stop_after);
struct generated run_sample(const struct run *run, int64_t max_tokens, int64_t stop_after,
                            const tamis_generate_options *options);

// Tokenizes with the file's own vocabulary. The caller frees the result.
int32_t *text_tokens(tamis_context *context, const char *path, const char *text, int64_t *count);

uint64_t memory_held(tamis_context *context);
