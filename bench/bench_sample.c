// tamis_sample: one row on one CPU thread, or batches on a GPU.
//
//     bench_sample [cpu|cuda] [LOGITS...] [FILTER...] [vocabulary=50257,128256] [batch=1,32,256] [bf16]
//
// Every kind of logits and every filter is timed, unless some are named. With bf16 the logits are stored so.
#include <math.h>
#include <stdio.h>
#include <stdlib.h>
#include <string.h>

#include "format/floats.h"
#include "support/arguments.h"
#include "support/measure.h"

enum {
    DISTINCT_ROWS = 17,    // calls take turns over the rows, too many for branches to be learnt
    GPU_BYTES = 250 << 20, // that the rows are repeated to, so that none is in a cache
    MAX_ROWS = 1 << 16,
    HISTORY = 64, // tokens that a filter with a penalty has for each row
    MIN_CALLS = 16,
    MAX_CALLS = 256,
    CPU_TARGET = 500, // microseconds
};

static const char usage[] =
    "bench_sample [cpu|cuda] [peaked|flat|model|rounded|constant|few-valued|sorted...]\n"
    "    [greedy|temperature|min-p|top-p|top-k|large-k|large-k-p|penalised...]\n"
    "    [vocabulary=N,...] [batch=N,...] [bf16]";

static const struct filter {
    const char *name;
    float temperature;
    int32_t top_k;
    float top_p, min_p, repetition_penalty;
} filters[] = {
    {"greedy", 0, 0, 1, 0, 1},
    {"temperature", 0.8F, 0, 1, 0, 1},
    {"min-p", 0.8F, 0, 1, 0.05F, 1},
    {"top-p", 0.7F, 0, 0.8F, 0, 1},
    {"top-k", 0.8F, 40, 0.95F, 0, 1},
    {"large-k", 0.8F, 50000, 1, 0, 1},
    {"large-k-p", 0.8F, 50000, 0.95F, 0, 1},
    {"penalised", 0.8F, 40, 0.95F, 0, 1.1F},
};

// Microseconds on an H100.
static const struct target {
    const char *filter;
    int64_t vocabulary, batch;
    int time;
} targets[] = {
    {"temperature", 128256, 1, 10}, {"temperature", 128256, 32, 20}, {"temperature", 128256, 256, 70},
    {"min-p", 128256, 1, 10},       {"min-p", 128256, 32, 20},       {"min-p", 128256, 256, 70},
    {"top-p", 128256, 1, 11},       {"top-p", 128256, 32, 35},       {"top-p", 128256, 256, 90},
    {"top-k", 128256, 1, 14},       {"top-k", 128256, 32, 25},       {"top-k", 128256, 256, 75},
    {"top-p", 262144, 1, 16},       {"top-p", 262144, 256, 190},
};

static void fill_sorted(float *row, int64_t tokens) {
    for (int64_t token = 0; token < tokens; token++)
        row[token] = -1.5F * logf((float)token + 1);
}

static void fill_peaked(float *row, int64_t tokens) {
    fill_sorted(row, tokens);
    for (int64_t token = tokens - 1; token > 0; token--) {
        const long other = lrand48() % (token + 1);
        const float logit = row[token];
        row[token] = row[other];
        row[other] = logit;
    }
}

// Standard normal, by the Box-Muller transform.
static void fill_flat(float *row, int64_t tokens) {
    for (int64_t token = 0; token < tokens; token++)
        row[token] = sqrtf(-2 * logf((float)(1 - drand48()))) * cosf((float)(2 * M_PI * drand48()));
}

// Shaped like a model's: a normal bulk that falls with the id, since ids go roughly by frequency, and some
// likely tokens far above it, mostly early ones. Rows range from sure to unsure.
static void fill_model(float *row, int64_t tokens) {
    fill_flat(row, tokens);
    for (int64_t token = 0; token < tokens; token++)
        row[token] = 2 * row[token] - logf((float)(token + 100) / (float)tokens);
    const float best = (float)(14 + 12 * drand48()), fall = (best - 10) / 6;
    for (int rank = 1; rank <= 400; rank++)
        row[(int64_t)(pow(drand48(), 4) * (double)tokens)] = best - fall * logf((float)rank);
}

