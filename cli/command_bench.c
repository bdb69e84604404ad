#include <inttypes.h>
#include <math.h>
#include <stdio.h>
#include <stdlib.h>

#include <cJSON.h>

#include "commands.h"
#include "device.h"
#include "model.h"

struct settings {
    struct model_choice model;
    const char *synthetic;
    const char *name; // of the model, as the user gave it
    tamis_context_options device;
    struct list prompts;
    struct list generations;
    struct list depths;
    int64_t repetitions;
    bool json;
};

struct bench {
    const struct settings *settings;
    tamis_context *context;
    tamis_model *model;
    tamis_model_info info;
    cJSON *results; // NULL for a table
    int finished;   // tests
};

// A test times one pass of the model at each position from depth up to depth + tokens.
struct test {
    bool generates;
    int64_t tokens;
    int64_t depth;
    tamis_sequence *sequence;
    int32_t *ids; // random, one for each place in the sequence
};

struct result {
    char test[32];
    double mean; // tokens a second
    double deviation;
    double gigabytes_per_second; // NaN for a prompt, which need not read the weights once a token
    tamis_device_info device;    // while the sequence exists
};

static bool has_work(const struct list *list) {
    for (int i = 0; i < list->count; i++)
        if (list->values[i] > 0)
            return true;
    return false;
}

static struct settings read_settings(char **arguments) {
    struct settings settings = {
        .prompts = {1, {512}}, .generations = {1, {128}}, .depths = {1, {0}}, .repetitions = 5};
    struct device_choice device = {0};
    const struct option options[] = {
        MODEL_OPTIONS(&settings.model),
        {"--synthetic", "SHAPE:MIX", "random weights in place of a model, such as llama-8b:q4_k_m",
         .text = &settings.synthetic},
        {"-p, --n-prompt", "N[,N...]", "tokens of prompt to time, 0 for none (default: 512)",
         .list = &settings.prompts, .maximum = MAX_TOKENS},
        {"-n, --n-gen", "N[,N...]", "tokens of generation to time, 0 for none (default: 128)",
         .list = &settings.generations, .maximum = MAX_TOKENS},
        {"-d, --n-depth", "N[,N...]", "tokens in the context before each test (default: 0)",
         .list = &settings.depths, .maximum = MAX_TOKENS},
        {"-r, --repetitions", "N", "timed runs of each test, after one to warm up (default: 5)",
         .integer = &settings.repetitions, .minimum = 1, .maximum = 1000000},
        {"--json", NULL, "print a JSON list in place of a table", .flag = &settings.json},
        DEVICE_OPTIONS(&device),
    };
    const struct syntax syntax = {"bench", "MODEL | --synthetic SHAPE:MIX [OPTIONS]",
                                  "Times prompts (pp) and generation (tg), in tokens a second.", options,
                                  COUNT_OF(options)};
    parse_options(&syntax, arguments);
    settings.name = model_check(syntax.command, &settings.model, false);
    if (!settings.name == !settings.synthetic)
        usage_error(syntax.command, "give either a model, with -m or -hf, or --synthetic llama-1b:q4_k_m");
    if (settings.synthetic)
        settings.name = settings.synthetic;
    if (!has_work(&settings.prompts) && !has_work(&settings.generations))
        usage_error(syntax.command, "-p and -n are both 0, so there is nothing to time");
    settings.device = device_options(syntax.command, &device);
    return settings;
}

// The length from which each run starts. Generation needs one token more, whose pass is the first timed:
// after a truncation the logits are stale, so generating n tokens takes exactly n passes.
static int64_t start_length(const struct test *test) {
    return test->depth + test->generates;
}

static bool set_up(const struct bench *bench, struct test *test) {
    tamis_sequence_options options = TAMIS_SEQUENCE_OPTIONS;
    options.capacity = start_length(test) + test->tokens;
    if (!succeeded(bench->context,
                   tamis_sequence_create(bench->context, bench->model, &options, &test->sequence)))
        return false;
    test->ids = malloc(options.capacity * sizeof *test->ids);
    if (!test->ids)
        return FAIL("there is too little memory for the test's tokens");
    unsigned short seed[3] = {1, 2, 3};
    for (int64_t i = 0; i < options.capacity; i++)
        test->ids[i] = (int32_t)(nrand48(seed) % bench->info.vocabulary_size);
    return succeeded(bench->context,
                     tamis_sequence_append(test->sequence, test->ids, start_length(test), NULL));
}

static bool run_once(const struct bench *bench, const struct test *test, double *rate) {
    const double start = now();
    const tamis_status status =
        test->generates ? tamis_sequence_generate(test->sequence, test->tokens, NULL, NULL, NULL)
                        : tamis_sequence_append(test->sequence, test->ids + test->depth, test->tokens, NULL);
    const double seconds = now() - start;
    *rate = (double)(tamis_sequence_length(test->sequence) - start_length(test)) / seconds;
    return succeeded(bench->context, status) &&
           succeeded(bench->context, tamis_sequence_truncate(test->sequence, start_length(test)));
}

