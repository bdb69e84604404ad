#include "generation.h"

#include <ctype.h>
#include <errno.h>
#include <inttypes.h>
#include <stdio.h>
#include <stdlib.h>
#include <string.h>
#include <unistd.h>

#include "interrupt.h"
#include "numbers.h"

enum {
    DEFAULT_ROOM = 4096, // tokens after the prompt with no -n or -c; a whole context can take many gigabytes
    DIALOGUE_CAPACITY = 8192,
    DEFAULT_PENALISED_TOKENS = 64,
};

struct generation_choice generation_choose(struct generation_settings *settings) {
    settings->max_tokens = settings->capacity = UNSET;
    settings->penalised_tokens = DEFAULT_PENALISED_TOKENS;
    return (struct generation_choice){.settings = settings, .sampling = sampling_defaults()};
}

void generation_read(const char *command, struct generation_choice *choice) {
    struct generation_settings *settings = choice->settings;
    model_check(command, &settings->model, true);
    sampling_read(command, &choice->sampling, &settings->sampling);
    settings->engine = engine_read(command, &choice->engine, "-c");
}

bool generator_open(const char *command, const struct generation_settings *settings,
                    struct generator *generator) {
    generator->settings = settings;
    tamis_model_info info;
    if (!(engine_open(&settings->engine, &generator->engine) &&
          model_locate(generator->engine.context, &settings->model, &generator->file) &&
          model_inspect(generator->file.text, &info)))
        return false;
    sampling_check_tokens(command, &settings->sampling, info.vocabulary_size);
    generator->trained_context = info.context_length;
    tamis_context *context = generator->engine.context;
    return succeeded(context, tamis_vocabulary_load(context, generator->file.text, &generator->vocabulary)) &&
           text_stream_open(&settings->stops, &generator->stream);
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

static bool load(struct generator *generator, struct sequence_size size) {
    struct engine *engine = &generator->engine;
    if (!engine_load(engine, tamis_model_load, generator->file.text, size) || !engine_start(engine, size))
        return false;
    model_check_context(&engine->info, size.capacity);
    sampling_announce(&generator->settings->sampling);
    return true;
}

bool generator_load_for_prompt(struct generator *generator, int64_t prompt_tokens) {
    const int64_t wanted = generator->settings->max_tokens;
    const int64_t capacity =
        choose_capacity(generator, prompt_tokens + (wanted == UNSET ? DEFAULT_ROOM : wanted));
    return check_room(generator, prompt_tokens, capacity) &&
           load(generator, (struct sequence_size){.capacity = capacity, .longest_append = prompt_tokens});
}

bool generator_load_for_dialogue(struct generator *generator) {
    const int64_t capacity = choose_capacity(generator, DIALOGUE_CAPACITY);
    return load(generator, (struct sequence_size){.capacity = capacity, .longest_append = capacity});
}

// One text, as it is generated.
struct output {
    struct generator *generator;
    struct text *answer;
    int64_t wanted, generated;
    bool ended;   // by a token that ends the text
    bool stopped; // by that, a stop string, a signal, the reader or a lack of memory
    bool lacks_memory;
};

static bool write_text(struct output *output, const char *text, size_t length) {
    struct text *answer = output->answer;
    for (; answer && answer->length == 0 && length > 0 && isspace((unsigned char)*text); length--)
        text++;
    if (answer && length > 0) {
        char *grown = realloc(answer->bytes, answer->length + length);
        output->lacks_memory = !grown;
        if (!grown)
            return false;
        memcpy(grown + answer->length, text, length);
        *answer = (struct text){grown, answer->length + length};
    }
    return text_stream_write(&output->generator->stream, text, length);
}

static int print_token(void *user, int32_t token) {
    struct output *output = user;
    const struct generator *generator = output->generator;
    output->generated++;
    if (!generator->settings->ignore_eos && tamis_token_ends_text(generator->vocabulary, token))
        return output->stopped = output->ended = true;
    size_t length = 0;
    const char *text = tamis_token_text(generator->vocabulary, token, &length); // NULL for a padding row
    return output->stopped = (text && !write_text(output, text, length)) || interrupted();
}

static void report_speed(const char *stage, int64_t tokens, double seconds) {
    note("%s: %" PRId64 " tokens in %.3f s, %.1f tokens/s", stage, tokens, seconds, (double)tokens / seconds);
}

// Ends the line of text on a terminal. In a pipe it stays as the model wrote it.
static bool end_text(const struct output *output) {
    struct text_stream *stream = &output->generator->stream;
    text_stream_end(stream, !output->ended && !stream->stopped);
    if (stream->write_error == EINTR && isatty(STDOUT_FILENO)) { // a slow terminal, which takes more later
        stream->write_error = 0;
        clearerr(stdout);
    }
    if (stream->write_error) {
        errno = stream->write_error;
        return !interrupted() && finish_output();
    }
    if (isatty(STDOUT_FILENO))
        putchar('\n');
    else if (isatty(STDERR_FILENO))
        note("%s", ""); // the pipe's reader may have printed it there
    return finish_output() && (!output->lacks_memory || FAIL("there is too little memory for the answer"));
}

static tamis_status stream_tokens(struct output *output) {
    const struct generation_settings *settings = output->generator->settings;
    tamis_sampling sampling = settings->sampling.settings;
    if (settings->penalised_tokens == 0) {
        sampling.repetition_penalty = 1;
        sampling.frequency_penalty = sampling.presence_penalty = 0;
    }
    tamis_generate_options options = TAMIS_GENERATE_OPTIONS;
    options.sampling = &sampling;
    options.penalised_tokens = (int32_t)larger(settings->penalised_tokens, 0);
    options.bias_tokens = settings->sampling.bias_tokens;
    options.bias_values = settings->sampling.bias_values;
    options.biases = settings->sampling.biases;
    return tamis_sequence_generate(output->generator->engine.sequence, output->wanted, print_token, output,
                                   &options);
}

bool generator_continue(struct generator *generator, const struct tokens *prompt, struct text *answer) {
    const struct engine *engine = &generator->engine;
    const int64_t wanted = generator->settings->max_tokens;
    struct output output = {generator, answer, .wanted = wanted == UNSET ? MAX_TOKENS : wanted};
    int64_t kept;
    const double start = now();
    if (!succeeded(engine->context,
                   tamis_sequence_assign(engine->sequence, prompt->ids, prompt->count, &kept)))
        return false;
    interrupt_defer();
    const double prompt_end = now();
    const tamis_status status = stream_tokens(&output);
    const double end = now();
    if (!end_text(&output) || !succeeded(engine->context, status))
        return false;
    const int64_t capacity = tamis_sequence_capacity(engine->sequence);
    if (!output.stopped && output.generated < output.wanted)
        note("stopped: the context of %" PRId64 " tokens is full%s", capacity,
             capacity < generator->trained_context ? "; -c gives a larger one" : "");
    report_speed("prompt", prompt->count - kept, prompt_end - start);
    report_speed("generation", output.generated, end - prompt_end);
    return true;
}

void generator_close(struct generator *generator) {
    tamis_vocabulary_destroy(generator->vocabulary);
    engine_close(&generator->engine);
    free(generator->stream.held);
}
