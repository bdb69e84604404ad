#include <inttypes.h>
#include <math.h>
#include <stdio.h>
#include <stdlib.h>

#include "commands/commands.h"
#include "json_output.h"
#include "model.h"
#include "numbers.h"
#include "profile.h"
#include "runner.h"

struct settings {
    struct model_choice model;
    const char *synthetic;
    const char *name; // of the model, as the user gave it
    struct runner_settings runner;
    struct list prompts;
    struct list generations;
    struct list depths;
    struct list parallel; // empty for a lone tamis_sequence
    int64_t repetitions;
    bool profile;
    bool json;
};

struct bench {
    const struct settings *settings;
    struct runner runner;
    json_object *results; // NULL for a table
    bool has_heading;     // whether the table's is above the next row
    double bandwidth;     // bytes a second, for a profile
};

// A test times the model over the positions from depth up to depth + tokens.
struct test {
    bool generates;
    int64_t tokens;
    int64_t depth;
    int64_t sequences; // of an engine; 0 for a lone tamis_sequence
    int32_t *ids;      // random: one for each place in the sequence, or the engine's prompts
};

struct result {
    char test[32];
    double mean; // tokens a second
    double deviation;
    double seconds_per_pass;      // over the weights: of a batch, or of a generated token
    double host_seconds_per_pass; // of an engine, outside the model; or NaN
    double passes;                // of a run
    double accepted_share;        // of its drafts, or NaN
    int64_t batch;
    double gigabytes_per_second; // NaN for a prompt, which need not read the weights once a token
    tamis_device_info device;    // while the sequence exists
    tamis_decoder decoder;
    struct profile profile; // empty unless it was asked for
};

static int64_t largest(const struct list *list) {
    int64_t result = 0;
    for (int i = 0; i < list->count; i++)
        result = larger(result, list->values[i]);
    return result;
}

static bool has_drafts(const struct settings *settings) {
    return settings->runner.drafts.speculate != TAMIS_SPECULATE_OFF;
}

static struct settings read_settings(char **arguments) {
    struct settings settings = {
        .prompts = {1, {512}}, .generations = {1, {128}}, .depths = {1, {0}}, .repetitions = 5};
    struct runner_choice runner = {0};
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
        {"--parallel", "N[,N...]", "generate so many sequences at once, and time their total",
         .list = &settings.parallel, .minimum = 1, .maximum = TAMIS_MAX_SEQUENCES},
        {"-r, --repetitions", "N", "timed runs of each test, after one to warm up (default: 5)",
         .integer = &settings.repetitions, .minimum = 1, .maximum = 1000000},
        {"--profile", NULL, "also time each kind of step in generation, against the memory's limit",
         .flag = &settings.profile},
        {"--json", NULL, "print a JSON list in place of a table", .flag = &settings.json},
        DRAFT_OPTIONS(&runner.drafts, "off"),
        RUNNER_OPTIONS(&runner),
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
    if (largest(&settings.prompts) == 0 && largest(&settings.generations) == 0)
        usage_error(syntax.command, "-p and -n are both 0, so there is nothing to time");
    if (settings.profile && largest(&settings.generations) == 0)
        usage_error(syntax.command, "--profile times generation, but -n is 0");
    if (settings.parallel.count && largest(&settings.generations) == 0)
        usage_error(syntax.command, "--parallel times generation, but -n is 0");
    if (settings.parallel.count && settings.profile)
        usage_error(syntax.command, "--profile times one sequence; give it without --parallel");
    if (!runner.drafts.speculate && !runner.drafts.model.path && !runner.drafts.model.repository)
        runner.drafts.speculate = "off";
    runner.drafts.model.request.offline = settings.model.request.offline;
    settings.runner = runner_read(syntax.command, &runner,
                                  settings.parallel.count ? "-p, -n, -d, --parallel" : "-p, -n, -d");
    if (has_drafts(&settings) && settings.profile)
        usage_error(syntax.command,
                    "--profile times passes without drafts; give it without --speculate or -md");
    if (has_drafts(&settings) && !settings.parallel.count) // only an engine makes them
        settings.parallel = (struct list){1, {1}};
    return settings;
}

// The length from which each run starts. Generation needs one token more, whose pass is the first timed:
// after a truncation the logits are stale, so generating n tokens takes exactly n passes.
static int64_t start_length(const struct test *test) {
    return test->depth + test->generates;
}

