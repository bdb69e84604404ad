// tamis_sample on F32 logits of Llama 3's vocabulary: one row on one CPU thread, or batches on a GPU.
//
//     bench_sample [cpu|cuda] [LOGITS...]
//
// LOGITS are peaked and flat, unless some of those, constant, few-valued and sorted are named.
#include <math.h>
#include <stdio.h>
#include <stdlib.h>
#include <string.h>

#include "support/measure.h"

enum {
    VOCABULARY = 128256,
    CPU_ROWS = 16,  // calls take turns over the rows, too many for branches to be learnt
    GPU_ROWS = 512, // 263 MB, so that none is in a cache
    MIN_CALLS = 16,
    DEFAULT_KINDS = 2,
    CPU_TARGET = 500, // microseconds
};

static const int batches[] = {1, 32, 256};

static const struct filter {
    const char *name;
    float temperature;
    int32_t top_k;
    float top_p, min_p;
    int targets[COUNT_OF(batches)]; // microseconds on an H100; 0 for none
} filters[] = {
    {"greedy", 0, 0, 1, 0, {0}},
    {"temperature 0.8", 0.8F, 0, 1, 0, {10, 20, 70}},
    {"temperature 0.8, min-p 0.05", 0.8F, 0, 1, 0.05F, {10, 20, 70}},
    {"temperature 0.7, top-p 0.8", 0.7F, 0, 0.8F, 0, {15, 35, 130}},
    {"temperature 0.8, top-k 40, top-p 0.95", 0.8F, 40, 0.95F, 0, {14, 25, 75}},
    {"temperature 0.8, top-k 50000", 0.8F, 50000, 1, 0, {0}},
    {"temperature 0.8, top-k 50000, top-p 0.95", 0.8F, 50000, 0.95F, 0, {0}},
};

static void fill_sorted(float *row) {
    for (int token = 0; token < VOCABULARY; token++)
        row[token] = -1.5F * logf((float)token + 1);
}

static void fill_peaked(float *row) {
    fill_sorted(row);
    for (int token = VOCABULARY - 1; token > 0; token--) {
        const long other = lrand48() % (token + 1);
        const float logit = row[token];
        row[token] = row[other];
        row[other] = logit;
    }
}

// Standard normal, by the Box-Muller transform.
static void fill_flat(float *row) {
    for (int token = 0; token < VOCABULARY; token++)
        row[token] = sqrtf(-2 * logf((float)(1 - drand48()))) * cosf((float)(2 * M_PI * drand48()));
}

static void fill_constant(float *row) {
    memset(row, 0, VOCABULARY * sizeof *row);
}

static void fill_few_valued(float *row) {
    for (int token = 0; token < VOCABULARY; token++)
        row[token] = (float)(lrand48() % 4) / 4;
}

static const struct kind {
    const char *name;
    void (*fill)(float *row);
} kinds[] = {{"peaked", fill_peaked},
             {"flat", fill_flat},
             {"constant", fill_constant},
             {"few-valued", fill_few_valued},
             {"sorted", fill_sorted}};

// All of the rows on one device, and how a call takes a batch of them.
struct sampler {
    tamis_context *context;
    int rows, batch;
    float *logits;
    tamis_sampling *settings;
    int32_t *tokens, *statuses;
    void *workspace;
    size_t workspace_bytes;
};

static void *device_memory(tamis_context *context, int count, size_t element_bytes) {
    void *memory;
    must(context, tamis_allocate(context, (size_t)count * element_bytes, &memory));
    return memory;
}

static struct sampler sampler_on(tamis_context *context, int rows) {
    return (struct sampler){context,
                            rows,
                            .logits = device_memory(context, rows, VOCABULARY * sizeof(float)),
                            .settings = device_memory(context, rows, sizeof(tamis_sampling)),
                            .tokens = device_memory(context, rows, sizeof(int32_t)),
                            .statuses = device_memory(context, rows, sizeof(int32_t))};
}

static void release(const struct sampler *sampler) {
    void *const buffers[] = {sampler->logits, sampler->settings, sampler->tokens, sampler->statuses};
    for (size_t i = 0; i < COUNT_OF(buffers); i++)
        tamis_free(sampler->context, buffers[i]);
    tamis_context_destroy(sampler->context);
}

static void sample(void *user, int index, void *stream) {
    const struct sampler *sampler = user;
    const int64_t first = index * sampler->batch % sampler->rows;
    const tamis_array logits =
        TAMIS_ARRAY(sampler->logits + first * VOCABULARY, TAMIS_F32, sampler->batch, VOCABULARY);
    const tamis_array tokens = TAMIS_ARRAY(sampler->tokens + first, TAMIS_I32, 1, sampler->batch);
    const tamis_array statuses = TAMIS_ARRAY(sampler->statuses + first, TAMIS_I32, 1, sampler->batch);
    const tamis_exec exec = TAMIS_EXEC(stream, sampler->workspace, sampler->workspace_bytes);
    must(sampler->context,
         tamis_sample(sampler->context, &exec, &logits, sampler->settings + first, &tokens, &statuses, NULL));
}

