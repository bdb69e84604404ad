// The flags that say how tokens are drawn, and the settings that they ask for.
#pragma once

#include <tamis/tamis.h>

#include "options.h"
#include "report.h"

enum { NOT_GIVEN = -2 };

// Whatever no flag gives is NaN or NOT_GIVEN.
struct sampling_choice {
    tamis_sampling settings; // takes the flags that are floats
    int64_t top_k;
    int64_t repeat_last_n;
    const char *samplers;
    bool temperature_last;
    const char *seed; // NULL to pick one
    struct texts biases;
};

extern const struct real_range any_real, from_zero, above_zero, zero_to_one;

// clang-format off
#define SAMPLING_OPTIONS(choice) \
    {"--temp, --temperature", "T", "higher is more varied; 0 takes the most likely token (default: a model's, or 0.8)", \
     .real = &(choice)->settings.temperature, .range = &from_zero}, \
    {"--top-k", "K", "keep the K most likely tokens; 0 for all (default: a model's, or 40)", \
     .integer = &(choice)->top_k, .maximum = INT32_MAX}, \
    {"--top-p", "P", "keep the fewest whose probabilities reach P; 1 for all (default: a model's, or 0.95)", \
     .real = &(choice)->settings.top_p, .range = &zero_to_one}, \
    {"--min-p", "P", "keep those at least P times as likely as the best; 0 for all (default: a model's, or 0.05)", \
     .real = &(choice)->settings.min_p, .range = &zero_to_one}, \
    {"--temp-last", NULL, "apply the temperature after those filters, as llama.cpp does", \
     .flag = &(choice)->temperature_last}, \
    {"--samplers", "NAME;...", "the steps to take, in order, such as top_k;top_p;temperature (default: all)", \
     .text = &(choice)->samplers}, \
    {"-s, --seed", "SEED", "the same seed gives the same tokens (default: -1, pick one and print it)", \
     .text = &(choice)->seed}, \
    {"-l, --logit-bias", "TOKEN+BIAS", "add to a token's logit, as 15+2 or 15-0.5; 15-inf bans it; repeatable", \
     .texts = &(choice)->biases}
#define PENALTY_OPTIONS(choice) \
    {"--repeat-penalty", "X", "divide the logits of recent tokens by this (default: 1, off)", \
     .real = &(choice)->settings.repetition_penalty, .range = &above_zero}, \
    {"--frequency-penalty", "X", "subtract this for each time that a token is among them (default: 0)", \
     .real = &(choice)->settings.frequency_penalty, .range = &any_real}, \
    {"--presence-penalty", "X", "subtract this once if it is among them (default: 0)", \
     .real = &(choice)->settings.presence_penalty, .range = &any_real}, \
    {"--repeat-last-n", "N", "how many tokens are recent; 0 for none, -1 for all (default: 64)", \
     .integer = &(choice)->repeat_last_n, .minimum = -1, .maximum = TAMIS_MAX_HISTORY}
// clang-format on

struct sampling {
    tamis_sampling settings;
    int32_t repeat_last_n; // how many of the last tokens are penalised: 0 for none, -1 for all
    uint32_t given;        // TAMIS_STATES_ bits of the settings that flags gave
    bool seed_was_picked;
    struct short_text adopted, ignored; // the model's own settings, for stderr
    int biases;                         // each for another token
    int32_t bias_tokens[TAMIS_MAX_BIASES];
    float bias_values[TAMIS_MAX_BIASES];
};

struct sampling_choice sampling_defaults(void);

#define SAMPLER_ORDERS                                                                                       \
    "any of penalties;top_k;top_p;min_p in that order, with temperature before top_k or at the end"

// Reads llama.cpp's list of samplers, sets the order, and turns off those that it leaves out, whose
// TAMIS_STATES_ bits go to *off. False for a list that tamis cannot follow.
bool sampling_keep_only(const char *text, tamis_sampling *settings, uint32_t *off);

// Both exit on wrong usage.
void sampling_read(const char *command, const struct sampling_choice *choice, struct sampling *sampling);
void sampling_check_tokens(const char *command, const struct sampling *sampling, int64_t vocabulary_size);

// Takes the model's own settings wherever no flag gave one. The engine bans its suppressed tokens.
bool sampling_adopt(tamis_context *context, const tamis_vocabulary *vocabulary, struct sampling *sampling);

// Prints the model's settings and a seed that was picked to stderr, so that the run can be repeated.
void sampling_announce(const struct sampling *sampling);
