#include <errno.h>
#include <inttypes.h>
#include <stdio.h>
#include <stdlib.h>
#include <string.h>
#include <unistd.h>

#include "commands.h"
#include "engine.h"
#include "input.h"
#include "interrupt.h"
#include "model.h"
#include "numbers.h"
#include "sampling.h"
#include "text_stream.h"

enum {
    UNSET = -1,
    DEFAULT_ROOM = 4096, // tokens after the prompt with no -n or -c; a whole context can take many gigabytes
    DEFAULT_PENALISED_TOKENS = 64,
    MAX_PROMPT_BYTES = 16 << 20,
};

struct settings {
    struct model_choice model;
    struct engine_settings engine;
    const char *prompt;
    const char *prompt_file;
    int64_t max_tokens;
    int64_t capacity; // 0 for the model's context
    bool ignore_eos;
    bool parse_special;
    struct sampling sampling;
    int64_t penalised_tokens; // -1 for all
    struct texts stops;
};

struct run {
    const struct settings *settings;
    struct text text;
    struct tokens prompt;
    struct engine engine;
    tamis_vocabulary *vocabulary;
    int64_t trained_context;
    int64_t generated;
    struct text_stream stream;
    bool ended;   // by a token that ends the text
    bool stopped; // by that, a stop string, a signal or the reader
};

static void check_settings(const char *command, const struct settings *settings) {
    if (settings->prompt && settings->prompt_file)
        usage_error(command, "give -p or -f, not both");
    for (int i = 0; i < settings->stops.count; i++)
        if (!*settings->stops.values[i])
            usage_error(command, "a stop string cannot be empty");
}

static struct settings read_settings(char **arguments) {
    struct settings settings = {
        .max_tokens = UNSET, .capacity = UNSET, .penalised_tokens = DEFAULT_PENALISED_TOKENS};
    struct engine_choice engine = {0};
    struct sampling_choice sampling = sampling_defaults();
    const struct option options[] = {
        MODEL_OPTIONS(&settings.model),
        {"-p, --prompt", "TEXT", "the text to continue (default: none)", .text = &settings.prompt},
        {"-f, --file", "FILE", "read the prompt from a UTF-8 file, or - for standard input",
         .text = &settings.prompt_file},
        {"-n, --n-predict", "N", "the most tokens to generate (default: -1, until the text ends)",
         .integer = &settings.max_tokens, .minimum = UNSET, .maximum = INT32_MAX},
        {"-c, --ctx-size", "N", "tokens of context, 0 for the model's (default: what the run needs)",
         .integer = &settings.capacity, .maximum = MAX_TOKENS},
        {"--ignore-eos", NULL, "go on past the end of the text", .flag = &settings.ignore_eos},
        PARSE_SPECIAL_OPTION(&settings.parse_special),
        {"-r, --reverse-prompt, --stop", "TEXT", "end before this text, which is not printed; repeatable",
         .texts = &settings.stops},
        SAMPLING_OPTIONS(&sampling),
        {"--repeat-penalty", "X", "divide the logits of recent tokens by this (default: 1, off)",
         .real = &sampling.settings.repetition_penalty, .range = &above_zero},
        {"--frequency-penalty", "X", "subtract this for each time that a token is among them (default: 0)",
         .real = &sampling.settings.frequency_penalty, .range = &any_real},
        {"--presence-penalty", "X", "subtract this once if it is among them (default: 0)",
         .real = &sampling.settings.presence_penalty, .range = &any_real},
        {"--repeat-last-n", "N", "how many tokens are recent; 0 for none, -1 for all (default: 64)",
         .integer = &settings.penalised_tokens, .minimum = -1, .maximum = TAMIS_MAX_HISTORY},
        ENGINE_OPTIONS(&engine),
    };
    const struct syntax syntax = {
        "run", "MODEL [-p TEXT | -f FILE] [OPTIONS]",
        "Streams the continuation of a prompt, without the prompt, to standard output.", options,
        COUNT_OF(options)};
    parse_options(&syntax, arguments);
    model_check(syntax.command, &settings.model, true);
    check_settings(syntax.command, &settings);
    sampling_read(syntax.command, &sampling, &settings.sampling);
    settings.engine = engine_read(syntax.command, &engine, "-c");
    return settings;
}

static bool read_prompt(struct run *run) {
    if (run->settings->prompt_file)
        return read_text(run->settings->prompt_file, MAX_PROMPT_BYTES, &run->text);
    const char *prompt = run->settings->prompt ? run->settings->prompt : "";
    run->text = (struct text){strdup(prompt), strlen(prompt)};
    return run->text.bytes || FAIL("there is too little memory for the prompt");
}

static bool tokenize_prompt(struct run *run) {
    const uint32_t flags = run->settings->parse_special ? TAMIS_TOKENIZE_SPECIAL : 0;
    if (!tokenize(run->engine.context, run->vocabulary, &run->text, flags, &run->prompt))
        return false;
    if (run->prompt.count > 0)
        return true;
    run->prompt.ids[run->prompt.count++] = tamis_vocabulary_bos(run->vocabulary);
    return run->prompt.ids[0] >= 0 || FAIL("this model has no token to begin a text; give a prompt with -p");
}