// Sets every row to the filter and spoils its results. The caller frees the workspace.
static void prepare(struct sampler *sampler, const struct filter *filter, int batch) {
    tamis_context *context = sampler->context;
    tamis_sampling settings[GPU_ROWS];
    int32_t unwritten[GPU_ROWS];
    for (int row = 0; row < sampler->rows; row++) {
        settings[row] = (tamis_sampling)TAMIS_SAMPLING;
        settings[row].temperature = filter->temperature;
        settings[row].top_k = filter->top_k;
        settings[row].top_p = filter->top_p;
        settings[row].min_p = filter->min_p;
        settings[row].seed = (uint64_t)row;
        unwritten[row] = -1;
    }
    const size_t rows = (size_t)sampler->rows;
    must(context, tamis_copy(context, sampler->settings, settings, rows * sizeof *settings));
    must(context, tamis_copy(context, sampler->tokens, unwritten, rows * sizeof *unwritten));
    must(context, tamis_copy(context, sampler->statuses, unwritten, rows * sizeof *unwritten));
    sampler->batch = batch;
    const tamis_array logits = TAMIS_ARRAY(NULL, TAMIS_F32, batch, VOCABULARY);
    must(context, tamis_sample_workspace(context, &logits, NULL, &sampler->workspace_bytes));
    must(context, tamis_allocate(context, sampler->workspace_bytes, &sampler->workspace));
}

static int count_wrong_rows(const struct sampler *timed, const int32_t *expected) {
    int32_t tokens[GPU_ROWS], statuses[GPU_ROWS];
    const size_t bytes = (size_t)timed->rows * sizeof(int32_t);
    must(timed->context, tamis_copy(timed->context, tokens, timed->tokens, bytes));
    must(timed->context, tamis_copy(timed->context, statuses, timed->statuses, bytes));
    int wrong = 0;
    for (int row = 0; row < timed->rows; row++)
        wrong += statuses[row] != TAMIS_ROW_OK || tokens[row] != expected[row];
    return wrong;
}

static bool run_filter(struct sampler *timed, struct sampler *checker, const struct filter *filter) {
    prepare(checker, filter, checker->rows);
    sample(checker, 0, NULL);
    tamis_free(checker->context, checker->workspace);
    const bool on_gpu = context_on_gpu(timed->context);
    int wrong = 0;
    for (size_t i = 0; i < (on_gpu ? COUNT_OF(batches) : 1); i++) {
        prepare(timed, filter, batches[i]);
        const double seconds =
            time_calls(timed->context, sample, timed, (int)larger(timed->rows / batches[i], MIN_CALLS));
        const int target = on_gpu ? filter->targets[i] : CPU_TARGET;
        printf(target ? " %9.1f (%3d)" : " %9.1f      ", seconds * 1e6, target);
        wrong += count_wrong_rows(timed, checker->tokens);
        tamis_free(timed->context, timed->workspace);
    }
    printf(wrong ? " %d ROWS WRONG\n" : "\n", wrong);
    return !wrong;
}

static bool run_kind(struct sampler *timed, struct sampler *checker, const struct kind *kind) {
    for (int64_t row = 0; row < checker->rows; row++)
        kind->fill(checker->logits + row * VOCABULARY);
    must(timed->context, tamis_copy(timed->context, timed->logits, checker->logits,
                                    (size_t)timed->rows * VOCABULARY * sizeof(float)));
    bool right = true;
    for (size_t i = 0; i < COUNT_OF(filters); i++) {
        printf("%-10s %-40s", kind->name, filters[i].name);
        right &= run_filter(timed, checker, &filters[i]);
    }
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

static const struct kind *kind_named(const char *name) {
    for (size_t i = 0; i < COUNT_OF(kinds); i++)
        if (strcmp(name, kinds[i].name) == 0)
            return &kinds[i];
    (void)fprintf(stderr, "'%s' is not peaked, flat, constant, few-valued or sorted\n", name);
    exit(EXIT_FAILURE);
}

int main(int argc, char **argv) {
    tamis_context *context = bench_context(&argc, &argv);
    const bool on_gpu = context_on_gpu(context);
    struct sampler timed = sampler_on(context, on_gpu ? GPU_ROWS : CPU_ROWS);
    struct sampler checker = sampler_on(checking_context(!on_gpu), timed.rows);
    printf("%-51s", on_gpu ? "us (H100 target) at batch" : "us (target) on one thread at batch");
    for (size_t i = 0; i < (on_gpu ? COUNT_OF(batches) : 1); i++)
        printf(" %9d      ", batches[i]);
    printf("\n");
    bool right = true;
    for (int i = 1; i < argc; i++)
        right &= run_kind(&timed, &checker, kind_named(argv[i]));
    for (size_t i = 0; argc == 1 && i < DEFAULT_KINDS; i++)
        right &= run_kind(&timed, &checker, &kinds[i]);
    release(&timed);
    release(&checker);
    return right ? EXIT_SUCCESS : EXIT_FAILURE;
}
