// What sampling costs a whole model: greedy, sampled on the device, and sampled on the host.
//
//     bench_generate [cpu|cuda] [SHAPE:MIX [TEMPERATURE]]
#include <stdio.h>
#include <stdlib.h>
#include <string.h>

#include "support/measure.h"

enum { WARM_UP_TOKENS = 32, TARGET_TOKENS = 500, MOST_TOKENS = 2000 };

// The way of a runner that cannot sample on its device.
struct host_sampler {
    tamis_context *context;
    tamis_array logits;
    tamis_exec exec;
};

struct bench {
    tamis_context *context;
    tamis_sequence *sequence;
    struct host_sampler host;
    float temperature;
};

struct text {
    int32_t tokens[MOST_TOKENS];
    int count;
};

static struct host_sampler host_sampler_make(int32_t vocabulary_size) {
    float *logits = host_memory_or_exit((size_t)vocabulary_size * sizeof *logits);
    struct host_sampler host = {NULL, TAMIS_ARRAY(logits, TAMIS_F32, 1, vocabulary_size),
                                TAMIS_EXEC(NULL, NULL, 0)};
    tamis_context_options options = TAMIS_CONTEXT_OPTIONS;
    options.backend = TAMIS_BACKEND_CPU;
    options.threads = 1;
    const tamis_status status = tamis_context_create(&options, &host.context);
    must(host.context, status);
    must(host.context, tamis_sample_workspace(host.context, &host.logits, NULL, &host.exec.workspace_bytes));
    must(host.context, tamis_allocate(host.context, host.exec.workspace_bytes, &host.exec.workspace));
    return host;
}

static void host_sampler_destroy(const struct host_sampler *host) {
    tamis_free(host->context, host->exec.workspace);
    tamis_context_destroy(host->context);
    free(host->logits.data);
}

static int keep_token(void *user, int32_t token) {
    struct text *text = user;
    text->tokens[text->count++] = token;
    return 0;
}

typedef void generator(const struct bench *bench, const tamis_sampling *sampling, int count,
                       struct text *text);

static void on_device(const struct bench *bench, const tamis_sampling *sampling, int count,
                      struct text *text) {
    tamis_generate_options options = TAMIS_GENERATE_OPTIONS;
    options.sampling = sampling;
    must(bench->context, tamis_sequence_generate(bench->sequence, count, keep_token, text, &options));
}

// The last token is not appended, so that this runs as many passes as the device does.
static void on_host(const struct bench *bench, const tamis_sampling *sampling, int count, struct text *text) {
    const struct host_sampler *host = &bench->host;
    tamis_sampling settings = *sampling;
    int32_t token = 0;
    const tamis_array tokens = TAMIS_ARRAY(&token, TAMIS_I32, 1, 1);
    for (int i = 0; i < count; i++) {
        if (i > 0)
            must(bench->context, tamis_sequence_append(bench->sequence, &token, 1, NULL));
        must(bench->context, tamis_sequence_logits(bench->sequence, host->logits.data, host->logits.columns));
        settings.step = (uint64_t)tamis_sequence_length(bench->sequence);
        must(host->context,
             tamis_sample(host->context, &host->exec, &host->logits, &settings, &tokens, NULL, NULL));
        keep_token(text, token);
    }
}

static double tokens_per_second(const struct bench *bench, generator *generate,
                                const tamis_sampling *sampling, int count, struct text *text) {
    // The kept token is run again, so each generated token costs a whole pass.
    must(bench->context, tamis_sequence_truncate(bench->sequence, 1));
    text->count = 0;
    const double start = seconds_now();
    generate(bench, sampling, count, text);
    return count / (seconds_now() - start);
}

// Returns whether the device and the host drew the same tokens.
static bool compare(const struct bench *bench, int count) {
    tamis_sampling sampling = TAMIS_SAMPLING;
    sampling.temperature = bench->temperature;
    sampling.top_p = 0.8F;
    struct text device_text, host_text;
    const double greedy = tokens_per_second(bench, on_device, NULL, count, &device_text);
    const double device = tokens_per_second(bench, on_device, &sampling, count, &device_text);
    const double host = tokens_per_second(bench, on_host, &sampling, count, &host_text);
    const bool same = device_text.count == count &&
                      memcmp(device_text.tokens, host_text.tokens, (size_t)count * sizeof(int32_t)) == 0;
    if (count != WARM_UP_TOKENS)
        printf("%6d %9.1f %9.1f %9.1f %11.2f%% %9.2f%%   %s%s\n", count, greedy, device, host,
               100 * (1 - device / greedy), 100 * (1 - host / greedy), same ? "same" : "DIFFERENT",
               count == TARGET_TOKENS ? "     target: the device loses at most 2%" : "");
    return same;
}

int main(int argc, char **argv) {
    struct bench bench = {.context = bench_context(&argc, &argv)};
    const char *name = argc > 1                        ? argv[1]
                       : context_on_gpu(bench.context) ? "llama-8b:q4_k_m"
                                                       : "llama-1b:q4_k_m";
    bench.temperature = argc > 2 ? strtof(argv[2], NULL) : 0.7F;
    tamis_model *model;
    must(bench.context, tamis_model_synthesize(bench.context, name, NULL, &model));
    tamis_model_info info = TAMIS_MODEL_INFO;
    must(bench.context, tamis_model_describe(bench.context, model, &info));
    tamis_sequence_options options = TAMIS_SEQUENCE_OPTIONS;
    options.capacity = MOST_TOKENS + 1;
    must(bench.context, tamis_sequence_create(bench.context, model, &options, &bench.sequence));
    must(bench.context, tamis_sequence_append(bench.sequence, (const int32_t[]){1, 1}, 2, NULL));
    bench.host = host_sampler_make(info.vocabulary_size);

    printf("%s, tokens/s; sampled at temperature %g and top-p 0.8, with no top-k\n"
           "tokens    greedy    device      host  device loss  host loss   text\n",
           name, (double)bench.temperature);
    const int counts[] = {WARM_UP_TOKENS, 100, TARGET_TOKENS, MOST_TOKENS};
    bool same = true;
    for (size_t i = 0; i < COUNT_OF(counts); i++)
        same = compare(&bench, counts[i]) && same;

    host_sampler_destroy(&bench.host);
    tamis_sequence_destroy(bench.sequence);
    tamis_model_destroy(model);
    tamis_context_destroy(bench.context);
    return same ? EXIT_SUCCESS : EXIT_FAILURE;
}