static bool make_ids(const struct bench *bench, struct test *test, int64_t count) {
    test->ids = malloc(count * sizeof *test->ids);
    if (!test->ids)
        return FAIL("there is too little memory for the test's tokens");
    unsigned short seed[3] = {1, 2, 3};
    for (int64_t i = 0; i < count; i++)
        test->ids[i] = (int32_t)(nrand48(seed) % bench->runner.info.vocabulary_size);
    return true;
}

static bool set_up_sequence(struct bench *bench, struct test *test, struct result *result) {
    struct runner *runner = &bench->runner;
    const tamis_sequence_options options =
        runner_sequence_options(runner, start_length(test) + test->tokens,
                                larger(start_length(test), test->generates ? 1 : test->tokens));
    tamis_decoder_info info = TAMIS_DECODER_INFO;
    if (!runner_start_sequence(runner, &options) || !make_ids(bench, test, options.capacity) ||
        !succeeded(runner->context, tamis_sequence_decoder(runner->sequence, &info)))
        return false;
    result->decoder = info.decoder;
    result->batch = tamis_sequence_batch(runner->sequence);
    return succeeded(runner->context,
                     tamis_sequence_append(runner->sequence, test->ids, start_length(test), NULL));
}

// What one run measured.
struct run {
    double rate, host_seconds_per_pass;
    int64_t passes, drafted, accepted; // of an engine
};

// Greedy decoding of random tokens soon repeats itself, and would then use the same few experts throughout.
// So a mixture draws its tokens evenly.
static tamis_sampling sampling_of(const struct runner *runner, int64_t sequence) {
    tamis_sampling sampling = TAMIS_SAMPLING;
    sampling.temperature = runner->info.experts ? 1000 : 0;
    sampling.seed = (uint64_t)sequence;
    return sampling;
}

// Windowed and recurrent layers may have to read the depth again, which must not be timed. Generating its
// last token makes them do that now.
static bool rewind_sequence(const struct runner *runner, int64_t length) {
    const bool forgets = (runner->info.window || runner->info.state_bytes) && length > 1;
    return succeeded(runner->context, tamis_sequence_truncate(runner->sequence, length - forgets)) &&
           (!forgets ||
            succeeded(runner->context, tamis_sequence_generate(runner->sequence, 1, NULL, NULL, NULL)));
}

static bool run_sequence(const struct bench *bench, const struct test *test, struct run *run) {
    const tamis_sampling sampling = sampling_of(&bench->runner, 0);
    const tamis_generate_options options = {sizeof options, .sampling = &sampling};
    tamis_sequence *sequence = bench->runner.sequence;
    const double start = now();
    const tamis_status status =
        test->generates ? tamis_sequence_generate(sequence, test->tokens, NULL, NULL, &options)
                        : tamis_sequence_append(sequence, test->ids + test->depth, test->tokens, NULL);
    const double seconds = now() - start;
    *run = (struct run){(double)(tamis_sequence_length(sequence) - start_length(test)) / seconds,
                        .host_seconds_per_pass = NAN};
    return succeeded(bench->runner.context, status) && rewind_sequence(&bench->runner, start_length(test));
}

// A request's first token comes from its prompt's pass, and is not timed. The cache has one more page for
// each sequence, which keeps the end of its prompt for the next run.
static tamis_engine_options engine_options(const struct runner *runner, const struct test *test) {
    tamis_engine_options options = runner_engine_options(runner, test->sequences * start_length(test));
    options.flags = TAMIS_ENGINE_RESERVE_CACHE;
    options.max_sequences = (int32_t)test->sequences;
    options.context_length = start_length(test) + 1 + test->tokens;
    const int64_t pages = (options.context_length + TAMIS_PAGE_TOKENS - 1) / TAMIS_PAGE_TOKENS + 1;
    options.cache_tokens = test->sequences * pages * TAMIS_PAGE_TOKENS;
    return options;
}