static bool measure(const struct bench *bench, const struct test *test, struct result *result) {
    const int64_t repetitions = bench->settings->repetitions;
    double rate, squares = 0;
    if (!run_once(bench, test, &rate))
        return false;
    for (int64_t i = 1; i <= repetitions; i++) { // Welford's running mean and variance
        if (!run_once(bench, test, &rate))
            return false;
        const double step = rate - result->mean;
        result->mean += step / (double)i;
        squares += step * (rate - result->mean);
    }
    result->deviation = repetitions > 1 ? sqrt(squares / (double)(repetitions - 1)) : 0;

    const double mean_context = (double)test->depth + (double)(test->tokens + 1) / 2;
    const double bytes =
        (double)bench->info.weight_bytes_per_token + (double)bench->info.cache_bytes_per_token * mean_context;
    result->gigabytes_per_second = test->generates ? bytes * result->mean / 1e9 : NAN;
    (void)snprintf(result->test, sizeof result->test, "%s%" PRId64, test->generates ? "tg" : "pp",
                   test->tokens);
    return succeeded(bench->context, tamis_context_describe(bench->context, &result->device));
}

static void print_row(const struct bench *bench, const struct test *test, const struct result *result) {
    if (bench->finished == 0)
        printf("%-10s %8s %12s %10s %9s %10s\n", "test", "depth", "tokens/s", "deviation", "GB/s",
               "allocated");
    char bandwidth[32] = "-";
    if (test->generates)
        (void)snprintf(bandwidth, sizeof bandwidth, "%.1f", result->gigabytes_per_second);
    printf("%-10s %8" PRId64 " %12.2f %10.2f %9s %10s\n", result->test, test->depth, result->mean,
           result->deviation, bandwidth, format_bytes((double)result->device.memory_allocated).text);
}

static bool add_json(const struct bench *bench, const struct test *test, const struct result *result) {
    cJSON *entry = cJSON_CreateObject();
    const bool added =
        cJSON_AddItemToArray(bench->results, entry) && cJSON_AddStringToObject(entry, "test", result->test) &&
        cJSON_AddNumberToObject(entry, "depth", (double)test->depth) &&
        cJSON_AddNumberToObject(entry, "tokens_per_second", result->mean) &&
        cJSON_AddNumberToObject(entry, "standard_deviation", result->deviation) &&
        cJSON_AddNumberToObject(entry, "repetitions", (double)bench->settings->repetitions) &&
        cJSON_AddNumberToObject(entry, "gigabytes_per_second", result->gigabytes_per_second) &&
        cJSON_AddNumberToObject(entry, "weight_bytes", (double)bench->info.weight_bytes) &&
        cJSON_AddNumberToObject(entry, "memory_allocated", (double)result->device.memory_allocated) &&
        cJSON_AddStringToObject(entry, "model", escape(bench->settings->name).text) &&
        cJSON_AddStringToObject(entry, "device", device_label(&result->device).text) &&
        cJSON_AddStringToObject(entry, "device_name", result->device.name) &&
        cJSON_AddStringToObject(entry, "kernels", result->device.kernels) &&
        cJSON_AddNumberToObject(entry, "threads", result->device.threads);
    return added || FAIL("there is too little memory for the results");
}

static bool report(struct bench *bench, const struct test *test, const struct result *result) {
    if (bench->results)
        return add_json(bench, test, result);
    print_row(bench, test, result);
    return finish_output();
}

static bool run_tests(struct bench *bench, bool generates, const struct list *sizes, int64_t depth) {
    bool done = true;
    for (int i = 0; done && i < sizes->count; i++) {
        if (sizes->values[i] == 0)
            continue;
        struct test test = {.generates = generates, .tokens = sizes->values[i], .depth = depth};
        struct result result = {.device = TAMIS_DEVICE_INFO};
        done = set_up(bench, &test) && (bench->finished > 0 || device_announce(bench->context)) &&
               measure(bench, &test, &result) && report(bench, &test, &result);
        bench->finished++;
        tamis_sequence_destroy(test.sequence);
        free(test.ids);
    }
    return done;
}

static bool open_model(struct bench *bench) {
    const struct settings *settings = bench->settings;
    if (settings->synthetic)
        return model_open(bench->context, tamis_model_synthesize, settings->synthetic, &bench->model,
                          &bench->info);
    struct path file;
    return model_locate(bench->context, &settings->model, &file) &&
           model_open(bench->context, tamis_model_load, file.text, &bench->model, &bench->info);
}

static bool print_json(const cJSON *results) {
    char *text = cJSON_Print(results);
    if (!text)
        return FAIL("there is too little memory for the results");
    puts(text);
    cJSON_free(text);
    return true;
}

bool command_bench(char **arguments) {
    const struct settings settings = read_settings(arguments);
    struct bench bench = {.settings = &settings};
    if (settings.json && !(bench.results = cJSON_CreateArray()))
        return FAIL("there is too little memory for the results");
    bool done = device_open(&settings.device, &bench.context) && open_model(&bench);
    for (int i = 0; done && i < settings.depths.count; i++)
        done = run_tests(&bench, false, &settings.prompts, settings.depths.values[i]) &&
               run_tests(&bench, true, &settings.generations, settings.depths.values[i]);
    done = done && (!bench.results || print_json(bench.results));
    cJSON_Delete(bench.results);
    tamis_model_destroy(bench.model);
    tamis_context_destroy(bench.context);
    return done;
}
