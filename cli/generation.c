#include "generation.h"

#include <errno.h>
#include <inttypes.h>
#include <stdio.h>
#include <stdlib.h>
#include <string.h>
#include <unistd.h>

#include "interrupt.h"
#include "numbers.h"

enum {
    // With no -n or -c, the weights leave room on a GPU for so many tokens after a prompt, or of a dialogue.
    // A whole context can take many gigabytes. The cache grows past that while there is memory.
    ANSWER_ROOM = 4096,
    DIALOGUE_ROOM = 8192,
};

struct generation_choice generation_choose(struct generation_settings *settings) {
    settings->max_tokens = settings->capacity = UNSET;
    return (struct generation_choice){.settings = settings, .sampling = sampling_defaults()};
}

void generation_read(const char *command, struct generation_choice *choice) {
    struct generation_settings *settings = choice->settings;
    model_check(command, &settings->model, true);
    sampling_read(command, &choice->sampling, &settings->sampling);
    for (int i = 0; i < settings->stops.count; i++)
        if (!*settings->stops.values[i])
            usage_error(command, "a stop string cannot be empty");
    choice->runner.drafts.model.request.offline = settings->model.request.offline;
    settings->runner = runner_read(command, &choice->runner, "-c");
}

bool generator_open(const char *command, const struct generation_settings *settings,
                    struct generator *generator) {
    generator->settings = settings;
    tamis_model_info info;
    if (!(runner_open(&settings->runner, &generator->runner) &&
          model_locate(generator->runner.context, &settings->model, &generator->file) &&
          model_inspect(generator->file.text, &info)))
        return false;
    sampling_check_tokens(command, &settings->sampling, info.vocabulary_size);
    generator->trained_context = info.context_length;
    tamis_context *context = generator->runner.context;
    generator->sampling = settings->sampling;
    return succeeded(context, tamis_vocabulary_load(context, generator->file.text, &generator->vocabulary)) &&
           sampling_adopt(context, generator->vocabulary, &generator->sampling);
}

static int64_t choose_capacity(const struct generator *generator, int64_t needed) {
    const int64_t asked = generator->settings->capacity;
    return asked > 0
               ? asked
               : smaller(generator->trained_context, asked == 0 ? MAX_TOKENS : smaller(needed, MAX_TOKENS));
}

static bool check_room(const struct generator *generator, int64_t prompt_tokens, int64_t capacity) {
    return prompt_tokens + (generator->settings->max_tokens != 0) <= capacity ||
           FAIL("the prompt has %" PRId64 " tokens, which leaves no room in a context of %" PRId64
                "; shorten it%s",
                prompt_tokens, capacity, capacity < generator->trained_context ? ", or raise -c" : "");
}

static bool load(struct generator *generator, int64_t longest_prompt, int64_t capacity, int64_t room) {
    struct runner *runner = &generator->runner;
    tamis_engine_options options = runner_engine_options(runner, longest_prompt);
    options.vocabulary = generator->vocabulary;
    options.max_sequences = 1;
    options.context_length = room;
    if (!runner_load(runner, tamis_model_load, generator->file.text, NULL, &options))
        return false;
    options.context_length = capacity;
    tamis_engine_info info = TAMIS_ENGINE_INFO;
    if (!runner_start_engine(runner, &options) ||
        !succeeded(runner->context, tamis_engine_describe(runner->engine, &info)))
        return false;
    generator->context_length = info.context_length;
    model_check_context(&runner->info, capacity);
    sampling_announce(&generator->sampling);
    return true;
}

bool generator_load_for_prompt(struct generator *generator, int64_t prompt_tokens) {
    const int64_t wanted = generator->settings->max_tokens;
    const int64_t room = choose_capacity(generator, prompt_tokens + (wanted == UNSET ? ANSWER_ROOM : wanted));
    const int64_t capacity = wanted == UNSET ? choose_capacity(generator, MAX_TOKENS) : room;
    return check_room(generator, prompt_tokens, capacity) && load(generator, prompt_tokens, capacity, room);
}

bool generator_load_for_dialogue(struct generator *generator) {
    const int64_t capacity = choose_capacity(generator, MAX_TOKENS);
    return load(generator, capacity, capacity, choose_capacity(generator, DIALOGUE_ROOM));
}