static bool submit_all(const struct runner *runner, const struct test *test, uint32_t flags) {
    tamis_request request = TAMIS_REQUEST;
    request.flags = flags;
    request.prompt_tokens = start_length(test);
    request.max_tokens = 1 + test->tokens;
    for (int64_t i = 0; i < test->sequences; i++) {
        const tamis_sampling sampling = sampling_of(runner, i);
        request.sampling = &sampling;
        request.prompt = test->ids + i * request.prompt_tokens;
        if (!succeeded(runner->context, tamis_engine_submit(runner->engine, &request, NULL)))
            return false;
    }
    return true;
}

// Steps until so many requests have got their first token, or all have ended.
static bool step_until(const struct runner *runner, int64_t started, tamis_engine_info *info) {
    while (started > 0 && tamis_engine_requests(runner->engine) > 0) {
        (void)tamis_engine_step(runner->engine); // a failure is in the events too
        for (const tamis_event *event; (event = tamis_engine_receive(runner->engine));) {
            if (event->error || event->finish == TAMIS_FINISH_MEMORY)
                return FAIL("%s", event->error ? event->error : "out of memory for the attention cache");
            started -= event->generated_tokens == 1;
        }
    }
    *info = (tamis_engine_info)TAMIS_ENGINE_INFO;
    return succeeded(runner->context, tamis_engine_describe(runner->engine, info));
}

// Every run then finds its prompts in the cache, so its sequences start together.
static bool set_up_engine(struct bench *bench, struct test *test, struct result *result) {
    struct runner *runner = &bench->runner;
    const tamis_engine_options options = engine_options(runner, test);
    tamis_engine_info info;
    if (!runner_start_engine(runner, &options) ||
        !make_ids(bench, test, test->sequences * start_length(test)) ||
        !submit_all(runner, test, TAMIS_REQUEST_PROMPT_ONLY) || !step_until(runner, INT64_MAX, &info))
        return false;
    result->decoder = info.decoder;
    result->batch = info.batch;
    return true;
}

static bool run_engine(const struct bench *bench, const struct test *test, struct run *run) {
    const struct runner *runner = &bench->runner;
    tamis_engine_info before, after;
    if (!submit_all(runner, test, 0) || !step_until(runner, test->sequences, &before))
        return false;
    const double start = now();
    if (!step_until(runner, INT64_MAX, &after))
        return false;
    const double seconds = now() - start;
    const int64_t passes =
        has_drafts(bench->settings) ? larger(after.passes - before.passes, 1) : test->tokens;
    *run = (struct run){(double)(after.generated_tokens - before.generated_tokens) / seconds,
                        (after.host_seconds - before.host_seconds) / (double)passes, passes,
                        after.drafted_tokens - before.drafted_tokens,
                        after.accepted_tokens - before.accepted_tokens};
    return after.preemptions == 0 ||
           FAIL("the attention cache does not fit in the memory; use fewer sequences");
}

static int64_t sequences_of(const struct test *test) {
    return larger(test->sequences, 1);
}

static bool measure(const struct bench *bench, const struct test *test, struct result *result) {
    const int64_t repetitions = bench->settings->repetitions;
    double squares = 0, drafted = 0, accepted = 0;
    for (int64_t i = 0; i <= repetitions; i++) {
        struct run run;
        if (!(test->sequences ? run_engine(bench, test, &run) : run_sequence(bench, test, &run)))
            return false;
        if (i == 0) // untimed: a first run loads kernels and brings the file into memory
            continue;
        const double step = run.rate - result->mean; // Welford's running mean and variance
        result->mean += step / (double)i;
        squares += step * (run.rate - result->mean);
        result->host_seconds_per_pass += run.host_seconds_per_pass / (double)repetitions;
        result->passes += (double)run.passes / (double)repetitions;
        drafted += (double)run.drafted, accepted += (double)run.accepted;
    }
    result->accepted_share = drafted > 0 ? accepted / drafted : NAN;
    result->deviation = repetitions > 1 ? sqrt(squares / (double)(repetitions - 1)) : 0;

    const double sequences = (double)sequences_of(test);
    const int64_t passes =
        test->generates ? test->tokens : (test->tokens + result->batch - 1) / result->batch;
    result->passes = result->passes > 0 ? result->passes : (double)passes;
    result->seconds_per_pass = sequences * (double)test->tokens / result->mean / result->passes;

    const double mean_context = (double)test->depth + (double)(test->tokens + 1) / 2;
    const tamis_model_info *info = &bench->runner.info;
    const double cache = (double)info->cache_bytes_per_token * mean_context +
                         (double)info->window_bytes_per_token * fmin(mean_context, (double)info->window) +
                         (double)info->state_bytes;
    const double bytes = (double)info->weight_bytes_per_token + cache * sequences;
    result->gigabytes_per_second = test->generates ? bytes / result->seconds_per_pass / 1e9 : NAN;
    (void)snprintf(result->test, sizeof result->test, "%s%" PRId64, test->generates ? "tg" : "pp",
                   test->tokens);
    return succeeded(bench->runner.context, tamis_context_describe(bench->runner.context, &result->device));
}