static bf16_element bf16_near(float value) {
    return (bf16_element)((float_to_bits(value) + 0x8000) >> 16);
}

// Near 12, bf16 has 16 values to a logit, so thousands of tokens share each.
static void fill_rounded(float *row, int64_t tokens) {
    fill_flat(row, tokens);
    for (int64_t token = 0; token < tokens; token++)
        row[token] = bf16_to_float(bf16_near(row[token] + 12));
}

static void fill_constant(float *row, int64_t tokens) {
    memset(row, 0, (size_t)tokens * sizeof *row);
}

static void fill_few_valued(float *row, int64_t tokens) {
    for (int64_t token = 0; token < tokens; token++)
        row[token] = (float)(lrand48() % 4) / 4;
}

static const struct kind {
    const char *name;
    void (*fill)(float *row, int64_t tokens);
} kinds[] = {{"peaked", fill_peaked},   {"flat", fill_flat},         {"model", fill_model},
             {"rounded", fill_rounded}, {"constant", fill_constant}, {"few-valued", fill_few_valued},
             {"sorted", fill_sorted}};

struct choices {
    bool kinds[COUNT_OF(kinds)], filters[COUNT_OF(filters)];
    struct numbers vocabularies, batches;
    tamis_type type;
};

// The distinct rows, repeated on one device, and how a call takes a batch of them.
struct sampler {
    tamis_context *context;
    tamis_type type;
    int64_t vocabulary, rows, batch;
    uint8_t *logits;
    tamis_sampling *settings;
    int32_t *tokens, *statuses;
    int32_t *history; // NULL with no penalty
    void *workspace;
    size_t workspace_bytes;
};

static size_t row_bytes_of(const struct sampler *sampler) {
    return (size_t)sampler->vocabulary * (sampler->type == TAMIS_F32 ? 4 : 2);
}

static void *repeated(const struct sampler *sampler, const void *distinct, size_t row_bytes) {
    return device_repeating(sampler->context, distinct, DISTINCT_ROWS * row_bytes,
                            (size_t)sampler->rows * row_bytes);
}

static void sample(void *user, int index, void *stream) {
    const struct sampler *sampler = user;
    const int64_t first = index % (sampler->rows / sampler->batch) * sampler->batch;
    const tamis_array logits = TAMIS_ARRAY(sampler->logits + (size_t)first * row_bytes_of(sampler),
                                           sampler->type, sampler->batch, sampler->vocabulary);
    const tamis_array tokens = TAMIS_ARRAY(sampler->tokens + first, TAMIS_I32, 1, sampler->batch);
    const tamis_array statuses = TAMIS_ARRAY(sampler->statuses + first, TAMIS_I32, 1, sampler->batch);
    const tamis_array history = TAMIS_ARRAY(sampler->history, TAMIS_I32, sampler->batch, HISTORY);
    tamis_sample_options options = TAMIS_SAMPLE_OPTIONS;
    options.history = sampler->history ? &history : NULL;
    const tamis_exec exec = TAMIS_EXEC(stream, sampler->workspace, sampler->workspace_bytes);
    must(sampler->context, tamis_sample(sampler->context, &exec, &logits, sampler->settings + first, &tokens,
                                        &statuses, &options));
}

