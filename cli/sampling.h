// The flags that say how tokens are drawn, and the settings that they ask for.
#pragma once

#include <tamis/tamis.h>

#include "options.h"

struct sampling_choice {
    tamis_sampling settings; // takes the flags that are floats
    int64_t top_k;
    bool temperature_last;
    const char *seed; // NULL to pick one
    struct texts biases;
};

extern const struct real_range any_real, from_zero, above_zero, zero_to_one;

// clang-format off
#define SAMPLING_OPTIONS(choice) \
    {"--temp, --temperature", "T", "higher is more varied; 0 takes the most likely token (default: 0.8)", \
     .real = &(choice)->settings.temperature, .range = &from_zero}, \
    {"--top-k", "K", "keep the K most likely tokens; 0 for all (default: 40)", \
     .integer = &(choice)->top_k, .maximum = INT32_MAX}, \
    {"--top-p", "P", "keep the fewest whose probabilities reach P; 1 for all (default: 0.95)", \
     .real = &(choice)->settings.top_p, .range = &zero_to_one}, \
    {"--min-p", "P", "keep those at least P times as likely as the best; 0 for all (default: 0.05)", \
     .real = &(choice)->settings.min_p, .range = &zero_to_one}, \
    {"--temp-last", NULL, "apply the temperature after those filters, as llama.cpp does", \
     .flag = &(choice)->temperature_last}, \
    {"-s, --seed", "SEED", "the same seed gives the same tokens (default: -1, pick one and print it)", \
     .text = &(choice)->seed}, \
    {"-l, --logit-bias", "TOKEN+BIAS", "add to a token's logit, as 15+2 or 15-0.5; 15-inf bans it; repeatable", \
     .texts = &(choice)->biases}
// clang-format on

struct sampling {
    tamis_sampling settings;
    bool seed_was_picked;
    int biases; // each for another token
    int32_t bias_tokens[TAMIS_MAX_BIASES];
    float bias_values[TAMIS_MAX_BIASES];
};

struct sampling_choice sampling_defaults(void);

// Both exit on wrong usage.
void sampling_read(const char *command, const struct sampling_choice *choice, struct sampling *sampling);
void sampling_check_tokens(const char *command, const struct sampling *sampling, int64_t vocabulary_size);

// Prints a seed that was picked to stderr, so that the run can be repeated.
void sampling_announce(const struct sampling *sampling);