// In runs of its own, so that timing the steps does not slow the test's result.
static bool measure_steps(const struct bench *bench, const struct test *test, struct profile *profile) {
    const struct runner *runner = &bench->runner;
    if (!bench->settings->profile || !test->generates)
        return true;
    for (int64_t i = 0; i <= bench->settings->repetitions; i++) {
        if (i <= 1) // the first run only warms up
            *profile = (struct profile){.limit = bench->bandwidth};
        if (!profile_run(runner, test->tokens, profile) ||
            !succeeded(runner->context, tamis_sequence_truncate(runner->sequence, start_length(test))))
            return false;
    }
    return true;
}

// All that a GPU holds, with the CUDA context and other processes. NaN for the CPU.
static double gpu_memory_used(const tamis_device_info *device) {
    return device->backend == TAMIS_BACKEND_CUDA ? (double)(device->memory_total - device->memory_free) : NAN;
}

static void print_row(const struct bench *bench, const struct test *test, const struct result *result) {
    const bool parallel = bench->settings->parallel.count > 0;
    if (!bench->has_heading)
        printf("%-10s %8s %12s %10s %9s %9s %10s %10s%s%s\n", "test", "depth", "tokens/s", "deviation",
               "s/pass", "GB/s", "allocated", "GPU used", parallel ? "  sequences  host us/pass" : "",
               has_drafts(bench->settings) ? "  accepted" : "");
    const double used = gpu_memory_used(&result->device);
    printf("%-10s %8" PRId64 " %12.2f %10.2f %9.3g %9s %10s %10s", result->test, test->depth, result->mean,
           result->deviation, result->seconds_per_pass,
           test->generates ? format_text("%.1f", result->gigabytes_per_second).text : "-",
           format_bytes((double)result->device.memory_allocated).text,
           isnan(used) ? "-" : format_bytes(used).text);
    if (parallel)
        printf(" %10" PRId64 " %13s", sequences_of(test),
               test->sequences ? format_text("%.1f", result->host_seconds_per_pass * 1e6).text : "-");
    if (has_drafts(bench->settings))
        printf(" %9s", isnan(result->accepted_share)
                           ? "-"
                           : format_text("%.0f%%", 100 * result->accepted_share).text);
    putchar('\n');
}

static bool add_json(const struct bench *bench, const struct test *test, const struct result *result) {
    const tamis_model_info *info = &bench->runner.info;
    json_object *entry = json_object_new_object();
    const bool added =
        json_append(bench->results, entry) && json_add_text(entry, "test", result->test) &&
        json_add_integer(entry, "depth", test->depth) &&
        json_add_integer(entry, "sequences", sequences_of(test)) &&
        json_add_real(entry, "tokens_per_second", result->mean) &&
        json_add_real(entry, "standard_deviation", result->deviation) &&
        json_add_integer(entry, "repetitions", bench->settings->repetitions) &&
        json_add_real(entry, "seconds_per_pass", result->seconds_per_pass) &&
        json_add_real(entry, "host_seconds_per_pass", result->host_seconds_per_pass) &&
        (!has_drafts(bench->settings) || json_add_real(entry, "accepted_share", result->accepted_share)) &&
        json_add_integer(entry, "batch", result->batch) &&
        json_add_real(entry, "gigabytes_per_second", result->gigabytes_per_second) &&
        json_add_integer(entry, "weight_bytes", info->weight_bytes) &&
        json_add_integer(entry, "layers", info->layers) &&
        json_add_integer(entry, "resident_layers", info->resident_layers) &&
        json_add_integer(entry, "streamed_bytes", info->streamed_bytes) &&
        json_add_integer(entry, "memory_allocated", result->device.memory_allocated) &&
        json_add_real(entry, "gpu_memory_used", gpu_memory_used(&result->device)) &&
        json_add_text(entry, "model", escape(bench->settings->name).text) &&
        json_add_text(entry, "device", device_label(&result->device).text) &&
        json_add_text(entry, "device_name", result->device.name) &&
        json_add_text(entry, "kernels", result->device.kernels) &&
        json_add_integer(entry, "threads", result->device.threads) &&
        json_add_text(entry, "decoder", decoder_name(bench->runner.on_gpu, result->decoder)) &&
        (!result->profile.count || profile_add_json(&result->profile, entry));
    return added || FAIL("there is too little memory for the results");
}