// Sets every row to the filter, with results that are spoilt.
static void prepare(struct sampler *sampler, const struct filter *filter, int64_t batch) {
    tamis_sampling settings[DISTINCT_ROWS];
    int32_t unwritten[DISTINCT_ROWS];
    for (int row = 0; row < DISTINCT_ROWS; row++) {
        settings[row] = (tamis_sampling)TAMIS_SAMPLING;
        settings[row].temperature = filter->temperature;
        settings[row].top_k = filter->top_k;
        settings[row].top_p = filter->top_p;
        settings[row].min_p = filter->min_p;
        settings[row].repetition_penalty = filter->repetition_penalty;
        settings[row].seed = (uint64_t)row;
        unwritten[row] = -1;
    }
    int32_t history[HISTORY];
    for (int i = 0; i < HISTORY; i++) // mostly early ids
        history[i] = (int32_t)(sampler->vocabulary * i * i * i / HISTORY / HISTORY / HISTORY);
    sampler->history =
        filter->repetition_penalty == 1
            ? NULL
            : device_repeating(sampler->context, history, sizeof history, (size_t)batch * sizeof history);
    sampler->settings = repeated(sampler, settings, sizeof *settings);
    sampler->tokens = repeated(sampler, unwritten, sizeof *unwritten);
    sampler->statuses = repeated(sampler, unwritten, sizeof *unwritten);
    sampler->batch = batch;
    const tamis_array logits = TAMIS_ARRAY(NULL, sampler->type, batch, sampler->vocabulary);
    must(sampler->context,
         tamis_sample_workspace(sampler->context, &logits, NULL, &sampler->workspace_bytes));
    must(sampler->context, tamis_allocate(sampler->context, sampler->workspace_bytes, &sampler->workspace));
}

static void release_prepared(const struct sampler *sampler) {
    void *const buffers[] = {sampler->settings, sampler->history, sampler->tokens, sampler->statuses,
                             sampler->workspace};
    for (size_t i = 0; i < COUNT_OF(buffers); i++)
        tamis_free(sampler->context, buffers[i]);
}

static int count_wrong_rows(const struct sampler *timed, int64_t rows, const int32_t *expected) {
    static int32_t tokens[MAX_ROWS], statuses[MAX_ROWS];
    must(timed->context, tamis_copy(timed->context, tokens, timed->tokens, (size_t)rows * sizeof *tokens));
    must(timed->context,
         tamis_copy(timed->context, statuses, timed->statuses, (size_t)rows * sizeof *tokens));
    int wrong = 0;
    for (int64_t row = 0; row < rows; row++)
        wrong += statuses[row] != TAMIS_ROW_OK || tokens[row] != expected[row % DISTINCT_ROWS];
    return wrong;
}

static int target_of(const struct sampler *timed, const struct filter *filter) {
    if (!context_on_gpu(timed->context))
        return timed->batch == 1 && timed->vocabulary == targets[0].vocabulary ? CPU_TARGET : 0;
    for (size_t i = 0; i < COUNT_OF(targets); i++)
        if (strcmp(targets[i].filter, filter->name) == 0 && targets[i].vocabulary == timed->vocabulary &&
            targets[i].batch == timed->batch)
            return targets[i].time;
    return 0;
}

static bool run_filter(struct sampler *timed, struct sampler *checker, const struct filter *filter,
                       const struct numbers *batches) {
    prepare(checker, filter, checker->rows);
    sample(checker, 0, NULL);
    int wrong = 0;
    for (int i = 0; i < batches->count; i++) {
        prepare(timed, filter, batches->values[i]);
        const int64_t calls = smaller(timed->rows / timed->batch, MAX_CALLS);
        const double seconds = time_calls(timed->context, sample, timed, (int)larger(calls, MIN_CALLS));
        const int target = target_of(timed, filter);
        printf(target ? " %9.1f (%3d)" : " %9.1f      ", seconds * 1e6, target);
        wrong += count_wrong_rows(timed, calls * timed->batch, checker->tokens);
        release_prepared(timed);
    }
    release_prepared(checker);
    printf(wrong ? " %d ROWS WRONG\n" : "\n", wrong);
    (void)fflush(stdout);
    return !wrong;
}

// The caller frees them.
static void *distinct_rows(const struct kind *kind, const struct sampler *sampler) {
    const size_t count = DISTINCT_ROWS * (size_t)sampler->vocabulary;
    float *floats = host_memory_or_exit(count * sizeof *floats);
    for (int64_t row = 0; row < DISTINCT_ROWS; row++)
        kind->fill(floats + row * sampler->vocabulary, sampler->vocabulary);
    if (sampler->type == TAMIS_F32)
        return floats;
    bf16_element *halves = host_memory_or_exit(count * sizeof *halves);
    for (size_t i = 0; i < count; i++)
        halves[i] = bf16_near(floats[i]);
    free(floats);
    return halves;
}