static int64_t choose_capacity(const struct run *run) {
    const struct settings *settings = run->settings;
    if (settings->capacity > 0)
        return settings->capacity;
    const int64_t trained = smaller(run->trained_context, MAX_TOKENS);
    if (settings->capacity == 0)
        return trained;
    return smaller(trained,
                   run->prompt.count + (settings->max_tokens == UNSET ? DEFAULT_ROOM : settings->max_tokens));
}

static bool load(struct run *run, const char *file) {
    const struct sequence_size size = {.capacity = choose_capacity(run), .longest_append = run->prompt.count};
    if (run->prompt.count + (run->settings->max_tokens != 0) > size.capacity)
        return FAIL("the prompt has %" PRId64 " tokens, which leaves no room in a context of %" PRId64
                    "; shorten it%s",
                    run->prompt.count, size.capacity,
                    size.capacity < run->trained_context ? ", or raise -c" : "");
    if (!engine_load(&run->engine, tamis_model_load, file, size) || !engine_start(&run->engine, size))
        return false;
    model_check_context(&run->engine.info, size.capacity);
    return true;
}

// The prompt comes before the weights, which must leave room for it.
static bool prepare(struct run *run) {
    struct path file;
    tamis_model_info info;
    if (!(read_prompt(run) && engine_open(&run->settings->engine, &run->engine) &&
          model_locate(run->engine.context, &run->settings->model, &file) && model_inspect(file.text, &info)))
        return false;
    sampling_check_tokens("run", &run->settings->sampling, info.vocabulary_size);
    run->trained_context = info.context_length;
    return succeeded(run->engine.context,
                     tamis_vocabulary_load(run->engine.context, file.text, &run->vocabulary)) &&
           tokenize_prompt(run) && text_stream_open(&run->settings->stops, &run->stream) &&
           load(run, file.text);
}

static int print_token(void *user, int32_t token) {
    struct run *run = user;
    run->generated++;
    if (!run->settings->ignore_eos && tamis_token_ends_text(run->vocabulary, token))
        return run->stopped = run->ended = true;
    size_t length = 0;
    const char *text = tamis_token_text(run->vocabulary, token, &length); // NULL for a padding row
    return run->stopped = (text && !text_stream_write(&run->stream, text, length)) || interrupted();
}

static void report_speed(const char *stage, int64_t tokens, double seconds) {
    note("%s: %" PRId64 " tokens in %.3f s, %.1f tokens/s", stage, tokens, seconds, (double)tokens / seconds);
}

// Ends the line of text on a terminal. In a pipe it stays as the model wrote it.
static bool end_text(struct run *run) {
    text_stream_end(&run->stream, !run->ended && !run->stream.stopped);
    if (run->stream.write_error) {
        errno = run->stream.write_error;
        return !interrupted() && finish_output();
    }
    if (isatty(STDOUT_FILENO))
        putchar('\n');
    else if (isatty(STDERR_FILENO))
        note("%s", ""); // the pipe's reader may have printed it there
    return finish_output();
}

static tamis_status stream_tokens(struct run *run, int64_t count) {
    const struct sampling *sampling = &run->settings->sampling;
    tamis_sampling settings = sampling->settings;
    if (run->settings->penalised_tokens == 0) {
        settings.repetition_penalty = 1;
        settings.frequency_penalty = settings.presence_penalty = 0;
    }
    tamis_generate_options options = TAMIS_GENERATE_OPTIONS;
    options.sampling = &settings;
    options.penalised_tokens = (int32_t)larger(run->settings->penalised_tokens, 0);
    options.bias_tokens = sampling->bias_tokens;
    options.bias_values = sampling->bias_values;
    options.biases = sampling->biases;
    return tamis_sequence_generate(run->engine.sequence, count, print_token, run, &options);
}

static bool generate(struct run *run, double prompt_seconds) {
    const int64_t wanted = run->settings->max_tokens == UNSET ? MAX_TOKENS : run->settings->max_tokens;
    const double start = now();
    const tamis_status status = stream_tokens(run, wanted);
    const double seconds = now() - start;
    if (!end_text(run) || !succeeded(run->engine.context, status))
        return false;
    const int64_t capacity = tamis_sequence_capacity(run->engine.sequence);
    if (!run->stopped && run->generated < wanted)
        note("stopped: the context of %" PRId64 " tokens is full%s", capacity,
             capacity < run->trained_context ? "; -c gives a larger one" : "");
    report_speed("prompt", run->prompt.count, prompt_seconds);
    report_speed("generation", run->generated, seconds);
    return true;
}

static bool continue_prompt(struct run *run) {
    sampling_announce(&run->settings->sampling);
    const double start = now();
    if (!succeeded(run->engine.context,
                   tamis_sequence_append(run->engine.sequence, run->prompt.ids, run->prompt.count, NULL)))
        return false;
    interrupt_defer();
    const bool done = generate(run, now() - start);
    interrupt_resume();
    return done;
}

bool command_run(char **arguments) {
    const struct settings settings = read_settings(arguments);
    struct run run = {.settings = &settings};
    const bool done = prepare(&run) && continue_prompt(&run);
    tamis_vocabulary_destroy(run.vocabulary);
    engine_close(&run.engine);
    free(run.stream.held);
    free(run.prompt.ids);
    free(run.text.bytes);
    return done;
}