static bool report(struct bench *bench, const struct test *test, const struct result *result) {
    if (bench->results)
        return add_json(bench, test, result);
    print_row(bench, test, result);
    if (result->profile.count)
        profile_print(&result->profile);
    bench->has_heading = !result->profile.count;
    return finish_output();
}

static bool run_test(struct bench *bench, struct test test) {
    if (test.tokens == 0)
        return true;
    struct result result = {.device = TAMIS_DEVICE_INFO};
    const bool done =
        (test.sequences ? set_up_engine(bench, &test, &result) : set_up_sequence(bench, &test, &result)) &&
        measure(bench, &test, &result) && measure_steps(bench, &test, &result.profile) &&
        report(bench, &test, &result);
    free(test.ids);
    return done;
}

static bool run_tests(struct bench *bench, int64_t depth) {
    const struct settings *settings = bench->settings;
    const struct list *parallel = settings->parallel.count ? &settings->parallel : &(struct list){1, {0}};
    bool done = true;
    for (int i = 0; done && i < settings->prompts.count; i++)
        done = run_test(bench, (struct test){.tokens = settings->prompts.values[i], .depth = depth});
    for (int i = 0; i < settings->generations.count; i++)
        for (int j = 0; done && j < parallel->count; j++)
            done = run_test(bench, (struct test){true, settings->generations.values[i], depth,
                                                 parallel->values[j], NULL});
    return done;
}

static tamis_status synthesize(tamis_context *context, const char *name, const tamis_model_options *options,
                               tamis_model **model) {
    const tamis_status status = tamis_model_synthesize(context, name, options, model);
    if (status == TAMIS_INVALID_ARGUMENT)
        usage_error("bench", "%s", tamis_context_error(context));
    return status;
}

// With room for the largest test.
static bool open_model(struct bench *bench) {
    const struct settings *settings = bench->settings;
    struct runner *runner = &bench->runner;
    struct path file;
    if (!settings->synthetic && !model_locate(runner->context, &settings->model, &file))
        return false;
    const int64_t depth = largest(&settings->depths), prompt = largest(&settings->prompts);
    const int64_t generation = largest(&settings->generations), seed_token = generation > 0;
    const tamis_sequence_options sequence = runner_sequence_options(
        runner, depth + larger(prompt, seed_token + generation), larger(depth + seed_token, prompt));
    const int64_t sequences = largest(&settings->parallel);
    tamis_engine_options engine =
        engine_options(runner, &(struct test){true, generation, depth, sequences, NULL});
    engine.context_length = larger(engine.context_length, sequence.capacity);
    engine.cache_tokens = larger(engine.cache_tokens, sequence.capacity);
    engine.batch = engine.batch && sequence.batch ? (int32_t)larger(engine.batch, sequence.batch) : 0;
    return runner_load(runner, settings->synthetic ? synthesize : tamis_model_load,
                       settings->synthetic ? settings->synthetic : file.text, sequences ? NULL : &sequence,
                       sequences ? &engine : NULL);
}

bool command_bench(char **arguments) {
    const struct settings settings = read_settings(arguments);
    struct bench bench = {.settings = &settings};
    if (settings.json && !(bench.results = json_object_new_array()))
        return FAIL("there is too little memory for the results");
    bool done = runner_open(&settings.runner, &bench.runner) &&
                (!settings.profile || profile_measure_limit(bench.runner.context, &bench.bandwidth)) &&
                open_model(&bench);
    for (int i = 0; done && i < settings.depths.count; i++)
        done = run_tests(&bench, settings.depths.values[i]);
    done = done && (!bench.results || json_print(bench.results));
    json_object_put(bench.results);
    runner_close(&bench.runner);
    return done;
}
