// What run and chat share: the flags that say how much to generate and how, and streaming it to stdout.
#pragma once

#include "model.h"
#include "runner.h"
#include "sampling.h"
#include "tokens.h"

enum { UNSET = -1, MAX_PROMPT_BYTES = 16 << 20 };

struct generation_settings {
    struct model_choice model;
    struct runner_settings runner;
    struct sampling sampling;
    int64_t max_tokens;
    int64_t capacity; // 0 for the model's context
    bool ignore_eos;
    struct texts stops;
};

struct generation_choice {
    struct generation_settings *settings; // takes the flags that need no reading
    struct runner_choice runner;
    struct sampling_choice sampling;
};

// clang-format off
#define ENDING_OPTIONS(settings) \
    {"--ignore-eos", NULL, "go on past the end of the text", .flag = &(settings)->ignore_eos}, \
    {"-r, --reverse-prompt, --stop", "TEXT", "end before this text, which is not printed; repeatable", \
     .texts = &(settings)->stops, .escapes = true}

#define GENERATION_OPTIONS(choice) \
    {"-n, --n-predict", "N", "the most tokens to generate (default: -1, until the text ends)", \
     .integer = &(choice)->settings->max_tokens, .minimum = UNSET, .maximum = INT32_MAX}, \
    {"-c, --ctx-size", "N", "the most tokens in a prompt and its answer (default: the model's)", \
     .integer = &(choice)->settings->capacity, .maximum = MAX_TOKENS}, \
    SAMPLING_OPTIONS(&(choice)->sampling), \
    PENALTY_OPTIONS(&(choice)->sampling), \
    DRAFT_OPTIONS(&(choice)->runner.drafts, "auto"), \
    RUNNER_OPTIONS(&(choice)->runner)
// clang-format on

// Sets the defaults.
struct generation_choice generation_choose(struct generation_settings *settings);

// Completes the settings once the options are parsed. Exits on wrong usage.
void generation_read(const char *command, struct generation_choice *choice);

struct generator {
    const struct generation_settings *settings;
    struct path file;
    struct runner runner;
    tamis_vocabulary *vocabulary;
    tamis_grammar *grammar;   // that the text follows, or NULL
    struct sampling sampling; // the settings', over the model's defaults
    int64_t trained_context;
    int64_t context_length; // the engine's, once it is loaded
    int write_error;        // of stdout, as an errno
};

// Gets as far as the vocabulary, since the weights must leave room for the prompt. The caller closes the
// generator, which starts zeroed, even after a failure.
bool generator_open(const char *command, const struct generation_settings *settings,
                    struct generator *generator);

// Loads the weights, and makes an engine for one prompt or for a dialogue.
bool generator_load_for_prompt(struct generator *generator, int64_t prompt_tokens);
bool generator_load_for_dialogue(struct generator *generator);

// Runs what the cache lacks of the prompt, and streams what follows. Signals are put off from the end of the
// prompt on, so the caller goes on to interrupt_resume.
bool generator_continue(struct generator *generator, const struct tokens *prompt);

// The same for a turn of a chat, whose reasoning goes to stderr. The caller destroys the reply, which is NULL
// if the prompt was not read to its end.
bool generator_answer(struct generator *generator, const tamis_turn *turn, tamis_reply **reply);

void generator_close(struct generator *generator);