// One text, as it is generated.
struct output {
    struct generator *generator;
    tamis_reply *reply; // or NULL
    bool to_terminal;
    bool has_failed;   // and has said why
    bool is_reasoning; // so that a line on stderr is open
    tamis_event last;  // zeros until the prompt has been read
    double prompt_end; // when it was
};

// A model's file spells its tokens, so it could otherwise send a terminal any command.
static bool print_escaped(FILE *stream, const char *text, size_t bytes) {
    for (size_t at = 0, control_end = 0; at < bytes; at++) {
        if (at >= control_end && text[at] != '\n' && text[at] != '\t')
            control_end = at + control_bytes(text + at, bytes - at);
        if (fprintf(stream, at < control_end ? "\\x%02x" : "%c", (unsigned char)text[at]) < 0)
            return false;
    }
    return true;
}

// Returns whether more can follow.
static bool write_text(struct output *output, const char *text, size_t length) {
    const bool written = (output->to_terminal ? print_escaped(stdout, text, length)
                                              : fwrite(text, 1, length, stdout) == length) &&
                         fflush(stdout) == 0;
    if (!written)
        output->generator->write_error = errno;
    return written;
}

// Each piece is dimmed by itself, so that the terminal is never left so.
static void write_reasoning(struct output *output, const char *text, size_t length) {
    const char *terminal = getenv("TERM"), *no_color = getenv("NO_COLOR");
    const bool dims =
        isatty(STDERR_FILENO) && !(terminal && strcmp(terminal, "dumb") == 0) && !(no_color && *no_color);
    (void)fputs(dims ? "\033[2m" : "", stderr);
    (void)print_escaped(stderr, text, length);
    (void)fputs(dims ? "\033[0m" : "", stderr);
    output->is_reasoning = true;
}

// Returns whether more can follow.
static bool write_reply(struct output *output, const tamis_event *event) {
    tamis_context *context = output->generator->runner.context;
    output->has_failed = !succeeded(context, tamis_reply_read(context, output->reply, event));
    bool goes_on = !output->has_failed;
    for (const tamis_delta *delta; goes_on && (delta = tamis_reply_next(output->reply));) {
        if (delta->kind == TAMIS_DELTA_REASONING) {
            write_reasoning(output, delta->text, delta->text_bytes);
            continue;
        }
        (void)fputs(!output->is_reasoning ? "" : delta->finish ? "\n" : "\n\n", stderr);
        output->is_reasoning = false;
        if (delta->finish && event->request)
            output->last.finish = delta->finish;
        goes_on = !delta->finish && write_text(output, delta->text, delta->text_bytes);
    }
    return goes_on;
}

static bool take_event(struct output *output, const tamis_event *event) {
    if (!output->last.request) {
        interrupt_defer();
        output->prompt_end = now();
    }
    output->last = *event;
    return output->reply ? write_reply(output, event) : write_text(output, event->text, event->text_bytes);
}

static void report_speed(const char *stage, int64_t tokens, double seconds) {
    note("%s: %" PRId64 " tokens in %.3f s, %.1f tokens/s", stage, tokens, seconds, (double)tokens / seconds);
}

// Ends the line of text on a terminal. In a pipe it stays as the model wrote it.
static bool end_text(const struct output *output) {
    struct generator *generator = output->generator;
    if (generator->write_error == EINTR && output->to_terminal) { // a slow terminal, which takes more later
        generator->write_error = 0;
        clearerr(stdout);
    }
    if (generator->write_error) {
        errno = generator->write_error;
        return !interrupted() && finish_output();
    }
    if (output->to_terminal)
        putchar('\n');
    else if (may_share_screen())
        note("%s", "");
    return finish_output() && !output->has_failed;
}