static bool run_kind(tamis_context *context, tamis_context *checking, const struct choices *chosen,
                     const struct kind *kind, int64_t vocabulary) {
    struct sampler timed = {context, chosen->type, vocabulary, .rows = DISTINCT_ROWS}, checker = timed;
    checker.context = checking;
    if (context_on_gpu(context))
        timed.rows = larger(timed.rows, GPU_BYTES / (int64_t)row_bytes_of(&timed));
    for (int i = 0; i < chosen->batches.count; i++)
        timed.rows = larger(timed.rows, 2 * chosen->batches.values[i]);
    timed.rows = smaller(timed.rows, MAX_ROWS);
    checker.logits = distinct_rows(kind, &checker);
    timed.logits = repeated(&timed, checker.logits, row_bytes_of(&timed));
    bool right = true;
    for (size_t i = 0; i < COUNT_OF(filters); i++) {
        if (!chosen->filters[i])
            continue;
        printf("%7lld %-11s %-12s", (long long)vocabulary, kind->name, filters[i].name);
        right &= run_filter(&timed, &checker, &filters[i], &chosen->batches);
    }
    tamis_free(context, timed.logits);
    free(checker.logits);
    return right;
}

// A GPU is held against the CPU, and the CPU against its portable code.
static tamis_context *checking_context(bool portable) {
    tamis_context_options options = TAMIS_CONTEXT_OPTIONS;
    options.backend = TAMIS_BACKEND_CPU;
    tamis_context *context;
    const tamis_status status = tamis_context_create(&options, &context);
    must(context, status);
    if (portable)
        context->cpu.instructions = INSTRUCTIONS_PORTABLE;
    return context;
}

static struct choices choices_from(struct arguments arguments, bool on_gpu) {
    struct choices chosen = {.vocabularies = {{50257, 128256, 262144}, 3},
                             .batches = {{1, 32, 256}, on_gpu ? 3 : 1}};
    chosen.type = take_word(&arguments, "bf16") ? TAMIS_BF16 : TAMIS_F32;
    take_numbers(&arguments, "vocabulary", 1, 1, &chosen.vocabularies);
    take_numbers(&arguments, "batch", 1, 1, &chosen.batches);
    for (int i = 0; i < chosen.batches.count; i++)
        chosen.batches.values[i] = smaller(chosen.batches.values[i], MAX_ROWS);
    bool any_kind = false, any_filter = false;
    for (size_t i = 0; i < COUNT_OF(kinds); i++)
        any_kind |= chosen.kinds[i] = take_word(&arguments, kinds[i].name);
    for (size_t i = 0; i < COUNT_OF(filters); i++)
        any_filter |= chosen.filters[i] = take_word(&arguments, filters[i].name);
    for (size_t i = 0; !any_kind && i < COUNT_OF(kinds); i++)
        chosen.kinds[i] = true;
    for (size_t i = 0; !any_filter && i < COUNT_OF(filters); i++)
        chosen.filters[i] = true;
    refuse_the_rest(&arguments, usage);
    return chosen;
}

int main(int argc, char **argv) {
    tamis_context *context = bench_context(&argc, &argv);
    const bool on_gpu = context_on_gpu(context);
    const struct choices chosen = choices_from((struct arguments){argv + 1, argc - 1}, on_gpu);
    tamis_context *checking = checking_context(!on_gpu);
    bool right = true;
    printf("%-32s", on_gpu ? "us (H100 target) at batch" : "us (target) at batch");
    for (int i = 0; i < chosen.batches.count; i++)
        printf(" %9lld      ", (long long)chosen.batches.values[i]);
    printf("\n");
    for (int v = 0; v < chosen.vocabularies.count; v++)
        for (size_t i = 0; i < COUNT_OF(kinds); i++)
            if (chosen.kinds[i])
                right &= run_kind(context, checking, &chosen, &kinds[i], chosen.vocabularies.values[v]);
    tamis_context_destroy(checking);
    tamis_context_destroy(context);
    return right ? EXIT_SUCCESS : EXIT_FAILURE;
}