// Adds the settings to a request that has its prompt, and what ends its text.
static bool submit(const struct generator *generator, tamis_request request, int64_t *id) {
    const struct generation_settings *settings = generator->settings;
    tamis_sampling sampling = generator->sampling.settings;
    if (generator->sampling.repeat_last_n == 0) {
        sampling.repetition_penalty = 1;
        sampling.frequency_penalty = sampling.presence_penalty = 0;
    }
    request.flags = (settings->ignore_eos ? TAMIS_REQUEST_IGNORE_EOS : 0) |
                    (settings->max_tokens == 0 ? TAMIS_REQUEST_PROMPT_ONLY : 0);
    request.max_tokens = larger(settings->max_tokens, 0);
    request.sampling = &sampling;
    request.penalised_tokens = (int32_t)larger(generator->sampling.repeat_last_n, 0);
    request.bias_tokens = generator->sampling.bias_tokens;
    request.bias_values = generator->sampling.bias_values;
    request.biases = generator->sampling.biases;
    return succeeded(generator->runner.context, tamis_engine_submit(generator->runner.engine, &request, id));
}

// A step that fails says so in the request's last event.
static void stream_events(struct output *output, int64_t id) {
    tamis_engine *engine = output->generator->runner.engine;
    while (tamis_engine_requests(engine) > 0) {
        (void)tamis_engine_step(engine);
        bool goes_on = true;
        for (const tamis_event *event; goes_on && (event = tamis_engine_receive(engine));)
            goes_on = take_event(output, event);
        if (!goes_on || interrupted())
            tamis_engine_cancel(engine, id);
    }
}

static void report_end(const struct generator *generator, const tamis_event *last) {
    const int64_t length = last->prompt_tokens + last->generated_tokens;
    if (generator->grammar && last->finish != TAMIS_FINISH_END)
        note("warning: the text was cut short, so it may not be valid JSON");
    if (last->finish == TAMIS_FINISH_CONTEXT)
        note("stopped: the context of %" PRId64 " tokens is full%s", length,
             length < generator->trained_context ? "; -c gives a larger one" : "");
    if (last->finish == TAMIS_FINISH_MEMORY)
        note("stopped: the memory is full after %" PRId64 " tokens%s", length,
             generator->runner.on_gpu ? "; -c leaves room for more, by streaming layers" : "");
}

static bool generate(struct output *output, tamis_request request) {
    struct generator *generator = output->generator;
    output->to_terminal = isatty(STDOUT_FILENO);
    int64_t id;
    const double start = now();
    if (!submit(generator, request, &id))
        return false;
    stream_events(output, id);
    if (output->reply && !output->last.finish && !output->has_failed && !generator->write_error)
        (void)write_reply(output, &(tamis_event){.finish = TAMIS_FINISH_LENGTH, .token = -1}); // after Ctrl-C
    const double end = now();
    const tamis_event *last = &output->last;
    if (!end_text(output) || (last->error && !FAIL("%s", last->error)))
        return false;
    if (!last->request) // it was stopped within the prompt
        return true;
    report_end(generator, last);
    report_speed("prompt", last->prompt_tokens - last->cached_tokens, output->prompt_end - start);
    if (last->drafted_tokens)
        note("drafts: %" PRId64 " of %" PRId64 " accepted, %.0f%%", last->accepted_tokens,
             last->drafted_tokens, 100 * (double)last->accepted_tokens / (double)last->drafted_tokens);
    report_speed("generation", last->generated_tokens, end - output->prompt_end);
    return true;
}

bool generator_continue(struct generator *generator, const struct tokens *prompt) {
    tamis_request request = TAMIS_REQUEST;
    request.prompt = prompt->ids;
    request.prompt_tokens = prompt->count;
    request.stops = generator->settings->stops.values;
    request.stop_count = generator->settings->stops.count;
    request.grammar = generator->grammar;
    return generate(&(struct output){.generator = generator}, request);
}

bool generator_answer(struct generator *generator, const tamis_turn *turn, tamis_reply **reply) {
    tamis_context *context = generator->runner.context;
    tamis_request request = TAMIS_REQUEST;
    request.prompt = tamis_turn_tokens(turn, &request.prompt_tokens);
    request.grammar = tamis_turn_grammar(turn);
    struct output output = {.generator = generator};
    const bool answered =
        succeeded(context, tamis_reply_create(context, turn, &output.reply)) && generate(&output, request);
    *reply = output.last.request ? output.reply : NULL;
    if (!*reply)
        tamis_reply_destroy(output.reply);
    return answered;
}

void generator_close(struct generator *generator) {
    runner_close(&generator->runner);
    tamis_grammar_destroy(generator->grammar);
    tamis_vocabulary_destroy(generator->vocabulary);
}
